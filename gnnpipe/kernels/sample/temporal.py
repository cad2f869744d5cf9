"""Temporal sampling: each row is cut down to its seed's past, and each seed has nodes of its own.

Rows are in time order. A position's *key* is `row << rank_bits | rank`, where the rank is its time's place
among all times, so the keys rise through the whole graph. A *cutoff* is the first rank that a seed must not see.
A sampled node's id is `node << seed_bits | seed`.
"""

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import Exclusion, make_exclusion
from gnnpipe.kernels.pick.uniform import Pick
from gnnpipe.kernels.rows.ragged import ids_at, ramps, row_slices
from gnnpipe.kernels.rows.search import first_not_below
from gnnpipe.kernels.sample.compact import compact
from gnnpipe.kernels.sample.neighbors import pick_in_ranges


def count_past(
    keys: list[Tensor], rank_bits: int, rows: Tensor, start: Tensor, degree: Tensor, cutoff: Tensor
) -> Tensor:
    """How many edges of each row come before its cutoff. `keys` are in `search_levels`."""
    end = first_not_below(keys, start, degree, torch.add(cutoff, rows, alpha=1 << rank_bits))
    return end.to(start.dtype).sub_(start)


def last_entries(start: Tensor, degree: Tensor, fanout: int, exclusion: Exclusion | None) -> tuple[Tensor, Tensor]:
    """The shortest tail of each range that holds `fanout` positions which are not excluded, or else all of it."""
    end = start + degree
    first = end - min(fanout, 2147483647 if end.dtype == torch.int32 else fanout)
    if exclusion is not None:
        excluded = exclusion.positions
        rank = first - torch.searchsorted(excluded, end)  # among the positions that are left
        others_before = excluded - torch.arange(excluded.size(0), device=start.device)
        first = torch.minimum(torch.searchsorted(others_before, rank, right=True).add_(rank).to(end.dtype), end)
    first = torch.maximum(first, start)
    return first, end.sub_(first)


def pick_recent_or_random(
    rows: Tensor,
    start: Tensor,
    degree: Tensor,
    fanout: int,
    recent: bool,
    replace: bool,
    prob: Tensor | None,
    edge_ids: Tensor | None,
    exclusion: Exclusion | None,
    generator: Generator | None,
) -> Pick:
    if recent and fanout >= 0:
        start, degree = last_entries(start, degree, fanout, exclusion)
        fanout = -1
    return pick_in_ranges(rows, start, degree, fanout, replace, prob, edge_ids, exclusion, generator)


def pack_seeds(nodes: Tensor, seeds: Tensor, seed_bits: int) -> Tensor:
    return torch.add(seeds, nodes, alpha=1 << seed_bits)


def unpack_seeds(ids: Tensor, seed_bits: int) -> tuple[Tensor, Tensor]:
    return ids >> seed_bits, ids & ((1 << seed_bits) - 1)


def inherit_seeds(found: Tensor, pick: Pick, row_seed: Tensor, seed_bits: int) -> Tensor:
    """The ids of the nodes that a pick found: each belongs to the seed of its row."""
    return pack_seeds(found, ramps(row_seed, 0, pick.indptr, found.size(0)), seed_bits)


def sample_temporal_layers(
    indptr: Tensor,
    indices: Tensor,
    edge_ids: Tensor | None,
    keys: list[Tensor],
    rank_bits: int,
    seeds: Tensor,
    cutoffs: Tensor,
    seed_bits: int,
    fanouts: list[int],
    recent: bool,
    replace: bool,
    prob: Tensor | None,
    excluded_positions: Tensor | None,
    table: Tensor | None,
    generator: Generator | None,
) -> list[tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]]:
    """What `sample_layers` returns, then the seed of each source and of each destination. The input is trusted."""
    num_ids = (indptr.size(0) - 1) << seed_bits
    exclusion = None if excluded_positions is None else make_exclusion(indptr, excluded_positions)
    layers: list[tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]] = []
    dst_nodes, dst_seed = seeds.to(torch.int64, copy=True), torch.arange(seeds.size(0), device=seeds.device)
    ids = pack_seeds(dst_nodes, dst_seed, seed_bits)
    for layer in range(len(fanouts) - 1, -1, -1):
        start, degree = row_slices(indptr, dst_nodes)
        degree = count_past(keys, rank_bits, dst_nodes, start, degree, cutoffs.index_select(0, dst_seed))
        pick = pick_recent_or_random(
            dst_nodes, start, degree, fanouts[layer], recent, replace, prob, edge_ids, exclusion, generator
        )
        found = inherit_seeds(indices.index_select(0, pick.positions), pick, dst_seed, seed_bits)
        columns, ids, positions = compact(pick, indices.size(0), found, ids, num_ids, table)
        src_nodes, src_seed = unpack_seeds(ids, seed_bits)
        layers.insert(0, (pick.indptr, columns, src_nodes, dst_nodes, ids_at(edge_ids, positions), src_seed, dst_seed))
        dst_nodes, dst_seed = src_nodes, src_seed
    return layers
