import pytest
import torch

import gnnpipe
from gnnpipe import Graph, sample_blocks
from gnnpipe.distributed import check_store
from gnnpipe.sampling import stores
from gnnpipe.sampling.labor import labor_blocks
from tests.distributed.common import make_graph, seeded
from tests.sampling_reference import assert_same_blocks, check_blocks

GRAPH = make_graph()
OPTIONS = ["replace", "exclude", "prob", "edge_dir", "generator"]


class AllLayers:
    num_nodes = GRAPH.num_nodes

    def __init__(self):
        self.calls = []

    def sample_multilayer_neighbors(self, seeds, fanouts, **options):
        self.calls.append((seeds.tolist(), fanouts, options))
        return sample_blocks(GRAPH, seeds, fanouts, **options)

    def fetch_features(self, name, nodes):
        return GRAPH.ndata[name][nodes]


class OneLayer:
    def sample_neighbors(self, seeds, fanout, generator=None):
        return gnnpipe.sample_neighbors(GRAPH, seeds, fanout, generator=generator)


def test_all_layers_take_one_call_with_only_the_options_set():
    store = AllLayers()
    assert_same_blocks(
        sample_blocks(store, torch.arange(300) == 4, [-1, -1]), sample_blocks(GRAPH, torch.tensor([4]), [-1, -1])
    )
    sample_blocks(store, [5], (2,), replace=True)
    assert store.calls == [([4], [-1, -1], {}), ([5], [2], {"replace": True})]


def test_layers_are_compacted_here():
    blocks = sample_blocks(OneLayer(), [7, 7, 1], [3, 2], generator=seeded(0))
    check_blocks(blocks, [7, 7, 1], [3, 2], GRAPH.edge_index, GRAPH.num_nodes)
    with pytest.raises(TypeError, match="replace"):
        sample_blocks(OneLayer(), [7], [3], replace=True)
    with pytest.raises(IndexError, match=r"seeds\[1\] is -1"):
        sample_blocks(OneLayer(), [7, -1], [3])


def test_no_method_stands_in_for_another():
    class Walker:
        def sample_random_walks(self, seeds, length):
            raise NotImplementedError

    with pytest.raises(TypeError, match="no method sample_labor_blocks"):
        labor_blocks(AllLayers(), [0], [2])
    with pytest.raises(TypeError, match=r"no method sample_multilayer_neighbors \(it has sample_random_walks"):
        sample_blocks(Walker(), [0], [2])
    with pytest.raises(TypeError, match="no method sample_multilayer_neighbors"):
        sample_blocks(OneLayer(), [0], [2, 2], edge_time="time", seed_time=5)
    assert isinstance(Walker(), stores.WalkStore)
    assert not isinstance(Walker(), stores.Store)


def test_a_dgl_graph_is_no_store():
    graph = type("DGLGraph", (OneLayer,), {"__module__": "dgl.heterograph"})()
    with pytest.raises(TypeError, match="from_dgl"):
        sample_blocks(graph, [0], [2])


def test_right_stores_conform():
    assert check_store(AllLayers(), GRAPH) == OPTIONS
    assert check_store(OneLayer(), GRAPH) == ["generator"]


def altered(change):
    class Store:
        def sample_neighbors(self, seeds, fanout):
            return change(gnnpipe.sample_neighbors(GRAPH, seeds, fanout))

    return Store()


class IgnoresOptions:
    def sample_neighbors(self, seeds, fanout, **options):
        return gnnpipe.sample_neighbors(GRAPH, seeds, fanout)


class IgnoresExclude:
    def sample_neighbors(self, seeds, fanout, exclude=None):
        return gnnpipe.sample_neighbors(GRAPH, seeds, fanout)


class Biased:
    def sample_neighbors(self, seeds, fanout):
        return gnnpipe.sample_neighbors(GRAPH, seeds, fanout, prob=GRAPH.edata["p"] + 0.1)


class FanoutsReversed:
    def sample_multilayer_neighbors(self, seeds, fanouts):
        return sample_blocks(GRAPH, seeds, fanouts[::-1])


class MethodsDisagree(AllLayers):
    def sample_neighbors(self, seeds, fanout):
        return gnnpipe.sample_neighbors(GRAPH, seeds, fanout, edge_dir="out")


class MissesParallelEdges(AllLayers):
    def edges_between(self, src, dst):
        count = GRAPH.count_edges(src, dst)
        pairs = count.nonzero().view(-1)
        return pairs, GRAPH.find_edges(src, dst)[(count.cumsum(0) - count)[pairs]]


class SortsFeatures(AllLayers):
    def fetch_features(self, name, nodes):
        return GRAPH.ndata[name][nodes.sort().values]


@pytest.mark.parametrize(
    ("store", "rule"),
    [
        (altered(lambda found: found._replace(edge_ids=found.edge_ids.flip(0))), "the one that its id names"),
        (altered(lambda found: found._replace(weight=torch.ones_like(found.weight))), "weights"),
        (IgnoresOptions(), "unknown option"),
        (IgnoresExclude(), "exclude"),
        (Biased(), "equally often"),
        (FanoutsReversed(), "its fanout"),
        (MethodsDisagree(), "its fanout"),
        (MissesParallelEdges(), "each copy"),
        (SortsFeatures(), "rows of 'x'"),
    ],
)
def test_wrong_stores_do_not(store, rule):
    with pytest.raises(AssertionError, match=rule):
        check_store(store, GRAPH)


def test_the_check_needs_a_store_and_a_graph_with_a_choice():
    with pytest.raises(TypeError, match="store must have"):
        check_store(GRAPH, GRAPH)
    with pytest.raises(ValueError, match="three or more"):
        check_store(OneLayer(), Graph.from_edges([0], [1]))
