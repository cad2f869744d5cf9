"""Moves batches to the device that trains."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import TypeVar, cast

import torch
from torch import Tensor

from gnnpipe.loading.threads import worker_number
from gnnpipe.record import Record, map_tensors
from gnnpipe.tensors.buffers import pinned_empty

Item = TypeVar("Item")
Device = torch.device | str | int

_GPU = "cuda"


def as_device(device: Device) -> torch.device:
    """With its index, since the current device is a setting of each thread."""
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, TypeError, AssertionError) as error:
        raise ValueError(f"device must be a device of this machine, such as 'cpu', not {device!r}: {error}") from None


def is_gpu(device: torch.device | None) -> bool:
    """Whether it has CUDA's streams."""
    return device is not None and device.type == _GPU


def suits_threads(device: torch.device | None) -> bool:
    """Other devices, MPS among them, must be left to the loop's own thread."""
    return device is None or device.type == "cpu" or is_gpu(device)


def send(batch: Item, device: torch.device | None) -> Item:
    """`batch` on `device`. Copies to a GPU are queued on the current stream, and there are few of them."""
    if device is None:
        return batch
    if not is_gpu(device):
        return cast(Item, batch.to(device) if isinstance(batch, Record) else map_tensors(batch, lambda t: t.to(device)))
    by_dtype: defaultdict[torch.dtype, dict[Hashable, Tensor]] = defaultdict(dict)

    def note(tensor: Tensor) -> Tensor:
        is_plain = tensor.is_cpu and tensor.layout == torch.strided and not tensor.requires_grad
        if is_plain and tensor.numel() > 0 and not tensor.is_pinned():
            by_dtype[tensor.dtype][_place_of(tensor)] = tensor
        return tensor

    batch = map_tensors(batch, note)
    arrived: dict[Hashable, Tensor] = {}
    for dtype, tensors in by_dtype.items():
        sizes = [tensor.numel() for tensor in tensors.values()]
        joined = torch.cat([tensor.reshape(-1) for tensor in tensors.values()], out=pinned_empty([sum(sizes)], dtype))
        pieces = joined.to(device, non_blocking=True).split_with_sizes(sizes)
        # With `.data`, autograd does not take a write to one piece for a write to all.
        arrived |= {key: piece.view(tensors[key].shape).data for key, piece in zip(tensors, pieces, strict=True)}

    def move(tensor: Tensor) -> Tensor:
        piece = None if tensor.requires_grad else arrived.get(_place_of(tensor))
        return tensor.to(device, non_blocking=True) if piece is None else piece

    return cast(Item, map_tensors(batch, move))


def _place_of(tensor: Tensor) -> Hashable:
    """Equal for tensors that are the same memory, such as one block's sources and the next one's destinations."""
    if tensor.layout != torch.strided:
        return None
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


class SideStreams:
    """Lets one pass's workers use a GPU beside the loop, each on a stream of its own.

    Workers that sample there `share` one: an index that one of them builds is used by the others as soon as it is
    queued, and only a stream keeps such work in order.
    """

    def __init__(self, gpu: torch.device, share: bool) -> None:
        self.gpu, self._share = gpu, share
        self._begun = torch.cuda.current_stream(gpu).record_event()  # the graph and its features exist by then
        self._used: set[torch.cuda.Stream] = set()

    @contextmanager
    def working(self) -> Iterator[torch.cuda.Stream]:
        stream = _stream_of(self.gpu, 0 if self._share else worker_number())
        if stream not in self._used:
            stream.wait_event(self._begun)
            self._used.add(stream)
        with torch.cuda.stream(stream):
            yield stream

    def receive(self, batch: object, done: torch.cuda.Event) -> None:
        """Makes the loop's stream wait for `batch`, and keeps the worker's from reusing its memory too soon."""
        stream = torch.cuda.current_stream(self.gpu)
        stream.wait_event(done)
        for tensor in _held_by(batch, set()):
            if tensor.device == self.gpu:
                tensor.record_stream(stream)

    def close(self) -> None:
        """Work for batches that were never handed out may still read the graph, which the loop could free."""
        for stream in list(self._used):
            torch.cuda.current_stream(self.gpu).wait_stream(stream)


@cache
def _stream_of(gpu: torch.device, worker: int) -> torch.cuda.Stream:
    """The same in every pass, as the allocator keeps freed memory apart for each stream."""
    return torch.cuda.Stream(gpu)


def _held_by(value: object, seen: set[int]) -> Iterator[Tensor]:
    """Every dense tensor that `value` refers to: unlike `tensors_in`, also those that are derived."""
    if isinstance(value, Tensor):
        if value.layout in (torch.sparse_csr, torch.sparse_bsr):
            yield from (value.crow_indices(), value.col_indices(), value.values())
        elif value.layout in (torch.sparse_csc, torch.sparse_bsc):
            yield from (value.ccol_indices(), value.row_indices(), value.values())
        elif value.is_sparse:  # the public accessors refuse one that is not coalesced
            yield from (value._indices(), value._values())
        else:
            yield value
    elif id(value) not in seen and not isinstance(value, (type, ModuleType)):
        seen.add(id(value))
        parts = value if isinstance(value, (dict, list, tuple)) else getattr(value, "__dict__", ())
        for part in list(parts.values() if isinstance(parts, dict) else parts):
            yield from _held_by(part, seen)


def tensors_in(value: object) -> list[Tensor]:
    found = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor)
        return tensor

    map_tensors(value, note)
    return found
