"""Adds a node that is linked to all others, without sorting."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import narrowest, ramps


def add_hub(indptr: Tensor, indices: Tensor, edge_ids: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Sorted rows with one more node. The edges into it get the next ids, and then those out of it.

    It has the largest id, so it goes at the end of every row, and its own row holds all others in order.
    """
    num_nodes, num_edges = indptr.size(0) - 1, indices.size(0)
    total = num_edges + 2 * num_nodes
    old = narrowest(indptr, total)
    steps = torch.arange(num_nodes + 1, dtype=old.dtype, device=old.device)
    nodes, new = steps[:-1], torch.cat([old + steps, old.new_full([1], total)])
    places, last = ramps(old, 1, new, total), (new[1:-1] - 1).long()
    ids = torch.arange(num_edges, dtype=old.dtype, device=old.device) if edge_ids is None else edge_ids.to(old.dtype)
    ids = torch.cat([ids, nodes + num_edges]).index_select(0, places).scatter_(0, last, nodes + (total - num_nodes))
    return new, torch.cat([indices.to(old.dtype), nodes]).index_select(0, places).index_fill_(0, last, num_nodes), ids
