"""A call reads times and `prob` as they are, however they were written."""

import datetime

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe.sampling import labor_blocks
from gnnpipe.tensors import cache
from tests.sampling_reference import assert_same_blocks, star

BUYS, NEAR = ("user", "buys", "item"), ("item", "near", "item")
WRITES = {
    "in place": lambda tensor: tensor,
    "data": lambda tensor: tensor.data,
    "numpy": lambda tensor: tensor.detach().numpy(),
}


@pytest.fixture(params=["short", "long"])
def length(request, monkeypatch):
    """Long tensors are not compared in full."""
    if request.param == "long":
        monkeypatch.setattr(cache, "_SHORT", 0)
        monkeypatch.setattr(cache, "_SPOTS", 2)
    return request.param


def graphs(kind):
    edges = torch.randint(200, (2, 4000))
    if kind == "plain":
        return gnnpipe.Graph.from_edges(*edges, 200), lambda value: value, lambda value: value
    graph = gnnpipe.HeteroGraph.from_edges({NEAR: edges[:, :9], BUYS: edges}, {"item": 200, "user": 200})
    return graph, lambda value: {NEAR: None, BUYS: value}, lambda value: {"item": None, "user": value}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("option", ["edge_time", "node_time"])
@pytest.mark.parametrize("kind", ["plain", "typed"])
def test_a_sampled_edge_that_moves_to_the_future_is_gone(length, write, option, kind):
    graph, by_edge, by_node = graphs(kind)
    times, wrap = (torch.zeros(4000), by_edge) if option == "edge_time" else (torch.zeros(200), by_node)

    def sample(times):
        seeds, generator = [7] if kind == "plain" else {"item": [7]}, torch.Generator().manual_seed(0)
        (block,) = gnnpipe.sample_blocks(graph, seeds, [5], generator=generator, seed_time=1, **{option: wrap(times)})
        return block if kind == "plain" else block[BUYS]

    before = sample(times)
    moved = int(before.edge_ids[2] if option == "edge_time" else before.src_nodes[-1])
    write(times)[moved] = 5
    after = sample(times)
    assert moved not in (after.edge_ids if option == "edge_time" else after.src_nodes[after.indices])
    assert_same_blocks([after], [sample(times.numpy().copy())])


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_edges_that_move_to_the_past_appear(length, write):
    graph, times = star(50), torch.full([50], 9)
    assert gnnpipe.sample_blocks(graph, [0], [-1], edge_time=times, seed_time=5)[0].num_edges == 0
    write(times)[:] = 1
    assert gnnpipe.sample_blocks(graph, [0], [-1], edge_time=times, seed_time=5)[0].num_edges == 50
    times[3] = 9
    assert gnnpipe.sample_blocks(graph, [0], [-1], edge_time=times, seed_time=5)[0].num_edges == 49
    times[3] = 1
    assert gnnpipe.sample_blocks(graph, [0], [-1], edge_time=times, seed_time=5)[0].num_edges == 50


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("joined", [0, 2**19])
def test_typed_prob_is_read_where_it_lies(write, joined, monkeypatch):
    monkeypatch.setattr("gnnpipe.sampling.typed._JOINED_PER_PICK", joined)
    graph = graphs("typed")[0]
    prob = {BUYS: torch.ones(4000, requires_grad=True), NEAR: torch.ones(9, dtype=torch.float64)}
    assert gnnpipe.sample_blocks(graph, {"item": range(200)}, [99], prob=prob)[0].num_edges == {NEAR: 9, BUYS: 4000}
    with torch.no_grad():
        write(prob[BUYS])[::2] = 0
        write(prob[NEAR])[1:] = 0
    (layer,) = gnnpipe.sample_blocks(graph, {"item": range(200)}, [99], prob=prob)
    assert sorted(layer[BUYS].edge_ids.tolist()) == list(range(1, 4000, 2))
    assert layer[NEAR].edge_ids.tolist() == [0]


@pytest.mark.parametrize("sampler", [gnnpipe.sample_blocks, labor_blocks])
@pytest.mark.parametrize(
    ("times", "now", "window", "expected"),
    [
        ([1, 5, 9], 10, 6, [1, 2]),
        ([1, 5, 9], 10, 5, [1, 2]),
        ([1, 5, 9], 10, 4.5, [2]),
        ([1, 5, 9], 9, 0, []),
        ([1, 5, 9], 10, float("inf"), [0, 1, 2]),
        ([-(2**63), 5, 9], -9, 2**63, [0]),
        ([1.0, 5.5, 9.0], 10.0, 4.5, [1, 2]),
        (np.array([1, 5, 9], "datetime64[D]"), np.datetime64(10, "D"), datetime.timedelta(6), [1, 2]),
        (np.array([1, 5, 9], "datetime64[D]"), np.datetime64(10, "D"), np.timedelta64(25, "h"), [2]),
    ],
)
def test_a_window_hides_the_distant_past(sampler, times, now, window, expected):
    (block,) = sampler(star(3), [0], [5], edge_time=times, seed_time=now, window=window)
    assert sorted(block.edge_ids.tolist()) == expected
    assert block.degrees.tolist() == [len(expected)]


def test_a_window_spares_what_has_no_time():
    graph = gnnpipe.HeteroGraph.from_edges({BUYS: ([0, 1, 2], [0, 0, 0]), NEAR: ([1], [0])})
    times = {"edge_time": {BUYS: [1, 5, 9], NEAR: None}, "seed_time": {"item": [10, 6]}}
    (layer,) = gnnpipe.sample_blocks(graph, {"item": [0, 0]}, [1], recent=True, window=2, **times)
    assert layer[BUYS].edge_ids.tolist() == [2, 1]
    assert layer[NEAR].edge_ids.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": 3}, ValueError, "window applies to temporal"),
        ({"edge_time": [1], "seed_time": 2, "window": -1}, ValueError, "at least 0"),
        ({"edge_time": [1], "seed_time": 2, "window": "3d"}, TypeError, "one number"),
        ({"edge_time": [1], "seed_time": 2, "window": datetime.timedelta(1)}, TypeError, "unit is unknown"),
        ({"edge_time": np.array([1], "M8[D]"), "seed_time": np.datetime64(2, "D"), "window": 3}, TypeError, "unit is"),
        ({"prob": "w"}, ValueError, "prob is 'w'"),
        ({"edge_time": [1], "seed_time": "t"}, ValueError, "seed_time is 't'"),
    ],
)
def test_bad_windows_and_names(options, error, message):
    with pytest.raises(error, match=message):
        gnnpipe.sample_blocks(star(1), [0], [1], **options)


@pytest.mark.parametrize("kind", ["plain", "typed"])
def test_names_stand_for_the_graphs_data(kind):
    edges, w, t, born = torch.randint(30, (2, 500)), torch.rand(500), torch.randint(9, (500,)), torch.randint(9, (30,))
    ndata, edata, seeds = {"born": born}, {"w": w, "t": t}, torch.arange(10)
    tensors = {"prob": w, "edge_time": t, "node_time": born, "seed_time": born[seeds]}
    graph = gnnpipe.Graph.from_edges(*edges, ndata=ndata, edata=edata)
    if kind == "typed":
        graph = gnnpipe.HeteroGraph.from_edges({NEAR: edges}, ndata={"item": ndata}, edata={NEAR: edata})
        seeds = {"item": seeds}
        tensors = {name: {NEAR if len(value) == 500 else "item": value} for name, value in tensors.items()}
    results = []
    for options in (tensors, {"prob": "w", "edge_time": "t", "node_time": "born", "seed_time": "born"}):
        blocks = gnnpipe.sample_blocks(graph, seeds, [2, 2], generator=torch.Generator().manual_seed(0), **options)
        results.append(blocks if kind == "plain" else [layer[NEAR] for layer in blocks])
    assert results[0][0].num_edges > 0
    assert_same_blocks(*results)


def test_a_time_by_name_must_be_on_every_relation():
    graph = gnnpipe.HeteroGraph.from_edges({BUYS: ([0], [0]), NEAR: ([0], [0])}, edata={BUYS: {"t": [1]}})
    with pytest.raises(ValueError, match=r"edge_time lacks \('item', 'near'"):
        gnnpipe.sample_blocks(graph, {"item": [0]}, [1], edge_time="t", seed_time=2)
    (layer,) = gnnpipe.sample_blocks(graph, {"item": [0]}, [1], edge_time={BUYS: "t", NEAR: None}, seed_time=1)
    assert layer.num_edges == {BUYS: 0, NEAR: 1}
