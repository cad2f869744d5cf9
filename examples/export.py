"""Trains GraphSAGE, saves it with its sampler, and serves it without gnnpipe: python examples/export.py"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import gnnpipe
from gnnpipe.scripting import BlockTuple

# All that a server needs. The first line makes any import of gnnpipe fail.
SERVER = """
import sys; sys.modules["gnnpipe"] = None
import torch

route, path, *nodes = sys.argv[1:]
model = torch.jit.load(path) if route == "script" else torch.export.load(path).module()
with torch.no_grad():
    print(*model(torch.tensor([int(node) for node in nodes])).argmax(1).tolist())
"""


class SageLayer(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbors = nn.Linear(inputs, outputs, bias=False)

    def forward(self, block: BlockTuple, x: Tensor) -> Tensor:
        return self.own(x[: block.num_dst]) + self.neighbors(gnnpipe.aggregate(block, x, "mean"))


class Classifier(nn.Module):
    """Node ids in, class scores out. It holds the graph, the features and the weights."""

    def __init__(self, graph, hidden, classes):
        super().__init__()
        self.sampler = gnnpipe.NeighborSampler(graph, [10, 10])
        self.register_buffer("x", graph.ndata["x"])
        self.first = SageLayer(self.x.shape[1], hidden)
        self.second = SageLayer(hidden, classes)

    def forward(self, seeds: Tensor) -> Tensor:
        blocks = self.sampler(seeds)
        hidden = self.first(blocks[0], self.x[blocks[0].src_nodes]).relu()
        return self.second(blocks[1], hidden)


def communities(num_nodes=2000, classes=4, degree=15):
    """Four edges in five stay within a class. A node's own features say little about its class."""
    y = torch.arange(num_nodes) % classes
    dst = torch.arange(num_nodes).repeat(degree)
    src = torch.randint(num_nodes, dst.shape)
    src = torch.where(torch.rand(dst.shape) < 0.75, src - y[src] + y[dst], src)
    x = F.one_hot(y) + 1.5 * torch.randn(num_nodes, classes)
    return gnnpipe.Graph.from_edges(src, dst, ndata={"x": x, "y": y})


def train(model, nodes, y, epochs):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(epochs):
        for seeds in nodes[torch.randperm(len(nodes))].split(256):
            optimizer.zero_grad()
            F.cross_entropy(model(seeds), y[seeds]).backward()
            optimizer.step()


def save(model, route, folder):
    if route == "script":
        path = folder / "model.pt"
        torch.jit.save(torch.jit.script(model), path)
    else:
        path = folder / "model.pt2"
        any_number = {"seeds": {0: torch.export.Dim("seeds")}}
        program = torch.export.export(model, (torch.arange(8),), dynamic_shapes=any_number, strict=False)
        program.graph.eliminate_dead_code()  # such as the fields of blocks that the model never reads
        torch.export.save(program, path)
    return path


def serve(route, path, nodes):
    command = [sys.executable, "-c", SERVER, route, str(path), *map(str, nodes.tolist())]
    answer = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return torch.tensor([int(label) for label in answer.split()])


def main(arguments=None):
    routes = ["export"] * (torch.__version__ >= "2.7") + ["script"] * hasattr(torch.jit, "script")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--route", choices=routes, default=routes[0], help="those that this torch has")
    parser.add_argument("--out", type=Path, help="a folder to keep the saved model in")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    torch.manual_seed(args.seed)

    graph = communities()
    y = graph.ndata["y"]
    train_nodes, test_nodes = torch.randperm(graph.num_nodes).tensor_split([1500])
    model = Classifier(graph, 32, 4)
    train(model, train_nodes, y, args.epochs)
    with torch.no_grad():
        predicted = model.eval()(test_nodes).argmax(1)
    print(f"test accuracy with gnnpipe {(predicted == y[test_nodes]).float().mean():.4f}")

    with tempfile.TemporaryDirectory() as scratch:
        folder = args.out or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        path = save(model, args.route, folder)
        print(f"saved {path.name} through {args.route}")
        served = serve(args.route, path, test_nodes)
    print(f"test accuracy without gnnpipe {(served == y[test_nodes]).float().mean():.4f}")


if __name__ == "__main__":
    main()
