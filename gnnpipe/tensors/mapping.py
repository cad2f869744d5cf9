"""Files as memory that torch may write to, without the writes reaching the file."""

import mmap
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

Array = np.ndarray[Any, Any]

# A process may have only so many mappings, and this little is cheaper to read.
_MAX_READ = 1 << 14

# Copying this much takes no longer than finding out which file an array maps.
_MAX_COPY = 1 << 20

# torch's mappings hold no file descriptor, but Linux refuses one that is larger than RAM and swap.
_MAX_RESERVED = 1 << 28
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names it from 3.13 on


def map_file(path: Path) -> Array:
    """All bytes of a file. A write changes this process's copy of one page."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= _MAX_READ:
            return np.fromfile(file, np.uint8)
        if sys.platform == "win32":
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
        if sys.platform == "linux" and size > _MAX_RESERVED:
            return np.frombuffer(mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE), np.uint8)
    return torch.from_file(str(path), False, size, dtype=torch.uint8, device="cpu").numpy()


def map_again(array: Array) -> Array | None:
    """A writable twin of a large read-only `np.memmap`, or of a view of one. None for any other array."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_shared_file = isinstance(whole, np.memmap) and whole.mode == "r" and whole.filename is not None
    if not is_shared_file or array.nbytes <= _MAX_COPY or (path := _current_path(whole)) is None:
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return np.ndarray(array.shape, array.dtype, map_file(path), offset, array.strides)


def _current_path(whole: Any) -> Path | None:
    """Where the mapped file is now. Another may have taken the name that it was opened by."""
    start, size = np.frombuffer(whole.base, np.uint8).ctypes.data, len(whole.base)
    link = Path(f"/proc/self/map_files/{start:x}-{start + size + -size % mmap.PAGESIZE:x}")
    if link.is_symlink():  # Linux
        return link.readlink() if link.readlink().exists() else None
    path, step = Path(whole.filename), max(whole.nbytes // 1024, 1) | 1
    if not path.exists() or path.stat().st_size != whole.base.size():
        return None
    again = np.memmap(path, np.uint8, "r", whole.offset, whole.nbytes)
    return path if np.array_equal(whole.ravel("K").view(np.uint8)[::step], again[::step]) else None
