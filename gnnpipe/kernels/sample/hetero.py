"""Heterogeneous sampling: one pick and one compaction per layer, for all relations.

Nodes are numbered across types, and a row is a pair (relation, destination). A layer's rows are in order of
relation, and relations in order of source type. So the nodes that a layer finds come grouped by type,
and stay so in `compact`, which lists new ids either ascending or in the order of `found`.
"""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import Exclusion, make_exclusion
from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.rows.ragged import concatenate_ranges, ramps, row_of_entries, row_slices
from gnnpipe.kernels.sample.compact import compact
from gnnpipe.kernels.sample.temporal import count_past, inherit_seeds, pack_seeds, pick_recent_or_random, unpack_seeds


def rows_by_relation(
    by_relation: list[tuple[int, int]], nodes: list[Tensor], seeds: list[Tensor]
) -> tuple[Tensor, list[int], Tensor | None, Tensor | None]:
    """A row for every destination of every relation. `nodes`, and `seeds` if there are any, are by type.

    Returns the rows, each relation's bounds in them, no `row_dst`, and each row's seed.
    """
    bounds = [0]
    rows: list[Tensor] = []
    for node_type, shift in by_relation:
        bounds.append(bounds[-1] + nodes[node_type].size(0))
        rows.append(nodes[node_type] + shift)
    row_seed = torch.cat([seeds[each[0]] for each in by_relation]) if len(seeds) > 0 else None
    return torch.cat(rows), bounds, None, row_seed


def rows_by_node(
    by_node: tuple[Tensor, Tensor, Tensor], num_relations: int, nodes: list[Tensor], seeds: list[Tensor]
) -> tuple[Tensor, list[int], Tensor | None, Tensor | None]:
    """`rows_by_relation` for the rows that have edges alone; `row_dst` is each one's place in its type's `nodes`."""
    node_ptr, rows, relations = by_node
    start, count = row_slices(node_ptr, torch.cat(nodes))
    indptr, entries = concatenate_ranges(start, count)
    total, relation = entries.size(0), relations.index_select(0, entries)
    if total > 4096 and total < 32768:  # from that length on torch sorts by radix, several times as fast
        relation = torch.constant_pad_nd(relation, [0, 32768 - total], num_relations)
    relation, order = relation.sort(stable=True)
    order = order[:total]
    turns = torch.arange(num_relations + 1, dtype=relation.dtype, device=rows.device)
    bounds: list[int] = torch.searchsorted(relation, turns).tolist()
    owner = row_of_entries(indptr, total).index_select(0, order)
    place = torch.cat([torch.arange(each.size(0), device=rows.device) for each in nodes])
    row_seed = torch.cat(seeds).index_select(0, owner) if len(seeds) > 0 else None
    return rows.index_select(0, entries.index_select(0, order)).long(), bounds, place.index_select(0, owner), row_seed


def pick_by_rule(
    rows: Tensor,
    start: Tensor,
    degree: Tensor,
    bounds: list[int],
    rules: list[tuple[int, bool, bool]],
    rule_of_relation: list[int],
    replace: bool,
    prob: Tensor | None,
    exclusion: Exclusion | None,
    generator: Generator | None,
) -> Pick:
    """A rule is (fanout, recent, weighted). The rows of all relations with one rule are picked together."""
    if len(rules) == 1:
        fanout, recent, weighted = rules[0]
        return pick_recent_or_random(
            rows, start, degree, fanout, recent, replace, prob if weighted else None, None, exclusion, generator
        )
    table = torch.tensor([rule_of_relation + [0], bounds], device=rows.device)
    rule_of_row = ramps(table[0, :-1], 0, table[1], rows.size(0))
    first, count = torch.empty_like(rows), torch.empty_like(rows)
    positions: list[Tensor] = []
    total, span = 0, 0
    for rule, (fanout, recent, weighted) in enumerate(rules):
        own = (rule_of_row == rule).nonzero().view(-1)
        pick = pick_recent_or_random(
            rows.index_select(0, own),
            start.index_select(0, own),
            degree.index_select(0, own),
            fanout,
            recent,
            replace,
            prob if weighted else None,
            None,
            exclusion,
            generator,
        )
        first.scatter_(0, own, pick.indptr[:-1] + total)
        count.scatter_(0, own, pick.indptr.diff())
        positions.append(pick.positions)
        total, span = total + pick.positions.size(0), max(span, pick.span)
    indptr, entries = concatenate_ranges(first, count)
    return Pick(indptr, torch.cat(positions).index_select(0, entries), span, None)


def split_by_type(ids: Tensor, known: list[Tensor], first_ids: Tensor) -> tuple[list[Tensor], Tensor]:
    """Each type's ids, its `known` first, and the place in those of each of `ids`.

    `ids` is all of `known`, then new ids grouped by type. Type `t` starts at `first_ids[t]`.
    """
    new = ids[sum([each.size(0) for each in known]) :]
    bounds: list[int] = torch.searchsorted(new, first_ids).tolist()
    by_type: list[Tensor] = []
    known_places: list[Tensor] = []
    new_places: list[Tensor] = []
    numbers = torch.arange(ids.size(0), device=ids.device)
    for node_type, old in enumerate(known):
        begin, end = bounds[node_type], bounds[node_type + 1]
        by_type.append(old if begin == end else torch.cat([old, new[begin:end]]))
        known_places.append(numbers[: old.size(0)])
        new_places.append(numbers[old.size(0) : old.size(0) + end - begin])
    return by_type, torch.cat(known_places + new_places)


def unpack_types(ids: list[Tensor], seed_bits: int) -> tuple[list[Tensor], list[Tensor]]:
    """Nodes and seeds by type. Without times `seed_bits` is -1, and there are no seeds."""
    seeds: list[Tensor] = []
    if seed_bits < 0:
        return ids, seeds
    pairs = [unpack_seeds(each, seed_bits) for each in ids]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def sample_hetero_layers(
    indptr: Tensor,
    indices: Tensor,
    own_ids: Tensor | None,  # at each position, the edge's id within its relation
    node_ptr: Tensor,  # [num_types + 1] each type's first node
    edge_ptr: Tensor,  # [num_relations + 1] each relation's first position
    by_relation: list[tuple[int, int]],
    by_node: tuple[Tensor, Tensor, Tensor] | None,
    seeds: list[Tensor],  # by type, each counted from 0
    # Keys, rank_bits, cutoffs, seed_bits, and the number of each type's first seed
    past: tuple[list[Tensor], int, Tensor, int, list[int]] | None,
    rules: list[tuple[list[tuple[int, bool, bool]], list[int]]],  # by layer
    replace: bool,
    prob: Tensor | None,  # by position
    excluded_positions: Tensor | None,
    table: Tensor | None,
    generator: Generator | None,
) -> tuple[
    list[tuple[list[int], list[int], Tensor | None, Tensor, Tensor, Tensor]], list[list[Tensor]], list[list[Tensor]]
]:
    """The edges of each model layer, as `HeteroBlock` holds them. The input is trusted.

    Also the nodes, and their seeds, of each type: the sources of each layer, then the destinations of the last.
    """
    offsets: list[int] = node_ptr.tolist()
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    ids = [seeds[t].long() + offsets[t] for t in range(len(seeds))]
    seed_bits, first_ids, num_ids = -1, node_ptr, offsets[-1]
    if past is not None:
        seed_bits = past[3]
        first_ids, num_ids = node_ptr << seed_bits, num_ids << seed_bits
        numbers = torch.arange(past[2].size(0), device=indptr.device)
        ids = [pack_seeds(ids[t], numbers.narrow(0, past[4][t], ids[t].size(0)), seed_bits) for t in range(len(ids))]
    nodes, node_seeds = unpack_types(ids, seed_bits)
    layers: list[tuple[list[int], list[int], Tensor | None, Tensor, Tensor, Tensor]] = []
    all_nodes, all_seeds = [nodes], [node_seeds]
    for layer in range(len(rules) - 1, -1, -1):
        if by_node is None:
            rows, row_bounds, row_dst, row_seed = rows_by_relation(by_relation, nodes, node_seeds)
        else:
            rows, row_bounds, row_dst, row_seed = rows_by_node(by_node, edge_ptr.size(0) - 1, nodes, node_seeds)
        start, degree = row_slices(indptr, rows)
        if past is not None and row_seed is not None:
            degree = count_past(past[0], past[1], rows, start, degree, past[2].index_select(0, row_seed))
        distinct, of_relation = rules[layer]
        pick = pick_by_rule(rows, start, degree, row_bounds, distinct, of_relation, replace, prob, exclusion, generator)
        found = indices.index_select(0, pick.positions)
        if row_seed is not None:
            found = inherit_seeds(found, pick, row_seed, seed_bits)
        columns, src_ids, positions = compact(pick, indices.size(0), found, torch.cat(ids), num_ids, table)
        # Within a type the places rise with the columns, so rows stay sorted.
        ids, place = split_by_type(src_ids, ids, first_ids)
        first_edges = pick.indptr.index_select(0, torch.tensor(row_bounds, device=rows.device))
        edge_bounds: list[int] = first_edges.tolist()
        if own_ids is None:
            edge_ids = positions.sub_(ramps(edge_ptr[:-1], 0, first_edges, positions.size(0)))
        else:
            edge_ids = own_ids.index_select(0, positions).long()
        layers.insert(0, (row_bounds, edge_bounds, row_dst, pick.indptr, place.index_select(0, columns), edge_ids))
        nodes, node_seeds = unpack_types(ids, seed_bits)
        all_nodes.insert(0, nodes)
        all_seeds.insert(0, node_seeds)
    return layers, [[typed[t] - offsets[t] for t in range(len(typed))] for typed in all_nodes], all_seeds
