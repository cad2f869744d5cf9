"""Sorts within rows."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import bit_length, counting, narrowest, row_of_entries
from gnnpipe.kernels.rows.tiles import Tiling, from_tiles, make_tilings, to_tiles


def sort_rows(indptr: Tensor, labels: Tensor, num_labels: int) -> tuple[Tensor, Tensor]:
    """The labels [total] int64 with each row in order, and the old place of each. Equal labels keep their order."""
    if not labels.is_cpu:
        return sort_rows_at_once(indptr, labels, num_labels)
    ordered, order = torch.empty_like(labels, dtype=torch.int64), counting(labels.size(0), labels.device)
    for tiling in make_tilings(indptr.long()):
        begin, end = tiling.first_entry, tiling.first_entry + tiling.num_entries
        sort_run(tiling, labels[begin:end], num_labels, order.size(0), ordered[begin:end], order[begin:end])
    return ordered, order


def sort_rows_at_once(indptr: Tensor, labels: Tensor, num_labels: int) -> tuple[Tensor, Tensor]:
    """`sort_rows` with no branch on a value."""
    order = (row_of_entries(indptr, labels.size(0)) * num_labels).add_(labels).argsort(stable=True)
    return labels.index_select(0, order).long(), order


def sort_run(tiling: Tiling, labels: Tensor, num_labels: int, num_places: int, ordered: Tensor, places: Tensor) -> None:
    """Fills `ordered`, and reorders `places`, which count up.

    The key is `label * 2**bits + place`. A row's places differ by under half of `2**bits`, so they never
    outweigh a label, and any one of them tells where the label ends and the sorted place begins.
    """
    bits = bit_length(tiling.widths[0]) + 1
    bound = num_places + (num_labels << bits)
    keys = torch.add(places, narrowest(labels, bound), alpha=1 << bits)
    array, tiles = to_tiles(tiling, keys, bound)
    for tile in tiles:
        sort_columns(tile)
    places.sub_(1 << (bits - 1))
    keys = from_tiles(tiling, array, keys).sub_(places)
    places.add_(keys & ((1 << bits) - 1))
    ordered.copy_(keys.bitwise_right_shift_(bits))


def sort_columns(keys: Tensor) -> None:
    """Sorts each column of a contiguous [width, m] tile in place."""
    width, m = keys.size(0), keys.size(1)
    bits = bit_length(width - 1)
    # A stage of the network takes as long to call as 1,000 steps of torch's sort take to run.
    if m < 8 or width * m < 1000 * (bits + 1):
        keys.copy_(keys.sort(0)[0])
        return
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
