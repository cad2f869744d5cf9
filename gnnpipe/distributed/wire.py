"""Messages between processes: JSON that describes its tensors, then their bytes. Nothing is pickled.

A message is `GNP2`, the JSON's length in four bytes, the JSON, and each tensor in the order that the
JSON names them. Every part is padded to a multiple of 8 bytes.
"""

import json
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.columns import Ragged, Rows, Strings
from gnnpipe.sparse import make_csr
from gnnpipe.tensors.bytes import count_bytes, dtype_name, from_bytes, named_dtype, to_bytes
from gnnpipe.tensors.mapping import Array
from gnnpipe.topology import Topology

_MAGIC = b"GNP2"
_PREFIX = struct.Struct("<4sI")
_MAX_JSON = 1 << 24
_PADDING = np.zeros(8, np.uint8)

# Smaller parts are joined, as each chunk has a fixed cost. Larger ones are cut, so that the receiver
# unpacks one chunk while the next one travels.
_MIN_CHUNK, _MAX_CHUNK = 1 << 18, 1 << 20

Message = dict[str, Any]

REFUSALS = {kind.__name__: kind for kind in (ValueError, TypeError, IndexError)}

_BUILDERS: dict[str, Callable[..., Any]] = {
    "__dict__": lambda *items: dict(items),
    "__tuple__": lambda *items: items,
    "__Topology__": Topology,
    "__Strings__": Strings.from_parts,
    "__Ragged__": Ragged.from_parts,
    "__times__": lambda dtype, ticks: ticks.numpy().astype(dtype)[()],
    "__csr__": lambda indptr, indices, values, width: make_csr(Topology(indptr, indices, None, width), values),
}


@dataclass
class Ids:
    """A list of integers from 0 to `bound`. They arrive as int64, and travel as int32 where that holds them."""

    values: Tensor
    bound: int


def encode(message: Message) -> list[Array]:
    """The parts, as bytes, of a dict that holds JSON's types, `Ids`, tensors and what `_BUILDERS` names."""
    parts: list[Array] = []
    text = json.dumps(_describe(parts, message), separators=(",", ":")).encode()
    head = np.frombuffer(_PREFIX.pack(_MAGIC, len(text)) + text, np.uint8)
    return [piece for part in (head, *parts) for piece in (part, _PADDING[: -len(part) % 8]) if len(piece)]


def _describe(parts: list[Array], value: object) -> Any:
    """Adds its tensors to `parts`. As a closure that calls itself, it would hold them in a cycle."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Ids):
        name, dtype = ("ids", np.int32) if value.bound < 2**31 else ("int64", np.int64)
        parts.append(np.ascontiguousarray(value.values.numpy(), dtype).view(np.uint8))
        return {"__tensor__": [name, value.values.shape]}
    if isinstance(value, Rows):
        return {f"__{type(value).__name__}__": _describe(parts, [value.ptr, value.values, value.shapes])}
    if isinstance(value, np.ndarray):  # of dates or durations
        return {"__times__": [value.dtype.str, _describe(parts, torch.from_numpy(value.astype(np.int64)))]}
    if isinstance(value, Tensor) and value.is_sparse_csr:
        return {
            "__csr__": _describe(parts, [value.crow_indices(), value.col_indices(), value.values(), value.shape[1]])
        }
    if isinstance(value, Tensor):
        parts.append(to_bytes(value))
        return {"__tensor__": [dtype_name(value.dtype), value.shape]}
    if isinstance(value, Topology):
        bound = max(value.num_src, value.num_edges)
        rows = [Ids(ids, bound) if ids.dtype == torch.int64 else ids for ids in (value.indptr, value.indices)]
        return {"__Topology__": _describe(parts, [*rows, value.edge_ids, value.num_src])}
    if isinstance(value, (list, tuple)):
        items = [_describe(parts, item) for item in value]
        return {"__tuple__": items} if type(value) is tuple else items
    if not isinstance(value, Mapping):
        raise TypeError(f"a {type(value).__name__} cannot be sent; pass numbers, strings or tensors")
    if all(isinstance(key, str) and key[:2] != "__" for key in value):
        return {key: _describe(parts, item) for key, item in value.items()}
    return {"__dict__": [[_describe(parts, key), _describe(parts, item)] for key, item in value.items()]}


def as_bytes(message: Message) -> bytes:
    return b"".join(part.data for part in encode(message))


def in_chunks(parts: Iterable[Array]) -> Iterator[Array]:
    """The same bytes, cut at multiples of 8."""
    small: list[Array] = []
    for part in parts:
        whole = 0 if len(part) < _MIN_CHUNK else len(part) // 8 * 8
        if whole and small:
            yield np.concatenate(small)
            small = []
        for start in range(0, whole, _MAX_CHUNK):
            yield part[start : min(start + _MAX_CHUNK, whole)]
        if whole < len(part):
            small.append(part[whole:])
    if small:
        yield np.concatenate(small)


def decode(chunks: Iterable[Any], max_bytes: float = math.inf) -> Message:
    """The message, in memory of its own. Tensors that claim more than `max_bytes` in all are never allocated."""
    reader = _Reader(chunks, max_bytes)
    magic, length = _PREFIX.unpack(reader.read(_PREFIX.size).data)
    if magic != _MAGIC or length > _MAX_JSON:
        raise ValueError(f"it must start with {_MAGIC!r} and at most {_MAX_JSON} bytes of JSON")
    try:
        message = json.loads(reader.read(length).tobytes(), object_hook=reader.value)
    except (TypeError, AttributeError, IndexError, RuntimeError) as error:
        raise ValueError(f"its JSON is wrong: {error!s:.200}") from None
    if not isinstance(message, dict) or len(reader.chunk) or next(reader.chunks, None) is not None:
        raise ValueError("it must be one JSON object, followed by its tensors and nothing else")
    return message


class _Reader:
    def __init__(self, chunks: Iterable[Any], max_bytes: float) -> None:
        self.chunks, self.chunk, self.allowance = iter(chunks), _PADDING[:0], max_bytes

    def value(self, entry: Message) -> Any:
        if "__tensor__" not in entry:
            kind = next(iter(entry), "")
            return _BUILDERS[kind](*entry[kind]) if kind in _BUILDERS else entry
        name, shape = entry["__tensor__"]
        if name == "ids":
            return torch.from_numpy(self.read(count_bytes(torch.int32, shape), widen=True))
        dtype = named_dtype(name)
        return from_bytes(self.read(count_bytes(dtype, shape)), dtype, shape)

    def read(self, size: int, widen: bool = False) -> Array:
        """The next `size` bytes. Widening int32 to int64 is part of the one copy."""
        self.allowance -= size
        if self.allowance < 0:
            raise ValueError("it ends too soon")
        result = rest = np.empty(size // 4, np.int64) if widen else np.empty(size, np.uint8)
        while size:
            if not len(self.chunk):
                self.chunk = np.frombuffer(next(self.chunks, b""), np.uint8)
                if not len(self.chunk):
                    raise ValueError("it ends too soon")
            piece = self.chunk[:size].view(np.int32 if widen else np.uint8)
            rest[: len(piece)] = piece
            rest, size = rest[len(piece) :], size - piece.nbytes
            self.chunk = self.chunk[piece.nbytes + -piece.nbytes % 8 :]
        return result
