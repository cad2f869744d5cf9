"""Memory that sampling reuses from call to call."""

import functools
import threading

import numpy as np
import torch
from torch import Tensor

from gnnpipe.tensors.memory import large_empty

# Beyond this many nodes a table misses the cache so often that hashing is faster, and needs no scratch.
_MAX_TABLE = 2**23


class _Tables(threading.local):
    def __init__(self) -> None:
        self.by_device: dict[torch.device, Tensor] = {}


_tables = _Tables()


def node_table(num_nodes: int, device: torch.device) -> Tensor | None:
    """This thread's int32 table with a slot per node, in any state; None where hashing does better."""
    _keep_freed_memory()
    if num_nodes > _MAX_TABLE:
        return None
    table = _tables.by_device.get(device)
    if table is None or table.shape[0] < num_nodes:
        with torch.inference_mode(False):  # or it could not be written outside that mode
            table = _tables.by_device[device] = large_empty(num_nodes, torch.int32, device)
    return table


@functools.cache
def _keep_freed_memory() -> None:
    """glibc returns freed memory to the system, to be faulted in again by the next call, until it has seen a large
    block freed. This one is never touched, and has the effect of any temporary of its size."""
    np.empty(31 << 20, np.uint8)
