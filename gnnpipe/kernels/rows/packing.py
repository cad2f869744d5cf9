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
    return join_degrees(degrees_of(indptrs, dst_ptr.diff()), indices, edge_ids, src_ptr.diff(), edge_ptr.diff())


def degrees_of(indptrs: Tensor, num_dst: Tensor) -> Tensor:
    """The row lengths, from the parts' own pointers. Each part has one pointer more than it has rows."""
    total = indptrs.size(0) - num_dst.size(0)
    first = torch.repeat_interleave(num_dst, output_size=total).add_(torch.arange(total, device=indptrs.device))
    return indptrs.diff().gather(0, first)


def join_degrees(
    degrees: Tensor, indices: Tensor, edge_ids: Tensor | None, num_src: Tensor, num_edges: Tensor
) -> tuple[Tensor, Tensor, Tensor | None]:
    """`join_parts`, from the row lengths and each part's counts."""
    part = torch.repeat_interleave(num_edges, output_size=indices.size(0))
    if edge_ids is not None:
        edge_ids = num_edges.cumsum(0).sub_(num_edges).gather(0, part).add_(edge_ids)
    return pointers(degrees), num_src.cumsum(0).sub_(num_src).gather(0, part).add_(indices), edge_ids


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
