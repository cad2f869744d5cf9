"""Numbers the ids that real data have."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hetero.names import Relation, check_relation
from gnnpipe.kernels.rows.numbering import last_places_by_hash
from gnnpipe.kernels.rows.ragged import counting
from gnnpipe.tensors.inputs import CPU, ArrayLike, as_integers
from gnnpipe.tensors.mapping import Array


@overload
def relabel(
    edges: Mapping[Relation, ArrayLike], /, *, ids: Mapping[str, ArrayLike] | None = ..., extend: bool = ...
) -> tuple[dict[Relation, Tensor], dict[str, Tensor | Array]]: ...
@overload
def relabel(
    nodes: ArrayLike, /, *, ids: ArrayLike | None = ..., extend: bool = ...
) -> tuple[Tensor, Tensor | Array]: ...
@overload
def relabel(
    src: ArrayLike, dst: ArrayLike, /, *, ids: ArrayLike | None = ..., extend: bool = ...
) -> tuple[Tensor, Tensor, Tensor | Array]: ...
@overload
def relabel(*columns: ArrayLike, ids: ArrayLike | None = ..., extend: bool = ...) -> tuple[Tensor | Array, ...]: ...
def relabel(*columns: Any, ids: Any = None, extend: bool = True) -> tuple[Any, ...]:
    """Numbers arbitrary ids, integers or strings, from 0 in sorted order.

    Returns an int64 tensor per column, and then the old ids: a tensor if all input was tensors, else an array.
    Keep those as node data, and they are saved with the graph.

    Args:
        columns: lists of ids. Or one dict with a pair `(src, dst)` of them by relation: each node type is then numbered
            on its own, and the result is a dict of [2, num_edges] by relation and a dict of the old ids by type.
        ids: the old ids from an earlier call, which keep their numbers; new ones are numbered after them.
        extend: False refuses an id that `ids` lacks.

    >>> src, dst, names = relabel(["bo", "al"], ["cy", "bo"])
    >>> src.tolist(), dst.tolist(), names.tolist()
    ([1, 0], [2, 1], ['al', 'bo', 'cy'])
    >>> nodes, names = relabel(["cy", "abe"], ids=names)
    >>> nodes.tolist(), names.tolist()
    ([2, 3], ['al', 'bo', 'cy', 'abe'])
    """
    if not columns:
        raise ValueError("relabel needs at least one column of ids, as in relabel(src, dst)")
    is_typed = len(columns) == 1 and isinstance(columns[0], Mapping)
    if ids is not None and isinstance(ids, Mapping) != is_typed:
        raise TypeError("ids must be a dict by node type if the edges are a dict by relation, and else a list of ids")
    if is_typed:
        return _relabel_types(columns[0], ids or {}, extend)
    numbered, old = _relabel({f"columns[{i}]": column for i, column in enumerate(columns)}, ids, "ids", extend)
    return (*numbered.values(), old)


def _relabel_types(
    edges: Mapping[Relation, Any], ids: Mapping[str, Any], extend: bool
) -> tuple[dict[Relation, Tensor], dict[str, Any]]:
    columns: dict[str, dict[str, Any]] = {kind: {} for kind in ids}
    for key, pair in edges.items():
        check_relation(key, "edges")
        if len(pair) != 2 or hasattr(pair, "columns") or len(pair[0]) != len(pair[1]):
            raise ValueError(f"edges[{key}] must be a pair (src, dst) of lists of ids, both of one length")
        for side, kind in enumerate(key[::2]):
            columns.setdefault(kind, {})[f"edges[{key}][{side}]"] = pair[side]
    numbered, old = {}, {}
    for kind, own in columns.items():
        new, old[kind] = _relabel(own, ids.get(kind), f"ids[{kind!r}]", extend)
        numbered.update(new)
    return {key: torch.stack([numbered[f"edges[{key}][{side}]"] for side in (0, 1)]) for key in edges}, old


def _relabel(columns: dict[str, Any], ids: Any, ids_name: str, extend: bool) -> tuple[dict[str, Tensor], Any]:
    given = ({} if ids is None else {ids_name: ids}) | columns
    arrays = {name: _id_array(column, name) for name, column in given.items()}
    filled = [array for array in arrays.values() if len(array)] or [*arrays.values()][:1]
    if len({array.dtype for array in filled}) > 1:
        common = np.result_type(*filled) if len({array.dtype.kind for array in filled}) == 1 else object
        filled = [array.astype(common) for array in filled]  # NumPy would join kinds as floats or as text
    joined, num_known = np.concatenate(filled), len(arrays.get(ids_name, ()))
    old, new = (_numbered_objects if joined.dtype == object else _numbered)(joined, num_known)
    if len(repeats := np.flatnonzero(new[:num_known] != np.arange(num_known))):
        raise ValueError(f"{ids_name} holds {joined[repeats[:1]].item()!r} twice, but ids must differ")
    if not extend and len(old) > num_known:
        raise ValueError(f"{old[[num_known]].item()!r} is not among {ids_name}; leave extend out to give it a number")
    device = next((column.device for column in given.values() if isinstance(column, Tensor)), CPU)
    parts = torch.as_tensor(new, dtype=torch.int64, device=device).split([len(array) for array in arrays.values()])
    numbered = {name: part.clone() for name, part in zip(arrays, parts, strict=True) if name in columns}
    are_tensors = all(isinstance(column, Tensor) for column in given.values())
    return numbered, torch.as_tensor(old, device=device) if are_tensors else old


def _id_array(column: ArrayLike, name: str) -> Array:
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


def _numbered(ids: Array, num_known: int) -> tuple[Array, Array]:
    """The first `num_known` ids and then the other distinct ones, sorted; and each id's place among those."""
    if num_known == 0 and len(ids) <= 4096:
        return np.unique(ids, return_inverse=True)
    if ids.dtype.kind in "iu" and len(ids) > 4096:  # hashing first leaves far fewer to sort
        turned = torch.from_numpy(ids[::-1].astype(np.int64))
        first = len(ids) - 1 - last_places_by_hash(turned, counting(len(ids), CPU)).numpy()[::-1]
    else:
        _, firsts, inverse = np.unique(ids, return_index=True, return_inverse=True)
        first = firsts[inverse]
    others = np.flatnonzero(first[num_known:] == np.arange(num_known, len(ids), dtype=first.dtype)) + num_known
    order = np.concatenate([np.arange(num_known), others[ids[others].argsort()]])
    place = np.empty(len(ids), np.int64)
    place[order] = np.arange(len(order))
    return ids[order], place.take(first)


def _numbered_objects(ids: Array, num_known: int) -> tuple[Array, Array]:
    kinds = set(map(type, ids))
    if bool in kinds or not any(all(issubclass(kind, base) for kind in kinds) for base in (Integral, str, bytes)):
        examples = list({type(item): item for item in ids}.values())
        raise TypeError(f"ids must be all integers or all strings, but include {examples}; drop or convert the others")
    old = [*ids[:num_known], *sorted(set(ids[num_known:]).difference(ids[:num_known]))]
    place = {item: i for i, item in enumerate(old)}
    fits = bool(old) and isinstance(old[0], Integral) and -(2**63) <= int(min(old)) <= int(max(old)) < 2**63
    return np.array(old, np.int64 if fits else object), np.fromiter(map(place.__getitem__, ids), np.int64, len(ids))
