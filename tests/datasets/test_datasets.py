import runpy
import sys
from pathlib import Path

import pytest
import torch

from gnnpipe.datasets import read_ogb_graphs, read_ogb_nodes, read_tu
from tests.datasets.folders import OGB, OGB_NODES, write_ogb, write_tu


@pytest.mark.parametrize(
    "spell",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace(", ", ",") + "\n \n",
        lambda text: text.replace("\n", ".0 \n").strip(),
    ],
)
def test_tu_with_interleaved_nodes_and_an_empty_graph(tmp_path, spell):
    b = read_tu(str(write_tu(tmp_path, spell)))
    assert [g.ndata["label"].tolist() for g in b] == [[10, 30], [], [20, 40, 50]]
    assert [g.edge_index.tolist() for g in b] == [[[0, 1, 0], [1, 0, 1]], [[], []], [[1], [0]]]
    assert b.edata["attributes"].tolist() == [[2, 3], [4, 5], [6, 7], [0.5, 1]]
    assert (b.gdata["y"].tolist(), b.gdata["label"].tolist()) == ([1, 0, 1], [1, -1, 1])


def test_tu_features_are_attributes_and_one_hot_labels(tmp_path):
    b = read_tu(write_tu(tmp_path, edge_labels="3, 0\n1, 0\n1, 0\n2, 0\n", node_labels="0\n1\n2\n3\n5000\n"))
    assert b.edata["x"].tolist() == [[2, 3, 1, 0, 0, 1], [4, 5, 1, 0, 0, 1], [6, 7, 0, 1, 0, 1], [0.5, 1, 0, 0, 1, 1]]
    assert list(b.ndata) == ["label"]


def test_tu_without_edges_or_labels(tmp_path):
    b = read_tu(write_tu(tmp_path, A="", edge_attributes=None, graph_labels=None, graph_indicator="1\n1\n2\n2\n2"))
    assert (b.node_ptr.tolist(), b.num_edges, b.gdata) == ([0, 2, 5], 0, {})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"A": None}, "NAME_A.txt"),
        ({"A": "0, 1"}, "has 0 in row 1, but the nodes of TOY_graph_indicator.txt run from 1 to 5"),
        ({"A": "1, 3\n1, 2"}, r"row 2 .* joins the graphs \[1, 3\]"),
        ({"A": "1, 3.5"}, "must hold integers, but row 1 has 3.5"),
        ({"A": "1, 3, 1"}, "3 numbers on a line"),
        ({"A": "1, 3\n1"}, "TOY_A.txt must be"),
        ({"A": "from, to\n1, 3"}, "no header"),
        ({"graph_labels": "1\n1"}, "has 3 in row 2"),
        ({"node_labels": "1"}, "TOY_node_labels.txt has 1 rows, .* 5 nodes"),
    ],
)
def test_bad_tu_folders(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        read_tu(write_tu(tmp_path, **changes))


def test_ogb_graph_task(tmp_path):
    b, splits = read_ogb_graphs(write_ogb(tmp_path, OGB), add_reverse=True)
    assert (b.node_ptr.tolist(), b.edge_ptr.tolist()) == ([0, 3, 4, 6], [0, 4, 4, 6])
    assert b.edge_index.tolist() == [[0, 1, 2, 1, 5, 4], [1, 0, 1, 2, 4, 5]]
    assert b.edata["x"].tolist() == [[1], [1], [2], [2], [3], [3]]
    assert (b.ndata["x"].dtype, b.edata["x"].dtype) == (torch.int64, torch.float32)
    assert b.gdata["y"].nan_to_num(9).tolist() == [[1, 9], [9, 0], [0, 1]]
    assert {part: ids.tolist() for part, ids in splits.items()} == {"train": [2, 0], "valid": [], "test": [1]}
    with pytest.raises(ValueError, match="use read_ogb_graphs"):
        read_ogb_nodes(tmp_path, add_reverse=True)


def test_ogb_node_task(tmp_path):
    other = {"split/time/train": "1", "split/time/valid": "2", "split/time/test": "3"}
    g, splits = read_ogb_nodes(write_ogb(tmp_path, OGB_NODES | other), add_reverse=False, split="time")
    assert (g.num_nodes, g.edge_index.tolist(), splits["test"].tolist()) == (4, [[0, 2, 1], [1, 1, 0]], [3])
    data = {key: tensor.tolist() for key, tensor in g.ndata.items()}
    assert data == {"x": [[1], [2.5], [3], [4]], "y": [0, 1, 1, 0], "time": [2**60 + 1, 2, 3, 4]}
    with pytest.raises(ValueError, match=r"one of \['scaffold', 'time'\]"):
        read_ogb_nodes(tmp_path, add_reverse=False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"raw/edge": None}, "must hold the table edge"),
        ({"raw/edge": "0,1\n2,1\n2,0\n"}, "has 2 in row 3, but that graph's node ids run from 0 to 1"),
        ({"raw/num-edge-list": "2\n0\n2\n"}, "has 3 rows, .* 4 edges"),
        ({"raw/num-node-list": "3\n-1\n2\n"}, "has -1 in row 2"),
        ({"raw/node-feat": "1,2\n" * 5 + "1,\n"}, "node-feat.csv.gz must be"),
        ({"split/scaffold/test": "3"}, "graph ids run from 0 to 2"),
    ],
)
def test_bad_ogb_folders(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        read_ogb_graphs(write_ogb(tmp_path, OGB | changes), add_reverse=False)


def test_a_truncated_download_is_named(tmp_path):
    path = write_ogb(tmp_path, OGB) / "raw/edge.csv.gz"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"edge\.csv\.gz"):
        read_ogb_graphs(tmp_path, add_reverse=False)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("tu/MUTAG", (188, 3371, 7442)),
        ("tu/PROTEINS", (1113, 43471, 162088)),
        ("tu/NCI1", (4110, 122747, 265506)),
        ("tu/IMDB-BINARY", (1000, 19773, 386124)),
        ("ogb/ogbg_molbace", (1513, 51577, 2 * 55768)),
        ("ogb/ogbg_molesol", (1128, 14991, 2 * 15428)),
    ],
)
def test_real_data(data_dir, name, counts):
    b = read_tu(data_dir / name) if name.startswith("tu") else read_ogb_graphs(data_dir / name, add_reverse=True)[0]
    assert (len(b), b.num_nodes, b.num_edges) == counts
    assert b.gdata["y"].shape == (len(b),)
    assert b.count_edges(*b.edge_index).equal(b.count_edges(*b.edge_index.flip(0)))


def test_the_graph_classification_example_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["graph_classification.py", "--epochs", "3"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/graph_classification.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.7
