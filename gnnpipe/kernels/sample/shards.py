"""Picks from a shard: some of a graph's rows, whose columns are global ids."""

from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import make_exclusion
from gnnpipe.kernels.sample.neighbors import pick_in_ranges, ranges_of


def pick_in_shard(
    indptr: Tensor,
    num_edges: int,
    rows: Tensor,
    fanout: int,
    replace: bool,
    prob: Tensor | None,
    excluded_positions: Tensor | None,
    generator: Generator | None,
) -> tuple[Tensor, Tensor]:
    """How many edges each of `rows` gets, and their positions. `prob` is by position."""
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    start, degree = ranges_of(indptr, num_edges, rows)
    pick = pick_in_ranges(rows, start, degree, fanout, replace, prob, None, exclusion, generator)
    return pick.indptr.diff(), pick.positions
