"""What a target hides, and which pairs may be its negatives. The two are one rule, so that neither marks a pair."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gnnpipe.loading.adapter import Key
from gnnpipe.loading.links.columns import Times
from gnnpipe.loading.links.lookup import Along, Found, InStep, Lookup
from gnnpipe.loading.links.negatives import Corruption, Drawer
from gnnpipe.loading.links.pool import NodePool
from gnnpipe.loading.links.schema import Links


@dataclass
class Rules:
    """They hold for one pass."""

    edges: Lookup
    known: Lookup | None  # the targets, and then the links that the user knows of; None if nothing is drawn
    hides: bool
    ties: bool
    edge_time: Times | None
    seed_time: Times | None
    pools: Mapping[Key, NodePool]  # by node type
    groups: Mapping[tuple[Any, Any], Tensor]  # for each two node types that targets have, a mask over the relations

    def hidden(self, targets: Links, found: Found | None = None) -> Tensor:
        """The numbers of the edges that would give `targets` away, which may have been `found` already."""
        found = self.edges.between(targets) if found is None else found
        return found.numbers if self.edge_time is None else found.numbers[self._judge(found, targets)[1]]

    def _judge(self, found: Found, links: Links) -> tuple[Tensor, Tensor]:
        """Masks of the edges that count at their link's time, and of those that no cutoff keeps from it."""
        if self.edge_time is None or links.time is None:
            return (torch.ones_like(found.is_copy),) * 2
        counts, is_timeless, is_tied = _counting(self.edge_time, found, links)
        return counts, is_timeless | is_tied if self.ties else is_timeless

    def _with_recurrence(self, targets: Links, edges: Along) -> Links:
        """Were a repeated link's negatives kept from having a past too, its past would mark it."""
        if self.edge_time is None or targets.time is None:
            return targets
        found = edges.of_targets()
        found, recurs = found.where(found.is_copy), torch.zeros_like(targets.src, dtype=torch.bool)
        is_earlier = self.edge_time.compare(found.numbers, targets.time[found.rows])[1]
        return targets._replace(recurs=recurs.index_fill_(0, found.rows[is_earlier], True))

    def negatives(self, targets: Links, streams: Tensor, corrupt: Corruption) -> tuple[Links, Found | None]:
        """Those of each target in turn, one per stream; and if they are to be hidden, the targets' edges."""
        schema, count = self.edges.schema, targets.src.shape[0]
        with InStep(self.edges) if schema.graph.collective else nullcontext(self.edges) as edges:
            along, drawn = Along(edges, targets), streams.new_empty(2, streams.shape[0])
            wanted = self._with_recurrence(targets, along)
            if streams.shape[0] > count:
                wanted = wanted.take(torch.arange(count, device=schema.device).repeat_interleave(len(streams) // count))
            are_free = partial(self._are_free, along if self.hides else edges)
            for (src_type, dst_type), has_ends in self.groups.items():
                pools = self.pools[src_type], self.pools[dst_type]
                drawer = Drawer(
                    pools, (schema.nodes.first[src_type], schema.nodes.first[dst_type]), are_free, self.ties
                )
                if len(self.groups) == 1:
                    drawn = drawer.draw(wanted, streams, corrupt)
                elif len(rows := has_ends[wanted.relation].nonzero().view(-1)):
                    drawn[:, rows] = drawer.draw(wanted.take(rows), streams[rows], corrupt)
            return Links(drawn[0], drawn[1], *wanted[2:]), along.of_targets() if self.hides else None

    def _are_free(self, edges: Lookup, links: Links) -> Tensor:
        """A negative is no link and no loop, and has no edge that a target in its place would hide.

        Nor is it the mirror of a known link that the graph lacks, as nothing tells that such a link goes one way only.
        """
        assert self.known is not None
        is_free, known = links.src != links.dst, self.known.between(links)
        if self.seed_time is not None and links.time is not None and known.rows.shape[0]:
            known = known.where(_counting(self.seed_time, known, links)[0])
        found = edges.between(links, None if self.hides else known.rows[~known.is_copy])
        if (self.hides and links.time is None) or found.rows.shape[0] == 0:
            return is_free.index_fill_(0, torch.cat([found.rows, known.rows]), False)
        counts, shows = self._judge(found, links)
        has_mirror = torch.zeros_like(is_free).index_fill_(0, found.rows[counts & ~found.is_copy], True)
        is_free.index_fill_(0, known.rows[known.is_copy | ~has_mirror[known.rows]], False)
        return is_free.index_fill_(0, found.rows[counts & found.is_copy | shows & self.hides], False)


def _counting(times: Times, found: Found, links: Links) -> tuple[Tensor, Tensor, Tensor]:
    """Masks of what rules a link out as a negative, of what is timeless, and of what is at the link's time."""
    assert links.time is not None
    is_timeless, is_earlier, is_tied = times.compare(found.numbers, links.time[found.rows])
    if links.recurs is not None:
        is_earlier &= ~links.recurs[found.rows]
    return is_timeless | is_earlier | is_tied, is_timeless, is_tied
