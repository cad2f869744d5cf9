"""The subgraph on a set of nodes, or on all nodes near them."""

from typing import Any

from torch import Generator

from gnnpipe.adjacency import as_adjacency
from gnnpipe.block import Block
from gnnpipe.columns import take_rows
from gnnpipe.graph import Graph, Subgraph
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.sample.subgraphs import extract_subgraph
from gnnpipe.sampling.arguments import EdgeDir, Options, check_generator, oriented
from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.sampling.plain import Plain
from gnnpipe.sampling.stores import is_store
from gnnpipe.sampling.walks import as_steps, random_walks
from gnnpipe.tensors.inputs import ArrayLike, as_ids, as_int, check_range
from gnnpipe.tensors.scratch import node_table
from gnnpipe.topology import Topology


def induced_subgraph(graph: Any, nodes: ArrayLike, exclude: ArrayLike | None = None) -> Subgraph:
    """`nodes` (ids or a boolean mask) in the order given, and all edges between them but those in `exclude`.

    A node that is named again keeps its first place.

    >>> sub = induced_subgraph(Graph.from_edges([0, 1, 2], [1, 2, 3]), [3, 0, 3, 2])
    >>> sub.node_ids.tolist(), sub.seed_index.tolist(), sub.edge_ids.tolist(), sub.edge_index.tolist()
    ([3, 0, 2], [0, 1, 0, 2], [2], [[2], [0]])
    """
    return _with_data(graph, _extract(graph, nodes, "nodes", None, exclude, "in"))


def khop_subgraph(
    graph: Any, seeds: ArrayLike, hops: int, exclude: ArrayLike | None = None, edge_dir: EdgeDir = "in"
) -> Subgraph:
    """The subgraph induced by the seeds and all nodes within `hops` of them, in order of id.

    With "in", those are the nodes that can reach a seed; with "out", those that a seed can reach.
    Either way the edges keep their direction. Edges in `exclude` are neither followed nor kept.

    >>> path = Graph.from_edges([0, 1, 2], [1, 2, 3])
    >>> khop_subgraph(path, [2], 2).node_ids.tolist(), khop_subgraph(path, [2], 2, edge_dir="out").node_ids.tolist()
    ([0, 1, 2], [2, 3])
    """
    return _with_data(graph, _extract(graph, seeds, "seeds", as_int(hops, "hops"), exclude, edge_dir))


def subgraph_blocks(
    graph: Any,
    seeds: ArrayLike,
    num_layers: int,
    hops: int = 0,
    walk_length: int = 0,
    exclude: ArrayLike | None = None,
    edge_dir: EdgeDir = "in",
    generator: Generator | None = None,
) -> list[Block]:
    """Blocks that give the seeds what a model of `num_layers` computes on one subgraph: a sampler for the loaders.

    The subgraph is induced by the seeds, a random walk of `walk_length` steps from each, and all nodes
    within `hops` of those. Ids are the graph's, and `edge_dir` is that of `sample_blocks`.

    >>> subgraph_blocks(Graph.from_edges([0, 1, 2], [1, 2, 3]), [3], 3, hops=1)[0].src_nodes.tolist()
    [3, 2]
    """
    _refuse_store(graph)
    adjacency, topology = oriented(graph, edge_dir)
    nodes = seeds = as_ids(seeds, "seeds", adjacency.device, mask_of=topology.num_dst)
    fanouts = [-1] * as_int(num_layers, "num_layers", 1)
    check_generator(generator, adjacency.device)
    if as_steps(walk_length, "walk_length") > 0:
        walks = random_walks(graph, seeds, walk_length, exclude=exclude, edge_dir=edge_dir, generator=generator)
        nodes = walks.nodes.t().flatten()
    sub = _extract(graph, nodes, "seeds", as_int(hops, "hops"), exclude, edge_dir)
    blocks = []
    for local in sample_blocks(sub, sub.seed_index[: len(seeds)], fanouts, edge_dir=edge_dir):
        ends = (sub.node_ids.index_select(0, nodes) for nodes in (local.src_nodes, local.dst_nodes))
        edge_ids, weight = sub.edge_ids.index_select(0, local.edge_ids), adjacency.edge_weight
        weight = None if weight is None else weight.index_select(0, edge_ids)
        blocks.append(Block(local.indptr, local.indices, *ends, edge_ids, weight, getattr(adjacency, "edata", None)))
    return blocks


def _extract(
    graph: Any, seeds: ArrayLike, name: str, hops: int | None, exclude: ArrayLike | None, edge_dir: EdgeDir
) -> Subgraph:
    """The structure and the ids, without weights or data."""
    _refuse_store(graph)
    plain = followed = Plain(graph, seeds, Options(exclude=exclude), name=name)
    if edge_dir != "in":
        followed = Plain(graph, seeds, Options(exclude=exclude, edge_dir=edge_dir), name=name)
    with plain as view:
        check_range(plain.seeds, name, view.num_nodes)
        indptr, indices, *ids = compiled_without_grad(extract_subgraph)(
            view,
            plain.seeds,
            hops and min(hops, view.num_nodes),
            followed.view,
            node_table(view.num_nodes, plain.seeds.device),
        )
    return Subgraph(Graph.from_topology(Topology(indptr, indices, None, len(indptr) - 1)), *ids)


def _with_data(graph: Any, sub: Subgraph) -> Subgraph:
    weight = as_adjacency(graph, "the graph").edge_weight
    sub.edge_weight = None if weight is None else weight.index_select(0, sub.edge_ids)
    if isinstance(graph, Graph):
        sub.ndata.update({key: take_rows(data, sub.node_ids) for key, data in graph.ndata.items()})
        sub.edata.update({key: take_rows(data, sub.edge_ids) for key, data in graph.edata.items()})
        sub.gdata.update(graph.gdata)
    return sub


def _refuse_store(graph: Any) -> None:
    if is_store(graph):
        raise TypeError(
            f"subgraphs need a Graph or a sparse tensor in this process, but the graph is a store, a "
            f"{type(graph).__name__}; sample_blocks with fanouts of -1 gives a store's whole neighbourhoods"
        )
