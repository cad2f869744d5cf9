"""Blocks and batches as named tuples, which is what TorchScript can hold."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.ragged import ids_at, row_of_entries
from gnnpipe.kernels.rows.sorting import sort_rows
from gnnpipe.kernels.sample.layers import sample_layers
from gnnpipe.kernels.sample.view import View


class BlockTuple(NamedTuple):
    """The fields of a `Block`, but for `edata`: index the graph's with `edge_ids`."""

    adj: Tensor  # not under torch.export, which has no sparse tensors
    indptr: Tensor
    indices: Tensor
    edge_index: Tensor
    weight: Tensor
    edge_weight: Tensor | None  # `weight`; None on an unweighted graph
    src_nodes: Tensor
    dst_nodes: Tensor
    edge_ids: Tensor
    num_src: int
    num_dst: int
    num_edges: int


class BatchTuple(NamedTuple):
    """The fields of a `Batch` of sparse tensors."""

    adj: Tensor
    indptr: Tensor  # of `adj`, and of the edges in `edge_index`
    edge_index: Tensor
    weight: Tensor
    edge_weight: Tensor | None  # `weight`; None if no graph has weights
    node_ptr: Tensor
    edge_ptr: Tensor
    graph_index: Tensor
    num_graphs: int
    num_nodes: int
    num_edges: int


def sample_tuples(
    view: View,
    seeds: Tensor,
    fanouts: list[int],
    replace: bool,
    prob: Tensor | None,
    graph_weight: Tensor | None,
    generator: Generator | None,
) -> list[BlockTuple]:
    """A tuple has no place for work that is put off, so each block is finished here."""
    weights = None if prob is None else Weights(prob, view.edge_ids, 0)
    rules = [([Rule(fanout, replace, False, weights)], [0]) for fanout in fanouts]
    layers, frontiers = sample_layers(view, seeds, [seeds.size(0)], rules, None, generator)
    blocks: list[BlockTuple] = []
    for i, layer in enumerate(layers):
        indptr, src_nodes, dst_nodes = layer[0].long(), frontiers[i][1], frontiers[i + 1][1]
        indices, order = sort_rows(indptr, layer[2], src_nodes.size(0))
        edge_index = torch.stack([indices, row_of_entries(indptr, indices.size(0))])
        edge_ids = ids_at(view.edge_ids, layer[1].index_select(0, order))
        block = dense_block(indptr, edge_index, src_nodes, dst_nodes, edge_ids, graph_weight)
        blocks.append(BlockTuple(csr_tensor(indptr, block.indices, block.weight, block.num_src), *block[1:]))
    return blocks


def dense_block(
    indptr: Tensor,
    edge_index: Tensor,
    src_nodes: Tensor,
    dst_nodes: Tensor,
    edge_ids: Tensor,
    graph_weight: Tensor | None,
) -> BlockTuple:
    """With an empty tensor in place of `adj`."""
    edge_weight = None if graph_weight is None else graph_weight.index_select(0, edge_ids)
    return BlockTuple(
        indptr.new_empty([0]),
        indptr,
        edge_index[0],
        edge_index,
        weight_or_ones(edge_weight, edge_ids),
        edge_weight,
        src_nodes,
        dst_nodes,
        edge_ids,
        src_nodes.size(0),
        dst_nodes.size(0),
        edge_ids.size(0),
    )


def weight_or_ones(weight: Tensor | None, indices: Tensor) -> Tensor:
    return torch.ones([indices.size(0)], device=indices.device) if weight is None else weight


def csr_tensor(indptr: Tensor, indices: Tensor, values: Tensor, num_src: int) -> Tensor:
    size = [indptr.size(0) - 1, num_src]
    return torch.sparse_csr_tensor(indptr, indices, values, size, dtype=values.dtype, device=values.device)


def scripted_ids(ids: Tensor, name: str, device: torch.device, mask_of: int) -> Tensor:
    """`as_ids` in TorchScript."""
    if ids.dim() != 1:
        raise ValueError(f"{name} must be a one-dimensional list of ids, but has shape {ids.size()}")
    if ids.device != device:
        raise ValueError(f"{name} is on {ids.device}, but the graph is on {device}; move one with .to()")
    if ids.dtype == torch.bool:
        if ids.size(0) != mask_of:
            raise ValueError(f"{name} is a mask of length {ids.size(0)}, but it needs length {mask_of}")
        return ids.nonzero().view(-1)
    if (ids.is_floating_point() or ids.is_complex()) and ids.size(0) > 0:
        raise TypeError(f"{name} must hold integers; convert whole numbers with .long()")
    return ids.long()
