import runpy
import sys

import numpy as np
import pytest

from benchmarks.stores import torchrun
from gnnpipe.distributed import partition
from tests.distributed.common import ROOT


def test_the_remote_example(capsys, monkeypatch):
    pytest.importorskip("pyarrow.flight")
    monkeypatch.chdir(ROOT)
    monkeypatch.delenv("GNNPIPE_TOKEN", raising=False)
    runpy.run_path(str(ROOT / "examples" / "remote_store.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert "10 batches in 10 requests" in output
    assert "the graph's: True" in output


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_the_partitioned_example_learns_under_torchrun(tmp_path):
    # A node's own features are mostly noise, but its 20 neighbours are all of its class.
    random, nodes = np.random.default_rng(0), np.arange(400)
    y, dst = nodes // 100, nodes.repeat(20)
    edge_index = np.stack([y[dst] * 100 + random.integers(100, size=len(dst)), dst])
    x = np.eye(4)[y] + random.normal(size=(400, 4))
    np.savez(tmp_path / "data.npz", edge_index=edge_index, x=x, y=y, train_idx=nodes[::2], test_idx=nodes[1::2])
    example = ROOT / "examples" / "partitioned_store.py"
    runpy.run_path(str(example))["save"](tmp_path / "data.npz", tmp_path / "graph")
    partition(tmp_path / "graph", tmp_path / "shards", 2, "sharded")
    assert float(torchrun(2, example, tmp_path / "shards").split()[-1]) > 0.9
