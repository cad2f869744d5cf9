"""Data with a row per node or edge, wherever they lie, and their rows for a batch."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from gnnpipe.columns import Column, ColumnLike, as_column, is_dense, take_rows
from gnnpipe.hetero.names import ByRelation
from gnnpipe.loading.adapter import Adapter, Key, label
from gnnpipe.loading.transfer import tensors_in
from gnnpipe.tensors.buffers import Buffers
from gnnpipe.tensors.inputs import check_range
from gnnpipe.tensors.mapping import Array

# Data as a graph takes them, an embedding, the name of the graph's or the store's data, or a dict of those.
Data = ColumnLike | nn.Embedding | ByRelation[object] | None
Fetched = Mapping[str, Any]  # what a store sent, by name


class Table:
    """Data in this process. An array is never copied whole, so that each gather reads it as it is then."""

    def __init__(self, rows: Column | Array | nn.Embedding, name: str, count: int | None, what: str) -> None:
        self.rows, self.name, self.is_checked = rows, name, count is not None
        whole = rows.weight if isinstance(rows, nn.Embedding) else rows
        shape = list(whole.shape)
        if not shape or count not in (None, shape[0]):
            raise ValueError(f"{name} has shape {shape}, but needs one row for each of {count or 'the'} {what}")
        self.num_rows, self.tensors = shape[0], tensors_in(whole)

    def take(self, ids: Tensor, buffers: Buffers, pinned: bool) -> Column:
        rows = self.rows
        if not self.is_checked:  # a store need not tell its size
            check_range(ids, f"the ids to take from {self.name}", self.num_rows, f"rows in {self.name}")
        if isinstance(rows, Tensor) and rows.layout == torch.strided:
            return buffers.gather(rows, ids if ids.is_cpu and rows.is_cpu else ids.to(rows.device), pinned)
        if isinstance(rows, np.ndarray):
            return as_column(rows[ids.numpy(force=True)], self.name)
        if isinstance(rows, nn.Embedding):
            return cast(Tensor, rows(ids.to(rows.weight.device)))
        return take_rows(rows, ids.to(rows.device))


def _as_rows(value: Any, name: str) -> Column | Array | nn.Embedding:
    if isinstance(value, nn.Embedding) or is_dense(value):
        return cast(Tensor | nn.Embedding, value)
    is_plain = isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray) and value.dtype != object
    if not is_plain or value.ndim == 0:
        return as_column(value, name)
    as_column(value[:0], name)  # refuses a dtype that no batch could hold
    has_whole_steps = all(step >= 0 and step % value.itemsize == 0 for step in value.strides)
    is_shareable = value.dtype.isnative and value.dtype.kind in "biufc" and has_whole_steps
    return torch.from_numpy(_writable_alias(value)) if is_shareable else cast(Array, value)


def _writable_alias(array: Array) -> Array:
    """torch has no read-only tensors. This one is only ever gathered from, and never handed out."""
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def _map_leaves(function: Callable[[object, str], object], value: object, name: str) -> object:
    if isinstance(value, Mapping):
        return {part: _map_leaves(function, item, f"{name}[{part!r}]") for part, item in value.items()}
    return function(value, name)


class Features:
    """One argument such as `x`. `gather` returns rows in the argument's own shape."""

    def __init__(
        self, value: Data, name: str, graph: Adapter, what: Literal["nodes", "edges"] = "nodes", sent: bool = False
    ) -> None:
        """With `sent`, a store's rows come along with its blocks."""
        self.value, self.name, self.graph, self.what = value, name, graph, what
        self._fetch: Any = graph.fetcher(what)
        self._from_store = sent or self._fetch is not None
        self._buffers: defaultdict[str, Buffers] = defaultdict(Buffers)
        self.look_up()

    def look_up(self) -> None:
        """Finds what the names stand for now, and checks it against the graph."""
        graph, value, name, is_per_node = self.graph, self.value, self.name, self.what == "nodes"
        tensors: list[Tensor] = []
        stored: dict[str, set[Any]] = {}

        def resolve(key: Key, value: object, name: str) -> Table | str:
            if isinstance(value, str):
                if self._from_store:
                    stored.setdefault(value, set()).add(key)
                    return value
                if value not in named.get(key, {}):
                    raise self._unknown(name, value, list(named.get(key, {})))
            rows = named[key][value] if isinstance(value, str) else _as_rows(value, name)
            table = Table(rows, name, counts[key], self.what)
            tensors.extend(table.tensors)
            return table

        given: Mapping[Key, Data] = {}
        if value is not None:
            counts, named = (graph.num_nodes, graph.ndata()) if is_per_node else (graph.num_edges, graph.edata())
            if isinstance(value, str):  # it stands for the data of every type that has it
                given = {key: value for key in counts if self._from_store or value in named.get(key, {})}
                if not given:
                    raise self._unknown(name, value, list({each: None for data in named.values() for each in data}))
            else:
                given = (graph.by_type if is_per_node else graph.by_relation)(value, name)
        self._trees = {key: _map_leaves(partial(resolve, key), item, label(name, key)) for key, item in given.items()}
        self.tensors = tensors  # those in this process
        self.stored = stored  # the names to ask the store for, each with its types

    def _unknown(self, name: str, value: str, known: list[str]) -> ValueError:
        if self.graph.is_local:
            return ValueError(
                f"{name} is {value!r}, but the graph's data for those {self.what} are {known}; "
                "name one of those, or pass the tensor itself"
            )
        return ValueError(
            f"{name} is {value!r}, but the store gives no data of its {self.what} by name; "
            "pass the tensor itself, or give the store fetch_features for nodes and fetch_edge_data for edges"
        )

    def gather(self, ids: Mapping[Key, Tensor], fetched: Fetched | None = None, pinned: bool = False) -> Any:
        """The rows of `ids`, as the user gets them. `fetched` holds those that the store already sent."""
        if self.value is None:
            return None
        graph = self.graph
        if fetched is None:
            fetched = {
                name: self._fetch(name, graph.outward({key: ids[key] for key in ids if key in keys}))
                for name, keys in self.stored.items()
            }
        remote = {name: graph.inward(rows) for name, rows in fetched.items()}
        owners = remote.get(self.value, ids) if isinstance(self.value, str) else ids
        keys = [key for key in self._trees if key in owners and key in ids]
        return graph.outward({key: self._take(self._trees[key], key, ids[key], remote, pinned) for key in keys})

    def _take(self, tree: Any, key: Any, ids: Tensor, remote: Fetched, pinned: bool) -> Any:
        if isinstance(tree, Table):
            return tree.take(ids, self._buffers[tree.name], pinned)
        if isinstance(tree, dict):
            return {part: self._take(branch, key, ids, remote, pinned) for part, branch in tree.items()}
        if key not in remote[tree]:
            raise ValueError(f"{label(self.name, key)} names {tree!r}, which the store lacks for that type")
        return remote[tree][key]
