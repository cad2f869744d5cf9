"""Input that is legitimate but unusual, across the data types and samplers."""

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import Graph, HeteroGraph, sample_blocks
from gnnpipe.sampling import khop_subgraph, labor_blocks, random_walks
from gnnpipe.transforms import add_reverse_edges

BUYS = ("user", "buys", "item")


def on(device, values):
    return torch.as_tensor(values, device=device)


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_edge_data_train_whatever_mode_first_read_them(device, mode, typed):
    edges = on(device, [0, 1, 2]), on(device, [1, 1, 0])

    def read_twice(data):
        if typed:
            graph = HeteroGraph.from_edges({BUYS: edges}, edata={BUYS: {"e": data}})
            (layer,) = sample_blocks(graph, {"item": [1]}, [-1])
        else:
            (layer,) = sample_blocks(Graph.from_edges(*edges, edata={"e": data}), [1], [-1])
        with mode():
            assert (layer[BUYS] if typed else layer).edata["e"].sum() == 3
        return (layer[BUYS] if typed else layer).edata["e"]

    trained, scale = on(device, [1.0, 2.0, 4.0]).requires_grad_(), on(device, 1.0).requires_grad_()
    read_twice(trained).sum().backward()
    (read_twice(trained.detach()) * scale).sum().backward()
    assert (trained.grad.tolist(), scale.grad.item()) == ([1, 1, 0], 3)


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "uint64"])
def test_unsigned_weights_and_data(dtype):
    per_edge, per_node = np.array([0, 65535, 7], dtype), np.array([4, 5, 6], dtype)
    data = {"ndata": {"n": per_node}, "edata": {"e": per_edge}, "gdata": {"y": per_node[0]}}
    g = Graph.from_edges([2, 1, 0], [0, 0, 1], weight=per_edge, **data)
    (block,) = sample_blocks(g, [0], [2], prob=per_edge)
    assert (block.edge_ids.tolist(), block.weight.tolist(), block.edata["e"].tolist()) == ([1], [65535], [65535])
    assert g.adj_with(per_edge).values().tolist() == [65535, 0, 7]
    assert random_walks(g, [0], 2, prob=per_edge).nodes.tolist() == [[0, 1, 0]]
    assert khop_subgraph(g, [2], 0).ndata["n"].tolist() == [6]
    assert gnnpipe.batch([g, g])[[1]].gdata["y"].tolist() == [4]
    assert add_reverse_edges(g).edata["e"].tolist() == [0, 65535, 7, 0, 65535, 7]
    bare = torch.sparse_csr_tensor([0, 1], [0], torch.from_numpy(per_edge[2:]), (1, 1), check_invariants=False)
    assert sample_blocks(bare, [0], [1])[0].weight.tolist() == [7]


def test_unsigned_data_never_wrap():
    with pytest.raises(ValueError, match=r"ndata\['id'\] holds a number that does not fit int64"):
        Graph.from_edges([0], [0], ndata={"id": np.array([2**63], "uint64")})


def test_strided_index_arrays(device):
    indptr, indices = (on(device, values).repeat_interleave(2)[::2] for values in ([0, 2, 3, 3], [1, 2, 0]))
    adj = torch.sparse_csr_tensor(indptr, indices, on(device, [1.0, 2.0, 3.0]), (3, 3), check_invariants=False)
    assert sample_blocks(adj, [0], [2], exclude=[0])[0].edge_ids.tolist() == [1]
    kept = Graph(adj).adj
    checked = torch.sparse_csr_tensor(
        kept.crow_indices(), kept.col_indices(), kept.values(), (3, 3), check_invariants=True
    )
    assert checked.to_dense().tolist() == [[0, 1, 2], [3, 0, 0], [0, 0, 0]]


@pytest.mark.parametrize("weighted", [False, True])
def test_many_exclusions_in_rows_that_are_read_in_several_runs(device, weighted):
    dst = torch.arange(60, device=device).repeat_interleave(on(device, [20_000, 3000] * 30))
    g = Graph.from_edges(torch.arange(len(dst), device=device), dst)
    is_left = torch.arange(len(dst), device=device) % 500 == 499
    seeds, prob = torch.arange(60, device=device), torch.ones(len(dst), device=device)
    if weighted:
        (block,) = sample_blocks(g, seeds, [5], prob=prob, exclude=~is_left)
    else:
        (block,) = labor_blocks(g, seeds, [5], exclude=~is_left)
    assert block.indptr.diff().tolist() == [5] * 60
    assert is_left[block.edge_ids].all()


def test_to_block_takes_the_largest_id_or_names_it(device):
    found = gnnpipe.Neighbors(*on(device, [[2**63 - 2], [0], [0]]), on(device, [1.0]))
    assert gnnpipe.to_block(found, [5]).src_nodes.tolist() == [5, 2**63 - 2]
    with pytest.raises(IndexError, match=r"seeds\[0\] is 9223372036854775807"):
        gnnpipe.to_block(found, [2**63 - 1])


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    "wrong",
    [{"fanouts": {5, 10}}, {"fanouts": torch.tensor(5)}, {"fanouts": np.array(5)}, {"replace": torch.ones(2)}],
)
def test_options_of_the_wrong_kind_are_named(wrong, typed):
    graph = HeteroGraph.from_edges({BUYS: ([0], [0])}) if typed else Graph.from_edges([0], [0])
    with pytest.raises(TypeError, match=f"{next(iter(wrong))} must be"):
        sample_blocks(graph, {"item": [0]} if typed else [0], **{"fanouts": [1]} | wrong)


def test_a_typed_layer_has_the_relations_that_index_it():
    graph = HeteroGraph.from_edges({BUYS: ([0], [0])})
    (layer,) = sample_blocks(graph, {"item": [0]}, [1])
    assert [key in layer for key in (BUYS, "buys", "user")] == [True, True, False]
    for typed in (graph, layer):
        with pytest.raises(TypeError, match="must have a single relation"):
            gnnpipe.aggregate(typed, torch.ones(1))


def test_weighted_walkers_that_crowd_on_a_hub_avoid_excluded_edges(device):
    # Reading the hub once per walker would take 10**10 steps.
    src = torch.arange(2, 300_003, device=device)
    g = Graph.from_edges(src, (src == 300_002).long())
    prob, is_excluded = torch.ones(len(src), device=device), torch.ones(len(src), dtype=torch.bool, device=device)
    is_excluded[[33, 34, 299_999]] = False
    prob[299_999] = 2
    torch.manual_seed(0)
    nodes, moved = random_walks(g, [0] * 32_000 + [1], 1, prob=prob, exclude=is_excluded)
    reached, counts = nodes[:-1, 1].unique(return_counts=True)
    assert reached.tolist() == [35, 36, 300_001]
    assert counts.tolist() == pytest.approx([8000, 8000, 16_000], abs=400)
    assert (nodes[-1].tolist(), moved[-1].tolist()) == ([1, 1], [False])


def test_times_that_were_indexed_under_autograd_hooks_do_not_go_stale(device):
    g, times = Graph.from_edges(on(device, [1, 2]), [0, 0]), on(device, [1, 1])
    with torch.autograd.graph.save_on_cpu():
        assert sample_blocks(g, [0], [2], edge_time=times, seed_time=2)[0].num_edges == 2
    times[0] = 5
    assert sample_blocks(g, [0], [2], edge_time=times, seed_time=2)[0].edge_ids.tolist() == [1]


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_list_as_prob_keeps_weights_that_float32_would_lose(scale):
    edges, prob = ([1, 2, 3], [0, 0, 0]), [scale, 0.0, scale]
    g = Graph.from_edges(*edges)
    blocks = [
        sample_blocks(g, [0], [2], prob=prob)[0],
        sample_blocks(g, [0], [2], prob=prob, edge_time=[0, 0, 0], seed_time=1)[0],
        sample_blocks(HeteroGraph.from_edges({BUYS: edges}), {"item": [0]}, [2], prob={BUYS: prob})[0][BUYS],
        next(iter(gnnpipe.NodeLoader(g, [0], [2], prob=prob))).blocks[0],
        gnnpipe.NeighborSampler(g, [2], prob=prob)(torch.tensor([0]))[0],
    ]
    assert [sorted(block.edge_ids.tolist()) for block in blocks] == [[0, 2]] * 5
    assert set(random_walks(g, [0] * 64, 1, prob=prob).nodes[:, 1].tolist()) == {1, 3}


def test_half_precision_models_keep_the_samplers_prob():
    graph = gnnpipe.Graph.from_edges([1, 2], [0, 0])
    sampler = gnnpipe.NeighborSampler(graph, [2], prob=torch.tensor([1e-9, 1e9])).half()
    assert sorted(sampler(torch.tensor([0]))[0].edge_ids.tolist()) == [0, 1]


def test_masked_entries_are_refused():
    with pytest.raises(ValueError, match=r"ndata\['x'\] has masked entries"):
        gnnpipe.Graph.from_edges([0], [1], ndata={"x": np.ma.masked_invalid([1.0, np.nan])})
