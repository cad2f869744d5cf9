import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import Graph, HeteroGraph, batch, pad, pad_rows
from tests.graphs import edge_lists

LISTS = st.lists(edge_lists(), min_size=1, max_size=4)


def molecule(num_nodes, src, dst):
    data = {"ndata": {"x": torch.randn(num_nodes, 2)}, "edata": {"e": torch.arange(len(src))}, "gdata": {"y": 1.0}}
    return Graph.from_edges(src, dst, num_nodes, torch.rand(len(src)), **data)


def pair():
    return batch([molecule(2, [1, 0], [0, 1]), molecule(3, [0], [2])])


@given(LISTS, st.sampled_from([None, 40]))
def test_pad_rows(device, lists, length):
    graphs = batch([molecule(*each) for each in lists]).to(device)
    x = graphs.ndata["x"].requires_grad_()
    dense, mask = pad_rows(graphs, x, length, fill=-7)
    assert dense.shape == (len(lists), length or max(each[0] for each in lists), 2)
    for rows, is_node, graph in zip(dense, mask, graphs, strict=True):
        assert rows[: graph.num_nodes].equal(graph.ndata["x"])
        assert is_node.tolist() == [i < graph.num_nodes for i in range(len(rows))]
    assert (dense[~mask] == -7).all()
    assert torch.autograd.grad(dense, x, dense)[0].equal(x)


@given(LISTS, st.integers(1, 3), st.integers(0, 7), st.integers(1, 3))
def test_padding_changes_no_real_result(device, lists, nodes, edges, extra):
    graphs = batch([molecule(*each) for each in lists]).to(device)
    counts = graphs.num_nodes + nodes, graphs.num_edges + edges, len(graphs) + extra
    padded = pad(graphs, num_nodes=counts[0], num_edges=counts[1], num_graphs=counts[2])
    assert (padded.num_nodes, padded.num_edges, len(padded)) == counts
    assert padded.edge_index[:, padded.edata["is_real"]].equal(graphs.edge_index)
    assert padded.ndata["x"][padded.ndata["is_real"]].equal(graphs.ndata["x"])
    assert padded.gdata["y"].tolist() == [1] * len(graphs) + [0] * extra
    results = [each.pool(each @ (each.ndata["x"] + 1), "max") for each in (padded, graphs)]
    torch.testing.assert_close(results[0][padded.gdata["is_real"]], results[1])
    # It is a batch like any other.
    again = batch(padded.unbatch())
    assert again.edge_index.equal(padded.edge_index)
    assert Graph(padded.adj).num_edges == counts[1]


def test_masks_survive_saving_and_padding_again(tmp_path):
    padded = pad(pair(), num_nodes=6, num_edges=4, num_graphs=3)
    gnnpipe.save(padded, tmp_path / "padded")
    for copy in (gnnpipe.load(tmp_path / "padded"), pickle.loads(pickle.dumps(padded))):
        assert pad(copy, num_nodes=7, num_edges=4, num_graphs=4).gdata["is_real"].tolist() == [True, True, False, False]


def test_strings_and_sparse_features():
    graphs = pair()
    graphs.gdata["name"], graphs.ndata["words"] = ["ab", "c"], torch.eye(5).to_sparse()
    padded = pad(graphs, num_nodes=7, num_edges=3, num_graphs=3)
    assert padded.gdata["name"].tolist() == ["ab", "c", ""]
    assert padded.ndata["words"].to_dense().equal(torch.eye(7, 5))


def test_a_full_batch_needs_no_room():
    assert pad(pair(), num_nodes=5, num_edges=3, num_graphs=2).ndata["is_real"].all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_model_compiles_once():
    def model(graphs):
        dense, mask = pad_rows(graphs, gnnpipe.aggregate(graphs, graphs.ndata["x"]), 9)
        return dense.sum(1) + graphs.pool(graphs.ndata["x"]), mask, graphs.edge_index

    programs = []
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend=lambda program, _: programs.append(program) or program)
    in_order = batch([molecule(4, [0, 1], [1, 2])])
    for graphs in (pair(), in_order, pair()[[1]], batch([molecule(1, [], [])])):
        padded = pad(graphs, num_nodes=9, num_edges=6, num_graphs=4)
        torch.testing.assert_close(compiled(padded), model(padded))
    assert len(programs) == 1


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ((9, 2, 9), "num_edges is 2, but the batch has 3 edges"),
        ((5, 4, 9), "num_nodes is 5, .* one more"),
        ((6, 3, 2), "num_graphs is 2, .* one more"),
    ],
)
def test_too_little_room(counts, message):
    with pytest.raises(ValueError, match=message):
        pad(pair(), num_nodes=counts[0], num_edges=counts[1], num_graphs=counts[2])


def test_bad_input():
    graphs = pair()
    with pytest.raises(ValueError, match="length is 2, but graph 1 has 3 nodes"):
        pad_rows(graphs, graphs.ndata["x"], 2)
    with pytest.raises(ValueError, match="each of 5 nodes"):
        pad_rows(graphs, torch.ones(4))
    with pytest.raises(TypeError, match="one type of node"):
        pad_rows(batch([HeteroGraph.from_edges({("a", "to", "b"): ([0], [0])})]), torch.ones(1))
    graphs.gdata["is_real"] = [0.5, 2.0]
    with pytest.raises(ValueError, match="rename"):
        pad(graphs, num_nodes=9, num_edges=9, num_graphs=9)
