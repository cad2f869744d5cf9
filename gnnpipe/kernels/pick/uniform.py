"""Picks in which every edge of a row is as likely as any other."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.draws import draw_distinct, draw_with_replacement
from gnnpipe.kernels.rows.ragged import concatenate_ranges, counting, pointers, ramps
from gnnpipe.kernels.rows.tiles import pitch

# Ragged rows of positions in an index array: pointers [n + 1] int64, and the positions [total] int32 or int64.
Pick = tuple[Tensor, Tensor]


def pick_uniform(start: Tensor, degree: Tensor, fanout: int, replace: bool, generator: Generator | None) -> Pick:
    """Up to `fanout` of the `degree` positions from `start` on; with `replace`, exactly that many.

    A fanout of -1 takes each position once. `start` and `degree` are [n], of one dtype.
    """
    n = degree.size(0)
    if fanout <= 0 or n == 0:
        return concatenate_ranges(start, degree if fanout < 0 else torch.zeros_like(degree))
    highest = int(degree.max())
    no_choice = 0 if replace else fanout  # the longest row that is taken as it is
    if highest <= no_choice:
        return concatenate_ranges(start, degree)
    count = degree.sign().mul_(fanout) if replace else degree.clamp_max(fanout)
    indptr = pointers(count)
    total = int(indptr[-1])
    if total == n * fanout:
        return indptr, by_row(draw_tile(start, degree, fanout, replace, highest, generator), n)
    # Where few slots would go unused, it is faster to draw for every row than to find those that have a choice.
    if not replace and fanout <= 24 and n * fanout <= total * 3 // 2 + 2048:
        tile = draw_tile(start, degree, fanout, False, highest, generator)
        if n * fanout <= 4096:
            return indptr, tile[:, :n].t().masked_select(count.unsqueeze(1) > torch.arange(fanout, device=count.device))
        return indptr, tile.view(-1).index_select(0, ramps(counting(n, tile.device), tile.size(1), indptr, total))
    drawn = (degree > no_choice).nonzero().view(-1)
    m, first = drawn.size(0), start.index_select(0, drawn)
    tile = draw_tile(first, degree.index_select(0, drawn), fanout, replace, highest, generator)
    if replace:
        return indptr, by_row(tile, m)
    # Take the front of every row, then overwrite the rows that had a choice.
    places = indptr.index_select(0, drawn).unsqueeze(1) + torch.arange(fanout, device=drawn.device)
    return indptr, ramps(start, 1, indptr, total).scatter_(0, places.view(-1), by_row(tile, m))


def draw_tile(
    start: Tensor, degree: Tensor, fanout: int, replace: bool, highest: int, generator: Generator | None
) -> Tensor:
    """[fanout, pitch(m)]: a column of positions for each of m rows."""
    m = start.size(0)
    if replace:
        offsets = draw_with_replacement(degree, fanout, generator)
    else:
        offsets = draw_distinct(degree, fanout, highest, generator)
    if pitch(m) == m:
        return offsets + start
    tile = start.new_empty([fanout, pitch(m)])
    tile[:, :m].copy_(offsets).add_(start)
    return tile


def by_row(tile: Tensor, m: int) -> Tensor:
    """Its first m columns end to end. The leading 1 steers torch to a copy loop that is twice as fast."""
    return tile.as_strided([1, m, tile.size(0)], [0, 1, tile.size(1)]).contiguous().view(-1)
