"""A graph with its node, edge and graph data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency, check_square
from gnnpipe.casting import Castable
from gnnpipe.columns import Column, ColumnLike, as_column
from gnnpipe.fields import Fields, FieldsAttribute, as_mapping
from gnnpipe.growth import grown_data, grown_topology, grown_weight
from gnnpipe.sparse import ForeignSparse
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_ids, as_int, check_range
from gnnpipe.topology import Topology

Data = Mapping[str, ColumnLike] | None


class Graph(Adjacency):
    """A square CSR `[dst, src]` or CSC `[src, dst]` tensor with named data, validated once.

    An edge's id is its position in `adj.values()` of the tensor given, or its row in the list given
    to `from_edges`. `edge_index`, `weight` and `edata` are in that order.

    Args:
        adj: its values are the weights, and its index arrays are shared. `Graph.from_edges` takes an edge list instead.
        ndata, edata, gdata: dicts of data with a row per node, a row per edge, and of the whole graph.

    >>> g = Graph.from_edges([2, 0, 1], [0, 1, 0], ndata={"x": [[1.0], [2.0], [4.0]]})
    >>> g.edge_index.tolist()
    [[2, 0, 1], [0, 1, 0]]
    >>> (g.adj @ g.ndata["x"]).tolist()
    [[6.0], [1.0], [0.0]]
    """

    ndata = FieldsAttribute()  # a row per node
    edata = FieldsAttribute()  # a row per edge
    gdata = FieldsAttribute()  # any shape; in a Batch, a row per graph

    def __init__(
        self, adj: Tensor | Adjacency | ForeignSparse, ndata: Data = None, edata: Data = None, gdata: Data = None
    ) -> None:
        given = as_adjacency(adj, "adj")
        check_square(given.topology, "adj")
        topology = given.topology if given is adj else given.topology.validated("adj")
        self._fill(topology, given.edge_weight, ndata, edata, gdata)

    @cached_property
    def _memo(self) -> list[object]:
        """What `batch` notes about a small graph for the next time. Its data watch it."""
        return []

    def _fill(self, topology: Topology, weight: Tensor | None, ndata: Data, edata: Data, gdata: Data) -> None:
        Adjacency.__init__(self, topology, weight)
        self.ndata = Fields.checked("ndata", topology.num_dst, self.device, ndata)
        self.edata = Fields.checked("edata", topology.num_edges, self.device, edata)
        self.gdata = Fields.checked("gdata", None, self.device, gdata)

    @staticmethod
    def from_topology(
        topology: Topology,
        weight: Tensor | None = None,
        ndata: Data = None,
        edata: Data = None,
        gdata: Data = None,
    ) -> Graph:
        """Around a square topology with sorted rows, which is trusted. The data are checked."""
        graph = Graph.__new__(Graph)
        graph._fill(topology, weight, ndata, edata, gdata)
        return graph

    @staticmethod
    def from_edges(
        src: ArrayLike,
        dst: ArrayLike,
        num_nodes: int | None = None,
        weight: ArrayLike | None = None,
        ndata: Data = None,
        edata: Data = None,
        gdata: Data = None,
    ) -> Graph:
        """The graph of the edges `src[i] -> dst[i]`, parallel ones and self loops included.

        Args:
            src, dst: node ids from 0, in tensors, arrays, lists or pandas columns. `relabel` numbers other ids.
            num_nodes: by default the length of `ndata`, or without that the largest id plus one.
            weight: a number per edge.
            ndata, edata, gdata: dicts of data with a row per node, a row per edge, and of the whole graph.
        """
        src, dst = as_pairs(src, dst)
        ndata = columns = as_columns(ndata, "ndata", src.device)
        count = count_nodes([src, dst], columns) if num_nodes is None else as_int(num_nodes, "num_nodes")
        check_range(src, "src", count)
        check_range(dst, "dst", count)
        if weight is not None:
            weight = as_edge_values(weight, "weight", len(src), src.device)
        return Graph.from_topology(Topology.from_edges(src, dst, count, count), weight, ndata, edata, gdata)

    def extended(
        self,
        src: ArrayLike = (),
        dst: ArrayLike = (),
        num_nodes: int | None = None,
        weight: ArrayLike | None = None,
        ndata: Data = None,
        edata: Data = None,
    ) -> Graph:
        """A new graph with more nodes and edges, whose ids follow this one's.

        `weight`, `ndata` and `edata` hold the rows of the new ones only. `num_nodes` is the new total; without it,
        the length of `ndata` or else the largest id says how many nodes are added.

        >>> g = Graph.from_edges([1], [0], ndata={"name": ["al", "bo"]}).extended([2], [0], ndata={"name": ["cy"]})
        >>> g.edge_index.tolist(), g.ndata["name"].tolist()
        ([[1, 2], [0, 0]], ['al', 'bo', 'cy'])
        """
        check_single(self)
        src, dst = as_pairs(src, dst, self.device)
        old, rows = self.num_nodes, as_columns(ndata, "ndata", self.device)
        count = count_nodes([src, dst], rows, old) if num_nodes is None else as_int(num_nodes, "num_nodes", old)
        check_range(src, "src", count)
        check_range(dst, "dst", count)
        data = (
            grown_weight(self, weight, len(src), "weight"),
            grown_data(self.ndata, old, ndata, count - old, "ndata"),
            grown_data(self.edata, self.num_edges, edata, len(src), "edata"),
        )
        return Graph.from_topology(grown_topology(self.topology, src, dst, count, count), *data, self.gdata)

    @property
    def num_nodes(self) -> int:
        """The number of nodes, with or without edges."""
        return self.topology.num_dst

    def find_edges(self, src: ArrayLike, dst: ArrayLike) -> Tensor:
        """The ids of all edges `src[i] -> dst[i]`, pair by pair: every parallel copy, and none for a non-edge.

        >>> Graph.from_edges([0, 1, 0], [1, 0, 1]).find_edges([1, 1, 0], [0, 1, 1]).tolist()
        [1, 0, 2]
        """
        return self.topology.find_edges(*pairs_in(self, src, dst))

    def count_edges(self, src: ArrayLike, dst: ArrayLike) -> Tensor:
        """How many edges `src[i] -> dst[i]` there are, for each `i`."""
        return self.topology.count_edges(*pairs_in(self, src, dst))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._summary())})"

    def _summary(self) -> list[str]:
        data = [f"{fields.name}={list(fields)}" for fields in (self.ndata, self.edata, self.gdata) if fields]
        return [f"num_nodes={self.num_nodes}", f"num_edges={self.num_edges}", *data]


class Subgraph(Graph, Castable):
    """A `Graph` in local ids, with its share of the weights and data of the graph that it came from.

    Attributes:
        node_ids: [num_nodes] int64: each node's id in that graph.
        edge_ids: [num_edges] int64: each edge's id in that graph; pairs with edge_index.
        seed_index: int64: the local id of each node that was asked for.
        node_seed: [num_nodes] int64: with times, the seed that each node is a copy for.
    """

    node_ids: Tensor
    edge_ids: Tensor
    seed_index: Tensor
    node_seed: Tensor | None = None

    def __init__(self, graph: Graph, node_ids: Tensor, edge_ids: Tensor, seed_index: Tensor) -> None:
        vars(self).update(vars(graph), node_ids=node_ids, edge_ids=edge_ids, seed_index=seed_index)


def as_pairs(src: ArrayLike, dst: ArrayLike, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """Two id tensors of one length, on one device."""
    sources = as_ids(src, "src", device)
    destinations = as_ids(dst, "dst", sources.device)
    if len(sources) != len(destinations):
        raise ValueError(f"src and dst must have one length, but have {len(sources)} and {len(destinations)} ids")
    return sources, destinations


def pairs_in(graph: Adjacency, src: ArrayLike, dst: ArrayLike) -> tuple[Tensor, Tensor]:
    """`as_pairs`, of the graph's nodes."""
    src, dst = as_pairs(src, dst, graph.device)
    check_range(src, "src", graph.num_src)
    check_range(dst, "dst", graph.num_dst)
    return src, dst


def check_single(graph: object) -> None:
    if hasattr(graph, "num_graphs"):
        raise TypeError("a batch cannot be extended; extend one of its graphs, or add graphs with batch([b, g])")


def as_columns(data: Data, name: str, device: torch.device | None) -> dict[str, Column]:
    return {key: as_column(value, f"{name}[{key!r}]", device) for key, value in as_mapping(data, name).items()}


def count_nodes(ids: Sequence[Tensor], ndata: Mapping[str, Column], known: int = 0) -> int:
    """`known` and one for each row of the data; without data, enough for the ids."""
    for data in ndata.values():
        if data.shape:
            return known + data.shape[0]
    count, num_ids = max([known, *(int(each.max()) + 1 for each in ids if len(each))]), sum(map(len, ids))
    # Hashes or account numbers as ids would cost gigabytes of pointers to nodes that do not exist.
    if count - known > max(2**27, 32 * num_ids):
        raise ValueError(
            f"the largest id is {count - 1} among only {num_ids} ids; number the nodes from 0 with "
            "gnnpipe.transforms.relabel, or pass num_nodes if the graph really has that many"
        )
    return count
