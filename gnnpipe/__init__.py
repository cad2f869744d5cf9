"""The data pipeline for graph neural networks, in pure PyTorch."""

import sys
from typing import TYPE_CHECKING

from gnnpipe import datasets, distributed, interop, sampling, scripting, transforms
from gnnpipe.aggregation import aggregate
from gnnpipe.batching.collation import collate
from gnnpipe.batching.graphs import Batch, batch, unbatch
from gnnpipe.batching.padding import pad, pad_rows
from gnnpipe.block import Block, Neighbors
from gnnpipe.columns import Ragged, Strings
from gnnpipe.fields import Fields
from gnnpipe.graph import Graph, Subgraph
from gnnpipe.hetero import HeteroBatch, HeteroGraph
from gnnpipe.loading import (
    GraphLoader,
    LinkLoader,
    NodeLoader,
    SubgraphLoader,
    infer_layerwise,
    rank_links,
    split_edges,
)
from gnnpipe.loading.links import splitting
from gnnpipe.messages import aggregate_edges, edge_softmax
from gnnpipe.sampling import sample_blocks, sample_neighbors, to_block
from gnnpipe.scripting import NeighborSampler
from gnnpipe.storage.objects import load, save
from gnnpipe.topology import Topology

__all__ = [
    "Batch",
    "Block",
    "Fields",
    "Graph",
    "GraphLoader",
    "HeteroBatch",
    "HeteroGraph",
    "LinkLoader",
    "NeighborSampler",
    "Neighbors",
    "NodeLoader",
    "Ragged",
    "Strings",
    "Subgraph",
    "SubgraphLoader",
    "Topology",
    "aggregate",
    "aggregate_edges",
    "batch",
    "collate",
    "datasets",
    "distributed",
    "edge_softmax",
    "infer_layerwise",
    "interop",
    "load",
    "pad",
    "pad_rows",
    "rank_links",
    "sample_blocks",
    "sample_neighbors",
    "sampling",
    "save",
    "scripting",
    "split_edges",
    "to_block",
    "transforms",
    "unbatch",
]

# Where saved pickles look for `NeighborSampler` and `EdgeSplit`.
sys.modules.update({"gnnpipe.sampling.module": scripting.module, "gnnpipe.loading.splitting": splitting})

if TYPE_CHECKING:
    from gnnpipe.distributed import connect as connect
else:

    def __getattr__(name: str) -> object:
        if name == "connect":  # it needs Arrow, an extra
            return distributed.connect
        raise AttributeError(f"module 'gnnpipe' has no attribute {name!r}")
