"""torch-sparse's `SparseTensor`. The way in needs no converter: one is accepted wherever an adjacency is."""

from typing import TYPE_CHECKING

from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.interop.parts import as_validated

if TYPE_CHECKING:
    from torch_sparse import SparseTensor


def to_torch_sparse(graph: Adjacency | Tensor) -> "SparseTensor":
    """A graph, batch, block or sparse tensor as a `SparseTensor`, `[dst, src]` like PyG's `adj_t`.

    int64 indices are shared, not copied. The values are the weights; an unweighted graph has none.
    """
    from torch_sparse import SparseTensor

    edges = as_validated(graph, "graph")
    topology = edges.topology
    return SparseTensor(
        rowptr=topology.indptr.long(),
        col=topology.indices.long(),
        value=None if edges.edge_weight is None else topology.by_position(edges.edge_weight),
        sparse_sizes=(topology.num_dst, topology.num_src),
        is_sorted=True,
        trust_data=True,
    )
