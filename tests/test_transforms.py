import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe import Batch, Graph, HeteroGraph, batch, load, sample_blocks, save
from gnnpipe.columns import Ragged
from gnnpipe.transforms import add_reverse_edges, add_self_loops, add_virtual_node, merge_parallel_edges, relabel
from tests.graphs import contents, graphs


def with_loops(g):
    return add_self_loops(g, only_missing=True)


def merged_to_first(g):
    return merge_parallel_edges(g, edata={"e": "first"})


TRANSFORMS = [add_reverse_edges, with_loops, add_virtual_node, merged_to_first]
BUYS, FOLLOWS = ("user", "buys", "item"), ("user", "follows", "user")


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
    assert rows(add_self_loops(g, only_missing=True)) == rows(g) + [(v, v, 1, [0, 0]) for v in bare]
    assert rows(add_self_loops(g, 0.5, {"e": [7, 8]}, only_missing=True)) == rows(g) + [
        (v, v, 0.5, [7, 8]) for v in bare
    ]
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


@pytest.mark.parametrize("transform", TRANSFORMS)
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
    g = merge_parallel_edges(Graph.from_edges([0, 0], [1, 1], edata={"e": [5, 6]}), edata={"e": "first"})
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


@pytest.mark.parametrize("transform", TRANSFORMS)
@given(st.lists(graphs(weighted=True), min_size=1, max_size=3))
def test_a_batch_is_transformed_graph_by_graph(transform, members):
    result = transform(batch(members))
    assert isinstance(result, Batch)
    assert [contents(g) for g in result] == [contents(transform(g)) for g in members]


@given(graphs())
def test_virtual_node(device, g):
    g, hub = g.to(device), g.num_nodes
    result = add_virtual_node(g, 0.5, {"x": [3, 4]}, {"e": 7})
    spokes = [(v, hub, 0.5, [7, 7]) for v in range(hub)] + [(hub, v, 0.5, [7, 7]) for v in range(hub)]
    assert rows(result) == rows(g) + spokes
    assert result.ndata["x"].tolist() == [*g.ndata["x"].tolist(), [3, 4]]
    rebuilt = Graph.from_edges(*result.edge_index, hub + 1, result.weight, result.ndata, result.edata, result.gdata)
    assert contents(result) == contents(rebuilt)


@pytest.mark.parametrize(
    ("column", "empty"),
    [
        (lambda: ["a", "b", "a", "c"], ""),
        (lambda: Ragged([[1], [1, 0], [1], [0, 1]]), []),
        (lambda: torch.tensor([[1.0, 0], [0, 1], [1, 0], [0, 2]]).to_sparse(), [0, 0]),
    ],
)
def test_every_kind_of_column(column, empty):
    def read(g):
        data = g.edata["e"]
        return [
            row if isinstance(row, str) else row.tolist()
            for row in (data.to_dense() if hasattr(data, "layout") else data)
        ]

    g = Graph.from_edges([0, 0, 1, 1], [1, 1, 0, 0], edata={"e": column()})
    before = read(g)
    assert read(add_reverse_edges(batch([g]))) == [*before, before[1], before[3]]
    assert read(add_self_loops(g)) == [*before, empty, empty]
    assert read(add_virtual_node(g)) == before + [empty] * 4
    assert (
        read(merge_parallel_edges(g, edata={"e": "first"})),
        read(merge_parallel_edges(g, edata={"e": "apart"})),
    ) == (before[::2], before)
    with pytest.raises(ValueError, match="no 'sum'"):
        merge_parallel_edges(g, edata={"e": "sum"})


def typed():
    edges = {BUYS: [[1, 0, 1], [0, 2, 0]], FOLLOWS: [[0, 1], [1, 1]]}
    return HeteroGraph.from_edges(
        edges, weight={BUYS: [1.0, 2.0, 4.0]}, edata={BUYS: {"e": [5, 6, 7]}, FOLLOWS: {"e": [8, 9]}}
    )


def relations(hg):
    return {
        key: [own.edge_index.tolist(), own.weight.tolist(), own.adj.to_dense().tolist()]
        for key, own in hg.relations.items()
    }


def test_reverse_relations_are_remembered(tmp_path):
    hg, known = (
        add_reverse_edges(typed()),
        {("item", "rev_buys", "user"): BUYS, ("user", "rev_follows", "user"): FOLLOWS},
    )
    for key, original in known.items():
        assert rows(hg[key]) == [(v, u, *data) for u, v, *data in rows(hg[original])]
        assert hg[key].adj.to_dense().equal(hg[original].adj.to_dense().T)
    save(hg, tmp_path / "graph")
    by_hand = HeteroGraph.from_edges({key: hg[key].edge_index for key in reversed(list(hg.relations))})
    copies = [load(tmp_path / "graph"), pickle.loads(pickle.dumps(hg)), hg.to("cpu"), add_reverse_edges(by_hand)]
    for copy in [*copies, batch([hg, hg])[1], add_reverse_edges(hg), with_loops(hg), merged_to_first(hg)]:
        assert (copy.reverse_of, len(copy.relations)) == (known, 4)
    with pytest.raises(ValueError, match=r"not .* turned around"):
        add_reverse_edges(HeteroGraph.from_edges({BUYS: [[0], [1]], ("item", "rev_buys", "user"): [[0], [1]]}))


def test_the_other_transforms_on_a_typed_graph():
    looped, merged, virtual = with_loops(typed()), merged_to_first(typed()), add_virtual_node(typed(), 0.5)
    assert (rows(looped[BUYS]), rows(looped[FOLLOWS])[2:]) == (rows(typed()[BUYS]), [(0, 0, 1, 0)])
    assert rows(merged[BUYS]) == [(1, 0, 5, 5), (0, 2, 2, 6)]
    assert virtual["item", "to_virtual", "virtual"].adj.to_dense().tolist() == [[0.5] * 3]
    assert virtual["virtual", "from_virtual", "user"].adj.to_dense().tolist() == [[0.5]] * 2
    for transform in TRANSFORMS:
        assert list(map(relations, transform(batch([typed(), typed()])))) == [relations(transform(typed()))] * 2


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


@given(st.lists(st.integers(-5, 9), unique=True), st.lists(st.integers(-5, 9)), st.sampled_from([int, str]))
def test_relabel_keeps_the_numbers_that_it_is_given(known, column, kind):
    known, column = list(map(kind, known)), list(map(kind, column))
    numbered, ids = relabel(column, ids=known)
    assert ids.tolist() == known + sorted({*column} - {*known})
    assert ids[numbered.numpy()].tolist() == column
    assert relabel(column, ids=ids, extend=False)[0].equal(numbered)


def test_a_typed_mapping_is_saved_with_the_graph(tmp_path):
    table = pd.DataFrame({"user": ["cy", "al"], "item": [10**15, 7]})
    edges, ids = relabel({BUYS: (table["user"], table["item"]), FOLLOWS: (["bo"], ["al"])})
    assert [pair.tolist() for pair in edges.values()] == [[[2, 0], [1, 0]], [[1], [0]]]
    save(HeteroGraph.from_edges(edges, ndata={kind: {"id": own} for kind, own in ids.items()}), tmp_path / "graph")
    known = {kind: data["id"] for kind, data in load(tmp_path / "graph").ndata.items()}
    edges, ids = relabel({FOLLOWS: (["abe"], ["cy"])}, ids=known)
    assert (edges[FOLLOWS].tolist(), ids["user"].tolist()) == ([[3], [2]], ["al", "bo", "cy", "abe"])
    assert ids["item"].tolist() == [7, 10**15]


@pytest.mark.parametrize(
    ("column", "options", "message"),
    [
        (["a", "z"], {"ids": ["a"], "extend": False}, "'z' is not among ids"),
        (["a"], {"ids": ["b", "a", "b"]}, "'b' twice"),
        (["1"], {"ids": [1]}, "all integers or all strings"),
        ({BUYS: ([1], [2])}, {"ids": [1]}, "dict by node type"),
        ({BUYS: ([1], [2, 3])}, {}, "one length"),
    ],
)
def test_relabel_refuses_a_bad_mapping(column, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        relabel(column, **options)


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


@pytest.mark.parametrize("count", [4096, 4097])
@pytest.mark.parametrize("values", [[5, -(2**63), 0], np.array([2**64 - 1, 3, 2**63], np.uint64), ["b", "é", "", "B"]])
def test_relabel_numbers_short_and_long_columns_alike(values, count):
    column = np.resize(values, count)
    nodes, old = relabel(column)
    assert old.tolist() == sorted(set(column.tolist()))
    assert (old[nodes.numpy()] == column).all()


@pytest.mark.parametrize("data", [[10, 20], ["early", "late"], [[1.0, 0.0], [1.0, float("nan")]]])
def test_no_event_stands_for_another_unless_the_user_says_so(data):
    events, alike = (Graph.from_edges([0, 0], [0, 0], 2, edata={"t": rows}) for rows in (data, data[1:] * 2))
    with pytest.raises(ValueError, match=r"differ in edata\['t'\].*apart"):
        merge_parallel_edges(events)
    with pytest.raises(ValueError, match=r"edata\['t'\].*only_missing=False"):
        add_self_loops(events)
    assert [merge_parallel_edges(events, edata={"t": way}).num_edges for way in ("first", "apart")] == [1, 2]
    assert [add_self_loops(events, only_missing=flag).num_edges for flag in (True, False)] == [3, 4]
    assert merge_parallel_edges(alike).num_edges == 1
    assert add_self_loops(add_self_loops(Graph.from_edges([0, 1], [1, 0], edata={"t": data}))).num_edges == 4
