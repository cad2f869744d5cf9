"""Picks in proportion to a weight per edge."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.draws import uniforms
from gnnpipe.kernels.pick.exclusion import overwrite_banned
from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.rows.ragged import count_below, narrowest, pointers, value_range
from gnnpipe.kernels.rows.tiles import group_rows, slot_numbers, tile_widths
from gnnpipe.kernels.rows.windows import window_masks, windows_at


class Weights(NamedTuple):
    """The caller's own tensor, which is read where it lies."""

    prob: Tensor  # by edge id, from `first_id` on
    edge_ids: Tensor | None  # the graph's id at each position
    first_id: int


def pick_weighted(
    start: Tensor,
    degree: Tensor,
    prob: Weights,
    banned: tuple[Tensor, Tensor],
    fanout: int,
    replace: bool,
    generator: Generator | None,
) -> Pick:
    """`pick_uniform`, drawing one edge after another in proportion to `prob`.

    Edges of weight zero are never taken, nor are those from `list_banned`.
    """
    highest = value_range(degree)[1]
    count = torch.zeros_like(degree, dtype=torch.int64)
    drawn: list[tuple[Tensor, Tensor, Tensor]] = []
    widths: list[int] = []
    if highest > 0 and fanout != 0:
        widths = tile_widths(degree, highest, 32768 + degree.size(0) // 2)
    for group, width in zip(group_rows(degree, widths), widths):
        for rows in group.split(max(262144 // width, 1)):
            if rows.size(0) == 0:
                continue
            first = start.index_select(0, rows)
            weights = read_weights(prob, first, degree.index_select(0, rows), width)
            low, high = weights.aminmax()
            if not (float(low) >= 0 and float(high) < float("inf")):
                raise ValueError("prob must be finite and not negative")
            overwrite_banned(weights, rows, banned, 0)
            if weights.dtype == torch.float64:  # these alone could overflow a float64 sum
                weights.div_(weights.amax(1, keepdim=True).clamp_min_(1e-300))
            offsets, rank = draw_weighted(weights, fanout, replace, generator)
            count.scatter_(0, rows, rank.amax(0).long())
            drawn.append((rows, offsets + first, rank))
    indptr = pointers(count)
    positions = start.new_empty([int(indptr[-1]) + 1])  # what is not taken goes to place 0
    for rows, candidates, rank in drawn:
        place = torch.addcmul(rank, rank.sign(), indptr.index_select(0, rows))
        positions.scatter_(0, place.reshape(-1), candidates.reshape(-1).to(start.dtype))
    return indptr, positions[1:]


def read_weights(source: Weights, first: Tensor, count: Tensor, width: int) -> Tensor:
    """[m, width] float: `count` weights from position `first` on, then zeros."""
    prob, edge_ids = source.prob, source.edge_ids
    if edge_ids is None:
        weights = windows_at(prob, first - source.first_id if source.first_id > 0 else first, width)
    else:
        ids = windows_at(edge_ids, first, width).view(-1)
        if prob.size(0) < edge_ids.size(0):  # a window may run on into another relation
            ids.sub_(source.first_id).clamp_(0, prob.size(0) - 1)
        weights = prob.index_select(0, ids).view(-1, width)
    if weights.dtype != torch.float64:
        weights = weights.float()
    return weights.mul_(window_masks(count, width, 1, 0, weights))


def draw_weighted(weights: Tensor, fanout: int, replace: bool, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """For `weights` [m, width], a tile of candidate offsets, and each one's rank from 1 if it is taken, else 0."""
    m, width = weights.size(0), weights.size(1)
    if fanout < 0 or (fanout >= width and not replace):
        return torch.arange(width, device=weights.device).unsqueeze(1), rank_positive(weights)
    if replace:
        offsets, has_weight = draw_by_running_sum(weights, fanout, generator)
        return offsets, (slot_numbers(fanout, offsets) + 1) * has_weight
    if width < 3 * fanout or fanout > 64 or m * width < 16384:
        return race(weights.double(), fanout, generator)
    # Skipping repeats is drawing without replacement, so draw enough for most lines and keep the first new ones.
    draws = fanout + min((2 * fanout * fanout + width // 2) // width, fanout)
    offsets, has_weight = draw_by_running_sum(weights, draws, generator)
    is_new, differs = has_weight.repeat(draws, 1), torch.empty_like(offsets)
    for distance in range(1, draws):
        is_new[distance:].mul_(torch.ne(offsets[distance:], offsets[:-distance], out=differs[distance:]))
    rank = is_new.cumsum(0, dtype=is_new.dtype)
    short = (rank[-1] < has_weight * fanout).nonzero().view(-1)
    rank.mul_(torch.le(rank, fanout, out=differs)).mul_(is_new)
    # A line that falls short keeps what it has, by giving it infinite weight, and races for the rest.
    kept = offsets.index_select(1, short).t().long()
    rest = weights.index_select(0, short).double().scatter_(1, kept, float("inf"))
    raced, raced_rank = race(rest, fanout, generator)
    offsets[:fanout].index_copy_(1, short, raced.to(offsets.dtype))
    rank.index_fill_(1, short, 0)[:fanout].index_copy_(1, short, raced_rank.to(rank.dtype))
    return offsets, rank


def draw_by_running_sum(weights: Tensor, k: int, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """[k, m] independent draws, and [m] 1 where the line has any weight to draw by, else 0."""
    m, width = weights.size(0), weights.size(1)
    running = weights.cumsum(1, dtype=torch.float64)
    total = running[:, -1].contiguous()
    # A target above 0 is first reached at an edge of positive weight.
    targets = torch.addcmul(total, uniforms(k, m, weights.device, generator), total, value=-1)
    line = narrowest(torch.arange(0, m * width, width, device=weights.device), m * width)
    offsets = count_below(running.view(-1), line.repeat(k), line.new_full([1], width), targets.view(-1))
    return offsets.view(k, m), total.sign().to(offsets.dtype)


def race(weights: Tensor, fanout: int, generator: Generator | None) -> tuple[Tensor, Tensor]:
    """Each edge arrives after an exponential wait, with its weight as the rate. The first arrivals win."""
    waits = uniforms(weights.size(0), weights.size(1), weights.device, generator).log_().neg_()
    speed, offsets = weights.div_(waits).topk(fanout, 1, sorted=False)
    return offsets.t(), rank_positive(speed)


def rank_positive(values: Tensor) -> Tensor:
    """[m, k] values, none negative -> [k, m]: the positive ones of each line numbered from 1, and 0 for the others."""
    positive = values.sign().long()
    return positive.cumsum(1).mul_(positive).t()
