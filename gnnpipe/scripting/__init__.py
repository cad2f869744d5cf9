"""All that exists for TorchScript and `torch.export`."""

from gnnpipe.scripting.functions import entry_point as entry_point  # for `scripted_as`
from gnnpipe.scripting.module import NeighborSampler
from gnnpipe.scripting.tuples import BatchTuple, BlockTuple
from gnnpipe.scripting.typed import HeteroLayer, HeteroNeighborSampler

__all__ = ["BatchTuple", "BlockTuple", "HeteroLayer", "HeteroNeighborSampler", "NeighborSampler"]
