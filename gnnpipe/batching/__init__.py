"""Many graphs as one block-diagonal graph."""

from gnnpipe.batching.collation import collate
from gnnpipe.batching.graphs import Batch, batch, unbatch

__all__ = ["Batch", "batch", "collate", "unbatch"]
