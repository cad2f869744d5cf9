"""What a walk may step along: a graph's edges, or the relations of a metapath in turn."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from gnnpipe.hetero import HeteroGraph, Relation
from gnnpipe.hetero.names import by_relation, by_type, find_relation, naming
from gnnpipe.kernels.pick.choice import running_shares
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.sample.steps import Leg
from gnnpipe.kernels.sample.walks import Course, Taken
from gnnpipe.sampling.arguments import Options, as_prob, check_prob
from gnnpipe.sampling.plain import Plain
from gnnpipe.sampling.timeline import Timed
from gnnpipe.sampling.typed import edge_times, node_times, per_relation, seed_times
from gnnpipe.tensors.checks import check_edge_dir
from gnnpipe.tensors.inputs import as_ids, check_range

Metapath = Sequence[Relation | str]

_SCANNED_PER_READ = 32  # a pass over this many weights takes as long as reading one in a row
_MOST_TRIES = 48
_DIRECTIONS = "'in' steps from a relation's destination to its source, and 'out' the other way"


class OneRelation(Plain):
    """A relation of a typed graph, for walks from the `seeds` of type `start`."""

    def __init__(
        self, graph: HeteroGraph, key: Relation, start: str, seeds: dict[str, Tensor], options: Options
    ) -> None:
        self.graph = edges = graph.relations[key]
        topology, found = (edges.topology, key[0]) if options.edge_dir == "in" else (edges.topology.reversed, key[2])
        self.key, self.seeds, self.sizes = key, seeds[start], [len(seeds[start])]
        self._timed = (
            edge_times(graph, options.edge_time, [key]),
            node_times(graph, options.node_time, [found]),
            [] if options.seed_time is None else [seed_times(graph, options.seed_time, seeds)[start]],
        )
        exclude = None if options.exclude is None else by_relation(options.exclude, graph.relations, "exclude").get(key)
        self.topology, self.weights = topology, None
        self._prepare(topology, True, None, options._replace(exclude=exclude))
        if (prob := per_relation(graph, options.prob, "prob").get(key)) is not None:
            with naming("prob", key):
                self.weights = Weights(as_prob(prob, topology), self.view.edge_ids, 0)

    def _times(self) -> tuple[list[Timed], list[Timed], list[Timed]]:
        return self._timed

    def check_everything(self) -> None:
        if self.weights is not None:
            with naming("prob", self.key):
                check_prob(self.weights.prob)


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
            legs = {key: OneRelation(graph, key, start, self.given, options) for key in dict.fromkeys(relations)}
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
