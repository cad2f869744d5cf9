"""Finds the lowest few of each line of random keys, several times faster than `topk`."""

import torch
from torch import Tensor

from gnnpipe.kernels.ragged import bit_length


def find_lowest(keys: Tensor, k: int) -> Tensor:
    """[m, k] int64: the columns of the k lowest in each line of int32 `keys` [m, width], which is overwritten.

    Keys that differ only in their last `bit_length(64 * k)` bits may count as equal.
    """
    m, width = keys.size(0), keys.size(1)
    size = 1
    while width % (2 * size) == 0 and 8 * size * size * k <= width:
        size *= 2
    if size < 4 or m * width < 8192:
        return find_lowest_by_rounds(keys, k)
    # The k lowest keys all lie in the k groups with the lowest minima.
    stride = width // size
    groups = find_lowest_by_rounds(keys.view(m, size, stride).amin(1), k)  # [m, k]
    members = (groups.unsqueeze(1) + torch.arange(0, width, stride, device=keys.device).unsqueeze(1)).view(m, -1)
    return members.gather(1, find_lowest_by_rounds(keys.gather(1, members), k))


def find_lowest_by_rounds(keys: Tensor, k: int) -> Tensor:
    """Takes the minimum k times, where that pays. A key's column rides in its last bits."""
    if k > 48 or keys.size(1) > 64 * k or keys.numel() < 768 * (k + 2):
        return keys.topk(k, 1, False, False)[1]
    column_bits = (1 << bit_length(keys.size(1) - 1)) - 1
    keys.bitwise_and_(-1 - column_bits).add_(torch.arange(keys.size(1), dtype=keys.dtype, device=keys.device))
    shifts = keys.new_empty([k, keys.size(0), 1])
    top = keys.new_full([1], 2147483647)
    shift = top
    for rank in range(k):
        if rank > 0:
            keys.sub_(shift)
        # Subtracting this wraps the minimum around to the top, and keeps the order of the others.
        shift = torch.amin(keys, [1], True, out=shifts[rank]).sub_(top)
    # Adding up the shifts undoes them. In the last bits, `top` is -1.
    return shifts.squeeze(2).t().cumsum(1).sub_(1).bitwise_and_(column_bits)
