"""Native sparse tensors: taking them apart and putting them together."""

import functools
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor

from gnnpipe.kernels.rows.pairs import locate_pairs
from gnnpipe.tensors.checks import compressed_parts
from gnnpipe.topology import Topology

_silencing = threading.Lock()
# Attributes, in-place operations and autograd's own calls, which must see the very tensor.
_ABOUT_THE_TENSOR = re.compile(r"^__(get|set|i[a-z]+)__$|[^_]_$|grad|backward|hook")
_PRODUCTS: dict[str, Callable[..., Tensor]] = {"addmm": torch.addmm, "_sparse_addmm": torch.addmm}
_PRODUCTS |= dict.fromkeys(["matmul", "__matmul__", "mm", "spmm", "_sparse_mm", "mv"], torch.matmul)
_PRODUCTS["__rmatmul__"] = lambda right, left: left @ right


class ForeignSparse(Protocol):
    """torch-sparse's `SparseTensor`."""

    def csr(self) -> tuple[Tensor, Tensor, Tensor | None]: ...


def split_sparse(adj: object, name: str) -> tuple[Topology, Tensor]:
    """A CSR or CSC tensor as its topology and its values, with no copy and no pass over the entries."""
    if not isinstance(adj, Tensor):
        return split_sparse(_foreign_to_native(adj, name), name)
    indptr, indices, values, num_src = compressed_parts(adj, name)
    if values.requires_grad:
        # Gradients that meet in a sparse tensor add up across parallel edges, so go past one that we made.
        values = getattr(adj.grad_fn, "csr_values", values)
    return Topology(indptr, indices, None, num_src), values


def is_sparse(value: object) -> bool:
    """Whether it is a sparse tensor, torch's or torch-sparse's."""
    return value.layout != torch.strided if isinstance(value, Tensor) else "torch_sparse" in _libraries(value)


def _libraries(value: object) -> set[str]:
    """Other libraries' types are told by their module's name, so that none of them is imported."""
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def _foreign_to_native(adj: Any, name: str) -> Tensor:
    libraries = _libraries(adj)
    if "torch_sparse" in libraries:
        indptr, indices, values = adj.csr()
        return make_csr(Topology(indptr, indices, None, adj.size(1)), values)
    if "gnnpipe" in libraries and hasattr(adj, "relations"):
        raise TypeError(f"{name} must have a single relation, but is a {type(adj).__name__}; pick one, as in x['buys']")
    if "dgl" not in libraries and hasattr(adj, "sample_neighbors"):
        raise TypeError(f"{name} is a store, but this call needs a graph at hand; use sample_blocks or its own methods")
    converters = {"dgl": "from_dgl", "torch_geometric": "from_pyg", "scipy": "from_scipy"}
    way_out = next((f"gnnpipe.interop.{converters[library]}" for library in libraries & converters.keys()), None)
    raise TypeError(
        f"{name} must be a sparse CSR or CSC tensor or a Graph, not a {type(adj).__name__}; "
        f"convert it with {way_out or 'Graph.from_edges'}"
    )


def has_entries(csr: Tensor, topology: Topology) -> bool:
    """Whether it stores exactly those of `topology`, in their order."""
    indptr, indices = csr.crow_indices(), csr.col_indices()
    return indptr.equal(topology.indptr.to(indptr)) and indices.equal(topology.indices.to(indices))


def unit_weights(topology: Topology) -> Tensor:
    return torch.ones(topology.num_edges, device=topology.indices.device)


@functools.cache
def silence_beta_warning() -> None:
    """torch announces that CSR is in beta when a process makes its first such tensor. This makes one, unheard."""
    with _silencing, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.zeros(1, 1, device="cpu").to_sparse_csr()


def make_csr(topology: Topology, values: Tensor | None) -> Tensor:
    """The [dst, src] tensor. `values` are in storage order; None stands for ones."""
    silence_beta_warning()
    # Some of torch's sparse kernels read the values as if they were contiguous.
    values = unit_weights(topology) if values is None else values.contiguous()
    if values.requires_grad and torch.is_grad_enabled():
        result: Tensor = _DifferentiableCsr.apply(values, topology)  # type: ignore[no-untyped-call]
        if topology.has_parallel_edges:
            result.__class__ = _ParallelCsr
        return result
    size = (topology.num_dst, topology.num_src, *values.shape[1:])
    indptr, indices = topology.indptr, topology.indices
    result = torch.sparse_csr_tensor(indptr, indices, values, size, device=values.device, check_invariants=False)
    if not values.is_cpu and _is_crowded(result):
        result.__class__ = _ParallelCsr
    return result


def _is_crowded(csr: Tensor) -> bool:
    """Whether cuSPARSE would refuse it for having more entries than cells, as `replace=True` can make it."""
    return csr.dim() == 2 and csr.values().shape[0] > csr.shape.numel()


def copy_csr(topology: Topology, values: Tensor | None) -> Tensor:
    """`make_csr`, detached and in memory of its own: `zero_` and `add_` rewrite all the arrays of a sparse tensor."""
    copy = Topology(topology.indptr.clone(), topology.indices.clone(), None, topology.num_src)
    return make_csr(copy, None if values is None else values.detach().clone())


class _ParallelCsr(Tensor):
    """A tensor with trained values and repeated entries, which enters each operation by a node of its own.

    Where a sparse and a dense gradient meet in one node, autograd counts the sparse one once for every repeat.
    A crowded tensor is one too, trained or not, and enters products as the dense matrix, which is smaller.
    """

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        is_sum = name in _PRODUCTS and not any(isinstance(each, str) for each in (*args, *(kwargs or {}).values()))
        if is_sum and any(isinstance(each, _ParallelCsr) and _is_crowded(each) for each in args):
            return _PRODUCTS[name](*map(_dense, args), **(kwargs or {}))
        if not _ABOUT_THE_TENSOR.search(name) and torch.is_grad_enabled():
            args = [_apart(each) for each in args]
            kwargs = {key: _apart(each) for key, each in (kwargs or {}).items()}
        return Tensor.__torch_function__(func, (), args, kwargs)  # type: ignore[no-untyped-call]


def _dense(value: object) -> Any:
    if not isinstance(value, _ParallelCsr):
        return value
    rows, values = split_sparse(value, "adj")
    return values.new_zeros(value.shape).index_put((rows.rows(), rows.indices.long()), values, accumulate=True)


def _apart(value: object) -> Any:
    node = value.grad_fn if isinstance(value, _ParallelCsr) else None
    if not hasattr(node, "csr_values"):
        return value
    return _DifferentiableCsr.apply(node.csr_values, node.topology)  # type: ignore[no-untyped-call, union-attr]


class _DifferentiableCsr(torch.autograd.Function):
    """torch's own constructor goes backward through a dense matrix, and fails on parallel edges."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, topology: Topology) -> Tensor:
        ctx.topology, ctx.csr_values = topology, values
        return copy_csr(topology, values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        topology: Topology = ctx.topology
        if grad.layout == torch.strided:
            return grad[topology.rows(), topology.indices], None
        if grad.layout != torch.sparse_csr:
            grad = grad.to_sparse_csr()
        indptr, indices, values = grad.crow_indices(), grad.col_indices(), grad.values()
        if has_entries(grad, topology):
            return values, None
        edges, position, _ = locate_pairs(indptr, indices, topology.indices, topology.rows())
        return values.new_zeros(topology.num_edges, *values.shape[1:]).index_copy(0, edges, values[position]), None
