"""Random walks: many walkers, all taking one step at a time."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.choice import choose_weighted
from gnnpipe.kernels.pick.draws import uniforms
from gnnpipe.kernels.pick.rules import Rule, pick_by_rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.numbering import number_nodes
from gnnpipe.kernels.rows.ragged import check_ids
from gnnpipe.kernels.sample.ranges import find_ranges
from gnnpipe.kernels.sample.view import View, gather_neighbors


def walk_from(
    view: View,
    seeds: Tensor,
    length: int,
    restart_prob: float,
    prob: Weights | None,
    generator: Generator | None,
) -> tuple[Tensor, Tensor]:
    """Each walk's nodes [n, length + 1] int64, and whether each of its steps followed an edge [n, length]."""
    check_ids(seeds, view.num_nodes, "seeds")
    nodes = seeds.new_empty([seeds.size(0), length + 1], dtype=torch.int64)
    moved = seeds.new_empty([seeds.size(0), length], dtype=torch.bool)
    size = 8176  # walkers that stay in the cache; at a power of two, a walk's nodes would evict each other
    for begin in range(0, seeds.size(0), size):
        run = seeds[begin : begin + size]
        trace, went = trace_walks(view, run, length, restart_prob, prob, generator)
        nodes[begin : begin + size].copy_(trace.t())
        moved[begin : begin + size].copy_(went.t())
    return nodes, moved


def trace_walks(
    view: View,
    seeds: Tensor,
    length: int,
    restart_prob: float,
    prob: Weights | None,
    generator: Generator | None,
) -> tuple[Tensor, Tensor]:
    """`walk_from` with a column per walk: nodes [length + 1, m] in the dtype of `indices`, and flags [length, m]."""
    indptr, indices = view.indptr, view.indices
    m, ends = seeds.size(0), indptr[1:]
    trace = indices.new_empty([length + 1, m])
    moved = indices.new_empty([length, m], dtype=torch.bool)
    places, flags = trace.unbind(0), moved.unbind(0)
    home = places[0].copy_(seeds)
    is_uniform = prob is None and view.exclusion is None and indices.size(0) > 0
    for first in range(0, length, 32):
        count = min(length - first, 32)
        degrees = indptr.new_zeros([count, m if is_uniform else 1])
        draws: list[Tensor] = list(uniforms(count, m, seeds.device, generator).unbind(0)) if is_uniform else []
        goes_on: list[Tensor] = []
        if restart_prob > 0:
            goes_on = list((uniforms(count, m, seeds.device, generator) >= restart_prob).unbind(0))
        for step, degree in enumerate(degrees.unbind(0)):
            here, there, went = places[first + step], places[first + step + 1], flags[first + step]
            if is_uniform:
                found = step_uniformly(view, ends, here, draws[step], degree, went)
            else:
                found = step_with_options(view, here, prob, generator, went)
            torch.where(went, found, here, out=there)
            if restart_prob > 0:
                torch.where(goes_on[step], there, home, out=there)
                went.bitwise_and_(goes_on[step])
        if int(degrees.min()) < 0:
            raise ValueError("the graph has broken pointers: they must never fall")
    check_ids(trace.view(-1), ends.size(0), "the graph's indices")
    return trace, moved


def step_uniformly(view: View, ends: Tensor, here: Tensor, draw: Tensor, degree: Tensor, went: Tensor) -> Tensor:
    """A random neighbour of each of `here`. Fills in `degree`, and `went` with whether there is one."""
    if not (here.is_cpu or view.is_checked):  # only the CPU's gathers check their indices
        check_ids(here, ends.size(0), "the graph's indices")
        find_ranges(view, here, None)
    start = view.indptr.index_select(0, here)
    went.copy_(torch.sub(ends.index_select(0, here), start, out=degree))
    # Multiplying by the flag sends a dead end to position 0, as its own may be past the last edge.
    return view.indices.index_select(0, start.add_(draw.mul_(degree).to(start.dtype)).mul_(went))


def step_with_options(
    view: View,
    here: Tensor,
    prob: Weights | None,
    generator: Generator | None,
    went: Tensor,
) -> Tensor:
    """`step_uniformly`, with weights or excluded edges."""
    exclusion = view.exclusion
    start, degree = find_ranges(view, here, None)
    if prob is not None and view.indices.size(0) > 0:
        chosen: tuple[Tensor, Tensor] | None = None
        row = torch.arange(here.size(0), device=here.device)
        if int(degree.sum()) > 65536 + 64 * here.size(0):  # walkers crowd on hubs, so read each row once
            nodes, row = number_nodes(here, row[:0], view.num_nodes, None)
            first, count = find_ranges(view, nodes, None)
            chosen = choose_weighted(nodes, first, count, row, prob, exclusion, generator)
        elif exclusion is None:
            chosen = choose_weighted(here, start, degree, row, prob, None, generator)
        if chosen is not None:
            went.copy_(chosen[1])
            return gather_neighbors(view, chosen[0])
    indptr, positions = pick_by_rule(here.long(), start, degree, Rule(1, True, False, prob), exclusion, generator)
    went.copy_(indptr.diff())
    return torch.constant_pad_nd(gather_neighbors(view, positions), [0, 1]).index_select(0, indptr[:-1])
