"""PinSAGE: a node's neighbours are the nodes that short walks from it visit most."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.draws import uniforms
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.rows.ragged import bit_length, pointers, ramps
from gnnpipe.kernels.rows.sorting import sort_columns
from gnnpipe.kernels.rows.tiles import slot_numbers
from gnnpipe.kernels.sample.layers import Found, Run, run_generator
from gnnpipe.kernels.sample.view import View
from gnnpipe.kernels.sample.walks import Course, Taken, trace_walks


def take_most_visited(
    course: Course,
    num_walks: int,
    length: int,
    stride: int,
    stop_prob: float,
    view: View,
    run: Run,
    rule: Rule,
    generator: Generator | None,
) -> tuple[Found, Taken]:
    """`take_run`, with a visit count in place of each position. The fanout is from 0 to `num_walks * length`."""
    rows, groups, generator = run[0], run[1], run_generator(run[0], run[3], generator)
    sizes, nodes, counts = [rows[:0]], [view.indices[:0]], [view.indices[:0]]
    taken = [[rows[:0]] for _ in course.legs]
    step = max(min(262144 // (num_walks * length), 16384) if rows.is_cpu else 67108864 // (num_walks * length), 1)
    for begin in range(0, rows.size(0), step):
        walkers = rows[begin : begin + step].repeat(num_walks)
        own = None if groups is None else groups[begin : begin + step].repeat(num_walks)
        trace, moved = trace_walks(course, walkers, own, length * stride, taken, generator)
        visits = list_visits(trace, moved, stride, stop_prob, generator).view(length * num_walks, -1)
        size, node, count = most_visited(visits, rule.fanout, generator)
        sizes.append(size)
        nodes.append(node)
        counts.append(count)
    kept, found = torch.cat(sizes), torch.cat(nodes)
    if groups is not None:
        found = ramps(groups * (1 << view.node_bits), 0, pointers(kept), found.size(0)).add_(found)
    return (pointers(kept), torch.cat(counts), found, kept), taken


def list_visits(trace: Tensor, moved: Tensor, stride: int, stop_prob: float, generator: Generator | None) -> Tensor:
    """[visits, m]: every `stride`-th node of each walk, plus one; 0 once the walk has stopped or is stuck."""
    visits = trace[stride::stride] + 1
    visits.mul_(moved[stride - 1 :: stride])
    if stop_prob > 0 and visits.size(0) > 1:
        # One number settles a walk's length: it is below the chance to get as far as each visit that is made.
        luck = torch.rand([visits.size(1)], generator=generator, dtype=torch.float64, device=visits.device)
        chance = torch.pow(1 - stop_prob, slot_numbers(visits.size(0), luck)[1:])
        visits[1:].mul_((chance - luck).ceil_().to(visits.dtype))
    return visits


def most_visited(visits: Tensor, fanout: int, generator: Generator | None) -> tuple[Tensor, Tensor, Tensor]:
    """From a column of visits per row: how many nodes each row keeps, then those nodes and their counts."""
    width, m = visits.size(0), visits.size(1)
    sort_columns(visits)
    count = run_lengths(visits).mul_(visits.sign())
    # The fraction breaks ties, so that no id is favoured.
    score = uniforms(width, m, visits.device, generator).mul_(0.5).add_(count)
    slots = score.t().topk(fanout, 1, True, False)[1]  # [m, fanout]
    count = count.t().gather(1, slots)
    kept = count.view(-1).nonzero().view(-1)
    nodes = visits.t().gather(1, slots).view(-1).index_select(0, kept).sub_(1)
    return count.sign().sum(1), nodes, count.view(-1).index_select(0, kept)


def run_lengths(values: Tensor) -> Tensor:
    """For sorted columns: at the last of each run of equal values, its length; elsewhere 0."""
    width = values.size(0)
    is_last = torch.ones_like(values)
    torch.ne(values[:-1], values[1:], out=is_last[:-1])
    end = is_last * (slot_numbers(width, values) + 1)
    latest_end = torch.constant_pad_nd(end, [0, 0, 1, -1])
    for bit in range(bit_length(width - 1)):  # a running maximum, by doubling
        reach = 1 << bit
        latest_end[reach:] = torch.maximum(latest_end[reach:], latest_end[:-reach])
    return end.sub_(latest_end).mul_(is_last)
