"""What every kind of batch is: graphs side by side, which can be gathered and taken apart."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar, cast, overload

import numpy as np
import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.aggregation import Reduce, aggregate
from gnnpipe.casting import Castable
from gnnpipe.columns import is_dense, split_rows, take_rows
from gnnpipe.kernels.rows.ragged import pointers, row_of_entries
from gnnpipe.record import map_tensors
from gnnpipe.tensors.inputs import ArrayLike, as_ids, check_range
from gnnpipe.tensors.lazy import derived
from gnnpipe.tensors.mapping import Array
from gnnpipe.topology import Topology

One = TypeVar("One")
Self = TypeVar("Self", bound="Pack[Any]")

_GRAPHS_PER_STEP = 256  # how many graphs iteration unpacks at a time


class Parts(NamedTuple):
    """The contents of a graph or a pack, with types and relations by number. A plain graph has one of each."""

    ndata: Sequence[Mapping[str, Tensor]]  # by type
    topologies: Sequence[Topology]  # by relation, as are the next two
    weights: Sequence[Tensor | None]
    edata: Sequence[Mapping[str, Tensor]]
    gdata: Mapping[str, Tensor]
    num_nodes: Sequence[int]  # by type


class Pack(Castable, Generic[One]):
    """A sequence of graphs in one block-diagonal graph. A subclass only gives names to its types and relations."""

    _sizes: Tensor  # [num_types + num_relations, num_graphs] int64: each graph's nodes, then its edges

    if TYPE_CHECKING:

        @property
        def device(self) -> torch.device: ...
        @property
        def _ends(self) -> list[tuple[int, int]]:
            """Each relation's source and destination type."""

        @property
        def _node_counts(self) -> list[int]: ...
        def _parts(self) -> Parts: ...
        def _pack_of(self: Self, parts: Parts, sizes: Tensor) -> Self: ...
        def _graph_of(self, parts: Parts) -> One: ...

    @property
    def num_graphs(self) -> int:
        """The number of graphs, which is also its `len`."""
        return self._sizes.shape[1]

    def __len__(self) -> int:
        return self._sizes.shape[1]

    def __iter__(self) -> Iterator[One]:
        # Lightning's `self.log` has no other hook: it iterates, and takes the first tensor's length as the batch size.
        if sys._getframe(1).f_code.co_name == "_extract_batch_size":
            yield cast(One, self._sizes[0])
            return
        for start in range(0, self.num_graphs, _GRAPHS_PER_STEP):
            yield from self[start : start + _GRAPHS_PER_STEP].unbatch()

    @overload
    def __getitem__(self, index: int) -> One: ...
    @overload
    def __getitem__(self: Self, index: slice | Tensor | Array | Sequence[int]) -> Self: ...
    def __getitem__(self, index: int | slice | ArrayLike) -> object:
        """An integer gives a graph; ids, a mask or a slice give a batch."""
        if isinstance(index, slice):
            chosen = range(self.num_graphs)[index]
            ids = torch.arange(len(chosen), device=self.device) * chosen.step + chosen.start
        elif isinstance(index, (int, float, str)) or getattr(index, "ndim", None) == 0:
            ((parts, _),) = self._gather(torch.tensor([self._position(index)], device=self.device), [1])
            return self._graph_of(parts._replace(gdata={key: data[0] for key, data in parts.gdata.items()}))
        else:
            ids = as_ids(index, "ids", mask_of=self.num_graphs)
            check_range(ids, "ids", self.num_graphs, "graphs")
        (found,) = self._gather(ids.to(self.device), [ids.shape[0]])
        return self._pack_of(*found)

    def __getitems__(self: Self, ids: Sequence[int]) -> Self:
        """Lets a `DataLoader` fetch all of a batch's graphs in one gather."""
        return self[ids]

    def take_batches(self: Self, indexes: Iterable[ArrayLike]) -> Iterator[Self]:
        """`self[ids]` for each list of ids or mask, at the fixed cost of one.

        The batches' data lie side by side in memory, and trained data allow one backward pass among them all.
        """
        lists = [as_ids(index, "indexes", mask_of=len(self)) for index in indexes]
        if not lists:
            return iter(())
        ids = torch.cat(lists)
        check_range(ids, "indexes", self.num_graphs, "graphs")
        gathered = self._gather(ids.to(self.device), [each.shape[0] for each in lists])
        return (self._pack_of(*found) for found in gathered)

    def unbatch(self) -> list[One]:
        """Its graphs, each in memory of its own."""
        graphs = []
        for parts, _ in self._gather(None, [1] * self.num_graphs):
            own = Parts(
                [_owned(data) for data in parts.ndata],
                [topology.moved(Tensor.clone) for topology in parts.topologies],
                [None if weight is None else weight.clone() for weight in parts.weights],
                [_owned(data) for data in parts.edata],
                _owned({key: data[0] for key, data in parts.gdata.items()}),
                parts.num_nodes,
            )
            graphs.append(self._graph_of(own))
        return graphs

    def _gather(self, ids: Tensor | None, counts: list[int]) -> Iterable[tuple[Parts, Tensor]]:
        """The parts and sizes of batches of `counts` graphs, whose ids lie end to end. None is all, in order."""
        whole = self._parts()
        chosen = torch.arange(self.num_graphs, device=self.device) if ids is None else ids
        sizes, totals, rows, topologies = _take_structure(*self._index, chosen, counts)
        types, nothing = len(whole.ndata), [None] * len(counts)
        ndata, weights, edata, gdata = whole.ndata, whole.weights, whole.edata, whole.gdata
        if ids is not None:
            ndata, edata, gdata = [*map(_taken, ndata, rows)], [*map(_taken, edata, rows[types:])], _taken(gdata, ids)
            weights = [None if each is None else take_rows(each, rows[k]) for k, each in enumerate(weights, types)]
        num_nodes = zip(*totals[:types], strict=True)
        if len(counts) == 1:
            return [(Parts(ndata, [each[0] for each in topologies], weights, edata, gdata, *num_nodes), sizes[0])]
        cut = [nothing if each is None else split_rows(each, totals[k]) for k, each in enumerate(weights, types)]
        fields = map(_split, ndata, totals), topologies, cut, map(_split, edata, totals[types:])
        by_batch = [zip(*each, strict=True) for each in fields]
        return zip(map(Parts, *by_batch, _split(gdata, counts), num_nodes), sizes, strict=True)

    @derived
    def _index(self) -> tuple[Tensor, list[tuple[Topology, Tensor, int, int]]]:
        """The structure, as `_take_structure` reads it."""
        topologies = zip(self._parts().topologies, self._ends, strict=True)
        relations = [(whole, whole.indptr.diff().long(), *ends) for whole, ends in topologies]
        return torch.cat([self._sizes, self._sizes.cumsum(1)]), relations

    def _position(self, index: object) -> int:
        number, kind = index.item() if hasattr(index, "item") else index, type(self).__name__
        if isinstance(number, bool) or not isinstance(number, int):
            raise TypeError(f"a {kind} is indexed by an integer, a slice, ids or a mask, not by {index!r}")
        if not -self.num_graphs <= number < self.num_graphs:
            raise IndexError(f"there is no graph {number} in a {kind} of {self.num_graphs} graphs")
        return number % self.num_graphs

    def _graph_index(self, node_type: int, num_nodes: int) -> Tensor:
        if torch.compiler.is_compiling():
            return row_of_entries(pointers(self._sizes[node_type]), num_nodes)
        return _tensor(_repeated(_counting(len(self), self._sizes), _array(self._sizes)[node_type], num_nodes))

    def _pool(self, node_type: int, x: Tensor, reduce: Reduce) -> Tensor:
        self._settle()
        memberships = self._list_members() if torch.compiler.is_compiling() else self._memberships
        return aggregate(memberships[node_type], x, reduce)

    def _list_members(self) -> list[Adjacency]:
        """For each type, an edge from each node to its graph."""
        return [
            Adjacency(Topology(pointers(self._sizes[t]), torch.arange(count, device=self.device), None, count), None)
            for t, count in enumerate(self._node_counts)
        ]

    _memberships = derived(_list_members)


def sizes_of(ptrs: Iterable[Tensor]) -> Tensor:
    """A pack's `_sizes`, from each type's `node_ptr` and each relation's `edge_ptr`."""
    return torch.stack(list(ptrs)).diff().long()


def _take_structure(
    table: Tensor,  # [2 * num_ranges, num_graphs] lengths, then ends, of each type's nodes and each relation's edges
    relations: list[tuple[Topology, Tensor, int, int]],  # each with its row lengths and its two types
    ids: Tensor,  # the graphs of all batches, end to end
    counts: list[int],  # how many each batch has
) -> tuple[Sequence[Tensor], list[list[int]], list[Tensor], list[list[Topology]]]:
    """Each batch's sizes; for each range, its total in each batch and its entries' old numbers; and for each relation,
    each batch's topology.
    """
    chosen, num_ranges = _array(table.index_select(1, ids)), table.shape[0] // 2
    size = chosen[:num_ranges]
    end = size.cumsum(1)  # [num_ranges, len(ids)] across all batches
    back = chosen[num_ranges:] - end  # from an entry's place in the result to its old number
    if len(counts) == 1:
        sizes, totals, moved = [_tensor(size)], [[total] for total in size.sum(1).tolist()], back
    else:
        lengths = torch.tensor(counts, dtype=torch.int64, device=ids.device)
        bounds = torch.constant_pad_nd(_tensor(end), [1, 0]).index_select(1, pointers(lengths))
        # From its number in its own batch to its old one.
        moved = [each + _repeated(_array(bounds)[k, :-1], _array(lengths), len(ids)) for k, each in enumerate(back)]
        sizes, totals = [*_tensor(size).split_with_sizes(counts, 1)], bounds.diff().tolist()
    entries = [_repeated(back[k], size[k], sum(totals[k])) for k in range(num_ranges)]
    for each in entries:
        each += _counting(len(each), ids)

    def renumbered(values: Tensor, k: int, by: int) -> Sequence[Tensor]:
        result = _repeated(-moved[by], size[k], len(entries[k]))
        result += _array(values).take(entries[k])
        return (_tensor(result),) if len(counts) == 1 else _tensor(result).unsafe_split_with_sizes(totals[k])

    topologies = []
    for k, (whole, degrees, src, dst) in enumerate(relations, num_ranges - len(relations)):
        indptr = _counting(len(entries[dst]) + 1, ids)
        indptr[1:] = _array(degrees).take(entries[dst]).cumsum(0)
        edge_ids = [None] * len(counts) if whole.edge_ids is None else renumbered(whole.edge_ids, k, k)
        runs = pairwise(accumulate(totals[dst], initial=0))
        indptrs = [_tensor(indptr[first : last + 1] - indptr[first]) for first, last in runs]
        topologies.append([*map(Topology, indptrs, renumbered(whole.indices, k, src), edge_ids, totals[src])])
    return sizes, totals, [*map(_tensor, entries)], topologies


def _array(tensor: Tensor) -> Any:
    """On the CPU, NumPy's view: a small gather is bound by the cost of a call, and NumPy's is a third of torch's.

    Never keep one, as `share_memory_` moves the memory under it.
    """
    return tensor.numpy() if tensor.is_cpu else tensor


def _tensor(array: Array | Tensor) -> Tensor:
    return torch.from_numpy(array) if isinstance(array, np.ndarray) else array


def _repeated(values: Any, counts: Any, total: int) -> Any:
    return (
        values.repeat(counts) if isinstance(values, np.ndarray) else values.repeat_interleave(counts, output_size=total)
    )


def _counting(total: int, beside: Tensor) -> Any:
    return np.arange(total, dtype=np.int64) if beside.is_cpu else torch.arange(total, device=beside.device)


def _taken(data: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    return {key: take_rows(column, rows) for key, column in data.items()}


def _split(data: Mapping[str, Tensor], counts: list[int]) -> list[dict[str, Tensor]]:
    pieces = zip(*[split_rows(column, counts) for column in data.values()], strict=True)
    return [dict(zip(data, piece, strict=True)) for piece in pieces] or [{}] * len(counts)


def _owned(data: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        key: column.clone() if is_dense(column) else map_tensors(column, Tensor.clone) for key, column in data.items()
    }
