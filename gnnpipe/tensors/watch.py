"""Tells whether a user's tensor has changed since an index was built from it."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor


class Watch:
    """Notices in-place operations on a dense tensor or its views, in constant time. Not for inference tensors."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()
        # Autograd counts writes, to guard what it saves. A new thread has grad enabled, and none of the caller's
        # hooks on saved tensors, which skip the count.
        with ThreadPoolExecutor(1) as pool:
            self._anchor = pool.submit(_Save.apply, torch.empty(0, requires_grad=True), self.tensor).result()

    def is_still(self, tensor: Tensor) -> bool:
        """Whether `tensor` is the watched memory, unchanged."""
        if _identity(tensor) != _identity(self.tensor):
            return False
        try:
            return bool(self._anchor.grad_fn.saved_tensors)
        except RuntimeError:
            return False


def _identity(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.device


class _Save(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, tensor: Tensor) -> Tensor:
        ctx.save_for_backward(tensor)
        return anchor.clone()
