"""The edges between pairs of nodes, in a graph, a heterogeneous graph, a store or a list."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpipe.hetero import HeteroGraph, Relation
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.pairs import edges_between
from gnnpipe.kernels.rows.ragged import concatenate_ranges, row_of_entries, value_range
from gnnpipe.loading.links.schema import Links, Schema
from gnnpipe.sampling.arguments import whole_topology
from gnnpipe.sampling.stores import list_edges, store_blocks
from gnnpipe.topology import Topology

Hits = tuple[Tensor, Tensor]  # for each edge that was found: the row of its pair, and its number
Search = Callable[[Tensor, Tensor], Hits]  # every edge `src[i] -> dst[i]`

_MAX_SEARCHES = 4  # more relations than this between two types are searched as one
_COLLECTIVE_REQUESTS = 8


class Found(NamedTuple):
    """Edges that give links away. All tensors are [num_found]."""

    rows: Tensor  # of the links
    numbers: Tensor
    is_copy: Tensor  # in the link's own relation and direction

    def where(self, mask: Tensor) -> "Found":
        places = mask.nonzero().view(-1)
        return Found(*(part.index_select(0, places) for part in self))


class Lookup:
    """Finds what gives a link away: its copies, and its edges either way in every relation that mirrors its own."""

    def __init__(self, schema: Schema, search: Search, relation_of: Callable[[Tensor], Tensor] | None = None) -> None:
        self.schema, self.search, self.relation_of = schema, search, relation_of or schema.edges.run_of

    def between(self, links: Links, turned: Tensor | None = None) -> Found:
        """If `turned` is given, only those rows are searched backwards too."""
        count, back = len(links.src), links if turned is None else links.take(turned)
        rows, numbers = self.search(torch.cat([links.src, back.dst]), torch.cat([links.dst, back.src]))
        is_forward = rows < count
        if turned is None:
            rows = rows % max(count, 1)
        else:
            rows = torch.cat([torch.arange(count, device=rows.device), turned])[rows]
        if links.relation is None:
            return Found(rows, numbers, is_forward)
        own, other = links.relation[rows], self.relation_of(numbers)
        return Found(rows, numbers, is_forward & (own == other)).where(self.schema.mirrors[own, other])


def graph_lookup(schema: Schema, relations: Collection[Any]) -> Lookup:
    """For links of `relations`."""
    graph, nodes = schema.graph, schema.nodes
    if not schema.is_typed:
        return Lookup(schema, (_plain_search if graph.is_local else _store_search)(graph.given))
    by_ends: dict[tuple[str, str], list[Relation]] = {}
    for relation in schema.with_mirrors(relations):
        by_ends.setdefault(relation[::2], []).append(relation)
    searches = _typed_searches if graph.is_local else _typed_store_searches
    parts = {ends: searches(graph.given, schema, group) for ends, group in by_ends.items()}

    def search(src: Tensor, dst: Tensor) -> Hits:
        hits = [(src[:0], src[:0])]
        for (src_type, dst_type), own in parts.items():
            src_ids, dst_ids = src - nodes.first[src_type], dst - nodes.first[dst_type]
            fits = (src_ids >= 0) & (src_ids < nodes.count[src_type])
            asked = (fits & (dst_ids >= 0) & (dst_ids < nodes.count[dst_type])).nonzero().view(-1)
            for find, first_edge in own if len(asked) else ():
                rows, edge_ids = find(src_ids[asked], dst_ids[asked])
                hits.append((asked[rows], edge_ids + first_edge))
        return torch.cat([rows for rows, _ in hits]), torch.cat([numbers for _, numbers in hits])

    return Lookup(schema, search)


def list_lookup(links: Links, schema: Schema) -> Lookup:
    """Among `links`, whose numbers are their rows. Its memory does not grow with the nodes."""
    width = schema.nodes.total
    if width > 2**31:
        raise ValueError("negatives are drawn among at most 2**31 nodes; pass your own as negatives")
    keys, order = links.src.add(links.dst, alpha=width).sort()
    keys = torch.cat([keys, keys.new_full([1], 2**62)])

    def search(src: Tensor, dst: Tensor) -> Hits:
        wanted = src.add(dst, alpha=width)
        first = torch.searchsorted(keys, wanted)
        rows = (keys.index_select(0, first) == wanted).nonzero().view(-1)
        if len(rows) == 0:
            return rows, rows
        ptr, places = concatenate_ranges(first[rows], torch.searchsorted(keys, wanted[rows], right=True) - first[rows])
        return rows[row_of_entries(ptr, len(places))], order[places]

    return Lookup(schema, search, None if links.relation is None else links.relation.__getitem__)


def _graph_search(topology: Topology) -> Search:
    return partial(compiled(edges_between), topology.indptr, topology.indices, topology.edge_ids)


def _plain_search(graph: Any) -> Search:
    return _graph_search(whole_topology(graph))


def _typed_searches(graph: HeteroGraph, schema: Schema, relations: list[Relation]) -> list[tuple[Search, int]]:
    """For relations between the same two types: searches, each with what turns its ids into edge numbers."""
    parts = [(graph[relation].topology, schema.edges.first[relation]) for relation in relations]
    if len(parts) <= _MAX_SEARCHES:
        return [(_graph_search(topology), first) for topology, first in parts]
    src, dst = torch.cat([topology.edge_index() for topology, _ in parts], 1)
    numbers = torch.cat([torch.arange(first, first + part.num_edges, device=src.device) for part, first in parts])
    merged = Topology.from_edges(src, dst, parts[0][0].num_src, parts[0][0].num_dst)
    return [(_graph_search(Topology(merged.indptr, merged.indices, merged.by_position(numbers), merged.num_src)), 0)]


def _store_search(store: Any) -> Search:
    """A store without a search of its own can still list a node's edges."""

    def by_listing(src: Tensor, dst: Tensor) -> Hits:
        nodes, place = dst.unique(return_inverse=True)
        block = list_edges(store, nodes)
        return _among(block.src_nodes[block.edge_index[0]], block.edge_index[1], block.edge_ids, src, place)

    return getattr(store, "edges_between", by_listing)


def _typed_store_searches(store: Any, schema: Schema, relations: list[Relation]) -> list[tuple[Search, int]]:
    first, (src_type, _, dst_type) = schema.edges.first, relations[0]

    def by_asking(src: Tensor, dst: Tensor) -> Hits:
        hits = store.edges_between(src, dst, relations=relations)
        return torch.cat([hits[key][0] for key in relations]), torch.cat(
            [hits[key][1] + first[key] for key in relations]
        )

    def by_listing(src: Tensor, dst: Tensor) -> Hits:
        nodes, place = dst.unique(return_inverse=True)
        (block,) = store_blocks(store, {dst_type: nodes}, [-1])
        column, row = torch.cat([block[key].edge_index for key in relations], 1)
        numbers = torch.cat([block[key].edge_ids + first[key] for key in relations])
        return _among(block.src_nodes[src_type][column], row, numbers, src, place)

    return [(by_asking if hasattr(store, "edges_between") else by_listing, 0)]


def _among(listed_src: Tensor, listed_row: Tensor, numbers: Tensor, src: Tensor, row: Tensor) -> Hits:
    num_src = value_range(torch.cat([listed_src, src]))[1] + 1
    rows, places = _graph_search(Topology.from_edges(listed_src, listed_row, num_src, value_range(row)[1] + 1))(
        src, row
    )
    return rows, numbers[places]


@contextmanager
def in_step(lookup: Lookup) -> Iterator[Lookup]:
    """A lookup that shows a collective store one number of requests on every rank, however many the body needs."""
    left = _COLLECTIVE_REQUESTS

    def search(src: Tensor, dst: Tensor) -> Hits:
        nonlocal left
        if (left := left - 1) < 0:
            raise ValueError("the store's graph is too dense to draw negatives in step; pass your own as negatives")
        return lookup.search(src, dst)

    yield Lookup(lookup.schema, search)
    for _ in range(left):
        lookup.search(lookup.schema.edges.ptr[:0], lookup.schema.edges.ptr[:0])
