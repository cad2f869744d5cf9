"""Reduces and normalises what has a row per edge, over each destination's edges."""

from typing import Any

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.aggregation import AnyEdges, Reduce, aggregate, as_edges, as_float_rows, check_reduce
from gnnpipe.kernels.rows.reduction import as_table, from_table, positions_like, sum_rows
from gnnpipe.topology import Topology


def aggregate_edges(graph: AnyEdges, messages: Tensor, reduce: Reduce = "sum") -> Tensor:
    """The sum, mean or max of `messages` over each destination's edges; zeros where it has none.

    `messages` pairs with `edge_index` and has a row of any shape per edge. The graph's weights play no part.

    >>> from gnnpipe import Graph
    >>> aggregate_edges(Graph.from_edges([2, 0, 1], [0, 1, 0]), torch.tensor([1.0, 2.0, 4.0])).tolist()
    [5.0, 2.0, 0.0]
    """
    check_reduce(reduce)
    edges = as_edges(graph)
    messages = as_float_rows(messages, "messages", edges.num_edges, "edges", edges.device)
    if reduce == "max":
        topology = edges.topology
        inbox = Topology(topology.indptr, _ids_by_position(topology), None, topology.num_edges)
        return aggregate(Adjacency(inbox, None), messages, "max")
    return from_table(_sum(edges, as_table(messages)), edges.topology.indptr, messages, reduce == "mean")


def edge_softmax(graph: AnyEdges, scores: Tensor) -> Tensor:
    """The softmax of `scores` over each destination's edges, in their shape and dtype.

    `scores` pairs with `edge_index`, and each of its columns, such as a head, is normalised by itself.
    A score of minus infinity gives 0, also where all of a destination's are.

    >>> from gnnpipe import Graph
    >>> edge_softmax(Graph.from_edges([2, 0, 1], [0, 1, 0]), torch.tensor([3.0, 7.0, 3.0])).tolist()
    [0.5, 1.0, 0.5]
    """
    edges = as_edges(graph)
    scores = as_float_rows(scores, "scores", edges.num_edges, "edges", edges.device)
    table = as_table(scores)
    if torch.compiler.is_compiling():
        exps = (table - _spread(edges, _largest(edges, table.detach()))).exp()
        shares = exps / _spread(edges, _sum(edges, exps).clamp_min(0.5))
    else:
        shares = _Softmax.apply(table, edges)  # type: ignore[no-untyped-call]
    return shares.view(scores.shape).to(scores.dtype)


def _ids_by_position(topology: Topology) -> Tensor:
    ids = topology.edge_ids
    return positions_like(topology.indices) if ids is None else ids.to(topology.indptr.dtype)


def _spread(edges: Adjacency, table: Tensor) -> Tensor:
    """[num_edges, width]: each edge's copy of its destination's row."""
    dst = edges.edge_index[1]
    if table.shape[1] == 1:  # a vector is gathered several times as fast
        return table.view(-1).index_select(0, dst).unsqueeze(1)
    return table.index_select(0, dst)


def _sum(edges: Adjacency, table: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # a compiler can fuse this with whatever made the messages
        return table.new_zeros(edges.num_dst, table.shape[1]).index_add(0, edges.edge_index[1], table)
    total: Tensor = _SumEdges.apply(table, edges)  # type: ignore[no-untyped-call]
    return total


def _largest(edges: Adjacency, table: Tensor) -> Tensor:
    """[num_dst, width], and never minus infinity, so that subtracting it makes no NaN."""
    lowest = table.new_full((edges.num_dst, table.shape[1]), torch.finfo(table.dtype).min)
    return lowest.scatter_reduce_(0, edges.edge_index[1].unsqueeze(1).expand_as(table), table, "amax")


class _SumEdges(torch.autograd.Function):
    """An edge has one destination, so the gradient is a plain gather."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, edges: Adjacency) -> Tensor:
        ctx.edges = edges
        return sum_rows(edges.topology.indptr, _ids_by_position(edges.topology), None, table.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _spread(ctx.edges, grad.contiguous()), None


class _Softmax(torch.autograd.Function):
    """Works in place, and keeps only its result for the backward pass."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, edges: Adjacency) -> Tensor:
        exps = (table - _spread(edges, _largest(edges, table))).exp_()
        # The largest score adds 1 to its sum, so only a sum of zeros is clamped.
        shares = exps.div_(_spread(edges, _sum(edges, exps).clamp_min_(0.5)))
        ctx.edges = edges
        ctx.save_for_backward(shares)
        return shares

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (shares,) = ctx.saved_tensors
        weighted = grad * shares
        return weighted.addcmul(shares, _spread(ctx.edges, _sum(ctx.edges, weighted)), value=-1), None
