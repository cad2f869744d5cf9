"""From an edge list to compressed rows."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import bit_length, narrowest, pointers, ramps


def compress_edges(src: Tensor, dst: Tensor, num_src: int, num_dst: int, indices: Tensor, order: Tensor) -> Tensor:
    """Returns row pointers; fills `indices` with the sources, sorted within each row, and `order` with their places.

    Parallel edges keep their order. All three have the dtype of `indices`.
    """
    total = src.size(0)
    if total <= 1048576 or not src.is_cpu:
        order.copy_(edge_order(narrowest(src, num_src), narrowest(dst, num_dst)))
        indices.copy_(src.index_select(0, order))
        return pointers(torch.bincount(dst, minlength=num_dst)).to(indices.dtype)
    # Work that fits the cache is several times as fast, so deal the edges into at most 256 bands of rows first.
    shift = max(bit_length(num_dst - 1) - min(bit_length(total >> 18), 8), 0)
    rows, sizes = deal_into_bands(src, dst, shift, ((num_dst - 1) >> shift) + 1, indices, order)
    counts: list[Tensor] = []
    for band_rows, band_src, band_order in zip(rows.split(sizes), indices.split(sizes), order.split(sizes)):
        by_edge = edge_order(band_src, band_rows)
        band_src.copy_(band_src.index_select(0, by_edge))
        band_order.copy_(band_order.index_select(0, by_edge))
        counts.append(torch.bincount(band_rows, minlength=1 << shift))
    return pointers(torch.cat(counts)[:num_dst]).to(indices.dtype)


def in_order(src: Tensor, dst: Tensor) -> bool:
    return bool(((dst[1:] > dst[:-1]) | ((dst[1:] == dst[:-1]) & (src[1:] >= src[:-1]))).all())


def edge_order(src: Tensor, dst: Tensor) -> Tensor:
    """By destination, then source, then place. Two narrow keys sort faster than one wide one."""
    by_src = src.argsort(stable=True)
    return by_src.index_select(0, dst.index_select(0, by_src).argsort(stable=True))


def deal_into_bands(
    src: Tensor, dst: Tensor, shift: int, num_bands: int, indices: Tensor, order: Tensor
) -> tuple[Tensor, list[int]]:
    """A stable counting sort by band, `dst >> shift`, a piece at a time.

    Fills `indices` and `order`, and returns each edge's row within its band, and the bands' sizes.
    """
    pieces = dst.split(262144)
    counts = torch.stack([torch.bincount(piece >> shift, minlength=num_bands) for piece in pieces])
    sizes = counts.sum(0)
    firsts = counts.cumsum(0) - counts + pointers(sizes)[:-1]  # [pieces, bands]
    rows = torch.empty_like(indices, dtype=torch.int16 if shift < 16 else indices.dtype)
    begin = 0
    for i, piece in enumerate(pieces):
        by_band = (piece >> shift).to(torch.uint8).argsort(stable=True)
        place = ramps(firsts[i], 1, pointers(counts[i]), piece.size(0))
        indices.scatter_(0, place, src[begin:].index_select(0, by_band).to(indices.dtype))
        rows.scatter_(0, place, (piece & ((1 << shift) - 1)).to(rows.dtype).index_select(0, by_band))
        order.scatter_(0, place, by_band.add_(begin).to(order.dtype))
        begin += piece.size(0)
    listed: list[int] = sizes.tolist()
    return rows, listed
