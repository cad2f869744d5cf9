"""Ragged rows as a few dense tiles, on which every step is one vectorised operation.

A tile is `[width, m]`: a column for each of `m` rows, and a slot for each entry. The slots past a
row's count are padding. Rows of like length share a tile, so there is little of it.
"""

import torch
from torch import Tensor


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
