"""Blocks and batches in forms that TorchScript and `torch.export` can hold."""

from collections import OrderedDict
from typing import NamedTuple, cast

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.aggregation import as_edges
from gnnpipe.kernels.pick.straight import lengths
from gnnpipe.kernels.rows.ragged import ids_at, row_of_entries
from gnnpipe.kernels.rows.sorting import sort_rows
from gnnpipe.kernels.sample.layers import Layer
from gnnpipe.kernels.sample.view import Frontier
from gnnpipe.topology import Topology

# Global ids, and in temporal sampling the seed that each was sampled for.
Nodes = tuple[Tensor, Tensor | None]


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
    src_seed: Tensor | None  # None without times
    dst_seed: Tensor | None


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


def plain_blocks(
    layers: list[Layer], frontiers: list[Frontier], graph_ids: Tensor | None, graph_weight: Tensor | None
) -> list[BlockTuple]:
    nodes = [(frontier[1], frontier[2]) for frontier in frontiers]
    return [
        make_block(layer[0].long(), layer[2], ids_at(graph_ids, layer[1]), nodes[i], nodes[i + 1], graph_weight)
        for i, layer in enumerate(layers)
    ]


def make_block(
    indptr: Tensor, columns: Tensor, drawn_ids: Tensor, src: Nodes, dst: Nodes, graph_weight: Tensor | None
) -> BlockTuple:
    """From rows in the order drawn. `aggregate` reads those, so pruning an exported program can drop the sort."""
    num_src, num_dst, num_edges = src[0].size(0), dst[0].size(0), columns.size(0)
    if torch.jit.is_scripting():
        row = row_of_entries(indptr, num_edges)
        indices, order = sort_rows(indptr, columns, num_src)
    else:  # nothing is written in place, or pruning would keep it
        row = torch.repeat_interleave(lengths(indptr), output_size=num_edges)
        order = (row * num_src + columns).argsort(stable=True)
        indices = columns.index_select(0, order)
    edge_index, edge_ids = torch.stack([indices, row]), drawn_ids.index_select(0, order)
    edge_weight = None if graph_weight is None else graph_weight.index_select(0, edge_ids)
    weight = weight_or_ones(edge_weight, columns)
    block = BlockTuple(
        csr_tensor(indptr, indices, weight, num_src) if torch.jit.is_scripting() else indptr.new_empty([0]),
        indptr,
        indices,
        edge_index,
        weight,
        edge_weight,
        src[0],
        dst[0],
        edge_ids,
        num_src,
        num_dst,
        num_edges,
        src[1],
        dst[1],
    )
    if not torch.jit.is_scripting():
        block = block if torch.compiler.is_dynamo_compiling() else _savable(block, columns)
    return block


def _savable(block: BlockTuple, columns: Tensor) -> BlockTuple:
    """A program that returns a named tuple cannot be saved. This has its attributes, and leaves a program as a dict."""
    fields = OrderedDict(block._asdict())
    del fields["adj"]
    savable, drawn = cast(BlockTuple, fields), Adjacency(Topology(block.indptr, columns, None, block.num_src), None)
    vars(fields).update(fields, in_any_order=lambda: drawn if savable.edge_weight is None else as_edges(savable))
    return savable


def weight_or_ones(weight: Tensor | None, indices: Tensor) -> Tensor:
    return torch.ones([indices.size(0)], device=indices.device) if weight is None else weight


def csr_tensor(indptr: Tensor, indices: Tensor, values: Tensor, num_src: int) -> Tensor:
    size = [indptr.size(0) - 1, num_src]
    return torch.sparse_csr_tensor(indptr, indices, values, size, dtype=values.dtype, device=values.device)
