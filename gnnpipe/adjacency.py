"""Weighted edges from sources to destinations: the common part of graphs and blocks."""

from typing import Any

import torch
from torch import Tensor

from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.reduction import transpose_rows
from gnnpipe.record import Record, structure
from gnnpipe.sparse import copy_csr, has_entries, make_csr, split_sparse, unit_weights
from gnnpipe.tensors.cache import spots_of
from gnnpipe.tensors.checks import check_sides, stands_for_ones
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_tensor, check_rows, gatherable
from gnnpipe.tensors.lazy import derived
from gnnpipe.topology import Topology


class Adjacency(Record):
    """Edges with optional weights. Every per-edge tensor pairs with `edge_index`.

    The weights can be set, or written to through `weight` or `adj`. The edges never change.
    """

    def __init__(self, topology: Topology, edge_weight: Tensor | None) -> None:
        self.topology, self._weight = topology, edge_weight

    @property
    def num_src(self) -> int:
        """The number of sources: the columns of `adj`."""
        return self.topology.num_src

    @property
    def num_dst(self) -> int:
        """The number of destinations: the rows of `adj`."""
        return self.topology.num_dst

    @property
    def num_edges(self) -> int:
        """The number of edges. Parallel ones each count."""
        return self.topology.num_edges

    @property
    def device(self) -> torch.device:
        """Where the edges and all data are."""
        return self.topology.indices.device

    @property
    def edge_weight(self) -> Tensor | None:
        """[num_edges]; None on an unweighted graph."""
        if self._loans is not None:
            self._settle()
            ones: Tensor | None = self._lent("weight")
            # Compiled code cannot ask whether the ones were written to, and `requires_grad_` is no write.
            if ones is not None and (ones.requires_grad or torch.compiler.is_compiling()):
                return ones
            if ones is not None and ones.is_cpu and not (spots_of(ones) == 1).all():  # through `.data` or NumPy
                self.edge_weight = ones
        return self._weight

    @edge_weight.setter
    def edge_weight(self, weight: ArrayLike | None) -> None:
        self._weight = None if weight is None else as_edge_values(weight, "weight", self.num_edges, self.device)
        self._recall("weight")
        self._recall("adj")

    @property
    def weight(self) -> Tensor:
        """[num_edges]: ones on an unweighted graph, which becomes a weighted one if they are written to."""
        weight = self.edge_weight
        return self._lend("weight", Adjacency._ones) if weight is None else weight

    @weight.setter
    def weight(self, weight: ArrayLike | None) -> None:
        self.edge_weight = weight

    def _ones(self) -> Tensor:
        return unit_weights(self.topology)

    @structure
    def edge_index(self) -> Tensor:
        """[2, num_edges] int64: sources above destinations."""
        return self.topology.edge_index()

    @property
    def adj(self) -> Tensor:
        """The native CSR tensor, [dst, src]: `adj @ x` sums each node's weighted neighbours."""
        topology, weight = self.topology, self.edge_weight
        values = None if weight is None else topology.by_position(weight)
        if values is not None:
            if values.requires_grad and torch.is_grad_enabled():
                return make_csr(topology, values)
            # The last tensor stays on loan for as long as it agrees with the weights.
            kept = self._lent("adj")
            if kept is not None and not (kept.dtype == values.dtype and kept.values().equal(values)):
                self._recall("adj")
        return self._lend("adj", lambda _: copy_csr(topology, values))  # type: ignore[no-any-return]

    def _written(self, name: str, value: Tensor) -> None:
        if name == "weight":
            self.edge_weight = value
        elif name == "adj" and has_entries(value, self.topology):
            values, weight = self.topology.by_id(value.values()), self.edge_weight
            weight = self._lent("weight") if weight is None else weight
            if weight is None or not weight.is_contiguous():
                self.edge_weight = values
            else:
                with torch.inference_mode(weight.is_inference()):
                    weight.detach().copy_(values)
                self.edge_weight = weight
        else:
            super()._written(name, value)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("_weight", None)
        return state | {"edge_weight": self.edge_weight}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._weight = vars(self).pop("edge_weight")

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


def as_adjacency(graph: object, name: str) -> Adjacency:
    """A graph or block as it is; a sparse tensor wrapped, with its entries unchecked and maybe unsorted."""
    if isinstance(graph, Adjacency):
        return graph
    topology, values = split_sparse(graph, name)
    return Adjacency(topology, None if stands_for_ones(values) else gatherable(values, name))


def check_square(topology: Topology, name: str) -> None:
    check_sides(topology.num_src, topology.num_dst, name)
