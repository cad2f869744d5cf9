"""The one layer step: find the frontier's rows, pick from them in runs, and compact what was found.

Each step returns plain tuples, so that Python can call them one by one, with another pick in the middle.
"""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import count_allowed
from gnnpipe.kernels.pick.rules import Rule, pick_by_rule
from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.rows.numbering import number_nodes
from gnnpipe.kernels.rows.ragged import check_ids, concatenate_ranges, narrowest, ramps, row_slices
from gnnpipe.kernels.sample.ranges import Rows, find_ranges, find_rows
from gnnpipe.kernels.sample.view import Frontier, View, count_ids, frontier_of, gather_neighbors

# A layer's distinct rules, and if there are several, the one that each relation follows.
Rules = tuple[list[Rule], list[int]]

# Rows that are picked together, and fit the cache: the rows, their groups, their rule, and the seed of a generator
# of their own (-1 for the caller's). Runs and their draws do not depend on who works on them.
Run = tuple[Tensor, Tensor | None, int, int]

# What a run took: pointers [n + 1] int64; for each edge its position and the id of its source; and how many edges
# each row had to choose from.
Found = tuple[Tensor, Tensor, Tensor, Tensor]

# `Found`, with each source's place in its part of the next frontier for its id; rows are not sorted by that. Then the
# bounds of each relation or batch among the rows and among the edges, and each row's place as in `Rows`.
Layer = tuple[Tensor, Tensor, Tensor, Tensor, list[int], list[int], Tensor | None]


def sample_layers(
    view: View, ids: Tensor, sizes: list[int], rules: list[Rules], table: Tensor | None, generator: Generator | None
) -> tuple[list[Layer], list[Frontier]]:
    """A layer per item of `rules`, the input layer first; and each one's sources, then the seeds."""
    layers: list[Layer] = []
    frontiers = [seed_frontier(view, ids, sizes)]
    for layer in range(len(rules) - 1, -1, -1):
        rows, runs, place = plan_runs(view, frontiers[0], rules[layer], generator)
        found = [take_run(view, run, rules[layer][0][run[2]], generator) for run in runs]
        edges, frontier = compact(view, frontiers[0], rows, found, place, table)
        layers.insert(0, edges)
        frontiers.insert(0, frontier)
    return layers, frontiers


def seed_frontier(view: View, ids: Tensor, sizes: list[int]) -> Frontier:
    """Seeds with a group or a type have been checked."""
    check_ids(ids, count_ids(view), "seeds")
    return frontier_of(view, ids.to(torch.int64, copy=True), sizes)


def plan_runs(
    view: View, frontier: Frontier, rules: Rules, generator: Generator | None
) -> tuple[Rows, list[Run], Tensor | None]:
    """The frontier's rows; those cut into runs; and each row's place in the runs, if that is not its own."""
    rows = find_rows(view, frontier)
    ids, groups, bounds, _ = rows
    distinct, of_relation = rules
    sizes = [ids.size(0)]
    place: Tensor | None = None
    if len(distinct) > 1:
        ids, groups, sizes, place = group_by_rule(ids, groups, bounds, of_relation, len(distinct))
    counts = [count_runs(view, sizes[number], distinct[number]) for number in range(len(distinct))]
    if sum(counts) == 1:
        return rows, [(ids, groups, 0, -1)], place
    seeds = [-1] * sum(counts)
    if ids.is_cpu and any([rule.fanout > 0 for rule in distinct]):
        drawn: list[int] = ids.new_empty([len(seeds)]).random_(generator=generator).tolist()
        seeds = drawn
    runs: list[Run] = []
    first = 0
    for number, count in enumerate(counts):
        for run in range(count):
            begin, end = first + sizes[number] * run // count, first + sizes[number] * (run + 1) // count
            runs.append((ids[begin:end], None if groups is None else groups[begin:end], number, seeds[len(runs)]))
        first += sizes[number]
    return rows, runs, place


def count_runs(view: View, num_rows: int, rule: Rule) -> int:
    """A power of two, which most thread counts share evenly. A device has no cache to fit, and pays per call."""
    # Frontiers lean towards nodes of high degree.
    width = 2 * view.indices.size(0) // view.indptr.size(0) + 1
    if rule.fanout >= 0 and rule.weights is None:
        width = rule.fanout if rule.replace else min(rule.fanout, width)
    count, work = 1, num_rows * (width + 2) if view.indices.is_cpu else 0
    while work > (196608 if count == 1 else 393216 * count) and 2 * count <= num_rows:
        count *= 2
    return count


def group_by_rule(
    rows: Tensor, groups: Tensor | None, bounds: list[int], rule_of_relation: list[int], num_rules: int
) -> tuple[Tensor, Tensor | None, list[int], Tensor]:
    """The rows and their groups rule by rule, how many each rule has, and the new place of each row."""
    sizes = [0] * num_rules
    offsets: list[int] = []
    for relation, rule in enumerate(rule_of_relation):
        offsets.append(sizes[rule])
        sizes[rule] += bounds[relation + 1] - bounds[relation]
    firsts = [sum(sizes[:rule]) for rule in range(num_rules)]
    starts = [firsts[rule_of_relation[i]] + offsets[i] for i in range(len(offsets))]
    table = torch.tensor([starts + [0], bounds], device=rows.device)
    place = ramps(table[0, :-1], 1, table[1], rows.size(0))
    if groups is not None:
        groups = torch.empty_like(groups).scatter_(0, place, groups)
    return torch.empty_like(rows).scatter_(0, place, rows), groups, sizes, place


def take_run(view: View, run: Run, rule: Rule, generator: Generator | None) -> Found:
    rows, groups, _, seed = run
    start, degree = find_ranges(view, rows, groups)
    pick = pick_by_rule(rows, start, degree, rule, view.exclusion, run_generator(rows, seed, generator))
    return read_sources(view, run, start, degree, pick)


def run_generator(rows: Tensor, seed: int, generator: Generator | None) -> Generator | None:
    if seed < 0:
        return generator
    own = torch.Generator(device=rows.device)
    own.manual_seed(seed)
    return own


def read_sources(view: View, run: Run, start: Tensor, degree: Tensor, pick: Pick) -> Found:
    """A source belongs to the group of its row."""
    (indptr, positions), groups = pick, run[1]
    found = gather_neighbors(view, positions)
    if groups is not None:
        base = narrowest(groups * (1 << view.node_bits), count_ids(view))
        found = ramps(base, 0, indptr, found.size(0)).add_(found)
    return indptr, positions, found, count_allowed(view.exclusion, run[0], start, degree)


def join_runs(runs: list[Found], place: Tensor | None) -> Found:
    """End to end, with each row back from its `place`."""
    if len(runs) == 1:
        return runs[0]
    pointers, total = [runs[0][0]], runs[0][1].size(0)
    for run in runs[1:]:
        pointers.append(run[0][1:] + total)
        total += run[1].size(0)
    indptr, positions, found = torch.cat(pointers), torch.cat([r[1] for r in runs]), torch.cat([r[2] for r in runs])
    degree = torch.cat([run[3] for run in runs])
    if place is None:
        return indptr, positions, found, degree
    start, count = row_slices(indptr, place)
    indptr, entries = concatenate_ranges(narrowest(start, total), count)
    return indptr, positions.index_select(0, entries), found.index_select(0, entries), degree.index_select(0, place)


def compact(
    view: View, frontier: Frontier, rows: Rows, runs: list[Found], place: Tensor | None, table: Tensor | None
) -> tuple[Layer, Frontier]:
    """Numbers the sources, with the destinations first in each part. Those are the next frontier."""
    indptr, positions, found, degree = join_runs(runs, place)
    known, sizes, bounds = frontier[0], frontier[3], rows[2]
    # `split_parts` needs the new ids part by part. Edges come so, and ids rise so unless there are types and groups.
    may_sort = view.types is None or view.num_groups == 0
    ids, columns = number_nodes(found, known, count_ids(view), table, may_sort, view.num_threads)
    if len(sizes) == 1:
        sizes = [ids.size(0)]
    else:
        ids, sizes, local = split_parts(view, ids, sizes)
        columns = local.index_select(0, columns)
    edge_bounds = [0, found.size(0)]
    if len(bounds) > 2:
        listed: list[int] = indptr.index_select(0, torch.tensor(bounds, device=indptr.device)).tolist()
        edge_bounds = listed
    # `aggregate` takes pointers and columns of one dtype as they are.
    columns = narrowest(columns, max(found.size(0), ids.size(0)))
    return (indptr.to(columns.dtype), positions, columns, degree, bounds, edge_bounds, rows[3]), frontier_of(
        view, ids, sizes
    )


def split_parts(view: View, ids: Tensor, sizes: list[int]) -> tuple[Tensor, list[int], Tensor]:
    """From all known ids and then all new ones: each part's known and new ids, its size, and each id's place in it."""
    new, types, count = ids[sum(sizes) :], view.types, len(sizes)
    if types is None:
        firsts = torch.arange(count + 1, device=ids.device) * (1 << view.node_bits)
    else:
        new, firsts = frontier_of(view, new, sizes)[1] if view.num_groups > 0 else new, types.node_ptr
    added: list[int] = torch.searchsorted(new, firsts).diff().tolist()  # they are in order as far as it can tell
    pieces = ids.split_with_sizes(sizes + added)
    grown = [sizes[part] + added[part] for part in range(count)]
    numbers = narrowest(torch.arange(max(grown), device=ids.device), ids.size(0))
    place = [numbers[:size] for size in sizes] + [numbers[sizes[part] : grown[part]] for part in range(count)]
    return torch.cat([pieces[i // 2 + i % 2 * count] for i in range(2 * count)]), grown, torch.cat(place)
