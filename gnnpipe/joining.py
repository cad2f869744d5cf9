"""Joins the structure and the data of many graphs, with a fixed number of tensor operations."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.packing import first_broken_part, join_parts
from gnnpipe.kernels.rows.ragged import concatenate_ranges, ramps, row_slices
from gnnpipe.topology import Topology


def pointers_of(counts: Sequence[int], device: torch.device) -> Tensor:
    """[len(counts) + 1] int64."""
    return torch.from_numpy(np.fromiter(accumulate(counts, initial=0), np.int64, len(counts) + 1)).to(device)


def join_topologies(
    parts: Sequence[Topology], dst_ptr: Tensor, src_ptr: Tensor, trusted: bool = True
) -> tuple[Topology, Tensor]:
    """The block-diagonal topology and its `edge_ptr`. Unless `trusted`, the parts are checked and rows sorted."""
    edge_ptr = pointers_of([part.num_edges for part in parts], dst_ptr.device)
    indptrs = _join([part.indptr for part in parts], "adj", torch.cat, _device)
    indices = torch.cat([part.indices for part in parts])
    if not trusted and (broken := compiled(first_broken_part)(indptrs, indices, dst_ptr, src_ptr, edge_ptr)) >= 0:
        parts[broken].validated(f"graphs[{broken}]")  # raises, with the details
    edge_ids = _join_edge_ids([part.edge_ids for part in parts], edge_ptr)
    joined = Topology(*compiled(join_parts)(indptrs, indices, edge_ids, dst_ptr, src_ptr, edge_ptr), int(src_ptr[-1]))
    if not trusted:
        joined = joined.validated("graphs").moved(Tensor.long)
    return joined, edge_ptr


def _join_edge_ids(edge_ids: Sequence[Tensor | None], edge_ptr: Tensor) -> Tensor | None:
    given = [ids for ids in edge_ids if ids is not None]
    if not given:
        return None
    joined = torch.cat(given)
    if len(given) == len(edge_ids):
        return joined
    in_order = ramps(joined.new_zeros(len(edge_ids)), 1, edge_ptr, int(edge_ptr[-1]))
    return in_order.index_copy_(0, _edges_of_given(edge_ids, edge_ptr), joined)


def join_weights(weights: Sequence[Tensor | None], edge_ptr: Tensor) -> Tensor | None:
    """The weights end to end, with ones for the graphs that have none; None if none has any."""
    given = [weight for weight in weights if weight is not None]
    if not given:
        return None
    _check_dtypes(given, weights, "weight")
    joined = torch.cat(given)
    if len(given) == len(weights):
        return joined
    return joined.new_ones(int(edge_ptr[-1])).index_copy(0, _edges_of_given(weights, edge_ptr), joined)


def _edges_of_given(per_graph: Sequence[Tensor | None], edge_ptr: Tensor) -> Tensor:
    graphs = torch.tensor([i for i, tensor in enumerate(per_graph) if tensor is not None], device=edge_ptr.device)
    return concatenate_ranges(*row_slices(edge_ptr, graphs))[1]


def join_fields(fields: Sequence[Mapping[str, Tensor]], name: str, stack: bool = False) -> dict[str, Tensor]:
    """Each key's tensors concatenated, or stacked. All graphs must agree in keys, dtypes and shapes."""
    try:
        columns = {key: [data[key] for data in fields] for key in fields[0]}
    except KeyError:
        columns = {}
    if sum(map(len, fields)) != len(columns) * len(fields):
        odd = next(i for i, data in enumerate(fields) if data.keys() != fields[0].keys())
        raise ValueError(
            f"graphs[{odd}].{name} has the keys {sorted(fields[odd])}, but graphs[0].{name} has "
            f"{sorted(fields[0])}; give all graphs the same keys"
        )
    join, describe = (torch.stack, _shape) if stack else (torch.cat, _row_shape)
    joined = {}
    for key, tensors in columns.items():
        label = f"{name}[{key!r}]"
        _check_dtypes(tensors, tensors, label)
        joined[key] = _join(tensors, label, join, describe)
    return joined


def _join(
    tensors: list[Tensor], label: str, join: Callable[[list[Tensor]], Tensor], describe: Callable[[Tensor], str]
) -> Tensor:
    """torch checks shapes and devices, so the graph at fault is looked for only after it has refused."""
    try:
        return join(tensors)
    except RuntimeError:
        _check_alike(tensors, label, describe)
        raise


def _check_dtypes(given: list[Tensor], per_graph: Sequence[Tensor | None], label: str) -> None:
    """torch would promote them silently."""
    if len({tensor.dtype for tensor in given}) > 1:
        _check_alike(per_graph, label, _dtype)


def _check_alike(tensors: Sequence[Tensor | None], label: str, describe: Callable[[Tensor], str]) -> None:
    (first, expected), *others = [(i, describe(tensor)) for i, tensor in enumerate(tensors) if tensor is not None]
    for i, found in others:
        if found != expected:
            error = TypeError if describe is _dtype else ValueError
            raise error(
                f"graphs[{i}].{label} has {found}, but graphs[{first}].{label} has {expected}; "
                "make them alike before batching"
            ) from None


def _dtype(tensor: Tensor) -> str:
    return f"dtype {tensor.dtype}"


def _device(tensor: Tensor) -> str:
    return f"device {tensor.device}"


def _shape(tensor: Tensor) -> str:
    return f"shape {list(tensor.shape)}"


def _row_shape(tensor: Tensor) -> str:
    return f"rows of shape {list(tensor.shape[1:])}"
