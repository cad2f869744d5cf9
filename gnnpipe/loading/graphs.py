"""Batches of whole graphs."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload, runtime_checkable

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import IterableDataset

from gnnpipe.batching.collation import collate
from gnnpipe.batching.graphs import Batch
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBatch, HeteroGraph
from gnnpipe.loading.adapter import adapt
from gnnpipe.loading.engine import Loader
from gnnpipe.loading.schedule import Cuts, cuts_by_budget
from gnnpipe.loading.transfer import Device, is_gpu, tensors_in
from gnnpipe.pack import Pack
from gnnpipe.sparse import is_sparse
from gnnpipe.tensors.inputs import as_int
from gnnpipe.tensors.mapping import Array

_BYTES_PER_GATHER = 1 << 23  # smaller batches are gathered several at a time


@runtime_checkable
class Indexed(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


Graphs = TypeVar("Graphs", bound=Indexed, covariant=True)


class GraphLoader(Loader[Any], Generic[Graphs]):
    """Epochs of `Batch`es, or of whatever `collate` makes of the samples.

    Args:
        graphs: a packed `Batch`, a list or a `Dataset`. A list of graphs is packed anew for each pass, and a
            `Dataset` is read for each batch.
        batch_size: graphs per batch; 256 unless there is a budget.
        max_nodes, max_edges: budgets: each batch takes graphs until the next would bring it past one of them.
        transform: called on each whole batch, before it is moved; the loader yields what it returns.
        index: a name in each batch's `gdata`, which then holds every graph's position in `graphs`.
        ragged: as in `batch`.
        shuffle, drop_last, seed, num_threads, prefetch, device, distributed: as in `Loader`.

    >>> paths = [Graph.from_edges(range(n - 1), range(1, n)) for n in (2, 3, 4)]
    >>> [(b.gdata["i"].tolist(), b.num_nodes) for b in GraphLoader(paths, max_nodes=5, index="i")]
    [([0, 1], 5), ([2], 4)]
    """

    def __init__(
        self,
        graphs: Graphs,
        *,
        batch_size: int | None = None,
        max_nodes: int | None = None,
        max_edges: int | None = None,
        transform: Callable[[Any], Any] | None = None,
        index: str | None = None,
        ragged: Collection[str] = (),
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        num_threads: int | None = None,
        prefetch: int | None = None,
        device: Device | None = None,
        distributed: bool = False,
    ) -> None:
        if not isinstance(graphs, Indexed) or isinstance(graphs, (Tensor, Mapping, str, IterableDataset)):
            raise TypeError(f"graphs must be a Batch, a list or an indexed Dataset, not a {type(graphs).__name__}")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, not {transform!r:.100}")
        if index is not None and not isinstance(index, str):
            raise TypeError(f"index must be a name for gdata, such as 'index', not {index!r:.100}")
        self.graphs: Indexed = graphs
        self.transform, self.index, self.ragged = transform, index, ragged
        budgets = {"nodes": max_nodes, "edges": max_edges}
        self._budgets = {
            what: min(as_int(most, f"max_{what}", 1), 2**62) for what, most in budgets.items() if most is not None
        }
        super().__init__(
            len(graphs),
            batch_size=256 if batch_size is None else batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            num_threads=num_threads,
            prefetch=prefetch,
            device=device,
            distributed=distributed,
        )
        self._samples: Any = self.graphs  # what the present pass reads
        self._is_uncapped = batch_size is None and bool(self._budgets)
        self._sizes: dict[str, Array] = {}
        self._usual: dict[int, tuple[int, Array]] = {}  # by the number of ranks
        self._measure()

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __iter__(self: "GraphLoader[Batch | Sequence[Graph | Tensor]]") -> Iterator[Batch]: ...
        @overload
        def __iter__(self: "GraphLoader[HeteroBatch | Sequence[HeteroGraph]]") -> Iterator[HeteroBatch]: ...
        @overload
        def __iter__(self) -> Iterator[Any]: ...

    def _measure(self) -> None:
        """A list may have changed. Other data sets are measured once, as that reads all of them."""
        if self._sizes and self.num_items == len(self.graphs) and not isinstance(self.graphs, list):
            return
        self.num_items = len(self.graphs)
        if self._is_uncapped:
            self.batch_size = max(self.num_items, 1)
        for what, budget in self._budgets.items():
            sizes = _sizes(self.graphs, what)
            if sizes.max(initial=0) > budget:
                raise ValueError(
                    f"graphs[{sizes.argmax()}] has {sizes.max()} {what}, more than max_{what}={budget}; "
                    "raise the budget or leave that graph out"
                )
            if what not in self._sizes or not np.array_equal(sizes, self._sizes[what]):
                self._sizes[what], self._usual = sizes, {}

    def begin_pass(self) -> None:
        self._measure()
        samples: Any = self.graphs
        is_list = isinstance(samples, (list, tuple))
        if is_list and self.works_ahead and samples and _are_single_graphs(samples):
            with torch.inference_mode(False), torch.enable_grad():
                samples = collate(samples, self.ragged)
        is_packed = isinstance(samples, Pack)
        tensors = tensors_in(samples) if is_packed or (is_list and self.num_threads) else []
        self.reads_from(tensors)
        self._samples = self.graphs if self.is_trained else samples  # a packed copy would not follow training
        self.batches_per_task = 1
        if is_packed and self.works_ahead:
            shares = [budget / max(self._sizes[what].sum(), 1) for what, budget in self._budgets.items()]
            batch_bytes = min(self.batch_size / max(len(samples), 1), *shares, 1) * sum(each.nbytes for each in tensors)
            self.batches_per_task = int(min(max(_BYTES_PER_GATHER / (batch_bytes + 1), 1), 64))

    def __len__(self) -> int:
        self._measure()
        return self._usual_epoch()[0] // self.world_size if self._budgets else super().__len__()

    def cuts(self, order: Callable[[], Array]) -> Cuts:
        if not self._budgets:
            return super().cuts(order)
        ids = order()
        limits = [(self._sizes[what][ids], budget) for what, budget in self._budgets.items()]
        return cuts_by_budget(limits, self.batch_size, self.drop_last, self.world_size)

    def _count(self, order: Array) -> int:
        return len(self.cuts(lambda: order)) - 1

    def _usual_epoch(self) -> tuple[int, Array]:
        """A usual number of batches over all ranks, and an order that gives it."""
        if self.world_size not in self._usual:
            count, shuffler = self.num_items, np.random.default_rng(0)
            orders = [shuffler.permutation(count) for _ in range(5)] if self.shuffle else [np.arange(count)]
            trials = sorted(((self._count(order), order) for order in orders), key=lambda trial: trial[0])
            self._usual[self.world_size] = trials[len(trials) // 2]
        return self._usual[self.world_size]

    def _order(self, epoch: int) -> Array:
        """Trainers and schedulers ask for the length once, so a shuffle that gives another is drawn again."""
        if not (self._budgets and self.shuffle):
            return super()._order(epoch)
        (count, usual), shuffler = self._usual_epoch(), self.shuffler(epoch)
        trials = (shuffler.permutation(self.num_items) for _ in range(1000))
        return next((order for order in trials if self._count(order) == count), usual)

    def identity(self) -> list[Tensor]:
        """A `Dataset` is not read for this, as it may change its graphs at random."""
        graphs = self.graphs[:64] if isinstance(self.graphs, (list, tuple)) else self.graphs
        is_fixed = isinstance(graphs, (Pack, list, tuple))
        return [torch.from_numpy(_sizes(graphs, what)) for what in ("nodes", "edges") if is_fixed]

    def settings(self) -> dict[str, int]:
        return super().settings() | {f"max_{what}": self._budgets.get(what, 0) for what in ("nodes", "edges")}

    def default_thread_count(self) -> int:
        # A gather takes less time than a hand-over between threads, and users' code need not be thread-safe.
        return int(isinstance(self._samples, Pack) and self.transform is None and is_gpu(self.device))

    def make_batch(self, index: Tensor, generator: Generator) -> Any:
        samples = self._samples
        if isinstance(samples, Pack):
            return self._finished(samples[index], index)
        fetch = getattr(samples, "__getitems__", None) or (lambda ids: [samples[i] for i in ids])
        return self._finished(collate(fetch(index.tolist()), self.ragged), index)

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> Iterable[Any]:
        if len(indexes) == 1:
            return super().make_batches(indexes, generator)
        return map(self._finished, self._samples.take_batches(indexes), indexes)

    def _finished(self, batch: object, index: Tensor) -> Any:
        if self.index is not None:
            packs = _graphs_in(batch)
            if not packs or any(len(pack) != len(index) or self.index in pack.gdata for pack in packs):
                raise ValueError(
                    f"index is {self.index!r}, so each sample must hold a single graph whose gdata lacks that name; "
                    "choose another name, or put the position in the samples"
                )
            for pack in packs:
                pack.gdata[self.index] = index.to(pack.device)
        return batch if self.transform is None else self.transform(batch)


def _are_single_graphs(samples: Sequence[Any]) -> bool:
    kinds = {type(sample): sample for sample in samples}
    return all(_graphs_in(sample) and not isinstance(sample, (Pack, Mapping, list, tuple)) for sample in kinds.values())


def _graphs_in(sample: object) -> list[Any]:
    if isinstance(sample, (Mapping, list, tuple)):
        return [
            graph for part in (sample.values() if isinstance(sample, Mapping) else sample) for graph in _graphs_in(part)
        ]
    return [sample] if isinstance(sample, (Graph, HeteroGraph)) or is_sparse(sample) else []


def _sizes(graphs: Any, what: str) -> Array:
    """The "nodes" or "edges" of each sample, over all its graphs and types."""
    if isinstance(graphs, Pack):
        pointers = tensors_in(getattr(graphs, f"{what[:-1]}_ptr"))
        return torch.stack(pointers).sum(0).diff().numpy(force=True)
    adapters = ([adapt(graph) for graph in _graphs_in(graphs[i])] for i in range(len(graphs)))
    return np.array([sum(sum(getattr(each, f"num_{what}").values()) for each in parts) for parts in adapters], np.int64)
