"""Samplers. Each checks its arguments, calls its kernel and wraps the result."""

from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.sampling.labor import labor_blocks
from gnnpipe.sampling.neighbors import sample_neighbors, to_block
from gnnpipe.sampling.pinsage import pinsage_blocks
from gnnpipe.sampling.subgraphs import induced_subgraph, khop_subgraph, subgraph_blocks
from gnnpipe.sampling.temporal import TemporalBlock
from gnnpipe.sampling.walks import Walks, random_walks

__all__ = [
    "TemporalBlock",
    "Walks",
    "induced_subgraph",
    "khop_subgraph",
    "labor_blocks",
    "pinsage_blocks",
    "random_walks",
    "sample_blocks",
    "sample_neighbors",
    "subgraph_blocks",
    "to_block",
]
