"""Sums, averages or takes the maximum of each node's neighbours."""

from typing import Any, Protocol

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency
from gnnpipe.kernels.rows.reduction import as_table, dot_pairs, from_table, max_rows, reduce_rows, sum_rows
from gnnpipe.sparse import make_csr
from gnnpipe.tensors.inputs import as_tensor, check_rows
from gnnpipe.topology import Topology


class CompressedEdges(Protocol):
    """A block or batch as scripted and exported code hands it out."""

    @property
    def indptr(self) -> Tensor: ...
    @property
    def edge_index(self) -> Tensor: ...
    @property
    def edge_weight(self) -> Tensor | None: ...


def aggregate(graph: Adjacency | Tensor | CompressedEdges, x: Tensor, reduce: str = "sum") -> Tensor:
    """The sum, mean or max of `weight * x[src]` over each destination's edges, in the dtype of `x`.

    `graph` is a block, a graph or a CSR or CSC tensor, and `x` has a row of any shape per source.
    A mean divides by the number of edges, and a destination without edges gets zeros.

    >>> adj = torch.tensor([[1.0, 2.0], [0.0, 0.0]]).to_sparse_csr()
    >>> aggregate(adj, torch.tensor([10.0, 1.0]), "mean").tolist()
    [6.0, 0.0]
    """
    if reduce not in ("sum", "mean", "max"):
        raise ValueError(f"reduce must be 'sum', 'mean' or 'max', not {reduce!r}")
    edges = _as_edges(graph)
    topology, weight = edges.topology, edges.edge_weight
    x = as_tensor(x, "x", edges.device)
    check_rows(x, "x", topology.num_src, "source nodes")
    if not x.is_floating_point():
        raise TypeError(f"x must hold floating-point numbers, not {x.dtype}; convert it with .float()")
    if weight is not None:
        if weight.dtype.is_complex:
            raise TypeError(f"graph's weights must be real, not {weight.dtype}; aggregate their two parts in turn")
        weight = topology.by_position(weight)
    if torch.compiler.is_compiling():
        return reduce_rows(topology.indptr, topology.indices, weight, x, reduce)
    table = as_table(x)
    if weight is not None:
        weight = weight.to(table.dtype)
    reduced = _max(edges, weight, table) if reduce == "max" else _SumRows.apply(table, weight, edges)  # type: ignore[no-untyped-call]
    return from_table(reduced, topology.indptr, x, reduce == "mean")


def _as_edges(graph: Any) -> Adjacency:
    if isinstance(graph, Adjacency):
        return graph
    # Scripted and exported code hands out look-alikes of `BlockTuple` and `BatchTuple`.
    if isinstance(graph, (tuple, dict)) and hasattr(graph, "indptr"):
        fields: Any = graph
        num_src = fields.num_src if hasattr(fields, "num_src") else fields.num_nodes
        return Adjacency(Topology(fields.indptr, fields.edge_index[0], None, num_src), fields.edge_weight)
    edges = as_adjacency(graph, "graph")
    return Adjacency(edges.topology.validated("graph"), edges.edge_weight)


def _max(edges: Adjacency, weight: Tensor | None, table: Tensor) -> Tensor:
    """torch's sparse product is the faster way, but has a maximum only on the CPU."""
    topology = edges.topology
    if not table.is_cpu or table.numel() == 0 or topology.num_edges == 0:
        return max_rows(topology.indptr, topology.indices, weight, table)
    adj = make_csr(topology, table.new_ones(topology.num_edges) if weight is None else weight.contiguous())
    with torch.autocast("cpu", enabled=False):
        largest: Tensor = torch.sparse.mm(adj, table.contiguous(), "amax")
    return largest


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
