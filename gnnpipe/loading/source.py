"""A graph or store with its sampler and features: all that turns seeds into a model's input."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import as_adjacency, check_square
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.loading.engine import Item, Loader
from gnnpipe.loading.features_before import Data, Features
from gnnpipe.loading.transfer import tensors_in
from gnnpipe.sampling.arguments import as_fanouts
from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.sampling.neighbors import sample_batches
from gnnpipe.sampling.stores import is_store
from gnnpipe.tensors.inputs import as_tensor
from gnnpipe.tensors.times import Clock, widen

_PLAIN_OPTIONS = ("replace", "prob", "edge_dir")
_TIMES = ("edge_time", "node_time")

_NODES_PER_PASS = 2**18  # batches are sampled together while they can reach no more nodes than this
_BATCHES_PER_PASS = 16


class Inputs(NamedTuple):
    blocks: list[Any]
    x: Any
    edge_x: list[Any] | None
    y: Any


class Source:
    """The arguments that `NodeLoader` and `LinkLoader` share. It takes those of `sample_blocks` out of `options`."""

    def __init__(self, graph: Any, fanouts: Any, x: Data, y: Data, edge_x: Data, options: dict[str, Any]) -> None:
        self.graph, self.fanouts = graph, fanouts
        self.sampler: Callable[..., Any] | None = getattr(fanouts, "sample", fanouts if callable(fanouts) else None)
        given = {name: options.pop(name, None) for name in (*_PLAIN_OPTIONS, *_TIMES, "recent", "ties")}
        self.options = {name: value for name, value in given.items() if value is not None and value is not False}
        self.is_store = is_store(graph)
        self.collective = graph if self.is_store and getattr(graph, "collective", False) else None
        self.device, self.num_nodes, self.num_edges, edata, parts = _describe(graph)
        self.is_typed = isinstance(self.num_nodes, Mapping)
        self.clock = Clock(self.device)
        for name in self.options.keys() & _TIMES:  # converted once, and not for every batch
            times = self.options[name]
            self.options[name] = (
                store_times(self.clock, times, name) if self.is_store else self.clock.read_all(times, name)
            )
        if "prob" in self.options and not (self.is_store or self.is_typed):
            self.options["prob"] = as_tensor(self.options["prob"], "prob", self.device, exact=True)
        if self.sampler is None and not self.is_typed:
            self.fanouts = as_fanouts(fanouts, bool(self.options.get("replace")))

        is_plain_store = self.is_store and not self.is_typed
        self.asks_once = is_plain_store and self.sampler is None and hasattr(graph, "sample_with_features")
        store = graph if self.asks_once or (is_plain_store and hasattr(graph, "fetch_features")) else None
        ndata = None if self.is_store else getattr(graph, "ndata", {})
        self.x = Features(x, "x", self.num_nodes, ndata, store=store)
        self.y = Features(y, "y", self.num_nodes, ndata, store=store)
        self.edge_x = Features(edge_x, "edge_x", self.num_edges, edata, "edges")
        carried = [data for part in parts for data in (part.weight, *getattr(part, "edata", {}).values())]
        self.is_trained = any(data.is_trained for data in (self.x, self.y, self.edge_x))
        self.is_trained |= any(data.requires_grad for data in carried)

    def times_of(self, times: Any, name: str, count: int) -> Tensor:
        """A time for each of `count` items, from as many or from one."""
        tensor = self.clock.read(times, name)
        if tensor.shape not in ((), (count,)):
            raise ValueError(f"{name} has shape {list(tensor.shape)}, but needs one time for each of {count} items")
        widen(tensor.view(-1) if tensor.dim() == 0 else tensor, name, tensor.dtype)
        return tensor.expand(count).clone()

    def try_out(self, is_temporal: bool) -> None:
        """Samples no seeds, which checks the options now and builds any index before threads compete to."""
        if not self.is_store and self.sampler is None:
            nothing: Any = {} if self.is_typed else torch.empty(0, dtype=torch.int64, device=self.device)
            times: dict[str, Any] = {"seed_time": nothing} if is_temporal else {}
            sample_blocks(self.graph, nothing, self.fanouts, generator=Generator(self.device), **self.options, **times)

    def load(self, seeds: Any, generator: Generator, **extra: Any) -> Inputs:
        """The blocks of `seeds`, with their data. `extra` holds the options that change with the batch."""
        options: dict[str, Any] = self.options | extra | {"generator": generator}
        if self.sampler is not None:
            blocks = self.sampler(seeds, **options)
            return self._with_data(_checked(blocks, seeds, "a sampler in place of fanouts"), seeds)
        if self.asks_once and (self.x.stored or self.y.stored):
            names = {"x": self.x.stored, "y": self.y.stored}
            blocks, x, y = self.graph.sample_with_features(seeds, self.fanouts, **names, **options)
            return self._with_data(_checked(blocks, seeds, "the store"), seeds, x, y)
        blocks = sample_blocks(self.graph, seeds, self.fanouts, **options)
        return self._with_data(_checked(blocks, seeds, "the store") if self.is_store else blocks, seeds)

    def batches_per_pass(self, batch_size: int) -> int:
        """How many batches `load_together` should be given; 1 where it does not apply."""
        is_plain = not (self.is_store or self.is_typed or self.sampler or self.options.keys() - _PLAIN_OPTIONS)
        if not is_plain or min(self.fanouts) < 0:
            return 1
        reach = batch_size * math.prod(fanout + 1 for fanout in self.fanouts)
        return int(max(1, min(_NODES_PER_PASS // reach, _BATCHES_PER_PASS)))

    def load_together(self, seeds: list[Tensor], generator: Generator) -> list[Inputs]:
        """`load` for each of several small batches, for the fixed cost of one."""
        batches = sample_batches(self.graph, seeds, self.fanouts, generator=generator, **self.options)
        return [self._with_data(blocks, nodes) for blocks, nodes in zip(batches, seeds, strict=True)]

    def _with_data(self, blocks: list[Any], seeds: Any, x: Any = None, y: Any = None) -> Inputs:
        edge_x = None if self.edge_x.tree is None else [self.edge_x.gather(self.edge_ids(block)) for block in blocks]
        return Inputs(blocks, self.x.gather(blocks[0].src_nodes, x), edge_x, self.y.gather(seeds, y))

    def edge_ids(self, block: Any) -> Any:
        """On a HeteroGraph, by the graph's own relations: a block along out-edges has their types swapped."""
        if not isinstance(block, HeteroBlock):
            return block.edge_ids
        step = -1 if self.options.get("edge_dir") == "out" else 1
        return {relation[::step]: edges.edge_ids for relation, edges in block.relations.items()}


class SourceLoader(Loader[Item]):
    """A loader of batches with `x` and `edge_x`. A subclass sets `source` before it calls the constructor."""

    source: Source

    def __init__(self, num_items: int, **options: Any) -> None:
        super().__init__(num_items, **options)
        self.home, self.is_trained, self.collective = self.source.device, self.source.is_trained, self.source.collective

    def feature_bytes(self, batch: Any) -> int:
        return sum(rows.nbytes for rows in tensors_in([batch.x, batch.edge_x]))


def store_times(clock: Clock, times: Any, name: str) -> Any:
    """Times for a store, read as a local call reads them. A name stays, and stands for numbers, not dates."""
    if isinstance(times, Mapping):
        return {key: store_times(clock, value, f"{name}[{key!r}]") for key, value in times.items()}
    if isinstance(times, str):
        clock.read(0, name)
        return times
    return clock.read_all(times, name)


def _checked(blocks: Any, seeds: Any, maker: str) -> list[Any]:
    """Blocks from code that is not ours. Labels and pairs line up with the seeds, so the last block must too."""
    if not isinstance(blocks, (list, tuple)) or not blocks or not hasattr(blocks[-1], "dst_nodes"):
        raise TypeError(f"{maker} must return a list of blocks, not {blocks!r:.200}")
    found = blocks[-1].dst_nodes
    both = [(found[kind], ids) for kind, ids in seeds.items()] if isinstance(seeds, Mapping) else [(found, seeds)]
    if not all(nodes.to(ids).equal(ids) for nodes, ids in both):
        raise ValueError(f"{maker} must keep the seeds, with their order and repeats, as the last block's dst_nodes")
    return list(blocks)


def _describe(graph: Any) -> tuple[torch.device, Any, Any, Mapping[Any, Any] | None, list[Any]]:
    """The device, the node and edge counts as far as they are known, the edge data, and every adjacency."""
    if is_store(graph):
        return torch.device("cpu"), getattr(graph, "num_nodes", None), getattr(graph, "num_edges", None), None, []
    if isinstance(graph, HeteroGraph):
        edata = {relation: edges.edata for relation, edges in graph.relations.items()}
        return graph.device, graph.num_nodes, graph.num_edges, edata, list(graph.relations.values())
    edges = as_adjacency(graph, "the graph")
    check_square(edges.topology, "the graph")
    return edges.device, edges.topology.num_dst, edges.num_edges, getattr(graph, "edata", {}), [edges]
