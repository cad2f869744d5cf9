"""Takes a graph's edges out as a list, and puts a changed list back."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from gnnpipe.batching import batch
from gnnpipe.batching.graphs import Batch, pack_edges
from gnnpipe.columns import Column, Ragged, Rows, Strings, as_column, is_dense, join_rows, take_rows
from gnnpipe.fields import as_mapping
from gnnpipe.graph import Graph
from gnnpipe.hetero import Bipartite, HeteroBatch, HeteroGraph
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.sparse import make_csr
from gnnpipe.tensors.inputs import concatenate
from gnnpipe.topology import Topology

AnyGraph = TypeVar("AnyGraph", bound=Graph | HeteroGraph)
Edges = Graph | Bipartite
Value = TypeVar("Value")


class EdgeList(NamedTuple):
    src: Tensor  # [num_edges] int64
    dst: Tensor  # [num_edges] int64
    weight: Tensor | None  # [num_edges]
    edata: dict[str, Any]


def taken(edges: Edges, src: Tensor, dst: Tensor, edge_ids: Tensor) -> EdgeList:
    """The edges `src -> dst`, with the weights and data of `edge_ids`."""
    return EdgeList(src, dst, *_data_of(edges, edge_ids))


def _data_of(edges: Edges, edge_ids: Tensor) -> tuple[Tensor | None, dict[str, Any]]:
    weight = None if edges.edge_weight is None else edges.edge_weight.index_select(0, edge_ids)
    return weight, {key: take_rows(data, edge_ids) for key, data in edges.edata.items()}


def parts_of(graph: Graph | HeteroGraph) -> list[Edges]:
    if not isinstance(graph, (Graph, HeteroGraph)):
        raise TypeError(f"graph must be a Graph, not a {type(graph).__name__}; wrap a sparse tensor in Graph(adj)")
    return [graph] if isinstance(graph, Graph) else list(graph.relations.values())


def map_edges(graph: AnyGraph, change: Callable[[Edges, Any], EdgeList | None]) -> AnyGraph:
    """`graph` with `change(edges, relation)` in place of its edges. None leaves a relation as it is."""
    if isinstance(graph, HeteroBatch):
        return cast(AnyGraph, each_graph(graph, lambda member: map_edges(member, change)))
    if isinstance(graph, HeteroGraph):
        relations = {}
        for key, old in graph.relations.items():
            if (new := change(old, key)) is None:
                relations[key] = Bipartite(old.topology, old.edge_weight, old.edata)
            else:
                relations[key] = Bipartite(Topology.from_edges(*new[:2], old.num_src, old.num_dst), *new[2:])
        return cast(AnyGraph, _with_relations(graph, relations))
    plain = cast(Graph, graph)
    src, dst, weight, edata = cast(EdgeList, change(plain, None))
    if isinstance(plain, Batch):
        return cast(AnyGraph, pack_edges(src, dst, plain.node_ptr, weight, plain.ndata, edata, plain.gdata))
    topology = Topology.from_edges(src, dst, plain.num_nodes, plain.num_nodes)
    return cast(AnyGraph, Graph.from_topology(topology, weight, plain.ndata, edata, plain.gdata))


def keep_edges(graph: Graph | HeteroGraph, masks: Mapping[Any, Tensor]) -> Graph | HeteroGraph:
    """A single graph with the edges that `masks` has, by relation. The rows stay sorted, so nothing is sorted anew."""

    def rest(edges: Edges, mask: Tensor | None) -> tuple[Topology, Tensor | None, Any]:
        old = edges.topology
        if mask is None or (kept := mask.nonzero().view(-1)).shape[0] == old.num_edges:
            return old, edges.edge_weight, edges.edata
        stays = old.by_position(mask)
        places, dtype = stays.nonzero().view(-1), old.indptr.dtype
        ids = old.edge_ids
        if ids is not None:
            ids = mask.cumsum(0, dtype=ids.dtype).sub_(1).index_select(0, ids.index_select(0, places))
        indptr = pointers(stays).index_select(0, old.indptr).to(dtype)
        return Topology(indptr, old.indices.index_select(0, places), ids, old.num_src), *_data_of(edges, kept)

    if isinstance(graph, Graph):
        topology, weight, edata = rest(graph, masks[None])
        return Graph.from_topology(topology, weight, graph.ndata, edata, graph.gdata)
    return _with_relations(graph, {key: Bipartite(*rest(own, masks.get(key))) for key, own in graph.relations.items()})


def _with_relations(graph: HeteroGraph, relations: dict[Any, Bipartite]) -> HeteroGraph:
    return HeteroGraph.from_relations(relations, graph.num_nodes, graph.ndata, None, graph.gdata, graph.reverse_of)


def each_graph(graphs: HeteroBatch, change: Callable[[HeteroGraph], HeteroGraph]) -> HeteroBatch:
    return batch([change(member) for member in graphs.unbatch()])


def by_key(
    given: Mapping[str, Value] | None, name: str, fields: Iterable[Mapping[str, Any]], default: Value
) -> dict[str, Value]:
    """What the user gave for each key of the graph's data, or else the default."""
    given, keys = as_mapping(given, name), dict.fromkeys(key for data in fields for key in data)
    if unknown := given.keys() - keys:
        raise ValueError(f"{name} names {sorted(unknown)}, but the graph's {name} are {list(keys)}")
    return {key: given.get(key, default) for key in keys}


def padded(
    edges: Edges, count: int, weight: object, fills: Mapping[str, object]
) -> tuple[Tensor | None, dict[str, Any]]:
    """The weights and edge data, and then `count` rows of `weight` and of `fills`."""
    stays_unweighted = edges.edge_weight is None and isinstance(weight, (int, float)) and weight == 1
    edata = {key: extended(data, fills[key], count, f"edata[{key!r}]") for key, data in edges.edata.items()}
    return None if stays_unweighted else extended(edges.weight, weight, count, "weight"), edata


def extended(data: Any, fill: object, count: int, name: str) -> Any:
    """A column, and then `count` rows of `fill`. None stands for zeros, or for an empty row."""
    if not is_dense(data):
        copies = torch.zeros(count, dtype=torch.int64, device=data.device)
        return join_rows([data, take_rows(_one_row(data, fill, name), copies)])
    if fill is None:
        return concatenate([data, data.new_zeros(count, *data.shape[1:])])
    # Through NumPy, Python's floats keep their double precision.
    given = fill if isinstance(fill, Tensor) else as_column(np.asarray(fill), name)
    if not isinstance(given, Tensor):
        raise TypeError(f"{name} is {fill!r}, but the graph's holds numbers")
    row = given.to(data.device, data.dtype)
    if not (data.is_floating_point() or data.is_complex() or row.to(given).equal(given)):
        raise ValueError(f"{name} is {fill}, which the graph's {data.dtype} cannot hold; convert the graph's first")
    try:
        row = row.expand(data.shape[1:])
    except RuntimeError:
        raise ValueError(
            f"{name} has shape {list(row.shape)}, but must be a number or one row of shape {list(data.shape[1:])}"
        ) from None
    return concatenate([data, row.expand(count, *row.shape)])


def _one_row(like: Column, fill: object, name: str) -> Column:
    if isinstance(like, Strings) and isinstance(fill, str | None):
        return Strings([fill or ""]).to(like.device)
    if fill is not None:
        raise ValueError(
            f"{name} is {fill!r}, but must be a string for strings, and left out for sparse or ragged data"
        )
    ptr = torch.zeros(2, dtype=torch.int64, device=like.device)
    if isinstance(like, Rows):
        shape = like.shapes.new_zeros(1, like.shapes.shape[1])
        return Ragged.from_parts(ptr, like.values[:0], shape)
    return make_csr(Topology(ptr, ptr[:0], None, like.shape[1]), ptr.new_empty(0, dtype=like.dtype))


def comparable(column: Column) -> Tensor:
    """A dense tensor whose rows are equal where those of `column` are."""
    if isinstance(column, Rows):
        ptr, parts, shapes = column.ptr.tolist(), [column.values], column.shapes.tolist()
    elif is_dense(column):
        return column.detach()
    else:
        ptr, parts, shapes = column.crow_indices().tolist(), [column.col_indices(), column.values()], [[]] * len(column)
    raw = [(part.detach().contiguous().view(torch.uint8).numpy(force=True).tobytes(), part.itemsize) for part in parts]
    numbers: dict[tuple[Any, ...], int] = {}
    rows = zip(ptr, ptr[1:], shapes, strict=False)
    keys = ((*shape, *(data[first * size : last * size] for data, size in raw)) for first, last, shape in rows)
    return torch.tensor(
        [numbers.setdefault(key, len(numbers)) for key in keys], dtype=torch.int64, device=column.device
    )
