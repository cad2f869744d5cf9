"""PyG's `NeighborLoader` and `LinkNeighborLoader`, on our sampler. They need neither pyg-lib nor torch-sparse."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Any, TypedDict

from torch import Generator
from torch.utils.data import DataLoader
from torch_geometric import loader as pyg
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import BaseSampler, NegativeSampling

from gnnpipe.interop.pyg.inputs import ClassLabels, link_inputs, node_inputs, per_input
from gnnpipe.interop.pyg.passes import AllInputs, Passes
from gnnpipe.interop.pyg.requests import LinkRequests, NodeRequests, Requests
from gnnpipe.interop.pyg.sampler import Fanouts, NeighborSampler, Output, SubgraphType, TemporalStrategy
from gnnpipe.interop.pyg.stores import PygGraph, in_memory
from gnnpipe.interop.pyg.subgraphs import as_times
from gnnpipe.tensors.inputs import ArrayLike

if TYPE_CHECKING:
    from typing_extensions import Unpack


class DataLoaderOptions(TypedDict, total=False):
    """The options of torch's `DataLoader`."""

    batch_size: int | None
    shuffle: bool | None
    sampler: Iterable[int] | None
    batch_sampler: Iterable[Sequence[int]] | None
    num_workers: int
    pin_memory: bool
    drop_last: bool
    timeout: float
    worker_init_fn: Callable[[int], None] | None
    multiprocessing_context: str | BaseContext | None
    generator: Generator | None
    prefetch_factor: int | None
    persistent_workers: bool
    pin_memory_device: str
    in_order: bool


class _OnOurEngine(DataLoader[Any]):
    """Comes before PyG's class, and takes its iteration over."""

    _passes: Passes
    distributed: bool

    def _build(self, num_inputs: int, options: Mapping[str, Any], own: dict[str, Any], **arguments: Any) -> None:
        """Calls PyG's constructor. Lightning builds a loader again from its attributes, so `own` become those."""
        chosen = options.get("sampler") if options.get("batch_sampler") is None else options["batch_sampler"]
        shuffle = options.get("shuffle") or False
        if isinstance(
            inner := getattr(chosen, "sampler", None), AllInputs
        ):  # Lightning builds the loader again, to predict
            chosen, shuffle = None, inner.shuffle
            options = {**options, "batch_size": options["batch_sampler"].batch_size, "batch_sampler": None}
        if own["distributed"] and chosen is None:
            sampler = AllInputs(range(num_inputs), 1, 0, shuffle, own["seed"] or 0)  # type: ignore[arg-type]
            options = {**options, "shuffle": False, "sampler": sampler}
        arguments |= {name: own[name] for name in ("num_neighbors", "time_attr", "neighbor_sampler")}
        super().__init__(**arguments, **options)
        vars(self).update(own)
        vars(self)["_passes"] = Passes(self, self._requests, shuffle, chosen)

    def _requests(self) -> Requests:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Data | HeteroData]:  # type: ignore[override]
        if self._passes.can_run():
            return self._passes.batches()
        if self._passes.world_size > 1:
            raise ValueError(
                "distributed=True does not apply with another neighbor_sampler, your own collate_fn or a sampler "
                "without a length; leave it out, and pass a DistributedSampler as in PyG"
            )
        return super().__iter__()

    def __call__(self, index: ArrayLike) -> Data | HeteroData:
        """The batch of the inputs at `index`."""
        return self._passes.batch(index) if self._passes.can_sample() else super().__call__(index)  # type: ignore[misc]

    def __len__(self) -> int:
        return len(self._passes) if self.distributed and self._passes.can_run() else super().__len__()

    def set_epoch(self, epoch: int) -> None:
        """Names the epoch of the next pass, which with `seed` decides its batches."""
        self._passes.set_epoch(epoch)

    def state_dict(self) -> dict[str, int]:
        """The place just after the last batch that was handed out."""
        return self._passes.state_dict()

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass go on from the place where `state` was taken."""
        self._passes.load_state_dict(state)


class NeighborLoader(_OnOurEngine, pyg.NeighborLoader):
    """PyG's `NeighborLoader`, with its arguments, hooks and meanings, yielding `Data` or `HeteroData`.

    The first of `num_neighbors` is for the seeds, which are a batch's first `batch_size` nodes. A node is
    expanded once, and all hops are merged into one subgraph. `num_workers` counts threads.

    `seed`, `num_threads`, `prefetch` and `distributed` are those of `gnnpipe.NodeLoader`. Without a `seed`,
    each pass draws one from `generator`, or from torch's.
    """

    def __init__(
        self,
        data: PygGraph,
        num_neighbors: Fanouts,
        input_nodes: ArrayLike | str | tuple[str, ArrayLike | None] | None = None,
        input_time: ArrayLike | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType = "directional",
        disjoint: bool = False,
        temporal_strategy: TemporalStrategy = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Output], Output] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        *,
        input_id: ArrayLike | None = None,
        custom_cls: type | None = None,
        seed: int | None = None,
        num_threads: int | None = None,
        prefetch: int | None = None,
        distributed: bool = False,
        **options: "Unpack[DataLoaderOptions]",
    ) -> None:
        if neighbor_sampler is None:
            rule = subgraph_type, replace, disjoint, temporal_strategy, time_attr, weight_attr
            neighbor_sampler = NeighborSampler(data, num_neighbors, *rule, directed=directed)
        kind, nodes, mask_ids = node_inputs(_edges_of(data, neighbor_sampler), input_nodes)
        if input_time is not None:
            input_time = per_input(as_times(input_time, "input_time"), "input_time", len(nodes))
        own: dict[str, Any] = {
            "seed": seed,
            "num_threads": num_threads,
            "prefetch": prefetch,
            "distributed": distributed,
        }
        own |= {"num_neighbors": num_neighbors, "time_attr": time_attr, "neighbor_sampler": neighbor_sampler}
        self._build(
            len(nodes),
            options,
            own | {"input_nodes": input_nodes},
            data=data,
            input_nodes=nodes if kind is None else (kind, nodes),
            input_time=input_time,
            input_id=mask_ids if input_id is None else per_input(input_id, "input_id", len(nodes)),
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            custom_cls=custom_cls,
        )
        self.input_data.time = input_time  # PyG may have taken a copy
        if self._passes.can_sample():
            self._requests()

    def _requests(self) -> NodeRequests:
        return NodeRequests(self.node_sampler.graph, self.input_data)


class LinkNeighborLoader(_OnOurEngine, pyg.LinkNeighborLoader):
    """PyG's `LinkNeighborLoader`, with its arguments, hooks and meanings; the others are as in `NeighborLoader`.

    As in PyG, the labelled edges stay in the subgraph if `data` has them, and a negative may be a real edge.
    `gnnpipe.LinkLoader` hides its targets.
    """

    def __init__(
        self,
        data: PygGraph,
        num_neighbors: Fanouts,
        edge_label_index: ArrayLike | tuple[str, ...] | tuple[tuple[str, ...], ArrayLike | None] | None = None,
        edge_label: ArrayLike | None = None,
        edge_label_time: ArrayLike | None = None,
        replace: bool = False,
        subgraph_type: SubgraphType = "directional",
        disjoint: bool = False,
        temporal_strategy: TemporalStrategy = "uniform",
        neg_sampling: NegativeSampling | str | Mapping[str, Any] | None = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        transform_sampler_output: Callable[[Output], Output] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        neighbor_sampler: BaseSampler | None = None,
        directed: bool = True,
        *,
        input_id: ArrayLike | None = None,
        custom_cls: type | None = None,
        seed: int | None = None,
        num_threads: int | None = None,
        prefetch: int | None = None,
        distributed: bool = False,
        **options: "Unpack[DataLoaderOptions]",
    ) -> None:
        if neighbor_sampler is None:
            rule = subgraph_type, replace, disjoint, temporal_strategy, time_attr, weight_attr
            neighbor_sampler = NeighborSampler(data, num_neighbors, *rule, directed=directed)
        relation, pairs = link_inputs(_edges_of(data, neighbor_sampler), edge_label_index)
        count = pairs.shape[1]
        if edge_label_time is not None:
            edge_label_time = per_input(as_times(edge_label_time, "edge_label_time"), "edge_label_time", count)
        edge_label = None if edge_label is None else per_input(edge_label, "edge_label", count)
        input_id = None if input_id is None else per_input(input_id, "input_id", count)
        own: dict[str, Any] = {
            "seed": seed,
            "num_threads": num_threads,
            "prefetch": prefetch,
            "distributed": distributed,
        }
        own |= {"num_neighbors": num_neighbors, "time_attr": time_attr, "neighbor_sampler": neighbor_sampler}
        own |= {"edge_label": edge_label, "edge_label_time": edge_label_time, "input_id": input_id}
        self._build(
            count,
            options,
            own | {"edge_label_index": edge_label_index},
            data=data,
            edge_label_index=pairs if isinstance(data, Data) else (relation, pairs),
            edge_label=edge_label if count > 0 else None,
            edge_label_time=edge_label_time,
            input_id=input_id,
            neg_sampling=neg_sampling,
            neg_sampling_ratio=neg_sampling_ratio,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            filter_per_worker=filter_per_worker,
            custom_cls=custom_cls,
        )
        self.input_data.time = edge_label_time  # PyG may have taken a copy
        if self._passes.can_sample():
            self._requests()

    def _requests(self) -> LinkRequests:
        sampler, labels = self.link_sampler, self.edge_label
        has_class_zero = self.neg_sampling is not None and labels is not None and len(labels) > 0 and labels.min() == 0
        self.input_data.label = ClassLabels(labels) if has_class_zero else labels
        return LinkRequests(sampler.graph, self.input_data, self.neg_sampling, sampler.picking().disjoint)


def _edges_of(data: PygGraph, sampler: BaseSampler) -> Data | HeteroData:
    return sampler.graph.data if isinstance(sampler, NeighborSampler) else in_memory(data)
