"""Many heterogeneous graphs as one, with a block-diagonal adjacency per relation."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, overload

import torch
from torch import Tensor

from gnnpipe.aggregation import Reduce
from gnnpipe.fields import Fields
from gnnpipe.hetero.graph import Bipartite, HeteroGraph
from gnnpipe.hetero.names import Relation, Schema, by_type
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.pack import Pack, Parts, sizes_of
from gnnpipe.record import structure
from gnnpipe.tensors.mapping import Array
from gnnpipe.tensors.writes import read_only

Typed = TypeVar("Typed", bound=HeteroGraph)


class HeteroBatch(HeteroGraph, Pack[HeteroGraph]):
    """A `Batch` of heterogeneous graphs: `node_ptr` and `graph_index` are by type, and `edge_ptr` is by relation.

    `b[relation]` is a relation of the whole batch; `b[3]` and `b[ids]` are its graphs.
    """

    def __init__(
        self,
        relations: dict[Relation, Bipartite],
        node_ptr: dict[str, Tensor],  # each [num_graphs + 1] int64
        edge_ptr: dict[Relation, Tensor],  # each [num_graphs + 1] int64
        ndata: Mapping[str, Mapping[str, Tensor]],  # with every type
        gdata: Mapping[str, Tensor],
        reverse_of: Mapping[Relation, Relation] | None = None,
    ) -> None:
        """Around parts that are trusted."""
        self._sizes = sizes_of([*node_ptr.values(), *map(edge_ptr.__getitem__, relations)])
        device = self._sizes.device
        self._relations, self._reverse_of = relations, dict(reverse_of) if reverse_of else None
        self._num_nodes = {node_type: int(ptr[-1]) for node_type, ptr in node_ptr.items()}
        self._ndata = {key: Fields("ndata", count, device, ndata[key]) for key, count in self._num_nodes.items()}
        self.gdata = Fields("gdata", self.num_graphs, device, gdata)

    @staticmethod
    def from_parts(schema: Schema, parts: Parts, sizes: Tensor) -> "HeteroBatch":
        """Around parts that are trusted."""
        result = _assemble(HeteroBatch, schema, parts, sizes.shape[1], sizes.device)
        result._sizes = sizes
        return result

    @structure
    def node_ptr(self) -> dict[str, Tensor]:
        """For each type, [num_graphs + 1] int64."""
        return read_only({key: pointers(self._sizes[t]) for t, key in enumerate(self._num_nodes)})

    @structure
    def edge_ptr(self) -> dict[Relation, Tensor]:
        """For each relation, [num_graphs + 1] int64."""
        first = len(self._num_nodes)
        return read_only({key: pointers(self._sizes[first + r]) for r, key in enumerate(self._relations)})

    @structure
    def graph_index(self) -> dict[str, Tensor]:
        """For each type, [num_nodes] int64: the graph that each node is in."""
        return read_only({key: self._graph_index(t, count) for t, (key, count) in enumerate(self._num_nodes.items())})

    def pool(self, x: Mapping[str, Tensor], reduce: Reduce = "sum") -> dict[str, Tensor]:
        """For each type in `x`, the sum, mean or max of each graph's rows."""
        number = {node_type: t for t, node_type in enumerate(self._num_nodes)}
        return {key: self._pool(number[key], rows, reduce) for key, rows in by_type(x, number, "x").items()}

    @overload
    def __getitem__(self, index: Relation | str) -> Bipartite: ...
    @overload
    def __getitem__(self, index: int) -> HeteroGraph: ...
    @overload
    def __getitem__(self, index: slice | Tensor | Array | Sequence[int]) -> "HeteroBatch": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str) or (isinstance(index, tuple) and any(isinstance(part, str) for part in index)):
            return HeteroGraph.__getitem__(self, index)
        return Pack.__getitem__(self, index)

    @property
    def _ends(self) -> list[tuple[int, int]]:
        number = {node_type: t for t, node_type in enumerate(self._num_nodes)}
        return [(number[src], number[dst]) for src, _, dst in self._relations]

    @property
    def _node_counts(self) -> list[int]:
        return list(self._num_nodes.values())

    def _parts(self) -> Parts:
        self._settle()
        per_relation = [(edges.topology, edges.edge_weight, edges.edata) for edges in self._relations.values()]
        topologies, weights, edata = zip(*per_relation, strict=True)
        return Parts(list(self._ndata.values()), topologies, weights, edata, self.gdata, self._node_counts)

    def _pack_of(self, parts: Parts, sizes: Tensor) -> "HeteroBatch":
        return HeteroBatch.from_parts(Schema(self._num_nodes, self._relations, self._reverse_of), parts, sizes)

    def _graph_of(self, parts: Parts) -> HeteroGraph:
        return _assemble(
            HeteroGraph, Schema(self._num_nodes, self._relations, self._reverse_of), parts, None, self.device
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "node_ptr" in state:  # as 0.1.0 pickled it
            node_ptr, edge_ptr, _ = state.pop("node_ptr"), state.pop("edge_ptr"), state.pop("num_graphs")
            state["_sizes"] = sizes_of([*node_ptr.values(), *map(edge_ptr.__getitem__, state["_relations"])])
        super().__setstate__(state)

    def _summary(self) -> list[str]:
        return [f"num_graphs={self.num_graphs}", *super()._summary()]


def _assemble(kind: type[Typed], schema: Schema, parts: Parts, num_graphs: int | None, device: torch.device) -> Typed:
    graph = object.__new__(kind)
    graph._num_nodes = dict(zip(schema.types, parts.num_nodes, strict=True))
    graph._ndata = {
        key: Fields("ndata", count, device, data)
        for key, count, data in zip(schema.types, parts.num_nodes, parts.ndata, strict=True)
    }
    relations = map(Bipartite, parts.topologies, parts.weights, parts.edata)
    graph._relations, graph._reverse_of = dict(zip(schema.relations, relations, strict=True)), schema.reverse_of
    graph.gdata = Fields("gdata", num_graphs, device, parts.gdata)
    return graph
