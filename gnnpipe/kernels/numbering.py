"""Gives sampled nodes local ids, without sorting them."""

import torch
from torch import Tensor

from gnnpipe.kernels.ragged import bit_length, counting


def number_nodes(found: Tensor, known: Tensor, num_ids: int, table: Tensor | None) -> tuple[Tensor, Tensor]:
    """`known` followed by the other distinct ids of `found` (int64), and the place of each of `found` in that.

    Ids are below `num_ids`. `table` is int32 scratch with a slot per id, in any state. The result is
    the same with and without it. An id that `known` repeats is placed at its last copy.
    """
    if found.size(0) == 0:
        return known.clone(), found
    if num_ids <= found.size(0) * 4 // 3:
        return number_by_scan(found, known, num_ids)
    ids = known.new_empty([found.size(0) + known.size(0)])
    ids[: found.size(0)] = found
    ids[found.size(0) :] = known
    place = counting(ids.size(0), ids.device)
    if table is None or place.dtype != table.dtype:
        last = last_places_by_hash(ids, place)
    else:
        last = last_places(ids, place, table[:num_ids])
    return number_by_last_place(ids, place, last, found.size(0))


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
    multiplier = -7046029254386353131  # 2**64 over the golden ratio
    first_round = True
    while waiting.size(0) > 0:
        bits = bit_length(waiting.size(0)) + 1
        slots = (waiting * multiplier).bitwise_right_shift_(64 - bits).add_(1 << (bits - 1))
        winner = last_places(slots, waiting_place, place.new_empty([1 << bits]))
        last = winner if first_round else last.scatter_(0, waiting_place.long(), winner)
        lost = (ids.index_select(0, winner) != waiting).nonzero().view(-1)
        waiting, waiting_place = waiting.index_select(0, lost), waiting_place.index_select(0, lost)
        multiplier += 1442695040888963406 if multiplier < 0 else -7640891576956012808
        first_round = False
    return last


def number_by_last_place(ids: Tensor, place: Tensor, last: Tensor, num_found: int) -> tuple[Tensor, Tensor]:
    """`ids` is `found`, then `known`. A found id is new where it is its own last copy."""
    label = torch.empty_like(place)
    found_last = last[:num_found]
    torch.eq(found_last, place[:num_found], out=label[:num_found])
    nodes = number_marks(label[:num_found], ids[:num_found], ids[num_found:])
    label[num_found:] = place[: ids.size(0) - num_found]
    return nodes, label.index_select(0, found_last)


def number_by_scan(found: Tensor, known: Tensor, num_ids: int) -> tuple[Tensor, Tensor]:
    """Marks the found ids among all ids: fewer random accesses, at the price of a pass over all."""
    marks = torch.zeros([num_ids], dtype=torch.uint8, device=found.device)
    for piece in found.split(131072):
        marks.scatter_(0, piece.long(), marks.new_ones([piece.size(0)]))
    place = counting(num_ids + known.size(0), found.device)
    label = marks.scatter_(0, known, marks.new_zeros([known.size(0)])).to(place.dtype)
    nodes = number_marks(label, place[:num_ids], known)
    return nodes, write_last(label, known, place[: known.size(0)]).index_select(0, found)


def number_marks(marks: Tensor, ids: Tensor, known: Tensor) -> Tensor:
    """`known`, then the `ids` whose mark is 1. Each such mark becomes its id's place in that."""
    rank = marks.cumsum(0, dtype=marks.dtype)
    # Unmarked ids go to place 0, which is dropped.
    new = ids.new_empty([int(rank[-1]) + 1]).scatter_(0, marks.mul_(rank).long(), ids)
    marks.add_(known.size(0) - 1)
    return torch.cat([known, new[1:].long()])
