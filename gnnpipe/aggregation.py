"""Sums, averages or takes the maximum of each node's neighbours."""

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency


def aggregate(graph: Adjacency | Tensor, x: Tensor, reduce: str = "sum") -> Tensor:
    given = as_adjacency(graph, "graph")
    topology = given.topology
    messages = x[topology.indices]
    if given.edge_weight is not None:
        messages = messages * topology.by_position(given.edge_weight).view(-1, *[1] * (x.dim() - 1))
    rows = topology.rows().view(-1, *[1] * (x.dim() - 1)).expand_as(messages)
    zeros = torch.zeros(topology.num_dst, *x.shape[1:], dtype=x.dtype, device=x.device)
    return zeros.scatter_reduce(0, rows, messages, reduce.replace("max", "amax"), include_self=False)
