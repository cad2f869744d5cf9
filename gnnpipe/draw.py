"""A sampled layer's edges in the order that they were drawn."""

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.rows.sorting import sort_rows, sort_rows_at_once
from gnnpipe.tensors.lazy import derived
from gnnpipe.topology import Topology


class Draw(Adjacency):
    """Unsorted rows in a narrow dtype, which is all that `aggregate` needs. The rest is done when it is asked for.

    Blocks that were sampled in one pass each hold a `part` of it, and share its one sort.
    """

    _whole: "Draw | None" = None
    _begin = _first_id = 0

    def __init__(
        self, indptr: Tensor, columns: Tensor, num_src: int, positions: Tensor, graph_ids: Tensor | None
    ) -> None:
        """`graph_ids` has the graph's edge id at each position, or is None where they are equal."""
        self.topology, self._weight = Topology(indptr, columns, None, num_src), None
        self._positions, self._graph_ids = positions, graph_ids

    def part(self, indptr: Tensor, columns: Tensor, num_src: int, begin: int, first_id: int) -> "Draw":
        """Whole rows from entry `begin` on, whose edge ids count from `first_id`."""
        part = Draw(indptr, columns, num_src, self._positions, self._graph_ids)
        part._whole, part._begin, part._first_id = self, begin, first_id
        return part

    def drawn_ids(self) -> Tensor:
        """[num_edges] the edge ids, in the order drawn."""
        positions = self._positions if self._whole is None else self._own(self._positions)
        ids = positions if self._graph_ids is None else self._graph_ids.index_select(0, positions)
        return ids if self._whole is None else ids - self._first_id

    def sorted_columns(self) -> Tensor:
        """[num_edges] int64."""
        return self._sorted[0] if self._whole is None else self._own(self._whole._sorted[0]).clone()

    def sorted_ids(self) -> Tensor:
        """[num_edges] int64."""
        return self._sorted_ids if self._whole is None else self._own(self._whole._sorted_ids) - self._first_id

    def order(self) -> Tensor:
        """[num_edges] where each entry of the sorted rows was drawn."""
        return self._sorted[1] if self._whole is None else self._own(self._whole._sorted[1]) - self._begin

    def _own(self, entries: Tensor) -> Tensor:
        return entries.narrow(0, self._begin, self.topology.indices.shape[0])

    @property
    def _sorted(self) -> tuple[Tensor, Tensor]:
        rows = self.topology
        if torch.compiler.is_compiling():
            return sort_rows_at_once(rows.indptr, rows.indices, rows.num_src)
        return self._sort

    @derived
    def _sort(self) -> tuple[Tensor, Tensor]:
        return compiled_without_grad(sort_rows)(self.topology.indptr, self.topology.indices, self.num_src)

    @property
    def _sorted_ids(self) -> Tensor:
        return self._look_up() if torch.compiler.is_compiling() else self._looked_up

    def _look_up(self) -> Tensor:
        return self.drawn_ids().index_select(0, self._sorted[1]).long()

    _looked_up = derived(_look_up)
