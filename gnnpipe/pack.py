"""What every kind of batch shares: it is a sequence of its graphs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.kernels.rows.ragged import row_of_entries
from gnnpipe.tensors.inputs import ArrayLike, as_ids, check_range
from gnnpipe.topology import Topology

One = TypeVar("One")
Self = TypeVar("Self", bound="Pack[Any]")

_GRAPHS_PER_STEP = 256  # how many graphs iteration unpacks at a time


class Pack(Generic[One]):
    """Indexing and iteration, for a subclass that can cut itself down to some graphs, and into single ones."""

    num_graphs: int

    if TYPE_CHECKING:

        @property
        def device(self) -> torch.device: ...
        def _take(self: Self, ids: Tensor) -> Self: ...
        def _only(self) -> One: ...
        def unbatch(self) -> list[One]: ...

    def __len__(self) -> int:
        return self.num_graphs

    def __iter__(self) -> Iterator[One]:
        for start in range(0, self.num_graphs, _GRAPHS_PER_STEP):
            yield from self[start : start + _GRAPHS_PER_STEP].unbatch()

    @overload
    def __getitem__(self, index: int) -> One: ...
    @overload
    def __getitem__(self: Self, index: slice | Tensor | Sequence[int]) -> Self: ...
    def __getitem__(self, index: ArrayLike) -> Any:
        """An integer gives a graph; ids, a mask or a slice give a batch."""
        if isinstance(index, slice):
            chosen = range(self.num_graphs)[index]
            return self._take(torch.arange(len(chosen), device=self.device) * chosen.step + chosen.start)
        if isinstance(index, (int, float, str)) or getattr(index, "ndim", None) == 0:
            return self._take(torch.tensor([self._position(index)], device=self.device))._only()
        ids = as_ids(index, "ids", mask_of=self.num_graphs)
        check_range(ids, "ids", self.num_graphs, "graphs")
        return self._take(ids.to(self.device))

    def __getitems__(self: Self, ids: Sequence[int]) -> Self:
        """Lets a `DataLoader` fetch all of a batch's graphs in one gather."""
        return self[ids]

    def _position(self, index: Any) -> int:
        number, kind = index.item() if hasattr(index, "item") else index, type(self).__name__
        if isinstance(number, bool) or not isinstance(number, int):
            raise TypeError(f"a {kind} is indexed by an integer, a slice, ids or a mask, not by {index!r}")
        if not -self.num_graphs <= number < self.num_graphs:
            raise IndexError(f"there is no graph {number} in a {kind} of {self.num_graphs} graphs")
        return number % self.num_graphs


def membership(node_ptr: Tensor, num_nodes: int) -> Adjacency:
    """An edge from each node to its graph."""
    return Adjacency(Topology(node_ptr, torch.arange(num_nodes, device=node_ptr.device), None, num_nodes), None)


def split_edges(
    whole: Adjacency, dst_ptr: Tensor, src_ptr: Tensor, edge_ptr: Tensor
) -> list[tuple[Topology, Tensor | None]]:
    """The topology and weights of each block on the diagonal, in memory of their own."""
    topology, counts = whole.topology, edge_ptr.diff().tolist()
    owner = row_of_entries(edge_ptr, topology.num_edges)
    indptrs = [
        topology.indptr[start : start + count + 1] - first
        for start, count, first in zip(dst_ptr.tolist(), dst_ptr.diff().tolist(), edge_ptr.tolist(), strict=False)
    ]
    indices = _split(topology.indices - src_ptr[owner], counts)
    edge_ids = _split(None if topology.edge_ids is None else topology.edge_ids - edge_ptr[owner], counts)
    parts = map(Topology, indptrs, indices, edge_ids, src_ptr.diff().tolist())
    return list(zip(parts, _split(whole.edge_weight, counts), strict=True))


def split_fields(fields: Mapping[str, Tensor], ptr: Tensor) -> list[dict[str, Tensor]]:
    """Each graph's rows of node or edge data, in memory of their own."""
    counts = ptr.diff().tolist()
    pieces = {key: _split(data, counts) for key, data in fields.items()}
    return [{key: each[i] for key, each in pieces.items()} for i in range(len(counts))]


def graph_row(gdata: Mapping[str, Tensor], graph: int) -> dict[str, Tensor]:
    return {key: data[graph].clone() for key, data in gdata.items()}


def _split(data: Tensor | None, counts: list[int]) -> list[Any]:
    return [None] * len(counts) if data is None else [piece.clone() for piece in data.split_with_sizes(counts)]
