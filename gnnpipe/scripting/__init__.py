"""All that exists for TorchScript and `torch.export`."""

from gnnpipe.scripting.functions import entry_point
from gnnpipe.scripting.module import NeighborSampler
from gnnpipe.scripting.tuples import BatchTuple, BlockTuple

__all__ = ["BatchTuple", "BlockTuple", "NeighborSampler", "entry_point"]
