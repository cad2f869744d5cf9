import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import Graph, HeteroGraph
from gnnpipe.storage import arrays, folders
from gnnpipe.tensors.bytes import to_bytes
from gnnpipe.tensors.inputs import as_tensor
from tests.graphs import contents, csr, graphs
from tests.sampling_reference import assert_same_blocks, graph_with_degrees

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def round_trip(data, folder):
    gnnpipe.save(data, folder)
    return gnnpipe.load(folder, check=True)


def array_file(folder, word):
    (path,) = folder.glob(f"arrays-*/*{word}*.npy")
    return path


def memory():
    """Resident bytes, by kind."""
    lines = (line.split() for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("Rss"))
    return {name.strip(":"): int(size) * 1024 for name, size, _ in lines}


@settings(max_examples=15)
@given(members=st.lists(graphs(), min_size=1, max_size=3))
def test_graphs_and_batches_come_back(members, tmp_path):
    loaded = round_trip({"one": members[0], "all": gnnpipe.batch(members)}, tmp_path)
    assert type(loaded["one"]) is Graph
    assert contents(loaded["one"]) == contents(members[0])
    assert contents(loaded["all"]) == contents(gnnpipe.batch(members))
    assert [*map(contents, loaded["all"])] == [*map(contents, gnnpipe.batch(members))]


def shop(users):
    edges = {("user", "buys", "item"): ([1, 0], [2, 0]), ("item", "near", "item"): ([], [])}
    data = {"ndata": {"user": {"x": torch.arange(users)}}, "edata": {"buys": {"t": [7, 8]}}, "gdata": {"y": users}}
    return HeteroGraph.from_edges(edges, {"user": users, "item": 3, "tag": 1}, {"buys": [0.5, 2]}, **data)


def typed_contents(graph):
    edges = [(key, e.edge_index.tolist(), e.weight.tolist(), list(e.edata)) for key, e in graph.relations.items()]
    data = graph.ndata["user"]["x"], graph["buys"].edata["t"], graph.gdata["y"]
    return type(graph), graph.num_nodes, edges, [tensor.tolist() for tensor in data]


def test_heterogeneous_graphs_and_batches_come_back(tmp_path):
    members = [shop(2), shop(4)]
    loaded = round_trip({"one": members[0], "all": gnnpipe.batch(members)}, tmp_path)
    assert typed_contents(loaded["one"]) == typed_contents(members[0])
    assert typed_contents(loaded["all"]) == typed_contents(gnnpipe.batch(members))
    assert typed_contents(loaded["all"][1]) == typed_contents(members[1])


def test_a_loaded_graph_samples_like_the_original(tmp_path, device):
    graph = graph_with_degrees(torch.randint(20, (3000,)), device)
    loaded = round_trip(graph, tmp_path / "new" / "graph").to(device)
    first, second = (
        gnnpipe.sample_blocks(each, [1, 2], [5, 5], generator=torch.Generator(device).manual_seed(1))
        for each in (graph, loaded)
    )
    assert_same_blocks(first, second)


@pytest.mark.parametrize(
    "name",
    [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint16",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "float8_e5m2",
    ],
)
def test_every_dtype_and_shape(name, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK_BYTES", 4000)
    table = torch.randint(3, (200, 100)).to(getattr(torch, name))
    data = {
        "table": table,
        "turned": table.t(),
        "one": table[:1, 3],
        "scalar": table[1, 1],
        "same": table[:1].expand(3, -1),
    }
    data |= {"no rows": table[:0], "no columns": table[:, :0]}
    loaded = round_trip(data, tmp_path)
    assert list(loaded) == list(data)
    for key, tensor in data.items():
        assert (loaded[key].dtype, loaded[key].shape) == (tensor.dtype, tensor.shape)
        assert loaded[key].tolist() == tensor.tolist()
    assert np.load(array_file(tmp_path, "table")).tobytes() == to_bytes(table).tobytes()


def test_dicts_keep_their_keys_and_plain_values(tmp_path):
    data = {("a", "to", "b"): 1, 7: None, "../x": {"type": "tensor", "X": 0.5, "x": True}}
    assert round_trip(data, tmp_path) == data
    loaded = round_trip({"array": np.arange(3), "trained": torch.ones(2, requires_grad=True)}, tmp_path)
    assert (loaded["array"].tolist(), loaded["trained"].tolist()) == ([0, 1, 2], [1, 1])


def test_sparse_tensors_keep_layout_order_and_parallel_edges(tmp_path):
    adj = csr([0, 3, 3], [2, 0, 2], (2, 3))
    loaded = round_trip({"csr": adj, "csc": adj.t()}, tmp_path)
    assert (loaded["csr"].layout, loaded["csc"].layout) == (torch.sparse_csr, torch.sparse_csc)
    for each in (loaded["csr"], loaded["csc"].t()):
        assert (each.shape, each.col_indices().tolist(), each.values().tolist()) == ((2, 3), [2, 0, 2], [1, 2, 3])


@pytest.mark.parametrize("size", [10, 100_000])
def test_writes_stay_in_the_process(size, tmp_path):
    loaded = round_trip(torch.ones(size), tmp_path)
    assert loaded.mul_(2).sum() == 2 * size
    assert gnnpipe.load(tmp_path).sum() == size


@on_linux
def test_a_file_larger_than_memory_is_mapped_unread(tmp_path):
    rows = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 1024
    gnnpipe.save(arrays.Stream(torch.uint8, (rows, 1024), []), tmp_path)
    path = array_file(tmp_path, "1")
    os.truncate(path, path.stat().st_size + rows * 1024)  # a hole, which takes no room on disk
    before = sum(memory().values())
    for table in (gnnpipe.load(tmp_path), as_tensor(np.load(path, mmap_mode="r"), "x")):
        assert table[-1].add_(1).sum() == 1024
    assert sum(memory().values()) - before < 50e6
    path.unlink()


def test_saving_over_the_folder_that_was_loaded(tmp_path):
    old = round_trip(Graph.from_edges([0], [1], ndata={"x": torch.ones(9000, 4)}), tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    old.ndata["y"] = old.ndata["x"] * 2
    assert round_trip(old, tmp_path).ndata["y"].sum() == 72000
    assert old.ndata["x"].sum() == 36000
    assert len(list(tmp_path.glob("arrays-*"))) == 1
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_failed_save_changes_nothing(tmp_path):
    gnnpipe.save(torch.ones(2), tmp_path / "old")
    before = sorted(tmp_path.rglob("*"))
    for name in ("old", "new"):
        with pytest.raises(TypeError, match=r"data\['b'\] is a list.*gnnpipe.batch"):
            gnnpipe.save({"a": torch.zeros(2), "b": [Graph.from_edges([], [])]}, tmp_path / name)
    assert sorted(tmp_path.rglob("*")) == before
    assert gnnpipe.load(tmp_path / "old").tolist() == [1, 1]


def test_a_reader_never_sees_half_a_save(tmp_path):
    def save(step):
        gnnpipe.save({key: torch.tensor(step) for key in "abcd"}, tmp_path)

    save(0)
    writer = threading.Thread(target=lambda: [save(step) for step in range(1, 15)])
    writer.start()
    while writer.is_alive():
        assert len({int(value) for value in gnnpipe.load(tmp_path).values()}) == 1
    assert gnnpipe.load(tmp_path)["a"] == 14


def test_foreign_folders_are_neither_read_nor_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("years")
    for path in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(FileExistsError, match="not written by gnnpipe"):
            gnnpipe.save(torch.ones(1), path)
        with pytest.raises(ValueError, match="not written by gnnpipe"):
            gnnpipe.load(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["years"]
    with pytest.raises(FileNotFoundError, match="no folder"):
        gnnpipe.load(tmp_path / "missing")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"gnnpipe_format": 2', '"gnnpipe_format": 3', "format 3.*upgrade"),
        ('"arrays": "', '"arrays": "../', "not written by gnnpipe"),
        ('"content"', "", "truncated"),
        ('"indptr":', '"other":', "lacks 'indptr'"),
        ('"Graph"', '"Tree"', "unknown type 'Tree'"),
        ('"num_src": 3', '"num_src": 4', "4 nodes has 4 pointers"),
        ('"file": "', '"file": "../', "not a plain file name"),
        ('"int32"', '"float32"', "was changed"),
    ],
)
def test_a_changed_manifest(old, new, message, tmp_path):
    gnnpipe.save(Graph.from_edges([0, 1], [1, 2]), tmp_path)
    manifest = tmp_path / folders.MANIFEST
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        gnnpipe.load(tmp_path)


@pytest.mark.parametrize("size", [0, 5, 40, 128, 30_000, None])
def test_a_truncated_or_missing_array(size, tmp_path):
    gnnpipe.save({"x": torch.ones(9000)}, tmp_path)
    path = array_file(tmp_path, "x")
    path.unlink() if size is None else os.truncate(path, size)
    with pytest.raises(ValueError, match=r"is damaged.*1-x\.npy"):
        gnnpipe.load(tmp_path)


def test_format_1_still_opens():
    folder = Path(__file__).parents[1] / "fixtures" / "format-1"
    assert json.loads((folder / folders.MANIFEST).read_text())["gnnpipe_format"] == 1
    data = gnnpipe.load(folder, check=True)
    graph = data["graph"]
    assert (graph.edge_index.tolist(), graph.weight.tolist()) == ([[2, 0, 2], [1, 0, 1]], [0.5, 1, 2])
    assert (graph.ndata["x"].dtype, graph.ndata["x"].tolist()) == (torch.bfloat16, [[1], [2], [3]])
    assert (graph.edata["kept"].tolist(), graph.gdata["y"].tolist()) == ([True, False, True], 7)
    assert [member.edge_index.tolist() for member in data["batch"]] == [[[1], [0]], [[], []]]
    assert data["csc"].to_dense().tolist() == [[0, 3], [0, 0]]
    assert typed_contents(data["hetero"]) == typed_contents(shop(2))
    assert [*map(typed_contents, data["hetero batch"])] == [typed_contents(shop(2)), typed_contents(shop(4))]


@pytest.fixture(params=["this system", "one that does not name mapped files"])
def table(tmp_path, request, monkeypatch):
    if request.param != "this system":
        monkeypatch.setattr(Path, "is_symlink", lambda path: False)
    np.save(tmp_path / "x.npy", np.arange(2_000_000, dtype=np.float32).reshape(-1, 100))
    return np.load(tmp_path / "x.npy", mmap_mode="r")


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[7:, 3::2], lambda x: x.T, np.asarray])
def test_a_read_only_memmap_is_shared(table, view):
    tensor = as_tensor(view(table), "x")
    assert np.array_equal(tensor.numpy(), view(table))
    np.load(table.filename, mmap_mode="r+")[-1] = -1
    assert tensor[-1, -1] == -1  # no copy would see that
    tensor.zero_()
    assert table[7, 3] == 703


@pytest.mark.skipif(os.name != "posix", reason="a mapped file cannot be replaced")
def test_a_memmap_whose_file_was_replaced_keeps_its_values(table):
    os.unlink(table.filename)
    assert as_tensor(table, "x")[1, 1] == 101
    np.save(table.filename, np.zeros_like(table))
    assert as_tensor(table, "x")[1, 1] == 101


def test_a_subgraph_keeps_its_ids(tmp_path):
    graph = gnnpipe.Graph.from_edges([2, 0, 1], [3, 1, 2])
    gnnpipe.save(gnnpipe.sampling.induced_subgraph(graph, [3, 1, 3, 2]), tmp_path / "sub")
    sub = gnnpipe.load(tmp_path / "sub")
    assert (sub.node_ids.tolist(), sub.seed_index.tolist()) == ([3, 1, 2], [0, 1, 0, 2])
    assert sub.node_ids[sub.edge_index].equal(graph.edge_index[:, sub.edge_ids])


@pytest.mark.parametrize(
    ("word", "values", "message"),
    [("edge_ids", [0, 0, 2, 3], "once"), ("indices", [1, 0, 2, 3], "sorted")],
)
def test_check_finds_parts_that_disagree(word, values, message, tmp_path):
    gnnpipe.save(gnnpipe.batch([Graph.from_edges([1, 0], [0, 0])] * 2), tmp_path)
    path = array_file(tmp_path, word)
    np.save(path, np.array(values, np.load(path).dtype))
    with pytest.raises(ValueError, match=message):
        gnnpipe.load(tmp_path, check=True)
