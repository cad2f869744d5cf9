"""Files as memory that torch may write to, without the writes reaching the file."""

import mmap
import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

Array = np.ndarray[Any, Any]

# Each mapping holds a file descriptor, and a process has few. This little is cheaper to read.
_MAX_READ = 1 << 14

# Copying this much takes no longer than finding out which file an array maps.
_MAX_COPY = 1 << 20

# Without this flag, which Python names from 3.13 on, Linux refuses a mapping larger than RAM and swap.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


def map_file(file: BinaryIO) -> Array:
    """All bytes of an open file. A write changes this process's copy of one page."""
    if os.fstat(file.fileno()).st_size <= _MAX_READ:
        file.seek(0)
        return np.fromfile(file, np.uint8)
    if sys.platform == "win32":
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), np.uint8)
    return np.frombuffer(mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE), np.uint8)


def map_again(array: Array) -> Array | None:
    """A writable twin of a large read-only `np.memmap`, or of a view of one. None for any other array."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    is_shared_file = isinstance(whole, np.memmap) and whole.mode == "r" and whole.filename is not None
    if not is_shared_file or array.nbytes <= _MAX_COPY or not _is_still_at(whole, os.path.realpath(whole.filename)):
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    with open(whole.filename, "rb") as file:
        return np.ndarray(array.shape, array.dtype, map_file(file), offset, array.strides)


def _is_still_at(whole: Any, path: str) -> bool:
    """Whether `path` names the mapped file yet, and not one that has taken its place."""
    if not os.path.exists(path) or os.path.getsize(path) != whole.base.size():
        return False
    if sys.platform != "linux":
        # Only Linux names the file behind an address. Elsewhere, compare bytes from all over it.
        step = max(whole.nbytes // 1024, 1) | 1
        again = np.memmap(path, np.uint8, "r", whole.offset, whole.nbytes)
        return bool(np.array_equal(whole.ravel("K").view(np.uint8)[::step], again[::step]))
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        addresses, *_, name = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in addresses.split(b"-"))
        if start <= whole.ctypes.data < end:
            return name == os.fsencode(path)
    return False
