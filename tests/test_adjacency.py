"""`adj` is an ordinary tensor, and a write to a graph takes effect or raises."""

import pickle
import warnings

import pytest
import torch

import gnnpipe
from gnnpipe import Graph, HeteroGraph, aggregate
from gnnpipe.tensors.writes import write_count
from gnnpipe.transforms import merge_parallel_edges

BUYS = ("user", "buys", "item")
SRC, DST = [3, 0, 1, 2, 0, 2], [0, 1, 0, 0, 2, 1]


def plain(weight):
    return Graph.from_edges(SRC, DST, weight=weight)


def typed(weight):
    return HeteroGraph.from_edges({BUYS: (SRC, DST)}, weight=None if weight is None else {BUYS: weight})


KINDS = {
    "graph": plain,
    "graph in order": lambda weight: Graph.from_edges([1, 2, 3, 0, 2, 0], [0, 0, 0, 1, 1, 2], weight=weight),
    "batch": lambda weight: gnnpipe.batch([plain(weight), plain(weight)]),
    "gathered batch": lambda weight: gnnpipe.batch([plain(weight)])[[0, 0]],
    "block": lambda weight: gnnpipe.sample_blocks(plain(weight), [1, 0], [-1])[0],
    "relation": lambda weight: typed(weight)[BUYS],
    "relation of a batch": lambda weight: gnnpipe.batch([typed(weight), typed(weight)])[BUYS],
    "relation of a block": lambda weight: gnnpipe.sample_blocks(typed(weight), {"item": [1, 0]}, [-1])[0][BUYS],
}
WEIGHTS = {
    "unweighted": lambda: None,
    "weighted": lambda: torch.arange(1.0, 7),
    "strided": lambda: torch.arange(1.0, 13)[::2],
    "expanded": lambda: torch.tensor([2.0]).expand(6),
    "trained": lambda: torch.arange(1.0, 7).requires_grad_(),
}


def numbers(*shape):
    return torch.arange(float(torch.Size(shape).numel())).view(shape).cos()


UNARY = """abs asinh atan ceil clone conj_physical deg2rad detach erf expm1 floor frac isinf isnan isneginf isposinf
log1p neg positive rad2deg relu round sgn sign signbit sin sinh sqrt tan tanh trunc t sum double to_dense to_sparse
to_sparse_csc values crow_indices col_indices"""
OPERATIONS = {name: lambda a, x, name=name: getattr(a, name)() for name in UNARY.split()} | {
    "@": lambda a, x: a @ x,
    "@ a vector": lambda a, x: a @ x[:, 0].contiguous(),
    "dense @": lambda a, x: numbers(2, a.shape[0]) @ a,
    "transposed @": lambda a, x: a.t() @ numbers(a.shape[0], 2),
    "@ sparse": lambda a, x: a @ x.detach().to_sparse_csr(),
    "addmm": lambda a, x: torch.addmm(numbers(a.shape[0], 2), a, x, beta=2),
    "addmv": lambda a, x: torch.addmv(numbers(a.shape[0]), a, x[:, 0].contiguous()),
    "sparse.mm": lambda a, x: torch.sparse.mm(a, x),
    "sparse.addmm": lambda a, x: torch.sparse.addmm(numbers(a.shape[0], 2), a, x),
    **{how: lambda a, x, how=how: torch.sparse.mm(a, x, how) for how in ("mean", "amax", "amin")},
    "sampled_addmm": lambda a, x: torch.sparse.sampled_addmm(a, numbers(a.shape[0], 2), x.t()),
    "sparse_mask": lambda a, x: numbers(*a.shape).sparse_mask(a),
    **{f"sum over {dim}": lambda a, x, dim=dim: a.sum(dim, keepdim=True) for dim in (0, 1, (0, 1))},
    "+ itself": lambda a, x: a + a,
    "dense +": lambda a, x: numbers(*a.shape) + a,
    "* itself": lambda a, x: a * a,
    "* dense": lambda a, x: a * numbers(*a.shape),
    "* a number": lambda a, x: a * 3,
    "select": lambda a, x: a[0],
    "to blocks": lambda a, x: a.to_sparse_bsr((1, 1)),
    "zeros_like": lambda a, x: torch.zeros_like(a),
    "softmax": lambda a, x: torch.sparse.softmax(a.to_sparse(), 1),
}


def by_hand(edges):
    src, dst = edges.edge_index
    order = (dst * edges.num_src + src).argsort()
    indptr = torch.searchsorted(dst[order], torch.arange(edges.num_dst + 1))
    size = edges.num_dst, edges.num_src
    return torch.sparse_csr_tensor(indptr, src[order], edges.weight[order], size, check_invariants=True)


def outcome(operation, adj, weight):
    """The result and the gradients, for as far as torch offers them."""
    x, found = numbers(adj.shape[1], 2).requires_grad_(), []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = operation(adj, x).to_dense()
            found.append(result.detach().double())
            inputs = [x, weight] if weight is not None and weight.requires_grad else [x]
            found += torch.autograd.grad(result, inputs, numbers(*result.shape).to(result), allow_unused=True)
    except RuntimeError:
        pass
    return found


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("kind", KINDS)
def test_adj_behaves_as_a_tensor_built_by_hand(kind, weights):
    weight, offered = WEIGHTS[weights](), 0
    for name, operation in OPERATIONS.items():
        expected = outcome(operation, by_hand(KINDS[kind](weight)), weight)
        found = outcome(operation, KINDS[kind](weight).adj, weight)
        torch.testing.assert_close(found[: len(expected)], expected, msg=lambda text, name=name: f"{name}: {text}")
        offered += bool(expected)
    assert offered > 55


@pytest.mark.parametrize(
    "use",
    [
        lambda adj, x: adj @ x + torch.sparse.mm(adj, x),
        lambda adj, x: torch.sparse.mm(adj, x) + torch.mm(adj, x),
        lambda adj, x: adj.to_dense() @ x + torch.sparse.addmm(x * 0, adj, x),
        lambda adj, x: adj @ x + aggregate(adj, x),
    ],
)
def test_parallel_edges_each_get_their_own_gradient(use):
    weight = torch.ones(2, requires_grad=True)
    result = use(Graph.from_edges([0, 0], [1, 1], weight=weight).adj, torch.ones(2, 1))
    assert type(result) is torch.Tensor
    assert torch.autograd.grad(result.sum(), weight)[0].tolist() == [2, 2]


def zero_by_weight(edges):
    edges.weight[(edges.edge_index == torch.tensor([[edges.adj.col_indices()[0]], [0]])).all(0)] = 0


def zero_by_adj(edges):
    edges.adj.values()[0] = 0


def zero_by_an_earlier_adj(edges):
    earlier = edges.adj
    assert edges.adj.values().equal(earlier.values())
    earlier.values()[0] = 0


def zero_by_assignment(edges):
    edges.weight = edges.weight * (edges.edge_index != torch.tensor([[edges.adj.col_indices()[0]], [0]])).any(0)


def zero_in_inference_mode(edges):
    with torch.inference_mode():
        zero_by_weight(edges)


WRITES = [zero_by_weight, zero_by_adj, zero_by_an_earlier_adj, zero_by_assignment, zero_in_inference_mode]
READS = {
    "adj": lambda edges: edges.adj.to_dense(),
    "weight": lambda edges: by_hand(edges).to_dense(),
    "aggregate": lambda edges: aggregate(edges, torch.eye(edges.num_src)),
    "pickle": lambda edges: pickle.loads(pickle.dumps(edges)).adj.to_dense(),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("weights", ["unweighted", "weighted"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_write_to_the_weights_takes_effect(kind, weights, write):
    for read in READS.values():
        edges = KINDS[kind](WEIGHTS[weights]())
        expected = by_hand(edges)
        expected.values()[0] = 0
        write(edges)
        assert read(edges).equal(expected.to_dense())


@pytest.mark.parametrize("write", WRITES)
def test_sampling_batching_and_saving_see_a_write(write, tmp_path):
    def through_a_folder(g):
        gnnpipe.save(g, tmp_path / "g")
        return gnnpipe.load(tmp_path / "g")

    for use in (through_a_folder, lambda g: gnnpipe.batch([g]), lambda g: gnnpipe.sample_blocks(g, range(4), [-1])[0]):
        g = plain(None)
        use(g)
        write(g)
        assert use(g).adj.values().tolist() == [0, 1, 1, 1, 1, 1]


def test_reading_leaves_a_graph_unweighted():
    g = Graph.from_edges([1, 0, 1], [0, 1, 0])
    assert (g.weight.tolist(), g.adj.values().tolist(), g.edge_weight) == ([1, 1, 1], [1, 1, 1], None)
    assert merge_parallel_edges(g).edge_weight is None
    g.weight *= 2
    assert merge_parallel_edges(g).weight.tolist() == [4, 2]
    g.weight = None
    assert (g.edge_weight, g.adj.values().tolist()) == (None, [1, 1, 1])
    with pytest.raises(ValueError, match="one number per edge"):
        g.weight = [1.0]


def test_the_ones_can_be_trained():
    g = plain(None)
    g.weight.requires_grad_()
    aggregate(g, torch.arange(4.0)).sum().backward()
    assert g.weight.grad.tolist() == SRC


@pytest.mark.parametrize("kind", KINDS)
def test_a_write_to_the_edges_raises_and_is_dropped(kind):
    edges = KINDS[kind](None)
    expected = edges.edge_index.clone()
    for name in ("edge_index", "adj", "num_edges"):
        with pytest.raises(AttributeError):
            setattr(edges, name, getattr(edges, name))
    with pytest.raises(AttributeError, match="edge_index cannot be set"):
        edges.edge_index += 1
    for read in (*READS.values(), lambda edges: edges.edge_index):
        edges.edge_index[0][0] = 99
        with pytest.raises(ValueError, match=r"edge_index of this \w+ was written to"):
            read(edges)
        assert edges.edge_index.equal(expected)


@pytest.mark.parametrize("weights", ["unweighted", "weighted"])
@pytest.mark.parametrize("kind", KINDS)
def test_changing_the_entries_of_adj_raises_and_spares_the_graph(kind, weights):
    edges = KINDS[kind](WEIGHTS[weights]())
    expected = edges.adj.to_dense()
    full = torch.ones(expected.shape).to_sparse_csr()
    for write in (torch.Tensor.zero_, lambda adj: adj.add_(full), lambda adj: adj.col_indices().fill_(99)):
        write(edges.adj)
        with pytest.raises(ValueError, match="adj of this"):
            aggregate(edges, torch.eye(edges.num_src))
        assert edges.adj.to_dense().equal(expected)


def test_an_adj_of_trained_weights_is_a_result_of_its_own():
    weight = torch.ones(6, requires_grad=True)
    g = KINDS["graph in order"](weight)
    g.adj.mul_(2).zero_()
    assert (weight.tolist(), g.adj.col_indices().tolist()) == ([1] * 6, [1, 2, 3, 0, 2, 0])


def test_the_dicts_of_a_typed_graph_refuse_writes():
    hg = typed(None)
    layer = gnnpipe.sample_blocks(hg, {"item": [0]}, [-1])[0]
    for table in (hg.num_nodes, hg.num_edges, hg.relations, hg.ndata, layer.relations, layer.num_src):
        with pytest.raises(TypeError, match=r"cannot be changed|does not support"):
            table["user"] = 5
    assert type(pickle.loads(pickle.dumps(hg.num_nodes))) is dict


@pytest.mark.parametrize("dtype", [torch.int64, torch.float32])
def test_torch_counts_writes(dtype):
    """torch does not promise this, and `write_count` rests on it."""
    dense, sparse = torch.ones(4, dtype=dtype), torch.ones(2, 2, dtype=dtype).to_sparse_csr()
    for tensor, values in ((dense, lambda: dense), (sparse, sparse.values)):
        for write in (lambda t: t[1:].zero_(), lambda t: t.detach().add_(1), lambda t: torch.neg(t, out=t)):
            before = write_count(tensor)
            write(values().clone())
            assert write_count(tensor) == before
            with torch.inference_mode():
                write(values())
            assert write_count(tensor) > before


@pytest.mark.parametrize("view", [torch.Tensor.numpy, lambda weight: weight.data])
def test_an_uncounted_write_to_the_ones_takes_effect(view):
    g = gnnpipe.Graph.from_edges([1, 0], [1, 0])
    assert g.adj.values().tolist() == [1, 1]
    view(g.weight)[0] = 7
    assert gnnpipe.sample_blocks(g, [1], [-1])[0].weight.tolist() == [7]
    assert g.adj.values().tolist() == [1, 7]
