"""One step of many walkers. Each kernel returns a position per walker, and fills in `went` with whether it has one."""

import math
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.choice import choose_weighted, weights_at
from gnnpipe.kernels.pick.draws import uniforms
from gnnpipe.kernels.pick.rules import Rule, every_edge, pick_by_rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.numbering import number_nodes
from gnnpipe.kernels.rows.ragged import concatenate_ranges, count_below, ramps, row_of_entries, row_slices
from gnnpipe.kernels.rows.tiles import slot_numbers
from gnnpipe.kernels.sample.ranges import find_ranges
from gnnpipe.kernels.sample.view import View, gather_neighbors


class Leg(NamedTuple):
    """The edges that a step may take: a graph's, or one relation's."""

    view: View
    weights: Weights | None
    tries: int  # edges to propose before a row is read in full
    top: float  # with tries, no weight is greater
    running: Tensor | None  # off the CPU: the weights' `running_shares`, or how many others precede each excluded edge


# For node2vec: the node that each walker came from; whether it came by an edge; and the factors for a step back there,
# to a neighbour of that node, and elsewhere, of which the greatest is 1.
Bias = tuple[Tensor, Tensor, list[float]]


def step_uniformly(view: View, ends: Tensor, here: Tensor, draw: Tensor, degree: Tensor, went: Tensor) -> Tensor:
    """`ends` is `indptr[1:]`. Fills in `degree`, and uses up the uniform `draw`."""
    start = view.indptr.index_select(0, here)
    went.copy_(torch.sub(ends.index_select(0, here), start, out=degree))
    # Multiplying by the flag sends a dead end to position 0, as its own may be past the last edge.
    return start.add_(draw.mul_(degree).to(start.dtype)).mul_(went)


def step_by_rank(leg: Leg, here: Tensor, groups: Tensor | None, draw: Tensor, went: Tensor) -> Tensor:
    """Reads no value back. An edge owns as many ranks as its share of weight, or else one; none if it is excluded."""
    view, running, exclusion = leg.view, leg.running, leg.view.exclusion
    if groups is None:
        bounds = view.indptr.unfold(0, 2, 1).index_select(0, here)
    else:
        start, degree = find_ranges(view, here, groups)
        bounds = torch.stack([start, start + degree], 1)
    if running is not None and leg.weights is not None:
        bounds = running.index_select(0, bounds.view(-1)).view(-1, 2)
    elif exclusion is not None:
        bounds = bounds - torch.searchsorted(exclusion.positions, bounds)
    size = bounds[:, 1] - bounds[:, 0]
    rank = draw.mul_(size).long().add_(bounds[:, 0])
    if running is not None:
        passed = torch.searchsorted(running, rank, right=True)
        rank = rank.add_(passed) if leg.weights is None else passed.sub_(1)
    return rank.mul_(went.copy_(size))


def step_by_rejection(leg: Leg, here: Tensor, bias: Bias | None, generator: Generator | None, went: Tensor) -> Tensor:
    """Proposes edges evenly, and accepts each by its weight. Only walkers that accept none read their rows.

    Either way a step has the exact chances, so it has them whichever way it was found.
    """
    start, degree = find_ranges(leg.view, here, None)
    start.mul_(went.copy_(degree))
    if bias is not None and leg.weights is None and 2 * min(bias[2]) >= bias[2][2]:  # or most tries would be wasted
        return step_in_one_round(leg, start, degree, bias, generator)
    positions = propose(leg, start, degree, leg.tries, bias, generator)
    waiting = (positions < 0).logical_and_(went).nonzero().view(-1)
    for _ in range(3):
        # The fewer are left, the more tries they get. Under a bias each would have two rows to read.
        tries = min((4096 + here.size(0) * leg.tries // 2) // max(waiting.size(0), 1), 1024)
        if waiting.size(0) > 0 and tries >= (2 * leg.tries if bias is None else 1):
            first, count = start.index_select(0, waiting), degree.index_select(0, waiting)
            found = propose(leg, first, count, tries, bias_of(bias, waiting), generator)
            positions.scatter_(0, waiting, found)
            waiting = waiting.masked_select(found < 0)
    if waiting.size(0) > 0:
        has_edge = went.new_empty([waiting.size(0)])
        found = step_by_rows(leg, here.index_select(0, waiting), None, bias_of(bias, waiting), generator, has_edge)
        positions.scatter_(0, waiting, found.long())
        went.scatter_(0, waiting, has_edge)
    return positions.clamp_min_(0)


def step_in_one_round(leg: Leg, start: Tensor, degree: Tensor, bias: Bias, generator: Generator | None) -> Tensor:
    """Any edge clears a bar below the least factor. So draw how many tries come before the first with such a bar,
    and make those at once, with bars above it. A walker that accepts none of them takes any edge."""
    least, luck = min(bias[2]), uniforms(1, 2 * start.size(0), start.device, generator).view(2, -1)
    positions = luck[0].mul_(degree).long().add_(start)
    walkers = torch.repeat_interleave(luck[1].neg_().log1p_().div_(math.log1p(-least)).long().mul_(bias[1]))
    excess = bias_of((bias[0], bias[1], [(factor - least) / (1 - least) for factor in bias[2]]), walkers)
    found = propose(leg, start.index_select(0, walkers), degree.index_select(0, walkers), 1, excess, generator)
    accepted = (found >= 0).nonzero().view(-1)
    return positions.scatter_(0, walkers.index_select(0, accepted), found.index_select(0, accepted))


def bias_of(bias: Bias | None, walkers: Tensor) -> Bias | None:
    if bias is None:
        return None
    return bias[0].index_select(0, walkers), bias[1].index_select(0, walkers), bias[2]


def propose(
    leg: Leg, start: Tensor, degree: Tensor, tries: int, bias: Bias | None, generator: Generator | None
) -> Tensor:
    """[m] int64: the position that each walker's last successful try accepted, or -1."""
    weights, m = leg.weights, start.size(0)
    # The whole part of a draw names the edge, and its fraction is the bar that the edge's weight must clear.
    draw = uniforms(tries, m, start.device, generator).mul_(degree.double())
    positions = draw.long().add_(start.long())
    bar = draw.frac_()
    if weights is not None:
        bar.mul_(leg.top).div_(weights_at(weights, positions.view(-1)).view(tries, m).double())
    if bias is None:
        accepted = bar.lt_(1)
    else:
        accepted = clears_bias(leg.view, bar, gather_neighbors(leg.view, positions.view(-1)).view(tries, m), bias)
    turns = torch.arange(1, (tries << 48) + 1, 1 << 48, device=start.device).unsqueeze(1)
    return positions.add_(turns).mul_(accepted.long()).amax(0).bitwise_and_((1 << 48) - 1).sub_(1)


def clears_bias(view: View, bar: Tensor, found: Tensor, bias: Bias) -> Tensor:
    """[tries, m]: whether the factor of each step to `found` is above its `bar`; right from the last True on."""
    before, has_before, factors = bias
    factor = torch.where(found == before, bar.new_full([1], factors[0]), bar.new_full([1], factors[2]))
    if factors[1] != factors[2]:  # look for an edge only where it would change the outcome
        matters = (bar < factors[1]).bitwise_xor_(bar < factors[2]).logical_and_(found != before)
        if bar.size(0) > 1:  # only the last success counts
            slots = slot_numbers(bar.size(0), found)
            matters.logical_and_(slots >= ((bar < factor).logical_and_(~matters) * slots).amax(0))
        unsure = matters.view(-1).nonzero().view(-1)
        rows, wanted = before.repeat(bar.size(0)).index_select(0, unsure), found.view(-1).index_select(0, unsure)
        factor.view(-1).index_fill_(0, unsure.index_select(0, rows_that_hold(view, rows, wanted)), factors[1])
    return bar < factor.masked_fill_(~has_before, 1.0)


def rows_that_hold(view: View, rows: Tensor, wanted: Tensor) -> Tensor:
    """Each `i` for which the sorted row `rows[i]` has an edge from `wanted[i]`."""
    start, degree = row_slices(view.indptr, rows)
    if int(degree.sum()) < 32768:  # reading them whole takes fewer calls than a search
        indptr, positions = concatenate_ranges(start, degree)
        hits = view.indices.index_select(0, positions).eq_(ramps(wanted, 0, indptr, positions.size(0))).nonzero()
        return torch.searchsorted(indptr[1:], hits.view(-1), right=True)
    place = count_below(view.indices, start, (degree - 1).clamp_min_(0), wanted).add_(start)
    return (view.indices.index_select(0, place.mul_(degree.sign())) == wanted).nonzero().view(-1)


def step_by_rows(
    leg: Leg, here: Tensor, groups: Tensor | None, bias: Bias | None, generator: Generator | None, went: Tensor
) -> Tensor:
    """With any options. Under weights or a bias, it reads all of each walker's row."""
    view, prob, exclusion = leg.view, leg.weights, leg.view.exclusion
    if bias is not None:
        return step_with_bias(leg, here, groups, bias, generator, went)
    start, degree = find_ranges(view, here, groups)
    if prob is not None:
        chosen: tuple[Tensor, Tensor] | None = None
        row = torch.arange(here.size(0), device=here.device)
        if groups is None and int(degree.sum()) > 65536 + 64 * here.size(0):  # walkers crowd on hubs: read each once
            nodes, row = number_nodes(here, row[:0], view.indptr.size(0), None)
            first, count = find_ranges(view, nodes, None)
            chosen = choose_weighted(nodes, first, count, row, prob, exclusion, generator)
        elif exclusion is None:
            chosen = choose_weighted(here, start, degree, row, prob, None, generator)
        if chosen is not None:
            went.copy_(chosen[1])
            return chosen[0]
    indptr, positions = pick_by_rule(here.long(), start, degree, Rule(1, True, False, prob), exclusion, generator)
    went.copy_(indptr.diff())
    return torch.constant_pad_nd(positions, [0, 1]).index_select(0, indptr[:-1])


def step_with_bias(
    leg: Leg, here: Tensor, groups: Tensor | None, bias: Bias, generator: Generator | None, went: Tensor
) -> Tensor:
    """Lists the edges of both nodes, so that one which is excluded or in the future makes no neighbour."""
    view, prob, factors = leg.view, leg.weights, bias[2]
    work = find_ranges(view, here, groups)[1].long() + find_ranges(view, bias[0], groups)[1]
    counts = torch.bincount(work.cumsum(0) >> 18)  # of the walkers in each piece that fits the cache
    sizes: list[int] = counts.masked_select(counts > 0).tolist()
    steps = torch.zeros_like(work)
    for walkers in torch.arange(here.size(0), device=here.device).split(sizes):
        own, before = None if groups is None else groups.index_select(0, walkers), bias[0].index_select(0, walkers)
        indptr, positions, walker, found = list_steps(view, here.index_select(0, walkers), own)
        _, _, their_walker, theirs = list_steps(view, before, own)
        near = torch.add(theirs, their_walker, alpha=view.num_nodes)
        place = number_nodes(torch.add(found, walker, alpha=view.num_nodes), near, 1 << 62, None)[1]
        weights = torch.full_like(found, factors[2], dtype=torch.float64).masked_fill_(place < near.size(0), factors[1])
        weights.masked_fill_(found == before.index_select(0, walker), factors[0])
        weights.masked_fill_(~bias[1].index_select(0, walkers).index_select(0, walker), 1.0)
        if prob is not None:
            weights.mul_(weights_at(prob, positions))
        rule = Rule(1, True, False, Weights(weights, None, 0))
        ptr, chosen = pick_by_rule(walkers, indptr[:-1], indptr.diff(), rule, None, generator)
        went.scatter_(0, walkers, ptr.diff() > 0)
        steps.scatter_(0, walkers.masked_select(ptr.diff() > 0), positions.index_select(0, chosen).long())
    return steps


def list_steps(view: View, nodes: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Pointers to the edges that each of `nodes` may take; and their positions, rows and other ends."""
    start, degree = find_ranges(view, nodes, groups)
    indptr, positions = pick_by_rule(nodes.long(), start, degree, every_edge(), view.exclusion, None)
    return indptr, positions, row_of_entries(indptr, positions.size(0)), gather_neighbors(view, positions).long()
