"""Picks: which entries of each row to take."""

from typing import NamedTuple

from torch import Generator, Tensor

from gnnpipe.kernels.pick.draws import draw_distinct, draw_with_replacement
from gnnpipe.kernels.rows.ragged import pointers, ramps, value_range
from gnnpipe.kernels.rows.tiles import Tiling, from_tiles, make_tilings, new_tiles, of_rows, slot_numbers


class Pick(NamedTuple):
    """Ragged rows of positions in an index array."""

    indptr: Tensor  # [n + 1] int64
    positions: Tensor  # [total] int32 or int64
    span: int  # two positions of one row differ by less than this
    tilings: list[Tiling] | None  # of these rows, if the pick had to make them anyway


def pick_uniform(start: Tensor, degree: Tensor, fanout: int, replace: bool, generator: Generator | None) -> Pick:
    """Up to `fanout` of the `degree` positions from `start` on; with `replace`, exactly that many.

    A fanout of -1 takes each position once. `start` and `degree` are [n], of one dtype.
    """
    lowest, highest = value_range(degree)
    if fanout < 0 or (fanout >= highest and not replace):
        indptr = pointers(degree)
        return Pick(indptr, ramps(start, 1, indptr, int(indptr[-1])), highest, None)
    count = degree.sign().mul_(fanout) if replace else degree.clamp_max(fanout)
    indptr = pointers(count)
    tilings = make_tilings(count, indptr, min(lowest, 1) * fanout if replace else min(lowest, fanout), fanout)
    positions = start.new_empty([sum([tiling.num_entries for tiling in tilings])])
    for tiling in tilings:
        run_start = start.narrow(0, tiling.first_row, tiling.num_rows)
        run_degree = degree.narrow(0, tiling.first_row, tiling.num_rows)
        array, tiles = new_tiles(tiling, start)
        for rows, tile in zip(tiling.groups, tiles):
            if tile.size(0) < fanout:  # its rows are taken whole
                offsets = slot_numbers(tile.size(0), start)
            elif replace:
                offsets = draw_with_replacement(of_rows(run_degree, rows), fanout, generator)
            else:
                offsets = draw_distinct(of_rows(run_degree, rows), fanout, highest, generator)
            tile[:, : rows.size(0)].copy_(offsets).add_(of_rows(run_start, rows))
        from_tiles(tiling, array, positions.narrow(0, tiling.first_entry, tiling.num_entries))
    return Pick(indptr, positions, highest, tilings)
