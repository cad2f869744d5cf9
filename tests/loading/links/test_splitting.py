"""split_edges."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe import Graph, HeteroGraph, LinkLoader, split_edges
from gnnpipe.transforms import add_reverse_edges
from tests.loading.common import random_graph
from tests.loading.links.common import BOUGHT, BUYS, VIEWED, VIEWS, listed, shop
from tests.sampling_reference import edge_lists, evenly, fits


def ids_of(split):
    return split.train_ids, split.valid_ids, split.test_ids


@given(edge_lists(), st.sampled_from([0, 0.2, 0.5]), st.sampled_from([0, 0.5]), st.sampled_from(["link", "edge"]))
def test_split_keeps_held_out_links_out(device, edge_list, valid, test, by):
    num_nodes, *columns = edge_list
    edge_index = torch.tensor(columns, dtype=torch.int64, device=device)
    ids, edges = torch.arange(len(columns[0]), device=device), listed(edge_index)
    split = split_edges(Graph.from_edges(*edge_index, num_nodes, ids.float(), edata={"id": ids}), valid, test, by=by)
    assert all(edge_index[:, own].equal(pairs) for own, pairs in zip(ids_of(split), split[1:], strict=True))
    links = [[frozenset(pair) for pair in listed(part)] for part in split[1:]]
    everything = {frozenset(pair) for pair in edges if pair[0] != pair[1] or by == "edge"}
    assert (set().union(*links), sum(len(set(part)) for part in links)) == (everything, len(everything))
    if by == "link":
        assert (sum(map(len, links)), len(links[1])) == (len(everything), round(valid * len(everything)))
        assert abs(len(links[2]) - test * len(everything)) <= 1
    else:
        largest = max(map([frozenset(pair) for pair in edges].count, everything), default=0)
        assert sorted(torch.cat(ids_of(split)).tolist()) == ids.tolist()
        assert abs(len(links[1]) - valid * len(edges)) <= largest / 2
        assert abs(len(links[2]) - test * len(edges)) <= largest
    kept = [i for i, pair in enumerate(edges) if frozenset(pair) not in links[1] + links[2]]
    assert split.graph.edata["id"].tolist() == split.graph.weight.tolist() == kept
    assert split.graph.edge_index.equal(edge_index[:, kept])
    assert split.graph.num_nodes == num_nodes


def test_split_is_uniform_over_links_however_many_copies_they_have():
    graph = Graph.from_edges([0] * 9 + [1, 2], [1] * 9 + [2, 3])
    assert fits([listed(split_edges(graph, 0, 1 / 3).test)[0] for _ in range(150)], evenly([(0, 1), (1, 2), (2, 3)]))


def test_a_link_is_listed_as_any_of_its_edges():
    graph = Graph.from_edges([0, 0, 1, 1], [1, 1, 0, 1])
    assert fits([split_edges(graph, 0, 1).test_ids.item() for _ in range(150)], evenly([0, 1, 2]))


@pytest.mark.parametrize("by", ["link", "edge"])
def test_a_known_reverse_with_edges_of_its_own_loses_the_right_ones(by):
    graph = add_reverse_edges(HeteroGraph.from_edges({BUYS: ([0, 1], [0, 1])}))
    graph = graph.extended({"buys": ([0], [1]), "rev_buys": ([0], [1])})
    rest = split_edges(graph, 0, 1, relation=BUYS, by=by).graph
    assert (rest[BUYS].num_edges, listed(rest["rev_buys"].edge_index)) == (0, [(0, 1)])


@pytest.mark.parametrize(("num_edges", "num_users"), [(0, 3), (5000, 32767), (5000, 32768), (33000, 50)])
def test_a_reverse_has_the_rows_that_its_edges_would_build(device, num_edges, num_users):
    users = torch.randint(num_users - 3, num_users, (num_edges,), device=device)
    items = torch.randint(40, (num_edges,), device=device)
    edges = {BUYS: (users, items), BOUGHT: (items, users)}
    graph = add_reverse_edges(HeteroGraph.from_edges(edges, {"user": num_users, "item": 40}))
    turned, built = graph["rev_buys"].topology, graph[BOUGHT].topology
    assert turned.edge_index().equal(built.edge_index())
    assert (turned.indptr.tolist(), turned.indices.tolist()) == (built.indptr.tolist(), built.indices.tolist())


def test_a_split_unpacks_and_pickles():
    graph = Graph.from_edges([0, 1, 2], [1, 2, 3], edata={"note": ["a", "b", "c"]})
    with torch.device("meta"):
        split = split_edges(graph, 0, 1 / 3)
    copy = pickle.loads(pickle.dumps(split))
    rest, train, _, test = copy
    assert (rest, train, test) == (copy.graph, copy.train, copy.test)
    assert sorted([*rest.edata["note"], *graph.edata["note"][copy.test_ids]]) == ["a", "b", "c"]


def test_split_of_a_relation_takes_its_mirrors_too():
    split = split_edges(shop(), 0, 1, relation="buys")
    assert sorted(listed(split.test)) == [(0, 0), (1, 1), (4, 2)]
    assert split.graph.num_edges == {BUYS: 0, BOUGHT: 0, VIEWS: 1, VIEWED: 1}
    narrowed = split_edges(shop(), 0, 1, relation="buys", reverse={"buys": "bought"})
    assert narrowed.graph.num_edges == {BUYS: 0, BOUGHT: 0, VIEWS: 2, VIEWED: 2}


@pytest.mark.parametrize("by", ["link", "edge"])
def test_relations_that_are_split_together_share_their_links(by):
    tags = "item", "has", "tag"
    edges = {key: torch.randint(15, (2, 120)) for key in (BUYS, VIEWS, tags)}
    split = split_edges(
        add_reverse_edges(HeteroGraph.from_edges(edges)), 0.2, 0.3, relation=[tags, "views", BUYS], by=by
    )
    train, valid, test = ({*listed(part[BUYS]), *listed(part[VIEWS])} for part in split[1:])
    assert len(train | valid | test) == len(train) + len(valid) + len(test)
    for key, own in edges.items():
        assert all(own[:, ids[key]].equal(part[key]) for ids, part in zip(ids_of(split), split[1:], strict=True))
        sizes = [part[key].shape[1] for part in split[1:]]
        assert sum(sizes) == (120 if by == "edge" else len({*listed(own)}))
        np.testing.assert_allclose(np.array(sizes) / sum(sizes), [0.5, 0.2, 0.3], atol=0.1 if key == VIEWS else 0.04)
        back = split.graph[f"rev_{key[1]}"].edge_index.flip(0)
        assert {*listed(split.graph[key].edge_index)} == {*listed(back)} == {*listed(split.train[key])}


@given(st.lists(st.integers(0, 6), max_size=20), st.sampled_from([0, 0.2]), st.sampled_from([0, 0.3, 0.8]))
def test_split_by_time(times, valid, test):
    graph = random_graph(4, len(times))
    graph.edata["t"] = time = torch.tensor(times, dtype=torch.int64) + 2**60
    split = split_edges(graph, valid, test, edge_time="t")
    assert sorted(torch.cat(ids_of(split)).tolist()) == list(range(len(times)))
    periods = [time[ids].unique().tolist() for ids in ids_of(split)]
    assert [*periods[0], *periods[1], *periods[2]] == time.unique().tolist()
    assert abs(len(split.test_ids) - test * len(times)) <= max(map(times.count, times), default=0) / 2
    assert split.graph.edata["e"].equal(split.train_ids)
    assert split.graph.edge_index.equal(split.train)


def test_split_by_time_cuts_every_relation_that_has_times():
    days = np.datetime64("2020-01-01") + np.array([3, 0, 1, 2])
    edges = {BUYS: [[0, 1, 2, 0], [0, 0, 1, 1]], VIEWS: [[0, 1], [1, 1]], ("item", "has", "tag"): [[0], [0]]}
    edata = {BUYS: {"t": days, "stars": [5, 4, 3, 2]}, VIEWS: {"t": days[:2]}}
    split = split_edges(
        add_reverse_edges(HeteroGraph.from_edges(edges, edata=edata)), 0, 0.5, relation=BUYS, edge_time="t"
    )
    assert (split.test_ids.tolist(), list(split.graph.num_edges.values())) == ([0, 3], [2, 1, 1] * 2)
    (mb,) = LinkLoader(split.graph, {BUYS: split.train}, [1], y="stars")
    assert mb.y[BUYS].tolist() == [4, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"valid": 0.6, "test": 0.6}, "at most 1"),
        ({"by": "time"}, "pass edge_time"),
        ({"edge_time": [1]}, "one time per edge"),
        ({"edge_time": "t"}, r"\['e'\]"),
        ({"edge_time": torch.full([400], torch.nan)}, "NaN"),
        ({"relation": "buys"}, "needs a HeteroGraph"),
        ({"graph": shop()}, "no relation"),
        ({"graph": shop(), "relation": []}, "no relation"),
        ({"graph": shop(), "relation": BUYS, "edge_time": {BUYS: [1, 2, 3, 4]}}, "no times for .*bought"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        split_edges(**{"graph": random_graph(), **options})


@pytest.mark.parametrize("test", [0, 0.4, 1])
@pytest.mark.parametrize("form", ["edges", "csr", "int32", "reversed"])
def test_the_rest_is_the_graph_that_its_edges_would_build(form, test):
    src, dst = torch.randint(7, (2, 40))
    weight = torch.rand(40, requires_grad=True)
    whole = Graph.from_edges(src, dst, 9, weight=weight)
    if form == "reversed":
        whole = add_reverse_edges(HeteroGraph.from_edges({BUYS: (src, dst)}, weight={BUYS: weight}))
    elif form != "edges":
        adj, dtype = whole.adj.detach(), torch.int32 if form == "int32" else torch.int64
        parts = adj.crow_indices().to(dtype), adj.col_indices().to(dtype), weight
        whole = Graph(torch.sparse_csr_tensor(*parts, (9, 9), check_invariants=False))
    key = "rev_buys" if form == "reversed" else None
    old = whole[key] if key else whole
    old.edata["id"] = torch.arange(40)
    split = split_edges(whole, 0, test, relation=key, by="edge")
    new, ids = split.graph[key] if key else split.graph, split.train_ids
    assert new.edata["id"].equal(ids)
    assert new.edge_index.equal(old.edge_index[:, ids])
    built = HeteroGraph.from_edges(
        {BUYS: old.edge_index[:, ids]}, {"user": old.num_src, "item": old.num_dst}, weight={BUYS: weight[ids]}
    )[BUYS]
    for part in (torch.Tensor.crow_indices, torch.Tensor.col_indices, torch.Tensor.values):
        assert part(new.adj).tolist() == part(built.adj).tolist()
    if form in ("edges", "reversed"):
        assert torch.autograd.grad(new.weight.sum(), weight)[0].nonzero().view(-1).equal(ids)
    new.edata["more"] = ids
    assert "more" not in old.edata
