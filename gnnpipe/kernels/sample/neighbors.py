"""Neighbour sampling: a pick and a compaction per layer."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import Exclusion, list_banned, make_exclusion, pick_around
from gnnpipe.kernels.pick.uniform import Pick, pick_uniform
from gnnpipe.kernels.pick.weighted import pick_weighted
from gnnpipe.kernels.rows.ragged import check_ids, ids_at, narrowest, row_of_entries, value_range
from gnnpipe.kernels.sample.compact import compact

# A block, as int64: pointers, indices, source nodes, destination nodes and edge ids.
Layer = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]


def gather_neighbors(indices: Tensor, positions: Tensor, num_nodes: int) -> Tensor:
    found = indices.index_select(0, positions)
    check_ids(found, num_nodes, "the graph's indices")
    return found


def pick_in_ranges(
    rows: Tensor,
    start: Tensor,
    degree: Tensor,
    fanout: int,
    replace: bool,
    prob: Tensor | None,
    edge_ids: Tensor | None,
    exclusion: Exclusion | None,
    generator: Generator | None,
) -> Pick:
    """The pick that the options call for, from ranges that each lie within their row of the graph."""
    if prob is not None:
        banned = list_banned(exclusion, rows, start, degree)
        return pick_weighted(start, degree, prob, edge_ids, banned, fanout, replace, generator)
    if exclusion is not None:
        return pick_around(exclusion, rows, start, degree, fanout, replace, generator)
    return pick_uniform(start, degree, fanout, replace, generator)


def ranges_of(indptr: Tensor, num_edges: int, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Where each row starts, and its length: checked, and in the narrowest dtype that holds a position."""
    start, end = indptr.index_select(0, rows), indptr[1:].index_select(0, rows)
    degree = end - start
    low, high = value_range(torch.cat([start, degree, end]))
    if low < 0 or high > num_edges:
        raise ValueError("the graph has broken pointers: they must rise from 0 to its number of edges")
    return narrowest(start, num_edges), narrowest(degree, num_edges)


def make_layer(
    indices: Tensor, edge_ids: Tensor | None, pick: Pick, dst_nodes: Tensor, num_nodes: int, table: Tensor | None
) -> Layer:
    found = gather_neighbors(indices, pick.positions, num_nodes)
    columns, src_nodes, positions = compact(pick, indices.size(0), found, dst_nodes, num_nodes, table)
    return pick.indptr, columns, src_nodes, dst_nodes, ids_at(edge_ids, positions)


def sample_layers(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    seeds: Tensor,
    fanouts: list[int],
    replace: bool,
    prob: Tensor | None,
    excluded_positions: Tensor | None,
    table: Tensor | None,
    generator: Generator | None,
) -> list[Layer]:
    """The input layer first."""
    num_nodes, num_edges = indptr.size(0) - 1, indices.size(0)
    check_ids(seeds, num_nodes, "seeds")
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    layers: list[Layer] = []
    dst_nodes = seeds.to(torch.int64, copy=True)
    for layer in range(len(fanouts) - 1, -1, -1):
        start, degree = ranges_of(indptr, num_edges, dst_nodes)
        pick = pick_in_ranges(dst_nodes, start, degree, fanouts[layer], replace, prob, edge_ids, exclusion, generator)
        layers.insert(0, make_layer(indices, edge_ids, pick, dst_nodes, num_nodes, table))
        dst_nodes = layers[0][2]
    return layers


def find_neighbors(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    seeds: Tensor,
    fanout: int,
    replace: bool,
    prob: Tensor | None,
    excluded_positions: Tensor | None,
    generator: Generator | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """One layer, not compacted: each edge's source, the place of its destination in `seeds`, and its id."""
    num_nodes = indptr.size(0) - 1
    check_ids(seeds, num_nodes, "seeds")
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    start, degree = ranges_of(indptr, indices.size(0), seeds)
    pick = pick_in_ranges(seeds.long(), start, degree, fanout, replace, prob, edge_ids, exclusion, generator)
    found = gather_neighbors(indices, pick.positions, num_nodes)
    return found.long(), row_of_entries(pick.indptr, found.size(0)), ids_at(edge_ids, pick.positions)


def compact_edges(
    src: Tensor, row: Tensor, seeds: Tensor, num_ids: int, table: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Edges `src -> seeds[row]` as a block: pointers, indices, source ids, and each entry's place in `src`."""
    order: Tensor | None = None
    if bool((row[1:] < row[:-1]).any()):
        row, by_row = row.sort(stable=True)
        src, order = src.index_select(0, by_row), by_row
    count = torch.bincount(row, minlength=seeds.size(0))
    whole_rows = pick_uniform(narrowest(count.cumsum(0) - count, src.size(0)), count, -1, False, None)
    columns, src_ids, places = compact(whole_rows, src.size(0), src, seeds, num_ids, table)
    return whole_rows.indptr, columns, src_ids, ids_at(order, places)
