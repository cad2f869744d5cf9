"""Walks and PinSAGE along a metapath, and in a seed's past."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe.sampling import khop_subgraph, pinsage_blocks, random_walks, subgraph_blocks
from tests.sampling.test_walks import rows_of
from tests.sampling.visible import visible_edges
from tests.sampling_reference import fits, star
from tests.typed_reference import requests, schemas

BUYS, SOLD = ("user", "buys", "item"), ("item", "sold_to", "user")
ROUND = ["buys", "sold_to"]  # from an item over its buyers to their items


def shop(device="cpu"):
    users, items = [0, 0, 1, 1, 2], [0, 1, 0, 2, 2]
    data = {"w": [1.0, 1.0, 3.0, 2.0, 1.0], "t": [1, 2, 3, 4, 5]}
    edges = {BUYS: (users, items), SOLD: (items, users)}
    return gnnpipe.HeteroGraph.from_edges(edges, {"user": 3, "item": 4}, edata={BUYS: data, SOLD: data}).to(device)


@given(schemas(), st.booleans(), st.data())
def test_every_step_follows_its_relation_in_its_seeds_past(device, schema, timed, data):
    request = data.draw(requests(schema, timed))
    options = {name: value for name, value in request.options.items() if name not in ("recent", "replace", "prob")}
    here, there = (2, 0) if options["edge_dir"] == "in" else (0, 2)
    metapath = [data.draw(st.sampled_from(list(schema.edges)))]
    while len(metapath) < 4 and (onward := [key for key in schema.edges if key[here] == metapath[-1][there]]):
        metapath.append(data.draw(st.sampled_from(onward)))
    start = metapath[0][here]
    seeds = list(range(schema.num_nodes[start])) * 3
    times = [data.draw(st.integers(2, 6)) if timed else None for _ in seeds]
    options |= {"seed_time": {start: times}} if timed else {}
    if data.draw(st.booleans()):
        options["prob"] = {key: [edge % 3 for edge in range(len(pairs))] for key, pairs in schema.edges.items()}
    length = len(metapath) * (2 if metapath[-1][there] == start else 1)
    nodes, moved = random_walks(schema.graph(device), {start: seeds}, length, metapath=metapath, **options)
    assert nodes[:, 0].tolist() == seeds
    for walk, flags, time in zip(nodes.tolist(), moved.tolist(), times, strict=True):
        for (at, to), flag, key in zip(itertools.pairwise(walk), flags, itertools.cycle(metapath), strict=False):
            edges = [edge for edge in visible_edges(schema, key, options, time) if "prob" not in options or edge % 3]
            ways = [pair[there // 2] for pair in (schema.edges[key][e] for e in edges) if pair[here // 2] == at]
            assert flag == bool(ways)
            assert to in ways if flag else to == schema.num_nodes[key[there]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {0: 1 / 2, 1: 1 / 4, 2: 1 / 4}),
        ({"prob": "w"}, {0: 1 / 8 + 9 / 20, 1: 1 / 8, 2: 3 / 10}),
        ({"prob": {"buys": "w"}, "edge_time": "t", "seed_time": 4}, {0: 1 / 8 + 3 / 4, 1: 1 / 8}),
    ],
)
def test_metapaths_have_the_right_chances(device, options, expected):
    seeds = {"item": [0] * 6000}
    ends = random_walks(shop(device), seeds, 2, metapath=ROUND, **options).nodes[:, 2].tolist()
    (layer,) = pinsage_blocks(shop(device), seeds, [1], 1, 1, metapath=ROUND, **options)
    assert fits(ends, expected)
    assert fits([node for ((node, _),) in rows_of(layer["visits"])], expected)
    assert not fits([1] * 400 + ends[400:], expected)


def test_pinsage_between_two_types_keeps_other_seeds_and_their_times(device):
    seeds, times = {"user": [2, 1], "item": [2, 0, 3]}, {"user": [9, 9], "item": [5, 2, 9]}
    first, last = pinsage_blocks(
        shop(device), seeds, [-1, -1], 40, 1, metapath=ROUND, edge_time="t", seed_time=times, exclude={"sold_to": [3]}
    )
    assert list(last) == [("item", "visits", "item")]
    assert rows_of(last["visits"]) == [((0, 40),), ((0, 40),), ()]
    assert {key: ids.tolist() for key, ids in last.dst_nodes.items()} == seeds
    assert {key: ids.tolist() for key, ids in last.src_seed.items()} == {"user": [0, 1], "item": [2, 3, 4, 2]}
    assert first.dst_nodes["item"].equal(last.src_nodes["item"])
    assert first.src_nodes["user"].tolist() == [2, 1]


def test_pinsage_in_a_plain_graphs_past(device):
    (block,) = pinsage_blocks(star(3, device), [0, 0], [-1], 50, 1, edge_time=[1, 2, 3], seed_time=[2, 3])
    assert [[node for node, _ in row] for row in rows_of(block)] == [[1], [1, 2]]
    assert block.src_seed[block.indices].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    "sources",
    [
        lambda graph, **times: random_walks(graph, [0] * 50, 1, **times).nodes[:, 1],
        lambda graph, **times: pinsage_blocks(graph, [0], [-1], 50, **times)[0].src_nodes[1:],
        lambda graph, **times: khop_subgraph(graph, [0], 1, **times).node_ids[1:],
        lambda graph, **times: subgraph_blocks(graph, [0], 1, 1, **times)[0].src_nodes[1:],
        lambda graph, **times: subgraph_blocks(graph, [0], 1, 0, 1, **times)[0].src_nodes[1:],
    ],
)
def test_times_that_changed_unseen_show_no_future(sources):
    times, graph = torch.full([2**17 + 9], 9), star(2**17 + 9)
    times[1:3] = 0
    assert set(sources(graph, edge_time=times, seed_time=5).tolist()) <= {2, 3}
    times.numpy()[1] = 9
    for _ in range(8):
        assert set(sources(graph, edge_time=times, seed_time=5).tolist()) == {3}


@pytest.mark.parametrize(
    ("seeds", "options", "error", "message"),
    [
        ({"item": [0]}, {"metapath": None}, TypeError, "walks need metapath"),
        ({"item": [0]}, {"metapath": "buys"}, TypeError, "walks need metapath"),
        ({"item": [0]}, {"metapath": ["likes"]}, ValueError, r"metapath\[0\] names 'likes'"),
        ({"item": [0]}, {"metapath": ["buys", "buys"]}, ValueError, r"metapath\[1\] starts at 'item'"),
        ({"item": [0]}, {"metapath": ["buys"]}, ValueError, "must lead back"),
        ({"user": [0]}, {}, ValueError, "metapath starts at 'item', but the seeds"),
        ({"item": [0], "user": [0]}, {}, ValueError, "starts at 'item' alone"),
        ([0], {}, TypeError, "seeds must be a dict by node type"),
        ({"item": [4]}, {}, IndexError, r"seeds\['item'\]\[0\] is 4"),
        ({"item": [0]}, {"q": 2}, ValueError, "p and q do not apply"),
        ({"item": [0]}, {"restart_prob": 0.1}, ValueError, "restart_prob does not apply"),
        ({"item": [0]}, {"prob": "v"}, ValueError, "prob is 'v'"),
        ({"item": [0]}, {"prob": {"buys": [-1] * 5}}, ValueError, r"prob\[\('user', 'buys', 'item'\)\]\[0\] is -1"),
        ({"item": [0]}, {"edge_time": {"buys": "t"}, "seed_time": 3}, ValueError, r"edge_time lacks \('item'"),
    ],
)
def test_bad_typed_walks_are_named(seeds, options, error, message):
    with pytest.raises(error, match=message):
        random_walks(shop(), seeds, 2, **{"metapath": ROUND} | options)
