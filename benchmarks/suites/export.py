"""The scripted and the exported `NeighborSampler`, beside the plain call. All give every field."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from benchmarks import graphs
from benchmarks.suite import OURS, Case, Contender, Job, time_over
from benchmarks.suites import _samplers as samplers
from benchmarks.suites._samplers import Task


def _job(task: Task, convert: Callable[[Any], Any], fields: Callable[[Any], Any]) -> Job:
    import gnnpipe

    prob = samplers.weights(task.graph) if task.prob else None
    sampler = convert(gnnpipe.NeighborSampler(samplers.csc(task.graph), task.fanouts, task.replace, prob))
    return replace(samplers.ours(task), call=lambda request: [fields(block) for block in sampler(request.seeds)])


def scripted(task: Task) -> Job:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
        return _job(task, torch.jit.script, lambda block: (block.adj, block.src_nodes, block.edge_ids))


def exported(task: Task) -> Job:
    def convert(module: Any) -> Any:
        any_number = [{0: torch.export.Dim("seeds")}]
        program = torch.export.export(module, (torch.arange(8),), dynamic_shapes=any_number, strict=False)
        program.graph.eliminate_dead_code()
        return program.module()

    return _job(task, convert, lambda block: (block["indices"], block["src_nodes"], block["edge_ids"]))


ROUTES = [
    *([Contender("scripted", scripted, role="info")] if hasattr(torch.jit, "script") else []),
    *([Contender("exported", exported, role="info")] if torch.__version__ >= "2.7" else []),
]


def case(task: Task) -> Case:
    return Case(
        f"{graphs.label(task.graph)}, {task.seeds:,} seeds, {list(task.fanouts)}{', prob' * task.prob}",
        [Contender(OURS, samplers.ours_finished, role="ours"), *ROUTES],
        {"task": task},
        data=task.graph,
        figures=[time_over(route.name, OURS, f"time when {route.name}") for route in ROUTES],
        tolerance=0.01,
    )


CASES = [
    case(Task("arxiv", 32, [10, 10])),
    case(Task("arxiv", 1024, [15, 10, 5])),
    case(Task("arxiv", 1024, [10, 10], prob=True)),
    case(Task("products", 32, [10, 10])),
    case(Task("products", 1024, [15, 10, 5])),
]
