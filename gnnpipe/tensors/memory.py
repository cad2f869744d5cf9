"""Large arrays that are read at random."""

import numpy as np
import torch
from torch import Tensor


def large_empty(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised vector. NumPy asks the system for huge pages, which are cheaper to fault in and to look up."""
    if device.type != "cpu" or size < 2**20:
        return torch.empty(size, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(size * dtype.itemsize, np.uint8)).view(dtype)


def split_copies(tensor: Tensor, sizes: list[int], dim: int = 0) -> list[Tensor]:
    """Pieces in memory of their own, for one call of torch, whose stub has the wrong result."""
    pieces: list[Tensor] = torch.split_with_sizes_copy(tensor, sizes, dim)  # type: ignore[func-returns-value,assignment]
    return pieces
