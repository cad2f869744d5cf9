"""Arrays from the files of `numpy.savez` and `torch.save`, with none of the code that such a file can name."""

import math
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from gnnpipe.datasets.tables import Array, Table

_STORAGE_DTYPES = {
    "Bool": "?", "Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8",
    "Half": "<f2", "Float": "<f4", "Double": "<f8",
}  # fmt: skip


def read_npz(path: Path) -> dict[str, Table]:
    with _reading(path, "numpy.savez") as file, np.load(file, allow_pickle=False) as arrays:
        tables = {key: Table(f"{path}[{key!r}]", np.atleast_1d(arrays[key])) for key in arrays}
        if odd := [key for key, table in tables.items() if table.values.dtype.kind not in "biuf"]:
            raise ValueError(f"{odd} are not numbers")
    return tables


def read_pt(path: Path) -> Any:
    """Dicts as they were saved, with an array in place of each array, tensor or list.

    `torch.load` will not do: its `weights_only` refuses NumPy's arrays, and is not safe before torch 2.6.
    """
    with _reading(path, "torch.save") as file:
        if file.peek(2)[:2] == b"PK":  # type: ignore[attr-defined]
            with zipfile.ZipFile(file) as archive:
                folder = archive.namelist()[0].partition("/")[0]
                with archive.open(f"{folder}/data.pkl") as member:
                    reader = _Reader(member)
                    saved = reader.load()
                storages = {key: _array(archive.read(f"{folder}/data/{key}"), d) for key, d in reader.dtypes.items()}
        else:  # before torch 1.6: three pickles of preamble, the object, the order of its storages, and those
            for _ in range(3):
                _Reader(file).load()
            reader, storages = _Reader(file), {}
            saved = reader.load()
            for key in _Reader(file).load():
                dtype = reader.dtypes[key]
                storages[key] = _array(file.read(int.from_bytes(file.read(8), "little") * dtype.itemsize), dtype)
        return _built(saved, storages, 2)


@contextmanager
def _reading(path: Path, writer: str) -> Iterator[IO[bytes]]:
    if not path.is_file():
        raise ValueError(f"{path} is missing")
    with path.open("rb") as file:
        try:
            yield file
        except MemoryError:
            raise
        except Exception as error:  # a damaged pickle can raise anything
            raise ValueError(f"{path} must be a whole file of plain arrays from {writer}: {error}") from None


class _Call:
    """Records a call that the pickle asks for, and the state that it then gives to the result."""

    def __init__(self, name: str, *arguments: Any) -> None:
        self.name, self.arguments = name, arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    """Never hands the pickle a function of NumPy or torch: `ndarray` itself would turn its bytes into pointers."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, np.dtype[Any]] = {}  # by storage

    def find_class(self, module: str, name: str) -> Callable[..., object] | str:
        if module == "torch" and name.removesuffix("Storage") in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name.removesuffix("Storage")]
        match module.partition(".")[0], name:
            case ("numpy", "dtype" | "ndarray" | "_reconstruct" | "_frombuffer") | ("torch", "_rebuild_tensor_v2"):
                return lambda *arguments: _Call(name, *arguments)
            case "numpy", "scalar":
                return lambda dtype, data: _array(data, _dtype(dtype)).item()
            case "_codecs", "encode":
                return lambda text, _: str.encode(text, "latin1")
            case "builtins" | "__builtin__", "bytes":
                return lambda: b""
            case "collections", "OrderedDict":
                return lambda: OrderedDict()
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is not loaded")

    def persistent_load(self, pid: Any) -> Any:
        _, dtype, key, *_ = pid
        self.dtypes[key] = np.dtype(str(dtype))
        return key


def _built(saved: Any, storages: dict[str, Array], depth: int) -> Any:
    match saved:
        case dict() if depth:
            return {str(key): _built(value, storages, depth - 1) for key, value in saved.items()}
        case _Call(name="_rebuild_tensor_v2", arguments=(key, offset, shape, strides, *_)):
            if math.prod(shape) <= len(storages[key]):
                return torch.from_numpy(storages[key]).as_strided(shape, strides, offset).numpy().copy()
        case _Call(name="_reconstruct", state=(_, shape, dtype, is_fortran, data)):
            flat = _from_list(data) if isinstance(data, list) else _array(data, _dtype(dtype))
            return flat.reshape(shape, order="F" if is_fortran else "C")
        case _Call(name="_frombuffer", arguments=(data, dtype, shape, order)):
            return _array(data, _dtype(dtype)).reshape(shape, order=order)
        case list() | tuple():
            return _from_list(saved)
        case int() | float() | str():
            return np.array([saved])
    raise ValueError(f"it holds a {type(saved).__name__} that is no plain array")


def _from_list(items: list[Any] | tuple[Any, ...]) -> Array:
    kinds = set(map(type, items))
    if kinds != {str} and not kinds <= {bool, int, float}:
        raise ValueError("it holds a list of other things than numbers or strings")
    return np.array(items, object if kinds == {str} else None)


def _dtype(saved: _Call) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(str(saved.arguments[0])).newbyteorder(saved.state[1])
    return dtype


def _array(data: bytes, dtype: np.dtype[Any]) -> Array:
    if dtype.kind not in "biufU":
        raise ValueError(f"it holds an array of {dtype}")
    return np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
