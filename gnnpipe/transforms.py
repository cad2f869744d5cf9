"""Prepares a graph. Each transform returns a new graph that shares the node and graph data; a `Batch` stays one."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch, pack_edges
from gnnpipe.fields import as_mapping
from gnnpipe.graph import Graph
from gnnpipe.tensors.inputs import ArrayLike, as_integers, as_tensor
from gnnpipe.topology import Topology

__all__ = ["add_reverse_edges", "add_self_loops", "merge_parallel_edges", "relabel"]

AnyGraph = TypeVar("AnyGraph", bound=Graph)

_REDUCTIONS = ("first", "sum", "mean", "min", "max")


def add_reverse_edges(graph: AnyGraph, only_missing: bool = True) -> AnyGraph:
    """Appends `v -> u` for each edge `u -> v` that has no reverse, with that edge's weight and data.

    Edges pair off in order, so three `u -> v` and one `v -> u` get two more, and a second call adds none.
    Without `only_missing` every edge is mirrored. A self loop is its own reverse either way.

    >>> add_reverse_edges(Graph.from_edges([0, 1, 1, 2], [1, 0, 2, 2])).edge_index.tolist()
    [[0, 1, 1, 2, 2], [1, 0, 2, 2, 1]]
    """
    src, dst = _edges(graph)
    mirrored = src != dst
    if only_missing:
        topology = graph.topology
        first, group = _parallel_groups(topology)
        rank = topology.by_id(torch.arange(len(group), device=graph.device) - first[group])
        mirrored = rank >= topology.count_edges(dst, src)
    copies = mirrored.nonzero().view(-1)
    origin = torch.cat([torch.arange(graph.num_edges, device=graph.device), copies])
    return _with_edges(
        graph,
        torch.cat([src, dst[copies]]),
        torch.cat([dst, src[copies]]),
        None if graph.edge_weight is None else graph.edge_weight[origin],
        {key: data.index_select(0, origin) for key, data in graph.edata.items()},
    )


def add_self_loops(graph: AnyGraph, weight: float = 1, edata: Mapping[str, ArrayLike] | None = None) -> AnyGraph:
    """Appends a loop to each node that has none. `edata` maps keys to the new edges' row, which is otherwise zeros.

    >>> add_self_loops(Graph.from_edges([0, 1], [1, 1])).edge_index.tolist()
    [[0, 1, 0], [1, 1, 0]]
    """
    src, dst = _edges(graph)
    fills = _by_key(graph, edata, 0)
    lacks_loop = torch.ones(graph.num_nodes, dtype=torch.bool, device=graph.device)
    nodes = lacks_loop.index_fill_(0, src[src == dst], False).nonzero().view(-1)
    stays_unweighted = graph.edge_weight is None and isinstance(weight, (int, float)) and weight == 1
    return _with_edges(
        graph,
        torch.cat([src, nodes]),
        torch.cat([dst, nodes]),
        None if stays_unweighted else _extended(graph.weight, weight, len(nodes), "weight"),
        {key: _extended(data, fills[key], len(nodes), f"edata[{key!r}]") for key, data in graph.edata.items()},
    )


def _extended(data: Tensor, fill: ArrayLike, count: int, name: str) -> Tensor:
    # Through NumPy, Python's floats keep their double precision.
    given = as_tensor(fill if isinstance(fill, Tensor) else np.asarray(fill), name).to(data.device)
    row = given.to(data.dtype)
    if not (data.is_floating_point() or data.is_complex() or row.to(given.dtype).equal(given)):
        raise ValueError(f"{name} is {fill}, which the graph's {data.dtype} cannot hold; convert the graph's first")
    try:
        row = row.expand(data.shape[1:])
    except RuntimeError:
        raise ValueError(
            f"{name} has shape {list(row.shape)}, but must be a number or one row of shape {list(data.shape[1:])}"
        ) from None
    return torch.cat([data, row.expand(count, *row.shape)])


def merge_parallel_edges(graph: AnyGraph, weight: str = "sum", edata: Mapping[str, str] | None = None) -> AnyGraph:
    """Keeps the first of the edges that share a source and a destination.

    `weight`, and `edata` by key, say how their values combine: "first", "sum", "mean", "min" or "max".
    Edge data default to "first". An unweighted graph stays unweighted.

    >>> g = merge_parallel_edges(Graph.from_edges([1, 0, 1], [0, 1, 0], weight=[1.0, 2.0, 4.0]))
    >>> g.edge_index.tolist(), g.weight.tolist()
    ([[1, 0], [0, 1]], [5.0, 2.0])
    """
    src, dst = _edges(graph)
    reductions = _by_key(graph, edata, "first")
    for name, reduce in {"weight": weight, **{f"edata[{key!r}]": how for key, how in reductions.items()}}.items():
        if reduce not in _REDUCTIONS:
            raise ValueError(f"{name} must be one of {_REDUCTIONS}, not {reduce!r}")
    first, group = _parallel_groups(graph.topology)
    kept, order = graph.topology.ids_at(first).sort()
    new_id = graph.topology.by_id(order.argsort()[group])  # [num_edges] the edge that each one merges into
    return _with_edges(
        graph,
        src[kept],
        dst[kept],
        None if graph.edge_weight is None else _merged(graph.edge_weight, kept, new_id, weight),
        {key: _merged(data, kept, new_id, reductions[key]) for key, data in graph.edata.items()},
    )


def _merged(data: Tensor, kept: Tensor, new_id: Tensor, reduce: str) -> Tensor:
    if reduce == "first":
        return data.index_select(0, kept)
    is_whole = not (data.is_floating_point() or data.is_complex())
    if is_whole and reduce in ("sum", "mean"):  # as torch.sum does, widen what would wrap or round
        data = data.long() if reduce == "sum" else data.double()
    index = new_id.view(-1, *[1] * (data.dim() - 1)).expand_as(data)
    if reduce in ("sum", "mean"):
        return data.new_zeros(len(kept), *data.shape[1:]).scatter_reduce(0, index, data, reduce, include_self=False)
    # Starting from the first copy, and reducing the others alone, counts each once in the gradient.
    is_later = torch.ones_like(new_id, dtype=torch.bool).index_fill_(0, kept, False)
    return data[kept].scatter_reduce(0, index[is_later], data[is_later], f"a{reduce}")


def relabel(*columns: ArrayLike) -> tuple[Any, ...]:
    """Numbers arbitrary ids, integers or strings, from 0 in sorted order.

    Returns an int64 tensor per column, and then the old ids: a tensor if the columns are tensors, else an array.

    >>> src, dst, names = relabel(["bo", "al"], ["cy", "bo"])
    >>> src.tolist(), dst.tolist(), names.tolist()
    ([1, 0], [2, 1], ['al', 'bo', 'cy'])
    """
    if not columns:
        raise ValueError("relabel needs at least one column of ids, as in relabel(src, dst)")
    arrays = [_id_array(column, f"columns[{i}]") for i, column in enumerate(columns)]
    filled = [array for array in arrays if len(array)] or arrays[:1]
    if len({array.dtype for array in filled}) > 1:
        common = np.result_type(*filled) if len({array.dtype.kind for array in filled}) == 1 else object
        filled = [array.astype(common) for array in filled]  # NumPy would join kinds as floats or as text
    old, new = _numbered(np.concatenate(filled))
    device = next((column.device for column in columns if isinstance(column, Tensor)), None)
    parts = torch.as_tensor(new, dtype=torch.int64, device=device).split([len(array) for array in arrays])
    numbered = [part.clone() for part in parts]
    if all(isinstance(column, Tensor) for column in columns):
        return (*numbered, torch.as_tensor(old, device=device))
    return (*numbered, old)


def _id_array(column: ArrayLike, name: str) -> np.ndarray[Any, Any]:
    if isinstance(column, Tensor):
        array = as_integers(column, name).numpy(force=True)
    else:
        # A list goes in as objects, or NumPy would turn [1, "1"] into two equal strings.
        array = np.asarray(column) if hasattr(column, "__array__") else np.array(column, dtype=object)
    if array.ndim != 1:
        raise ValueError(f"{name} must be a one-dimensional list of ids, but has shape {list(array.shape)}")
    if len(array) and array.dtype.kind not in "iuUSTO":
        raise TypeError(f"{name} must hold integers or strings, not {array.dtype}; drop missing ids and convert it")
    return array


def _numbered(ids: np.ndarray[Any, Any]) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """The sorted distinct ids, and each id's place among them."""
    if ids.dtype != object:
        return np.unique(ids, return_inverse=True)
    kinds = set(map(type, ids))
    if bool in kinds or not any(all(issubclass(kind, base) for kind in kinds) for base in (Integral, str, bytes)):
        examples = list({type(item): item for item in ids}.values())
        raise TypeError(f"ids must be all integers or all strings, but include {examples}; drop or convert the others")
    old = sorted(set(ids))  # hashing first leaves far fewer objects to compare
    place = {item: i for i, item in enumerate(old)}
    return np.array(old, dtype=object), np.fromiter(map(place.__getitem__, ids), np.int64, len(ids))


def _edges(graph: Graph) -> tuple[Tensor, Tensor]:
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be a Graph, not a {type(graph).__name__}; wrap a sparse tensor in Graph(adj)")
    src, dst = graph.topology.edge_index()
    return src, dst


def _by_key(graph: Graph, given: Mapping[str, Any] | None, default: Any) -> dict[str, Any]:
    given = as_mapping(given, "edata")
    if unknown := given.keys() - graph.edata.keys():
        raise ValueError(f"edata names {sorted(unknown)}, but the graph's edge data are {list(graph.edata)}")
    return {key: given.get(key, default) for key in graph.edata}


def _parallel_groups(topology: Topology) -> tuple[Tensor, Tensor]:
    """The first position of each run of parallel edges, and each position's run. Within a run, ids ascend."""
    rows, indices = topology.rows(), topology.indices
    starts = torch.ones_like(rows, dtype=torch.bool)
    starts[1:] = (rows[1:] != rows[:-1]) | (indices[1:] != indices[:-1])
    return starts.nonzero().view(-1), starts.cumsum(0) - 1


def _with_edges(graph: AnyGraph, src: Tensor, dst: Tensor, weight: Tensor | None, edata: dict[str, Tensor]) -> AnyGraph:
    if isinstance(graph, Batch):
        return cast(AnyGraph, pack_edges(src, dst, graph.node_ptr, weight, graph.ndata, edata, graph.gdata))
    topology = Topology.from_edges(src, dst, graph.num_nodes, graph.num_nodes)
    return cast(AnyGraph, Graph.from_topology(topology, weight, graph.ndata, edata, graph.gdata))
