"""A sampled layer's edges in the order that they were drawn."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.rows.ragged import list_entries
from gnnpipe.kernels.rows.sorting import sort_rows, sort_rows_at_once
from gnnpipe.tensors.lazy import derived
from gnnpipe.tensors.memory import split_copies
from gnnpipe.topology import Topology

Kernel = TypeVar("Kernel", bound=Callable[..., object])


class Parts(NamedTuple):
    """Where the blocks that share a draw lie in it: those of several batches, or of several relations."""

    row_bounds: list[int]  # [num_parts + 1]
    edge_bounds: list[int]  # [num_parts + 1]
    row_dst: Tensor | None = None  # [num_rows] int64: each row's destination; None if a part has a row for all


class Draw(Adjacency):
    """Unsorted rows in a narrow dtype, which is all that `aggregate` needs. The rest is done when it is asked for.

    Blocks that were sampled in one pass each hold a `part` of it, and share its one sort.
    """

    parts = Parts([], [])
    _whole: "Draw | None" = None
    _number = _begin = _first_id = 0

    def __init__(
        self, indptr: Tensor, columns: Tensor, num_src: int, positions: Tensor, graph_ids: Tensor | None
    ) -> None:
        """`graph_ids` has the graph's edge id at each position, or is None where they are equal."""
        self.topology, self._weight = Topology(indptr, columns, None, num_src), None
        self._positions, self._graph_ids = positions, graph_ids

    def part(self, number: int, indptr: Tensor, columns: Tensor, num_src: int, first_id: int) -> "Draw":
        """One of its `parts`, whose edge ids count from `first_id`."""
        part = Draw(indptr, columns, num_src, self._positions, self._graph_ids)
        part._whole, part._number, part._begin, part._first_id = self, number, self.parts.edge_bounds[number], first_id
        return part

    def drawn_ids(self) -> Tensor:
        """[num_edges] the edge ids, in the order drawn."""
        positions = self._positions if self._whole is None else self._own(self._positions)
        ids = positions if self._graph_ids is None else self._graph_ids.index_select(0, positions)
        return ids if self._whole is None else ids - self._first_id

    def sorted_columns(self) -> Tensor:
        """[num_edges] int64."""
        return self._sorted[0] if self._whole is None else self._own(self._whole._sorted[0]).clone()

    def sorted_edges(self) -> Tensor:
        """[2, num_edges] int64, in new memory: sorted columns above their destinations."""
        whole = self._whole
        if whole is None:
            row_bounds, _, row_dst = self.parts
            return _ready(list_entries)(self.topology.indptr, self._sorted[0], row_bounds, row_dst)
        unclaimed = {} if torch.compiler.is_compiling() else whole._edges_by_part
        if (edges := unclaimed.pop(self._number, None)) is None:
            edges = _ready(list_entries)(self.topology.indptr, self._own(whole._sorted[0]), [], None)
        return edges

    @derived
    def _edges_by_part(self) -> dict[int, Tensor]:
        """All at once, as each call of torch passes the GIL among a loader's threads."""
        sizes = [end - begin for begin, end in pairwise(self.parts.edge_bounds)]
        return dict(enumerate(split_copies(self.sorted_edges(), sizes, 1)))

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


def _ready(kernel: Kernel) -> Kernel:
    return kernel if torch.compiler.is_compiling() else compiled_without_grad(kernel)
