"""Picks in proportion to a weight per edge."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.draws import uniforms
from gnnpipe.kernels.pick import Pick
from gnnpipe.kernels.ragged import narrowest, pointers, value_range
from gnnpipe.kernels.tiles import group_rows, tile_widths


def pick_weighted(
    start: Tensor,
    degree: Tensor,
    prob: Tensor,
    edge_ids: Tensor | None,
    banned_rows: Tensor,
    banned_offsets: Tensor,
    fanout: int,
    replace: bool,
    generator: Generator | None,
) -> Pick:
    """`pick_uniform`, drawing one edge after another in proportion to `prob`, which is indexed by edge id.

    Edges of weight zero are never taken, nor is offset `banned_offsets[i]` of row `banned_rows[i]`.
    """
    highest = value_range(degree)[1]
    count = torch.zeros_like(degree, dtype=torch.int64)
    drawn: list[tuple[Tensor, Tensor, Tensor]] = []
    widths: list[int] = []
    if highest > 0 and fanout != 0:
        widths = tile_widths(degree, highest, 16384 + degree.size(0) // 4)
    for group, width in zip(group_rows(degree, widths), widths):
        for rows in group.split(max(262144 // width, 1)):
            if rows.size(0) == 0:
                continue
            row_start = start.index_select(0, rows)
            first = row_start.clamp_max(prob.size(0) - width)  # a window must not overhang the last edge
            weights = read_windows(prob, edge_ids, first, row_start - first, degree.index_select(0, rows), width)
            if banned_rows.size(0) > 0:
                line = torch.searchsorted(rows, banned_rows).clamp_max_(rows.size(0) - 1)
                here = rows.index_select(0, line) == banned_rows
                line = line[here]
                weights[line, banned_offsets[here] + (row_start - first)[line]] = weights.new_zeros([1])
            offsets, taken = draw_weighted(weights, fanout, replace, generator)
            count.scatter_(0, rows, taken.sum(1))
            drawn.append((rows, offsets.add_(first.unsqueeze(1)), taken))
    indptr = pointers(count)
    positions = indptr.new_empty([int(indptr[-1]) + 1])  # what is not taken goes to place 0
    for rows, candidates, taken in drawn:
        place = taken.cumsum(1).add_(indptr.index_select(0, rows).unsqueeze(1)).mul_(taken)
        positions.scatter_(0, place.view(-1), candidates.view(-1))
    return Pick(indptr, narrowest(positions[1:], prob.size(0)), highest, None)


def read_windows(
    prob: Tensor, edge_ids: Tensor | None, first: Tensor, skip: Tensor, degree: Tensor, width: int
) -> Tensor:
    """[m, width] float64: the weights from position `first` on, of which all but `degree` after `skip` are zeroed."""
    if edge_ids is None:
        weights = prob.unfold(0, width, 1).index_select(0, first)
    else:
        weights = prob.index_select(0, edge_ids.unfold(0, width, 1).index_select(0, first).view(-1)).view(-1, width)
    offset = torch.arange(width, dtype=degree.dtype, device=degree.device) - skip.unsqueeze(1)
    weights = weights.masked_fill_((offset < 0) | (offset >= degree.unsqueeze(1)), 0).double()
    low, high = weights.aminmax()
    if not (float(low) >= 0 and float(high) < float("inf")):
        raise ValueError("prob must be finite and not negative")
    return weights


def draw_weighted(weights: Tensor, fanout: int, replace: bool, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """Candidate offsets into each line of `weights` [m, width], and whether each is taken."""
    m, width = weights.size(0), weights.size(1)
    if fanout < 0 or (fanout >= width and not replace):
        return torch.arange(width, device=weights.device).repeat(m, 1), weights > 0
    if replace:
        running = weights.cumsum_(1)
        total = running[:, -1:]
        targets = uniforms(fanout, m, weights.device, generator).t().contiguous().mul_(total)
        return torch.searchsorted(running, targets, right=True), (total > 0).expand(m, fanout)
    # Each edge arrives after an exponential wait, with its weight as the rate. The first arrivals win.
    waits = uniforms(m, width, weights.device, generator).log_().neg_()
    speed, offsets = weights.div_(waits).topk(fanout, 1, sorted=False)
    return offsets, speed > 0
