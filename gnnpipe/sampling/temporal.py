"""What temporal sampling returns on a graph with one type of node."""

from torch import Tensor

from gnnpipe.block import Block


class TemporalBlock(Block):
    """A block in which each seed has its own copy of every node that it reaches, so `src_nodes` may repeat."""

    src_seed: Tensor  # [num_src] int64: the place in `seeds` of the seed that each node was sampled for
    dst_seed: Tensor  # [num_dst] int64
