"""`sample_blocks`: sends each kind of graph to its sampler."""

from collections.abc import Sequence
from typing import Any

from torch import Generator

from gnnpipe.arrays import ArrayLike
from gnnpipe.block import Block
from gnnpipe.sampling.neighbors import neighbor_blocks


def sample_blocks(
    csc: Any,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    replace: bool = False,
    prob: ArrayLike | None = None,
    exclude: ArrayLike | None = None,
    edge_dir: str = "in",
    generator: Generator | None = None,
) -> list[Block]:
    """Samples the neighbourhood of `seeds`: a block per model layer, the input layer first.

    Args:
        csc: a sparse CSC `[src, dst]` or CSR `[dst, src]` tensor, or a `Graph`.
        seeds: node ids, which may repeat, or a boolean mask.
        fanouts: neighbours per node for each model layer, so the last applies to the seeds.
            -1 takes every edge and 0 takes none.
        replace: draw exactly the fanout, with replacement.
        prob: a weight per edge id. An edge of weight zero is never drawn.
        exclude: ids of edges to remove before the draw.
        edge_dir: "out" samples the reversed graph, under the same edge ids.
        generator: the source of randomness; torch's own by default.

    >>> from gnnpipe import Graph
    >>> path = Graph.from_edges([0, 1, 2], [1, 2, 3])
    >>> first, last = sample_blocks(path, [3], [5, 5])
    >>> first.src_nodes.tolist(), last.src_nodes.tolist(), last.dst_nodes.tolist()
    ([3, 2, 1], [3, 2], [3])
    """
    return neighbor_blocks(csc, seeds, fanouts, replace, prob, exclude, edge_dir, generator)
