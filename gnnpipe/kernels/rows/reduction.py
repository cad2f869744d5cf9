"""Reduces, for each compressed row, the rows of `x` that it names.

`reduce_rows` has no branch on a tensor's values, so it can be scripted, exported and compiled.
Weights are [num_edges], or [num_edges, heads] for a table whose rows are that many heads side by side.
"""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import narrowest, padded_for_sort, pointers, row_of_entries


def reduce_rows(indptr: Tensor, indices: Tensor, weight: Tensor | None, x: Tensor, reduce: str) -> Tensor:
    """[num_dst, ...] in the dtype of `x`. `weight` is in storage order, and the structure is trusted."""
    if reduce not in ["sum", "mean", "max"]:
        raise ValueError("reduce must be 'sum', 'mean' or 'max', not '" + reduce + "'")
    table = as_table(x)
    if weight is not None:
        weight = weight.to(table.dtype)
    if reduce == "max":
        return from_table(max_rows(indptr, indices, weight, table), indptr, x, False)
    return from_table(sum_rows(indptr, indices, weight, table), indptr, x, reduce == "mean")


def as_table(x: Tensor) -> Tensor:
    """[num_src, width], in at least single precision: half-precision sums overflow long before their means do."""
    table = x.unsqueeze(-1).flatten(1) if x.dim() != 2 else x
    return table if x.dtype == torch.float64 else table.float()


def from_table(reduced: Tensor, indptr: Tensor, x: Tensor, mean: bool) -> Tensor:
    """Back to the row shape and dtype of `x`, divided by the edge counts for a mean."""
    if mean:
        reduced = reduced / (indptr[1:] - indptr[:-1]).clamp_min(1).unsqueeze(1)
    return (reduced if x.dim() == 2 else reduced.view([reduced.size(0)] + list(x.shape[1:]))).to(x.dtype)


def sum_rows(indptr: Tensor, indices: Tensor, weight: Tensor | None, table: Tensor) -> Tensor:
    if table.size(1) == 0:  # embedding_bag cannot take it; the empty result still depends on both inputs
        return (table.clone() if weight is None else table * weight.sum()).reshape([indptr.size(0) - 1, 0])
    if weight is None or weight.dim() == 1:
        return sum_bags(indptr, indices, weight, table)
    heads, num_edges = weight.size(1), indices.size(0)
    width = table.size(1) // heads
    if width < 4:  # an index per head would cost more than the numbers that it stands for
        return sum_bags(indptr, positions_like(indices), None, weighted_rows(indices, weight, table))
    # Each head is a copy of the graph, over the table cut into a row per source and head.
    head = torch.arange(heads, device=indices.device).unsqueeze(1)
    starts = torch.constant_pad_nd((indptr[1:] + head * num_edges).view(-1), [1, 0])
    columns = torch.add(head, indices, alpha=heads).view(-1)
    sums = sum_bags(starts, columns, weight.t().reshape(-1), table.reshape(table.size(0) * heads, width))
    return torch.cat(sums.view(heads, indptr.size(0) - 1, width).unbind(0), 1)


def sum_bags(indptr: Tensor, indices: Tensor, weight: Tensor | None, table: Tensor) -> Tensor:
    if weight is not None:
        weight = weight.contiguous()  # strided inputs take a far slower loop
    return torch.embedding_bag(table.contiguous(), indices, indptr, False, 0, False, weight, True)[0]


def weighted_rows(indices: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    """[num_edges, width]: what each edge sends."""
    heads = 1 if weight.dim() == 1 else weight.size(1)
    rows = table.index_select(0, indices).view(indices.size(0), heads, table.size(1) // heads)
    return (rows * weight.reshape(indices.size(0), heads, 1)).flatten(1)


def positions_like(indices: Tensor) -> Tensor:
    return torch.arange(indices.size(0), dtype=indices.dtype, device=indices.device)


def max_rows(indptr: Tensor, indices: Tensor, weight: Tensor | None, table: Tensor) -> Tensor:
    if weight is not None:
        table, indices = weighted_rows(indices, weight, table), positions_like(indices)
    largest = torch.embedding_bag(table.contiguous(), indices, indptr, False, 2, False, None, True)[0]
    # embedding_bag's maximum skips NaN, which would hide a diverged model.
    has_nan = sum_rows(indptr, indices, None, table.isnan().float()) > 0
    return torch.where(has_nan, largest.new_zeros([1]) / 0, largest)  # torch 2.7 cannot save a NaN literal


def transpose_rows(indptr: Tensor, indices: Tensor, num_src: int) -> tuple[Tensor, Tensor, Tensor]:
    """The int64 pointers and columns of the transpose, and the old position of each of its entries.

    The entries are in row order already, so one stable sort by column leaves the new rows sorted.
    A radix sort makes a pass for each byte of a key.
    """
    total, keys = indices.size(0), indices.to(torch.int16) if num_src < 32768 else narrowest(indices, num_src)
    order, rows = padded_for_sort(keys, num_src).argsort(stable=True)[:total], row_of_entries(indptr, total)
    return pointers(torch.bincount(indices, minlength=num_src)), rows.index_select(0, order), order


def dot_pairs(left: Tensor, left_ids: Tensor, right: Tensor, right_ids: Tensor, heads: int) -> Tensor:
    """[n, heads]: `left[left_ids[i]] @ right[right_ids[i]]` within each head, in pieces that fit the cache."""
    step = max(1, (65536 if left.is_cpu else 262144) // max(1, left.size(1)))
    dots = []
    for i, j in zip(left_ids.split(step), right_ids.split(step)):
        products = left.index_select(0, i).mul_(right.index_select(0, j))
        dots.append(products.view(i.size(0), heads, left.size(1) // heads).sum(2))
    return torch.cat(dots)
