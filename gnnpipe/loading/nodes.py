"""Mini-batches for tasks with a label per node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

import torch
from torch import Generator, Tensor

from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock, Relation
from gnnpipe.loading.adapter import AnyGraph, Key, label
from gnnpipe.loading.features import Data, Features
from gnnpipe.loading.sampled import Fanouts, Inputs, Sampled, Source, SourceLoader
from gnnpipe.loading.transfer import Device, tensors_in
from gnnpipe.sampling.arguments import ArrayOrName, ByRelation, ByType, EdgeDir, SeedTimes, Window
from gnnpipe.tensors.inputs import as_ids, as_tensor, check_range
from gnnpipe.tensors.mapping import Array

Layer = TypeVar("Layer")
PerNode = TypeVar("PerNode")
PerEdge = TypeVar("PerEdge")
Seeds = TypeVar("Seeds", covariant=True)


@dataclass(eq=False)
class MiniBatch(Sampled, Generic[Layer, PerNode, PerEdge]):
    """What a `NodeLoader` yields. On a graph with types, each tensor is a dict by type."""

    blocks: list[Layer]  # one per model layer, the input layer first
    seeds: PerNode  # [num_seeds] int64
    x: PerNode  # the rows of blocks[0].src_nodes; None without `x`
    y: PerNode  # the rows of the seeds; None without `y`
    index: PerNode  # [num_seeds] int64: positions in the loader's `seeds`
    edge_x: list[PerEdge] | None = None  # for each block, the rows of its edge_ids
    seed_time: PerNode | None = None  # [num_seeds]


# For annotations: the batch of a graph without types.
PlainMiniBatch = MiniBatch[Block, Tensor, Tensor]
# For annotations: the batch of a graph with types.
TypedMiniBatch = MiniBatch[HeteroBlock, dict[str, Tensor], dict[Relation, Tensor]]


class NodeLoader(SourceLoader[Any], Generic[Seeds]):
    """Epochs of sampled blocks with their features.

    Args:
        graph: a sparse tensor, a `Graph`, a `HeteroGraph` or a store.
        seeds: node ids, a mask or its name; on a graph with types, a dict of those by type.
        fanouts: those of `sample_blocks`, or a sampler: `sampler(seeds, generator=...) -> blocks`.
        x, y: a row per node: a tensor, an array, an `nn.Embedding`, a name in `ndata` or in the store, or a dict
            of those.
        edge_x: the same with a row per edge.
        seed_time: for temporal sampling, a time per seed, one for all, or the name of the nodes' times.
        seed_weight: a weight per seed, or the name of the nodes' weights. An epoch then draws as many seeds as
            there are, with replacement and in proportion to it.
        replace, prob, edge_dir, edge_time, node_time, window, recent, ties: as in `sample_blocks`.
        batch_size, shuffle, drop_last, seed, num_threads, prefetch, device, distributed: as in `Loader`.

    >>> from gnnpipe import Graph
    >>> path = Graph.from_edges([0, 1, 2], [1, 2, 3], ndata={"x": [0.0, 10.0, 20.0, 30.0]})
    >>> [(mb.seeds.tolist(), mb.x.tolist()) for mb in NodeLoader(path, [3, 1], [5], x="x", batch_size=1)]
    [([3], [30.0, 20.0]), ([1], [10.0, 0.0])]
    """

    def __init__(
        self,
        graph: AnyGraph,
        seeds: Seeds,
        fanouts: Fanouts,
        *,
        x: Data = None,
        y: Data = None,
        edge_x: Data = None,
        seed_time: SeedTimes | None = None,
        seed_weight: ArrayOrName | ByType | None = None,
        replace: bool = False,
        prob: ArrayOrName | ByRelation | None = None,
        edge_dir: EdgeDir = "in",
        edge_time: ArrayOrName | ByRelation | None = None,
        node_time: ArrayOrName | ByType | None = None,
        window: Window | None = None,
        recent: bool = False,
        ties: bool = False,
        batch_size: int = 1024,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        num_threads: int | None = None,
        prefetch: int | None = None,
        device: Device | None = None,
        distributed: bool = False,
    ) -> None:
        timing = {"edge_time": edge_time, "node_time": node_time, "window": window, "recent": recent, "ties": ties}
        self.source = Source(graph, fanouts, x, y, edge_x, replace=replace, prob=prob, edge_dir=edge_dir, **timing)
        self._seeds = {key: self._as_seeds(ids, key) for key, ids in self.source.graph.by_type(seeds, "seeds").items()}
        self._firsts = list(accumulate(map(len, self._seeds.values()), initial=0))
        self.seed_time, self.seed_weight = seed_time, seed_weight
        super().__init__(
            self._firsts[-1],
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            num_threads=num_threads,
            prefetch=prefetch,
            device=device,
            distributed=distributed,
        )
        self.batches_per_task = 1 if seed_time is not None else self.source.batches_per_pass(self.batch_size)
        self.source.try_out(seed_time is not None)
        self._read_per_seed()

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __iter__(self: NodeLoader[Mapping[str, object]]) -> Iterator[TypedMiniBatch]: ...  # type: ignore[overload-overlap]
        @overload
        def __iter__(self) -> Iterator[PlainMiniBatch]: ...

    @property
    def seeds(self) -> Any:
        """The ids that `index` points into."""
        return self.source.graph.outward(self._seeds)

    def _as_seeds(self, seeds: object, key: Key) -> Tensor:
        graph, name = self.source.graph, label("seeds", key)
        if isinstance(seeds, Mapping):
            raise TypeError(f"{name} is a dict, but the graph has no node types; pass a list of ids")
        if isinstance(seeds, str):
            mask = graph.ndata().get(key, {}).get(seeds)
            if getattr(mask, "dtype", None) != torch.bool:
                raise ValueError(f"{name} is {seeds!r}, which is no boolean mask in the graph's ndata; pass node ids")
            seeds = mask
        count = graph.num_nodes[key]
        ids = as_ids(seeds, name, graph.device, mask_of=count).to(torch.int64, copy=True)
        check_range(ids, name, 2**63 - 1 if count is None else count)
        return ids

    def begin_pass(self) -> None:
        super().begin_pass()
        self._read_per_seed()
        if self._times:
            times = [each.tensors if isinstance(each, Features) else each for each in self._times.values()]
            self.reads_from([*self._tensors_read, *tensors_in(times)])

    def _read_per_seed(self) -> None:
        self._times = self._per_seed(self.seed_time, "seed_time", self.source.times_of)
        for times in self._times.values():
            if isinstance(times, Features):  # so that the clock refuses dates beside numbers
                for tensor in times.tensors:
                    self.source.clock.read(tensor, "seed_time")
        self._weights = self._per_seed(self.seed_weight, "seed_weight", self._as_weights)

    def _per_seed(self, given: object, name: str, read: Callable[[Any, str, int], Any]) -> dict[Key, Any]:
        """By type: a value per seed, or the node data that a name stands for."""
        if given is None:
            return {}
        graph = self.source.graph
        is_one = not isinstance(given, (Mapping, list, tuple)) and getattr(given, "ndim", 0) == 0
        values = dict.fromkeys(self._seeds, given) if is_one else graph.by_type(given, name)
        if values.keys() != self._seeds.keys():
            raise ValueError(f"{name} must be a dict with the node types of seeds: {list(self._seeds)}")
        return {
            key: Features(graph.outward({key: values[key]}), name, graph)
            if isinstance(values[key], str)
            else read(values[key], label(name, key), len(ids))
            for key, ids in self._seeds.items()
        }

    def _at(self, values: Features | Tensor, key: Key, places: Tensor) -> Tensor:
        """Those of one type's seeds at `places`."""
        if isinstance(values, Tensor):
            return values.index_select(0, places)
        rows: Tensor = self.source.graph.inward(values.gather({key: self._seeds[key].index_select(0, places)}))[key]
        return rows

    def _as_weights(self, given: object, name: str, count: int) -> Tensor:
        weights = as_tensor(given, name, self.source.graph.device, exact=True).detach()
        if weights.shape != (count,):
            raise ValueError(f"{name} has shape {list(weights.shape)}, but needs one number for each of {count} seeds")
        wrong = (~weights.isfinite() | (weights < 0)).nonzero()
        if len(wrong):
            place = int(wrong[0])
            raise ValueError(f"{name}[{place}] is {weights[place].item()}, but must be finite and not negative")
        return weights

    def _all_weights(self) -> list[Tensor]:
        weights = []
        for key, values in self._weights.items():
            count = len(self._seeds[key])
            own = self._at(values, key, torch.arange(count, device=self.home))
            weights.append(self._as_weights(own, label("seed_weight", key), count).cpu().double())
        return weights

    def _order(self, epoch: int) -> Array:
        if self.seed_weight is None or self.num_items == 0:
            return super()._order(epoch)
        weights = torch.cat(self._all_weights()).numpy()
        if not weights.any():
            raise ValueError("seed_weight is zero for every seed, so none can be drawn")
        weights /= weights.max()  # their sum could overflow
        return self.shuffler(epoch).choice(self.num_items, self.num_items, p=weights / weights.sum())

    def identity(self) -> list[Tensor]:
        return [*self._seeds.values(), *self._all_weights()]

    def settings(self) -> dict[str, int]:
        return super().settings() | {"seed_weight": self.seed_weight is not None}

    def make_batch(self, index: Tensor, generator: Generator) -> PlainMiniBatch | TypedMiniBatch:
        source, outward = self.source, self.source.graph.outward
        places = dict.fromkeys(self._seeds, index)
        if len(places) > 1:
            spans = zip(self._seeds, self._firsts, self._firsts[1:], strict=False)
            places = {key: index[(index >= first) & (index < end)] - first for key, first, end in spans}
        seeds = {key: self._seeds[key].index_select(0, rows) for key, rows in places.items()}
        times = {key: self._at(values, key, places[key]) for key, values in self._times.items()}
        timing = {"seed_time": outward(times)} if times else {}
        blocks, x, edge_x, y = source.load(seeds, generator, **timing)
        return MiniBatch(blocks, outward(seeds), x, y, outward(places), edge_x, **timing)

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> Iterable[PlainMiniBatch | TypedMiniBatch]:
        if len(indexes) == 1:
            return super().make_batches(indexes, generator)
        seeds = [self._seeds[None].index_select(0, index) for index in indexes]
        return map(_as_batch, self.source.load_together(seeds, generator), seeds, indexes)


def _as_batch(inputs: Inputs, seeds: Tensor, index: Tensor) -> PlainMiniBatch:
    return MiniBatch(inputs.blocks, seeds, inputs.x, inputs.y, index, inputs.edge_x)
