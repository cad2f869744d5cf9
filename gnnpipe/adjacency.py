"""Weighted edges from sources to destinations: the common part of graphs and blocks."""

from typing import Any

import torch
from torch import Tensor

from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.reduction import transpose_rows
from gnnpipe.record import Record
from gnnpipe.sparse import make_csr, split_sparse, unit_weights
from gnnpipe.tensors.inputs import ArrayLike, as_tensor, check_rows, gatherable
from gnnpipe.tensors.lazy import derived
from gnnpipe.topology import Topology


class Adjacency(Record):
    """Edges with optional weights. Every per-edge tensor pairs with `edge_index`."""

    def __init__(self, topology: Topology, edge_weight: Tensor | None) -> None:
        self.topology = topology
        self.edge_weight = edge_weight  # [num_edges]; None on an unweighted graph

    @property
    def num_src(self) -> int:
        return self.topology.num_src

    @property
    def num_dst(self) -> int:
        return self.topology.num_dst

    @property
    def num_edges(self) -> int:
        return self.topology.num_edges

    @property
    def device(self) -> torch.device:
        return self.topology.indices.device

    @property
    def weight(self) -> Tensor:
        """[num_edges]: ones on an unweighted graph."""
        return unit_weights(self.topology) if self.edge_weight is None else self.edge_weight

    @derived
    def edge_index(self) -> Tensor:
        """[2, num_edges] int64: sources above destinations."""
        return self.topology.edge_index()

    @property
    def adj(self) -> Tensor:
        """The native CSR tensor, [dst, src]: `adj @ x` sums each node's weighted neighbours."""
        # Weights may be trained or changed in place, so only the unweighted tensor is kept.
        return self._unweighted_adj if self.edge_weight is None else self.adj_with(self.edge_weight)

    @derived
    def _unweighted_adj(self) -> Tensor:
        return make_csr(self.topology, None)

    @derived
    def transposed(self) -> "Adjacency":
        """The way back for gradients: every edge turned around, unweighted, with its position here as its id."""
        forth = self.topology
        back = compiled(transpose_rows)(forth.indptr, forth.indices, forth.num_src)
        return Adjacency(Topology(*back, forth.num_dst), None)

    def adj_with(self, values: ArrayLike) -> Tensor:
        """`adj` with other values, which pair with `edge_index`. Gradients flow back to them."""
        tensor = gatherable(as_tensor(values, "values", self.device), "values")
        check_rows(tensor, "values", self.num_edges, "edges")
        return make_csr(self.topology, self.topology.by_position(tensor))


def as_adjacency(graph: Any, name: str) -> Adjacency:
    """A graph or block as it is; a sparse tensor wrapped, with its entries unchecked and maybe unsorted."""
    if isinstance(graph, Adjacency):
        return graph
    topology, values = split_sparse(graph, name)
    is_one_number = values.stride(0) == 0 or values.shape[0] == 0
    is_unweighted = is_one_number and not values.requires_grad and values.dtype == torch.get_default_dtype()
    return Adjacency(topology, None if is_unweighted and values[:1].tolist() in ([], [1]) else gatherable(values, name))


def check_square(topology: Topology, name: str) -> None:
    if topology.num_src != topology.num_dst:
        raise ValueError(
            f"{name} must be square, but has {topology.num_src} sources and {topology.num_dst} destinations; "
            "use a HeteroGraph for two kinds of node"
        )
