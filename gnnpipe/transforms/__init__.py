"""Prepares a graph. Each transform returns a new graph that shares what it leaves alone; a batch stays one."""

from gnnpipe.transforms.edges import add_reverse_edges, add_self_loops, merge_parallel_edges
from gnnpipe.transforms.ids import relabel
from gnnpipe.transforms.normalization import debias, gcn_norm
from gnnpipe.transforms.virtual import add_virtual_node

__all__ = [
    "add_reverse_edges",
    "add_self_loops",
    "add_virtual_node",
    "debias",
    "gcn_norm",
    "merge_parallel_edges",
    "relabel",
]
