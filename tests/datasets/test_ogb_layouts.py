"""Link sets and the binary and typed layouts, by themselves and beside the `ogb` package."""

import os
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from gnnpipe.datasets import read_ogb_graphs, read_ogb_hetero, read_ogb_links, read_ogb_nodes
from tests.datasets.folders import OGB_NODES, TYPED, write_ogb

PARTS = ("train", "valid", "test")
LINKS = {name: text for name, text in OGB_NODES.items() if name.startswith("raw") and "label" not in name}


@pytest.fixture
def ogb(monkeypatch):
    """Its readers and its writer, which download nothing. Without `outdated`, it does not look for a newer version."""
    monkeypatch.setitem(sys.modules, "outdated", None)
    monkeypatch.setenv("OUTDATED_IGNORE", "1")  # importing it sets this
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("ogb.io")


def assert_same(tensor, array):
    np.testing.assert_array_equal(tensor.numpy().reshape(array.shape), array, strict=True)


def assert_agree(graph, theirs):
    assert graph.num_nodes == theirs["num_nodes"]
    assert_same(graph.edge_index, theirs["edge_index"])
    for key, array in theirs.items():
        kind, _, name = key.partition("_")
        if kind != "num" and name != "index" and array is not None:
            assert_same((graph.ndata if kind == "node" else graph.edata)[name.replace("feat", "x")], array)


def assert_typed_agree(graph, theirs):
    assert graph.num_nodes == theirs["num_nodes_dict"]
    assert list(graph.relations) == list(theirs["edge_index_dict"])
    for key, arrays in theirs.items():
        kind, _, name = key.removesuffix("_dict").replace("feat", "x").partition("_")
        for owner, array in arrays.items() if arrays and kind != "num" else ():
            data = graph.ndata[owner] if kind == "node" else {"index": graph[owner].edge_index, **graph[owner].edata}
            assert_same(data[name], array)


def random_graph(rng, num_nodes):
    num_edges = int(rng.integers(1, 12))  # so dense that loops, repeats and opposite edges abound
    return {
        "num_nodes": num_nodes,
        "edge_index": rng.integers(num_nodes, size=(2, num_edges)),
        "node_feat": rng.normal(size=(num_nodes, 2)).astype(np.float32),
        "node_year": rng.integers(1990, 2020, (num_nodes, 1)),
        "edge_feat": rng.integers(5, 9, (num_edges, 3)),
    }


def save_parts(folder, columns, **options):
    (folder / "split/time").mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        torch.save(columns, folder / f"split/time/{part}.pt", **options)
    return folder


def test_every_listed_edge_is_mirrored(tmp_path):
    graph, _ = read_ogb_nodes(write_ogb(tmp_path, OGB_NODES | {"raw/edge": "2,2\n0,1\n1,0\n"}), add_reverse=True)
    assert graph.edge_index.tolist() == [[2, 2, 0, 1, 1, 0], [2, 2, 1, 0, 0, 1]]
    assert graph.edata["x"].view(-1).tolist() == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("add_reverse", [False, True])
def test_text_agrees_with_the_package(tmp_path, ogb, add_reverse):
    rng = np.random.default_rng(0)
    graphs = [random_graph(rng, int(size)) for size in rng.integers(1, 5, 30)]
    tables = {
        "edge": np.concatenate([graph["edge_index"].T for graph in graphs]),
        "num-node-list": [graph["num_nodes"] for graph in graphs],
        "num-edge-list": [graph["edge_index"].shape[1] for graph in graphs],
        **{key.replace("_f", "-f"): np.concatenate([graph[key] for graph in graphs]) for key in list(graphs[0])[2:]},
    }
    (tmp_path / "raw").mkdir()
    for name, table in tables.items():
        np.savetxt(tmp_path / f"raw/{name}.csv.gz", table, "%s", ",")
    theirs = ogb.read_graph_raw.read_csv_graph_raw(tmp_path / "raw", add_reverse, ["node_year"])
    for pair in zip(read_ogb_graphs(tmp_path, add_reverse=add_reverse)[0], theirs, strict=True):
        assert_agree(*pair)


@pytest.mark.parametrize("name", ["ogbg_molbace", "ogbg_molesol"])
def test_real_sets_agree_with_the_package(data_dir, ogb, name):
    graphs, _ = read_ogb_graphs(data_dir / "ogb" / name, add_reverse=True)
    theirs = ogb.read_graph_raw.read_csv_graph_raw(data_dir / "ogb" / name / "raw", True)
    for pair in zip(graphs.unbatch(), theirs, strict=True):
        assert_agree(*pair)
    assert graphs.gdata["y"].dtype != torch.float64


def test_typed_text(tmp_path):
    graph, splits = read_ogb_hetero(write_ogb(tmp_path, TYPED))
    assert (graph.num_nodes, graph["writes"].edge_index.tolist()) == ({"author": 2, "paper": 3}, [[1, 0], [2, 1]])
    assert (graph.ndata["paper"]["y"].tolist(), splits["valid"]["paper"].tolist()) == ([4, 0, 4], [2])
    with pytest.raises(ValueError, match="use read_ogb_hetero"):
        read_ogb_nodes(tmp_path, add_reverse=False)


def test_typed_text_agrees_with_the_package(tmp_path, ogb):
    graph, splits = read_ogb_hetero(write_ogb(tmp_path, TYPED))
    raw, theirs = tmp_path / "raw", ogb.read_graph_raw
    assert_typed_agree(graph, theirs.read_csv_heterograph_raw(raw, False, ["node_year"], ["edge_reltype"])[0])
    assert_same(graph.ndata["paper"]["y"], theirs.read_node_label_hetero(raw)["paper"])
    for part, ids in zip(PARTS, theirs.read_nodesplitidx_split_hetero(tmp_path / "split/time"), strict=True):
        assert_same(splits[part]["paper"], ids["paper"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"raw/num-node-dict": ",paper,author\n0,3,2\n"}, "a row of node types"),
        ({"raw/num-node-dict": "paper\n3\n"}, "does not join two of the types"),
        ({"raw/triplet-type-list": "0,1,2\n" + TYPED["raw/triplet-type-list"]}, "no header"),
        ({"raw/relations/author___writes___paper/edge": "1,2\n2,1\n"}, "has 2 in row 2, .* from 0 to 1"),
        ({"split/time/paper/test": "0\n1\n"}, "header=False"),
    ],
)
def test_bad_typed_folders(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        read_ogb_hetero(write_ogb(tmp_path, TYPED | changes))


def saved_by_the_package(ogb, root, task, graphs, labels, splits):
    saver = ogb.DatasetSaver(f"{task}-toy", "num_nodes_dict" in graphs[0], 1, str(root / "saved"))
    saver.save_graph_list(graphs)
    if labels is not None:
        saver.save_target_labels(labels)
    saver.save_split(splits, "random")
    return Path(saver.dataset_dir)


@pytest.mark.parametrize(("task", "read"), [("ogbn", read_ogb_nodes), ("ogbg", read_ogb_graphs)])
def test_binary_agrees_with_the_package(tmp_path, ogb, task, read):
    rng = np.random.default_rng(1)
    graphs = [random_graph(rng, 4) for _ in range(4 if task == "ogbg" else 1)]
    labels, ids = np.array([[1], [np.nan], [0], [2]], np.float32), [np.array([3, 0]), np.array([2]), np.array([1])]
    folder = saved_by_the_package(ogb, tmp_path, task, graphs, labels, dict(zip(PARTS, ids, strict=True)))
    ours, splits = read(folder, add_reverse=False)
    theirs = ogb.read_graph_raw.read_binary_graph_raw(folder / "raw")
    for pair in zip(ours if task == "ogbg" else [ours], theirs, strict=True):
        assert_agree(*pair)
    assert_same((ours.gdata if task == "ogbg" else ours.ndata)["y"], labels)
    assert [splits[part].tolist() for part in PARTS] == [[3, 0], [2], [1]]


def test_typed_binary_agrees_with_the_package(tmp_path, ogb):
    writes, cites = ("author", "writes", "paper"), ("paper", "cites", "paper")
    given = {
        "num_nodes_dict": {"paper": 3, "author": 2},
        "edge_index_dict": {writes: np.array([[1, 0], [2, 1]]), cites: np.array([[2, 0, 0], [0, 0, 2]])},
        "node_feat_dict": {"paper": np.eye(3, dtype=np.float32)},
        "node_year": {"author": np.array([[7], [8]])},
        "edge_feat_dict": {cites: np.array([[1.0], [2.0], [3.0]], np.float32)},
    }
    ids = {part: {"paper": np.array([i])} for i, part in enumerate(PARTS)}
    folder = saved_by_the_package(ogb, tmp_path, "ogbn", [given], {"paper": np.array([[4], [0], [4]])}, ids)
    graph, splits = read_ogb_hetero(folder)
    assert_typed_agree(graph, ogb.read_graph_raw.read_binary_heterograph_raw(folder / "raw")[0])
    assert (graph.ndata["paper"]["y"].tolist(), splits["test"]["paper"].tolist()) == ([4, 0, 4], [2])


def test_binary_links_agree_with_the_package(tmp_path, ogb):
    given, columns = random_graph(np.random.default_rng(2), 4), {"edge": np.array([[0, 3], [1, 2]])}
    folder = saved_by_the_package(ogb, tmp_path, "ogbl", [given], None, dict.fromkeys(PARTS, columns))
    graph, splits = read_ogb_links(folder, add_reverse=False)
    assert_agree(graph, ogb.read_graph_raw.read_binary_graph_raw(folder / "raw")[0])
    assert_same(splits["valid"]["edge"], columns["edge"])


@pytest.mark.parametrize("options", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}])
def test_link_splits_of_arrays_and_tensors(tmp_path, options):
    columns = {
        "edge": np.array([[0, 1, 2], [3, 2, 1]]).T,
        "edge_neg": torch.tensor([[9, 9, 9], [0, 1, 2], [3, 3, 0]], dtype=torch.int32)[1:].T,
        "weight": np.array([0.5, 1, 2], ">f8"),
        "year": [np.int64(2017), 2018, 2019],
        "empty": np.empty((0, 2), np.float32),
    }
    graph, splits = read_ogb_links(save_parts(write_ogb(tmp_path, LINKS), columns, **options), add_reverse=True)
    assert graph.num_edges == 6
    assert {key: x.tolist() for key, x in splits["test"].items()} == {
        key: np.asarray(x.tolist() if key == "edge_neg" else x).tolist() for key, x in columns.items()
    }
    assert splits["test"]["edge_neg"].dtype == torch.int64
    with pytest.raises(ValueError, match="use read_ogb_links"):
        read_ogb_nodes(tmp_path, add_reverse=True)


@pytest.mark.parametrize("names", [list, np.array, lambda names: np.array(names, object)])
def test_typed_link_splits(tmp_path, names):
    write_ogb(tmp_path, {name: text for name, text in TYPED.items() if name.startswith("raw")})
    columns = {"head_type": names(["paper", "author"]), "head": np.array([2, 1]), "head_neg": np.array([[2], [0]])}
    graph, splits = read_ogb_hetero(save_parts(tmp_path, columns))
    assert [list(graph.num_nodes)[code] for code in splits["train"]["head_type"]] == ["paper", "author"]
    assert splits["train"]["head_neg"].tolist() == [[2], [0]]
    with pytest.raises(ValueError, match=r"'head_neg'\] has 2 in row 2, but that type's node ids run from 0 to 1"):
        read_ogb_hetero(save_parts(tmp_path, columns | {"head_neg": np.array([[0], [2]])}))


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("form", ["zip", "old", "pickle", "in an array", "npz"])
def test_nothing_but_arrays_is_unpickled(tmp_path, form):
    write_ogb(tmp_path, LINKS)
    other = MakesFolder(tmp_path / "made")
    column = np.array([other]) if form in ("in an array", "npz") else other
    if form == "npz":
        np.savez(tmp_path / "raw/data.npz", edge_index=column)
    save_parts(tmp_path, {"edge": column}, _use_new_zipfile_serialization=form != "old")
    if form == "pickle":
        (tmp_path / "split/time/train.pt").write_bytes(pickle.dumps(other))
    with pytest.raises(ValueError, match=r"(train\.pt|data\.npz) must be a whole file of plain arrays"):
        read_ogb_links(tmp_path, add_reverse=False)
    assert not (tmp_path / "made").exists()


def test_bad_link_splits(tmp_path):
    save_parts(write_ogb(tmp_path, LINKS), {"edge": np.array([[0, 4]])})
    with pytest.raises(ValueError, match=r"train.pt\['edge'\] has 4 in row 1"):
        read_ogb_links(tmp_path, add_reverse=False)
    path = tmp_path / "split/time/valid.pt"
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"valid\.pt must be a whole file"):
        read_ogb_links(tmp_path, add_reverse=False)
    path.unlink()
    with pytest.raises(ValueError, match=r"valid\.pt is missing"):
        read_ogb_links(tmp_path, add_reverse=False)
