"""The checks that all samplers share."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency, check_square
from gnnpipe.hetero.names import Relation
from gnnpipe.tensors.cache import IndexCache
from gnnpipe.tensors.checks import check_edge_dir, check_layers, check_real, checked_fanout
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_int, as_tensor
from gnnpipe.topology import Topology

EdgeDir = Literal["in", "out"]
Window = float | datetime.timedelta | np.timedelta64
ArrayOrName = ArrayLike | str  # an array, or the name of the graph's data
ByType = Mapping[str, ArrayOrName | None]
ByRelation = Mapping[Relation, ArrayOrName | None] | Mapping[str, ArrayOrName | None]
SeedTime = ArrayOrName | float | datetime.date  # one time can stand for all seeds
SeedTimes = SeedTime | Mapping[str, SeedTime]
Value = TypeVar("Value")
TypedFanouts = Sequence[int | Mapping[Relation, int] | Mapping[str, int]]


class Options(NamedTuple):
    """The options of `sample_blocks`, as the user gave them."""

    replace: bool = False
    prob: ArrayOrName | ByRelation | None = None
    exclude: ArrayLike | ByRelation | None = None
    edge_dir: EdgeDir = "in"
    generator: Generator | None = None
    edge_time: ArrayOrName | ByRelation | None = None
    node_time: ArrayOrName | ByType | None = None
    seed_time: SeedTimes | None = None
    recent: bool = False
    ties: bool = False
    window: Window | None = None

    def given(self) -> dict[str, object]:
        """Those that are set."""
        named = {name: value for name, value in self._asdict().items() if value is not None and value is not False}
        return {name: value for name, value in named.items() if name != "edge_dir" or value != "in"}

    def is_temporal(self) -> bool:
        """It also checks that the temporal options go together."""
        has_times = self.edge_time is not None or self.node_time is not None
        recent, ties = check_flag(self.recent, "recent"), check_flag(self.ties, "ties")
        if not has_times and (recent or ties or self.window is not None or self.seed_time is not None):
            option = "recent" if recent else "ties" if ties else "seed_time" if self.window is None else "window"
            raise ValueError(f"{option} applies to temporal sampling alone; pass edge_time or node_time with it")
        if has_times and self.seed_time is None:
            raise ValueError("temporal sampling needs seed_time, a time for each seed, such as node_time[seeds]")
        if recent and (self.replace or self.prob is not None):
            raise ValueError(
                f"{'replace' if self.replace else 'prob'} does not apply with recent=True, which takes the latest "
                "edges and draws nothing; leave one of the two out"
            )
        return has_times


def as_fanout(fanout: object, name: str = "fanout", replace: bool = False) -> int:
    return checked_fanout(as_int(fanout, name, -1), name, replace)


def per_layer(fanouts: object) -> list[object]:
    """The items of `fanouts`, unchecked."""
    if type(fanouts) is not list and (
        not isinstance(fanouts, Iterable)
        or isinstance(fanouts, (str, Mapping, set, frozenset))
        or getattr(fanouts, "ndim", 1) == 0
    ):
        raise TypeError(f"fanouts must be a list with an integer per layer, such as [10, 5], not {fanouts!r:.99}")
    layers = list(fanouts)
    check_layers(len(layers))
    return layers


def as_fanouts(fanouts: object, replace: bool = False) -> list[int]:
    return [as_fanout(fanout, f"fanouts[{layer}]", replace) for layer, fanout in enumerate(per_layer(fanouts))]


def check_flag(value: object, name: str) -> bool:
    if value is not False and (getattr(value, "ndim", 0) > 0 or value not in (True, False)):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_generator(generator: object, device: torch.device) -> None:
    if generator is None:
        return
    if not isinstance(generator, torch.Generator):
        raise TypeError(f"generator must be a torch.Generator, not {generator!r}; try torch.Generator().manual_seed(0)")
    if generator.device.type != device.type:
        raise ValueError(
            f"generator is on {generator.device}, but the graph is on {device}; use torch.Generator('{device}')"
        )


def named(value: Value, data: Mapping[str, Tensor], what: str) -> Value | Tensor:
    """The data of the graph that `value` names, or else itself."""
    if not isinstance(value, str):
        return value
    if value not in data:
        raise ValueError(f"{what} is {value!r}, but the graph's data there are {list(data)}; or pass a tensor")
    return data[value]


def is_one_time(seed_time: object) -> bool:
    """As opposed to a time per seed, or the name of such."""
    return not isinstance(seed_time, (str, Mapping, Sequence)) and getattr(seed_time, "ndim", None) in (None, 0)


def as_prob(prob: object, topology: Topology) -> Tensor:
    """A number per edge id. The kernels check the values that they read."""
    device = topology.indices.device
    values = as_edge_values(as_tensor(prob, "prob", device, exact=True), "prob", topology.num_edges, device)
    check_real(values, "prob")
    return values.detach()


def oriented(graph: object, edge_dir: str) -> tuple[Adjacency, Topology]:
    """The graph, and the topology whose rows hold the edges to sample from."""
    adjacency = as_adjacency(graph, "the graph")
    check_square(adjacency.topology, "the graph")
    check_edge_dir(edge_dir)
    return adjacency, adjacency.topology if edge_dir == "in" else whole_topology(graph).reversed


_validated: IndexCache[Topology] = IndexCache(1, keeps_values=False)


def whole_topology(graph: object) -> Topology:
    """A validated topology with sorted rows. That of a bare tensor is kept, with its indexes, while it lives."""
    if isinstance(graph, Adjacency):
        return graph.topology
    given = as_adjacency(graph, "the graph").topology
    arrays = (given.indptr, True), (given.indices, True)
    # Detached arrays do not keep the sparse tensor alive.
    return _validated.get(graph, arrays, lambda: given.moved(Tensor.detach).validated("the graph"))[0]


def check_prob(prob: Tensor) -> None:
    bad = (~prob.isfinite() | (prob < 0)).nonzero()
    if len(bad):
        edge = int(bad[0])
        raise ValueError(f"prob[{edge}] is {prob[edge].item()}, but weights must be finite and not negative")
