"""Sorts within rows."""

import torch
from torch import Tensor

from gnnpipe.kernels.ragged import bit_length, counting, narrowest
from gnnpipe.kernels.tiles import Tiling, from_tiles, to_tiles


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
    pieces: list[Tensor] = []
    for tile in to_tiles(tiling, keys, bound)[1]:
        pieces += sorted_pieces(tile)
    floor = rider - (1 << (bits - 1))
    keys = from_tiles(tiling, pieces[0] if len(pieces) == 1 else torch.cat(pieces), keys).sub_(floor)
    rider = floor.add_(keys & ((1 << bits) - 1))
    return keys.bitwise_right_shift_(bits), rider if direct else positions.index_select(0, rider)


def sort_columns(keys: Tensor) -> None:
    """Sorts each column of a contiguous [width, m] tile in place."""
    keys.copy_(torch.cat(sorted_pieces(keys)).view_as(keys))


def sorted_pieces(keys: Tensor) -> list[Tensor]:
    """A contiguous [width, m] tile with each column sorted, as flat pieces. It may overwrite `keys`."""
    width, m = keys.size(0), keys.size(1)
    # A stage of the network takes as long to call as 1,000 steps of torch's sort take to run.
    if m < 8 or width * m < 1000 * (bit_length(width - 1) + 1):
        return [keys.sort(0)[0].view(-1)]
    if width > 12 and m < 128 * width:
        spare = keys.new_empty([width // 2 * m])
        for first, run, distance in network_stages(width):
            exchange_runs(keys, spare, first, run, distance)
        return [keys.view(-1)]
    # A pair of slots at a time takes more calls, but stays in the cache and swaps buffers instead of copying.
    slots, spare = list(keys.unbind(0)), keys.new_empty([m])
    for first, run, distance in network_stages(width):
        for i in range(width - distance):
            if (i & run) == first:
                lower, upper = slots[i], slots[i + distance]
                slots[i] = torch.minimum(lower, upper, out=spare)
                torch.maximum(lower, upper, out=upper)
                spare = lower
    return slots


def network_stages(width: int) -> list[tuple[int, int, int]]:
    """Batcher's merge exchange (Knuth, Algorithm 5.2.2M), as the arguments of `exchange_runs`."""
    bits = bit_length(width - 1)
    stages: list[tuple[int, int, int]] = []
    for level in range(bits):
        run = 1 << (bits - 1 - level)
        stages.append((0, run, run))
        for step in range(level):
            stages.append((run, run, (1 << (bits - 1 - step)) - run))
    return stages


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
