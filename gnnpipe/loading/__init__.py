"""Whole epochs of batches, prepared on threads."""

from gnnpipe.loading.engine import Loader
from gnnpipe.loading.nodes import MiniBatch, NodeLoader

__all__ = ["Loader", "MiniBatch", "NodeLoader"]
