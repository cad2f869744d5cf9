"""Data with a row per node, edge or graph: dense or sparse tensors, strings, and rows of unequal shapes."""

import datetime
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, Protocol, TypeVar, cast, overload

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from gnnpipe.kernels.rows.ragged import concatenate_ranges, pointers, row_slices
from gnnpipe.sparse import make_csr, silence_beta_warning, split_sparse
from gnnpipe.tensors.inputs import (
    ArrayLike,
    as_ids,
    as_int,
    as_tensor,
    check_device,
    check_range,
    concatenate,
    gatherable,
)
from gnnpipe.tensors.mapping import Array
from gnnpipe.tensors.times import as_array, as_nanoseconds
from gnnpipe.topology import Topology

Row = TypeVar("Row")
Self = TypeVar("Self", bound="Rows[Any]")


class Rows(Generic[Row]):
    """Rows of unequal size, end to end in one tensor. An integer gives a row; ids, a mask or a slice give rows."""

    ptr: Tensor  # [num_rows + 1] int64: row i is values[ptr[i]:ptr[i + 1]]
    values: Tensor  # [ptr[-1]]
    shapes: Tensor  # [num_rows, dimensions] int64; strings have no dimensions

    @classmethod
    def from_parts(cls: type[Self], ptr: Tensor, values: Tensor, shapes: Tensor | None = None) -> Self:
        """Around parts that are trusted."""
        rows = object.__new__(cls)
        rows.ptr, rows.values = ptr, values
        rows.shapes = ptr.new_empty(ptr.shape[0] - 1, 0) if shapes is None else shapes
        return rows

    @property
    def shape(self) -> torch.Size:
        return self.shapes.shape[:1]

    @property
    def device(self) -> torch.device:
        return self.ptr.device

    @property
    def requires_grad(self) -> bool:
        return self.values.requires_grad

    def __len__(self) -> int:
        return self.shapes.shape[0]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.tolist())

    def tolist(self) -> list[Row]:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self: Self, index: slice | Tensor | Array | Sequence[int]) -> Self: ...
    def __getitem__(self, index: int | slice | ArrayLike) -> object:
        if isinstance(index, int) or getattr(index, "ndim", None) == 0:
            row = range(len(self))[as_int(index, "the index", -(2**63))]
            first, last = self.ptr[row : row + 2].tolist()
            one = self.from_parts(self.ptr[row : row + 2] - first, self.values[first:last], self.shapes[row : row + 1])
            return one.tolist()[0]
        ids = as_ids(np.arange(len(self))[index] if isinstance(index, slice) else index, "ids", mask_of=len(self))
        check_range(ids, "ids", len(self), "rows")
        return self.index_select(0, ids.to(self.device))

    def index_select(self: Self, dim: int, ids: Tensor) -> Self:
        """As a tensor's, along the rows."""
        if dim != 0:
            raise ValueError(f"dim must be 0, as {type(self).__name__} are chosen by row, not {dim}")
        ptr, entries = concatenate_ranges(*row_slices(self.ptr, ids))
        return self.from_parts(ptr, self.values.index_select(0, entries), self.shapes.index_select(0, ids))

    def moved(self: Self, move: Callable[[Tensor], Tensor]) -> Self:
        return self.from_parts(move(self.ptr), move(self.values), move(self.shapes))

    def to(self: Self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """The same rows on `device`."""
        return self.moved(lambda tensor: tensor.to(device=device, non_blocking=non_blocking))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self[:3]))}{', ...' * (len(self) > 3)})"


class Strings(Rows[str]):
    """A string per row, as UTF-8 in `values`. Lists, arrays and pandas columns of strings become this when set as data.

    >>> names = Strings(["al", "bo", "cy"])
    >>> names[1], names[[2, 0]].tolist()
    ('bo', ['cy', 'al'])
    """

    def __init__(self, strings: Iterable[str]) -> None:
        encoded = [str.encode(text, "utf-8", "surrogatepass") for text in strings]
        self.ptr = pointers(torch.from_numpy(np.fromiter(map(len, encoded), np.int64, len(encoded))))
        self.values = torch.from_numpy(np.frombuffer(bytearray().join(encoded), np.uint8))
        self.shapes = self.ptr.new_empty(len(encoded), 0)

    def tolist(self) -> list[str]:
        data, ptr = self.values.numpy(force=True).tobytes(), self.ptr.tolist()
        return [data[ptr[i] : ptr[i + 1]].decode("utf-8", "surrogatepass") for i in range(len(self))]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.tolist(), dtype or object)

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        """A mask, as from a tensor. Python's own answer, one False, would select nothing without an error."""
        return torch.as_tensor(np.asarray(self) == np.asarray(other, object), device=self.device)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return ~(self == other)

    __hash__ = object.__hash__


class Ragged(Rows[Tensor]):
    """A tensor per row. They agree in dtype and in their number of dimensions, and lie flattened in `values`.

    >>> tags = Ragged([[4, 1], [], [7]])
    >>> tags[0], tags[[2, 0]].values
    (tensor([4, 1]), tensor([7, 4, 1]))
    """

    def __init__(self, rows: Iterable[ArrayLike], name: str = "rows") -> None:
        tensors = [as_tensor(row, f"{name}[{i}]") for i, row in enumerate(rows)]
        # An empty list has no dtype of its own.
        filled = [tensor for tensor in tensors if tensor.numel()] or tensors[:1] or [as_tensor([], name)]
        like = filled[0]
        for i, row in enumerate(tensors):
            if row.dim() != like.dim() or row.device != like.device or (row.dtype != like.dtype and row.numel()):
                raise ValueError(
                    f"{name}[{i}] is {row.dtype} in {row.dim()} dimensions on {row.device}, but another is "
                    f"{like.dtype} in {like.dim()} on {like.device}; only their sizes may differ"
                )
        self.values = gatherable(concatenate([tensor.reshape(-1) for tensor in filled]), name)
        shapes = np.array([tensor.shape for tensor in tensors], np.int64).reshape(len(tensors), like.dim())
        self.shapes = torch.from_numpy(shapes).to(like.device)
        self.ptr = pointers(self.shapes.prod(1))

    def tolist(self) -> list[Tensor]:
        """The rows, as views of `values`."""
        pieces = self.values.split_with_sizes(self.ptr.diff().tolist())
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes.tolist(), strict=True)]


class HasCsr(Protocol):
    def tocsr(self) -> object: ...


Column = Tensor | Strings | Ragged  # a tensor is dense, or a CSR matrix
# What users pass as data. A single number or date does for a whole graph, or as a fill.
ColumnLike = ArrayLike | Column | HasCsr | complex | datetime.date | datetime.timedelta
Kind = TypeVar("Kind", bound=Column)


def as_column(value: object, name: str, device: torch.device | None = None) -> Column:
    """What users pass as data. Dates become int64 nanoseconds, and any sparse matrix becomes CSR with sorted rows."""
    if isinstance(value, Rows):
        check_device(value.ptr, name, device)
        return cast(Column, value)
    if not isinstance(value, Tensor):
        if hasattr(value, "tocsr"):  # SciPy's
            matrix = value.tocsr()
            indptr, indices, values = (as_tensor(a, name, device) for a in (matrix.indptr, matrix.indices, matrix.data))
            return _sorted_csr(Topology(indptr, indices, None, matrix.shape[1]), values, name)
        if not _holds_numbers(value):
            array = as_array(value, name)
            if array.ndim == 1 and (array.dtype.kind in "UT" or _holds_strings(array)):
                return Strings(_checked_strings(value, name)).to(device or "cpu")
            nanoseconds = as_nanoseconds(array, name, durations=True)
            if nanoseconds is not None:
                value = nanoseconds
            elif array.dtype == object and array.ndim and len(array) and isinstance(array[0], (list, np.ndarray)):
                value = as_array(array.tolist(), name)  # pandas' column of vectors, or its table of mixed dtypes
        elif isinstance(value, (list, tuple)):
            column = as_tensor(value, name, device)
            may_be_times = column.dim() == 1 and bool(is_coarse(column).any())
            value = as_tensor(value, name, device, exact=True) if may_be_times else column
    elif value.layout != torch.strided:
        check_device(value, name, device)
        if value.dim() != 2 or value.dense_dim():
            raise ValueError(f"{name} is sparse, so it must be a matrix, but has shape {list(value.shape)}")
        silence_beta_warning()
        return _sorted_csr(*split_sparse(value.to_sparse_csr(), name), name)
    return gatherable(as_tensor(value, name, device), name)


def is_coarse(values: Tensor) -> Tensor:
    """Which are floats so large that float32 would skip whole numbers, as it does for times since 1970."""
    if not values.is_floating_point():
        return torch.zeros_like(values, dtype=torch.bool)
    return (values.abs() >= 2**24) & values.isfinite()


def _holds_numbers(value: object) -> bool:
    """By a look at its dtype or its first item; `as_tensor` refuses any other item that is no number."""
    while isinstance(value, (list, tuple, range)) and value:
        value = value[0]
    kind = getattr(getattr(value, "dtype", None), "kind", "O")
    return isinstance(value, (int, float, complex, Tensor, list, tuple, range)) or kind in "biufc"


def _holds_strings(array: Array) -> bool:
    return array.dtype == object and (array.size == 0 or any(isinstance(item, str) for item in array))


def _checked_strings(value: object, name: str) -> list[str]:
    items = np.asarray(value, object).tolist()
    if not all(isinstance(item, str) for item in items):
        row = next(i for i, item in enumerate(items) if not isinstance(item, str))
        raise TypeError(f"{name}[{row}] is {items[row]!r} among strings; replace it with one, as with .fillna('')")
    return items  # type: ignore[no-any-return]


def _sorted_csr(topology: Topology, values: Tensor, name: str) -> Tensor:
    topology = topology.validated(name)
    return make_csr(topology, topology.by_position(values))


def is_dense(column: object) -> bool:
    return isinstance(column, Tensor) and column.layout == torch.strided


def take_rows(column: Kind, ids: Tensor) -> Kind:
    """The rows `ids`, which are known to be in range, in memory of their own. Sparse rows stay sparse."""
    if isinstance(column, Tensor) and column.layout != torch.strided:
        rows, values = split_sparse(column, "the data")
        ptr, entries = concatenate_ranges(*row_slices(rows.indptr, ids))
        taken = Topology(ptr, rows.indices.index_select(0, entries).long(), None, rows.num_src)
        return cast(Kind, make_csr(taken, values.index_select(0, entries)))
    return cast(Kind, column.index_select(0, ids))


def join_rows(columns: Sequence[Kind]) -> Kind:
    """Columns of one kind, dtype and row shape, one after the other."""
    first: Any = columns[0]
    if isinstance(first, Rows):
        ptrs, values, shapes = ([getattr(rows, part) for rows in columns] for part in ("ptr", "values", "shapes"))
        return cast(Kind, first.from_parts(_join_pointers(ptrs), concatenate(values), torch.cat(shapes)))
    if first.layout == torch.strided:
        return cast(Kind, concatenate(cast(list[Tensor], columns)))
    parts = [split_sparse(column, "the data") for column in columns]
    ptr, indices = _join_pointers([rows.indptr for rows, _ in parts]), torch.cat([rows.indices for rows, _ in parts])
    return cast(Kind, make_csr(Topology(ptr, indices.long(), None, first.shape[1]), concatenate([v for _, v in parts])))


def split_rows(column: Kind, counts: list[int]) -> Sequence[Kind]:
    """Runs of rows. Dense ones lie side by side in `column`, but count their writes apart, as autograd needs."""
    if isinstance(column, Tensor) and column.layout == torch.strided:
        return cast(Sequence[Kind], column.unsafe_split_with_sizes(counts))
    return [take_rows(column, ids) for ids in torch.arange(sum(counts), device=column.device).split_with_sizes(counts)]


def blank_rows(like: Kind, count: int) -> Kind:
    """Zeros, empty strings or empty tensors, to go with the rows of `like`."""
    if isinstance(like, Rows):
        shapes = like.shapes.new_zeros(count, like.shapes.shape[1])
        ptr = pointers(shapes.prod(1) if isinstance(like, Ragged) else like.ptr.new_zeros(count))
        return cast(Kind, like.from_parts(ptr, like.values.new_zeros(int(ptr[-1])), shapes))
    if like.layout == torch.strided:
        return cast(Kind, like.new_zeros(count, *like.shape[1:]))
    rows, values = split_sparse(like, "the data")
    return cast(
        Kind, make_csr(Topology(rows.indptr.new_zeros(count + 1), rows.indices[:0], None, rows.num_src), values[:0])
    )


def _join_pointers(ptrs: list[Tensor]) -> Tensor:
    return pointers(torch.cat([ptr.diff() for ptr in ptrs]))


def moved_sparse(column: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """torch cannot pin, share or copy a sparse tensor, so its dense parts are moved."""
    rows, values = split_sparse(column, "the data")
    return make_csr(rows.moved(move), move(values))
