import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import Graph, HeteroGraph, aggregate, sample_blocks
from gnnpipe.sampling import labor_blocks
from gnnpipe.transforms import debias, gcn_norm
from tests.graphs import edge_lists


def by_hand(num_nodes, src, dst, weight):
    dense = torch.zeros(num_nodes, num_nodes)
    loops = torch.ones(num_nodes)
    for u, v, w in zip(src, dst, weight, strict=True):
        if u == v:
            loops[u] = w
        else:
            dense[v, u] += w
    dense = dense + loops.diag()
    scale = dense.sum(1).rsqrt()
    return scale[:, None] * dense * scale


def crowded(nodes=12):
    src, dst = torch.randint(nodes, (2, 8 * nodes))
    return gcn_norm(Graph.from_edges(src, dst, nodes, torch.rand(len(src)) + 0.5, edata={"id": torch.arange(len(src))}))


@given(edge_lists(), st.booleans())
def test_gcn_norm(device, edges, weighted):
    num_nodes, src, dst = edges
    weight = (torch.rand(len(src)) + 0.5).requires_grad_() if weighted else torch.ones(len(src))
    g = Graph.from_edges(src, dst, num_nodes, weight if weighted else None).to(device)
    x, expected = torch.eye(num_nodes, device=device), by_hand(num_nodes, src, dst, weight)
    result = aggregate(gcn_norm(g), x).cpu()
    torch.testing.assert_close(result, expected)
    assert g.weight.cpu().equal(weight)
    if weighted and len(src):
        grad = torch.randn_like(expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, weight, grad) for y in (result, expected)))


def test_without_loops_a_node_without_edges_gives_zeros():
    g = Graph.from_edges([0, 1, 1, 1, 1], [1, 2, 2, 2, 2])
    assert gcn_norm(g, self_loops=False).weight.tolist() == [0, 0.5, 0.5, 0.5, 0.5]
    assert g.edge_weight is None
    with pytest.raises(ValueError, match=r"node 1 add up to -2\.0"):
        gcn_norm(Graph.from_edges([0], [1], weight=[-3.0]))


def test_batches_and_typed_graphs():
    parts = [Graph.from_edges([0, 1, 1], [1, 1, 1]), Graph.from_edges([2, 1], [0, 0])]
    for ours, alone in zip(gcn_norm(gnnpipe.batch(parts)), map(gcn_norm, parts), strict=True):
        torch.testing.assert_close((ours.edge_index, ours.weight), (alone.edge_index, alone.weight))
    edges = {("user", "buys", "item"): ([0, 0, 0, 0, 1], [0, 1, 2, 3, 4]), ("user", "follows", "user"): ([0], [1])}
    typed = gcn_norm(HeteroGraph.from_edges(edges))
    assert typed["buys"].weight.tolist() == [0.5, 0.5, 0.5, 0.5, 1]
    torch.testing.assert_close(typed["follows"].weight, gcn_norm(Graph.from_edges([0], [1])).weight)
    (layer,) = sample_blocks(typed, {"user": [1], "item": [2]}, [1])
    assert debias(layer["follows"], typed["follows"]).weight.max() > 0.49
    with pytest.raises(ValueError, match="two types"):
        debias(layer["buys"], typed["buys"])
    with pytest.raises(TypeError, match="one by one"):
        debias(layer)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("weighted", [False, True])
def test_equals_pygs_layer_on_the_whole_graph(weighted):
    layer = pytest.importorskip("torch_geometric.nn").GCNConv
    conv, sampled_conv = layer(3, 3), layer(3, 3, normalize=False)
    sampled_conv.load_state_dict(conv.state_dict())
    edge_index, weight = torch.randint(6, (2, 40)), torch.rand(40) if weighted else None
    g, x = gcn_norm(Graph.from_edges(*edge_index, 7, weight)), torch.randn(7, 3, requires_grad=True)
    block = debias(sample_blocks(g, [6, 2, 0], [-1])[0], g)
    ours = sampled_conv(x[block.src_nodes], block.edge_index, block.weight)[: block.num_dst]
    theirs = conv(x, edge_index, weight)[[6, 2, 0]]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (ours, theirs)))


@pytest.mark.parametrize("with_graph", [False, True])
def test_whole_rows_stay_as_they_are(with_graph):
    g, seeds = crowded(), torch.tensor([5, 3, 5, 0])
    x = torch.randn(g.num_nodes, 2)
    blocks = [debias(block, g if with_graph else None) for block in sample_blocks(g, seeds, [-1, -1])]
    result = aggregate(blocks[1], aggregate(blocks[0], x[blocks[0].src_nodes]))
    torch.testing.assert_close(result, aggregate(g, aggregate(g, x))[seeds])


@pytest.mark.parametrize("with_graph", [False, True])
@pytest.mark.parametrize("fanout", [1, 3])
@pytest.mark.parametrize("way", ["uniform", "replace", "labor"])
def test_sums_are_unbiased(way, fanout, with_graph):
    g, copies = crowded(), 1500
    x, many = torch.rand(g.num_nodes) + 1, gnnpipe.batch([g] * copies)
    seeds = torch.arange(many.num_nodes)
    options = {"replace": True} if way == "replace" else {}
    (block,) = (labor_blocks if way == "labor" else sample_blocks)(many, seeds, [fanout], **options)
    sums = aggregate(debias(block, many if with_graph else None), x.repeat(copies)[block.src_nodes]).view(copies, -1)
    assert ((sums.mean(0) - aggregate(g, x)).abs() <= 4.5 * sums.std(0) / copies**0.5 + 1e-5).all()


def test_every_row_has_its_loop_once_and_the_fields_pair():
    g = crowded()
    block = debias(sample_blocks(g, torch.randperm(12), [2])[0], g)
    src, dst = block.src_nodes[block.edge_index[0]], block.dst_nodes[block.edge_index[1]]
    assert dst[src == dst].equal(block.dst_nodes)
    assert block.weight[src == dst].equal(g.weight[block.edge_ids[src == dst]])
    assert g.edge_index[:, block.edge_ids].equal(torch.stack([src, dst]))
    assert block.edata["id"].equal(g.edata["id"][block.edge_ids])


def test_only_the_edges_that_could_be_drawn_are_estimated():
    g = Graph.from_edges([1, 2, 3, 4, 5], [0] * 5, edata={"t": [1, 2, 3, 8, 9]})
    for options, degree in (({"exclude": [0]}, 4), ({"edge_time": g.edata["t"], "seed_time": [5]}, 3)):
        (block,) = sample_blocks(g, [0], [2], **options)
        result = debias(block)
        assert (result.weight.sum(), result.edata["t"].tolist()) == (degree, block.edata["t"].tolist())


def test_blocks_that_cannot_be_scaled():
    g = Graph.from_edges([1, 2, 0], [0, 0, 0])
    (block,) = sample_blocks(g, [0, 1], [1])
    for refused in (sample_blocks(g, [0], [1], prob=torch.tensor([1.0, 2, 3]))[0], debias(block)):
        with pytest.raises(ValueError, match="no degrees"):
            debias(refused)
    with pytest.raises(ValueError, match="node 1 of graph has 0 self loops"):
        debias(block, g)


@given(edge_lists(), st.booleans())
def test_a_graph_is_normalised_as_in_a_batch(device, edges, in_order):
    num_nodes, src, dst = edges
    g = Graph.from_edges(src, dst, num_nodes, edata={"id": torch.arange(len(src)) + 1})
    g = (Graph(g.adj) if in_order else g).to(device)
    alone, member = gcn_norm(g), gcn_norm(gnnpipe.batch([g]))[0]
    torch.testing.assert_close(*((n.edge_index, n.weight, n.adj.values(), dict(n.edata)) for n in (alone, member)))
    assert alone.adj.col_indices().tolist() == member.adj.col_indices().tolist()


def test_a_hub_does_not_overflow_half_precision():
    g = Graph.from_edges(torch.arange(1, 70_001), torch.zeros(70_000).long(), weight=torch.ones(70_000).half())
    assert debias(sample_blocks(g, [0], [1])[0]).weight.tolist() == [70_000]
