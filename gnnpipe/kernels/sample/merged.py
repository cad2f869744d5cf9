"""Neighbour sampling into one merged subgraph: each node is expanded once, in the hop after it was first seen.

Node types and relations are numbered, and a plain graph has one of each. Each type numbers its own nodes, and each
relation is a `View` of its own.
"""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.rules import Rule, last_entries, pick_by_rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.numbering import number_nodes
from gnnpipe.kernels.rows.ragged import bit_length, concatenate_ranges, narrowest, pointers, ramps, row_of_entries
from gnnpipe.kernels.sample.layers import Found, join_runs, plan_runs, read_sources, run_generator
from gnnpipe.kernels.sample.ranges import find_ranges
from gnnpipe.kernels.sample.view import Frontier, Times, View, count_ids, frontier_of

# The types of its sources and destinations; pointers, sources and edge ids; times; and `prob` by edge id.
Relation = tuple[int, int, Tensor, Tensor, Tensor | None, Times | None, Tensor | None]


def group_edges(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> tuple[Tensor, Tensor, Tensor | None]:
    """An edge list as rows: pointers, sources and edge ids (None if nothing moved).

    A row keeps the order of the list. Not sorting it by source saves half the work.
    """
    bound = max(src.size(0), max(num_src, num_dst))
    indptr = narrowest(pointers(torch.bincount(dst, minlength=num_dst)), bound)
    if bool((dst[1:] >= dst[:-1]).all()):
        return indptr, src.to(indptr.dtype, copy=True), None
    order = narrowest(dst, bound).argsort(stable=True)
    return indptr, narrowest(src, bound).index_select(0, order), narrowest(order, bound)


def sample_merged(
    relations: list[Relation],
    fanouts: list[list[int]],  # [hops][relations]
    num_nodes: list[int],  # [types]
    seeds: list[list[Tensor]],  # [batches][types] int64
    replace: bool,
    disjoint: bool,
    recent: bool,
    table: Tensor | None,
    generator: Generator | None,
) -> tuple[list[list[tuple[Tensor, Tensor, list[int]]]], list[list[tuple[Tensor, Tensor, list[int]]]]]:
    """By type and batch: nodes, each one's seed if `disjoint`, and their number per hop. By relation and batch:
    the local edge index, edge ids, and their number per hop.

    Relations are trusted. Each batch is a group, so that several small ones share the fixed cost of one pass; or
    each seed is, if `disjoint`, which times need.
    """
    device = seeds[0][0].device
    pieces = [torch.jit.annotate(list[Tensor], []) for _ in num_nodes]
    bits = [bit_length(count) for count in num_nodes]
    group_bounds = [0]
    for of_batch in seeds:
        first = group_bounds[-1]
        for kind, given in enumerate(of_batch):
            if disjoint:
                own = torch.arange(first, first + given.size(0), device=device)
                pieces[kind].append(torch.add(given, own, alpha=1 << bits[kind]))
                first += given.size(0)
            else:
                pieces[kind].append(given + (first << bits[kind]))
        group_bounds.append(first if disjoint else first + 1)
    ids = [torch.cat(each) for each in pieces]
    num_groups = group_bounds[-1] if disjoint or len(seeds) > 1 else 0
    node_counts, hops = expand(relations, fanouts, num_nodes, ids, num_groups, replace, recent, table, generator)
    groups = [each.new_zeros([each.size(0) if disjoint else 0]) for each in ids]
    if group_bounds[-1] > 1:
        for kind, each in enumerate(ids):
            groups[kind] = each >> bits[kind]
            each.bitwise_and_((1 << bits[kind]) - 1)
    nodes = [[(ids[kind], groups[kind], node_counts[kind])] for kind in range(len(ids))]
    edges = [[join_hops(hops[number], relations[number][4], ids[0])] for number in range(len(relations))]
    if len(seeds) > 1:
        split_batches(nodes, edges, [(each[0], each[1]) for each in relations], group_bounds, disjoint)
    return nodes, edges


def id_bound(num_nodes: int, num_groups: int) -> int:
    return ((num_groups - 1) << bit_length(num_nodes)) + num_nodes


def expand(
    relations: list[Relation],
    fanouts: list[list[int]],
    num_nodes: list[int],
    ids: list[Tensor],
    num_groups: int,
    replace: bool,
    recent: bool,
    table: Tensor | None,
    generator: Generator | None,
) -> tuple[list[list[int]], list[list[tuple[Tensor, Tensor, Tensor]]]]:
    """Extends each type's `ids` hop by hop, and counts the new ones. `num_groups` is 0 if they are plain nodes.

    Also gives, by relation and hop, the edges' places in `ids` at both ends and their positions.
    """
    node_counts = [[given.size(0)] for given in ids]
    edges = [torch.jit.annotate(list[tuple[Tensor, Tensor, Tensor]], []) for _ in relations]
    nothing, bits = ids[0][:0], [bit_length(count) for count in num_nodes]
    # A type's view has no edges, and only says how its ids are made.
    kinds = [
        View(nothing, nothing, None, num_nodes[i], True, None, None, None, num_groups, bits[i]) for i in range(len(ids))
    ]
    for hop_fanouts in fanouts:
        begins = [ids[kind].size(0) - node_counts[kind][-1] for kind in range(len(ids))]
        frontiers = [frontier_of(kinds[i], ids[i][begins[i] :], [node_counts[i][-1]]) for i in range(len(ids))]
        drawn = [torch.jit.annotate(list[tuple[int, Tensor, Tensor, Tensor]], []) for _ in ids]
        for number, (src_kind, dst_kind, indptr, indices, edge_ids, times, prob) in enumerate(relations):
            if node_counts[dst_kind][-1] == 0 or hop_fanouts[number] == 0:
                edges[number].append((nothing, nothing, nothing))
                continue
            count, node_bits = num_nodes[src_kind], bits[src_kind]
            view = View(indptr, indices, edge_ids, count, True, None, None, times, num_groups, node_bits)
            rule = Rule(hop_fanouts[number], replace, False, None if prob is None else Weights(prob, edge_ids, 0))
            row_ptr, positions, found, _ = take_rows(view, frontiers[dst_kind], rule, recent, generator)
            places = torch.arange(begins[dst_kind], ids[dst_kind].size(0), device=found.device)
            drawn[src_kind].append((number, found, ramps(places, 0, row_ptr, found.size(0)), positions))
        for kind, picks in enumerate(drawn):
            known = ids[kind]
            if len(picks) > 0:
                found = picks[0][1] if len(picks) == 1 else torch.cat([each[1] for each in picks])
                ids[kind], places = number_nodes(found, known, count_ids(kinds[kind]), table)
                for each, src in zip(picks, places.split_with_sizes([each[1].size(0) for each in picks])):
                    edges[each[0]].append((src, each[2], each[3]))
            node_counts[kind].append(ids[kind].size(0) - known.size(0))
    return node_counts, edges


def take_rows(view: View, frontier: Frontier, rule: Rule, recent: bool, generator: Generator | None) -> Found:
    """With `recent`, the rule picks among the latest edges, which matters where it replaces or weighs them."""
    found: list[Found] = []
    for run in plan_runs(view, frontier, ([rule], torch.jit.annotate(list[int], [])), generator)[1]:
        start, degree = find_ranges(view, run[0], run[1])
        if recent and view.times is not None and rule.fanout > 0:
            start, degree = last_entries(start, degree, rule.fanout, None)
        pick = pick_by_rule(run[0], start, degree, rule, None, run_generator(run[0], run[3], generator))
        found.append(read_sources(view, run, start, degree, pick))
    return join_runs(found, None)


def join_hops(
    hops: list[tuple[Tensor, Tensor, Tensor]], edge_ids: Tensor | None, like: Tensor
) -> tuple[Tensor, Tensor, list[int]]:
    """One relation's edge index [2, total] and edge ids, hop after hop, and the size of each hop."""
    counts = [hop[0].size(0) for hop in hops]
    edge_index, ids = like.new_empty([2, sum(counts)]), like.new_empty([sum(counts)])
    begin = 0
    for src, dst, positions in hops:
        end = begin + src.size(0)
        if end > begin:
            edge_index[0, begin:end] = src
            edge_index[1, begin:end] = dst
            ids[begin:end] = positions if edge_ids is None else edge_ids.index_select(0, positions)
        begin = end
    return edge_index, ids, counts


def split_batches(
    nodes: list[list[tuple[Tensor, Tensor, list[int]]]],
    edges: list[list[tuple[Tensor, Tensor, list[int]]]],
    ends: list[tuple[int, int]],
    group_bounds: list[int],
    disjoint: bool,
) -> None:
    """Replaces the one part of each type and relation by a part for each batch, in memory of its own."""
    num_batches = len(group_bounds) - 1
    batch_of_group = row_of_entries(torch.tensor(group_bounds, device=nodes[0][0][0].device), group_bounds[-1])
    batches: list[Tensor] = []  # by type: the batch of each node
    local_ids: list[Tensor] = []  # and its place there
    for parts in nodes:
        ids, group, per_hop = parts.pop()
        batches.append(batch_of_group.index_select(0, group) if disjoint else group)
        order, counts = order_by_batch(batches[-1], per_hop, num_batches)
        sizes = [sum(each) for each in counts]
        size = torch.tensor(sizes, device=ids.device)
        local_ids.append(torch.empty_like(ids).scatter_(0, order, concatenate_ranges(torch.zeros_like(size), size)[1]))
        for b, mine in enumerate(order.split_with_sizes(sizes)):
            seed = group.index_select(0, mine).sub_(group_bounds[b]) if disjoint else mine
            parts.append((ids.index_select(0, mine), seed, counts[b]))
    for parts, (src_kind, dst_kind) in zip(edges, ends):
        edge_index, ids, per_hop = parts.pop()
        order, counts = order_by_batch(batches[dst_kind].index_select(0, edge_index[1]), per_hop, num_batches)
        local = torch.empty_like(edge_index)
        torch.gather(local_ids[src_kind], 0, edge_index[0], out=local[0])
        torch.gather(local_ids[dst_kind], 0, edge_index[1], out=local[1])
        for b, mine in enumerate(order.split_with_sizes([sum(each) for each in counts])):
            parts.append((local.gather(1, mine.expand(2, -1)), ids.index_select(0, mine), counts[b]))


def order_by_batch(batch: Tensor, per_hop: list[int], num_batches: int) -> tuple[Tensor, list[list[int]]]:
    """The stable order by batch of entries that lie hop after hop, and each batch's number of them per hop.

    A batch's entries come in a few long runs, so it is the runs that are sorted.
    """
    key = batch * len(per_hop)
    for hop, part in enumerate(key.split_with_sizes(per_hop)):
        part.add_(hop)
    run_key, _, length = torch.ops.aten.unique_consecutive(key, False, True)
    by_key = run_key.argsort(stable=True)
    order = concatenate_ranges(pointers(length).index_select(0, by_key), length.index_select(0, by_key))[1]
    per_key = length.new_zeros([num_batches * len(per_hop)]).scatter_add_(0, run_key, length)
    counts: list[list[int]] = per_key.view(num_batches, len(per_hop)).tolist()
    return order, counts
