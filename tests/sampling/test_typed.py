import copy
import pickle
from itertools import combinations, product
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import HeteroGraph, sample_blocks
from tests.sampling_reference import evenly, fits
from tests.typed_reference import Request, Schema, check_layers, requests, schemas

BUYS, BOUGHT, LIKES = ("user", "buys", "item"), ("item", "bought_by", "user"), ("user", "likes", "item")


def layout(by_node):
    """Forces one of the two forms of the index, which the number of relations decides otherwise."""
    return patch("gnnpipe.hetero.fused._FEW_RELATIONS", 0 if by_node else 99)


@pytest.fixture(params=[False, True], ids=["rows by relation", "rows by node"])
def both_layouts(request):
    with layout(request.param):
        yield


def shop(device="cpu", **data):
    buys = [(3, 0), (0, 0), (1, 0), (2, 0), (4, 2)]
    edges = {BUYS: buys, BOUGHT: [pair[::-1] for pair in buys], LIKES: [(0, 0), (1, 0), (2, 0)]}
    return Schema({"user": 5, "item": 3, "shop": 2}, edges).graph(device, **data)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("by_node", [False, True])
@given(data=st.data())
def test_matches_the_reference(device, timed, by_node, data):
    schema = data.draw(schemas())
    request = data.draw(requests(schema, timed))
    with layout(by_node), patch("gnnpipe.hetero.block._POINTERS_AT_ONCE", data.draw(st.sampled_from([0, 15, 999]))):
        layers = sample_blocks(schema.graph(device), request.seeds, request.fanouts, **request.options)
        check_layers(layers, schema, request)
    for layer in layers:
        listed = sorted(zip(*(column.tolist() for column in layer.all_edges()), strict=True))
        assert listed == sorted(
            (src, dst, number, edge)
            for number, block in enumerate(layer.relations.values())
            for src, dst, edge in zip(*block.edge_index.tolist(), block.edge_ids.tolist(), strict=True)
        )


@pytest.mark.parametrize(
    ("num_relations", "num_nodes", "timed"), [(3, 400, False), (3, 400_000, True), (300, 400, False), (90, 400, True)]
)
def test_large_samples(device, num_relations, num_nodes, timed):
    """They take other paths: numbering by scan and by hash, the padded sort, the search through levels."""
    counts, size = {"a": num_nodes, "b": num_nodes + 7, "c": 50}, 60_000 // num_relations
    keys = [("cab"[i % 3], f"r{i}", "aabbc"[i % 5]) for i in range(num_relations)]
    edges = {key: torch.stack([torch.randint(counts[key[0]], [size]), torch.randint(50, [size])]) for key in keys}
    edges = {key: pairs.to(device) for key, pairs in edges.items()}
    times = {key: torch.randint(1000, [size], device=device) for key in keys}
    seeds = {"b": torch.randint(50, [300], device=device), "a": torch.randint(50, [600], device=device)}
    seed_time = torch.randint(1000, [900], device=device)
    options = {"edge_time": times, "seed_time": {"b": seed_time[:300], "a": seed_time[300:]}} if timed else {}
    (layer,) = sample_blocks(HeteroGraph.from_edges(edges, counts), seeds, [4], **options)
    for key, block in layer.relations.items():
        column, row = block.edge_index
        assert torch.stack([block.src_nodes[column], block.dst_nodes[row]]).equal(edges[key][:, block.edge_ids])
        assert ((row * block.num_src + column).diff() >= 0).all()
        allowed = block.dst_nodes[:, None] == edges[key][1]
        if timed:
            assert layer.src_seed[key[0]][column].equal(layer.dst_seed[key[2]][row])
            allowed &= times[key] < seed_time[layer.dst_seed[key[2]], None]
        assert allowed[row, block.edge_ids].all()
        assert block.indptr.diff().equal(allowed.sum(1).clamp_max(4))
    for key, nodes in layer.src_nodes.items():
        new = (nodes * 900 + layer.src_seed[key] if timed else nodes)[layer.num_dst[key] :]
        assert len(new.unique()) == len(new)


def rows(block):
    return [tuple(sorted(row.tolist())) for row in block.edge_ids.split(block.indptr.diff().tolist())]


@pytest.mark.usefixtures("both_layouts")
def test_relations_draw_evenly_and_independently(device):
    (layer,) = sample_blocks(shop(device), {"item": [0] * 6000}, [{"buys": 2, "likes": 1, "bought_by": 0}])
    assert fits(
        zip(rows(layer[BUYS]), rows(layer[LIKES]), strict=True),
        evenly(product(combinations(range(4), 2), combinations(range(3), 1))),
    )


@pytest.mark.usefixtures("both_layouts")
def test_prob_and_exclude_apply_to_their_own_relation(device):
    options = {"prob": {"buys": [1, 0, 3, 4, 9]}, "exclude": {"likes": [1]}}
    (layer,) = sample_blocks(shop(device), {"item": [0] * 4000}, [1], **options)
    assert fits(rows(layer[BUYS]), {(0,): 1 / 8, (2,): 3 / 8, (3,): 4 / 8})
    assert fits(rows(layer[LIKES]), evenly([(0,), (2,)]))


def test_recent_draws_from_a_relation_without_times(device):
    times = {BUYS: [4, 3, 2, 1, 0], BOUGHT: None, LIKES: None}
    (layer,) = sample_blocks(shop(device), {"item": [0] * 3000}, [1], edge_time=times, seed_time=4, recent=True)
    assert set(rows(layer[BUYS])) == {(1,)}
    assert fits(rows(layer[LIKES]), evenly([(0,), (1,), (2,)]))


def test_prob_that_changes_in_place_is_read_again(device):
    hg, prob = shop(device), torch.tensor([1.0, 0, 0, 0, 0], device=device)
    assert sample_blocks(hg, {"item": [0]}, [2], prob={BUYS: prob})[0][BUYS].edge_ids.tolist() == [0]
    prob.copy_(prob.roll(1))
    assert sample_blocks(hg, {"item": [0]}, [2], prob={BUYS: prob})[0][BUYS].edge_ids.tolist() == [1]


@pytest.mark.usefixtures("both_layouts")
@pytest.mark.parametrize("seeds", [{}, {"shop": [1]}, {"item": []}, {"item": [False, True, False]}])
def test_every_type_and_relation_is_in_every_layer(device, seeds):
    for layer in sample_blocks(shop(device), seeds, [2, 2]):
        assert list(layer.src_nodes) == list(layer.dst_nodes) == ["user", "item", "shop"]
        assert layer.num_edges == {BUYS: 0, BOUGHT: 0, LIKES: 0}
        assert layer[BUYS].adj.shape == (layer.num_dst["item"], 0)


def test_one_seed_gives_one_result(device):
    hg = shop(device)
    first, second = (
        sample_blocks(hg, {"item": [0] * 9}, [2], generator=torch.Generator(device).manual_seed(1))[0] for _ in "12"
    )
    assert all(map(torch.equal, first.all_edges(), second.all_edges()))


@pytest.mark.usefixtures("both_layouts")
@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_weights_and_edge_data_are_carried(device, edge_dir):
    weight = torch.arange(1.0, 6, device=device).requires_grad_()
    hg = shop(device, weight={BUYS: weight}, edata={"buys": {"day": [10, 11, 12, 13, 14]}})
    (layer,) = sample_blocks(hg, {"item": [2], "user": [4]}, [-1], edge_dir=edge_dir)
    assert layer["buys"].edata["day"].tolist() == [14]
    assert layer["bought_by"].weight.tolist() == [1]
    gnnpipe.aggregate(layer["buys"], torch.full([1, 1], 2.0, device=device)).sum().backward()
    assert weight.grad.tolist() == [0, 0, 0, 0, 2]


@pytest.mark.usefixtures("both_layouts")
@pytest.mark.parametrize("send", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: x.to("cpu")])
def test_a_layer_travels_with_its_own_edge_data_alone(send):
    hg = shop(edata={BUYS: {"wide": torch.arange(5.0).repeat(10_000, 1).t().contiguous()}})
    (layer,) = sample_blocks(hg, {"item": [2]}, [2])
    layer[LIKES].edata["mine"] = torch.zeros(0, 3)
    arrived = send(send(layer))
    assert arrived[BUYS].edata["wide"].unique().tolist() == [4]
    assert arrived[LIKES].edata["mine"].shape == (0, 3)
    assert len(pickle.dumps(arrived)) < 2 * 4 * 10_000
    check_layers([arrived], Schema(hg.num_nodes, edge_lists(hg)), Request({"item": [2]}, [2]))


def edge_lists(hg):
    return {key: list(map(tuple, edges.edge_index.t().tolist())) for key, edges in hg.relations.items()}


@pytest.mark.usefixtures("both_layouts")
def test_what_inference_mode_built_can_be_trained_on():
    hg = shop()
    with torch.inference_mode():
        sample_blocks(hg, {"item": [0]}, [2])
    (layer,) = sample_blocks(hg, {"item": [0]}, [2])
    with torch.inference_mode():
        block = layer[BUYS]
    x = torch.ones(block.num_src, 1, requires_grad=True)
    gnnpipe.aggregate(block, x, "max").sum().backward()
    assert x.grad.sum() == 1


NO_TIMES = dict.fromkeys([BUYS, BOUGHT, LIKES])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"seeds": [0]}, TypeError, "seeds must be a dict by node type"),
        ({"seeds": {"film": [0]}}, ValueError, "seeds names 'film', which is no node type"),
        ({"seeds": {"user": [0, 5]}}, IndexError, r"seeds\['user'\]\[1\] is 5, but there are 5"),
        ({"seeds": {"item": [-1]}}, IndexError, r"seeds\['item'\]\[0\] is -1"),
        ({"fanouts": {BUYS: [2]}}, TypeError, "fanouts must be a list"),
        ({"fanouts": []}, ValueError, "fanouts is empty"),
        ({"fanouts": [{BUYS: 2, LIKES: 2}]}, ValueError, r"fanouts\[0\] lacks .*bought_by"),
        ({"fanouts": [{BUYS: 2, "buys": 2, LIKES: 1}]}, ValueError, "twice"),
        ({"fanouts": [{BUYS: 2, BOUGHT: -2, LIKES: 1}]}, ValueError, "bought_by.* must be at least -1"),
        ({"prob": torch.ones(5)}, TypeError, "prob must be a dict by relation"),
        ({"prob": {BUYS: [1, 1]}}, ValueError, r"prob\[\('user', 'buys', 'item'\)\] has shape \[2\]"),
        ({"prob": {LIKES: [1, -1, 1]}}, ValueError, r"likes.*\[1\] is -1"),
        ({"exclude": {"sells": [0]}}, ValueError, "exclude names 'sells', which is no relation"),
        ({"exclude": {BUYS: [4], LIKES: [3]}}, IndexError, r"likes.*\[0\] is 3, but there are 3 edges"),
        ({"exclude": {BOUGHT: [-1]}}, IndexError, "is -1"),
        ({"edge_dir": "both"}, ValueError, "edge_dir"),
        ({"recent": True}, ValueError, "recent applies to temporal sampling alone"),
        ({"edge_time": {BUYS: range(5)}, "seed_time": 1}, ValueError, "edge_time lacks .* or None"),
        ({"node_time": {"user": range(5)}, "seed_time": 1}, ValueError, "node_time lacks 'item'"),
        ({"edge_time": NO_TIMES | {BUYS: [1]}, "seed_time": 1}, ValueError, "buys.* needs one time per edge"),
        ({"edge_time": NO_TIMES, "seed_time": {"user": [1]}}, ValueError, r"needs those of seeds: \['item'\]"),
        ({"edge_time": NO_TIMES, "seed_time": [1]}, TypeError, "seed_time must be a dict by node type"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        sample_blocks(shop(), **{"seeds": {"item": [0]}, "fanouts": [2], **arguments})
