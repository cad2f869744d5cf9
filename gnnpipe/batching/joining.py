"""Joins the structure and the data of many graphs, with a fixed number of tensor operations."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, chain, repeat
from operator import attrgetter, countOf
from types import NoneType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.columns import Ragged, Rows, Strings, is_dense, join_rows
from gnnpipe.fields import Fields
from gnnpipe.graph import Graph
from gnnpipe.hetero.graph import Bipartite, HeteroGraph
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.packing import degrees_of, first_broken_part, join_degrees
from gnnpipe.kernels.rows.ragged import concatenate_ranges, pointers, ramps, row_slices
from gnnpipe.pack import Pack, Parts
from gnnpipe.tensors.inputs import concatenate
from gnnpipe.tensors.mapping import Array
from gnnpipe.topology import Topology

# Graphs with at most this many nodes and edges, on average, keep a copy of their structure that is quick to join.
_SMALL = 2048
_Bytes = tuple[bytes, bytes, bytes]
# Mapped over many graphs, these cost less than a comprehension.
_DTYPE, _ROWS, _NUM_EDGES, _WEIGHT, _NDATA, _EDATA, _GDATA, _MEMO = map(
    attrgetter, ("dtype", "rows", "num_edges", "edge_weight", "ndata", "edata", "gdata", "_memo")
)


def join_graphs(
    graphs: Sequence[Graph | HeteroGraph],
    ndata: Mapping[Any, Sequence[Fields]],  # by type, each graph's
    relations: Mapping[Any, Sequence[Graph | Bipartite]],  # the same by relation
    ragged: Collection[str],
    has_packs: bool,
    trusted: bool = True,
) -> tuple[Parts, Tensor]:
    """The parts and sizes of the pack. The one type of plain graphs is None. Unless `trusted`, edges are checked."""
    device, number = graphs[0].device, {key: t for t, key in enumerate(ndata)}
    topologies = [[edges.topology for edges in each] for each in relations.values()]
    counts = [map(_ROWS, each) for each in ndata.values()] + [map(_NUM_EDGES, each) for each in topologies]
    table, starts, totals = _table(counts, len(graphs))
    sizes = torch.from_numpy(table).to(device)
    joined, weights, edata = [], [], []
    for k, ((key, each), parts) in enumerate(zip(relations.items(), topologies, strict=True), len(ndata)):
        src, dst = number[key[0]], number[key[2]]
        is_small = trusted and sizes.is_cpu and totals[dst] + totals[k] <= _SMALL * len(graphs)
        if is_small and (kept := _bytes_of(parts)):
            joined.append(Topology(*_from_bytes(kept, totals[dst], starts[src], starts[k], table[k]), totals[src]))
        else:
            if not trusted:
                _check_entries(parts, sizes)
            whole = Topology(*compiled(join_degrees)(*_concatenated(parts), sizes[src], sizes[k]), totals[src])
            joined.append(whole if trusted else whole.validated("graphs").moved(Tensor.long))
        weights.append(_weights_of(each, sizes, k))
        name = "edata" if key[1] is None else f"relations[{key}].edata"
        edata.append(join_fields([*map(_EDATA, each)], name))
    nodes = [join_fields(each, "ndata" if key is None else f"ndata[{key!r}]") for key, each in ndata.items()]
    if has_packs:
        sizes = torch.cat(
            [_own_sizes(graph, sizes[:, i : i + 1], [*ndata, *relations]) for i, graph in enumerate(graphs)], 1
        )
    gdata = _join_gdata(graphs, ragged, has_packs)
    return Parts(nodes, joined, weights, edata, gdata, totals[: len(nodes)]), sizes


def join_plain(graphs: list[Graph], ragged: Collection[str], has_packs: bool, trusted: bool) -> tuple[Parts, Tensor]:
    return join_graphs(graphs, {None: [*map(_NDATA, graphs)]}, {(None, None, None): graphs}, ragged, has_packs, trusted)


def join_noted(graphs: list[Graph]) -> tuple[Parts, Tensor]:
    """`join_plain`, for graphs that come again. A third of its time is the cache misses on the way to their columns.

    So each small graph notes its keys, sizes, bytes and columns in one list, which its data empty when they change.
    """
    memos = [*map(_MEMO, graphs)]
    if all(memos) and (found := _from_memos(graphs, memos)) is not None:
        return found
    parts, sizes = join_plain(graphs, (), False, True)
    if all(is_dense(column) for data in (*parts.ndata, *parts.edata, parts.gdata) for column in data.values()):
        for graph, memo in zip(graphs, memos, strict=True):
            if not memo and (topology := graph.topology).as_bytes is not None:
                ndata, edata, gdata = graph.ndata, graph.edata, graph.gdata
                for data in (ndata, edata, gdata):
                    data.watch(memo)
                keys = _shared((tuple(ndata), tuple(edata), tuple(gdata)))
                columns = *ndata.values(), *edata.values(), *gdata.values()
                memo[:] = keys, topology.num_dst, topology.num_edges, topology.as_bytes, *columns
    return parts, sizes


@lru_cache(64)
def _shared(keys: object) -> object:
    """Equal keys as one object, which is quick to compare."""
    return keys


def _from_memos(graphs: list[Graph], memos: list[list[Any]]) -> tuple[Parts, Tensor] | None:
    """None unless all are alike."""
    keys, num_nodes, num_edges, kept, *columns = zip(*memos, strict=False)
    if keys.count(keys[0]) < len(keys):
        return None
    values = iter(columns)
    data: list[Any] = [{key: _join_dense(next(values), k == 2) for key in own} for k, own in enumerate(keys[0])]
    if any(column is None for each in data for column in each.values()):
        return None
    table, starts, (total, _) = _table([num_nodes, num_edges], len(graphs))
    topology, sizes = (
        Topology(*_from_bytes(kept, total, starts[0], starts[1], table[1]), total),
        torch.from_numpy(table),
    )
    return Parts(data[:1], [topology], [_weights_of(graphs, sizes, 1)], data[1:2], data[2], [total]), sizes


def _table(counts: Sequence[Iterable[int]], num_graphs: int) -> tuple[Array, Array, list[int]]:
    """The counts as [len(counts), num_graphs], where each starts, and their totals."""
    table = np.fromiter(chain(*counts), np.int64, len(counts) * num_graphs).reshape(len(counts), -1)
    ends = table.cumsum(1)
    return table, ends - table, ends[:, -1].tolist()


def _weights_of(relations: Sequence[Graph | Bipartite], sizes: Tensor, k: int) -> Tensor | None:
    given = [*map(_WEIGHT, relations)]
    return None if {*map(type, given)} == {NoneType} else join_weights(given, pointers(sizes[k]))


def _own_sizes(graph: Graph | HeteroGraph, total: Tensor, keys: list[Any]) -> Tensor:
    """[len(keys), the number of graphs that it adds]."""
    if not isinstance(graph, Pack):
        return total
    graph._settle()
    if not isinstance(graph, HeteroGraph):
        return graph._sizes
    rows = dict(zip([*graph._num_nodes, *graph._relations], graph._sizes, strict=True))
    return torch.stack([rows.get(key, graph._sizes.new_zeros(len(graph))) for key in keys])


def pointers_of(counts: Sequence[int], device: torch.device) -> Tensor:
    """[len(counts) + 1] int64."""
    return torch.from_numpy(np.fromiter(accumulate(counts, initial=0), np.int64, len(counts) + 1)).to(device)


def _check_entries(parts: Sequence[Topology], sizes: Tensor) -> None:
    """Of square parts."""
    indptrs = _join_indptrs(parts)
    indices, (node_ptr, edge_ptr) = torch.cat([part.indices for part in parts]), map(pointers, sizes)
    if (broken := compiled(first_broken_part)(indptrs, indices, node_ptr, node_ptr, edge_ptr)) >= 0:
        parts[broken].validated(f"graphs[{broken}]")  # raises, with the details


def _concatenated(parts: Sequence[Topology]) -> tuple[Tensor, Tensor, Tensor | None]:
    """The parts' row lengths, columns and edge ids, end to end."""
    indptrs = _join_indptrs(parts)
    num_dst = torch.from_numpy(np.array([part.num_dst for part in parts])).to(indptrs.device)
    degrees, indices = compiled(degrees_of)(indptrs, num_dst), torch.cat([part.indices for part in parts])
    given = [part.edge_ids for part in parts if part.edge_ids is not None]
    if len(given) in (0, len(parts)):
        return degrees, indices, torch.cat(given) if given else None
    joined, edge_ptr = torch.cat(given), pointers_of([part.num_edges for part in parts], indices.device)
    in_order = ramps(joined.new_zeros(len(parts)), 1, edge_ptr, indices.shape[0])
    return degrees, indices, in_order.index_copy_(0, _edges_of_given([p.edge_ids for p in parts], edge_ptr), joined)


def _from_bytes(
    kept: Sequence[_Bytes], num_dst: int, first_src: Array, first_edge: Array, num_edges: Array
) -> tuple[Tensor, Tensor, Tensor | None]:
    """`join_degrees` for small parts on the CPU, where the cost is per piece and per call.

    Python joins a piece of bytes ten times as fast as torch joins a tensor, and NumPy's calls cost a third of torch's.
    """
    rows, columns, ids = zip(*kept, strict=True)
    has_ids = any(ids)
    if has_ids and not all(ids):
        counting = np.arange(num_edges.max(), dtype=np.uint16).tobytes()
        ids = tuple([own or counting[: len(indices)] for indices, own in zip(columns, ids, strict=True)])
    joined = np.frombuffer(b"".join((bytes(2), *rows, *columns, *ids)), np.uint16)
    indices, per_edge = first_src.repeat(num_edges), joined[num_dst + 1 :]
    indices += per_edge[: len(indices)]
    edge_ids = None
    if has_ids:
        shifts = first_edge.repeat(num_edges)
        edge_ids = torch.from_numpy(np.add(shifts, per_edge[len(indices) :], shifts))
    return torch.from_numpy(joined[: num_dst + 1].cumsum(dtype=np.int64)), torch.from_numpy(indices), edge_ids


def _bytes_of(parts: Sequence[Topology]) -> list[_Bytes] | None:
    """What each part keeps from now on; None if the numbers of one do not fit 16 bits."""
    kept: list[Any] = [part.as_bytes for part in parts]
    if all(kept):
        return kept
    if any(max(part.num_src, part.num_edges) >= 2**16 for part in parts):
        return None
    arrays = _concatenated(parts)
    rows, columns, ids = (b"" if each is None else each.numpy().astype(np.uint16).tobytes() for each in arrays)
    kept, row, edge = [], 0, 0
    for part in parts:
        row_end, edge_end = row + 2 * part.num_dst, edge + 2 * part.num_edges
        part.as_bytes = rows[row:row_end], columns[edge:edge_end], b"" if part.edge_ids is None else ids[edge:edge_end]
        kept.append(part.as_bytes)
        row, edge = row_end, edge_end
    return kept


def join_weights(weights: Sequence[Tensor | None], edge_ptr: Tensor) -> Tensor | None:
    """The weights end to end, with ones for the graphs that have none; None if none has any."""
    given = [weight for weight in weights if weight is not None]
    if not given:
        return None
    if len({weight.dtype for weight in given}) > 1:
        _check_alike(weights, "weight", _dtype)
    joined = concatenate(given)
    if len(given) == len(weights):
        return joined
    return joined.new_ones(int(edge_ptr[-1])).scatter(0, _edges_of_given(weights, edge_ptr), joined)


def _edges_of_given(per_graph: Sequence[Tensor | None], edge_ptr: Tensor) -> Tensor:
    graphs = torch.tensor([i for i, tensor in enumerate(per_graph) if tensor is not None], device=edge_ptr.device)
    return concatenate_ranges(*row_slices(edge_ptr, graphs))[1]


def _join_gdata(graphs: Sequence[Graph | HeteroGraph], ragged: Collection[str], has_packs: bool) -> dict[str, Tensor]:
    if isinstance(ragged, str):
        raise TypeError(f"ragged must be a list of names, such as [{ragged!r}]")
    gdata = [*map(_GDATA, graphs)]
    for key in ragged:
        if key not in gdata[0]:
            raise ValueError(f"ragged names {key!r}, but graphs[0].gdata has the keys {sorted(gdata[0])}")
    if not has_packs:
        return join_fields(gdata, "gdata", True, ragged)
    ragged = {*ragged, *(key for data in gdata for key, column in data.items() if isinstance(column, Ragged))}
    rows = [
        {key: Ragged(column) if key in ragged and is_dense(column) else column for key, column in graph.gdata.items()}
        if isinstance(graph, Pack)
        else join_fields([graph.gdata], "gdata", True, ragged)
        for graph in graphs
    ]
    return join_fields(rows, "gdata")  # type: ignore[arg-type]


def join_fields(
    fields: Sequence[Mapping[str, Tensor]], name: str, stack: bool = False, ragged: Collection[str] = ()
) -> dict[str, Tensor]:
    """Each key's columns end to end, or with `stack` each graph's value as a row.

    All must agree in keys, dtypes and shapes, except for those that have no rows.
    """
    try:
        return _join_alike(fields, fields, name, stack, ragged)
    except (TypeError, ValueError):
        filled = [data if getattr(data, "rows", None) != 0 else None for data in fields]
    given = [data for data in filled if data is not None] or [max(fields, key=len)]
    return _join_alike(given, filled, name, stack, ragged)


def _join_alike(
    given: Sequence[Any], fields: Sequence[Mapping[str, Tensor] | None], name: str, stack: bool, ragged: Collection[str]
) -> dict[str, Any]:
    """Joins `given`. `fields` has them in their places in the user's list, for errors."""
    try:
        # Indexing a subclass of dict is several times as slow as this.
        columns = {key: [*map(dict.__getitem__, given, repeat(key))] for key in given[0]}
    except KeyError:
        columns = {}
    if sum(map(len, given)) != len(columns) * len(given):
        _check_alike(fields, name, _keys)
    joined: dict[str, Any] = {}
    for key, values in columns.items():
        if key not in ragged and (dense := _join_dense(values, stack)) is not None:
            joined[key] = dense
            continue
        label = f"{name}[{key!r}]"
        if key in ragged and is_dense(values[0]):
            joined[key] = Ragged(values, f"{label} of graphs")
            continue
        if stack and not is_dense(values[0]) and not isinstance(values[0], str):
            raise TypeError(
                f"{label} has {_kind(values[0])}, but a batch takes a dense tensor or one string per graph; "
                "make it dense, or join its strings"
            )
        for describe in (_kind, _dtype, _device, _shape if stack else _row_shape):
            _check_alike([None if data is None else data[key] for data in fields], label, describe)
        joined[key] = Strings(values).to(getattr(given[0], "device", "cpu")) if stack else join_rows(values)
    return joined


def _join_dense(values: Sequence[Any], stack: bool) -> Tensor | None:
    """None unless all are dense and alike. torch checks all but the dtypes, which are in the cache once it is done."""
    try:
        joined = concatenate(values, stack) if is_dense(values[0]) else None
    except (RuntimeError, TypeError):
        return None
    return joined if joined is not None and countOf(map(_DTYPE, values), joined.dtype) == len(values) else None


def _join_indptrs(parts: Sequence[Topology]) -> Tensor:
    indptrs = [part.indptr for part in parts]
    try:
        return torch.cat(indptrs)
    except RuntimeError:
        _check_alike(indptrs, "adj", _device)
        raise


def _check_alike(values: Sequence[Any], label: str, describe: Callable[[Any], str]) -> None:
    described = ((i, describe(value)) for i, value in enumerate(values) if value is not None)
    first, expected = next(described, (0, ""))
    for i, found in described:
        if found != expected:
            error = TypeError if describe in (_kind, _dtype) else ValueError
            way_out = ", or name the key in ragged=" if describe is _shape else ""
            raise error(
                f"graphs[{i}].{label} has {found}, but graphs[{first}].{label} has {expected}; "
                f"make them alike before batching{way_out}"
            ) from None


def _keys(data: Mapping[str, Any]) -> str:
    return f"the keys {sorted(data)}"


def _kind(column: object) -> str:
    return f"layout {column.layout}" if isinstance(column, Tensor) else f"type {type(column).__name__}"


def _dtype(column: Any) -> str:
    return f"dtype {getattr(column.values if isinstance(column, Rows) else column, 'dtype', None)}"


def _device(column: object) -> str:
    return f"device {getattr(column, 'device', None)}"


def _shape(column: object) -> str:
    return f"shape {list(getattr(column, 'shape', ()))}"


def _row_shape(column: Any) -> str:
    if isinstance(column, Rows):
        return f"rows of {column.shapes.shape[1]} dimensions"
    return f"rows of shape {list(column.shape[1:])}"
