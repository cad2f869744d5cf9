"""What every loader shares: epochs, order, randomness, ranks, threads and resuming."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Generic, TypeVar, cast

import numpy as np
import torch
import torch.distributed as dist
from torch import Generator, Tensor

from gnnpipe.loading.schedule import Cuts, cuts_by_count
from gnnpipe.loading.threads import run_ahead, suitable_thread_count
from gnnpipe.loading.transfer import as_device, receive, send
from gnnpipe.record import map_tensors
from gnnpipe.sampling.arguments import check_flag
from gnnpipe.tensors.inputs import as_int

Item = TypeVar("Item")

_ORDER, _BATCHES = range(2)  # an epoch's independent random streams
_BYTES_AHEAD = 1 << 30
_CPU = torch.device("cpu")


@dataclass
class _Place:
    epoch: int
    batch: int  # how many of the epoch's batches this rank has had
    is_left: bool = False  # its loop has ended, at the last batch or before


class Loader(Generic[Item]):
    """Epochs of batches over `num_items` items. A subclass defines `make_batch`.

    Args:
        batch_size: items per batch, on each rank.
        shuffle: a new order in every epoch.
        drop_last: leave out the items that do not fill a last batch on every rank.
        seed: with the epoch and a batch's number, it decides the batch. Drawn from torch's generator by default.
        num_threads: threads that prepare batches; 0 prepares each in the loop itself. By default, it suits the machine.
        prefetch: how many tasks, each a batch or a run of small ones, are prepared ahead. By default one per
            thread and one more, but as few as two where their features would pass 1 GiB.
        device: where batches are moved.
        distributed: share each epoch among the ranks of `torch.distributed`.

    >>> class Squares(Loader):
    ...     def make_batch(self, index, generator):
    ...         return index**2
    >>> [squares.tolist() for squares in Squares(5, batch_size=2)]
    [[0, 1], [4, 9], [16]]
    """

    # A subclass may set these, after calling the constructor.
    home: torch.device = _CPU  # where the `index` and `generator` of `make_batch` are
    batches_per_task = 1  # the most that `make_batches` is given; it must not depend on the thread count
    is_trained = False  # batches hold values that training changes, so none may be made ahead
    collective: object = None  # a store that every rank must call in the same order

    def __init__(
        self,
        num_items: int,
        *,
        batch_size: int = 1024,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        num_threads: int | None = None,
        prefetch: int | None = None,
        device: torch.device | str | int | None = None,
        distributed: bool = False,
    ) -> None:
        self.num_items = num_items
        self.batch_size = min(as_int(batch_size, "batch_size", 1), 2**40)
        self.shuffle = check_flag(shuffle, "shuffle")
        self.drop_last = check_flag(drop_last, "drop_last")
        self.seed = int(torch.randint(2**62, (), device=_CPU)) if seed is None else as_int(seed, "seed")
        self.num_threads = None if num_threads is None else as_int(num_threads, "num_threads")
        self.prefetch = None if prefetch is None else as_int(prefetch, "prefetch", 1)
        self.device = None if device is None else as_device(device)
        self.rank, self.world_size = 0, 1
        self._next = self._place = _Place(0, 0)
        if check_flag(distributed, "distributed"):
            if not (dist.is_available() and dist.is_initialized()):
                raise ValueError("distributed=True needs a process group; call torch.distributed.init_process_group")
            self.rank, self.world_size = dist.get_rank(), dist.get_world_size()
            self._agree()

    def make_batch(self, index: Tensor, generator: Generator) -> Item:
        """The batch of the items at `index`, with all its randomness from `generator`. Threads call it at once."""
        raise NotImplementedError

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> Iterable[Item]:
        """Consecutive batches, for subclasses that make several faster than each."""
        return [self.make_batch(index, generator) for index in indexes]

    def map_tensors(self, batch: Item, move: Callable[[Tensor], Tensor]) -> Item:
        """`batch` with `move(tensor)` in place of each tensor."""
        return cast(Item, map_tensors(batch, move))

    def feature_bytes(self, batch: Item) -> int:
        """Roughly how large a batch is, where that should limit prefetching."""
        return 0

    def identity(self) -> list[Tensor]:
        """Tensors that say which items these are, and so must be equal on all ranks."""
        return []

    def cuts(self, order: Callable[[], np.ndarray[Any, Any]]) -> Cuts:
        """Where the items, which come in `order()`, are cut into the batches of all ranks."""
        return cuts_by_count(self.num_items, self.batch_size, self.drop_last, self.world_size)

    def default_thread_count(self) -> int:
        # A thread's collective calls could cross those that the loop makes on the same store.
        return suitable_thread_count() if self.collective is None else 0

    def __len__(self) -> int:
        """The batches of the whole epoch that is running or comes next, on this rank."""
        epoch = (self._next if self._place.is_left else self._place).epoch
        return (len(self.cuts(partial(self._order, epoch))) - 1) // self.world_size

    def set_epoch(self, epoch: int) -> None:
        """Names the epoch of the next pass. Without it, passes count up from 0."""
        epoch = as_int(epoch, "epoch")
        self._next = self._place = self._next if epoch == self._next.epoch else _Place(epoch, 0)

    def state_dict(self) -> dict[str, int]:
        """The place just after the last batch that was handed out."""
        return {"seed": self.seed, "epoch": self._place.epoch, "batch": self._place.batch, **self.settings()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass yield the rest of the epoch in which `state` was taken."""
        if not isinstance(state, Mapping) or self.state_dict().keys() - state.keys():
            raise ValueError(f"state must be what a {type(self).__name__}'s state_dict returned, not {state!r}")
        for name, value in self.settings().items():
            if state[name] != value:
                raise ValueError(
                    f"state was saved with {name}={state[name]}, but this loader has {name}={value}; "
                    "build it as before, or start a whole epoch with set_epoch"
                )
        seed, epoch, batch = (as_int(state[name], f"state[{name!r}]") for name in ("seed", "epoch", "batch"))
        self.seed, self._place = seed, _Place(epoch, batch)
        self._next = self._place

    def settings(self) -> dict[str, int]:
        """What a saved state must have in common with the loader that resumes from it."""
        return {name: getattr(self, name) for name in ("num_items", "batch_size", "shuffle", "drop_last", "world_size")}

    def __iter__(self) -> Iterator[Item]:
        if self.world_size > 1:
            self._agree(checksum=sum(zlib.crc32(part.contiguous().numpy(force=True).data) for part in self.identity()))
        self._place = place = self._next
        self._next = _Place(place.epoch + 1, 0)
        order = self._order(place.epoch)
        return self._run(place, order, self.cuts(lambda: order))

    def _agree(self, **facts: int) -> None:
        """Takes rank 0's seed and place, once all ranks are seen to hold the same items."""
        reports: list[Any] = [None] * self.world_size
        settings = Loader.settings(self) | facts
        dist.all_gather_object(reports, (self.seed, self._next.epoch, self._next.batch, settings))
        for rank, (*_, theirs) in enumerate(reports):
            if theirs != reports[0][-1]:
                raise ValueError(
                    f"distributed=True shares out the items itself, so every rank must pass all of them and the same "
                    f"options; rank 0 has {reports[0][-1]}, but rank {rank} has {theirs}"
                )
        self.seed, epoch, batch, _ = reports[0]
        self._next = self._place = _Place(epoch, batch)

    def _order(self, epoch: int) -> np.ndarray[Any, Any]:
        order = np.arange(self.num_items, dtype=np.int64)
        if self.shuffle:
            np.random.default_rng(self.random_stream(epoch, _ORDER)).shuffle(order)
        return order

    def random_stream(self, *key: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=key)

    def _threads_and_depth(self, num_tasks: int) -> tuple[int, int]:
        threads = self.num_threads
        if threads is None:
            threads = self.default_thread_count() if num_tasks > 1 else 0
        if self.is_trained or self.collective is not None:
            threads = min(threads, int(not self.is_trained))
        depth = min(self.prefetch or threads + 1, num_tasks)
        return min(threads, depth), depth

    def _run(self, place: _Place, order: np.ndarray[Any, Any], cuts: Cuts) -> Iterator[Item]:
        per_task = 1 if self.is_trained else self.batches_per_task
        spans = list(pairwise(cuts.tolist()))[self.rank :: self.world_size]
        # A task is always made whole, so that a resumed epoch draws what the first run did.
        firsts = range(place.batch - place.batch % per_task, len(spans), per_task)
        threads, depth = self._threads_and_depth(len(firsts))
        base = int(self.random_stream(place.epoch, _BATCHES).generate_state(1, np.uint64)[0])
        device = self.device
        # Ranks must run equally far ahead on a collective store, whatever the size of their batches.
        adapts = threads > 0 and self.prefetch is None and self.collective is None
        ahead = min(depth, 2) if adapts else depth  # until a task has shown its size

        def task(first: int) -> list[Item]:
            nonlocal ahead
            # An odd step keeps the low 32 bits apart, which are all that the CPU's generator reads.
            step = (first * self.world_size + self.rank) * 0x9E3779B97F4A7C15
            generator = Generator(self.home).manual_seed((base + step) % 2**64)
            indexes = [torch.from_numpy(order[start:end].copy()) for start, end in spans[first : first + per_task]]
            if self.home != _CPU:
                indexes = [index.to(self.home) for index in indexes]
            batches = list(self.make_batches(indexes, generator))[max(place.batch - first, 0) :]
            if adapts and batches:
                ahead = min(depth, max(_BYTES_AHEAD // (self.feature_bytes(batches[0]) * len(batches) + 1), 2))
            if device is not None:
                batches = [send(batch, self.map_tensors, device, threads > 0) for batch in batches]
            return batches[::-1]

        results = run_ahead((partial(task, first) for first in firsts), threads, lambda: ahead, self.collective)
        try:
            for batches in results:
                while batches:
                    if device is not None and threads > 0:
                        receive(batches[-1], self.map_tensors, device)
                    place.batch += 1
                    yield batches.pop()  # not kept, so that its memory is free once the loop drops it
        finally:
            place.is_left = True
            results.close()
        if self._place is place:
            self._place = self._next
