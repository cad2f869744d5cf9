"""Sums, averages or takes the maximum of each node's neighbours."""

from typing import Any

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency
from gnnpipe.arrays import as_tensor, check_rows
from gnnpipe.kernels.reduction import as_table, dot_pairs, from_table, reduce_rows, sum_rows


def aggregate(graph: Adjacency | Tensor, x: Tensor, reduce: str = "sum") -> Tensor:
    """The sum, mean or max of `weight * x[src]` over each destination's edges, in the dtype of `x`.

    `graph` is a block, a graph or a CSR or CSC tensor, and `x` has a row of any shape per source.
    A mean divides by the number of edges, and a destination without edges gets zeros.

    >>> adj = torch.tensor([[1.0, 2.0], [0.0, 0.0]]).to_sparse_csr()
    >>> aggregate(adj, torch.tensor([10.0, 1.0]), "mean").tolist()
    [6.0, 0.0]
    """
    if reduce not in ("sum", "mean", "max"):
        raise ValueError(f"reduce must be 'sum', 'mean' or 'max', not {reduce!r}")
    edges = as_adjacency(graph, "graph")
    if edges is not graph:
        edges = Adjacency(edges.topology.validated("graph"), edges.edge_weight)
    topology, weight = edges.topology, edges.edge_weight
    x = as_tensor(x, "x", edges.device)
    check_rows(x, "x", topology.num_src, "source nodes")
    if not x.is_floating_point():
        raise TypeError(f"x must hold floating-point numbers, not {x.dtype}; convert it with .float()")
    if weight is not None:
        if weight.is_complex():
            raise TypeError(f"graph's weights must be real, not {weight.dtype}; aggregate their two parts in turn")
        weight = topology.by_position(weight)
    is_trained = torch.is_grad_enabled() and (x.requires_grad or (weight is not None and weight.requires_grad))
    if reduce == "max" or not is_trained or torch.compiler.is_compiling():
        return reduce_rows(topology.indptr, topology.indices, weight, x, reduce)
    table = as_table(x)
    total = _SumRows.apply(table, None if weight is None else weight.to(table.dtype), edges)  # type: ignore[no-untyped-call]
    return from_table(total, topology.indptr, x, reduce == "mean")


class _SumRows(torch.autograd.Function):
    """`sum_rows`, whose gradient is `sum_rows` along the transpose: twice as fast as torch's own backward."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, weight: Tensor | None, edges: Adjacency) -> Tensor:
        ctx.edges = edges
        ctx.save_for_backward(table if ctx.needs_input_grad[1] else None, weight)
        # Detached, torch skips the index that only its own backward reads.
        weight = None if weight is None else weight.detach()
        return sum_rows(edges.topology.indptr, edges.topology.indices, weight, table.detach())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        edges: Adjacency = ctx.edges
        table, weight = ctx.saved_tensors
        table_grad = weight_grad = None
        if ctx.needs_input_grad[0]:
            back = edges.transposed
            back_weight = None if weight is None else back.topology.by_position(weight)
            table_grad = _SumRows.apply(grad, back_weight, back)  # type: ignore[no-untyped-call]
        if ctx.needs_input_grad[1]:
            weight_grad = dot_pairs(grad, edges.topology.rows(), table, edges.topology.indices)
        return table_grad, weight_grad, None
