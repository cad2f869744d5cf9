"""Whole epochs of batches, prepared on threads."""

from gnnpipe.loading.engine import Loader
from gnnpipe.loading.graphs import GraphLoader
from gnnpipe.loading.inference import infer_layerwise
from gnnpipe.loading.links import LinkBatch, LinkLoader
from gnnpipe.loading.nodes import MiniBatch, NodeLoader
from gnnpipe.loading.splitting import split_edges

__all__ = [
    "GraphLoader",
    "LinkBatch",
    "LinkLoader",
    "Loader",
    "MiniBatch",
    "NodeLoader",
    "infer_layerwise",
    "split_edges",
]
