"""A graph that is given more nodes and edges equals the one built from all of them."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import Graph, HeteroGraph
from tests.graphs import contents, edge_lists, graphs

BUYS, BOUGHT, TAGS = ("user", "buys", "item"), ("item", "bought", "user"), ("user", "tags", "tag")


@given(graphs(), edge_lists(8), st.booleans(), st.booleans())
def test_extending_equals_rebuilding(device, g, more, weighted, in_order):
    if in_order:
        g = Graph(g.adj, g.ndata, g.edata, g.gdata)
    g, (count, src, dst) = g.to(device), more
    before, total = contents(g), max(count, g.num_nodes)
    x, e = torch.randn(total - g.num_nodes, 2, device=device), torch.randint(9, (len(src), 2), device=device)
    weight = torch.randn(len(src), device=device) if weighted or g.edge_weight is not None else None
    grown = g.extended(src, dst, weight=weight, ndata={"x": x}, edata={"e": e})
    expected = Graph.from_edges(
        *torch.cat([g.edge_index, g.edge_index.new_tensor([src, dst])], 1),
        weight=None if weight is None else torch.cat([g.weight, weight]),
        ndata={"x": torch.cat([g.ndata["x"], x])},
        edata={"e": torch.cat([g.edata["e"], e])},
        gdata=g.gdata,
    )
    assert contents(grown) == contents(expected)
    assert (grown.edge_weight is None, contents(g)) == (weight is None, before)


def test_node_counts_and_columns():
    bare = Graph.from_edges([1], [0])
    assert [g.num_nodes for g in (bare.extended([0], [0]), bare.extended([4], [0]), bare.extended(num_nodes=9))] == [
        2,
        5,
        9,
    ]
    exact = torch.zeros(2, dtype=torch.float64)
    g = Graph.from_edges([1], [0], ndata={"id": ["a", "b"], "t": exact, "bag": torch.eye(2).to_sparse()})
    g = g.extended(ndata={"id": ["c"], "t": [0.1], "bag": torch.tensor([[0, 3]]).to_sparse()})
    assert (g.ndata["id"].tolist(), g.ndata["t"].tolist()) == (["a", "b", "c"], [0, 0, 0.1])
    assert g.ndata["bag"].values().tolist() == [1, 1, 3]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"src": [2]}, ValueError, r"ndata has the keys \[\], but the graph's has \['x'\]"),
        ({"src": [3], "ndata": {"x": [1]}}, IndexError, r"src\[0\] is 3"),
        ({"num_nodes": 1}, ValueError, "num_nodes must be at least 2"),
        ({"num_nodes": 4, "ndata": {"x": [1]}}, ValueError, "each of 2 new"),
        ({"ndata": {"x": [1.5]}}, ValueError, "float32"),
        ({"ndata": {"x": ["a"]}}, ValueError, "has strings"),
        ({"weight": None}, ValueError, "the graph is weighted"),
        ({"edata": {"e": [1]}}, ValueError, "edata has the keys"),
    ],
)
def test_bad_additions(arguments, error, message):
    g = Graph.from_edges([1], [0], weight=[2.0], ndata={"x": [1, 2]})
    with pytest.raises(error, match=message):
        g.extended(**{"src": [0], "dst": [1], "weight": [1.0], **arguments})
    with pytest.raises(TypeError, match="batch cannot be extended"):
        gnnpipe.batch([g]).extended()


def test_a_typed_graph_gains_nodes_edges_and_relations():
    edges, ndata = {BUYS: ([1, 0], [0, 1]), BOUGHT: ([0, 1], [1, 0])}, {"item": {"id": ["pen", "ink"]}}
    hg = HeteroGraph.from_edges(edges, ndata=ndata, edata={key: {"t": [1, 2]} for key in edges})
    hg = HeteroGraph.from_relations(dict(hg.relations), dict(hg.num_nodes), hg.ndata, reverse_of={BOUGHT: BUYS})
    grown = hg.extended(
        {"buys": ([0, 0], [2, 0]), TAGS: ([2], [0])},
        ndata={"item": {"id": ["pad"]}, "tag": {"x": [5.0]}},
        edata={"buys": {"t": [3, 4]}},
    )
    assert (grown.num_nodes, hg.num_nodes) == ({"user": 3, "item": 3, "tag": 1}, {"user": 2, "item": 2})
    assert grown[BUYS].edge_index.tolist() == grown[BOUGHT].edge_index.flip(0).tolist() == [[1, 0, 0, 0], [0, 1, 2, 0]]
    assert grown[BOUGHT].edata["t"].tolist() == [1, 2, 3, 4]
    assert (grown[TAGS].adj.to_dense().tolist(), grown.reverse_of) == ([[0, 0, 1]], {BOUGHT: BUYS})
    assert (grown.ndata["item"]["id"].tolist(), grown.ndata["tag"]["x"].tolist()) == (["pen", "ink", "pad"], [5])
    assert gnnpipe.sample_blocks(grown, {"item": [2]}, [-1])[0][BUYS].edge_ids.tolist() == [2]
    assert hg.extended(ndata={"item": {"id": ["pad"]}})[BOUGHT].adj.shape == (2, 3)


@pytest.mark.parametrize(
    ("dtype", "added"),
    [(torch.float32, [1700000001.0]), (torch.float32, [2**40 + 1]), (torch.float16, [1e6]), (torch.int64, [0.5])],
)
def test_numbers_that_a_column_cannot_hold_are_refused(dtype, added):
    g = gnnpipe.Graph.from_edges([0], [1], edata={"t": torch.ones(1, dtype=dtype)})
    with pytest.raises(ValueError, match=r"edata\['t'\] has .* make them alike"):
        g.extended([1], [0], edata={"t": added})


@pytest.mark.parametrize("added", [["al"], [1700000000123456789], [1700000001.5]])
def test_an_empty_list_grows_into_any_column(added):
    g = gnnpipe.Graph.from_edges([], [], edata={"a": []})
    assert g.extended([1], [0], edata={"a": added}).edata["a"].tolist() == added
