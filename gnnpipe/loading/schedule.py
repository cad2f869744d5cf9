"""Which epoch comes next, and where its items are cut into batches. Batch `i` goes to rank `i % world_size`."""

import heapq
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gnnpipe.tensors.inputs import as_int
from gnnpipe.tensors.mapping import Array

Cuts = Array  # [num_batches + 1], ascending from 0


@dataclass
class Place:
    epoch: int
    batch: int  # how many of the epoch's batches this rank has had


class Epochs:
    """Where the latest pass is, and where the next begins."""

    def __init__(self) -> None:
        self.go_to(0, 0)

    def go_to(self, epoch: int, batch: int) -> None:
        self.latest = self.next = Place(epoch, batch)

    def set_epoch(self, epoch: int) -> None:
        """An epoch that is being resumed keeps its place."""
        epoch = as_int(epoch, "epoch")
        self.go_to(epoch, self.next.batch if epoch == self.next.epoch else 0)

    def begin(self) -> Place:
        self.latest, self.next = self.next, Place(self.next.epoch + 1, 0)
        return self.latest


def cuts_by_count(num_items: int, batch_size: int, drop_last: bool, world_size: int) -> Cuts:
    """Full batches, then a tail that is spread evenly over the ranks."""
    per_step = batch_size * world_size
    full_steps, tail = divmod(num_items, per_step)
    if drop_last or tail == 0:
        return np.arange(full_steps * world_size + 1) * batch_size
    tail_batches = world_size
    if tail < world_size:  # the last full step lends it items
        if full_steps == 0 or batch_size == 1:
            raise _cannot_share(num_items, full_steps + 1, world_size)
        full_steps, tail, tail_batches = full_steps - 1, tail + per_step, 2 * world_size
    tail_cuts = full_steps * per_step + np.arange(tail_batches + 1) * tail // tail_batches
    return np.concatenate([np.arange(full_steps * world_size) * batch_size, tail_cuts])


def cuts_by_budget(limits: list[tuple[Array, int]], most_items: int, drop_last: bool, world_size: int) -> Cuts:
    """Each batch takes items until the next would pass a budget, which no single item does.

    `limits` pairs the items' sizes with their budget, for each way of measuring them.
    """
    num_items = len(limits[0][0])
    totals = [(np.concatenate([[0], sizes.cumsum()]), budget) for sizes, budget in limits]
    cuts = [0]
    while (start := cuts[-1]) < num_items:
        reach = min([int(total.searchsorted(total[start] + budget, "right")) for total, budget in totals]) - 1
        cuts.append(min(reach, start + most_items))
    if drop_last:
        last_is_full = len(cuts) == 1 or cuts[-1] - cuts[-2] == most_items
        last_is_full = last_is_full or any(total[-1] - total[cuts[-2]] == budget for total, budget in totals)
        return np.array(cuts[: (len(cuts) - 1 - (not last_is_full)) // world_size * world_size + 1])
    missing = -(len(cuts) - 1) % world_size
    if len(cuts) - 1 + missing > num_items:
        raise _cannot_share(num_items, (len(cuts) - 1 + missing) // world_size, world_size)
    longest_first = sorted((start - end, start, end) for start, end in pairwise(cuts))
    for _ in range(missing):
        _, start, end = heapq.heappop(longest_first)
        cuts.append(middle := (start + end) // 2)
        heapq.heappush(longest_first, (start - middle, start, middle))
        heapq.heappush(longest_first, (middle - end, middle, end))
    return np.sort(cuts)


def _cannot_share(num_items: int, steps: int, world_size: int) -> ValueError:
    return ValueError(
        f"{num_items} items cannot give each of {world_size} ranks {steps} batches with none empty; "
        "use fewer ranks, larger batches or drop_last=True"
    )
