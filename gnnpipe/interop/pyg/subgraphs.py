"""The edges of PyG's data, indexed once, and the merged subgraphs that are sampled from them on the CPU."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.interop.pyg.stores import (
    PLAIN,
    EdgeKey,
    NodeKey,
    PygGraph,
    count_nodes,
    fetch_whole,
    in_memory,
    label,
    read_edges,
    stores_of,
)
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.sample.merged import group_edges, id_bound, sample_merged
from gnnpipe.sampling.arguments import check_prob
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_integers, as_tensor, check_range, check_rows
from gnnpipe.tensors.scratch import node_table

CPU = torch.device("cpu")

_EDGES_PER_PASS = 2**18
_MOST_BATCHES_PER_PASS = 32

Seeds = dict[NodeKey, Tensor]


class Subgraph(NamedTuple):
    """A field that PyG leaves out is empty."""

    nodes: dict[NodeKey, Tensor]
    edge_index: dict[EdgeKey, Tensor]
    edge_ids: dict[EdgeKey, Tensor]
    batch: dict[NodeKey, Tensor]  # in a disjoint sample, the seed that each node belongs to
    nodes_per_hop: dict[NodeKey, list[int]]
    edges_per_hop: dict[EdgeKey, list[int]]


class Rule(NamedTuple):
    """How neighbours are picked."""

    fanouts: list[list[int]]  # [hops][relations]
    replace: bool = False
    disjoint: bool = False
    recent: bool = False
    weighted: bool = False


class IndexedGraph:
    """The edges are read once. Times and weights stay the user's own tensors."""

    def __init__(self, data: PygGraph, time_attr: str | None, weight_attr: str | None) -> None:
        self.data, self.time_attr, self.weight_attr = in_memory(data), time_attr, weight_attr
        self._features = None if self.data is data else data[0]
        self._fetch_times()
        self._node_stores, self._edge_stores = stores_of(self.data, "data")
        self.num_nodes = count_nodes(self._node_stores, self._edge_stores, "data")
        self.relations = list(self._edge_stores)
        self.adj_values: dict[EdgeKey, Tensor | None] = {}
        self._edges: dict[EdgeKey, Tensor] = {}  # kept only where new times would need them again
        self._rows: dict[EdgeKey, tuple[Tensor, Tensor, Tensor | None, Tensor | None]] = {}
        self._timed = _timed_stores(self._node_stores, self._edge_stores, time_attr)
        self.times: dict[NodeKey | EdgeKey, Tensor] = {}  # of node types or of relations
        self._indexed_times: dict[NodeKey | EdgeKey, Tensor] = {}
        self._weights: dict[EdgeKey, Tensor] = {}
        if weight_attr is not None and not any(weight_attr in store for store in self._edge_stores.values()):
            raise ValueError(f"weight_attr is {weight_attr!r}, but data's edges have no attribute of that name")
        for relation, store in self._edge_stores.items():
            name = label("data", relation)
            pairs, self.adj_values[relation] = read_edges(store, name)
            self._edges[relation] = pairs.to(CPU, copy=time_attr is not None)
            for end in (0, 1):
                check_range(self._edges[relation][end], f"{name}.edge_index[{end}]", self.num_nodes[relation[2 * end]])
        self._num_edges = {relation: pairs.shape[1] for relation, pairs in self._edges.items()}
        self.refresh(compare_times=False)
        self._check_weights()

    def _fetch_times(self) -> None:
        if self._features is not None and self.time_attr is not None:
            fetch_whole(self._features, self.time_attr, self.data)

    def refresh(self, compare_times: bool = True) -> None:
        """Reads the times and weights again, and puts the rows in a new order if any time has changed."""
        if compare_times:
            self._fetch_times()
        for owner, store in self._timed.items():
            if self.time_attr in store:
                name = f"{label('data', owner)}.{self.time_attr}"
                self.times[owner] = as_times(store[self.time_attr], name)
                count = self.num_nodes[owner] if owner in self.num_nodes else self._num_edges[owner]
                check_rows(self.times[owner], name, count, "nodes" if owner in self.num_nodes else "edges")
        for relation, store in self._edge_stores.items() if self.weight_attr is not None else ():
            if self.weight_attr in store:
                name = f"{label('data', relation)}.{self.weight_attr}"
                weights = as_tensor(store[self.weight_attr], name, exact=True).detach().cpu()
                self._weights[relation] = as_edge_values(weights, name, self._num_edges[relation], CPU)
        if len(self._rows) < len(self.relations) or (compare_times and not self._has_its_times({})):
            self._index()

    def _index(self) -> None:
        indexed = {owner: times.to(CPU, torch.int64, copy=True) for owner, times in self.times.items()}
        rows = {}
        for relation, (src, dst) in self._edges.items():
            times = indexed.get(relation)
            if relation[0] in indexed:
                times = indexed[relation[0]].index_select(0, src)
            rows[relation] = group_edges(src, dst, times, self.num_nodes[relation[0]], self.num_nodes[relation[2]])
        self._rows, self._indexed_times = rows, indexed
        if self.time_attr is None:
            self._edges = {}

    def _has_its_times(self, ids: Mapping[Any, Tensor]) -> bool:
        """Whether the index agrees with the live times: at `ids`, or everywhere for an owner that has none."""
        for owner, indexed in self._indexed_times.items():
            live = self.times[owner]
            if owner in ids:
                live, indexed = live.index_select(0, ids[owner].to(live.device)), indexed.index_select(0, ids[owner])
            if not live.to(indexed).equal(indexed):
                return False
        return True

    def _check_weights(self) -> None:
        for weights in self._weights.values():
            check_prob(weights)

    def batches_per_pass(self, rule: Rule, num_seeds: int) -> int:
        """How many batches to sample at once, by a rough estimate of a batch's edges."""
        num_nodes = max(sum(self.num_nodes.values()), 1)
        degrees = [count / num_nodes for count in self._num_edges.values()]
        frontier = total = float(num_seeds)
        for fanouts in rule.fanouts:
            frontier *= sum(
                degree if k < 0 else k if rule.replace else min(k, degree)
                for k, degree in zip(fanouts, degrees, strict=False)
            )
            total += frontier
        # A pass has a fixed cost per relation.
        fitting = min(int(_EDGES_PER_PASS * math.sqrt(len(degrees)) / total), _MOST_BATCHES_PER_PASS)
        return fitting if fitting >= 4 and rule.fanouts else 1

    def sample(self, rule: Rule, seeds: list[Seeds], times: list[Seeds], generator: Generator | None) -> list[Subgraph]:
        """For each batch of int64 `seeds`, which are in range. A temporal sample needs `times` beside them."""
        pieces = [of_batch[kind] for of_batch in times for kind in self.num_nodes if kind in of_batch]
        # The kernel adds one to a time, so the greatest of all is lowered by one.
        seed_time = torch.cat(pieces).clamp_max(2**63 - 2) if pieces else None
        try:
            found = self._expand(rule, seeds, seed_time, generator)
        except (torch.jit.Error, ValueError):
            self._check_weights()
            raise
        if self.times and not all(self._has_its_times({**each.nodes, **each.edge_ids}) for each in found):
            self._index()
            return self._expand(rule, seeds, seed_time, generator)
        return found

    def _expand(
        self, rule: Rule, seeds: list[Seeds], seed_time: Tensor | None, generator: Generator | None
    ) -> list[Subgraph]:
        kinds, counts = list(self.num_nodes), list(self.num_nodes.values())
        weights = self._weights if rule.weighted else {}
        none = torch.empty(0, dtype=torch.int64, device=CPU)
        nodes, edges = compiled_without_grad(sample_merged)(
            [(kinds.index(key[0]), kinds.index(key[2]), *rows, weights.get(key)) for key, rows in self._rows.items()],
            rule.fanouts,
            counts,
            [[of_batch.get(kind, none) for kind in kinds] for of_batch in seeds],
            rule.replace,
            rule.disjoint,
            seed_time,
            rule.recent,
            None if rule.disjoint else node_table(id_bound(max(counts), len(seeds)), CPU),
            generator,
        )
        found = [Subgraph({}, {}, {}, {}, {}, {}) for _ in seeds]
        for kind, parts in zip(kinds, nodes, strict=True):
            for subgraph, part in zip(found, parts, strict=True):
                subgraph.nodes[kind], seed, subgraph.nodes_per_hop[kind] = part
                if rule.disjoint:
                    subgraph.batch[kind] = seed
        for key, parts in zip(self.relations, edges, strict=True):
            for subgraph, part in zip(found, parts, strict=True):
                subgraph.edge_index[key], subgraph.edge_ids[key], subgraph.edges_per_hop[key] = part
        return found

    def induced(self, nodes: Seeds) -> Subgraph:
        """One more hop over every edge, of which those stay that lead to no new node."""
        (around,) = self._expand(Rule([[-1] * len(self.relations)]), [nodes], None, None)
        induced = Subgraph(nodes, {}, {}, {}, {}, {})
        for relation, edge_index in around.edge_index.items():
            inside = (edge_index[0] < len(nodes[relation[0]])).nonzero().view(-1)
            induced.edge_index[relation] = edge_index.index_select(1, inside)
            induced.edge_ids[relation] = around.edge_ids[relation].index_select(0, inside)
        return induced


def _timed_stores(node_stores: dict[NodeKey, Any], edge_stores: dict[EdgeKey, Any], key: str | None) -> dict[Any, Any]:
    """Those that hold times: either of node types or of relations."""
    is_plain = PLAIN in edge_stores
    of_nodes = {k: s for k, s in node_stores.items() if key in s and (not is_plain or s.is_node_attr(key))}
    of_edges = {k: s for k, s in edge_stores.items() if key in s and (not is_plain or s.is_edge_attr(key))}
    if key is not None and bool(of_nodes) == bool(of_edges):
        raise ValueError(f"time_attr is {key!r}, which must name an attribute either of data's nodes or of its edges")
    return of_nodes or of_edges


def as_times(value: ArrayLike, name: str) -> Tensor:
    """One-dimensional integers, in the user's own memory where they are int32 or int64."""
    times = as_integers(value, name)
    if times.dim() != 1:
        raise ValueError(f"{name} must be a one-dimensional list of times, but has shape {list(times.shape)}")
    return times
