import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe import Graph, HeteroGraph, aggregate, aggregate_edges, batch, edge_softmax, sample_blocks
from tests.graphs import csr, edge_lists
from tests.test_aggregation import REDUCTIONS, reference

SHAPES = st.sampled_from([(), (1,), (3,), (2, 2), (0,)])


def softmax_by_hand(dst, scores):
    shares = scores * 0
    for node in dst.unique():
        shares[dst == node] = scores[dst == node].softmax(0)
    return shares


def assert_close_with_gradients(result, expected, inputs):
    torch.testing.assert_close(result, expected)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, grad) for y in (result, expected)))


@pytest.mark.parametrize("reduce", REDUCTIONS)
@given(edge_lists(), SHAPES)
def test_aggregate_edges(device, reduce, edges, shape):
    num_nodes, src, dst = edges
    g = Graph.from_edges(src, dst, num_nodes, torch.randn(len(src))).to(device)
    messages = torch.randn(len(src), *shape, device=device, requires_grad=True)
    expected = reference(num_nodes, range(len(src)), dst, torch.ones(len(src), device=device), messages, reduce)
    assert_close_with_gradients(aggregate_edges(g, messages, reduce), expected, messages)


@given(edge_lists(), SHAPES, st.sampled_from([1, 1000]))
def test_edge_softmax(device, edges, shape, scale):
    num_nodes, src, dst = edges
    g = Graph.from_edges(src, dst, num_nodes).to(device)
    scores = (torch.randn(len(src), *shape, device=device) * scale).requires_grad_()
    assert_close_with_gradients(edge_softmax(g, scores), softmax_by_hand(g.edge_index[1], scores), scores)


def attend(g, scores, x):
    return aggregate(g, x, weight=edge_softmax(g, scores)) + aggregate_edges(g, scores, "mean").unsqueeze(2)


def attend_by_hand(g, scores, x):
    src, dst = g.edge_index
    into = torch.nn.functional.one_hot(dst, g.num_dst).T.to(x.dtype)
    mean = into @ scores / into.sum(1, keepdim=True).clamp_min(1)
    return torch.einsum("de,eh,ehf->dhf", into, softmax_by_hand(dst, scores), x[src]) + mean.unsqueeze(2)


def random_graph():
    return Graph.from_edges(*torch.randint(6, (2, 20)), num_nodes=7)


def typed():
    return HeteroGraph.from_edges({("user", "buys", "item"): ([1, 0, 1, 3], [2, 0, 0, 2])})


KINDS = {
    "graph": random_graph,
    "batch": lambda: batch([random_graph(), random_graph()])[[1, 0]],
    "block": lambda: sample_blocks(random_graph(), [3, 1, 6], [2])[0],
    "relation": lambda: typed()["buys"],
    "typed block": lambda: sample_blocks(typed(), {"item": [2, 0]}, [-1])[0]["buys"],
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("compiled", [False, True])
def test_attention_on_every_kind_of_graph(kind, compiled):
    g = KINDS[kind]()
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((g.num_edges, 2), (g.num_src, 2, 4))]
    torch.compiler.reset()
    run = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    assert_close_with_gradients(run(g, *inputs), attend_by_hand(g, *inputs), inputs)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiled_with_fixed_features_and_a_maximum():
    def run(g, scores, x):
        return aggregate(g, x, weight=scores) + aggregate_edges(g, scores, "max").unsqueeze(2)

    g, scores, x = random_graph(), torch.randn(20, 2, requires_grad=True), torch.randn(7, 2, 4)
    compiled = torch.compile(run, fullgraph=True, backend="aot_eager")
    assert_close_with_gradients(compiled(g, scores, x), run(g, scores, x), scores)


def test_rows_pair_with_the_values_of_an_unsorted_tensor():
    adj, scores = csr([0, 2, 3], [2, 0, 1], (2, 3)), torch.tensor([3.0, 1.0, 5.0]).log()
    torch.testing.assert_close(edge_softmax(adj, scores), torch.tensor([0.75, 0.25, 1]))
    assert aggregate(adj, torch.tensor([1.0, 10, 100]), weight=torch.tensor([1, 2, 3])).tolist() == [102, 30]


def test_second_derivatives():
    g = Graph.from_edges([2, 0, 2, 1], [0, 1, 0, 0])
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((4, 2), (3, 2, 4))]
    assert torch.autograd.gradgradcheck(lambda *both: attend(g, *both), inputs)


def test_masked_scores_give_zeros_and_nan_stays_in_its_row():
    g = Graph.from_edges([0] * 6, [0, 0, 1, 1, 2, 2])
    scores = torch.tensor([-torch.inf, 4, -torch.inf, -torch.inf, torch.nan, 1], requires_grad=True)
    shares = edge_softmax(g, scores)
    torch.testing.assert_close(shares, torch.tensor([0, 1, 0, 0, torch.nan, torch.nan]), equal_nan=True)
    assert torch.autograd.grad(shares, scores, torch.arange(6.0))[0][:4].tolist() == [0] * 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_half_precision_and_autocast(dtype):
    hub = Graph.from_edges([0] * 4096, [0] * 4096)
    scores, x = (torch.full(shape, 64, dtype=dtype, requires_grad=True) for shape in ((4096, 2), (1, 2, 4)))
    with torch.autocast("cpu"):
        result = attend(hub, scores, x)
    assert (result.dtype, result.unique().tolist()) == (dtype, [128])
    assert torch.autograd.grad(result.sum(), x)[0].unique().tolist() == [1]


@pytest.mark.parametrize("call", [edge_softmax, aggregate_edges])
def test_bad_input(call):
    g = Graph.from_edges([0], [1])
    with pytest.raises(ValueError, match="each of 1 edges"):
        call(g, torch.ones(2))
    with pytest.raises(TypeError, match="floating-point"):
        call(g, torch.ones(1).long())
    with pytest.raises(TypeError, match="single relation"):
        call(typed(), torch.ones(4))
