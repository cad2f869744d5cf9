"""Subgraphs: the nodes within some hops, and all edges among a set of nodes."""

import torch
from torch import Tensor

from gnnpipe.kernels.pick.exclusion import Exclusion, make_exclusion
from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.rows.numbering import last_places, number_nodes, write_last
from gnnpipe.kernels.rows.ragged import bit_length, counting, ids_at, narrowest
from gnnpipe.kernels.sample.compact import compact
from gnnpipe.kernels.sample.neighbors import gather_neighbors, pick_in_ranges, ranges_of


def extract_subgraph(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    excluded_positions: Tensor | None,
    seeds: Tensor,
    hops: int | None,
    hop_indptr: Tensor,
    hop_indices: Tensor,
    hop_excluded_positions: Tensor | None,
    table: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Pointers, indices, node ids, edge ids and each seed's place among the nodes, all int64.

    The seeds are in range. Without `hops` they are the nodes, in their order. With it the nodes ascend,
    and are found along the rows of a topology of their own, which is this one or its reverse.
    """
    num_nodes = indptr.size(0) - 1
    seeds = seeds.to(torch.int64, copy=True)
    nodes, seed_index = first_copies(seeds, num_nodes, table)
    if hops is not None:
        nodes = reach(hop_indptr, hop_indices, nodes, hops, hop_excluded_positions, table)
        nodes = narrowest(nodes, num_nodes).sort()[0].long()
        seed_index = torch.searchsorted(nodes, seeds)
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    pick, found = pick_among(indptr, indices, nodes, exclusion, table)
    if table is not None:
        # Ascending nodes keep sorted rows sorted, so there is often nothing to do but rename.
        labels = write_last(table, nodes, counting(nodes.size(0), nodes.device)).index_select(0, found)
        if rows_ascend(pick.indptr, labels):
            return pick.indptr, labels.long(), nodes, ids_at(edge_ids, pick.positions), seed_index
    columns, _, positions = compact(pick, indices.size(0), found, nodes, num_nodes, table)
    return pick.indptr, columns, nodes, ids_at(edge_ids, positions), seed_index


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


def reach(
    indptr: Tensor, indices: Tensor, seeds: Tensor, hops: int, excluded_positions: Tensor | None, table: Tensor | None
) -> Tensor:
    """The distinct `seeds`, then the nodes that each hop adds."""
    num_nodes = indptr.size(0) - 1
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    levels, work = [seeds], 0
    unseen: Tensor | None = None
    while len(levels) <= hops and levels[-1].size(0) > 0:
        start, degree = ranges_of(indptr, indices.size(0), levels[-1])
        pick = pick_in_ranges(levels[-1], start, degree, -1, False, None, None, exclusion, None)
        found, known = gather_neighbors(indices, pick.positions, num_nodes), seeds[:0]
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


def pick_among(
    indptr: Tensor, indices: Tensor, nodes: Tensor, exclusion: Exclusion | None, table: Tensor | None
) -> tuple[Pick, Tensor]:
    """The edges between the distinct `nodes`, and their sources."""
    num_nodes = indptr.size(0) - 1
    start, degree = ranges_of(indptr, indices.size(0), nodes)
    total = int(degree.sum())
    # A mark at the low bits of each node. Where that is not all of its bits, a few outsiders pass too.
    size = 16 << bit_length(4 * nodes.size(0) + total + 16384)
    is_exact = size >= num_nodes
    marks = torch.zeros([min(size, num_nodes)], dtype=torch.bool, device=nodes.device)
    marks.index_fill_(0, nodes if is_exact else nodes & (size - 1), True)
    run_size = max(nodes.size(0) // (total // 262144 + 1), 1)  # so that a run's edges stay in the cache
    pointers: list[Tensor] = []
    positions: list[Tensor] = []
    sources: list[Tensor] = []
    num_kept, span = 0, 0
    for rows, run_start, run_degree in zip(nodes.split(run_size), start.split(run_size), degree.split(run_size)):
        pick = pick_in_ranges(rows, run_start, run_degree, -1, False, None, None, exclusion, None)
        found = gather_neighbors(indices, pick.positions, num_nodes)
        kept = marks.index_select(0, found if is_exact else found & (size - 1)).nonzero().view(-1)
        pointers.append(torch.searchsorted(kept, pick.indptr[min(len(pointers), 1) :]).add_(num_kept))
        positions.append(pick.positions.index_select(0, kept))
        sources.append(found.index_select(0, kept))
        num_kept, span = num_kept + kept.size(0), max(span, pick.span)
    pick, found = Pick(torch.cat(pointers), torch.cat(positions), span, None), torch.cat(sources)
    if is_exact:
        return pick, found
    kept = (number_nodes(found, nodes, num_nodes, table)[1] < nodes.size(0)).nonzero().view(-1)
    pick = Pick(torch.searchsorted(kept, pick.indptr), pick.positions.index_select(0, kept), span, None)
    return pick, found.index_select(0, kept)
