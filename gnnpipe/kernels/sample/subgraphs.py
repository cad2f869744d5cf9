"""Subgraphs: the nodes within some hops, and all edges among a set of nodes."""

import torch
from torch import Tensor

from gnnpipe.kernels.pick.rules import every_edge
from gnnpipe.kernels.rows.numbering import last_places, number_nodes, write_last
from gnnpipe.kernels.rows.ragged import bit_length, counting, ids_at, narrowest
from gnnpipe.kernels.rows.sorting import sort_rows
from gnnpipe.kernels.sample.layers import Found, join_runs, plan_runs, take_run
from gnnpipe.kernels.sample.view import View


def extract_subgraph(
    view: View, seeds: Tensor, hops: int | None, followed: View, table: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Pointers, indices, node ids, edge ids and each seed's place among the nodes, all int64.

    The seeds are in range. Without `hops` they are the nodes, in their order. With it the nodes ascend,
    and are found along the rows of `followed`, which is this graph or its reverse.
    """
    seeds = seeds.to(torch.int64, copy=True)
    nodes, seed_index = first_copies(seeds, view.num_nodes, table)
    if hops is not None:
        nodes = narrowest(reach(followed, nodes, hops, table), view.num_nodes).sort()[0].long()
        seed_index = torch.searchsorted(nodes, seeds)
    indptr, positions, found, _ = take_among(view, nodes, table)
    if table is None:
        labels = number_nodes(found, nodes, view.num_nodes, None)[1]
    else:
        labels = write_last(table, nodes, counting(nodes.size(0), nodes.device)).index_select(0, found)
    if not rows_ascend(indptr, labels):  # ascending nodes keep sorted rows sorted
        labels, order = sort_rows(indptr, labels, nodes.size(0))
        positions = positions.index_select(0, order)
    return indptr, labels.long(), nodes, ids_at(view.edge_ids, positions), seed_index


def rows_ascend(indptr: Tensor, values: Tensor) -> bool:
    rise = values.new_empty([values.size(0) + 1])
    torch.sub(values[1:], values[:-1], out=rise[1:-1])
    return int(rise.index_fill_(0, indptr, 0).min()) >= 0


def first_copies(ids: Tensor, num_ids: int, table: Tensor | None) -> tuple[Tensor, Tensor]:
    """The distinct ids in the order of their first copies, and the place of each of `ids` among those."""
    place = counting(ids.size(0), ids.device)
    if table is not None and last_places(ids, place, table).equal(place):
        return ids, place.long()
    first = ids.size(0) - 1 - number_nodes(ids, ids.flip(0), num_ids, table)[1]
    is_first = first == place
    return ids.masked_select(is_first), is_first.cumsum(0).sub_(1).index_select(0, first)


def reach(view: View, seeds: Tensor, hops: int, table: Tensor | None) -> Tensor:
    """The distinct `seeds`, then the nodes that each hop adds."""
    num_nodes, levels, work = view.num_nodes, [seeds], 0
    unseen: Tensor | None = None
    while len(levels) <= hops and levels[-1].size(0) > 0:
        found, known = take_run(view, (levels[-1], None, 0, -1), every_edge(), None)[2], seeds[:0]
        if unseen is None:
            known = torch.cat(levels)
            work += known.size(0) + found.size(0) + 256
            # Going over the known nodes at every hop is quadratic, so stop once it has cost as much as a mask.
            if len(levels) > 3 and 64 * work > num_nodes:
                unseen = torch.ones([num_nodes], dtype=torch.bool, device=seeds.device).index_fill_(0, known, False)
        else:
            found = found.masked_select(unseen.index_select(0, found))
        levels.append(number_nodes(found, known, num_nodes, table)[0][known.size(0) :])
        if unseen is not None:
            unseen.index_fill_(0, levels[-1], False)
    return torch.cat(levels)


def take_among(view: View, nodes: Tensor, table: Tensor | None) -> Found:
    """The edges between the distinct `nodes`."""
    # A mark at the low bits of each node. Where that is not all of its bits, a few outsiders pass too.
    size = 16 << bit_length(nodes.size(0) * (4 + view.indices.size(0) // view.indptr.size(0)) + 16384)
    is_exact = size >= view.num_nodes
    marks = torch.zeros([min(size, view.num_nodes)], dtype=torch.bool, device=nodes.device)
    marks.index_fill_(0, nodes if is_exact else nodes & (size - 1), True)
    runs: list[Found] = []
    for run in plan_runs(view, (nodes, nodes, None, [nodes.size(0)]), ([every_edge()], [0]), None)[1]:
        taken = take_run(view, run, every_edge(), None)
        runs.append(keep_edges(taken, marks.index_select(0, taken[2] if is_exact else taken[2] & (size - 1))))
    taken = join_runs(runs, None)
    if is_exact:
        return taken
    return keep_edges(taken, number_nodes(taken[2], nodes, view.num_nodes, table)[1] < nodes.size(0))


def keep_edges(taken: Found, mask: Tensor) -> Found:
    indptr, positions, found, degree = taken
    kept = mask.nonzero().view(-1)
    return torch.searchsorted(kept, indptr), positions.index_select(0, kept), found.index_select(0, kept), degree
