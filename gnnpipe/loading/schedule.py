"""Where an epoch's items are cut into batches. Batch `i` goes to rank `i % world_size`."""

import heapq
from itertools import pairwise
from typing import Any

import numpy as np

Cuts = np.ndarray[Any, Any]  # [num_batches + 1], ascending from 0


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


def cuts_by_budget(sizes: np.ndarray[Any, Any], budget: int, most_items: int, drop_last: bool, world_size: int) -> Cuts:
    """Each batch takes items until the next would pass the budget, which no single item does."""
    total = np.concatenate([[0], sizes.cumsum()])
    cuts = [0]
    while cuts[-1] < len(sizes):
        reach = int(total.searchsorted(total[cuts[-1]] + budget, "right")) - 1
        cuts.append(min(reach, cuts[-1] + most_items))
    if drop_last:
        last_is_full = len(cuts) == 1 or total[-1] - total[cuts[-2]] == budget or cuts[-1] - cuts[-2] == most_items
        return np.array(cuts[: (len(cuts) - 1 - (not last_is_full)) // world_size * world_size + 1])
    missing = -(len(cuts) - 1) % world_size
    if len(cuts) - 1 + missing > len(sizes):
        raise _cannot_share(len(sizes), (len(cuts) - 1 + missing) // world_size, world_size)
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
