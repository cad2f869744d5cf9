"""Many graphs as one block-diagonal graph."""

from collections.abc import Iterable, Mapping
from typing import Any, overload

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency, check_square
from gnnpipe.aggregation import aggregate
from gnnpipe.fields import Fields
from gnnpipe.graph import Data, Graph
from gnnpipe.hetero.batch import HeteroBatch, batch_hetero
from gnnpipe.hetero.graph import HeteroGraph
from gnnpipe.joining import join_fields, join_topologies, join_weights, pointers_of
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.packing import take_graphs
from gnnpipe.kernels.rows.ragged import pointers, row_of_entries
from gnnpipe.pack import One, Pack, graph_row, membership, split_edges, split_fields
from gnnpipe.record import structure
from gnnpipe.tensors.lazy import derived
from gnnpipe.topology import Topology


class Batch(Graph, Pack[Graph]):
    """Graphs side by side in one graph, and so also a packed data set. `batch` makes one.

    Graph `i` owns the nodes `node_ptr[i]:node_ptr[i + 1]`, the edge ids `edge_ptr[i]:edge_ptr[i + 1]`
    and row `i` of `gdata`. Indexing copies.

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
        device = node_ptr.device
        self.topology, self._weight = topology, weight
        self.node_ptr, self.edge_ptr = node_ptr, edge_ptr
        self.num_graphs = node_ptr.shape[0] - 1
        self.ndata = Fields("ndata", topology.num_dst, device, ndata)
        self.edata = Fields("edata", topology.num_edges, device, edata)
        self.gdata = Fields("gdata", self.num_graphs, device, gdata)

    @structure
    def graph_index(self) -> Tensor:
        """[num_nodes] int64: the graph that each node is in."""
        return row_of_entries(self.node_ptr, self.num_nodes)

    def __matmul__(self, x: Tensor) -> Tensor:
        return aggregate(self, x, "sum")

    def pool(self, x: Tensor, reduce: str = "sum") -> Tensor:
        """The sum, mean or max of each graph's rows of `x`. A graph with no nodes gets zeros."""
        return aggregate(self._membership, x, reduce)

    @property
    def _membership(self) -> Adjacency:
        return membership(self.node_ptr, self.num_nodes)

    @derived
    def _counts(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.topology.indptr.diff(), self.node_ptr.diff(), self.edge_ptr.diff()

    def _take(self, ids: Tensor) -> "Batch":
        whole, weighted = self.topology, self.edge_weight is not None
        per_edge = [*self.edata.values(), self.weight] if weighted else [*self.edata.values()]
        indptr, indices, edge_ids, node_ptr, edge_ptr, ndata, edata, gdata = compiled(take_graphs)(
            whole.indices,
            whole.edge_ids,
            self.node_ptr,
            self.edge_ptr,
            self._counts,
            ids,
            [*self.ndata.values()],
            per_edge,
            [*self.gdata.values()],
        )
        return Batch(
            Topology(indptr, indices, edge_ids, indptr.shape[0] - 1),
            edata.pop() if weighted else None,
            node_ptr,
            edge_ptr,
            dict(zip(self.ndata, ndata, strict=True)),
            dict(zip(self.edata, edata, strict=True)),
            dict(zip(self.gdata, gdata, strict=True)),
        )

    def _only(self) -> Graph:
        return Graph.from_topology(self.topology, self.edge_weight, self.ndata, self.edata, graph_row(self.gdata, 0))

    def unbatch(self) -> list[Graph]:
        """Its graphs, each in memory of its own."""
        parts = split_edges(self, self.node_ptr, self.node_ptr, self.edge_ptr)
        ndata, edata = split_fields(self.ndata, self.node_ptr), split_fields(self.edata, self.edge_ptr)
        return [
            Graph.from_topology(*part, ndata[i], edata[i], graph_row(self.gdata, i)) for i, part in enumerate(parts)
        ]

    def _summary(self) -> list[str]:
        return [f"num_graphs={self.num_graphs}", *super()._summary()]


@overload
def batch(graphs: Iterable[Graph | Tensor]) -> Batch: ...
@overload
def batch(graphs: Iterable[HeteroGraph]) -> HeteroBatch: ...
def batch(graphs: Iterable[Any]) -> Batch | HeteroBatch:
    """Graphs, or square CSR or CSC tensors, as one `Batch`. A `Batch` among them adds each of its graphs.

    Node and edge data are concatenated and graph data are stacked, all into new memory.
    `HeteroGraph`s with the same types and relations make a `HeteroBatch`.
    """
    items = _as_list(graphs)
    kinds = set(map(type, items))
    if any(issubclass(kind, HeteroGraph) for kind in kinds):
        return batch_hetero(items)
    trusted = all(issubclass(kind, Graph) for kind in kinds)
    members: list[Graph] = items if trusted else [_as_graph(item, f"graphs[{i}]") for i, item in enumerate(items)]
    parts = [graph.topology for graph in members]
    node_ptr = pointers_of([part.num_dst for part in parts], members[0].device)
    topology, edge_ptr = join_topologies(parts, node_ptr, node_ptr, trusted)
    weight = join_weights([graph.edge_weight for graph in members], edge_ptr)
    ndata = join_fields([graph.ndata for graph in members], "ndata")
    edata = join_fields([graph.edata for graph in members], "edata")
    if any(issubclass(kind, Batch) for kind in kinds):
        sizes, rows = zip(*map(_per_graph, members), strict=True)
        node_ptr, edge_ptr = map(pointers, torch.cat(sizes, 1))
        gdata = join_fields(rows, "gdata")
    else:
        gdata = join_fields([graph.gdata for graph in members], "gdata", stack=True)
    return Batch(topology, weight, node_ptr, edge_ptr, ndata, edata, gdata)


def _as_list(graphs: Any) -> list[Any]:
    if isinstance(graphs, Pack):
        return [graphs]
    is_list = isinstance(graphs, Iterable) or hasattr(graphs, "__len__")
    if not is_list or isinstance(graphs, (Tensor, Mapping, str)):
        raise TypeError(f"graphs must be a list of graphs, not a {type(graphs).__name__}; put a single one in a list")
    items = list(graphs) if isinstance(graphs, Iterable) else [graphs[i] for i in range(len(graphs))]
    if not items:
        raise ValueError("graphs is empty, but a batch needs at least one graph")
    return items


def _as_graph(item: Any, name: str) -> Graph:
    """A bare tensor's entries are not checked yet."""
    if isinstance(item, Graph):
        return item
    given = as_adjacency(item, name)
    check_square(given.topology, name)
    return Graph.from_topology(given.topology, given.edge_weight)


def _per_graph(graph: Graph) -> tuple[Tensor, Mapping[str, Tensor]]:
    """[2, num_graphs] node and edge counts, and graph data with a row per graph."""
    if isinstance(graph, Batch):
        return torch.stack([graph.node_ptr, graph.edge_ptr]).diff(), graph.gdata
    sizes = torch.tensor([[graph.num_nodes], [graph.num_edges]], device=graph.device)
    return sizes, {key: data[None] for key, data in graph.gdata.items()}


def unbatch(graphs: Pack[One]) -> list[One]:
    """The graphs of a batch, each in memory of its own: the inverse of `batch`."""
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
    packed.edata.update({key: data.index_select(0, order) for key, data in packed.edata.items()})
    packed.gdata.update(gdata or {})
    return packed
