"""Refuses or notices writes to what is handed out."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NoReturn, TypeVar

import torch
from torch import Tensor

Key = TypeVar("Key")
Value = TypeVar("Value")


def write_count(tensor: Tensor) -> int:
    """How often torch has written to a tensor or its views. Writes through `.data` or NumPy are not counted.

    Inference tensors have no count. This is autograd's own, for which torch has no public name.
    """
    return tensor._version


class _ReadOnlyDict(dict[Key, Value]):
    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this dict describes a graph and cannot be changed; build a new graph, or copy it with dict()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


def view_of(items: Mapping[Key, Value]) -> Mapping[Key, Value]:
    """A view that raises when it is written to, in constant time."""
    return items if torch.compiler.is_compiling() else MappingProxyType(items)


def read_only(items: Mapping[Key, Value]) -> dict[Key, Value]:
    """A dict that raises when it is written to. Its copies are plain dicts."""
    return dict(items) if torch.compiler.is_compiling() else _ReadOnlyDict(items)
