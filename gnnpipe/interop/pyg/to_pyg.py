"""Our graphs, batches and blocks as PyG's `Data`, `HeteroData` and `Batch`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any, overload

from torch import Tensor

from gnnpipe.adjacency import Adjacency, check_square
from gnnpipe.block import Block
from gnnpipe.columns import Rows, is_dense
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.interop.parts import Convertible, as_validated, edge_data, side_by_side

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData

_MEANINGFUL = {"x", "y", "edge_index", "edge_attr", "edge_weight", "num_nodes", "batch", "ptr", "n_id", "e_id"}


@overload
def to_pyg(graph: Adjacency | Tensor) -> "Data": ...
@overload
def to_pyg(graph: HeteroGraph | HeteroBlock) -> "HeteroData": ...
@overload
def to_pyg(graph: Sequence[Convertible]) -> "list[Data | HeteroData]": ...
def to_pyg(graph: Any) -> Any:
    """A graph or sparse tensor as a `Data`, a `Batch` as PyG's, and their heterogeneous kinds as `HeteroData`.

    Tensors are shared and keep their names, but the edges' "x" becomes `edge_attr`, and weights `edge_weight`.
    A `Data` has one place per name, so a "label" of several levels becomes `node_label`, `edge_label` and
    `graph_label`. Strings and ragged rows become lists. A single graph's `gdata` gain a leading dimension of 1.

    A block becomes the graph of its source nodes, with `n_id`, `e_id`, and the number of its destinations as
    `batch_size`. A list becomes a list.
    """
    from torch_geometric.data import Batch as PygBatch
    from torch_geometric.data import Data, HeteroData

    if isinstance(graph, (list, tuple)):
        return [to_pyg(item) for item in graph]
    is_batch = hasattr(graph, "node_ptr")
    gdata = {key: x[None] if is_dense(x) and not is_batch else x for key, x in getattr(graph, "gdata", {}).items()}
    if not isinstance(graph, (HeteroGraph, HeteroBlock)):
        edges = as_validated(graph, "graph")
        if not isinstance(edges, Block):
            check_square(edges.topology, "graph")
        of_nodes = _of_nodes(edges, lambda value: value) if isinstance(edges, (Graph, Block)) else {}
        groups = {"ndata": of_nodes or {"num_nodes": edges.topology.num_src}, "edata": _of_edges(edges), "gdata": gdata}
        return _filled(PygBatch() if is_batch else Data(), side_by_side(_told_apart(groups)))
    data = _filled(PygBatch(_base_cls=HeteroData) if is_batch else HeteroData(), gdata)
    for kind in graph.src_nodes if isinstance(graph, HeteroBlock) else graph.num_nodes:
        _filled(data[kind], _of_nodes(graph, itemgetter(kind)))
    for relation, edges in graph.relations.items():
        _filled(data[relation], _of_edges(edges))
    return data


def _of_nodes(graph: Any, of_type: Callable[[Any], Any]) -> dict[str, Any]:
    """`of_type` takes one node type's share of a field."""
    if isinstance(graph, (Block, HeteroBlock)):
        nodes = of_type(graph.src_nodes)
        return {"num_nodes": nodes.shape[0], "n_id": nodes, "batch_size": of_type(graph.dst_nodes).shape[0]}
    own = {"num_nodes": of_type(graph.num_nodes)}
    if hasattr(graph, "node_ptr"):
        own.update(batch=of_type(graph.graph_index), ptr=of_type(graph.node_ptr))
    return side_by_side({"ndata": of_type(graph.ndata), "the converted graph": own})


def _of_edges(edges: Adjacency) -> dict[str, Tensor]:
    ids = {"e_id": edges.edge_ids} if isinstance(edges, Block) else {}
    # PyG's users may write to `edge_index`, so it is not the one that the graph keeps.
    data = edge_data(edges, "edge_weight", {"edge_index": edges.topology.edge_index(), **ids})
    if "x" in data and "edge_attr" not in data:
        data["edge_attr"] = data.pop("x")
    return data


def _told_apart(groups: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Puts its level before each name that several have, unless PyG gives that name a meaning."""
    names = Counter(key for group in groups.values() for key in group if key not in _MEANINGFUL)
    renamed = {}
    for (name, group), level in zip(groups.items(), ("node", "edge", "graph"), strict=True):
        renamed[name] = {key: value for key, value in group.items() if names[key] < 2}
        renamed[f"{name}, renamed,"] = {f"{level}_{key}": value for key, value in group.items() if names[key] > 1}
    return renamed


def _filled(store: Any, attributes: Mapping[str, Any]) -> Any:
    for key, value in attributes.items():
        store[key] = value.tolist() if isinstance(value, Rows) else value
    return store
