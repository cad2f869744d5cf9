"""A replacement for PyG's `LinkNeighborLoader` that needs neither pyg-lib nor torch-sparse."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.interop.pyg.node_loader import Request, SubgraphLoader, per_item
from gnnpipe.interop.pyg.sampler import CPU, SubgraphSampler, as_times
from gnnpipe.interop.pyg.stores import PLAIN, as_edge_index, label, read_edges, stores_of
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.tensors.inputs import ArrayLike, as_tensor, check_range


class LinkNeighborLoader(SubgraphLoader):
    """PyG's `LinkNeighborLoader`, with its arguments and their meanings, yielding `Data` or `HeteroData`.

    As in PyG, the labelled edges stay in the subgraph if `data` has them, and a negative may be a real edge.
    `gnnpipe.LinkLoader` hides its targets.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: ArrayLike | None = None,
        edge_label_time: ArrayLike | None = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Callable[[Any], Any] | None = None,
        *,
        directed: bool = True,
        **options: Any,
    ) -> None:
        from torch_geometric.sampler import NegativeSampling

        if (edge_label_time is None) != (time_attr is None):
            raise ValueError("temporal sampling needs both edge_label_time and time_attr; set both, or neither")
        subgraph_type = subgraph_type if directed else "induced"
        subgraphs = SubgraphSampler(
            data, num_neighbors, replace, subgraph_type, disjoint, temporal_strategy, time_attr, weight_attr
        )
        self.edge_label_index = edge_label_index
        self.relation, pairs = _split_edge_label_index(data, edge_label_index)
        self.pairs = pairs.to(CPU, torch.int64, copy=True)
        self.kinds = self.relation[0], self.relation[2]
        for end, kind in enumerate(self.kinds):
            check_range(self.pairs[end], f"edge_label_index[{end}]", subgraphs.num_nodes[kind])
        count = self.pairs.shape[1]
        self.labels = self.times = None
        if edge_label is not None:
            self.labels = per_item(as_tensor(edge_label, "edge_label"), "edge_label", count)
        if edge_label_time is not None:
            self.times = per_item(as_times(edge_label_time, "edge_label_time"), "edge_label_time", count)
        self.neg_sampling = NegativeSampling.cast(
            ("binary", neg_sampling_ratio) if neg_sampling_ratio else neg_sampling
        )
        if self.neg_sampling is not None:
            self.pools = [
                _Pool(subgraphs.num_nodes[kind], getattr(self.neg_sampling, name), name, subgraphs.node_time.get(kind))
                for kind, name in zip(self.kinds, ("src_weight", "dst_weight"), strict=True)
            ]
            if self.labels is not None and self.neg_sampling.is_triplet():
                raise ValueError("triplet neg_sampling has no use for edge_label; drop it, or sample in binary mode")
            if self.labels is not None and self.labels.numel() > 0 and self.labels.min() == 0:
                self.labels = self.labels + 1  # 0 is for the negatives
        self.seeds_per_input = 2 + (0 if self.neg_sampling is None else math.ceil(2 * self.neg_sampling.amount))
        super().__init__(data, subgraphs, count, transform, **options)

    def identity(self) -> list[Tensor]:
        return [self.pairs]

    def request(self, index: Tensor, generator: Generator) -> Request:
        count, negatives = index.shape[0], self.neg_sampling
        is_triplet = negatives is not None and negatives.is_triplet()
        ends = [end.index_select(0, index) for end in self.pairs]
        labels = None if self.labels is None else self.labels.index_select(0, index)
        time = None if self.times is None else self.times.index_select(0, index)
        times = [time, time]
        if negatives is not None:
            extra = math.ceil(count * negatives.amount)
            # Negative i has the time of positive i modulo their number.
            longer = None if time is None else time.repeat(1 + math.ceil(negatives.amount))[: count + extra]
            for end in (1,) if is_triplet else (0, 1):
                drawn = self.pools[end].draw(extra, None if longer is None else longer[count:], generator)
                ends[end], times[end] = torch.cat([ends[end], drawn]), longer
            labels = torch.ones(count, device=CPU) if labels is None else labels
            labels = torch.cat([labels, labels.new_zeros(extra, *labels.shape[1:])])
        seeds, (src, dst) = self._as_seeds(ends)
        extras: dict[Any, dict[str, Any]] = {kind: {} for kind in self.kinds}
        about_edges = extras.setdefault(self.relation, {"input_id": self.input_ids(index)})
        if is_triplet:
            dst_neg = dst[count:].view(negatives.amount, count).t().squeeze(1).contiguous()
            extras[self.kinds[0]].update(src_index=src, seed_time=time)
            extras[self.kinds[1]].update(dst_pos_index=dst[:count], dst_neg_index=dst_neg, seed_time=time)
            about_edges.update(dict.fromkeys(["edge_label_index", "edge_label_time"]))  # `data` may have its own
        else:
            about_edges.update(edge_label_index=torch.stack([src, dst]), edge_label=labels, edge_label_time=times[0])
        return Request(seeds, {} if time is None else self._by_type(times), extras)

    def _by_type(self, ends: list[Any]) -> dict[Any, Tensor]:
        src_kind, dst_kind = self.kinds
        return {src_kind: torch.cat(ends)} if src_kind == dst_kind else {src_kind: ends[0], dst_kind: ends[1]}

    def _as_seeds(self, ends: list[Tensor]) -> tuple[dict[Any, Tensor], list[Tensor]]:
        """The seeds by type, and the local ids of the sources and of the destinations."""
        seeds, places = self._by_type(ends), []
        for kind, ids in seeds.items():
            if self.subgraphs.disjoint:
                place = torch.arange(ids.shape[0], device=CPU)
            else:
                seeds[kind], place = ids.unique(return_inverse=True)
            places.append(place)
        return seeds, places if len(places) == 2 else list(places[0].split([end.shape[0] for end in ends]))


class _Pool:
    """The nodes that one end of a negative is drawn from: by weight, and among those that exist by its time."""

    def __init__(self, count: int, weight: ArrayLike | None, name: str, node_time: Tensor | None) -> None:
        self.count = count
        self.by_time = None if node_time is None else node_time.sort(stable=True)
        self.running = None  # [count + 1] the weight of the nodes before each, in order of time
        if weight is not None:
            weights = as_tensor(weight, name).detach().to(CPU, torch.float64)
            if weights.shape != (count,) or not (weights.min() >= 0 and 0 < weights.sum() < math.inf):
                raise ValueError(
                    f"neg_sampling's {name} must be {count} finite numbers, none negative and not all zero"
                )
            self.running = pointers(weights if self.by_time is None else weights[self.by_time.indices])

    def draw(self, size: int, time: Tensor | None, generator: Generator) -> Tensor:
        """Where no node exists yet, this gives the earliest, as PyG does."""
        reach: Any = self.count
        if self.by_time is not None and time is not None:
            reach = torch.searchsorted(self.by_time.values, time, right=True)
        uniform = torch.rand(size, generator=generator, dtype=torch.float64, device=CPU)
        if self.running is None:
            places = uniform.mul_(reach).long()
        else:
            # The target is above 0 and at most the total, so a node of weight zero is never the first to reach it.
            places = torch.searchsorted(self.running[1:], (1 - uniform).mul_(self.running[reach]))
        return places if self.by_time is None else self.by_time.indices.index_select(0, places)


def _split_edge_label_index(data: Any, given: Any) -> tuple[Any, Tensor]:
    """The relation, and its labelled pairs: by default, all of its edges."""
    node_stores, edge_stores = stores_of(data, "data")
    relation: Any = PLAIN
    if PLAIN not in edge_stores:
        is_sequence = isinstance(given, (tuple, list)) and len(given) > 1
        name, given = given if is_sequence and len(given) == 2 and not isinstance(given[0], str) else (given, None)
        relation = _find_relation(name, list(edge_stores))
        is_between_types = isinstance(relation, tuple) and {relation[0], relation[2]} <= node_stores.keys()
        if not (is_between_types and (given is not None or relation in edge_stores)):
            raise ValueError(
                "edge_label_index must be an edge type or a pair (edge type, [2, num_edges] tensor); "
                f"data's edge types are {list(edge_stores)}"
            )
    if given is None:
        return relation, read_edges(edge_stores[relation], label("data", relation))[0]
    return relation, as_edge_index(given, "edge_label_index")


def _find_relation(name: Any, relations: list[Any]) -> Any:
    """PyG takes a relation's three parts, or its two ends where those name one; None for anything else."""
    if not (isinstance(name, (tuple, list)) and all(isinstance(part, str) for part in name)):
        return None
    matches = [tuple(name)] if len(name) == 3 else [each for each in relations if each[::2] == tuple(name)]
    return matches[0] if len(matches) == 1 else None
