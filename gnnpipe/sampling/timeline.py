"""A topology with its rows in time order."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import narrowest
from gnnpipe.kernels.rows.search import search_levels
from gnnpipe.sampling.arguments import check_flag
from gnnpipe.tensors.cache import Kept
from gnnpipe.tensors.inputs import ArrayLike
from gnnpipe.tensors.times import Clock, coarsest, widen
from gnnpipe.topology import Topology


class Timing(NamedTuple):
    """The temporal options of `sample_blocks`, as the user gave them."""

    edge_time: Any
    node_time: Any
    seed_time: Any
    recent: bool
    ties: bool

    def is_asked_for(self) -> bool:
        flags = check_flag(self.recent, "recent"), check_flag(self.ties, "ties")
        return any(flags) or any(times is not None for times in self[:3])

    def check(self, replace: bool, prob: Any) -> None:
        if self.edge_time is None and self.node_time is None:
            option = "recent" if self.recent else "ties" if self.ties else "seed_time"
            raise ValueError(f"{option} applies to temporal sampling alone; pass edge_time or node_time with it")
        if self.seed_time is None:
            raise ValueError("temporal sampling needs seed_time, a time for each seed, such as node_time[seeds]")
        if self.recent and (replace or prob is not None):
            raise ValueError(
                f"{'replace' if replace else 'prob'} does not apply with recent=True, which takes the latest edges "
                "and draws nothing; leave one of the two out"
            )


class Run(NamedTuple):
    """Edges or nodes with consecutive ids, and their times as the user gave them; None if they have always been."""

    name: str
    times: ArrayLike | None
    size: int


class Timeline:
    """Times are replaced by their ranks, from 1 up, so that kernels need not know their dtype.

    An edge exists from its own time or its source's, whichever is later. Edges of one time are in order of id.
    """

    def __init__(self, topology: Topology, runs: list[Run], num_edge_runs: int) -> None:
        """The runs cover all edge ids, or none, and then all nodes, or none. Their times are tensors."""
        num_edges = topology.num_edges
        timed = [(name, times) for name, times, size in runs if times is not None and size > 0]
        self.precision = coarsest([times.dtype for _, times in timed])
        self._name = timed[0][0].partition("[")[0] if timed else "edge_time"
        values = [widen(times, name, self.precision) for name, times in timed]
        distinct, inverse = torch.cat([topology.indptr[:0].long(), *values]).unique(return_inverse=True)
        self._distinct: dict[torch.dtype, Tensor] = {self.precision: distinct}
        pieces = iter(inverse.add_(1).split([len(times) for times in values]))
        ranks = [inverse.new_zeros(size) if times is None or size == 0 else next(pieces) for _, times, size in runs]

        src, rows = topology.edge_index()
        rank = torch.cat(ranks[:num_edge_runs]) if num_edge_runs else torch.zeros_like(src)
        if len(runs) > num_edge_runs:
            rank = rank.maximum(torch.cat(ranks[num_edge_runs:]).index_select(0, src))
        self.rank_bits = (len(distinct) + 1).bit_length()
        keys, edge_ids = rank.add_(rows, alpha=1 << self.rank_bits).sort(stable=True)
        self.keys = search_levels(keys)
        bound = max(num_edges, topology.num_src)
        parts = topology.indptr, src.index_select(0, edge_ids), edge_ids
        indptr, indices, edge_ids = (narrowest(part, bound) for part in parts)
        self.topology = Topology(indptr, indices, edge_ids, topology.num_src)
        self.own_ids: Tensor | None = None  # on a heterogeneous graph, each position's id within its relation

    def cutoffs(self, seed_time: Tensor, name: str, num_seeds: int, ties: bool) -> Tensor:
        """[num_seeds]: the first rank that each seed must not see."""
        if seed_time.shape not in ((), (num_seeds,)):
            raise ValueError(f"{name} has shape {list(seed_time.shape)}, but needs one time per seed: [{num_seeds}]")
        if num_seeds == 0:
            return self.keys[0][:0]
        precision = self.precision if seed_time.dtype == self.precision else coarsest([self.precision, seed_time.dtype])
        if precision not in self._distinct:
            self._distinct[precision] = widen(self._distinct[self.precision], self._name, precision)
        times = widen(seed_time.expand(num_seeds).contiguous(), name, precision)
        return torch.searchsorted(self._distinct[precision], times, right=bool(ties)).add_(1)


_timelines: Kept[Timeline] = Kept()


def timeline_of(topology: Topology, edge_runs: list[Run], node_runs: list[Run], clock: Clock) -> Timeline:
    """Built on the first call with these times, and again only when they have changed."""
    given = [*edge_runs, *node_runs]
    runs = [run if run.times is None else Run(run.name, _read(run, clock), run.size) for run in given]
    # The None in between keeps a tensor's index as edge times apart from its index as node times.
    arrays, tensors = ([run.times for run in each] for each in (given, runs))
    arrays.insert(len(edge_runs), None)
    tensors.insert(len(edge_runs), None)
    return _timelines.get(topology, arrays, tensors, lambda: Timeline(topology, runs, len(edge_runs)))


def _read(run: Run, clock: Clock) -> Tensor:
    times = clock.read(run.times, run.name)
    if times.shape != (run.size,):
        item = run.name.partition("_")[0]
        raise ValueError(f"{run.name} has shape {list(times.shape)}, but needs one time per {item}: [{run.size}]")
    return times
