"""Memory for gathered rows, reused once nothing refers to it."""

import math
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnpipe.tensors.bytes import take_rows
from gnnpipe.tensors.mapping import Array

_SMALLEST = 1 << 20  # bytes; below this the allocator reuses memory by itself
_ALIGNMENT = 64
_KEPT, _KEPT_BYTES = 3, 1 << 27  # free buffers beyond both of these go back to the system


def pinned_empty(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Page-locked memory. torch keeps it for reuse, once it is dropped and the copies from it have ended."""
    return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=True)


class Buffers:
    """Spares a large gather the page faults of fresh memory, which take longer than the gather.

    A buffer is lent as a NumPy view that only a tensor's storage refers to. So that view dies, and the
    buffer comes back, exactly when the last tensor, view or array on that storage is gone.
    """

    def __init__(self) -> None:
        self._free: deque[Array] = deque()  # no lock: a finalizer can run at any point

    def gather(self, rows: Tensor, ids: Tensor, pinned: bool = False) -> Tensor:
        """`rows[ids]`; with `pinned`, where a GPU can fetch it from, if it is large."""
        shape = (ids.shape[0], *rows.shape[1:])
        size = math.prod(shape) * rows.element_size()
        if size < _SMALLEST or not rows.is_cpu or rows.requires_grad:
            return take_rows(rows, ids)
        out = pinned_empty(shape, rows.dtype) if pinned else self._lend(size).view(rows.dtype).view(shape)
        return take_rows(rows, ids, out)

    def _lend(self, size: int) -> Tensor:
        try:
            buffer = self._free.pop()
        except IndexError:
            buffer = np.empty(0, np.uint8)
        if len(buffer) < size + _ALIGNMENT:
            buffer = np.empty(size + size // 4, np.uint8)  # room for larger batches costs nothing until it is touched
        lent = buffer[-buffer.ctypes.data % _ALIGNMENT :][:size]
        weakref.finalize(lent, self._take_back, buffer).atexit = False
        return torch.from_numpy(lent)

    def _take_back(self, buffer: Array) -> None:
        if len(self._free) < max(_KEPT, _KEPT_BYTES // len(buffer)):
            self._free.append(buffer)

    def __reduce__(self) -> tuple[object, ...]:
        return Buffers, ()
