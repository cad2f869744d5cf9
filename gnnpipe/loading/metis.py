"""Cuts a graph into parts with METIS (Karypis and Kumar, 1998)."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.topology import Topology


def metis_parts(topology: Topology, num_parts: int) -> Tensor:
    """[num_nodes] int64: parts of about one size, with few edges between them, whatever their direction."""
    try:
        import pymetis
    except ImportError as error:
        raise ImportError(
            "a number of parts needs METIS: pip install 'gnnpipe[metis]', or pass parts of your own"
        ) from error
    # METIS needs each pair of neighbours once in each direction, and no self loops.
    edges, size = topology.edge_index().cpu(), topology.num_dst
    src, dst = edges[:, edges[0] != edges[1]]
    pairs = torch.cat([dst * size + src, src * size + dst]).unique()
    rows = pymetis.CSRAdjacency(pointers((pairs // size).bincount(minlength=size)).numpy(), (pairs % size).numpy())
    return torch.tensor(list(pymetis.part_graph(num_parts, rows).vertex_part), device=topology.indices.device)
