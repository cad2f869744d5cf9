"""Tensors as .npy files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpipe.tensors.bytes import dtype_name, from_bytes, named_dtype, row_bytes, to_bytes
from gnnpipe.tensors.mapping import map_file

_CHUNK_BYTES = 1 << 25
_IDS_PER_SCAN = 1 << 18


class Stream(NamedTuple):
    """A tensor that need never be whole in memory: its rows come in chunks, in order."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    chunks: Iterable[Tensor]
    whole: Tensor | None = None

    @staticmethod
    def of(tensor: Tensor) -> "Stream":
        rows = torch.atleast_1d(tensor.detach())
        return Stream(tensor.dtype, tuple(tensor.shape), rows.split(rows_per_chunk(rows)), tensor)


def rows_per_chunk(tensor: Tensor) -> int:
    return max(_CHUNK_BYTES // max(row_bytes(tensor), 1), 1)


def write_array(data: Stream, path: Path, advance: Callable[[int], None]) -> dict[str, Any]:
    """Writes a .npy file, and returns its entry in the manifest."""
    header = {"descr": _numpy_dtype(data.dtype).str, "fortran_order": False, "shape": data.shape}
    with durable(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in data.chunks:
            advance(file.write(to_bytes(chunk).data))
    return {"file": path.name, "dtype": dtype_name(data.dtype), "shape": list(data.shape)}


def read_array(entry: dict[str, Any], arrays: Path) -> Tensor:
    """Maps a .npy file that must be exactly what its entry says."""
    with _opened(entry, arrays) as file:
        data = map_file(arrays / entry["file"])[file.tell() :]
        return from_bytes(data, named_dtype(entry["dtype"]), entry["shape"])


def scan_array(entry: dict[str, Any], arrays: Path) -> Iterator[tuple[int, Tensor]]:
    """A vector of ids in small pieces, each with its offset."""
    with _opened(entry, arrays) as file:
        for offset in range(0, entry["shape"][0], _IDS_PER_SCAN):
            yield offset, torch.from_numpy(np.fromfile(file, entry["dtype"], _IDS_PER_SCAN))


@contextmanager
def _opened(entry: dict[str, Any], arrays: Path) -> Iterator[BinaryIO]:
    """The file, just after its header."""
    dtype, shape, path = named_dtype(entry["dtype"]), tuple(entry["shape"]), arrays / entry["file"]
    if path.parent != arrays:
        raise ValueError(f"{entry['file']!r} is not a plain file name")
    with path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            header = np.lib.format.read_array_header_1_0(file)
            if header != (shape, False, _numpy_dtype(dtype)):
                raise ValueError(f"it should hold {entry['dtype']} data of shape {list(shape)}, not {header}")
            yield file
        except ValueError as error:
            raise ValueError(f"{path.name} is truncated or was changed: {error}") from None


def _numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """A dtype that NumPy lacks is stored as its bits."""
    name = dtype_name(dtype)
    is_shared = re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)", name)
    return np.dtype(name if is_shared else f"u{dtype.itemsize}")


@contextmanager
def durable(path: Path) -> Iterator[BinaryIO]:
    """A new file, which is on the disk once the block ends."""
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
