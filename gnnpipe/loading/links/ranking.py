"""Ranks links among all candidates."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

import torch
from torch import Tensor

from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroGraph, Relation
from gnnpipe.hetero.names import ByRelation
from gnnpipe.kernels.rows.ragged import concatenate_ranges, row_of_entries
from gnnpipe.loading.adapter import adapt
from gnnpipe.loading.links.targets import read_pairs
from gnnpipe.tensors.inputs import ArrayLike, as_int
from gnnpipe.topology import Topology

End = Literal["dst", "src"]

_SCORES_AT_ONCE = 2**21


@overload
def rank_links(
    graph: Graph | Tensor,
    pairs: ArrayLike,
    score: Callable[[Tensor], Tensor],
    *,
    corrupt: End = ...,
    batch_size: int | None = ...,
) -> Tensor: ...
@overload
def rank_links(
    graph: HeteroGraph,
    pairs: ByRelation[ArrayLike],
    score: Callable[[Tensor, Relation], Tensor],
    *,
    corrupt: End = ...,
    batch_size: int | None = ...,
) -> dict[Relation, Tensor]: ...
def rank_links(
    graph: Any, pairs: object, score: Callable[..., Tensor], *, corrupt: End = "dst", batch_size: int | None = None
) -> Tensor | dict[Relation, Tensor]:
    """The filtered rank of each pair's destination among all nodes, from 1 up, as float64.

    The other true destinations of its source are left out, and a candidate with an equal score counts half.

    Args:
        graph: all true links, so the graph from before the split. `pairs` count as true too.
        pairs: [2, num_pairs]; on a HeteroGraph, a dict of those by relation, as is the result.
        score: `score(nodes)`, or on a HeteroGraph `score(nodes, relation)`, returns [len(nodes), num_candidates]:
            for each of some sources, a score per destination, the likelier the higher. It runs without gradients.
        corrupt: "src" ranks the sources instead, and gives `score` destinations.
        batch_size: the most nodes per call of `score`. By default, those that have two million scores.

    >>> star = Graph.from_edges([0, 0], [1, 2], num_nodes=5)
    >>> rank_links(star, [[0], [2]], lambda nodes: torch.tensor([[0.0, 9.0, 5.0, 7.0, 5.0]])).tolist()
    [2.5]
    """
    if corrupt not in ("dst", "src"):
        raise ValueError(f"corrupt must be 'dst' or 'src', not {corrupt!r}; rank both ends with two calls")
    batch_size = None if batch_size is None else as_int(batch_size, "batch_size", 1)
    graph = graph if isinstance(graph, (Graph, HeteroGraph)) else Graph(graph)
    given = read_pairs(adapt(graph), pairs, "pairs")
    with torch.no_grad():
        if isinstance(graph, Graph):
            return _ranks(graph.topology, given[None], score, corrupt, batch_size)
        return {
            key: _ranks(graph[key].topology, own, partial(_scores_in, score, key), corrupt, batch_size)
            for key, own in given.items()
        }


def _scores_in(score: Callable[..., Tensor], relation: Relation, nodes: Tensor) -> Tensor:
    return score(nodes, relation)


def _ranks(
    topology: Topology, pairs: Tensor, score: Callable[[Tensor], Tensor], corrupt: End, batch_size: int | None
) -> Tensor:
    step = 1 if corrupt == "dst" else -1
    (kept, true), (ends, others) = tuple(pairs)[::step], (topology.indices.long(), topology.rows())[::step]
    num_kept, width = (topology.num_src, topology.num_dst)[::step]
    is_asked = torch.zeros(num_kept, dtype=torch.bool, device=kept.device).index_fill_(0, kept, True)[ends]
    known = torch.cat([others[is_asked].add_(ends[is_asked], alpha=width), true.add(kept, alpha=width)]).unique()
    first = torch.searchsorted(known, kept * width)
    count = torch.searchsorted(known, (kept + 1) * width) - first
    ranks = pairs.new_empty(len(kept), dtype=torch.float64)
    size = batch_size or max(_SCORES_AT_ONCE // max(width, 1), 1)
    for start in range(0, len(kept), size):
        rows = slice(start, start + size)
        scores = _checked(score(kept[rows].clone()), len(kept[rows]), width)
        ptr, places = concatenate_ranges(first[rows], count[rows])
        owner, column = row_of_entries(ptr, len(places)).to(scores.device), (known[places] % width).to(scores.device)
        own = scores.gather(1, true[rows, None].to(scores.device))
        # A higher score passes both comparisons, and an equal one passes one.
        halves = _passes(scores, own).index_add_(0, owner, _passes(scores[owner, column, None], own[owner]), alpha=-1)
        ranks[rows] = halves.to(ranks.device).double() / 2 + 1
    return ranks


def _passes(scores: Tensor, own: Tensor) -> Tensor:
    """[rows] int64: how many of a row's scores are above its own, plus how many are not below."""
    marks = torch.empty_like(scores)  # comparisons and sums are vectorised only if they keep their dtype
    is_exact = scores.dtype == torch.float64 or (scores.dtype == torch.float32 and scores.shape[1] <= 2**24)
    dtype = scores.dtype if is_exact else torch.int64
    above, not_below = (test(scores, own, out=marks).sum(1, dtype=dtype).long() for test in (torch.gt, torch.ge))
    return torch.add(above, not_below)


def _checked(scores: Tensor, rows: int, width: int) -> Tensor:
    if not isinstance(scores, Tensor) or scores.shape != (rows, width):
        found = list(scores.shape) if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise ValueError(
            f"score returned {found}, but must return [{rows}, {width}]: a row per node, over all candidates"
        )
    if scores.amax().isnan():
        raise ValueError("score returned NaN, which has no rank; the model has probably diverged")
    return scores
