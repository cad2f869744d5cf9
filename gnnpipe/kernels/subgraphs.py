"""Subgraphs: the nodes within some hops, and all edges among a set of nodes."""

import torch
from torch import Tensor

from gnnpipe.kernels.compact import compact
from gnnpipe.kernels.exclusion import Exclusion, make_exclusion
from gnnpipe.kernels.neighbors import gather_neighbors, ids_at, pick_in_ranges, ranges_of
from gnnpipe.kernels.numbering import number_nodes
from gnnpipe.kernels.pick import Pick
from gnnpipe.kernels.ragged import bit_length


def extract_subgraph(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    excluded_positions: Tensor | None,
    seeds: Tensor,
    hops: int,
    hop_indptr: Tensor,
    hop_indices: Tensor,
    hop_excluded_positions: Tensor | None,
    table: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Pointers, indices, node ids, edge ids and each seed's place among the nodes, all int64.

    The seeds are in range. The hops follow the rows of a topology of their own, which is this one or its reverse.
    """
    nodes, seed_index = first_copies(seeds.long(), indptr.size(0) - 1, table)
    if hops > 0:
        nodes = reach(hop_indptr, hop_indices, nodes, hops, hop_excluded_positions, table)
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    pick, found = pick_among(indptr, indices, nodes, exclusion, table)
    columns, _, positions = compact(pick, indices.size(0), found, nodes, indptr.size(0) - 1, table)
    return pick.indptr, columns, nodes, ids_at(edge_ids, positions), seed_index


def first_copies(ids: Tensor, num_ids: int, table: Tensor | None) -> tuple[Tensor, Tensor]:
    """The distinct ids in the order of their first copies, and the place of each of `ids` among those."""
    from_the_end = number_nodes(ids, ids.flip(0), num_ids, table)[1]
    first = (ids.size(0) - 1 - from_the_end).long()
    is_first = first == torch.arange(ids.size(0), device=ids.device)
    return ids.masked_select(is_first), is_first.cumsum(0).sub_(1).index_select(0, first)


def whole_rows(indptr: Tensor, indices: Tensor, rows: Tensor, exclusion: Exclusion | None) -> tuple[Pick, Tensor]:
    """Every edge of the rows, and its source."""
    start, degree = ranges_of(indptr, indices.size(0), rows)
    pick = pick_in_ranges(rows, start, degree, -1, False, None, None, exclusion, None)
    return pick, gather_neighbors(indices, pick.positions, indptr.size(0) - 1)


def reach(
    indptr: Tensor, indices: Tensor, seeds: Tensor, hops: int, excluded_positions: Tensor | None, table: Tensor | None
) -> Tensor:
    """The distinct `seeds`, then the nodes that each hop adds."""
    num_nodes = indptr.size(0) - 1
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    levels, work = [seeds], 0
    unseen: Tensor | None = None
    while len(levels) <= hops and levels[-1].size(0) > 0:
        found = whole_rows(indptr, indices, levels[-1], exclusion)[1]
        known = seeds[:0]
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
    pick, found = whole_rows(indptr, indices, nodes, exclusion)
    # A mark at the low bits of each node. Where that is not all of its bits, a few outsiders pass too.
    size = 64 << bit_length(nodes.size(0) + found.size(0) // 4)
    is_exact = size >= num_nodes
    marks = torch.zeros([min(size, num_nodes)], dtype=torch.bool, device=nodes.device)
    marks.index_fill_(0, nodes if is_exact else nodes & (size - 1), True)
    kept = marks.index_select(0, found if is_exact else found & (size - 1)).nonzero().view(-1)
    if not is_exact:
        labels = number_nodes(found.index_select(0, kept), nodes, num_nodes, table)[1]
        kept = kept.masked_select(labels < nodes.size(0))
    among = Pick(torch.searchsorted(kept, pick.indptr), pick.positions.index_select(0, kept), pick.span, None)
    return among, found.index_select(0, kept)
