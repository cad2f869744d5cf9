"""Runs a PyG loader's epochs on our engine: threads in place of processes, and small batches sampled together."""

import math
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import DistributedSampler
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkLoader, NodeLoader

from gnnpipe.interop.pyg.assembly import Assembler
from gnnpipe.interop.pyg.requests import Request, Requests
from gnnpipe.interop.pyg.sampler import NeighborSampler, as_output
from gnnpipe.interop.pyg.subgraphs import Subgraph
from gnnpipe.loading.engine import Loader
from gnnpipe.loading.schedule import Cuts
from gnnpipe.loading.threads import suitable_thread_count
from gnnpipe.tensors.inputs import CPU, ArrayLike, as_ids, check_range, check_rows
from gnnpipe.tensors.mapping import Array

Maker = Callable[[], Any]

_PYGS_OWN = {
    *(getattr(kind, name) for kind in (NodeLoader, LinkLoader) for name in ("collate_fn", "filter_fn")),
    NeighborSampler.sample_from_nodes,
    NeighborSampler.sample_from_edges,
}


def _is_stock(method: object) -> bool:
    """Whether neither a subclass nor an assignment has replaced it."""
    return getattr(method, "__func__", None) in _PYGS_OWN


class AllInputs(DistributedSampler[int]):
    """The sampler of a loader that shares out its inputs itself.

    Lightning adds no sharing to one of this kind. Accelerate takes it to a loader of its own, and shares it out there.
    """


class Passes(Loader[Maker]):
    """The passes over a `DataLoader` of PyG's, whose attributes are read again for each.

    The order is ours, unless the loader was given a `sampler` or `batch_sampler`, which is then `chosen`.
    """

    def __init__(self, loader: Any, make_requests: Callable[[], Requests], shuffle: bool, chosen: Any) -> None:
        self.loader, self._make_requests, self.chosen = loader, make_requests, chosen
        self.follows_torch = loader.seed is None
        self._has_run, self._first_epoch = False, 0
        self._resumed_epoch: int | None = None  # whose rest is still to come
        self._chosen_cuts: Cuts | None = None
        self._assembler = Assembler()
        is_shared_out = isinstance(getattr(chosen, "sampler", chosen), DistributedSampler)
        if loader.distributed and chosen is loader.batch_sampler and not is_shared_out:
            raise ValueError("distributed=True cannot share out a batch_sampler; give that a DistributedSampler")
        if chosen is loader.batch_sampler or (chosen is None and not hasattr(loader.sampler, "set_epoch")):
            loader.sampler.set_epoch = self.set_epoch  # this sampler is not the user's
        elif loader.batch_sampler is not None:
            vars(loader.batch_sampler)["sampler"] = _Listening(loader.sampler, self)  # Lightning replays assignments
        super().__init__(
            len(chosen) if chosen is loader.sampler and _is_sized(chosen) else len(loader.dataset),
            batch_size=loader.batch_size or getattr(chosen, "batch_size", None) or 1,
            shuffle=shuffle,
            drop_last=loader.drop_last,
            seed=loader.seed or 0,
            num_threads=min(loader.num_workers, suitable_thread_count())
            if loader.num_threads is None
            else loader.num_threads,
            prefetch=loader.prefetch,
            distributed=loader.distributed and not is_shared_out,
        )

    @property
    def _neighbors(self) -> Any:
        return self.loader.node_sampler if isinstance(self.loader, NodeLoader) else self.loader.link_sampler

    def can_sample(self) -> bool:
        """Whether the sampling is ours. Other samplers and hooks may do anything, so PyG runs them."""
        sampler = self._neighbors
        return isinstance(sampler, NeighborSampler) and all(
            map(_is_stock, (self.loader.collate_fn, sampler.sample_from_nodes, sampler.sample_from_edges))
        )

    def can_run(self) -> bool:
        """An order of unknown length may have no end, so it cannot be listed."""
        return self.can_sample() and _is_sized(self.loader.batch_sampler)

    def batches(self) -> Iterator[Any]:
        """One pass. Nothing is decided before the first batch is asked for: a trainer names the epoch late."""
        if self.follows_torch and self._resumed_epoch is None:
            # A restarted program seeds torch as the first one did, which alone would bring the first epochs back.
            drawn = int(torch.randint(2**62, (), generator=self.loader.generator, device=CPU))
            self.seed = drawn + self._first_epoch
        self._has_run, self._resumed_epoch = True, None
        with closing(iter(self)) as makers:  # type: ignore[type-var]
            for maker in makers:
                yield maker()

    def batch(self, index: ArrayLike) -> Any:
        """The batch of the inputs at `index`."""
        sampler = self._neighbors
        sampler.graph.refresh()
        self._read_loader()
        request = self._requests(self._as_index(index, "index"), None)
        return self._maker(request, sampler.subgraphs([request], None)[0], False)()

    def begin_pass(self) -> None:
        self._neighbors.graph.begin_pass()
        self._read_loader()

    def _read_loader(self) -> None:
        loader, sampler = self.loader, self._neighbors
        self._requests: Requests = self._make_requests()
        num_seeds = math.ceil(self.batch_size * self._requests.seeds_per_input)
        self.batches_per_task = sampler.graph.batches_per_pass(sampler.picking(), num_seeds)
        values = [x for store in getattr(loader.data, "stores", ()) for x in store.values()]
        values += [self._requests.inputs.time, getattr(loader, "edge_label", None)]
        self.reads_from([x for x in values if isinstance(x, Tensor)])

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> Iterator[Maker]:
        """Small batches are sampled together, but each is put together only when its turn comes."""
        # Loaders with one seed must not share their draws unless they share their inputs.
        inputs = torch.stack([ids.index_select(0, indexes[0]) for ids in self._requests.ids])
        generator.manual_seed(generator.initial_seed() ^ zlib.crc32(inputs.numpy().data))
        requests = [self._requests(index, generator) for index in indexes]
        found = self._neighbors.subgraphs(requests, generator)
        is_watched = not self.works_ahead and len(indexes) > 1 and self._neighbors.graph.can_change
        stamps = list(map(self._stamp, indexes, found)) if is_watched else []
        for i, index in enumerate(indexes):
            if is_watched and i > 0 and not all(map(torch.equal, stamps[i], self._stamp(index, found[i]))):
                requests[i] = self._requests(index, generator)
                (found[i],) = self._neighbors.subgraphs([requests[i]], generator)
            yield self._maker(requests[i], found[i], self.batches_per_task == 1)

    def _stamp(self, index: Tensor, found: Subgraph) -> list[Tensor]:
        """The times and weights that a subgraph rests on. The loop may change them before it asks for the batch."""
        given = self._requests.inputs.time
        values: list[Tensor] = self._neighbors.graph.values_at(found)
        return values + ([] if given is None else [given[index]])

    def _maker(self, request: Request, found: Subgraph, gather_now: bool) -> Maker:
        """A user's hooks run in the loop's own thread: they need not be thread-safe, and may use torch's generator."""
        loader, assembler, attributes = self.loader, self._assembler, self._requests.attributes
        has_hooks = loader.transform_sampler_output is not None or not _is_stock(loader.filter_fn)
        if has_hooks or not isinstance(loader.data, (Data, HeteroData)):
            return lambda: self._pinned(loader.filter_fn(as_output(found, request.metadata())))

        adj_values = self._neighbors.graph.adj_values

        def gather() -> Data | HeteroData:
            return self._pinned(assembler(loader.data, found, attributes(*request.metadata()), adj_values))

        gathered = gather() if gather_now else None
        return lambda: (loader.transform or _unchanged)(gather() if gathered is None else gathered)

    def _pinned(self, batch: Any) -> Any:
        wants_it = self.loader.pin_memory and hasattr(batch, "pin_memory") and torch.cuda.is_available()
        return batch.pin_memory() if wants_it else batch

    def random_stream(self, *key: int) -> np.random.SeedSequence:
        """A seed from torch's generator decides its pass alone, whatever the epoch, as reseeding must repeat it."""
        return super().random_stream(0, *key[1:]) if self.follows_torch else super().random_stream(*key)

    def identity(self) -> list[Tensor]:
        return self._make_requests().ids

    def _order(self, epoch: int) -> Array:
        if self.chosen is None:
            return super()._order(epoch)
        with torch.random.fork_rng([]):  # so that a resumed epoch has the order that it began with
            torch.default_generator.manual_seed(int(self.random_stream(epoch, 0).generate_state(1)[0]))
            if self.chosen is self.loader.sampler:
                order = self._as_index(np.fromiter(self.chosen, np.int64), "sampler")
                check_rows(order, "what sampler yields", self.num_items, "items that its length promised")
                return order.numpy()
            batches = [self._as_index(batch, "batch_sampler").numpy() for batch in self.chosen]
        self._chosen_cuts = np.cumsum([0, *map(len, batches)])
        return np.concatenate([np.empty(0, np.int64), *batches])

    def cuts(self, order: Callable[[], Array]) -> Cuts:
        return super().cuts(order) if self._chosen_cuts is None else self._chosen_cuts

    def _as_index(self, index: ArrayLike, name: str) -> Tensor:
        ids = as_ids(index, name).to(CPU, torch.int64, copy=True)
        check_range(ids, name, len(self.loader.dataset), "inputs")
        return ids

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        if epoch != self._resumed_epoch:
            self._resumed_epoch = None
        if not self._has_run:
            self._first_epoch = max(self._first_epoch, epoch)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        super().load_state_dict(state)
        self._resumed_epoch = state["epoch"] if state["batch"] > 0 else None
        self._first_epoch = state["epoch"] + (state["batch"] > 0)


class _Listening:
    """Stands in for a sampler, since trainers name the epoch to samplers alone."""

    def __init__(self, sampler: Collection[int], passes: Passes) -> None:
        self.sampler, self._passes = sampler, passes

    def __iter__(self) -> Iterator[int]:
        return iter(self.sampler)

    def __len__(self) -> int:
        return len(self.sampler)

    def set_epoch(self, epoch: int) -> None:
        self._passes.set_epoch(epoch)
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)


def _is_sized(sampler: Any) -> bool:
    try:
        len(sampler)
    except (NotImplementedError, TypeError, ValueError):
        return False
    return True


def _unchanged(batch: Data | HeteroData) -> Data | HeteroData:
    return batch
