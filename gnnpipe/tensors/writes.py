"""Refuses or notices writes to what is handed out."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

Key = TypeVar("Key")
Value = TypeVar("Value")

_NOTHING = torch.empty(0, dtype=torch.float32, device="cpu")


class Seal:
    """Breaks when torch writes to a tensor or to a view of it. Making and asking take constant time.

    Aliases share a count of writes, and autograd gives a view a new `grad_fn` whenever that count has moved.
    Make it outside of inference mode, where nothing is counted.
    """

    __slots__ = ("_node", "_view")

    def __init__(self, tensor: Tensor) -> None:
        alias = tensor.detach()
        alias.data = _NOTHING if tensor.is_cpu else tensor.new_empty(0, dtype=torch.float32)  # integers have no grad_fn
        alias.requires_grad = True
        if torch.is_grad_enabled():
            self._view = alias.t()
        else:
            with torch.enable_grad():
                self._view = alias.t()
        self._node = self._view.grad_fn

    def is_broken(self) -> bool:
        return self._view.grad_fn is not self._node


class _ReadOnlyDict(dict[Key, Value]):
    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("this dict describes a graph and cannot be changed; build a new graph, or copy it with dict()")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def read_only(items: Mapping[Key, Value]) -> dict[Key, Value]:
    """A dict that raises when it is written to. Its copies are plain dicts."""
    return dict(items) if torch.compiler.is_compiling() else _ReadOnlyDict(items)
