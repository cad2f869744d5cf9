"""Turns what users pass as times into tensors that compare exactly."""

import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.tensors.inputs import as_tensor
from gnnpipe.tensors.mapping import Array

_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.timezone.utc)
# As nanoseconds this is early 1973. In any coarser unit it lies past the year 5000.
_ONLY_NANOSECONDS = 10**17


class Clock:
    """Converts the times of one call. Dates become int64 nanoseconds, and mix only with numbers that must be those."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._dates: str | None = None  # the name of the first
        self._numbers: dict[str, Tensor] = {}  # that have not met dates yet

    def read(self, times: object, name: str) -> Tensor:
        """A tensor passes through in constant time, so its values are not checked here."""
        are_dates = False
        if not isinstance(times, Tensor):
            times, are_dates = _as_times(times, name)
        tensor = as_tensor(times, name, self.device).detach()
        if tensor.is_complex() or tensor.dtype == torch.bool:
            raise TypeError(f"{name} must hold integers, floats or datetime64, not {tensor.dtype}")
        if tensor.numel() > 0:
            if are_dates:
                self._dates = self._dates or name
            else:
                self._numbers[name] = tensor
        if self._dates:
            for other, numbers in list(self._numbers.items()):
                if not _are_nanoseconds(numbers):
                    raise TypeError(
                        f"{self._dates} holds dates, but {other} holds numbers, whose unit is unknown; pass both as "
                        "datetime64, or both as numbers in one unit"
                    )
                self._numbers.pop(other, None)
        return tensor

    def read_all(self, times: object, name: str) -> Any:
        """`read` on times, on each value of a dict, or on None. For callers that sample many times."""
        if isinstance(times, Mapping):
            return {key: self.read_all(value, f"{name}[{key!r}]") for key, value in times.items()}
        return None if times is None else self.read(times, name)


def _are_nanoseconds(numbers: Tensor) -> bool:
    """Whether they can only be dates as a graph's data hold them. The first one usually settles it."""
    if numbers.dtype != torch.int64:
        return False
    return abs(int(numbers[(0,) * numbers.dim()])) >= _ONLY_NANOSECONDS or int(numbers.abs().max()) >= _ONLY_NANOSECONDS


def _as_times(times: object, name: str) -> tuple[Array, bool]:
    """NumPy keeps Python's floats at 64 bits, where torch would round them."""
    array = as_array(times, name)
    nanoseconds = as_nanoseconds(array, name)
    if nanoseconds is not None:
        return nanoseconds, True
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold integers, floats or datetime64; this {type(times).__name__} does not")
    maybe_rounded = times if isinstance(times, (list, tuple)) and array.dtype.kind == "f" else ()
    if any(isinstance(time, int) and time != float(time) for time in maybe_rounded):
        raise ValueError(f"{name} mixes floats with integers that a float would round; make them all integers")
    return array, False


def as_array(value: object, name: str) -> Array:
    """`np.asarray`, with a pandas column of dates in a time zone as datetime64 in UTC."""
    dtype = getattr(value, "dtype", None)
    try:
        return np.asarray(value, dtype.base if getattr(dtype, "tz", None) is not None else None)  # type: ignore[union-attr]
    except ValueError as error:
        raise TypeError(f"{name} must be an array or list with rows of one shape, but is not: {error}") from None


def as_nanoseconds(array: Array, name: str, durations: bool = False) -> Array | None:
    """Dates as int64 nanoseconds since 1970 in UTC, which is also the zone of those without one. None for all else."""
    is_native = array.dtype.kind in ("Mm" if durations else "M")
    first = array.flat[0] if array.dtype == object and array.size else None
    kind = datetime.timedelta if durations and isinstance(first, datetime.timedelta) else datetime.date
    if not is_native and not isinstance(first, kind):
        return None
    missing = np.isnat(array) if is_native else [not isinstance(t, kind) or t != t for t in array.flat]
    if np.any(missing):
        place = np.argmax(missing)
        raise ValueError(f"{name}[{place}] is {array.flat[place]}, but every time must be known")
    try:
        if not is_native:
            return np.array([_nanoseconds(time) for time in array.flat], np.int64).reshape(array.shape)
        nanoseconds = array.astype(f"{array.dtype.kind}8[ns]", copy=False)
        if nanoseconds is array or np.array_equal(nanoseconds.astype(array.dtype), array):
            return nanoseconds.view(np.int64)
    except OverflowError:
        pass
    raise ValueError(f"{name} has dates that int64 nanoseconds cannot hold; pass integers in a coarser unit")


def _nanoseconds(time: datetime.date | datetime.timedelta) -> int:
    if isinstance(time, datetime.timedelta):
        return time // datetime.timedelta(microseconds=1) * 1000 + int(getattr(time, "nanoseconds", 0))
    if not isinstance(time, datetime.datetime):
        time = datetime.datetime(time.year, time.month, time.day)
    return _nanoseconds((time if time.tzinfo else time.replace(tzinfo=datetime.timezone.utc)) - _EPOCH)


def widen(times: Tensor, name: str, precision: torch.dtype) -> Tensor:
    """Checked times as int64, or as float64 if `precision`, the coarsest dtype that they will meet, is a float's."""
    wide = times.double() if times.is_floating_point() else times.long()
    if times.is_floating_point() and bool(wide.isnan().any()):
        raise ValueError(f"{name}[{_first(wide.isnan())}] is NaN, but every time must be known")
    if times.dtype == torch.uint64 and bool((wide < 0).any()):
        raise ValueError(f"{name}[{_first(wide < 0)}] does not fit int64; count time from a later start")
    if precision == torch.int64 or precision == times.dtype:
        return wide
    # An edge and its seed must tie if they are at one time, so neither may be a rounded copy of the other.
    rounded = wide.to(precision).double()
    differs = (rounded.to(wide.dtype) != wide) | (rounded >= 2.0**63 if wide.dtype == torch.int64 else False)
    if bool(differs.any()):
        raise ValueError(
            f"{name} holds {wide.view(-1)[_first(differs)].item()!r}, which the {precision} of other times would "
            "round; give all times one dtype, at best int64"
        )
    return rounded


def coarsest(dtypes: list[torch.dtype]) -> torch.dtype:
    """The least precise float among them; int64 if there is none."""
    floats = [dtype for dtype in dtypes if dtype.is_floating_point]
    return max(floats, key=lambda dtype: torch.finfo(dtype).eps, default=torch.int64)


def _first(mask: Tensor) -> int:
    return int(mask.view(-1).nonzero()[0])
