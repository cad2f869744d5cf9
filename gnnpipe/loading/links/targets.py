"""The pairs that a `LinkLoader` predicts, with what users give for each."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gnnpipe.loading.adapter import Adapter, label
from gnnpipe.loading.links.columns import Column, look_up_names
from gnnpipe.loading.links.lookup import graph_lookup
from gnnpipe.loading.links.schema import Links, Runs, Schema, ends_of
from gnnpipe.tensors.inputs import ArrayLike, as_integers, as_tensor, check_range, check_rows, concatenate


class Targets:
    """The pairs of all relations, numbered end to end."""

    def __init__(self, schema: Schema, pairs: Any) -> None:
        given = read_pairs(schema.graph, pairs, "pairs")
        self.schema, self.links = schema, schema.links(given)
        self.runs = Runs({key: own.shape[1] for key, own in given.items()}, schema.device)
        self.lookup, self.with_mirrors = graph_lookup(schema, given), set(schema.with_mirrors(given))
        self.groups = {  # for each two node types that have pairs, a mask over the graph's relations
            ends: schema.mirrors.new_tensor([ends_of(key) == ends for key in schema.places])
            for ends in dict.fromkeys(map(ends_of, given))
        }
        self.node_types = [kind for kind in schema.nodes.count if any(kind in ends for ends in self.groups)]
        self._edge_ids: dict[Any, Tensor] = {}

    def per_relation(self, given: Any, name: str) -> dict[Any, Any]:
        keys, is_one = self.runs.count, isinstance(given, str)
        values = dict.fromkeys(keys, given) if is_one else self.schema.graph.by_relation(given, name)
        if values.keys() != keys.keys():
            raise ValueError(f"{name} has the relations {list(values)}, but needs those of pairs")
        return {key: values[key] for key in keys}

    def column(self, given: Any, name: str, read: Callable[[Any, str, int], Tensor]) -> Column:
        """From a value per pair, which `read(values, name, count)` converts, or from the name of edge data."""
        graph, values = self.schema.graph, self.per_relation(given, name)
        names = {key: value for key, value in values.items() if isinstance(value, str)}
        found = look_up_names(graph, graph.outward(names), name, "edges") if names else {}
        counts = self.runs.count | {key: self.schema.edges.count[key] for key in names}
        values = {
            key: value if isinstance(value, str) else read(value, label(name, key), counts[key])
            for key, value in (values | found).items()
        }
        return Column(graph, values, {key: self._edges_of(key, name) for key in names})

    def _edges_of(self, key: Any, name: str) -> Tensor:
        """The id of the edge that each pair is. Parallel edges are told apart by the pairs' order alone."""
        if key not in self._edge_ids:
            count, first = self.runs.count[key], self.runs.first[key]
            links = self.links.take(torch.arange(first, first + count, device=self.schema.device))
            keys = links.src.add(links.dst, alpha=int(links.src.max()) + 1 if count else 0)
            _, pair, copies = keys.unique(return_inverse=True, return_counts=True)
            examples = torch.empty_like(copies).scatter_(0, pair, torch.arange(count, device=pair.device))
            found = self.lookup.between(links.take(examples), turned=pair[:0])
            found = found.where(found.is_copy)
            edges, (numbers, order) = found.rows.bincount(minlength=len(copies)), found.numbers.sort()
            if bool((edges == 1).all()):
                numbers = torch.empty_like(edges).scatter_(0, found.rows, found.numbers)[pair]
            elif not found.rows[order].equal(pair):
                place = int((edges != 1)[pair].nonzero()[0])
                raise ValueError(
                    f"{label(name, key)} names edge data, but pair {place} is {int(edges[pair[place]])} edges of the "
                    "graph; pass a value per pair, such as edata[name][split.test_ids]"
                )
            self._edge_ids[key] = numbers - self.schema.edges.first[key]
        return self._edge_ids[key]

    def own_negatives(self, given: Any) -> dict[Any, Tensor]:
        """By relation, destinations [1, num_pairs, k] or pairs [2, num_pairs, k]."""
        graph, checked = self.schema.graph, {}
        for key, value in self.per_relation(given, "negatives").items():
            name, count = label("negatives", key), self.runs.count[key]
            negatives = as_integers(value, name, graph.device)
            if negatives.shape[:-1] not in ((count,), (2, count)):
                raise ValueError(
                    f"{name} has shape {list(negatives.shape)}, but needs [{count}, k], destinations for each "
                    f"pair's source, or [2, {count}, k]; put other negatives in pairs, with labels in y"
                )
            checked[key] = _checked(graph, negatives if negatives.dim() == 3 else negatives[None], key, name)
        return checked

    def with_own(self, targets: Links, items: Mapping[Any, Tensor], negatives: Mapping[Any, Tensor]) -> Links:
        """The user's negatives for each of `targets` in turn, which are `items` of the relations' pairs."""
        pairs, counts = {}, []
        for key, ids in items.items():
            own = negatives[key].index_select(1, ids)
            if len(own) == 1:
                src = self.links.src[ids + self.runs.first[key]] - self.schema.nodes.first[ends_of(key)[0]]
                own = torch.cat([src[None, :, None].expand_as(own), own])
            pairs[key] = own.flatten(1)
            counts.append(torch.full_like(ids, own.shape[2]))
        time = None if targets.time is None else targets.time.repeat_interleave(torch.cat(counts))
        return self.schema.links(pairs)._replace(time=time)


class Labels:
    """A batch's `y`: the targets' labels, and then a zero for each negative."""

    def __init__(self, targets: Targets, y: Any) -> None:
        self.device = targets.schema.device
        self.column = None if y is None else targets.column(y, "y", self._read)
        outlines = {} if self.column is None else self.column.outlines
        self.agree = len({(rows.dtype, rows.shape) for key, rows in outlines.items() if targets.runs.count[key]}) < 2

    def _read(self, given: Any, name: str, count: int) -> Tensor:
        check_rows(labels := as_tensor(given, name, self.device), name, count, "pairs")
        return labels

    def of(self, items: Mapping[Any, Tensor], count: int) -> Tensor:
        """[count, ...], for `items` of relations whose labels agree in dtype and shape."""
        if self.column is None:
            parts = [torch.ones(sum(ids.shape[0] for ids in items.values()), device=self.device)]
        else:
            parts = [*self.column.take(items).values()]
        return concatenate(
            [*parts, parts[0].new_zeros(count - sum(rows.shape[0] for rows in parts), *parts[0].shape[1:])]
        )


def read_pairs(graph: Adapter, pairs: Any, name: str) -> dict[Any, Tensor]:
    """Copies of [2, num_pairs] int64 by relation, in the graph's order."""
    given, checked = graph.by_relation(pairs, name), {}
    for key in filter(given.__contains__, graph.num_edges):
        if isinstance(given[key], Mapping):
            raise TypeError(f"{name} is a dict, but the graph has no relations; pass a [2, num_pairs] tensor")
        both = as_integers(_stacked(given[key], graph.device), label(name, key), graph.device)
        if both.dim() != 2 or len(both) != 2:
            raise ValueError(
                f"{label(name, key)} has shape {list(both.shape)}, but needs [2, num_pairs], sources above "
                "destinations; transpose a list of pairs with .T"
            )
        checked[key] = _checked(graph, both, key, label(name, key))
    return checked


def _stacked(pairs: ArrayLike, device: torch.device) -> ArrayLike:
    """A pair (src, dst) of arrays counts as [2, num_pairs]."""
    if isinstance(pairs, (tuple, list)) and len(pairs) == 2 and all(hasattr(end, "shape") for end in pairs):
        src, dst = (as_integers(end, "pairs", device) for end in pairs)
        if src.shape != dst.shape:
            raise ValueError(f"pairs has {src.numel()} sources but {dst.numel()} destinations; they must be as many")
        return torch.stack([src, dst])
    return pairs


def _checked(graph: Adapter, ends: Tensor, relation: Any, name: str) -> Tensor:
    """A copy of sources above destinations, or of destinations alone."""
    for side, kind in enumerate(ends_of(relation)[-len(ends) :]):
        count, what = graph.num_nodes[kind], "nodes" if kind is None else f"nodes of type {kind!r}"
        check_range(ends[side], f"{name}[{side}]" if len(ends) == 2 else name, 2**62 if count is None else count, what)
    return ends.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
