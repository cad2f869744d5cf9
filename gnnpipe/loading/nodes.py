"""Mini-batches for tasks with a label per node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.hetero.names import by_type
from gnnpipe.loading.features import Data
from gnnpipe.loading.source import Source, SourceLoader
from gnnpipe.record import Record
from gnnpipe.tensors.inputs import ArrayLike, as_ids, check_range


@dataclass(eq=False)
class MiniBatch(Record):
    """What a `NodeLoader` yields. On a HeteroGraph, each tensor is a dict by type."""

    blocks: list[Any]  # one per model layer, the input layer first
    seeds: Any  # [num_seeds] int64
    x: Any  # the rows of blocks[0].src_nodes
    y: Any  # the rows of the seeds
    index: Any  # [num_seeds] int64: positions in the loader's `seeds`
    edge_x: list[Any] | None = None  # for each block, the rows of its edge_ids
    seed_time: Any = None  # [num_seeds]


class NodeLoader(SourceLoader[MiniBatch]):
    """Epochs of sampled blocks with their features.

    Args:
        graph: a sparse tensor, a `Graph`, a `HeteroGraph` or a store.
        seeds: node ids or a mask; on a HeteroGraph, a dict of those by type.
        fanouts: those of `sample_blocks`, or a sampler: `sampler(seeds, generator=...) -> blocks`.
        x, y: a row per node: a tensor, an array, a name in `ndata` or in the store, or a dict of those.
        edge_x: the same with a row per edge.
        seed_time: for temporal sampling, a time per seed.
        **options: those of `Loader`, and `replace`, `prob`, `edge_dir`, `edge_time`, `node_time`, `recent`
            and `ties` of `sample_blocks`.

    >>> from gnnpipe import Graph
    >>> path = Graph.from_edges([0, 1, 2], [1, 2, 3], ndata={"x": [0.0, 10.0, 20.0, 30.0]})
    >>> [(mb.seeds.tolist(), mb.x.tolist()) for mb in NodeLoader(path, [3, 1], [5], x="x", batch_size=1)]
    [([3], [30.0, 20.0]), ([1], [10.0, 0.0])]
    """

    def __init__(
        self,
        graph: Any,
        seeds: ArrayLike,
        fanouts: Any,
        *,
        x: Data = None,
        y: Data = None,
        edge_x: Data = None,
        seed_time: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        self.source = source = Source(graph, fanouts, x, y, edge_x, options)
        self.seeds: Any
        self.seed_time: Any = None
        if source.is_typed:
            self._take_typed(by_type(seeds, source.num_nodes, "seeds"), seed_time)
        else:
            self.seeds = self._as_seeds(seeds, "seeds", source.num_nodes)
            if seed_time is not None:
                self.seed_time = source.times_of(seed_time, "seed_time", len(self.seeds))
        source.try_out(seed_time is not None)
        super().__init__(sum(map(len, self.identity())), **options)
        self.batches_per_task = source.batches_per_pass(self.batch_size)

    def _as_seeds(self, seeds: ArrayLike, name: str, num_nodes: int | None) -> Tensor:
        if isinstance(seeds, Mapping):
            raise TypeError(f"{name} is a dict, but the graph has no node types; pass a list of ids")
        ids = as_ids(seeds, name, self.source.device, mask_of=num_nodes).to(torch.int64, copy=True)
        check_range(ids, name, 2**63 - 1 if num_nodes is None else num_nodes)
        return ids

    def _take_typed(self, seeds: dict[str, ArrayLike], seed_time: Any) -> None:
        source = self.source
        self.seeds = {
            kind: self._as_seeds(ids, f"seeds[{kind!r}]", source.num_nodes[kind]) for kind, ids in seeds.items()
        }
        self.firsts = list(accumulate(map(len, self.seeds.values()), initial=0))
        if seed_time is not None:
            if not isinstance(seed_time, Mapping) or seed_time.keys() != seeds.keys():
                raise ValueError(f"seed_time must be a dict with the node types of seeds: {list(seeds)}")
            self.seed_time = {
                kind: source.times_of(seed_time[kind], f"seed_time[{kind!r}]", len(ids))
                for kind, ids in self.seeds.items()
            }

    def identity(self) -> list[Tensor]:
        return list(self.seeds.values()) if self.source.is_typed else [self.seeds]

    def make_batch(self, index: Tensor, generator: Generator) -> MiniBatch:
        places: Any = index
        if self.source.is_typed:
            spans = zip(self.seeds, self.firsts, self.firsts[1:], strict=False)
            places = {kind: index[(index >= first) & (index < end)] - first for kind, first, end in spans}
        seeds = _take(self.seeds, places)
        times = {} if self.seed_time is None else {"seed_time": _take(self.seed_time, places)}
        blocks, x, edge_x, y = self.source.load(seeds, generator, **times)
        return MiniBatch(blocks, seeds, x, y, places, edge_x, **times)

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> Iterable[MiniBatch]:
        if len(indexes) == 1:
            return super().make_batches(indexes, generator)
        seeds = [self.seeds.index_select(0, index) for index in indexes]
        return [
            MiniBatch(blocks, nodes, x, y, index, edge_x)
            for (blocks, x, edge_x, y), nodes, index in zip(
                self.source.load_together(seeds, generator), seeds, indexes, strict=True
            )
        ]


def _take(values: Any, index: Any) -> Any:
    if isinstance(index, dict):
        return {kind: values[kind].index_select(0, rows) for kind, rows in index.items()}
    return values.index_select(0, index)
