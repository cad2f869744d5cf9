"""A graph with several types of node, and a rectangular adjacency per relation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency
from gnnpipe.columns import ColumnLike
from gnnpipe.fields import Fields, FieldsAttribute, as_mapping
from gnnpipe.graph import Data, as_columns, check_single, count_nodes, pairs_in
from gnnpipe.growth import grown_data, grown_topology, grown_weight
from gnnpipe.hetero.fused import Fused
from gnnpipe.hetero.names import (
    ByRelation,
    Relation,
    by_relation,
    by_type,
    check_relation,
    find_relation,
    has_relation,
    naming,
)
from gnnpipe.record import Record
from gnnpipe.sparse import ForeignSparse
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_ids, as_int, check_device, check_range
from gnnpipe.tensors.lazy import derived
from gnnpipe.tensors.writes import read_only, view_of
from gnnpipe.topology import Topology

DataByType = Mapping[str, Mapping[str, ColumnLike]] | None
DataByRelation = ByRelation[Mapping[str, ColumnLike]] | None


class Bipartite(Adjacency):
    """The edges of one relation. Its ids count from 0, and so do those of the nodes at each end."""

    edata = FieldsAttribute()  # a row per edge

    def __init__(self, topology: Topology, weight: Tensor | None, edata: Mapping[str, Tensor]) -> None:
        """Around parts that are trusted, with sorted rows."""
        edata = Fields("edata", topology.num_edges, topology.indices.device, edata)
        vars(self).update(topology=topology, _weight=weight, edata=edata)

    def find_edges(self, src: ArrayLike, dst: ArrayLike) -> Tensor:
        """The ids of all edges `src[i] -> dst[i]`, pair by pair: every parallel copy, and none for a non-edge."""
        return self.topology.find_edges(*pairs_in(self, src, dst))

    def __repr__(self) -> str:
        data = f", edata={list(self.edata)}" if self.edata else ""
        return f"Bipartite(num_src={self.num_src}, num_dst={self.num_dst}, num_edges={self.num_edges}{data})"


class HeteroGraph(Record):
    """A CSR `[dst, src]` or CSC `[src, dst]` tensor per relation `(source type, name, destination type)`.

    `ndata` is by node type and `edata` by relation. `num_nodes` adds types that are in no relation.
    `hg[relation]` is a `Bipartite`; a relation's middle name will do if no other has it.

    >>> hg = HeteroGraph.from_edges({("user", "buys", "item"): ([0, 4], [2, 2])}, {"user": 5, "item": 3})
    >>> hg["buys"]
    Bipartite(num_src=5, num_dst=3, num_edges=2)
    >>> hg.ndata["item"]["price"] = [3.0, 1.0, 2.0]
    """

    gdata = FieldsAttribute()  # any shape; in a HeteroBatch, a row per graph
    _reverse_of: Mapping[Relation, Relation] | None = None

    def __init__(
        self,
        adjs: Mapping[Relation, Tensor | Adjacency | ForeignSparse],
        num_nodes: Mapping[str, int] | None = None,
        ndata: DataByType = None,
        edata: DataByRelation = None,
        gdata: Data = None,
    ) -> None:
        counts, relations = _as_counts(num_nodes), {}
        for relation, adj in _as_relations(adjs, "adjs").items():
            name = f"adjs[{relation}]"
            given = as_adjacency(adj, name)
            topology = given.topology if given is adj else given.topology.validated(name)
            for node_type, count in ((relation[0], topology.num_src), (relation[2], topology.num_dst)):
                if counts.setdefault(node_type, count) != count:
                    raise ValueError(
                        f"{name} has {count} nodes of type {node_type!r}, but there are {counts[node_type]}; "
                        "a CSR tensor is [dst, src] and a CSC tensor is [src, dst]"
                    )
            relations[relation] = Bipartite(topology, given.edge_weight, {})
        self._fill(relations, counts, ndata, edata, gdata)

    @staticmethod
    def from_edges(
        edges: Mapping[Relation, ArrayLike],
        num_nodes: Mapping[str, int] | None = None,
        weight: ByRelation[ArrayLike] | None = None,
        ndata: DataByType = None,
        edata: DataByRelation = None,
        gdata: Data = None,
    ) -> HeteroGraph:
        """The graph of a pair `(src, dst)` of id lists, or a [2, num_edges] tensor, per relation.

        A type that `num_nodes` lacks is counted by the length of its `ndata`, or else by its largest id.
        `ndata` is by type, and `weight` and `edata` are by relation.
        """
        pairs = {key: _as_pair(pair, f"edges[{key}]") for key, pair in _as_relations(edges, "edges").items()}
        counts = _count_all(pairs, _as_counts(num_nodes), ndata, {})
        weights, relations = by_relation({} if weight is None else weight, pairs, "weight"), {}
        for relation, (src, dst) in pairs.items():
            num_src, num_dst = counts[relation[0]], counts[relation[2]]
            values = weights.get(relation)
            if values is not None:
                values = as_edge_values(values, f"weight[{relation}]", len(src), src.device)
            relations[relation] = Bipartite(Topology.from_edges(src, dst, num_src, num_dst), values, {})
        return HeteroGraph.from_relations(relations, counts, ndata, edata, gdata)

    @staticmethod
    def from_relations(
        relations: dict[Relation, Bipartite],
        num_nodes: dict[str, int],
        ndata: DataByType = None,
        edata: DataByRelation = None,
        gdata: Data = None,
        reverse_of: Mapping[Relation, Relation] | None = None,
    ) -> HeteroGraph:
        """Around relations of its own, which are trusted to agree with `num_nodes`. The data are checked."""
        graph = HeteroGraph.__new__(HeteroGraph)
        graph._fill(relations, num_nodes, ndata, edata, gdata)
        graph._reverse_of = dict(reverse_of) if reverse_of else None
        return graph

    def extended(
        self,
        edges: ByRelation[ArrayLike] | None = None,
        num_nodes: Mapping[str, int] | None = None,
        weight: ByRelation[ArrayLike] | None = None,
        ndata: DataByType = None,
        edata: DataByRelation = None,
    ) -> HeteroGraph:
        """`Graph.extended`, by relation and by type. Both may be new.

        Where a relation is the known reverse of another, the edges given for only one are added to both.

        >>> hg = HeteroGraph.from_edges({("user", "buys", "item"): ([0], [0])}).extended({"buys": ([0], [1])})
        >>> hg.num_nodes
        {'user': 1, 'item': 2}
        """
        check_single(self)
        relations = dict.fromkeys(self._relations)
        for name in edges if isinstance(edges, Mapping) else ():
            if not isinstance(name, str):
                check_relation(name, "edges")
                relations[name] = None
        given = by_relation({} if edges is None else edges, relations, "edges")
        pairs = {key: _as_pair(pair, f"edges[{key}]", self.device) for key, pair in given.items()}
        weights, rows = (
            by_relation({} if weight is None else weight, pairs, "weight"),
            by_relation({} if edata is None else edata, pairs, "edata"),
        )
        for one, other in [*self.reverse_of.items(), *(pair[::-1] for pair in self.reverse_of.items())]:
            if one in given and other not in given:
                pairs[other], weights[other], rows[other] = pairs[one][::-1], weights.get(one), rows.get(one)
        old = self._num_nodes
        totals = {key: as_int(n, f"num_nodes[{key!r}]", old.get(key, 0)) for key, n in _as_counts(num_nodes).items()}
        counts = old | _count_all(pairs, totals, ndata, old)
        added, nodes = by_type(as_mapping(ndata, "ndata"), counts, "ndata"), {}
        for kind, count in counts.items():
            had = old.get(kind, 0)
            nodes[kind] = grown_data(self._ndata.get(kind, {}), had, added.get(kind), count - had, f"ndata[{kind!r}]")
        nothing, grown, data = torch.empty(0, dtype=torch.int64, device=self.device), {}, {}
        for key in relations:
            before = self._relations.get(key) or Bipartite(Topology.from_edges(nothing, nothing, 0, 0), None, {})
            (src, dst), size = pairs.get(key, (nothing, nothing)), (counts[key[0]], counts[key[2]])
            values = grown_weight(before, weights.get(key), len(src), f"weight[{key}]")
            data[key] = grown_data(before.edata, before.num_edges, rows.get(key), len(src), f"edata[{key}]")
            is_same = not len(src) and size == (before.num_src, before.num_dst)
            topology = before.topology if is_same else grown_topology(before.topology, src, dst, *size)
            grown[key] = Bipartite(topology, values, {})
        return HeteroGraph.from_relations(grown, counts, nodes, data, self.gdata, self._reverse_of)

    def _fill(
        self,
        relations: dict[Relation, Bipartite],
        num_nodes: dict[str, int],
        ndata: DataByType,
        edata: DataByRelation,
        gdata: Data,
    ) -> None:
        device = next(iter(relations.values())).device
        for relation, edges in relations.items():
            check_device(edges.topology.indices, f"relation {relation}", device)
        self._relations, self._num_nodes = relations, num_nodes
        self._ndata = {node_type: Fields("ndata", count, device, {}) for node_type, count in num_nodes.items()}
        for node_type, data in by_type({} if ndata is None else ndata, num_nodes, "ndata").items():
            with naming("ndata", node_type):
                self._ndata[node_type].update(as_mapping(data, "ndata"))
        for relation, data in by_relation({} if edata is None else edata, relations, "edata").items():
            with naming("edata", relation):
                relations[relation].edata.update(as_mapping(data, "edata"))
        self.gdata = Fields.checked("gdata", None, device, gdata)

    @property
    def relations(self) -> Mapping[Relation, Bipartite]:
        """The `Bipartite` of each relation."""
        return view_of(self._relations)

    @property
    def num_nodes(self) -> dict[str, int]:
        """The count for each node type."""
        return read_only(self._num_nodes)

    @property
    def num_edges(self) -> dict[Relation, int]:
        """The count for each relation."""
        return read_only({relation: edges.num_edges for relation, edges in self._relations.items()})

    @property
    def ndata(self) -> Mapping[str, Fields]:
        """By node type, then by name: `ndata["user"]["x"]`."""
        return view_of(self._ndata)

    @property
    def reverse_of(self) -> Mapping[Relation, Relation]:
        """For each relation that was added as the reverse of another, that other."""
        return view_of(self._reverse_of or {})

    @property
    def device(self) -> torch.device:
        return self.gdata.device

    @derived
    def fused_in(self) -> Fused:
        """The index that sampling reads."""
        return Fused({key: edges.topology for key, edges in self._relations.items()}, self._num_nodes, reverse=False)

    @derived
    def fused_out(self) -> Fused:
        return Fused({key: edges.topology for key, edges in self._relations.items()}, self._num_nodes, reverse=True)

    def __getitem__(self, relation: Relation | str) -> Bipartite:
        """A relation, by its three parts or by a middle name that no other has."""
        return self._relations[find_relation(relation, self._relations, "the index")]

    def __contains__(self, relation: object) -> bool:
        return has_relation(relation, self._relations)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._summary())})"

    def _summary(self) -> list[str]:
        total = sum(self.num_edges.values())
        return [f"num_nodes={self._num_nodes}", f"relations={len(self._relations)}", f"edges={total}"]


def _as_relations(values: object, name: str) -> Mapping[Relation, Any]:
    if not isinstance(values, Mapping):
        raise TypeError(f"{name} must be a dict with keys like ('user', 'buys', 'item'), not a {type(values).__name__}")
    if not values:
        raise ValueError(f"{name} is empty, but a HeteroGraph needs a relation, if only one without edges")
    for key in values:
        check_relation(key, name)
    return values


def _as_counts(num_nodes: object) -> dict[str, int]:
    if num_nodes is None:
        return {}
    if not isinstance(num_nodes, Mapping) or not all(isinstance(key, str) for key in num_nodes):
        raise TypeError(f"num_nodes must be a dict by node type, such as {{'user': 5}}, not {num_nodes!r}")
    return {node_type: as_int(count, f"num_nodes[{node_type!r}]") for node_type, count in num_nodes.items()}


def _count_all(
    pairs: Mapping[Relation, tuple[Tensor, Tensor]], counts: dict[str, int], ndata: DataByType, known: Mapping[str, int]
) -> dict[str, int]:
    """`counts`, with `count_nodes` for the types that it lacks. The pairs are checked against the result."""
    ends: dict[str, list[Tensor]] = {key: [] for key in known}
    for relation, (src, dst) in pairs.items():
        ends.setdefault(relation[0], []).append(src)
        ends.setdefault(relation[2], []).append(dst)
    for key in [key for key in ends if key not in counts]:
        data = as_columns(as_mapping(ndata, "ndata").get(key), f"ndata[{key!r}]", None)
        counts[key] = count_nodes(ends[key], data, known.get(key, 0))
    for relation, pair in pairs.items():
        for end, (ids, key) in enumerate(zip(pair, relation[::2], strict=True)):
            check_range(ids, f"edges[{relation}][{end}]", counts[key], f"nodes of type {key!r}")
    return counts


def _as_pair(pair: Any, name: str, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    if getattr(pair, "layout", torch.strided) != torch.strided or not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"{name} must be a pair (src, dst) of id lists, or a dense tensor of shape [2, num_edges]")
    src = as_ids(pair[0], f"{name}[0]", device)
    dst = as_ids(pair[1], f"{name}[1]", src.device)
    if len(src) != len(dst):
        raise ValueError(f"{name} has {len(src)} sources but {len(dst)} destinations; they must be as many")
    return src, dst
