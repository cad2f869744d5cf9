"""Finds the edges between pairs of nodes."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import concatenate_ranges, count_below, ids_at, row_of_entries, row_slices


def locate_pairs(indptr: Tensor, indices: Tensor, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each `i` for which sorted rows hold edges `src[i] -> dst[i]`, the first position of those, and their number."""
    if indices.size(0) == 0:
        return src[:0].long(), indptr[:0], indptr[:0]
    start, degree = row_slices(indptr, dst)
    wanted = src.to(indices.dtype)
    before = count_below(indices, start, degree, wanted)
    first = start + before
    is_edge = (indices.index_select(0, first.clamp_max(indices.size(0) - 1)) == wanted) & (before < degree)
    hit = is_edge.nonzero().view(-1)
    first, rest, wanted = first[hit], (degree - before)[hit], wanted[hit]
    # Parallel edges are rare, so the end of a run is searched for only where the next entry repeats it.
    repeats = indices.index_select(0, (first + 1).clamp_max_(indices.size(0) - 1)) == wanted
    count = count_below(indices, first, torch.where(repeats, rest, torch.ones_like(rest)), wanted + 1)
    return hit, first, count


def edges_between(
    indptr: Tensor, indices: Tensor, edge_ids: Tensor | None, src: Tensor, dst: Tensor
) -> tuple[Tensor, Tensor]:
    """Every edge `src[i] -> dst[i]` of sorted rows: its `i` and its id, both int64."""
    hit, first, count = locate_pairs(indptr, indices, src, dst)
    return list_located(edge_ids, hit, first, count)


def list_located(edge_ids: Tensor | None, hit: Tensor, first: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """`edges_between`, from what `locate_pairs` found."""
    ptr, positions = concatenate_ranges(first, count)
    return hit.index_select(0, row_of_entries(ptr, positions.size(0))), ids_at(edge_ids, positions)
