"""The layer step in a straight line, for devices and for `torch.export`: no runs, and no branch on a value.

With `pads`, which is for devices, a layer learns all its sizes and whether its input was good in one wait. Without,
sizes come out of operations such as `nonzero` and are only passed on, and the input is trusted.
"""

from typing import Protocol

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.straight import Entries, Offer, StraightPick, lengths, pick_straight, places_of, ranges
from gnnpipe.kernels.rows.ragged import check_ids, pointers, row_slices
from gnnpipe.kernels.sample.layers import Layer, Rules
from gnnpipe.kernels.sample.ranges import find_ranges, find_rows, running_sums
from gnnpipe.kernels.sample.view import Frontier, View, count_ids, frontier_of


class NewPick(Protocol):
    def __call__(self, device: torch.device, generator: Generator | None, /) -> StraightPick:
        """A sampler's own pick, which is made anew for each layer."""


def sample_straight(
    view: View,
    ids: Tensor,
    sizes: list[int],
    rules: list[Rules],
    generator: Generator | None,
    pads: bool,
    new_pick: NewPick | None = None,
) -> tuple[list[Layer], list[Frontier]]:
    """`sample_layers`, with the same distribution but other draws."""
    faults: list[Tensor] = []
    if pads:
        ids = within(ids, count_ids(view), "seeds", faults)
    skips = None
    if view.exclusion is not None:
        skips = view.exclusion.positions - torch.arange(view.exclusion.positions.size(0), device=ids.device)
    layers: list[Layer] = []
    frontiers = [frontier_of(view, ids.long(), sizes)]
    for layer in reversed(rules):
        rows, groups, bounds, row_dst = rows_of(view, frontiers[0])
        offer = Offer(*allowed_ranges(view, rows, groups, faults), view.indices, skips, generator, pads, faults)
        pick = pick_straight if new_pick is None else new_pick(ids.device, generator)
        indptr, row, ranks = pick(offer, layer[0][0]) if len(layer[0]) == 1 else pick_each(offer, layer, bounds, pick)
        positions = offer.positions(ranks)
        if pads:
            positions = positions.clamp_(0, max(view.indices.size(0) - 1, 0))
        found = view.indices.index_select(0, positions)
        if not view.is_checked:
            found = within(found, view.num_nodes, "the graph's indices", faults)
        if groups is not None:
            found = torch.add(found, groups[row], alpha=1 << view.node_bits)
        columns, row_bounds, edge_bounds, frontier = compact(view, frontiers[0], found, indptr, bounds, offer)
        positions = positions[: edge_bounds[-1]] if pads else positions
        layers.insert(0, (indptr, positions, columns, offer.degree, row_bounds, edge_bounds, row_dst))
        frontiers.insert(0, frontier)
    return layers, frontiers


def within(ids: Tensor, bound: int, name: str, faults: list[Tensor]) -> Tensor:
    """A copy that is safe to gather by, as an index out of range would end the device's context."""
    if bound == 0:
        check_ids(ids, bound, name)
    safe = ids.clamp(0, min(bound - 1, torch.iinfo(ids.dtype).max))
    faults.append((safe != ids).any(0, keepdim=True))
    return safe


def rows_of(view: View, frontier: Frontier) -> tuple[Tensor, Tensor | None, list[int] | Tensor, Tensor | None]:
    """`find_rows`. Bounds that only the device knows stay there."""
    types, (_, nodes, groups, sizes) = view.types, frontier
    if types is None or types.by_node is None:
        return find_rows(view, frontier)
    node_ptr, rows, relations = types.by_node
    _, owner, entries = ranges(*row_slices(node_ptr, nodes))
    relation, order = relations[entries].sort(stable=True)
    turns = torch.arange(types.num_relations + 1, dtype=relation.dtype, device=rows.device)
    owner, firsts = owner[order], pointers(on_device(sizes, rows.device))
    place = owner - firsts[torch.searchsorted(firsts[1:], owner, right=True)]
    groups = None if groups is None else groups[owner]
    return rows[entries[order]].long(), groups, torch.searchsorted(relation, turns), place


def on_device(values: list[int] | Tensor, device: torch.device) -> Tensor:
    """A blocking copy would wait for all the work that is queued."""
    return values if isinstance(values, Tensor) else torch.tensor(values, device="cpu").to(device, non_blocking=True)


def allowed_ranges(view: View, rows: Tensor, groups: Tensor | None, faults: list[Tensor]) -> tuple[Tensor, Tensor]:
    """`find_ranges`, as ranks among the edges that are not excluded."""
    if view.is_checked:
        start, degree = find_ranges(view, rows, groups)
    else:
        start, degree = (part.long() for part in row_slices(view.indptr, rows))
        is_broken = (start.minimum(degree) < 0) | (start + degree > view.indices.size(0))
        faults.append(is_broken.any(0, keepdim=True))
        start, degree = start.masked_fill(is_broken, 0), degree.masked_fill(is_broken, 0)
    if view.exclusion is None:
        return start, degree
    ends = torch.stack([start, start + degree])
    start, end = ends - torch.searchsorted(view.exclusion.positions, ends)
    return start, end - start


def pick_each(offer: Offer, rules: Rules, bounds: list[int] | Tensor, pick: StraightPick) -> Entries:
    """Each rule picks from all rows, as if those of the other rules were empty."""
    device = offer.start.device
    rows = torch.arange(offer.start.size(0), device=device)
    number = on_device(rules[1], device)[torch.searchsorted(on_device(bounds, device)[1:], rows, right=True)]
    picks = [pick(offer._replace(degree=offer.degree * (number == i)), rule) for i, rule in enumerate(rules[0])]
    start, count, total = torch.zeros_like(rows), torch.zeros_like(rows), 0
    for i, (indptr, _, ranks) in enumerate(picks):
        start, count = torch.where(number == i, indptr[:-1] + total, start), count + lengths(indptr)
        total += ranks.size(0)
    indptr, row, places = ranges(start, count, total if offer.pads else None)
    return indptr, row, torch.cat([each[2] for each in picks])[places.clamp_max_(total - 1) if offer.pads else places]


def compact(
    view: View, frontier: Frontier, found: Tensor, indptr: Tensor, bounds: list[int] | Tensor, offer: Offer
) -> tuple[Tensor, list[int], list[int], Frontier]:
    """The columns, the bounds among rows and edges, and the next frontier.

    An id is numbered at its first copy, so the padding at the end of `found` changes no number.
    """
    known, sizes, device = frontier[0], frontier[3], found.device
    ids, halves = torch.cat([known, found]), [known.size(0), found.size(0)]
    place = torch.arange(ids.size(0), device=device)
    first = first_places(view, ids, place, offer.pads)
    known_places = place.split_with_sizes(halves)[0]
    is_listed = (first == place).index_fill_(0, known_places, True)
    if len(sizes) == 1 and view.types is None:
        labels, num_edges = pointers(is_listed), found.size(0)
        if offer.pads:
            (num_edges,), (count,) = read(offer, indptr[-1:], labels[known.size(0) :][indptr[-1:]])
            order = torch.searchsorted(labels[1:], place[:count], right=True)
        else:
            order = extended(known_places, sizes, [is_listed])[0]
        row_bounds, edge_bounds, sizes = [0, indptr.size(0) - 1], [0, num_edges], [order.size(0)]
    else:
        is_listed &= place < indptr[-1] + known.size(0)
        parts = part_of(view, ids).masked_fill(~is_listed, len(sizes))
        part, order = parts.sort(stable=True)
        firsts = torch.searchsorted(part, torch.arange(len(sizes) + 1, dtype=part.dtype, device=device))
        labels, at = torch.empty_like(place).scatter_(0, order, place - firsts[part]), on_device(bounds, device)
        row_counts, edge_counts, counts = read(offer, lengths(at), lengths(indptr[at]), lengths(firsts))
        row_bounds, edge_bounds = running_sums(row_counts), running_sums(edge_counts)
        if offer.pads:
            order, sizes = order[: sum(counts)], counts
        else:
            order, sizes = extended(known_places, sizes, [parts == i for i in range(len(sizes))])
    first = first.split_with_sizes(halves)[1]
    columns = labels.index_select(0, first[: edge_bounds[-1]] if offer.pads else first)
    return columns, row_bounds, edge_bounds, frontier_of(view, ids.index_select(0, order), sizes)


def extended(known: Tensor, sizes: list[int], masks: list[Tensor]) -> tuple[Tensor, list[int]]:
    """The places in each mask, end to end, and their counts. As sums, those let torch 2.7 trace `x[: num_dst]`."""
    new = [places_of(mask.index_fill(0, known, False)) for mask in masks]
    pairs = list(zip(known.split_with_sizes(sizes), new, strict=True))
    return torch.cat([half for pair in pairs for half in pair]), [old.size(0) + more.size(0) for old, more in pairs]


def part_of(view: View, ids: Tensor) -> Tensor:
    """int32: the type or the batch."""
    if view.types is None:
        return (ids >> view.node_bits).int()
    return torch.searchsorted(view.types.node_ptr[1:], frontier_of(view, ids, [])[1], right=True, out_int32=True)


def read(offer: Offer, *parts: Tensor) -> list[list[int]]:
    """A layer's one wait."""
    values = iter(torch.cat([*parts, *(offer.faults if offer.pads else ())]).tolist())
    lists = [[next(values) for _ in range(part.size(0))] for part in parts]
    if any(values):
        raise ValueError("a seed, a weight or an entry of the graph is out of range")
    offer.faults.clear()
    return lists


def first_places(view: View, ids: Tensor, place: Tensor, pads: bool) -> Tensor:
    """The place of each id's first copy."""
    if view.num_groups == 0 and view.num_nodes <= (2**27 if pads else 2**22):
        return lowest_in_slot(ids, place, view.num_nodes)
    if pads:
        return first_by_sorting(ids)
    # One round of hashing, after which the few ids that lost their slot are sorted.
    size = 2 * ids.size(0) + 1
    first = lowest_in_slot(ids % size, place, size)
    lost = places_of(ids.index_select(0, first) != ids)
    return first.scatter_(0, lost, lost[first_by_sorting(ids[lost])])


def lowest_in_slot(slots: Tensor, place: Tensor, size: int) -> Tensor:
    """It touches only the slots in use, and does not rely on the order of writes."""
    return place.new_empty([size]).scatter_reduce_(0, slots, place, "amin", include_self=False).index_select(0, slots)


def first_by_sorting(ids: Tensor) -> Tensor:
    ordered, order = ids.sort(stable=True)
    return order[torch.searchsorted(ordered, ids)]
