"""Picks that branch on the options, never on a tensor's values: for devices and for `torch.export`. None is compiled.

Asking a device for a size stalls it, so there a pick is *padded*: it has `room` for as many entries as there could be,
and those past its last pointer mean nothing. Without padding, nothing here branches on a size either.
"""

from typing import NamedTuple, Protocol

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.draws import lehmer_draw
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.ragged import bit_length, ids_at, pointers

_WIDEST_PADDING = 64  # past this fanout, a slot for every draw could take far more memory than the sample

# All int64: pointers [n + 1], and each entry's row and value.
Entries = tuple[Tensor, Tensor, Tensor]


class Offer(NamedTuple):
    """What rows may pick from. An edge's *rank* is its position less the excluded positions before it."""

    start: Tensor  # [n] each row's first rank
    degree: Tensor  # [n]
    indices: Tensor  # the graph's
    skips: Tensor | None  # for each excluded position, the rank that follows it
    generator: Generator | None
    pads: bool
    faults: list[Tensor]  # [1] booleans, which the layer reads along with its sizes; true refuses the call

    def positions(self, ranks: Tensor) -> Tensor:
        return ranks if self.skips is None else ranks + torch.searchsorted(self.skips, ranks, right=True)

    def room(self, fanout: int) -> int | None:
        if not self.pads or not 0 <= fanout <= _WIDEST_PADDING or self.indices.size(0) == 0:
            return None
        return self.start.size(0) * fanout

    def uniform(self, *shape: int) -> Tensor:
        if self.generator is None:  # the only form that torch.export traces
            return torch.rand(shape, dtype=torch.float64, device=self.start.device)
        return torch.rand(shape, dtype=torch.float64, device=self.start.device, generator=self.generator)


class StraightPick(Protocol):
    def __call__(self, offer: Offer, rule: Rule, /) -> Entries:
        """The ranks that each row takes."""


def pick_straight(offer: Offer, rule: Rule) -> Entries:
    """`pick_by_rule`, with the same distribution but other draws."""
    start, degree, k = offer.start, offer.degree, rule.fanout
    if rule.weights is not None and k != 0:
        return pick_weighted(offer, rule, rule.weights)
    if k < 0 or (k >= offer.indices.size(0) and not rule.replace):
        return ranges(start, degree)
    count, room = degree.sign().mul_(k) if rule.replace else degree.clamp_max(k), offer.room(k)
    if rule.recent or k == 0:
        return ranges(start + degree - count, count, room)
    if room is not None:
        indptr, row, slot = ranges(None, count, room)
        tile = draw_offsets(offer, degree, count, rule).view(-1)
        return indptr, row, tile[slot.add_(row, alpha=k).clamp_max_(room - 1)].add_(start[row])
    # Take the front of every row, then overwrite the rows that had a choice.
    indptr, row, ranks = ranges(start, count)
    drawn = places_of(degree > (0 if rule.replace else k))
    tile = draw_offsets(offer, degree[drawn], count[drawn], rule).t() + start[drawn]
    places = indptr[drawn] + torch.arange(k, device=degree.device).unsqueeze(1)
    return indptr, row, ranks.scatter_(0, places.flatten(), tile.long().flatten())


def draw_offsets(offer: Offer, degree: Tensor, count: Tensor, rule: Rule) -> Tensor:
    """[m, fanout]: the first `count` of each line are its draws."""
    m, k = degree.size(0), rule.fanout
    if rule.replace:
        return offer.uniform(m, k).mul_(degree.unsqueeze(1)).long()
    if not offer.pads and k <= 24:  # faster on the CPU, but it takes a few operations for each slot
        return lehmer_draw(degree, offer.uniform(k, m), offer.indices.size(0)).t()
    return urn_draw(degree - count, offer.uniform(m, k))


def urn_draw(spare: Tensor, uniform: Tensor) -> Tensor:
    """[m, k] ascending offsets below `spare + k`, every subset equally likely.

    Less their slot numbers, they are a multiset of the values 0 to `spare`, and Polya's urn makes all multisets equally
    likely: slot j draws one of those values, or a copy of one of the j slots before. Pointer doubling follows copies.
    """
    k = uniform.size(1)
    numbers = torch.arange(k + 1, device=spare.device)
    slot = numbers[:-1]
    draw = uniform.mul_(spare.unsqueeze(1) + numbers[1:]).long()
    link = draw.minimum(slot)
    for _ in range(bit_length(max(k - 2, 0))):
        link = link.gather(1, link)
    return draw.sub_(slot).gather(1, link).sort(1)[0].add_(slot)


def pick_weighted(offer: Offer, rule: Rule, source: Weights) -> Entries:
    """Each edge arrives after an exponential wait, with its weight as the rate. The first arrivals win."""
    candidates = bounds, _, ranks = ranges(offer.start, offer.degree)
    weights = source.prob.index_select(0, ids_at(source.edge_ids, offer.positions(ranks)) - source.first_id).double()
    valid = weights.nan_to_num(0.0, 0.0, 0.0).clamp_min_(0)
    offer.faults.append((valid != weights).any(0, keepdim=True))
    if rule.replace and rule.fanout > 0:
        return draw_by_running_sum(offer, candidates, valid, rule.fanout)
    count = lengths(pointers(valid > 0)[bounds])
    if rule.fanout < 0:
        return take_lowest(offer, candidates, (valid == 0).long(), count, -1)
    log_wait = offer.uniform(ranks.size(0)).neg_().log1p_().neg_().log_().sub_(valid.log())
    # In fixed point, the logarithm of any float64 fits an int32.
    keys = log_wait.nan_to_num_(1023.0, 1023.0, -1023.0).mul_(2**21).long()
    return take_lowest(offer, candidates, keys, count, rule.fanout)


def draw_by_running_sum(offer: Offer, candidates: Entries, weights: Tensor, k: int) -> Entries:
    """One running sum serves all rows. It is in integers, so no row drowns the next, and every device adds alike."""
    bounds, owner, ranks = candidates
    largest = weights.new_zeros([bounds.size(0)]).scatter_reduce_(0, owner, weights, "amax")
    scale = torch.full_like(bounds[-1], 2**62) // (bounds[-1] + 1)  # a slice would make torch 2.7 bound the seeds
    running = pointers((weights / largest[owner]).nan_to_num_(0.0).mul_(scale).long())
    low, mass = running[bounds], lengths(running[bounds])
    room = offer.room(k) if offer.pads and ranks.size(0) > 0 else None
    indptr, row, _ = ranges(None, mass.sign() * k, room)
    target = offer.uniform(row.size(0)).mul_(mass[row]).long().minimum(mass[row] - 1).add_(low[row])
    return indptr, row, ranks[torch.searchsorted(running, target, right=True).sub_(1).clamp_min_(0)]


class Labor:
    """LABOR's pick, under the keys of one layer."""

    def __init__(self, device: torch.device, generator: Generator | None) -> None:
        self.salts = torch.empty(3, dtype=torch.int64, device=device).random_(generator=generator).bitwise_or_(1)

    def __call__(self, offer: Offer, rule: Rule) -> Entries:
        if rule.fanout <= 0:
            return pick_straight(offer, rule)
        bounds, owner, ranks = ranges(offer.start, offer.degree)
        nodes = offer.indices[offer.positions(ranks)].long()
        # Parallel edges with one key would win or lose together, so all but the first get a key of their own.
        pairs, order = nodes.add(owner, alpha=2**33).sort(stable=True)
        nodes, ranks = nodes[order], ranks[order]
        nodes[1:] = torch.where(pairs[1:] == pairs[:-1], ~ranks[1:], nodes[1:])
        keys = nodes.mul_(self.salts[0]).add_(self.salts[1])
        for salt, shift in ((self.salts[2], 32), (self.salts[0], 29)):
            keys.bitwise_xor_(keys >> shift).mul_(salt)
        return take_lowest(offer, (bounds, owner, ranks), keys.bitwise_right_shift_(32), offer.degree, rule.fanout)


def take_lowest(offer: Offer, candidates: Entries, keys: Tensor, count: Tensor, fanout: int) -> Entries:
    """Up to `fanout` of each row's `count` lowest. The int64 `keys` fit an int32, so one sort orders every row."""
    bounds, owner, ranks = candidates
    order = keys.add_(owner, alpha=2**32).argsort(stable=True)
    room = ranks.size(0) if offer.pads else None
    if 0 <= fanout < offer.indices.size(0):
        count, room = count.clamp_max(fanout), None if room is None else min(room, count.size(0) * fanout)
    indptr, row, places = ranges(bounds[:-1], count, room)
    return indptr, row, ranks[order[places if room is None else places.clamp_max_(ranks.size(0) - 1)]]


def ranges(start: Tensor | None, count: Tensor, room: int | None = None) -> Entries:
    """`count[i]` values from `start[i]` on, or from 0. Without `room`, it waits to learn how many those are."""
    indptr = pointers(count)
    if room is None:
        row = torch.repeat_interleave(count.long())
        entries = torch.arange(row.size(0), device=count.device)
    else:
        entries = torch.arange(room, device=count.device)
        row = torch.searchsorted(indptr[1:-1], entries, right=True)
    return indptr, row, entries.sub_((indptr if start is None else indptr[:-1] - start).index_select(0, row))


def lengths(indptr: Tensor) -> Tensor:
    """`diff`, which asks whether its input is empty."""
    return indptr[1:] - indptr[:-1]


def places_of(mask: Tensor) -> Tensor:
    return mask.nonzero().select(1, 0)
