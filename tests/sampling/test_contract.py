"""What LABOR, walks and subgraphs have in common: arguments, seeds, kernels, stores and loaders."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader

import gnnpipe
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.sample.labor import pick_labor
from gnnpipe.kernels.sample.pinsage import take_most_visited
from gnnpipe.kernels.sample.ranges import find_ranges
from gnnpipe.kernels.sample.subgraphs import extract_subgraph
from gnnpipe.kernels.sample.walks import walk_from
from gnnpipe.sampling import induced_subgraph, khop_subgraph, labor_blocks, pinsage_blocks, random_walks
from gnnpipe.sampling.arguments import Options
from gnnpipe.sampling.routes import Route
from gnnpipe.sampling.subgraphs import subgraph_blocks
from gnnpipe.topology import Topology
from tests.graphs import csr
from tests.sampling_reference import assert_same_blocks, graph_with_degrees, star

BLOCK_SAMPLERS = {
    "labor": partial(labor_blocks, fanouts=[2, 2]),
    "pinsage": partial(pinsage_blocks, fanouts=[2, 2]),
    "subgraph": partial(subgraph_blocks, num_layers=2, walk_length=2),
}
RANDOM = BLOCK_SAMPLERS | {"walks": partial(random_walks, length=3)}
ALL = RANDOM | {"induced": induced_subgraph, "khop": partial(khop_subgraph, hops=2)}


def each(samplers):
    return pytest.mark.parametrize("sampler", samplers.values(), ids=samplers.keys())


def tensors_of(result):
    if isinstance(result, tuple):
        return list(result)
    if isinstance(result, list):
        return [part for b in result for part in (b.indptr, b.indices, b.src_nodes, b.dst_nodes, b.edge_ids)]
    return [result.topology.indptr, result.topology.indices, result.node_ids, result.edge_ids, result.seed_index]


def values_of(result):
    return [tensor.tolist() for tensor in tensors_of(result)]


@pytest.fixture(scope="module")
def graph(device):
    torch.manual_seed(0)
    return graph_with_degrees(torch.empty(5000).log_normal_(2.5, 1.2).long(), device)


@pytest.mark.parametrize("option", ["plain", "prob", "exclude"])
@pytest.mark.parametrize("num_seeds", [5, 3000])
def test_compiled_and_plain_kernels_agree_with_and_without_scratch(graph, option, num_seeds):
    device = graph.device
    seeds = torch.randint(5000, (num_seeds,), device=device)
    prob = torch.rand(graph.num_edges, device=device) if option == "prob" else None
    excluded = torch.arange(0, graph.num_edges, 3, device=device) if option == "exclude" else None
    route = Route(graph, seeds, None, Options(prob=prob, exclude=excluded))
    (plain,) = route.legs
    with route.course(4 * num_seeds, 0.1) as course, route.course(4 * num_seeds, 0, [1, 0.5, 0.25]) as biased:
        pass
    view, rule, salts = plain.view, Rule(3, False, False, plain.weights), torch.tensor([3, 5, 7], device=device).int()

    def results(prepare, table):
        generator = torch.Generator(device).manual_seed(1)
        ranges = find_ranges(view, seeds, None)
        return [
            prepare(pick_labor)(salts, view, seeds, *ranges, rule._replace(weights=None), generator),
            [prepare(walk_from)(each, seeds, None, 4, generator) for each in (course, biased)],
            prepare(take_most_visited)(course, 3, 2, 2, 0.5, view, (seeds, None, 0, -1), rule, generator),
            [prepare(extract_subgraph)(view, seeds, hops, view, table) for hops in (None, 1, 6)],
        ]

    table = torch.randint(2**31 - 1, (5000,), dtype=torch.int32, device=device)
    torch.testing.assert_close(results(compiled, table), results(lambda kernel: kernel, None), rtol=0, atol=0)


@each(RANDOM)
def test_one_seed_gives_one_result_at_any_thread_count(graph, sampler):
    def run(seed, threads):
        torch.set_num_threads(threads)
        return values_of(sampler(graph, range(2000), generator=torch.Generator(graph.device).manual_seed(seed)))

    threads, state = torch.get_num_threads(), torch.get_rng_state()
    try:
        assert run(1, 1) == run(1, 2) != run(2, 2)
    finally:
        torch.set_num_threads(threads)
    assert torch.get_rng_state().equal(state)


@each(ALL)
def test_every_form_of_the_input_gives_one_result(graph, sampler):
    adj, results = graph.adj, []
    wide = torch.sparse_csr_tensor(
        adj.crow_indices().long(), adj.col_indices().long(), adj.values(), adj.shape, check_invariants=False
    )
    mask = torch.arange(5000, device=graph.device) % 50 == 0
    ids = mask.nonzero().view(-1)
    for given, seeds in [(adj, ids), (adj.t(), ids.int()), (wide, mask), (gnnpipe.Graph(wide), ids.tolist())]:
        torch.manual_seed(0)
        results.append(values_of(sampler(given, seeds)))
    assert all(result == results[0] for result in results)


@each(ALL)
def test_results_are_the_callers(graph, sampler):
    seeds = torch.arange(50, device=graph.device)
    result = sampler(graph, seeds)
    before = values_of(result)
    sampler(graph, seeds.add_(7))
    assert values_of(result) == before
    assert not any(tensor.is_inference() for tensor in tensors_of(result))


@each(ALL)
def test_no_seeds_and_no_edges(sampler):
    assert len(tensors_of(sampler(gnnpipe.Graph.from_edges([], [], 0), []))[1]) == 0
    assert len(tensors_of(sampler(star(3), []))[1]) == 0
    assert not tensors_of(sampler(gnnpipe.Graph.from_edges([], [], 3), [2, 0]))[1].any()


@each(ALL)
@pytest.mark.parametrize(
    ("given", "seeds", "options", "error", "message"),
    [
        (star(3), [0, 9], {}, IndexError, r"\[1\] is 9"),
        (star(3), [-1], {}, IndexError, r"\[0\] is -1"),
        (star(3), [2**32], {}, IndexError, r"\[0\] is 4294967296"),
        (star(3), [0.5], {}, TypeError, "must hold integers"),
        (star(3), [[0]], {}, ValueError, "one-dimensional"),
        (star(3), [0], {"exclude": [3]}, IndexError, r"exclude\[0\] is 3"),
        (torch.ones(2, 2), [0], {}, TypeError, "sparse CSR or CSC"),
        (csr([0, 1], [1], (1, 2)), [0], {}, ValueError, "square"),
        (csr([0, 3, 3], [-1, -1, -1], (2, 2)), [0], {}, IndexError, r"indices\[0\] is -1"),
        (csr([0, 3, 3], [7, 7, 7], (2, 2)), [0], {}, IndexError, r"indices\[0\] is 7"),
        (csr([0, 2, 1, 2], [0, 0], (3, 3)), [1], {}, ValueError, "broken pointers"),
        (csr([0, 5, 9], [0, 0], (2, 2)), [1], {}, ValueError, "broken pointers"),
    ],
)
def test_bad_input_is_named(sampler, given, seeds, options, error, message):
    with pytest.raises(error, match=message):
        sampler(given, seeds, **options)


@each(RANDOM)
def test_bad_generator_and_direction_are_named(sampler):
    with pytest.raises(TypeError, match=r"generator must be a torch\.Generator"):
        sampler(star(3), [0], generator=0)
    with pytest.raises(ValueError, match="edge_dir must be"):
        sampler(star(3), [0], edge_dir="both")


@each(ALL)
def test_nothing_passes_over_the_whole_graph(sampler):
    # Its arrays repeat one number. A pass over them would never end, and a slot per node would not fit in memory.
    size, zero = 2**40, torch.zeros(1, dtype=torch.int64)
    empty = gnnpipe.Graph.from_topology(Topology(zero.expand(size + 1), zero.expand(size), None, size))
    assert not tensors_of(sampler(empty, [size - 1, 5]))[1].any()


@pytest.mark.parametrize(
    ("sampler", "size", "options"),
    [
        (labor_blocks, [2], {"edge_dir": "out"}),
        (random_walks, 3, {"restart_prob": 0.5, "prob": torch.ones(3)}),
        (pinsage_blocks, [2], {"num_walks": 3, "exclude": [1]}),
    ],
)
def test_a_store_gets_its_own_call_with_only_the_options_set(sampler, size, options):
    calls = []

    def method(seeds, size, **options):
        calls.append((seeds.tolist(), size, options))
        return sampler(star(3), seeds, size, **options)

    store = SimpleNamespace(num_nodes=4, **{f"sample_{sampler.__name__}": method})
    for given in ({}, options):
        torch.manual_seed(0)
        result = values_of(sampler(store, [0, 1], size, **given))
        torch.manual_seed(0)
        assert result == values_of(sampler(star(3), [0, 1], size, **given))
        assert calls.pop() == ([0, 1], size, given)
    with pytest.raises(IndexError, match=r"seeds\[0\] is 4"):
        sampler(store, [4], size)


@each(ALL)
def test_a_store_without_the_method_is_refused(sampler):
    with pytest.raises(TypeError, match=r"has no method sample_"):
        sampler(SimpleNamespace(sample_neighbors=gnnpipe.sample_neighbors), [0])


@each(BLOCK_SAMPLERS)
def test_node_loader(graph, sampler):
    x, seeds = torch.rand(5000, 2, device=graph.device), torch.randint(300, (200,), device=graph.device)

    def epoch(threads):
        bound = partial(sampler, graph)
        return list(gnnpipe.NodeLoader(graph, seeds, bound, x=x, y=x, batch_size=64, seed=0, num_threads=threads))

    batches = epoch(2)
    assert torch.cat([mb.seeds for mb in batches]).sort().values.equal(seeds.sort().values)
    for mb, again in zip(batches, epoch(0), strict=True):
        assert_same_blocks(mb.blocks, again.blocks)
        assert mb.blocks[-1].dst_nodes.equal(mb.seeds)
        assert mb.x.equal(x[mb.blocks[0].src_nodes])
        h = mb.x.requires_grad_()
        for block in mb.blocks:
            h = gnnpipe.aggregate(block, h, "mean")
        assert h.shape == mb.y.shape
        assert torch.autograd.grad(h.sum(), mb.x)[0].any()


@each(BLOCK_SAMPLERS)
@pytest.mark.parametrize("exclude", [True, False])
def test_link_loader_hides_its_targets(device, sampler, exclude):
    # In a two-way star, the only way between the centre and a leaf is their own pair of edges.
    leaves, centre = torch.arange(1, 4, device=device), torch.zeros(3, dtype=torch.int64, device=device)
    graph = gnnpipe.Graph.from_edges(torch.cat([leaves, centre]), torch.cat([centre, leaves]))
    pairs = torch.stack([leaves, centre])
    for mb in gnnpipe.LinkLoader(graph, pairs, partial(sampler, graph), negatives=0, batch_size=1, exclude=exclude):
        leaf = leaves[mb.index]
        ends = [end for b in mb.blocks for end in (b.src_nodes[b.indices], b.dst_nodes[b.edge_index[1]])]
        assert len(ends[0]) > 0
        assert bool((torch.cat(ends) == leaf).any()) != exclude


def test_walks_and_subgraphs_as_a_collate_function(graph):
    walks = list(DataLoader(range(10), 4, collate_fn=partial(random_walks, graph, length=3)))
    assert torch.cat([each.nodes[:, 0] for each in walks]).tolist() == list(range(10))
    subgraphs = [khop_subgraph(graph, [node], 1) for node in range(10)]
    batches = gnnpipe.GraphLoader(subgraphs, batch_size=4, shuffle=False)
    assert [each.num_edges for batch in batches for each in gnnpipe.unbatch(batch)] == [s.num_edges for s in subgraphs]
