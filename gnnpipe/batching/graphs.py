"""Many graphs as one block-diagonal graph."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np
import torch
from torch import Tensor

from gnnpipe.adjacency import as_adjacency, check_square
from gnnpipe.aggregation import Reduce, aggregate
from gnnpipe.batching.joining import join_graphs, join_noted, join_plain
from gnnpipe.columns import take_rows
from gnnpipe.fields import Fields
from gnnpipe.graph import Data, Graph
from gnnpipe.hetero.batch import HeteroBatch
from gnnpipe.hetero.graph import Bipartite, HeteroGraph
from gnnpipe.hetero.names import Relation, Schema
from gnnpipe.kernels.compiler import scripted_as
from gnnpipe.kernels.rows.ragged import pointers, row_of_entries
from gnnpipe.pack import One, Pack, Parts, sizes_of
from gnnpipe.record import structure
from gnnpipe.topology import Topology

Plain = TypeVar("Plain", bound=Graph)


class Batch(Graph, Pack[Graph]):
    """Graphs side by side in one `Graph`, and so also a packed data set. `batch` makes one.

    Graph `i` owns the nodes `node_ptr[i]:node_ptr[i + 1]`, the edge ids `edge_ptr[i]:edge_ptr[i + 1]`
    and row `i` of `gdata`. An integer index gives a `Graph`; ids, a mask or a slice give a `Batch`. Indexing copies.

    >>> b = batch([Graph.from_edges([0], [1], num_nodes=3), Graph.from_edges([1], [0])])
    >>> b.edge_index.tolist(), b.graph_index.tolist()
    ([[0, 4], [1, 3]], [0, 0, 0, 1, 1])
    >>> b[1], b[[1, 1, 0]]
    (Graph(num_nodes=2, num_edges=1), Batch(num_graphs=3, num_nodes=7, num_edges=3))
    """

    def __init__(
        self,
        topology: Topology,
        weight: Tensor | None,
        node_ptr: Tensor,  # [num_graphs + 1] int64
        edge_ptr: Tensor,  # [num_graphs + 1] int64
        ndata: Mapping[str, Tensor],
        edata: Mapping[str, Tensor],
        gdata: Mapping[str, Tensor],
    ) -> None:
        """Around parts that are trusted."""
        parts = Parts([ndata], [topology], [weight], [edata], gdata, [topology.num_dst])
        vars(self).update(vars(Batch.from_parts(parts, sizes_of([node_ptr, edge_ptr]))))

    @staticmethod
    def from_parts(parts: Parts, sizes: Tensor) -> "Batch":
        """Around parts that are trusted."""
        result = _assemble(Batch, parts, sizes.shape[1], sizes.device)
        result._sizes = sizes
        return result

    @structure
    def node_ptr(self) -> Tensor:
        """[num_graphs + 1] int64: each graph's first node, and then the number of nodes."""
        return pointers(self._sizes[0])

    @structure
    def edge_ptr(self) -> Tensor:
        """[num_graphs + 1] int64."""
        return pointers(self._sizes[1])

    @structure
    def graph_index(self) -> Tensor:
        """[num_nodes] int64: the graph that each node is in."""
        return self._graph_index(0, self.num_nodes)

    @structure
    def edge_index(self) -> Tensor:
        """[2, num_edges] int64: sources above destinations."""
        rows = self.topology
        if torch.compiler.is_compiling() or not rows.indptr.is_cpu:
            return rows.edge_index()
        # Every step of training reads it from a new, small batch, where NumPy's calls take half the time.
        pairs = np.empty((2, rows.num_edges), np.int64)
        ids = slice(None) if rows.edge_ids is None else rows.edge_ids.numpy()
        pairs[0][ids], pairs[1][ids] = (
            rows.indices.numpy(),
            np.bincount(rows.indptr.numpy()[1:], minlength=1)[:-1].cumsum(),
        )
        return torch.from_numpy(pairs)

    def __matmul__(self, x: Tensor) -> Tensor:
        return aggregate(self, x, "sum")

    def pool(self, x: Tensor, reduce: Reduce = "sum") -> Tensor:
        """The sum, mean or max of each graph's rows of `x`. A graph with no nodes gets zeros."""
        return self._pool(0, x, reduce)

    @property
    def _ends(self) -> list[tuple[int, int]]:
        return [(0, 0)]

    @property
    def _node_counts(self) -> list[int]:
        return [self.num_nodes]

    def _parts(self) -> Parts:
        return Parts([self.ndata], [self.topology], [self.edge_weight], [self.edata], self.gdata, self._node_counts)

    def _pack_of(self, parts: Parts, sizes: Tensor) -> "Batch":
        return Batch.from_parts(parts, sizes)

    def _graph_of(self, parts: Parts) -> Graph:
        return _assemble(Graph, parts, None, self.device)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "node_ptr" in state:  # as 0.1.0 pickled it
            state["_sizes"], _ = sizes_of([state.pop("node_ptr"), state.pop("edge_ptr")]), state.pop("num_graphs")
        super().__setstate__(state)

    def _summary(self) -> list[str]:
        return [f"num_graphs={self.num_graphs}", *super()._summary()]


def _assemble(kind: type[Plain], parts: Parts, num_graphs: int | None, device: torch.device) -> Plain:
    graph = object.__new__(kind)
    (ndata,), (topology,), (weight,), (edata,), gdata, _ = parts
    vars(graph).update(
        topology=topology,
        _weight=weight,
        ndata=Fields("ndata", topology.num_dst, device, ndata),
        edata=Fields("edata", topology.num_edges, device, edata),
        gdata=Fields("gdata", num_graphs, device, gdata),
    )
    return graph


@overload
def batch(graphs: Iterable[Graph | Tensor], ragged: Collection[str] = ()) -> Batch: ...
@overload
def batch(graphs: Iterable[HeteroGraph], ragged: Collection[str] = ()) -> HeteroBatch: ...
@scripted_as("batch")
def batch(graphs: Iterable[Graph | Tensor | HeteroGraph], ragged: Collection[str] = ()) -> Batch | HeteroBatch:
    """Graphs, or square CSR or CSC tensors, as one `Batch`. A batch among them adds each of its graphs.

    Node and edge data are concatenated and graph data are stacked, all into new memory. The graph data that `ragged`
    names may differ in shape, and become `Ragged`. `HeteroGraph`s make a `HeteroBatch` with every type and relation
    that any of them has.

    >>> b = batch([Graph.from_edges([0], [1], gdata={"y": 7}), Graph.from_edges([1], [0], gdata={"y": 9})])
    >>> b.edge_index.tolist(), b.gdata["y"].tolist()
    ([[0, 3], [1, 2]], [7, 9])
    """
    items = _as_list(graphs)
    kinds = set(map(type, items))
    if kinds == {Graph} and not ragged:
        return Batch.from_parts(*join_noted(items))
    has_packs = any(issubclass(kind, Pack) for kind in kinds)
    if any(issubclass(kind, HeteroGraph) for kind in kinds):
        schema = _schema_of(items)
        nothing = Fields("ndata", 0, items[0].device, {})
        ndata = {key: [graph._ndata.get(key, nothing) for graph in items] for key in schema.types}
        relations = {
            key: [graph._relations.get(key) or _no_edges(graph, key) for graph in items] for key in schema.relations
        }
        return HeteroBatch.from_parts(schema, *join_graphs(items, ndata, relations, ragged, has_packs))
    trusted = all(issubclass(kind, Graph) for kind in kinds)
    if not trusted:
        items = [_as_graph(item, f"graphs[{i}]") for i, item in enumerate(items)]
    return Batch.from_parts(*join_plain(items, ragged, has_packs, trusted))


def _schema_of(graphs: Sequence[Any]) -> Schema:
    types, relations = {}, {}
    reverse_of: dict[Relation, Relation] = {}
    for i, graph in enumerate(graphs):
        if not isinstance(graph, HeteroGraph):
            raise TypeError(
                f"graphs[{i}] is a {type(graph).__name__}, but others are HeteroGraphs; batch each kind on its own"
            )
        types.update(graph._num_nodes)
        relations.update(graph._relations)
        reverse_of.update(graph._reverse_of or ())
    for pair in reverse_of.items():
        for i, graph in enumerate(graphs):
            back, forth = (getattr(graph._relations.get(key), "num_edges", 0) for key in pair)
            if back != forth and pair[0] not in graph.reverse_of:
                raise ValueError(
                    f"{pair[0]} is the reverse of {pair[1]} in other graphs, but not in graphs[{i}]; "
                    "call add_reverse_edges on all of them, or on the batch"
                )
    return Schema(types, relations, reverse_of or None)


def _no_edges(graph: HeteroGraph, relation: Relation) -> Bipartite:
    """Its number of sources is never read."""
    indptr = torch.zeros(graph._num_nodes.get(relation[2], 0) + 1, dtype=torch.int32, device=graph.device)
    return Bipartite(Topology(indptr, indptr[:0], None, 0), None, {})


def _as_list(graphs: Any) -> list[Any]:
    if type(graphs) is list and graphs:
        return graphs
    if isinstance(graphs, Pack):
        return [graphs]
    is_list = isinstance(graphs, Iterable) or hasattr(graphs, "__len__")
    if not is_list or isinstance(graphs, (Tensor, Mapping, str)):
        raise TypeError(f"graphs must be a list of graphs, not a {type(graphs).__name__}; put a single one in a list")
    items = list(graphs) if isinstance(graphs, Iterable) else [graphs[i] for i in range(len(graphs))]
    if not items:
        raise ValueError("graphs is empty, but a batch needs at least one graph")
    return items


def _as_graph(item: object, name: str) -> Graph:
    """A bare tensor's entries are not checked yet."""
    if isinstance(item, Graph):
        return item
    given = as_adjacency(item, name)
    check_square(given.topology, name)
    return Graph.from_topology(given.topology, given.edge_weight)


def unbatch(graphs: Pack[One]) -> list[One]:
    """The graphs of a batch, each in memory of its own: the inverse of `batch`.

    >>> unbatch(batch([Graph.from_edges([0], [1]), Graph.from_edges([0], [2])]))
    [Graph(num_nodes=2, num_edges=1), Graph(num_nodes=3, num_edges=1)]
    """
    if not isinstance(graphs, Pack):
        raise TypeError(f"graphs must be a Batch, not a {type(graphs).__name__}; gnnpipe.batch makes one")
    return graphs.unbatch()


def pack_edges(
    src: Tensor, dst: Tensor, node_ptr: Tensor, weight: Tensor | None, ndata: Data, edata: Data, gdata: Data
) -> Batch:
    """The batch of one edge list, whose edges are known to stay within the graphs that `node_ptr` delimits.

    Edges are grouped by graph, and keep their order within each.
    """
    num_graphs, num_nodes = len(node_ptr) - 1, int(node_ptr[-1])
    owner, order = row_of_entries(node_ptr, num_nodes)[dst].sort(stable=True)
    topology = Topology.from_edges(src[order], dst[order], num_nodes, num_nodes)
    edge_ptr = pointers(owner.bincount(minlength=num_graphs))
    packed = Batch(topology, None if weight is None else weight[order], node_ptr, edge_ptr, {}, {}, {})
    packed.ndata.update(ndata or {})
    packed.edata.update(edata or {})
    packed.edata.update({key: take_rows(data, order) for key, data in packed.edata.items()})
    packed.gdata.update(gdata or {})
    return packed
