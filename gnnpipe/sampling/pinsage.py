"""The blocks that PinSAGE (Ying et al., KDD 2018) makes from short walks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import overload

import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block
from gnnpipe.draw import Draw
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.hetero.block import TypedRows
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.sample.layers import Found, Layer, Run
from gnnpipe.kernels.sample.pinsage import take_most_visited
from gnnpipe.kernels.sample.view import Frontier, View
from gnnpipe.kernels.sample.walks import Taken
from gnnpipe.sampling.arguments import (
    ArrayOrName,
    ByRelation,
    ByType,
    EdgeDir,
    Options,
    SeedTime,
    SeedTimes,
    Window,
    as_fanouts,
)
from gnnpipe.sampling.engine import as_times_are_now, sample_layers
from gnnpipe.sampling.routes import Metapath, Route
from gnnpipe.sampling.stores import Store, ask_store, is_store
from gnnpipe.sampling.temporal import TemporalBlock
from gnnpipe.sampling.walks import as_chance, as_steps
from gnnpipe.tensors.inputs import ArrayLike, as_int


@overload
def pinsage_blocks(
    graph: HeteroGraph | Store,
    seeds: Mapping[str, ArrayLike],
    fanouts: Sequence[int],
    num_walks: int = ...,
    length: int = ...,
    stop_prob: float = ...,
    stride: int = ...,
    prob: str | ByRelation | None = ...,
    exclude: ByRelation | None = ...,
    edge_dir: EdgeDir = ...,
    generator: Generator | None = ...,
    *,
    metapath: Metapath,
    edge_time: str | ByRelation | None = ...,
    node_time: str | ByType | None = ...,
    seed_time: SeedTimes | None = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> list[HeteroBlock]: ...
@overload
def pinsage_blocks(
    graph: Adjacency | Tensor | Store,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    num_walks: int = ...,
    length: int = ...,
    stop_prob: float = ...,
    stride: int = ...,
    prob: ArrayOrName | None = ...,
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
def pinsage_blocks(
    graph: Adjacency | Tensor | HeteroGraph | Store,
    seeds: ArrayLike | Mapping[str, ArrayLike],
    fanouts: Sequence[int],
    num_walks: int = 10,
    length: int = 2,
    stop_prob: float = 0.5,
    stride: int = 1,
    prob: ArrayOrName | ByRelation | None = None,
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
    """Blocks that link each destination to the nodes that its walks visit most, with the counts as weights.

    Ties fall at random, and a walk that returns to its start visits that too. The links are not edges
    of the graph: they have no `edata`, and all their `edge_ids` are its number of edges, which indexes nothing.

    Args:
        fanouts: the most nodes to keep per destination, for each model layer. -1 keeps all that were visited.
        num_walks: walks per destination.
        length: the most visits that a walk makes.
        stop_prob: the chance that a walk ends after a visit.
        stride: steps from one visit to the next, or on a `HeteroGraph` rounds of the metapath.
        metapath: on a `HeteroGraph`, relations that lead from a type back to it, such as from items over users to
            items. The blocks then have the one relation `(type, "visits", type)`. Seeds of other types get no links.

    The other arguments are those of `random_walks`.

    >>> from gnnpipe import Graph
    >>> (block,) = pinsage_blocks(Graph.from_edges([0, 1], [1, 2]), [2], [5], num_walks=4, stop_prob=0)
    >>> sorted(block.src_nodes[block.indices].tolist()), block.weight.tolist()
    ([0, 1], [4.0, 4.0])
    """
    fanouts, stop_prob = as_fanouts(fanouts), as_chance(stop_prob, "stop_prob")
    num_walks, length = as_int(num_walks, "num_walks", 1), as_int(length, "length", 1)
    stride, most = as_int(stride, "stride", 1), num_walks * length
    as_steps(most * stride, "num_walks * length * stride")
    options = Options(False, prob, exclude, edge_dir, generator, edge_time, node_time, seed_time, False, ties, window)
    if is_store(graph):
        shape = {"num_walks": num_walks, "length": length, "stop_prob": stop_prob, "stride": stride}
        return list(ask_store(pinsage_blocks, graph, seeds, fanouts, metapath=metapath, **shape, **options.given()))

    def attempt() -> tuple[Sequence[Block | HeteroBlock], bool]:
        route = Route(graph, seeds, metapath, options)
        route.check_round("for PinSAGE")
        last, steps = route.legs[-1], stride * len(route.legs)  # the last leg finds nodes of the seeds' type
        traces: list[Taken] = []

        def take(view: View, run: Run, rule: Rule, generator: Generator | None) -> Found:
            kernel = compiled_without_grad(take_most_visited)
            found, taken = kernel(course, num_walks, length, steps, stop_prob, view, run, rule, generator)
            traces.append(taken)
            return found

        with route.course(len(route.seeds) * most * steps * len(fanouts)) as course:
            rules = last.rules([most if fanout < 0 else min(fanout, most) for fanout in fanouts])
            layers, frontiers = sample_layers(last, rules, lambda _: take)
        blocks = [_wrap(graph, route, layer, *frontiers[i : i + 2]) for i, layer in enumerate(layers)]
        return blocks, all(map(route.times_hold, traces))

    return as_times_are_now(attempt, options)


def _wrap(graph: object, route: Route, layer: Layer, src: Frontier, dst: Frontier) -> Block | HeteroBlock:
    indptr, counts, columns, _, row_bounds, edge_bounds, _ = layer
    total = sum(graph.num_edges.values()) if isinstance(graph, HeteroGraph) else route.legs[0].topology.num_edges
    draw = Draw(indptr, columns, len(src[1]), torch.full_like(columns, total, dtype=torch.int64), None)
    weight = counts.to(torch.get_default_dtype())
    if not isinstance(graph, HeteroGraph):
        draw._weight = weight
        if src[2] is None:
            return Block.drawn(draw, src[1], dst[1], None, None)
        block = TemporalBlock.drawn(draw, src[1], dst[1], None, None)
        vars(block).update(src_seed=src[2], dst_seed=dst[2])
        return block
    own, given, nothing = route.types[0], route.given, dict.fromkeys(graph.num_nodes, src[1][:0])
    firsts = dict(zip(given, accumulate(map(len, given.values()), initial=0), strict=False))

    def nodes(frontier: Frontier) -> dict[str, Tensor]:
        return nothing | {key: frontier[1] if key == own else ids.clone() for key, ids in given.items()}

    def seeds(groups: Tensor | None) -> dict[str, Tensor] | None:
        if groups is None:
            return None
        numbers = {key: torch.arange(len(ids), device=ids.device) for key, ids in given.items()} | {own: groups}
        return nothing | {key: each + firsts[key] for key, each in numbers.items()}

    visits = (own, "visits", own)
    rows = TypedRows({visits: 0}, row_bounds, edge_bounds, [0], None, None, {visits})
    return HeteroBlock(draw, rows, nodes(src), nodes(dst), seeds(src[2]), seeds(dst[2]), {visits: weight}, {})
