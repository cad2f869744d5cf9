"""A saved folder: a JSON manifest, and the directory of .npy files that it names."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpipe.tensors.bytes import dtype_name, from_bytes, named_dtype, row_bytes, to_bytes
from gnnpipe.tensors.mapping import map_file

MANIFEST = "gnnpipe.json"
FORMAT = 1

_ARRAYS = re.compile(r"arrays-[0-9a-f]{12}")
_CHUNK_BYTES = 1 << 25


class Stream(NamedTuple):
    """A tensor that is never whole in memory: its rows come in chunks, in order."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    chunks: Iterable[Tensor]


def rows_per_chunk(tensor: Tensor) -> int:
    return max(_CHUNK_BYTES // max(row_bytes(tensor), 1), 1)


def write_array(data: Tensor | Stream, path: Path) -> dict[str, Any]:
    """Writes a .npy file, and returns what `read_array` needs."""
    if isinstance(data, Tensor):
        rows = torch.atleast_1d(data.detach())
        data = Stream(data.dtype, tuple(data.shape), rows.split(rows_per_chunk(rows)))
    header = {"descr": _numpy_dtype(data.dtype).str, "fortran_order": False, "shape": data.shape}
    with _durable(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in data.chunks:
            file.write(to_bytes(chunk).data)
    return {"file": path.name, "dtype": dtype_name(data.dtype), "shape": list(data.shape)}


def read_array(entry: dict[str, Any], arrays: Path) -> Tensor:
    """Maps a .npy file that must be exactly what the manifest says."""
    dtype, shape, path = named_dtype(entry["dtype"]), tuple(entry["shape"]), arrays / entry["file"]
    if path.parent != arrays:
        raise ValueError(f"{entry['file']!r} is not a plain file name")
    with path.open("rb") as file:
        try:
            np.lib.format.read_magic(file)
            header = np.lib.format.read_array_header_1_0(file)
            if header != (shape, False, _numpy_dtype(dtype)):
                raise ValueError(f"it should hold {entry['dtype']} data of shape {list(shape)}, not {header}")
            start = file.tell()
            return from_bytes(map_file(file)[start:], dtype, shape)
        except ValueError as error:
            raise ValueError(f"{path.name} is truncated or was changed: {error}") from None


def _numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """A dtype that NumPy lacks is stored as its bits."""
    name = dtype_name(dtype)
    is_shared = re.fullmatch(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)", name)
    return np.dtype(name if is_shared else f"u{dtype.itemsize}")


def read_manifest(folder: Path) -> dict[str, Any]:
    if not folder.exists():
        raise FileNotFoundError(f"there is no folder {folder}; gnnpipe.save writes one")
    if not (folder / MANIFEST).is_file():
        raise ValueError(f"{folder} was not written by gnnpipe.save: it is no folder with a {MANIFEST}")
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["gnnpipe_format"]
        is_newer = version > FORMAT
        if not is_newer and not (version == FORMAT and _ARRAYS.fullmatch(manifest["arrays"])):
            raise ValueError("it names no format or no arrays")
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{folder / MANIFEST} is truncated, or was not written by gnnpipe.save: {error!r}") from None
    if is_newer:
        raise ValueError(f"{folder} has format {version}, but this gnnpipe knows up to {FORMAT}; upgrade gnnpipe")
    return manifest


def write_folder(folder: Path, write_arrays: Callable[[Path], Any]) -> None:
    """All or nothing. `write_arrays` fills a directory, and returns the manifest's content."""
    if folder.exists():
        _replace_content(folder, write_arrays)
        return
    with new_folder(folder) as draft:
        _replace_content(draft, write_arrays)


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A hidden directory, which takes the name of `folder` once the block has filled it."""
    draft = folder.with_name(f".{folder.name[:100]}-{secrets.token_hex(6)}")
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(folder)
        _sync_directory(folder.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _replace_content(folder: Path, write_arrays: Callable[[Path], Any]) -> None:
    """No file is ever rewritten, so mapped ones stay valid, and one rename switches from old to new."""
    old = _old_arrays(folder)
    arrays = folder / f"arrays-{secrets.token_hex(6)}"
    arrays.mkdir()
    try:
        manifest = {"gnnpipe_format": FORMAT, "arrays": arrays.name, "content": write_arrays(arrays)}
        with _durable(arrays / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=1).encode() + b"\n")
        _sync_directory(arrays)
    except BaseException:
        shutil.rmtree(arrays, ignore_errors=True)
        raise
    (arrays / MANIFEST).replace(folder / MANIFEST)
    _sync_directory(folder)
    if old is not None:
        shutil.rmtree(old, ignore_errors=True)


def _old_arrays(folder: Path) -> Path | None:
    """Refuses a folder with anything in it but a saved object, or the remains of a killed save."""
    if folder.is_dir() and all(_ARRAYS.fullmatch(entry.name) for entry in folder.iterdir()):
        return None
    try:
        return folder / str(read_manifest(folder)["arrays"])
    except ValueError as error:
        raise FileExistsError(f"{error}. It is left as it is; save to a new or empty folder") from None


@contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _sync_directory(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
