"""The one engine behind every sampler of blocks."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.kernels.compiler import compiled, compiled_without_grad, without_grad
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.sample import layers as steps
from gnnpipe.kernels.sample.layers import Found, Layer, Rules, Run
from gnnpipe.kernels.sample.ranges import find_ranges
from gnnpipe.kernels.sample.straight import NewPick, sample_straight
from gnnpipe.kernels.sample.view import Frontier, View, count_ids
from gnnpipe.sampling.arguments import Options
from gnnpipe.sampling.plain import Plain
from gnnpipe.sampling.prepared import Prepared, Result
from gnnpipe.sampling.typed import Typed
from gnnpipe.tensors.scratch import node_table

# `take_run`, or a sampler's own in its place. It is made anew for each layer.
Take = Callable[[View, Run, Rule, Generator | None], Found]
NewTake = Callable[[View], Take]

# From a view, rows, their first positions and their degrees, a rule and a generator.
Picker = Callable[[View, Tensor, Tensor, Tensor, Rule, Generator | None], Pick]


def sample(
    graph: object,
    seeds: object,
    fanouts: object,
    options: Options,
    new_take: NewTake | None = None,
    new_pick: NewPick | None = None,
) -> list[Block] | list[HeteroBlock]:
    """A block per layer, on any graph in this process. Off the CPU, `new_pick` stands in for `new_take`."""

    def attempt() -> tuple[list[Any], bool]:
        prepared = prepare(graph, seeds, options)
        layers, frontiers = sample_layers(prepared, prepared.rules(fanouts), new_take, new_pick)
        return prepared.wrap(layers, frontiers), times_hold(prepared, layers, frontiers[0])

    return as_times_are_now(attempt, options)


def prepare(graph: object, seeds: object, options: Options, name: str = "seeds") -> Plain | Typed:
    return Typed(graph, seeds, options) if isinstance(graph, HeteroGraph) else Plain(graph, seeds, options, name=name)


def picking(pick: Picker) -> Take:
    """`take_run` around another pick."""

    def take(view: View, run: Run, rule: Rule, generator: Generator | None) -> Found:
        start, degree = compiled_without_grad(find_ranges)(view, run[0], run[1])
        picked = pick(view, run[0], start, degree, rule, steps.run_generator(run[0], run[3], generator))
        return compiled_without_grad(steps.read_sources)(view, run, start, degree, picked)

    return take


def as_times_are_now(attempt: Callable[[], tuple[Result, bool]], options: Options) -> Result:
    """Repeats `attempt`, with the same random numbers, while it says that a kept index had outdated times."""
    if options.seed_time is None:
        return attempt()[0]
    generator = options.generator if isinstance(options.generator, torch.Generator) else torch.default_generator
    state = generator.get_state()
    while not (outcome := attempt())[1]:
        generator.set_state(state)
    return outcome[0]


def times_hold(graph: Plain | Typed, layers: Sequence[Layer], frontier: Frontier) -> bool:
    """Whether what was sampled still has the times that it was chosen by."""
    return graph.past is None or graph.past.is_exact or graph.times_hold(graph.past, layers, frontier)


def sample_layers(
    graph: Prepared[Any], rules: list[Rules], new_take: NewTake | None = None, new_pick: NewPick | None = None
) -> tuple[Sequence[Layer], Sequence[Frontier]]:
    """The kernel of that name: in one compiled call, or step by step where Python has a part to play."""
    generator = graph.options.generator
    with graph as view:
        if not view.indices.is_cpu and (new_take is None or new_pick is not None):
            return sample_straight(view, graph.seeds, graph.sizes, rules, generator, True, new_pick)
        table = node_table(count_ids(view), graph.seeds.device)
        if new_take is None:
            return compiled_without_grad(steps.sample_layers)(view, graph.seeds, graph.sizes, rules, table, generator)
        return _step_by_step(view, graph.seeds, graph.sizes, rules, table, generator, new_take)


@without_grad
def _step_by_step(
    view: View,
    seeds: Tensor,
    sizes: list[int],
    rules: list[Rules],
    table: Tensor | None,
    generator: Generator | None,
    new_take: NewTake,
) -> tuple[list[Layer], list[Frontier]]:
    layers: list[Layer] = []
    frontiers = [compiled(steps.seed_frontier)(view, seeds, sizes)]
    for layer in reversed(rules):
        rows, runs, place = compiled(steps.plan_runs)(view, frontiers[0], layer, generator)
        take = new_take(view)
        found = [take(view, run, layer[0][run[2]], generator) for run in runs]
        edges, frontier = compiled(steps.compact)(view, frontiers[0], rows, found, place, table)
        layers.insert(0, edges)
        frontiers.insert(0, frontier)
    return layers, frontiers
