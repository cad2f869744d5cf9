"""Whole epochs of batches, prepared on threads."""

from gnnpipe.loading.engine import Loader
from gnnpipe.loading.graphs import GraphLoader
from gnnpipe.loading.inference import infer_layerwise
from gnnpipe.loading.links.loader import LinkBatch, LinkLoader
from gnnpipe.loading.links.splitting import split_edges
from gnnpipe.loading.nodes import MiniBatch, NodeLoader, PlainMiniBatch, TypedMiniBatch

__all__ = [
    "GraphLoader",
    "LinkBatch",
    "LinkLoader",
    "Loader",
    "MiniBatch",
    "NodeLoader",
    "PlainMiniBatch",
    "TypedMiniBatch",
    "infer_layerwise",
    "split_edges",
]
