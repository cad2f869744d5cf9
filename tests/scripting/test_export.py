import copy
import io
import itertools
import math
import pickle
from types import SimpleNamespace

import pytest
import torch

import gnnpipe
import gnnpipe.scripting
from examples import export as example
from gnnpipe.scripting.tuples import BlockTuple
from tests.graphs import csr
from tests.sampling_reference import assert_same_blocks, check_blocks, evenly, fits
from tests.scripting.exporting import (
    NUM_NODES,
    Layers,
    Model,
    export,
    in_threads,
    needs_export,
    quiet_export,
    run_without_gnnpipe,
    skewed_graph,
    sparse_prob,
)

pytestmark = quiet_export


def as_blocks(dicts):
    fields = "indptr", "indices", "src_nodes", "dst_nodes", "edge_ids", "edge_weight"
    return [gnnpipe.Block(*(each[field] for field in fields)) for each in dicts]


# The module, called as it is


@pytest.mark.parametrize("edge_dir", ["in", "out"])
@pytest.mark.parametrize("bare", [False, True])
def test_the_sampler_is_sample_blocks_with_its_options_bound(device, bare, edge_dir):
    graph = skewed_graph(device, weighted=True)
    options = {"replace": bare, "prob": sparse_prob(graph), "edge_dir": edge_dir}
    graph, seeds, exclude = graph.adj.t() if bare else graph, torch.arange(99, device=device), list(range(0, 9000, 2))
    sampler = gnnpipe.NeighborSampler(graph, [3, 4], **options)
    expected = gnnpipe.sample_blocks(graph, seeds, [3, 4], generator=torch.Generator(device).manual_seed(1), **options)
    torch.manual_seed(1)
    assert_same_blocks(sampler(seeds), expected)
    first, second = (torch.Generator(device).manual_seed(2) for _ in range(2))
    assert_same_blocks(
        sampler.sample(seeds, generator=first, exclude=exclude),
        gnnpipe.sample_blocks(graph, seeds, [3, 4], generator=second, exclude=exclude, **options),
    )


def test_the_sampler_follows_its_buffers_and_keeps_edge_data():
    graph = gnnpipe.Graph.from_edges([2, 1], [0, 0], weight=[0.5, 2.0], edata={"kind": [7, 8]})
    sampler = gnnpipe.NeighborSampler(graph, [-1])
    assert sampler.state_dict() == {}
    assert all(buffer.layout == torch.strided for buffer in sampler.buffers())
    for each in (copy.deepcopy(sampler), pickle.loads(pickle.dumps(sampler)), sampler):
        (block,) = each.double()(torch.tensor([0]))
        assert block.weight.equal(torch.tensor([2.0, 0.5], dtype=torch.float64))
        assert block.weight.dtype == torch.float64
        assert block.edata["kind"].tolist() == [8, 7]
    assert graph.weight.dtype == torch.float32


def test_a_loader_takes_the_sampler_in_place_of_fanouts():
    graph, seeds = skewed_graph(), torch.arange(100)
    loader = gnnpipe.NodeLoader(graph, seeds, gnnpipe.NeighborSampler(graph, [2, 3]), batch_size=40, shuffle=False)
    for batch, expected in zip(loader, seeds.split(40), strict=True):
        check_blocks(batch.blocks, expected, [2, 3], graph.edge_index, NUM_NODES)


def test_the_sampler_refuses_bad_input_when_it_is_made():
    path = csr([0, 1, 1], [1], (2, 2))
    with pytest.raises(IndexError, match="is 5"):
        gnnpipe.NeighborSampler(csr([0, 1, 1], [5], (2, 2)), [1])
    with pytest.raises(ValueError, match=r"prob\[0\] is nan"):
        gnnpipe.NeighborSampler(path, [1], prob=[math.nan])
    with pytest.raises(ValueError, match=r"fanouts\[0\]"):
        gnnpipe.NeighborSampler(path, [-2])
    with pytest.raises(TypeError, match="edge_dir is fixed"):
        gnnpipe.NeighborSampler(path, [1], edge_dir="out").sample([0], edge_dir="in")


# Exported programs


@needs_export
@pytest.mark.real_device
@pytest.mark.parametrize(
    ("fanouts", "options"),
    [([30, 0, 3], {}), ([-1, 2], {"replace": True, "edge_dir": "out"}), ([-1, 3], {"prob": True})],
    ids=str,
)
def test_an_exported_sampler_takes_any_number_of_seeds_from_any_thread(device, fanouts, options):
    graph = skewed_graph(device, weighted=bool(options))
    prob = sparse_prob(graph) if "prob" in options else None
    sampler = export(gnnpipe.NeighborSampler(graph, fanouts, **options | {"prob": prob}), device).module()
    edge_index = graph.edge_index.flip(0) if "edge_dir" in options else graph.edge_index
    allowed = None if prob is None else prob > 0
    batches = [torch.randint(NUM_NODES, (count,), device=device) for count in [0, 1, 2, 5000, *range(50, 500, 50)]]
    for seeds, dicts in zip(batches, in_threads(sampler, batches), strict=True):
        blocks = as_blocks(dicts)
        check_blocks(blocks, seeds, fanouts, edge_index, NUM_NODES, allowed, "replace" in options)
        for fields, block in zip(dicts, blocks, strict=True):
            assert list(fields) == list(BlockTuple._fields[1:])
            torch.testing.assert_close(dict(fields), {field: getattr(block, field, None) for field in fields})
            assert block.weight.equal(graph.weight[block.edge_ids])
    for seed in (NUM_NODES, -1, -NUM_NODES, 2**32):
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            sampler(torch.tensor([0, seed], device=device))
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(sampler(batches[3])[-1]["edge_ids"])
    assert results[0].equal(results[1])
    assert not results[0].equal(results[2])


def successive_draws(weights, k):
    """The chance of each set, when edges are drawn one after another in proportion to their weights."""
    chances = {}
    for order in itertools.permutations([i for i, weight in enumerate(weights) if weight > 0], k):
        chance = math.prod(
            weights[i] / (sum(weights) - sum(weights[j] for j in order[:n])) for n, i in enumerate(order)
        )
        chances[tuple(sorted(order))] = chances.get(tuple(sorted(order)), 0) + chance
    return chances


def independent_draws(weights, k):
    chances = {}
    for order in itertools.product([i for i, weight in enumerate(weights) if weight > 0], repeat=k):
        chance = math.prod(weights[i] / sum(weights) for i in order)
        chances[tuple(sorted(order))] = chances.get(tuple(sorted(order)), 0) + chance
    return chances


@needs_export
@pytest.mark.parametrize(
    ("degree", "k", "replace", "weights", "chances"),
    [
        (5, 3, False, None, evenly(itertools.combinations(range(5), 3))),
        (27, 25, False, None, evenly(itertools.combinations(range(27), 25))),
        (3, 2, True, None, independent_draws([1, 1, 1], 2)),
        (5, 2, False, [1, 0, 2, 3, 6], successive_draws([1, 0, 2, 3, 6], 2)),
        (5, 2, True, [0, 1, 2, 5, 0], independent_draws([0, 1, 2, 5, 0], 2)),
    ],
    ids=["few", "many", "replace", "prob", "prob and replace"],
)
def test_an_exported_sampler_draws_each_set_as_often_as_it_should(degree, k, replace, weights, chances):
    """Nodes 0 and 1 have the same neighbours, under weights of very different scales."""
    src, dst = torch.arange(2, degree + 2).repeat(2), torch.arange(2).repeat_interleave(degree)
    prob = weights and torch.tensor([w * scale for scale in (1e300, 1e-300) for w in weights], dtype=torch.float64)
    sampler = export(gnnpipe.NeighborSampler(gnnpipe.Graph.from_edges(src, dst), [k], replace, prob)).module()
    drawn = sampler(torch.arange(2).repeat(6000))[0]["edge_ids"].view(-1, 2, k).sort().values
    for node in range(2):
        assert fits(map(tuple, (drawn[:, node] - node * degree).tolist()), chances)


@needs_export
def test_saved_programs_run_without_gnnpipe(tmp_path):
    graph = skewed_graph(weighted=True)
    model, batches = Model(graph, [-1, -1]), [torch.randint(NUM_NODES, (count,)) for count in (0, 1, 200)]
    torch.export.save(export(model), tmp_path / "model.pt2")
    torch.export.save(export(gnnpipe.NeighborSampler(graph, [2])), tmp_path / "sampler.pt2")
    torch.save(batches, tmp_path / "seeds.pt")
    code = """
model, sampler = (torch.export.load(name).module() for name in ("model.pt2", "sampler.pt2"))
torch.save([(model(seeds), sampler(seeds)) for seeds in torch.load("seeds.pt")], "out.pt")
for seed in (-1, 10**6):
    try:
        model(torch.tensor([0, seed]))
    except (IndexError, RuntimeError):
        continue
    sys.exit(f"took seed {seed}")
"""
    run_without_gnnpipe(code, tmp_path)
    for seeds, (out, dicts) in zip(batches, torch.load(tmp_path / "out.pt"), strict=True):
        torch.testing.assert_close(out, model(seeds), rtol=1e-4, atol=1e-4)
        check_blocks(as_blocks(dicts), seeds, [2], graph.edge_index, NUM_NODES)


@needs_export
@pytest.mark.parametrize("size", [(0, 0), (3, 3)])
def test_a_graph_without_edges_is_exported(size):
    sampler = export(gnnpipe.NeighborSampler(csr([0] * (size[0] + 1), [], size), [2], replace=True)).module()
    block = SimpleNamespace(**sampler(torch.arange(size[0]))[0])
    assert (block.num_src, block.num_edges, block.indptr.tolist()) == (size[0], 0, [0] * (size[0] + 1))


@needs_export
def test_a_pruned_program_sorts_no_rows_that_its_model_does_not_read():
    graph, seeds = skewed_graph(), torch.arange(50)
    model = Model(graph, [-1, -1])
    program, file = export(model), io.BytesIO()
    program.graph.eliminate_dead_code()
    torch.export.save(program, file)
    program = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert "sort" not in program.code
    assert "sort" in export(model.sampler).module().code
    torch.testing.assert_close(program(seeds), model(seeds), rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is deprecated")
def test_the_example_serves_what_it_trained(capsys):
    example.main([])
    before, saved, after = capsys.readouterr().out.splitlines()
    assert saved.startswith("saved")
    assert min(float(line.split()[-1]) for line in (before, after)) > 0.8


# torch.compile


@pytest.mark.real_device
@pytest.mark.parametrize("weighted", [False, True])
def test_a_compiled_model_takes_blocks_without_recompiling(device, weighted):
    graph, model, x = skewed_graph(device, weighted), Layers().to(device), torch.randn(NUM_NODES, 3, device=device)
    programs = []

    def record(program, inputs):
        programs.append(program)
        return program

    torch.compiler.reset()
    compiled = torch.compile(model, backend=record, dynamic=True, fullgraph=True)
    for count in (64, 64, 17, 200, 2, 64):
        blocks = gnnpipe.sample_blocks(graph, torch.randint(NUM_NODES, (count,), device=device), [4, 5])
        outputs = [module(blocks, x[blocks[0].src_nodes]) for module in (model, compiled)]
        results = [(out, torch.autograd.grad(out.square().sum(), list(model.parameters()))) for out in outputs]
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert len(programs) == 1


@needs_export
def test_attention_over_edges_is_exported():
    class Attention(Model):
        def forward(self, seeds):
            (block,) = self.sampler(seeds)
            messages = self.x[block.src_nodes][block.edge_index[0]]
            return gnnpipe.aggregate_edges(block, messages * gnnpipe.edge_softmax(block, messages))

    model = Attention(skewed_graph(), [-1])
    served = export(model).module()
    for count in (0, 1, 200):
        torch.testing.assert_close(served(torch.arange(count)), model(torch.arange(count)))
