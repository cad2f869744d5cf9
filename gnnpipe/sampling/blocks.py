"""`sample_blocks`: neighbour sampling on every kind of graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import overload

from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.kernels.compiler import scripted_as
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
)
from gnnpipe.sampling.engine import sample
from gnnpipe.sampling.stores import Store, is_store, store_blocks
from gnnpipe.sampling.temporal import TemporalBlock
from gnnpipe.tensors.inputs import ArrayLike


@overload
def sample_blocks(
    csc: HeteroGraph | Store,
    seeds: Mapping[str, ArrayLike],
    fanouts: TypedFanouts,
    replace: bool = ...,
    prob: str | ByRelation | None = ...,
    exclude: ByRelation | None = ...,
    edge_dir: EdgeDir = ...,
    generator: Generator | None = ...,
    *,
    edge_time: str | ByRelation | None = ...,
    node_time: str | ByType | None = ...,
    seed_time: SeedTimes | None = ...,
    recent: bool = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> list[HeteroBlock]: ...
@overload
def sample_blocks(
    csc: Adjacency | Tensor | Store,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    replace: bool = ...,
    prob: ArrayOrName | None = ...,
    exclude: ArrayLike | None = ...,
    edge_dir: EdgeDir = ...,
    generator: Generator | None = ...,
) -> list[Block]: ...
@overload
def sample_blocks(
    csc: Adjacency | Tensor | Store,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    replace: bool = ...,
    prob: ArrayOrName | None = ...,
    exclude: ArrayLike | None = ...,
    edge_dir: EdgeDir = ...,
    generator: Generator | None = ...,
    *,
    edge_time: ArrayOrName | None = ...,
    node_time: ArrayOrName | None = ...,
    seed_time: SeedTime,
    recent: bool = ...,
    ties: bool = ...,
    window: Window | None = ...,
) -> list[TemporalBlock]: ...
@scripted_as("sample_blocks")
def sample_blocks(
    csc: Adjacency | Tensor | HeteroGraph | Store,
    seeds: ArrayLike | Mapping[str, ArrayLike],
    fanouts: TypedFanouts,
    replace: bool = False,
    prob: ArrayOrName | ByRelation | None = None,
    exclude: ArrayLike | ByRelation | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
    *,
    edge_time: ArrayOrName | ByRelation | None = None,
    node_time: ArrayOrName | ByType | None = None,
    seed_time: SeedTimes | None = None,
    recent: bool = False,
    ties: bool = False,
    window: Window | None = None,
) -> Sequence[Block | HeteroBlock]:
    """Samples the neighbourhood of `seeds`: a block per model layer, the input layer first.

    Args:
        csc: a sparse CSC `[src, dst]` or CSR `[dst, src]` tensor, a `Graph`, a `HeteroGraph` or a store.
        seeds: node ids or a boolean mask. A repeated seed keeps a row for each copy, so outputs line up with labels.
        fanouts: neighbours per node for each model layer, so the last applies to the seeds.
            -1 takes every edge and 0 takes none.
        replace: draw exactly the fanout, at most 2^20, with replacement. A node with no edges still gets none.
        prob: a finite weight per edge id, not negative. An edge of weight zero is never drawn.
        exclude: edge ids, or a mask over them. They are removed before the draw, so a row still gets its full fanout.
        edge_dir: "out" samples the reversed graph, under the same edge ids.
        generator: the source of randomness; torch's own by default.
        edge_time: a time per edge id. A seed sees only the edges before its own time, at every hop.
        node_time: a time per node. A seed sees only the nodes before its own time.
        seed_time: a time per seed, or one for all.
        recent: take the latest edges instead of drawing.
        ties: a seed also sees what is exactly at its time.
        window: a seed sees only what is at most this long before its time.

    `prob` and the times may be names of the graph's data.
    On a `HeteroGraph`, whatever is given per node or seed is a dict by node type, and whatever is given per edge
    is a dict by relation. A fanout applies to each relation, and may be a dict too.

    Each layer is a `Block`. With times it is a `TemporalBlock`, and on a `HeteroGraph` a `HeteroBlock`.

    >>> from gnnpipe import Graph
    >>> path = Graph.from_edges([0, 1, 2], [1, 2, 3])
    >>> first, last = sample_blocks(path, [3], [5, 5])
    >>> first.src_nodes.tolist(), last.src_nodes.tolist(), last.dst_nodes.tolist()
    ([3, 2, 1], [3, 2], [3])
    >>> sample_blocks(path, [3], [5, 5], edge_time=[10, 30, 20], seed_time=[25])[0].src_nodes.tolist()
    [3, 2]
    """
    options = Options(
        replace, prob, exclude, edge_dir, generator, edge_time, node_time, seed_time, recent, ties, window
    )
    if is_store(csc):
        return store_blocks(csc, seeds, fanouts, **options.given())
    return sample(csc, seeds, fanouts, options)
