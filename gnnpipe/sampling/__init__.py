"""Samplers. Each checks its arguments, calls its kernel and wraps the result."""

from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.sampling.neighbors import sample_neighbors, to_block

__all__ = ["sample_blocks", "sample_neighbors", "to_block"]
