"""Turns what users pass into tensors, or says what is wrong with it."""

import operator
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gnnpipe.tensors.checks import check_at_least, check_per_edge, check_row_count, checked_ids, checked_integers
from gnnpipe.tensors.checks import check_device as check_device
from gnnpipe.tensors.mapping import Array, map_again


class HasArray(Protocol):
    def __array__(self) -> Array: ...


ArrayLike = Tensor | HasArray | Sequence[object]  # NumPy's arrays and pandas' columns have `__array__`

INDEX_DTYPES = (torch.int32, torch.int64)
CPU = torch.device("cpu")
_HALVES = (torch.float16, torch.bfloat16)
_WIDE_UNSIGNED = {torch.uint16, torch.uint32, torch.uint64}


class Shaped(Protocol):
    @property
    def shape(self) -> torch.Size: ...


def as_tensor(value: object, name: str, device: torch.device | None = None, exact: bool = False) -> Tensor:
    """A dense tensor, sharing memory where it can. Only what is not a tensor yet is moved to `device`.

    Without one it stays on the CPU, whatever torch's default device. Python's floats get torch's default dtype,
    or with `exact` keep their 64 bits.
    """
    if isinstance(value, Tensor):
        if value.layout != torch.strided:
            raise TypeError(f"{name} must be dense, not {value.layout}; call .to_dense() on it")
        check_device(value, name, device)
        return value
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise ValueError(f"{name} has masked entries, which a tensor cannot hold; replace them with .filled(VALUE)")
    try:
        if exact or hasattr(value, "__array__"):
            value = _shareable(np.asarray(value))
        return torch.as_tensor(value, device=device or CPU)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{name} must be a tensor, or an array or list of numbers; this {type(value).__name__} is not: {error}"
        ) from None


def _shareable(array: Array) -> Array:
    """torch shares only writable memory in native byte order, with strides of whole, forward steps."""
    if array.dtype.isnative and all(step >= 0 and step % max(array.itemsize, 1) == 0 for step in array.strides):
        writable = array if array.flags.writeable else map_again(array)
        if writable is not None:
            return writable
    return array.astype(array.dtype.newbyteorder("="), order="C")


def gatherable(values: Tensor, name: str) -> Tensor:
    """torch cannot gather single unsigned numbers wider than a byte, so a vector of them becomes int64."""
    if values.dtype not in _WIDE_UNSIGNED or values.dim() > 1:
        return values
    signed = values.long()
    if bool((signed < 0).any()):
        raise ValueError(f"{name} holds a number that does not fit int64; keep its bits with a view as int64")
    return signed


def concatenate(tensors: Sequence[Tensor], stack: bool = False) -> Tensor:
    """`torch.cat` or `torch.stack`, which under CPU autocast refuse the half precision that is not autocast's own."""
    join = torch.stack if stack else torch.cat
    if tensors[0].dtype not in _HALVES:
        return join(tensors)  # type: ignore[arg-type]
    with torch.autocast("cpu", enabled=False):
        return join(tensors)  # type: ignore[arg-type]


def as_integers(value: object, name: str, device: torch.device | None = None) -> Tensor:
    """An int32 or int64 tensor."""
    return checked_integers(as_tensor(value, name, device), name)


def as_ids(value: object, name: str, device: torch.device | None = None, mask_of: int | None = None) -> Tensor:
    """One-dimensional int32 or int64 ids. With `mask_of`, a boolean mask of that length names its true items."""
    return checked_ids(as_tensor(value, name, device), name, mask_of)


def check_range(ids: Tensor, name: str, bound: int, what: str = "nodes") -> None:
    """Raises an IndexError that names the first id outside `range(bound)`."""
    if ids.numel() == 0:
        return
    extremes = ids.aminmax()
    low, high = extremes if ids.is_cpu else torch.stack(extremes).tolist()  # one wait for a device
    if int(low) < 0 or int(high) >= bound:
        place = ((ids < 0) | (ids.long() >= bound)).nonzero()[0].tolist()
        raise IndexError(
            f"{name}{place} is {int(ids[tuple(place)])}, but there are {bound} {what}: "
            f"ids must be at least 0 and below {bound}"
        )


def check_rows(tensor: Shaped, name: str, rows: int, what: str) -> None:
    check_row_count(list(tensor.shape), name, rows, what)


def as_edge_values(value: object, name: str, num_edges: int, device: torch.device) -> Tensor:
    """One number per edge."""
    values = as_tensor(value, name, device)
    check_per_edge(values, name, num_edges)
    return gatherable(values, name)


def as_int(value: Any, name: str, minimum: int = 0) -> int:
    """A Python int from any kind of integer."""
    if isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, not {value}")
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    check_at_least(number, name, minimum)
    return number
