"""Cuts a pack of graphs into smaller packs of consecutive graphs."""

import torch
from torch import Tensor


def split_copies(data: Tensor, sizes: list[int]) -> list[Tensor]:
    return [piece.clone() for piece in data.split_with_sizes(sizes)]


def cut_pack(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    node_ptr: Tensor,
    edge_ptr: Tensor,
    ndata: list[Tensor],
    edata: list[Tensor],
    gdata: list[Tensor],
    counts: list[int],  # of graphs in each piece
) -> list[tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor, list[Tensor], list[Tensor], list[Tensor]]]:
    """For each piece, what `take_graphs` returns, in memory of its own."""
    bounds = [0]
    for count in counts:
        bounds.append(bounds[-1] + count)
    cuts = torch.tensor(bounds, device=indptr.device)
    node_cuts, edge_cuts = node_ptr.index_select(0, cuts), edge_ptr.index_select(0, cuts)
    node_bounds: list[int] = node_cuts.tolist()
    edge_bounds: list[int] = edge_cuts.tolist()
    nodes: list[int] = node_cuts.diff().tolist()
    edges: list[int] = edge_cuts.diff().tolist()
    first_node, first_edge = node_cuts.unbind(), edge_cuts.unbind()  # subtracting a tensor is faster than an int
    node_rows = [split_copies(data, nodes) for data in ndata]
    edge_rows = [split_copies(data, edges) for data in edata]
    graph_rows = [split_copies(data, counts) for data in gdata]
    return [
        (
            indptr[node_bounds[i] : node_bounds[i + 1] + 1] - first_edge[i],
            indices[edge_bounds[i] : edge_bounds[i + 1]] - first_node[i],
            None if edge_ids is None else edge_ids[edge_bounds[i] : edge_bounds[i + 1]] - first_edge[i],
            node_ptr[bounds[i] : bounds[i + 1] + 1] - first_node[i],
            edge_ptr[bounds[i] : bounds[i + 1] + 1] - first_edge[i],
            [rows[i] for rows in node_rows],
            [rows[i] for rows in edge_rows],
            [rows[i] for rows in graph_rows],
        )
        for i in range(len(counts))
    ]
