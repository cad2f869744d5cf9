"""Sums, averages or takes the maximum of each node's neighbours."""

from typing import Any, Literal, Protocol, get_args

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency
from gnnpipe.kernels.compiler import scripted_as
from gnnpipe.kernels.rows.reduction import as_table, dot_pairs, from_table, max_rows, reduce_rows, sum_rows
from gnnpipe.sparse import make_csr
from gnnpipe.tensors.checks import check_floats, check_real, checked_head_weights
from gnnpipe.tensors.inputs import as_tensor, check_rows
from gnnpipe.topology import Topology

Reduce = Literal["sum", "mean", "max"]
_REDUCTIONS = get_args(Reduce)


class CompressedEdges(Protocol):
    """A block or batch as scripted and exported code hands it out."""

    @property
    def indptr(self) -> Tensor: ...
    @property
    def edge_index(self) -> Tensor: ...
    @property
    def edge_weight(self) -> Tensor | None: ...


AnyEdges = Adjacency | Tensor | CompressedEdges


@scripted_as("aggregate")
def aggregate(graph: AnyEdges, x: Tensor, reduce: Reduce = "sum", weight: Tensor | None = None) -> Tensor:
    """The sum, mean or max of `weight * x[src]` over each destination's edges, in the dtype of `x`.

    `graph` is a block, a graph or a CSR or CSC tensor, and `x` has a row of any shape per source.
    `reduce` is "sum", "mean" or "max". A mean divides by the number of edges, and a destination without edges gets
    zeros.

    `weight` pairs with `edge_index` and stands in for the graph's own. It is [num_edges], or has the first dimensions
    of a row of `x` too: [num_edges, heads] for an `x` of [num_src, heads, width].

    >>> adj = torch.tensor([[1.0, 2.0], [0.0, 0.0]]).to_sparse_csr()
    >>> aggregate(adj, torch.tensor([10.0, 1.0]), "mean").tolist()
    [6.0, 0.0]
    """
    check_reduce(reduce)
    edges = graph.in_any_order() if weight is None and hasattr(graph, "in_any_order") else as_edges(graph)
    x = as_float_rows(x, "x", edges.num_src, "source nodes", edges.device)
    if weight is None:
        weight = edges.edge_weight
    else:
        weight = checked_head_weights(as_tensor(weight, "weight", edges.device), edges.num_edges, x)
    topology = edges.topology
    if weight is not None:
        check_real(weight, "the weights")
        weight = topology.by_position(weight)
    if torch.compiler.is_compiling():
        if weight is not None and weight.requires_grad and not x.requires_grad:  # which embedding_bag cannot take
            x = x + weight[:0].sum().to(x.dtype)
        return reduce_rows(topology.indptr, topology.indices, weight, x, reduce)
    table = as_table(x)
    if weight is not None:
        weight = weight.to(table.dtype)
    reduced = _max(edges, weight, table) if reduce == "max" else _SumRows.apply(table, weight, edges)  # type: ignore[no-untyped-call]
    return from_table(reduced, topology.indptr, x, reduce == "mean")


def check_reduce(reduce: str) -> None:
    if reduce not in _REDUCTIONS:
        raise ValueError(f"reduce must be 'sum', 'mean' or 'max', not {reduce!r}")


def as_float_rows(data: Tensor, name: str, rows: int, what: str, device: torch.device) -> Tensor:
    data = as_tensor(data, name, device)
    check_rows(data, name, rows, what)
    check_floats(data, name)
    return data


def as_edges(graph: AnyEdges) -> Adjacency:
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
    if not table.is_cpu or table.numel() == 0 or topology.num_edges == 0 or (weight is not None and weight.dim() > 1):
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
            heads = weight.shape[1:].numel()
            weight_grad = dot_pairs(grad, edges.topology.rows(), table, edges.topology.indices, heads).view_as(weight)
        return table_grad, weight_grad, None
