"""What a graph service answers. `server.py` puts it on the network.

Whatever is per node is a dict by node type here, and whatever is per edge a dict by relation. A plain graph has
one of each, under the key None.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from functools import partial
from inspect import signature
from typing import Any

from torch import Generator, Tensor

from gnnpipe.columns import Column, Rows, take_rows
from gnnpipe.distributed.flight.layers import pack_blocks
from gnnpipe.distributed.flight.limits import Limits
from gnnpipe.distributed.wire import Ids, Message
from gnnpipe.graph import Graph, as_pairs
from gnnpipe.hetero import Bipartite, HeteroGraph
from gnnpipe.hetero.names import by_relation, by_type, find_relation
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.pairs import list_located, locate_pairs
from gnnpipe.kernels.rows.ragged import row_slices
from gnnpipe.sampling import labor_blocks, pinsage_blocks, random_walks, sample_blocks, sample_neighbors
from gnnpipe.sampling.arguments import as_fanout, per_layer
from gnnpipe.sampling.stores import as_names, named_data
from gnnpipe.tensors.bytes import dtype_name, row_bytes
from gnnpipe.tensors.inputs import as_ids, as_int, check_range

Tables = dict[Any, dict[str, Tensor]]  # by node type or relation, then by name


class Service:
    """Turns a request into its reply. It keeps nothing between the two, so a request can be repeated."""

    def __init__(self, graph: Graph | HeteroGraph, identity: str, limits: Limits) -> None:
        self.graph, self.identity, self.limits = graph, identity, limits
        self.is_typed = isinstance(graph, HeteroGraph)
        self.num_nodes: Mapping[Any, int] = (
            graph.num_nodes if isinstance(graph, HeteroGraph) else {None: graph.num_nodes}
        )
        self.relations: Mapping[Any, Graph | Bipartite] = (
            graph.relations if isinstance(graph, HeteroGraph) else {None: graph}
        )
        self.num_edges = {relation: edges.num_edges for relation, edges in self.relations.items()}
        self._methods: dict[str, Callable[..., Message]] = {
            "blocks": partial(self._blocks, sample_blocks),
            "labor_blocks": partial(self._blocks, labor_blocks),
            "pinsage_blocks": partial(self._blocks, pinsage_blocks),
            "neighbors": self._neighbors,
            "walks": self._walks,
            "node_data": self._node_data,
            "edge_data": self._edge_data,
            "edges": self._edges,
        }

    @property
    def ndata(self) -> Mapping[Any, Mapping[str, Tensor]]:
        return self.graph.ndata if isinstance(self.graph, HeteroGraph) else {None: self.graph.ndata}

    @property
    def edata(self) -> Mapping[Any, Mapping[str, Tensor]]:
        return {relation: edges.edata for relation, edges in self.relations.items()}

    def describe(self) -> Message:
        description: Message = {"num_nodes": self.graph.num_nodes, "num_edges": self.graph.num_edges}
        for name, homes in (("ndata", self.ndata), ("edata", self.edata)):
            description[name] = self._outward(
                {
                    key: {name: [_kind(table), table.shape] for name, table in data.items()}
                    for key, data in homes.items()
                }
            )
        if isinstance(self.graph, HeteroGraph):
            description["reverse_of"] = self.graph.reverse_of
        return description | {"fingerprint": self.identity, "limits": asdict(self.limits)}

    def answer(self, request: Message) -> Message:
        name = request.pop("method", None)
        if not isinstance(name, str) or name not in self._methods:
            raise ValueError(f"method must be one of {list(self._methods)}, not {name!r:.50}")
        if request.pop("fingerprint", None) != self.identity:
            raise ValueError("the server now holds another graph than when the client connected; connect again")
        if "options" in request:
            options = request["options"]
            if not isinstance(options, dict):
                raise TypeError(f"options must be a dict, not {options!r:.50}")
            generator = Generator().manual_seed(as_int(request.pop("seed", None), "seed") % 2**63)
            request["options"] = options | {"generator": generator}
        return self._methods[name](**request)

    def _blocks(
        self, sampler: Callable[..., Any], seeds: Any, fanouts: Any, options: Message, edata: Any, x: Any, y: Any
    ) -> Message:
        seeds, fanouts = self._nodes(seeds, "seeds"), per_layer(fanouts)
        self.limits.check("max_layers", len(fanouts), "layers")
        x, y = _chosen(self.ndata, x, "x"), _chosen(self.ndata, y, "y")
        edata = self.edata if edata is None else _chosen(self.edata, edata, "edata")
        counted, rule = fanouts, options
        if sampler is pinsage_blocks:  # its links are no edges: each visit may make one
            edata, defaults = _chosen(self.edata, [], "edata"), signature(sampler).parameters
            walks, length = (as_int(options.get(key, defaults[key].default), key) for key in ("num_walks", "length"))
            counted, rule = [walks * length] * len(fanouts), options | {"replace": True}
        sample = partial(sampler, self.graph, self._outward(seeds), **options)
        edge_bytes = self._edge_bytes(edata)
        self._check_layers(sample, seeds, fanouts, counted, rule, edge_bytes)
        blocks = sample(fanouts)
        inputs = self._inward(blocks[0].src_nodes)
        size = sum(sum(self._inward(block.num_edges).values()) for block in blocks) * edge_bytes
        self._check_reply(size + _size(x, inputs) + _size(y, seeds))
        names = {name for data in edata.values() for name in data}
        reply = pack_blocks(blocks, names, max(*self.num_nodes.values(), self.limits.max_seeds))
        return reply | {"x": self._rows(x, inputs), "y": self._rows(y, seeds)}

    def _neighbors(self, seeds: Any, fanout: Any, options: Message) -> Message:
        graph, seeds = self._plain("sample_neighbors"), self._nodes(seeds, "seeds")
        self._check_reply(self._count_edges(seeds, fanout, options) * (self._edge_bytes({}) + 4))
        found = sample_neighbors(graph, seeds[None], fanout, **options)
        return {
            "src": Ids(found.src, graph.num_nodes),
            "row": Ids(found.row, len(seeds[None])),
            "edge_ids": Ids(found.edge_ids, graph.num_edges),
            "weight": None if graph.edge_weight is None else found.weight,
        }

    def _walks(self, seeds: Any, length: Any, options: Message) -> Message:
        graph, seeds = self._plain("sample_random_walks"), self._nodes(seeds, "seeds")[None]
        self._check_reply(len(seeds) * (as_int(length, "length") + 1) * 9)
        return dict(random_walks(graph, seeds, length, **options)._asdict())

    def _node_data(self, name: Any, ids: Any) -> Message:
        return self._fetched(_chosen(self.ndata, [name], "fetch_features"), self._nodes(ids, "nodes"), name)

    def _edge_data(self, name: Any, ids: Any) -> Message:
        ids = by_relation(ids, self.relations, "edge_ids") if self.is_typed else {None: ids}
        ids = self._checked(ids, "edge_ids", self.num_edges, "edges")
        return self._fetched(_chosen(self.edata, [name], "fetch_edge_data"), ids, name)

    def _fetched(self, tables: Tables, ids: Mapping[Any, Tensor], name: str) -> Message:
        self._check_reply(_size(tables, ids))
        return {"rows": self._rows(tables, ids).get(name, {})}

    def _edges(self, src: Any, dst: Any, relations: Any) -> Message:
        if self.is_typed != isinstance(relations, (list, tuple)):
            raise TypeError("relations must be a list on a graph with node types, and be left out on any other")
        keys: list[Any] = [find_relation(key, self.relations, "relations") for key in relations or ()]
        src, dst = as_pairs(src, dst)
        self.limits.check("max_seeds", len(src), "src")
        found, size = {}, 0
        for key in keys if self.is_typed else [None]:
            topology = self.relations[key].topology
            check_range(src, "src", topology.num_src)
            check_range(dst, "dst", topology.num_dst)
            pairs, first, count = compiled(locate_pairs)(topology.indptr, topology.indices, src, dst)
            self._check_reply(size := size + int(count.sum()) * 12)
            pairs, edge_ids = compiled(list_located)(topology.edge_ids, pairs, first, count)
            found[key] = Ids(pairs, len(src)), Ids(edge_ids, topology.num_edges)
        return {"found": self._outward(found)}

    def _inward(self, value: Any) -> Mapping[Any, Any]:
        result: Mapping[Any, Any] = value if self.is_typed else {None: value}
        return result

    def _outward(self, values: Mapping[Any, Any]) -> Any:
        return values if self.is_typed else values[None]

    def _plain(self, method: str) -> Graph:
        if not isinstance(self.graph, Graph):
            raise TypeError(f"{method} has no place for node types; use sample_blocks on this store")
        return self.graph

    def _nodes(self, nodes: Any, name: str) -> dict[Any, Tensor]:
        return self._checked(
            by_type(nodes, self.num_nodes, name) if self.is_typed else {None: nodes}, name, self.num_nodes
        )

    def _checked(
        self, given: Mapping[Any, Any], name: str, counts: Mapping[Any, int], what: str = "nodes"
    ) -> dict[Any, Tensor]:
        checked = {}
        for key, ids in given.items():
            label = name if key is None else f"{name}[{key!r}]"
            checked[key] = as_ids(ids, label, mask_of=counts[key])
            check_range(checked[key], label, counts[key], what)
        self.limits.check("max_seeds", sum(map(len, checked.values())), name)
        return checked

    def _rows(self, tables: Tables, ids: Mapping[Any, Tensor]) -> Message:
        """By name, and on a typed graph then by each key of `ids` that has that name."""
        if not self.is_typed:
            return {name: take_rows(table, ids[None]) for name, table in tables[None].items()}
        rows: Message = {name: {} for data in tables.values() for name in data}
        for key, part in ids.items():
            for name, table in tables[key].items():
                rows[name][key] = take_rows(table, part)
        return rows

    def _check_layers(
        self,
        sample: Callable[..., Any],
        seeds: Mapping[Any, Tensor],
        fanouts: list[Any],
        counted: list[Any],
        options: Message,
        edge_bytes: int,
    ) -> None:
        """Refuses a sample that is too large, before the layer that makes it so is drawn."""
        nodes, most_edges = sum(map(len, seeds.values())), 0
        most_nodes = nodes + sum(self.num_nodes.values()) * (nodes if "seed_time" in options else 1)
        for fanout in reversed(counted):
            edges = nodes * sum(n if n >= 0 else self.num_edges[key] for key, n in self._fanouts(fanout).items())
            nodes, most_edges = min(nodes + edges, most_nodes), most_edges + edges
        if most_edges * edge_bytes <= self.limits.max_reply_bytes:
            return
        # Most samples are far below their worst case. Rehearse this one, a layer deeper each time.
        for layer in reversed(range(len(fanouts))):
            outer, twin = fanouts[layer + 1 :], Generator().manual_seed(options["generator"].initial_seed())
            blocks = sample(outer, generator=twin) if outer else []
            edges = self._count_edges(self._inward(blocks[0].src_nodes) if blocks else seeds, counted[layer], options)
            self._check_reply((edges + sum(sum(self._inward(b.num_edges).values()) for b in blocks)) * edge_bytes)

    def _fanouts(self, fanout: Any) -> dict[Any, int]:
        if self.is_typed and isinstance(fanout, Mapping):
            return {key: as_fanout(count) for key, count in by_relation(fanout, self.relations, "fanouts").items()}
        return dict.fromkeys(self.relations, as_fanout(fanout))

    def _count_edges(self, nodes: Mapping[Any, Tensor], fanout: Any, options: Message) -> int:
        """The most edges that one layer can draw for `nodes`."""
        total, is_out = 0, options.get("edge_dir") == "out"
        for relation, count in self._fanouts(fanout).items():
            topology, rows = self.relations[relation].topology, nodes.get(relation and relation[0 if is_out else 2])
            if rows is not None:
                degree = row_slices((topology.reversed if is_out else topology).indptr, rows)[1].long()
                if count >= 0:
                    degree = degree.sign() * min(count, 2**31) if options.get("replace") else degree.clamp_max(count)
                total += int(degree.sum())
        return total

    def _edge_bytes(self, edata: Mapping[Any, Mapping[str, Tensor]]) -> int:
        """In the relation whose edges take most."""
        return max(
            (8 if edges.num_edges < 2**31 else 12)
            + 4 * self.is_typed
            + sum(
                _bytes(table) for table in (edges.edge_weight, *edata.get(relation, {}).values()) if table is not None
            )
            for relation, edges in self.relations.items()
        )

    def _check_reply(self, size: int) -> None:
        self.limits.check("max_reply_bytes", size, "bytes in its reply, as estimated")


def _chosen(homes: Mapping[Any, Mapping[str, Tensor]], names: Any, what: str) -> Tables:
    """The named data of each node type or relation. One at least must have each name."""
    names, known = as_names(names, what), {name: table for data in homes.values() for name, table in data.items()}
    for name in names:
        named_data(known, name, what)
    return {key: {name: data[name] for name in names if name in data} for key, data in homes.items()}


def _kind(table: Column) -> str:
    return type(table).__name__ if isinstance(table, Rows) else dtype_name(table.dtype)


def _bytes(table: Column, ids: Tensor | None = None) -> int:
    """Of the rows `ids`, or of an average row."""
    if isinstance(table, Rows):
        ptr, entry = table.ptr, table.values.element_size()
    elif table.is_sparse_csr:
        ptr, entry = table.crow_indices(), table.dtype.itemsize + 8
    else:
        return row_bytes(table) * (1 if ids is None else len(ids))
    return entry * (int(ptr[-1]) // len(ptr) if ids is None else int(row_slices(ptr, ids)[1].sum()))


def _size(tables: Tables, ids: Mapping[Any, Tensor]) -> int:
    return sum(_bytes(table, part) for key, part in ids.items() for table in tables[key].values())
