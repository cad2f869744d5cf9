"""What the tests of TorchScript and of torch.export share."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import Tensor, nn

import gnnpipe
from gnnpipe.scripting.tuples import BlockTuple
from tests.sampling_reference import graph_with_degrees

NUM_NODES = 3000

# torch 2.7 says this of any program that holds a tensor which is no buffer.
quiet_export = pytest.mark.filterwarnings(
    "ignore:Attempted to insert a get_attr Node", "ignore:Node .* does not reference"
)
needs_export = pytest.mark.skipif(torch.__version__ < "2.7", reason="needs the torch.export of torch 2.7")


def export(module, device="cpu", strict=False):
    seeds = torch.arange(3, device=device)
    return torch.export.export(module, (seeds,), dynamic_shapes=[{0: torch.export.Dim("seeds")}], strict=strict)


def skewed_graph(device="cpu", weighted=False):
    """With empty rows, hubs and parallel edges, and edge ids that are not positions."""
    graph = graph_with_degrees(torch.empty(NUM_NODES).log_normal_(1.8, 1.1).long(), device)
    weight = torch.rand(graph.num_edges, device=device) if weighted else None
    return gnnpipe.Graph.from_edges(*graph.edge_index, NUM_NODES, weight)


def sparse_prob(graph):
    return torch.randn(graph.num_edges, device=graph.device).relu()


class Layers(nn.Module):
    """Two layers that use every reduction between them."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 5), nn.Linear(5, 2)

    def forward(self, blocks: list[BlockTuple], x: Tensor) -> Tensor:
        outer, inner = blocks[0], blocks[1]
        h = self.first(x[: outer.num_dst] + gnnpipe.aggregate(outer, x, "mean")).tanh()
        return self.second(h[: inner.num_dst] + gnnpipe.aggregate(inner, h) + gnnpipe.aggregate(inner, h, "max"))


class Model(nn.Module):
    def __init__(self, graph, fanouts):
        super().__init__()
        self.sampler = gnnpipe.NeighborSampler(graph, fanouts)
        self.register_buffer("x", torch.randn(graph.num_nodes, 3))
        self.layers = Layers()
        self.to(graph.device)

    def forward(self, seeds: Tensor) -> Tensor:
        blocks = self.sampler(seeds)
        return self.layers(blocks, self.x[blocks[0].src_nodes])


def run_without_gnnpipe(code, folder):
    """Runs `code` in `folder`, in a process where importing gnnpipe fails."""
    prelude = "import sys; sys.modules['gnnpipe'] = None; import torch\n"
    result = subprocess.run([sys.executable, "-c", prelude + code], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def in_threads(call, inputs):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(call, inputs))
