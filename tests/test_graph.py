import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given

import gnnpipe
from gnnpipe import Graph
from tests.graphs import contents, csr, dense, edge_lists, graphs


@given(edge_lists())
def test_from_edges_keeps_the_list_and_sorts_the_rows(device, edges):
    num_nodes, src, dst = edges
    weight = torch.arange(1.0, len(src) + 1, device=device)
    g = Graph.from_edges(torch.tensor(src, device=device), dst, num_nodes, weight)
    assert g.edge_index.tolist() == [src, dst]
    assert g.edge_index.dtype == torch.int64
    entries = sorted(zip(dst, src, weight.tolist(), strict=True))
    assert g.adj.crow_indices().tolist() == [sum(v < row for v in dst) for row in range(num_nodes + 1)]
    assert g.adj.col_indices().tolist() == [u for _, u, _ in entries]
    assert g.adj.values().tolist() == [w for _, _, w in entries]


@given(edge_lists())
def test_find_and_count_edges(edges):
    num_nodes, src, dst = edges
    g = Graph.from_edges(src, dst, num_nodes)
    pairs = [(u, v) for u in range(num_nodes) for v in range(num_nodes)]
    found = [[i for i, edge in enumerate(zip(src, dst, strict=True)) if edge == pair] for pair in pairs]
    asked = [u for u, _ in pairs], [v for _, v in pairs]
    assert g.find_edges(*asked).tolist() == [i for ids in found for i in ids]
    assert g.count_edges(*asked).tolist() == [len(ids) for ids in found]


@given(graphs())
def test_reversed_topology_keeps_edge_ids(g):
    assert g.topology.reversed.edge_index().equal(g.edge_index.flip(0))
    ids = torch.arange(g.num_edges)
    assert g.topology.ids_at(g.topology.positions_of(ids)).equal(ids)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_csr_and_csc_are_one_graph_and_ids_are_positions_in_values(dtype):
    unsorted = csr([0, 2, 2, 3], [2, 1, 0], (3, 3), dtype=dtype)
    for adj in (unsorted, unsorted.t()):
        g = Graph(adj)
        assert g.edge_index.tolist() == [[2, 1, 0], [0, 0, 2]]
        assert g.weight.tolist() == [1, 2, 3]
        assert g.adj.layout == torch.sparse_csr
        assert (g.adj.col_indices().tolist(), g.adj.values().tolist()) == ([1, 2, 0], [2, 1, 3])
    assert unsorted.col_indices().tolist() == [2, 1, 0]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", ">i4"])
def test_every_integer_dtype(dtype):
    ids = np.array([127, 0, 5], dtype)
    g = Graph.from_edges(ids, ids[::-1])
    assert (g.num_nodes, g.edge_index.tolist()) == (128, [[127, 0, 5], [5, 0, 127]])
    assert g.find_edges(ids[:1], ids[2:]).tolist() == [0]


@pytest.mark.parametrize("dtype", ["int64", "Int32", "int64[pyarrow]", "category"])
def test_pandas_columns_go_by_position(dtype):
    frame = pd.DataFrame({"u": [2, 0], "v": [1, 2], "w": [0.5, 2.0]}, index=[7, 0]).astype({"u": dtype, "v": dtype})
    g = Graph.from_edges(frame.u, frame.v, weight=frame.w, edata={"both": frame[["w", "w"]]})
    assert (g.edge_index.tolist(), g.weight.tolist()) == ([[2, 0], [1, 2]], [0.5, 2.0])
    assert g.edata["both"].tolist() == [[0.5, 0.5], [2.0, 2.0]]


def test_node_count():
    assert Graph.from_edges([0], [1]).num_nodes == 2
    assert Graph.from_edges([0], [1], ndata={"x": torch.ones(4)}).num_nodes == 4
    assert Graph.from_edges([], []).num_nodes == 0


def test_a_later_change_to_the_edge_list_does_not_reach_the_graph():
    src, dst = torch.tensor([[0, 1], [0, 1]], dtype=torch.int32)
    g = Graph.from_edges(src, dst)
    src.fill_(9)
    assert g.edge_index.tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"src": [0, -1]}, IndexError, r"src\[1\] is -1"),
        ({"dst": [9, 0], "num_nodes": 8}, IndexError, r"dst\[0\] is 9"),
        ({"ndata": {"x": [1.0]}}, IndexError, r"src\[1\] is 1"),
        ({"src": np.array([0, 2**63], "uint64")}, IndexError, r"src\[1\]"),
        ({"src": [0.0, 1.0]}, TypeError, "src must hold integers"),
        ({"src": [True, False]}, TypeError, "src must hold integers"),
        ({"src": ["a", "b"]}, TypeError, "src must be"),
        ({"src": pd.Series([0, None], dtype="Int64")}, TypeError, "src must"),
        ({"src": [[0, 1]]}, ValueError, "src must be a one-dimensional"),
        ({"src": [0]}, ValueError, "one length"),
        ({"src": [0, 10**12]}, ValueError, "relabel"),
        ({"num_nodes": 2.0}, TypeError, "num_nodes"),
        ({"num_nodes": -1}, ValueError, "num_nodes"),
        ({"weight": [1.0]}, ValueError, "weight has shape"),
        ({"num_nodes": 2, "ndata": {"x": [1, 2, 3]}}, ValueError, r"ndata\['x'\] has shape \[3\]"),
        ({"edata": {"e": 1}}, ValueError, r"edata\['e'\] has shape \[\]"),
        ({"edata": {0: [1, 2]}}, TypeError, "keys of edata"),
        ({"ndata": torch.ones(2)}, TypeError, "ndata must be a dict"),
        ({"gdata": {"y": torch.ones(1, device="meta")}}, ValueError, r"gdata\['y'\] is on meta"),
    ],
)
def test_bad_edge_lists(arguments, error, message):
    with pytest.raises(error, match=message):
        Graph.from_edges(**{"src": [0, 1], "dst": [1, 0], **arguments})


@pytest.mark.parametrize(
    ("adj", "error", "message"),
    [
        (torch.eye(2), TypeError, "to_sparse_csr"),
        (torch.eye(2).to_sparse(), TypeError, "sparse_coo"),
        (np.eye(2), TypeError, "from_edges"),
        (torch.ones(2, 2, 2).to_sparse_csr(), ValueError, "must be a matrix"),
        (torch.ones(2, 3).to_sparse_csr(), ValueError, "must be square"),
        (csr([1, 0, 0, 2], [0, 1], (3, 3)), ValueError, "broken pointers"),
        (csr([0, 2, 1, 2], [0, 1], (3, 3)), ValueError, "never fall"),
        (csr([0, 2], [0, 1], (3, 3)), ValueError, "4 pointers"),
        (csr([0, 1, 2], [0, 2], (2, 2)), IndexError, r"indices\[1\] is 2"),
        (csr([0, 1, 2], [-1, 0], (2, 2)), IndexError, "is -1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_tensors(adj, error, message):
    with pytest.raises(error, match=message):
        Graph(adj)


def test_data_is_checked_however_it_is_set():
    g = pickle.loads(pickle.dumps(Graph.from_edges([0], [1])))
    for change in (
        lambda: g.ndata.__setitem__("x", [1]),
        lambda: g.ndata.update(x=[1]),
        lambda: g.ndata.setdefault("x", [1]),
        lambda: g.ndata.__ior__({"x": [1]}),
        lambda: setattr(g, "ndata", {"x": [1]}),
    ):
        with pytest.raises(ValueError, match="2 nodes"):
            change()
    assert not g.ndata
    g.ndata = {"x": [1, 2]}
    g.ndata |= {"z": [3, 4]}
    assert {key: data.tolist() for key, data in g.ndata.items()} == {"x": [1, 2], "z": [3, 4]}


def test_a_shallow_copy_has_dicts_of_its_own():
    g = Graph.from_edges([0], [1])
    copy.copy(g).ndata["x"] = [1, 2]
    assert not g.ndata


USES = {
    "once": lambda make, x: make() @ x,
    "one tensor twice": lambda make, x: (adj := make()) @ (adj @ x),
    "two tensors": lambda make, x: make() @ (make() @ x),
    "sparse.mm": lambda make, x: torch.sparse.mm(make(), x),
    "sparse.mm twice": lambda make, x: torch.sparse.mm(adj := make(), torch.sparse.mm(adj, x)),
    "aggregate twice": lambda make, x: gnnpipe.aggregate(adj := make(), gnnpipe.aggregate(adj, x)),
    "aggregate and product": lambda make, x: gnnpipe.aggregate(adj := make(), adj @ x),
    "aggregate and sparse.mm": lambda make, x: gnnpipe.aggregate(adj := make(), torch.sparse.mm(adj, x)),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(("src", "dst"), [([2, 0, 1], [0, 1, 0]), ([2, 0, 2, 1, 2, 0], [0, 1, 0, 0, 0, 1])])
def test_gradients_reach_weights_in_edge_order(device, use, src, dst):
    weight = torch.randn(len(src), device=device, requires_grad=True)
    g = Graph.from_edges(torch.tensor(src, device=device), dst, weight=weight)
    x = torch.randn(3, 2, device=device, requires_grad=True)
    expected = dense(g) @ x if use in ("once", "sparse.mm") else dense(g) @ dense(g) @ x
    wanted = torch.autograd.grad(expected.square().sum(), [weight, x])
    for make in (lambda: g.adj, lambda: g.adj_with(weight)):
        torch.testing.assert_close(torch.autograd.grad(USES[use](make, x).square().sum(), [weight, x]), wanted)


def test_adj_follows_trained_weights():
    g = Graph.from_edges([1, 0], [1, 0], weight=[1.0, 2.0])
    assert g.adj.values().tolist() == [2, 1]
    g.weight.mul_(2)
    assert g.adj.values().tolist() == [4, 2]
    with pytest.raises(ValueError, match="2 edges"):
        g.adj_with([1.0])


def test_a_graph_first_used_for_inference_can_be_trained_on():
    b = gnnpipe.batch([Graph.from_edges([0, 1], [1, 1])])

    def run(x):
        return (b.adj @ x + x[b.edge_index[0]] + b.pool(x, "max")[b.graph_index]).sum()

    x = torch.tensor([[1.0], [2.0]], requires_grad=True)
    with torch.inference_mode():
        run(x)
    assert torch.autograd.grad(run(x), x)[0].tolist() == [[2], [4]]


@pytest.mark.parametrize("bare", [False, True])
def test_a_reverse_built_for_inference_can_be_a_models_buffer(bare):
    g = Graph.from_edges([0, 1, 2], [1, 1, 0])
    graph = g.adj if bare else g
    with torch.inference_mode():
        gnnpipe.sample_blocks(graph, [1], [2], edge_dir="out")
    buffers = list(gnnpipe.NeighborSampler(graph, [2], edge_dir="out").buffers())
    assert [buffer.is_inference() for buffer in buffers[:3]] == [False] * 3


def through_torch_save(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)), through_torch_save])
@pytest.mark.parametrize("weight", [None, [1.0, 2.0, 3.0]])
def test_copies_survive_parallel_edges(clone, weight):
    g = Graph.from_edges([1, 0, 1], [0, 1, 0], weight=weight, edata={"e": [4, 5, 6]}, gdata={"y": 1})
    for original in (g, gnnpipe.batch([g, g])):
        expected = contents(original)  # which fills the caches
        assert contents(clone(original)) == expected


def test_to_moves_everything():
    g = gnnpipe.batch([Graph.from_edges([1, 0], [1, 0], weight=[1.0, 2.0], ndata={"x": [1, 2]})])
    assert g.edge_index.is_cpu
    moved = g.to("meta")
    tensors = [moved.weight, moved.ndata["x"], moved.node_ptr, moved.topology.edge_ids, moved.edge_index]
    assert all(tensor.is_meta for tensor in tensors)
    assert g.ndata["x"].is_cpu
    with pytest.raises(ValueError, match="is on cpu"):
        moved.ndata["z"] = torch.ones(2)
    with pytest.raises(TypeError, match="must be a device"):
        g.to(torch.float16)


def test_import_and_use_print_nothing_and_change_no_setting():
    program = """
import warnings, numpy, torch
def settings():
    return (list(warnings.filters), torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(),
            torch.get_rng_state().tolist(), torch.sparse.check_sparse_tensor_invariants.is_enabled())
before = settings()
import gnnpipe, gnnpipe.datasets
b = gnnpipe.batch([gnnpipe.Graph.from_edges([0], [1])] * 2)[[1]]
b.adj @ (b @ torch.ones(2, 1))
assert settings() == before
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_a_large_topology_is_reversed_as_a_small_one_is():
    src, dst = torch.randint(3000, (2, 2**23 + 1), dtype=torch.int32)
    turned = Graph.from_edges(src, dst).topology.reversed
    assert turned.edge_index().equal(torch.stack([dst, src]).long())
    assert turned.validated("turned").indices.equal(turned.indices)
