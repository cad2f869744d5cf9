"""Gives sampled nodes local ids, without sorting them."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import bit_length, counting, gather_on_threads


def number_nodes(
    found: Tensor, known: Tensor, num_ids: int, table: Tensor | None, may_sort: bool = True, num_threads: int = 1
) -> tuple[Tensor, Tensor]:
    """`known` followed by the other distinct ids of `found` (int64), and the place of each of `found` in that.

    Ids are below `num_ids`, and `known` is int64. `table` is int32 scratch with a slot per id, in any state.
    The result is the same with and without it. An id that `known` repeats is placed at its last copy.
    New ids come in the order of their last copies, or if it `may_sort` and that is faster, ascending.
    """
    if found.size(0) == 0:
        return known.clone(), found
    if may_sort and num_ids <= found.size(0) * 4:
        return number_by_scan(found, known, num_ids, num_threads)
    ids = torch.cat([found, known])
    place = counting(ids.size(0), ids.device)
    # A table far larger than the cache is slower than hashing, unless the call is too small to pay for that.
    if table is None or place.dtype != table.dtype or (num_ids > 4194304 and ids.size(0) > 262144):
        last = last_places_by_hash(ids, place)
    else:
        last = last_places(ids, place, table)
    return number_by_last_place(found, known, place, last[: found.size(0)])


def write_last(table: Tensor, slots: Tensor, place: Tensor) -> Tensor:
    """`table[slots] = place` for ascending `place`: the last write to a slot stays."""
    table.scatter_(0, slots, place)
    if not table.is_cpu:  # only the CPU writes in order
        table.scatter_reduce_(0, slots, place, "amax")
    return table


def last_places(slots: Tensor, place: Tensor, table: Tensor) -> Tensor:
    """For each entry, the place of the last one with its slot. Only slots just written are read."""
    return write_last(table, slots, place).gather(0, slots)


def last_places_by_hash(ids: Tensor, place: Tensor) -> Tensor:
    """`last_places` for ids of any size. Those that lose their slot to another id try again, hashed anew."""
    last = place
    waiting, waiting_place = ids, place
    multiplier, is_first = -7046029254386353131, True
    while waiting.size(0) > 0:
        # While the table fits the cache, spare slots cost nothing and save rounds.
        bits = bit_length(max(waiting.size(0) * 3 // 2, min(waiting.size(0) * 64, 262143)))
        slots = (waiting * multiplier).bitwise_right_shift_(64 - bits).bitwise_and_((1 << bits) - 1)
        winner = last_places(slots, waiting_place, place.new_empty([1 << bits]))
        last = winner if is_first else last.scatter_(0, waiting_place.long(), winner)
        lost = ids.index_select(0, winner).bitwise_xor_(waiting).nonzero().view(-1)
        waiting, waiting_place = waiting.index_select(0, lost), waiting_place.index_select(0, lost)
        multiplier, is_first = multiplier + (1442695040888963406 if multiplier < 0 else -7046029254386353130), False
    return last


def number_by_last_place(found: Tensor, known: Tensor, place: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    """Places count through `found`, then `known`. A found id is new where it is its own `last` copy."""
    num_known = known.size(0)
    rank = torch.eq(last, place[: found.size(0)], out=torch.empty_like(last)).cumsum_(0)
    num_new = int(rank[-1])
    labels = torch.cat([rank.add_(num_known - 1), place[:num_known]]).index_select(0, last)
    return list_by_label(known, num_new, found, labels), labels


def number_by_scan(found: Tensor, known: Tensor, num_ids: int, num_threads: int) -> tuple[Tensor, Tensor]:
    """Marks the found ids among all ids: fewer random accesses, at the price of a pass over all."""
    num_known = known.size(0)
    marks = torch.zeros([num_ids], dtype=torch.int16, device=found.device)  # bytes are slower to scatter
    ones = marks.new_ones([min(found.size(0), 65536)])
    for piece in found.split(65536):
        marks.scatter_(0, piece.long(), ones)
    marks.scatter_(0, known, marks.new_zeros([num_known]))
    rank = marks.to(torch.int32 if num_ids + num_known < 2147483647 else torch.int64).cumsum_(0)
    num_new, place = int(rank[-1]), counting(num_known, found.device).to(rank.dtype)
    label_of_id = write_last(rank.add_(num_known - 1), known, place)
    labels = gather_on_threads(label_of_id, found, num_threads)
    if num_ids < found.size(0) and num_known > 0:  # list the new ids from whichever is shorter
        # Unmarked ids go to place 0, which is a known id's.
        every_id = counting(num_ids, found.device)
        return list_by_label(known, num_new, every_id, label_of_id.mul_(marks.to(rank.dtype))), labels
    return list_by_label(known, num_new, found, labels), labels


def list_by_label(known: Tensor, num_new: int, ids: Tensor, labels: Tensor) -> Tensor:
    """`known`, then the new ones among `ids`, each at its label."""
    nodes = ids.new_empty([known.size(0) + num_new]).scatter_(0, labels.long(), ids).long()
    nodes[: known.size(0)] = known
    return nodes
