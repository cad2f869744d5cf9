"""The pairs that a `LinkLoader` predicts, with what users give for each."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnnpipe.hetero.names import by_relation
from gnnpipe.loading.links.lookup import PLAIN, Ends, Links
from gnnpipe.loading.source import Source
from gnnpipe.tensors.inputs import ArrayLike, as_integers, as_tensor, check_range, check_rows


@dataclass
class Targets:
    """All pairs between two node types. The loader counts them from `first` on."""

    links: Links
    first: int
    index: Tensor | None  # [num_links]: each one's position within its relation
    labels: Tensor | None  # [num_links, ...]
    negatives: Tensor | None  # [2, num_links, k], where they are not drawn for each batch
    relations: list[int]  # those that the user named, rising


def read_targets(
    source: Source, pairs: Any, y: Any = None, negatives: Any = None, seed_time: Any = None, label: str = "pairs"
) -> list[Targets]:
    """On a HeteroGraph, each argument that is not None is a dict by relation. Errors call `pairs` by `label`."""
    given = {"pairs": pairs, "y": y, "negatives": negatives, "seed_time": seed_time}
    if not source.is_typed:
        if isinstance(pairs, Mapping):
            raise TypeError(f"{label} is a dict, but the graph has no relations; pass a [2, num_pairs] tensor")
        return [_read(source, PLAIN, label, "", **given)]
    relations = list(source.graph.relations)
    named = {name: by_relation(value, relations, name) for name, value in given.items() if value is not None}
    for name, values in named.items():
        if values.keys() != named["pairs"].keys():
            raise ValueError(f"{name} has the relations {list(values)}, but needs those of pairs")
    by_ends: dict[Ends, list[Targets]] = {}
    for number, relation in enumerate(relations):
        if relation in named["pairs"]:
            own = dict.fromkeys(given) | {name: values[relation] for name, values in named.items()}
            part = _read(source, relation[::2], label, f"[{relation}]", **own)
            part.links = part.links._replace(relation=torch.full_like(part.links.src, number))
            part.index = torch.arange(len(part.links.src), device=source.device)
            part.relations = [number]
            by_ends.setdefault(relation[::2], []).append(part)
    groups, first = [], 0
    for ends, parts in by_ends.items():
        links = Links(*(_joined([part.links[field] for part in parts], "seed_time") for field in range(4)), ends)  # type: ignore[call-arg]
        index, labels = _joined([part.index for part in parts], "pairs"), _joined([part.labels for part in parts], "y")
        negatives = _joined([part.negatives for part in parts], "negatives", 1)
        groups.append(Targets(links, first, index, labels, negatives, [part.relations[0] for part in parts]))
        first += len(links.src)
    return groups


def _joined(parts: list[Any], name: str, dim: int = 0) -> Any:
    if parts[0] is None:
        return None
    forms = {(part.dtype, part.shape[dim + 1 :]) for part in parts if part.shape[dim] > 0}
    if len(forms) > 1:
        raise ValueError(f"{name} must have one dtype and row shape for relations between the same types, not {forms}")
    return torch.cat([part for part in parts if part.shape[dim] > 0] or parts[:1], dim)


def _read(
    source: Source, ends: Ends, label: str, key: str, pairs: Any, y: Any, negatives: Any, seed_time: Any
) -> Targets:
    both = as_integers(_stacked(pairs), label + key, source.device)
    if both.dim() != 2 or len(both) != 2:
        raise ValueError(
            f"{label}{key} has shape {list(both.shape)}, but needs [2, num_pairs], sources above destinations; "
            "transpose a list of pairs with .T"
        )
    src, dst = _checked(source, both, ends, label + key)
    count = len(src)
    time = None if seed_time is None else source.times_of(seed_time, f"seed_time{key}", count)
    if y is not None:
        check_rows(y := as_tensor(y, f"y{key}", source.device), f"y{key}", count, "pairs")
    if negatives is not None:
        negatives = as_integers(negatives, f"negatives{key}", source.device)
        if negatives.shape[:-1] not in ((count,), (2, count)):
            raise ValueError(
                f"negatives{key} has shape {list(negatives.shape)}, but needs [{count}, k], destinations for each "
                f"pair's source, or [2, {count}, k]; put other negatives in pairs, with labels in y"
            )
        if negatives.dim() == 2:
            negatives = torch.stack([src[:, None].expand_as(negatives), negatives])
        negatives = _checked(source, negatives, ends, f"negatives{key}")
    return Targets(Links(src, dst, None, time, ends), 0, None, y, negatives, [])


def _stacked(pairs: ArrayLike) -> ArrayLike:
    """A pair (src, dst) of arrays counts as [2, num_pairs]."""
    if isinstance(pairs, (tuple, list)) and len(pairs) == 2 and all(hasattr(end, "shape") for end in pairs):
        src, dst = (as_integers(end, "pairs") for end in pairs)
        if src.shape != dst.shape:
            raise ValueError(f"pairs has {src.numel()} sources but {dst.numel()} destinations; they must be as many")
        return torch.stack([src, dst])
    return pairs


def _checked(source: Source, both: Tensor, ends: Ends, name: str) -> Tensor:
    for side, kind in enumerate(ends):
        count = source.num_nodes[kind] if source.is_typed else source.num_nodes
        what = "nodes" if kind is None else f"nodes of type {kind!r}"
        check_range(both[side], f"{name}[{side}]", 2**63 - 1 if count is None else count, what)
    return both.to(torch.int64, memory_format=torch.contiguous_format, copy=True)
