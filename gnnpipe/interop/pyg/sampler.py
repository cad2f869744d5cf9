"""Our sampling behind PyG's sampler interface, which its loaders, stores and Lightning modules are built on."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import torch
from torch import Generator, Tensor
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    NumNeighbors,
    SamplerOutput,
)

from gnnpipe.interop.pyg.requests import LinkRequests, NodeRequests, Request, Requests
from gnnpipe.interop.pyg.stores import PLAIN, EdgeKey, NodeKey, PygGraph
from gnnpipe.interop.pyg.subgraphs import IndexedGraph, Picking, Subgraph
from gnnpipe.sampling.arguments import as_fanout, check_flag
from gnnpipe.tensors.inputs import CPU, check_range

Fanouts: TypeAlias = Sequence[int] | Mapping[tuple[str, ...], Sequence[int]] | NumNeighbors
SubgraphType = Literal["directional", "bidirectional", "induced"]
TemporalStrategy = Literal["uniform", "last"]
Output: TypeAlias = SamplerOutput | HeteroSamplerOutput


class NeighborSampler(BaseSampler):
    """PyG's `sampler.NeighborSampler`, with its arguments and their meanings, and no need for pyg-lib.

    Pass it wherever PyG takes a sampler: to its `NodeLoader`, `LinkLoader`, `LightningNodeData` or
    `LightningLinkData`. It draws from torch's generator. `is_sorted` and `share_memory` have no effect.
    """

    def __init__(
        self,
        data: PygGraph,
        num_neighbors: Fanouts,
        subgraph_type: SubgraphType = "directional",
        replace: bool = False,
        disjoint: bool = False,
        temporal_strategy: TemporalStrategy = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        is_sorted: bool = False,
        share_memory: bool = False,
        directed: bool = True,
    ) -> None:
        self.graph = IndexedGraph(data, time_attr, weight_attr)
        self.is_temporal = time_attr is not None
        self.subgraph_type = subgraph_type if directed else "induced"
        self.replace, self.temporal_strategy = replace, temporal_strategy
        self.disjoint = check_flag(disjoint, "disjoint") or self.is_temporal
        self.num_neighbors = num_neighbors
        self.picking()

    @property
    def num_neighbors(self) -> NumNeighbors:
        return self._num_neighbors

    @num_neighbors.setter
    def num_neighbors(self, given: Fanouts) -> None:
        self._num_neighbors = given if isinstance(given, NumNeighbors) else NumNeighbors(given)
        self._fanouts = _as_fanouts(self._num_neighbors, self.graph.relations, self.replace)

    def picking(self) -> Picking:
        """The options as they are now: PyG's Lightning modules change them on a copy, for evaluation."""
        disjoint = self.disjoint or self.is_temporal
        if (
            _one_of(self.subgraph_type, "subgraph_type", "directional", "bidirectional", "induced") == "induced"
            and disjoint
        ):
            raise ValueError("subgraph_type='induced' cannot be combined with disjoint or time_attr; drop one")
        recent = _one_of(self.temporal_strategy, "temporal_strategy", "uniform", "last") == "last"
        return Picking(self._fanouts, check_flag(self.replace, "replace"), disjoint, recent, weighted=True)

    def sample_from_nodes(self, inputs: NodeSamplerInput) -> Output:
        """The subgraph around a batch of nodes."""
        self.graph.refresh()
        return self._output(NodeRequests(self.graph, inputs), [inputs.input_type])

    def sample_from_edges(self, inputs: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None) -> Output:
        """The subgraph around a batch of links and their negatives."""
        self.graph.refresh()
        requests = LinkRequests(self.graph, inputs, neg_sampling, self.picking().disjoint)
        return self._output(requests, requests.kinds)

    def _output(self, requests: Requests, kinds: Sequence[NodeKey]) -> Output:
        for ids, kind in zip(requests.ids, kinds, strict=True):
            if kind not in self.graph.num_nodes:
                raise ValueError(f"the inputs are of type {kind!r}, but data's types are {list(self.graph.num_nodes)}")
            check_range(ids, "the inputs", self.graph.num_nodes[kind])
        request = requests(torch.arange(len(requests.ids[0]), device=CPU), None)
        return as_output(self.subgraphs([request], None)[0], request.metadata())

    def subgraphs(self, requests: list[Request], generator: Generator | None) -> list[Subgraph]:
        """One for each request. Small ones are far cheaper to sample together than one by one."""
        seeds, times = [each.seeds for each in requests], [each.times for each in requests]
        found = self.graph.sample(self.picking(), seeds, times, generator)
        for request, subgraph in zip(requests, found, strict=True):
            if subgraph.batch and sum(map(len, request.seeds.values())) > request.num_inputs:
                for seed in subgraph.batch.values():  # the ends of a link and of its negatives count as one
                    seed.remainder_(request.num_inputs)
        kind = getattr(self.subgraph_type, "value", self.subgraph_type)
        if kind == "directional":
            return found
        return [self.graph.induced(each.nodes) if kind == "induced" else _bidirectional(each) for each in found]


def as_output(found: Subgraph, metadata: tuple[Any, ...] | None) -> Output:
    src, dst = ({relation: pairs[end] for relation, pairs in found.edge_index.items()} for end in (0, 1))
    fields = found.nodes, src, dst, found.edge_ids
    optional = found.batch, found.nodes_per_hop, found.edges_per_hop
    if PLAIN in src:
        return SamplerOutput(*(next(iter(field.values()), None) for field in fields + optional), metadata=metadata)
    return HeteroSamplerOutput(*fields, *(field or None for field in optional), metadata=metadata)


def _bidirectional(found: Subgraph) -> Subgraph:
    """By PyG's own code, which knows its rules for pairing a relation with its reverse."""
    both = as_output(found, None).to_bidirectional()
    src, dst, ids = ({PLAIN: part} if isinstance(part, Tensor) else part for part in (both.row, both.col, both.edge))
    edge_index = {relation: torch.stack([src[relation], dst[relation]]) for relation in src}
    return Subgraph(found.nodes, edge_index, ids, found.batch, {}, {})


def _one_of(value: object, name: str, *choices: str) -> str:
    choice = getattr(value, "value", value)  # PyG also takes members of its enums
    if choice not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")
    return str(choice)


def _as_fanouts(given: NumNeighbors, relations: list[EdgeKey], replace: bool) -> list[list[int]]:
    """[hops][relations]."""
    if isinstance(given.values, dict) and relations != [PLAIN]:
        lists = NumNeighbors(given.values, given.default).get_values(relations).values()  # it keeps its first answer
    elif isinstance(given.values, (list, tuple)):
        lists = [given.values] * max(len(relations), 1)
    else:
        raise TypeError(
            "num_neighbors must be a list with an integer per hop, such as [10, 5], or for a HeteroData "
            f"a dict of such lists by edge type, not {given.values!r}"
        )
    return [
        [as_fanout(fanout, f"num_neighbors[{hop}]", replace) for fanout in fanouts]
        for hop, fanouts in enumerate(zip(*lists, strict=True))
    ]
