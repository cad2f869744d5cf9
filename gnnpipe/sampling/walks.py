"""Random walks, and the blocks that PinSAGE (Ying et al., KDD 2018) makes from them."""

from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.draw import Draw
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.sample.pinsage import take_most_visited
from gnnpipe.kernels.sample.walks import walk_from
from gnnpipe.sampling.arguments import ArrayOrName, EdgeDir, Options, as_fanouts
from gnnpipe.sampling.engine import sample_layers
from gnnpipe.sampling.plain import Plain
from gnnpipe.sampling.stores import ask_store, is_store
from gnnpipe.tensors.inputs import ArrayLike, as_int

# The arguments alone set the work per seed, so a slip such as sys.maxsize must not get through.
MAX_STEPS = 2**20


class Walks(NamedTuple):
    """A row per seed. Step `j` of walk `i` leads from `nodes[i, j]` to `nodes[i, j + 1]`."""

    nodes: Tensor  # [num_seeds, length + 1] int64, the seed first; every entry is a node
    moved: Tensor  # [num_seeds, length] bool: False for a wait at a dead end, and for a restart


def random_walks(
    graph: Any,
    seeds: ArrayLike,
    length: int,
    restart_prob: float = 0.0,
    prob: ArrayOrName | None = None,
    exclude: ArrayLike | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
) -> Walks:
    """A walk of `length` steps from each seed. At a dead end a walk stays where it is.

    Args:
        graph: a sparse CSC `[src, dst]` or CSR `[dst, src]` tensor, a `Graph` or a store.
        seeds: node ids, which may repeat, or a boolean mask.
        length: the number of steps.
        restart_prob: the chance that a step is a jump back to the seed, also from a dead end.
        prob: a weight per edge id. An edge of weight zero is never taken.
        exclude: ids of edges that are never taken.
        edge_dir: "in" steps to a neighbour, as every sampler does: from an edge's destination to its
            source. "out" steps from source to destination.
        generator: the source of randomness; torch's own by default.

    >>> from gnnpipe import Graph
    >>> nodes, moved = random_walks(Graph.from_edges([0, 1], [1, 2]), [0], 3, edge_dir="out")
    >>> nodes.tolist(), moved.tolist()
    ([[0, 1, 2, 2]], [[True, True, False]])
    """
    length, restart_prob = as_steps(length, "length"), _as_chance(restart_prob, "restart_prob")
    if is_store(graph):
        options = {"prob": prob, "exclude": exclude, "edge_dir": edge_dir, "generator": generator}
        return Walks(*ask_store(random_walks, graph, seeds, length, restart_prob=restart_prob, **options))
    plain = Plain(graph, seeds, Options(False, prob, exclude, edge_dir, generator))
    with plain as view:
        return Walks(
            *compiled_without_grad(walk_from)(view, plain.seeds, length, restart_prob, plain.weights, generator)
        )


def pinsage_blocks(
    graph: Any,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    num_walks: int = 10,
    length: int = 2,
    stop_prob: float = 0.5,
    stride: int = 1,
    prob: ArrayOrName | None = None,
    exclude: ArrayLike | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
) -> list[Block]:
    """Blocks that link each destination to the nodes that its walks visit most, with the counts as weights.

    Ties fall at random, and a walk that returns to its start visits that too. The links are not edges
    of the graph: they have no `edata`, and all their `edge_ids` are `graph.num_edges`, which indexes nothing.

    Args:
        fanouts: the most nodes to keep per destination, for each model layer. -1 keeps all that were visited.
        num_walks: walks per destination.
        length: the most visits that a walk makes.
        stop_prob: the chance that a walk ends after a visit.
        stride: steps from one visit to the next. With 2, walks from items over users visit only items.

    The other arguments are those of `random_walks`.

    >>> from gnnpipe import Graph
    >>> (block,) = pinsage_blocks(Graph.from_edges([0, 1], [1, 2]), [2], [5], num_walks=4, stop_prob=0)
    >>> sorted(block.src_nodes[block.indices].tolist()), block.weight.tolist()
    ([0, 1], [4.0, 4.0])
    """
    fanouts, stop_prob = as_fanouts(fanouts), _as_chance(stop_prob, "stop_prob")
    num_walks, length, stride = (
        as_int(num_walks, "num_walks", 1),
        as_int(length, "length", 1),
        as_int(stride, "stride", 1),
    )
    as_steps(num_walks * length * stride, "num_walks * length * stride")
    if is_store(graph):
        shape = {"num_walks": num_walks, "length": length, "stop_prob": stop_prob, "stride": stride}
        options = {"prob": prob, "exclude": exclude, "edge_dir": edge_dir, "generator": generator}
        return list(ask_store(pinsage_blocks, graph, seeds, fanouts, **shape, **options))
    plain = Plain(graph, seeds, Options(False, prob, exclude, edge_dir, generator))
    most = num_walks * length
    take = partial(compiled_without_grad(take_most_visited), num_walks, length, stride, stop_prob)
    layers, frontiers = sample_layers(
        plain, plain.rules([most if f < 0 else min(f, most) for f in fanouts]), lambda _: take
    )
    blocks = []
    for (indptr, counts, columns, *_), src, dst in zip(layers, frontiers, frontiers[1:], strict=False):
        no_edge = torch.full_like(columns, plain.topology.num_edges, dtype=torch.int64)
        draw = Draw(indptr, columns, len(src[1]), no_edge, None)
        draw._weight = counts.to(torch.get_default_dtype())
        blocks.append(Block.drawn(draw, src[1], dst[1], None, None))
    return blocks


def as_steps(value: Any, name: str) -> int:
    steps = as_int(value, name)
    if steps > MAX_STEPS:
        raise ValueError(f"{name} is {steps}, past the limit of {MAX_STEPS} steps per seed; use more seeds instead")
    return steps


def _as_chance(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be one number from 0 to 1, not {value!r}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}")
    return float(value)
