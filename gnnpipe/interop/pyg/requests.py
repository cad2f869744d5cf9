"""From a batch of input nodes or links to the seeds that are sampled, and to what PyG's batch says of them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch_geometric.sampler import EdgeSamplerInput, NegativeSampling, NodeSamplerInput

from gnnpipe.interop.pyg.stores import PLAIN, EdgeKey, NodeKey
from gnnpipe.interop.pyg.subgraphs import IndexedGraph, Seeds
from gnnpipe.tensors.inputs import CPU

# By node type or relation, the attributes that a batch gets. None removes one that `data` has.
Attributes = dict[NodeKey | EdgeKey, dict[str, Any]]


class Request(NamedTuple):
    seeds: Seeds
    times: Seeds  # beside the seeds; empty unless the sample is temporal
    num_inputs: int
    metadata: Callable[[], tuple[Any, ...]]  # of PyG's `SamplerOutput`; labels are read when it is called


def _rows(values: Tensor, index: Tensor) -> Tensor:
    return values.index_select(0, index) if values.is_cpu else values[index].cpu()


class NodeRequests:
    """Called with positions among `inputs`, whose ids are in range."""

    seeds_per_input: float = 1

    def __init__(self, graph: IndexedGraph, inputs: NodeSamplerInput) -> None:
        self.graph, self.inputs, self.ids = graph, inputs, [inputs.node]
        if graph.time_attr is not None and inputs.time is None and inputs.input_type not in graph.times:
            raise ValueError(
                f"time_attr is {graph.time_attr!r}, but the input nodes have no time of their own; set input_time"
            )

    def __call__(self, index: Tensor, generator: Generator | None) -> Request:
        inputs, kind = self.inputs, self.inputs.input_type
        seeds = inputs.node.index_select(0, index).long()
        input_id = index if inputs.input_id is None else _rows(inputs.input_id, index)
        given = None if inputs.time is None else _rows(inputs.time, index).long()
        times = {}
        if self.graph.time_attr is not None:
            times[kind] = _rows(self.graph.times[kind], seeds).long() if given is None else given
        return Request({kind: seeds}, times, index.shape[0], lambda: (input_id, given))

    def attributes(self, input_id: Tensor, seed_time: Tensor | None) -> Attributes:
        return {self.inputs.input_type: {"input_id": input_id, "seed_time": seed_time, "batch_size": len(input_id)}}


class LinkRequests:
    """Called with positions among `inputs`, whose ids are in range. It draws the negatives."""

    def __init__(
        self, graph: IndexedGraph, inputs: EdgeSamplerInput, negatives: NegativeSampling | None, disjoint: bool
    ) -> None:
        self.inputs, self.negatives, self.disjoint, self.ids = inputs, negatives, disjoint, [inputs.row, inputs.col]
        self.relation = PLAIN if inputs.input_type is None else tuple(inputs.input_type)
        self.kinds = self.relation[0], self.relation[2]
        self.is_triplet = negatives is not None and negatives.is_triplet()
        self.seeds_per_input = 2 + (0 if negatives is None else 2 * negatives.amount)
        if (inputs.time is None) != (graph.time_attr is None):
            raise ValueError("temporal sampling needs both edge_label_time and time_attr; set both, or neither")
        if negatives is not None:
            self.pools = [
                graph.pool(kind, getattr(negatives, name), name)
                for kind, name in zip(self.kinds, ("src_weight", "dst_weight"), strict=True)
            ]

    def __call__(self, index: Tensor, generator: Generator | None) -> Request:
        inputs, count, extra = self.inputs, index.shape[0], 0
        ends = [end.index_select(0, index).long() for end in self.ids]
        input_id = index if inputs.input_id is None else _rows(inputs.input_id, index)
        time = None if inputs.time is None else _rows(inputs.time, index).long()
        times = [time, time]
        if self.negatives is not None:
            extra = math.ceil(count * self.negatives.amount)
            # Negative i has the time of positive i modulo their number.
            longer = None if time is None else time.repeat(1 + math.ceil(self.negatives.amount))[: count + extra]
            for end in (1,) if self.is_triplet else (0, 1):
                pool, uniform = self.pools[end], torch.rand(extra, generator=generator, dtype=torch.float64, device=CPU)
                drawn = pool.draw(uniform, pool.reach(uniform, None if longer is None else longer[count:], ties=True))
                ends[end], times[end] = torch.cat([ends[end], drawn]), longer
        seeds, (src, dst) = self._as_seeds(ends)

        def metadata() -> tuple[Any, ...]:
            if self.is_triplet:
                return input_id, src, dst[:count], dst[count:].view(-1, count).t().squeeze(1).contiguous(), time
            labels = None if inputs.label is None else inputs.label[index].cpu()
            if self.negatives is not None:
                given = torch.ones(count, device=CPU) if labels is None else labels
                labels = given.new_zeros(count + extra, *given.shape[1:])  # under autocast, `cat` refuses float16
                labels[:count] = given
            return input_id, torch.stack([src, dst]), labels, times[0]

        return Request(seeds, {} if time is None else self._by_type(times), count, metadata)

    def attributes(self, input_id: Tensor, *metadata: Tensor | None) -> Attributes:
        of_edges: dict[str, Any] = {"input_id": input_id}
        attributes: Attributes = {kind: {} for kind in self.kinds} | {self.relation: of_edges}
        if self.is_triplet:
            src, dst_pos, dst_neg, time = metadata
            attributes[self.kinds[0]].update(src_index=src, seed_time=time)
            attributes[self.kinds[1]].update(dst_pos_index=dst_pos, dst_neg_index=dst_neg, seed_time=time)
            of_edges.update(edge_label_index=None, edge_label_time=None)
        else:
            of_edges.update(zip(("edge_label_index", "edge_label", "edge_label_time"), metadata, strict=True))
        return attributes

    def _by_type(self, ends: list[Any]) -> Seeds:
        src_kind, dst_kind = self.kinds
        return {src_kind: torch.cat(ends)} if src_kind == dst_kind else {src_kind: ends[0], dst_kind: ends[1]}

    def _as_seeds(self, ends: list[Tensor]) -> tuple[Seeds, list[Tensor]]:
        """The seeds by type, and the local ids of the sources and of the destinations."""
        seeds, places = self._by_type(ends), []
        for kind, ids in seeds.items():
            if self.disjoint:
                place = torch.arange(ids.shape[0], device=CPU)
            else:
                seeds[kind], place = ids.unique(return_inverse=True)
            places.append(place)
        return seeds, places if len(places) == 2 else list(places[0].split([end.shape[0] for end in ends]))


Requests = NodeRequests | LinkRequests
