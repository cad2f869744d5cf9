"""What the converters share."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency
from gnnpipe.arrays import check_range
from gnnpipe.kernels.ragged import row_of_entries


def as_validated(graph: Any, name: str) -> Adjacency:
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


def check_within_graphs(edge_index: Tensor, node_ptr: Tensor, num_nodes: int, name: str) -> None:
    """Other libraries let a batch's structure change without a word to its record of the graphs."""
    if int(node_ptr[-1]) != num_nodes:
        raise ValueError(f"{name} has {num_nodes} nodes, but its graphs have {int(node_ptr[-1])}; batch them again")
    check_range(edge_index, f"{name}'s edges", num_nodes)
    owners = row_of_entries(node_ptr, num_nodes)[edge_index]
    if len(crossing := (owners[0] != owners[1]).nonzero()):
        edge = int(crossing[0])
        raise ValueError(f"edge {edge} of {name} joins its graphs {owners[:, edge].tolist()}; it must stay within one")
