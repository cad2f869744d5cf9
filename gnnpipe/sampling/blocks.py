"""`sample_blocks`: sends each kind of graph to its sampler."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.sampling.neighbors import neighbor_blocks
from gnnpipe.sampling.stores import Store, is_store, store_blocks
from gnnpipe.sampling.temporal import TemporalBlock, temporal_blocks
from gnnpipe.sampling.timeline import Timing
from gnnpipe.sampling.typed import Fanouts, hetero_blocks
from gnnpipe.tensors.inputs import ArrayLike

ByKey = Mapping[Any, ArrayLike] | None


@overload
def sample_blocks(
    csc: Adjacency | Tensor | Store,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    replace: bool = ...,
    prob: ArrayLike | None = ...,
    exclude: ArrayLike | None = ...,
    edge_dir: str = ...,
    generator: Generator | None = ...,
) -> list[Block]: ...
@overload
def sample_blocks(
    csc: Adjacency | Tensor | Store,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    replace: bool = ...,
    prob: ArrayLike | None = ...,
    exclude: ArrayLike | None = ...,
    edge_dir: str = ...,
    generator: Generator | None = ...,
    *,
    edge_time: ArrayLike | None = ...,
    node_time: ArrayLike | None = ...,
    seed_time: ArrayLike,
    recent: bool = ...,
    ties: bool = ...,
) -> list[TemporalBlock]: ...
@overload
def sample_blocks(
    csc: HeteroGraph | Store,
    seeds: Mapping[str, ArrayLike],
    fanouts: Fanouts,
    replace: bool = ...,
    prob: ByKey = ...,
    exclude: ByKey = ...,
    edge_dir: str = ...,
    generator: Generator | None = ...,
    *,
    edge_time: ByKey = ...,
    node_time: ByKey = ...,
    seed_time: ArrayLike | None = ...,
    recent: bool = ...,
    ties: bool = ...,
) -> list[HeteroBlock]: ...
def sample_blocks(
    csc: Any,
    seeds: Any,
    fanouts: Any,
    replace: bool = False,
    prob: Any = None,
    exclude: Any = None,
    edge_dir: str = "in",
    generator: Generator | None = None,
    *,
    edge_time: Any = None,
    node_time: Any = None,
    seed_time: Any = None,
    recent: bool = False,
    ties: bool = False,
) -> Sequence[Block | HeteroBlock]:
    """Samples the neighbourhood of `seeds`: a block per model layer, the input layer first.

    Args:
        csc: a sparse CSC `[src, dst]` or CSR `[dst, src]` tensor, a `Graph`, a `HeteroGraph` or a store.
        seeds: node ids, which may repeat, or a boolean mask.
        fanouts: neighbours per node for each model layer, so the last applies to the seeds.
            -1 takes every edge and 0 takes none.
        replace: draw exactly the fanout, with replacement.
        prob: a weight per edge id. An edge of weight zero is never drawn.
        exclude: ids of edges to remove before the draw.
        edge_dir: "out" samples the reversed graph, under the same edge ids.
        generator: the source of randomness; torch's own by default.
        edge_time: a time per edge id. A seed sees only the edges before its own time, at every hop.
        node_time: a time per node. A seed sees only the nodes before its own time.
        seed_time: a time per seed, or one for all.
        recent: take the latest edges instead of drawing.
        ties: a seed also sees what is exactly at its time.

    On a `HeteroGraph`, whatever is given per node or seed is a dict by node type, and whatever is given per edge
    is a dict by relation. A fanout applies to each relation, and may be a dict too.

    >>> from gnnpipe import Graph
    >>> path = Graph.from_edges([0, 1, 2], [1, 2, 3])
    >>> first, last = sample_blocks(path, [3], [5, 5])
    >>> first.src_nodes.tolist(), last.src_nodes.tolist(), last.dst_nodes.tolist()
    ([3, 2, 1], [3, 2], [3])
    >>> sample_blocks(path, [3], [5, 5], edge_time=[10, 30, 20], seed_time=[25])[0].src_nodes.tolist()
    [3, 2]
    """
    is_timeless = edge_time is None and node_time is None and seed_time is None and recent is False and ties is False
    if is_timeless and isinstance(csc, (Adjacency, Tensor)):
        return neighbor_blocks(csc, seeds, fanouts, replace, prob, exclude, edge_dir, generator)
    timing = Timing(edge_time, node_time, seed_time, recent, ties)
    if is_store(csc):
        given = {"replace": replace, "prob": prob, "exclude": exclude, "generator": generator, **timing._asdict()}
        options = {name: value for name, value in given.items() if value is not None and value is not False}
        return store_blocks(csc, seeds, fanouts, **options, **({} if edge_dir == "in" else {"edge_dir": edge_dir}))
    is_timeless = not timing.is_asked_for()
    arguments = seeds, fanouts, replace, prob, exclude, edge_dir, generator
    if isinstance(csc, HeteroGraph):
        return hetero_blocks(csc, *arguments, None if is_timeless else timing)
    return neighbor_blocks(csc, *arguments) if is_timeless else temporal_blocks(csc, *arguments, timing)
