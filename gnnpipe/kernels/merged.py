"""Neighbour sampling into one merged subgraph: each node is expanded once, in the hop after it was first seen.

Node types and relations are numbered, and a plain graph has one of each.
"""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.neighbors import pick_in_ranges
from gnnpipe.kernels.numbering import number_nodes
from gnnpipe.kernels.ragged import count_below, narrowest, pointers, ramps, row_slices


def group_edges(
    src: Tensor, dst: Tensor, times: Tensor | None, num_src: int, num_dst: int
) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
    """An edge list as rows: pointers, sources, edge ids (None if nothing moved) and times.

    A row keeps the order of the list, or is in order of time. Not sorting it by source saves half the work.
    """
    bound = max(src.size(0), max(num_src, num_dst))
    indptr = narrowest(pointers(torch.bincount(dst, minlength=num_dst)), bound)
    if times is not None:
        by_time = times.argsort(stable=True)
        order = by_time.index_select(0, narrowest(dst, bound).index_select(0, by_time).argsort(stable=True))
        times = times.index_select(0, order)
    elif bool((dst[1:] >= dst[:-1]).all()):
        return indptr, src.to(indptr.dtype, copy=True), None, None
    else:
        order = narrowest(dst, bound).argsort(stable=True)
    return indptr, narrowest(src, bound).index_select(0, order), narrowest(order, bound), times


def sample_merged(
    relations: list[tuple[int, int, Tensor, Tensor, Tensor | None, Tensor | None, Tensor | None]],
    fanouts: list[list[int]],
    num_nodes: list[int],
    seeds: list[Tensor],
    replace: bool,
    disjoint: bool,
    seed_time: Tensor | None,
    recent: bool,
    table: Tensor | None,
    generator: Generator | None,
) -> tuple[list[Tensor], list[Tensor], list[Tensor], list[list[int]], list[list[int]]]:
    """Node ids by type, edge indexes and edge ids by relation, and the counts of nodes and of edges per hop.

    A relation is (source type, destination type, indptr, indices, edge ids, times, prob), and is trusted.
    `fanouts` is [hops][relations]; `num_nodes` and the int64 `seeds` are by type.

    If `disjoint`, seed `i` of all types together has a subgraph to itself, and its ids are `i * num_nodes + node`.
    Where a relation has times, rising along each row, that seed sees the edges up to and at `seed_time[i]`.
    """
    nodes: list[Tensor] = []
    num_seeds = 0
    for kind, given in enumerate(seeds):
        owner = torch.arange(num_seeds, num_seeds + given.size(0), device=given.device)
        nodes.append(torch.add(given, owner, alpha=num_nodes[kind] if disjoint else 0))
        num_seeds += given.size(0)
    node_counts = [[given.size(0)] for given in seeds]
    # For each relation and hop: local sources, local destinations and positions.
    edges = [torch.jit.annotate(list[tuple[Tensor, Tensor, Tensor]], []) for _ in relations]
    nothing = seeds[0][:0]
    for hop_fanouts in fanouts:
        drawn = [torch.jit.annotate(list[tuple[int, Tensor, Tensor, Tensor]], []) for _ in seeds]
        for number, (src_kind, dst_kind, indptr, indices, edge_ids, times, prob) in enumerate(relations):
            end = nodes[dst_kind].size(0)
            begin = end - node_counts[dst_kind][-1]
            if begin == end or hop_fanouts[number] == 0:
                edges[number].append((nothing, nothing, nothing))
                continue
            rows = owner = nodes[dst_kind][begin:]
            if disjoint:
                owner = rows.div(num_nodes[dst_kind], rounding_mode="floor")
                rows = torch.sub(rows, owner, alpha=num_nodes[dst_kind])
            start, degree = row_slices(indptr, rows)
            if times is not None and seed_time is not None:
                degree = count_below(times, start, degree, seed_time.index_select(0, owner) + 1)
                if recent and hop_fanouts[number] > 0:
                    older = (degree - min(hop_fanouts[number], indices.size(0))).clamp_min_(0)
                    start, degree = start + older, degree - older
            pick = pick_in_ranges(rows, start, degree, hop_fanouts[number], replace, prob, edge_ids, None, generator)
            total = pick.positions.size(0)
            found = indices.index_select(0, pick.positions)
            if disjoint:
                found = ramps(owner * num_nodes[src_kind], 0, pick.indptr, total).add_(found)
            local_dst = ramps(torch.arange(begin, end, device=rows.device), 0, pick.indptr, total)
            drawn[src_kind].append((number, found, local_dst, pick.positions))
        for kind, picks in enumerate(drawn):
            known = nodes[kind]
            if len(picks) > 0:
                found = picks[0][1] if len(picks) == 1 else torch.cat([each[1] for each in picks])
                num_ids = num_nodes[kind] * (num_seeds if disjoint else 1)
                nodes[kind], labels = number_nodes(found, known, num_ids, table)
                for (number, _, local_dst, positions), local_src in zip(
                    picks, labels.split_with_sizes([each[1].size(0) for each in picks])
                ):
                    edges[number].append((local_src, local_dst, positions))
            node_counts[kind].append(nodes[kind].size(0) - known.size(0))
    edge_indexes: list[Tensor] = []
    ids: list[Tensor] = []
    for relation, hops in zip(relations, edges):
        edge_index, edge_id = join_hops(hops, relation[4], nothing)
        edge_indexes.append(edge_index)
        ids.append(edge_id)
    return nodes, edge_indexes, ids, node_counts, [[hop[0].size(0) for hop in hops] for hops in edges]


def join_hops(
    hops: list[tuple[Tensor, Tensor, Tensor]], edge_ids: Tensor | None, like: Tensor
) -> tuple[Tensor, Tensor]:
    """[2, total] and [total]: one relation's edges and their ids, hop after hop."""
    total = sum([hop[0].size(0) for hop in hops])
    edge_index, ids = like.new_empty([2, total]), like.new_empty([total])
    begin = 0
    for src, dst, positions in hops:
        end = begin + src.size(0)
        if end > begin:
            edge_index[0, begin:end] = src
            edge_index[1, begin:end] = dst
            ids[begin:end] = positions if edge_ids is None else edge_ids.index_select(0, positions)
        begin = end
    return edge_index, ids
