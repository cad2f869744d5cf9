"""Neighbour sampling in two steps, and for several small batches at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block, Neighbors
from gnnpipe.draw import Draw
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.rows.ragged import row_of_entries
from gnnpipe.kernels.sample.edge_lists import compact_edges, find_neighbors
from gnnpipe.sampling.arguments import ArrayOrName, EdgeDir, Options, as_fanout
from gnnpipe.sampling.engine import sample_layers
from gnnpipe.sampling.plain import Plain
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_ids, as_tensor, check_range
from gnnpipe.tensors.scratch import node_table


def sample_batches(
    graph: Adjacency | Tensor,
    seeds: list[Tensor],
    fanouts: Sequence[int],
    replace: bool = False,
    prob: ArrayOrName | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
) -> Iterator[list[Block]]:
    """`sample_blocks` for each of several small batches of checked int64 seeds, for the fixed cost of one."""
    plain = Plain(graph, torch.cat(seeds), Options(replace, prob, None, edge_dir, generator), list(map(len, seeds)))
    return plain.wrap_batches(*sample_layers(plain, plain.rules(fanouts)))


def sample_neighbors(
    csc: Adjacency | Tensor,
    seeds: ArrayLike,
    fanout: int,
    replace: bool = False,
    prob: ArrayOrName | None = None,
    exclude: ArrayLike | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
) -> Neighbors:
    """One layer of `sample_blocks`, in global ids and grouped by seed. `to_block` compacts it.

    The arguments are those of `sample_blocks`, with one `fanout`. The result is a `Neighbors`.

    >>> from gnnpipe import Graph
    >>> found = sample_neighbors(Graph.from_edges([3, 2, 3], [0, 0, 1]), [1, 0], -1)
    >>> found.src.tolist(), found.row.tolist(), found.edge_ids.tolist()
    ([3, 2, 3], [0, 1, 1], [2, 1, 0])
    """
    plain = Plain(csc, seeds, Options(replace, prob, exclude, edge_dir, generator))
    (rules,) = plain.rules([as_fanout(fanout, "fanout", plain.replace)])
    if plain.seeds.is_cpu:
        with plain as view:
            src, row, edge_ids = compiled_without_grad(find_neighbors)(view, plain.seeds, rules, generator)
    else:  # numbering costs a device less than the waits of the CPU's steps
        ((indptr, positions, columns, *_),), ((_, nodes, *_), _) = sample_layers(plain, [rules])
        src, row, edge_ids = nodes[columns], row_of_entries(indptr, len(columns)), plain.topology.ids_at(positions)
    weight = plain.graph.edge_weight
    weight = torch.ones(len(src), device=src.device) if weight is None else weight.index_select(0, edge_ids)
    return Neighbors(src, row, edge_ids, weight)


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
    indptr, columns, src_nodes, order = compiled_without_grad(compact_edges)(
        src, row, dst_nodes, num_ids, node_table(num_ids, device)
    )
    draw = Draw(indptr, columns, len(src_nodes), edge_ids.index_select(0, order), None)
    if weight.requires_grad or weight.dtype != torch.get_default_dtype() or not bool((weight == 1).all()):
        draw._weight = weight.index_select(0, order)
    return Block.drawn(draw, src_nodes, dst_nodes, None, None)
