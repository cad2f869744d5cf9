"""Block-diagonal packing of CSR parts, which need not be square. All results are int64.

Part `i` of a pack owns the rows `dst_ptr[i]:dst_ptr[i + 1]`, the columns `src_ptr[i]:src_ptr[i + 1]`,
and both the positions and the edge ids `edge_ptr[i]:edge_ptr[i + 1]`.
"""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import pointers, ramps


def join_parts(
    indptrs: Tensor,  # [num_dst + num_parts] the parts' own pointers, end to end
    indices: Tensor,  # [num_edges] their own columns
    edge_ids: Tensor | None,  # [num_edges] their own edge ids
    dst_ptr: Tensor,
    src_ptr: Tensor,
    edge_ptr: Tensor,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The pointers, columns and edge ids of the pack."""
    num_dst = indptrs.size(0) - dst_ptr.size(0) + 1
    part = _owners(dst_ptr, num_dst)
    # Each part has one pointer more than it has rows: its last is dropped.
    starts = indptrs.gather(0, torch.arange(num_dst, device=part.device).add_(part))
    indptr = torch.cat([edge_ptr.gather(0, part).add_(starts), edge_ptr[-1:]])
    part = _owners(edge_ptr, indices.size(0))
    if edge_ids is not None:
        edge_ids = edge_ptr.gather(0, part).add_(edge_ids)
    return indptr, src_ptr.gather(0, part).add_(indices), edge_ids


def _owners(ptr: Tensor, total: int) -> Tensor:
    """[total]: each entry's part. On few long ranges this takes a third of the operations of `row_of_entries`."""
    return torch.repeat_interleave(ptr[1:] - ptr[:-1], output_size=total)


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


def take_ranges(ptr: Tensor, count: Tensor, ids: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Lays the ranges `ids` end to end; `count` is `ptr.diff()`.

    Returns their pointers, how far each range moved, and for each entry its old number and its place in `ids`.
    """
    count = count.index_select(0, ids)
    taken_ptr = pointers(count)
    total = int(taken_ptr[-1])
    shift = taken_ptr[:-1] - ptr.index_select(0, ids)
    part = torch.repeat_interleave(count, output_size=total)
    return taken_ptr, shift, torch.arange(total, device=ptr.device).sub_(shift.gather(0, part)), part


def take_parts(
    degree: Tensor,  # [num_dst] the pack's row lengths
    indices: Tensor,
    edge_ids: Tensor | None,
    edge_ptr: Tensor,
    edge_count: Tensor,
    ids: Tensor,
    rows: Tensor,  # the entries that take_ranges gives for dst_ptr
    src_shift: Tensor,  # the moves that take_ranges gives for src_ptr
) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor]:
    """The pack of the parts `ids`: its pointers, columns, edge ids and `edge_ptr`, and its edges' old ids."""
    taken_ptr, edge_shift, edges, part = take_ranges(edge_ptr, edge_count, ids)
    if edge_ids is not None:
        edge_ids = edge_shift.gather(0, part).add_(edge_ids.gather(0, edges))
    indices = src_shift.gather(0, part).add_(indices.gather(0, edges))
    return pointers(degree.gather(0, rows)), indices, edge_ids, taken_ptr, edges


def take_graphs(
    indices: Tensor,
    edge_ids: Tensor | None,
    node_ptr: Tensor,
    edge_ptr: Tensor,
    counts: tuple[Tensor, Tensor, Tensor],  # edges per node, nodes per graph, edges per graph
    ids: Tensor,
    ndata: list[Tensor],
    edata: list[Tensor],
    gdata: list[Tensor],
) -> tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor, list[Tensor], list[Tensor], list[Tensor]]:
    """A pack of square parts, with its data, cut down to the graphs `ids`."""
    degree, node_count, edge_count = counts
    node_ptr, shift, nodes, _ = take_ranges(node_ptr, node_count, ids)
    indptr, indices, edge_ids, edge_ptr, edges = take_parts(
        degree, indices, edge_ids, edge_ptr, edge_count, ids, nodes, shift
    )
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
