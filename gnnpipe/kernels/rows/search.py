"""Many searches in one long ascending array, each of which knows roughly where its answer is."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import bit_length


def search_levels(keys: Tensor) -> list[Tensor]:
    """The int64 `keys`, then every eighth of those, and so on. Each level ends in keys above all others."""
    levels: list[Tensor] = []
    above_all = keys.new_full([24], 9223372036854775807)
    for _ in range(bit_length(keys.size(0)) // 3 + 1):
        levels.append(torch.cat([keys, above_all]))
        keys = levels[-1][7::8]
    return levels


def first_not_below(levels: list[Tensor], start: Tensor, count: Tensor, limit: Tensor) -> Tensor:
    """`searchsorted(levels[0], limit)`, which is known to lie between `start` and `start + count`.

    A binary search without branches. Three steps in a row read one cache line, and the upper levels stay cached.
    """
    if len(levels) == 1 or not start.is_cpu or start.size(0) < 1536:
        return torch.searchsorted(levels[0], limit)
    longest = int(count.max())
    top = max(bit_length(longest) - 1, 0) // 3
    place = start.long() >> (3 * top)
    steps = bit_length((longest >> (3 * top)) + 1)
    for level in range(top, -1, -1):
        for bit in range(steps - 1, -1, -1):
            place.add_(levels[level][(1 << bit) - 1 :].index_select(0, place).lt_(limit), alpha=1 << bit)
        if level > 0:
            place.mul_(8)
        steps = 3
    return place
