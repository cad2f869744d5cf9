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
    narrowest,
    padded_for_sort,
    pointers,
    ramps,
    value_range,
)
from gnnpipe.kernels.rows.sorting import sort_rows, sort_rows_at_once
from gnnpipe.kernels.rows.windows import window_masks, windows_at
from gnnpipe.kernels.sample.layers import Found, Layer, Run, join_runs, plan_runs, take_run
from gnnpipe.kernels.sample.ranges import find_ranges, find_rows
from gnnpipe.kernels.sample.view import Frontier, View, count_ids, frontier_of


def extract_subgraph(
    view: View, seeds: Tensor, hops: int | None, followed: View, table: Tensor | None
) -> tuple[Layer, Frontier, Tensor]:
    """A layer from the subgraph's nodes to themselves, with sorted rows; those nodes; and the place of each of the
    ids `seeds` among the nodes of its type.

    Without `hops` the seeds are the nodes, in their order. With it the nodes ascend, and are found along the rows of
    `followed`, which is this graph or its reverse.
    """
    num_ids = count_ids(view)
    check_ids(seeds, num_ids, "seeds")
    seeds = seeds.to(torch.int64, copy=True)
    ids = first_copies(seeds, num_ids, table)
    frontier = by_type(view, ids if hops is None else ascending(reach(followed, ids, hops, table), num_ids))
    ids, local = frontier[0], torch.cat([counting(size, seeds.device) for size in frontier[3]])
    rows, runs, _ = plan_runs(view, frontier, ([every_edge()], [0]), None)
    marks = mark(view, ids)
    if table is not None and marks.size(0) == num_ids:
        seed_index = table.scatter_(0, ids, local).gather(0, seeds)
        taken = join_runs([renumbered(take_marked(view, run, marks), table) for run in runs], None)
    else:
        taken = join_runs([take_marked(view, run, marks) for run in runs], None)
        place = number_nodes(torch.cat([seeds, taken[2]]), ids, num_ids, table)[1]
        seed_index, place = local.index_select(0, place[: seeds.size(0)]), place[seeds.size(0) :]
        taken = renumbered(keep_edges((taken[0], taken[1], place, taken[3]), place < ids.size(0)), local)
    indptr, positions, columns, degree = taken
    edge_bounds = [0, columns.size(0)]
    if view.types is not None:
        listed: list[int] = indptr.index_select(0, torch.tensor(rows[2], device=ids.device)).tolist()
        edge_bounds = listed
    if not rows_ascend(indptr, columns):  # ascending nodes keep sorted rows sorted
        if columns.size(0) < 4 * indptr.size(0):  # too short to pay for tiles
            columns, entries = sort_rows_at_once(indptr, columns, ids.size(0))
        else:
            columns, entries = sort_rows(indptr, columns, ids.size(0))
        positions = positions.index_select(0, entries)
    return (indptr, positions, columns, degree, rows[2], edge_bounds, rows[3]), frontier, seed_index.long()


def renumbered(taken: Found, numbers: Tensor) -> Found:
    return taken[0], taken[1], numbers.index_select(0, taken[2]), taken[3]


def ascending(ids: Tensor, num_ids: int) -> Tensor:
    return padded_for_sort(narrowest(ids, num_ids), num_ids).sort()[0][: ids.size(0)].long()


def by_type(view: View, ids: Tensor) -> Frontier:
    """`ids` type by type, and else in their order."""
    frontier, types = frontier_of(view, ids, [ids.size(0)]), view.types
    if types is None:
        return frontier
    kinds = torch.searchsorted(types.node_ptr[1:], frontier[1], out_int32=True, right=True)
    if value_range(kinds.diff())[0] < 0:
        kinds, order = kinds.sort(stable=True)
        ids = ids.index_select(0, order)
    sizes: list[int] = torch.searchsorted(kinds, counting(types.node_ptr.size(0), ids.device)).diff().tolist()
    return frontier_of(view, ids, sizes)


def rows_ascend(indptr: Tensor, values: Tensor) -> bool:
    rise = values.new_empty([values.size(0) + 1])
    torch.sub(values[1:], values[:-1], out=rise[1:-1])
    return int(rise.index_fill_(0, indptr, 0).min()) >= 0


def first_copies(ids: Tensor, num_ids: int, table: Tensor | None) -> Tensor:
    """The distinct ids, in the order of their first copies."""
    place = counting(ids.size(0), ids.device)
    if table is not None and last_places(ids, place, table).equal(place):
        return ids
    return ids.masked_select(ids.size(0) - 1 - number_nodes(ids, ids.flip(0), num_ids, table)[1] == place)


def reach(view: View, seeds: Tensor, hops: int, table: Tensor | None) -> Tensor:
    """The distinct `seeds`, then the ids that each hop adds."""
    num_ids, levels, work = count_ids(view), [seeds], 0
    unseen: Tensor | None = None
    while len(levels) <= hops and levels[-1].size(0) > 0:
        rows = find_rows(view, by_type(view, levels[-1]))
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
    """1 at the `slots` of `ids`: a slot per id of the graph, or if that is too many for the job, a power of two."""
    size = 16 << bit_length(ids.size(0) * (4 + view.indices.size(0) // view.indptr.size(0)) + 16384)
    marks = torch.zeros([min(size, count_ids(view))], dtype=torch.uint8, device=ids.device)
    return marks.index_fill_(0, slots(view, ids, marks), 1)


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
    is_kept = marks.index_select(0, found).bitwise_and_(window_masks(rest.clamp_max_(16), 16, 1, 0, marks).view(-1))
    indptr, kept = kept_entries(window_ptr * 16, is_kept)
    return indptr, first.index_select(0, kept >> 4).add_(kept & 15), found.index_select(0, kept), degree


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
    ids = ascending(reach(view, first_copies(ids.long(), count_ids(view), table), hops, table), count_ids(view))
    return ids, mark(view, ids)


def keep_edges(taken: Found, mask: Tensor) -> Found:
    indptr, kept = kept_entries(taken[0], mask)
    return indptr, taken[1].index_select(0, kept), taken[2].index_select(0, kept), taken[3]


def kept_entries(indptr: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The pointers and places of what `mask` keeps. All go to the next free place, where only a kept one stays."""
    free = torch.constant_pad_nd(mask, [1, 0]).long().cumsum_(0)
    total, entries = int(free[-1]), counting(mask.size(0), mask.device)
    return free.index_select(0, indptr), write_last(entries.new_empty([total + 1]), free[:-1], entries)[:total]
