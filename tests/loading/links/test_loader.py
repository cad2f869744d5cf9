"""LinkLoader and split_edges."""

from functools import partial
from itertools import permutations, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import Graph, HeteroGraph, LinkLoader, split_edges
from gnnpipe.sampling import labor_blocks
from tests.loading.common import Store, contents, random_graph
from tests.sampling_reference import check_blocks, edge_lists, evenly, fits

BUYS, BOUGHT, VIEWS = ("user", "buys", "item"), ("item", "bought", "user"), ("user", "views", "item")
VIEWED = ("item", "viewed", "user")


def listed(pairs):
    return list(zip(*pairs.tolist(), strict=True))


def ends(mb, relation=None):
    """A batch's targets and its negatives, in global ids."""
    if relation is None:
        pairs, count = listed(mb.blocks[-1].dst_nodes[mb.pairs]), len(mb.index)
    else:
        nodes, (src, dst) = mb.blocks[-1].dst_nodes, mb.pairs[relation]
        pairs, count = listed(torch.stack([nodes[relation[0]][src], nodes[relation[2]][dst]])), len(mb.index[relation])
    return pairs[:count], pairs[count:]


def two_way(pairs, num_nodes=None):
    src, dst = zip(*pairs, strict=True)
    return Graph.from_edges(src + dst, dst + src, num_nodes)


@given(edge_lists(8, 40), st.integers(0, 3), st.sampled_from(["dst", "src", "both"]), st.booleans(), st.data())
def test_targets_are_hidden_and_negatives_are_true(device, edge_list, count, corrupt, as_store, data):
    num_nodes, *columns = edge_list
    graph = Graph.from_edges(*torch.tensor(columns, dtype=torch.int64, device=device), num_nodes)
    edges, node = listed(graph.edge_index), st.integers(0, num_nodes - 1)
    pairs = edges[:4] + data.draw(st.lists(st.tuples(node, node), min_size=1, max_size=3))
    free = set(permutations(range(num_nodes), 2)) - {*edges, *pairs} - {(v, u) for u, v in pairs if (u, v) not in edges}
    source = Store(graph) if as_store and device.type == "cpu" else graph
    options = {"negatives": count, "corrupt": corrupt, "batch_size": 3, "shuffle": True, "num_threads": 0}
    loader = LinkLoader(source, list(zip(*pairs, strict=True)), [2, -1], **options)
    if count and not free:
        with pytest.raises(ValueError, match="no negative"):
            list(loader)
        return
    for mb in loader:
        targets, negatives = ends(mb)
        assert targets == [pairs[i] for i in mb.index]
        assert mb.y.tolist() == [1] * len(targets) + [0] * count * len(targets)
        assert set(negatives) <= free
        kept = {"dst": 0, "src": 1}.get(corrupt)
        for i, negative in enumerate(negatives if kept is not None else []):
            node = targets[i // count][kept]
            assert negative[kept] == node or all(pair[kept] != node for pair in free)
        allowed = [not {(u, v), (v, u)} & {*targets, *negatives} for u, v in edges]
        allowed = torch.tensor(allowed, dtype=torch.bool, device=device)
        check_blocks(mb.blocks, mb.seeds, [2, -1], graph.edge_index, num_nodes, allowed)


def test_a_bare_tensor_with_unsorted_rows_hides_both_ways():
    parts = torch.tensor([0, 4, 5, 6, 7, 8]), torch.tensor([3, 4, 1, 2, 0, 0, 0, 0]), torch.ones(8)
    star = torch.sparse_csc_tensor(*parts, (5, 5), check_invariants=False)
    (mb,) = LinkLoader(star, [[1], [0]], [-1, -1], negatives=0)
    assert [sorted(block.edge_ids.tolist()) for block in mb.blocks] == [[0, 1, 3, 5, 6, 7], [0, 1, 3]]
    (mb,) = LinkLoader(star, [[1], [0]], [-1], negatives=0, exclude=False)
    assert mb.blocks[0].num_edges == 5


@pytest.mark.parametrize("corrupt", ["dst", "src", "both"])
@pytest.mark.parametrize("num_free", [7, 250])
def test_negatives_are_uniform_in_dense_and_sparse_graphs(corrupt, num_free):
    others = [pair for pair in permutations(range(20), 2) if pair != (0, 1)]
    free = {others[i] for i in torch.randperm(379)[:num_free]} | {(0, 5), (0, 6), (7, 1), (8, 1)}
    graph = Graph.from_edges(*zip((0, 1), *(set(others) - free), strict=True))
    (mb,) = LinkLoader(graph, [[0], [1]], [0], negatives=6000, corrupt=corrupt)
    choices = [(u, v) for u, v in free if {"dst": u == 0, "src": v == 1, "both": True}[corrupt]]
    assert fits(ends(mb)[1], evenly(choices))
    assert not fits(ends(mb)[1] + choices[:1] * 600, evenly(choices))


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


def test_fixed_negatives_stay_with_their_pair():
    graph = random_graph()

    def negatives(loader):
        return {int(i): ends(mb)[1][3 * k : 3 * k + 3] for mb in loader for k, i in enumerate(mb.index)}

    make = partial(LinkLoader, graph, graph.edge_index[:, :9], [2], negatives=3, batch_size=4, shuffle=True)
    fixed, resumed, fresh = make(fixed_negatives=True), make(fixed_negatives=True), make()
    assert negatives(fixed) == negatives(fixed) != negatives(resumed)
    resumed.load_state_dict(fixed.state_dict())
    assert negatives(resumed) == negatives(fixed)
    assert negatives(fresh) != negatives(fresh)
    assert contents(make(seed=0, num_threads=0)) == contents(make(seed=0, num_threads=3))


def test_own_labels_negatives_and_known_links():
    graph, pairs = two_way([(0, 1), (2, 3)], 5), [[0, 2], [1, 3]]
    (mb,) = LinkLoader(graph, pairs, [-1], y=[4, 5], x=torch.arange(5))
    assert (mb.y.tolist(), mb.blocks[0].num_edges, mb.x.tolist()) == ([4, 5], 0, [0, 1, 2, 3])
    (mb,) = LinkLoader(graph, pairs, [1], negatives=[[2, 3, 4], [0, 1, 4]])
    assert ends(mb)[1] == [(0, 2), (0, 3), (0, 4), (2, 0), (2, 1), (2, 4)]
    assert [part.tolist() for part in mb.grouped(mb.seeds[mb.pairs[1]])] == [[1, 3], [[2, 3, 4], [0, 1, 4]]]
    (mb,) = LinkLoader(graph, pairs, [1], negatives=[[[4], [1]], [[0], [3]]])
    assert ends(mb)[1] == [(4, 0), (1, 3)]
    (mb,) = LinkLoader(graph, [[0], [1]], [1], negatives=50, known=[[0, 3], [2, 0]])
    assert set(ends(mb)[1]) == {(0, 4)}


def test_a_sampler_must_exclude():
    graph = two_way([(0, 1), (1, 2)], 4)

    def cannot(seeds, generator):
        return gnnpipe.sample_blocks(graph, seeds, [-1])

    (mb,) = LinkLoader(graph, [[0], [1]], partial(labor_blocks, graph, fanouts=[5]), negatives=0)
    assert mb.blocks[0].edge_ids.tolist() == [3]
    with pytest.raises(TypeError, match="takes no exclude"):
        list(LinkLoader(graph, [[0], [1]], cannot))
    with pytest.raises(ValueError, match="ignored exclude"):
        list(LinkLoader(graph, [[0], [1]], lambda seeds, **options: cannot(seeds, None)))
    assert len(list(LinkLoader(graph, [[0], [3]], cannot))) == 1


def test_a_sampler_is_not_blamed_for_ids_that_resemble_the_excluded_ones():
    star = Graph.from_edges(range(1, 5001), [0] * 5000)
    (mb,) = LinkLoader(star, [[1], [0]], partial(gnnpipe.sample_blocks, star, fanouts=[-1]), negatives=0)
    assert sorted(mb.blocks[0].edge_ids.tolist()) == list(range(1, 5000))


def test_a_collective_store_gets_as_many_calls_whatever_is_drawn():
    counts = set()
    for num_edges in (10, 300):
        store = Store(random_graph(12, num_edges))
        store.collective = True
        (mb,) = LinkLoader(store, store.graph.edge_index[:, :9], [2], negatives=5)
        assert not set(ends(mb)[1]) & set(listed(store.graph.edge_index))
        counts.add(len(store.calls))
    assert len(counts) == 1


def shop():
    buys, views = torch.tensor([[0, 1, 4, 4], [0, 1, 2, 2]]), torch.tensor([[0, 3], [0, 1]])
    edges = {BUYS: buys, BOUGHT: buys.flip(0, 1), VIEWS: views, VIEWED: views.flip(0)}
    return HeteroGraph.from_edges(edges, {"user": 5, "item": 3})


def shown(mb):
    return {key: sorted({i for block in mb.blocks for i in block[key].edge_ids.tolist()}) for key in mb.blocks[0]}


def test_targets_in_both_of_two_reverse_relations():
    (mb,) = LinkLoader(shop(), {"buys": [[0], [0]], "bought": [[2], [4]]}, [-1, -1], negatives=0)
    assert shown(mb) == {BUYS: [], BOUGHT: [], VIEWS: [0], VIEWED: []}
    assert (ends(mb, BUYS)[0], ends(mb, BOUGHT)[0]) == ([(0, 0)], [(2, 4)])
    (mb,) = LinkLoader(shop(), {"buys": [[0], [0]]}, [-1], negatives=0, reverse={"buys": "bought"})
    assert shown(mb) == {BUYS: [], BOUGHT: [], VIEWS: [0], VIEWED: [0]}
    with pytest.raises(ValueError, match="swapped"):
        LinkLoader(shop(), {"buys": [[0], [0]]}, [-1], reverse={"buys": "views"})


def test_negatives_have_the_right_types():
    (mb,) = LinkLoader(shop(), {"buys": [[0], [0]], "bought": [[1], [1]]}, [1], negatives=400, corrupt="both")
    free = set(product(range(5), range(3))) - {(0, 0), (1, 1), (4, 2)}
    assert set(ends(mb, BUYS)[1]) == free == {pair[::-1] for pair in ends(mb, BOUGHT)[1]}
    assert mb.grouped(mb.y[BUYS], "buys")[1].shape == (1, 400)


@pytest.mark.parametrize("num_relations", [2, 9])
def test_many_relations_between_the_same_types(num_relations):
    edges = {("n", str(number), "n"): torch.randint(8, (2, 6)) for number in range(num_relations)}
    graph, seen = HeteroGraph.from_edges(edges, {"n": 8}), 0
    labels = {key: torch.arange(1, 7) for key in edges}
    for mb in LinkLoader(graph, edges, [-1], y=labels, negatives=2, batch_size=5, shuffle=True):
        reverses = {pair[::-1] for key in edges for part in ends(mb, key) for pair in part}
        for key, own in edges.items():
            targets, negatives = ends(mb, key)
            seen += len(targets)
            assert targets == listed(own[:, mb.index[key]])
            assert mb.y[key].tolist() == (mb.index[key] + 1).tolist() + [0] * 2 * len(targets)
            assert [u for u, _ in negatives] == [u for u, _ in targets for _ in range(2)]
            assert not set(negatives) & set(listed(own))
            visible = [i for i, pair in enumerate(listed(own)) if pair not in {*targets, *reverses}]
            assert shown(mb)[key] == [i for i in visible if own[1, i] in mb.seeds["n"]]
    assert seen == 6 * num_relations


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("start", [0.5, 2**60])
def test_the_past_of_a_pair_stays_and_its_present_never_shows(ties, start):
    graph = Graph.from_edges([0, 0, 1, 0, 2], [1, 1, 0, 1, 1])
    options = {"edge_time": [start + time for time in (1, 2, 2, 3, 2)], "seed_time": [start + 2], "negatives": 0}
    (mb,) = LinkLoader(graph, [[0], [1]], [-1, -1], ties=ties, **options)
    assert [sorted(block.edge_ids.tolist()) for block in mb.blocks] == [[0, 4] if ties else [0]] * 2
    eager = partial(gnnpipe.sample_blocks, graph, fanouts=[-1], ties=True)
    (mb,) = LinkLoader(graph, [[0], [1]], eager, **options)
    assert mb.blocks[0].edge_ids.tolist() == [0]


def test_each_target_sees_its_own_past():
    graph, time = Graph.from_edges([0] * 4, [1] * 4), torch.tensor([1, 2, 2, 3])
    (mb,) = LinkLoader(graph, graph.edge_index, [-1], edge_time=time, seed_time=time, negatives=0)
    assert mb.blocks[0].indptr.diff()[mb.pairs[1]].tolist() == [0, 1, 1, 3]
    assert mb.seed_time[mb.pairs].equal(time.expand(2, 4))
    assert len(mb.seeds) == 6


def test_negatives_do_not_look_at_the_future():
    def negatives(last):
        graph, time = Graph.from_edges([0, 0, 0, 0], [2, 1, 3, last], 6), torch.tensor([1, 2, 2, 3])
        (mb,) = LinkLoader(
            graph, graph.edge_index[:, 1::2], [1], edge_time=time, seed_time=[2, 3], negatives=40, seed=0
        )
        return ends(mb)[1]

    assert set(negatives(4)[:40]) == {(0, 4), (0, 5)}
    assert set(negatives(4)[40:]) == {(0, 5)}


def test_node_times_neither_show_the_target_nor_offer_unborn_negatives():
    graph = two_way([(0, 1), (1, 2)], 6)
    (mb,) = LinkLoader(graph, [[0], [1]], [-1], node_time=[0, 0, 1, 9, 2, 5], seed_time=[5], negatives=50)
    assert set(ends(mb)[1]) == {(0, 2), (0, 4)}
    assert sorted(mb.blocks[0].edge_ids.tolist()) == [1, 3]


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(("back", "visible"), [([2, 1, 0, 0], [1]), (None, [])])
def test_times_and_types_together(ties, back, visible):
    edge_time = {"buys": [0, 0, 1, 2], "bought": back, "views": None, "viewed": None}
    (mb,) = LinkLoader(
        shop(), {"buys": [[4], [2]]}, [-1], edge_time=edge_time, seed_time={"buys": [2]}, ties=ties, negatives=0
    )
    assert (shown(mb)[BUYS], shown(mb)[BOUGHT]) == ([2], visible)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": [[0, 1], [1, 2], [2, 3]]}, r"needs \[2, num_pairs\]"),
        ({"pairs": [[0], [60]]}, r"pairs\[1\]\[0\] is 60"),
        ({"pairs": [[0.5], [1.0]]}, "pairs must hold integers"),
        ({"pairs": (torch.arange(2), torch.arange(3))}, "2 sources but 3"),
        ({"negatives": -1}, "negatives must be at least 0"),
        ({"negatives": 0.5}, "negatives must be an integer"),
        ({"negatives": [1, 2, 3]}, "negatives has shape"),
        ({"negatives": [[-1]]}, "is -1"),
        ({"known": [[0], [99]]}, r"known\[1\]\[0\] is 99"),
        ({"y": [1, 0]}, "y has shape"),
        ({"corrupt": "tail"}, "corrupt"),
        ({"seed_time": [1]}, "edge_time or node_time"),
        ({"reverse": {}}, "HeteroGraph"),
        ({"graph": Store(random_graph()), "seed_time": [1]}, "negatives cannot be checked"),
        ({"graph": shop()}, "dict by relation"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        LinkLoader(**{"graph": random_graph(), "pairs": [[0], [1]], "fanouts": [2], **options})


@given(edge_lists(), st.sampled_from([0, 0.2, 0.5]), st.sampled_from([0, 0.5]))
def test_split_keeps_held_out_links_out(device, edge_list, valid, test):
    num_nodes, *columns = edge_list
    edge_index = torch.tensor(columns, dtype=torch.int64, device=device)
    ids, edges = torch.arange(len(columns[0]), device=device), listed(edge_index)
    split = split_edges(Graph.from_edges(*edge_index, num_nodes, ids.float(), edata={"id": ids}), valid, test)
    links = [[frozenset(pair) for pair in listed(part)] for part in split[1:]]
    everything = {frozenset(pair) for pair in edges if pair[0] != pair[1]}
    assert (set().union(*links), sum(map(len, links))) == (everything, len(everything))
    assert all(set(listed(part)) <= set(edges) for part in split[1:])
    assert len(links[1]) == round(valid * len(everything))
    assert abs(len(links[2]) - test * len(everything)) <= 1
    kept = [i for i, pair in enumerate(edges) if frozenset(pair) not in links[1] + links[2]]
    assert split.graph.edata["id"].tolist() == split.graph.weight.tolist() == kept
    assert split.graph.edge_index.equal(edge_index[:, kept])
    assert split.graph.num_nodes == num_nodes


def test_split_is_uniform_over_links_however_many_copies_they_have():
    graph = Graph.from_edges([0] * 9 + [1, 2], [1] * 9 + [2, 3])
    assert fits([listed(split_edges(graph, 0, 1 / 3).test)[0] for _ in range(150)], evenly([(0, 1), (1, 2), (2, 3)]))
    with pytest.raises(ValueError, match="at most 1"):
        split_edges(graph, 0.6, 0.6)


def test_split_of_a_relation_takes_its_reverses_too():
    split = split_edges(shop(), 0, 1, relation="buys")
    assert sorted(listed(split.test)) == [(0, 0), (1, 1), (4, 2)]
    assert split.graph.num_edges == {BUYS: 0, BOUGHT: 0, VIEWS: 2, VIEWED: 1}
    assert split_edges(shop(), 0, 1, relation="buys", reverse={"buys": "bought"}).graph.num_edges[VIEWED] == 2


@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_a_sampler_must_number_the_edges_as_the_loader_does(edge_dir):
    graph = random_graph()

    def epoch(sampled):
        sampler = partial(gnnpipe.sample_blocks, sampled, fanouts=[-1], edge_dir=edge_dir)
        return list(LinkLoader(graph, graph.edge_index, sampler, batch_size=50))

    assert len(epoch(graph)) == 8
    with pytest.raises(ValueError, match="edge ids are not those of the loader's graph"):
        epoch(graph.adj)
