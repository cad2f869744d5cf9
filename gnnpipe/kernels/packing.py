"""Block-diagonal packing of CSR parts, which need not be square. All results are int64.

Part `i` of a pack owns the rows `dst_ptr[i]:dst_ptr[i + 1]`, the columns `src_ptr[i]:src_ptr[i + 1]`,
and both the positions and the edge ids `edge_ptr[i]:edge_ptr[i + 1]`.
"""

import torch
from torch import Tensor

from gnnpipe.kernels.ragged import concatenate_ranges, pointers, ramps, row_of_entries, row_slices


def join_parts(
    indptrs: Tensor,  # [num_dst + num_parts] the parts' own pointers, end to end
    indices: Tensor,  # [num_edges] their own columns
    edge_ids: Tensor | None,  # [num_edges] their own edge ids
    dst_ptr: Tensor,
    src_ptr: Tensor,
    edge_ptr: Tensor,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The pointers, columns and edge ids of the pack."""
    num_parts = dst_ptr.size(0) - 1
    # Each part has one pointer more than it has rows; the differences across parts are skipped.
    first = dst_ptr[:-1] + torch.arange(num_parts, device=dst_ptr.device)
    degree = indptrs.diff().index_select(0, ramps(first, 1, dst_ptr, indptrs.size(0) - num_parts))
    part = row_of_entries(edge_ptr, indices.size(0))  # [num_edges]
    if edge_ids is not None:
        edge_ids = edge_ptr.index_select(0, part).add_(edge_ids)
    return pointers(degree), src_ptr.index_select(0, part).add_(indices), edge_ids


def first_broken_part(indptrs: Tensor, indices: Tensor, dst_ptr: Tensor, src_ptr: Tensor, edge_ptr: Tensor) -> int:
    """Of the input to `join_parts`, the first part with bad pointers or a column not its own; else -1."""
    bounds = dst_ptr + torch.arange(dst_ptr.size(0), device=dst_ptr.device)  # [num_parts + 1] into indptrs
    last = bounds[1:] - 1
    bad_ends = (indptrs.index_select(0, bounds[:-1]) != 0) | (indptrs.index_select(0, last) != edge_ptr.diff())
    falls = (indptrs.roll(-1) < indptrs).index_fill_(0, last, False)
    strays = (indices < 0) | (indices >= ramps(src_ptr.diff(), 0, edge_ptr, indices.size(0)))
    broken = torch.cat(
        [
            bad_ends.nonzero(),
            torch.searchsorted(bounds, falls.nonzero(), right=True) - 1,
            torch.searchsorted(edge_ptr, strays.nonzero(), right=True) - 1,
        ]
    )
    return int(broken.min()) if broken.size(0) > 0 else -1


def take_ranges(ptr: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For the ranges `ids` of `ptr`, laid end to end: their pointers, their entries, and how far each moved."""
    start, count = row_slices(ptr, ids)
    taken_ptr, entries = concatenate_ranges(start, count)
    return taken_ptr, entries, taken_ptr[:-1] - start


def take_parts(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    edge_ptr: Tensor,
    ids: Tensor,
    rows: Tensor,  # the entries that take_ranges gives for dst_ptr
    src_shift: Tensor,  # the moves that take_ranges gives for src_ptr
) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor]:
    """The pack of the parts `ids`: its pointers, columns, edge ids and `edge_ptr`, and its edges' old ids."""
    taken_ptr, edges, edge_shift = take_ranges(edge_ptr, ids)
    part = row_of_entries(taken_ptr, edges.size(0))
    if edge_ids is not None:
        edge_ids = edge_shift.index_select(0, part).add_(edge_ids.index_select(0, edges))
    indices = src_shift.index_select(0, part).add_(indices.index_select(0, edges))
    return pointers(row_slices(indptr, rows)[1]), indices, edge_ids, taken_ptr, edges


def take_graphs(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    node_ptr: Tensor,
    edge_ptr: Tensor,
    ids: Tensor,
    ndata: list[Tensor],
    edata: list[Tensor],
    gdata: list[Tensor],
) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor, list[Tensor], list[Tensor], list[Tensor]]:
    """The same pack of square parts, with its data, cut down to the graphs `ids`."""
    node_ptr, nodes, shift = take_ranges(node_ptr, ids)
    indptr, indices, edge_ids, edge_ptr, edges = take_parts(indptr, indices, edge_ids, edge_ptr, ids, nodes, shift)
    return (
        indptr,
        indices,
        edge_ids,
        node_ptr,
        edge_ptr,
        [data.index_select(0, nodes) for data in ndata],
        [data.index_select(0, edges) for data in edata],
        [data.index_select(0, ids) for data in gdata],
    )
