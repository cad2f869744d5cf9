"""Samples merged subgraphs of a `Data` or `HeteroData`, as PyG's `NeighborSampler` does: on the CPU."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.interop.pyg.stores import PLAIN, count_nodes, label, read_edges, stores_of
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.sample.merged import group_edges, id_bound, sample_merged
from gnnpipe.sampling.arguments import as_fanout, check_flag, check_prob
from gnnpipe.tensors.inputs import as_edge_values, as_integers, as_tensor, check_range, check_rows
from gnnpipe.tensors.scratch import node_table

CPU = torch.device("cpu")

_EDGES_PER_PASS = 2**18
_MOST_BATCHES_PER_PASS = 32


@dataclass
class Subgraph:
    """Each field is a dict, by node type or by relation. A field that PyG leaves out is empty."""

    nodes: dict[Any, Tensor]
    edge_index: dict[Any, Tensor]
    edge_ids: dict[Any, Tensor]
    batch: dict[Any, Tensor]  # in a disjoint sample, the seed that each node belongs to
    nodes_per_hop: dict[Any, list[int]]
    edges_per_hop: dict[Any, list[int]]


class SubgraphSampler:
    """Checks and indexes the edges once. The arguments are those of PyG's loaders."""

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        replace: bool,
        subgraph_type: Any,
        disjoint: bool,
        temporal_strategy: str,
        time_attr: str | None,
        weight_attr: str | None,
    ) -> None:
        node_stores, edge_stores = stores_of(data, "data")
        self.num_nodes = count_nodes(node_stores, edge_stores, "data")
        self.replace = check_flag(replace, "replace")
        self.disjoint = check_flag(disjoint, "disjoint") or time_attr is not None
        self.subgraph_type = _one_of(subgraph_type, "subgraph_type", "directional", "bidirectional", "induced")
        self.recent = _one_of(temporal_strategy, "temporal_strategy", "uniform", "last") == "last"
        if self.disjoint and self.subgraph_type == "induced":
            raise ValueError("subgraph_type='induced' cannot be combined with disjoint or time_attr; drop one")
        self.fanouts = _as_fanouts(num_neighbors, list(edge_stores), self.replace)
        self.node_time, edge_time = _read_times(node_stores, edge_stores, time_attr)
        for kind, time in self.node_time.items():
            check_rows(time, f"{label('data', kind)}.{time_attr}", self.num_nodes[kind], "nodes")
        if weight_attr is not None and not any(weight_attr in store for store in edge_stores.values()):
            raise ValueError(f"weight_attr is {weight_attr!r}, but data's edges have no attribute of that name")
        self.relations: dict[Any, tuple[Any, ...]] = {}
        self.adj_values: dict[Any, Tensor | None] = {}
        kinds = list(self.num_nodes)
        for relation, store in edge_stores.items():
            name, src_kind, dst_kind = label("data", relation), relation[0], relation[2]
            edge_index, self.adj_values[relation] = read_edges(store, name)
            src, dst = edge_index.cpu()
            check_range(src, f"{name}.edge_index[0]", self.num_nodes[src_kind])
            check_range(dst, f"{name}.edge_index[1]", self.num_nodes[dst_kind])
            prob = times = None
            if weight_attr in store:
                weights = as_tensor(store[weight_attr], f"{name}.{weight_attr}", exact=True)
                prob = as_edge_values(weights.detach().to(CPU, copy=True), f"{name}.{weight_attr}", len(src), CPU)
                check_prob(prob)
            if relation in edge_time:
                times = as_edge_values(edge_time[relation], f"{name}.{time_attr}", len(src), CPU)
            elif src_kind in self.node_time:
                times = self.node_time[src_kind].index_select(0, src)
            rows = group_edges(src, dst, times, self.num_nodes[src_kind], self.num_nodes[dst_kind])
            self.relations[relation] = (kinds.index(src_kind), kinds.index(dst_kind), *rows, prob)

    def batches_per_pass(self, num_seeds: int) -> int:
        """How many batches to sample at once, by a rough estimate of a batch's edges."""
        num_nodes = max(sum(self.num_nodes.values()), 1)
        degrees = [relation[3].shape[0] / num_nodes for relation in self.relations.values()]
        frontier = total = float(num_seeds)
        for fanouts in self.fanouts:
            frontier *= sum(
                degree if k < 0 else k if self.replace else min(k, degree)
                for k, degree in zip(fanouts, degrees, strict=False)
            )
            total += frontier
        # A pass has a fixed cost per relation.
        fitting = min(int(_EDGES_PER_PASS * math.sqrt(len(degrees)) / total), _MOST_BATCHES_PER_PASS)
        return fitting if fitting >= 4 and self.fanouts else 1

    def sample(
        self, seeds: list[dict[Any, Tensor]], times: list[dict[Any, Tensor]], generator: Generator | None
    ) -> list[Subgraph]:
        """For each batch of int64 `seeds`, which are in range. A temporal sample needs `times` beside them."""
        pieces = [of_batch[kind] for of_batch in times for kind in self.num_nodes if kind in of_batch]
        relations = list(self.relations.values())
        found = self._expand(relations, self.fanouts, seeds, torch.cat(pieces) if pieces else None, generator)
        if self.subgraph_type == "directional":
            return found
        return [
            self._induced(each.nodes) if self.subgraph_type == "induced" else _bidirectional(each) for each in found
        ]

    def _expand(
        self,
        relations: list[Any],
        fanouts: list[list[int]],
        seeds: list[dict[Any, Tensor]],
        seed_time: Tensor | None,
        generator: Generator | None,
    ) -> list[Subgraph]:
        counts = list(self.num_nodes.values())
        none = torch.empty(0, dtype=torch.int64, device=CPU)
        nodes, edges = compiled_without_grad(sample_merged)(
            relations,
            fanouts,
            counts,
            [[of_batch.get(kind, none) for kind in self.num_nodes] for of_batch in seeds],
            self.replace,
            self.disjoint,
            seed_time,
            self.recent,
            None if self.disjoint else node_table(id_bound(max(counts), len(seeds)), CPU),
            generator,
        )
        found = [Subgraph({}, {}, {}, {}, {}, {}) for _ in seeds]
        for kind, parts in zip(self.num_nodes, nodes, strict=True):
            for subgraph, part in zip(found, parts, strict=True):
                subgraph.nodes[kind], seed, subgraph.nodes_per_hop[kind] = part
                if self.disjoint:
                    subgraph.batch[kind] = seed
        for key, parts in zip(self.relations, edges, strict=True):
            for subgraph, part in zip(found, parts, strict=True):
                subgraph.edge_index[key], subgraph.edge_ids[key], subgraph.edges_per_hop[key] = part
        return found

    def _induced(self, nodes: dict[Any, Tensor]) -> Subgraph:
        """One more hop over every edge, of which those stay that lead to no new node."""
        unweighted = [(*relation[:-1], None) for relation in self.relations.values()]
        (around,) = self._expand(unweighted, [[-1] * len(unweighted)], [nodes], None, None)
        induced = Subgraph(nodes, {}, {}, {}, {}, {})
        for relation, edge_index in around.edge_index.items():
            inside = (edge_index[0] < len(nodes[relation[0]])).nonzero().view(-1)
            induced.edge_index[relation] = edge_index.index_select(1, inside)
            induced.edge_ids[relation] = around.edge_ids[relation].index_select(0, inside)
        return induced


def _bidirectional(found: Subgraph) -> Subgraph:
    """By PyG's own code, which knows its rules for pairing a relation with its reverse."""
    from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

    if PLAIN in found.edge_index:
        both = SamplerOutput(found.nodes[None], *found.edge_index[PLAIN], found.edge_ids[PLAIN]).to_bidirectional()
        src, dst, ids = {PLAIN: both.row}, {PLAIN: both.col}, {PLAIN: both.edge}
    else:
        src, dst = ({relation: pairs[end] for relation, pairs in found.edge_index.items()} for end in (0, 1))
        both = HeteroSamplerOutput(found.nodes, src, dst, found.edge_ids).to_bidirectional()
        src, dst, ids = both.row, both.col, both.edge
    edge_index = {relation: torch.stack([src[relation], dst[relation]]) for relation in src}
    return Subgraph(found.nodes, edge_index, ids, found.batch, {}, {})


def _one_of(value: Any, name: str, *choices: str) -> str:
    choice = getattr(value, "value", value)  # PyG also takes members of its enums
    if choice not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}")
    return str(choice)


def _as_fanouts(num_neighbors: Any, relations: list[Any], replace: bool) -> list[list[int]]:
    """[hops][relations]."""
    from torch_geometric.sampler import NumNeighbors

    given = num_neighbors if isinstance(num_neighbors, NumNeighbors) else NumNeighbors(num_neighbors)
    if isinstance(given.values, dict) and relations != [PLAIN]:
        lists = NumNeighbors(given.values, given.default).get_values(relations).values()
    elif isinstance(given.values, (list, tuple)):
        lists = [given.values] * max(len(relations), 1)
    else:
        raise TypeError(
            "num_neighbors must be a list with an integer per hop, such as [10, 5], or for a HeteroData "
            f"a dict of such lists by edge type, not {num_neighbors!r}"
        )
    return [
        [as_fanout(fanout, f"num_neighbors[{hop}]", replace) for fanout in fanouts]
        for hop, fanouts in enumerate(zip(*lists, strict=True))
    ]


def _read_times(
    node_stores: dict[Any, Any], edge_stores: dict[Any, Any], key: str | None
) -> tuple[dict[Any, Tensor], dict[Any, Tensor]]:
    """The times of nodes by type and of edges by relation, of which one is empty."""
    is_plain = PLAIN in edge_stores
    of_nodes = {k: s for k, s in node_stores.items() if key in s and (not is_plain or s.is_node_attr(key))}
    of_edges = {k: s for k, s in edge_stores.items() if key in s and (not is_plain or s.is_edge_attr(key))}
    if key is not None and bool(of_nodes) == bool(of_edges):
        raise ValueError(f"time_attr is {key!r}, which must name an attribute either of data's nodes or of its edges")
    node_time, edge_time = (
        {kind: as_times(store[key], f"{label('data', kind)}.{key}") for kind, store in stores.items()}
        for stores in (of_nodes, of_edges)
    )
    return node_time, edge_time


def as_times(value: Any, name: str) -> Tensor:
    """One-dimensional int64, on the CPU. The kernel adds one to a time, so the greatest of all is lowered by one."""
    times = as_integers(value, name)
    if times.dim() != 1:
        raise ValueError(f"{name} must be a one-dimensional list of times, but has shape {list(times.shape)}")
    return times.to(CPU, torch.int64).clamp_max(2**63 - 2)
