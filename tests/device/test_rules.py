"""What a GPU refuses, gnnpipe never asks of it. And the simulated device does refuse those things."""

import pytest
import torch

import gnnpipe
from gnnpipe.sampling import labor_blocks, random_walks
from tests.device.counting import Cost
from tests.sampling_reference import graph_with_degrees


@pytest.fixture
def sim(device):
    if device.type != "sim":
        pytest.skip("pass --device sim")
    return device


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def sparse(indptr, indices, size, device):
    arrays = (torch.tensor(each, device=device) for each in (indptr, indices, [1.0] * len(indices)))
    return torch.sparse_csr_tensor(*arrays, size, device=device, check_invariants=False)


def test_the_simulated_device_has_a_gpus_rules(sim):
    from tests.device.simulation import DeviceFault

    ids = torch.arange(1000, device=sim)
    with pytest.raises(RuntimeError, match="same device"):
        ids + torch.arange(1000)
    with pytest.raises(RuntimeError, match="generator"):
        torch.rand(2, device=sim, generator=torch.Generator())
    with pytest.raises(DeviceFault):
        ids.index_select(0, ids + 1)
    with pytest.raises(RuntimeError, match="cuSPARSE"):
        sparse([0, 2], [0, 0], (1, 1), sim) @ torch.ones(1, 1, device=sim)
    assert ids.new_zeros(500).scatter_(0, ids // 2, ids).remainder(2).unique().tolist() == [0, 1]
    assert ids.new_zeros(500).index_put_((ids // 2,), ids).remainder(2).unique().tolist() == [0, 1]
    assert torch.empty(3, device=sim).isnan().all()
    assert ids.new_empty(3).min() > 2**62


def test_launches_and_waits_are_counted(device):
    ids = torch.arange(10, device=device)
    with Cost() as cost, torch.inference_mode():
        int(ids[2:].view(2, 4).sum())
        ids[ids > 3].tolist()
        torch.tensor([1, 2]).to(device)
        torch.tensor([1, 2]).to(device, non_blocking=True)
    assert (cost.launches.total(), cost.waits.total()) == ((0, 0) if device.type == "cpu" else (7, 4))


@pytest.mark.parametrize("bad", [-1, 3, 2**40])
@pytest.mark.parametrize("fanout", [0, 2, 100, -1])
def test_a_bad_seed_reaches_no_gather(device, bad, fanout):
    graph, seeds = graph_with_degrees([2, 3, 1], device), torch.tensor([0, bad], device=device)
    typed = gnnpipe.HeteroGraph({("a", "r", "a"): graph, ("b", "s", "b"): graph})
    for call in (
        lambda: gnnpipe.sample_blocks(graph, seeds, [2, fanout]),
        lambda: gnnpipe.sample_blocks(graph.adj, seeds, [fanout], prob=[1.0] * 6, exclude=[1]),
        lambda: gnnpipe.sample_blocks(graph, seeds, [fanout], edge_time=list(range(6)), seed_time=4),
        lambda: gnnpipe.sample_blocks(typed, {"a": seeds}, [fanout]),
        lambda: gnnpipe.sample_blocks(typed, {"b": [0], "a": seeds}, [fanout]),
        lambda: gnnpipe.sample_neighbors(graph, seeds, fanout),
        lambda: labor_blocks(graph, seeds, [fanout]),
        lambda: random_walks(graph, seeds, 2),
    ):
        with pytest.raises(IndexError, match=rf"\[1\] is {bad}"):
            call()


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("product", [torch.matmul, torch.sparse.mm, lambda adj, x: adj @ x])
def test_a_block_with_more_edges_than_cells_multiplies(device, product, trained):
    weight = torch.tensor([3.0], device=device, requires_grad=trained)
    graph = gnnpipe.Graph.from_edges(torch.tensor([1], device=device), [0], weight=weight)
    (block,) = gnnpipe.sample_blocks(graph, [0], [5], replace=True)
    x = torch.tensor([[1.0], [2.0]], device=device, requires_grad=True)
    out = product(block.adj, x)
    assert (block.adj.shape, len(block.adj.values()), out.tolist()) == ((1, 2), 5, [[30]])
    out.sum().backward()
    assert x.grad.tolist() == [[0], [15]]
    assert not trained or weight.grad.tolist() == [10]


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_deterministic_mode_samples_and_trains(device, reduce):
    graph = graph_with_degrees([0, 3, 90, 7] * 20, device)
    graph.edata["w"] = torch.rand(graph.num_edges, device=device)
    seeds, x = torch.arange(20, device=device), torch.randn(80, 2, device=device, requires_grad=True)

    def results():
        torch.manual_seed(1)
        blocks = labor_blocks(graph, seeds, [3])
        for options in [{}, {"prob": "w"}, {"prob": "w", "replace": True}, {"edge_time": "w", "seed_time": x[:20, 0]}]:
            blocks += gnnpipe.sample_blocks(graph, seeds, [70, 3], exclude=[4], **options)
        total = sum(gnnpipe.aggregate(block, x[block.src_nodes], reduce).square().sum() for block in blocks)
        others = [
            random_walks(graph, seeds, 3, prob="w"),
            gnnpipe.sample_neighbors(graph, seeds, 3, prob="w", replace=True),
            next(iter(gnnpipe.SubgraphLoader(graph, draw="nodes", batch_size=9))).node_ids,
        ]
        return [block.edge_ids for block in blocks], torch.autograd.grad(total, x), others

    torch.testing.assert_close(results(), results(), rtol=0, atol=0)
