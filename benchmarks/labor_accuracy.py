"""LABOR beside neighbour sampling on real graphs: distinct nodes per batch, and GraphSAGE's accuracy.

    GNNPIPE_DATA=... python -m benchmarks.labor_accuracy

It trains on every labelled node outside the standard validation and test sets, for a fixed number of
epochs, and tests with whole neighbourhoods.
"""

import argparse
from functools import partial
from statistics import fmean, stdev

import numpy as np
import torch
from torch import Tensor, nn

import gnnpipe
from benchmarks import graphs
from benchmarks.folders import real_data
from benchmarks.suites._samplers import csc
from gnnpipe.sampling import labor_blocks

SAMPLERS = {"sample_blocks": gnnpipe.sample_blocks, "labor_blocks": labor_blocks}


class Sage(nn.Module):
    def __init__(self, inputs: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, 2 * hidden), nn.Linear(hidden, 2 * classes)])
        self.between = nn.Sequential(nn.ReLU(), nn.Dropout(0.5))

    def forward(self, blocks: list[gnnpipe.Block], h: Tensor) -> Tensor:
        for depth, (layer, block) in enumerate(zip(self.layers, blocks, strict=True)):
            own, sent = layer(self.between(h) if depth else h).chunk(2, 1)
            h = own[: block.num_dst] + gnnpipe.aggregate(block, sent, "mean")
        return h


def train_and_test(data: dict[str, Tensor], sampler: str, fanout: int, seed: int) -> tuple[float, float]:
    """The test accuracy, and the mean number of input nodes per batch."""
    torch.manual_seed(seed)
    x, y, test = data["x"].float(), data["y"].long(), data["test_idx"].long()
    graph = gnnpipe.Graph.from_edges(*data["edge_index"], num_nodes=len(x))
    train = (y >= 0).index_fill_(0, torch.cat([data["val_idx"].long(), test]), False)
    sample = partial(SAMPLERS[sampler], graph, fanouts=[fanout, fanout])
    loader = gnnpipe.NodeLoader(graph, train, sample, x=x, y=y, batch_size=256, shuffle=True, seed=seed, num_threads=0)
    model = Sage(x.shape[1], 16, int(y.max()) + 1)
    optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    inputs = []
    for _ in range(8):
        for mb in loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(mb.blocks, mb.x), mb.y).backward()
            optimiser.step()
            inputs.append(len(mb.x))
    blocks = gnnpipe.sample_blocks(graph, test, [-1, -1])
    with torch.no_grad():
        predicted = model.eval()(blocks, x[blocks[0].src_nodes]).argmax(1)
    return float((predicted == y[test]).float().mean()), fmean(inputs)


def report_accuracy(runs: int) -> None:
    print(f"| graph | fanouts | sampler | input nodes per 256 seeds | test accuracy, mean ± deviation of {runs} |")
    print("|---|---|---|---|---|")
    for name in ("cora", "citeseer"):
        with np.load(real_data(f"planetoid/{name}.npz")) as file:
            data = {key: torch.as_tensor(file[key]) for key in file}
        for fanout in (2, 5):
            for sampler in SAMPLERS:
                results = [train_and_test(data, sampler, fanout, seed) for seed in range(runs)]
                scores, inputs = zip(*results, strict=True)
                accuracy = f"{100 * fmean(scores):.1f} ± {100 * stdev(scores):.1f}%"
                print(f"| {name} | {[fanout] * 2} | {sampler} | {fmean(inputs):,.0f} | {accuracy} |", flush=True)


def report_nodes() -> None:
    print("| graph | fanouts | input nodes per 1,024 seeds: sample_blocks | labor_blocks | fewer |")
    print("|---|---|---|---|---|")
    torch.manual_seed(0)
    for name in graphs.REAL:
        adj = csc(name)
        batches = [torch.randperm(adj.shape[0])[:1024] for _ in range(20)]
        for fanouts in ([2, 2, 2], [5, 5, 5], [10, 10, 10]):
            usual, labor = (fmean(f(adj, seeds, fanouts)[0].num_src for seeds in batches) for f in SAMPLERS.values())
            print(f"| {name} | {fanouts} | {usual:,.0f} | {labor:,.0f} | {1 - labor / usual:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description="LABOR beside neighbour sampling on real graphs")
    parser.add_argument("--runs", type=int, default=5, help="trainings per row, at least 2")
    runs = parser.parse_args().runs
    if runs < 2:
        parser.error("--runs must be at least 2")
    if not all(map(real_data, [*graphs.REAL.values(), "planetoid/citeseer.npz"])):
        parser.error("set GNNPIPE_DATA to a folder with Cora, CiteSeer and Slashdot")
    report_nodes()
    print()
    report_accuracy(runs)


if __name__ == "__main__":
    main()
