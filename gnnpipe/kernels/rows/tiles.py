"""Ragged rows as a few dense tiles, on which every step is one vectorised operation.

A tile is `[width, m]`: a column for each of `m` rows, and a slot for each entry. The slots past a
row's count are padding. Rows of like length share a tile, so there is little of it.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import ramps, value_range


class Tiling(NamedTuple):
    """The tiles of a run of rows. They lie end to end in one array."""

    num_rows: int
    first_entry: int
    num_entries: int
    groups: list[Tensor]  # each tile's rows, counted from the run's first
    widths: list[int]  # falling
    cells: Tensor | None  # [num_entries] places in the array; None for one tile without padding


def make_tilings(indptr: Tensor) -> list[Tiling]:
    count = indptr.diff()
    n, total, (shortest, longest) = count.size(0), int(indptr[-1]), value_range(count)
    tilings: list[Tiling] = []
    if total == 0:
        return tilings
    # Runs of a bounded size stay in the cache. Wide tiles take more calls, so their runs are longer.
    runs = -(-total // min(262144 + 8192 * longest, 786432))
    if runs == 1:
        return [tile_run(count, indptr, 0, total, shortest, longest)]
    cuts = torch.searchsorted(indptr, torch.arange(runs, device=indptr.device) * -(-total // runs))
    rows: list[int] = cuts.clamp_max_(n).tolist()
    for begin, end in zip(rows, rows[1:] + [n]):
        first_entry = int(indptr[begin])
        size = int(indptr[end]) - first_entry
        if size > 0:
            low, high = count[begin:end].aminmax()
            local = indptr[begin : end + 1] - first_entry
            tilings.append(tile_run(count[begin:end], local, first_entry, size, int(low), int(high)))
    return tilings


def tile_run(count: Tensor, indptr: Tensor, first_entry: int, total: int, shortest: int, longest: int) -> Tiling:
    n = count.size(0)
    tile_overhead = 16384 + n // 2  # one more tile takes as long as this many entries
    if longest * n - total <= tile_overhead + total // 2:
        rows = torch.arange(n, device=count.device)
        cells = None if shortest == longest else ramps(rows, pitch(n), indptr, total)
        return Tiling(n, first_entry, total, [rows], [longest], cells)
    widths = tile_widths(count, longest, tile_overhead)
    groups = group_rows(count, widths)
    first, step = torch.zeros_like(indptr[1:]), torch.zeros_like(indptr[1:])
    size = 0
    for rows, width in zip(groups, widths):
        m = rows.size(0)
        first.scatter_(0, rows, torch.arange(size, size + m, device=rows.device))
        step.scatter_(0, rows, torch.full_like(rows, pitch(m)))
        size += width * pitch(m)
    # As in `ramps`, but each row has a step of its own, which shows one entry later.
    jump = first - torch.constant_pad_nd(torch.addcmul(first, step, count), [1, -1])
    deltas = torch.constant_pad_nd(ramps(step, 0, indptr, total), [1, 0]).scatter_add_(0, indptr[:-1], jump)
    return Tiling(n, first_entry, total, groups, widths, deltas[:total].cumsum_(0))


def tile_widths(count: Tensor, longest: int, tile_overhead: int) -> list[int]:
    """Falling widths, each of which saves more padding than `tile_overhead` and has rows to hold."""
    level = count.float().log2_().mul_(2).ceil_().clamp_min_(-1).add_(1).int()  # half octaves; 0 for an empty row
    histogram: list[int] = torch.bincount(level).tolist()
    remaining = count.size(0) - histogram[0]
    widths = [longest]
    for index in range(len(histogram) - 1, 0, -1):
        width = int(2.0 ** ((index - 1) / 2))
        if histogram[index] > 0 and (widths[-1] - width) * remaining > tile_overhead and width * 3 <= widths[-1] * 2:
            widths.append(width)
        remaining -= histogram[index]
    return widths


def group_rows(count: Tensor, widths: list[int]) -> list[Tensor]:
    """For each width, the rows that it holds and the next one does not, ascending. Empty rows are in none."""
    groups: list[Tensor] = []
    taken = torch.zeros_like(count)
    for narrower in widths[1:] + [0]:
        longer = torch.gt(count, narrower, out=torch.empty_like(count))
        groups.append((longer - taken).nonzero().view(-1))
        taken = longer
    return groups


def pitch(m: int) -> int:
    """The columns to allocate for m rows. At an odd number of cache lines, a row's slots do not evict each other."""
    return m if m < 512 else (m + 15) // 32 * 32 + 16


def slot_numbers(width: int, like: Tensor) -> Tensor:
    """[width, 1]: 0, 1, 2, ..., in the dtype and on the device of `like`."""
    return torch.arange(width, dtype=like.dtype, device=like.device).unsqueeze(1)


def to_tiles(tiling: Tiling, values: Tensor, padding: int) -> tuple[Tensor, list[Tensor]]:
    """An array that holds ragged `values`, and its tiles as views. Those may have spare columns after their rows'."""
    shapes = [[tiling.widths[i], pitch(tiling.groups[i].size(0))] for i in range(len(tiling.widths))]
    array = values.new_empty([sum([shape[0] * shape[1] for shape in shapes])])
    tiles: list[Tensor] = []
    size = 0
    for shape in shapes:
        tiles.append(array.as_strided(shape, [shape[1], 1], size))
        size += shape[0] * shape[1]
    cells = tiling.cells
    if cells is None:
        tiles[0][:, : tiling.num_rows].copy_(values.view(tiling.num_rows, -1).t())
    else:
        array.fill_(padding).scatter_(0, cells, values)
    return array, tiles


def from_tiles(tiling: Tiling, array: Tensor, out: Tensor) -> Tensor:
    """The inverse of `to_tiles`."""
    cells = tiling.cells
    if cells is None:
        # The leading 1 steers torch to a copy loop that is three times as fast on narrow tiles.
        shape = [1, tiling.num_rows, tiling.widths[0]]
        out.view(shape).copy_(array.as_strided(shape, [0, 1, pitch(tiling.num_rows)]))
        return out
    return torch.gather(array, 0, cells, out=out)
