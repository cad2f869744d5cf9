from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe import Batch, Graph, batch
from gnnpipe.transforms import add_reverse_edges, add_self_loops, merge_parallel_edges, relabel
from tests.graphs import contents, graphs


def rows(g):
    return list(zip(*g.edge_index.tolist(), g.weight.tolist(), g.edata["e"].tolist(), strict=True))


@given(graphs())
def test_reverse_edges(device, g):
    g = g.to(device)
    listed, seen, missing = Counter(row[:2] for row in rows(g)), Counter(), []
    for u, v, *data in rows(g):
        seen[u, v] += 1
        if seen[u, v] > listed[v, u]:
            missing.append((v, u, *data))
    both = add_reverse_edges(g)
    assert rows(both) == rows(g) + missing
    assert contents(add_reverse_edges(both)) == contents(both)
    mirrored = [(v, u, *data) for u, v, *data in rows(g) if u != v]
    assert rows(add_reverse_edges(g, only_missing=False)) == rows(g) + mirrored


@given(graphs())
def test_self_loops(device, g):
    g = g.to(device)
    bare = [v for v in range(g.num_nodes) if (v, v) not in [row[:2] for row in rows(g)]]
    assert rows(add_self_loops(g)) == rows(g) + [(v, v, 1, [0, 0]) for v in bare]
    assert rows(add_self_loops(g, 0.5, {"e": [7, 8]})) == rows(g) + [(v, v, 0.5, [7, 8]) for v in bare]


@given(graphs(weighted=True), st.sampled_from(["first", "sum", "mean", "min", "max"]))
def test_merging(device, g, reduce):
    groups = {}
    for u, v, weight, data in rows(g):
        groups.setdefault((u, v), []).append([weight, *data])
    expected = [group[0] if reduce == "first" else getattr(np, reduce)(group, 0) for group in groups.values()]
    merged = rows(merge_parallel_edges(g.to(device), reduce, {"e": reduce}))
    assert [row[:2] for row in merged] == list(groups)
    np.testing.assert_allclose([[weight, *data] for _, _, weight, data in merged], expected, atol=1e-5)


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
