"""The graph service, in a process of its own. `python -m benchmarks.stores` has the soak and the ranks."""

from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

from benchmarks import graphs
from benchmarks.suite import OURS, Case, Contender, Figure, Job, time_over
from benchmarks.suites import _services as services

FANOUTS = [15, 10, 5]
PER_LAYER, LOCAL = "a request per layer", "in this process"


def connected(stack: ExitStack, graph: str, delay: float = 0) -> Any:
    import gnnpipe
    from gnnpipe.distributed.flight.tokens import published_token

    address, _ = stack.enter_context(services.serving(services.saved(graph)))
    token = published_token(int(address.rpartition(":")[2]))  # it is not found by the proxy's port
    if delay:
        address, _ = stack.enter_context(services.delaying(address, delay))
    return stack.enter_context(gnnpipe.connect(address, token=token))


def seeds_of(graph: Any, count: int, number: int) -> torch.Tensor:
    return torch.randint(graph.num_nodes, (count,), generator=torch.Generator().manual_seed(number))


def one_batch(graph: str, seeds: int, fanouts: list[int], delay: float, per_layer: bool = False) -> Job:
    import gnnpipe

    stack = ExitStack()
    store = connected(stack, graph, delay)
    # A new server still has to fault its mapped graph in, which would be most of a small request.
    store.sample_neighbors(torch.arange(0, store.num_nodes, store.num_nodes // 50_000), 1)
    asked = SimpleNamespace(sample_neighbors=store.sample_neighbors) if per_layer else store
    counted = 0

    def draw(number: int) -> torch.Tensor:
        nonlocal counted
        counted = store.describe()["counts"]["requests"]
        return seeds_of(store, seeds, number)

    def work(blocks: Any) -> dict[str, float]:
        trips = store.describe()["counts"]["requests"] - counted
        return {"edges": sum(block.num_edges for block in blocks), f"trips, {PER_LAYER if per_layer else OURS}": trips}

    return Job(lambda ids: gnnpipe.sample_blocks(asked, ids, fanouts), work, draw, stack.close)


def epoch(graph: str, seeds: int, links: bool = False, local: bool = False) -> Job:
    import gnnpipe

    stack = ExitStack()
    source = gnnpipe.load(services.saved(graph)) if local else connected(stack, graph)

    def call(ids: torch.Tensor) -> int:
        if links:
            loader = gnnpipe.LinkLoader(source, ids.view(2, -1), [10, 10], shuffle=True, seed=0)
        else:
            loader = gnnpipe.NodeLoader(source, ids, FANOUTS, batch_size=1024, shuffle=True, seed=0)
        return sum(block.num_edges for batch in loader for block in batch.blocks)

    return Job(call, lambda edges: {"edges": edges}, partial(seeds_of, source, seeds), stack.close)


def round_trips(contender: str, **limits: float) -> Figure:
    name = f"round trips of {contender}, counted at the server"
    return Figure(name, lambda timings: timings[contender].work[f"trips, {contender}"], "", **limits)


CASES = [
    *(
        Case(
            f"{graphs.label(graph)}, 64 seeds, {fanouts}, 5 ms per round trip",
            [
                Contender(OURS, one_batch, role="ours"),
                Contender(PER_LAYER, partial(one_batch, per_layer=True), role="info"),
            ],
            {"graph": graph, "seeds": 64, "fanouts": fanouts, "delay": 0.005},
            data=graph,
            longer=6,
            tolerance=0.01,
            figures=[
                round_trips(OURS, at_most=1),
                round_trips(PER_LAYER),
                time_over(PER_LAYER, OURS, "speed against a request per layer", at_least=2.5),
            ],
        )
        for graph in ("arxiv", "products")
        for fanouts in ([5, 5, 5], FANOUTS)
    ),
    *(
        Case(
            f"{graphs.label('products')}, {name}",
            [Contender(OURS, epoch, role="ours"), Contender(LOCAL, partial(epoch, local=True), role="info")],
            {"graph": "products", "seeds": 48 * 1024, "links": links},
            data="products",
            threads=2,
            tolerance=0.01,
            figures=[time_over(LOCAL, OURS, "share of the local throughput", **target)],
        )
        for name, links, target in [
            (f"NodeLoader epoch of 48 batches of 1,024 seeds, {FANOUTS}", False, {"at_least": 0.5}),
            ("LinkLoader epoch of 48 batches of 512 random pairs, [10, 10]", True, {}),
        ]
    ),
]
