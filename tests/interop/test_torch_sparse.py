"""torch-sparse's tensor wherever an adjacency is taken, and torch-scatter as a second opinion on `aggregate`."""

import pytest
import torch
from hypothesis import assume, given

import gnnpipe
from gnnpipe import sampling
from gnnpipe.interop import from_pyg, to_pyg, to_scipy, to_torch_sparse
from tests.graphs import contents, dense, graphs
from tests.interop.inputs import peer

torch_sparse = peer("torch_sparse")
torch_scatter = peer("torch_scatter")

X = torch.arange(24.0).view(12, 2)
SEEDS = [3, 0, 7]


def listed(blocks):
    return [[part.tolist() for part in (b.edge_index, b.src_nodes, b.edge_ids, b.weight)] for b in blocks]


USES = {
    "Graph": lambda adj: contents(gnnpipe.Graph(adj)),
    "HeteroGraph": lambda adj: gnnpipe.HeteroGraph({("a", "to", "b"): adj})["to"].adj.to_dense().tolist(),
    "batch": lambda adj: contents(gnnpipe.batch([adj, adj])),
    "collate": lambda adj: contents(gnnpipe.collate([(adj, 0), (adj, 1)])[0]),
    "aggregate": lambda adj: gnnpipe.aggregate(adj, X, "mean").tolist(),
    "sample_blocks": lambda adj: listed(gnnpipe.sample_blocks(adj, SEEDS, [2, 2])),
    "sample_blocks out": lambda adj: listed(gnnpipe.sample_blocks(adj, SEEDS, [2], edge_dir="out", exclude=[1])),
    "sample_blocks temporal": lambda adj: listed(
        gnnpipe.sample_blocks(adj, SEEDS, [2], node_time=torch.arange(12), seed_time=[9, 9, 5])
    ),
    "sample_neighbors": lambda adj: [part.tolist() for part in gnnpipe.sample_neighbors(adj, SEEDS, 2)],
    "NeighborSampler": lambda adj: [b.edge_ids.tolist() for b in gnnpipe.NeighborSampler(adj, [2])(torch.arange(3))],
    "labor_blocks": lambda adj: listed(sampling.labor_blocks(adj, SEEDS, [2, 2])),
    "random_walks": lambda adj: [part.tolist() for part in sampling.random_walks(adj, SEEDS, 3)],
    "pinsage_blocks": lambda adj: listed(sampling.pinsage_blocks(adj, SEEDS, [2])),
    "induced_subgraph": lambda adj: contents(sampling.induced_subgraph(adj, range(8))),
    "khop_subgraph": lambda adj: contents(sampling.khop_subgraph(adj, SEEDS, 1)),
    "NodeLoader": lambda adj: [listed(mb.blocks) for mb in gnnpipe.NodeLoader(adj, SEEDS, [2], x=X, batch_size=2)],
    "LinkLoader": lambda adj: [listed(mb.blocks) for mb in gnnpipe.LinkLoader(adj, [[0, 1], [2, 3]], [2], x=X)],
    "GraphLoader": lambda adj: [contents(b) for b in gnnpipe.GraphLoader([adj, adj, adj], batch_size=2)],
    "infer_layerwise": lambda adj: gnnpipe.infer_layerwise(adj, [gnnpipe.aggregate], X).tolist(),
    "to_scipy": lambda adj: to_scipy(adj).toarray().tolist(),
    "to_pyg": lambda adj: peer("torch_geometric") and to_pyg(adj).edge_index.tolist(),
    "to_torch_sparse": lambda adj: to_torch_sparse(adj).to_dense().tolist(),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("use", USES)
def test_a_sparse_tensor_is_read_as_the_csr_tensor_of_its_shape(use, weighted):
    matrix = (torch.rand(12, 12) < 0.3) * (torch.randint(1, 9, (12, 12)).float() if weighted else 1.0)
    results = []
    for adj in (torch_sparse.SparseTensor.from_dense(matrix, has_value=weighted), matrix.to_sparse_csr()):
        torch.manual_seed(0)
        results.append(USES[use](adj))
    assert results[0] == results[1]


def test_pygs_adj_t_is_the_graph_of_its_edge_index():
    pyg = peer("torch_geometric")
    data = pyg.data.Data(edge_index=torch.tensor([[2, 0, 1], [0, 1, 0]]), edge_weight=torch.rand(3), num_nodes=4)
    expected = dense(from_pyg(data, weight="edge_weight"))
    data = pyg.transforms.ToSparseTensor()(data)
    assert dense(gnnpipe.Graph(data.adj_t)).equal(expected)
    assert dense(from_pyg(data)).equal(expected)


@given(graphs(), graphs())
def test_batches_convert(first, second):
    both = gnnpipe.batch([first, second])
    assume(both.num_nodes > 0)  # torch-sparse ends the process on a product without rows
    x = torch.randn(both.num_nodes, 2)
    torch.testing.assert_close(to_torch_sparse(both) @ x, dense(both) @ x)


def test_a_block_shares_its_memory_there_and_back_and_keeps_its_gradient():
    weight = torch.rand(40, requires_grad=True)
    (block,) = gnnpipe.sample_blocks(gnnpipe.Graph.from_edges(*torch.randint(12, (2, 40)), 12, weight), SEEDS, [-1])
    adj, x = to_torch_sparse(block), X[block.src_nodes]
    pointers = [part.data_ptr() for part in (block.indptr, block.indices, block.weight)]
    assert [part.data_ptr() for part in adj.csr()] == pointers
    assert [part.data_ptr() for part in to_torch_sparse(adj.detach()).csr()] == pointers
    outs = adj @ x, gnnpipe.aggregate(adj, x), gnnpipe.aggregate(block, x)
    grads = [torch.autograd.grad(out.square().sum(), weight, retain_graph=True) for out in outs]
    torch.testing.assert_close(grads[:2], grads[1:])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("weighted", [False, True])
def test_torch_scatter_agrees_with_aggregate_on_our_pointers(edges, reduce, weighted):
    edge_index, num_nodes = edges
    weight = torch.randn(edge_index.shape[1]).double() if weighted else None
    graph = gnnpipe.Graph.from_edges(*edge_index, num_nodes, weight)
    (block,) = gnnpipe.sample_blocks(graph, torch.randperm(num_nodes)[:500], [7])
    x = torch.randn(block.num_src, 3).double().requires_grad_()
    messages = x[block.indices] * block.weight[:, None]
    outs = [
        gnnpipe.aggregate(block, x, reduce),
        torch_scatter.segment_csr(messages, block.indptr, reduce=reduce),
        torch_scatter.scatter(messages, block.edge_index[1], 0, dim_size=block.num_dst, reduce=reduce),
    ]
    results = [[out, *torch.autograd.grad(out.sin().sum(), x, retain_graph=True)] for out in outs]
    torch.testing.assert_close(results[:2], results[1:])


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_torch_scatter_agrees_with_pool(reduce):
    packed = gnnpipe.batch([gnnpipe.Graph.from_edges([], [], count) for count in (5, 0, 7, 0)])
    pooled = packed.pool(X - 20, reduce)
    torch.testing.assert_close(pooled, torch_scatter.segment_csr(X - 20, packed.node_ptr, reduce=reduce))
    torch.testing.assert_close(pooled, torch_scatter.scatter(X - 20, packed.graph_index, 0, dim_size=4, reduce=reduce))


def test_its_nodes_count_against_a_budget():
    adj = to_torch_sparse(gnnpipe.Graph.from_edges([2], [1]))
    assert [len(graphs) for graphs in gnnpipe.GraphLoader([adj] * 3, max_nodes=7)] == [2, 1]
    assert [len(graphs) for graphs, _ in gnnpipe.GraphLoader([(adj, 0)] * 3, max_nodes=7)] == [2, 1]


def test_it_is_saved_and_partitioned(tmp_path):
    graph = gnnpipe.Graph.from_edges([2, 0, 2], [1, 0, 1], weight=[1.0, 2.0, 3.0])
    gnnpipe.save(to_torch_sparse(graph), tmp_path / "saved")
    gnnpipe.distributed.partition(to_torch_sparse(graph), tmp_path / "shards", 2)
    for adj in (gnnpipe.load(tmp_path / "saved"), gnnpipe.load(tmp_path / "shards" / "topology")["graph"].adj):
        assert (adj.layout, adj.values().tolist()) == (torch.sparse_csr, [2, 1, 3])
