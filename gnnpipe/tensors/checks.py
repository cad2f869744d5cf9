"""The checks of arguments that plain and scripted calls share. They are in TorchScript's subset of Python."""

import torch
from torch import Tensor

# With replacement the fanout alone sets a row's size, so a slip such as sys.maxsize must not get through.
MAX_FANOUT_WITH_REPLACEMENT = 2**20


def check_device(tensor: Tensor, name: str, device: torch.device | None) -> None:
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the graph is on {device}; move one with .to()")


def check_row_count(shape: list[int], name: str, rows: int, what: str) -> None:
    if len(shape) == 0 or shape[0] != rows:
        raise ValueError(f"{name} has shape {shape}, but needs one row for each of {rows} {what}")


def check_per_edge(values: Tensor, name: str, num_edges: int) -> None:
    if values.dim() != 1 or values.size(0) != num_edges:
        raise ValueError(f"{name} has shape {list(values.shape)}, but needs one number per edge: [{num_edges}]")


def check_real(values: Tensor, name: str) -> None:
    if torch.is_complex(values):  # torch 2.3 cannot compile the method
        raise TypeError(f"{name} must be real{_unlike(values)}; take .real and .imag in turn")


def check_floats(values: Tensor, name: str) -> None:
    if not values.is_floating_point():
        raise TypeError(f"{name} must hold floating-point numbers{_unlike(values)}; convert it with .float()")


def checked_integers(values: Tensor, name: str) -> Tensor:
    """As int32 or int64."""
    if values.dtype == torch.int64 or values.dtype == torch.int32:
        return values
    if (values.is_floating_point() or values.is_complex() or values.dtype == torch.bool) and values.numel() > 0:
        raise TypeError(f"{name} must hold integers{_unlike(values)}; convert whole numbers with .long()")
    return values.long()


def checked_ids(ids: Tensor, name: str, mask_of: int | None) -> Tensor:
    """One-dimensional `checked_integers`. With `mask_of`, a boolean mask of that length names its true items."""
    if ids.dim() != 1:
        raise ValueError(f"{name} must be a one-dimensional list of ids, but has shape {list(ids.shape)}")
    if mask_of is not None and ids.dtype == torch.bool:
        if ids.size(0) != mask_of:
            raise ValueError(f"{name} is a mask of length {ids.size(0)}, but it needs length {mask_of}")
        return ids.nonzero().view(-1)
    return checked_integers(ids, name)


def checked_head_weights(weight: Tensor, num_edges: int, x: Tensor) -> Tensor:
    """`aggregate`'s own weights as [num_edges], or as [num_edges, heads] with two heads or more."""
    check_row_count(list(weight.shape), "weight", num_edges, "edges")
    while weight.dim() > 1 and weight.size(-1) == 1:
        weight = weight.squeeze(-1)
    heads = list(weight.shape[1:])
    if heads != list(x.shape[1 : weight.dim()]):
        raise ValueError(
            f"weight has rows of shape {heads}, which must be the first dimensions of the rows of x, "
            f"{list(x.shape[1:])}; view x as [num_src, heads, width] for a weight of [num_edges, heads]"
        )
    if weight.dim() == 1:
        return weight
    return weight.flatten(1).sum(1) if 0 in heads else weight.flatten(1)


def compressed_parts(adj: Tensor, name: str) -> tuple[Tensor, Tensor, Tensor, int]:
    """Of a CSR or CSC tensor: pointers, indices, values and the number of sources. No entry is read."""
    if adj.layout != torch.sparse_csr and adj.layout != torch.sparse_csc:
        raise TypeError(
            f"{name} must be a sparse CSR or CSC tensor{_unlike(adj, True)}; call .to_sparse_csr() on a [dst, src] "
            "matrix, .to_sparse_csc() on a [src, dst] one, or use Graph.from_edges for an edge list"
        )
    if adj.dim() != 2:
        raise ValueError(f"{name} must be a matrix with one value per edge, but has shape {list(adj.shape)}")
    if adj.layout == torch.sparse_csr:
        indptr, indices, num_dst, num_src = adj.crow_indices(), adj.col_indices(), adj.size(0), adj.size(1)
    else:
        indptr, indices, num_dst, num_src = adj.ccol_indices(), adj.row_indices(), adj.size(1), adj.size(0)
    values = adj.values()
    if indices.dtype != indptr.dtype or (indptr.dtype != torch.int32 and indptr.dtype != torch.int64):
        raise TypeError(f"{name}'s index arrays must both be int32 or int64, not {indptr.dtype} and {indices.dtype}")
    if indptr.dim() != 1 or indptr.size(0) != num_dst + 1 or indices.shape != values.shape:
        raise ValueError(
            f"{name} has broken pointers or values: {num_dst} destinations need {num_dst + 1} pointers and a value "
            f"per index, but it has {indptr.numel()} pointers, {indices.numel()} indices and {values.numel()} values"
        )
    return indptr, indices, values, num_src


def stands_for_ones(values: Tensor) -> bool:
    """Whether a sparse tensor's values say that it has no weights: one 1 of the default dtype, expanded."""
    if values.requires_grad or (values.size(0) > 0 and values.stride(0) != 0) or values.dtype != torch.ones([0]).dtype:
        return False
    return values.size(0) == 0 or float(values[0]) == 1


def check_pointers(indptr: Tensor, num_edges: int, name: str) -> None:
    first, last = int(indptr[0]), int(indptr[-1])
    if first != 0 or last != num_edges:
        raise ValueError(
            f"{name} has broken pointers: they must run from 0 to its {num_edges} entries, "
            f"but run from {first} to {last}"
        )
    falls = (indptr[1:] < indptr[:-1]).nonzero()
    if falls.size(0) > 0:
        row = int(falls[0])
        raise ValueError(
            f"{name} has broken pointers: they must never fall, but pointer {row} is "
            f"{int(indptr[row])} and the next is {int(indptr[row + 1])}"
        )


def check_sides(num_src: int, num_dst: int, name: str) -> None:
    if num_src != num_dst:
        raise ValueError(
            f"{name} must be square, but has {num_src} sources and {num_dst} destinations; "
            "use a HeteroGraph for two kinds of node"
        )


def check_layers(count: int) -> None:
    if count == 0:
        raise ValueError("fanouts is empty; it needs an integer per layer, such as [10, 5]")


def check_at_least(number: int, name: str, minimum: int) -> None:
    if number < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {number}")


# TorchScript reads a global only as a default.
def checked_fanout(count: int, name: str, replace: bool, limit: int = MAX_FANOUT_WITH_REPLACEMENT) -> int:
    """A count, or -1 for every edge."""
    check_at_least(count, name, -1)
    if replace and count > limit:
        raise ValueError(f"{name} is {count}, past the limit of {limit} with replacement; -1 takes every edge")
    return count if count < 1 << 62 else -1


def check_edge_dir(edge_dir: str) -> None:
    if edge_dir not in ["in", "out"]:
        raise ValueError(f"edge_dir must be 'in' or 'out', not '{edge_dir}'")


def _unlike(tensor: Tensor, in_layout: bool = False) -> str:
    """TorchScript would print a dtype or a layout as a number."""
    if torch.jit.is_scripting():
        return ""
    return f", not {tensor.layout if in_layout else tensor.dtype}"
