"""Folders among other processes, system limits and damage."""

import os
import shutil
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import Graph, HeteroGraph
from gnnpipe.distributed import partition
from gnnpipe.storage import arrays, folders, reader
from gnnpipe.tensors.inputs import as_tensor
from tests.distributed.common import python
from tests.graphs import csr
from tests.storage.test_storage import array_file, memory, on_linux, shop

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs file locks, signals or resource limits")


@on_posix
def test_many_relations_need_no_open_files(tmp_path):
    import resource

    src, dst = torch.randint(5000, (2, 5000))
    gnnpipe.save(HeteroGraph.from_edges({("a", str(i), "a"): (src, dst) for i in range(350)}, {"a": 5000}), tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, limits[1]), limits[1]))
    try:
        loaded = gnnpipe.load(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert loaded["349"].edge_index.equal(torch.stack([src, dst]))


KILLED_SAVES = """
import os, signal, sys, torch, gnnpipe
from gnnpipe.storage import folders

torch.set_num_threads(1)
folders._sync_directory = lambda path: os.kill(os.getpid(), signal.SIGKILL)
graph = gnnpipe.Graph.from_edges([0], [1])
for folder in sys.argv[1:]:
    for _ in range(3):
        if os.fork() == 0:
            (gnnpipe.distributed.partition(graph, folder, 2) if "shards" in folder else gnnpipe.save(graph, folder))
            os._exit(0)
        print(os.WTERMSIG(os.wait()[1]))
"""


@on_posix
def test_the_next_save_clears_what_killed_ones_left(tmp_path):
    def make(root, names):
        for name in names:
            (root / name).mkdir(parents=True)
        gnnpipe.save(torch.ones(2), root / "old")

    def finish(root):
        for name in ("old", "new", "empty"):
            gnnpipe.save(torch.zeros(2), root / name)
        for name in ("new shards", "empty shards"):
            partition(Graph.from_edges([0], [1]), root / name, 2)
        return sorted(folders._ARRAYS.sub("", str(path.relative_to(root))) for path in root.rglob("*"))

    clean, dirty = tmp_path / "a", tmp_path / "b"
    for root in (clean, dirty):
        make(root, ["empty", "empty shards"])
    names = ("old", "new", "empty", "new shards", "empty shards")
    output, _ = python("-W", "ignore", "-c", KILLED_SAVES, *(dirty / name for name in names)).communicate(timeout=100)
    assert output.split() == [str(int(signal.SIGKILL))] * 15
    assert gnnpipe.load(dirty / "old").tolist() == [1, 1]
    assert not (dirty / "new").exists()
    assert len(list(dirty.glob("old/arrays-*"))) == 2
    assert finish(dirty) == finish(clean)


@on_posix
@pytest.mark.parametrize("name", [".", "new"])
def test_savers_at_once_leave_one_whole_object(name, tmp_path):
    folder, start = tmp_path / name, threading.Barrier(4)

    def save(number):
        start.wait()
        for _ in range(3):
            gnnpipe.save({key: torch.full([9000], number) for key in "abc"}, folder)
            assert len({int(value[-1]) for value in gnnpipe.load(folder).values()}) == 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(4)))
    assert len(list(folder.iterdir())) == 2
    assert not list(tmp_path.rglob(".*"))


def test_without_locks_no_other_savers_files_are_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "_acquire", lambda descriptor: False)
    gnnpipe.save(torch.ones(1), tmp_path / "x")
    (other := tmp_path / "x" / "arrays-0123456789ab").mkdir()
    gnnpipe.save(torch.zeros(1), tmp_path / "x")
    assert gnnpipe.load(tmp_path / "x").tolist() == [0]
    assert other.exists()
    assert len(list(tmp_path.rglob("*"))) == 5


PAIR = Graph.from_edges([1, 0], [0, 0])
SAVED = {
    "graph": PAIR,
    "csr": csr([0, 2, 2], [1, 0], (2, 2)),
    "csc": csr([0, 2, 2], [1, 0], (2, 2)).t(),
    "typed": shop(2),
    "subgraph": gnnpipe.sampling.induced_subgraph(PAIR, [1, 0]),
    "batch": gnnpipe.batch([PAIR, PAIR]),
    "typed batch": gnnpipe.batch([shop(2), shop(2)]),
}


@pytest.mark.parametrize("step", [1, 1000])
@pytest.mark.parametrize(
    ("name", "word", "place", "value", "message"),
    [
        *((name, "indices", 1, value, f"is {value}") for name in SAVED for value in (-1, 2**30)),
        *((name, "indptr", 1, value, "never fall") for name in SAVED for value in (-1, 2**30)),
        ("graph", "edge_ids", 0, 2, "edge_ids.* is 2"),
        ("subgraph", "seed_index", 0, -1, "seed_index.* is -1"),
        ("batch", "indices", 1, 2, "within each graph"),
        ("batch", "edge_ids", 3, 0, "within each graph"),
        ("batch", "node_ptr", 1, 9, "never fall"),
        ("batch", "edge_ptr", 1, 1, "the same graphs"),
        ("typed batch", "indices", 0, 3, "within each graph"),
    ],
)
def test_an_id_out_of_range_raises(name, word, place, value, message, step, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_IDS_PER_SCAN", step)
    gnnpipe.save(SAVED[name], tmp_path)
    gnnpipe.load(tmp_path)
    np.load(array_file(tmp_path, f"buys*{word}" if "typed" in name else word), mmap_mode="r+")[place] = value
    with pytest.raises(ValueError, match=f"is damaged.*{message}"):
        gnnpipe.load(tmp_path)


def test_a_broken_sparse_tensor_is_not_saved(tmp_path):
    with pytest.raises(IndexError, match=r"indices\[1\] is 5"):
        gnnpipe.save(csr([0, 2, 2], [1, 5], (2, 2)), tmp_path)
    with pytest.raises(ValueError, match="never fall"):
        gnnpipe.save(csr([0, 3, 2], [1, 0], (2, 2)), tmp_path)


@on_linux
def test_large_edges_are_read_only_once_changed_and_in_little_memory(tmp_path, monkeypatch):
    indices, scans = torch.zeros(25_000_000, dtype=torch.int32), []
    topology = gnnpipe.topology.Topology(torch.tensor([0, len(indices)], dtype=torch.int32), indices, None, 1)
    gnnpipe.save(Graph.from_topology(topology), tmp_path / "saved")
    monkeypatch.setattr(reader, "scan_array", lambda *given: scans.append(1) or arrays.scan_array(*given))
    gnnpipe.load(tmp_path / "saved")
    assert not scans
    shutil.copytree(tmp_path / "saved", tmp_path / "copy")
    before = sum(memory().values())
    graph = gnnpipe.load(tmp_path / "copy")
    assert (len(scans), graph.num_edges) == (2, len(indices))
    assert sum(memory().values()) - before < 25e6
    np.load(array_file(tmp_path / "saved", "indices"), mmap_mode="r+")[-1] = 1
    with pytest.raises(ValueError, match="is 1, but"):
        gnnpipe.load(tmp_path / "saved")
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("size", [6, 60_000])
def test_loaded_tensors_are_ordinary(size, tmp_path):
    ones = torch.ones(1).expand(size)
    adj = torch.sparse_csr_tensor(torch.tensor([0, size]), torch.arange(size), ones, (1, size), check_invariants=False)
    gnnpipe.save({"dense": ones.view(2, -1), "adj": adj}, tmp_path)
    loaded = gnnpipe.load(tmp_path)
    assert loaded["adj"].sum(1, keepdim=True).to_dense().tolist() == [[size]]
    dense = loaded["dense"].detach_()
    dense[0, 0] = 0
    assert not dense.is_shared()
    assert dense.share_memory_().sum() == size - 1


def test_global_modes_change_nothing(tmp_path):
    graph = gnnpipe.batch([Graph.from_edges([1, 0], [0, 0], ndata={"x": torch.ones(2, 9000).half()})] * 2)
    with torch.device("meta"), torch.autocast("cpu"):
        gnnpipe.save({"graph": graph, "array": np.arange(3), "empty": np.arange(0)}, tmp_path / "saved")
        loaded = gnnpipe.load(tmp_path / "saved", check=True)
        partition(loaded["graph"], tmp_path / "shards", 1, "sharded")
        shard = gnnpipe.load(tmp_path / "shards" / "rank-0")
    assert loaded["graph"].edge_index.equal(graph.edge_index)
    assert (loaded["array"].tolist(), loaded["empty"].tolist()) == ([0, 1, 2], [])
    assert shard["ndata"]["x"].equal(graph.ndata["x"])
    assert shard["edges"]["indices"].equal(graph.topology.indices)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux names the file behind a mapping")
def test_a_memmap_is_told_from_a_file_that_differs_in_one_value(tmp_path):
    values = np.zeros(1_000_000, np.float32)
    np.save(tmp_path / "x.npy", values)
    table = np.load(tmp_path / "x.npy", mmap_mode="r")
    (tmp_path / "x.npy").rename(tmp_path / "old.npy")
    values[1] = 1
    np.save(tmp_path / "x.npy", values)
    assert as_tensor(table, "x").sum() == 0
