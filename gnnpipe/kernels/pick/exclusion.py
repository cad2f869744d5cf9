"""Uniform picks that never take certain positions."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.uniform import Pick, pick_uniform
from gnnpipe.kernels.rows.ragged import bit_length, concatenate_ranges, ramps, row_slices


class Exclusion(NamedTuple):
    positions: Tensor  # ascending and distinct
    owners: Tensor  # a hash set of their rows: 1 at each row's low bits


def make_exclusion(indptr: Tensor, positions: Tensor) -> Exclusion:
    ordered = positions.to(indptr.dtype).sort()[0]
    is_new = ordered.diff(1, 0, ordered.new_full([1], -1)) != 0
    if indptr.is_cpu:
        positions = ordered.masked_select(is_new)
    else:  # counting the repeats would take a wait, so they move past the last edge
        positions = ordered.where(is_new, torch.arange(is_new.size(0), device=indptr.device).add_(indptr[-1])).sort()[0]
    rows = torch.searchsorted(indptr.contiguous(), positions, right=True) - 1
    owners = torch.zeros([64 << bit_length(positions.size(0))], dtype=torch.uint8, device=indptr.device)
    return Exclusion(positions, owners.index_fill_(0, rows & (owners.size(0) - 1), 1))


def find_excluded(exclusion: Exclusion, rows: Tensor, start: Tensor, degree: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which of the ranges, each within its row of the graph, may hold excluded positions.

    For each of those, also how many excluded positions come before it, and how many it holds.
    """
    hit = exclusion.owners.index_select(0, rows & (exclusion.owners.size(0) - 1)).nonzero().view(-1)
    first = start.index_select(0, hit)
    before = torch.searchsorted(exclusion.positions, first)
    return hit, before, torch.searchsorted(exclusion.positions, first + degree.index_select(0, hit)) - before


def count_allowed(exclusion: Exclusion | None, rows: Tensor, start: Tensor, degree: Tensor) -> Tensor:
    """`degree`, less the excluded positions in each range."""
    if exclusion is None:
        return degree
    hit, _, held = find_excluded(exclusion, rows, start, degree)
    return degree.index_add(0, hit, -held.to(degree.dtype))


def list_banned(exclusion: Exclusion | None, rows: Tensor, start: Tensor, degree: Tensor) -> tuple[Tensor, Tensor]:
    """For each excluded position in one of the ranges: which range, ascending, and its offset there."""
    if exclusion is None:
        return rows[:0], rows[:0]
    hit, before, held = find_excluded(exclusion, rows, start, degree)
    indptr, which = concatenate_ranges(before, held)
    owners = ramps(hit, 0, indptr, which.size(0))
    return owners, (exclusion.positions.index_select(0, which) - start.index_select(0, owners)).long()


def overwrite_banned(lines: Tensor, ranges: Tensor, banned: tuple[Tensor, Tensor], value: int) -> None:
    """Sets the entries that `list_banned` named in `lines` [m, width], which holds the ascending `ranges`."""
    owners, offsets = banned
    if owners.size(0) > 4096:  # going over all of them for each run of lines would be quadratic
        begin, end = int(torch.searchsorted(owners, ranges[0])), int(torch.searchsorted(owners, ranges[-1] + 1))
        owners, offsets = owners[begin:end], offsets[begin:end]
    if owners.size(0) > 0:
        line = torch.searchsorted(ranges, owners).clamp_max_(ranges.size(0) - 1)
        here = ranges.index_select(0, line) == owners
        lines[line[here], offsets[here]] = lines.new_full([1], value)


def pick_around(
    exclusion: Exclusion,
    rows: Tensor,
    start: Tensor,
    degree: Tensor,
    fanout: int,
    replace: bool,
    generator: Generator | None,
) -> Pick:
    """`pick_uniform` as if the excluded positions were not there: it draws ranks among the others."""
    hit, before, held = find_excluded(exclusion, rows, start, degree)
    degree = degree.index_add(0, hit, -held.to(degree.dtype))
    indptr, positions = pick_uniform(start, degree, fanout, replace, generator)
    first, count = row_slices(indptr, hit)
    hit_ptr, entries = concatenate_ranges(first, count)
    rank = positions.index_select(0, entries) - ramps(before, 0, hit_ptr, entries.size(0))
    # Excluded position i has `position - i` others before it; a rank moves up past each that it reaches.
    others_before = exclusion.positions - torch.arange(exclusion.positions.size(0), device=start.device)
    rank += torch.searchsorted(others_before, rank, right=True)
    return indptr, positions.scatter_(0, entries, rank.to(positions.dtype))
