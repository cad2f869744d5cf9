"""A sampled layer's edges in the order that they were drawn."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.rows.ragged import list_entries, repeat_by_bounds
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
    first_ids: Sequence[int] | None = None  # the edge id from which each part counts its own, unless that is 0


_ONE_PART = Parts([], [])


class Draw(Adjacency):
    """Unsorted rows in a narrow dtype, which is all that `aggregate` needs. The rest is done when it is asked for.

    Blocks that were sampled in one pass each hold a `part` of it, and share its one sort.
    """

    _whole: "Draw | None" = None
    _number = _begin = 0

    def __init__(
        self, indptr: Tensor, columns: Tensor, num_src: int, positions: Tensor, graph_ids: Tensor | None
    ) -> None:
        """`graph_ids` has the graph's edge id at each position, or is None where they are equal."""
        self.topology, self._weight = Topology(indptr, columns, None, num_src), None
        self._positions, self._graph_ids = positions, graph_ids
        self.parts = _ONE_PART

    def part(self, number: int, indptr: Tensor, columns: Tensor, num_src: int) -> "Draw":
        """One of its `parts`."""
        part = Draw(indptr, columns, num_src, self._positions, self._graph_ids)
        part._whole, part._number, part._begin = self, number, self.parts.edge_bounds[number]
        return part

    def drawn_ids(self) -> Tensor:
        """[num_edges] the edge ids, in the order drawn."""
        whole = self._whole
        positions = self._positions if whole is None else self._own(self._positions)
        ids = positions if self._graph_ids is None else self._graph_ids.index_select(0, positions)
        first_ids = None if whole is None else whole.parts.first_ids
        return ids if first_ids is None else ids - first_ids[self._number]

    def sorted_columns(self) -> Tensor:
        """[num_edges] int64."""
        if self._whole is None:
            return self._sorted[0]
        columns = None if torch.compiler.is_compiling() else self._whole._columns_by_part.pop(self._number, None)
        return self._own(self._whole._sorted[0]).clone() if columns is None else columns

    def sorted_edges(self) -> Tensor:
        """[2, num_edges] int64, in new memory: sorted columns above their destinations."""
        if self._whole is None:
            return _ready(list_entries)(
                self.topology.indptr, self._sorted[0], self.parts.row_bounds, self.parts.row_dst
            )
        edges = None if torch.compiler.is_compiling() else self._whole._edges_by_part.pop(self._number, None)
        if edges is None:
            edges = _ready(list_entries)(self.topology.indptr, self._own(self._whole._sorted[0]), [], None)
        return edges

    def sorted_ids(self) -> Tensor:
        """[num_edges] int64, in new memory. Each part's count from its first."""
        whole, parts = self._whole, self.parts
        ids = None if whole is None or torch.compiler.is_compiling() else whole._ids_by_part.pop(self._number, None)
        if ids is None:
            ids = self.drawn_ids().index_select(0, self.order()).long()
        if parts.first_ids is not None:
            ids -= _ready(repeat_by_bounds)(list(parts.first_ids), parts.edge_bounds, ids.device)
        return ids

    # Each part takes its piece of these once. To cut all in one call is faster, and passes the GIL on less often.

    @derived
    def _columns_by_part(self) -> dict[int, Tensor]:
        return self._by_part(self.sorted_columns())

    @derived
    def _edges_by_part(self) -> dict[int, Tensor]:
        return self._by_part(self.sorted_edges())

    @derived
    def _ids_by_part(self) -> dict[int, Tensor]:
        return self._by_part(self.sorted_ids())

    def _by_part(self, entries: Tensor) -> dict[int, Tensor]:
        rows, bounds = self.parts.row_bounds, self.parts.edge_bounds
        sizes = {i: bounds[i + 1] - bounds[i] for i in range(len(rows) - 1) if rows[i] < rows[i + 1]}
        return dict(zip(sizes, split_copies(entries, list(sizes.values()), -1), strict=True)) if sizes else {}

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


def _ready(kernel: Kernel) -> Kernel:
    return kernel if torch.compiler.is_compiling() else compiled_without_grad(kernel)
