from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe import Batch, Graph, batch, sample_blocks
from gnnpipe.transforms import add_reverse_edges, add_self_loops, merge_parallel_edges, relabel
from tests.graphs import contents, graphs


def rows(g):
    return list(zip(*g.edge_index.tolist(), g.weight.tolist(), g.edata["e"].tolist(), strict=True))


def lacking(edges, key):
    """The mirrors of the edges that are left over when those of equal `key` pair off in order."""
    listed, seen, missing = Counter(map(key, edges)), Counter(), []
    for u, v, *data in edges:
        seen[key((u, v, *data))] += 1
        if seen[key((u, v, *data))] > listed[key((v, u, *data))]:
            missing.append((v, u, *data))
    return missing


@given(graphs(), st.booleans())
def test_reverse_edges(device, g, is_coarse):
    g = g.to(device)
    if is_coarse:  # so that opposite edges often agree
        g.edata["e"], g.weight = g.edata["e"] % 2, g.weight.gt(1).float()
    both = add_reverse_edges(g)
    assert rows(both) == rows(g) + lacking(rows(g), repr)
    assert contents(add_reverse_edges(both)) == contents(both)
    assert rows(add_reverse_edges(g, compare_data=False)) == rows(g) + lacking(rows(g), lambda row: row[:2])
    mirrored = [(v, u, *data) for u, v, *data in rows(g) if u != v]
    assert rows(add_reverse_edges(g, only_missing=False)) == rows(g) + mirrored


@pytest.mark.parametrize("count", [1, 2])
def test_a_reply_does_not_stand_in_for_a_mirror(count):
    g = add_reverse_edges(Graph.from_edges([0, 1][:count], [1, 0][:count], edata={"t": [10, 20][:count]}))
    assert sample_blocks(g, [0], [-1], edge_time=g.edata["t"], seed_time=[15])[0].num_edges == 1


@pytest.mark.parametrize(
    ("values", "added"),
    [
        (torch.tensor([torch.nan, 0.0, -0.0, torch.nan]), 0),
        (torch.tensor([torch.nan, 1.0, 0.0, 1.0], dtype=torch.float16), 2),
        (torch.tensor([2**60, 5, 5, 2**60 + 1]), 2),
        (torch.tensor([1j, 2j, 2j, 1 + 1j]), 2),
        (torch.tensor([True, False, False, True]), 0),
        (torch.zeros(4, 0), 0),
    ],
)
def test_mirrors_are_told_by_exact_values_in_any_order(values, added):
    assert add_reverse_edges(Graph.from_edges([0, 0, 1, 1], [1, 1, 0, 0], edata={"e": values})).num_edges == 4 + added


@given(graphs())
def test_self_loops(device, g):
    g = g.to(device)
    bare = [v for v in range(g.num_nodes) if (v, v) not in [row[:2] for row in rows(g)]]
    assert rows(add_self_loops(g)) == rows(g) + [(v, v, 1, [0, 0]) for v in bare]
    assert rows(add_self_loops(g, 0.5, {"e": [7, 8]})) == rows(g) + [(v, v, 0.5, [7, 8]) for v in bare]
    assert rows(add_self_loops(g, only_missing=False)) == rows(g) + [(v, v, 1, [0, 0]) for v in range(g.num_nodes)]


@given(graphs(weighted=True), st.sampled_from(["first", "sum", "mean", "min", "max"]))
def test_merging(device, g, reduce):
    groups = {}
    for u, v, weight, data in rows(g):
        groups.setdefault((u, v), []).append([weight, *data])
    expected = [group[0] if reduce == "first" else getattr(np, reduce)(group, 0) for group in groups.values()]
    merged = rows(merge_parallel_edges(g.to(device), reduce, {"e": reduce}))
    assert [row[:2] for row in merged] == list(groups)
    np.testing.assert_allclose([[weight, *data] for _, _, weight, data in merged], expected, atol=1e-5)


def test_edges_that_differ_in_what_is_apart_are_not_merged():
    g = Graph.from_edges([0, 0, 1, 0], [1, 1, 0, 1], weight=[1.0, 2.0, 4.0, 8.0], edata={"e": [9, 5, 9, 9]})
    assert rows(merge_parallel_edges(g, edata={"e": "apart"})) == [(0, 1, 9, 9), (0, 1, 2, 5), (1, 0, 4, 9)]


@pytest.mark.parametrize("transform", [add_reverse_edges, add_self_loops, merge_parallel_edges])
def test_global_modes_change_nothing(transform):
    half = torch.tensor([1, 2, 3], dtype=torch.float16)
    g = Graph.from_edges([0, 0, 1], [1, 1, 0], weight=half, edata={"e": half[:, None]})
    for given_graph in (g, batch([g, g])):
        with torch.autocast("cpu"):
            under_autocast = transform(given_graph)
        with torch.device("meta"):
            under_default_device = transform(given_graph)
        assert contents(under_autocast) == contents(under_default_device) == contents(transform(given_graph))


def test_merging_defaults():
    g = merge_parallel_edges(Graph.from_edges([0, 0], [1, 1], edata={"e": [5, 6]}))
    assert rows(g) == [(0, 1, 1, 5)]
    small = Graph.from_edges([0, 0], [1, 1], weight=torch.tensor([200, 100], dtype=torch.uint8))
    assert merge_parallel_edges(small).weight.tolist() == [300]


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (add_reverse_edges, [2, 2]),
        (add_self_loops, [1, 1]),
        (merge_parallel_edges, [1, 1]),
        (lambda g: merge_parallel_edges(g, "mean"), [0.5, 0.5]),
        (lambda g: merge_parallel_edges(g, "max"), [1, 0]),
    ],
)
def test_weights_keep_their_gradient(transform, expected):
    weight = torch.tensor([0.0, -1.0], requires_grad=True)
    transform(Graph.from_edges([0, 0], [1, 1], weight=weight)).weight.sum().backward()
    assert weight.grad.tolist() == expected


@pytest.mark.parametrize("transform", [add_reverse_edges, add_self_loops, merge_parallel_edges])
@given(st.lists(graphs(weighted=True), min_size=1, max_size=3))
def test_a_batch_is_transformed_graph_by_graph(transform, members):
    result = transform(batch(members))
    assert isinstance(result, Batch)
    assert [contents(g) for g in result] == [contents(transform(g)) for g in members]
    assert [(g.ndata["x"].tolist(), g.gdata["y"]) for g in result] == [
        (g.ndata["x"].tolist(), g.gdata["y"]) for g in members
    ]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: add_reverse_edges(g.adj), TypeError, r"Graph\(adj\)"),
        (lambda g: add_self_loops(g, edata={"z": 1}), ValueError, r"names \['z'\]"),
        (lambda g: add_self_loops(g, edata={"e": 0.5}), ValueError, "cannot hold"),
        (lambda g: add_self_loops(g, edata={"e": [1, 2]}), ValueError, "one row"),
        (lambda g: merge_parallel_edges(g, "median"), ValueError, "weight must be one of"),
        (lambda g: merge_parallel_edges(g, edata={"e": "last"}), ValueError, r"edata\['e'\] must be"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(Graph.from_edges([0], [1], edata={"e": [1]}))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (torch.tensor([10**15, -4]), torch.tensor([7, -4], dtype=torch.int8)),
        (np.array([2**63 + 1, 2**63], "uint64"), np.array([-1])),
        ([2**80, 3], []),
        (["b", "10", "9"], np.array(["a", "b"])),
        (pd.Series(["é", "z"], index=[5, 0]), pd.Series(["z"], dtype="category")),
        ([], []),
    ],
)
def test_relabel(first, second):
    *numbered, old = relabel(first, second)
    originals = [column if isinstance(column, list) else column.tolist() for column in (first, second)]
    assert old.tolist() == sorted({*originals[0], *originals[1]})
    assert [[old.tolist()[i] for i in ids] for ids in numbered] == originals
    assert {ids.dtype for ids in numbered} == {torch.int64}


@pytest.mark.parametrize(
    "columns",
    [
        ([1, "1"],),
        ([1, 1.0, True],),
        (np.array([1]), np.array(["1"])),
        (["a", None],),
        (pd.Series(["a", None]),),
        (pd.Series([1, None]),),
        (torch.ones(1),),
        ([[1], [1, 2]],),
    ],
)
def test_relabel_refuses_missing_and_mixed_ids(columns):
    with pytest.raises(TypeError, match="integers"):
        relabel(*columns)
