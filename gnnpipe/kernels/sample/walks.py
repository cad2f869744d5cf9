"""Random walks: many walkers, all taking one step at a time."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.draws import uniforms
from gnnpipe.kernels.rows.ragged import check_ids
from gnnpipe.kernels.sample.steps import Bias, Leg, step_by_rank, step_by_rejection, step_by_rows, step_uniformly


class Course(NamedTuple):
    """How all walks of a call go."""

    legs: list[Leg]  # taken in turn, again and again
    is_typed: bool  # a walk cannot wait at a dead end, as its next node is of another type: it ends, at node 0
    restart_prob: float
    factors: list[float]  # those of a `Bias`, or none


# For each leg that has times, the positions that its steps took.
Taken = list[list[Tensor]]


def walk_from(
    course: Course, seeds: Tensor, groups: Tensor | None, length: int, generator: Generator | None
) -> tuple[Tensor, Tensor, Taken]:
    """Each walk's nodes [n, length + 1] int64, and whether each of its steps followed an edge [n, length]."""
    if seeds.is_cpu:  # elsewhere the caller has checked everything at once
        check_ids(seeds, course.legs[0].view.indptr.size(0) - 1, "seeds")
    nodes = seeds.new_empty([seeds.size(0), length + 1], dtype=torch.int64)
    moved = seeds.new_empty([seeds.size(0), length], dtype=torch.bool)
    taken = [[seeds[:0]] for _ in course.legs]
    # Walkers that stay in the cache. At a power of two, a walk's nodes would evict each other.
    size = 8176 if seeds.is_cpu else seeds.size(0) + 1
    for begin in range(0, seeds.size(0), size):
        own = None if groups is None else groups[begin : begin + size]
        trace, went = trace_walks(course, seeds[begin : begin + size], own, length, taken, generator)
        nodes[begin : begin + size].copy_(trace.t())
        moved[begin : begin + size].copy_(went.t())
    return nodes, moved, taken


def trace_walks(
    course: Course, seeds: Tensor, groups: Tensor | None, length: int, taken: Taken, generator: Generator | None
) -> tuple[Tensor, Tensor]:
    """`walk_from` with a column per walk: nodes [length + 1, m] in a narrow dtype, and flags [length, m]."""
    legs, restart_prob, m, view = course.legs, course.restart_prob, seeds.size(0), course.legs[0].view
    is_narrow = all([leg.view.indices.dtype == torch.int32 for leg in legs])
    trace = seeds.new_empty([length + 1, m], dtype=torch.int32 if is_narrow else torch.int64)
    moved = seeds.new_empty([length, m], dtype=torch.bool)
    places, flags = trace.unbind(0), moved.unbind(0)
    home = places[0].copy_(seeds)
    ends = [leg.view.indptr[1:] for leg in legs]
    is_even = [groups is None and leg.weights is None and leg.view.exclusion is None for leg in legs]
    for first in range(0, length, 32):
        count = min(length - first, 32)
        width = m if any(is_even) or not seeds.is_cpu else 1
        degrees, draws = trace.new_zeros([count, width]), uniforms(count, width, seeds.device, generator).unbind(0)
        goes_on: list[Tensor] = []
        if restart_prob > 0:
            goes_on = list((uniforms(count, m, seeds.device, generator) >= restart_prob).unbind(0))
        for i, degree in enumerate(degrees.unbind(0)):
            step = first + i
            here, there, went, turn = places[step], places[step + 1], flags[step], step % len(legs)
            leg, found = legs[turn], here
            bias: Bias | None = None
            if step > 0 and len(course.factors) > 0:
                bias = (places[step - 1], flags[step - 1], course.factors)
            if leg.view.indices.size(0) == 0:
                went.fill_(False)
            else:
                if bias is None and is_even[turn]:
                    positions = step_uniformly(leg.view, ends[turn], here, draws[i], degree, went)
                elif bias is None and not seeds.is_cpu:
                    positions = step_by_rank(leg, here, groups, draws[i], went)
                elif leg.tries > 0:
                    positions = step_by_rejection(leg, here, bias, generator, went)
                else:
                    positions = step_by_rows(leg, here, groups, bias, generator, went)
                found = leg.view.indices.index_select(0, positions)
                if groups is not None:
                    taken[turn].append(positions)
            if course.is_typed:
                torch.mul(found, went.bitwise_and_(flags[max(step - 1, 0)]), out=there)
            else:
                torch.where(went, found, here, out=there)
            if restart_prob > 0:
                torch.where(goes_on[i], there, home, out=there)
                went.bitwise_and_(goes_on[i])
        if not view.is_checked and int(degrees.min()) < 0:
            raise ValueError("the graph has broken pointers: they must never fall")
    if not view.is_checked:  # it is on the CPU, whose gathers have checked all but the last nodes
        check_ids(trace.view(-1), view.num_nodes, "the graph's indices")
    return trace, moved
