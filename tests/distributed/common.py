"""The graph that servers and ranks hold, and how their processes start."""

import os
import subprocess
import sys
from pathlib import Path

import torch

from gnnpipe import Graph
from gnnpipe.columns import Ragged
from tests.sampling_reference import assert_same_blocks

ROOT = Path(__file__).parents[2]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


def make_graph(num_nodes=300, num_edges=3000, weighted=True):
    """With parallel edges, self loops, a hub and isolated nodes, in a shuffled edge list."""
    generator = torch.Generator().manual_seed(0)

    def rand(*shape):
        return torch.rand(shape, generator=generator)

    src, dst = (rand(num_edges) * num_nodes).long(), (rand(num_edges) ** 2 * (num_nodes - 5)).long()
    ndata = {"x": rand(num_nodes, 3).bfloat16(), "y": torch.arange(num_nodes), "flag": rand(num_nodes) < 0.5}
    ndata["count"] = torch.arange(num_nodes).to(torch.uint16)
    edata = {"p": rand(num_edges).round(decimals=1), "time": (rand(num_edges) * 100).to(torch.int16)}
    return Graph.from_edges(src, dst, num_nodes, rand(num_edges) if weighted else None, ndata, edata)


def with_columns(graph):
    """Strings, rows of unequal shapes and sparse rows, per node and per edge."""
    for data, count in ((graph.ndata, graph.num_nodes), (graph.edata, graph.num_edges)):
        data["name"] = ["é" * (i % 3) + str(i) for i in range(count)]
        data["tags"] = Ragged([torch.full([i % 3, 2], i) for i in range(count)])
        data["words"] = (torch.arange(count * 5.0).view(-1, 5) % 7 // 5).to_sparse()
    return graph


def as_lists(column):
    rows = column.to_dense() if isinstance(column, torch.Tensor) else column
    return (
        type(column),
        getattr(column, "layout", None),
        [row if isinstance(row, str) else row.tolist() for row in rows],
    )


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def as_served(generator=None):
    """The generator that a server draws from, for a call with this one."""
    return seeded(int(torch.randint(2**62, (), generator=generator)))


def assert_same_batches(first, second):
    for a, b in zip(first, second, strict=True):
        assert_same_blocks(a.blocks, b.blocks)
        assert a.x.equal(b.x)
        assert a.y.equal(b.y)


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "GNNPIPE_TOKEN"}
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=inherited | LOOPBACK | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def end(process):
    process.kill()
    process.communicate()
