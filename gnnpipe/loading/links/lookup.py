"""The edges between pairs of nodes, in a graph, a heterogeneous graph or a store."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpipe.hetero import HeteroGraph, Relation
from gnnpipe.hetero.names import by_relation, find_relation
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.pairs import edges_between
from gnnpipe.kernels.rows.ragged import value_range
from gnnpipe.sampling.arguments import whole_topology
from gnnpipe.sampling.stores import is_store, list_edges
from gnnpipe.topology import Topology

Ends = tuple[Any, Any]  # the node types of sources and of destinations
PLAIN: Ends = (None, None)

_MAX_SEARCHES = 4  # more relations than this between two types are merged, and searched as one
_COLLECTIVE_REQUESTS = 8  # enough for over 20,000 tries per negative


class Links(NamedTuple):
    """Pairs of nodes, which need not be edges. All tensors are [num_links], and the ids are int64."""

    src: Tensor
    dst: Tensor
    relation: Tensor | None = None  # on a HeteroGraph, a place in its `relations`
    time: Tensor | None = None
    ends: Ends = PLAIN

    def take(self, rows: Tensor | slice) -> "Links":
        relation, time = (None if part is None else part[rows] for part in (self.relation, self.time))
        return Links(self.src[rows], self.dst[rows], relation, time, self.ends)

    def turned(self) -> "Links":
        return self._replace(src=self.dst, dst=self.src, ends=self.ends[::-1])

    def joined(self, other: "Links") -> "Links":
        src, dst, relation, time = (
            None if a is None or b is None else torch.cat([a, b]) for a, b in zip(self[:4], other[:4], strict=True)
        )
        return self._replace(src=src, dst=dst, relation=relation, time=time)  # type: ignore[arg-type]


class EdgeLookup:
    """Answers by *edge numbers*: the edge ids of all relations, laid end to end.

    `edge_time` is a tensor, or a dict by relation. `reverse` maps a relation to those that mirror it; by
    default any relation with its node types swapped is taken to. `ends` are the types that will be asked about.
    """

    def __init__(self, graph: Any, edge_time: Any = None, reverse: Any = None, ends: Iterable[Ends] = ()) -> None:
        self.graph, self.edge_time, self._requests = graph, edge_time, 0
        self.relations: list[Relation] = list(graph.relations) if isinstance(graph, HeteroGraph) else []
        if not self.relations:
            if reverse is not None:
                raise ValueError("reverse names relations, so it needs a HeteroGraph; leave it out")
            if not is_store(graph):
                whole_topology(graph)  # validated now, not by several threads later
            return
        self.bounds = [0, *accumulate(graph.num_edges.values())]
        self.ptr = torch.tensor(self.bounds, device=graph.device)
        self.parts = {pair: self._parts(pair) for given in ends for pair in (given, given[::-1])}
        self.mirrors = self._mirrors({} if reverse is None else reverse)
        if edge_time is not None:
            # An edge without a time is there at all times.
            like = next(iter(edge_time.values()))
            ever = -torch.inf if like.is_floating_point() else torch.iinfo(like.dtype).min
            self.edge_time = torch.cat(
                [edge_time.get(key, like.new_full((), ever)).expand(count) for key, count in graph.num_edges.items()]
            )
            self.is_timed = torch.tensor([key in edge_time for key in self.relations], device=graph.device)

    def _parts(self, ends: Ends) -> list[tuple[Topology, int]]:
        """Topologies that hold all edges between two types, each with what turns its ids into edge numbers."""
        parts = [
            (self.graph[relation].topology, first)
            for relation, first in zip(self.relations, self.bounds, strict=False)
            if relation[::2] == ends
        ]
        if len(parts) <= _MAX_SEARCHES:
            return parts
        src, dst = torch.cat([topology.edge_index() for topology, _ in parts], 1)
        numbers = torch.cat([torch.arange(first, first + part.num_edges, device=src.device) for part, first in parts])
        merged = Topology.from_edges(src, dst, parts[0][0].num_src, parts[0][0].num_dst)
        return [(Topology(merged.indptr, merged.indices, merged.by_position(numbers), merged.num_src), 0)]

    def _mirrors(self, reverse: Any) -> Tensor:
        """[relations, relations]: whether the second, if its types fit, may hold the reverses of the first."""
        mirrors = torch.ones(len(self.relations), len(self.relations), dtype=torch.bool, device=self.ptr.device)
        for relation, others in by_relation(reverse, self.relations, "reverse").items():
            row = mirrors[self.relations.index(relation)].fill_(False)
            row[self.relations.index(relation)] = True
            for other in others if isinstance(others, list) else [others]:
                other = find_relation(other, self.relations, f"reverse[{relation}]")
                if other[::2] != relation[::-2]:
                    raise ValueError(f"reverse[{relation}] names {other}, whose node types are not its own, swapped")
                row[self.relations.index(other)] = True
        return mirrors

    def find(self, links: Links) -> tuple[Tensor, Tensor]:
        """Every edge `src -> dst`, of any relation: the row of its link, and its number."""
        if self.relations:
            found = [(links.src[:0], links.src[:0])]
            for topology, first in self.parts[links.ends]:
                row, edge_ids = _search(topology, links.src, links.dst)
                found.append((row, edge_ids + first))
            return torch.cat([row for row, _ in found]), torch.cat([numbers for _, numbers in found])
        if not is_store(self.graph):
            return _search(whole_topology(self.graph), links.src, links.dst)
        self._requests += 1
        if hasattr(self.graph, "edges_between"):
            rows, numbers = self.graph.edges_between(links.src, links.dst)
            return rows, numbers
        # A store without a search of its own can still list a node's edges.
        nodes, dst = links.dst.unique(return_inverse=True)
        block = list_edges(self.graph, nodes)
        src, row = block.edge_index
        num_src = value_range(torch.cat([block.src_nodes, links.src]))[1] + 1
        listed = Topology.from_edges(block.src_nodes[src], row, num_src, len(nodes))
        rows, places = _search(listed, links.src, dst)
        return rows, block.edge_ids[places]

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Makes a collective store see one number of requests on every rank, however many the body needs."""
        first = self._requests
        yield
        if getattr(self.graph, "collective", False):
            if self._requests > first + _COLLECTIVE_REQUESTS:
                raise ValueError("the store's graph is too dense to draw negatives in step; pass your own as negatives")
            nothing = torch.empty(0, dtype=torch.int64)
            while self._requests < first + _COLLECTIVE_REQUESTS:
                self.find(Links(nothing, nothing))

    def relation_of(self, numbers: Tensor) -> Tensor:
        return torch.searchsorted(self.ptr, numbers, right=True) - 1

    def are_edges(self, links: Links) -> Tensor:
        """[num_links] bool: whether each is an edge of its relation, and one by its time if it has a time."""
        rows, numbers = self.find(links)
        if links.relation is not None:
            own = self.relation_of(numbers) == links.relation[rows]
            rows, numbers = rows[own], numbers[own]
        if links.time is not None and self.edge_time is not None:
            rows = rows[self.edge_time[numbers] <= links.time[rows]]
        return torch.zeros_like(links.src, dtype=torch.bool).index_fill_(0, rows, True)

    def giveaways(self, links: Links, ties: bool = False) -> Tensor:
        """The numbers of the edges that would give `links` away: they, their copies and their reverses.

        Of edges with a time, the cutoff hides all but the past, and those at the link's own time under `ties`.
        """
        if links.relation is None:
            rows, numbers = self.find(links.joined(links.turned()))
            rows = rows % max(len(links.src), 1)
        else:
            (rows, numbers), (back_rows, back) = self.find(links), self.find(links.turned())
            own = self.relation_of(numbers) == links.relation[rows]
            mirrored = self.mirrors[links.relation[back_rows], self.relation_of(back)]
            rows, numbers = torch.cat([rows[own], back_rows[mirrored]]), torch.cat([numbers[own], back[mirrored]])
        if links.time is None or self.edge_time is None:
            return numbers
        shows = (self.edge_time[numbers] == links.time[rows]) & ties
        return numbers[shows | ~self.is_timed[self.relation_of(numbers)] if self.relations else shows]

    def as_exclude(self, numbers: Tensor) -> Tensor | Mapping[Relation, Tensor]:
        """Edge numbers as the `exclude` of a sampler."""
        if not self.relations:
            return numbers
        numbers = numbers.unique()
        relation = self.relation_of(numbers)
        parts = (numbers - self.ptr[relation]).split(relation.bincount(minlength=len(self.relations)).tolist())
        return {key: edge_ids for key, edge_ids in zip(self.relations, parts, strict=True) if edge_ids.shape[0]}


def _search(topology: Topology, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
    return compiled(edges_between)(topology.indptr, topology.indices, topology.edge_ids, src, dst)
