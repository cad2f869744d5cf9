"""Graphs, stores and comparisons that the loaders' tests share."""

import subprocess
import sys
import threading
from pathlib import Path

import torch

import gnnpipe
from gnnpipe.loading.transfer import tensors_in
from gnnpipe.record import map_tensors

ROOT = Path(__file__).parents[2]


def random_graph(num_nodes=60, num_edges=400, device="cpu", seed=0):
    """With parallel edges and loops. `x` and `e` hold each row's own id."""
    edges = torch.randint(num_nodes, (2, num_edges), generator=torch.Generator().manual_seed(seed)).to(device)
    ndata = {"x": torch.arange(num_nodes, device=device)[:, None].repeat(1, 2).float()}
    edata = {"e": torch.arange(num_edges, device=device)}
    return gnnpipe.Graph.from_edges(*edges, num_nodes, ndata=ndata, edata=edata)


BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought", "user")


def shop():
    users, items = torch.randint(7, (30,)), torch.randint(4, (30,))
    ndata = {"user": {"x": torch.arange(7.0)}, "item": {"x": torch.arange(4.0) + 100}}
    return gnnpipe.HeteroGraph.from_edges({BUYS: (users, items), BOUGHT: (items, users)}, ndata=ndata)


def paths(sizes):
    return [gnnpipe.Graph.from_edges(range(n - 1), range(1, n), n, gdata={"i": i}) for i, n in enumerate(sizes)]


def contents(batches):
    """Every tensor of every batch, as plain values."""
    return [[tensor.tolist() for tensor in tensors_in(batch)] for batch in batches]


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("gnnpipe")]


def run_python(*arguments):
    result = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


class Store:
    """A graph behind the store protocol, which records its calls."""

    def __init__(self, graph):
        self.graph, self.num_nodes, self.calls = graph, graph.num_nodes, []

    def sample_multilayer_neighbors(self, seeds, fanouts, **options):
        self.calls.append(("sample", map_tensors(seeds, torch.Tensor.tolist)))
        return gnnpipe.sample_blocks(self.graph, seeds, fanouts, **options)

    def fetch_features(self, name, nodes):
        self.calls.append(("fetch", name))
        return self.rows(name, nodes)

    def rows(self, name, nodes):
        data = self.graph.ndata
        if isinstance(nodes, dict):
            return {kind: data[kind][name][ids] for kind, ids in nodes.items() if name in data[kind]}
        return data[name][nodes]


class AskedOnce(Store):
    def sample_with_features(self, seeds, fanouts, x, y, **options):
        blocks = self.sample_multilayer_neighbors(seeds, fanouts, **options)
        return (
            blocks,
            {key: self.rows(key, blocks[0].src_nodes) for key in x},
            {key: self.rows(key, seeds) for key in y},
        )
