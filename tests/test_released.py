"""Pickles and partitions that release 0.1.0 wrote open whole, and can be used."""

import copy
import json
import pickle

import pytest
import torch

import gnnpipe
from gnnpipe import aggregate, sample_blocks
from tests.distributed.common import end, python
from tests.released import BUYS, FOLDER, MAKERS, fields, graph, shop

EXPECTED = json.loads((FOLDER / "fields.json").read_text())


@pytest.fixture(params=["unread", "read"])
def opened(request):
    """Of an object that was pickled before, or after, its lazy fields were read."""

    def load(name):
        return pickle.loads((FOLDER / f"{name}.{request.param}.pickle").read_bytes())

    return load


@pytest.mark.parametrize("name", MAKERS)
def test_a_pickle_opens_whole(name, opened):
    assert fields(opened(name)) == EXPECTED[name]
    assert fields(pickle.loads(pickle.dumps(opened(name)))) == EXPECTED[name]
    assert fields(copy.deepcopy(opened(name))) == EXPECTED[name]
    if hasattr(opened(name), "to"):
        assert fields(opened(name).to("cpu")) == EXPECTED[name]


def assert_aggregates(edges):
    x = torch.rand(edges.num_src, 2, requires_grad=True)
    src, dst = edges.edge_index
    expected = torch.zeros(edges.num_dst, 2).index_add(0, dst, x[src] * edges.weight[:, None])
    for result in (aggregate(edges, x), edges.adj @ x):
        torch.testing.assert_close(result, expected)
    gradients = (torch.autograd.grad(result.square().sum(), x) for result in (aggregate(edges, x), expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", ["graph", "unweighted-graph", "subgraph", "batch", "unweighted-batch"])
def test_graphs_are_sampled_batched_saved_and_aggregated(name, opened, tmp_path):
    def uses(g):
        gnnpipe.save(g, tmp_path)
        sampled = [sample_blocks(g, [1, 0], [-1, -1], edge_dir=way) for way in ("in", "out")]
        timed = sample_blocks(g, [1], [-1], edge_time=g.edata["t"], seed_time=3)
        return fields([sampled, timed, gnnpipe.batch([g, g]), gnnpipe.load(tmp_path)])

    assert uses(opened(name)) == uses(MAKERS[name]())
    assert_aggregates(opened(name))
    with pytest.raises(ValueError, match="one row for each"):
        opened(name).ndata["short"] = torch.ones(1)


@pytest.mark.parametrize("name", ["hetero-graph", "hetero-batch"])
def test_typed_graphs_are_sampled_batched_saved_and_aggregated(name, opened, tmp_path):
    def uses(g):
        gnnpipe.save(g, tmp_path)
        return fields([sample_blocks(g, {"item": [1]}, [-1, -1]), gnnpipe.batch([g, g]), gnnpipe.load(tmp_path)])

    assert uses(opened(name)) == uses(MAKERS[name]())
    assert_aggregates(opened(name)[BUYS])


def test_batches_give_their_graphs_and_pool(opened):
    assert fields([opened("batch")[1], opened("hetero-batch")[1]]) == fields([graph(), shop(4)])
    assert fields(opened("batch")[[1]]) == fields(gnnpipe.batch([graph()]))
    assert fields(opened("hetero-batch")[[1, 0]]) == fields(gnnpipe.batch([shop(4), shop(3)]))
    assert fields(gnnpipe.unbatch(opened("batch"))) == fields([graph(), graph()])
    assert opened("batch").pool(torch.ones(10, 1)).tolist() == [[5], [5]]
    assert opened("hetero-batch").pool({"user": torch.ones(7, 1)})["user"].tolist() == [[3], [4]]


def test_blocks_aggregate(opened):
    for name in ("bipartite", "block", "unweighted-block", "temporal-block"):
        assert_aggregates(opened(name))
    for name in ("mini-batch", "link-batch"):
        assert_aggregates(opened(name).blocks[0])
    for layer in (opened("hetero-block"), opened("temporal-hetero-block"), opened("hetero-mini-batch").blocks[1]):
        edges = layer.all_edges()
        for number, block in enumerate(layer.relations.values()):
            assert torch.stack([edges.src, edges.dst])[:, edges.relation == number].equal(block.edge_index)
            assert_aggregates(block)


def test_link_batches_group_scores(opened):
    plain, typed = opened("link-batch"), opened("hetero-link-batch")
    assert [part.tolist() for part in plain.grouped(plain.y)] == [[1, 1], [[0], [0]]]
    assert [part.tolist() for part in typed.grouped(typed.y[BUYS], BUYS)] == [[1], [[0]]]


def test_a_sampler_samples(opened):
    assert fields(opened("sampler")(torch.tensor([1]))) == fields(sample_blocks(graph(), [1], [-1, -1]))


def test_partitions_open(tmp_path):
    ranks = [python("-m", "tests.distributed.released_rank", tmp_path / "meeting", rank) for rank in range(2)]
    try:
        found = [json.loads(rank.communicate(timeout=200)[0]) for rank in ranks]
    finally:
        for rank in ranks:
            end(rank)
    whole = graph()
    for rank, stores in enumerate(found):
        expected = fields([sample_blocks(whole, [rank, 3], [-1, -1]), whole.ndata["x"], whole.gdata])
        assert stores == [expected, expected]
