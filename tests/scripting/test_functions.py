import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import Tensor, nn

import gnnpipe
import gnnpipe.scripting
from gnnpipe.scripting.tuples import BatchTuple, BlockTuple
from tests.graphs import csr, graphs
from tests.sampling_reference import check_blocks
from tests.scripting.exporting import NUM_NODES, Model, in_threads, run_without_gnnpipe, skewed_graph, sparse_prob

pytestmark = [
    pytest.mark.real_device,
    pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no torch.jit.script"),
    pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is deprecated"),
]


def parts(adj):
    return adj.shape, adj.crow_indices(), adj.col_indices(), adj.values()


def assert_same_fields(scripted, plain, fields):
    assert scripted._fields == fields
    for field in fields:
        ours, theirs = getattr(scripted, field), getattr(plain, field, None)
        if field == "adj":
            ours, theirs = parts(ours), parts(theirs)
        elif field == "indptr":
            theirs = plain.adj.crow_indices()
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, msg=lambda text, field=field: f"{field}: {text}")


def assert_same_draw(scripted, plain, *arguments, seed=0):
    torch.manual_seed(seed)
    expected = plain(*arguments)
    torch.manual_seed(seed)
    for ours, theirs in zip(scripted(*arguments), expected, strict=True):
        assert_same_fields(ours, theirs, BlockTuple._fields)


def reloaded(module):
    file = io.BytesIO()
    torch.jit.save(module, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("weighted", [False, True])
def test_sample_blocks_draws_what_the_plain_call_does_as_shapes_and_options_change(device, weighted):
    """The executor optimises for what it saw in the first calls, so each later call differs from those."""
    scripted = torch.jit.script(gnnpipe.sample_blocks)
    graph = skewed_graph(device, weighted)
    narrow = graph.adj
    size, *arrays, values = parts(narrow)
    wide = torch.sparse_csc_tensor(*(array.long() for array in arrays), values, size, check_invariants=False)
    prob, excluded = sparse_prob(graph), torch.randint(graph.num_edges, (4000,), device=device)
    exclusions = [None, excluded, None, prob > 1, excluded[:0]]
    for call in range(60):
        seeds = torch.randint(NUM_NODES, ([40, 0, 1, 9000, 7, 300, 2][call % 7],), device=device)
        fanouts = [[5, 10], [-1, 0, 3], [40], [2, -1]][call // 2 % 4]
        options = call % 3 == 1, prob if call % 11 < 4 else None, exclusions[call % 5], "out" if call % 13 < 4 else "in"
        assert_same_draw(scripted, gnnpipe.sample_blocks, (narrow, wide)[call % 2], seeds, fanouts, *options, seed=call)


def test_sample_blocks_takes_a_generator_a_mask_and_narrow_seeds():
    scripted, adj = torch.jit.script(gnnpipe.sample_blocks), skewed_graph().adj
    for seeds in (torch.rand(NUM_NODES) < 0.1, torch.arange(50, dtype=torch.int32), torch.tensor([])):
        ours, theirs = (
            call(adj, seeds, [3], generator=torch.Generator().manual_seed(5))[0]
            for call in (scripted, gnnpipe.sample_blocks)
        )
        assert_same_fields(ours, theirs, BlockTuple._fields)


@given(st.lists(st.tuples(graphs(), st.booleans()), min_size=1, max_size=4))
def test_batch_equals_the_plain_call(members):
    tensors = [graph.adj.t() if as_csc else graph.adj for graph, as_csc in members]
    assert_same_fields(torch.jit.script(gnnpipe.batch)(tensors), gnnpipe.batch(tensors), BatchTuple._fields)


def test_batch_sorts_rows_and_keeps_the_order_of_edges():
    tensors = [csr([0, 2, 3], [1, 0, 1], (2, 2), dtype=torch.int32), csr([0, 0, 3, 3], [2, 0, 1], (3, 3))]
    packed, plain, x = torch.jit.script(gnnpipe.batch)(tensors), gnnpipe.batch(tensors), torch.randn(5, 2)
    assert_same_fields(packed, plain, BatchTuple._fields)
    torch.testing.assert_close(torch.jit.script(gnnpipe.aggregate)(packed, x), plain @ x)
    torch.testing.assert_close(gnnpipe.aggregate(packed, x), plain @ x)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("weighted", [False, True])
def test_aggregate_takes_tensors_and_both_tuples(device, weighted, reduce):
    sample, batch, aggregate = map(torch.jit.script, (gnnpipe.sample_blocks, gnnpipe.batch, gnnpipe.aggregate))
    adj = skewed_graph(device, weighted).adj
    block = sample(adj, torch.arange(50, device=device), [4])[0]
    for edges, tensor in [(adj, adj), (adj.t(), adj), (block, block.adj), (batch([adj]), adj)]:
        x = torch.randn(tensor.shape[1], 2, 3, device=device)
        expected = gnnpipe.aggregate(tensor, x, reduce)
        torch.testing.assert_close(aggregate(edges, x, reduce), expected)
        torch.testing.assert_close(gnnpipe.aggregate(edges, x, reduce), expected)
        assert weighted or tensor.values().stride() == (1,)
        for heads in [(), (1,), (2,), (2, 3)]:
            weight = torch.randn(len(tensor.values()), *heads, device=device, requires_grad=True)
            outputs = aggregate(edges, x, reduce, weight), gnnpipe.aggregate(tensor, x, reduce, weight)
            results = [(out, torch.autograd.grad(out.sum(), weight)) for out in outputs]
            torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


class CallsAllThree(nn.Module):
    def forward(self, graphs: list[Tensor], seeds: Tensor, x: Tensor) -> Tensor:
        packed = gnnpipe.batch(graphs)
        block = gnnpipe.sample_blocks(packed.adj, seeds, [3], edge_dir="out")[0]
        h = gnnpipe.aggregate(packed, x, reduce="max")[block.src_nodes]
        return gnnpipe.aggregate(block, h, "mean") + gnnpipe.aggregate(block.adj, h) + block.adj @ h


def test_a_users_module_calls_all_three_also_after_saving():
    module = CallsAllThree()
    scripted, adj = reloaded(torch.jit.script(module)), skewed_graph(weighted=True).adj
    for call in range(4):
        inputs = [adj] * (call + 1), torch.arange(9 * call), torch.randn((call + 1) * NUM_NODES, 2)
        torch.manual_seed(call)
        expected = module(*inputs)
        torch.manual_seed(call)
        torch.testing.assert_close(scripted(*inputs), expected)


PATH = csr([0, 1, 2, 2], [1, 2], (3, 3))
ONE = torch.tensor([0])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("sample_blocks", (PATH, torch.tensor([9]), [1]), "seeds holds 9"),
        ("sample_blocks", (PATH, torch.tensor([-1]), [0]), "seeds holds -1"),
        ("sample_blocks", (PATH, torch.tensor([0.5]), [1]), "seeds must hold integers"),
        ("sample_blocks", (PATH, torch.tensor([[0]]), [1]), "seeds must be a one-dimensional"),
        ("sample_blocks", (PATH, torch.tensor([True]), [1]), "seeds is a mask of length 1"),
        ("sample_blocks", (PATH, ONE, []), "fanouts is empty"),
        ("sample_blocks", (PATH, ONE, [1, -2]), r"fanouts\[1\] must be at least -1"),
        ("sample_blocks", (PATH, ONE, [2**40], True), "past the limit"),
        ("sample_blocks", (PATH, ONE, [1], False, torch.ones(3)), r"prob has shape \[3\]"),
        ("sample_blocks", (PATH, ONE, [1], False, -torch.ones(2)), "prob must be finite"),
        ("sample_blocks", (PATH, ONE, [1], False, None, torch.tensor([2])), "exclude holds 2"),
        ("sample_blocks", (PATH, ONE, [1], False, None, None, "up"), "not 'up'"),
        ("sample_blocks", (torch.eye(3), ONE, [1]), "must be a sparse CSR or CSC"),
        ("sample_blocks", (csr([0, 1], [1], (1, 2)), ONE, [1]), "must be square"),
        ("sample_blocks", (csr([0, 1], [7], (1, 1)), ONE, [1]), "indices holds 7"),
        ("sample_blocks", (csr([0, 5], [0], (1, 1)), ONE, [1], False, None, None, "out"), "broken pointers"),
        ("batch", ([],), "graphs is empty"),
        ("batch", ([PATH, csr([0, 1], [1], (1, 1)), PATH],), r"graphs\[1\]'s indices holds 1"),
        ("batch", ([PATH, csr([1, 0, 0, 2], [0, 0], (3, 3))],), r"graphs\[1\] has broken pointers"),
        ("batch", ([PATH, PATH.double()],), r"graphs\[1\].weight has another dtype"),
        ("aggregate", (PATH, torch.ones(4)), "one row for each of 3"),
        ("aggregate", (PATH, torch.arange(3)), "x must hold floating-point"),
        ("aggregate", (PATH, torch.ones(3), "sum", torch.ones(3)), "one row for each of 2 edges"),
        ("aggregate", (PATH, torch.ones(3, 4), "sum", torch.ones(2, 2)), "must be the first dimensions"),
        ("aggregate", (PATH, torch.ones(3), "min"), "not 'min'"),
        ("aggregate", (csr([0, 1], [-1], (1, 1)), torch.ones(1)), "indices holds -1"),
        ("aggregate", ((ONE, ONE), torch.ones(3)), "graph must be a sparse"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(name, arguments, message):
    with pytest.raises(torch.jit.Error) as raised:
        torch.jit.script(getattr(gnnpipe, name))(*arguments)
    # The lines before the last quote the source, which holds the messages too.
    with pytest.raises(ValueError, match=message):
        raise ValueError(str(raised.value).strip().splitlines()[-1])


@pytest.mark.parametrize("options", [{}, {"replace": True, "edge_dir": "out"}, {"prob": True}], ids=str)
def test_a_saved_sampler_draws_what_the_plain_call_does(device, options):
    graph = skewed_graph(device, weighted=bool(options))
    if "prob" in options:
        options = {"prob": sparse_prob(graph)}
    scripted = reloaded(torch.jit.script(gnnpipe.NeighborSampler(graph, [30, 4], **options)))
    for call, count in enumerate([50, 50, 50, 0, 1, 5000, 3]):
        seeds = torch.randint(NUM_NODES, (count,), device=device)
        assert_same_draw(scripted, lambda s: gnnpipe.sample_blocks(graph, s, [30, 4], **options), seeds, seed=call)
    for seed in (NUM_NODES, -1):
        with pytest.raises(torch.jit.Error, match=f"seeds holds {seed}"):
            scripted(torch.tensor([0, seed], device=device))


def test_a_scripted_model_has_the_same_outputs_and_gradients(device):
    graph = skewed_graph(device, weighted=True)
    graph.weight.requires_grad_()
    model = Model(graph, [4, 3])
    scripted = torch.jit.script(model)
    for call, count in enumerate([20, 20, 20, 1, 700, 0, 33]):
        results = []
        for module in (model, scripted):
            torch.manual_seed(call)
            out = module(torch.randint(NUM_NODES, (count,), device=device))
            results.append((out, torch.autograd.grad(out.square().sum(), [graph.weight, *model.parameters()])))
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_threads_share_a_scripted_sampler():
    graph = skewed_graph()
    scripted = torch.jit.script(gnnpipe.NeighborSampler(graph, [3, 5]))
    batches = [torch.randint(NUM_NODES, (40 * i,)) for i in range(24)]
    for seeds, blocks in zip(batches, in_threads(scripted, batches), strict=True):
        check_blocks(blocks, seeds, [3, 5], graph.edge_index, NUM_NODES)


def test_a_saved_model_runs_without_gnnpipe(tmp_path):
    model, seeds = Model(skewed_graph(weighted=True), [4, 3]), torch.arange(100)
    torch.jit.save(torch.jit.script(model), tmp_path / "model.pt")
    code = "model = torch.jit.load('model.pt'); torch.manual_seed(3); torch.save(model(torch.arange(100)), 'out.pt')"
    run_without_gnnpipe(code, tmp_path)
    torch.manual_seed(3)
    torch.testing.assert_close(model(seeds), torch.load(tmp_path / "out.pt", weights_only=True))
