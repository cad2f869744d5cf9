"""Holds links out of a graph, for validation and test."""

from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.batching.graphs import Batch
from gnnpipe.graph import Graph
from gnnpipe.hetero import Bipartite, HeteroBatch, HeteroGraph
from gnnpipe.hetero.names import find_relation
from gnnpipe.loading.links.lookup import PLAIN, EdgeLookup, Links
from gnnpipe.sampling.arguments import check_generator
from gnnpipe.topology import Topology


class EdgeSplit(NamedTuple):
    graph: Any  # without the valid and test links
    train: Tensor  # [2, num_links] each, sources above destinations
    valid: Tensor
    test: Tensor


def split_edges(
    graph: Any,
    valid: float = 0.05,
    test: float = 0.1,
    *,
    relation: Any = None,
    reverse: Any = None,
    generator: Generator | None = None,
) -> EdgeSplit:
    """Splits a graph's links at random, and returns the graph to train on with the three lists of pairs.

    A link is two distinct nodes with all edges between them, either way. It is listed once, as one of those
    edges, and none of them stays in the graph if it is held out. `valid` and `test` are shares of the links.
    On a HeteroGraph, `relation` is the one to split, and `reverse` is as in `LinkLoader`.

    >>> ring = Graph.from_edges([0, 1, 2, 3, 1, 2, 3, 0], [1, 2, 3, 0, 0, 1, 2, 3])
    >>> graph, train, valid, test = split_edges(ring, 0.25, 0.25)
    >>> graph.num_edges, train.shape[1], valid.shape[1], test.shape[1]
    (4, 2, 1, 1)
    """
    for name, share in (("valid", valid), ("test", test)):
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
            raise ValueError(f"{name} must be a share of the links, from 0 to 1, not {share!r}")
    if valid + test > 1:
        raise ValueError(f"valid and test must add up to at most 1, not {valid + test}")
    if isinstance(graph, (Batch, HeteroBatch)):
        raise TypeError("graph is a batch; split its graphs one by one, or join them with Graph(graph)")
    edges: Adjacency
    if isinstance(graph, HeteroGraph):
        relation = find_relation(relation, graph.relations, "relation")
        edges, ends = graph[relation], relation[::2]
    elif relation is not None:
        raise ValueError("relation needs a HeteroGraph; leave it out")
    else:
        graph = edges = graph if isinstance(graph, Graph) else Graph(graph)
        ends = PLAIN
    check_generator(generator, graph.device)
    pairs = _one_edge_per_link(edges.topology, ends[0] == ends[1], generator)
    count = pairs.shape[1]
    num_valid, num_held = round(valid * count), round((valid + test) * count)

    lookup, held = EdgeLookup(graph, None, reverse, [ends]), Links(pairs[0, :num_held], pairs[1, :num_held], ends=ends)
    if relation is None:
        topology, weight, edata = _without(graph, lookup.giveaways(held))
        rest: Any = Graph.from_topology(topology, weight, graph.ndata, edata, graph.gdata)
    else:
        held = held._replace(relation=torch.full_like(held.src, lookup.relations.index(relation)))
        gone: Any = lookup.as_exclude(lookup.giveaways(held))
        kept = {key: Bipartite(*_without(old, gone.get(key))) for key, old in graph.relations.items()}
        rest = HeteroGraph.from_relations(kept, graph.num_nodes, graph.ndata, None, graph.gdata)
    parts = pairs[:, num_held:], pairs[:, :num_valid], pairs[:, num_valid:num_held]
    return EdgeSplit(rest, *(part.clone(memory_format=torch.contiguous_format) for part in parts))


def _one_edge_per_link(topology: Topology, is_one_type: bool, generator: Generator | None) -> Tensor:
    """[2, num_links], in random order. A link's place is drawn for the link, so its copies do not raise its odds."""
    pairs, device = topology.edge_index(), topology.indices.device
    if is_one_type:
        pairs = pairs[:, pairs[0] != pairs[1]]
    pairs = pairs[:, torch.randperm(pairs.shape[1], generator=generator, device=device)]
    low, high = (pairs.amin(0), pairs.amax(0)) if is_one_type else pairs
    keys, order = low.add(high, alpha=topology.num_src).sort(stable=True)
    chosen = order[keys.diff(prepend=keys.new_full([1], -1)) != 0]
    return pairs[:, chosen[torch.randperm(len(chosen), generator=generator, device=device)]]


def _without(edges: Any, gone: Tensor | None) -> tuple[Topology, Tensor | None, dict[str, Tensor]]:
    """The other edges, in their order."""
    topology, weight = edges.topology, edges.edge_weight
    if gone is None:
        return topology, weight, edges.edata
    kept = torch.ones(edges.num_edges, dtype=torch.bool, device=edges.device).index_fill_(0, gone, False)
    src, dst = topology.edge_index()[:, kept]
    rest = Topology.from_edges(src, dst, topology.num_src, topology.num_dst)
    return rest, None if weight is None else weight[kept], {key: data[kept] for key, data in edges.edata.items()}
