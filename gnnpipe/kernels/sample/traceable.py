"""Neighbour sampling for `torch.export`: it branches on the options, never on a tensor's values or size.

Sizes that depend on the data come out of operations such as `nonzero`, and are only passed on. These
kernels are traced, never compiled, so they may call torch's functions that are written in Python.
"""

import torch
from torch import Tensor

from gnnpipe.kernels.pick.draws import floyd_draw, lehmer_draw, scaled_draw
from gnnpipe.kernels.rows.ragged import ids_at, pointers, row_slices
from gnnpipe.kernels.rows.tiles import slot_numbers

Rows = tuple[Tensor, Tensor, Tensor]  # int64: pointers [n + 1], and each entry's row and position [total]


def trace_layers(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    seeds: Tensor,
    fanouts: list[int],
    replace: bool,
    prob: Tensor | None,
    highest: int,
) -> list[tuple[Tensor, Tensor, Tensor, Tensor, Tensor]]:
    """`sample_layers` with the same distribution, but other draws, on a valid graph with no degree above `highest`.

    It gives each layer's `edge_index` in place of its indices.
    """
    layers: list[tuple[Tensor, Tensor, Tensor, Tensor, Tensor]] = []
    # The first lookup refuses a seed past the end. Compilers rewrite it to one that would wrap a negative seed.
    dst_nodes = seeds.long().masked_fill(seeds < 0, indptr.size(0))
    for fanout in reversed(fanouts):
        start, degree = (part.long() for part in row_slices(indptr, dst_nodes))
        if fanout == 0:
            rows = whole_rows(start, degree * 0)
        elif fanout < 0 or (fanout >= highest and not replace):
            rows = whole_rows(start, degree) if prob is None else positive_rows(start, degree, prob, edge_ids)[0]
        elif prob is None:
            rows = uniform_rows(start, degree, fanout, replace, highest)
        else:
            draw = weighted_rows_with_replacement if replace else weighted_rows
            rows = draw(*positive_rows(start, degree, prob, edge_ids), fanout)
        row_pointers, row, positions = rows
        src_nodes, labels = number_found(indices.index_select(0, positions).long(), dst_nodes)
        order = (row * src_nodes.size(0)).add_(labels).argsort(stable=True)
        edge_index = torch.stack([labels.index_select(0, order), row])
        taken = ids_at(edge_ids, positions.index_select(0, order))
        layers.insert(0, (row_pointers, edge_index, src_nodes, dst_nodes, taken))
        dst_nodes = src_nodes
    return layers


def whole_rows(start: Tensor, count: Tensor) -> Rows:
    """The `count[i]` positions from `start[i]` on."""
    indptr, row = pointers(count), torch.repeat_interleave(count)
    shift = start - indptr[:-1]
    return indptr, row, shift.index_select(0, row).add_(torch.arange(row.size(0), device=row.device))


def uniform_rows(start: Tensor, degree: Tensor, k: int, replace: bool, highest: int) -> Rows:
    """Takes the front of each row, then draws anew for the rows that have a choice."""
    indptr, row, positions = whole_rows(start, degree.sign() * k if replace else degree.clamp_max(k))
    drawn = places_of(degree > (0 if replace else k))
    size = degree.index_select(0, drawn)
    uniform = torch.rand([k, drawn.size(0)], dtype=torch.float64, device=degree.device)
    if replace:
        offsets = scaled_draw(size, uniform)
    else:  # the first method adds operations to the program for each slot
        offsets = lehmer_draw(size, uniform, highest) if k <= 24 else floyd_draw(size, uniform, True)
    places = indptr.index_select(0, drawn) + slot_numbers(k, indptr)
    return indptr, row, positions.index_put_((places,), start.index_select(0, drawn) + offsets)


def positive_rows(start: Tensor, degree: Tensor, prob: Tensor, edge_ids: Tensor | None) -> tuple[Rows, Tensor]:
    """The entries of positive weight, and those weights as float64."""
    indptr, row, positions = whole_rows(start, degree)
    weights = prob.index_select(0, ids_at(edge_ids, positions)).double()
    is_positive = weights > 0
    kept = places_of(is_positive)
    rows = pointers(is_positive).index_select(0, indptr), row.index_select(0, kept), positions.index_select(0, kept)
    return rows, weights.index_select(0, kept)


def weighted_rows(candidates: Rows, weights: Tensor, k: int) -> Rows:
    """The first k of each row to arrive, as in `draw_weighted`."""
    indptr, row, positions = candidates
    log_wait = torch.rand_like(weights).log_().neg_().log_().sub_(weights.log())
    # In fixed point, any float64's logarithm fits under the row's number, so one sort orders every row.
    order = log_wait.clamp_max_(1023).mul_(2**21).long().add_(row * 2**32).argsort(stable=True)
    indptr, row, first = whole_rows(indptr[:-1], (indptr[1:] - indptr[:-1]).clamp_max(k))
    return indptr, row, positions.index_select(0, order.index_select(0, first))


def weighted_rows_with_replacement(candidates: Rows, weights: Tensor, k: int) -> Rows:
    """Looks k uniform numbers up in each row's stretch of one running sum."""
    bounds, owner, positions = candidates
    # Each row is scaled to a largest weight of 1, so that a heavy row does not drown those after it.
    largest = weights.new_zeros([bounds.size(0)]).scatter_reduce_(0, owner, weights, "amax")
    running = pointers(weights / largest.index_select(0, owner))
    indptr, row, _ = whole_rows(bounds[:-1], (bounds[1:] - bounds[:-1]).sign() * k)
    begin, end = bounds.index_select(0, row), bounds.index_select(0, row + 1)
    low, high = running.index_select(0, begin), running.index_select(0, end)
    hit = torch.searchsorted(running, low + torch.rand_like(low) * (high - low), right=True) - 1
    return indptr, row, positions.index_select(0, hit.clamp(begin, end - 1))


def number_found(found: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
    """`number_nodes` with one round of hashing, after which the few ids that lost their slot are sorted."""
    ids = torch.cat([found, known])
    place, size = torch.arange(ids.size(0), device=ids.device), 2 * ids.size(0) + 1
    last = highest_places(ids % size, place, size)
    lost = places_of(ids.index_select(0, last) != ids)
    slots = torch.unique(ids.index_select(0, lost), return_inverse=True)[1]
    last = last.scatter_(0, lost, highest_places(slots, lost, lost.size(0)))[: found.size(0)]
    new = places_of(last == place[: found.size(0)])
    label = (place - found.size(0)).scatter_(0, new, torch.arange(new.size(0), device=ids.device) + known.size(0))
    return torch.cat([known, found.index_select(0, new)]), label.index_select(0, last)


def highest_places(slots: Tensor, place: Tensor, size: int) -> Tensor:
    """`last_places` with no reliance on the order of writes: a program may be moved to any device or compiler."""
    return place.new_zeros([size]).scatter_reduce_(0, slots, place, "amax").index_select(0, slots)


def places_of(mask: Tensor) -> Tensor:
    return mask.nonzero().select(1, 0)
