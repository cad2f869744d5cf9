"""Draws pairs of nodes that are free, each from a random stream of its own.

A negative is a function of its stream and of what is free, and of nothing else. So it is the same at any batch size
and on any rank, and no other pair, earlier or later, has a say in it.
"""

from collections.abc import Callable, Iterable
from typing import Literal

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import concatenate_ranges, row_of_entries
from gnnpipe.loading.links.pool import NodePool
from gnnpipe.loading.links.schema import Links

Corruption = Literal["dst", "src", "both"]

_SIDES = {"src": (0,), "dst": (1,), "both": (0, 1)}
_MAX_CANDIDATES = 2**20  # held at once
_ROUNDS = (1, 4, 16, 64, 256, 1024, 4096)  # tries per negative
_STEP = 0x9E3779B97F4A7C15 - 2**64  # from one number of a stream to the next, as in SplitMix64
_LISTED, _SECOND_CHANCE, _STREAM = 2**14, 2**15, 2**16  # places in a stream, after the tries, and its length
_FACTORS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85, 0x27BB2EE687B0B0FD)  # odd and unrelated


def streams_of(targets: Links, positions: Tensor, count: int, salt: int) -> Tensor:
    """[num_targets * count]: a stream for each negative, from its target and that one's place in the user's list."""
    keys = torch.full_like(positions, salt)
    for part, factor in zip((positions, *targets[:3]), _FACTORS, strict=True):
        if part is not None:
            keys.add_(part, alpha=factor)
    starts = torch.arange(0, count * _STREAM, _STREAM, device=keys.device)
    return _mixed(keys)[:, None].add(starts, alpha=_STEP).view(-1)


def _mixed(keys: Tensor) -> Tensor:
    """SplitMix64's finaliser, in place. The masks make torch's signed shifts unsigned."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)):
        keys.bitwise_xor_((keys >> shift).bitwise_and_((1 << (64 - shift)) - 1)).mul_(factor)
    return keys


def _uniform(streams: Tensor, places: Tensor) -> Tensor:
    """[streams * places] float64 in [0, 1), from the high bits, which are the best mixed."""
    bits = _mixed(streams[:, None].add(places, alpha=_STEP)).view(-1).bitwise_right_shift_(11)
    return bits.double().mul_(2.0**-53).add_(0.5)


class Drawer:
    """Independent draws between two node types, by the pools' weights, among the pairs that `are_free`."""

    def __init__(
        self,
        pools: tuple[NodePool, NodePool],
        first_nodes: tuple[int, int],
        are_free: Callable[[Links], Tensor],
        ties: bool,
    ) -> None:
        self.pools, self.first_nodes, self.are_free, self.ties = pools, first_nodes, are_free, ties

    def draw(self, wanted: Links, streams: Tensor, corrupt: Corruption) -> Tensor:
        """[2, num_wanted]: each link with new ends. Where its kept end has no free pair, both are drawn."""
        ends = self._draw(wanted, streams, _SIDES[corrupt], 0)
        stuck = (ends[0] < 0).nonzero().view(-1)
        if len(stuck) and corrupt != "both":
            ends[:, stuck] = self._draw(wanted.take(stuck), streams[stuck], _SIDES["both"], _SECOND_CHANCE)
            stuck = (ends[0] < 0).nonzero().view(-1)
        if len(stuck):
            pair = int(wanted.src[stuck[0]]) - self.first_nodes[0], int(wanted.dst[stuck[0]]) - self.first_nodes[1]
            raise ValueError(
                f"there is no negative for the pair {pair}: every pair that could be drawn is linked; pass your own "
                "negatives or negatives=0, or on a HeteroGraph name the relations that mirror each other in reverse"
            )
        return ends

    def _draw(self, wanted: Links, streams: Tensor, sides: tuple[int, ...], place: int) -> Tensor:
        """-1 where nothing is free. A row tries ever more often, until it is cheaper to list its choices."""
        reach = {side: self.pools[side].reach(streams, wanted.time, self.ties) for side in sides}
        size = reach[sides[0]] if len(sides) == 1 else reach[0] * reach[1]
        ends, waiting, listed = streams.new_full([2, len(streams)], -1), size.nonzero().view(-1), place + _LISTED
        for tries in _ROUNDS:
            for rows in waiting.split(_MAX_CANDIDATES // tries) if len(waiting) else ():
                owners = rows if tries == 1 else rows.repeat_interleave(tries)
                places = torch.arange(place, place + 2 * tries, 2, device=rows.device)
                nodes = {
                    side: self.pools[side].draw(_uniform(streams[rows], places + side), reach[side][owners])
                    for side in sides
                }
                tried = self._with_ends(wanted.take(owners), nodes)
                found, first = self._allowed(tried, sides).view(-1, tries).max(1)
                first += torch.arange(0, len(owners), tries, device=rows.device)
                ends[:, rows] = torch.stack([tried.src[first], tried.dst[first]]).where(found, -1)
            waiting, place = waiting[ends[0, waiting] < 0], place + 2 * tries
            if len(waiting) == 0:
                break
            if tries >= 16:
                is_small = size[waiting] <= min(16 * tries**2, 2**24)
                few, waiting = waiting[is_small], waiting[~is_small]
                if len(few):
                    uniform = _uniform(streams[few], few.new_full([1], listed))
                    ends[:, few] = self._draw_listed(wanted.take(few), uniform, {i: reach[i][few] for i in sides})
        return ends

    def _allowed(self, links: Links, sides: Iterable[int]) -> Tensor:
        allowed = self.are_free(links)
        for side in sides:
            if self.pools[side].nodes is not None:
                nodes = (links.src, links.dst)[side] - self.first_nodes[side]
                self.pools[side].rule_out_changed(allowed, nodes, links.time, self.ties)
        return allowed

    def _with_ends(self, links: Links, nodes: dict[int, Tensor]) -> Links:
        src, dst = (nodes[i] + self.first_nodes[i] if i in nodes else own for i, own in enumerate(links[:2]))
        return links._replace(src=src, dst=dst)

    def _draw_listed(self, wanted: Links, uniform: Tensor, reach: dict[int, Tensor]) -> Tensor:
        """Rows that have the same choices share one list of them."""
        kind = torch.zeros_like(wanted.src)
        for field, part in enumerate(wanted):
            if part is not None and field not in reach:
                kind = kind.mul(len(kind)).add_(part.unique(return_inverse=True)[1]).unique(return_inverse=True)[1]
        members = kind.argsort().split(kind.bincount().tolist())
        num_src, num_dst = (reach.get(side, torch.ones_like(kind)) for side in (0, 1))
        ends, step = kind.new_full([2, len(kind)], -1), max(_MAX_CANDIDATES // int((num_src * num_dst).max()), 1)
        for start in range(0, len(members), step):
            examples = torch.stack([rows[0] for rows in members[start : start + step]])
            ptr, choices = concatenate_ranges(torch.zeros_like(examples), (num_src * num_dst)[examples])
            owners = examples[row_of_entries(ptr, len(choices))]
            ranks = choices // num_dst[owners], choices % num_dst[owners]
            listed = self._with_ends(wanted.take(owners), {side: self.pools[side].at(ranks[side]) for side in reach})
            pieces = torch.arange(len(choices), device=ptr.device).split(_MAX_CANDIDATES)
            mass = torch.cat([self._allowed(listed.take(piece), reach) for piece in pieces]).double()
            for side in reach:
                if (weights := self.pools[side].weights) is not None:
                    mass *= weights[ranks[side]]
            for rows, first, own in zip(members[start:], ptr.tolist(), mass.split(ptr.diff().tolist()), strict=False):
                running = own.cumsum(0)
                if running[-1] > 0:
                    chosen = torch.searchsorted(running, (1 - uniform[rows]) * running[-1]) + first
                    ends[:, rows] = torch.stack([listed.src[chosen], listed.dst[chosen]])
        return ends
