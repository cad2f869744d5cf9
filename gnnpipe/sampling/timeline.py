"""A topology with its rows in time order, and what one call sees of it."""

import datetime
import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import narrowest
from gnnpipe.kernels.rows.search import search_levels
from gnnpipe.kernels.sample.view import Times
from gnnpipe.sampling.arguments import Options, Window
from gnnpipe.tensors.cache import IndexCache
from gnnpipe.tensors.times import Clock, coarsest, widen
from gnnpipe.topology import Topology


class Timed(NamedTuple):
    """The times of edges, nodes or seeds that are numbered in a row; None if they have always been."""

    name: str
    times: Any  # as the user gave them, until `Past` has read them into a tensor
    size: int


class Timeline:
    """Times are replaced by their ranks, from 1 up, so that kernels need not know their dtype.

    An edge exists from its own time or its source's, whichever is later. Edges of one time are in order of id.
    """

    def __init__(self, topology: Topology, edges: Sequence[Timed], nodes: Sequence[Timed]) -> None:
        """Each list of columns covers all ids, or is empty. Their times are tensors."""
        columns = [*edges, *nodes]
        timed = [(name, times) for name, times, size in columns if times is not None and size > 0]
        self.precision = coarsest([times.dtype for _, times in timed])
        self._name = timed[0][0].partition("[")[0] if timed else "edge_time"
        values = [widen(times, name, self.precision) for name, times in timed]
        distinct, inverse = torch.cat([topology.indptr[:0].long(), *values]).unique(return_inverse=True)
        self.distinct: dict[torch.dtype, Tensor] = {self.precision: distinct}
        pieces = iter(inverse.add_(1).split([len(times) for times in values]))
        ranks = [inverse.new_zeros(size) if times is None or size == 0 else next(pieces) for _, times, size in columns]

        src, rows = topology.edge_index()
        rank = torch.cat(ranks[: len(edges)]) if edges else torch.zeros_like(src)
        if nodes:
            rank = rank.maximum(torch.cat(ranks[len(edges) :]).index_select(0, src))
        self.rank_bits = (len(distinct) + 1).bit_length()
        keys, edge_ids = rank.add_(rows, alpha=1 << self.rank_bits).sort(stable=True)
        self.keys = search_levels(keys)
        bound = max(topology.num_edges, topology.num_src)
        parts = topology.indptr, src.index_select(0, edge_ids), edge_ids
        indptr, indices, edge_ids = (narrowest(part, bound) for part in parts)
        self.topology = Topology(indptr, indices, edge_ids, topology.num_src)

    def first_rank(self, times: Tensor, name: str, after: bool, less: float = 0) -> Tensor:
        """The first rank at or `after` each of `times`, `less` a span."""
        if len(times) == 0:
            return self.keys[0][:0]
        precision = self.precision if times.dtype == self.precision else coarsest([self.precision, times.dtype])
        if precision not in self.distinct:
            self.distinct[precision] = widen(self.distinct[self.precision], self._name, precision)
        times = widen(times, name, precision)
        if less and times.is_floating_point():
            times = times - less
        elif less:
            span = math.floor(min(less, 2**63 - 1))
            times = times.clamp_min(span - 2**63) - span
        return torch.searchsorted(self.distinct[precision], times, right=after).add_(1)


_timelines: IndexCache[Timeline] = IndexCache(3, keeps_values=True)


class Past:
    """What the seeds of one call may see. Its timeline is built anew only when the times have changed."""

    def __init__(
        self, topology: Topology, edges: list[Timed], nodes: list[Timed], seeds: list[Timed], options: Options
    ) -> None:
        clock, self._owner = Clock(topology.indices.device), topology
        # The gap keeps a tensor's index as edge times apart from its index as node times.
        given = [*edges, Timed("", None, 0), *nodes]
        read = [each if each.times is None else each._replace(times=_read(each, clock)) for each in given]
        self._sources = [
            None if new.times is None else (new.times, isinstance(old.times, Tensor))
            for old, new in zip(given, read, strict=True)
        ]
        self.timeline, self._snapshots = _timelines.get(
            topology, self._sources, lambda: Timeline(topology, read[: len(edges)], read[len(edges) + 1 :])
        )
        self._num_edge_columns, self.topology = len(edges), self.timeline.topology
        self.is_exact = all(snapshot is None or snapshot.is_exact for snapshot in self._snapshots)
        times = [(_read(each, clock, one_will_do=True), each.name) for each in seeds]
        self.times = Times(self.timeline.keys, self.timeline.rank_bits, self._ranks(times, options.ties), None)
        self.span = None if options.window is None else _as_span(options.window, clock)
        if self.span is not None:
            self.times = self.times._replace(floors=self._ranks(times, False, self.span))

    def _ranks(self, times: list[tuple[Tensor, str]], after: bool, less: float = 0) -> Tensor:
        ranks = [self.timeline.first_rank(*each, bool(after), less) for each in times]
        return ranks[0] if len(ranks) == 1 else torch.cat([self.timeline.keys[0][:0], *ranks])

    def holds_for(self, edge_ids: Callable[[int], list[Tensor]], nodes: Callable[[int], list[Tensor]]) -> bool:
        """Whether what was sampled, which these list by column, still has its times. If not, the timeline goes."""
        for i, (snapshot, source) in enumerate(zip(self._snapshots, self._sources, strict=True)):
            if snapshot is not None and source is not None and not snapshot.is_exact:
                places = edge_ids(i) if i < self._num_edge_columns else nodes(i - self._num_edge_columns - 1)
                if not snapshot.holds_at(source[0], places):
                    _timelines.drop(self._owner, self.timeline)
                    return False
        return True


def _read(column: Timed, clock: Clock, one_will_do: bool = False) -> Tensor:
    name, times = column.name, clock.read(column.times, column.name)
    if one_will_do and times.dim() == 0:
        times = times.expand(column.size)
    if times.shape != (column.size,):
        item = name.partition("_")[0]
        raise ValueError(f"{name} has shape {list(times.shape)}, but needs one time per {item}: [{column.size}]")
    return times.contiguous() if one_will_do else times


def _as_span(window: Window, clock: Clock) -> float:
    """Dates are nanoseconds, and so is a duration."""
    span: object = window
    is_duration = isinstance(window, (datetime.timedelta, np.timedelta64))
    if is_duration:
        duration = getattr(window, "asm8", window)  # pandas keeps its nanoseconds there
        span = int(np.asarray(duration, "timedelta64[ns]").view(np.int64))
    elif isinstance(window, Tensor) and window.dim() == 0:
        span = window.item()
    if isinstance(span, bool) or not isinstance(span, Real):
        raise TypeError(f"window must be one number, or a timedelta for dates, not {window!r}")
    if not float(span) >= 0:
        raise ValueError(f"window must be at least 0, not {window}")
    clock.read(np.datetime64(0, "ns") if is_duration else 0, "window")  # durations go with dates alone
    return int(span) if isinstance(span, (int, np.integer)) else float(span)
