"""Neighbour sampling on a graph in this process."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block, Neighbors
from gnnpipe.kernels.compiler import compiled, compiled_without_grad
from gnnpipe.kernels.sample.neighbors import compact_edges, find_neighbors, sample_layers
from gnnpipe.kernels.sample.together import sample_together
from gnnpipe.sampling.arguments import (
    as_draw,
    as_fanout,
    as_fanouts,
    as_prob,
    check_flag,
    excluded_positions,
    explaining,
    oriented,
)
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_ids, as_tensor, check_range
from gnnpipe.tensors.scratch import node_table


def neighbor_blocks(
    graph: Any,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    replace: bool = False,
    prob: ArrayLike | None = None,
    exclude: ArrayLike | None = None,
    edge_dir: str = "in",
    generator: Generator | None = None,
) -> list[Block]:
    """`sample_blocks` for a sparse tensor or a `Graph`."""
    adjacency, topology = oriented(graph, edge_dir)
    seeds, prob = as_draw(topology, seeds, prob, generator)
    replace = check_flag(replace, "replace")
    options = as_fanouts(fanouts, replace), replace, prob, excluded_positions(exclude, topology)
    table = node_table(topology.num_dst, adjacency.device)
    with explaining(topology, seeds, prob):
        layers = compiled_without_grad(sample_layers)(
            topology.indptr, topology.indices, topology.edge_ids, seeds, *options, table, generator
        )
    return [make_block(adjacency, *layer) for layer in layers]


def sample_batches(
    graph: Any,
    seeds: list[Tensor],
    fanouts: list[int],
    replace: bool = False,
    prob: ArrayLike | None = None,
    edge_dir: str = "in",
    generator: Generator | None = None,
) -> list[list[Block]]:
    """`neighbor_blocks` for each of several small batches of checked int64 seeds, for the fixed cost of one."""
    adjacency, topology = oriented(graph, edge_dir)
    prob, num_ids = as_prob(prob, topology), topology.num_dst * len(seeds)
    table = node_table(num_ids, adjacency.device) if num_ids <= 2**20 else None
    with explaining(topology, seeds[0], prob):
        batches = compiled(sample_together)(
            topology.indptr, topology.indices, topology.edge_ids, seeds, fanouts, bool(replace), prob, table, generator
        )
    return [[make_block(adjacency, *layer) for layer in layers] for layers in batches]


def make_block(
    graph: Adjacency, indptr: Tensor, indices: Tensor, src_nodes: Tensor, dst_nodes: Tensor, edge_ids: Tensor
) -> Block:
    """A kernel's result, with the weights and edge data of the graph that it came from."""
    weight = None if graph.edge_weight is None else graph.edge_weight.index_select(0, edge_ids)
    return Block(indptr, indices, src_nodes, dst_nodes, edge_ids, weight, getattr(graph, "edata", None))


def sample_neighbors(
    csc: Any,
    seeds: ArrayLike,
    fanout: int,
    replace: bool = False,
    prob: ArrayLike | None = None,
    exclude: ArrayLike | None = None,
    edge_dir: str = "in",
    generator: Generator | None = None,
) -> Neighbors:
    """One layer of `sample_blocks`, in global ids and grouped by seed. `to_block` compacts it.

    >>> from gnnpipe import Graph
    >>> found = sample_neighbors(Graph.from_edges([3, 2, 3], [0, 0, 1]), [1, 0], -1)
    >>> found.src.tolist(), found.row.tolist(), found.edge_ids.tolist()
    ([3, 2, 3], [0, 1, 1], [2, 1, 0])
    """
    adjacency, topology = oriented(csc, edge_dir)
    seeds, prob = as_draw(topology, seeds, prob, generator)
    replace = check_flag(replace, "replace")
    options = as_fanout(fanout, "fanout", replace), replace, prob, excluded_positions(exclude, topology)
    with explaining(topology, seeds, prob):
        src, row, edge_ids = compiled_without_grad(find_neighbors)(
            topology.indptr, topology.indices, topology.edge_ids, seeds, *options, generator
        )
    if adjacency.edge_weight is None:
        return Neighbors(src, row, edge_ids, torch.ones(1, device=src.device).expand(len(src)))
    return Neighbors(src, row, edge_ids, adjacency.edge_weight.index_select(0, edge_ids))


def to_block(found: Neighbors, seeds: ArrayLike) -> Block:
    """Compacts the edges `found.src -> seeds[found.row]`, which may come in any order.

    >>> found = Neighbors(*torch.tensor([[7, 5, 7], [0, 1, 1], [10, 11, 12]]), torch.ones(3))
    >>> block = to_block(found, [5, 6])
    >>> block.src_nodes.tolist(), block.edge_index.tolist()
    ([5, 6, 7], [[2, 0, 2], [0, 1, 1]])
    """
    missing = [field for field in Neighbors._fields if not hasattr(found, field)]
    if missing:
        raise TypeError(f"found must be what sample_neighbors returns, but this {type(found).__name__} lacks {missing}")
    src = as_ids(found.src, "found.src")
    device = src.device
    row, edge_ids = (
        as_ids(as_edge_values(getattr(found, field), f"found.{field}", len(src), device), f"found.{field}")
        for field in ("row", "edge_ids")
    )
    weight = as_edge_values(found.weight, "found.weight", len(src), device)
    seeds = as_tensor(seeds, "seeds", device)
    dst_nodes = as_ids(seeds, "seeds", mask_of=seeds.numel()).to(torch.int64, copy=True)
    num_ids = min(1 + max([int(ids.max()) for ids in (src, dst_nodes) if len(ids)] + [0]), 2**63 - 1)
    check_range(src, "found.src", num_ids)
    check_range(dst_nodes, "seeds", num_ids)
    check_range(row, "found.row", len(dst_nodes), "seeds")
    indptr, indices, src_nodes, order = compiled_without_grad(compact_edges)(
        src, row, dst_nodes, num_ids, node_table(num_ids, device)
    )
    if weight.stride(0) != 0 or weight.requires_grad:
        weight = weight.index_select(0, order)
    return Block(indptr, indices, src_nodes, dst_nodes, edge_ids.index_select(0, order).long(), weight)
