"""What a graph service answers. `server.py` puts it on the network.

As in a loader, whatever is per node is a dict by node type here, and whatever is per edge a dict by relation.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from inspect import signature
from typing import Any

from torch import Generator, Tensor

from gnnpipe.columns import Column, Rows, take_rows
from gnnpipe.distributed.flight.estimates import EdgeEstimate, Tables, bytes_of_rows
from gnnpipe.distributed.flight.layers import pack_blocks
from gnnpipe.distributed.flight.limits import Limits
from gnnpipe.distributed.wire import Ids, Message
from gnnpipe.graph import Graph, as_pairs
from gnnpipe.hetero import HeteroGraph
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.pairs import list_located, locate_pairs
from gnnpipe.loading.adapter import adapt, label
from gnnpipe.sampling import (
    induced_subgraph,
    khop_subgraph,
    labor_blocks,
    pinsage_blocks,
    random_walks,
    sample_blocks,
    sample_neighbors,
    subgraph_blocks,
)
from gnnpipe.sampling.arguments import per_layer
from gnnpipe.sampling.stores import as_names, named_data
from gnnpipe.storage.objects import as_content
from gnnpipe.tensors.bytes import dtype_name
from gnnpipe.tensors.inputs import as_ids, as_int, check_range


class Service:
    """Turns a request into its reply. It keeps nothing between the two, so a request can be repeated."""

    def __init__(self, graph: Graph | HeteroGraph, identity: str, limits: Limits) -> None:
        self.graph, self.identity, self.limits = adapt(graph), identity, limits
        self._methods: dict[str, Callable[..., Message]] = {
            "blocks": partial(self._blocks, sample_blocks),
            "labor_blocks": partial(self._blocks, labor_blocks),
            "pinsage_blocks": partial(self._blocks, pinsage_blocks),
            "subgraph_blocks": partial(self._blocks, _subgraph_blocks),
            "subgraph": self._subgraph,
            "neighbors": self._neighbors,
            "walks": self._walks,
            "node_data": self._node_data,
            "edge_data": self._edge_data,
            "edges": self._edges,
        }

    def describe(self) -> Message:
        graph = self.graph
        parts: dict[str, Mapping[Any, Any]] = {"num_nodes": graph.num_nodes, "num_edges": graph.num_edges}
        for kind, homes in (("ndata", graph.ndata()), ("edata", graph.edata())):
            parts[kind] = {key: {name: _outline(data[name]) for name in data} for key, data in homes.items()}
        return {name: graph.outward(part) for name, part in parts.items()} | {
            "reverse_of": getattr(graph.given, "reverse_of", {}),
            "fingerprint": self.identity,
            "limits": asdict(self.limits),
        }

    def answer(self, request: Message) -> Message:
        name = request.pop("method", None)
        if not isinstance(name, str) or name not in self._methods:
            raise ValueError(f"method must be one of {list(self._methods)}, not {name!r:.50}")
        if request.pop("fingerprint", None) != self.identity:
            raise ValueError("the server now holds another graph than when the client connected; connect again")
        if "options" in request:
            if not isinstance(options := request["options"], dict):
                raise TypeError(f"options must be a dict, not {options!r:.50}")
            options["generator"] = Generator().manual_seed(as_int(request.pop("seed", None), "seed") % 2**63)
        return self._methods[name](**request)

    def _blocks(
        self, sampler: Callable[..., Any], seeds: Any, fanouts: Any, options: Message, edata: Any, x: Any, y: Any
    ) -> Message:
        graph, seeds, fanouts = self.graph, self._nodes(seeds, "seeds"), per_layer(fanouts)
        self.limits.check("max_layers", len(fanouts), "layers")
        x, y = _chosen(graph.ndata(), x, "x"), _chosen(graph.ndata(), y, "y")
        edata = graph.edata() if edata is None else _chosen(graph.edata(), edata, "edata")
        counted, rule = fanouts, options
        if sampler is pinsage_blocks:  # its links are no edges: each visit may make one
            defaults = signature(sampler).parameters
            walks, length = (as_int(options.get(key, defaults[key].default), key) for key in ("num_walks", "length"))
            edata, counted, rule = {}, [walks * length] * len(fanouts), options | {"replace": True}
        sample = partial(sampler, graph.given, graph.outward(seeds), **options)
        estimate = EdgeEstimate(graph, self.limits, edata, rule)
        estimate.check_layers(sample, seeds, fanouts, counted)
        blocks = sample(fanouts)
        inputs = graph.inward(blocks[0].src_nodes)
        self.limits.check_reply(estimate.bytes_of(blocks) + bytes_of_rows(x, inputs) + bytes_of_rows(y, seeds))
        most_nodes, most_edges = (max(n or 0 for n in each.values()) for each in (graph.num_nodes, graph.num_edges))
        names = {name for data in edata.values() for name in data}
        reply = pack_blocks(blocks, names, max(most_nodes, self.limits.max_seeds), most_edges)
        return reply | {"x": self._rows(x, inputs), "y": self._rows(y, seeds)}

    def _neighbors(self, seeds: Any, fanout: Any, options: Message) -> Message:
        graph, seeds = self.graph.given, self._nodes(seeds, "seeds")
        if not isinstance(graph, Graph):
            raise TypeError("sample_neighbors has no place for node types; use sample_blocks on this store")
        estimate = EdgeEstimate(self.graph, self.limits, {}, options)
        self.limits.check_reply(estimate.count_edges(seeds, fanout) * (estimate.edge_bytes + 4))
        found = sample_neighbors(graph, seeds[None], fanout, **options)
        return {
            "src": Ids(found.src, graph.num_nodes),
            "row": Ids(found.row, len(seeds[None])),
            "edge_ids": Ids(found.edge_ids, graph.num_edges),
            "weight": None if graph.edge_weight is None else found.weight,
        }

    def _walks(self, seeds: Any, length: Any, options: Message) -> Message:
        seeds = self._nodes(seeds, "seeds")
        self.limits.check_reply(sum(map(len, seeds.values())) * (as_int(length, "length") + 1) * 9)
        return dict(random_walks(self.graph.given, self.graph.outward(seeds), length, **options)._asdict())

    def _subgraph(self, seeds: Any, hops: Any, options: Message) -> Message:
        del options["generator"]
        extract = induced_subgraph if hops is None else partial(khop_subgraph, hops=hops)
        subgraph = extract(self.graph.given, self.graph.outward(self._nodes(seeds, "seeds")), **options)
        return {"subgraph": as_content(subgraph)}

    def _node_data(self, name: object, ids: object) -> Message:
        return self._fetched(_chosen(self.graph.ndata(), [name], "fetch_features"), self._nodes(ids, "nodes"))

    def _edge_data(self, name: object, ids: object) -> Message:
        ids = self._checked(self.graph.by_relation(ids, "edge_ids"), "edge_ids", self.graph.num_edges, "edges")
        return self._fetched(_chosen(self.graph.edata(), [name], "fetch_edge_data"), ids)

    def _fetched(self, tables: Tables, ids: Mapping[Any, Tensor]) -> Message:
        self.limits.check_reply(bytes_of_rows(tables, ids))
        (rows,) = self._rows(tables, ids).values()
        return {"rows": rows}

    def _edges(self, src: Any, dst: Any, relations: Any) -> Message:
        graph, (src, dst) = self.graph, as_pairs(src, dst)
        if isinstance(graph.given, HeteroGraph) != isinstance(relations, (list, tuple)):
            raise TypeError("relations must be a list on a graph with node types, and be left out on any other")
        self.limits.check("max_seeds", len(src), "src")
        found, size, edges = {}, 0, graph.relations()
        for key in graph.by_relation(dict.fromkeys(relations or ()), "relations"):
            topology = edges[key].topology
            check_range(src, "src", topology.num_src)
            check_range(dst, "dst", topology.num_dst)
            pairs, first, count = compiled(locate_pairs)(topology.indptr, topology.indices, src, dst)
            self.limits.check_reply(size := size + int(count.sum()) * 12)
            pairs, edge_ids = compiled(list_located)(topology.edge_ids, pairs, first, count)
            found[key] = Ids(pairs, len(src)), Ids(edge_ids, topology.num_edges)
        return {"found": graph.outward(found)}

    def _nodes(self, nodes: object, name: str) -> dict[Any, Tensor]:
        return self._checked(self.graph.by_type(nodes, name), name, self.graph.num_nodes, "nodes")

    def _checked(self, given: Mapping[Any, Any], name: str, counts: Mapping[Any, Any], what: str) -> dict[Any, Tensor]:
        checked = {key: as_ids(ids, label(name, key), mask_of=counts[key]) for key, ids in given.items()}
        self.limits.check("max_seeds", sum(map(len, checked.values())), name)
        for key, ids in checked.items():
            check_range(ids, label(name, key), counts[key], what)
        return checked

    def _rows(self, tables: Tables, ids: Mapping[Any, Tensor]) -> Message:
        """By name, and on a typed graph then by each key of `ids` that has that name."""
        rows: Message = {name: {} for data in tables.values() for name in data}
        for key, part in ids.items():
            for name, table in tables[key].items():
                rows[name][key] = take_rows(table, part)
        return {name: self.graph.outward(parts) for name, parts in rows.items()}


def _subgraph_blocks(graph: Any, seeds: Any, fanouts: list[int], **options: Any) -> Any:
    """Its layers take every edge, so they are asked for, and estimated, as fanouts of -1."""
    return subgraph_blocks(graph, seeds, len(fanouts), **options)


def _chosen(homes: Tables, names: object, what: str) -> Tables:
    """The named data of each node type or relation. One at least must have each name."""
    names, known = as_names(names, what), {name: table for data in homes.values() for name, table in data.items()}
    for name in names:
        named_data(known, name, what)
    return {key: {name: data[name] for name in names if name in data} for key, data in homes.items()}


def _outline(table: Column) -> list[Any]:
    return [type(table).__name__ if isinstance(table, Rows) else dtype_name(table.dtype), table.shape]
