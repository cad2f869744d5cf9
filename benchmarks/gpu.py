"""Tests and times gnnpipe on a GPU, beside its CPU path. It downloads nothing: python -m benchmarks.gpu"""

import argparse
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

import gnnpipe
from benchmarks import graphs
from benchmarks.folders import ROOT
from gnnpipe.sampling import labor_blocks, random_walks
from gnnpipe.sparse import silence_beta_warning

CPU = torch.device("cpu")
FANOUTS, SEEDS, WIDTH, CLASSES = [15, 10, 5], 1024, 100, 47


def clock(device: torch.device) -> float:
    """The time once the device has finished all that is queued."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def rate(work: Iterator[int], device: torch.device, seconds: float) -> float:
    """What `work` yields in a second, once it is steady.

    The first item builds indexes and compiles. A first round fills the allocators' caches and uses up a loader's
    head start, which would hide a model's waits.
    """
    next(work)
    for span in (seconds / 2, seconds):
        begin, total = clock(device), next(work)
        while time.perf_counter() - begin < span:
            total += next(work)
    return total / (clock(device) - begin)


def load(name: str, device: torch.device) -> gnnpipe.Graph:
    indptr, indices = (each.to(device) for each in graphs.load(name))
    ones = torch.ones(1, device=device).expand(len(indices))  # which stands for no weights
    size = [len(indptr) - 1] * 2
    silence_beta_warning()
    return gnnpipe.Graph(torch.sparse_csr_tensor(indptr, indices, ones, size, device=device, check_invariants=False))


def samplers(graph: gnnpipe.Graph) -> dict[str, Callable[[Tensor], int]]:
    """Each samples from seeds, and returns how many edges it took."""
    device = graph.device
    prob, times = torch.rand(graph.num_edges, device=device), torch.randint(1000, (graph.num_edges,), device=device)
    halves = graph.edge_index.chunk(2, 1)
    edges = {("a", "r", "b"): halves[0], ("b", "s", "a"): halves[0], ("a", "t", "a"): halves[1]}
    typed = gnnpipe.HeteroGraph.from_edges(edges, dict.fromkeys("ab", graph.num_nodes))

    def count(blocks: Iterable[gnnpipe.Block]) -> int:
        return sum(block.num_edges for block in blocks)

    def blocks(seeds: Tensor, **options: Any) -> int:
        return count(gnnpipe.sample_blocks(graph, seeds, FANOUTS, **options))

    return {
        "uniform": blocks,
        "replace": lambda seeds: blocks(seeds, replace=True),
        "exclude": lambda seeds: blocks(seeds, exclude=seeds),
        "prob": lambda seeds: blocks(seeds, prob=prob),
        "LABOR": lambda seeds: count(labor_blocks(graph, seeds, FANOUTS)),
        "temporal": lambda seeds: blocks(seeds, edge_time=times, seed_time=900),
        "typed": lambda seeds: sum(
            sum(layer.num_edges.values()) for layer in gnnpipe.sample_blocks(typed, {"a": seeds}, FANOUTS)
        ),
        "walks": lambda seeds: int(random_walks(graph, seeds.repeat(10), 20).moved.sum()),
    }


def time_samplers(graph: gnnpipe.Graph, seconds: float) -> Iterator[tuple[str, float]]:
    def seeds() -> Iterator[Tensor]:
        while True:
            yield torch.randint(graph.num_nodes, (SEEDS,), device=graph.device)

    for name, call in samplers(graph).items():
        yield name, rate(map(call, seeds()), graph.device, seconds)


class Sage(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = itertools.pairwise([WIDTH, 256, 256, CLASSES])
        self.layers = nn.ModuleList(nn.Linear(2 * inputs, outputs) for inputs, outputs in widths)

    def forward(self, blocks: list[gnnpipe.Block], x: Tensor) -> Tensor:
        for i, (layer, block) in enumerate(zip(self.layers, blocks, strict=True)):
            x = x.relu() if i else x
            x = layer(torch.cat([x[: block.num_dst], gnnpipe.aggregate(block, x, "mean")], 1))
        return x


def time_loader(graph: gnnpipe.Graph, home: torch.device, device: torch.device, seconds: float) -> list[float]:
    """Batches a second: of the loader alone, of training from it, and of training from batches that lie ready."""
    x, y = torch.rand(graph.num_nodes, WIDTH, device=home), torch.randint(CLASSES, (graph.num_nodes,), device=home)
    seeds = torch.arange(graph.num_nodes, device=graph.device)
    loader = gnnpipe.NodeLoader(graph, seeds, FANOUTS, x=x, y=y, batch_size=SEEDS, shuffle=True, device=device)
    model = Sage().to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, foreach=False)

    def batches() -> Iterator[Any]:
        while True:
            yield from loader

    def step(batch: Any) -> int:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch.blocks, batch.x), batch.y).backward()
        optimizer.step()
        return 1

    loading, training = rate((1 for _ in batches()), device, seconds), rate(map(step, batches()), device, seconds)
    ready = list(itertools.islice(batches(), 4))
    return [loading, training, rate(map(step, itertools.cycle(ready)), device, seconds)]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cuda; or cpu or sim, which only show that this command works")
    parser.add_argument("--graph", default="products", choices=graphs.STAND_INS)
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    parser.add_argument("--tests", nargs="*", default=["tests"], help="files or folders; none skips the tests")
    args = parser.parse_args(arguments)
    if args.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("torch finds no GPU; --device cpu --graph small shows what this command does")
    if args.device == "sim":
        from tests.device.simulation import install

        os.environ["GNNPIPE_COMPILE"] = "0"
        install()
    device = torch.empty(0, device=args.device).device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type}, which is no GPU"
    print(f"torch {torch.__version__} on {name}; {torch.get_num_threads()} CPU threads", flush=True)

    torch.manual_seed(0)
    on_cpu, on_device = load(args.graph, CPU), load(args.graph, device)
    print(f"\n{graphs.label(args.graph)}, {SEEDS:,} seeds, {FANOUTS}")
    print("\n| M edges a second | CPU | device |\n|---|---|---|")
    usual = dict(time_samplers(on_cpu, args.seconds))
    for sampler, edges in time_samplers(on_device, args.seconds):
        print(f"| {sampler} | {usual[sampler] / 1e6:.1f} | {edges / 1e6:.1f} |", flush=True)

    print("\n| graph, features, model | batches a second | with GraphSAGE | the model waits |\n|---|---|---|---|")
    for title, graph, home, target in [
        ("CPU, CPU, CPU", on_cpu, CPU, CPU),
        ("CPU, CPU, device", on_cpu, CPU, device),
        ("CPU, device, device", on_cpu, device, device),
        ("device, device, device", on_device, device, device),
    ]:
        loading, training, unhindered = time_loader(graph, home, target, args.seconds)
        print(f"| {title} | {loading:.1f} | {training:.1f} | {max(1 - training / unhindered, 0):.0%} |", flush=True)

    command = [sys.executable, "-m", "pytest", "-q", "--device", args.device, *args.tests]
    return subprocess.run(command, cwd=ROOT, check=False).returncode if args.tests else 0


if __name__ == "__main__":
    sys.exit(main())
