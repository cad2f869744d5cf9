"""The edges between pairs of nodes, in a graph, a heterogeneous graph, a store or a list."""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpipe.hetero import Relation
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.pairs import edges_between
from gnnpipe.kernels.rows.ragged import concatenate_ranges, row_of_entries, value_range
from gnnpipe.loading.adapter import Adapter, Stored, Typed, TypedStored
from gnnpipe.loading.links.schema import Links, Schema
from gnnpipe.sampling.arguments import whole_topology
from gnnpipe.sampling.stores import list_edges, store_blocks
from gnnpipe.topology import Topology

Hits = tuple[Tensor, Tensor]  # for each edge that was found: the row of its pair, and its number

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

    def __init__(self, schema: Schema, relations: Collection[Any] = ()) -> None:
        """For links of `relations`."""
        self.schema, self.graph = schema, schema.graph.given

    def search(self, src: Tensor, dst: Tensor) -> Hits:
        """Every edge `src[i] -> dst[i]`."""
        raise NotImplementedError

    def relation_of(self, numbers: Tensor) -> Tensor:
        return self.schema.edges.run_of(numbers)

    def between(self, links: Links, turned: Tensor | None = None) -> Found:
        """If `turned` is given, only those rows are searched backwards too."""
        count, back = len(links.src), links if turned is None else links.take(turned)
        rows, numbers = self.search(torch.cat([links.src, back.dst]), torch.cat([links.dst, back.src]))
        is_forward = rows < count
        if rows.shape[0] == 0:
            return Found(rows, numbers, is_forward)
        if turned is None:
            rows = rows % max(count, 1)
        else:
            rows = torch.cat([torch.arange(count, device=rows.device), turned])[rows]
        if links.relation is None:
            return Found(rows, numbers, is_forward)
        own, other = links.relation.index_select(0, rows), self.relation_of(numbers)
        found = Found(rows, numbers, is_forward & (own == other))
        return found if self.schema.all_mirror else found.where(self.schema.mirrors[own, other])


class PlainLookup(Lookup):
    def __init__(self, schema: Schema, relations: Collection[Any] = ()) -> None:
        super().__init__(schema)
        self._topology = whole_topology(self.graph)  # validated now, and not by several threads later

    def search(self, src: Tensor, dst: Tensor) -> Hits:
        return _search(self._topology, src, dst)


class StoreLookup(Lookup):
    def search(self, src: Tensor, dst: Tensor) -> Hits:
        if (own := getattr(self.graph, "edges_between", None)) is not None:
            rows, edge_ids = own(src, dst)
            return rows, edge_ids
        nodes, place = dst.unique(return_inverse=True)  # any store can list a node's edges
        block = list_edges(self.graph, nodes)
        return _search_listed(block.src_nodes, block.edge_index, block.edge_ids, src, place)


class TypedLookup(Lookup):
    def __init__(self, schema: Schema, relations: Collection[Any] = ()) -> None:
        super().__init__(schema)
        by_ends: dict[tuple[str, str], list[Relation]] = {}
        for relation in schema.with_mirrors(relations):
            by_ends.setdefault(relation[::2], []).append(relation)
        self._groups = {ends: self._prepared(group) for ends, group in by_ends.items()}

    def search(self, src: Tensor, dst: Tensor) -> Hits:
        nodes, rows, numbers = self.schema.nodes, [src[:0]], [src[:0]]
        kinds = nodes.run_of(both := torch.stack([src, dst]))
        (src_kind, dst_kind), (src_ids, dst_ids) = kinds.unbind(), both.sub_(nodes.ptr.take(kinds)).unbind()
        for (src_type, dst_type), group in self._groups.items():
            fits = (src_kind == nodes.place[src_type]).logical_and_(dst_kind == nodes.place[dst_type])
            if (asked := fits.nonzero().view(-1)).shape[0]:
                ids = src_ids.index_select(0, asked), dst_ids.index_select(0, asked)
                for (own_rows, edge_ids), first in self._search_group(group, *ids):
                    rows.append(asked.index_select(0, own_rows))
                    numbers.append(edge_ids + first)
        return torch.cat(rows), torch.cat(numbers)

    def _prepared(self, relations: list[Relation]) -> list[Any]:
        """For relations between the same two types: topologies, each with what turns its ids into edge numbers."""
        parts = [(self.graph[key].topology, self.schema.edges.first[key]) for key in relations]
        if len(parts) <= _MAX_SEARCHES:
            return parts
        src, dst = torch.cat([topology.edge_index() for topology, _ in parts], 1)
        numbers = torch.cat([torch.arange(first, first + part.num_edges, device=src.device) for part, first in parts])
        merged = Topology.from_edges(src, dst, parts[0][0].num_src, parts[0][0].num_dst)
        return [(Topology(merged.indptr, merged.indices, merged.by_position(numbers), merged.num_src), 0)]

    def _search_group(self, group: list[Any], src: Tensor, dst: Tensor) -> list[tuple[Hits, int]]:
        return [(_search(topology, src, dst), first) for topology, first in group]


class TypedStoreLookup(TypedLookup):
    def _prepared(self, relations: list[Relation]) -> list[Any]:
        return relations

    def _search_group(self, group: list[Any], src: Tensor, dst: Tensor) -> list[tuple[Hits, int]]:
        first, (src_type, _, dst_type) = self.schema.edges.first, group[0]
        if (own := getattr(self.graph, "edges_between", None)) is not None:
            return [(hits, first[key]) for key, hits in own(src, dst, relations=group).items()]
        nodes, place = dst.unique(return_inverse=True)
        (block,) = store_blocks(self.graph, {dst_type: nodes}, [-1])
        edge_index = torch.cat([block[key].edge_index for key in group], 1)
        numbers = torch.cat([block[key].edge_ids + first[key] for key in group])
        return [(_search_listed(block.src_nodes[src_type], edge_index, numbers, src, place), 0)]


def graph_lookup(schema: Schema, relations: Collection[Any]) -> Lookup:
    kinds = {Adapter: PlainLookup, Stored: StoreLookup, Typed: TypedLookup, TypedStored: TypedStoreLookup}
    return kinds[type(schema.graph)](schema, relations)


class ListLookup(Lookup):
    """Among `links`, whose numbers are their rows. Its memory does not grow with the nodes."""

    def __init__(self, schema: Schema, links: Links) -> None:
        super().__init__(schema)
        if schema.nodes.total > 2**31:
            raise ValueError("negatives are drawn among at most 2**31 nodes; pass your own as negatives")
        keys, self._order = links.src.add(links.dst, alpha=schema.nodes.total).sort()
        self._keys, self._relation = torch.cat([keys, keys.new_full([1], 2**62)]), links.relation

    def search(self, src: Tensor, dst: Tensor) -> Hits:
        keys, wanted = self._keys, src.add(dst, alpha=self.schema.nodes.total)
        first = torch.searchsorted(keys, wanted)
        rows = (keys.index_select(0, first) == wanted).nonzero().view(-1)
        if len(rows) == 0:
            return rows, rows
        ptr, places = concatenate_ranges(first[rows], torch.searchsorted(keys, wanted[rows], right=True) - first[rows])
        return rows[row_of_entries(ptr, len(places))], self._order[places]

    def relation_of(self, numbers: Tensor) -> Tensor:
        assert self._relation is not None
        return self._relation[numbers]


class Along(Lookup):
    """Finds the edges of `targets` in the first search that is made anyway."""

    def __init__(self, lookup: Lookup, targets: Links) -> None:
        super().__init__(lookup.schema)
        self._lookup, self._targets = lookup, targets
        self._found: Found | None = None

    def between(self, links: Links, turned: Tensor | None = None) -> Found:
        if self._found is not None:
            return self._lookup.between(links, turned)
        count, found = links.src.shape[0], self._lookup.between(links.joined(self._targets))
        own = found.where(is_target := found.rows >= count)
        self._found = own._replace(rows=own.rows - count)
        return found.where(~is_target)

    def of_targets(self) -> Found:
        if self._found is None:
            self._found = self._lookup.between(self._targets)
        return self._found


class InStep(Lookup):
    """Within `with`, shows a collective store one number of requests on every rank, however many the body needs."""

    def __init__(self, lookup: Lookup) -> None:
        super().__init__(lookup.schema)
        self._lookup, self._left = lookup, _COLLECTIVE_REQUESTS

    def search(self, src: Tensor, dst: Tensor) -> Hits:
        if self._left == 0:
            raise ValueError("the store's graph is too dense to draw negatives in step; pass your own as negatives")
        self._left -= 1
        return self._lookup.search(src, dst)

    def __enter__(self) -> Lookup:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        while self._left and error is None:
            self.search(self.schema.edges.ptr[:0], self.schema.edges.ptr[:0])


def _search(topology: Topology, src: Tensor, dst: Tensor) -> Hits:
    return compiled(edges_between)(topology.indptr, topology.indices, topology.edge_ids, src, dst)


def _search_listed(src_nodes: Tensor, edge_index: Tensor, numbers: Tensor, src: Tensor, row: Tensor) -> Hits:
    """In a block's edges, from the nodes `src` into its rows."""
    num_src, num_rows = (value_range(ids)[1] + 1 for ids in (torch.cat([src_nodes, src]), row))
    rows, places = _search(Topology.from_edges(src_nodes[edge_index[0]], edge_index[1], num_src, num_rows), src, row)
    return rows, numbers[places]
