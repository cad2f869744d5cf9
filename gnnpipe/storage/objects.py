"""`save` and `load`, and what a manifest says about each kind of object."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch
from gnnpipe.columns import Rows, Strings, as_column
from gnnpipe.graph import Graph, Subgraph
from gnnpipe.hetero import Bipartite, HeteroBatch, HeteroGraph
from gnnpipe.hetero.subgraph import HeteroSubgraph
from gnnpipe.sparse import is_sparse, split_sparse
from gnnpipe.storage.arrays import Stream, write_array
from gnnpipe.storage.folders import Folder, read_manifest, stamp, write_folder
from gnnpipe.storage.reader import Reader
from gnnpipe.tensors.bytes import count_bytes, to_bytes
from gnnpipe.tensors.inputs import as_tensor, check_range
from gnnpipe.topology import Topology

_DAMAGE = (FileNotFoundError, ValueError, IndexError, KeyError, TypeError, AttributeError)


def save(data: object, folder: Folder) -> None:
    """Writes a graph, a batch or anything that can be a graph's data, or a dict of those, of numbers and of strings.

    The folder is either all old or all new at any moment, and whatever was loaded from it stays
    valid. Savers take turns. A folder that holds anything else is refused.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save({"graph": Graph.from_edges([0], [1]), "classes": 4}, folder)
    ...     load(folder)
    {'graph': Graph(num_nodes=2, num_edges=1), 'classes': 4}
    """
    save_with_progress(data, folder, lambda num_bytes: None)


def save_with_progress(data: object, folder: Folder, advance: Callable[[int], None]) -> None:
    """`save`, which tells `advance` the bytes of each chunk that it has written. They add up to `size_of(data)`."""

    def write_arrays(arrays: Path) -> Any:
        numbers = count(1)

        def write(array: Stream, name: str) -> dict[str, Any]:
            file = "-".join([str(next(numbers)), *re.findall("[A-Za-z0-9_]+", name)[1:]])[:80]
            return write_array(array, arrays / f"{file}.npy", advance)

        return _entry(data, "data", write)

    write_folder(_as_path(folder, "save(data, folder)"), write_arrays)


def load(folder: Folder, check: bool = False) -> Any:
    """What `save` wrote, memory-mapped: the data is read when it is used. Writes to it stay in this process.

    Files, shapes and the range of every pointer and id are checked; the edges of a large folder are read for
    that only if it was changed or copied since it was saved. `check=True` always reads them, and also checks
    their order.
    """
    folder = _as_path(folder, "load(folder)")
    while True:
        manifest = read_manifest(folder)
        try:
            is_as_saved = manifest.get("stamp") is not None and manifest["stamp"] == stamp(folder, manifest)
            return Reader(folder / manifest["arrays"], check or not is_as_saved, check).value(manifest["content"])
        except (*_DAMAGE, RuntimeError) as error:
            if read_manifest(folder)["arrays"] != manifest["arrays"]:
                continue  # a save came in between
            if not isinstance(error, _DAMAGE):
                raise
            reason = f"its manifest lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{folder} is damaged: {reason}. Save or copy it again") from None


def as_content(data: object) -> Any:
    """What a manifest would say, with each tensor in place of its file. `from_content` undoes it."""
    return _entry(data, "data", lambda array, name: {"tensor": array.whole})


def from_content(content: object) -> Any:
    """Of content that is trusted."""
    return Reader(None, scans=False, is_thorough=False).value(content)


def size_of(data: object) -> int:
    """The bytes of its arrays."""
    sizes: list[int] = []

    def write(array: Stream, name: str) -> dict[str, Any]:
        sizes.append(count_bytes(array.dtype, array.shape))
        return {}

    _entry(data, "data", write)
    return sum(sizes)


def digest(data: object) -> str:
    """SHA-256 of everything that `save` would write."""
    hashed = hashlib.sha256()

    def write(array: Stream, name: str) -> dict[str, Any]:
        for chunk in array.chunks:
            hashed.update(to_bytes(chunk).data)
        return {"dtype": str(array.dtype), "shape": array.shape}

    hashed.update(json.dumps(_entry(data, "data", write)).encode())
    return hashed.hexdigest()


def _as_path(folder: object, usage: str) -> Path:
    if not isinstance(folder, (str, os.PathLike)):
        raise TypeError(f"folder must be a path, not a {type(folder).__name__}; call {usage}")
    return Path(folder)


def _parts(value: object, name: str) -> tuple[str, dict[str, Any]] | None:
    """The type and the named parts of a compound object. These names are the file format."""
    if isinstance(value, Graph):
        parts = {**_edge_parts(value.topology, value.edge_weight), "ndata": value.ndata, "edata": value.edata}
        if isinstance(value, Batch):
            return "Batch", {**parts, "gdata": value.gdata, "node_ptr": value.node_ptr, "edge_ptr": value.edge_ptr}
        if isinstance(value, Subgraph):
            return "Subgraph", {**parts, "gdata": value.gdata, "origin": _origin(value)}
        return "Graph", {**parts, "gdata": value.gdata}
    if isinstance(value, HeteroGraph):
        parts = {key: getattr(value, key) for key in ("relations", "num_nodes", "ndata", "gdata")}
        parts["reverse_of"] = {key: other[1] for key, other in value.reverse_of.items()}
        if isinstance(value, HeteroBatch):
            return "HeteroBatch", {**parts, "node_ptr": value.node_ptr, "edge_ptr": value.edge_ptr}
        if isinstance(value, HeteroSubgraph):
            return "HeteroSubgraph", {**parts, "origin": _origin(value)}
        return "HeteroGraph", parts
    if isinstance(value, Bipartite):
        return "Bipartite", {**_edge_parts(value.topology, value.edge_weight), "edata": value.edata}
    if isinstance(value, Rows):
        return "Strings" if isinstance(value, Strings) else "Ragged", dict(vars(value))
    if is_sparse(value):
        topology, values = split_sparse(value, name)
        # Unlike a Graph it was never validated, and `load` relies on what `save` wrote.
        check_range(topology.indices, f"{name}'s indices", topology.num_src)
        if bool((topology.indptr[1:] < topology.indptr[:-1]).any()):
            raise ValueError(f"{name} has broken pointers: they must never fall")
        return "csc" if getattr(value, "layout", None) == torch.sparse_csc else "csr", _edge_parts(topology, values)
    return None


def _origin(subgraph: Subgraph | HeteroSubgraph) -> dict[str, Any]:
    return {key: getattr(subgraph, key) for key in ("node_ids", "edge_ids", "seed_index", "node_seed")}


def _edge_parts(topology: Topology, weight: Tensor | None) -> dict[str, Any]:
    return {
        "indptr": topology.indptr,
        "indices": topology.indices,
        "edge_ids": topology.edge_ids,
        "num_src": topology.num_src,
        "weight": weight,
    }


def _entry(value: object, name: str, write: Callable[[Stream, str], dict[str, Any]]) -> Any:
    """The value's JSON, with what `write` returns for each of its tensors."""
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if compound := _parts(value, name):
        kind, parts = compound
        return {"type": kind, **{key: _entry(part, f"{name}.{key}", write) for key, part in parts.items()}}
    if isinstance(value, Mapping):
        items = [[_checked_key(key, name), _entry(item, f"{name}[{key!r}]", write)] for key, item in value.items()]
        return {"type": "dict", "items": items}
    if isinstance(value, Tensor) and not value.is_quantized:
        value = Stream.of(value)
    if not isinstance(value, Stream):
        return _entry(_as_array(value, name), name, write)
    return {"type": "tensor", **write(value, name)}


def _as_array(value: object, name: str) -> Tensor | Rows[Any]:
    is_strings = isinstance(value, (list, tuple)) and value and isinstance(value[0], str)
    if isinstance(value, Tensor) or not (is_strings or hasattr(value, "__array__") or hasattr(value, "tocsr")):
        raise TypeError(
            f"{name} is a {type(value).__name__}, but save takes graphs, batches, plain tensors, arrays and "
            "dicts of them; join a list of graphs with gnnpipe.batch, and make a list of numbers a tensor"
        )
    is_unsigned = getattr(getattr(value, "dtype", None), "kind", None) == "u"  # as a graph's data, it would be widened
    return as_tensor(value, name) if is_unsigned and hasattr(value, "__array__") else as_column(value, name)


def _checked_key(key: object, name: str) -> Any:
    if not all(isinstance(part, (str, int)) for part in (key if isinstance(key, tuple) else [key])):
        raise TypeError(f"the keys of {name} must be strings, integers or tuples of them, not {key!r}")
    return key
