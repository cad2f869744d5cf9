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


def take_parts(
    table: Tensor,  # [2 * num_ranges, num_parts] lengths, then ends, of each type's nodes and relation's edges
    relations: list[tuple[Tensor, Tensor, Tensor | None, int, int]],  # row lengths, columns, edge ids, the two types
    ids: Tensor,  # the parts of all batches, end to end
    counts: list[int],  # how many each batch has
) -> tuple[list[Tensor], list[list[int]], list[Tensor], list[tuple[list[Tensor], list[Tensor], list[Tensor]]]]:
    """Packs of the parts `ids`.

    Returns each batch's [num_ranges, count] lengths; for each range, its total in each batch and its entries' old
    numbers; and for each relation, each batch's pointers, columns and edge ids, if it has any.
    """
    num_ranges, device = table.size(0) // 2, table.device
    size, old_end = table.index_select(1, ids).chunk(2)
    end = size.cumsum(1)  # [num_ranges, len(ids)] across all batches
    back = old_end - end  # from an entry's place in the result to its old number
    if len(counts) == 1:
        sizes, bounds, moved = [size], size.sum(1, True), back
    else:
        lengths = torch.tensor(counts, dtype=torch.int64, device=device)
        bounds = torch.constant_pad_nd(end, [1, 0]).index_select(1, pointers(lengths))
        # From its number in its own batch to its old one.
        moved = back + bounds.index_select(1, torch.repeat_interleave(lengths, output_size=ids.size(0)))
        sizes, bounds = list(size.split_with_sizes(counts, 1)), bounds.diff()
    totals: list[list[int]] = bounds.tolist()
    owners = [torch.repeat_interleave(size[k], output_size=sum(totals[k])) for k in range(num_ranges)]
    shifts = [back[k].index_select(0, owners[k]) for k in range(num_ranges)]
    entries = [torch.arange(shift.size(0), device=device).add_(shift) for shift in shifts]
    structure: list[tuple[list[Tensor], list[Tensor], list[Tensor]]] = []
    for r, (degrees, indices, edge_ids, src, dst) in enumerate(relations):
        k = num_ranges - len(relations) + r
        indptrs = split_pointers(pointers(degrees.index_select(0, entries[dst])), totals[dst])
        own_ids: list[Tensor] = []
        if edge_ids is not None:
            by_edge = shifts[k] if len(counts) == 1 else moved[k].index_select(0, owners[k])
            own_ids = renumbered(edge_ids, entries[k], by_edge, totals[k])
        columns = renumbered(indices, entries[k], moved[src].index_select(0, owners[k]), totals[k])
        structure.append((indptrs, columns, own_ids))
    return sizes, totals, entries, structure


def renumbered(values: Tensor, entries: Tensor, shift: Tensor, totals: list[int]) -> list[Tensor]:
    """`values[entries] - shift`, cut into runs. It takes the memory of `shift`."""
    result = torch.sub(values.index_select(0, entries), shift, out=shift)
    return [result] if len(totals) == 1 else list(result.unsafe_split_with_sizes(totals))


def split_pointers(indptr: Tensor, totals: list[int]) -> list[Tensor]:
    """Pointers from 0 for each run of `totals` rows. Two neighbours both need the pointer between them."""
    if len(totals) == 1:
        return [indptr]
    lengths = [total + 1 for total in totals]
    length = torch.tensor(lengths, dtype=torch.int64, device=indptr.device)
    run = torch.repeat_interleave(length, output_size=sum(lengths))
    taken = indptr.gather(0, torch.arange(run.size(0), device=run.device).sub_(run))
    return list(taken.sub_(taken.gather(0, pointers(length)[:-1]).gather(0, run)).unsafe_split_with_sizes(lengths))
