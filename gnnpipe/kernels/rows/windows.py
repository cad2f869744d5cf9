"""Reads rows as whole windows of an array: a copy per window is several times faster than a gather per entry."""

import torch
from torch import Tensor


def windows_at(values: Tensor, first: Tensor, width: int) -> Tensor:
    """[m, width]: the values from each of `first` on. Past the end of the array, its last value repeats."""
    last = values.size(0) - width
    if last < 0:
        return gather_windows(values, first, width)
    if int(first.max()) <= last:
        return values.unfold(0, width, 1).index_select(0, first)
    late = (first > last).nonzero().view(-1)
    windows = values.unfold(0, width, 1).index_select(0, first.clamp_max(last))
    return windows.index_copy_(0, late, gather_windows(values, first.index_select(0, late), width))


def gather_windows(values: Tensor, first: Tensor, width: int) -> Tensor:
    positions = first.unsqueeze(1) + torch.arange(width, device=first.device)
    return values.index_select(0, positions.clamp_max_(values.size(0) - 1).view(-1)).view(-1, width)


def window_masks(count: Tensor, width: int, inside: int, outside: int, like: Tensor) -> Tensor:
    """[m, width] in the dtype of `like`: `count` times `inside`, at most `width`, and then `outside`."""
    step = like.new_full([2 * width], outside)
    step.narrow(0, 0, width).fill_(inside)
    return step.unfold(0, width, 1).index_select(0, width - count)
