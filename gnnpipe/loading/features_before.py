"""Data with a row per node or edge, wherever they lie, and their rows for a batch."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hetero.names import by_relation, by_type
from gnnpipe.tensors.buffers import Buffers
from gnnpipe.tensors.inputs import ArrayLike, as_tensor, check_range, check_rows

# An array, the name of the graph's or the store's data, or a dict of those. On a HeteroGraph, a dict of those by type.
Data = ArrayLike | None


class Rows:
    """An array in this process, which is never copied whole."""

    def __init__(self, value: ArrayLike, name: str, count: int | None, what: str) -> None:
        self.buffers = Buffers()
        self.name, self.is_checked = name, count is not None
        self.rows: Tensor | np.ndarray[Any, Any]
        if isinstance(value, np.ndarray) and value.ndim > 0 and not isinstance(value, np.ma.MaskedArray):
            outline = as_tensor(value[:0], name).new_empty(()).expand(value.shape)
            is_shareable = value.dtype.isnative and all(
                step >= 0 and step % value.itemsize == 0 for step in value.strides
            )
            self.rows = as_tensor(_writable_alias(value), name, torch.device("cpu")) if is_shareable else value
        else:
            self.rows = outline = as_tensor(value, name)
        if count is not None or outline.dim() == 0:
            check_rows(outline, name, count or 0, what)

    def __getitem__(self, ids: Tensor) -> Tensor:
        if not self.is_checked:  # a store need not tell its size
            check_range(ids, f"the ids to take from {self.name}", len(self.rows), f"rows in {self.name}")
        if isinstance(self.rows, Tensor):
            return self.buffers.gather(self.rows, ids.to(self.rows.device))
        return as_tensor(self.rows[ids.numpy(force=True)], "rows")


def _writable_alias(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """torch has no read-only tensors. This one is only ever gathered from, and never handed out."""
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


class Features:
    """One argument such as `x`, checked against the graph. `gather` returns rows in the argument's own shape."""

    def __init__(self, value: Data, name: str, count: Any, named: Any, what: str = "nodes", store: Any = None) -> None:
        """`count` is the number of rows, and `named` the graph's data, or None for a store's.

        On a HeteroGraph both are dicts by type.
        """
        self.store, self.what = store, what
        self.stored: list[str] = []  # the names to ask the store for
        self.is_trained = False
        self.is_typed = isinstance(count, Mapping)
        self.tree: Any = None
        if value is not None:
            self.tree = (self._by_type if self.is_typed else self._resolve)(value, name, count, named)

    def _by_type(self, value: Data, name: str, counts: Mapping[Any, Any], named: Any) -> dict[Any, Any]:
        named = named or {}
        if isinstance(value, str):
            owners = {kind: value for kind in counts if value in named.get(kind, {})}
            if not owners:
                raise ValueError(f"{name} is {value!r}, but no type of the graph's {self.what} has data of that name")
            value = owners
        if not isinstance(value, Mapping):
            raise TypeError(f"{name} must be a name or a dict by type on a HeteroGraph, not a {type(value).__name__}")
        value = (by_type if self.what == "nodes" else by_relation)(value, counts, name)
        return {
            kind: self._resolve(item, f"{name}[{kind!r}]", counts[kind], named.get(kind, {}))
            for kind, item in value.items()
        }

    def _resolve(self, value: Data, name: str, count: int | None, named: Mapping[str, Tensor] | None) -> Any:
        if isinstance(value, Mapping):
            return {key: self._resolve(item, f"{name}[{key!r}]", count, named) for key, item in value.items()}
        if isinstance(value, str):
            if self.store is not None:
                self.stored += [value] * (value not in self.stored)
                return value
            if named is None:
                raise ValueError(
                    f"{name} is {value!r}, but names stand only for the node data of a store with fetch_features; "
                    "pass the tensor itself, or read a store's edge data from each block's edata"
                )
            if value not in named:
                raise ValueError(
                    f"{name} is {value!r}, but the graph's data for its {self.what} are {list(named)}; "
                    "name one of those, or pass the tensor itself"
                )
            value = named[value]
        self.is_trained |= getattr(value, "requires_grad", False)
        return Rows(value, name, count, self.what)

    def gather(self, ids: Any, fetched: Mapping[str, Tensor] | None = None) -> Any:
        """The rows of `ids`, a dict by type on a HeteroGraph. `fetched` holds those that the store already sent."""
        if self.tree is None:
            return None
        if self.is_typed:
            return {kind: _gather(tree, ids[kind], {}) for kind, tree in self.tree.items() if kind in ids}
        if fetched is None:
            fetched = {name: self.store.fetch_features(name, ids) for name in self.stored}
        return _gather(self.tree, ids, fetched)


def _gather(tree: Any, ids: Tensor, fetched: Mapping[str, Tensor]) -> Any:
    if isinstance(tree, dict):
        return {key: _gather(branch, ids, fetched) for key, branch in tree.items()}
    return fetched[tree] if isinstance(tree, str) else tree[ids]
