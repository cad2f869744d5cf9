"""Appends nodes and edges to a graph's parts, so that every id stays what it was."""

from collections.abc import Mapping

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.columns import Column, ColumnLike, Rows, Strings, as_column, is_coarse, is_dense, join_rows
from gnnpipe.fields import as_mapping
from gnnpipe.kernels.rows.ragged import count_below, row_slices
from gnnpipe.tensors.inputs import ArrayLike, as_edge_values, as_tensor, check_rows
from gnnpipe.tensors.memory import large_empty
from gnnpipe.topology import Topology, index_dtype


def grown_topology(old: Topology, src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> Topology:
    """With the edges `src -> dst` after its own. Only those are sorted; the others are copied around them."""
    added = Topology.from_edges(src, dst, num_src, num_dst)
    if old.num_edges == 0:
        return added
    total, device = old.num_edges + added.num_edges, old.indices.device
    dtype = index_dtype(total, num_src, num_dst)
    indptr = torch.cat([old.indptr, old.indptr[-1:].expand(num_dst - old.num_dst)]).to(dtype)
    indices = old.indices.to(dtype)
    if added.num_edges == 0:
        return Topology(indptr, indices, None if old.edge_ids is None else old.edge_ids.to(dtype), num_src)
    start, count = row_slices(indptr, added.rows())
    new = torch.arange(added.num_edges, device=device)
    places = new + start + count_below(indices, start, count, added.indices + 1)  # [added] after parallel edges
    # [total] the old position at each new one, and any where an added edge goes.
    source = large_empty(total, dtype, device).fill_(1).index_fill_(0, places, 0)
    source[:1] -= 1
    source.cumsum_(0).index_fill_(0, places, 0)

    def merged(values: Tensor, inserted: Tensor) -> Tensor:
        result = torch.index_select(values, 0, source, out=large_empty(total, dtype, device))
        return result.index_copy_(0, places, inserted.to(dtype))

    indices, new_ids = merged(indices, added.indices), added.ids_at(new) + old.num_edges
    if old.edge_ids is None:
        return Topology(indptr.add_(added.indptr), indices, source.index_copy_(0, places, new_ids.to(dtype)), num_src)
    return Topology(indptr.add_(added.indptr), indices, merged(old.edge_ids.to(dtype), new_ids), num_src)


def grown_weight(edges: Adjacency, weight: ArrayLike | None, count: int, name: str) -> Tensor | None:
    """With `count` more. An unweighted graph's own edges get ones."""
    old = edges.edge_weight
    if weight is None:
        if old is not None and count:
            raise ValueError(
                f"{name} is missing, but the graph is weighted; give one for each of the {count} new edges"
            )
        return old
    added = as_edge_values(weight, name, count, edges.device)
    return _appended(added.new_ones(edges.num_edges) if old is None else old, weight, count, name)  # type: ignore[return-value]


def grown_data(
    old: Mapping[str, Tensor], num_old: int, added: Mapping[str, ColumnLike] | None, count: int, name: str
) -> Mapping[str, ColumnLike]:
    """Each column with `count` more rows. Where there were no rows, `added` may bring new keys."""
    added = as_mapping(added, name)
    if count == 0 and not added:
        return old
    if added.keys() != old.keys() and (num_old or not added.keys() >= old.keys()):
        raise ValueError(
            f"{name} has the keys {sorted(added)}, but the graph's has {sorted(old)}; give each of those its "
            f"{count} new rows"
        )
    return {
        key: _appended(old[key], rows, count, f"{name}[{key!r}]") if key in old else rows for key, rows in added.items()
    }


def _appended(old: Column, value: ColumnLike, count: int, name: str) -> Column:
    """Numbers take the dtype of the old ones, unless that loses more than a float's last digits."""
    is_double = isinstance(old, Tensor) and is_dense(old) and old.dtype == torch.float64
    added = as_tensor(value, name, old.device, exact=True) if is_double else as_column(value, name, old.device)
    check_rows(added, name, count, "new ones")
    if count == 0:
        return old
    if isinstance(old, Tensor) and old.shape == (0,) and old.dtype == torch.get_default_dtype():
        return as_column(value, name, old.device)  # an empty list has no dtype of its own
    if isinstance(old, Tensor) and isinstance(added, Tensor) and _fits(added, old.dtype):
        added = added.to(old.dtype)
    if _form(added) != _form(old):
        raise ValueError(f"{name} has {_form(added)}, but the graph's has {_form(old)}; make them alike")
    return join_rows([old, added])


def _fits(column: Tensor, dtype: torch.dtype) -> bool:
    values = column if is_dense(column) else column.values()
    if values.dtype == dtype or values.is_complex():
        return values.dtype == dtype
    cast = values.to(dtype)
    is_changed = cast.to(values.dtype) != values
    if dtype.is_floating_point:
        is_changed &= is_coarse(cast.double()) | cast.double().isinf()
    return not is_changed.any()


def _form(column: Column) -> str:
    if isinstance(column, Rows):
        details = f"Ragged rows of {column.values.dtype} in {column.shapes.shape[1]} dimensions"
        return "strings" if isinstance(column, Strings) else details
    return f"{'dense' if is_dense(column) else 'sparse'} rows of {column.dtype} and shape {list(column.shape[1:])}"
