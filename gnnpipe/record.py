"""What all of gnnpipe's data types share: moving between devices, and pickling."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnpipe.fields import Fields
from gnnpipe.topology import Topology

Self = TypeVar("Self", bound="Record")


class Record:
    """An object whose attributes are dense tensors, or containers of them.

    A `cached_property` is derived state: it is neither moved nor pickled. Keep sparse tensors in
    those alone, as torch cannot copy, share or reload all of them.
    """

    def to(self: Self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """The same data on `device`."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"device must be a device, not {device}; cast the tensors that you need one by one")
        return self.moved(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self: Self) -> Self:
        """The same data in page-locked memory, from which it reaches a GPU sooner."""
        return self.moved(lambda tensor: tensor.contiguous().pin_memory())

    def moved(self: Self, move: Callable[[Tensor], Tensor]) -> Self:
        """A copy that holds `move(tensor)` in place of each tensor."""
        result = object.__new__(type(self))
        vars(result).update(map_tensors(self.__getstate__(), move))
        return result

    def __copy__(self: Self) -> Self:
        """The same tensors, in dicts of its own."""
        return self.moved(lambda tensor: tensor)

    def __getstate__(self) -> dict[str, Any]:
        kind = type(self)
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(kind, name, None), cached_property)
        }


def map_tensors(value: Any, move: Callable[[Tensor], Tensor]) -> Any:
    """`value` with `move` applied to each tensor in it, through records, dicts, lists and tuples."""
    if isinstance(value, Tensor):
        return move(value)
    if isinstance(value, (Record, Topology)):
        return value.moved(move)
    if isinstance(value, Fields):
        return value.moved(move, move(torch.empty(0, device=value.device)).device)
    if isinstance(value, dict):
        return {key: map_tensors(item, move) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [map_tensors(item, move) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
