"""What every loader shares: epochs, order, randomness, ranks, threads and resuming."""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from collections.abc import Generator as Batches
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import islice, pairwise
from typing import Any, Generic, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Generator, Tensor

from gnnpipe.loading.reads import Reads
from gnnpipe.loading.schedule import Cuts, Epochs, cuts_by_count
from gnnpipe.loading.threads import run_ahead, suitable_thread_count, wait_for_turn
from gnnpipe.loading.trainers import Shareable
from gnnpipe.loading.transfer import Device, SideStreams, as_device, is_gpu, send, suits_threads
from gnnpipe.sampling.arguments import check_flag
from gnnpipe.tensors.inputs import as_int
from gnnpipe.tensors.mapping import Array
from gnnpipe.tensors.writes import write_count

Item = TypeVar("Item")

_ORDER, _BATCHES = range(2)  # an epoch's independent random streams
_BYTES_AHEAD = 1 << 30
_CPU = torch.device("cpu")


class Loader(Shareable, Generic[Item]):
    """Epochs of batches over `num_items` items. A subclass defines `make_batch`.

    Args:
        batch_size: items per batch, on each rank.
        shuffle: a new order in every epoch.
        drop_last: leave out the items that do not fill a last batch on every rank.
        seed: with the epoch and a batch's number, it decides the batch. Drawn from torch's generator by default.
        num_threads: threads that prepare batches; 0 makes each when the loop asks. By default, it suits the machine.
        prefetch: how many tasks, each a batch or a run of small ones, are prepared ahead. By default one per
            thread and one more, but as few as two where their features would pass 1 GiB.
        device: where batches are moved.
        distributed: share each epoch among the ranks of `torch.distributed`, if there are several. Lightning,
            Fabric and Accelerate do so without it, for a loader that they are given.

    >>> class Squares(Loader):
    ...     def make_batch(self, index, generator):
    ...         return index**2
    >>> [squares.tolist() for squares in Squares(5, batch_size=2)]
    [[0, 1], [4, 9], [16]]
    """

    # A subclass may set these, after calling the constructor or in `begin_pass`.
    home: torch.device = _CPU  # where the `index` and `generator` of `make_batch` are
    batches_per_task = 1  # the most that `make_batches` is given; it must not depend on the thread count
    is_trained = False  # batches hold values that training changes, so none may be made ahead
    collective: object = None  # a store that every rank must call in the same order
    works_ahead = True  # False in a pass where each batch must be made of what is there when the loop asks for it
    _tensors_read: Sequence[Tensor] = ()
    _ranks_of_pass = 0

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
        device: Device | None = None,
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
        self.distributed = check_flag(distributed, "distributed")
        self._epochs, self._reads = Epochs(), Reads()
        # Trainers name the epoch through `sampler.set_epoch`, and look for a `batch_sampler` beside it.
        self.sampler = self._epochs
        self.batch_sampler: object = None

    @property
    def world_size(self) -> int:
        """The ranks that share an epoch. A trainer may start them after the loader is built."""
        is_shared = self.distributed or self.is_shared_by_trainer
        return dist.get_world_size() if is_shared and dist.is_available() and dist.is_initialized() else 1

    @property
    def rank(self) -> int:
        return dist.get_rank() if self.world_size > 1 else 0

    def begin_pass(self) -> None:
        """Called before each pass's first batch, once its seed is settled: the time to read arguments again."""

    def reads_from(self, tensors: list[Tensor]) -> None:
        """Names the tensors that batches take their values from. They decide what threads may do.

        Once the loop writes to one, what was made ahead is dropped, and the rest of the pass has no threads.
        """
        self.is_trained = any(tensor.requires_grad for tensor in tensors)
        self._tensors_read = tensors

    def make_batch(self, index: Tensor, generator: Generator) -> Item:
        """The batch of the items at `index`, with all its randomness from `generator`. Threads call it at once."""
        raise NotImplementedError

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> Iterable[Item]:
        """Consecutive batches, for subclasses that make several faster than each.

        Without threads, each is taken from the result only when the loop asks for it.
        """
        return [self.make_batch(index, generator) for index in indexes]

    def feature_bytes(self, batch: Item) -> int:
        """Roughly how large a batch is, where that should limit prefetching."""
        return 0

    def identity(self) -> list[Tensor]:
        """Tensors that say which items these are, and so must be equal on all ranks."""
        return []

    def cuts(self, order: Callable[[], Array]) -> Cuts:
        """Where the items, which come in `order()`, are cut into the batches of all ranks."""
        return cuts_by_count(self.num_items, self.batch_size, self.drop_last, self.world_size)

    def default_thread_count(self) -> int:
        # A thread's collective calls could cross those that the loop makes on the same store.
        return suitable_thread_count(self.batches_per_task > 1) if self.collective is None else 0

    def __len__(self) -> int:
        """The batches of a whole epoch on this rank."""
        return (len(self.cuts(partial(self._order, 0))) - 1) // self.world_size

    def set_epoch(self, epoch: int) -> None:
        """Names the epoch of the next pass. Without it, passes count up from 0."""
        self._epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, int]:
        """The place just after the last batch that was handed out."""
        place, ranks = self._epochs.latest, self._ranks_of_pass or self.world_size  # a trainer may have stopped since
        return {"seed": self.seed, "epoch": place.epoch, "batch": place.batch, **self.settings(), "world_size": ranks}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass yield the rest of the epoch in which `state` was taken."""
        if not isinstance(state, Mapping) or {"seed", "epoch", "batch"} - state.keys():
            raise ValueError(f"state must be what a {type(self).__name__}'s state_dict returned, not {state!r}")
        for name, value in self.settings().items():
            if state.get(name, 0) != value:
                raise ValueError(
                    f"state was saved with {name}={state.get(name)}, but this loader has {name}={value}; "
                    "build it as before, or start a whole epoch with set_epoch"
                )
        self.seed, epoch, batch = (as_int(state[name], f"state[{name!r}]") for name in ("seed", "epoch", "batch"))
        self._epochs.go_to(epoch, batch)

    def settings(self) -> dict[str, int]:
        """What a saved state must have in common with the loader that resumes from it."""
        return {name: getattr(self, name) for name in ("num_items", "batch_size", "shuffle", "drop_last", "world_size")}

    def __iter__(self) -> Iterator[Item]:
        # Nothing happens before the first batch is asked for: Lightning calls `iter`, and only then names the epoch.
        with _as_in_a_worker():
            self._agree()
            self.works_ahead = self.num_threads != 0
            self.begin_pass()
            order = self._order(self._epochs.next.epoch)
            spans = list(pairwise(self.cuts(lambda: order).tolist()))[self.rank :: self.world_size]
        place, self._ranks_of_pass = self._epochs.begin(), self.world_size

        def counted(batch: Item) -> Item:
            place.batch += 1
            return batch

        items = [order[start:end] for start, end in spans]
        # Ranks on a collective store cannot each decide to start over.
        watched = [
            each
            for each in self._tensors_read
            if self.works_ahead and self.collective is None and not each.is_inference()
        ]
        writes, batches = list(map(write_count, watched)), self._batches_from(place.epoch, place.batch, items)
        try:
            while place.batch < len(items):
                if watched and list(map(write_count, watched)) != writes:
                    batches.close()
                    self.works_ahead, watched = False, []
                    with _as_in_a_worker():
                        self.begin_pass()
                    batches = self._batches_from(place.epoch, place.batch, items)
                yield counted(next(batches))  # no name holds it, so that its memory is free once the loop drops it
        finally:
            batches.close()
        if self._epochs.latest is place:
            self._epochs.latest = self._epochs.next

    def _agree(self) -> None:
        """Takes rank 0's seed and place, once all ranks are seen to hold the same items."""
        if self.world_size == 1:
            if self.distributed and int(os.environ.get("WORLD_SIZE", 1)) > 1:
                raise ValueError("distributed=True needs a process group; call torch.distributed.init_process_group")
            return
        checksum = sum(zlib.crc32(part.contiguous().numpy(force=True).data) for part in self.identity())
        reports: list[Any] = [None] * self.world_size
        place = self._epochs.next
        dist.all_gather_object(reports, (self.seed, place.epoch, place.batch, self.settings() | {"checksum": checksum}))
        for rank, (*_, theirs) in enumerate(reports):
            if theirs != reports[0][-1]:
                raise ValueError(
                    "the loader shares out the items itself, so every rank must pass all of them and the same options; "
                    f"rank 0 has {reports[0][-1]}, but rank {rank} has {theirs}. To share them out yourself, leave out "
                    "distributed=True and Accelerate's prepare, and give Lightning use_distributed_sampler=False"
                )
        self.seed, epoch, batch, _ = reports[0]
        self._epochs.go_to(epoch, batch)

    def _order(self, epoch: int) -> Array:
        return self.shuffler(epoch).permutation(self.num_items) if self.shuffle else np.arange(self.num_items)

    def shuffler(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng(self.random_stream(epoch, _ORDER))

    def random_stream(self, *key: int) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.seed, spawn_key=key)

    def _devices(self) -> list[torch.device]:
        return list(dict.fromkeys([self.home, *(tensor.device for tensor in self._tensors_read)]))

    def _threads_and_depth(self, num_tasks: int) -> tuple[int, int]:
        threads = self.num_threads
        if threads is None:
            threads = self.default_thread_count() if num_tasks > 1 else 0
        if self.is_trained or not self.works_ahead or not all(map(suits_threads, self._devices())):
            threads = 0
        if self.collective is not None:
            threads = min(threads, 1)
        depth = min(self.prefetch or threads + 1, num_tasks)
        return min(threads, depth), depth

    def _batches_from(self, epoch: int, start: int, items: list[Array]) -> Batches[Item, None, None]:
        """Those of `items[start:]`."""
        per_task = 1 if self.is_trained else self.batches_per_task
        # A task is always made whole, so that a resumed epoch draws what the first run did.
        firsts = range(start - start % per_task, len(items), per_task)
        threads, depth = self._threads_and_depth(len(firsts))
        base = int(self.random_stream(epoch, _BATCHES).generate_state(1, np.uint64)[0])
        home, device, rank, world_size = self.home, self.device, self.rank, self.world_size

        def make(first: int) -> Iterator[Item]:
            # An odd step keeps the low 32 bits apart, which are all that the CPU's generator reads.
            generator = Generator(home).manual_seed((base + (first * world_size + rank) * 0x9E3779B97F4A7C15) % 2**64)
            indexes = [torch.from_numpy(index.astype(np.int64)) for index in items[first : first + per_task]]
            if home != _CPU:
                indexes = [index.to(home) for index in indexes]
            return islice(self.make_batches(indexes, generator), max(start - first, 0), None)

        if threads > 0:
            yield from self._made_ahead([partial(make, first) for first in firsts], threads, depth)
            return
        for first in firsts:
            wait_for_turn(self.collective)
            with _as_in_a_worker():
                batches = make(first)
            yield from batches if device is None else map(partial(send, device=device), batches)

    def _made_ahead(self, tasks: list[Callable[[], Iterator[Item]]], threads: int, depth: int) -> Iterator[Item]:
        early, late = (self.device, None) if suits_threads(self.device) else (None, self.device)
        gpu = next((each for each in (early, *self._devices()) if each and is_gpu(each)), None)
        streams = None if gpu is None else SideStreams(gpu, share=is_gpu(self.home))
        # Ranks must run equally far ahead on a collective store, whatever the size of their batches.
        adapts = self.prefetch is None and self.collective is None
        ahead = min(depth, 2) if adapts else depth  # until a task has shown its size

        def work(make: Callable[[], Iterator[Item]]) -> tuple[list[Item], Any]:
            nonlocal ahead
            with nullcontext() if streams is None else streams.working() as stream:
                batches = [send(batch, early) for batch in make()]
                if late is None:  # a move drops what is derived
                    for batch in batches:
                        self._reads.prepare(batch)
                    for batch in batches[:1]:  # small batches come in runs, and one speaks for the others
                        self._reads.listen(batch)
                if adapts and batches:
                    ahead = min(depth, max(_BYTES_AHEAD // (self.feature_bytes(batches[0]) * len(batches) + 1), 2))
                return batches[::-1], None if stream is None else stream.record_event()

        results = run_ahead((partial(work, make) for make in tasks), threads, lambda: ahead, self.collective)
        try:
            for batches, done in results:
                while batches:
                    if streams is not None:
                        streams.receive(batches[-1], done)
                    yield send(batches.pop(), late)
        finally:
            results.close()
            if streams is not None:
                streams.close()


def _as_in_a_worker() -> ExitStack:
    """Autocast and a default device belong to the loop's thread. A batch must not depend on where it is made."""
    modes = ExitStack()
    modes.enter_context(torch.autocast("cpu", enabled=False))
    if torch.get_default_device() != _CPU:
        modes.enter_context(_CPU)
    return modes
