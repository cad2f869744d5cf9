"""One weighted draw per row, for walks."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import Exclusion, list_banned, overwrite_banned
from gnnpipe.kernels.pick.weighted import Weights, read_weights
from gnnpipe.kernels.rows.ragged import bit_length, pointers, row_of_entries


def choose_weighted(
    nodes: Tensor,
    start: Tensor,
    degree: Tensor,
    row: Tensor,
    prob: Weights,
    exclusion: Exclusion | None,
    generator: Generator | None,
) -> tuple[Tensor, Tensor] | None:
    """For each of `nodes` that `row` names: a position in proportion to `prob`, and whether there is one (else 0).

    It sums pieces of a row, and looks into one piece only. None if a weight is negative or a sum is not finite.
    """
    piece_ptr = pointers((degree - 1).clamp_min_(0).bitwise_right_shift_(5).add_(1))  # of 32; an empty row has one
    owner = row_of_entries(piece_ptr, int(piece_ptr[-1]))
    skipped = torch.arange(owner.size(0), device=row.device).sub_(piece_ptr.index_select(0, owner)).mul_(32)
    first = skipped + start.index_select(0, owner)
    count = (degree.index_select(0, owner) - skipped).clamp_max_(32)
    sums: list[Tensor] = []
    for begin in range(0, owner.size(0), 8192):
        some_first, some_count = first[begin : begin + 8192], count[begin : begin + 8192]
        weights = read_weights(prob, some_first, some_count, 32)
        if not float(weights.min()) >= 0:
            return None
        if exclusion is not None:
            drop_excluded(
                weights, exclusion, nodes.index_select(0, owner[begin : begin + 8192]), some_first, some_count
            )
        sums.append(weights.sum(1))
    mass = torch.cat(sums).double()
    total = mass.new_zeros([start.size(0)]).scatter_add_(0, owner, mass)
    if not float(total.max()) < float("inf"):
        return None
    # As integer shares of their row, the pieces of all rows fit in one exact running sum.
    running = pointers(mass.div_(total.index_select(0, owner)).nan_to_num_(0.0).mul_(2.0**40).ceil_().long())
    bounds = running.index_select(0, piece_ptr)
    low, size = bounds.index_select(0, row), bounds.diff().index_select(0, row)
    draws = torch.rand([2, row.size(0)], generator=generator, dtype=torch.float64, device=row.device)
    piece = torch.searchsorted(running[1:-1], draws[0].mul_(size).long().add_(low), right=True)
    first, count = first.index_select(0, piece), count.index_select(0, piece)
    weights = read_weights(prob, first, count, 32)
    if exclusion is not None:
        drop_excluded(weights, exclusion, nodes.index_select(0, row), first, count)
    within = weights.cumsum(1, dtype=torch.float64)
    offset = torch.searchsorted(within / within[:, 31:], draws[1].unsqueeze(1), right=True)
    is_found = size > 0
    return first.add_(offset.view(-1)).mul_(is_found), is_found


def drop_excluded(weights: Tensor, exclusion: Exclusion, nodes: Tensor, first: Tensor, count: Tensor) -> None:
    lines = torch.arange(nodes.size(0), device=nodes.device)
    overwrite_banned(weights, lines, list_banned(exclusion, nodes, first, count), 0)


def weights_at(prob: Weights, positions: Tensor) -> Tensor:
    edge_ids = prob.edge_ids
    return prob.prob.index_select(0, positions if edge_ids is None else edge_ids.index_select(0, positions))


def running_shares(indptr: Tensor, prob: Weights, exclusion: Exclusion | None) -> Tensor:
    """[num_edges + 1] int64: the running sum, by position, of each weight as a share of the greatest in its row."""
    edge_ids, total = prob.edge_ids, prob.prob.size(0)
    weights = (prob.prob if edge_ids is None else prob.prob.index_select(0, edge_ids)).to(torch.float64, copy=True)
    if exclusion is not None:  # its positions may go on past the last edge
        weights = torch.constant_pad_nd(weights, [0, 1]).index_fill_(0, exclusion.positions.clamp_max(total).long(), 0)
        weights = weights[:total]
    rows = row_of_entries(indptr, total)
    top = weights.new_zeros([indptr.size(0)]).scatter_reduce_(0, rows, weights, "amax")
    unit = float(1 << min(62 - bit_length(total), 40))
    return pointers(weights.div_(top.index_select(0, rows)).nan_to_num_(0.0).mul_(unit).ceil_().long())
