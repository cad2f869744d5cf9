"""The pick that a rule calls for."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.exclusion import Exclusion, list_banned, pick_around
from gnnpipe.kernels.pick.uniform import Pick, pick_uniform
from gnnpipe.kernels.pick.weighted import Weights, pick_weighted


class Rule(NamedTuple):
    fanout: int  # -1 takes every edge
    replace: bool
    recent: bool  # take the last entries of each range, and draw nothing
    weights: Weights | None


def every_edge() -> Rule:
    return Rule(-1, False, False, None)


def pick_by_rule(
    rows: Tensor, start: Tensor, degree: Tensor, rule: Rule, exclusion: Exclusion | None, generator: Generator | None
) -> Pick:
    """From the ranges of `degree` positions from `start` on, each within its row of the graph. All three are [n]."""
    fanout, weights = rule.fanout, rule.weights
    if rule.recent and fanout >= 0:
        start, degree = last_entries(start, degree, fanout, exclusion)
        fanout = -1
    if weights is not None:
        banned = list_banned(exclusion, rows, start, degree)
        return pick_weighted(start, degree, weights, banned, fanout, rule.replace, generator)
    if exclusion is not None:
        return pick_around(exclusion, rows, start, degree, fanout, rule.replace, generator)
    return pick_uniform(start, degree, fanout, rule.replace, generator)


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
