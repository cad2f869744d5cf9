"""PyG's `Data`, `HeteroData`, `Batch` and data sets as our graphs and batches."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch, batch, pack_edges
from gnnpipe.batching.joining import join_fields, join_weights, pointers_of
from gnnpipe.columns import Column, Ragged, Rows, as_column, is_dense
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroGraph
from gnnpipe.interop.parts import check_pointers, graph_of_edges, pack_typed
from gnnpipe.interop.pyg.stores import PLAIN, count_nodes, label, read_edges, stores_of
from gnnpipe.kernels.rows.ragged import row_of_entries
from gnnpipe.sampling.stores import as_names
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values

if TYPE_CHECKING:
    from torch_geometric.data import Data, HeteroData

Names = Sequence[str] | None

_STRUCTURE = {"edge_index", "adj_t", "num_nodes"}
_BATCH_STRUCTURE = _STRUCTURE | {"batch", "ptr"}


class _Choice(NamedTuple):
    """The attributes to take. None stands for all that a `HeteroData` keeps at that level."""

    ndata: Names
    edata: Names
    gdata: Names
    weight: str | None
    ragged: Sequence[str]


class _Parts(NamedTuple):
    """One `Data` or `HeteroData`. All but `gdata` are dicts by node type or relation."""

    num_nodes: dict[Any, int]
    edges: dict[Any, Tensor]
    weight: dict[Any, Tensor | None]
    ndata: dict[Any, dict[str, Tensor]]
    edata: dict[Any, dict[str, Tensor]]
    gdata: dict[str, Tensor]


def from_pyg(
    data: "Data | HeteroData | Iterable[Data | HeteroData]",
    ndata: Names = None,
    edata: Names = None,
    gdata: Names = None,
    weight: str | None = None,
    ragged: Sequence[str] = (),
) -> Any:
    """A `Data` as a `Graph` and a `HeteroData` as a `HeteroGraph`; a `Batch`, data set or list of them as one batch.

    Args:
        data: its edges keep their order, so edge ids index PyG's arrays.
        ndata, edata, gdata: the names of the attributes with a row per node, a row per edge, and of the
            whole graph. A `Data` does not record which is which, so name those that you need; a `HeteroData`
            gives all by default. PyG's leading dimension of 1 is taken off graph data.
        weight: the attribute that holds the edge weights. The values of an `adj_t` are weights by default.
        ragged: the names of graph data whose shapes differ from graph to graph, as in `batch`.
    """
    from torch_geometric.data import Batch as PygBatch
    from torch_geometric.data import Data, HeteroData

    for argument, names in (("ndata", ndata), ("edata", edata), ("gdata", gdata), ("ragged", ragged)):
        as_names(() if names is None else names, argument)
    choice = _Choice(ndata, edata, gdata, weight, ragged)
    if isinstance(data, PygBatch):
        parts = _read(data, "data", choice, is_batch=True)
        if PLAIN in parts.edges:
            return _pack(parts, data.ptr)
        return pack_typed(_as_graph(parts, "data"), {kind: data[kind].ptr for kind in parts.num_nodes}, "data")
    if isinstance(data, (Data, HeteroData)):
        return _as_graph(_read(data, "data", choice), "data")
    if not (isinstance(data, Iterable) or hasattr(data, "__len__")) or isinstance(data, (Tensor, Mapping, str)):
        raise TypeError(f"data must be PyG's Data or HeteroData, or a data set of them, not a {type(data).__name__}")
    items = list(data) if isinstance(data, Iterable) else [data[i] for i in range(len(data))]
    if any(isinstance(item, PygBatch) for item in items):  # each adds its graphs, as in `batch`
        return batch([from_pyg(item, *choice) for item in items], ragged=ragged)
    graphs = [_read(item, f"data[{i}]", choice) for i, item in enumerate(items)]
    if graphs and not ragged and all(PLAIN in parts.edges for parts in graphs):
        return _pack_all(graphs)
    return batch([_as_graph(parts, f"data[{i}]") for i, parts in enumerate(graphs)], ragged=ragged)


def _read(data: Any, name: str, choice: _Choice, is_batch: bool = False) -> _Parts:
    node_stores, edge_stores = stores_of(data, name)
    whole = data.stores[0]  # holds the attributes of the graph itself
    skipped = (_BATCH_STRUCTURE if is_batch else _STRUCTURE) | {choice.weight}
    if PLAIN in edge_stores:
        if choice[:3] == (None, None, None) and (unplaced := [key for key in whole if key not in skipped]):
            raise ValueError(
                f"{name} has the attributes {unplaced}, but does not record whether each belongs to nodes, edges or "
                "the graph; list those that you need in ndata=, edata= and gdata=, or pass ndata=[] for none"
            )
        choice = _Choice(choice.ndata or (), choice.edata or (), choice.gdata or (), *choice[3:])

    def take(stores: dict[Any, Any], keys: Names, argument: str) -> dict[Any, dict[str, Any]]:
        for key in keys or ():
            if not any(key in store for store in stores.values()):
                present = sorted({key for store in stores.values() for key in store} - _STRUCTURE)
                raise ValueError(f"{argument} names {key!r}, which {name} lacks; it has {present}")
        return {
            owner: {
                key: _as_data(store[key], f"{label(name, owner)}.{key}")
                for key in (store if keys is None else keys)
                if key in store and not (keys is None and key in skipped)
            }
            for owner, store in stores.items()
        }

    edges, weights = {}, {}
    for relation, store in edge_stores.items():
        edges[relation], weights[relation] = read_edges(store, label(name, relation))
    if choice.weight is not None:
        named = take(edge_stores, [choice.weight], "weight")
        weights.update({relation: found[choice.weight] for relation, found in named.items() if found})
    gdata = take({None: whole}, choice.gdata, "gdata")[None]
    return _Parts(
        count_nodes(node_stores, edge_stores, name),
        edges,
        weights,
        take(node_stores, choice.ndata, "ndata"),
        take(edge_stores, choice.edata, "edata"),
        {key: x if is_batch or key in choice.ragged else _without_leading_one(x) for key, x in gdata.items()},
    )


def _as_data(value: ArrayLike, name: str) -> Column | str:
    if isinstance(value, list) and value and isinstance(value[0], Tensor):
        return Ragged(value, name)
    return value if isinstance(value, str) else as_column(value, name)


def _without_leading_one(value: Any) -> Any:
    return value[0] if (is_dense(value) or isinstance(value, Rows)) and value.shape[:1] == (1,) else value


def _as_graph(parts: _Parts, name: str) -> Any:
    try:
        if PLAIN not in parts.edges:
            weights = {relation: weight for relation, weight in parts.weight.items() if weight is not None}
            return HeteroGraph.from_edges(parts.edges, parts.num_nodes, weights, parts.ndata, parts.edata, parts.gdata)
        src, dst = parts.edges[PLAIN]
        data = parts.ndata[None], parts.edata[PLAIN], parts.gdata
        return Graph.from_edges(src, dst, parts.num_nodes[None], parts.weight[PLAIN], *data)
    except (IndexError, TypeError, ValueError) as error:
        raise type(error)(f"in {name}, {error}") from None


def _pack_all(graphs: list[_Parts]) -> Batch:
    """Sorts the edges of all graphs at once, which is several times faster than making a `Graph` of each."""
    edge_lists = [parts.edges[PLAIN] for parts in graphs]
    edges = torch.cat(edge_lists, 1).long()
    node_ptr = pointers_of([parts.num_nodes[None] for parts in graphs], edges.device)
    edge_ptr = pointers_of([pairs.shape[1] for pairs in edge_lists], edges.device)
    owner = row_of_entries(edge_ptr, edges.shape[1])
    stray = ((edges < 0) | (edges >= node_ptr.diff()[owner])).any(0)
    for i in [*owner[stray][:1].tolist(), *(i for i, parts in enumerate(graphs) if not _has_its_rows(parts))]:
        _as_graph(graphs[i], f"data[{i}]")  # raises, with the details
    src, dst = edges + node_ptr[owner]
    return pack_edges(
        src,
        dst,
        node_ptr,
        join_weights([parts.weight[PLAIN] for parts in graphs], edge_ptr),
        join_fields([parts.ndata[None] for parts in graphs], "ndata"),
        join_fields([parts.edata[PLAIN] for parts in graphs], "edata"),
        join_fields([parts.gdata for parts in graphs], "gdata", stack=True),
    )


def _has_its_rows(parts: _Parts) -> bool:
    nodes, edges, weight = (parts.num_nodes[None],), parts.edges[PLAIN].shape[1:], parts.weight[PLAIN]
    return (
        all(x.shape[:1] == nodes for x in parts.ndata[None].values())
        and all(x.shape[:1] == edges for x in parts.edata[PLAIN].values())
        and (weight is None or weight.shape == edges)
    )


def _pack(parts: _Parts, node_ptr: Tensor) -> Batch:
    """A batch that PyG has joined already."""
    edges, weight = parts.edges[PLAIN], parts.weight[PLAIN]
    check_pointers(node_ptr, parts.num_nodes[None], "data")
    graph_of_edges(edges, node_ptr, node_ptr, "data")
    if weight is not None:
        as_edge_values(weight, "weight", edges.shape[1], edges.device)
    return pack_edges(edges[0], edges[1], node_ptr, weight, parts.ndata[None], parts.edata[PLAIN], parts.gdata)
