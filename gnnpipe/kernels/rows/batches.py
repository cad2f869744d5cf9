"""Gathers several batches from a pack of graphs in one pass, which share its fixed cost."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import pointers, ramps, row_of_entries, row_slices


def take_batches(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    node_ptr: Tensor,
    edge_ptr: Tensor,
    ids: Tensor,  # [num_graphs] the graphs of all batches, end to end
    counts: list[int],  # of graphs in each batch, none 0
    ndata: list[Tensor],
    edata: list[Tensor],
    gdata: list[Tensor],
) -> list[list[Tensor]]:
    """A tensor per batch for each of: pointers, columns, `node_ptr`, `edge_ptr`, edge ids if any, and all data.

    Those of one kind lie side by side in one array, but count their writes apart, as autograd needs.
    """
    old_node, node_count = row_slices(node_ptr, ids)
    old_edge, edge_count = row_slices(edge_ptr, ids)
    node_at, edge_at = pointers(node_count), pointers(edge_count)  # [num_graphs + 1] across all batches
    cuts = pointers(torch.tensor(counts, device=ids.device))
    node_cuts, edge_cuts = node_at.gather(0, cuts), edge_at.gather(0, cuts)
    nodes_each: list[int] = node_cuts.diff().tolist()
    edges_each: list[int] = edge_cuts.diff().tolist()
    num_batches, num_nodes, num_edges = len(counts), sum(nodes_each), sum(edges_each)

    # How far each graph's ids move, from the pack to its own batch.
    batch = row_of_entries(cuts, ids.size(0))
    node_shift = node_at[:-1] - node_cuts.gather(0, batch) - old_node
    edge_shift = edge_at[:-1] - edge_cuts.gather(0, batch) - old_edge
    nodes, edges = ramps(old_node, 1, node_at, num_nodes), ramps(old_edge, 1, edge_at, num_edges)

    # Pointer arrays have one entry more per batch, so its last graph reads one past its end.
    row_at = node_at + torch.constant_pad_nd(batch, [0, 1], num_batches)
    rows = ramps(old_node, 1, row_at, num_nodes + num_batches)
    slot_at = cuts + torch.arange(num_batches + 1, device=ids.device)
    owner = row_of_entries(slot_at, ids.size(0) + num_batches)
    slots = torch.arange(owner.size(0), device=ids.device).sub_(owner)

    graphs_and_one = [count + 1 for count in counts]
    fields = [
        (shifted(indptr, rows, edge_shift, row_at), [count + 1 for count in nodes_each]),
        (shifted(indices, edges, node_shift, edge_at), edges_each),
        (node_at.gather(0, slots).sub_(node_cuts.gather(0, owner)), graphs_and_one),
        (edge_at.gather(0, slots).sub_(edge_cuts.gather(0, owner)), graphs_and_one),
    ]
    if edge_ids is not None:
        fields.append((shifted(edge_ids, edges, edge_shift, edge_at), edges_each))
    fields += [(data.index_select(0, nodes), nodes_each) for data in ndata]
    fields += [(data.index_select(0, edges), edges_each) for data in edata]
    fields += [(data.index_select(0, ids), counts) for data in gdata]
    return [list(field[0].unsafe_split_with_sizes(field[1])) for field in fields]


def shifted(values: Tensor, entries: Tensor, shift: Tensor, ptr: Tensor) -> Tensor:
    """`values[entries]`, plus `shift[i]` in each range `i` of `ptr`."""
    return ramps(shift, 0, ptr, entries.size(0)).add_(values.gather(0, entries))
