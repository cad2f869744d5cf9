"""Turns what users pass as times into tensors that compare exactly."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.tensors.inputs import ArrayLike, as_tensor


class Clock:
    """Converts the times of one call. Dates become int64 nanoseconds, and cannot be mixed with plain numbers."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._first_name: dict[bool, str] = {}  # by whether the times were dates

    def read(self, times: ArrayLike, name: str) -> Tensor:
        """A tensor passes through in constant time, so its values are not checked here."""
        are_dates = False
        if not isinstance(times, Tensor):
            times, are_dates = _as_array(times, name)
        tensor = as_tensor(times, name, self.device).detach()
        if tensor.is_complex() or tensor.dtype == torch.bool:
            raise TypeError(f"{name} must hold integers, floats or datetime64, not {tensor.dtype}")
        if tensor.numel() > 0:
            self._first_name.setdefault(are_dates, name)
        if len(self._first_name) == 2:
            raise TypeError(
                f"{self._first_name[True]} holds dates, but {self._first_name[False]} holds numbers, whose unit is "
                "unknown; pass both as datetime64, or both as numbers in one unit"
            )
        return tensor

    def read_all(self, times: Any, name: str) -> Any:
        """`read` on times, on each value of a dict, or on None. For callers that sample many times."""
        if isinstance(times, Mapping):
            return {key: self.read_all(value, f"{name}[{key!r}]") for key, value in times.items()}
        return None if times is None else self.read(times, name)


def _as_array(times: Any, name: str) -> tuple[Any, bool]:
    """NumPy keeps Python's floats at 64 bits, where torch would round them."""
    has_zone = getattr(getattr(times, "dtype", None), "tz", None) is not None
    array = np.asarray(times, "datetime64[ns]" if has_zone else None)
    if array.dtype.kind == "M":
        if np.isnat(array).any():
            raise ValueError(f"{name}[{np.isnat(array).argmax()}] is NaT, but every time must be known")
        try:
            nanoseconds = array.astype("datetime64[ns]", copy=False)
            is_exact = nanoseconds is array or np.array_equal(nanoseconds.astype(array.dtype), array)
        except OverflowError:
            is_exact = False
        if not is_exact:
            raise ValueError(f"{name} has dates that int64 nanoseconds cannot hold; pass integers in a coarser unit")
        return nanoseconds.view(np.int64), True
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must hold integers, floats or datetime64; this {type(times).__name__} does not")
    may_have_rounded = isinstance(times, (list, tuple)) and array.dtype.kind == "f"
    if may_have_rounded and any(isinstance(time, int) and time != float(time) for time in times):
        raise ValueError(f"{name} mixes floats with integers that a float would round; make them all integers")
    return array, False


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
