"""From an edge list to compressed rows."""

import torch
from torch import Tensor

from gnnpipe.kernels.ragged import narrowest, pointers


def compress_edges(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """Row pointers, sources sorted within each row, and each one's place in the edge list.

    The places are None when the list is in that order already. Parallel edges keep their order.
    """
    bound = max(src.size(0), max(num_src, num_dst))
    indptr = narrowest(pointers(torch.bincount(dst, minlength=num_dst)), bound)
    src, dst = narrowest(src, bound), narrowest(dst, bound)
    if bool(((dst[1:] > dst[:-1]) | ((dst[1:] == dst[:-1]) & (src[1:] >= src[:-1]))).all()):
        return indptr, src.clone(), None
    by_src = narrowest(src.argsort(stable=True), bound)
    order = by_src.index_select(0, dst.index_select(0, by_src).argsort(stable=True))
    return indptr, src.index_select(0, order), order
