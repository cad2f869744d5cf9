import json
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnpipe
from gnnpipe.__main__ import main
from gnnpipe.distributed import PartitionedStore, partition
from gnnpipe.distributed.partitioned import shards
from tests.distributed.common import end, make_graph, python, with_columns
from tests.distributed.rank import CHECKS, GRAPH, RANKS
from tests.graphs import graphs


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Each rank gets a folder that holds no shard but its own."""
    folder = tmp_path_factory.mktemp("ranks")
    gnnpipe.save(GRAPH, folder / "graph")
    for name, ranks, topology in (("replicated", 3, "replicated"), ("sharded", 3, "sharded"), ("four", 4, "sharded")):
        main(["partition", str(folder / "graph"), str(folder / name), "--ranks", str(ranks), "--topology", topology])
        for rank in range(RANKS):
            others = shutil.ignore_patterns(f"rank-[!{rank}]")
            shutil.copytree(folder / name, folder / f"machine-{rank}" / name, ignore=others)
    partition(with_columns(make_graph()), folder / "columns", RANKS, "sharded")
    for rank in range(RANKS):
        shutil.copytree(folder / "columns", folder / f"machine-{rank}" / "columns")
    processes = [python("-m", "tests.distributed.rank", folder, rank) for rank in range(RANKS)]
    try:
        return [dict(map(json.loads, each.communicate(timeout=200)[0].splitlines())) for each in processes]
    finally:
        for process in processes:
            end(process)


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_ranks(outcomes, check):
    for outcome in outcomes[:-1] if "dies" in check else outcomes:
        assert outcome[check] == "passed", outcome[check]


@given(st.integers(0, 70), st.integers(1, 5), st.integers(0, 3))
def test_every_node_has_one_owner(num_nodes, num_ranks, shift):
    ownership, seen = shards.Ownership(num_nodes, num_ranks, shift), []
    for rank in range(num_ranks):
        nodes = torch.cat([torch.arange(0), *ownership.nodes(rank, 4)])
        owner, row = ownership.locate(nodes)
        assert (owner.tolist(), row.tolist()) == ([rank] * len(nodes), list(range(ownership.count(rank))))
        seen += nodes.tolist()
    assert sorted(seen) == list(range(num_nodes))


@settings(max_examples=20)
@given(graph=graphs(), num_ranks=st.integers(1, 3))
def test_shards_written_in_small_steps_hold_the_whole_graph(graph, num_ranks, monkeypatch):
    monkeypatch.setattr(shards, "_IDS_PER_STEP", 2)
    monkeypatch.setattr(shards, "_RUNS_PER_RANK", 1)
    with tempfile.TemporaryDirectory() as folder:
        partition(graph, folder, num_ranks, "sharded")
        parts = [gnnpipe.load(Path(folder, f"rank-{rank}")) for rank in range(num_ranks)]
    for rank, part in enumerate(parts):
        nodes = torch.cat([torch.arange(0), *shards.Ownership(**part["ownership"]).nodes(rank, 9)])
        edges, ids = part["edges"], part["edges"]["edge_ids"]
        assert part["ndata"]["x"].equal(graph.ndata["x"][nodes])
        assert edges["indices"].tolist() == graph.edge_index[0, ids].tolist()
        assert nodes.repeat_interleave(edges["indptr"].diff()).equal(graph.edge_index[1, ids])
        assert edges["edata"]["e"].equal(graph.edata["e"][ids])
        assert graph.edge_weight is None or edges["weight"].equal(graph.weight[ids])
    assert sorted(i for part in parts for i in part["edges"]["edge_ids"].tolist()) == list(range(graph.num_edges))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal(is_terminal, tmp_path, capsys, monkeypatch):
    gnnpipe.save(GRAPH, tmp_path / "graph")
    monkeypatch.setattr("sys.stderr.isatty", lambda: is_terminal)
    main(["partition", str(tmp_path / "graph"), str(tmp_path / "shards"), "--ranks", "2"])
    lines = [line.split("\r")[1:] for line in capsys.readouterr().err.split("\n")[:-1]]
    titles = ["topology", "shard 1 of 2", "shard 2 of 2"] if is_terminal else []
    assert [states[-1] for states in lines] == [f"{title}: 100% of 0 MB" for title in titles]
    assert all(len(set(states)) > 2 for states in lines)


def test_bad_input(tmp_path):
    gnnpipe.save({"x": 1}, tmp_path / "dict")
    with pytest.raises(FileExistsError, match="new or empty"):
        partition(GRAPH, tmp_path, 2)
    with pytest.raises(ValueError, match="topology must be"):
        partition(GRAPH, tmp_path / "new", 2, "metis")
    with pytest.raises(SystemExit, match=r"gnnpipe partition: .* holds a dict, but a store needs one Graph"):
        main(["partition", str(tmp_path / "dict"), str(tmp_path / "new"), "--ranks", "2"])
    with pytest.raises(TypeError, match=r"HeteroGraph.*gnnpipe serve"):
        partition(gnnpipe.HeteroGraph.from_edges({("a", "b", "c"): ([0], [0])}), tmp_path / "new", 2)
    with pytest.raises(ValueError, match="init_process_group"):
        PartitionedStore(tmp_path)
    assert not (tmp_path / "new").exists()
