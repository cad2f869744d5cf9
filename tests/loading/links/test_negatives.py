"""Which negatives are drawn, and how often."""

from functools import partial
from itertools import combinations, permutations

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import Graph, LinkLoader
from gnnpipe.loading.links.pool import NodePool
from gnnpipe.transforms import add_reverse_edges
from tests.loading.common import contents, random_graph
from tests.loading.links.common import BOUGHT, BUYS, VIEWS, Served, ends, listed, shop
from tests.sampling_reference import evenly, fits


def by_pair(loader, count):
    return {int(i): ends(mb)[1][count * k : count * (k + 1)] for mb in loader for k, i in enumerate(mb.index)}


@pytest.mark.parametrize("corrupt", ["dst", "src", "both"])
@pytest.mark.parametrize("num_free", [1, 120])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_negatives_follow_their_weights_in_dense_and_sparse_graphs(corrupt, num_free, is_weighted):
    others = list(combinations(range(20), 2))[1:]
    free = {others[i] for i in torch.randperm(189)[:num_free]} | {(0, 4), (0, 6), (0, 8), (1, 7), (1, 8), (1, 9)}
    graph = Graph.from_edges(*zip((0, 1), *(set(others) - free), strict=True), 20)
    weight = [(node + 1) % 3 if is_weighted else 1 for node in range(20)]
    options = {"negatives": 6000, "corrupt": corrupt, "negative_prob": weight if is_weighted else None}
    (mb,) = LinkLoader(graph, [[0], [1]], [0], **options)
    odds = {
        (u, v): {"dst": (u == 0) * weight[v], "src": (v == 1) * weight[u], "both": weight[u] * weight[v]}[corrupt]
        for u, v in permutations(range(20), 2)
        if {(u, v), (v, u)} & free
    }
    expected = {pair: odd / sum(odds.values()) for pair, odd in odds.items() if odd}
    assert fits(ends(mb)[1], expected)
    assert not fits(ends(mb)[1] + [next(iter(expected))] * 700, expected)


def test_weights_count_among_the_allowed_nodes_however_small_they_are():
    graph = Graph.from_edges([0], [1], ndata={"w": torch.tensor([1e30, 1e30, 1e-30, 3e-30, 0], dtype=torch.float64)})
    for source in (graph, Served(graph)):
        (mb,) = LinkLoader(source, [[0], [1]], [0], negatives=2000, negative_prob="w")
        assert fits(ends(mb)[1], {(0, 2): 0.25, (0, 3): 0.75})


def test_weights_by_type_and_with_times():
    (mb,) = LinkLoader(
        shop(), {BUYS: [[0], [0]]}, [0], negatives=900, corrupt="src", negative_prob={"user": [1, 0, 1, 2, 0]}
    )
    assert fits(ends(mb, BUYS)[1], {(2, 0): 1 / 3, (3, 0): 2 / 3})
    graph = Graph.from_edges([0], [1], ndata={"w": [1.0, 1, 5, 1, 3, 0], "t": [0, 0, 9, 2, 1, 0]})
    options = {"node_time": "t", "seed_time": [5], "negative_prob": "w", "negatives": 900}
    assert fits(ends(*LinkLoader(Served(graph), [[0], [1]], [0], **options))[1], {(0, 3): 0.25, (0, 4): 0.75})


def test_an_empty_pool_gives_its_earliest_node():
    pool, uniform = NodePool(3, torch.tensor([7, 5, 6]), torch.tensor([1.0, 0, 1])), torch.tensor([0.9, 0.9]).double()
    assert pool.draw(uniform, pool.reach(uniform, torch.tensor([1, 7]), True)).tolist() == [2, 0]


def test_without_exclude_the_reverse_of_a_one_way_edge_is_a_negative():
    graph = Graph.from_edges([0, 2], [1, 0], 4)
    assert {*ends(*LinkLoader(graph, [[0], [1]], [0], negatives=40))[1]} == {(0, 3)}
    assert {*ends(*LinkLoader(graph, [[0], [1]], [0], negatives=40, exclude=False))[1]} == {(0, 2), (0, 3)}


def test_a_known_link_counts_in_its_mirrors():
    graph = add_reverse_edges(gnnpipe.HeteroGraph.from_edges({BUYS: [[0], [0]], VIEWS: [[3], [0]]}, {"user": 4}))
    back = "item", "rev_buys", "user"
    (mb,) = LinkLoader(graph, {back: [[0], [0]]}, [0], negatives=40, known={BUYS: [[1], [0]], VIEWS: [[2], [0]]})
    assert {*ends(mb, back)[1]} == {(0, 2), (0, 3)}


def test_negatives_have_the_right_types():
    (mb,) = LinkLoader(shop(), {"buys": [[0], [0]], "bought": [[1], [1]]}, [1], negatives=400, corrupt="both")
    free = {(user, item) for user in range(5) for item in range(3)} - {(0, 0), (1, 1), (4, 2), (3, 1)}
    assert set(ends(mb, BUYS)[1]) == free == {pair[::-1] for pair in ends(mb, BOUGHT)[1]}
    assert mb.grouped(mb.y[BUYS], "buys")[1].shape == (1, 400)


def test_negatives_among_more_nodes_than_a_float_counts():
    count = 2**24 + 2**22
    indptr = torch.ones(count + 1, dtype=torch.int32)
    indptr[0] = 0
    graph = Graph.from_topology(gnnpipe.topology.Topology(indptr, torch.ones(1, dtype=torch.int32), None, count))
    (mb,) = LinkLoader(graph, [[1], [0]], [1], negatives=1000, corrupt="both")
    drawn = torch.tensor(ends(mb)[1])
    assert drawn.shape == (1000, 2)
    assert ((drawn > 2**24) & (drawn % 2 == 1)).any(0).all()


def test_a_thousand_negatives_on_cora(data_dir):
    graph = Graph.from_edges(*np.load(data_dir / "planetoid/cora.npz")["edge_index"])
    (mb,) = LinkLoader(graph, graph.edge_index[:, :1000], [5], batch_size=1000)
    assert len(ends(mb)[1]) == 1000
    assert not set(ends(mb)[1]) & set(listed(graph.edge_index))


@pytest.mark.parametrize("num_edges", [400, 5000])
def test_fixed_negatives_stay_with_their_pair(num_edges):
    graph = random_graph(60, num_edges)
    make = partial(LinkLoader, graph, graph.edge_index[:, :9], [2], negatives=3, batch_size=4, shuffle=True)
    fixed, resumed, fresh = make(fixed_negatives=True), make(fixed_negatives=True), make()
    assert by_pair(fixed, 3) == by_pair(fixed, 3) != by_pair(resumed, 3)
    assert by_pair(make(fixed_negatives=True, seed=fixed.seed, batch_size=1), 3) == by_pair(fixed, 3)
    resumed.load_state_dict(fixed.state_dict())
    assert by_pair(resumed, 3) == by_pair(fixed, 3)
    assert by_pair(fresh, 3) != by_pair(fresh, 3)
    assert contents(make(seed=0, num_threads=0)) == contents(make(seed=0, num_threads=3))


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("corrupt", ["dst", "both"])
def test_loaders_over_different_pairs_draw_independently_under_one_seed(is_fixed, corrupt):
    graph, options = random_graph(5000, 1800), {"seed": 0, "corrupt": corrupt, "fixed_negatives": is_fixed}
    loaders = [LinkLoader(graph, pairs, [0], **options) for pairs in graph.edge_index.split(600, 1)]
    drawn = [[dst for mb in loader for _, dst in ends(mb)[1]] for loader in loaders]
    for one, other in combinations(drawn, 2):
        quarters = [(a // 1250, b // 1250) for a, b in zip(one, other, strict=True)]
        assert fits(quarters, evenly([(a, b) for a in range(4) for b in range(4)]))


def test_draws_are_independent_between_copies_of_a_pair_ends_and_places():
    graph = Graph.from_edges([0], [1], 4000)
    (mb,) = LinkLoader(graph, [[0] * 4000, [1] * 4000], [0], negatives=2, corrupt="both", batch_size=4000, seed=0)
    drawn = mb.seeds[mb.pairs[:, 4000:]].view(2, -1, 2)
    cells = evenly([(a, b) for a in range(4) for b in range(4)])
    for digits in (drawn // 1000, drawn % 4):
        for pairs in (digits[:, :, 0], digits[0].T, digits[1, :, 1].view(-1, 2).T):
            assert fits(listed(pairs), cells)


@pytest.mark.parametrize("corrupt", ["dst", "both"])
def test_fixed_negatives_are_the_same_whether_they_are_kept_or_not(monkeypatch, corrupt):
    graph, pairs = shop(), {BUYS: [[0, 1, 4], [0, 1, 2]], VIEWS: [[3], [1]]}
    options = {"negatives": 3, "fixed_negatives": True, "corrupt": corrupt, "batch_size": 3, "shuffle": True, "seed": 1}

    def drawn(source):
        loader = LinkLoader(source, pairs, [0], **options)
        return [ends(mb, key) for _ in range(2) for mb in loader for key in pairs], loader._fixed is not None

    monkeypatch.setattr("gnnpipe.loading.links.loader._FIXED_AT_ONCE", 7)
    expected, is_kept = drawn(graph)
    assert is_kept
    assert drawn(Served(graph)) == (expected, False)
    monkeypatch.setattr("gnnpipe.loading.links.loader._MAX_FIXED", 11)
    assert drawn(graph) == (expected, False)
