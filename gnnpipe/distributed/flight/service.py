"""What a graph service answers, and what it refuses. `server.py` puts it on the network."""

import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.distributed.flight.generators import restored
from gnnpipe.distributed.flight.wire import Ids, pack_blocks
from gnnpipe.graph import Graph, as_pairs
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.pairs import list_located, locate_pairs
from gnnpipe.kernels.rows.ragged import row_slices
from gnnpipe.sampling.arguments import as_fanout, as_fanouts, oriented
from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.sampling.neighbors import sample_neighbors
from gnnpipe.sampling.stores import as_names, named_data, with_named_data
from gnnpipe.tensors.bytes import dtype_name, row_bytes, take_rows, to_bytes
from gnnpipe.tensors.inputs import as_ids, as_int, check_range

Message = dict[str, Any]


@dataclass(frozen=True)
class Limits:
    """The most that one request may ask for."""

    max_seeds: int = 2**22
    max_layers: int = 8
    max_request_bytes: int = 2**27
    max_reply_bytes: int = 2**30

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            as_int(value, name, 1)

    def check(self, name: str, amount: int, what: str) -> None:
        if amount > getattr(self, name):
            raise ValueError(
                f"the request has {amount} {what}, past the server's limit of {getattr(self, name)}; "
                f"ask for less at a time, or raise the server's {name}"
            )


class Service:
    """Turns a request into its reply. It keeps nothing between the two, so a request can be repeated."""

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self.graph, self.limits = graph, limits
        self.description = _describe(graph) | {"limits": asdict(limits)}
        self._methods: dict[str, Callable[..., Message]] = {
            "blocks": self._blocks,
            "neighbors": self._neighbors,
            "features": self._features,
            "edges": self._edges,
        }

    def answer(self, request: Message) -> Message:
        name = request.pop("method", None)
        if not isinstance(name, str) or name not in self._methods:
            raise ValueError(f"method must be one of {list(self._methods)}, not {name!r:.50}")
        if request.pop("fingerprint", None) != self.description["fingerprint"]:
            raise ValueError("the server now holds another graph than when the client connected; connect again")
        method = self._methods[name]
        if "generator" not in request:
            return method(**request)
        generator = restored(request.pop("generator"))
        return method(generator=generator, **request) | {"generator": generator.get_state()}

    def _blocks(
        self, seeds: Any, fanouts: Any, edata: Any, x: Any, y: Any, options: Any, generator: Generator
    ) -> Message:
        graph, seeds = self.graph, self._seeds(seeds)
        options = self._options(options)
        if not isinstance(fanouts, list):
            raise TypeError(f"fanouts must be a list with an integer per layer, not {fanouts!r:.50}")
        self.limits.check("max_layers", len(fanouts), "layers")
        fanouts = as_fanouts(fanouts, bool(options.get("replace")))
        per_edge, x, y = (
            _chosen(graph.edata, edata, "edata"),
            _chosen(graph.ndata, x, "x"),
            _chosen(graph.ndata, y, "y"),
        )
        sample = partial(sample_blocks, graph, seeds, **options)
        edge_bytes = self._edge_bytes(per_edge.values())
        self._check_layers(sample, seeds, fanouts, options, generator, edge_bytes)
        blocks: list[Block] = sample(fanouts, generator=generator)
        size = sum(block.num_edges for block in blocks) * edge_bytes
        self._check_reply(size + blocks[0].num_src * _width(x.values()) + len(seeds) * _width(y.values()))
        reply = pack_blocks(blocks, graph.num_nodes, graph.num_edges, per_edge)
        return reply | {"x": _gather(x, blocks[0].src_nodes), "y": _gather(y, seeds)}

    def _neighbors(self, seeds: Any, fanout: Any, options: Any, generator: Generator) -> Message:
        graph, seeds = self.graph, self._seeds(seeds)
        options = self._options(options)
        fanout = as_fanout(fanout, "fanout", bool(options.get("replace")))
        self._check_reply(self._count_edges(seeds, fanout, options) * (self._edge_bytes([]) + 4))
        found = sample_neighbors(graph, seeds, fanout, generator=generator, **options)
        return {
            "src": Ids(found.src, graph.num_nodes),
            "row": Ids(found.row, len(seeds)),
            "edge_ids": Ids(found.edge_ids, graph.num_edges),
            "weight": None if graph.edge_weight is None else found.weight,
        }

    def _features(self, name: Any, nodes: Any) -> Message:
        table, nodes = named_data(self.graph.ndata, name, "fetch_features"), self._seeds(nodes, "nodes")
        self._check_reply(len(nodes) * row_bytes(table))
        return {"rows": take_rows(table, nodes)}

    def _edges(self, src: Any, dst: Any) -> Message:
        topology = self.graph.topology
        src, dst = as_pairs(self._seeds(src, "src"), self._seeds(dst, "dst"))
        pairs, first, count = compiled(locate_pairs)(topology.indptr, topology.indices, src, dst)
        self._check_reply(int(count.sum()) * self._edge_bytes([]))
        pairs, edge_ids = compiled(list_located)(topology.edge_ids, pairs, first, count)
        return {"pairs": Ids(pairs, len(src)), "edge_ids": Ids(edge_ids, topology.num_edges)}

    def _seeds(self, seeds: Any, name: str = "seeds") -> Tensor:
        ids = as_ids(seeds, name)
        self.limits.check("max_seeds", len(ids), name)
        check_range(ids, name, self.graph.num_nodes)
        return ids

    def _options(self, options: Any) -> Message:
        if not isinstance(options, dict):
            raise TypeError(f"options must be a dict, not {options!r:.50}")
        return with_named_data(options, self.graph.ndata, self.graph.edata)

    def _check_layers(
        self,
        sample: Callable[..., list[Block]],
        seeds: Tensor,
        fanouts: list[int],
        options: Message,
        generator: Generator,
        edge_bytes: int,
    ) -> None:
        """Refuses a sample that is too large, before the layer that makes it so is drawn."""
        nodes, most_edges = len(seeds), 0
        for fanout in reversed(fanouts):
            edges = nodes * (self.graph.num_edges if fanout < 0 else fanout)
            nodes, most_edges = nodes + edges, most_edges + edges
        if most_edges * edge_bytes <= self.limits.max_reply_bytes:
            return
        # Most samples are far below their worst case. Rehearse this one, a layer deeper each time.
        for layer in reversed(range(len(fanouts))):
            outer = fanouts[layer + 1 :]
            blocks = sample(outer, generator=Generator().set_state(generator.get_state())) if outer else []
            edges = self._count_edges(blocks[0].src_nodes if blocks else seeds, fanouts[layer], options)
            self._check_reply((edges + sum(block.num_edges for block in blocks)) * edge_bytes)

    def _count_edges(self, nodes: Tensor, fanout: int, options: Message) -> int:
        """The most edges that one layer can draw for `nodes`."""
        degree = row_slices(oriented(self.graph, options.get("edge_dir", "in"))[1].indptr, nodes)[1].long()
        if fanout >= 0:
            degree = degree.sign() * fanout if options.get("replace") else degree.clamp_max(fanout)
        return int(degree.sum())

    def _edge_bytes(self, edata: Iterable[Tensor]) -> int:
        weight = [] if self.graph.edge_weight is None else [self.graph.edge_weight]
        return (8 if self.graph.num_edges < 2**31 else 12) + _width([*weight, *edata])

    def _check_reply(self, size: int) -> None:
        self.limits.check("max_reply_bytes", size, "bytes in its reply, as estimated")


def _chosen(data: Mapping[str, Tensor], names: Any, what: str) -> dict[str, Tensor]:
    return {name: named_data(data, name, what) for name in as_names(names, what)}


def _width(tables: Iterable[Tensor]) -> int:
    return sum(map(row_bytes, tables))


def _gather(tables: Mapping[str, Tensor], ids: Tensor) -> dict[str, Tensor]:
    return {name: take_rows(table, ids) for name, table in tables.items()}


def _describe(graph: Graph) -> Message:
    """The fingerprint lets a client notice that a restarted server holds another graph. It reads little."""
    description: Message = {"num_nodes": graph.num_nodes, "num_edges": graph.num_edges}
    for data in (graph.ndata, graph.edata):
        description[data.name] = {name: [dtype_name(table.dtype), table.shape] for name, table in data.items()}
    fingerprint = zlib.crc32(json.dumps(description).encode())
    edges = graph.topology.indptr, graph.topology.indices, graph.topology.edge_ids, graph.edge_weight
    for table in (*edges, *graph.ndata.values(), *graph.edata.values()):
        spots = b"none" if table is None else to_bytes(table[:: len(table) // 64 + 1]).data
        fingerprint = zlib.crc32(spots, fingerprint)
    return description | {"fingerprint": fingerprint}
