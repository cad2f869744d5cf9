"""One sampled layer of a heterogeneous graph."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpipe.block import Block
from gnnpipe.hetero.names import Relation, find_relation, has_relation
from gnnpipe.kernels.rows.ragged import ramps
from gnnpipe.record import Record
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


class HeteroBlock(Record):
    """A `Block` for every relation, over `src_nodes` and `dst_nodes` that are dicts with every node type.

    `layer[relation]` is that block, and `layer.relations` has them all. The edges of all relations lie end
    to end in the same few tensors, from which the blocks are cut on first use.
    """

    def __init__(
        self,
        places: dict[Relation, int],  # each relation's turn in the tensors below
        row_bounds: list[int],  # [num_relations + 1] the rows of each
        edge_bounds: list[int],  # [num_relations + 1] the edges of each
        row_dst: Tensor | None,  # [num_rows] int64, rising within a relation; None if each has all its destinations
        row_ptr: Tensor,  # [num_rows + 1] int64
        indices: Tensor,  # [num_edges] int64, into src_nodes of the edge's type, sorted within each row
        edge_ids: Tensor,  # [num_edges] int64, each within its relation
        src_nodes: dict[str, Tensor],
        dst_nodes: dict[str, Tensor],
        src_seed: dict[str, Tensor] | None,  # in temporal sampling, the seed that each node was sampled for
        dst_seed: dict[str, Tensor] | None,
        weights: dict[Relation, Tensor],  # of the sampled edges, for weighted relations
        graph_edata: Mapping[Relation, Mapping[str, Tensor]],  # the whole graph's, gathered on first use
    ) -> None:
        self._places, self._row_bounds, self._edge_bounds = places, row_bounds, edge_bounds
        self._row_dst, self._row_ptr, self._indices, self._edge_ids = row_dst, row_ptr, indices, edge_ids
        self.src_nodes, self.dst_nodes = src_nodes, dst_nodes
        self.src_seed, self.dst_seed = src_seed, dst_seed
        self._weights, self._ungathered = weights, graph_edata
        self._edata: dict[Relation, dict[str, Tensor]] = {}
        self._blocks: dict[Relation, Block] = {}

    @property
    def num_src(self) -> dict[str, int]:
        return read_only({node_type: nodes.shape[0] for node_type, nodes in self.src_nodes.items()})

    @property
    def num_dst(self) -> dict[str, int]:
        return read_only({node_type: nodes.shape[0] for node_type, nodes in self.dst_nodes.items()})

    @property
    def num_edges(self) -> dict[Relation, int]:
        bounds = self._edge_bounds
        return read_only({relation: bounds[place + 1] - bounds[place] for relation, place in self._places.items()})

    @property
    def device(self) -> torch.device:
        return self._indices.device

    @property
    def relations(self) -> dict[Relation, Block]:
        return read_only({relation: self._blocks.get(relation) or self[relation] for relation in self._places})

    def __getitem__(self, relation: Relation | str) -> Block:
        """A relation's block, by its three parts or by a middle name that no other has."""
        relation = find_relation(relation, self._places, "the index")
        if relation not in self._blocks:
            if torch.compiler.is_compiling():
                return self._cut([relation])[relation]
            size = max(_POINTERS_AT_ONCE // (max(self.num_dst.values()) + 1), 1)
            first = self._places[relation] // size * size
            with torch.inference_mode(self._indices.is_inference()):
                self._blocks.update(self._cut(self._in_turn[first : first + size]))
        return self._blocks[relation]

    def __contains__(self, relation: object) -> bool:
        return has_relation(relation, self._places)

    def __iter__(self) -> Iterator[Relation]:
        return iter(self._places)

    @derived
    def _in_turn(self) -> list[Relation]:
        return sorted(self._places, key=self._places.__getitem__)

    def _cut(self, relations: list[Relation]) -> dict[Relation, Block]:
        """The blocks of relations that lie side by side. Those without rows share their empty tensors."""
        first, bounds = self._places[relations[0]], self._row_bounds
        end = first + len(relations)
        filled = [place for place in range(first, end) if bounds[place] < bounds[place + 1]]
        rows, edges = ([each[place] for place in [*filled, end]] for each in (bounds, self._edge_bounds))
        num_dst, counts = self.num_dst, [edges[i + 1] - edges[i] for i in range(len(filled))]
        parts = zip(
            self._pointers([num_dst[relations[place - first][2]] + 1 for place in filled], rows, edges),
            self._indices[edges[0] : edges[-1]].split_with_sizes(counts),
            self._edge_ids[edges[0] : edges[-1]].split_with_sizes(counts),
            strict=True,
        )
        cut, empty = dict(zip(filled, parts, strict=True)), {}
        if len(filled) < len(relations):
            nothing = self._indices.new_empty(0)
            empty = {key: (nothing.new_zeros(count + 1), nothing, nothing) for key, count in num_dst.items()}
        src, dst, blocks, weights, edata = self.src_nodes, self.dst_nodes, {}, self._weights, self._ungathered
        for place, key in enumerate(relations, first):
            indptr, indices, edge_ids = cut.get(place) or empty[key[2]]
            blocks[key] = Block(indptr, indices, src[key[0]], dst[key[2]], edge_ids, weights.get(key), edata.get(key))
        for key in [key for key in relations if key in self._edata] if self._edata else []:
            blocks[key].edata.update(self._edata[key])
        return blocks

    def _pointers(self, lengths: list[int], rows: list[int], edges: list[int]) -> Sequence[Tensor]:
        if self._row_dst is None or not lengths:
            return [self._row_ptr[rows[i] : rows[i + 1] + 1] - edges[i] for i in range(len(lengths))]
        begins, row_bounds, edge_bounds = self._as_tensor([[0, *accumulate(lengths)], rows, edges])
        ends = _repeat(begins[:-1], row_bounds, rows[-1] - rows[0]).add_(self._row_dst[rows[0] : rows[-1]])
        # One running sum makes every relation's pointers: where one begins, it takes back the edges before.
        steps = begins.new_zeros(sum(lengths) + 1).scatter_(0, begins[1:], edge_bounds.diff().neg_())
        steps[1:].scatter_(0, ends, self._row_ptr[rows[0] : rows[-1] + 1].diff())
        return torch.split_with_sizes(steps[:-1].cumsum_(0), lengths)

    def all_edges(self) -> TypedEdges:
        """The edges of every relation in one list, for models that would not loop over hundreds of blocks."""
        number = {place: i for i, place in enumerate(self._places.values())}
        numbers = [number[place] for place in range(len(number))]
        relations, row_bounds, edge_bounds = self._as_tensor([[*numbers, 0], self._row_bounds, self._edge_bounds])
        row_dst, total = self._row_dst, self._edge_bounds[-1]
        if row_dst is None:
            row_dst = ramps(torch.zeros_like(row_bounds[1:]), 1, row_bounds, self._row_bounds[-1])
        dst = ramps(row_dst, 0, self._row_ptr, total)
        return TypedEdges(self._indices, dst, _repeat(relations[:-1], edge_bounds, total), self._edge_ids)

    def _as_tensor(self, lists: list[list[int]]) -> Tensor:
        if torch.compiler.is_compiling():
            return torch.tensor(lists, device=self.device)
        return torch.from_numpy(np.array(lists, np.int64)).to(self.device)  # NumPy reads lists faster

    def __getstate__(self) -> dict[str, Any]:
        # A layer that travels takes its own rows of edge data along, not the whole graph's.
        gathered = {relation: dict(self[relation].edata) for relation in [*self._ungathered, *self._blocks]}
        weights = {key: block.edge_weight for key, block in self._blocks.items() if block.edge_weight is not None}
        own = {"_edata": self._edata | gathered, "_weights": self._weights | weights, "_ungathered": {}, "_blocks": {}}
        return super().__getstate__() | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_blocks": {}})

    def __repr__(self) -> str:
        sizes = f"num_dst={self.num_dst}, num_src={self.num_src}"
        return f"HeteroBlock({sizes}, relations={len(self._places)}, edges={self._edge_bounds[-1]})"


def _repeat(values: Tensor, bounds: Tensor, total: int) -> Tensor:
    return values.repeat_interleave(bounds.diff(), output_size=total)
