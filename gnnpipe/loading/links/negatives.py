"""Draws pairs of nodes that are not linked."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.rows.ragged import concatenate_ranges, pointers, row_of_entries
from gnnpipe.loading.links.lookup import EdgeLookup, Links

CORRUPTIONS = ("dst", "src", "both")

_MAX_TRIES = 2**21  # candidates held at once


class Nodes:
    """The nodes of one type that a negative may use: with times, those that a link's cutoff lets it see."""

    def __init__(self, count: int, time: Tensor | None = None, ties: bool = False) -> None:
        self.count, self.ties = count, ties
        self.by_time = None if time is None else time.sort(stable=True)

    def available(self, links: Links) -> Tensor:
        """[num_links]: how many each link can choose from."""
        if self.by_time is None or links.time is None:
            return torch.full_like(links.src, self.count)
        return torch.searchsorted(self.by_time[0], links.time.contiguous(), right=self.ties)

    def at(self, ranks: Tensor) -> Tensor:
        return ranks if self.by_time is None else self.by_time[1][ranks]


class Negatives:
    """Uniform, independent draws among the non-edges that keep one end of a positive, or among all.

    No negative is a self loop, an edge of the graph or one of the `known` links. Nor is it the reverse
    of a known link that the graph lacks, as the graph cannot tell that such a link goes one way only.
    Edges and links with a time count from that time on.
    """

    def __init__(self, lookup: EdgeLookup, known: Links, sources: Nodes, destinations: Nodes) -> None:
        self.lookup, self.sources, self.destinations = lookup, sources, destinations
        if sources.count * destinations.count * max(len(lookup.relations), 1) >= 2**62:
            raise ValueError("negatives can be drawn among fewer than 2**62 pairs only; pass your own as negatives")
        keys, self.since = self._keys(known), None
        if known.time is None:
            self.keys = keys.sort().values
        else:
            time, by_time = known.time.sort()
            self.keys, order = keys[by_time].sort(stable=True)
            self.since = time[order]  # the earliest copy of a link comes first

    def _keys(self, links: Links) -> Tensor:
        row = links.dst if links.relation is None else links.dst.add(links.relation, alpha=self.destinations.count)
        return links.src.add(row, alpha=self.sources.count)

    def _are_known(self, links: Links) -> Tensor:
        keys = self._keys(links)
        if len(self.keys) == 0:
            return torch.zeros_like(keys, dtype=torch.bool)
        place = torch.searchsorted(self.keys, keys).clamp_max_(len(self.keys) - 1)
        known = self.keys[place] == keys
        return known if self.since is None or links.time is None else known & (self.since[place] <= links.time)

    def are_free(self, links: Links) -> Tensor:
        taken, asked, doubtful = self._are_known(links), links, links.src[:0]
        if links.ends[0] == links.ends[1]:
            taken |= links.src == links.dst
            doubtful = self._are_known(links.turned()).nonzero().view(-1)
            asked = links.joined(links.take(doubtful).turned())
        is_edge, goes_one_way = self.lookup.are_edges(asked).split([len(taken), len(doubtful)])
        taken |= is_edge
        return ~taken.index_fill_(0, doubtful[~goes_one_way], True)

    def draw(self, positives: Links, count: int, corrupt: str, generator: Generator | None) -> Links:
        """`count` negatives for each positive in turn. Where its kept end has none, both ends are drawn."""
        device = positives.src.device
        owner = torch.arange(len(positives.src), device=device).repeat_interleave(count)
        wanted = positives.take(owner)
        with self.lookup.in_step():
            src, dst = self._draw(wanted, corrupt, generator)
            stuck = (src < 0).nonzero().view(-1)
            if len(stuck) and corrupt != "both":
                src[stuck], dst[stuck] = self._draw(wanted.take(stuck), "both", generator)
                stuck = (src < 0).nonzero().view(-1)
        if len(stuck):
            pair = int(wanted.src[stuck[0]]), int(wanted.dst[stuck[0]])
            raise ValueError(
                f"there is no negative for the pair {pair}: every other pair of nodes is an edge or a target; "
                "pass negatives=0, or your own negatives"
            )
        return wanted._replace(src=src, dst=dst)

    def _draw(self, wanted: Links, corrupt: str, generator: Generator | None) -> tuple[Tensor, Tensor]:
        """Sources and destinations; the source is -1 where there is no choice."""
        num_src = torch.ones_like(wanted.src) if corrupt == "dst" else self.sources.available(wanted)
        num_dst = torch.ones_like(wanted.src) if corrupt == "src" else self.destinations.available(wanted)

        def candidates(rows: Tensor, choice: Tensor) -> Links:
            links = wanted.take(rows)
            if corrupt == "dst":
                return links._replace(dst=self.destinations.at(choice))
            if corrupt == "src":
                return links._replace(src=self.sources.at(choice))
            width = num_dst[rows]
            return links._replace(src=self.sources.at(choice // width), dst=self.destinations.at(choice % width))

        def kinds(rows: Tensor) -> Tensor:
            links = wanted.take(rows)
            kept = {"dst": links.src, "src": links.dst, "both": torch.zeros_like(rows)}[corrupt]
            parts = [part for part in (kept, links.relation, links.time) if part is not None]
            kind = torch.zeros_like(rows)
            for part in parts:
                kind = kind.mul(len(rows)).add_(part.unique(return_inverse=True)[1]).unique(return_inverse=True)[1]
            return kind

        choice = draw_allowed(num_src * num_dst, lambda *tried: self.are_free(candidates(*tried)), kinds, generator)
        rows = (choice >= 0).nonzero().view(-1)
        drawn = candidates(rows, choice[rows])
        return tuple(torch.full_like(choice, -1).scatter_(0, rows, end) for end in drawn[:2])  # type: ignore[return-value]


def draw_allowed(
    size: Tensor,
    are_allowed: Callable[[Tensor, Tensor], Tensor],
    kinds: Callable[[Tensor], Tensor],
    generator: Generator | None,
) -> Tensor:
    """For each row, a uniform choice below `size[row]` that `are_allowed(rows, choices)`; -1 where none is.

    `kinds(rows)` numbers rows from 0, alike where they have the same choices. Rows that miss try again,
    more times each round, until that has cost as much as it does to list the choices of their kinds.
    """
    choice = torch.full_like(size, -1)
    waiting, tries, spent = size.nonzero().view(-1), 1, 0
    while len(waiting):
        if tries > 4:
            kind = kinds(waiting)
            examples = waiting.new_zeros(int(kind.max()) + 1).scatter_reduce_(0, kind, waiting, "amax")
            if spent >= size[examples].double().sum():
                return choice.scatter_(0, waiting, _draw_listed(size, are_allowed, examples, kind, generator))
        rows = waiting.repeat_interleave(max(min(tries, _MAX_TRIES // len(waiting)), 1))
        tried = _below(size[rows], generator)
        allowed = are_allowed(rows, tried).view(len(waiting), -1)
        found, first = allowed.max(1, keepdim=True)
        choice[waiting] = tried.view(len(waiting), -1).gather(1, first).where(found, -1).view(-1)
        waiting, tries, spent = waiting[~found.view(-1)], tries * 4, spent + len(rows)
    return choice


def _draw_listed(
    size: Tensor, are_allowed: Callable[..., Tensor], examples: Tensor, kind: Tensor, generator: Generator | None
) -> Tensor:
    ptr, choices = concatenate_ranges(torch.zeros_like(examples), size[examples])
    rows = examples[row_of_entries(ptr, len(choices))]
    pieces: Any = zip(rows.split(_MAX_TRIES), choices.split(_MAX_TRIES), strict=True)
    allowed = torch.cat([are_allowed(*piece) for piece in pieces])
    before = pointers(allowed.long())[ptr]  # [kinds + 1] pointers into the allowed choices
    count = before.diff()[kind]
    listed = torch.cat([choices[allowed], choices.new_full([1], -1)])
    return listed[(before[kind] + _below(count.clamp_min(1), generator)).where(count > 0, -1)]


def _below(bound: Tensor, generator: Generator | None) -> Tensor:
    return torch.empty_like(bound).random_(generator=generator).remainder_(bound)
