"""Whole epochs on all cores, beside DGL's, GraphBolt's and PyG's loaders with and without worker processes."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import graphs
from benchmarks.folders import real_data
from benchmarks.suite import OURS, Case, Contender, Figure, Job
from benchmarks.suites import _loaders as loaders
from benchmarks.suites._loaders import Epoch

CORES = os.cpu_count() or 1
USUAL = [15, 10, 5]


def peer(name: str, setup: Callable[..., Job], environment: str, **options: Any) -> list[Contender]:
    return [
        Contender(f"{name}, {workers} workers", partial(setup, workers=workers), environment, **options)
        for workers in (0, CORES)
    ]


def case(kind: str, epoch: Epoch, ours: Callable[..., Job], others: list[Contender], **options: Any) -> Case:
    return Case(
        f"{kind}, {graphs.label(epoch.graph)}, {epoch.batches} batches of {epoch.batch_size:,}, {list(epoch.fanouts)}",
        [Contender(OURS, ours, role="ours"), *others],
        {"epoch": epoch},
        data=epoch.graph,
        threads=CORES,
        tolerance=0.05,
        available=graphs.available(epoch.graph),
        **options,
    )


def milliseconds(name: str) -> Figure:
    return Figure(name, lambda timings: timings[name].seconds * 1000, " ms")


NODE_PEERS = [
    *peer("DGL", loaders.dgl_nodes, "dgl"),
    *peer("GraphBolt", loaders.graphbolt_nodes, "dgl"),
    *peer("PyG", loaders.pyg_nodes, "pyg", same_work=False),
]
LINK_PEERS = [
    *peer("DGL", loaders.dgl_links, "dgl"),
    *peer("GraphBolt", loaders.graphbolt_links, "dgl"),
    *peer("PyG", loaders.pyg_links, "pyg", same_work=False),
]
GRAPH_PEERS = [*peer("DGL", loaders.dgl_graphs, "dgl"), *peer("PyG", loaders.pyg_graphs, "pyg")]
APART = [
    Contender("our loader alone", loaders.our_nodes, role="info"),
    Contender("our model alone", partial(loaders.our_training, model_alone=True), role="info"),
    Contender("DGL's loader alone", partial(loaders.dgl_nodes, workers=0), "dgl", role="info"),
]

CASES = [
    case("NodeLoader", Epoch("arxiv", 30, 1024, USUAL), loaders.our_nodes, NODE_PEERS, target=4),
    case("NodeLoader", Epoch("arxiv", 128, 32, [10, 10]), loaders.our_nodes, NODE_PEERS, target=2),
    case("NodeLoader", Epoch("arxiv", 56, 32, USUAL), loaders.our_nodes, NODE_PEERS, target=2),
    case("LinkLoader", Epoch("arxiv", 30, 512, [10, 10]), loaders.our_links, LINK_PEERS, target=3),
    case(
        "GraphSAGE training",
        Epoch("arxiv", 30, 256, USUAL),
        loaders.our_training,
        [*peer("DGL", loaders.dgl_training, "dgl"), *APART],
        target=2,
        figures=[milliseconds(part.name) for part in APART],
    ),
    # The other peers would take minutes here.
    case("NodeLoader", Epoch("products", 30, 1024, USUAL), loaders.our_nodes, NODE_PEERS[:1], target=5),
    case("NodeLoader", Epoch("cora", 40, 64, [25, 10]), loaders.our_nodes, NODE_PEERS, target=2),
    case("NodeLoader", Epoch("slashdot", 30, 1024, USUAL), loaders.our_nodes, NODE_PEERS, target=2),
    *(
        Case(
            f"GraphLoader, {name}, batches of {size}",
            [Contender(OURS, loaders.our_graphs, role="ours"), *GRAPH_PEERS],
            {"folder": folder, "batch_size": size},
            data=name,
            threads=CORES,
            target=8,
            available=real_data(folder) is not None,
        )
        for name, folder in (("NCI1", "tu/NCI1"), ("ogbg-molbace", "ogb/ogbg_molbace"))
        for size in (32, 256)
    ),
]
