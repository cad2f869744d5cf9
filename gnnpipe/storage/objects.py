"""`save` and `load`: what a manifest says about each kind of object."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch
from gnnpipe.graph import Graph, Subgraph
from gnnpipe.hetero import Bipartite, HeteroBatch, HeteroGraph
from gnnpipe.sparse import is_sparse, make_csr, split_sparse
from gnnpipe.storage.folders import Stream, read_array, read_manifest, write_array, write_folder
from gnnpipe.tensors.inputs import INDEX_DTYPES, as_edge_values, as_tensor, check_range
from gnnpipe.topology import Topology

Folder = str | os.PathLike[str]

_SUBGRAPH_IDS = ("node_ids", "edge_ids", "seed_index")


def save(data: Any, folder: Folder) -> None:
    """Writes a graph, a batch, a tensor or an array, or a dict of those, of numbers and of strings.

    The folder is either all old or all new at any moment, and whatever was loaded from it stays
    valid. A folder that holds anything else is refused.
    """
    write_folder(_as_path(folder, "save(data, folder)"), lambda arrays: _Writer(arrays).entry(data, "data"))


def load(folder: Folder, check: bool = False) -> Any:
    """What `save` wrote, memory-mapped: the data is read when it is used. Writes to it stay in this process.

    Files and shapes are always checked. `check=True` also reads the edges, to see that every id is in range.
    """
    folder = _as_path(folder, "load(folder)")
    while True:
        manifest = read_manifest(folder)
        try:
            return _Reader(folder / manifest["arrays"], check).value(manifest["content"])
        except (FileNotFoundError, ValueError, IndexError, KeyError, TypeError, AttributeError) as error:
            if read_manifest(folder)["arrays"] == manifest["arrays"]:  # or else a save came in between
                reason = f"its manifest lacks {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"{folder} is damaged: {reason}. Save or copy it again") from None


def _as_path(folder: Any, usage: str) -> Path:
    if not isinstance(folder, (str, os.PathLike)):
        raise TypeError(f"folder must be a path, not a {type(folder).__name__}; call {usage}")
    return Path(folder)


def _parts(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The type and the named parts of a compound object. These names are the file format."""
    if isinstance(value, Graph):
        parts = {**_edge_parts(value.topology, value.edge_weight), "ndata": value.ndata, "edata": value.edata}
        if isinstance(value, Batch):
            return "Batch", {**parts, "gdata": value.gdata, "node_ptr": value.node_ptr, "edge_ptr": value.edge_ptr}
        if isinstance(value, Subgraph):
            return "Subgraph", {
                **parts,
                "gdata": value.gdata,
                "origin": {key: getattr(value, key) for key in _SUBGRAPH_IDS},
            }
        return "Graph", {**parts, "gdata": value.gdata}
    if isinstance(value, HeteroGraph):
        parts = {key: getattr(value, key) for key in ("relations", "num_nodes", "ndata", "gdata")}
        if isinstance(value, HeteroBatch):
            return "HeteroBatch", {**parts, "node_ptr": value.node_ptr, "edge_ptr": value.edge_ptr}
        return "HeteroGraph", parts
    if isinstance(value, Bipartite):
        return "Bipartite", {**_edge_parts(value.topology, value.edge_weight), "edata": value.edata}
    if is_sparse(value):
        topology, values = split_sparse(value, "a sparse tensor to save")
        return "csc" if getattr(value, "layout", None) == torch.sparse_csc else "csr", _edge_parts(topology, values)
    return None


def _edge_parts(topology: Topology, weight: Tensor | None) -> dict[str, Any]:
    return {
        "indptr": topology.indptr,
        "indices": topology.indices,
        "edge_ids": topology.edge_ids,
        "num_src": topology.num_src,
        "weight": weight,
    }


class _Writer:
    def __init__(self, arrays: Path) -> None:
        self.arrays, self.num_files = arrays, 0

    def entry(self, value: Any, name: str) -> Any:
        """Writes the value's tensors, and returns its JSON."""
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if compound := _parts(value):
            kind, parts = compound
            return {"type": kind, **{key: self.entry(part, f"{name}.{key}") for key, part in parts.items()}}
        if isinstance(value, Mapping):
            items = [[_checked_key(key, name), self.entry(item, f"{name}[{key!r}]")] for key, item in value.items()]
            return {"type": "dict", "items": items}
        if not isinstance(value, Stream):
            if not hasattr(value, "__array__") or getattr(value, "is_quantized", False):
                raise TypeError(
                    f"{name} is a {type(value).__name__}, but save takes graphs, batches, plain tensors, arrays and "
                    "dicts of them; join a list of graphs with gnnpipe.batch, and make a list of numbers a tensor"
                )
            value = as_tensor(value, name)
        self.num_files += 1
        file = "-".join([str(self.num_files), *re.findall("[A-Za-z0-9_]+", name)[1:]])[:80]
        return {"type": "tensor", **write_array(value, self.arrays / f"{file}.npy")}


def _checked_key(key: Any, name: str) -> Any:
    if not all(isinstance(part, (str, int)) for part in (key if isinstance(key, tuple) else [key])):
        raise TypeError(f"the keys of {name} must be strings, integers or tuples of them, not {key!r}")
    return key


class _Reader:
    def __init__(self, arrays: Path, check: bool) -> None:
        self.arrays, self.check = arrays, check

    def value(self, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        kind = entry["type"]
        if kind == "tensor":
            return read_array(entry, self.arrays)
        if kind == "dict":
            return {tuple(key) if isinstance(key, list) else key: self.value(item) for key, item in entry["items"]}
        parts = {key: self.value(part) for key, part in entry.items()}
        if kind in ("csr", "csc"):
            adj = make_csr(*self.edges(parts))
            return adj if kind == "csr" else adj.t()
        if kind == "Bipartite":
            relation = Bipartite(*self.edges(parts), {})
            relation.edata.update(parts["edata"])
            return relation
        if kind in ("HeteroGraph", "HeteroBatch"):
            return _hetero(kind, parts, self.check)
        if kind not in ("Graph", "Subgraph", "Batch"):
            raise ValueError(f"its manifest has the unknown type {kind!r}")
        topology, weight = self.edges(parts)
        if topology.num_src != topology.num_dst:
            raise ValueError(f"a graph of {topology.num_src} nodes has {topology.num_dst + 1} pointers")
        if kind != "Batch":
            graph = Graph.from_topology(topology, weight, parts["ndata"], parts["edata"], parts["gdata"])
            return graph if kind == "Graph" else Subgraph(graph, **parts["origin"])
        _check_pointers(parts["node_ptr"], "node_ptr", topology.num_dst, self.check)
        _check_pointers(parts["edge_ptr"], "edge_ptr", topology.num_edges, self.check)
        packed = Batch(topology, weight, parts["node_ptr"], parts["edge_ptr"], {}, {}, {})
        for fields in (packed.ndata, packed.edata, packed.gdata):
            fields.update(parts[fields.name])
        return packed

    def edges(self, parts: dict[str, Any]) -> tuple[Topology, Tensor | None]:
        indptr, indices, edge_ids, weight = (parts[key] for key in ("indptr", "indices", "edge_ids", "weight"))
        if indices.dim() != 1 or indices.dtype != indptr.dtype:
            raise ValueError("indices must be one-dimensional, and of the dtype of indptr")
        _check_pointers(indptr, "indptr", len(indices))
        for name, per_edge in (("edge_ids", edge_ids), ("weight", weight)):
            if per_edge is not None:
                as_edge_values(per_edge, name, len(indices), indices.device)
        topology = Topology(indptr, indices, edge_ids, parts["num_src"])
        if self.check:
            if topology.validated("the graph") is not topology and parts["type"] not in ("csr", "csc"):
                raise ValueError("indices must be sorted within each row")
            if edge_ids is not None:
                check_range(edge_ids, "edge_ids", len(indices), "edges")
                if not torch.zeros_like(edge_ids, dtype=torch.bool).index_fill_(0, edge_ids.long(), True).all():
                    raise ValueError("edge_ids must name each edge once")
        return topology, weight


def _hetero(kind: str, parts: dict[str, Any], check: bool) -> HeteroGraph:
    relations, num_nodes = parts["relations"], parts["num_nodes"]
    for (src, name, dst), edges in relations.items():
        if (edges.num_src, edges.num_dst) != (num_nodes[src], num_nodes[dst]):
            raise ValueError(f"the relation {name!r} does not fit the numbers of nodes")
    graph = HeteroGraph.from_relations(relations, num_nodes, parts["ndata"], None, parts["gdata"])
    if kind == "HeteroGraph":
        return graph
    for name, totals in (("node_ptr", num_nodes), ("edge_ptr", graph.num_edges)):
        for key, total in totals.items():
            _check_pointers(parts[name][key], f"{name}[{key!r}]", total, check)
    return HeteroBatch(relations, parts["node_ptr"], parts["edge_ptr"], graph.ndata, graph.gdata)


def _check_pointers(pointers: Tensor, name: str, total: int, read_all: bool = False) -> None:
    if pointers.dim() != 1 or pointers.dtype not in INDEX_DTYPES or (int(pointers[0]), int(pointers[-1])) != (0, total):
        raise ValueError(f"{name} must be integers that run from 0 to {total}")
    if read_all and bool((pointers.diff() < 0).any()):
        raise ValueError(f"{name} must never fall")
