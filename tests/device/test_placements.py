"""The three placements of graph and features, and the command that times them. On a GPU, these use its streams."""

import pytest
import torch

import gnnpipe
from benchmarks import gpu, graphs
from tests.loading.common import random_graph


@pytest.mark.parametrize("num_threads", [0, 3])
@pytest.mark.parametrize("moved", ["nothing", "features", "graph and features"])
def test_each_placement_gives_the_whole_graphs_result(device, moved, num_threads):
    graph, x = random_graph(), torch.randn(60, 5000)  # wide enough for a pinned buffer of its own
    turned = gnnpipe.Graph.from_edges(*graph.edge_index.flip(0), num_nodes=60)
    expected = gnnpipe.aggregate(turned, gnnpipe.aggregate(turned, x, "mean"), "mean")
    graph, x = graph.to(device if "graph" in moved else "cpu"), x.to(device if "features" in moved else "cpu")
    # The workers meet at the reversed graph, which the first of them builds.
    options = {"edge_dir": "out", "batch_size": 10, "num_threads": num_threads, "device": device}
    results = []
    for mb in gnnpipe.NodeLoader(graph, range(60), [-1, -1], x=x, **options):
        results.append(gnnpipe.aggregate(mb.blocks[1], gnnpipe.aggregate(mb.blocks[0], mb.x, "mean"), "mean"))
    assert results[0].device == device
    torch.testing.assert_close(torch.cat(results).cpu(), expected)


def test_the_command_prints_every_figure(device, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(graphs, "CACHE", tmp_path)
    monkeypatch.setitem(graphs.STAND_INS, "small", graphs.Shape(64, 500, 0.5))
    monkeypatch.setattr(gpu, "SEEDS", 32)
    assert gpu.main(["--device", device.type, "--graph", "small", "--seconds", "0", "--tests"]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
    assert len(rows) == (1 + 8) + (1 + 4)
