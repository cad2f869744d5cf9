"""The graph service's messages: JSON that describes its tensors, then their bytes. Nothing is pickled.

A message is `GNP1`, the JSON's length in four bytes, the JSON, and each tensor in the order that the
JSON names them. Every part is padded to a multiple of 8 bytes.
"""

import json
import math
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.block import Block
from gnnpipe.sampling.temporal import TemporalBlock
from gnnpipe.tensors.bytes import count_bytes, dtype_name, from_bytes, named_dtype, take_rows, to_bytes
from gnnpipe.tensors.mapping import Array

_MAGIC = b"GNP1"
_PREFIX = struct.Struct("<4sI")
_MAX_JSON = 1 << 20
_PADDING = np.zeros(8, np.uint8)

# Smaller parts are joined, as each chunk has a fixed cost. Larger ones are cut, so that the receiver
# unpacks one chunk while the next one travels.
_MIN_CHUNK, _MAX_CHUNK = 1 << 18, 1 << 20

REFUSALS = {kind.__name__: kind for kind in (ValueError, TypeError, IndexError)}


@dataclass
class Ids:
    """A list of integers from 0 to `bound`. They arrive as int64, and travel as int32 where that holds them."""

    values: Tensor
    bound: int


def encode(message: dict[str, Any]) -> list[Array]:
    """The parts, as bytes, of a dict that holds JSON's types, tensors and `Ids`."""
    parts: list[Array] = []

    def describe(value: Any) -> Any:
        if not isinstance(value, (Tensor, Ids)):
            raise TypeError(f"a {type(value).__name__} cannot be sent; pass numbers, strings or tensors")
        if isinstance(value, Tensor):
            parts.append(to_bytes(value))
            return {"__tensor__": [dtype_name(value.dtype), value.shape]}
        name, dtype = ("ids", np.int32) if value.bound < 2**31 else ("int64", np.int64)
        parts.append(np.ascontiguousarray(value.values.numpy(), dtype).view(np.uint8))
        return {"__tensor__": [name, value.values.shape]}

    text = json.dumps(message, default=describe, separators=(",", ":")).encode()
    head = np.frombuffer(_PREFIX.pack(_MAGIC, len(text)) + text, np.uint8)
    return [piece for part in (head, *parts) for piece in (part, _PADDING[: -len(part) % 8]) if len(piece)]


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


def decode(chunks: Iterable[Any], max_bytes: float = math.inf) -> dict[str, Any]:
    """The message, in memory of its own. Tensors that claim more than `max_bytes` in all are never allocated."""
    reader = _Reader(chunks, max_bytes)
    magic, length = _PREFIX.unpack(reader.read(_PREFIX.size).data)
    if magic != _MAGIC or length > _MAX_JSON:
        raise ValueError(f"it must start with {_MAGIC!r} and at most {_MAX_JSON} bytes of JSON")
    try:
        message = json.loads(reader.read(length).tobytes(), object_hook=reader.tensor)
    except (TypeError, RuntimeError) as error:
        raise ValueError(f"its JSON is wrong: {error!s:.200}") from None
    if not isinstance(message, dict) or len(reader.chunk) or next(reader.chunks, None) is not None:
        raise ValueError("it must be one JSON object, followed by its tensors and nothing else")
    return message


class _Reader:
    def __init__(self, chunks: Iterable[Any], max_bytes: float) -> None:
        self.chunks, self.chunk, self.allowance = iter(chunks), _PADDING[:0], max_bytes

    def tensor(self, entry: dict[str, Any]) -> Any:
        if "__tensor__" not in entry:
            return entry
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


def pack_blocks(blocks: Sequence[Block], num_nodes: int, num_edges: int, edata: Mapping[str, Tensor]) -> dict[str, Any]:
    """Every layer's nodes are a prefix of the first one's, so those alone are sent."""
    layers = [
        {
            "indptr": Ids(block.indptr, block.num_edges),
            "indices": Ids(block.indices, block.num_src),
            "edge_ids": Ids(block.edge_ids, num_edges),
            "weight": block.edge_weight,
            "edata": {name: take_rows(table, block.edge_ids) for name, table in edata.items()},
        }
        for block in blocks
    ]
    first = blocks[0]
    seed_of = Ids(first.src_seed, blocks[-1].num_dst) if isinstance(first, TemporalBlock) else None
    return {"nodes": Ids(first.src_nodes, num_nodes), "seed_of": seed_of, "layers": layers}


def unpack_blocks(message: dict[str, Any]) -> list[Block]:
    blocks, src_nodes, seed_of = [], message["nodes"], message["seed_of"]
    for layer in message["layers"]:
        num_dst = layer["indptr"].shape[0] - 1
        parts = layer["indptr"], layer["indices"], src_nodes, src_nodes[:num_dst].clone(), layer["edge_ids"]
        block = (Block if seed_of is None else TemporalBlock)(*parts, layer["weight"])
        block.edata.update(layer["edata"])
        if isinstance(block, TemporalBlock):
            block.src_seed, block.dst_seed = seed_of, seed_of[:num_dst].clone()
            seed_of = block.dst_seed
        blocks.append(block)
        src_nodes = block.dst_nodes
    return blocks
