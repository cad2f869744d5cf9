"""Indexes that are built from a user's arrays, and kept while those stay the same."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from gnnpipe.tensors.watch import Watch

Index = TypeVar("Index")


class _Copy:
    """A `Watch` for memory whose changes torch does not count: NumPy's, and that of inference tensors."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.clone()

    def is_still(self, tensor: Tensor) -> bool:
        return self.tensor.dtype == tensor.dtype and self.tensor.equal(tensor)


class Kept(Generic[Index]):
    """The last `count` indexes of each graph or topology, for as long as that lives."""

    def __init__(self, count: int = 3) -> None:
        self._count = count
        self._entries: dict[int, list[tuple[list[Any], Index]]] = {}  # by id, as tensors cannot be compared
        self._building = threading.Lock()

    def get(
        self, owner: object, given: Sequence[Any], tensors: Sequence[Tensor | None], build: Callable[[], Index]
    ) -> Index:
        """`build()`, which reads `tensors`. Those are what the user's `given` arrays were converted to."""
        if (index := self._find(owner, tensors)) is not None:
            return index
        with self._building, torch.inference_mode(False):  # an index may be trained on later
            if (index := self._find(owner, tensors)) is not None:
                return index
            watches = [_watch(array, tensor) for array, tensor in zip(given, tensors, strict=True)]
            index = build()
            if id(owner) not in self._entries:
                weakref.finalize(owner, self._entries.pop, id(owner), None)
            self._entries[id(owner)] = [(watches, index), *self._entries.get(id(owner), [])][: self._count]
            return index

    def _find(self, owner: object, tensors: Sequence[Tensor | None]) -> Index | None:
        for watches, index in self._entries.get(id(owner), ()):
            if len(watches) == len(tensors) and all(map(_is_still, watches, tensors)):
                return index
        return None


def _watch(array: Any, tensor: Tensor | None) -> Watch | _Copy | None:
    if tensor is None:
        return None
    return Watch(tensor) if isinstance(array, Tensor) and not tensor.is_inference() else _Copy(tensor)


def _is_still(watch: Watch | _Copy | None, tensor: Tensor | None) -> bool:
    if watch is None or tensor is None:
        return watch is None and tensor is None
    return watch.is_still(tensor)
