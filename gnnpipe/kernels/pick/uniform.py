"""Picks in which every edge of a row is as likely as any other."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.draws import draw_distinct, draw_with_replacement
from gnnpipe.kernels.rows.ragged import concatenate_ranges, pointers, ramps, value_range
from gnnpipe.kernels.rows.tiles import slot_numbers

# Ragged rows of positions in an index array: pointers [n + 1] int64, and the positions [total] int32 or int64.
Pick = tuple[Tensor, Tensor]


def pick_uniform(start: Tensor, degree: Tensor, fanout: int, replace: bool, generator: Generator | None) -> Pick:
    """Up to `fanout` of the `degree` positions from `start` on; with `replace`, exactly that many.

    A fanout of -1 takes each position once. `start` and `degree` are [n], of one dtype.
    """
    if fanout <= 0:
        return concatenate_ranges(start, degree if fanout < 0 else torch.zeros_like(degree))
    lowest, highest = value_range(degree)
    no_choice = 0 if replace else fanout  # the longest row that is taken as it is
    if highest <= no_choice:
        return concatenate_ranges(start, degree)
    indptr = pointers(degree.sign().mul_(fanout) if replace else degree.clamp_max(fanout))
    if lowest > no_choice:
        return indptr, by_row(draw_positions(start, degree, fanout, replace, highest, generator))
    drawn = (degree > no_choice).nonzero().view(-1)  # [m]
    tile = draw_positions(
        start.index_select(0, drawn), degree.index_select(0, drawn), fanout, replace, highest, generator
    )
    if replace:
        return indptr, by_row(tile)
    # Take the front of every row, then overwrite the rows that had a choice.
    places = indptr.index_select(0, drawn) + slot_numbers(fanout, indptr)
    return indptr, ramps(start, 1, indptr, int(indptr[-1])).scatter_(0, places.view(-1), tile.view(-1))


def draw_positions(
    start: Tensor, degree: Tensor, fanout: int, replace: bool, highest: int, generator: Generator | None
) -> Tensor:
    """[fanout, m]."""
    if replace:
        return draw_with_replacement(degree, fanout, generator).add_(start)
    return draw_distinct(degree, fanout, highest, generator).to(start.dtype).add_(start)


def by_row(tile: Tensor) -> Tensor:
    """[k, m] -> [m * k]. The leading 1 steers torch to a copy loop that is three times as fast on narrow tiles."""
    return tile.t().unsqueeze(0).contiguous().view(-1)
