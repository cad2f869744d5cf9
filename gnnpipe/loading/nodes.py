"""Mini-batches for tasks with a label per node."""

from dataclasses import dataclass
from typing import Any

from torch import Generator, Tensor

from gnnpipe.arrays import ArrayLike, as_ids, check_range
from gnnpipe.loading.engine import Loader
from gnnpipe.loading.features import Data
from gnnpipe.loading.source import Source
from gnnpipe.record import Record


@dataclass(eq=False)
class MiniBatch(Record):
    """On a HeteroGraph, every field but the lists is a dict by node type."""

    blocks: list[Any]  # one per model layer, the input layer first
    seeds: Any  # [num_seeds] int64
    x: Any  # the rows of blocks[0].src_nodes
    y: Any  # the rows of the seeds
    index: Any  # [num_seeds] int64: positions in the loader's `seeds`
    edge_x: list[Any] | None = None  # for each block, the rows of its edge_ids


class NodeLoader(Loader[MiniBatch]):
    def __init__(
        self,
        graph: Any,
        seeds: ArrayLike,
        fanouts: Any,
        *,
        x: Data = None,
        y: Data = None,
        edge_x: Data = None,
        **options: Any,
    ) -> None:
        self.source = source = Source(graph, fanouts, x, y, edge_x, options)
        self.seeds = as_ids(seeds, "seeds", source.device, mask_of=source.num_nodes).long().clone()
        check_range(self.seeds, "seeds", source.num_nodes or 2**63 - 1)
        super().__init__(len(self.seeds), **options)
        self.home, self.is_trained, self.collective = source.device, source.is_trained, source.collective

    def identity(self) -> list[Tensor]:
        return [self.seeds]

    def make_batch(self, index: Tensor, generator: Generator) -> MiniBatch:
        seeds = self.seeds.index_select(0, index)
        blocks, x, edge_x, y = self.source.load(seeds, generator)
        return MiniBatch(blocks, seeds, x, y, index, edge_x)
