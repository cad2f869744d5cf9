"""What a walk may step along: a graph's edges, or the relations of a metapath in turn."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnpipe.hetero import HeteroGraph, Relation
from gnnpipe.hetero.names import by_relation, by_type, find_relation, naming
from gnnpipe.kernels.pick.choice import running_shares
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.sample.steps import Leg
from gnnpipe.kernels.sample.walks import Course, Taken
from gnnpipe.sampling.arguments import Options, as_prob, check_prob, is_one_time, named
from gnnpipe.sampling.plain import Plain
from gnnpipe.sampling.timeline import Timed
from gnnpipe.tensors.checks import check_edge_dir
from gnnpipe.tensors.inputs import as_ids, check_range

Metapath = Sequence[Relation | str]
Key = TypeVar("Key", str, Relation)
Result = TypeVar("Result")

_SCANNED_PER_READ = 32  # a pass over this many weights takes as long as reading one in a row
_MOST_TRIES = 48
_DIRECTIONS = "'in' steps from a relation's destination to its source, and 'out' the other way"


class OneRelation(Plain):
    """A relation of a typed graph, for walks from `seeds` of `node_type`."""

    def __init__(self, graph: HeteroGraph, key: Relation, node_type: str, seeds: Tensor, options: Options) -> None:
        self.graph = edges = graph.relations[key]
        topology, found = (edges.topology, key[0]) if options.edge_dir == "in" else (edges.topology.reversed, key[2])
        edata = {relation: each.edata for relation, each in graph.relations.items()}
        self.key, self.seeds, self.sizes = key, seeds, [len(seeds)]
        self._timed: list[list[Timed]] = [[], [], []]
        if options.edge_time is not None:
            times = _share(options.edge_time, key, edata, by_relation, "edge_time")
            self._timed[0].append(Timed(f"edge_time[{key}]", times, edges.num_edges))
        if options.node_time is not None:
            times = _share(options.node_time, found, graph.ndata, by_type, "node_time")
            self._timed[1].append(Timed(f"node_time[{found!r}]", times, topology.num_src))
        given: Any = options.seed_time
        if given is not None:
            times = given if is_one_time(given) else _share(given, node_type, graph.ndata, by_type, "seed_time")
            is_name = isinstance(given[node_type] if isinstance(given, Mapping) else given, str)
            self._timed[2].append(Timed(f"seed_time[{node_type!r}]", times[seeds] if is_name else times, len(seeds)))
        exclude = None if options.exclude is None else by_relation(options.exclude, edata, "exclude").get(key)
        prob = None if options.prob is None else _share(options.prob, key, edata, by_relation, "prob")
        self.topology, self.weights = topology, None
        self._prepare(topology, True, None, options._replace(exclude=exclude))
        if prob is not None:
            with naming("prob", key):
                self.weights = Weights(as_prob(prob, topology), self.view.edge_ids, 0)

    def _times(self) -> tuple[list[Timed], list[Timed], list[Timed]]:
        return self._timed[0], self._timed[1], self._timed[2]

    def check_everything(self) -> None:
        if self.weights is not None:
            with naming("prob", self.key):
                check_prob(self.weights.prob)


def _share(
    value: object,
    key: Key,
    data: Mapping[Key, Mapping[str, Tensor]],
    by_key: Callable[[object, Mapping[Key, object], str], dict[Key, object]],
    what: str,
) -> Any:
    """What an option holds for one type or relation. Weights may be left out, but times must not be by accident."""
    if isinstance(value, str):
        given: Mapping[Key, object] = {each: value for each, own in data.items() if value in own}
        if not given:
            raise ValueError(f"{what} is {value!r}, but no type or relation of the graph has data of that name")
    else:
        given = by_key(value, data, what)
    if key not in given and what != "prob":
        raise ValueError(f"{what} lacks {key!r}; pass a dict with times, or None for what exists at all times")
    return named(given.get(key), data[key], f"{what}[{key!r}]")


class Route:
    """The graph, prepared for each leg of the walks from `seeds`."""

    def __init__(self, graph: object, seeds: object, metapath: Metapath | None, options: Options) -> None:
        self.types: list[str] = []  # that of the seeds, and those after each leg; none on a plain graph
        self.given: dict[str, Tensor] = {}  # the seeds of every type
        self.legs: list[Plain]
        if isinstance(graph, HeteroGraph):
            relations = self._follow(graph, metapath, options.edge_dir)
            for key, ids in by_type(seeds, graph.num_nodes, "seeds").items():
                self.given[key] = as_ids(ids, f"seeds[{key!r}]", graph.device, mask_of=graph.num_nodes[key]).long()
            self._counts = graph.num_nodes
            if graph.device.type == "cpu" or len(self.given) > 1 or options.seed_time is not None:
                self._check_seeds()
            if (start := self.types[0]) not in self.given:
                raise ValueError(
                    f"with edge_dir={options.edge_dir!r}, metapath starts at {start!r}, but the seeds are of "
                    f"{list(self.given)}; {_DIRECTIONS}"
                )
            self.seeds = self.given[start]
            legs = {key: OneRelation(graph, key, start, self.seeds, options) for key in dict.fromkeys(relations)}
            self.legs = [legs[key] for key in relations]
        elif metapath is not None:
            raise TypeError("metapath names relations, which only a HeteroGraph has; leave it out")
        else:
            self.legs = [Plain(graph, seeds, options)]
            self.seeds = self.legs[0]._nodes
        self.groups = None if self.legs[0].past is None else torch.arange(len(self.seeds), device=self.seeds.device)

    def _follow(self, graph: HeteroGraph, metapath: Metapath | None, edge_dir: str) -> list[Relation]:
        check_edge_dir(edge_dir)
        if not isinstance(metapath, (list, tuple)) or not metapath:
            raise TypeError(
                f"on a HeteroGraph, walks need metapath, a list of the relations to step along, such as "
                f"metapath=[{next(iter(graph.relations))!r}], not {metapath!r}"
            )
        relations = [find_relation(key, graph.relations, f"metapath[{i}]") for i, key in enumerate(metapath)]
        ends = [(key[2], key[0]) if edge_dir == "in" else (key[0], key[2]) for key in relations]
        self.types = [ends[0][0], *(there for _, there in ends)]
        for i, (here, _) in enumerate(ends):
            if here != self.types[i]:
                raise ValueError(
                    f"with edge_dir={edge_dir!r}, metapath[{i}] starts at {here!r}, but the step before it ends at "
                    f"{self.types[i]!r}; {_DIRECTIONS}"
                )
        return relations

    def _check_seeds(self) -> None:
        for key, ids in self.given.items():
            check_range(ids, f"seeds[{key!r}]", self._counts[key], "nodes of that type")

    def check_round(self, why: str) -> None:
        if self.types[:1] != self.types[-1:]:
            raise ValueError(
                f"metapath leads from {self.types[0]!r} to {self.types[-1]!r}, but {why} it must lead back; "
                "add the reverse relations to it, which transforms.add_reverse_edges makes"
            )

    @contextmanager
    def course(self, steps: int, restart_prob: float = 0.0, factors: Sequence[float] = ()) -> Iterator[Course]:
        """For about that many steps in all. As a context, it names the cause of a kernel's failure."""
        with ExitStack() as naming_causes:
            for leg in self.legs:
                naming_causes.enter_context(leg)
            if not self.seeds.is_cpu:
                self._check_at_once()
            legs = {id(leg): leg for leg in self.legs}
            planned = {key: _plan(leg, steps // len(legs), factors) for key, leg in legs.items()}
            yield Course([planned[id(leg)] for leg in self.legs], bool(self.types), restart_prob, list(factors))

    def _check_at_once(self) -> None:
        """A device's gathers check nothing, and each value that is read back makes it wait."""
        view = self.legs[0].view
        ranges = [(leg.weights.prob, math.inf) for leg in self.legs if leg.weights is not None]
        ranges.append((self.seeds, len(view.indptr) - 1))
        if not view.is_checked:
            ranges += [(view.indices, view.num_nodes), (view.indptr, len(view.indices) + 1)]
            ranges.append((view.indptr.diff(), math.inf))
        extremes = [(*values.aminmax(), bound) for values, bound in ranges if len(values)]
        if extremes and not torch.stack([(low >= 0) & (high.double() < bound) for low, high, bound in extremes]).all():
            self._check_seeds()
            raise ValueError("the seeds, prob or the graph hold a value out of range")

    def times_hold(self, taken: Taken) -> bool:
        """Whether the edges that were stepped along still have the times that they were chosen by."""
        return all([_holds(leg, positions) for leg, positions in zip(self.legs, taken, strict=True)])  # noqa: C419


def _holds(leg: Plain, positions: list[Tensor]) -> bool:
    if leg.past is None or leg.past.is_exact:
        return True
    at, topology = torch.cat(positions), leg.topology
    return leg.past.holds_for(lambda _: [topology.ids_at(at)], lambda _: [topology.indices.index_select(0, at)])


def _plan(graph: Plain, steps: int, factors: Sequence[float]) -> Leg:
    """Proposing edges needs the greatest weight, which takes a pass over all. That pays if the walks are many."""
    view, weights = graph.view, graph.weights
    num_edges, top, rate = len(view.indices), 1.0, 1.0
    if not view.indices.is_cpu:
        running = None if weights is None else running_shares(view.indptr, weights, view.exclusion)
        if running is None and (exclusion := view.exclusion) is not None:
            running = exclusion.positions - torch.arange(len(exclusion.positions), device=view.indices.device)
        return Leg(view._replace(is_checked=True), weights, 0, top, running)
    # Hidden edges must not even decide how the random numbers are spent.
    if view.exclusion is not None or view.times is not None or num_edges == 0:
        return Leg(view, weights, 0, top, None)
    if weights is not None:
        if steps * (32 + 2 * num_edges // len(view.indptr)) * _SCANNED_PER_READ < num_edges:
            return Leg(view, weights, 0, top, None)
        low, top = map(float, weights.prob.aminmax())
        is_valid = low >= 0 and 0 < top < math.inf
        rate = float(weights.prob[:: num_edges // 1024 + 1].double().mean()) / top if is_valid else 0.0
    wanted = 1.0 / factors[2] if factors else 2.5  # acceptances to expect of one round, as if all were steps away
    return Leg(view, weights, math.ceil(wanted / rate) if wanted < rate * _MOST_TRIES else 0, top, None)


def as_times_are_now(attempt: Callable[[], tuple[Result, bool]], options: Options) -> Result:
    """Repeats `attempt`, with the same random numbers, while it says that a kept index had outdated times."""
    if options.seed_time is None:
        return attempt()[0]
    generator = options.generator if isinstance(options.generator, torch.Generator) else torch.default_generator
    state = generator.get_state()
    while not (outcome := attempt())[1]:
        generator.set_state(state)
    return outcome[0]
