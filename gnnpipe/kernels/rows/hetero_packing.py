"""Packs with a range of nodes per type, and a rectangular part per relation."""

from torch import Tensor

from gnnpipe.kernels.rows.packing import take_parts, take_ranges


def take_hetero_graphs(
    types: list[tuple[Tensor, Tensor]],  # node_ptr, nodes per graph
    # Edges per node, indices, edge ids, edge_ptr, edges per graph, source type, destination type
    relations: list[tuple[Tensor, Tensor, Tensor | None, Tensor, Tensor, int, int]],
    ids: Tensor,
    ndata: list[list[Tensor]],
    edata: list[list[Tensor]],
) -> tuple[list[tuple[Tensor, list[Tensor]]], list[tuple[Tensor, Tensor, Tensor | None, int, Tensor, list[Tensor]]]]:
    """The pack cut down to the graphs `ids`.

    For each type, `node_ptr` and data. For each relation, pointers, indices, edge ids, `num_src`, `edge_ptr` and data.
    """
    taken = [take_ranges(each[0], each[1], ids) for each in types]
    parts: list[tuple[Tensor, Tensor, Tensor | None, int, Tensor, list[Tensor]]] = []
    for r, (degree, whole_indices, whole_ids, whole_ptr, count, src, dst) in enumerate(relations):
        indptr, indices, edge_ids, edge_ptr, edges = take_parts(
            degree, whole_indices, whole_ids, whole_ptr, count, ids, taken[dst][2], taken[src][1]
        )
        rows = [data.index_select(0, edges) for data in edata[r]]
        parts.append((indptr, indices, edge_ids, taken[src][2].size(0), edge_ptr, rows))
    return [(taken[t][0], [data.index_select(0, taken[t][2]) for data in ndata[t]]) for t in range(len(types))], parts
