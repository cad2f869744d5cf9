"""Tensors of every dtype as plain bytes, for files and for the wire."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gnnpipe.tensors.mapping import Array

# A quantised tensor is more than its bytes.
_DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype) and not str(dtype).startswith("torch.q")
}

# torch cannot index a vector of these, but it can index the same bits as another dtype.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def take_rows(table: Tensor, ids: Tensor, out: Tensor | None = None) -> Tensor:
    """`table[ids]`, also of the unsigned dtypes that NumPy arrays bring."""
    if table.dtype in _SIGNED:
        signed = _SIGNED[table.dtype]
        return take_rows(table.view(signed), ids, None if out is None else out.view(signed)).view(table.dtype)
    return table.index_select(0, ids) if out is None else torch.index_select(table, 0, ids, out=out)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def named_dtype(name: object) -> torch.dtype:
    if not isinstance(name, str) or name not in _DTYPES:
        raise ValueError(f"{name!r:.50} is no plain dtype of torch {torch.__version__}")
    return _DTYPES[name]


def count_bytes(dtype: torch.dtype, shape: Sequence[int]) -> int:
    """Of a tensor whose shape was read from somewhere."""
    if len(shape) > 64 or not all(type(size) is int and 0 <= size < 2**63 for size in shape):
        raise ValueError(f"{shape!r:.100} is no shape")
    return math.prod(shape) * dtype.itemsize


def row_bytes(table: Tensor) -> int:
    return math.prod(table.shape[1:]) * table.dtype.itemsize


def to_bytes(tensor: Tensor) -> Array:
    """The entries in row-major order, as uint8. It shares memory where it can."""
    packed = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return packed.as_strided([packed.numel()], [1]).view(torch.uint8).numpy()


def from_bytes(data: Array, dtype: torch.dtype, shape: Sequence[int]) -> Tensor:
    """A tensor on the memory of `data`, which is writable uint8."""
    expected = count_bytes(dtype, shape)
    if len(data) != expected:
        raise ValueError(f"{dtype_name(dtype)} data of shape {list(shape)} needs {expected} bytes, not {len(data)}")
    if expected == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(data, dtype=dtype).view(tuple(shape)).detach()  # no view, which autograd would restrict
