"""LABOR-0 (Balin and Catalyurek, NeurIPS 2023): neighbour sampling in which nodes agree on whom to sample."""

from collections.abc import Sequence
from typing import Any

from torch import Generator

from gnnpipe.block import Block
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.sample.labor import labor_layers
from gnnpipe.sampling.arguments import as_draw, as_fanouts, excluded_positions, explaining, oriented
from gnnpipe.sampling.neighbors import make_block
from gnnpipe.sampling.stores import ask_store, is_store
from gnnpipe.tensors.inputs import ArrayLike
from gnnpipe.tensors.scratch import node_table


def labor_blocks(
    graph: Any,
    seeds: ArrayLike,
    fanouts: Sequence[int],
    exclude: ArrayLike | None = None,
    edge_dir: str = "in",
    generator: Generator | None = None,
) -> list[Block]:
    """`sample_blocks` with the same number of edges per row, but fewer distinct source nodes.

    Each layer gives every node one random key, and each row takes the edges from its `fanout` lowest.
    A row by itself is a uniform draw without replacement; rows with neighbours in common tend to
    take the same ones. The time grows with the degrees of the rows, as each is read in full.

    >>> from gnnpipe import Graph
    >>> two_stars = Graph.from_edges([2, 3, 4, 5] * 2, [0] * 4 + [1] * 4)
    >>> labor_blocks(two_stars, [0, 1], [2])
    [Block(num_dst=2, num_src=4, num_edges=4)]
    """
    fanouts = as_fanouts(fanouts)
    if is_store(graph):
        return list(
            ask_store(labor_blocks, graph, seeds, fanouts, exclude=exclude, edge_dir=edge_dir, generator=generator)
        )
    adjacency, topology = oriented(graph, edge_dir)
    seeds, _ = as_draw(topology, seeds, None, generator)
    excluded = excluded_positions(exclude, topology)
    table = node_table(topology.num_dst, adjacency.device)
    with explaining(topology, seeds):
        layers = compiled_without_grad(labor_layers)(
            topology.indptr, topology.indices, topology.edge_ids, seeds, fanouts, excluded, table, generator
        )
    return [make_block(adjacency, *layer) for layer in layers]
