"""Blocks sort their rows on demand, and nothing depends on what was read when."""

import copy
import pickle
from unittest.mock import patch

import pytest
import torch

import gnnpipe
from gnnpipe import draw
from gnnpipe.sampling.neighbors import sample_batches
from tests.sampling_reference import assert_same_blocks

NEAR, FAR = ("item", "near", "item"), ("item", "far", "item")
FIELDS = ["indptr", "indices", "edge_ids", "edge_index", "weight", "adj", "edata", "degrees"]


@pytest.fixture(params=["plain", "timed", "typed", "together"])
def sample(request):
    """From the graph's weights or None, the same block every time."""
    edges, seeds, times = torch.randint(60, (2, 1500)), torch.arange(40), torch.randint(9, (1500,))

    def make(weight):
        generator = torch.Generator().manual_seed(0)
        graph = gnnpipe.Graph.from_edges(*edges, weight=weight, edata={"t": times})
        if request.param == "together":
            return list(sample_batches(graph, [seeds[:9], seeds], [9], generator=generator))[1][0]
        if request.param == "typed":
            typed = gnnpipe.HeteroGraph.from_edges(
                {FAR: edges.flip(0), NEAR: edges}, weight={NEAR: weight}, edata={NEAR: {"t": times}}
            )
            return gnnpipe.sample_blocks(typed, {"item": seeds}, [9], generator=generator)[0][NEAR]
        options = {"edge_time": "t", "seed_time": 7} if request.param == "timed" else {}
        return gnnpipe.sample_blocks(graph, seeds, [9], generator=generator, **options)[0]

    return make


@pytest.mark.parametrize("weighted", [False, True])
def test_aggregate_sorts_nothing(sample, weighted):
    with patch.object(draw, "compiled_without_grad", side_effect=AssertionError):
        block = sample(torch.rand(1500, requires_grad=True) if weighted else None)
        for reduce in ("sum", "mean", "max"):
            gnnpipe.aggregate(block, torch.rand(block.num_src, 3, requires_grad=True), reduce).sum().backward(
                retain_graph=True
            )
        assert block.indptr[-1] == block.num_edges
        with pytest.raises(AssertionError):
            block.indices  # noqa: B018


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_nothing_depends_on_what_was_read_when(sample, weighted, mode):
    weight = torch.rand(1500, requires_grad=True) if weighted else None
    x = torch.randn(sample(weight).num_src, 3, requires_grad=True)

    def results(block):
        sums = torch.cat([gnnpipe.aggregate(block, x, reduce) for reduce in ("sum", "mean", "max")])
        return [sums, *torch.autograd.grad(sums.square().sum(), [x, weight] if weighted else [x])]

    expected = results(sample(weight))
    for field in FIELDS:
        block = sample(weight)
        with mode():
            getattr(block, field)
        assert all(map(torch.equal, results(block), expected)), field
        assert_same_blocks([block], [sample(weight)])
    block = sample(weight)
    by_hand = gnnpipe.Block(block.indptr, block.indices, block.src_nodes, block.dst_nodes, block.edge_ids, block.weight)
    torch.testing.assert_close(results(by_hand), expected)
    assert block.weight.equal(weight[block.edge_ids] if weighted else torch.ones(block.num_edges))


@pytest.mark.parametrize("travel", [copy.copy, copy.deepcopy, lambda block: pickle.loads(pickle.dumps(block))])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_write_takes_effect_and_travels(sample, travel, weighted):
    def rows(block):
        x = torch.arange(block.num_src).float()
        summed = gnnpipe.aggregate(block, x)
        torch.testing.assert_close(summed, block.adj @ x)
        return summed

    block = sample(torch.rand(1500) if weighted else None)
    assert rows(travel(block)).equal(rows(block))
    assert travel(block).degrees.equal(block.degrees)
    block.weight[: block.indptr[1]] = 0
    assert rows(block)[0] == rows(travel(block))[0] == 0 != rows(block)[1]
    block.edge_ids[0] = -7
    assert travel(block).edge_ids[0] == -7
    block = sample(None)
    block.indices[: block.indptr[1]] = 0
    assert rows(block)[0] == rows(travel(block))[0] == 0


@pytest.mark.parametrize("field", ["edge_ids", "indices"])
@pytest.mark.parametrize("travel", [lambda layer: layer.to("cpu"), lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_write_to_one_relation_travels_with_its_layer(travel, field):
    edges, numbers = torch.randint(20, (2, 300)), torch.arange(300.0)
    data = {"weight": {NEAR: numbers, FAR: numbers}, "edata": {NEAR: {"t": numbers}}}
    graph = gnnpipe.HeteroGraph.from_edges({FAR: edges.flip(0), NEAR: edges}, **data)
    (layer,) = gnnpipe.sample_blocks(graph, {"item": [1, 2]}, [8])
    getattr(layer[NEAR], field)[0] = layer[NEAR].num_src - 1
    for arrived in (travel(layer), travel(travel(layer))):
        assert arrived[NEAR].edata["t"].equal(layer[NEAR].edata["t"])
        for relation in (NEAR, FAR):
            for name in ("edge_ids", "edge_index", "weight"):
                assert getattr(arrived[relation], name).equal(getattr(layer[relation], name))


def test_weights_are_those_of_the_call(sample):
    weight = torch.ones(1500)
    block = sample(weight)
    weight.zero_()
    assert block.weight.all()


def test_degrees_count_what_could_have_been_drawn():
    graph = gnnpipe.Graph.from_edges([1, 2, 3, 4, 0], [0, 0, 0, 0, 1])
    assert gnnpipe.sample_blocks(graph, [0, 1, 2], [2], exclude=[0])[0].degrees.tolist() == [3, 1, 0]
    assert gnnpipe.sample_blocks(graph, [0], [2], prob=torch.ones(5))[0].degrees is None


@pytest.mark.parametrize("is_read_before", [False, True])
def test_a_write_to_the_rows_takes_effect_whatever_was_read(is_read_before):
    graph = gnnpipe.Graph.from_edges([1, 2, 3], [0, 0, 1], edata={"t": [10, 20, 30]})
    (block,) = gnnpipe.sample_blocks(graph, [0, 1], [-1])
    if is_read_before:
        assert block.edge_index.shape[1] == block.adj.values().numel() == len(block.edata["t"])
    block.indices[0] = 0
    block.edge_ids.zero_()
    assert block.edge_index[0, 0] == block.adj.col_indices()[0] == 0
    assert block.edata["t"].tolist() == [10, 20, 30]


@pytest.mark.parametrize("field", ["edge_index", "edge_ids", "adj", "weight", "indices"])
def test_threads_prepare_typed_blocks_of_which_some_have_no_rows(field):
    edges = {("user", "buys", "item"): ([0, 1, 2], [0, 1, 2])}
    shop = gnnpipe.transforms.add_reverse_edges(gnnpipe.HeteroGraph.from_edges(edges, weight={"buys": [1.0, 2.0, 3.0]}))
    seeds = {"user": [0, 1, 2] * 9, "item": [0, 1, 2] * 9}
    for mb in gnnpipe.NodeLoader(shop, seeds, [2], batch_size=1, shuffle=True, num_threads=2):
        assert all(getattr(block, field) is not None for block in mb.blocks[0].relations.values())
        assert sorted(block.num_edges for block in mb.blocks[0].relations.values()) == [0, 1]


def test_batches_of_one_pass_each_get_an_edge_index_of_their_own():
    graph = gnnpipe.Graph.from_edges(*torch.randint(50, (2, 400)), num_nodes=50)
    for mb in gnnpipe.NodeLoader(graph, torch.arange(50), [3, 2], batch_size=7, num_threads=0):
        for block in mb.blocks:
            ends = block.src_nodes[block.edge_index]
            assert ends.equal(graph.edge_index[:, block.edge_ids])
            assert block.edge_index.untyped_storage().nbytes() == block.edge_index.nbytes
            block.edge_index.zero_()
            with pytest.raises(ValueError, match="written to"):
                _ = block.edge_index
            assert block.src_nodes[block.edge_index].equal(ends)
