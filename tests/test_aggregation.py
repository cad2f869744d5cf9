import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe import Block, Graph, aggregate, sample_blocks
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.reduction import reduce_rows
from tests.graphs import csr, edge_lists

REDUCTIONS = ["sum", "mean", "max"]


def reference(num_dst, src, dst, weight, x, reduce):
    rows = [x[:0] * weight.sum()]  # ties even an empty result to both inputs
    for node in range(num_dst):
        messages = [weight[i] * x[u] for i, u in enumerate(src) if dst[i] == node] or [x.new_zeros(x.shape[1:])]
        rows.append(getattr(torch.stack(messages), reduce.replace("max", "amax"))(0)[None])
    return torch.cat(rows)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@given(edge_lists(), st.sampled_from([(), (3,), (2, 2), (0,)]), st.booleans(), st.booleans())
def test_values_and_gradients(device, reduce, edges, shape, weighted, double):
    num_nodes, src, dst = edges
    options = {"device": device, "dtype": torch.float64 if double else torch.float32, "requires_grad": True}
    weight = (torch.randn if weighted else torch.ones)(len(src), **options)
    x = torch.randn(num_nodes, *shape, **options)
    g = Graph.from_edges(torch.tensor(src, device=device), dst, num_nodes, weight if weighted else None)
    expected = reference(num_nodes, src, dst, weight, x, reduce)
    inputs, grad = [x, weight] if weighted else [x], torch.randn_like(expected)
    wanted = torch.autograd.grad(expected, inputs, grad)
    parts = g.topology.indptr, g.topology.indices, g.topology.by_position(weight) if weighted else None
    for result in (aggregate(g, x, reduce), aggregate(g.adj, x, reduce), reduce_rows(*parts, x, reduce)):
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(torch.autograd.grad(result, inputs, grad), wanted)
    with torch.no_grad():
        torch.testing.assert_close(aggregate(g, x, reduce), expected)


@pytest.mark.parametrize(("reduce", "expected"), [("sum", [-21, 0]), ("mean", [-10.5, 0]), ("max", [-1, 0])])
def test_rectangular_inputs(reduce, expected):
    x = torch.tensor([-10.0, 5.0, -1.0])
    unsorted = csr([0, 2, 2], [2, 0], (2, 3))
    ids = torch.arange(3)
    block = Block(torch.tensor([0, 2, 2]), torch.tensor([0, 2]), ids, ids[:2], ids[:2], torch.tensor([2, 1]))
    for graph in (unsorted, unsorted.t(), block):
        assert aggregate(graph, x, reduce).tolist() == expected


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_second_derivatives(reduce):
    def run(x, weight):
        return aggregate(Graph.from_edges([2, 0, 2, 1], [0, 1, 0, 0], weight=weight), x, reduce)

    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 2), (4,))]
    assert torch.autograd.gradgradcheck(run, inputs)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("autocast", [False, True])
def test_any_float_dtype_with_any_weights(device, reduce, dtype, autocast):
    g = Graph.from_edges([1, 0, 1], [0, 0, 0], weight=torch.tensor([1.0, 2.0, 4.0], dtype=torch.float64)).to(device)
    x = torch.tensor([[2.0], [1.0]], dtype=dtype, device=device, requires_grad=True)
    with torch.autocast(device.type, enabled=autocast):
        result = aggregate(g, x, reduce)
    assert result.dtype == dtype
    assert result.tolist() == [[{"sum": 9, "mean": 3, "max": 4}[reduce]], [0]]
    if reduce == "sum":
        assert torch.autograd.grad(result.sum(), x)[0].tolist() == [[2], [5]]


def test_a_half_precision_mean_does_not_overflow():
    hub = Graph.from_edges([0] * 5000, [0] * 5000)
    assert aggregate(hub, torch.tensor([100.0], dtype=torch.float16), "mean").tolist() == [100]


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nan_and_infinity_reach_their_neighbours_only(reduce):
    x = torch.tensor([1, torch.nan, 2, -torch.inf])
    g = Graph.from_edges([0, 1, 2, 3, 0], [0, 0, 0, 1, 2])
    for result in (
        aggregate(g, x, reduce),
        reduce_rows(g.topology.indptr, g.topology.indices, None, x, reduce),
        aggregate(g, x.clone().requires_grad_(), reduce),
    ):
        torch.testing.assert_close(result, torch.tensor([torch.nan, -torch.inf, 1, 0]), equal_nan=True)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_weight_gradients_on_a_graph_too_large_to_be_dense(reduce):
    src = torch.arange(300_000)
    weight = torch.ones(len(src), requires_grad=True)
    aggregate(Graph.from_edges(src, src.flip(0), weight=weight), src.float(), reduce).sum().backward()
    assert weight.grad.equal(src.float())


@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse_csr, lambda matrix: matrix.t().to_sparse_csc()])
def test_gradients_reach_a_native_tensor(convert):
    adj = convert(torch.tensor([[1.0, 2.0], [0.0, 3.0]])).requires_grad_()
    (grad,) = torch.autograd.grad(aggregate(adj, torch.tensor([5.0, 7.0])), adj, torch.tensor([1.0, 2.0]))
    assert grad.values().tolist() == [5, 7, 14]


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_the_result_may_be_changed_in_place(reduce):
    x = torch.tensor([[1.0], [-1.0]], requires_grad=True)
    aggregate(Graph.from_edges([0, 1], [1, 0]), x, reduce).relu_().sum().backward()
    assert x.grad.tolist() == [[1], [0]]


class Kernel(torch.nn.Module):
    def __init__(self, reduce):
        super().__init__()
        self.reduce = reduce

    def forward(self, indptr, indices, weight, x):
        return reduce_rows(indptr, indices, weight, x, self.reduce)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_the_kernel_compiles_and_exports(reduce):
    adj, x = csr([0, 2, 2, 3], [0, 1, 1], (3, 2)), torch.randn(2, 4, requires_grad=True)
    parts, expected = (adj.crow_indices(), adj.col_indices(), adj.values().clone(), x), aggregate(adj, x, reduce)
    result = compiled(reduce_rows)(*parts, reduce)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (result, expected)))
    parts = tuple(part.detach() for part in parts)
    torch.testing.assert_close(torch.export.export(Kernel(reduce), parts).module()(*parts), expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"graph": csr([0, 1, 2], [0, 10**9], (2, 2))}, IndexError, "is 1000000000"),
        ({"graph": csr([0, 1, 2], [0, -1], (2, 2))}, IndexError, "is -1"),
        ({"graph": csr([0, 10**9, 2], [0, 1], (2, 2))}, ValueError, "broken pointers"),
        ({"graph": csr([0, 1, 2], [0, 1], (2, 2), torch.ones(2) * 1j)}, TypeError, "must be real"),
        ({"graph": torch.eye(2)}, TypeError, "graph must be a sparse"),
        ({"x": torch.ones(3)}, ValueError, "2 source nodes"),
        ({"x": torch.ones(())}, ValueError, "2 source nodes"),
        ({"x": torch.ones(2).long()}, TypeError, "floating-point"),
        ({"x": torch.ones(2, device="meta")}, ValueError, "x is on meta"),
        ({"reduce": "min"}, ValueError, "not 'min'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        aggregate(**{"graph": Graph.from_edges([0], [1]), "x": torch.ones(2), **arguments})


@pytest.mark.parametrize("reduce", REDUCTIONS)
@given(
    edge_lists(), st.sampled_from([((), (3,)), ((2,), (5,)), ((3,), ()), ((2, 2), (4,)), ((1,), (2,)), ((0,), (2,))])
)
def test_weights_per_head(device, reduce, edges, shapes):
    (num_nodes, src, dst), (heads, width) = edges, shapes
    options = {"device": device, "dtype": torch.float64, "requires_grad": True}
    weight, x = torch.randn(len(src), *heads, **options), torch.randn(num_nodes, *heads, *width, **options)
    g = Graph.from_edges(torch.tensor(src, device=device), dst, num_nodes, torch.full((len(src),), 9, device=device))
    expected = reference(num_nodes, src, dst, weight.view(*weight.shape, *[1] * len(width)), x, reduce)
    result, grad = aggregate(g, x, reduce, weight), torch.randn_like(expected)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, [x, weight], grad) for y in (result, expected)))


@pytest.mark.parametrize("width", [1, 4])
def test_second_derivatives_per_head(width):
    g = Graph.from_edges([2, 0, 2, 1], [0, 1, 0, 0])
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((3, 2, width), (4, 2))]
    assert torch.autograd.gradgradcheck(lambda x, weight: aggregate(g, x, weight=weight).mul_(2), inputs)


def test_weights_that_do_not_fit():
    g, x = Graph.from_edges([0], [1]), torch.ones(2, 6)
    with pytest.raises(ValueError, match=r"view x as \[num_src, heads, width\]"):
        aggregate(g, x, weight=torch.ones(1, 3))
    with pytest.raises(ValueError, match="each of 1 edges"):
        aggregate(g, x, weight=torch.ones(2))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_weight_gradients_through_a_block_that_is_not_sorted_yet(reduce):
    weight, x = torch.randn(200, requires_grad=True), torch.randn(20, 3, requires_grad=True)
    g = Graph.from_edges(*torch.randint(20, (2, 200)), 20, weight)
    (block,) = sample_blocks(g, torch.randperm(20)[:9], [6])
    result = aggregate(block, x[block.src_nodes], reduce)
    expected = reference(9, *block.edge_index, weight[block.edge_ids], x[block.src_nodes], reduce)
    grad = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, [x, weight], grad) for y in (result, expected)))
