"""What a call may cost a device, whatever the graph and the number of seeds."""

import pytest
import torch

import gnnpipe
from gnnpipe.sampling import labor_blocks, random_walks
from tests.device.counting import Cost
from tests.sampling_reference import graph_with_degrees

FANOUTS = [15, 10, 5]
NUM_NODES = 2000


@pytest.fixture(autouse=True)
def off_the_cpu(device):
    if device.type == "cpu":
        pytest.skip("the CPU launches nothing; pass --device sim")


def cost(call):
    """Launches and waits, once every index has been built."""
    call()
    with Cost() as counted:
        call()
    return counted.launches.total(), counted.waits.total()


def skewed(device, sigma):
    graph = graph_with_degrees(torch.empty(NUM_NODES).log_normal_(2, sigma).long(), device)
    graph.edata["w"] = torch.randn(graph.num_edges, device=device).relu()
    graph.edata["t"] = torch.randint(1000, (graph.num_edges,), device=device)
    return graph


def typed(graph, count):
    """Its edges dealt out to relations between three types."""
    pieces = graph.edge_index.tensor_split(count, 1)
    edges = {("abc"[i % 3], f"r{i}", "abc"[i // 3 % 3]): piece for i, piece in enumerate(pieces)}
    return gnnpipe.HeteroGraph.from_edges(edges, dict.fromkeys("abc", NUM_NODES))


def blocks(**options):
    return lambda graph, seeds: lambda: gnnpipe.sample_blocks(graph, seeds, FANOUTS, **options)


def excluding(**options):
    return lambda graph, seeds: blocks(exclude=seeds.repeat(2), **options)(graph, seeds)


def timed(**options):
    return lambda graph, seeds: blocks(edge_time="t", seed_time=seeds % 1000, **options)(graph, seeds)


def by_type(count, **options):
    return lambda graph, seeds: blocks(**options)(typed(graph, count), dict.fromkeys("abc", seeds))


def typed_excluding(graph, seeds):
    return by_type(100, exclude={f"r{i}": seeds[:3] % 20 for i in range(100)})(graph, seeds)


def masked(graph, seeds):
    return blocks(exclude=graph.edata["t"] < 100)(graph, seeds)


CALLS = {
    "uniform": (blocks(), 200, 4),
    "replace": (blocks(replace=True), 200, 4),
    "exclude": (excluding(), 200, 4),
    "exclude and replace": (excluding(replace=True), 200, 4),
    "exclude by a mask": (masked, 200, 4),
    "sample_neighbors": (lambda graph, seeds: lambda: gnnpipe.sample_neighbors(graph, seeds, 5, prob="w"), 99, 2),
    "sparse tensor": (lambda graph, seeds: blocks()(graph.adj, seeds), 200, 4),
    "prob": (blocks(prob="w"), 400, 8),
    "prob and replace": (blocks(prob="w", replace=True), 400, 8),
    "LABOR": (lambda graph, seeds: lambda: labor_blocks(graph, seeds, FANOUTS), 400, 8),
    "temporal": (timed(), 400, 8),
    "recent": (timed(recent=True, window=100), 400, 8),
    "9 relations": (by_type(9), 400, 8),
    "100 relations": (by_type(100), 400, 8),
    "100 relations and exclude": (typed_excluding, 400, 8),
}


@pytest.mark.parametrize("name", CALLS)
def test_sampling_keeps_to_its_budget(device, name):
    make, most_launches, most_waits = CALLS[name]
    costs = {
        cost(make(skewed(device, sigma), torch.randint(NUM_NODES, (count,), device=device)))
        for sigma, count in [(0.3, 16), (1.1, 1024)]
    }
    assert len(costs) == 1
    ((launches, waits),) = costs
    assert 0 < launches <= most_launches
    assert 0 < waits <= most_waits


def test_a_long_history_keeps_to_the_budget(device):
    """Its times are not compared in full, but where the sample met them."""
    graph = graph_with_degrees(torch.full((50_000,), 3), device)
    graph.edata["t"] = torch.randint(1000, (graph.num_edges,), device=device)
    launches, waits = cost(timed(window=500)(graph, torch.arange(900, 916, device=device)))
    assert launches <= 400
    assert waits <= 8


@pytest.mark.parametrize("count", [16, 1024])
def test_a_walk_keeps_to_its_budget(device, count):
    graph, starts = skewed(device, 1.1), torch.randint(NUM_NODES, (count,), device=device)
    launches, waits = cost(lambda: random_walks(graph, starts, 20))
    assert launches <= 15 * 20
    assert waits <= 2


@pytest.mark.parametrize("count", [16, 1024])
def test_a_batch_from_a_pack_keeps_to_its_budget(device, count):
    graphs = [graph_with_degrees(torch.randint(4, (size,)), device) for size in range(1, 20)]
    for graph in graphs:
        graph.ndata["x"], graph.gdata["y"] = torch.ones(graph.num_nodes, 3, device=device), 1
    packed, ids = gnnpipe.batch(graphs), torch.randint(len(graphs), (count,), device=device)
    launches, waits = cost(lambda: packed[ids])
    assert launches <= 40
    assert waits <= 2
