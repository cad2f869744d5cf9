"""What the converters share."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency
from gnnpipe.columns import take_rows
from gnnpipe.hetero import Bipartite, HeteroBatch, HeteroBlock, HeteroGraph
from gnnpipe.kernels.rows.ragged import pointers, row_of_entries
from gnnpipe.tensors.inputs import check_range
from gnnpipe.topology import Topology

Convertible = Adjacency | HeteroGraph | HeteroBlock | Tensor


def as_validated(graph: Adjacency | Tensor, name: str) -> Adjacency:
    """A graph or block as it is; a sparse tensor checked, with sorted rows. Other libraries trust what they get."""
    edges = as_adjacency(graph, name)
    return edges if edges is graph else Adjacency(edges.topology.validated(name), edges.edge_weight)


def side_by_side(groups: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The items of all groups in one dict, where none may hide another."""
    merged: dict[str, Any] = {}
    for name, group in groups.items():
        for key in group.keys() & merged.keys():
            other = next(other for other in groups if key in groups[other])
            raise ValueError(f"{other} and {name} both have the key {key!r}, and would share one place; rename one")
        merged.update(group)
    return merged


def edge_data(edges: Adjacency, weight: str, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """All per-edge tensors by name: `edata`, the weights of a weighted graph, and the converter's `own`."""
    weights = {} if edges.edge_weight is None else {weight: edges.edge_weight}
    return side_by_side({"edata": getattr(edges, "edata", {}), "the weight": weights, "the converted graph": own})


def graph_of_edges(edge_index: Tensor, src_ptr: Tensor, dst_ptr: Tensor, name: str) -> Tensor:
    """The graph of a batch that each edge is in. Other libraries let edges change after batching, so it is checked."""
    owners = []
    for ids, ptr in zip(edge_index, (src_ptr, dst_ptr), strict=True):
        check_range(ids, f"{name}'s edges", int(ptr[-1]), "nodes in its graphs")
        owners.append(row_of_entries(ptr, int(ptr[-1])).index_select(0, ids))
    if len(crossing := (owners[0] != owners[1]).nonzero()):
        edge = int(crossing[0])
        joined = [int(owner[edge]) for owner in owners]
        raise ValueError(f"edge {edge} of {name} joins its graphs {joined}, but must stay within one")
    return owners[0]


def check_pointers(node_ptr: Tensor, num_nodes: int, name: str) -> None:
    if int(node_ptr[-1]) != num_nodes:
        raise ValueError(f"{name} has {num_nodes} nodes, but its graphs have {int(node_ptr[-1])}; batch them again")


def pack_typed(whole: HeteroGraph, node_ptr: dict[str, Tensor], name: str) -> HeteroBatch:
    """`pack_edges` for a graph with types, whose `gdata` have a row per graph."""
    for kind, count in whole.num_nodes.items():
        check_pointers(node_ptr[kind], count, name)
    relations, edge_ptr = {}, {}
    for key, edges in whole.relations.items():
        owner, order = graph_of_edges(edges.edge_index, node_ptr[key[0]], node_ptr[key[2]], name).sort(stable=True)
        edge_ptr[key] = pointers(owner.bincount(minlength=len(node_ptr[key[0]]) - 1))
        src, dst = edges.edge_index[:, order]
        relations[key] = Bipartite(
            Topology.from_edges(src, dst, edges.num_src, edges.num_dst),
            None if edges.edge_weight is None else edges.edge_weight[order],
            {field: take_rows(data, order) for field, data in edges.edata.items()},
        )
    packed = HeteroBatch(relations, node_ptr, edge_ptr, whole.ndata, {})
    packed.gdata.update(whole.gdata)
    return packed
