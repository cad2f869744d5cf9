"""A graph's structure, and the indexes that are derived from it once."""

from collections.abc import Callable

import torch
from torch import Tensor

from gnnpipe.kernels.rows.edges import compress_edges, in_order
from gnnpipe.kernels.rows.pairs import edges_between, locate_pairs
from gnnpipe.kernels.rows.ragged import ids_at, pointers, row_of_entries
from gnnpipe.kernels.rows.reduction import transpose_rows
from gnnpipe.tensors.checks import check_pointers
from gnnpipe.tensors.inputs import check_range
from gnnpipe.tensors.lazy import derived
from gnnpipe.tensors.memory import large_empty


def index_dtype(*counts: int) -> torch.dtype:
    return torch.int32 if max(counts) < 2**31 - 1 else torch.int64


class Topology:
    """Who sends to whom, as compressed rows. It never changes, so nothing that it caches goes stale.

    A *position* indexes `indices`; an *edge id* indexes the user's per-edge arrays.
    """

    # Row lengths, columns and edge ids as uint16, which `batch` leaves on a small graph for the next time.
    as_bytes: tuple[bytes, bytes, bytes] | None = None

    def __init__(self, indptr: Tensor, indices: Tensor, edge_ids: Tensor | None, num_src: int) -> None:
        self.indptr = indptr  # [num_dst + 1]
        self.indices = indices  # [num_edges] sources, in the dtype of indptr
        self.edge_ids = edge_ids  # [num_edges] the id at each position; None where they are equal
        self.num_src = num_src
        self.num_dst = indptr.shape[0] - 1
        self.num_edges = indices.shape[0]

    @classmethod
    def from_edges(cls, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> "Topology":
        """From ids that are known to be in range. Rows come out sorted."""
        dtype = index_dtype(len(src), num_src, num_dst)
        indices = large_empty(len(src), dtype, src.device)
        if in_order(src[:1024], dst[:1024]) and in_order(src, dst):
            return cls(pointers(dst.bincount(minlength=num_dst)).to(dtype), indices.copy_(src), None, num_src)
        order = large_empty(len(src), dtype, src.device)
        return cls(compress_edges(src, dst, num_src, num_dst, indices, order), indices, order, num_src)

    def _rebuilt(self, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> "Topology":
        """From an edge per position of this one, under its id."""
        built = Topology.from_edges(src, dst, num_src, num_dst)
        if self.edge_ids is not None:
            built.edge_ids = built.by_position(self.edge_ids)
        return built

    def validated(self, name: str) -> "Topology":
        """Checks all of it, and returns it with sorted rows. For topologies that wrap a user's tensor."""
        indptr, indices = self.indptr, self.indices
        check_pointers(indptr, self.num_edges, name)
        check_range(indices, f"{name}'s indices", self.num_src)
        may_follow = torch.ones(self.num_edges + 1, dtype=torch.bool, device=indices.device)
        torch.ge(indices[1:], indices[:-1], out=may_follow[1:-1])
        if may_follow.index_fill_(0, indptr.long(), True).all():
            return self.moved(Tensor.contiguous)  # as a sparse tensor's index arrays must be
        return self._rebuilt(indices, self.rows(), self.num_src, self.num_dst)

    def rows(self) -> Tensor:
        """[num_edges] int64: the destination at each position."""
        return row_of_entries(self.indptr, self.num_edges)

    def ids_at(self, positions: Tensor) -> Tensor:
        return ids_at(self.edge_ids, positions)

    def positions_of(self, edge_ids: Tensor) -> Tensor:
        return (edge_ids if self.edge_ids is None else self._positions.index_select(0, edge_ids)).long()

    def by_position(self, per_edge: Tensor) -> Tensor:
        """Rows in edge-id order -> rows in storage order."""
        return per_edge if self.edge_ids is None else per_edge.index_select(0, self.edge_ids)

    def by_id(self, per_position: Tensor) -> Tensor:
        """[..., num_edges] in storage order -> in edge-id order."""
        if self.edge_ids is None:
            return per_position
        return torch.empty_like(per_position).scatter_(-1, self.edge_ids.long().expand_as(per_position), per_position)

    def edge_index(self) -> Tensor:
        """[2, num_edges] int64, (src, dst) in edge-id order."""
        return self.by_id(torch.stack([self.indices.long(), self.rows()]))

    @derived
    def _positions(self) -> Tensor:
        return self.by_id(torch.arange(self.num_edges, dtype=self.indices.dtype, device=self.indices.device))

    @derived
    def reversed(self) -> "Topology":
        """Every edge turned around, under the same id."""
        if self.num_edges > 2**23:  # a rebuild is then as fast, and takes less memory
            return self._rebuilt(self.rows(), self.indices, self.num_dst, self.num_src)
        indptr, indices, places = transpose_rows(self.indptr, self.indices, self.num_src)
        dtype = index_dtype(self.num_src, self.num_dst)
        return Topology(indptr.to(dtype), indices.to(dtype), self.ids_at(places).to(dtype), self.num_dst)

    @derived
    def has_parallel_edges(self) -> bool:
        """Needs sorted rows."""
        return bool(((self.indices.diff() == 0) & (self.rows().diff() == 0)).any())

    def find_edges(self, src: Tensor, dst: Tensor) -> Tensor:
        """The ids of all edges `src[i] -> dst[i]`, pair by pair. Needs sorted rows."""
        return edges_between(self.indptr, self.indices, self.edge_ids, src, dst)[1]

    def count_edges(self, src: Tensor, dst: Tensor) -> Tensor:
        """How many edges `src[i] -> dst[i]` there are, as int64. Needs sorted rows."""
        pairs, _, count = locate_pairs(self.indptr, self.indices, src, dst)
        return pairs.new_zeros(len(src)).scatter_(0, pairs, count.long())

    def moved(self, move: Callable[[Tensor], Tensor]) -> "Topology":
        indices, indptr = move(self.indices), move(self.indptr)
        edge_ids = None if self.edge_ids is None else move(self.edge_ids)
        if indices is self.indices and indptr is self.indptr and edge_ids is self.edge_ids:
            return self
        return Topology(indptr, indices, edge_ids, self.num_src)

    def __reduce__(self) -> tuple[object, ...]:
        return Topology, (self.indptr, self.indices, self.edge_ids, self.num_src)
