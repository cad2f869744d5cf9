"""Edge weights for a GCN, on a whole graph and on a sample of it."""

import copy
from typing import cast

import torch
from torch import Tensor

from gnnpipe.block import Block
from gnnpipe.graph import Graph
from gnnpipe.hetero import Bipartite, HeteroGraph, Relation
from gnnpipe.kernels.rows.pairs import edges_between
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.tensors.inputs import check_device, check_range
from gnnpipe.topology import Topology, index_dtype
from gnnpipe.transforms.edges import add_self_loops
from gnnpipe.transforms.rebuilding import AnyGraph, EdgeList, Edges, extended, map_edges, parts_of, taken


def gcn_norm(graph: AnyGraph, *, self_loops: bool = True) -> AnyGraph:
    """Divides each weight by the square roots of the degrees at its two ends, as a GCN does.

    A degree is the sum of the weights into a node. With `self_loops`, each node first gets exactly one loop: a new one
    of weight 1, or the last of its own. In a relation between two types, a source's degree counts its outgoing edges.

    >>> g = gcn_norm(Graph.from_edges([1, 2, 3], [0, 0, 0]))
    >>> g.edge_index.tolist(), g.weight.tolist()
    ([[1, 2, 3, 0, 1, 2, 3], [0, 0, 0, 0, 1, 2, 3]], [0.5, 0.5, 0.5, 0.25, 1.0, 1.0, 1.0])
    """
    parts_of(graph)
    if self_loops and type(graph) is Graph and (looped := _normalized_with_loops(cast(Graph, graph))) is not None:
        return cast(AnyGraph, looped)
    result = add_self_loops(graph, only_missing=True) if self_loops else graph
    if self_loops and any(_loops_repeat(edges) for edges, is_square in _relations(result) if is_square):
        result = map_edges(result, _with_last_loops)
    result = copy.copy(result)
    for edges, is_square in _relations(result):
        edges.edge_weight = _normalized(edges, edges.topology.rows(), is_square)
    return result


def _normalized_with_loops(graph: Graph) -> Graph | None:
    """Slips the missing loops into the sorted rows, which saves a sort. None if a node has several."""
    old, dtype = graph.topology, index_dtype(graph.num_edges + graph.num_nodes)
    rows = old.rows()
    # Each row is three runs: the sources below its node, its loops, and the sources above.
    run = old.indices.to(torch.int64, copy=True).sub_(rows).sign_().add_(rows, alpha=3).add_(1)
    sizes = run.bincount(minlength=3 * old.num_dst)
    lacks_loop = 1 - sizes[1::3]
    nodes = lacks_loop.nonzero().view(-1)
    if int(lacks_loop.sum()) != len(nodes):
        return None
    gaps, ids = 3 * nodes + 1, torch.arange(old.num_edges + len(nodes), dtype=dtype, device=graph.device)
    shifts = torch.zeros_like(sizes).index_fill_(0, gaps, 1).cumsum_(0).index_select(0, run)
    places = torch.cat([shifts, sizes.cumsum_(0).index_select(0, gaps).sub_(old.num_edges)]).add_(ids)
    if old.edge_ids is not None:
        ids[: old.num_edges] = old.edge_ids
    columns = torch.cat([old.indices.to(dtype), nodes.to(dtype)])
    indices, edge_ids = (torch.empty_like(each).scatter_(0, places, each) for each in (columns, ids))
    topology = Topology(pointers(lacks_loop).add_(old.indptr).to(dtype), indices, edge_ids, old.num_src)
    edata = {key: extended(data, None, len(nodes), key) for key, data in graph.edata.items()}
    return Graph.from_topology(topology, _normalized(graph, rows, True, nodes), graph.ndata, edata, graph.gdata)


def _relations(graph: Graph | HeteroGraph) -> list[tuple[Edges, bool]]:
    """Each set of edges, and whether it stays within one type of node."""
    if isinstance(graph, Graph):
        return [(graph, True)]
    return [(edges, relation[0] == relation[2]) for relation, edges in graph.relations.items()]


def _loops_repeat(edges: Edges) -> bool:
    """Every node has a loop already."""
    return int((edges.topology.indices == edges.topology.rows()).sum()) > edges.num_dst


def _with_last_loops(edges: Edges, relation: Relation | None) -> EdgeList | None:
    if relation is not None and relation[0] != relation[2]:
        return None
    src, dst = edges.topology.edge_index()
    loops = (src == dst).nonzero().view(-1)
    last = loops.new_zeros(edges.num_dst).scatter_reduce_(0, dst[loops], loops, "amax")
    kept = (src != dst).index_fill_(0, last, True).nonzero().view(-1)
    return taken(edges, src[kept], dst[kept], kept)


def _normalized(edges: Edges, dst: Tensor, is_square: bool, loops: Tensor | None = None) -> Tensor:
    """The weights, and then those of a new loop at each of `loops`. `dst` is by position."""
    topology, given = edges.topology, edges.edge_weight
    dtype = given.dtype if given is not None and given.is_floating_point() else torch.get_default_dtype()
    wide = torch.promote_types(dtype, torch.float32)
    weight = None if given is None else topology.by_position(given).to(wide)
    src = topology.indices
    degree = topology.indptr.diff().to(wide) if weight is None else _totals(dst, weight, topology.num_dst, wide)
    if loops is not None:
        degree = degree.scatter_add(0, loops, degree.new_ones(len(loops)))
    dst_scale = _inverse_root(degree)
    src_scale = dst_scale if is_square else _inverse_root(_totals(src, weight, topology.num_src, wide))
    scale = src_scale.index_select(0, src) * dst_scale.index_select(0, dst)
    scale = topology.by_id(scale if weight is None else scale * weight)
    return (scale if loops is None else torch.cat([scale, dst_scale.index_select(0, loops).square()])).to(dtype)


def _totals(nodes: Tensor, weight: Tensor | None, count: int, dtype: torch.dtype) -> Tensor:
    if weight is None:
        return nodes.bincount(minlength=count).to(dtype)
    return weight.new_zeros(count).scatter_add(0, nodes.long(), weight)


def _inverse_root(degree: Tensor) -> Tensor:
    if not (is_valid := degree >= 0).all():
        node = int((~is_valid).nonzero()[0])
        raise ValueError(
            f"the weights of node {node} add up to {degree[node].item()}, which has no square root; "
            "normalise their absolute values, and multiply by their signs afterwards"
        )
    return degree.masked_fill(degree == 0, torch.inf).rsqrt()


def debias(block: Block, graph: Graph | Bipartite | None = None) -> Block:
    """A block whose weighted sums estimate those over all of each destination's edges, without bias.

    Each weight is multiplied by `block.degrees` over the number of edges drawn, so whole rows stay as they are.
    Pass the `graph` that was sampled if each of its nodes has one self loop, as after `gcn_norm`: every row then holds
    its loop at its own weight, drawn or not. Weights in half precision become float32.

    >>> from gnnpipe import aggregate, sample_blocks
    >>> block = sample_blocks(Graph.from_edges([1, 2, 3, 4], [0, 0, 0, 0]), [0], [2])[0]
    >>> aggregate(debias(block), torch.ones(block.num_src)).tolist()
    [4.0]
    """
    if not isinstance(block, Block):
        raise TypeError(
            f"block must be a Block, not a {type(block).__name__}; pass a list's blocks, or a typed block's relations, "
            "one by one"
        )
    if (degrees := block.degrees) is None:
        raise ValueError(
            "block has no degrees, so its rows cannot be scaled; pass a block just as a uniform or LABOR sampler drew "
            "it from a graph at hand, with no prob"
        )
    topology, given = block.topology, block.edge_weight
    dtype = given.dtype if given is not None and given.is_floating_point() else torch.get_default_dtype()
    dtype, rows = torch.promote_types(dtype, torch.float32), topology.rows()  # a hub's scale overflows half precision
    scale = (degrees.double() / topology.indptr.diff().clamp_min(1)).to(dtype).index_select(0, rows)
    weight, edge_ids = scale if given is None else scale * given, block.edge_ids
    if graph is None:
        result = Block(topology.indptr, topology.indices, block.src_nodes, block.dst_nodes, edge_ids, weight)
        result.edata.update(block.edata)
        return result

    loop_ids = _loop_ids(block, graph)
    loop_weight = weight.new_ones(len(loop_ids)) if graph.edge_weight is None else graph.edge_weight[loop_ids].to(dtype)
    others = (edge_ids != loop_ids.index_select(0, rows)).nonzero().view(-1)
    own = torch.arange(block.num_dst, device=block.device)
    src, dst, edge_ids, weight = (
        torch.cat([drawn.index_select(0, others), loops])
        for drawn, loops in ((topology.indices, own), (rows, own), (edge_ids, loop_ids), (weight, loop_weight))
    )
    joined = Topology.from_edges(src, dst, block.num_src, block.num_dst)
    structure = joined.indptr.long(), joined.indices.long(), block.src_nodes, block.dst_nodes
    return Block(*structure, joined.by_position(edge_ids), joined.by_position(weight), graph.edata)


def _loop_ids(block: Block, graph: Graph | Bipartite) -> Tensor:
    """[num_dst]: the id of each destination's self loop."""
    if not isinstance(graph, (Graph, Bipartite)):
        raise TypeError(f"graph must be a Graph, or one relation of a HeteroGraph, not a {type(graph).__name__}")
    nodes, topology = block.dst_nodes, graph.topology
    check_device(nodes, "block", graph.device)
    if graph.num_src != graph.num_dst or not block.src_nodes[: len(nodes)].equal(nodes):
        raise ValueError("block joins two types of node, so it has no self loops; leave graph out")
    check_range(nodes, "block.dst_nodes", graph.num_dst)
    owners, loop_ids = edges_between(topology.indptr, topology.indices, topology.edge_ids, nodes, nodes)
    if not owners.equal(torch.arange(len(nodes), device=nodes.device)):
        counts = owners.bincount(minlength=len(nodes))
        odd = int((counts != 1).nonzero()[0])
        raise ValueError(
            f"node {int(nodes[odd])} of graph has {int(counts[odd])} self loops, but needs one; "
            "sample the graph that gcn_norm returns, or leave graph out"
        )
    return loop_ids
