"""Many heterogeneous graphs as one, with a block-diagonal adjacency per relation."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.aggregation import aggregate
from gnnpipe.fields import Fields
from gnnpipe.hetero.graph import Bipartite, HeteroGraph
from gnnpipe.hetero.names import Relation, by_type
from gnnpipe.joining import join_fields, join_topologies, join_weights, pointers_of
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.hetero_packing import take_hetero_graphs
from gnnpipe.kernels.rows.ragged import pointers, row_of_entries
from gnnpipe.pack import Pack, graph_row, membership, split_edges, split_fields
from gnnpipe.tensors.lazy import derived
from gnnpipe.topology import Topology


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
    ) -> None:
        """Around parts that are trusted."""
        some_ptr = next(iter(node_ptr.values()))
        self.node_ptr, self.edge_ptr, self.num_graphs = node_ptr, edge_ptr, some_ptr.shape[0] - 1
        self._relations = relations
        self._num_nodes = {node_type: int(ptr[-1]) for node_type, ptr in node_ptr.items()}
        self._ndata = {key: Fields("ndata", n, some_ptr.device, ndata[key]) for key, n in self._num_nodes.items()}
        self.gdata = Fields("gdata", self.num_graphs, some_ptr.device, gdata)

    @property
    def graph_index(self) -> dict[str, Tensor]:
        """For each type, [num_nodes] int64: the graph that each node is in."""
        return {key: row_of_entries(ptr, self._num_nodes[key]) for key, ptr in self.node_ptr.items()}

    def pool(self, x: Mapping[str, Tensor], reduce: str = "sum") -> dict[str, Tensor]:
        """For each type in `x`, the sum, mean or max of each graph's rows."""
        typed = by_type(x, self._num_nodes, "x")
        return {node_type: aggregate(self._membership[node_type], rows, reduce) for node_type, rows in typed.items()}

    @property
    def _membership(self) -> dict[str, Adjacency]:
        return {key: membership(ptr, self._num_nodes[key]) for key, ptr in self.node_ptr.items()}

    @overload
    def __getitem__(self, index: Relation | str) -> Bipartite: ...
    @overload
    def __getitem__(self, index: int) -> HeteroGraph: ...
    @overload
    def __getitem__(self, index: slice | Tensor | Sequence[int]) -> "HeteroBatch": ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str) or (isinstance(index, tuple) and any(isinstance(part, str) for part in index)):
            return HeteroGraph.__getitem__(self, index)
        return Pack.__getitem__(self, index)

    @derived
    def _counts(self) -> tuple[list[tuple[Tensor, Tensor]], list[Any]]:
        """The structure, as `take_hetero_graphs` reads it."""
        number = {node_type: i for i, node_type in enumerate(self.node_ptr)}
        relations = []
        for key, edges in self._relations.items():
            whole, ptr = edges.topology, self.edge_ptr[key]
            ends = number[key[0]], number[key[2]]
            relations.append((whole.indptr.diff(), whole.indices, whole.edge_ids, ptr, ptr.diff(), *ends))
        return [(ptr, ptr.diff()) for ptr in self.node_ptr.values()], relations

    def _take(self, ids: Tensor) -> "HeteroBatch":
        per_node = [list(self._ndata[node_type].values()) for node_type in self.node_ptr]
        per_edge = [
            [*edges.edata.values()] if edges.edge_weight is None else [*edges.edata.values(), edges.edge_weight]
            for edges in self._relations.values()
        ]
        types, parts = compiled(take_hetero_graphs)(*self._counts, ids, per_node, per_edge)
        node_ptr, ndata, relations, edge_ptr = {}, {}, {}, {}
        for node_type, (ptr, data) in zip(self.node_ptr, types, strict=True):
            node_ptr[node_type], ndata[node_type] = ptr, dict(zip(self._ndata[node_type], data, strict=True))
        for (key, edges), part in zip(self._relations.items(), parts, strict=True):
            indptr, indices, edge_ids, num_src, edge_ptr[key], data = part
            weight = None if edges.edge_weight is None else data.pop()
            topology = Topology(indptr, indices, edge_ids, num_src)
            relations[key] = Bipartite(topology, weight, dict(zip(edges.edata, data, strict=True)))
        gdata = {key: data.index_select(0, ids) for key, data in self.gdata.items()}
        return HeteroBatch(relations, node_ptr, edge_ptr, ndata, gdata)

    def _only(self) -> HeteroGraph:
        return HeteroGraph.from_relations(self._relations, self._num_nodes, self._ndata, None, graph_row(self.gdata, 0))

    def unbatch(self) -> list[HeteroGraph]:
        """Its graphs, each in memory of its own."""
        sizes = {key: ptr.diff().tolist() for key, ptr in self.node_ptr.items()}
        ndata = {key: split_fields(self._ndata[key], ptr) for key, ptr in self.node_ptr.items()}
        relations = {}
        for key, edges in self._relations.items():
            parts = split_edges(edges, self.node_ptr[key[2]], self.node_ptr[key[0]], self.edge_ptr[key])
            edata = split_fields(edges.edata, self.edge_ptr[key])
            relations[key] = [Bipartite(*part, data) for part, data in zip(parts, edata, strict=True)]
        return [
            HeteroGraph.from_relations(
                _nth(relations, i), _nth(sizes, i), _nth(ndata, i), None, graph_row(self.gdata, i)
            )
            for i in range(self.num_graphs)
        ]

    def _summary(self) -> list[str]:
        return [f"num_graphs={self.num_graphs}", *super()._summary()]


def _nth(lists: Mapping[Any, list[Any]], i: int) -> dict[Any, Any]:
    return {key: items[i] for key, items in lists.items()}


def batch_hetero(graphs: Sequence[Any]) -> HeteroBatch:
    """`batch` for a list that holds a `HeteroGraph`."""
    _check_alike(graphs)
    first, device = graphs[0], graphs[0].device
    node_ptr = {key: pointers_of([graph._num_nodes[key] for graph in graphs], device) for key in first._num_nodes}
    ndata = {key: join_fields([graph._ndata[key] for graph in graphs], f"ndata[{key!r}]") for key in node_ptr}
    relations, edge_ptr = {}, {}
    for key in first._relations:
        parts = [graph._relations[key] for graph in graphs]
        topology, edge_ptr[key] = join_topologies([part.topology for part in parts], node_ptr[key[2]], node_ptr[key[0]])
        weight = join_weights([part.edge_weight for part in parts], edge_ptr[key])
        edata = join_fields([part.edata for part in parts], f"relations[{key}].edata")
        relations[key] = Bipartite(topology, weight, edata)
    if not any(isinstance(graph, HeteroBatch) for graph in graphs):
        gdata = join_fields([graph.gdata for graph in graphs], "gdata", stack=True)
        return HeteroBatch(relations, node_ptr, edge_ptr, ndata, gdata)
    batches = [graph if isinstance(graph, HeteroBatch) else batch_hetero([graph]) for graph in graphs]
    node_ptr = {key: pointers(torch.cat([each.node_ptr[key].diff() for each in batches])) for key in node_ptr}
    edge_ptr = {key: pointers(torch.cat([each.edge_ptr[key].diff() for each in batches])) for key in edge_ptr}
    return HeteroBatch(relations, node_ptr, edge_ptr, ndata, join_fields([each.gdata for each in batches], "gdata"))


def _check_alike(graphs: Sequence[Any]) -> None:
    for i, graph in enumerate(graphs):
        if not isinstance(graph, HeteroGraph):
            raise TypeError(
                f"graphs[{i}] is a {type(graph).__name__}, but others are HeteroGraphs; batch each kind on its own"
            )
        for own, expected in ((graph._relations, graphs[0]._relations), (graph._num_nodes, graphs[0]._num_nodes)):
            if own.keys() != expected.keys():
                raise ValueError(
                    f"only one of graphs[0] and graphs[{i}] has {min(own.keys() ^ expected.keys())!r}; "
                    "give all graphs the same relations and node types, empty if need be"
                )
