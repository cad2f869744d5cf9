import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import gnnpipe
from gnnpipe import Graph, HeteroBatch, HeteroGraph
from tests.typed_reference import Schema, schemas

BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought_by", "user")


def describe(graph):
    def listed(fields):
        return {key: data.tolist() for key, data in fields.items()}

    relations = {
        key: (edges.edge_index.tolist(), edges.weight.tolist(), edges.adj.to_dense().tolist(), listed(edges.edata))
        for key, edges in graph.relations.items()
    }
    return graph.num_nodes, relations, {key: listed(data) for key, data in graph.ndata.items()}, listed(graph.gdata)


def test_edges_keep_their_order_and_adj_is_dst_by_src(device):
    pairs = torch.tensor([[4, 0, 4], [2, 1, 0]], device=device)
    hg = HeteroGraph.from_edges({BUYS: pairs}, {"item": 3}, weight={"buys": [1.0, 2, 3]})
    assert hg[BUYS].edge_index.equal(pairs)
    assert hg["buys"].adj.to_dense().tolist() == [[0, 0, 0, 0, 3], [2, 0, 0, 0, 0], [0, 0, 0, 0, 1]]
    assert hg[BUYS].find_edges([4, 1], [0, 1]).tolist() == [2]
    assert (BUYS in hg, "buys" in hg, BOUGHT in hg) == (True, True, False)


def test_node_counts_come_from_num_nodes_then_data_then_ids():
    edges = {BUYS: ([1], [0]), BOUGHT: ([0], [6]), ("item", "in", "shop"): ([0], [0])}
    hg = HeteroGraph.from_edges(edges, {"shop": 4, "alone": 2}, ndata={"item": {"x": torch.zeros(3)}})
    assert hg.num_nodes == {"shop": 4, "alone": 2, "user": 7, "item": 3}


def test_both_sparse_layouts_give_one_graph(device):
    dense = torch.tensor([[0.0, 2, 0], [1, 0, 3]], device=device)
    for adj in (dense.to_sparse_csr(), dense.t().to_sparse_csc()):
        hg = HeteroGraph({BUYS: adj})
        assert hg.num_nodes == {"user": 3, "item": 2}
        assert hg[BUYS].adj.to_dense().equal(dense)


def test_it_pickles_without_its_index():
    hg = HeteroGraph.from_edges({BUYS: ([1, 0], [0, 0])}, ndata={"user": {"x": [1, 2]}}, gdata={"y": 3})
    size = len(pickle.dumps(hg))
    gnnpipe.sample_blocks(hg, {"item": [0]}, [1])
    assert "fused_in" not in vars(pickle.loads(pickle.dumps(hg)))
    assert len(pickle.dumps(hg)) < size + 100
    assert describe(pickle.loads(pickle.dumps(hg))) == describe(hg.to("cpu")) == describe(hg)


ONE = {BUYS: ([0], [1])}
WIDE = torch.ones(2, 3).to_sparse_csr()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: HeteroGraph.from_edges({}), ValueError, "edges is empty"),
        (lambda: HeteroGraph.from_edges({"buys": ([0], [0])}), TypeError, "three strings"),
        (lambda: HeteroGraph.from_edges({BUYS: [0, 1, 2]}), ValueError, r"must be a pair \(src, dst\)"),
        (lambda: HeteroGraph.from_edges({BUYS: ([0], [0, 1])}), ValueError, "1 sources but 2 destinations"),
        (lambda: HeteroGraph.from_edges(ONE, 5), TypeError, "num_nodes must be a dict"),
        (lambda: HeteroGraph.from_edges(ONE, {"item": 1}), IndexError, "is 1, but there are 1 nodes of type 'item'"),
        (lambda: HeteroGraph.from_edges(ONE, weight={BUYS: [1, 2]}), ValueError, "weight.*buys"),
        (lambda: HeteroGraph.from_edges(ONE, ndata={"x": {}}), ValueError, "'x', which is no node type"),
        (lambda: HeteroGraph.from_edges(ONE, ndata={"user": [1]}), TypeError, r"ndata\['user'\] must be a dict"),
        (lambda: HeteroGraph.from_edges(ONE, edata={BUYS: {"t": [1, 2]}}), ValueError, r"edata.*buys.*\['t'\]"),
        (lambda: HeteroGraph.from_edges(ONE).ndata["item"].update(x=[1]), ValueError, "each of 2 nodes"),
        (lambda: HeteroGraph.from_edges(ONE)["sells"], ValueError, "no relation"),
        (lambda: HeteroGraph.from_edges(ONE | {("a", "buys", "b"): ([], [])})["buys"], ValueError, "all three parts"),
        (lambda: HeteroGraph({BUYS: WIDE, BOUGHT: WIDE}), ValueError, "3 nodes of type 'item', but there are 2"),
        (lambda: gnnpipe.batch(HeteroGraph.from_edges(ONE)), TypeError, "must be a list"),
        (lambda: gnnpipe.batch([Graph.from_edges([0], [0]), HeteroGraph({BUYS: WIDE})]), TypeError, r"graphs\[0\]"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_two_square_relations_make_one_of_twice_the_size():
    hg = HeteroGraph.from_edges({BUYS: ([0, 1], [1, 0])}, {"alone": 3}, ndata={"alone": {"x": [1, 2, 3]}})
    both = gnnpipe.batch([hg, hg])
    assert both[BUYS].adj.shape == (4, 4)
    assert both[BUYS].edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert both.num_nodes["alone"] == 6
    assert both.graph_index["alone"].tolist() == [0, 0, 0, 1, 1, 1]
    assert both.pool({"alone": both.ndata["alone"]["x"].float()}, "mean")["alone"].tolist() == [2, 2]


@st.composite
def graph_lists(draw, device):
    """Each graph is the part of one schema that lies within its own node counts."""
    whole, graphs = draw(schemas()), []
    for i in range(draw(st.integers(1, 4))):
        counts = {key: draw(st.integers(0, count)) for key, count in whole.num_nodes.items()}
        edges = {
            key: [(src, dst) for src, dst in whole.edges[key] if src < counts[key[0]] and dst < counts[key[2]]]
            for key in draw(st.permutations(list(whole.edges)))
        }
        data = {
            "weight": {key: torch.rand(len(pairs)).tolist() for key, pairs in edges.items() if draw(st.booleans())},
            "ndata": {key: {"x": torch.rand(count, 2, device=device)} for key, count in counts.items()},
            "edata": {key: {"w": torch.rand(len(pairs), device=device)} for key, pairs in edges.items()},
        }
        graphs.append(Schema(counts, edges).graph(device, **data, gdata={"y": [i, -i]}))
    return graphs


@given(data=st.data())
def test_batch_is_block_diagonal_and_comes_apart_again(device, data):
    graphs = data.draw(graph_lists(device))
    whole, expected = gnnpipe.batch(graphs), list(map(describe, graphs))
    for key, edges in whole.relations.items():
        assert edges.adj.to_dense().equal(torch.block_diag(*(graph[key].adj.to_dense() for graph in graphs)))
    assert list(map(describe, gnnpipe.unbatch(whole))) == list(map(describe, whole)) == expected
    assert describe(whole[-1]) == expected[-1]
    ids = data.draw(st.lists(st.integers(0, len(graphs) - 1), max_size=5))
    assert list(map(describe, gnnpipe.unbatch(whole[ids]))) == [expected[i] for i in ids]
    assert list(map(describe, gnnpipe.batch([graphs[0], whole]))) == [expected[0], *expected]


@given(st.data())
def test_several_typed_batches_in_one_gather(device, data):
    whole = gnnpipe.batch(data.draw(graph_lists(device)))
    indexes = [torch.tensor(ids) % len(whole) for ids in ([2, 0], [1], [3, 3, 0])]
    for taken, ids in zip(whole.take_batches(indexes), indexes, strict=True):
        assert describe(taken) == describe(whole[ids])


def test_a_missing_type_or_relation_is_empty():
    tags, data = ("user", "tags", "tag"), {"ndata": {"item": {"x": [1.0, 2.0]}}, "edata": {BUYS: {"e": [7]}}}
    buyer = HeteroGraph.from_edges({BUYS: ([2], [1])}, weight={BUYS: [3.0]}, **data)
    tagger = HeteroGraph.from_edges({tags: ([1, 0], [0, 0])}, ndata={"tag": {"name": ["new"]}})
    idle = HeteroGraph.from_edges({BUYS: ([], [])}, {"user": 1, "item": 0})
    nested = [gnnpipe.batch([tagger]), idle, gnnpipe.batch([buyer, tagger])]
    for b in (gnnpipe.batch([tagger, idle, buyer, tagger]), gnnpipe.batch(nested)):
        assert b.num_nodes == {"user": 8, "tag": 2, "item": 2}
        assert (b[BUYS].edge_index.tolist(), b[tags].edge_index.tolist()) == ([[5], [1]], [[1, 0, 7, 6], [0, 0, 1, 1]])
        assert (b[BUYS].weight.tolist(), b[BUYS].edata["e"].tolist()) == ([3], [7])
        assert (b.edge_ptr[BUYS].tolist(), b.node_ptr["tag"].tolist()) == ([0, 0, 0, 1, 1], [0, 1, 1, 1, 2])
        assert (b[2].num_edges, b[2].ndata["item"]["x"].tolist()) == ({tags: 0, BUYS: 1}, [1, 2])
        assert [g.ndata["tag"]["name"].tolist() for g in b] == [["new"], [], [], ["new"]]
    with pytest.raises(ValueError, match=r"graphs\[2\].* has the keys \[\]"):
        gnnpipe.batch([tagger, buyer, HeteroGraph.from_edges({BUYS: ([0], [0])})])


def test_reverses_stay_known():
    hg = HeteroGraph.from_edges({BUYS: ([0], [1]), BOUGHT: ([1], [0])})
    known = HeteroGraph.from_relations(dict(hg.relations), dict(hg.num_nodes), reverse_of={BOUGHT: BUYS})
    b = gnnpipe.batch([hg, known])
    assert hg.reverse_of == {}
    assert [g.reverse_of for g in (b, b[0], b[[1]], b.unbatch()[1], b.to("cpu"))] == [{BOUGHT: BUYS}] * 5


def test_a_stock_data_loader_batches_them():
    graphs = [HeteroGraph.from_edges({BUYS: ([i], [0])}) for i in range(3)]
    together, labels = next(iter(DataLoader([(graph, 7) for graph in graphs], 3, collate_fn=gnnpipe.collate)))
    packed = next(iter(DataLoader(gnnpipe.batch(graphs), 3, collate_fn=gnnpipe.collate)))
    assert isinstance(together, HeteroBatch)
    assert together.node_ptr["user"].tolist() == packed.node_ptr["user"].tolist() == [0, 1, 3, 6]
    assert labels.tolist() == [7, 7, 7]
