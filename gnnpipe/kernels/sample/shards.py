"""Picks from a shard: some of a graph's rows, whose columns are global ids."""

from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import make_exclusion
from gnnpipe.kernels.pick.rules import Rule, pick_by_rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.ragged import row_slices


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
    start, degree = row_slices(indptr, rows)
    rule = Rule(fanout, replace, False, None if prob is None else Weights(prob, None, 0))
    pointers, positions = pick_by_rule(rows, start, degree, rule, exclusion, generator)
    return pointers.diff(), positions
