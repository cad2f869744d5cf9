"""Sorts within rows."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import bit_length, counting, narrowest
from gnnpipe.kernels.rows.tiles import Tiling, from_tiles, to_tiles


def sort_rows(
    tiling: Tiling, labels: Tensor, num_labels: int, positions: Tensor, num_positions: int, span: int
) -> tuple[Tensor, Tensor]:
    """Both arrays with each row in order of label. A row's positions differ by less than `span`.

    The key is `label * 2**bits + rider`. A row's riders differ by under half of `2**bits`, so they never
    outweigh a label, and any one of them tells where the label ends and the sorted rider begins.
    """
    bits = bit_length(span) + 1
    # The position rides along where the key stays in int32; else its place does, for one more gather.
    direct = bits < 31 and (num_labels << bits) + num_positions < 2147483647
    rider, bound = positions, num_positions
    if not direct:
        bits = bit_length(tiling.widths[0]) + 1
        rider, bound = counting(labels.size(0), labels.device), labels.size(0)
    bound += num_labels << bits
    rider = narrowest(rider, bound)
    keys = torch.add(rider, narrowest(labels, bound), alpha=1 << bits)
    array, tiles = to_tiles(tiling, keys, bound)
    for tile in tiles:
        sort_columns(tile)
    floor = rider - (1 << (bits - 1))
    keys = from_tiles(tiling, array, keys).sub_(floor)
    rider = floor.add_(keys & ((1 << bits) - 1))
    return keys.bitwise_right_shift_(bits), rider if direct else positions.index_select(0, rider)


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
