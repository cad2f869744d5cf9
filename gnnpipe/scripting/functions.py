"""What `torch.jit.script` compiles in place of `sample_blocks`, `batch` and `aggregate`.

These take tensors only, and share their checks and kernels with the plain calls.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.edges import compress_edges, edge_order, in_order
from gnnpipe.kernels.rows.packing import first_broken_part, join_parts
from gnnpipe.kernels.rows.ragged import check_ids, pointers, row_of_entries
from gnnpipe.kernels.rows.reduction import reduce_rows
from gnnpipe.kernels.sample.layers import sample_layers
from gnnpipe.kernels.sample.view import plain_view
from gnnpipe.scripting.tuples import BatchTuple, BlockTuple, csr_tensor, plain_blocks, weight_or_ones
from gnnpipe.sparse import silence_beta_warning
from gnnpipe.tensors.checks import (
    check_device,
    check_edge_dir,
    check_floats,
    check_layers,
    check_per_edge,
    check_pointers,
    check_real,
    check_row_count,
    check_sides,
    checked_fanout,
    checked_head_weights,
    checked_ids,
    compressed_parts,
    stands_for_ones,
)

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
    seeds = _as_ids(seeds, "seeds", csc.device, num_nodes)
    check_layers(len(fanouts))
    fanouts = [checked_fanout(fanout, f"fanouts[{layer}]", replace) for layer, fanout in enumerate(fanouts)]
    check_edge_dir(edge_dir)
    edge_ids: Tensor | None = None
    if edge_dir == "out":
        _check_entries(indptr, indices, num_nodes, "the graph")
        dst, src = indices, row_of_entries(indptr, num_edges)
        indices, order = torch.empty_like(dst), torch.empty_like(dst)
        indptr, edge_ids = compress_edges(src, dst, num_nodes, num_nodes, indices, order), order
    weights: Weights | None = None
    if prob is not None:
        check_device(prob, "prob", csc.device)
        check_per_edge(prob, "prob", num_edges)
        check_real(prob, "prob")
        weights = Weights(prob.detach(), edge_ids, 0)
    excluded = None if exclude is None else _excluded_positions(exclude, edge_ids, indices)
    view = plain_view(indptr, indices, edge_ids, num_nodes, False, excluded)
    rules = [([Rule(fanout, replace, False, weights)], [0]) for fanout in fanouts]
    layers, frontiers = sample_layers(view, seeds, [seeds.size(0)], rules, None, generator)
    return plain_blocks(layers, frontiers, edge_ids, weight)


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


def aggregate(graph: Any, x: Tensor, reduce: str = "sum", weight: Tensor | None = None) -> Tensor:
    indptr, indices, own_weight, num_src = _split_any(graph)
    check_row_count(list(x.shape), "x", num_src, "source nodes")
    check_floats(x, "x")
    weight = own_weight if weight is None else checked_head_weights(weight, indices.size(0), x)
    if weight is not None:
        check_real(weight, "the weights")
        if weight.requires_grad and not x.requires_grad:  # which torch 2.3's embedding_bag cannot take
            x = x + weight[:0].sum().to(x.dtype)
    return reduce_rows(indptr, indices, weight, x, reduce)


def _split(adj: Tensor, name: str) -> tuple[Tensor, Tensor, Tensor | None, int]:
    """Pointers, indices, the weights if there are any, and the number of sources."""
    indptr, indices, values, num_src = compressed_parts(adj, name)
    return indptr, indices, None if stands_for_ones(values) else values, num_src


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
    check_sides(part[3], part[0].size(0) - 1, name)
    return part


def _check_entries(indptr: Tensor, indices: Tensor, num_src: int, name: str) -> None:
    check_pointers(indptr, indices.size(0), name)
    check_ids(indices, num_src, f"{name}'s indices")


def _as_ids(ids: Tensor, name: str, device: torch.device, mask_of: int) -> Tensor:
    check_device(ids, name, device)
    return checked_ids(ids, name, mask_of).long()


def _excluded_positions(exclude: Tensor, edge_ids: Tensor | None, indices: Tensor) -> Tensor | None:
    ids = _as_ids(exclude, "exclude", indices.device, indices.size(0))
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
