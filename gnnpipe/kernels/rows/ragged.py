"""Rows of unequal length, stored end to end and delimited by a pointer array."""

import torch
from torch import Tensor


def bit_length(value: int) -> int:
    bits = 0
    while value >> bits > 0:
        bits += 1
    return bits


def narrowest(values: Tensor, bound: int) -> Tensor:
    """Integers of magnitude at most `bound`, as int32 where that holds them, else as int64."""
    return values.to(torch.int32 if bound < 2147483647 else torch.int64)


def padded_for_sort(keys: Tensor, bound: int) -> Tensor:
    """`keys`, which are below `bound`, and copies of that where torch then sorts by radix: from 32,768 keys on."""
    size = keys.size(0)
    return torch.constant_pad_nd(keys, [0, 32768 - size], bound) if size > 4096 and size < 32768 else keys


def counting(size: int, device: torch.device) -> Tensor:
    """0, 1, ..., size - 1, as int32 where that holds them."""
    return torch.arange(size, dtype=torch.int32 if size < 2147483647 else torch.int64, device=device)


def value_range(values: Tensor) -> tuple[int, int]:
    """The least and the greatest; zeros where there are none."""
    if values.size(0) == 0:
        return 0, 0
    low, high = values.aminmax()
    if not values.is_cpu:  # one wait for both
        low, high = torch.stack([low, high]).cpu().unbind(0)
    return int(low), int(high)


def pointers(count: Tensor) -> Tensor:
    """Row lengths [n] -> int64 row pointers [n + 1]."""
    return torch.constant_pad_nd(count, [1, 0]).cumsum(0)


def pointers_by_part(indptr: Tensor, row_bounds: list[int]) -> Tensor:
    """The pointers of each run of rows, counted from its first entry, end to end."""
    parts = [indptr[row_bounds[part] : row_bounds[part + 1] + 1] for part in range(len(row_bounds) - 1)]
    return torch.cat([part - part[:1] for part in parts])


def row_slices(indptr: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where each of `rows` starts, and its length."""
    start = indptr.index_select(0, rows)
    return start, indptr[1:].index_select(0, rows).sub_(start)


def ramps(first: Tensor, step: int, indptr: Tensor, total: int) -> Tensor:
    """[total]: row `i` holds `first[i]`, `first[i] + step`, and so on, in the dtype of `first`.

    With step 0 this repeats a value per row; with step 1 it concatenates ranges. It is the running
    sum of `step`, plus a jump where a row starts. The jumps of empty rows fall together and add up.
    """
    begin, deltas = indptr[:-1], first.new_full([total + 1], step)
    level = first if step == 0 else torch.sub(first, begin.to(first.dtype), alpha=step)
    jump = level - torch.cat([deltas[:1], level])[:-1]
    return deltas.scatter_add_(0, begin.long(), jump)[:total].cumsum_(0)


def row_of_entries(indptr: Tensor, total: int) -> Tensor:
    """[total] int64: the row that each entry is in."""
    ends = indptr[1:].long()
    return ends.new_zeros([total + 1]).scatter_add_(0, ends, torch.ones_like(ends))[:total].cumsum_(0)


def repeat_by_bounds(values: list[int], bounds: list[int], device: torch.device) -> Tensor:
    """[bounds[-1]] int64: `values[i]` from `bounds[i]` up to the next."""
    table = torch.tensor([values[: len(bounds) - 1] + [0], bounds], device=device)
    return ramps(table[0, :-1], 0, table[1], bounds[-1])


def list_entries(indptr: Tensor, columns: Tensor, row_bounds: list[int], names: Tensor | None) -> Tensor:
    """[2, total] int64: `columns` above their rows, which have `names` or count from 0 at each of `row_bounds`."""
    n = indptr.size(0) - 1
    if names is None and len(row_bounds) > 2:
        bounds = torch.tensor(row_bounds, device=indptr.device)
        names = ramps(torch.zeros_like(bounds[1:]), 1, bounds, n)
    total = columns.size(0)
    return torch.stack([columns, row_of_entries(indptr, total) if names is None else ramps(names, 0, indptr, total)])


def concatenate_ranges(start: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Pointers and entries of the rows `start[i], ..., start[i] + count[i] - 1`."""
    indptr = pointers(count)
    return indptr, ramps(start, 1, indptr, int(indptr[-1]))


def count_below(values: Tensor, start: Tensor, count: Tensor, limit: Tensor) -> Tensor:
    """How many of each ascending slice `values[start[i]:][:count[i]]` are below `limit[i]`.

    One count may stand for all. It is a binary search without branches, on all slices at once.
    """
    longest = value_range(count)[1]
    if longest == 0:
        return torch.zeros_like(start, dtype=count.dtype)
    first = start.clamp_max(values.size(0) - 1)  # an empty slice may start past the end
    base, left = first.clone(), count.to(start.dtype, copy=True)
    for _ in range(bit_length(longest - 1)):
        half = left >> 1
        base.addcmul_(is_below(values, base + half, limit), half)
        left.sub_(half)
    return base.addcmul_(is_below(values, base, limit), left).sub_(first).to(count.dtype)


def is_below(values: Tensor, positions: Tensor, limit: Tensor) -> Tensor:
    """`values[positions] < limit` as ones and zeros: a comparison is vectorised only if it keeps its dtype."""
    return values.index_select(0, positions).lt_(limit).to(positions.dtype)


def check_ids(ids: Tensor, bound: int, name: str) -> None:
    low, high = value_range(ids)
    if low < 0 or (high >= bound and ids.size(0) > 0):
        raise IndexError(
            "{} holds {}, but must be at least 0 and below {}".format(name, low if low < 0 else high, bound)
        )


def gather_on_threads(values: Tensor, places: Tensor, num_threads: int) -> Tensor:
    """`values[places]`. torch gathers a vector on one thread, but shares the lines of a matrix among all."""
    lines = min(num_threads, places.size(0) // 32768)
    if lines < 2:
        return values.index_select(0, places)
    even = places.size(0) // lines * lines
    result = values.new_empty([places.size(0)])
    torch.gather(values.expand(lines, -1), 1, places[:even].long().view(lines, -1), out=result[:even].view(lines, -1))
    result[even:] = values.index_select(0, places[even:])
    return result


def ids_at(edge_ids: Tensor | None, positions: Tensor) -> Tensor:
    return (positions if edge_ids is None else edge_ids.index_select(0, positions)).long()
