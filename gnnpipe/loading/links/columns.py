"""Values per edge, pair or node, which are read from the user's arrays or from the store at each use."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor

from gnnpipe.loading.adapter import Adapter, Key, label
from gnnpipe.loading.links.schema import Runs
from gnnpipe.tensors.times import widen

_FETCHED_AT_ONCE = 2**20


def look_up_names(graph: Adapter, given: object, name: str, what: Literal["nodes", "edges"]) -> dict[Key, Any]:
    """An argument by type or relation, without those that have no value. Only a store's edge data stay names.

    One name stands for the data of every type that has it.
    """
    if given is None:
        return {}
    is_per_node = what == "nodes"
    counts, named = (graph.num_nodes, graph.ndata()) if is_per_node else (graph.num_edges, graph.edata())
    if not graph.is_local:
        named = graph.inward(getattr(graph.given, "ndata_names" if is_per_node else "edata_names", None))

    def has(key: Key, value: str) -> bool:
        return named.get(key) is None or value in named[key]  # a store need not tell

    values: dict[Key, Any]
    if isinstance(given, str):
        values = {key: given for key in counts if has(key, given)} or dict.fromkeys(counts, given)
    else:
        values = (graph.by_type if is_per_node else graph.by_relation)(given, name)
    for key, value in values.items():
        if isinstance(value, str):
            if not has(key, value):
                raise ValueError(f"{label(name, key)} is {value!r}, but the data for those {what} are {[*named[key]]}")
            if graph.is_local:
                values[key] = named[key][value]
            elif (fetch := graph.fetcher(what)) is None:
                method = "fetch_features" if is_per_node else "fetch_edge_data"
                raise ValueError(f"{label(name, key)} is {value!r}, but the store has no {method}; pass the tensor")
            elif is_per_node:
                pieces = torch.arange(counts[key] or 0, device=graph.device).split(_FETCHED_AT_ONCE)
                rows = (fetch(value, graph.outward({key: ids})) for ids in pieces)
                values[key] = torch.cat([graph.inward(piece)[key] for piece in rows])
    return {key: value for key, value in values.items() if value is not None}


class Column:
    """By relation, a tensor or the name of a store's edge data. With `rows`, item `i` is at row `rows[i]` of it."""

    def __init__(self, graph: Adapter, values: Mapping[Any, Tensor | str], rows: Mapping[Any, Tensor]) -> None:
        self.graph, self.values, self.rows = graph, values, rows
        nothing = torch.empty(0, dtype=torch.int64, device=graph.device)
        self.outlines = self.take(dict.fromkeys(values, nothing))  # no rows, for their dtypes and shapes

    def take(self, items: Mapping[Any, Tensor]) -> dict[Any, Tensor]:
        taken: dict[Any, Tensor] = {}
        asked: dict[str, dict[Any, Tensor]] = {}
        for key, ids in items.items():
            ids = self.rows[key].index_select(0, ids) if key in self.rows else ids
            if isinstance(value := self.values[key], str):
                asked.setdefault(value, {})[key] = ids
            else:
                taken[key] = value.index_select(0, ids)
        for name, own in asked.items():
            taken.update(self.graph.inward(self.graph.given.fetch_edge_data(name, self.graph.outward(own))))
        return {key: taken[key] for key in items}


class Times:
    """The times of numbered items, as int64 or float64. An item without one has always been there."""

    def __init__(self, column: Column, runs: Runs, name: str, precision: torch.dtype) -> None:
        self.column, self.runs, self.name, self.precision = column, runs, name, precision
        self._is_timed = runs.ptr.new_tensor([*(key in column.values for key in runs.count), False], dtype=torch.bool)
        for value in column.values.values():
            if isinstance(value, Tensor) and precision not in (torch.int64, value.dtype):
                widen(value, name, precision)  # refuses what would be rounded

    def of(self, numbers: Tensor) -> Tensor:
        """For numbers that all have a time, and come run by run."""
        rows = self.column.take({key: ids for key, ids in self.runs.split(numbers).items() if ids.shape[0]})
        nothing = numbers.new_empty(0, dtype=torch.int64 if self.precision == torch.int64 else torch.float64)
        return torch.cat([nothing, *(widen(times, self.name, self.precision) for times in rows.values())])

    def compare(self, numbers: Tensor, times: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Masks of the items that are timeless, that are before `times`, and that begin exactly then."""
        is_timed = self._is_timed[self.runs.run_of(numbers)]
        timed = is_timed.nonzero().view(-1)
        ordered, order = numbers[timed].sort()
        own, timed = self.of(ordered), timed[order]
        none, times = torch.zeros_like(is_timed), times[timed]
        return ~is_timed, none.scatter(0, timed, own < times), none.scatter(0, timed, own == times)
