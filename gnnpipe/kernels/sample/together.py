"""Neighbour sampling for several batches in one pass, which share its fixed cost."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.rows.ragged import ids_at, narrowest, ramps
from gnnpipe.kernels.sample.compact import compact
from gnnpipe.kernels.sample.neighbors import Layer, gather_neighbors, pick_in_ranges, ranges_of


def sample_together(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    seeds: list[Tensor],  # int64 and in range, for each batch
    fanouts: list[int],
    replace: bool,
    prob: Tensor | None,
    table: Tensor | None,
    generator: Generator | None,
) -> list[list[Layer]]:
    """What `sample_layers` returns, for each batch, in memory of its own.

    Batch `b` calls a node `b * num_nodes + node`, so one compaction keeps the batches apart. It numbers
    all destinations first and then the new ids, both batch after batch.
    """
    num_nodes, num_edges, count = indptr.size(0) - 1, indices.size(0), len(seeds)
    num_ids = count * num_nodes
    base = torch.arange(count + 1, device=indptr.device) * num_nodes
    batches = [torch.jit.annotate(list[Layer], []) for _ in seeds]
    dst_nodes = [nodes.clone() for nodes in seeds]
    for layer in range(len(fanouts) - 1, -1, -1):
        rows = torch.cat(dst_nodes)
        row_bounds = [0]
        for nodes in dst_nodes:
            row_bounds.append(row_bounds[-1] + nodes.size(0))
        row_ptr = torch.tensor(row_bounds, device=rows.device)
        start, degree = ranges_of(indptr, num_edges, rows)
        pick = pick_in_ranges(rows, start, degree, fanouts[layer], replace, prob, edge_ids, None, generator)
        edge_ptr, total = pick.indptr.index_select(0, row_ptr), pick.positions.size(0)
        found = ramps(narrowest(base[:-1], num_ids), 0, edge_ptr, total)
        found += gather_neighbors(indices, pick.positions, num_nodes)
        known = ramps(base[:-1], 0, row_ptr, rows.size(0)).add_(rows)
        columns, src_ids, positions = compact(pick, num_edges, found, known, num_ids, table)
        new_ids = src_ids[rows.size(0) :]
        new_ptr = torch.searchsorted(new_ids, base)  # they are ordered as far as this search can tell
        # In its own batch, a destination moves down past earlier batches', and a new id past all others'.
        shift = torch.cat([row_ptr[:-1], new_ptr[:-1] + rows.size(0) - row_ptr.diff()])
        runs = torch.cat([row_ptr[:-1], new_ptr + rows.size(0)])
        local = ramps(runs[:-1] - shift, 1, runs, src_ids.size(0))
        new_nodes = new_ids.sub_(ramps(base[:-1], 0, new_ptr, new_ids.size(0)))
        new_counts: list[int] = new_ptr.diff().tolist()
        edge_counts: list[int] = edge_ptr.diff().tolist()
        edge_bounds: list[int] = edge_ptr.tolist()
        new_parts = new_nodes.split_with_sizes(new_counts)
        column_parts = columns.split_with_sizes(edge_counts)
        position_parts = positions.split_with_sizes(edge_counts)
        for b in range(count):
            src_nodes = torch.cat([dst_nodes[b], new_parts[b]])
            pointers = pick.indptr[row_bounds[b] : row_bounds[b + 1] + 1] - edge_bounds[b]
            ids = position_parts[b].clone() if edge_ids is None else ids_at(edge_ids, position_parts[b])
            batches[b].insert(0, (pointers, local.gather(0, column_parts[b]), src_nodes, dst_nodes[b], ids))
            dst_nodes[b] = src_nodes
    return batches
