"""One sampled layer of a heterogeneous graph."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpipe.block import Block
from gnnpipe.casting import Castable
from gnnpipe.columns import Column
from gnnpipe.draw import Draw, Parts
from gnnpipe.hetero.names import Relation, find_relation, has_relation
from gnnpipe.kernels.rows.ragged import pointers, repeat_by_bounds
from gnnpipe.tensors.lazy import derived
from gnnpipe.tensors.writes import read_only

# Relations are cut in runs, which takes few calls. A run has about this many row pointers, which fit the cache.
_POINTERS_AT_ONCE = 2**19


class TypedEdges(NamedTuple):
    """A layer's edges, grouped by relation and then by destination. All are [num_edges] int64."""

    src: Tensor  # into src_nodes of the relation's source type
    dst: Tensor  # into dst_nodes of its destination type
    relation: Tensor  # its place among the graph's relations
    edge_ids: Tensor  # within the relation


class TypedRows(NamedTuple):
    """Where each relation lies in a layer's one `Draw`. Relations take turns."""

    places: dict[Relation, int]  # each one's turn
    row_bounds: list[int]  # [num_relations + 1] the rows of each
    edge_bounds: list[int]  # [num_relations + 1] the edges of each
    first_ids: Sequence[int]  # the edge id from which each counts its own
    row_dst: Tensor | None  # [num_rows] int64, rising within a relation; None if each has all its destinations
    degrees: Tensor | None  # [num_rows]
    uneven: Collection[Relation]  # those whose edges were not all equally likely


class HeteroBlock(Castable):
    """A `Block` for every relation, over `src_nodes` and `dst_nodes` that are dicts with every node type.

    `layer[relation]` is that block, and `layer.relations` has them all. The edges of all relations lie end
    to end in the same few tensors, from which the blocks are cut on first use.

    Attributes:
        src_nodes, dst_nodes: ids in the graph, by type. The destinations are the first of the sources.
        src_seed, dst_seed: with times, as in a `TemporalBlock`, by type.
    """

    def __init__(
        self,
        draw: Draw,  # its columns are into src_nodes of each edge's type
        rows: TypedRows,
        src_nodes: dict[str, Tensor],
        dst_nodes: dict[str, Tensor],
        src_seed: dict[str, Tensor] | None,  # in temporal sampling, the seed that each node was sampled for
        dst_seed: dict[str, Tensor] | None,
        weights: dict[Relation, Tensor],  # of the edges as drawn, for weighted relations
        graph_edata: Mapping[Relation, Mapping[str, Column]],  # the whole graph's, gathered on first use
    ) -> None:
        self._hold(draw, rows)
        self.src_nodes, self.dst_nodes = src_nodes, dst_nodes
        self.src_seed, self.dst_seed = src_seed, dst_seed
        self._weights, self._ungathered = weights, graph_edata
        self._edata: dict[Relation, dict[str, Column]] = {}
        self._rewritten: dict[Relation, Block] = {}  # blocks that writes have parted from the draw travel whole

    def _hold(self, draw: Draw, rows: TypedRows) -> None:
        self._draw, self._rows = draw, rows
        draw.parts = Parts(rows.row_bounds, rows.edge_bounds, rows.row_dst, rows.first_ids)

    @staticmethod
    def from_blocks(
        blocks: Mapping[Relation, Block],
        src_nodes: dict[str, Tensor],
        dst_nodes: dict[str, Tensor],
        src_seed: dict[str, Tensor] | None = None,
        dst_seed: dict[str, Tensor] | None = None,
    ) -> "HeteroBlock":
        """The layer of a block per relation, each from all sources of one type to all destinations of another."""
        parts = blocks.values()
        indptr = pointers(torch.cat([block.indptr.diff() for block in parts]))
        columns, ids = torch.cat([block.indices for block in parts]), torch.cat([block.edge_ids for block in parts])
        row_bounds = [0, *accumulate(block.num_dst for block in parts)]
        edge_bounds = [0, *accumulate(block.num_edges for block in parts)]
        places = {relation: place for place, relation in enumerate(blocks)}
        degrees = [torch.zeros_like(block.dst_nodes) if block.degrees is None else block.degrees for block in parts]
        uneven = {relation for relation, block in blocks.items() if block.degrees is None}
        rows = TypedRows(places, row_bounds, edge_bounds, [0] * len(places), None, torch.cat(degrees), uneven)
        weights = {key: block.edge_weight for key, block in blocks.items() if block.edge_weight is not None}
        draw = Draw(indptr, columns, max(map(len, src_nodes.values())), ids, None)
        layer = HeteroBlock(draw, rows, src_nodes, dst_nodes, src_seed, dst_seed, weights, {})
        layer._edata = {relation: dict(block.edata) for relation, block in blocks.items()}
        return layer

    @property
    def num_src(self) -> dict[str, int]:
        """The number of `src_nodes` of each type."""
        return read_only({node_type: nodes.shape[0] for node_type, nodes in self.src_nodes.items()})

    @property
    def num_dst(self) -> dict[str, int]:
        """The number of `dst_nodes` of each type."""
        return read_only({node_type: nodes.shape[0] for node_type, nodes in self.dst_nodes.items()})

    @property
    def num_edges(self) -> dict[Relation, int]:
        """The number of edges in each relation."""
        places, bounds = self._rows.places, self._rows.edge_bounds
        return read_only({relation: bounds[place + 1] - bounds[place] for relation, place in places.items()})

    @property
    def device(self) -> torch.device:
        return self._draw.device

    @property
    def relations(self) -> dict[Relation, Block]:
        """The `Block` of each relation, in the graph's order. It may be empty."""
        return read_only(self._cut_all() if torch.compiler.is_compiling() else self._blocks)

    def __getitem__(self, relation: Relation | str) -> Block:
        """A relation's block, by its three parts or by a middle name that no other has."""
        relation = find_relation(relation, self._rows.places, "the index")
        return (self._cut([relation]) if torch.compiler.is_compiling() else self._blocks)[relation]

    def __contains__(self, relation: object) -> bool:
        return has_relation(relation, self._rows.places)

    def __iter__(self) -> Iterator[Relation]:
        return iter(self._rows.places)

    def _cut_all(self) -> dict[Relation, Block]:
        places = self._rows.places
        by_turn = {place: relation for relation, place in places.items()}
        size = max(_POINTERS_AT_ONCE // (max(list(self.num_dst.values())) + 1), 1)
        blocks: dict[Relation, Block] = {}
        for first in range(0, len(places), size):
            with torch.enable_grad():  # whether edge data get a gradient must not depend on who reads first
                blocks.update(self._cut([by_turn[place] for place in range(first, min(first + size, len(places)))]))
        return {relation: blocks[relation] for relation in places}

    _blocks = derived(_cut_all)

    def _cut(self, relations: list[Relation]) -> dict[Relation, Block]:
        """The blocks of relations that lie side by side. Those without rows share their empty tensors."""
        layout, columns, num_dst = self._rows, self._draw.topology.indices, self.num_dst
        first, bounds = layout.places[relations[0]], layout.row_bounds
        end = first + len(relations)
        filled = [place for place in range(first, end) if bounds[place] < bounds[place + 1]]
        rows, edges = ([each[place] for place in [*filled, end]] for each in (bounds, layout.edge_bounds))
        pointers, degrees = self._pointers([num_dst[relations[place - first][2]] + 1 for place in filled], rows, edges)
        pieces = columns[edges[0] : edges[-1]].split_with_sizes([edges[i + 1] - edges[i] for i in range(len(filled))])
        cut, empty = {place: i for i, place in enumerate(filled)}, {}
        if len(filled) < len(relations):
            nothing = columns[:0].long()
            empty = {key: nothing.new_zeros(count + 1) for key, count in num_dst.items()}
        blocks = {}
        for place, key in enumerate(relations, first):
            src, dst, edata = self.src_nodes[key[0]], self.dst_nodes[key[2]], self._ungathered.get(key)
            if place in cut:
                i = cut[place]
                part = self._draw.part(place, pointers[i], pieces[i], src.shape[0])
                part._weight = self._weights.get(key)
                block = Block.drawn(part, src, dst, None if key in layout.uneven else degrees[i], edata)
            else:
                block = Block(empty[key[2]], nothing, src, dst, nothing, self._weights.get(key), edata)
                block._degrees = None if key in layout.uneven else empty[key[2]]
            if key in self._edata:
                block._edata.update(self._edata[key])
            blocks[key] = self._rewritten.get(key, block)
        return blocks

    def _pointers(
        self, lengths: list[int], rows: list[int], edges: list[int]
    ) -> tuple[Sequence[Tensor], Sequence[Tensor | None]]:
        """Each relation's row pointers, and its degrees, which may have one entry to spare."""
        row_ptr, row_dst, degrees = self._draw.topology.indptr, self._rows.row_dst, self._rows.degrees
        count = range(len(lengths))
        if row_dst is None or not lengths:
            pointers = [row_ptr[rows[i] : rows[i + 1] + 1] - edges[i] for i in count]
            return pointers, [None if degrees is None else degrees[rows[i] : rows[i + 1]] for i in count]
        begins, row_bounds, edge_bounds = self._as_tensor([[0, *accumulate(lengths)], rows, edges])
        ends = (
            begins[:-1]
            .repeat_interleave(row_bounds.diff(), output_size=rows[-1] - rows[0])
            .add_(row_dst[rows[0] : rows[-1]])
        )
        # One running sum makes every relation's pointers: where one begins, it takes back the edges before.
        steps = row_ptr.new_zeros(sum(lengths) + 1).scatter_(0, begins[1:], edge_bounds.diff().neg_().to(row_ptr.dtype))
        steps[1:].scatter_(0, ends, row_ptr[rows[0] : rows[-1] + 1].diff())
        pointers = list(steps[:-1].cumsum_(0).split_with_sizes(lengths))
        if degrees is None:
            return pointers, [None] * len(lengths)
        spread = degrees.new_zeros(sum(lengths)).scatter_(0, ends, degrees[rows[0] : rows[-1]])
        return pointers, spread.split_with_sizes(lengths)

    def all_edges(self) -> TypedEdges:
        """The edges of every relation in one list, for models that would not loop over hundreds of blocks."""
        return self._list_edges() if torch.compiler.is_compiling() else self._edge_list

    def _list_edges(self) -> TypedEdges:
        layout, draw = self._rows, self._draw
        number = {place: i for i, place in enumerate(layout.places.values())}
        numbers = [number[place] for place in range(len(number))]
        edges, relations = draw.sorted_edges(), repeat_by_bounds(numbers, layout.edge_bounds, self.device)
        return TypedEdges(edges[0], edges[1], relations, draw.sorted_ids())

    _edge_list = derived(_list_edges)

    def _as_tensor(self, lists: list[list[int]]) -> Tensor:
        if torch.compiler.is_compiling():
            return torch.tensor(lists, device=self.device)
        return torch.from_numpy(np.array(lists, np.int64)).to(self.device)  # NumPy reads lists faster

    def __getstate__(self) -> dict[str, Any]:
        # A layer that travels takes its own rows of edge data along, not the whole graph's.
        layout, rows = self._rows, self._draw.topology
        blocks = self._blocks if self._ungathered or "_blocks" in vars(self) else {}
        edges = {key: block.in_any_order() for key, block in blocks.items()}
        rewritten = {key: block for key, block in blocks.items() if edges[key] is block and block.num_edges}
        weights = {key: own.edge_weight for key, own in edges.items() if key not in rewritten}
        return {name: value for name, value in vars(self).items() if not name.startswith("_")} | {
            "_places": layout.places,
            "_row_bounds": layout.row_bounds,
            "_edge_bounds": layout.edge_bounds,
            "_first_ids": layout.first_ids,
            "_row_dst": layout.row_dst,
            "_degrees": layout.degrees,
            "_uneven": list(layout.uneven),
            "_row_ptr": rows.indptr,
            "_indices": rows.indices,
            "_edge_ids": self._draw.drawn_ids(),
            "_weights": {key: weight for key, weight in (self._weights | weights).items() if weight is not None},
            "_edata": self._edata | {key: block._own_edata() for key, block in blocks.items()},
            "_rewritten": self._rewritten | rewritten,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        bounds, first_ids = (state["_row_bounds"], state["_edge_bounds"]), state.get("_first_ids")
        places, degrees = state["_places"], state.get("_degrees")
        uneven = set(state.get("_uneven", places))
        rows = TypedRows(places, *bounds, first_ids or [0] * len(places), state["_row_dst"], degrees, uneven)
        num_src = max(map(len, state["src_nodes"].values()))
        self._hold(Draw(state["_row_ptr"], state["_indices"], num_src, state["_edge_ids"], None), rows)
        self._weights, self._edata, self._ungathered = state["_weights"], state["_edata"], {}
        self._rewritten = state.get("_rewritten", {})
        vars(self).update({name: value for name, value in state.items() if not name.startswith("_")})

    def __repr__(self) -> str:
        sizes = f"num_dst={self.num_dst}, num_src={self.num_src}"
        return f"HeteroBlock({sizes}, relations={len(self._rows.places)}, edges={self._draw.num_edges})"
