"""Random walks: many walkers, all taking one step at a time."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.choice import choose_weighted
from gnnpipe.kernels.pick.draws import uniforms
from gnnpipe.kernels.pick.exclusion import Exclusion, make_exclusion
from gnnpipe.kernels.rows.numbering import number_nodes
from gnnpipe.kernels.rows.ragged import check_ids
from gnnpipe.kernels.sample.neighbors import gather_neighbors, pick_in_ranges, ranges_of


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
    moved = seeds.new_empty([seeds.size(0), length], dtype=torch.bool)
    size = 8176  # walkers that stay in the cache; at a power of two, a walk's nodes would evict each other
    for begin in range(0, seeds.size(0), size):
        run = seeds[begin : begin + size]
        trace, went = trace_walks(indptr, indices, edge_ids, run, length, restart_prob, prob, exclusion, generator)
        nodes[begin : begin + size].copy_(trace.t())
        moved[begin : begin + size].copy_(went.t())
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
) -> tuple[Tensor, Tensor]:
    """`walk_from` with a column per walk: nodes [length + 1, m] in the dtype of `indices`, and flags [length, m]."""
    m, ends = seeds.size(0), indptr[1:]
    trace = indices.new_empty([length + 1, m])
    moved = indices.new_empty([length, m], dtype=torch.bool)
    places, flags = trace.unbind(0), moved.unbind(0)
    home = places[0].copy_(seeds)
    is_uniform = prob is None and exclusion is None and indices.size(0) > 0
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
                found = step_uniformly(indptr, ends, indices, here, draws[step], degree, went)
            else:
                found = step_with_options(indptr, indices, edge_ids, here, prob, exclusion, generator, went)
            torch.where(went, found, here, out=there)
            if restart_prob > 0:
                torch.where(goes_on[step], there, home, out=there)
                went.bitwise_and_(goes_on[step])
        if int(degrees.min()) < 0:
            raise ValueError("the graph has broken pointers: they must never fall")
    check_ids(trace.view(-1), ends.size(0), "the graph's indices")
    return trace, moved


def step_uniformly(
    starts: Tensor, ends: Tensor, indices: Tensor, here: Tensor, draw: Tensor, degree: Tensor, went: Tensor
) -> Tensor:
    """A random neighbour of each of `here`. Fills in `degree`, and `went` with whether there is one."""
    if not here.is_cpu:  # only the CPU's gathers check their indices
        check_ids(here, ends.size(0), "the graph's indices")
        ranges_of(starts, indices.size(0), here)
    start = starts.index_select(0, here)
    went.copy_(torch.sub(ends.index_select(0, here), start, out=degree))
    # Multiplying by the flag sends a dead end to position 0, as its own may be past the last edge.
    return indices.index_select(0, start.add_(draw.mul_(degree).to(start.dtype)).mul_(went))


def step_with_options(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    here: Tensor,
    prob: Tensor | None,
    exclusion: Exclusion | None,
    generator: Generator | None,
    went: Tensor,
) -> Tensor:
    """`step_uniformly`, with weights or excluded edges."""
    num_nodes, num_edges = indptr.size(0) - 1, indices.size(0)
    start, degree = ranges_of(indptr, num_edges, here)
    if prob is not None and num_edges > 0:
        chosen: tuple[Tensor, Tensor] | None = None
        row = torch.arange(here.size(0), device=here.device)
        if int(degree.sum()) > 65536 + 64 * here.size(0):  # walkers crowd on hubs, so read each row once
            nodes, row = number_nodes(here, row[:0], num_nodes, None)
            first, count = ranges_of(indptr, num_edges, nodes)
            chosen = choose_weighted(nodes, first, count, row, prob, edge_ids, exclusion, generator)
        elif exclusion is None:
            chosen = choose_weighted(here, start, degree, row, prob, edge_ids, None, generator)
        if chosen is not None:
            went.copy_(chosen[1])
            return gather_neighbors(indices, chosen[0], num_nodes)
    pick = pick_in_ranges(here.long(), start, degree, 1, True, prob, edge_ids, exclusion, generator)
    found = gather_neighbors(indices, pick.positions, num_nodes)
    went.copy_(pick.indptr.diff())
    return torch.constant_pad_nd(found, [0, 1]).index_select(0, pick.indptr[:-1])
