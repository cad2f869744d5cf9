"""Counts what a call costs a device, whether that is real or simulated."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# The host reads a value, or must know a size that depends on values.
WAITS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "unique_consecutive"}
WAITS |= {"_unique", "_unique2", "unique_dim"}
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "set_", "lift_fresh"}


class Cost(TorchDispatchMode):
    """A launch is an operation that reads or writes the device's memory. A few, such as a sort, run several kernels."""

    def __init__(self):
        super().__init__()
        self.launches, self.waits = Counter(), Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func.namespace != "aten":
            return func(*args, **kwargs)
        if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
            with self:
                return func.decompose(*args, **kwargs)
        result = func(*args, **kwargs)
        name = func.overloadpacket.__name__
        tensors = tensors_in([args, *kwargs.values(), result])
        if name not in FREE and not func.is_view and not all(each.is_cpu for each in tensors):
            self.launches[name] += 1
            if _waits(name, args, kwargs, tensors):
                self.waits[name] += 1
        return result


def tensors_in(value):
    if isinstance(value, (list, tuple)):
        return [tensor for each in value for tensor in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def _waits(name, args, kwargs, tensors):
    if name in ("_to_copy", "copy_"):
        return any(each.is_cpu for each in tensors) and not (kwargs.get("non_blocking") or args[2:] == (True,))
    if name.startswith(("index_put", "_index_put")) or name == "index":
        return any(each is not None and (each.dtype == torch.bool or each.is_cpu) for each in args[1])
    return name in WAITS or (name == "repeat_interleave" and kwargs.get("output_size") is None)
