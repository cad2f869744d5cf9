import numpy as np
import pytest
import torch
from hypothesis import given

import gnnpipe
from gnnpipe.interop import from_scipy, to_scipy
from tests.graphs import csr, dense, graphs
from tests.interop.inputs import peer

sparse = peer("scipy.sparse")

ONE_WAY = np.array([[0, 2.0, 0], [0, 0, 3], [5, 7, 0]])


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.coo_matrix])
def test_rows_are_sources_in_every_format(kind, layout):
    matrix = kind(ONE_WAY).asformat(layout)
    assert from_scipy(matrix).adj.to_dense().tolist() == ONE_WAY.T.tolist()
    assert from_scipy(matrix, rows="dst").adj.to_dense().tolist() == ONE_WAY.tolist()


def test_every_stored_entry_is_an_edge_in_the_order_stored():
    graph = from_scipy(sparse.coo_array(([4.0, 0.0, 6.0], ([1, 0, 1], [0, 1, 0])), (3, 3)))
    assert (graph.num_nodes, graph.edge_index.tolist(), graph.weight.tolist()) == (3, [[1, 0, 1], [0, 1, 0]], [4, 0, 6])


@pytest.mark.parametrize("dtype", [bool, np.int64, np.float64])
def test_a_matrix_of_ones_is_an_unweighted_graph(dtype):
    graph = from_scipy(sparse.csr_array((ONE_WAY > 0).astype(dtype)))
    assert (graph.adj @ torch.ones(3, 1)).tolist() == [[1], [2], [1]]


@given(graphs())
def test_graphs_come_out_in_the_direction_stated(device, graph):
    expected = dense(graph).numpy()
    np.testing.assert_allclose(to_scipy(graph.to(device), rows="dst").toarray(), expected, atol=1e-6)
    np.testing.assert_allclose(to_scipy(graph.adj).toarray(), expected.T, atol=1e-6)
    back = from_scipy(to_scipy(graph))
    assert back.adj.col_indices().equal(graph.adj.col_indices())
    assert back.adj.values().equal(graph.adj.values())


def test_a_block_is_rectangular():
    (block,) = gnnpipe.sample_blocks(from_scipy(sparse.csr_array(ONE_WAY)), [1], [-1])
    assert to_scipy(block).toarray().tolist() == ONE_WAY[block.src_nodes.tolist()][:, [1]].tolist()


def test_scipy_writing_in_place_changes_no_graph():
    given = sparse.coo_array(([1.0, 2.0], ([0, 0], [1, 1])), (2, 2))
    graph = from_scipy(given)
    given.data[:] = 9
    to_scipy(graph).sum_duplicates()
    assert (graph.adj.crow_indices().tolist(), graph.adj.values().tolist()) == ([0, 0, 2], [1, 2])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: from_scipy(ONE_WAY), TypeError, "not a ndarray"),
        (lambda: from_scipy(sparse.csr_array((2, 3))), ValueError, r"\[2, 3\].*HeteroGraph"),
        (lambda: from_scipy(sparse.csr_array((2, 2)), "in"), ValueError, "rows must be"),
        (lambda: to_scipy(csr([0, 1], [5], (1, 1))), IndexError, "is 5"),
        (lambda: gnnpipe.Graph(sparse.csr_array(ONE_WAY)), TypeError, "from_scipy"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.uint32, np.uint64])
def test_unsigned_counts_are_usable_weights(dtype):
    graph = from_scipy(sparse.csr_array(ONE_WAY.astype(dtype)))
    assert to_scipy(graph).toarray().tolist() == ONE_WAY.tolist()
