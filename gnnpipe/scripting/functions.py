"""What `torch.jit.script` compiles in place of `sample_blocks`, `batch` and `aggregate`.

These take tensors only, check them as the plain calls do, and run the same kernels.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.rows.edges import compress_edges, edge_order, in_order
from gnnpipe.kernels.rows.packing import first_broken_part, join_parts
from gnnpipe.kernels.rows.ragged import check_ids, pointers, row_of_entries
from gnnpipe.kernels.rows.reduction import reduce_rows
from gnnpipe.kernels.sample.view import plain_view
from gnnpipe.sampling.arguments import MAX_FANOUT_WITH_REPLACEMENT
from gnnpipe.scripting.tuples import BatchTuple, BlockTuple, csr_tensor, sample_tuples, scripted_ids, weight_or_ones
from gnnpipe.sparse import silence_beta_warning

# A named tuple that Python passes for `Any` loses its name, so these are told by the types of their fields.
_BlockFields: Any = tuple.__class_getitem__(tuple(BlockTuple.__annotations__.values()))
_BatchFields: Any = tuple.__class_getitem__(tuple(BatchTuple.__annotations__.values()))


def sample_blocks(
    csc: Tensor,
    seeds: Tensor,
    fanouts: list[int],
    replace: bool = False,
    prob: Tensor | None = None,
    exclude: Tensor | None = None,
    edge_dir: str = "in",
    generator: Generator | None = None,
) -> list[BlockTuple]:
    indptr, indices, weight, num_nodes = _split_square(csc, "the graph")
    num_edges = indices.size(0)
    seeds = scripted_ids(seeds, "seeds", csc.device, num_nodes)
    _check_fanouts(fanouts, replace)
    if prob is not None:
        if prob.dim() != 1 or prob.size(0) != num_edges:
            raise ValueError(f"prob has shape {prob.size()}, but needs one number per edge: [{num_edges}]")
        if prob.is_complex():
            raise TypeError("prob must be real")
        prob = prob.detach()
    edge_ids: Tensor | None = None
    if edge_dir == "out":
        _check_entries(indptr, indices, num_nodes, "the graph")
        dst, src = indices, row_of_entries(indptr, num_edges)
        indices, order = torch.empty_like(dst), torch.empty_like(dst)
        indptr, edge_ids = compress_edges(src, dst, num_nodes, num_nodes, indices, order), order
    elif edge_dir != "in":
        raise ValueError(f"edge_dir must be 'in' or 'out', not '{edge_dir}'")
    excluded = None if exclude is None else _excluded_positions(exclude, edge_ids, indices)
    view = plain_view(indptr, indices, edge_ids, num_nodes, False, excluded)
    return sample_tuples(view, seeds, fanouts, replace, prob, weight, generator)


def batch(graphs: list[Tensor]) -> BatchTuple:
    if len(graphs) == 0:
        raise ValueError("graphs is empty, but a batch needs at least one graph")
    parts = [_split_square(adj, f"graphs[{i}]") for i, adj in enumerate(graphs)]
    indptrs, indices = torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
    node_ptr = pointers(torch.tensor([part[3] for part in parts], device=indices.device))
    edge_ptr = pointers(torch.tensor([part[1].size(0) for part in parts], device=indices.device))
    broken = first_broken_part(indptrs, indices, node_ptr, node_ptr, edge_ptr)
    if broken >= 0:
        _check_entries(parts[broken][0], parts[broken][1], parts[broken][3], f"graphs[{broken}]")
    indptr, src, _ = join_parts(indptrs, indices, None, node_ptr, node_ptr, edge_ptr)
    num_nodes, num_edges = indptr.size(0) - 1, src.size(0)
    dst = row_of_entries(indptr, num_edges)
    edge_weight = _join_weights(parts)
    weight = weight_or_ones(edge_weight, src)
    columns, values = src, weight
    if not in_order(src, dst):
        order = edge_order(src, dst)
        columns, values = src.index_select(0, order), weight.index_select(0, order)
    return BatchTuple(
        csr_tensor(indptr, columns, values, num_nodes),
        indptr,
        torch.stack([src, dst]),
        weight,
        edge_weight,
        node_ptr,
        edge_ptr,
        row_of_entries(node_ptr, num_nodes),
        len(graphs),
        num_nodes,
        num_edges,
    )


def aggregate(graph: Any, x: Tensor, reduce: str = "sum") -> Tensor:
    indptr, indices, weight, num_src = _split_any(graph)
    if x.dim() == 0 or x.size(0) != num_src:
        raise ValueError(f"x has shape {x.size()}, but needs one row for each of {num_src} source nodes")
    if not x.is_floating_point():
        raise TypeError("x must hold floating-point numbers; convert it with .float()")
    if weight is not None:
        if weight.is_complex():
            raise TypeError("graph's weights must be real; aggregate their two parts in turn")
        if weight.requires_grad and not x.requires_grad:  # which torch 2.3's embedding_bag cannot take
            x = x + weight[:0].sum()
    return reduce_rows(indptr, indices, weight, x, reduce)


def _split(adj: Tensor, name: str) -> tuple[Tensor, Tensor, Tensor | None, int]:
    """`as_adjacency`: pointers, indices, the weights if there are any, and the number of sources."""
    if adj.layout != torch.sparse_csr and adj.layout != torch.sparse_csc:
        raise TypeError(f"{name} must be a sparse CSR or CSC tensor; call .to_sparse_csr() on a [dst, src] matrix")
    if adj.dim() != 2:
        raise ValueError(f"{name} must be a matrix with one value per edge, but has shape {adj.size()}")
    if adj.layout == torch.sparse_csr:
        indptr, indices, num_dst, num_src = adj.crow_indices(), adj.col_indices(), adj.size(0), adj.size(1)
    else:
        indptr, indices, num_dst, num_src = adj.ccol_indices(), adj.row_indices(), adj.size(1), adj.size(0)
    values = adj.values()
    if indptr.size(0) != num_dst + 1 or indices.size(0) != values.size(0):
        raise ValueError(f"{name} has broken pointers or values: it needs {num_dst + 1} pointers and a value per index")
    is_one_number = values.size(0) == 0 or values.stride(0) == 0
    is_unweighted = is_one_number and not values.requires_grad and values.dtype == torch.ones([1]).dtype
    return (
        indptr,
        indices,
        None if is_unweighted and (values.size(0) == 0 or float(values[0]) == 1) else values,
        num_src,
    )


def _split_any(graph: Any) -> tuple[Tensor, Tensor, Tensor | None, int]:
    part: tuple[Tensor, Tensor, Tensor | None, int] | None = None
    if isinstance(graph, Tensor):
        indptr, indices, weight, num_src = _split(graph, "graph")
        _check_entries(indptr, indices, num_src, "graph")
        part = indptr, indices, weight, num_src
    if isinstance(graph, _BlockFields):
        block = BlockTuple(*graph)
        part = block.indptr, block.indices, block.edge_weight, block.num_src
    if isinstance(graph, _BatchFields):
        packed = BatchTuple(*graph)
        part = packed.indptr, packed.edge_index[0], packed.edge_weight, packed.num_nodes
    if part is None:
        raise TypeError("graph must be a sparse CSR or CSC tensor, or what scripted sample_blocks or batch returned")
    return part


def _split_square(adj: Tensor, name: str) -> tuple[Tensor, Tensor, Tensor | None, int]:
    part = _split(adj, name)
    if adj.size(0) != adj.size(1):
        raise ValueError(f"{name} must be square, but has shape {adj.size()}")
    return part


def _check_entries(indptr: Tensor, indices: Tensor, num_src: int, name: str) -> None:
    if int(indptr[0]) != 0 or int(indptr[-1]) != indices.size(0) or bool((indptr.diff() < 0).any()):
        raise ValueError(f"{name} has broken pointers: they must rise from 0 to its {indices.size(0)} entries")
    check_ids(indices, num_src, f"{name}'s indices")


# TorchScript reads a global only as a default.
def _check_fanouts(fanouts: list[int], replace: bool, limit: int = MAX_FANOUT_WITH_REPLACEMENT) -> None:
    if len(fanouts) == 0:
        raise ValueError("fanouts is empty; it needs an integer per layer, such as [10, 5]")
    for layer, fanout in enumerate(fanouts):
        if fanout < -1:
            raise ValueError(f"fanouts[{layer}] must be at least -1, not {fanout}")
        if replace and fanout > limit:
            raise ValueError(f"fanouts[{layer}] is {fanout}, past the limit of {limit} with replacement")


def _excluded_positions(exclude: Tensor, edge_ids: Tensor | None, indices: Tensor) -> Tensor | None:
    ids = scripted_ids(exclude, "exclude", indices.device, indices.size(0))
    check_ids(ids, indices.size(0), "exclude")
    if ids.size(0) == 0:
        return None
    return ids if edge_ids is None else torch.isin(edge_ids, ids).nonzero().view(-1)


def _join_weights(parts: list[tuple[Tensor, Tensor, Tensor | None, int]]) -> Tensor | None:
    """The weights end to end, with ones for the graphs that have none; None if none has any."""
    first: Tensor | None = None
    for i, (_, _, weight, _) in enumerate(parts):
        if first is None:
            first = weight
        elif weight is not None and weight.dtype != first.dtype:
            raise TypeError(f"graphs[{i}].weight has another dtype than those before; make them alike before batching")
    if first is None:
        return None
    return torch.cat([weight_or_ones(part[2], part[1]).to(first.dtype) for part in parts])


def entry_point(name: str) -> Callable[..., object]:
    silence_beta_warning()  # scripted code makes its sparse tensors itself
    function: Callable[..., object] = globals()[name]
    return function
