"""The edges of PyG's data, indexed once, and the merged subgraphs that are sampled from them on the CPU."""

import math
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
from gnnpipe.loading.links.pool import NodePool
from gnnpipe.sampling.arguments import Options, check_prob
from gnnpipe.sampling.timeline import Past, Timed
from gnnpipe.tensors.inputs import CPU, ArrayLike, as_edge_values, as_integers, as_tensor, check_range, check_rows
from gnnpipe.tensors.scratch import node_table
from gnnpipe.tensors.writes import write_count
from gnnpipe.topology import Topology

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


class Picking(NamedTuple):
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
        self.can_change = time_attr is not None or weight_attr is not None
        self._features = None if self.data is data else data[0]
        self._fetch_times()
        self._node_stores, self._edge_stores = stores_of(self.data, "data")
        self.num_nodes = count_nodes(self._node_stores, self._edge_stores, "data")
        self.relations = list(self._edge_stores)
        self.adj_values: dict[EdgeKey, Tensor | None] = {}
        self._timed = _timed_stores(self._node_stores, self._edge_stores, time_attr)
        self.times: dict[NodeKey | EdgeKey, Tensor] = {}  # of node types or of relations
        self._pools: dict[tuple[NodeKey, str], NodePool] = {}
        self._weights: dict[EdgeKey, Tensor] = {}
        if weight_attr is not None and not any(weight_attr in store for store in self._edge_stores.values()):
            raise ValueError(f"weight_attr is {weight_attr!r}, but data's edges have no attribute of that name")
        self._topologies: dict[EdgeKey, Topology] = {}
        for relation, store in self._edge_stores.items():
            name, sizes = label("data", relation), [self.num_nodes[kind] for kind in relation[::2]]
            pairs, self.adj_values[relation] = read_edges(store, name)
            src, dst = pairs.cpu()
            check_range(src, f"{name}.edge_index[0]", sizes[0])
            check_range(dst, f"{name}.edge_index[1]", sizes[1])
            self._topologies[relation] = Topology(*group_edges(src, dst, *sizes), sizes[0])
        self._num_edges = {relation: rows.num_edges for relation, rows in self._topologies.items()}
        self.refresh()
        self._check_weights()

    def _fetch_times(self) -> None:
        if self._features is not None and self.time_attr is not None:
            fetch_whole(self._features, self.time_attr, self.data)

    def begin_pass(self) -> None:
        """`refresh`, and a look at every time. Between passes, the time index vouches for what it returns."""
        self._fetch_times()
        self.refresh()
        for relation, past in self._pasts(torch.empty(0, dtype=torch.int64, device=CPU)).items():
            count = self._num_edges[relation] if relation in self.times else self.num_nodes[relation[0]]
            everything = [torch.arange(count, device=CPU)]
            _holds(past, everything, everything)

    def refresh(self) -> None:
        """Finds the tensors that hold the times and weights now."""
        for owner, store in self._timed.items():
            if self.time_attr in store:
                name = f"{label('data', owner)}.{self.time_attr}"
                self.times[owner] = as_times(store[self.time_attr], name).cpu()
                count = self.num_nodes[owner] if owner in self.num_nodes else self._num_edges[owner]
                check_rows(self.times[owner], name, count, "nodes" if owner in self.num_nodes else "edges")
        for relation, store in self._edge_stores.items() if self.weight_attr is not None else ():
            if self.weight_attr in store:
                name = f"{label('data', relation)}.{self.weight_attr}"
                weights = as_tensor(store[self.weight_attr], name, exact=True).detach().cpu()
                self._weights[relation] = as_edge_values(weights, name, self._num_edges[relation], CPU)

    def values_at(self, found: Subgraph) -> list[Tensor]:
        """The times and weights of a subgraph's nodes and edges, and how often torch has written to any."""
        ids: dict[Any, Tensor | None] = {**found.nodes, **found.edge_ids}
        columns = [*self.times.items(), *self._weights.items()]
        writes = sum(write_count(values) for _, values in columns if not values.is_inference())
        taken = [values.index_select(0, at) for owner, values in columns if (at := ids[owner]) is not None]
        return [*taken, torch.scalar_tensor(writes, dtype=torch.int64, device=CPU)]

    def _pasts(self, seed_time: Tensor) -> dict[EdgeKey, Past]:
        """For each relation whose edges or sources have times."""
        seeds, pasts = [Timed("input_time", seed_time, len(seed_time))], {}
        for relation, topology in self._topologies.items():
            edges, nodes = (
                [Timed("time_attr", self.times[owner], len(self.times[owner]))] if owner in self.times else []
                for owner in (relation, relation[0])
            )
            if edges or nodes:
                pasts[relation] = Past(topology, edges, nodes, seeds, Options(ties=True))
        return pasts

    def pool(self, kind: NodeKey, weight: ArrayLike | None, name: str) -> NodePool:
        """The nodes that the negatives' weight `name` draws from. It is built again only for new weights or times."""
        weights = None if weight is None else as_tensor(weight, name, exact=True).cpu()
        arguments, kept = (self.times.get(kind), weights, f"neg_sampling's {name}"), self._pools.get((kind, name))
        pool = NodePool(self.num_nodes[kind], *arguments) if kept is None else kept.refreshed(*arguments)
        self._pools[kind, name] = pool
        return pool

    def _check_weights(self) -> None:
        for weights in self._weights.values():
            check_prob(weights)

    def batches_per_pass(self, picking: Picking, num_seeds: int) -> int:
        """How many batches to sample at once, by a rough estimate of a batch's edges."""
        num_nodes = max(sum(self.num_nodes.values()), 1)
        degrees = [count / num_nodes for count in self._num_edges.values()]
        frontier = total = float(num_seeds)
        for fanouts in picking.fanouts:
            frontier *= sum(
                degree if k < 0 else k if picking.replace else min(k, degree)
                for k, degree in zip(fanouts, degrees, strict=False)
            )
            total += frontier
        # A pass has a fixed cost per relation.
        fitting = min(int(_EDGES_PER_PASS * math.sqrt(len(degrees)) / total), _MOST_BATCHES_PER_PASS)
        return fitting if fitting >= 4 and picking.fanouts else 1

    def sample(
        self, picking: Picking, seeds: list[Seeds], times: list[Seeds], generator: Generator | None
    ) -> list[Subgraph]:
        """For each batch of int64 `seeds`, which are in range. A temporal sample needs `times` beside them."""
        pieces = [of_batch[kind] for of_batch in times for kind in self.num_nodes if kind in of_batch]
        generator = generator or torch.default_generator
        state = generator.get_state() if pieces else None
        while True:
            pasts = self._pasts(torch.cat(pieces)) if pieces else {}
            try:
                found = self._expand(picking, seeds, pasts, generator)
            except (torch.jit.Error, ValueError):
                self._check_weights()
                raise
            if state is None or all(
                _holds(past, [each.edge_ids[key] for each in found], [each.nodes[key[0]] for each in found])
                for key, past in pasts.items()
            ):
                return found
            generator.set_state(state)  # the index was outdated, and has been dropped

    def _expand(
        self, picking: Picking, seeds: list[Seeds], pasts: dict[EdgeKey, Past], generator: Generator | None
    ) -> list[Subgraph]:
        kinds, counts = list(self.num_nodes), list(self.num_nodes.values())
        relations = []
        for key, rows in self._topologies.items():
            rows, times = (pasts[key].topology, pasts[key].times) if key in pasts else (rows, None)
            prob = self._weights.get(key) if picking.weighted else None
            ends = kinds.index(key[0]), kinds.index(key[2])
            relations.append((*ends, rows.indptr, rows.indices, rows.edge_ids, times, prob))
        none = torch.empty(0, dtype=torch.int64, device=CPU)
        nodes, edges = compiled_without_grad(sample_merged)(
            relations,
            picking.fanouts,
            counts,
            [[of_batch.get(kind, none) for kind in kinds] for of_batch in seeds],
            picking.replace,
            picking.disjoint,
            picking.recent,
            None if picking.disjoint else node_table(id_bound(max(counts), len(seeds)), CPU),
            generator,
        )
        found = [Subgraph({}, {}, {}, {}, {}, {}) for _ in seeds]
        for kind, parts in zip(kinds, nodes, strict=True):
            for subgraph, part in zip(found, parts, strict=True):
                subgraph.nodes[kind], seed, subgraph.nodes_per_hop[kind] = part
                if picking.disjoint:
                    subgraph.batch[kind] = seed
        for key, parts in zip(self.relations, edges, strict=True):
            for subgraph, part in zip(found, parts, strict=True):
                subgraph.edge_index[key], subgraph.edge_ids[key], subgraph.edges_per_hop[key] = part
        return found

    def induced(self, nodes: Seeds) -> Subgraph:
        """One more hop over every edge, of which those stay that lead to no new node."""
        (around,) = self._expand(Picking([[-1] * len(self.relations)]), [nodes], {}, None)
        induced = Subgraph(nodes, {}, {}, {}, {}, {})
        for relation, edge_index in around.edge_index.items():
            inside = (edge_index[0] < len(nodes[relation[0]])).nonzero().view(-1)
            induced.edge_index[relation] = edge_index.index_select(1, inside)
            induced.edge_ids[relation] = around.edge_ids[relation].index_select(0, inside)
        return induced


def _holds(past: Past, edge_ids: list[Tensor], nodes: list[Tensor]) -> bool:
    return past.holds_for(lambda _: edge_ids, lambda _: nodes)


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
