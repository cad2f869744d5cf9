"""Our replacements for PyG's loaders beside PyG's on pyg-lib, and `aggregate` beside torch-scatter.

Both sides run in PyG's environment, on one torch and one `Data`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import graphs
from benchmarks.suite import OURS, Case, Contender, Group, Job, Work, held

LOADERS = Group("loaders", 2)


def _noise(*shape: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).random(shape, np.float32))


@held
def edge_list(graph: str) -> tuple[Tensor, int]:
    """Sorted by source, as PyG's data sets are, and the number of nodes."""
    indptr, indices = graphs.load(graph, "int64")
    return torch.stack([torch.repeat_interleave(indptr.diff()), indices]), len(indptr) - 1


@held
def data_of(graph: str, width: int, types: int, extra: str | None) -> Any:
    from torch_geometric.data import Data

    edge_index, nodes = edge_list(graph)
    data = Data(edge_index=edge_index, num_nodes=nodes)
    if width:
        data.x, data.y = _noise(nodes, width), torch.arange(nodes) % 7
    if extra == "weight":
        data.weight = _noise(data.num_edges) + 0.01
    if extra == "time":
        data.time = (_noise(nodes) * 1e6).long()
    if types:  # a relation for each pair of node types
        kind = torch.arange(nodes) % types
        return data.to_heterogeneous(kind, types * kind[edge_index[0]] + kind[edge_index[1]])
    return data


def _loaders(library: str) -> Any:
    import torch_geometric.loader

    import gnnpipe.interop

    return gnnpipe.interop if library == OURS else torch_geometric.loader


def epoch(
    library: str,
    graph: str,
    width: int,
    fanouts: Sequence[int],
    batch_size: int,
    batches: int,
    links: bool = False,
    types: int = 0,
    **options: Any,
) -> Job:
    data = data_of(graph, width, types, options.get("weight_attr") or options.get("time_attr"))
    rng = np.random.default_rng(0)
    count = data.num_edges if links else data["0"].num_nodes if types else data.num_nodes
    chosen = torch.from_numpy(rng.choice(count, batch_size * batches, replace=False))
    inputs = data.edge_index[:, chosen] if links else ("0", chosen) if types else chosen
    kind = _loaders(library).LinkNeighborLoader if links else _loaders(library).NeighborLoader
    loader = kind(data, list(fanouts), inputs, batch_size=batch_size, shuffle=True, **options)

    def call(_: None) -> Work:
        sizes = [(batch.num_nodes, batch.num_edges) for batch in loader]
        return {"nodes": sum(nodes for nodes, _ in sizes), "edges": sum(edges for _, edges in sizes)}

    return Job(call, lambda work: work)


def construction(library: str, graph: str) -> Job:
    data = data_of(graph, 0, 0, None)
    kind = _loaders(library).NeighborLoader
    return Job(lambda _: kind(data, [10], batch_size=1024), lambda loader: {"batches": len(loader)})


def both(setup: Callable[..., Job]) -> list[Contender]:
    return [
        Contender(OURS, partial(setup, OURS), "pyg", role="ours"),
        Contender("PyG on pyg-lib", partial(setup, "pyg"), "pyg"),
    ]


def loader_case(
    graph: str, width: int, fanouts: Sequence[int], batch_size: int, batches: int, note: str = "", **options: Any
) -> Case:
    parts = [
        "LinkNeighborLoader" if options.get("links") else "NeighborLoader",
        graphs.label(graph),
        f"{batches} batches of {batch_size:,}",
        str(list(fanouts)),
        f"{width:,} features" if width else "no features",
        note,
    ]
    return Case(
        ", ".join(filter(None, parts)),
        both(epoch),
        {"graph": graph, "width": width, "fanouts": fanouts, "batch_size": batch_size, "batches": batches, **options},
        data=graph,
        threads=2 if options.get("num_workers") else 1,
        target=2,
        group=LOADERS,
        tolerance=0.03,
        slow=graph == "hubs",
        available=graphs.available(graph),
    )


def reduction(way: str, graph: str, seeds: int, width: int, reduce: str, backward: bool) -> Job:
    """On a fresh block for each call, as in training: nothing that was derived from the last one is reused."""
    from torch_scatter import scatter, segment_csr

    import gnnpipe

    edge_index, nodes = edge_list(graph)
    whole = gnnpipe.Graph.from_edges(*edge_index.flip(0), nodes)
    features = _noise(nodes, width)

    def draw(number: int) -> Any:
        generator = torch.Generator().manual_seed(number)
        (block,) = gnnpipe.sample_blocks(
            whole, torch.randperm(nodes, generator=generator)[:seeds], [10], generator=generator
        )
        return block, block.edge_index, features[block.src_nodes].requires_grad_(backward)

    def call(given: Any) -> Tensor:
        block, (src, dst), x = given
        if way == OURS:
            out = gnnpipe.aggregate(block, x, reduce)
        elif way == "segment_csr":
            out = segment_csr(x.index_select(0, src), block.indptr, reduce=reduce)
        else:
            out = scatter(x.index_select(0, src), dst, 0, dim_size=block.num_dst, reduce=reduce)
        if backward:
            out.backward(out.detach())
        return out

    return Job(call, lambda out: {"rows that are not zero": int(out.any(1).sum())}, draw)


def reduction_case(graph: str, seeds: int, reduce: str, backward: bool) -> Case:
    return Case(
        f"aggregate, {reduce}, block of {seeds:,} x 10, 128 features{', with backward' if backward else ''}",
        [
            Contender(OURS, partial(reduction, OURS), "pyg", role="ours"),
            *(Contender(f"torch-scatter {way}", partial(reduction, way), "pyg") for way in ("segment_csr", "scatter")),
        ],
        {"graph": graph, "seeds": seeds, "width": 128, "reduce": reduce, "backward": backward},
        data=graph,
        target=2,
    )


CASES = [
    loader_case("cora", 1433, [10, 10], 128, 16),
    loader_case("cora", 0, [10, 10], 128, 16),
    loader_case("arxiv", 128, [10, 10], 32, 64),
    loader_case("arxiv", 0, [15, 10, 5], 1024, 4),
    loader_case("arxiv", 128, [15, 10, 5], 1024, 4),
    loader_case("arxiv", 128, [15, 10, 5], 1024, 16, "2 workers", num_workers=2, persistent_workers=True),
    loader_case("arxiv", 128, [-1], 4096, 4),
    loader_case("arxiv", 0, [10, 10], 1024, 2, "weighted", weight_attr="weight"),
    loader_case("arxiv", 0, [10, 10], 1024, 4, "disjoint", disjoint=True),
    loader_case("arxiv", 0, [10, 10], 1024, 4, "temporal", time_attr="time"),
    loader_case("arxiv", 128, [10, 10], 1024, 4, "4 relations", types=2),
    loader_case("small", 128, [3, 3], 32, 16, "25 relations", types=5),
    loader_case("arxiv", 128, [10, 10], 512, 4, "binary negatives", links=True, neg_sampling="binary"),
    loader_case("hubs", 0, [15, 10, 5], 1024, 4),
    Case("building a NeighborLoader, arxiv stand-in", both(construction), {"graph": "arxiv"}, data="arxiv", target=1),
    *(
        reduction_case(graph, seeds, reduce, backward)
        for graph, seeds in (("small", 256), ("arxiv", 10_000))
        for reduce, backward in (("mean", False), ("mean", True), ("max", True))
    ),
]
