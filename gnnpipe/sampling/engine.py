"""The one engine behind every sampler of blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.kernels.compiler import compiled_without_grad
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
    if isinstance(graph, HeteroGraph):
        return _sample_live(partial(Typed, graph, seeds, options), fanouts, new_take, new_pick)
    return _sample_live(partial(Plain, graph, seeds, options), fanouts, new_take, new_pick)


def picking(pick: Picker) -> Take:
    """`take_run` around another pick."""

    def take(view: View, run: Run, rule: Rule, generator: Generator | None) -> Found:
        start, degree = compiled_without_grad(find_ranges)(view, run[0], run[1])
        picked = pick(view, run[0], start, degree, rule, steps.run_generator(run[0], run[3], generator))
        return compiled_without_grad(steps.read_sources)(view, run, start, degree, picked)

    return take


def _sample_live(
    prepare: Callable[[], Prepared[Result]], fanouts: object, new_take: NewTake | None, new_pick: NewPick | None
) -> list[Result]:
    """Samples again, with the same random numbers, if it turns out that a kept index had outdated times."""
    graph = prepare()
    rules, past = graph.rules(fanouts), graph.past
    if past is None or past.is_exact:
        return graph.wrap(*sample_layers(graph, rules, new_take, new_pick))
    generator = graph.options.generator or torch.default_generator
    state = generator.get_state()
    layers, frontiers = sample_layers(graph, rules, new_take, new_pick)
    if not graph.times_hold(past, layers, frontiers[0]):
        generator.set_state(state)
        graph = prepare()
        layers, frontiers = sample_layers(graph, graph.rules(fanouts), new_take, new_pick)
    return graph.wrap(layers, frontiers)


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
        layers: list[Layer] = []
        frontiers = [compiled_without_grad(steps.seed_frontier)(view, graph.seeds, graph.sizes)]
        for layer in reversed(rules):
            rows, runs, place = compiled_without_grad(steps.plan_runs)(view, frontiers[0], layer, generator)
            take = new_take(view)
            found = [take(view, run, layer[0][run[2]], generator) for run in runs]
            edges, frontier = compiled_without_grad(steps.compact)(view, frontiers[0], rows, found, place, table)
            layers.insert(0, edges)
            frontiers.insert(0, frontier)
        return layers, frontiers
