"""GraphLoader."""

from itertools import pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import Subset

import gnnpipe
from gnnpipe import GraphLoader
from tests.graphs import contents, graphs
from tests.loading.common import paths


@settings(max_examples=20)
@given(st.booleans().flatmap(lambda weighted: st.lists(graphs(weighted), min_size=1, max_size=9)), st.integers(1, 4))
def test_every_kind_of_input_gives_the_same_batches(members, batch_size):
    for i, graph in enumerate(members):
        graph.gdata["i"] = i
    packed, everything = gnnpipe.batch(members), range(len(members))
    orders = []
    for data in (members, packed, Subset(members, everything), Subset(packed, everything)):
        batches = list(GraphLoader(data, batch_size=batch_size, shuffle=True, seed=0))
        orders.append([batch.gdata["i"].tolist() for batch in batches])
        for batch, ids in zip(batches, orders[-1], strict=True):
            expected = gnnpipe.batch([members[i] for i in ids])
            assert contents(batch) == contents(expected)
            assert batch.node_ptr.equal(expected.node_ptr)
            assert batch.edge_ptr.equal(expected.edge_ptr)
    assert all(order == orders[0] for order in orders)
    assert sorted(i for ids in orders[0] for i in ids) == list(everything)


def test_labels_sparse_tensors_and_types(device):
    members = paths([2, 3, 4])
    (batch, labels), _ = GraphLoader([(g, i) for i, g in enumerate(members)], batch_size=2, device=device)
    assert (batch.num_nodes, labels.tolist(), batch.device) == (5, [0, 1], device)
    assert [batch.num_nodes for batch in GraphLoader([g.adj for g in members], batch_size=2, num_threads=2)] == [5, 4]
    typed = [gnnpipe.HeteroGraph.from_edges({("a", "to", "b"): ([0], [n])}) for n in range(3)]
    assert [batch.num_nodes for batch in GraphLoader(typed, max_nodes=5)] == [{"a": 2, "b": 3}, {"a": 1, "b": 3}]
    assert list(GraphLoader([])) == []


@pytest.mark.parametrize("wrap", [list, lambda members: Subset(members, range(len(members)))])
def test_node_budget(wrap):
    loader = GraphLoader(wrap(paths(torch.randint(1, 10, (50,)).tolist())), max_nodes=20, shuffle=True)
    for _ in range(4):
        next(iter(loader))
        length, batches = len(loader), list(loader)
        assert len(batches) == length
        assert sorted(torch.cat([batch.gdata["i"] for batch in batches]).tolist()) == list(range(50))
        assert all(batch.num_nodes <= 20 for batch in batches)
        assert all(batches[i].num_nodes + batches[i + 1][0].num_nodes > 20 for i in range(length - 1))


def test_budgets_give_every_epoch_one_length():
    members = paths(torch.randint(1, 12, (60,)).tolist())
    loader = GraphLoader(gnnpipe.batch(members), max_nodes=16, max_edges=12, shuffle=True, index="place")
    length, orders = len(loader), set()
    for _ in range(12):
        batches = list(loader)
        assert len(batches) == length
        assert all(batch.num_nodes <= 16 and batch.num_edges <= 12 for batch in batches)
        assert all(a.num_nodes + b[0].num_nodes > 16 or a.num_edges + b[0].num_edges > 12 for a, b in pairwise(batches))
        orders.add(tuple(torch.cat([batch.gdata["place"] for batch in batches]).tolist()))
    assert len(orders) == 12
    assert all(sorted(order) == list(range(60)) for order in orders)


def test_edge_budget_on_every_kind_of_input():
    plain = paths([3, 4, 2, 5])
    typed = [gnnpipe.HeteroGraph.from_edges({("a", "to", "b"): graph.edge_index}) for graph in plain]
    for data in (plain, [graph.adj for graph in plain], typed, gnnpipe.batch(typed), Subset(plain, range(4))):
        loader = GraphLoader(data, max_edges=5, index="place")
        assert [batch.gdata["place"].tolist() for batch in loader] == [[0, 1], [2, 3]]


def test_transform_gets_whole_batches_with_their_positions():
    members = paths([2, 3, 4, 5, 6])
    for batch, labels in GraphLoader([(g, g.gdata["i"]) for g in members], batch_size=2, shuffle=True, index="place"):
        assert batch.gdata["place"].equal(labels)
    for data in (members, gnnpipe.batch(members)):
        looped = list(GraphLoader(data, batch_size=2, index="place", transform=gnnpipe.transforms.add_self_loops))
        assert [(b.gdata["place"].tolist(), b.num_edges) for b in looped] == [([0, 1], 8), ([2, 3], 16), ([4], 11)]
    assert all("place" not in graph.gdata for graph in members)


def test_strings_and_sparse_features_stay_with_their_graphs():
    members = paths([2, 3, 4])
    for graph in members:
        graph.gdata["name"], graph.ndata["x"] = f"path {graph.num_nodes}", torch.eye(4)[: graph.num_nodes].to_sparse()
    for batch in GraphLoader(members, batch_size=2, shuffle=True, device="cpu"):
        sizes = batch.node_ptr.diff().tolist()
        assert batch.gdata["name"].tolist() == [f"path {size}" for size in sizes]
        assert batch.ndata["x"].to_dense().equal(torch.cat([torch.eye(4)[:size] for size in sizes]))


@pytest.mark.parametrize("num_threads", [None, 0])
def test_ragged_graph_data(num_threads):
    members = paths([2, 3, 4])
    for graph in members:
        graph.gdata["tags"] = torch.arange(graph.num_nodes)
    batches = GraphLoader(members, batch_size=2, ragged=["tags"], num_threads=num_threads)
    assert [[len(row) for row in batch.gdata["tags"]] for batch in batches] == [[2, 3], [4]]


def test_trained_data_are_read_afresh():
    members, x = paths([2, 2]), torch.zeros(2, requires_grad=True)
    for graph in members:
        graph.ndata["x"] = x
    for step, batch in enumerate(GraphLoader(members, batch_size=1, num_threads=2)):
        assert (batch.ndata["x"] == step).all()
        batch.ndata["x"].sum().backward()
        x.data += 1
    assert x.grad.tolist() == [2, 2]


def test_bad_input():
    with pytest.raises(ValueError, match=r"graphs\[1\] has 9 nodes"):
        GraphLoader(paths([2, 9]), max_nodes=8)
    with pytest.raises(ValueError, match=r"graphs\[1\] has 8 edges"):
        GraphLoader(paths([2, 9]), max_edges=7)
    with pytest.raises(ValueError, match="gdata lacks that name"):
        list(GraphLoader(paths([2]), index="i"))
    for options in ({"index": True}, {"transform": "loops"}):
        with pytest.raises(TypeError, match=next(iter(options))):
            GraphLoader(paths([2]), **options)
    for wrong in (paths([2])[0], iter(paths([2])), torch.eye(2)):
        with pytest.raises(TypeError, match="graphs must be"):
            GraphLoader(wrong)


@pytest.mark.parametrize("hold", [list, gnnpipe.batch])
def test_ranks_can_tell_shards_of_one_length_apart(hold):
    paths = [gnnpipe.Graph.from_edges(range(n), range(1, n + 1)) for n in range(1, 9)]
    first, again, second = (gnnpipe.GraphLoader(hold(part)).identity() for part in (paths[:4], paths[:4], paths[4:]))
    assert torch.cat(first).equal(torch.cat(again))
    assert not torch.cat(first).equal(torch.cat(second))
