"""Finds the lowest few of each line of random keys, several times faster than `topk`."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import bit_length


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
    m, width = keys.size(0), keys.size(1)
    column_bits = (1 << bit_length(width - 1)) - 1
    keys.bitwise_and_(-1 - column_bits).add_(torch.arange(width, dtype=keys.dtype, device=keys.device))
    dim = 1
    if width < 64 and m >= 64:  # torch's vectors need a long run of memory
        keys, dim = keys.t().contiguous(), 0
    shifts = keys.new_empty([k, m, 1] if dim == 1 else [k, 1, m])
    top = keys.new_full([1], 2147483647)
    for rank, shift in enumerate(shifts.unbind(0)):
        torch.amin(keys, [dim], True, out=shift).sub_(top)
        if rank < k - 1:
            keys.sub_(shift)  # wraps the minimum around to the top, and keeps the order of the others
    # Adding up the shifts undoes them. In the last bits, `top` is -1.
    return shifts.view(k, m).t().cumsum(1).sub_(1).bitwise_and_(column_bits)
