"""From a frontier to the ranges of positions that may be picked: plain, by relation, or cut down to a seed's past."""

import torch
from torch import Tensor

from gnnpipe.kernels.rows.ragged import (
    concatenate_ranges,
    narrowest,
    padded_for_sort,
    row_of_entries,
    row_slices,
    value_range,
)
from gnnpipe.kernels.rows.search import first_not_below
from gnnpipe.kernels.sample.view import Frontier, Times, View

# A layer's rows [n] and their groups; the bounds of each relation or batch in those; and each row's place in its
# part of the frontier, or None if every relation has a row for all of its destinations.
Rows = tuple[Tensor, Tensor | None, list[int], Tensor | None]


def find_rows(view: View, frontier: Frontier) -> Rows:
    _, nodes, groups, sizes = frontier
    types = view.types
    if types is None:
        return nodes, groups, running_sums(sizes), None
    by_node = types.by_node
    if by_node is not None:
        return rows_by_node(by_node, types.num_relations, nodes, groups, sizes)
    of_type = nodes.split_with_sizes(sizes)
    rows = torch.cat([of_type[each[0]] + each[1] for each in types.by_relation])
    if groups is not None:
        of_type = groups.split_with_sizes(sizes)
        groups = torch.cat([of_type[each[0]] for each in types.by_relation])
    return rows, groups, running_sums([sizes[each[0]] for each in types.by_relation]), None


def running_sums(sizes: list[int]) -> list[int]:
    bounds = [0]
    for size in sizes:
        bounds.append(bounds[-1] + size)
    return bounds


def rows_by_node(
    by_node: tuple[Tensor, Tensor, Tensor], num_relations: int, nodes: Tensor, groups: Tensor | None, sizes: list[int]
) -> Rows:
    node_ptr, rows, relations = by_node
    start, count = row_slices(node_ptr, nodes)
    indptr, entries = concatenate_ranges(start, count)
    total, relation = entries.size(0), relations.index_select(0, entries)
    relation, order = padded_for_sort(relation, num_relations).sort(stable=True)
    order = order[:total]
    turns = torch.arange(num_relations + 1, dtype=relation.dtype, device=rows.device)
    bounds: list[int] = torch.searchsorted(relation, turns).tolist()
    owner = row_of_entries(indptr, total).index_select(0, order)
    place = torch.cat([torch.arange(size, device=rows.device) for size in sizes]).index_select(0, owner)
    if groups is not None:
        groups = groups.index_select(0, owner)
    return rows.index_select(0, entries.index_select(0, order)).long(), groups, bounds, place


def find_ranges(view: View, rows: Tensor, groups: Tensor | None) -> tuple[Tensor, Tensor]:
    """The first position [n] that each row offers, and how many follow it, in the narrowest dtype that holds them."""
    num_edges, times = view.indices.size(0), view.times
    start, degree = row_slices(view.indptr, rows)
    if not view.is_checked:
        low, high = value_range(torch.cat([start, degree, start + degree]))
        if low < 0 or high > num_edges:
            raise ValueError("the graph has broken pointers: they must rise from 0 to its number of edges")
    start, degree = narrowest(start, num_edges), narrowest(degree, num_edges)
    if times is None or groups is None:
        return start, degree
    return past_ranges(times, rows, groups, start, degree)


def past_ranges(times: Times, rows: Tensor, groups: Tensor, start: Tensor, degree: Tensor) -> tuple[Tensor, Tensor]:
    timeless, floors = rows * (1 << times.rank_bits), times.floors
    end = first_not_below(times.keys, start, degree, times.cutoffs.index_select(0, groups).add_(timeless))
    if floors is not None:
        # A row's edges all have a time, or none has.
        floor = floors.index_select(0, groups).mul_(times.keys[0].index_select(0, start) != timeless)
        start = first_not_below(times.keys, start, degree, floor.add_(timeless)).minimum(end).to(start.dtype)
    return start, end.to(start.dtype).sub_(start)
