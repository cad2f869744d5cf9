"""Whole epochs of batches, prepared on threads."""

from gnnpipe.loading.engine import Loader
from gnnpipe.loading.graphs import GraphLoader
from gnnpipe.loading.inference import infer_layerwise
from gnnpipe.loading.links import (
    EdgeSplit,
    FlatPairs,
    LinkBatch,
    LinkLoader,
    PlainLinkBatch,
    TypedLinkBatch,
    rank_links,
    split_edges,
)
from gnnpipe.loading.nodes import MiniBatch, NodeLoader, PlainMiniBatch, TypedMiniBatch
from gnnpipe.loading.subgraphs import SubgraphLoader

__all__ = [
    "EdgeSplit",
    "FlatPairs",
    "GraphLoader",
    "LinkBatch",
    "LinkLoader",
    "Loader",
    "MiniBatch",
    "NodeLoader",
    "PlainLinkBatch",
    "PlainMiniBatch",
    "SubgraphLoader",
    "TypedLinkBatch",
    "TypedMiniBatch",
    "infer_layerwise",
    "rank_links",
    "split_edges",
]
