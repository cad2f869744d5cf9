"""SciPy's sparse matrices, in and out."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.graph import Graph
from gnnpipe.interop.parts import as_validated

if TYPE_CHECKING:
    from scipy.sparse import sparray, spmatrix

# torch can hold these dtypes, but not compute with them.
_SIGNED = {"uint16": "int32", "uint32": "int64", "uint64": "float64"}


def from_scipy(matrix: "sparray | spmatrix", rows: Literal["src", "dst"] = "src") -> Graph:
    """The graph with an edge for each stored entry, whose value is its weight.

    `matrix[i, j]` is the edge `i -> j` in every format, as in `scipy.sparse.csgraph`. With `rows="dst"`
    it is `j -> i`, as in our `adj`. Edge ids follow `matrix.tocoo()`; repeated entries are parallel edges.
    """
    import scipy.sparse

    _check_rows(rows)
    if not scipy.sparse.issparse(matrix):
        raise TypeError(
            f"matrix must be a SciPy sparse matrix, not a {type(matrix).__name__}; scipy.sparse.coo_array makes one"
        )
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"matrix must be square, but has shape {list(matrix.shape)}; for two kinds of node, "
            "give matrix.nonzero() to HeteroGraph.from_edges"
        )
    entries = matrix.tocoo()
    src, dst = (entries.row, entries.col) if rows == "src" else (entries.col, entries.row)
    # SciPy reorders and merges a matrix's arrays in place, so they are never shared with it.
    weight = None if (entries.data == 1).all() else entries.data.astype(_SIGNED.get(entries.dtype.name, entries.dtype))
    return Graph.from_edges(src, dst, matrix.shape[0], weight)


def to_scipy(graph: Adjacency | Tensor, rows: Literal["src", "dst"] = "src") -> "sparray":
    """A graph, batch, block or sparse tensor as a sparse array of its weights, in memory of its own.

    Entry `[i, j]` is the edge `i -> j`, in a `csc_array`. With `rows="dst"` it is `j -> i`, in a
    `csr_array` that equals `adj`. Parallel edges stay separate entries.
    """
    import scipy.sparse

    _check_rows(rows)
    edges = as_validated(graph, "graph")
    topology = edges.topology
    weight = topology.by_position(edges.weight.detach())
    if weight.dtype in (torch.float16, torch.bfloat16):  # SciPy has neither
        weight = weight.float()
    arrays = tuple(part.cpu().numpy() for part in (weight, topology.indices, topology.indptr))
    matrix = scipy.sparse.csr_array(arrays, (topology.num_dst, topology.num_src), copy=True)
    return matrix.T if rows == "src" else matrix


def _check_rows(rows: str) -> None:
    if rows not in ("src", "dst"):
        raise ValueError(f"rows must be 'src' or 'dst', not {rows!r}")
