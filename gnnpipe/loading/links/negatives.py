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
_ROUNDS = (4, 16, 64, 256, 1024, 4096)  # tries per negative, after the first
_STEP = 0x9E3779B97F4A7C15 - 2**64  # from one number of a stream to the next, as in SplitMix64
_LISTED, _SECOND_CHANCE, _STREAM = 2**14, 2**15, 2**16  # places in a stream, after the tries, and its length
_FACTORS = (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x369DEA0F31A53F85, 0x27BB2EE687B0B0FD)  # odd and unrelated


def streams_of(targets: Links, positions: Tensor, count: int, salt: int) -> Tensor:
    """[num_targets * count]: a stream for each negative, from its target and that one's place in the user's list."""
    keys = torch.full_like(positions, salt)
    for part, factor in zip((positions, *targets[:3]), _FACTORS, strict=True):
        if part is not None:
            keys.add_(part, alpha=factor)
    keys = _mixed(keys)
    return keys if count == 1 else _advanced(keys, torch.arange(0, count * _STREAM, _STREAM, device=keys.device))


def _advanced(streams: Tensor, places: Tensor) -> Tensor:
    """[streams * places]: each stream from each of the places on."""
    return streams[:, None].add(places, alpha=_STEP).view(-1)


def _mixed(keys: Tensor) -> Tensor:
    """SplitMix64's finaliser, in place. The masks make torch's signed shifts unsigned."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64)):
        keys.bitwise_xor_((keys >> shift).bitwise_and_((1 << (64 - shift)) - 1)).mul_(factor)
    return keys


def _uniform(streams: Tensor, place: int) -> Tensor:
    """Each stream's number at `place`: float64 in [0, 1), from the high bits, which are the best mixed."""
    bits = _mixed(streams + ((place * _STEP + 2**63) % 2**64 - 2**63)).bitwise_right_shift_(11)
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
        ends, listed = self._try(wanted, streams, reach, place, 1), place + _LISTED
        waiting = (ends[0] < 0).nonzero().view(-1)
        for tries in _ROUNDS:
            if waiting.shape[0] == 0:
                break
            place += 2 * tries // 4
            for rows in waiting.split(_MAX_CANDIDATES // tries):
                own = {side: reach[side].index_select(0, rows) for side in sides}
                ends[:, rows] = self._try(wanted.take(rows), streams.index_select(0, rows), own, place, tries)
            waiting = waiting[ends[0, waiting] < 0]
            if tries >= 16 and waiting.shape[0]:
                size = torch.stack([reach[side][waiting] for side in sides]).prod(0)
                is_small = size <= min(16 * tries**2, 2**24)
                few, waiting = waiting[is_small & (size > 0)], waiting[~is_small]
                if len(few):
                    uniform = _uniform(streams[few], listed)
                    ends[:, few] = self._draw_listed(wanted.take(few), uniform, {i: reach[i][few] for i in sides})
        return ends

    def _try(self, wanted: Links, streams: Tensor, reach: dict[int, Tensor], place: int, tries: int) -> Tensor:
        """[2, num_wanted]: for each, the first of `tries` draws that is allowed, or else -1."""
        if tries > 1:
            owners = torch.arange(len(streams), device=streams.device).repeat_interleave(tries)
            places = torch.arange(0, 2 * tries, 2, device=streams.device)
            own = {side: counts.index_select(0, owners) for side, counts in reach.items()}
            ends = self._try(wanted.take(owners), _advanced(streams, places), own, place, 1).view(2, -1, tries)
            return ends.gather(2, (ends[:1] >= 0).max(2, keepdim=True).indices.expand(2, -1, 1)).squeeze(2)
        nodes = {side: self.pools[side].draw(_uniform(streams, place + side), own) for side, own in reach.items()}
        tried = self._with_ends(wanted, nodes)
        return torch.stack([tried.src, tried.dst]).where(self._allowed(tried, reach), -1)

    def _allowed(self, links: Links, sides: Iterable[int]) -> Tensor:
        allowed = self.are_free(links)
        for side in sides:
            if self.pools[side].nodes is not None:
                nodes = (links.src, links.dst)[side] - self.first_nodes[side]
                self.pools[side].rule_out_changed(allowed, nodes, links.time, self.ties)
        return allowed

    def _with_ends(self, links: Links, nodes: dict[int, Tensor]) -> Links:
        src, dst = (nodes[i].add(self.first_nodes[i]) if i in nodes else own for i, own in enumerate(links[:2]))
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
