"""Moves batches to the device that trains."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from gnnpipe.record import map_tensors as map_records

Item = TypeVar("Item")
MapTensors = Callable[[Item, Callable[[Tensor], Tensor]], Item]


def as_device(device: Any) -> torch.device:
    """With its index, since the current device is a setting of each thread."""
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, TypeError, AssertionError) as error:
        raise ValueError(f"device must be a device of this machine, such as 'cpu', not {device!r}: {error}") from None


def send(batch: Item, map_tensors: MapTensors[Item], device: torch.device, ahead: bool) -> Item:
    """A worker that is `ahead` copies to a GPU on a side stream, and waits there while the model computes."""
    if not (ahead and device.type == "cuda"):
        return map_tensors(batch, lambda tensor: tensor.to(device))
    stream = torch.cuda.Stream(device)

    def copy(tensor: Tensor) -> Tensor:
        if not tensor.is_cpu:
            return tensor.to(device)
        with torch.cuda.stream(stream):
            return tensor.contiguous().pin_memory().to(device, non_blocking=True)

    with torch.cuda.device(device):
        batch = map_tensors(batch, copy)
    stream.synchronize()
    return batch


def receive(batch: Item, map_tensors: MapTensors[Item], device: torch.device) -> None:
    """Keeps the side stream from reusing a batch's memory while the consumer's stream still reads it."""
    if device.type == "cuda":
        for tensor in tensors_in(batch, map_tensors):
            tensor.record_stream(torch.cuda.current_stream(device))


def tensors_in(value: Any, map_tensors: MapTensors[Any] = map_records) -> list[Tensor]:
    found = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(value, note)
    return found
