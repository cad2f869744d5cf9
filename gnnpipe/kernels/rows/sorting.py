"""Sorts within rows."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import bit_length, counting, narrowest, ramps, row_of_entries
from gnnpipe.kernels.rows.tiles import pitch


def sort_rows(indptr: Tensor, labels: Tensor, num_labels: int) -> tuple[Tensor, Tensor]:
    """The labels [total] int64 with each row in order, and the old place of each. Equal labels keep their order."""
    total = labels.size(0)
    if total <= 3072 or not labels.is_cpu:
        return sort_rows_at_once(indptr, labels, num_labels)
    indptr = indptr.long()
    ordered, order = torch.empty_like(labels, dtype=torch.int64), counting(total, labels.device)
    rows, entries = [0, indptr.size(0) - 1], [0, total]
    runs = -(-total // 131072)  # which stay in the cache
    if runs > 1:
        cuts = torch.searchsorted(indptr, torch.arange(runs + 1, device=indptr.device) * total // runs)
        listed: list[list[int]] = torch.stack([cuts, indptr.index_select(0, cuts)]).tolist()
        rows, entries = listed[0], listed[1]
    for run in range(runs):
        begin, end = entries[run], entries[run + 1]
        if begin < end:
            own = indptr[rows[run] : rows[run + 1] + 1] - begin
            sort_run(own, labels[begin:end], num_labels, begin, ordered[begin:end], order[begin:end])
    return ordered, order


def sort_rows_at_once(indptr: Tensor, labels: Tensor, num_labels: int) -> tuple[Tensor, Tensor]:
    """`sort_rows` with no branch on a value."""
    order = torch.add(labels, row_of_entries(indptr, labels.size(0)), alpha=num_labels).argsort(stable=True)
    return labels.index_select(0, order).long(), order


def sort_run(indptr: Tensor, labels: Tensor, num_labels: int, first: int, ordered: Tensor, places: Tensor) -> None:
    """Fills `ordered`, and reorders `places`, which count up from `first`."""
    n, total, width = indptr.size(0) - 1, labels.size(0), int(indptr.diff().max())
    bits = bit_length(width - 1)
    # What the network costs beyond its entries, against what a radix sort does, in steps of the network.
    if (n * width + 8192) * bits * (bits + 1) < 80 * max(total, 16384):
        sort_in_tile(indptr, labels, width, (num_labels << (bits + 2)) + first + total, ordered, places)
        return
    # A step of `num_labels` where a row starts keeps the rows apart. From 32,768 keys on, torch sorts by radix.
    keys = narrowest(labels[:0], (min(n, total) + 2) * num_labels).new_zeros([max(total + 1, 32768)])
    keys.index_fill_(0, indptr, num_labels).cumsum_(0)[:total].add_(labels)
    order = keys[: total if total < 6144 else keys.size(0)].argsort(stable=True)[:total]
    ordered.copy_(labels.index_select(0, order))
    places.copy_(order.add_(first))


def sort_in_tile(indptr: Tensor, labels: Tensor, width: int, bound: int, ordered: Tensor, places: Tensor) -> None:
    """`sort_run` for short rows of like length, as the columns of a tile. `bound` is above every key.

    The key is `label * 2**bits + place`. A row's places differ by under half of `2**bits`, so they never
    outweigh a label, and any one of them tells where the label ends and the sorted place begins.
    """
    n, total, bits = indptr.size(0) - 1, labels.size(0), bit_length(width - 1) + 1
    keys = torch.add(places, narrowest(labels, bound), alpha=1 << bits)
    tile = keys.new_empty([width, pitch(n)])
    if n * width == total:
        tile[:, :n].copy_(keys.view(n, width).t())
        sort_columns(tile)
        # The leading 1 steers torch to a copy loop that is three times as fast on narrow tiles.
        keys.view(1, n, width).copy_(tile.as_strided([1, n, width], [0, 1, pitch(n)]))
    else:
        cells = ramps(torch.arange(n, device=keys.device), pitch(n), indptr, total)
        tile.view(-1).fill_(bound).scatter_(0, cells, keys)
        sort_columns(tile)
        torch.gather(tile.view(-1), 0, cells, out=keys)
    keys.sub_(places.sub_(1 << (bits - 1)))
    places.add_(keys & ((1 << bits) - 1))
    ordered.copy_(keys.bitwise_right_shift_(bits))


def sort_columns(keys: Tensor) -> None:
    """Sorts each column of a contiguous [width, m] tile in place."""
    width, m = keys.size(0), keys.size(1)
    bits = bit_length(width - 1)
    spare = keys.new_empty([width // 2 * m])
    # Batcher's merge exchange (Knuth, Algorithm 5.2.2M), on all columns at once.
    for level in range(bits):
        run = 1 << (bits - 1 - level)
        exchange_runs(keys, spare, 0, run, run)
        for step in range(level):
            exchange_runs(keys, spare, run, run, (1 << (bits - 1 - step)) - run)


def exchange_runs(keys: Tensor, spare: Tensor, first: int, run: int, distance: int) -> None:
    """Orders slots i and i + distance, for i in every other run of `run` slots from `first` on."""
    m, origin = keys.size(1), keys.storage_offset()
    reach = keys.size(0) - distance - first  # slots from `first` on that have a partner
    whole_runs = (reach + run) // (2 * run)
    rest = reach - whole_runs * 2 * run
    for runs, length, begin in [(whole_runs, run, first), (1, rest, first + whole_runs * 2 * run)]:
        if runs > 0 and length > 0:
            shape, strides = [runs, length * m], [2 * run * m, 1]
            lower = keys.as_strided(shape, strides, origin + begin * m)
            upper = keys.as_strided(shape, strides, origin + (begin + distance) * m)
            larger = torch.maximum(lower, upper, out=spare.as_strided(shape, [length * m, 1]))
            torch.minimum(lower, upper, out=lower)
            upper.copy_(larger)
