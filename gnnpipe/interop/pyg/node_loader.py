"""A replacement for PyG's `NeighborLoader` that needs neither pyg-lib nor torch-sparse."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.interop.pyg.sampler import CPU, Subgraph, SubgraphSampler, as_times
from gnnpipe.interop.pyg.stores import stores_of
from gnnpipe.interop.torch_sparse import to_torch_sparse
from gnnpipe.loading.engine import Loader
from gnnpipe.loading.threads import suitable_thread_count
from gnnpipe.tensors.buffers import Buffers
from gnnpipe.tensors.inputs import ArrayLike, as_ids, as_int, as_tensor, check_range, check_rows
from gnnpipe.topology import Topology

_ENGINE_OPTIONS = {"drop_last", "seed", "num_threads", "prefetch", "distributed"}
# These only tune worker processes, which threads replace, or spare PyG a sort that is skipped here unasked.
_WITHOUT_EFFECT = {
    "filter_per_worker",
    "in_order",
    "is_sorted",
    "multiprocessing_context",
    "persistent_workers",
    "pin_memory_device",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
}


class Request(NamedTuple):
    seeds: dict[Any, Tensor]  # by node type
    times: dict[Any, Tensor]  # beside the seeds; empty unless the sample is temporal
    extras: dict[Any, dict[str, Any]]  # the batch's further attributes, by node type or relation


class SubgraphLoader(Loader[Any]):
    """What both of PyG's loaders share: the options of a `DataLoader`, and a subgraph's share of `data`.

    As in PyG, attributes are read from `self.data` for each batch, and the edges only once.
    """

    seeds_per_input = 1

    def __init__(
        self,
        data: Any,
        subgraphs: SubgraphSampler,
        num_items: int,
        transform: Callable[[Any], Any] | None,
        *,
        batch_size: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        generator: Generator | None = None,
        input_id: ArrayLike | None = None,
        **options: Any,
    ) -> None:
        for name, value in options.items():
            if value is not None and name not in _ENGINE_OPTIONS | _WITHOUT_EFFECT:
                raise TypeError(f"gnnpipe's {type(self).__name__} lacks the option {name!r}; drop it, or use PyG's")
        if shuffle and sampler is not None:
            raise ValueError("sampler decides the order, so shuffle cannot be set with it; drop one")
        options = {name: options[name] for name in _ENGINE_OPTIONS & options.keys()}
        options.setdefault("num_threads", min(as_int(num_workers, "num_workers"), suitable_thread_count()))
        if options.get("seed") is None:
            options["seed"] = int(torch.randint(2**62, (), generator=generator, device=CPU))
        super().__init__(
            num_items if sampler is None else len(sampler), batch_size=batch_size, shuffle=shuffle or False, **options
        )
        self.data, self.subgraphs, self.transform = data, subgraphs, transform
        self.dataset, self.sampler, self.num_workers = range(num_items), sampler, num_workers
        self.pin_memory = pin_memory and torch.cuda.is_available()
        self.input_id = None if input_id is None else per_item(as_tensor(input_id, "input_id"), "input_id", num_items)
        self.is_trained = any(
            getattr(x, "requires_grad", False) is True for store in data.stores for x in store.values()
        )
        self.batches_per_task = subgraphs.batches_per_pass(self.batch_size * self.seeds_per_input)
        self._buffers: defaultdict[tuple[Any, str], Buffers] = defaultdict(Buffers)

    def _order(self, epoch: int) -> np.ndarray[Any, Any]:
        if self.sampler is None:
            return super()._order(epoch)
        order = self._as_index(np.fromiter(self.sampler, np.int64), "sampler")
        check_rows(order, "what sampler yields", self.num_items, "items that its length promised")
        return order.numpy()

    def _as_index(self, index: ArrayLike, name: str) -> Tensor:
        ids = as_ids(index, name).to(CPU, torch.int64, copy=True)
        check_range(ids, name, len(self.dataset), "inputs")
        return ids

    def request(self, index: Tensor, generator: Generator) -> Request:
        """What to sample for the inputs at `index`."""
        raise NotImplementedError

    def make_batches(self, indexes: list[Tensor], generator: Generator) -> list[Callable[[], Any]]:
        """Small batches are sampled together, but each is put together only when its turn comes."""
        seeds, times, extras = zip(*(self.request(index, generator) for index in indexes), strict=True)
        subgraphs = self.subgraphs.sample(list(seeds), list(times), generator)
        if self.seeds_per_input > 1:  # the ends of a link and of its negatives count as one in `batch`
            for index, found in zip(indexes, subgraphs, strict=True):
                for seed in found.batch.values():
                    seed.remainder_(index.shape[0])
        makers: list[Any] = [partial(self._assemble, *parts) for parts in zip(subgraphs, extras, strict=True)]
        if self.batches_per_task > 1:
            return makers
        batch = makers[0]()
        return [lambda: batch]

    def __iter__(self) -> Iterator[Any]:
        return self._finished(super().__iter__())

    def _finished(self, makers: Any) -> Iterator[Any]:
        with closing(makers):
            yield from map(self._finish, makers)

    def _finish(self, maker: Callable[[], Any]) -> Any:
        # A transform runs in the loop's own thread: it need not be thread-safe, and may use torch's generator.
        return maker() if self.transform is None else self.transform(maker())

    def __call__(self, index: ArrayLike) -> Any:
        """The batch of the inputs at `index`."""
        return self._finish(self.make_batches([self._as_index(index, "index")], torch.default_generator)[0])

    def enable_cpu_affinity(self, loader_cores: Any = None) -> AbstractContextManager[None]:
        """There are no worker processes to pin."""
        return nullcontext()

    def _assemble(self, found: Subgraph, extras: dict[Any, dict[str, Any]]) -> Any:
        """A copy of `data` cut down to the subgraph."""
        from torch_geometric.loader.utils import index_select

        data = self.data
        batch = copy.copy(data)
        node_stores, edge_stores = stores_of(data, "data")
        node_parts, edge_parts = stores_of(batch, "data")

        def select(owner: Any, store: Any, key: str, ids: Tensor) -> Any:
            value = store[key]
            dim = data.__cat_dim__(key, value, store)
            if not isinstance(value, Tensor):
                return index_select(value, ids, dim)
            if dim == 0 and value.layout == torch.strided:
                return self._buffers[owner, key].gather(value, ids.to(value.device))
            return value.index_select(dim, ids.to(value.device))

        for kind, nodes in found.nodes.items():
            store, part = node_stores[kind], node_parts[kind]
            for key in store:
                if key == "num_nodes":
                    part[key] = nodes.shape[0]
                elif store.is_node_attr(key):
                    part[key] = select(kind, store, key, nodes)
            if "n_id" not in store:
                part["n_id"] = nodes
            part["batch"] = found.batch.get(kind)  # None removes an attribute
            part["num_sampled_nodes"] = found.nodes_per_hop.get(kind)
        for relation, edge_index in found.edge_index.items():
            store, part, ids = edge_stores[relation], edge_parts[relation], found.edge_ids[relation]
            for key in store:
                if key == "edge_index":
                    part[key] = edge_index.to(store[key].device)
                elif key == "adj_t":
                    part[key] = self._adj_t(found, relation, store[key])
                elif store.is_edge_attr(key):
                    part[key] = None if ids is None else select(relation, store, key, ids)
            if "e_id" not in store:
                part["e_id"] = ids
            part["num_sampled_edges"] = found.edges_per_hop.get(relation)
        for owner, attributes in extras.items():
            part = (
                node_parts[owner] if owner in node_parts else edge_parts[owner] if owner in edge_parts else batch[owner]
            )
            for key, value in attributes.items():
                part[key] = value
        return batch.pin_memory() if self.pin_memory else batch

    def _adj_t(self, found: Subgraph, relation: Any, like: Any) -> Any:
        sizes = len(found.nodes[relation[0]]), len(found.nodes[relation[2]])
        values, ids = self.subgraphs.adj_values[relation], found.edge_ids[relation]
        values = None if values is None or ids is None else values.index_select(0, ids.to(values.device))
        src, dst = found.edge_index[relation]
        edges = Adjacency(Topology.from_edges(src, dst, *sizes), values)
        return edges.to(like.device).adj if isinstance(like, Tensor) else to_torch_sparse(edges.to(like.device()))

    def input_ids(self, index: Tensor) -> Tensor:
        return index if self.input_id is None else self.input_id.index_select(0, index)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class NeighborLoader(SubgraphLoader):
    """PyG's `NeighborLoader`, with its arguments and their meanings, yielding `Data` or `HeteroData`.

    The first of `num_neighbors` is for the seeds, which are a batch's first `batch_size` nodes. A node is
    expanded once, and all hops are merged into one subgraph. `num_workers` counts threads.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: ArrayLike | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        *,
        directed: bool = True,
        **options: Any,
    ) -> None:
        if input_time is not None and time_attr is None:
            raise ValueError("input_time is set, but time_attr is not; name the attribute that holds the graph's times")
        subgraph_type = subgraph_type if directed else "induced"
        subgraphs = SubgraphSampler(
            data, num_neighbors, replace, subgraph_type, disjoint, temporal_strategy, time_attr, weight_attr
        )
        self.input_nodes = input_nodes
        self.kind, given = _split_input_nodes(input_nodes, subgraphs.num_nodes)
        count = subgraphs.num_nodes[self.kind]
        given = torch.arange(count, device=CPU) if given is None else as_tensor(given, "input_nodes")
        self.seeds = as_ids(given, "input_nodes", mask_of=count).to(CPU, torch.int64, copy=True)
        check_range(self.seeds, "input_nodes", count)
        if given.dtype == torch.bool and options.get("input_id") is None:
            options["input_id"] = self.seeds
        self.times, self.has_input_time = None, input_time is not None
        if input_time is not None:
            self.times = per_item(as_times(input_time, "input_time"), "input_time", len(self.seeds))
        elif self.kind in subgraphs.node_time:
            self.times = subgraphs.node_time[self.kind].index_select(0, self.seeds)
        elif time_attr is not None:
            raise ValueError(
                f"time_attr is {time_attr!r}, but the input nodes have no time of their own; set input_time"
            )
        super().__init__(data, subgraphs, len(self.seeds), transform, **options)

    def identity(self) -> list[Tensor]:
        return [self.seeds]

    def request(self, index: Tensor, generator: Generator) -> Request:
        times = {} if self.times is None else {self.kind: self.times.index_select(0, index)}
        seed_time = times[self.kind] if self.has_input_time else None
        extras = {"input_id": self.input_ids(index), "seed_time": seed_time, "batch_size": index.shape[0]}
        return Request({self.kind: self.seeds.index_select(0, index)}, times, {self.kind: extras})


def per_item(values: Tensor, name: str, num_items: int) -> Tensor:
    check_rows(values, name, num_items, "inputs")
    return values.cpu()


def _split_input_nodes(input_nodes: Any, num_nodes: dict[Any, int]) -> tuple[Any, Any]:
    """The node type, and the ids or mask; None for all."""
    if None in num_nodes:
        return None, input_nodes
    pair = (input_nodes, None) if isinstance(input_nodes, str) else input_nodes
    if not (isinstance(pair, (tuple, list)) and len(pair) == 2 and isinstance(pair[0], str) and pair[0] in num_nodes):
        raise ValueError(f"input_nodes must be a node type or a pair (type, ids); data's types are {list(num_nodes)}")
    return pair[0], pair[1]
