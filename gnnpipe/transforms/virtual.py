"""Gives each graph a node that is linked to all others."""

from collections.abc import Mapping
from typing import Any, cast

import torch

from gnnpipe.batching.graphs import Batch, pack_edges
from gnnpipe.columns import ColumnLike, take_rows
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBatch, HeteroGraph
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.hub import add_hub
from gnnpipe.topology import Topology
from gnnpipe.transforms.rebuilding import AnyGraph, by_key, each_graph, extended, padded, parts_of

Fills = Mapping[str, ColumnLike | None] | None


def add_virtual_node(graph: AnyGraph, weight: float = 1, ndata: Fills = None, edata: Fills = None) -> AnyGraph:
    """Appends a node to each graph, then an edge to it from each other node, and then the reverses of those.

    The new edges get `weight`. `ndata` and `edata` map keys to the new rows, which are otherwise zeros.
    A HeteroGraph gets a node of the type "virtual", and for each other type the relations "to_virtual" and
    "from_virtual", which have no data.

    >>> add_virtual_node(Graph.from_edges([0], [1])).edge_index.tolist()
    [[0, 0, 1, 2, 2], [1, 2, 2, 0, 1]]
    """
    parts_of(graph)
    if isinstance(graph, HeteroBatch):
        return cast(AnyGraph, each_graph(graph, lambda member: add_virtual_node(member, weight, ndata, edata)))
    if isinstance(graph, HeteroGraph):
        if ndata or edata:
            raise ValueError("the virtual node's type and relations start without data; set them on the result")
        return cast(AnyGraph, _with_virtual_type(graph, weight))
    plain = cast(Graph, graph)
    fills, count = by_key(ndata, "ndata", [plain.ndata], None), len(plain) if isinstance(plain, Batch) else 1
    nodes = {key: extended(data, fills[key], count, f"ndata[{key!r}]") for key, data in plain.ndata.items()}
    weights, edges = padded(plain, 2 * plain.num_nodes, weight, by_key(edata, "edata", [plain.edata], None))
    if not isinstance(plain, Batch):
        old = plain.topology
        topology = Topology(*compiled(add_hub)(old.indptr, old.indices, old.edge_ids), old.num_src + 1)
        return cast(AnyGraph, Graph.from_topology(topology, weights, nodes, edges, plain.gdata))
    node_ptr = plain.node_ptr + torch.arange(count + 1, device=plain.device)
    new_id, hubs = torch.arange(plain.num_nodes, device=plain.device) + plain.graph_index, node_ptr[1:] - 1
    (src, dst), own_hub = new_id[plain.topology.edge_index()], hubs[plain.graph_index]
    places = torch.cat([new_id, hubs])
    order = torch.empty_like(places).scatter_(0, places, torch.arange(len(places), device=plain.device))
    ends = torch.cat([src, new_id, own_hub]), torch.cat([dst, own_hub, new_id])
    nodes = {key: take_rows(data, order) for key, data in nodes.items()}
    return cast(AnyGraph, pack_edges(*ends, node_ptr, weights, nodes, edges, plain.gdata))


def _with_virtual_type(graph: HeteroGraph, weight: float) -> HeteroGraph:
    if "virtual" in graph.num_nodes:
        raise ValueError("the graph already has a node type 'virtual'; rename it, or use it as it is")
    edges: dict[Any, Any] = {}
    for kind, count in graph.num_nodes.items():
        nodes = torch.arange(count, device=graph.device)
        edges[kind, "to_virtual", "virtual"] = nodes, torch.zeros_like(nodes)
        edges["virtual", "from_virtual", kind] = torch.zeros_like(nodes), nodes
    weights = {key: torch.full(src.shape, float(weight), device=graph.device) for key, (src, _) in edges.items()}
    return graph.extended(edges, {"virtual": 1}, None if weight == 1 else weights)
