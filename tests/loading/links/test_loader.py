"""LinkLoader."""

import pickle
from functools import partial
from itertools import permutations

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import Graph, HeteroGraph, LinkLoader
from gnnpipe.sampling import labor_blocks
from tests.loading.common import Store, contents, random_graph
from tests.loading.links.common import BOUGHT, BUYS, FOLLOWS, VIEWED, VIEWS, Served, ends, listed, shop, shown
from tests.sampling_reference import check_blocks, edge_lists


def two_way(pairs, num_nodes=None):
    src, dst = zip(*pairs, strict=True)
    return Graph.from_edges(src + dst, dst + src, num_nodes)


@settings(max_examples=30)
@given(edge_lists(8, 40), st.integers(0, 3), st.sampled_from(["dst", "src", "both"]), st.booleans(), st.data())
def test_targets_are_hidden_and_negatives_are_true(device, edge_list, count, corrupt, as_store, data):
    num_nodes, *columns = edge_list
    graph = Graph.from_edges(*torch.tensor(columns, dtype=torch.int64, device=device), num_nodes)
    edges, node = listed(graph.edge_index), st.integers(0, num_nodes - 1)
    pairs = edges[:4] + data.draw(st.lists(st.tuples(node, node), min_size=1, max_size=3))
    free = set(permutations(range(num_nodes), 2)) - {*edges, *pairs} - {(v, u) for u, v in edges + pairs}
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
        allowed = [not {(u, v), (v, u)} & {*targets} for u, v in edges]
        allowed = torch.tensor(allowed, dtype=torch.bool, device=device)
        check_blocks(mb.blocks, mb.seeds, [2, -1], graph.edge_index, num_nodes, allowed)


def test_a_bare_tensor_with_unsorted_rows_hides_both_ways():
    parts = torch.tensor([0, 4, 5, 6, 7, 8]), torch.tensor([3, 4, 1, 2, 0, 0, 0, 0]), torch.ones(8)
    star = torch.sparse_csc_tensor(*parts, (5, 5), check_invariants=False)
    (mb,) = LinkLoader(star, [[1], [0]], [-1, -1], negatives=0)
    assert [sorted(block.edge_ids.tolist()) for block in mb.blocks] == [[0, 1, 3, 5, 6, 7], [0, 1, 3]]
    (mb,) = LinkLoader(star, [[1], [0]], [-1], negatives=0, exclude=False)
    assert mb.blocks[0].num_edges == 5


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
    for num_edges in (10, 200):
        store = Store(random_graph(12, num_edges))
        store.collective = True
        (mb,) = LinkLoader(store, store.graph.edge_index[:, :9], [2], negatives=5)
        assert not set(ends(mb)[1]) & set(listed(store.graph.edge_index))
        counts.add(len(store.calls))
    assert len(counts) == 1


def test_targets_in_both_of_two_reverse_relations():
    (mb,) = LinkLoader(shop(), {"buys": [[0], [0]], "bought": [[2], [4]]}, [-1, -1], negatives=0)
    assert shown(mb) == {BUYS: [], BOUGHT: [], VIEWS: [], VIEWED: []}
    assert (ends(mb, BUYS)[0], ends(mb, BOUGHT)[0]) == ([(0, 0)], [(2, 4)])
    (mb,) = LinkLoader(shop(), {"buys": [[0], [0]]}, [-1], negatives=0, reverse={"buys": "bought"})
    assert shown(mb) == {BUYS: [], BOUGHT: [], VIEWS: [0], VIEWED: [0]}
    with pytest.raises(ValueError, match="swapped"):
        LinkLoader(shop(), {"buys": [[0], [0]]}, [-1], reverse={"buys": "views"})


@pytest.mark.parametrize("num_relations", [2, 9])
def test_many_relations_between_the_same_types(num_relations):
    edges = {("n", str(number), "n"): torch.randint(12, (2, 6)) for number in range(num_relations)}
    graph, seen = HeteroGraph.from_edges(edges, {"n": 12}), 0
    labels = {key: torch.arange(1, 7) for key in edges}
    for mb in LinkLoader(graph, edges, [-1], y=labels, negatives=2, batch_size=5, shuffle=True):
        hidden = {frozenset(pair) for key in edges for pair in ends(mb, key)[0]}
        for key, own in edges.items():
            targets, negatives = ends(mb, key)
            seen += len(targets)
            assert targets == listed(own[:, mb.index[key]])
            assert mb.y[key].tolist() == (mb.index[key] + 1).tolist() + [0] * 2 * len(targets)
            assert [u for u, _ in negatives] == [u for u, _ in targets for _ in range(2)]
            assert not set(negatives) & set(listed(own))
            link, others = mb.grouped(mb.y[key], key)
            assert (link.shape, others.shape) == ((len(targets),), (len(targets), 2))
            visible = [i for i, pair in enumerate(listed(own)) if frozenset(pair) not in hidden]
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
        ({"graph": Store(random_graph()), "seed_time": [1]}, "cannot be checked"),
        ({"graph": Store(random_graph()), "y": "e"}, "no fetch_edge_data"),
        ({"y": "rating"}, r"are \['e'\]"),
        ({"y": "e", "pairs": [[0], [0]]}, "pair 0 is 0 edges"),
        ({"negative_prob": [1.0]}, "negative_prob must be 60 finite"),
        ({"negative_prob": -torch.ones(60)}, "none negative"),
        ({"negative_prob": torch.ones(60), "negatives": 0}, "drawn negatives alone"),
        ({"graph": shop()}, "dict by relation"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        LinkLoader(**{"graph": random_graph(), "pairs": [[0], [1]], "fanouts": [2], **options})


@pytest.mark.parametrize("own", [False, True])
def test_flat_pairs_are_those_of_all_relations(own):
    edges = {FOLLOWS: torch.randint(9, (2, 4)), BOUGHT: torch.randint(9, (2, 5)), BUYS: torch.randint(9, (2, 3))}
    graph = HeteroGraph.from_edges({("tag", "on", "item"): [[0], [0]], **edges}, {"user": 9, "item": 9})
    labels = {key: torch.rand(pairs.shape[1]) for key, pairs in edges.items()}
    negatives = {key: torch.randint(9, (pairs.shape[1], 2)) for key, pairs in edges.items()} if own else 2
    for mb in LinkLoader(graph, edges, [1], y=labels, negatives=negatives, batch_size=5, shuffle=True):
        nodes = [(kind, node) for kind, ids in mb.seeds.items() for node in ids.tolist()]
        flat, (targets, others) = mb.flat, mb.grouped(mb.flat.relation)
        assert others.equal(targets[:, None].expand(-1, 2))
        for place, key in enumerate(edges, 1):
            chosen, expected = flat.relation == place, [pair for part in ends(mb, key) for pair in part]
            assert [(nodes[u], nodes[v]) for u, v in listed(flat.pairs[:, chosen])] == [
                ((key[0], u), (key[2], v)) for u, v in expected
            ]
            assert flat.y[chosen].equal(mb.y[key])
            assert flat.positions[targets == place].equal(mb.index[key])
            assert not own or [v for _, v in ends(mb, key)[1]] == negatives[key][mb.index[key]].view(-1).tolist()


def test_relations_may_differ_in_their_labels_and_negatives():
    pairs, y = {BUYS: [[0], [0]], BOUGHT: [[1], [1]]}, {BUYS: [4], BOUGHT: [[0.5, 1.5]]}
    first, second = LinkLoader(shop(), pairs, [1], y=y, negatives={BUYS: [[1, 2]], BOUGHT: [[3]]}, batch_size=1)
    assert (first.y[BUYS].tolist(), second.y[BOUGHT].tolist()) == ([4, 0, 0], [[0.5, 1.5], [0, 0]])
    assert [part.shape for part in second.grouped(second.y[BUYS], BUYS)] == [(0,), (0, 2)]
    assert first.flat.y is None


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("relation", [None, BUYS])
def test_names_stand_for_the_data_of_the_pairs_edges(relation, is_stored):
    edges, edata = torch.tensor([[0, 2, 0, 3], [1, 1, 1, 0]]), {"t": torch.tensor([3, 1, 2, 4]), "stars": torch.rand(4)}
    graph = Graph.from_edges(*edges, 6, edata=edata)
    if relation is not None:
        graph = HeteroGraph.from_edges({VIEWS: [[1], [5]], BUYS: edges}, edata={BUYS: edata, VIEWS: {"t": [0]}})

    def epoch(ids, **named):
        options = {"pairs": edges[:, ids], "y": edata["stars"][ids], "seed_time": edata["t"][ids]}
        options = {name: value if relation is None else {relation: value} for name, value in options.items()}
        options["edge_time"] = edata["t"] if relation is None else {BUYS: edata["t"], VIEWS: [0]}
        source = Served(graph) if is_stored else graph
        return contents(LinkLoader(source, fanouts=[-1], negatives=2, seed=0, **options | named))

    for ids in ([0, 1, 2, 3], [3, 1, 3]):
        assert epoch(ids, y="stars", seed_time="t", edge_time="t") == epoch(ids)
    with pytest.raises(ValueError, match="pair 1 is 2 edges"):
        epoch([1, 0], y="stars")


@pytest.mark.parametrize("relation", [None, FOLLOWS])
@pytest.mark.parametrize("convert", [torch.tensor, np.array, partial(np.array, dtype="datetime64[s]")])
def test_times_and_labels_are_read_as_they_are_now(relation, convert):
    edges = [[0, 0, 0], [1, 2, 3]]
    graph = Graph.from_edges(*edges, 6) if relation is None else HeteroGraph.from_edges({FOLLOWS: edges}, {"user": 6})
    before = {"edge_time": [9, 1, 9], "node_time": [0, 0, 0, 0, 0, 9], "seed_time": [5, 5]}
    after = {"edge_time": [9, 9, 1], "node_time": [0, 0, 0, 0, 9, 0], "seed_time": [5, 6]}
    times, y, weight = {name: convert(value) for name, value in before.items()}, torch.ones(2), torch.ones(6)

    def loader(times):
        given = {"pairs": [[0, 0], [1, 1]], "y": y, "negative_prob": weight, **times}
        if relation is not None:
            given = {name: {"user" if name[0] == "n" else relation: value} for name, value in given.items()}
        options = {"negatives": 20, "fixed_negatives": True, "batch_size": 1, "seed": 0, "num_threads": 0}
        return LinkLoader(graph, fanouts=[-1], **given, **options)

    built = loader(times)
    running = iter(built)
    assert {*ends(next(running), relation)[1]} == {(0, 3), (0, 4)}
    for name, value in times.items():
        np.asarray(value)[:] = np.asarray(convert(after[name]))  # which torch does not count as a write
    y.data[1], weight.data[2] = 7, 0.01
    expected = list(loader({name: convert(value) for name, value in after.items()}))
    within = next(running)
    assert {*ends(within, relation)[1]} <= {(0, 2), (0, 5)}
    assert contents([within.y, within.seed_time]) != contents([expected[0].y, expected[0].seed_time])
    assert contents([within.y]) == contents([expected[1].y])
    assert contents(built) == contents(expected)


@pytest.mark.parametrize("mode", [partial(torch.autocast, "cpu"), partial(torch.device, "meta")])
def test_global_modes_change_nothing(mode):
    graph, typed, half = random_graph(), shop(), torch.ones(2, dtype=torch.float16)
    pairs = {BUYS: [[0, 1], [0, 1]], VIEWS: (np.array([0, 3]), np.array([0, 1]))}
    timed = {"edge_time": np.arange(400), "node_time": np.arange(60), "seed_time": [50, 60], "ties": True}

    def epochs():
        options = {"fanouts": [2], "negatives": 2, "seed": 0, "num_threads": 0}
        plain = LinkLoader(graph, [[0, 1], [1, 2]], y=half, negative_prob=[1.0] * 60, **timed, **options)
        return [*plain, *LinkLoader(typed, pairs, y=dict.fromkeys(pairs, half), **options)]

    with mode():
        batches = epochs()
    assert contents(batches) == contents(epochs())


def test_a_window_is_handed_on():
    graph = Graph.from_edges([2, 3, 4, 0], [1] * 4, edata={"t": [1, 5, 9, 10]})
    (mb,) = LinkLoader(graph, [[0], [1]], [-1], edge_time="t", seed_time="t", window=6, negatives=0)
    assert mb.blocks[0].edata["t"].tolist() == [5, 9]


def test_a_loader_pickles_for_a_spawned_rank():
    for loader in (LinkLoader(random_graph(), [[0], [1]], [2]), LinkLoader(shop(), {BUYS: [[0], [0]]}, [2])):
        assert contents(pickle.loads(pickle.dumps(loader))) == contents(loader)


@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_a_sampler_must_number_the_edges_as_the_loader_does(edge_dir):
    graph = random_graph()

    def epoch(sampled):
        sampler = partial(gnnpipe.sample_blocks, sampled, fanouts=[-1], edge_dir=edge_dir)
        return list(LinkLoader(graph, graph.edge_index, sampler, batch_size=50))

    assert len(epoch(graph)) == 8
    with pytest.raises(ValueError, match="edge ids are not those of the loader's graph"):
        epoch(graph.adj)
