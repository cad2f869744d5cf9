import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe.sampling import induced_subgraph, khop_subgraph, random_walks
from gnnpipe.sampling.subgraphs import subgraph_blocks
from tests.graphs import contents, csr, graphs
from tests.sampling_reference import check_blocks, edge_lists, graph_with_degrees, star


def distances(src, dst, seeds, hops):
    """{node: hops to the nearest seed}, going from `dst` to `src`."""
    distance = dict.fromkeys(seeds, 0)
    for hop in range(hops):
        distance |= {u: hop + 1 for u, v in zip(src, dst, strict=True) if v in distance and u not in distance}
    return distance


def edges_among(graph, nodes, exclude=()):
    """A mask by edge id."""
    inside = torch.isin(graph.edge_index, torch.as_tensor(nodes, dtype=torch.int64, device=graph.device)).all(0)
    inside[list(exclude)] = False
    return inside


def check_subgraph(sub, graph, seeds, exclude=()):
    """It holds the seeds, and all of the graph that lies among its nodes."""
    assert sub.node_ids.dtype == sub.edge_ids.dtype == sub.seed_index.dtype == torch.int64
    assert sub.node_ids[sub.seed_index].tolist() == seeds
    assert sub.num_nodes == len(sub.node_ids) == len(sub.node_ids.unique())
    assert sub.edge_ids.sort().values.equal(edges_among(graph, sub.node_ids, exclude).nonzero().view(-1))
    assert sub.node_ids[sub.edge_index].equal(graph.edge_index[:, sub.edge_ids])
    assert ((sub.edge_index[1] * sub.num_nodes + sub.adj.col_indices()).diff() >= 0).all()
    assert sub.weight.equal(graph.weight[sub.edge_ids])
    torch.testing.assert_close(dict(sub.ndata), {key: data[sub.node_ids] for key, data in graph.ndata.items()})
    torch.testing.assert_close(dict(sub.edata), {key: data[sub.edge_ids] for key, data in graph.edata.items()})
    torch.testing.assert_close(dict(sub.gdata), dict(graph.gdata))


def some_of(count, **limits):
    return st.lists(st.integers(0, count - 1), **limits) if count else st.just([])


@given(graphs(), st.data())
def test_induced_subgraph_carries_the_graphs_data(device, graph, data):
    graph = graph.to(device)
    nodes, exclude = data.draw(some_of(graph.num_nodes)), data.draw(some_of(graph.num_edges))
    sub = induced_subgraph(graph, nodes, exclude)
    assert sub.node_ids.tolist() == list(dict.fromkeys(nodes))
    check_subgraph(sub, graph, nodes, exclude)


@given(
    edge_lists(max_edges=20),
    st.integers(0, 6),
    st.sampled_from(["in", "out"]),
    st.sampled_from([1, 100_000]),
    st.data(),
)
def test_khop_subgraph_matches_a_plain_search(device, edges, hops, edge_dir, spread, data):
    num_nodes, src, dst = edges
    src, dst = [u * spread for u in src], [v * spread for v in dst]
    graph = gnnpipe.Graph.from_edges(src, dst, num_nodes * spread).to(device)
    seeds = [node * spread for node in data.draw(some_of(num_nodes, max_size=3))]
    exclude = data.draw(some_of(len(src), max_size=4))
    sub = khop_subgraph(graph, seeds, hops, exclude, edge_dir)
    check_subgraph(sub, graph, seeds, exclude)
    src, dst = ([node for edge, node in enumerate(ends) if edge not in exclude] for ends in (src, dst))
    distance = distances(*((src, dst) if edge_dir == "in" else (dst, src)), seeds, hops)
    assert sub.node_ids.tolist() == sorted(distance)


def test_nodes_that_share_their_low_bits_are_told_apart():
    nodes = [5, 5 + 2**19, 5 + 2**20, 5 + 2**21]
    graph = gnnpipe.Graph.from_edges(nodes, [5] * 4)
    assert induced_subgraph(graph, nodes[::2]).edge_ids.tolist() == [0, 2]


@pytest.mark.parametrize(("seeds", "hops"), [(8000, 0), (20, 2), (1, 2**70)])
def test_large_subgraphs(device, seeds, hops):
    graph = graph_with_degrees(torch.empty(10_000).log_normal_(3, 1).long() + 1, device)
    seeds = torch.randint(10_000, (seeds,)).tolist()
    sub = khop_subgraph(graph, seeds, hops)
    check_subgraph(sub, graph, seeds)
    assert set(sub.node_ids.tolist()) == distances(*graph.edge_index.tolist(), seeds, min(hops, 6)).keys()
    check_subgraph(induced_subgraph(graph, sub.node_ids.flip(0)), graph, sub.node_ids.flip(0).tolist())


@pytest.mark.parametrize("bad", [-1, 900])
def test_long_rows_beside_empty_ones_and_with_a_bad_entry(bad):
    graph = graph_with_degrees(torch.tensor([0, 16, 0, 0, 333, 17] * 150))
    nodes = list(range(899, 100, -1))
    check_subgraph(induced_subgraph(graph, nodes), graph, nodes)
    indices = graph.topology.indices.tolist()
    with pytest.raises(IndexError, match=rf"indices\[{len(indices) - 1}\] is {bad}"):
        induced_subgraph(csr(graph.topology.indptr.tolist(), [*indices[:-1], bad], (900, 900)), nodes)


def test_a_long_two_way_path_is_searched_to_its_end():
    left = torch.arange(299)
    path = gnnpipe.Graph.from_edges(torch.cat([left, left + 1]), torch.cat([left + 1, left]), 10**6)
    assert khop_subgraph(path, [0], 10**9).node_ids.tolist() == list(range(300))


def test_a_bare_tensor_with_unsorted_rows_and_a_mask():
    adj = csr([0, 3, 3, 4], [2, 1, 0, 0], (3, 3))
    for given_as in (adj, adj.t()):
        sub = induced_subgraph(given_as, torch.tensor([True, False, True]))
        assert (sub.edge_ids.tolist(), sub.adj.to_dense().tolist()) == ([2, 0, 3], [[3, 1], [4, 0]])
    assert khop_subgraph(adj, [1], 1, edge_dir="out").edge_ids.tolist() == [2, 1]


def test_gradients_reach_the_weights_and_the_data():
    weight, x = torch.ones(2, requires_grad=True), torch.tensor([3.0, 4.0, 5.0], requires_grad=True)
    sub = induced_subgraph(gnnpipe.Graph.from_edges([0, 1], [1, 2], weight=weight, ndata={"x": x}), [2, 1])
    gnnpipe.aggregate(sub, sub.ndata["x"]).sum().backward()
    assert (weight.grad.tolist(), x.grad.tolist()) == ([0, 4], [0, 1, 0])


def test_a_subgraph_is_a_graph_of_its_own():
    graph, nodes = star(4), torch.tensor([3, 0, 1])
    graph.ndata["x"], graph.gdata["y"] = torch.arange(5), torch.tensor(1)
    sub = induced_subgraph(graph, nodes)
    nodes.zero_()
    sub.gdata["y"] = torch.tensor(2)
    assert graph.gdata["y"] == 1
    for copy in (sub, pickle.loads(pickle.dumps(sub)), sub.to("cpu")):
        assert (copy.node_ids.tolist(), copy.edge_ids.tolist()) == ([3, 0, 1], [2, 0])
    assert contents(gnnpipe.batch([sub, sub])[1]) == contents(sub)
    assert khop_subgraph(sub, [1], 1).ndata["x"].sort().values.tolist() == [0, 1, 3]


@given(edge_lists(), st.integers(0, 2), st.integers(0, 3), st.sampled_from(["in", "out"]), st.data())
def test_subgraph_blocks_hold_every_edge_within_the_subgraph(device, edges, hops, walk_length, edge_dir, data):
    num_nodes, src, dst = edges
    graph = gnnpipe.Graph.from_edges(src, dst, num_nodes, weight=torch.rand(len(src))).to(device)
    seeds = data.draw(some_of(num_nodes, max_size=4))
    options = {"exclude": data.draw(some_of(len(src), max_size=9)), "edge_dir": edge_dir}
    torch.manual_seed(1)
    blocks = subgraph_blocks(graph, seeds, 3, hops, walk_length, **options)
    torch.manual_seed(1)
    nodes = khop_subgraph(graph, random_walks(graph, seeds, walk_length, **options).nodes.flatten(), hops, **options)
    edge_index = graph.edge_index if edge_dir == "in" else graph.edge_index.flip(0)
    allowed = edges_among(graph, nodes.node_ids, options["exclude"])
    check_blocks(blocks, seeds, [-1] * 3, edge_index, num_nodes, allowed)
    assert all(block.weight.equal(graph.weight[block.edge_ids]) for block in blocks)


def test_bad_options_are_named():
    with pytest.raises(IndexError, match=r"nodes\[1\] is 9"):
        induced_subgraph(star(3), [0, 9])
    with pytest.raises(ValueError, match="hops must be at least 0"):
        khop_subgraph(star(3), [0], -1)
    with pytest.raises(TypeError, match="num_layers must be an integer"):
        subgraph_blocks(star(3), [0], [5, 5])
    with pytest.raises(ValueError, match="walk_length must be at least 0"):
        subgraph_blocks(star(3), [0], 2, walk_length=-1)
