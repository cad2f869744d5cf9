"""Neighbour sampling: `sample_blocks` beside DGL, GraphBolt, pyg-lib and torch-sparse."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import graphs
from benchmarks.suite import ALL_READ, OURS, Case, Contender, Figure, Group, Timing, peak_memory, time_over
from benchmarks.suites import _samplers as samplers
from benchmarks.suites._samplers import Task

GNNPIPE = Contender(OURS, samplers.ours, role="ours")
FINISHED = Contender(ALL_READ, samplers.ours_finished, role="info")
DGL = [
    Contender("DGL fused", partial(samplers.dgl_fused, dtype="int32"), "dgl"),
    Contender("DGL fused int64", partial(samplers.dgl_fused, dtype="int64"), "dgl"),
    Contender("DGL NeighborSampler", samplers.dgl_sampler, "dgl"),
    Contender("GraphBolt", samplers.graphbolt, "dgl"),
]
PYG_LIB = Contender("pyg-lib", samplers.pyg_lib, "pyg")
TORCH_SPARSE = Contender("torch-sparse", samplers.torch_sparse, "pyg")
PEERS = [*DGL, PYG_LIB, TORCH_SPARSE]
VARIANTS = [
    Contender("materialised values", samplers.ours_with_values, role="info"),
    Contender("Graph from unsorted edges", samplers.ours_from_edges, role="info"),
    Contender("sample_neighbors + to_block", samplers.ours_in_two_steps, role="info"),
]

TWO_THREADS = Group("two threads", 2)
GRID = Group("grid", 2)
REAL = Group("real graphs of 5,000 nodes and more", 1.2)
UNTUNED = Group("other inputs", 1.8)
USUAL = [15, 10, 5]
HEADLINE = {"arxiv": 2, "products": 3}


def case(task: Task, note: str = "", others: Sequence[Contender] = PEERS, **options: Any) -> Case:
    parts = [graphs.label(task.graph), f"{task.seeds:,} seeds", str(list(task.fanouts)), note]
    return Case(
        ", ".join(filter(None, parts)),
        [GNNPIPE, *[FINISHED] * any(other.role == "peer" for other in others), *others],
        {"task": task},
        data=task.graph,
        available=graphs.available(task.graph),
        **{"tolerance": 0.01, **options},
    )


def ours_on(name: str, other: Task, same_work: bool = False) -> Contender:
    """Our call on another task than the case's."""
    return Contender(name, lambda task: samplers.ours(other), role="info", same_work=same_work)


def ten_times(task: Task, usual: Task, note: str, at_most: float = 2) -> Case:
    def growth(timings: Mapping[str, Timing]) -> float:
        large, small = (timings[n].seconds / timings[n].work["edges"] for n in (OURS, "a tenth"))
        return large / small

    figure = Figure("time per sampled edge, against a tenth of the size", growth, at_most=at_most)
    return case(task, note, [ours_on("a tenth", usual)], figures=[figure, peak_memory()], memory=True)


def larger_hubs(task: Task, note: str, at_most: float = 2) -> Case:
    return ten_times(replace(task, graph="hubs-x10"), task, note, at_most)


def larger_graph(seeds: int) -> Case:
    task = Task("small-x1000", seeds, [10, 10])
    one_copy = ours_on("one copy", replace(task, graph="small"), same_work=True)
    scattered = ours_on("scattered", replace(task, scatter=True))
    figures = [
        time_over(OURS, "one copy", "time against a graph 1,000 times smaller", at_most=2),
        time_over("scattered", "one copy", "the same with seeds from all copies (a larger sample)"),
    ]
    return case(task, others=[one_copy, scattered], figures=figures)


CASES = [
    *(case(Task(graph, 1024, USUAL), target=target) for graph, target in HEADLINE.items()),
    *(case(Task(graph, 1024, USUAL), "2 threads", threads=2, target=2, group=TWO_THREADS) for graph in HEADLINE),
    *(
        case(Task(graph, seeds, [fanout]), target=1.1, group=GRID)
        for graph in ("arxiv", "reddit", "livejournal")
        for fanout in (5, 20, 40)
        for seeds in (6400, 12800, 25600, 51200)
    ),
    *(
        case(Task(graph, 1024, fanouts), target=0.8, group=REAL)
        for graph in ("slashdot", "FB15k-237", "PROTEINS", "IMDB-BINARY")
        for fanouts in (USUAL, [25, 10], [-1])
    ),
    case(Task("cora", 1024, USUAL)),
    *(
        case(task, target=1, group=UNTUNED)
        for task in (
            Task("communities", 1024, USUAL),
            Task("tiny-degrees", 1024, USUAL),
            Task("hubs", 1024, USUAL, hubs=10),
            Task("arxiv", 1024, [-1, -1]),
            Task("products", 4096, [-1]),
            Task("reddit", 1024, [300]),
            Task("products", 256, [100, 100]),
            Task("arxiv", 1024, [10, 10, 10, 10]),
            Task("products", 512, [5, 5, 5, 5]),
        )
    ),
    *(
        option
        for graph in HEADLINE
        for option in (
            case(Task(graph, 1024, USUAL, prob=True), "prob", [*DGL, PYG_LIB], target=2),
            case(Task(graph, 1024, USUAL, replace=True), "replace", target=2),
            # The peers drop excluded edges after the draw, so they return a few less.
            case(Task(graph, 1024, USUAL, exclude=True), "exclude", DGL, target=2, tolerance=0.05),
        )
    ),
    case(Task("arxiv", 32, [10, 10]), "against DGL and GraphBolt", DGL, target=1),
    case(Task("arxiv", 32, [10, 10]), "against pyg-lib", [PYG_LIB], target=0.5),
    *(
        case(
            Task(graph, 1024, USUAL),
            "variants",
            VARIANTS,
            figures=[time_over(v.name, OURS, f"time with {v.name}") for v in VARIANTS],
            slow=graph == "products",
        )
        for graph in HEADLINE
    ),
    larger_graph(32),
    larger_graph(1024),
    larger_hubs(Task("hubs", 1024, USUAL, hubs=10), "hubs of a million"),
    larger_hubs(Task("hubs", 1024, [-1], hubs=10), "hubs of a million"),
    # A weighted draw has to read all of a hub's weights, so ten times the time is linear.
    larger_hubs(Task("hubs", 1024, [10], hubs=10, prob=True), "hubs of a million, prob", 20),
    ten_times(Task("reddit", 1024, [3000]), Task("reddit", 1024, [300]), "large fanout"),
    ten_times(
        Task("hubs-x10", 1024, [3000], hubs=10),
        Task("hubs-x10", 1024, [300], hubs=10),
        "large fanout",
    ),
]
