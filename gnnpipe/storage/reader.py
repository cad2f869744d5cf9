"""Objects from a manifest's entries. No id that torch could crash on gets through."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch
from gnnpipe.columns import Ragged, Strings
from gnnpipe.graph import Graph, Subgraph
from gnnpipe.hetero import Bipartite, HeteroBatch, HeteroGraph
from gnnpipe.hetero.subgraph import HeteroSubgraph
from gnnpipe.sparse import make_csr
from gnnpipe.storage.arrays import read_array, scan_array
from gnnpipe.tensors.inputs import INDEX_DTYPES, as_edge_values, check_range
from gnnpipe.topology import Topology

Parts = dict[str, Any]
Part = TypeVar("Part", Subgraph, HeteroSubgraph)


class Reader:
    """`scans` checks pointers and ids in bounded memory. `is_thorough` also checks their order, in ordinary memory."""

    def __init__(self, arrays: Path | None, scans: bool, is_thorough: bool) -> None:
        self.arrays, self.scans, self.is_thorough = arrays, scans, is_thorough
        self.entries: dict[int, Parts] = {}  # by the id of the tensor that each gave

    def value(self, entry: object) -> Any:
        if not isinstance(entry, dict):
            return entry
        kind = entry["type"]
        if kind == "tensor":
            tensor = entry["tensor"] if self.arrays is None else read_array(entry, self.arrays)
            self.entries[id(tensor)] = entry
            return tensor
        if kind == "dict":
            return {tuple(key) if isinstance(key, list) else key: self.value(item) for key, item in entry["items"]}
        parts = {key: self.value(part) for key, part in entry.items()}
        if kind in ("csr", "csc"):
            adj = make_csr(*self.edges(parts))
            return adj if kind == "csr" else adj.t()
        if kind in ("Strings", "Ragged"):
            self.check_pointers(parts["ptr"], "ptr", len(parts["values"]))
            if len(parts["shapes"]) != len(parts["ptr"]) - 1:
                raise ValueError("ptr and shapes must have the same rows")
            return (Strings if kind == "Strings" else Ragged).from_parts(parts["ptr"], parts["values"], parts["shapes"])
        if kind == "Bipartite":
            relation = Bipartite(*self.edges(parts), {})
            relation.edata.update(parts["edata"])
            return relation
        if kind in ("Graph", "Subgraph", "Batch"):
            return self.graph(parts)
        if kind in ("HeteroGraph", "HeteroSubgraph", "HeteroBatch"):
            return self.hetero_graph(parts)
        raise ValueError(f"its manifest has the unknown type {kind!r}")

    def graph(self, parts: Parts) -> Graph:
        topology, weight = self.edges(parts)
        if topology.num_src != topology.num_dst:
            raise ValueError(f"a graph of {topology.num_src} nodes has {topology.num_dst + 1} pointers")
        if parts["type"] == "Batch":
            node_ptr, edge_ptr = parts["node_ptr"], parts["edge_ptr"]
            self.check_pointers(node_ptr, "node_ptr", topology.num_dst)
            self.check_members(topology, node_ptr, node_ptr, edge_ptr)
            packed = Batch(topology, weight, node_ptr, edge_ptr, {}, {}, {})
            for fields in (packed.ndata, packed.edata, packed.gdata):
                fields.update(parts[fields.name])
            return packed
        graph = Graph.from_topology(topology, weight, parts["ndata"], parts["edata"], parts["gdata"])
        if parts["type"] == "Graph":
            return graph
        self.check_ids(parts["origin"]["seed_index"], "seed_index", graph.num_nodes)
        return _with_origin(Subgraph, graph, **parts["origin"])

    def hetero_graph(self, parts: Parts) -> HeteroGraph:
        relations, num_nodes = parts["relations"], parts["num_nodes"]
        for (src, name, dst), edges in relations.items():
            if (edges.num_src, edges.num_dst) != (num_nodes[src], num_nodes[dst]):
                raise ValueError(f"the relation {name!r} does not fit the numbers of nodes")
        reverse_of = {key: (key[2], name, key[0]) for key, name in parts.get("reverse_of", {}).items()}
        if not relations.keys() >= {*reverse_of, *reverse_of.values()}:
            raise ValueError("reverse_of names a relation that the graph lacks")
        graph = HeteroGraph.from_relations(relations, num_nodes, parts["ndata"], None, parts["gdata"], reverse_of)
        if parts["type"] == "HeteroGraph":
            return graph
        if parts["type"] == "HeteroSubgraph":
            for node_type, places in parts["origin"]["seed_index"].items():
                self.check_ids(places, f"seed_index[{node_type!r}]", num_nodes[node_type])
            return _with_origin(HeteroSubgraph, graph, **parts["origin"])
        node_ptr, edge_ptr = parts["node_ptr"], parts["edge_ptr"]
        for node_type, count in num_nodes.items():
            self.check_pointers(node_ptr[node_type], f"node_ptr[{node_type!r}]", count)
        for key, edges in relations.items():
            self.check_members(edges.topology, node_ptr[key[0]], node_ptr[key[2]], edge_ptr[key])
        return HeteroBatch(relations, node_ptr, edge_ptr, graph.ndata, graph.gdata, reverse_of)

    def edges(self, parts: Parts) -> tuple[Topology, Tensor | None]:
        indptr, indices, edge_ids, weight = (parts[key] for key in ("indptr", "indices", "edge_ids", "weight"))
        if indices.dim() != 1 or indices.dtype != indptr.dtype:
            raise ValueError("indices must be one-dimensional, and of the dtype of indptr")
        for name, per_edge in (("edge_ids", edge_ids), ("weight", weight)):
            if per_edge is not None:
                as_edge_values(per_edge, name, len(indices), indices.device)
        self.check_pointers(indptr, "indptr", len(indices))
        self.check_ids(indices, "indices", parts["num_src"])
        if edge_ids is not None:
            self.check_ids(edge_ids, "edge_ids", len(indices))
        topology = Topology(indptr, indices, edge_ids, parts["num_src"])
        if self.is_thorough:
            if parts["type"] not in ("csr", "csc") and topology.validated("the graph") is not topology:
                raise ValueError("indices must be sorted within each row")
            if edge_ids is not None and not indices.new_zeros(len(indices)).index_fill_(0, edge_ids.long(), 1).all():
                raise ValueError("edge_ids must name each edge once")
        return topology, weight

    def pieces(self, vector: Tensor, name: str) -> Iterator[tuple[int, Tensor]]:
        """Read from its file, since whatever is read through the mapping counts as this process's memory."""
        if vector.dim() != 1 or vector.dtype not in INDEX_DTYPES:
            raise ValueError(f"{name} must be a list of integers")
        return scan_array(self.entries[id(vector)], self.arrays) if self.scans and self.arrays else iter(())

    def check_pointers(self, pointers: Tensor, name: str, total: int) -> None:
        last = 0
        for _, piece in self.pieces(pointers, name):
            if int(piece[0]) < last or bool((piece[1:] < piece[:-1]).any()):
                raise ValueError(f"{name} must never fall")
            last = int(piece[-1])
        if (int(pointers[0]), int(pointers[-1])) != (0, total):
            raise ValueError(f"{name} must run from 0 to {total}")

    def check_ids(self, ids: Tensor, name: str, bound: int) -> None:
        for offset, piece in self.pieces(ids, name):
            check_range(piece, f"{name}[{offset}:]" if offset else name, bound, "to choose from")

    def check_members(self, topology: Topology, src_ptr: Tensor, dst_ptr: Tensor, edge_ptr: Tensor) -> None:
        """An id in another graph of a batch is out of range once its own graph is taken out."""
        self.check_pointers(edge_ptr, "edge_ptr", topology.num_edges)
        if len(src_ptr) != len(edge_ptr) or (self.scans and not topology.indptr[dst_ptr].long().equal(edge_ptr.long())):
            raise ValueError("node_ptr and edge_ptr must mark the same graphs")
        for name, ids, ptr in (("indices", topology.indices, src_ptr), ("edge_ids", topology.edge_ids, edge_ptr)):
            for offset, piece in () if ids is None else self.pieces(ids, name):
                first = int(torch.searchsorted(edge_ptr, offset, right=True)) - 1
                end = int(torch.searchsorted(edge_ptr, offset + len(piece)))
                counts = edge_ptr[first : end + 1].clamp(offset, offset + len(piece)).diff()
                member = torch.repeat_interleave(counts).add_(first)
                if bool(((piece < ptr.index_select(0, member)) | (piece >= ptr[1:].index_select(0, member))).any()):
                    raise ValueError(f"{name} must stay within each graph of a batch")


def _with_origin(kind: Callable[..., Part], graph: object, node_seed: Any = None, **ids: Any) -> Part:
    subgraph = kind(graph, **ids)
    subgraph.node_seed = node_seed
    return subgraph
