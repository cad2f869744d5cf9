"""Random walks: uniform, weighted, along a metapath, or biased as in node2vec (Grover and Leskovec, KDD 2016)."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroGraph
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.sample.walks import walk_from
from gnnpipe.sampling.arguments import (
    ArrayOrName,
    ByRelation,
    ByType,
    EdgeDir,
    Options,
    SeedTimes,
    Window,
    whole_topology,
)
from gnnpipe.sampling.engine import as_times_are_now
from gnnpipe.sampling.routes import Metapath, Route
from gnnpipe.sampling.stores import Store, ask_store, is_store
from gnnpipe.tensors.inputs import ArrayLike, as_int

# The arguments alone set the work per seed, so a slip such as sys.maxsize must not get through.
MAX_STEPS = 2**20


class Walks(NamedTuple):
    """A row per seed. Step `j` of walk `i` leads from `nodes[i, j]` to `nodes[i, j + 1]`."""

    nodes: Tensor  # [num_seeds, length + 1] int64, the seed first
    moved: Tensor  # [num_seeds, length] bool: False at a dead end, and for a restart


def random_walks(
    graph: Adjacency | Tensor | HeteroGraph | Store,
    seeds: ArrayLike | Mapping[str, ArrayLike],
    length: int,
    restart_prob: float = 0.0,
    prob: ArrayOrName | ByRelation | None = None,
    exclude: ArrayLike | ByRelation | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
    *,
    p: float = 1.0,
    q: float = 1.0,
    metapath: Metapath | None = None,
    edge_time: ArrayOrName | ByRelation | None = None,
    node_time: ArrayOrName | ByType | None = None,
    seed_time: SeedTimes | None = None,
    ties: bool = False,
    window: Window | None = None,
) -> Walks:
    """A walk of `length` steps from each seed. At a dead end a walk stays where it is.

    Args:
        graph: a sparse CSC `[src, dst]` or CSR `[dst, src]` tensor, a `Graph`, a `HeteroGraph` or a store.
        seeds: node ids, which may repeat, or a boolean mask; on a `HeteroGraph`, a dict of one type.
        length: the number of steps.
        restart_prob: the chance that a step is a jump back to the seed, also from a dead end.
        prob: a weight per edge id. An edge of weight zero is never taken.
        exclude: ids of edges that are never taken.
        edge_dir: "in" steps to a neighbour, as every sampler does: from an edge's destination to its
            source. "out" steps from source to destination.
        generator: the source of randomness; torch's own by default.
        p: a step back to the node before has its weight divided by this.
        q: so has a step to a node that is neither that one nor a neighbour of it.
        metapath: on a `HeteroGraph`, the relations to step along in turn, again and again. Such a walk ends at a
            dead end. The rest of its row then holds the number of nodes of each column's type, which indexes nothing.
        edge_time, node_time, seed_time, ties, window: as in `sample_blocks`: a walk stays in its seed's past.

    >>> nodes, moved = random_walks(Graph.from_edges([0, 1], [1, 2]), [0], 3, edge_dir="out")
    >>> nodes.tolist(), moved.tolist()
    ([[0, 1, 2, 2]], [[True, True, False]])
    """
    length, restart_prob = as_steps(length, "length"), as_chance(restart_prob, "restart_prob")
    p, q = _as_divisor(p, "p"), _as_divisor(q, "q")
    options = Options(False, prob, exclude, edge_dir, generator, edge_time, node_time, seed_time, False, ties, window)
    if is_store(graph):
        manner = {"restart_prob": restart_prob, "p": p, "q": q, "metapath": metapath}
        return Walks(*ask_store(random_walks, graph, seeds, length, **manner, **options.given()))
    factors = [] if p == q == 1 else [min(p, 1, q) / divisor for divisor in (p, 1, q)]
    if isinstance(graph, HeteroGraph) and (factors or restart_prob):
        raise ValueError(
            f"{'p and q do' if factors else 'restart_prob does'} not apply on a HeteroGraph, where metapath sets the "
            f"type of every step; leave {'them' if factors else 'it'} out, or walk on one relation: Graph(graph[name])"
        )
    if factors and isinstance(graph, Tensor) and edge_dir == "in":  # neighbours are searched for in sorted rows
        graph = Graph.from_topology(whole_topology(graph))

    def attempt() -> tuple[Walks, bool]:
        route = Route(graph, seeds, metapath, options)
        if len(route.given) > 1:
            raise ValueError(
                f"seeds has the types {list(route.given)}, but metapath starts at {route.types[0]!r} alone"
            )
        return walk(route, length, restart_prob, factors, generator)

    return as_times_are_now(attempt, options)


def walk(
    route: Route, length: int, restart_prob: float, factors: list[float], generator: Generator | None
) -> tuple[Walks, bool]:
    """The walks, and whether the times that they followed still hold."""
    if length > len(route.legs):
        route.check_round("to be repeated")
    with route.course(len(route.seeds) * length, restart_prob, factors) as course:
        nodes, moved, taken = compiled_without_grad(walk_from)(course, route.seeds, route.groups, length, generator)
    if route.types:
        counts = [leg.view.num_nodes for leg in route.legs] * (length // len(route.legs) + 1)
        torch.where(moved, nodes[:, 1:], nodes.new_tensor(counts[:length]), out=nodes[:, 1:])
    return Walks(nodes, moved), route.times_hold(taken)


def as_steps(value: object, name: str) -> int:
    steps = as_int(value, name)
    if steps > MAX_STEPS:
        raise ValueError(f"{name} is {steps}, past the limit of {MAX_STEPS} steps per seed; use more seeds instead")
    return steps


def as_chance(value: object, name: str) -> float:
    if not 0 <= (number := _as_number(value, name, "from 0 to 1")) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}")
    return number


def _as_divisor(value: object, name: str) -> float:
    if not 1e-100 <= (number := _as_number(value, name, "above 0")) <= 1e100:
        raise ValueError(f"{name} must be from 1e-100 to 1e100, not {value}")
    return number


def _as_number(value: object, name: str, limits: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be one number {limits}, not {value!r}")
    return float(value)
