"""Runs the examples for node, link and graph tasks, briefly. Each prints its score last."""

import gzip
import importlib
import sys

import numpy as np
import pytest

from benchmarks.stores import torchrun
from tests.loading.common import ROOT

pytest.importorskip("tqdm")


@pytest.fixture
def score(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)  # its thread would outlive the test
        importlib.import_module(name).main()
        return float(capsys.readouterr().out.split()[-1])

    return run


@pytest.mark.parametrize(
    ("name", "epochs", "least"),
    [("node_classification", 12, 0.8), ("link_prediction", 1, 0.65), ("graph_classification", 8, 0.65)],
)
def test_learns_generated_data(score, name, epochs, least):
    assert least < score(name, "--epochs", epochs) <= 1


@pytest.mark.parametrize(
    ("name", "path", "least"),
    [("node_classification", "planetoid/cora.npz", 0.78), ("graph_classification", "tu/PROTEINS", 0.68)],
)
def test_learns_real_data(score, data_dir, name, path, least):
    assert score(name, "--data", data_dir / path) >= least


def test_reads_an_ogb_node_folder(score, tmp_path):
    nodes = np.arange(60)
    tables = {
        "raw/edge": np.stack([nodes, (nodes + 2) % 60], 1),
        "raw/num-node-list": [60],
        "raw/num-edge-list": [60],
        "raw/node-feat": np.eye(2)[nodes % 2],
        "raw/node-label": nodes % 2,
        **{f"split/any/{name}": nodes[i::3] for i, name in enumerate(["train", "valid", "test"])},
    }
    for name, table in tables.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(tmp_path / f"{name}.csv.gz", "wt") as file:
            np.savetxt(file, table, "%d", ",")
    assert score("node_classification", "--data", tmp_path, "--epochs", 5) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_learns_on_two_ranks():
    assert float(torchrun(2, "examples/data_parallel.py", "--epochs", 12).split()[-1]) > 0.8
