"""Batches of whole graphs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.utils.data import IterableDataset

from gnnpipe.batching.collation import collate
from gnnpipe.batching.graphs import Batch
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBatch, HeteroGraph
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.batches import take_batches
from gnnpipe.loading.engine import Loader
from gnnpipe.loading.schedule import Cuts, cuts_by_budget
from gnnpipe.loading.transfer import tensors_in
from gnnpipe.sparse import is_sparse
from gnnpipe.tensors.inputs import as_int
from gnnpipe.topology import Topology

_BYTES_PER_GATHER = 1 << 23  # smaller batches are gathered several at a time


class GraphLoader(Loader[Any]):
    """Epochs of `Batch`es, or of whatever `collate` makes of the samples.

    Args:
        graphs: a packed `Batch`, a list or a `Dataset`. A list of graphs is packed once, here, so later
            changes to it are not seen. A `Dataset` is read anew for every batch.
        batch_size: graphs per batch; 256 unless there is a node budget.
        max_nodes: a budget: each batch takes graphs until the next would bring it past this many nodes.
        **options: those of `Loader`.

    >>> paths = [Graph.from_edges(range(n - 1), range(1, n)) for n in (2, 3, 4)]
    >>> [(len(graphs), graphs.num_nodes) for graphs in GraphLoader(paths, max_nodes=5)]
    [(2, 5), (1, 4)]
    """

    def __init__(
        self, graphs: Any, *, batch_size: int | None = None, max_nodes: int | None = None, **options: Any
    ) -> None:
        is_indexed = hasattr(graphs, "__len__") and hasattr(graphs, "__getitem__")
        if not is_indexed or isinstance(graphs, (Tensor, Mapping, str, IterableDataset)):
            raise TypeError(f"graphs must be a Batch, a list or an indexed Dataset, not a {type(graphs).__name__}")
        packed = graphs
        if isinstance(graphs, (list, tuple)) and graphs and all(map(_is_one_graph, graphs)):
            with torch.inference_mode(False), torch.enable_grad():
                packed = collate(graphs)
        self.is_trained = any(tensor.requires_grad for tensor in tensors_in(packed))
        self.graphs = graphs if self.is_trained else packed  # a packed copy would not follow training
        self.is_packed = isinstance(self.graphs, (Batch, HeteroBatch))
        self.max_nodes = None if max_nodes is None else min(as_int(max_nodes, "max_nodes", 1), 2**62)
        if batch_size is None:
            batch_size = 256 if max_nodes is None else max(len(graphs), 1)
        if self.max_nodes is not None:
            self.sizes = self._count_nodes()
            if self.sizes.max(initial=0) > self.max_nodes:
                raise ValueError(
                    f"graphs[{self.sizes.argmax()}] has {self.sizes.max()} nodes, more than max_nodes={max_nodes}; "
                    "raise the budget or leave that graph out"
                )
        super().__init__(len(graphs), batch_size=batch_size, **options)
        if isinstance(self.graphs, Batch):
            share = self.batch_size / max(len(graphs), 1)
            if self.max_nodes is not None:
                share = min(share, self.max_nodes / max(self.graphs.num_nodes, 1))
            batch_bytes = share * sum(tensor.nbytes for tensor in tensors_in(self.graphs))
            self.batches_per_task = int(min(max(_BYTES_PER_GATHER / (batch_bytes + 1), 1), 64))

    def _count_nodes(self) -> np.ndarray[Any, Any]:
        if not self.is_packed:
            return np.array([_num_nodes(self.graphs[i]) for i in range(len(self.graphs))], np.int64)
        ptr = self.graphs.node_ptr
        return torch.stack(list(ptr.values()) if isinstance(ptr, Mapping) else [ptr]).sum(0).diff().numpy(force=True)

    def cuts(self, order: Callable[[], np.ndarray[Any, Any]]) -> Cuts:
        if self.max_nodes is None:
            return super().cuts(order)
        return cuts_by_budget(self.sizes[order()], self.max_nodes, self.batch_size, self.drop_last, self.world_size)

    def settings(self) -> dict[str, int]:
        return super().settings() | {"max_nodes": self.max_nodes or 0}

    def default_thread_count(self) -> int:
        # A gather takes less time than a hand-over between threads, and a Dataset need not be thread-safe.
        return int(self.is_packed and self.device is not None and self.device.type == "cuda")

    def make_batch(self, index: Tensor, generator: Generator) -> Any:
        if self.is_packed:
            return self.graphs[index]
        if getattr(self.graphs, "__getitems__", None):
            return collate(self.graphs.__getitems__(index.tolist()))
        return collate([self.graphs[i] for i in index.tolist()])

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> Iterable[Any]:
        if not isinstance(self.graphs, Batch) or self.is_trained:
            return super().make_batches(indexes, generator)
        return _take_batches(self.graphs, indexes)


def _take_batches(pack: Batch, indexes: list[Tensor]) -> Iterator[Batch]:
    """`pack[index]` for each of them."""
    whole, weight = pack.topology, pack.edge_weight
    fields = compiled(take_batches)(
        whole.indptr,
        whole.indices,
        whole.edge_ids,
        pack.node_ptr,
        pack.edge_ptr,
        torch.cat(indexes).to(pack.device),
        [index.shape[0] for index in indexes],
        [*pack.ndata.values()],
        [*pack.edata.values(), *([] if weight is None else [weight])],
        [*pack.gdata.values()],
    )
    for indptr, indices, node_ptr, edge_ptr, *others in zip(*fields, strict=True):
        rest = iter(others)
        topology = Topology(indptr, indices, None if whole.edge_ids is None else next(rest), indptr.shape[0] - 1)
        ndata, edata = dict(zip(pack.ndata, rest, strict=False)), dict(zip(pack.edata, rest, strict=False))
        own_weight = None if weight is None else next(rest)
        yield Batch(topology, own_weight, node_ptr, edge_ptr, ndata, edata, dict(zip(pack.gdata, rest, strict=True)))


def _is_one_graph(sample: Any) -> bool:
    if isinstance(sample, (Graph, HeteroGraph)):
        return not isinstance(sample, (Batch, HeteroBatch))
    return is_sparse(sample)


def _num_nodes(sample: Any) -> int:
    """Of all graphs in a sample."""
    if isinstance(sample, HeteroGraph):
        return sum(sample.num_nodes.values())
    if isinstance(sample, Graph):
        return sample.num_nodes
    if isinstance(sample, (Mapping, list, tuple)):
        return sum(map(_num_nodes, sample.values() if isinstance(sample, Mapping) else sample))
    return int(sample.size(0)) if is_sparse(sample) else 0
