"""A graph or store with its sampler and features: all that turns seeds into a model's input."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Generator

from gnnpipe.adjacency import as_adjacency, check_square
from gnnpipe.loading.features import Data, Features
from gnnpipe.sampling.arguments import as_fanouts
from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.sampling.stores import is_store

SAMPLING_OPTIONS = ("replace", "prob", "edge_dir", "edge_time", "node_time", "recent", "ties")


class Inputs(NamedTuple):
    blocks: list[Any]
    x: Any
    edge_x: list[Any] | None
    y: Any


class Source:
    def __init__(self, graph: Any, fanouts: Any, x: Data, y: Data, edge_x: Data, options: dict[str, Any]) -> None:
        """Takes the sampling options out of `options`."""
        self.graph = graph
        self.options = {name: options.pop(name) for name in SAMPLING_OPTIONS if name in options}
        self.store = graph if is_store(graph) else None
        self.sampler: Callable[..., Any] | None = getattr(fanouts, "sample", fanouts if callable(fanouts) else None)
        self.fanouts = fanouts
        self.num_nodes: Any
        if self.store is None:
            edges = as_adjacency(graph, "the graph")
            check_square(edges.topology, "the graph")
            self.device, self.num_nodes, num_edges = edges.device, edges.topology.num_dst, edges.num_edges
            weights = [edges.edge_weight, *getattr(graph, "edata", {}).values()]
            ndata, edata = getattr(graph, "ndata", {}), getattr(graph, "edata", {})
        else:
            self.device, self.num_nodes = torch.device("cpu"), getattr(graph, "num_nodes", None)
            num_edges, weights, ndata, edata = getattr(graph, "num_edges", None), [], {}, {}
        if self.sampler is None:
            self.fanouts = as_fanouts(fanouts, bool(self.options.get("replace")))
        self.x = Features(x, "x", self.num_nodes, ndata, store=self.store)
        self.y = Features(y, "y", self.num_nodes, ndata, store=self.store)
        self.edge_x = Features(edge_x, "edge_x", num_edges, edata, "edges")
        self.is_trained = any(data.is_trained for data in (self.x, self.y, self.edge_x)) or any(
            weight is not None and weight.requires_grad for weight in weights
        )
        self.collective = graph if getattr(self.store, "collective", False) else None

    def load(self, seeds: Any, generator: Generator, **extra: Any) -> Inputs:
        """The blocks of `seeds`, with their data. `extra` holds the options that change with the batch."""
        options = self.options | extra | {"generator": generator}
        if self.sampler is not None:
            return self.with_data(list(self.sampler(seeds, **options)), seeds)
        if hasattr(self.store, "sample_with_features") and (self.x.stored or self.y.stored):
            blocks, x, y = self.graph.sample_with_features(
                seeds, self.fanouts, x=self.x.stored, y=self.y.stored, **options
            )
            return self.with_data(blocks, seeds, x, y)
        return self.with_data(sample_blocks(self.graph, seeds, self.fanouts, **options), seeds)

    def with_data(
        self, blocks: list[Any], seeds: Any, x: Mapping[str, Any] | None = None, y: Mapping[str, Any] | None = None
    ) -> Inputs:
        edge_x = None if self.edge_x.tree is None else [self.edge_x.gather(block.edge_ids) for block in blocks]
        return Inputs(blocks, self.x.gather(blocks[0].src_nodes, x), edge_x, self.y.gather(seeds, y))
