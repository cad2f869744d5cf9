"""The subgraph on a set of nodes, or on all nodes near them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple, overload

import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block
from gnnpipe.columns import take_rows
from gnnpipe.graph import Graph, Subgraph
from gnnpipe.hetero import Bipartite, HeteroBlock, HeteroGraph
from gnnpipe.hetero.subgraph import HeteroSubgraph
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.kernels.sample.layers import Layer
from gnnpipe.kernels.sample.subgraphs import extract_subgraph, find_inside, take_inside
from gnnpipe.kernels.sample.view import Frontier, View, count_ids
from gnnpipe.sampling.arguments import (
    ArrayOrName,
    ByRelation,
    ByType,
    EdgeDir,
    Options,
    SeedTime,
    SeedTimes,
    Window,
    is_one_time,
)
from gnnpipe.sampling.engine import as_times_are_now, prepare, sample_layers, times_hold
from gnnpipe.sampling.plain import Plain
from gnnpipe.sampling.routes import Metapath, Route
from gnnpipe.sampling.stores import Store, ask_store, is_store, store_method, store_seeds
from gnnpipe.sampling.typed import Typed
from gnnpipe.sampling.walks import Walks, as_steps, walk
from gnnpipe.tensors.inputs import ArrayLike, as_int
from gnnpipe.tensors.memory import large_empty
from gnnpipe.tensors.scratch import node_table
from gnnpipe.topology import Topology


@overload
def induced_subgraph(
    graph: HeteroGraph | Store,
    nodes: Mapping[str, ArrayLike],
    exclude: ByRelation | None = ...,
    *,
    edge_time: str | ByRelation | None = ...,
    node_time: str | ByType | None = ...,
    seed_time: SeedTime | None = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> HeteroSubgraph: ...
@overload
def induced_subgraph(
    graph: Adjacency | Tensor | Store,
    nodes: ArrayLike,
    exclude: ArrayLike | None = ...,
    *,
    edge_time: ArrayOrName | None = ...,
    node_time: ArrayOrName | None = ...,
    seed_time: SeedTime | None = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> Subgraph: ...
def induced_subgraph(
    graph: Adjacency | Tensor | HeteroGraph | Store,
    nodes: ArrayLike | Mapping[str, ArrayLike],
    exclude: ArrayLike | ByRelation | None = None,
    *,
    edge_time: ArrayOrName | ByRelation | None = None,
    node_time: ArrayOrName | ByType | None = None,
    seed_time: SeedTime | None = None,
    ties: bool = False,
    window: Window | None = None,
) -> Subgraph | HeteroSubgraph:
    """`nodes` (ids or a boolean mask) in the order given, and all edges between them but those in `exclude`.

    A node that is named again keeps its first place. On a `HeteroGraph`, `nodes` is a dict by type. The times are
    those of `sample_blocks`, but `seed_time` is one time: the edges are those that existed before it.

    >>> sub = induced_subgraph(Graph.from_edges([0, 1, 2], [1, 2, 3]), [3, 0, 3, 2])
    >>> sub.node_ids.tolist(), sub.seed_index.tolist(), sub.edge_ids.tolist(), sub.edge_index.tolist()
    ([3, 0, 2], [0, 1, 0, 2], [2], [[2], [0]])
    """
    if seed_time is not None and not is_one_time(seed_time):
        raise ValueError(
            "seed_time must be one time, as all nodes of an induced subgraph share its edges; "
            "khop_subgraph takes a time per seed"
        )
    options = Options(False, None, exclude, "in", None, edge_time, node_time, seed_time, False, ties, window)
    return _subgraph(graph, nodes, None, options)


@overload
def khop_subgraph(
    graph: HeteroGraph | Store,
    seeds: Mapping[str, ArrayLike],
    hops: int,
    exclude: ByRelation | None = ...,
    edge_dir: EdgeDir = ...,
    *,
    edge_time: str | ByRelation | None = ...,
    node_time: str | ByType | None = ...,
    seed_time: SeedTimes | None = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> HeteroSubgraph: ...
@overload
def khop_subgraph(
    graph: Adjacency | Tensor | Store,
    seeds: ArrayLike,
    hops: int,
    exclude: ArrayLike | None = ...,
    edge_dir: EdgeDir = ...,
    *,
    edge_time: ArrayOrName | None = ...,
    node_time: ArrayOrName | None = ...,
    seed_time: SeedTime | None = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> Subgraph: ...
def khop_subgraph(
    graph: Adjacency | Tensor | HeteroGraph | Store,
    seeds: ArrayLike | Mapping[str, ArrayLike],
    hops: int,
    exclude: ArrayLike | ByRelation | None = None,
    edge_dir: EdgeDir = "in",
    *,
    edge_time: ArrayOrName | ByRelation | None = None,
    node_time: ArrayOrName | ByType | None = None,
    seed_time: SeedTimes | None = None,
    ties: bool = False,
    window: Window | None = None,
) -> Subgraph | HeteroSubgraph:
    """The subgraph induced by the seeds and all nodes within `hops` of them, in order of id.

    With "in", those are the nodes that can reach a seed; with "out", those that a seed can reach.
    Either way the edges keep their direction. Edges in `exclude` are neither followed nor kept.
    With times, each seed gets a subgraph of its own past, and these lie side by side in the order of the seeds.

    >>> path = Graph.from_edges([0, 1, 2], [1, 2, 3])
    >>> khop_subgraph(path, [2], 2).node_ids.tolist(), khop_subgraph(path, [2], 2, edge_dir="out").node_ids.tolist()
    ([0, 1, 2], [2, 3])
    """
    options = Options(False, None, exclude, edge_dir, None, edge_time, node_time, seed_time, False, ties, window)
    return _subgraph(graph, seeds, as_int(hops, "hops"), options)


@overload
def subgraph_blocks(
    graph: HeteroGraph | Store,
    seeds: Mapping[str, ArrayLike],
    num_layers: int,
    hops: int = ...,
    walk_length: int = ...,
    exclude: ByRelation | None = ...,
    edge_dir: EdgeDir = ...,
    generator: Generator | None = ...,
    *,
    metapath: Metapath | None = ...,
    edge_time: str | ByRelation | None = ...,
    node_time: str | ByType | None = ...,
    seed_time: SeedTimes | None = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> list[HeteroBlock]: ...
@overload
def subgraph_blocks(
    graph: Adjacency | Tensor | Store,
    seeds: ArrayLike,
    num_layers: int,
    hops: int = ...,
    walk_length: int = ...,
    exclude: ArrayLike | None = ...,
    edge_dir: EdgeDir = ...,
    generator: Generator | None = ...,
    *,
    edge_time: ArrayOrName | None = ...,
    node_time: ArrayOrName | None = ...,
    seed_time: SeedTime | None = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> list[Block]: ...
def subgraph_blocks(
    graph: Adjacency | Tensor | HeteroGraph | Store,
    seeds: ArrayLike | Mapping[str, ArrayLike],
    num_layers: int,
    hops: int = 0,
    walk_length: int = 0,
    exclude: ArrayLike | ByRelation | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
    *,
    metapath: Metapath | None = None,
    edge_time: ArrayOrName | ByRelation | None = None,
    node_time: ArrayOrName | ByType | None = None,
    seed_time: SeedTimes | None = None,
    ties: bool = False,
    window: Window | None = None,
) -> Sequence[Block | HeteroBlock]:
    """Blocks that give the seeds what a model of `num_layers` computes on one subgraph: a sampler for the loaders.

    The subgraph is induced by the seeds, a random walk of `walk_length` steps from each, and all nodes
    within `hops` of those. On a `HeteroGraph`, the walks follow `metapath` from the seeds of its first type.
    With times, each seed has a subgraph of its own. Ids are the graph's, and the options those of `sample_blocks`.

    >>> subgraph_blocks(Graph.from_edges([0, 1, 2], [1, 2, 3]), [3], 3, hops=1)[0].src_nodes.tolist()
    [3, 2]
    """
    num_layers, hops = as_int(num_layers, "num_layers", 1), min(as_int(hops, "hops"), 2**62)
    if as_steps(walk_length, "walk_length") == 0 and metapath is not None:
        raise ValueError("metapath applies to walks alone; pass walk_length with it")
    options = Options(False, None, exclude, edge_dir, generator, edge_time, node_time, seed_time, False, ties, window)
    if is_store(graph):
        shape = {"hops": hops, "walk_length": walk_length, "metapath": metapath}
        return list(ask_store(subgraph_blocks, graph, seeds, num_layers, **shape, **options.given()))

    def attempt() -> tuple[Sequence[Block | HeteroBlock], bool]:
        prepared = prepare(graph, seeds, options)
        ids, holds = prepared.seeds, True
        if walk_length > 0:
            route = Route(graph, seeds, metapath, options)
            walks, holds = walk(route, as_int(walk_length, "walk_length"), 0.0, [], generator)
            ids = torch.cat([ids, _ids_passed(prepared, route, walks)])
        with prepared as view:
            ids, marks = compiled_without_grad(find_inside)(view, ids, hops, node_table(count_ids(view), ids.device))
        take = partial(compiled_without_grad(take_inside), ids, marks)
        blocks = prepared.wrap(*sample_layers(prepared, prepared.rules([-1] * num_layers), lambda _: take))
        if prepared.past is not None and not prepared.past.is_exact:
            holds &= _extract(prepared, ids, None, prepared).holds
        return blocks, holds

    return as_times_are_now(attempt, options)


def _ids_passed(prepared: Plain | Typed, route: Route, walks: Walks) -> Tensor:
    """The nodes that the walks stepped to, in the numbers of the whole graph and in the groups of their seeds."""
    starts, nodes = prepared.seeds, walks.nodes[:, 1:]
    if isinstance(prepared, Typed):
        fused, types = prepared.fused, route.types
        first = dict(zip(fused.num_nodes, fused.node_offsets, strict=False))
        starts = starts.split_with_sizes(prepared.sizes)[list(first).index(types[0])] - first[types[0]]
        nodes = nodes + nodes.new_tensor([first[types[1 + i % len(route.legs)]] for i in range(nodes.shape[1])])
    return (nodes + (starts - route.seeds).unsqueeze(1))[walks.moved]


class _Extract(NamedTuple):
    layer: Layer
    frontier: Frontier
    seed_index: Tensor
    holds: bool  # the edges still have the times that they were chosen by


def _extract(prepared: Plain | Typed, ids: Tensor, hops: int | None, followed: Plain | Typed) -> _Extract:
    with prepared as view:
        table = node_table(count_ids(view), ids.device)
        found = compiled_without_grad(extract_subgraph)(view, ids, hops and min(hops, 2**62), followed.view, table)
    return _Extract(*found, times_hold(prepared, [found[0]], found[1]))


def _subgraph(graph: object, seeds: object, hops: int | None, options: Options) -> Subgraph | HeteroSubgraph:
    name = "nodes" if hops is None else "seeds"
    if is_store(graph):
        found = store_method(graph, "sample_subgraph")(store_seeds(graph, seeds, name), hops, **options.given())
        if not isinstance(found, (Subgraph, HeteroSubgraph)):
            raise TypeError(f"{type(graph).__name__}.sample_subgraph must return a subgraph, not {found!r:.200}")
        return found

    def attempt() -> tuple[Subgraph | HeteroSubgraph, bool]:
        prepared = followed = prepare(graph, seeds, options, name)
        ids = prepared.seeds
        if prepared.past is None:
            if options.edge_dir == "out":  # the rows of the graph itself need no turning around
                prepared = prepare(graph, seeds, options._replace(edge_dir="in"), name)
        elif hops is None:  # all nodes are one group
            ids, prepared.view = ids & ((1 << prepared.view.node_bits) - 1), prepared.view._replace(num_groups=1)
        found = _extract(prepared, ids, hops, followed)
        groups = None if hops is None else found.frontier[2]
        if isinstance(prepared, Typed):
            return _wrap_typed(prepared, found, groups), found.holds
        return _wrap_plain(prepared, found, groups), found.holds

    return as_times_are_now(attempt, options)


def _wrap_plain(prepared: Plain, found: _Extract, groups: Tensor | None) -> Subgraph:
    graph, nodes, edge_ids = prepared.graph, found.frontier[1], _edge_ids(prepared.view, found.layer)
    rows = Topology(found.layer[0], _wide(found.layer[2]), None, nodes.shape[0])
    local = Graph.from_topology(rows if prepared.options.edge_dir == "in" else rows.reversed, _weights(graph, edge_ids))
    sub = Subgraph(local, nodes, edge_ids, found.seed_index)
    if groups is not None:
        sub.node_seed = groups
    if isinstance(graph, Graph):
        sub.ndata.update(_rows(graph.ndata, nodes))
        sub.edata.update(_rows(graph.edata, edge_ids))
        sub.gdata.update(graph.gdata)
    return sub


def _wrap_typed(prepared: Typed, found: _Extract, groups: Tensor | None) -> HeteroSubgraph:
    graph, fused = prepared.graph, prepared.fused
    indptr, _, columns, _, row_bounds, edge_bounds, row_dst = found.layer
    nodes, counts = prepared.nodes_by_type(found.frontier), dict(zip(fused.num_nodes, found.frontier[3], strict=True))
    columns, all_ids, relations, edge_ids = _wide(columns), _edge_ids(prepared.view, found.layer), {}, {}
    for key, edges in graph.relations.items():
        turn, (src, _, dst) = fused.turn[key], fused.facing[key]
        (first, last), (begin, end) = row_bounds[turn : turn + 2], edge_bounds[turn : turn + 2]
        own = indptr[first : last + 1] - begin
        if row_dst is not None:  # rows without edges were left out
            own = pointers(own.new_zeros(counts[dst]).scatter_(0, row_dst[first:last], own.diff()))
        rows = Topology(own, columns[begin:end], None, counts[src])
        ids = edge_ids[key] = all_ids[begin:end] - fused.edge_offsets[turn]
        rows = rows if prepared.options.edge_dir == "in" else rows.reversed
        relations[key] = Bipartite(rows, _weights(edges, ids), _rows(edges.edata, ids))
    ndata = {key: _rows(graph.ndata[key], ids) for key, ids in nodes.items()}
    local = HeteroGraph.from_relations(relations, counts, ndata, None, graph.gdata, graph.reverse_of)
    places = dict(zip(nodes, found.seed_index.split_with_sizes(prepared.sizes), strict=True))
    sub = HeteroSubgraph(local, nodes, edge_ids, {key: places[key] for key in prepared.given})
    if groups is not None:
        sub.node_seed = dict(zip(nodes, groups.split_with_sizes(found.frontier[3]), strict=True))
    return sub


def _edge_ids(view: View, layer: Layer) -> Tensor:
    return _wide(layer[1] if view.edge_ids is None else view.edge_ids.index_select(0, layer[1]))


def _wide(ids: Tensor) -> Tensor:
    return ids.long() if ids.shape[0] < 2**20 else large_empty(ids.shape[0], torch.int64, ids.device).copy_(ids)


def _weights(edges: Adjacency, edge_ids: Tensor) -> Tensor | None:
    return None if (weight := edges.edge_weight) is None else weight.index_select(0, edge_ids)


def _rows(data: Mapping[str, Tensor], ids: Tensor) -> dict[str, Tensor]:
    return {key: take_rows(column, ids) for key, column in data.items()}
