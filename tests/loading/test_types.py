"""What an editor and mypy know about a user's loop."""

import subprocess
import sys

import pytest

from tests.loading.common import ROOT

SCRIPT = """
import datetime

import numpy as np
import torch
from typing_extensions import assert_type

import gnnpipe
from gnnpipe import Block, Graph, HeteroGraph
from gnnpipe.hetero import HeteroBlock


def loops(g: Graph, hg: HeteroGraph) -> None:
    for mb in gnnpipe.NodeLoader(g, torch.arange(9), [10, 5], x="x"):
        assert_type(mb.blocks[0], Block)
        assert_type(mb.to("cpu").x, torch.Tensor)
    assert_type(next(iter(gnnpipe.NodeLoader(g, [0], [5]))).seeds, torch.Tensor)
    for typed in gnnpipe.NodeLoader(hg, {"user": torch.arange(9)}, [10, 5], x="x"):
        assert_type(typed.blocks[0], HeteroBlock)
        assert_type(typed.x["user"], torch.Tensor)
    assert_type(next(iter(gnnpipe.GraphLoader([g]))), gnnpipe.Batch)
    assert_type(next(iter(gnnpipe.GraphLoader(gnnpipe.batch([g])))), gnnpipe.Batch)
    assert_type(next(iter(gnnpipe.GraphLoader([hg]))), gnnpipe.HeteroBatch)
    assert_type(gnnpipe.infer_layerwise(g, [gnnpipe.aggregate], "x"), torch.Tensor)
    assert_type(gnnpipe.sampling.induced_subgraph(g, [0]), gnnpipe.Subgraph)
    assert_type(gnnpipe.collate([g]), gnnpipe.Batch)
    assert_type(gnnpipe.transforms.relabel(["al"], ["bo"])[0], torch.Tensor)
    Graph.from_edges(np.arange(2), range(2), ndata={"name": gnnpipe.Strings(["al", "bo"])}, gdata={"y": 1})
    gnnpipe.sample_blocks(g, [0], [5], edge_time="t", seed_time=datetime.date(2020, 1, 1))

    # Each of these is a slip, and mypy reports a comment that has nothing to ignore.
    gnnpipe.NodeLoader(g, [0], [5], batchsize=2)  # type: ignore[call-arg]
    gnnpipe.NodeLoader(g, [0], [5], edge_dir="up")  # type: ignore[arg-type]
    gnnpipe.GraphLoader([g], shuffle="yes")  # type: ignore[arg-type]
    gnnpipe.aggregate(g, mb.x, reduce="avg")  # type: ignore[arg-type]
    Graph.from_edges(0, [1])  # type: ignore[arg-type]
    gnnpipe.LinkLoader(g, [[0], [1]], [5], known={0, 1})  # type: ignore[arg-type]
    mb.blocks[0].edge_indices  # type: ignore[attr-defined]
"""


def test_mypy_knows_the_batches(tmp_path):
    pytest.importorskip("mypy")
    # Under the project's own settings, so that it finds the cache of the package's check.
    (script := tmp_path / "loops.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, "-m", "mypy", script], cwd=ROOT, capture_output=True, text=True)
    assert "1 source file" in result.stdout, result.stdout + result.stderr
    assert [line for line in result.stdout.splitlines() if "loops.py" in line] == []
