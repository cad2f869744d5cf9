"""What the loaders of sampled blocks share: all that turns seeds into a model's input."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock
from gnnpipe.loading.adapter import AnyGraph, Key, adapt, label
from gnnpipe.loading.engine import Item, Loader
from gnnpipe.loading.features import Data, Features, Fetched
from gnnpipe.loading.transfer import Device, as_device, is_gpu, tensors_in
from gnnpipe.record import Record, map_tensors
from gnnpipe.sampling.arguments import Options, TypedFanouts, as_fanouts
from gnnpipe.sampling.blocks import sample_blocks
from gnnpipe.sampling.neighbors import sample_batches
from gnnpipe.tensors.inputs import as_tensor
from gnnpipe.tensors.mapping import Array
from gnnpipe.tensors.times import Clock, as_array, as_nanoseconds, widen

Self = TypeVar("Self", bound="Sampled")
Sampler = Callable[..., Sequence[Block] | Sequence[HeteroBlock]]


class HasSampler(Protocol):
    @property
    def sample(self) -> Sampler: ...


Fanouts = TypedFanouts | Tensor | Array | Sampler | HasSampler

_PER_EDGE_OR_NODE = ("prob", "edge_time", "node_time")
_NODES_PER_PASS = 2**18  # batches are sampled together while they can reach no more nodes than this
_BATCHES_PER_PASS = 16


class Sampled(Record):
    """A batch of sampled blocks."""

    blocks: list[Any]
    index: Any

    def to(self: Self, device: Device, non_blocking: bool = False) -> Self:
        """The same data on `device`. Blocks that are there keep what was worked out from them."""
        if isinstance(device, torch.dtype) or self.blocks[0].device != as_device(device):
            return super().to(device, non_blocking)
        result, others = object.__new__(type(self)), vars(self) | {"blocks": None}
        vars(result).update(map_tensors(others, lambda tensor: tensor.to(device, non_blocking=non_blocking)))
        result.blocks = list(self.blocks)
        return result

    def __iter__(self) -> Iterator[Tensor]:
        """One tensor with a row per item: Lightning's `self.log` iterates over a batch to find its size."""
        yield torch.cat(tensors_in(self.index))


class Inputs(NamedTuple):
    blocks: list[Any]
    x: Any
    edge_x: list[Any] | None
    y: Any


class Source:
    """A graph with its sampler and features. `options` are those of `sample_blocks`."""

    def __init__(self, graph: AnyGraph, fanouts: Fanouts, x: Data, y: Data, edge_x: Data, **options: Any) -> None:
        self.graph = adapter = adapt(graph)
        self.fanouts: Any = fanouts
        self.sampler: Sampler | None = getattr(fanouts, "sample", fanouts if callable(fanouts) else None)
        # A sampler or store is given only what differs from the defaults.
        self.given: dict[str, Any] = Options(**options).given()
        if self.sampler is None and None in adapter.num_nodes:
            self.fanouts = as_fanouts(fanouts, bool(options.get("replace")))
        self.asks_once = adapter.sends_features and self.sampler is None
        self.x, self.y = (Features(data, name, adapter, sent=self.asks_once) for data, name in ((x, "x"), (y, "y")))
        self.edge_x = Features(edge_x, "edge_x", adapter, "edges")
        self.pinned = False  # whether features are gathered into page-locked memory
        self._copies: dict[str, Tensor] = {}
        self.look_up()

    def look_up(self) -> None:
        """Reads every argument again. Tensors and most arrays are used in place, and need it only by name."""
        self.clock = Clock(self.graph.device)
        self._names_times = self._sends_dates = False
        self._converted: list[tuple[Array, Array]] = []
        self.options = self.given | {
            name: self._in_place(self.given[name], name) for name in _PER_EDGE_OR_NODE if name in self.given
        }
        self.times = {name: self._times_by_key(name) for name in ("edge_time", "node_time")}
        for features in (self.x, self.y, self.edge_x):
            features.look_up()

    def tensors(self) -> list[Tensor]:
        """All in this process that batches take values from."""
        weights = [edges.edge_weight for edges in self.graph.relations().values()]
        edata = [data for fields in self.graph.edata().values() for data in fields.values()]
        given = [self.x.tensors, self.y.tensors, self.edge_x.tensors, self.options, self.times]
        return tensors_in([weights, edata, given])

    def _in_place(self, value: object, name: str) -> Any:
        """Tensors, on the user's memory where they can be, so that no batch converts all of an array."""
        if isinstance(value, Mapping):
            return {key: self._in_place(item, f"{name}[{key!r}]") for key, item in value.items()}
        is_prob = name.startswith("prob")
        self._names_times |= isinstance(value, str) and not is_prob
        if value is None or isinstance(value, str):
            return value
        tensor = as_tensor(value, name, self.graph.device, exact=True) if is_prob else self.clock.read(value, name)
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and tensor.data_ptr() == value.ctypes.data):
            return tensor
        if isinstance(value, np.ndarray):
            self._converted.append((value, value.copy()))
        before = self._copies.get(name)  # a sampler keeps its index for the tensor that it has seen
        if before is None or before.dtype != tensor.dtype or not before.equal(tensor):
            self._copies[name] = tensor.clone()
        return self._copies[name]

    def is_outdated(self) -> bool:
        """Whether an array that had to be converted, such as dates in seconds, has changed since."""
        return not all(np.array_equal(array, before) for array, before in self._converted)

    def times_of(self, given: Any, name: str, count: int) -> Tensor:
        """A time for each of `count` items, from as many or from one. It is not the caller's to change."""
        times = self._in_place(given, name)
        if not isinstance(times, Tensor) or times.shape not in ((), (count,)):
            raise ValueError(f"{name} has shape {list(np.shape(given))}, but needs one time for each of {count} items")
        if self._names_times and not (self.graph.is_local or isinstance(given, Tensor)):
            # Only the store can tell whether its own times may be compared with dates.
            self._sends_dates = as_nanoseconds(as_array(given, name), name) is not None
        widen(times.view(-1) if times.dim() == 0 else times, name, times.dtype)
        return times.expand(count)

    def _times_by_key(self, name: str) -> dict[Key, Tensor]:
        """A local graph's "edge_time" by relation, or its "node_time" by type, without those that have none."""
        graph, given, is_per_edge = self.graph, self.options.get(name), name == "edge_time"
        if given is None or not graph.is_local:
            return {}
        named = graph.edata() if is_per_edge else graph.ndata()
        if isinstance(given, str):
            given = graph.outward(dict.fromkeys(named, given))
        return {
            key: self.clock.read(named[key][times], label(name, key)) if isinstance(times, str) else times
            for key, times in (graph.by_relation if is_per_edge else graph.by_type)(given, name).items()
            if (times in named[key] if isinstance(times, str) else times is not None)
        }

    def try_out(self, is_temporal: bool, **options: Any) -> None:
        """Samples no seeds, which checks the options now and builds any index before threads compete to."""
        graph = self.graph
        if graph.is_local and self.sampler is None:
            nothing = dict.fromkeys(graph.num_nodes, torch.empty(0, dtype=torch.int64, device=graph.device))
            options |= {"seed_time": graph.outward(nothing)} if is_temporal else {}
            sample_blocks(graph.given, graph.outward(nothing), self.fanouts, **self.options | options)

    def refresh_indexes(self) -> None:
        """A sampler only spot-checks a long tensor that it has seen, but compares a copy with its index in full."""
        counts = {"edge_time": self.graph.num_edges, "node_time": self.graph.num_nodes}
        copies = {
            name: self.graph.outward(dict.fromkeys(counts[name]) | map_tensors(times, torch.clone))
            for name, times in self.times.items()
            if times
        }
        if copies:
            self.try_out(True, **copies)

    def load(self, seeds: Mapping[Any, Tensor], generator: Generator, **extra: Any) -> Inputs:
        """The blocks of `seeds`, with their data. `extra` holds the options that change with the batch."""
        graph = self.graph
        options: dict[str, Any] = self.options | extra | {"generator": generator}
        if self._sends_dates:
            options["seed_time"] = map_tensors(extra["seed_time"], _as_dates)
        x = y = None
        if self.sampler is not None:
            blocks = self.sampler(graph.outward(seeds), **options)
        elif self.asks_once and (self.x.stored or self.y.stored):
            names = {"x": list(self.x.stored), "y": list(self.y.stored)}
            blocks, x, y = graph.given.sample_with_features(graph.outward(seeds), self.fanouts, **names, **options)
        else:
            blocks = sample_blocks(graph.given, graph.outward(seeds), self.fanouts, **options)
        if self.sampler is not None or not graph.is_local:
            self._check(blocks, seeds, "the store" if self.sampler is None else "a sampler in place of fanouts")
        return self._with_data(list(blocks), seeds, x, y)

    def _check(self, blocks: object, seeds: Mapping[Key, Tensor], maker: str) -> None:
        """Blocks from code that is not ours. Labels and pairs line up with the seeds, so the last block must too."""
        found = getattr(blocks[-1], "dst_nodes", None) if isinstance(blocks, (list, tuple)) and blocks else None
        if found is None:
            raise TypeError(f"{maker} must return a list of blocks, not {blocks!r:.200}")
        if not all(self.graph.inward(found)[key].to(ids).equal(ids) for key, ids in seeds.items()):
            raise ValueError(
                f"{maker} must keep the seeds, with their order and repeats, as the last block's dst_nodes"
            )

    def batches_per_pass(self, batch_size: int) -> int:
        """How many batches `load_together` should be given; 1 where it does not apply.

        It does not with times or `prob`, which may change between one batch and the next.
        """
        is_plain = self.graph.is_local and None in self.graph.num_nodes and self.sampler is None
        if not is_plain or self.options.keys() - {"replace", "edge_dir"} or min(self.fanouts) < 0:
            return 1
        reach = batch_size * math.prod(fanout + 1 for fanout in self.fanouts)
        return int(max(1, min(_NODES_PER_PASS // reach, _BATCHES_PER_PASS)))

    def load_together(self, seeds: list[Tensor], generator: Generator) -> Iterator[Inputs]:
        """`load` for several small batches, for the fixed cost of one. Each gets its data when it is taken."""
        batches = sample_batches(self.graph.given, seeds, self.fanouts, generator=generator, **self.options)
        return (self._with_data(blocks, {None: nodes}) for blocks, nodes in zip(batches, seeds, strict=True))

    def _with_data(
        self, blocks: list[Any], seeds: Mapping[Key, Tensor], x: Fetched | None = None, y: Fetched | None = None
    ) -> Inputs:
        edge_x = None
        if self.edge_x.value is not None:
            edge_x = [self.edge_x.gather(self.edge_ids(block), None, self.pinned) for block in blocks]
        rows = self.x.gather(self.graph.inward(blocks[0].src_nodes), x, self.pinned)
        return Inputs(blocks, rows, edge_x, self.y.gather(seeds, y, self.pinned))

    def edge_ids(self, block: object) -> dict[Key, Tensor]:
        """By the graph's own relations."""
        return self.graph.edge_ids(block, self.options.get("edge_dir", "in"))


def _as_dates(nanoseconds: Tensor) -> Any:
    return nanoseconds.numpy().view("datetime64[ns]")


class SourceLoader(Loader[Item]):
    """A loader of batches with `x` and `edge_x`. A subclass sets `source` before its first pass."""

    source: Source

    def begin_pass(self) -> None:
        source = self.source
        source.look_up()
        source.refresh_indexes()
        source.pinned = is_gpu(self.device)
        self.home, self.collective = source.graph.device, source.graph.collective
        self.reads_from(source.tensors())

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> Iterable[Item]:
        if not self.works_ahead and self.source.is_outdated():
            self.begin_pass()
        return super().make_batches(indexes, generator)

    def feature_bytes(self, batch: Any) -> int:
        return sum(rows.nbytes for rows in tensors_in([batch.x, batch.edge_x]))
