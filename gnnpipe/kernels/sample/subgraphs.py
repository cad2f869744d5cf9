"""Subgraphs: the nodes within some hops, and all edges among a set of nodes."""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.rules import Rule, every_edge
from gnnpipe.kernels.rows.numbering import last_places, number_nodes, write_last
from gnnpipe.kernels.rows.ragged import (
    bit_length,
    check_ids,
    concatenate_ranges,
    counting,
    ids_at,
    narrowest,
    pointers,
    ramps,
    value_range,
)
from gnnpipe.kernels.rows.sorting import sort_rows
from gnnpipe.kernels.rows.windows import window_masks, windows_at
from gnnpipe.kernels.sample.layers import Found, Layer, Run, join_runs, plan_runs, take_run
from gnnpipe.kernels.sample.ranges import find_ranges, find_rows
from gnnpipe.kernels.sample.view import Frontier, View, count_ids, frontier_of


def extract_subgraph(
    view: View, seeds: Tensor, hops: int | None, followed: View, table: Tensor | None
) -> tuple[Layer, Frontier, Tensor, Tensor]:
    """A layer from the subgraph's nodes to themselves, with sorted int64 rows; those nodes; the place of each of the
    ids `seeds` among the nodes of its type; and the edge ids.

    Without `hops` the seeds are the nodes, in their order. With it the nodes ascend, and are found along the rows of
    `followed`, which is this graph or its reverse.
    """
    check_ids(seeds, count_ids(view), "seeds")
    seeds = seeds.to(torch.int64, copy=True)
    ids, seed_index = first_copies(seeds, count_ids(view), table)
    if hops is not None:
        ids = ascending(view, reach(followed, ids, hops, table))
        seed_index = torch.searchsorted(ids, seeds)
    frontier, order = by_type(view, ids)
    rows, runs, _ = plan_runs(view, frontier, ([every_edge()], [0]), None)
    marks = mark(view, ids)
    taken = join_runs([take_marked(view, run, marks) for run in runs], None)
    if table is not None and marks.size(0) == count_ids(view):
        columns = write_last(table, ids, counting(ids.size(0), ids.device)).index_select(0, taken[2])
    else:
        columns = number_nodes(taken[2], ids, count_ids(view), table)[1]
        taken = keep_edges((taken[0], taken[1], columns, taken[3]), columns < ids.size(0))
        columns = taken[2]
    indptr, positions, edge_bounds = taken[0], taken[1], [0, columns.size(0)]
    if order is not None:
        local = torch.empty_like(ids).scatter_(0, order, torch.cat([torch.arange(n) for n in frontier[3]]).to(ids))
        columns, seed_index = local.index_select(0, columns), local.index_select(0, seed_index)
        listed: list[int] = indptr.index_select(0, torch.tensor(rows[2], device=ids.device)).tolist()
        edge_bounds = listed
    if not rows_ascend(indptr, columns):  # ascending nodes keep sorted rows sorted
        columns, entries = sort_rows(indptr, columns, ids.size(0))
        positions = positions.index_select(0, entries)
    layer = (indptr, positions, columns.long(), taken[3], rows[2], edge_bounds, rows[3])
    return layer, frontier, seed_index, ids_at(view.edge_ids, positions)


def ascending(view: View, ids: Tensor) -> Tensor:
    return narrowest(ids, count_ids(view)).sort()[0].long()


def by_type(view: View, ids: Tensor) -> tuple[Frontier, Tensor | None]:
    """`ids` type by type and else in their order; and on a typed graph, where each of those was."""
    frontier, types = frontier_of(view, ids, [ids.size(0)]), view.types
    if types is None:
        return frontier, None
    kinds = torch.searchsorted(types.node_ptr[1:], frontier[1], out_int32=True, right=True)
    order = torch.arange(ids.size(0), device=ids.device)
    if value_range(kinds.diff())[0] < 0:
        order = kinds.argsort(stable=True)
    sizes: list[int] = torch.bincount(kinds, minlength=types.node_ptr.size(0) - 1).tolist()
    return frontier_of(view, ids.index_select(0, order), sizes), order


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
    """The distinct `seeds`, then the ids that each hop adds."""
    num_ids, levels, work = count_ids(view), [seeds], 0
    unseen: Tensor | None = None
    while len(levels) <= hops and levels[-1].size(0) > 0:
        rows = find_rows(view, by_type(view, levels[-1])[0])
        found, known = take_run(view, (rows[0], rows[1], 0, -1), every_edge(), None)[2], seeds[:0]
        if unseen is None:
            known = torch.cat(levels)
            work += known.size(0) + found.size(0) + 256
            # Going over the known nodes at every hop is quadratic, so stop once it has cost as much as a mask.
            if len(levels) > 3 and 64 * work > num_ids:
                unseen = torch.ones([num_ids], dtype=torch.bool, device=seeds.device).index_fill_(0, known, False)
        else:
            found = found.masked_select(unseen.index_select(0, found))
        levels.append(number_nodes(found, known, num_ids, table)[0][known.size(0) :])
        if unseen is not None:
            unseen.index_fill_(0, levels[-1], False)
    return torch.cat(levels)


def mark(view: View, ids: Tensor) -> Tensor:
    """True at the `slots` of `ids`: a slot per id of the graph, or if that is too many for the job, a power of two."""
    size = 16 << bit_length(ids.size(0) * (4 + view.indices.size(0) // view.indptr.size(0)) + 16384)
    marks = torch.zeros([min(size, count_ids(view))], dtype=torch.bool, device=ids.device)
    return marks.index_fill_(0, slots(view, ids, marks), True)


def slots(view: View, ids: Tensor, marks: Tensor) -> Tensor:
    if marks.size(0) == count_ids(view):
        return ids
    return (ids if view.num_groups == 0 else (ids >> view.node_bits).mul_(40503).add_(ids)) & (marks.size(0) - 1)


def take_marked(view: View, run: Run, marks: Tensor) -> Found:
    """The edges whose sources are marked. Where ids share slots, a few outsiders pass too."""
    rows, is_exact = run[0], marks.size(0) == count_ids(view)
    if rows.is_cpu and is_exact and run[1] is None and view.exclusion is None:
        start, degree = find_ranges(view, rows, None)
        if int(degree.sum()) > 16384 + 24 * rows.size(0):
            return take_by_windows(view, start, degree, marks)
        indptr, positions = concatenate_ranges(start, degree)
        taken = (indptr, positions, view.indices.index_select(0, positions), degree)  # the next gather checks them
    else:
        taken = take_run(view, run, every_edge(), None)
    return keep_edges(taken, marks.index_select(0, slots(view, taken[2], marks)))


def take_by_windows(view: View, start: Tensor, degree: Tensor, marks: Tensor) -> Found:
    """Long rows are copied 16 entries at a time, and only the edges that are kept get a position."""
    window_ptr = pointers((degree + 15).bitwise_right_shift_(4))
    total = int(window_ptr[-1])
    first, rest = ramps(start, 16, window_ptr, total), ramps(degree, -16, window_ptr, total)
    found = windows_at(view.indices, first, 16).view(-1)
    is_kept = marks.index_select(0, found).logical_and_(window_masks(rest.clamp_max_(16), 16, 1, 0, marks).view(-1))
    kept = is_kept.nonzero().view(-1)
    window = kept >> 4
    positions = first.index_select(0, window).add_(kept & 15)
    indptr = pointers(torch.bincount(window, minlength=total)).index_select(0, window_ptr)
    return indptr, positions, found.index_select(0, kept), degree


def take_inside(ids: Tensor, marks: Tensor, view: View, run: Run, rule: Rule, generator: Generator | None) -> Found:
    """`take_run`, of every edge from the ascending `ids`, which have been marked."""
    taken = take_marked(view, run, marks)
    if marks.size(0) < count_ids(view):
        place = torch.searchsorted(ids[:-1], taken[2].long())
        taken = keep_edges(taken, ids.index_select(0, place) == taken[2])
    return taken[0], taken[1], taken[2], taken[0].diff()


def find_inside(view: View, ids: Tensor, hops: int, table: Tensor | None) -> tuple[Tensor, Tensor]:
    """What `take_inside` needs, for all within `hops` of `ids`."""
    check_ids(ids, count_ids(view), "seeds")
    ids = ascending(view, reach(view, first_copies(ids.long(), count_ids(view), table)[0], hops, table))
    return ids, mark(view, ids)


def keep_edges(taken: Found, mask: Tensor) -> Found:
    indptr, positions, found, degree = taken
    kept = mask.nonzero().view(-1)
    return torch.searchsorted(kept, indptr), positions.index_select(0, kept), found.index_select(0, kept), degree
