"""The straight layer, run on the CPU both as a device runs it and as `torch.export` records it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

import gnnpipe
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.sample.straight import first_places, sample_straight
from gnnpipe.kernels.sample.view import plain_view
from gnnpipe.sampling.arguments import Options
from gnnpipe.sampling.plain import Plain
from tests.sampling_reference import check_blocks, edge_lists

both_ways = pytest.mark.parametrize("pads", [False, True])


@both_ways
@given(edge_lists(), st.data(), st.booleans(), st.booleans())
def test_blocks_are_valid(pads, edges, data, replace, weighted):
    num_nodes, *ends = edges
    graph = gnnpipe.Graph.from_edges(*ends, num_nodes)
    seeds = data.draw(st.lists(st.integers(0, num_nodes - 1), max_size=6))
    fanouts = data.draw(st.lists(st.sampled_from([-1, 0, 1, 2, 3, 30, 70]), min_size=1, max_size=3))
    prob = torch.randn(graph.num_edges).relu() if weighted else None
    excluded = torch.rand(graph.num_edges) < data.draw(st.sampled_from([0, 0.3, 1]))
    plain = Plain(graph, seeds, Options(replace, prob, excluded))
    blocks = plain.wrap(*sample_straight(plain.view, plain.seeds, plain.sizes, plain.rules(fanouts), None, pads))
    allowed = ~excluded if prob is None else ~excluded & (prob > 0)
    check_blocks(blocks, seeds, fanouts, graph.edge_index, num_nodes, allowed, replace)


@both_ways
@pytest.mark.parametrize("num_nodes", [500, 2**40])
def test_each_way_of_numbering_finds_first_copies(pads, num_nodes):
    ids, first = torch.randint(num_nodes, (300,))[torch.randint(300, (1000,))], {}
    found = first_places(plain_view(ids, ids, None, num_nodes, True, None), ids, torch.arange(1000), pads)
    assert found.tolist() == [first.setdefault(each, place) for place, each in enumerate(ids.tolist())]


class LargestTensor(TorchFunctionMode):
    """The most bytes that one operation allocated."""

    def __init__(self, inputs):
        super().__init__()
        self.size, self.inputs = 0, {tensor.data_ptr() for tensor in inputs}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr() not in self.inputs:
            self.size = max(self.size, result.untyped_storage().nbytes())
        return result


@both_ways
@pytest.mark.parametrize(("fanout", "replace"), [(2, False), (2, True), (-1, False), (10**12, False)])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_vast_graph_costs_the_memory_of_its_sample(pads, fanout, replace, weighted):
    size = 100_000
    arrays = torch.arange(size + 1) * 3, torch.randint(size, (3 * size,)), torch.randperm(3 * size)
    prob = torch.rand(3 * size)
    rules = [([Rule(fanout, replace, False, Weights(prob, arrays[2], 0) if weighted else None)], [0])] * 2
    with LargestTensor([*arrays, prob]) as largest:
        sample_straight(plain_view(*arrays, 2**30, True, None), torch.arange(4), [4], rules, None, pads)
    assert 0 < largest.size < 2000
