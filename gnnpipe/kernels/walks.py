"""Random walks: many walkers, all taking one step at a time."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.draws import uniforms
from gnnpipe.kernels.exclusion import Exclusion, make_exclusion
from gnnpipe.kernels.neighbors import check_ids, gather_neighbors, pick_in_ranges, ranges_of


def walk_from(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    seeds: Tensor,
    length: int,
    restart_prob: float,
    prob: Tensor | None,
    excluded_positions: Tensor | None,
    generator: Generator | None,
) -> tuple[Tensor, Tensor]:
    """Each walk's nodes [n, length + 1] int64, and whether each of its steps followed an edge [n, length]."""
    check_ids(seeds, indptr.size(0) - 1, "seeds")
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    nodes = seeds.new_empty([seeds.size(0), length + 1], dtype=torch.int64)
    moved = seeds.new_ones([seeds.size(0), length], dtype=torch.bool)
    for begin in range(0, seeds.size(0), 16384):  # so many walkers stay in the cache
        run = seeds[begin : begin + 16384]
        trace, followed = trace_walks(indptr, indices, edge_ids, run, length, restart_prob, prob, exclusion, generator)
        nodes[begin : begin + 16384].copy_(trace.t())
        if followed is not None:
            moved[begin : begin + 16384].copy_(followed.t())
    return nodes, moved


def trace_walks(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    seeds: Tensor,
    length: int,
    restart_prob: float,
    prob: Tensor | None,
    exclusion: Exclusion | None,
    generator: Generator | None,
) -> tuple[Tensor, Tensor | None]:
    """A column per walk: nodes [length + 1, m], and 1 for each step along an edge [length, m] (None: all of them)."""
    m = seeds.size(0)
    trace = indices.new_empty([length + 1, m])
    places = trace.unbind(0)
    home = places[0].copy_(seeds)
    ends = indptr[1:]
    followed: Tensor | None = None
    for first in range(0, length, 16):
        count = min(length - first, 16)
        draws: list[Tensor] = []
        if prob is None and exclusion is None and indices.size(0) > 0:
            draws = uniforms(count, m, seeds.device, generator).unbind(0)
        goes_on: list[Tensor] = []
        if restart_prob > 0:
            goes_on = uniforms(count, m, seeds.device, generator).add_(1 - restart_prob).to(home.dtype).unbind(0)
        for step in range(count):
            here, there = places[first + step], places[first + step + 1]
            if len(draws) > 0:
                went = step_uniformly(indptr, ends, indices, here, draws[step], there)
            else:
                went = step_by_pick(indptr, indices, edge_ids, here, prob, exclusion, generator, there)
            if len(goes_on) > 0:
                torch.addcmul(home, there.sub_(home), goes_on[step], out=there)
                went = goes_on[step] if went is None else went.mul_(goes_on[step])
            if went is not None:
                if followed is None:
                    followed = torch.ones_like(trace[1:], dtype=torch.uint8)
                followed[first + step].copy_(went)
    check_ids(trace.view(-1), ends.size(0), "the graph's indices")
    return trace, followed


def step_uniformly(
    starts: Tensor, ends: Tensor, indices: Tensor, here: Tensor, draw: Tensor, there: Tensor
) -> Tensor | None:
    """Writes a random neighbour to `there`. Returns 1 for each walker that has one, or None if all do."""
    if not here.is_cpu:  # only the CPU's gathers check their indices
        check_ids(here, ends.size(0), "the graph's indices")
        ranges_of(starts, indices.size(0), here)
    start = starts.index_select(0, here)
    degree = ends.index_select(0, here).sub_(start)
    position = start.add_(draw.mul_(degree).to(start.dtype))
    lowest = int(degree.min())
    if lowest > 0:
        torch.index_select(indices, 0, position, out=there)
        return None
    if lowest < 0:
        raise ValueError("the graph has broken pointers: they must never fall")
    went = degree.sign_()
    torch.addcmul(here, indices.index_select(0, position.mul_(went)).sub_(here), went, out=there)
    return went


def step_by_pick(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    here: Tensor,
    prob: Tensor | None,
    exclusion: Exclusion | None,
    generator: Generator | None,
    there: Tensor,
) -> Tensor | None:
    """`step_uniformly`, with weights or excluded edges."""
    start, degree = ranges_of(indptr, indices.size(0), here)
    pick = pick_in_ranges(here.long(), start, degree, 1, True, prob, edge_ids, exclusion, generator)
    found = gather_neighbors(indices, pick.positions, indptr.size(0) - 1)
    if found.size(0) == here.size(0):
        there.copy_(found)
        return None
    went = pick.indptr.diff()
    there.copy_(here).masked_scatter_(went > 0, found)
    return went
