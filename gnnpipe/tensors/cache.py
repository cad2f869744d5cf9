"""Indexes that are built from a user's arrays, and kept while those stay the same."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

import torch
from torch import Tensor

from gnnpipe.tensors.writes import write_count

Index = TypeVar("Index")

_SHORT = 2**17  # comparing this many numbers costs less than a small call
_SPOTS = 1024


def spots_of(tensor: Tensor) -> Tensor:
    """All of a short tensor, and evenly spaced entries of a long one."""
    return tensor if len(tensor) <= _SHORT else tensor[:: len(tensor) // _SPOTS]


class Snapshot:
    """A tensor's values at one time. A short tensor is always compared in full, as is one whose writes nobody counts.

    For a long one the count of writes must stand still and spot checks agree. That misses a few entries written
    through `.data` or NumPy, which `holds_at` finds if they matter.
    """

    def __init__(self, tensor: Tensor, is_counted: bool, is_whole: bool) -> None:
        self.is_exact = len(tensor) <= _SHORT or not is_counted or tensor.is_inference()
        self._spot_values = (tensor if self.is_exact else spots_of(tensor)).clone()
        self._values = self._spot_values if self.is_exact else tensor.clone() if is_whole else None
        self._source = tensor.detach()  # so that no other tensor gets its address
        self._stamp = None if self.is_exact else _stamp(tensor)

    def holds(self, tensor: Tensor, is_counted: bool) -> bool:
        if tensor.dtype != self._source.dtype or tensor.shape != self._source.shape:
            return False
        stamp = None if self.is_exact or not is_counted or tensor.is_inference() else _stamp(tensor)
        if stamp is not None and stamp == self._stamp:
            return self._spot_values.equal(spots_of(tensor))
        if self._values is None or not self._values.equal(tensor):
            return False
        if stamp is not None:
            self._source, self._stamp = tensor.detach(), stamp
        return True

    def holds_at(self, tensor: Tensor, places: Sequence[Tensor]) -> bool:
        """Whether a whole snapshot agrees with `tensor` at these places."""
        assert self._values is not None
        if len(tensor) <= 12 * sum(map(len, places)):  # in order, memory is that much faster
            return self._values.equal(tensor)
        at = torch.cat(list(places))  # one wait for a device
        return self._values.index_select(0, at).equal(tensor.index_select(0, at))


def _stamp(tensor: Tensor) -> tuple[int, tuple[int, ...], int]:
    return tensor.data_ptr(), tensor.stride(), write_count(tensor)


# A tensor, and whether torch counts the writes to it, as it does not for one that stands in for an array or a list.
Source = tuple[Tensor, bool] | None
Entry = tuple[Index, list[Snapshot | None]]


class IndexCache(Generic[Index]):
    """The last `count` indexes of each graph or topology, for as long as that lives."""

    def __init__(self, count: int, keeps_values: bool) -> None:
        self._count, self._keeps_values = count, keeps_values
        self._entries: dict[int, list[Entry[Index]]] = {}  # by id, as tensors cannot be compared
        self._building = threading.Lock()

    def get(self, owner: object, sources: Sequence[Source], build: Callable[[], Index]) -> Entry[Index]:
        """`build()`, which reads `sources`, with a snapshot of each."""
        if (entry := self._find(owner, sources)) is not None:
            return entry
        with self._building, torch.inference_mode(False):  # an index may be trained on later
            if (entry := self._find(owner, sources)) is not None:
                return entry
            snapshots = [source and Snapshot(*source, self._keeps_values) for source in sources]
            entry = build(), snapshots
            if id(owner) not in self._entries:
                weakref.finalize(owner, self._entries.pop, id(owner), None)
            self._entries[id(owner)] = [entry, *self._entries.get(id(owner), [])][: self._count]
            return entry

    def drop(self, owner: object, index: Index) -> None:
        with self._building:
            self._entries[id(owner)] = [entry for entry in self._entries[id(owner)] if entry[0] is not index]

    def _find(self, owner: object, sources: Sequence[Source]) -> Entry[Index] | None:
        for entry in self._entries.get(id(owner), ()):
            if len(entry[1]) == len(sources) and all(map(_holds, entry[1], sources)):
                return entry
        return None


def _holds(snapshot: Snapshot | None, source: Source) -> bool:
    if snapshot is None or source is None:
        return snapshot is None and source is None
    return snapshot.holds(*source)
