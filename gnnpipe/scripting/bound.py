"""What the samplers that are modules share: the graph in buffers, and the way from checked seeds to layers."""

from collections.abc import Mapping
from typing import Any, NoReturn

import torch
from torch import Generator, Tensor, nn

from gnnpipe.columns import Column
from gnnpipe.hetero import Relation
from gnnpipe.kernels.rows.ragged import check_ids
from gnnpipe.kernels.sample.layers import Layer, Rules, sample_layers
from gnnpipe.kernels.sample.straight import sample_straight
from gnnpipe.kernels.sample.view import Frontier, Times, Types, View
from gnnpipe.record import map_tensors
from gnnpipe.sampling.arguments import ArrayOrName, ByRelation, ByType, Options, SeedTimes, Window, named
from gnnpipe.sampling.engine import sample
from gnnpipe.sampling.prepared import Prepared, Result
from gnnpipe.sampling.timeline import Past
from gnnpipe.sparse import silence_beta_warning
from gnnpipe.tensors.checks import check_device, checked_ids, checked_integers
from gnnpipe.tensors.inputs import ArrayLike
from gnnpipe.tensors.times import Clock


class BoundSampler(nn.Module):
    """Floats that decide a sample are no buffers: `.half()` on a model would round them."""

    __jit_ignored_attributes__ = ("_graph", "_options", "_fanouts", "_weighted")

    indptr: Tensor
    indices: Tensor
    edge_ids: Tensor | None
    prob: Tensor | None
    time_keys: Tensor | None  # as in `Times`
    distinct_times: Tensor | None  # ascending, as int64 or float64
    whole_window: int | None
    float_window: float | None

    def _bind(self, graph: Prepared[Result], options: Options) -> None:
        silence_beta_warning()  # scripted code makes its sparse tensors itself
        self._keep("indptr", graph.view.indptr)
        self._keep("indices", graph.view.indices)
        self._keep("edge_ids", graph.view.edge_ids)
        self._bind_rest(graph.view.num_nodes, graph.past, options)

    def _bind_rest(self, num_nodes: int, past: Past | None, options: Options) -> None:
        self.all_nodes, self.node_bits = num_nodes, max(num_nodes - 1, 0).bit_length()
        self.replace, self.recent, self.ties = bool(options.replace), bool(options.recent), bool(options.ties)
        self._options = options.given()
        self._keep("time_keys", None if past is None else past.times.keys[0])
        self.distinct_times, self.whole_window, self.float_window = None, None, None
        self.rank_bits, self.time_dtype = 0, torch.int64
        if past is not None:
            self.rank_bits, self.time_dtype = past.times.rank_bits, past.timeline.precision
            self.distinct_times = past.timeline.distinct[self.time_dtype]
            if past.span is not None and self.time_dtype.is_floating_point:
                self.float_window = float(past.span)
            elif past.span is not None:
                self.whole_window = int(min(past.span, 2**63 - 1))

    def _keep(self, name: str, tensor: Tensor | None) -> None:
        if tensor is None:  # torch 2.7 cannot export a buffer that is None
            setattr(self, name, None)
        else:
            self.register_buffer(name, tensor, persistent=False)

    def sample(
        self,
        seeds: ArrayLike | Mapping[str, ArrayLike],
        *,
        generator: Generator | None = None,
        exclude: ArrayLike | ByRelation | None = None,
        seed_time: SeedTimes | None = None,
        edge_time: ArrayOrName | ByRelation | None = None,
        node_time: ArrayOrName | ByType | None = None,
        recent: bool = False,
        ties: bool = False,
        window: Window | None = None,
        **fixed: NoReturn,
    ) -> list[Any]:
        """Ordinary blocks, so that a loader takes this in place of fanouts. Options given here override its own."""
        for name in fixed:
            if name in Options._fields:
                raise TypeError(f"{name} is fixed when the sampler is made; pass it to NeighborSampler(...)")
            raise TypeError(f"sample() has no option {name!r}")
        # A link loader hides the links that tie with a seed only if it knows that they would be seen.
        if self.ties and not ties and (edge_time is not None or node_time is not None):
            raise ValueError("the sampler has ties=True, so a call or loader with times of its own needs ties=True too")
        graph, prob = self._current()
        self._options = map_tensors(self._options, lambda times: times.to(self.indices.device))
        call = Options(False, prob, exclude, "in", generator, edge_time, node_time, seed_time, recent, ties, window)
        return sample(graph, seeds, self.fanouts, Options(**self._options | call.given()))

    def _current(self) -> tuple[object, Tensor | dict[Relation, Tensor] | None]:
        """The graph and `prob`, where the buffers are."""
        raise NotImplementedError

    def _here(self, tensor: Tensor | None) -> Tensor | None:
        return None if tensor is None else tensor.to(self.indices.device)

    def _checked_seeds(self, seeds: Tensor, name: str, count: int) -> Tensor:
        check_device(seeds, name, self.indices.device)
        if torch.jit.is_scripting():
            seeds = checked_ids(seeds, name, count).long()
            check_ids(seeds, count, name)
            return seeds
        seeds = checked_ids(seeds, name, None).long()
        return refusing((seeds < 0) | (seeds >= count), seeds, name)

    def _checked_times(self, times: Tensor, name: str, count: int) -> Tensor:
        """In the dtype of `distinct_times`."""
        check_device(times, name, self.indices.device)
        if times.dim() == 0:
            times = times.expand([count])
        if times.dim() != 1 or times.size(0) != count:
            raise ValueError(f"{name} has shape {list(times.shape)}, but needs one time per seed: [{count}]")
        if self.time_dtype == torch.int64:
            return checked_integers(times, name).long()
        if times.dtype != self.time_dtype:
            raise TypeError(f"{name} must have the dtype of the graph's times, or one of them would be rounded")
        return refusing(times.isnan(), times.double(), name + ", which holds NaN,")

    def _times(self, seed_time: Tensor | None) -> Times | None:
        keys, distinct = self.time_keys, self._here(self.distinct_times)
        if keys is None or distinct is None:
            if seed_time is not None:
                raise ValueError(
                    "seed_time applies to temporal sampling alone; give the sampler edge_time or node_time"
                )
            return None
        if seed_time is None:
            raise ValueError("temporal sampling needs seed_time, a time for each seed")
        floors: Tensor | None = None
        whole, fraction = self.whole_window, self.float_window
        if whole is not None:
            floors = torch.searchsorted(distinct, seed_time.clamp_min(whole - 9223372036854775807 - 1) - whole) + 1
        if fraction is not None:
            floors = torch.searchsorted(distinct, seed_time - fraction) + 1
        cutoffs = torch.searchsorted(distinct, seed_time.contiguous(), right=self.ties) + 1
        return Times([keys], self.rank_bits, cutoffs, floors)

    def _layers(
        self, ids: Tensor, sizes: list[int], rules: list[Rules], types: Types | None, seed_time: Tensor | None
    ) -> tuple[list[Layer], list[Frontier]]:
        """With times, `ids` hold each seed's place in `seed_time` as its group."""
        # A traced program only asks whether there are groups, and must not ask whether there are seeds.
        num_groups = 0 if seed_time is None else max(ids.size(0), 1) if torch.jit.is_scripting() else 1
        times, size = self._times(seed_time), self.all_nodes
        view = View(
            self.indptr, self.indices, self.edge_ids, size, True, None, types, times, num_groups, self.node_bits
        )
        if torch.jit.is_scripting():
            return sample_layers(view, ids, sizes, rules, None, None)
        else:  # noqa: RET505 (TorchScript must not compile this branch)
            return sample_straight(view, ids, sizes, rules, None, False)


def refusing(is_bad: Tensor, values: Tensor, name: str) -> Tensor:
    """`values`, unless any is bad. An exported program has no `raise`, so there a lookup on the host fails."""
    if torch.jit.is_scripting():
        if bool(is_bad.any()):
            raise ValueError(f"{name} is refused")
        return values
    else:  # noqa: RET505 (TorchScript must not compile this branch)
        place = is_bad.any(0, keepdim=True).long().cpu() * 2
        return values + torch.zeros([2], dtype=values.dtype, device="cpu").index_select(0, place).squeeze(0)


def own_times(times: object, data: Mapping[str, Tensor], name: str, device: torch.device) -> Tensor | None:
    """A copy, as the sampler's index of the times cannot follow later writes."""
    return None if times is None else Clock(device).read(named(times, data, name), name).clone()


def vectors(data: Mapping[str, Column]) -> dict[str, Tensor]:
    """The node data that a call could name as times. Features stay behind."""
    return {name: rows for name, rows in data.items() if isinstance(rows, Tensor) and rows.dim() == 1}
