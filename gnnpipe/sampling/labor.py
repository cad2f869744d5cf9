"""LABOR-0 (Balin and Catalyurek, NeurIPS 2023): neighbour sampling in which nodes agree on whom to sample."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import overload

import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.pick.straight import Labor
from gnnpipe.kernels.sample.labor import pick_labor
from gnnpipe.kernels.sample.view import View
from gnnpipe.sampling.arguments import (
    ArrayOrName,
    ByRelation,
    ByType,
    EdgeDir,
    Options,
    SeedTime,
    SeedTimes,
    TypedFanouts,
    Window,
    as_fanouts,
)
from gnnpipe.sampling.engine import Take, picking, sample
from gnnpipe.sampling.stores import Store, ask_store, is_store
from gnnpipe.tensors.inputs import ArrayLike


@overload
def labor_blocks(
    graph: HeteroGraph | Store,
    seeds: Mapping[str, ArrayLike],
    fanouts: TypedFanouts,
    exclude: ByRelation | None = ...,
    edge_dir: EdgeDir = ...,
    generator: Generator | None = ...,
    *,
    edge_time: str | ByRelation | None = ...,
    node_time: str | ByType | None = ...,
    seed_time: SeedTimes | None = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> list[HeteroBlock]: ...
@overload
def labor_blocks(
    graph: Adjacency | Tensor | Store,
    seeds: ArrayLike,
    fanouts: Sequence[int],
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
def labor_blocks(
    graph: Adjacency | Tensor | HeteroGraph | Store,
    seeds: ArrayLike | Mapping[str, ArrayLike],
    fanouts: TypedFanouts,
    exclude: ArrayLike | ByRelation | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
    *,
    edge_time: ArrayOrName | ByRelation | None = None,
    node_time: ArrayOrName | ByType | None = None,
    seed_time: SeedTimes | None = None,
    ties: bool = False,
    window: Window | None = None,
) -> Sequence[Block | HeteroBlock]:
    """`sample_blocks` with the same number of edges per row, but fewer distinct source nodes.

    Each layer gives every node one random key, and each row takes the edges from its `fanout` lowest.
    A row by itself is a uniform draw without replacement; rows with neighbours in common tend to
    take the same ones. The time grows with the degrees of the rows, as each is read in full.
    The arguments are those of `sample_blocks`, on every kind of graph.

    >>> from gnnpipe import Graph
    >>> two_stars = Graph.from_edges([2, 3, 4, 5] * 2, [0] * 4 + [1] * 4)
    >>> labor_blocks(two_stars, [0, 1], [2])
    [Block(num_dst=2, num_src=4, num_edges=4)]
    """
    options = Options(False, None, exclude, edge_dir, generator, edge_time, node_time, seed_time, False, ties, window)
    if is_store(graph):
        fanouts = fanouts if isinstance(seeds, Mapping) else as_fanouts(fanouts)
        return list(ask_store(labor_blocks, graph, seeds, fanouts, **options.given()))

    def with_new_keys(view: View) -> Take:
        salts = view.indices.new_empty(3, dtype=torch.int32).random_(generator=generator).bitwise_or_(1)
        return picking(lambda *arguments: compiled_without_grad(pick_labor)(salts, *arguments))

    return sample(graph, seeds, fanouts, options, with_new_keys, Labor)
