"""One sampled layer of a heterogeneous graph."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from gnnpipe.block import Block
from gnnpipe.hetero.names import Relation, find_relation
from gnnpipe.record import Record, derived

# Relations are cut all at once, which takes few calls, unless their row pointers would outnumber this.
_MAX_POINTERS_AT_ONCE = 2**22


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

    @property
    def num_src(self) -> dict[str, int]:
        return {node_type: nodes.shape[0] for node_type, nodes in self.src_nodes.items()}

    @property
    def num_dst(self) -> dict[str, int]:
        return {node_type: nodes.shape[0] for node_type, nodes in self.dst_nodes.items()}

    @property
    def num_edges(self) -> dict[Relation, int]:
        bounds = self._edge_bounds
        return {relation: bounds[place + 1] - bounds[place] for relation, place in self._places.items()}

    @property
    def device(self) -> torch.device:
        return self._indices.device

    @property
    def relations(self) -> dict[Relation, Block]:
        return {relation: self._blocks.get(relation) or self[relation] for relation in self._places}

    def __getitem__(self, relation: Relation | str) -> Block:
        """A relation's block, by its three parts or by a middle name that no other has."""
        relation = find_relation(relation, self._places, "the index")
        if relation not in self._blocks:
            few = len(self._places) * max(self.num_dst.values()) <= _MAX_POINTERS_AT_ONCE
            with torch.inference_mode(self._indices.is_inference()):
                self._cut(sorted(self._places, key=self._places.__getitem__) if few else [relation])
        return self._blocks[relation]

    def __iter__(self) -> Iterator[Relation]:
        return iter(self._places)

    @derived
    def _blocks(self) -> dict[Relation, Block]:
        return {}

    def _cut(self, relations: list[Relation]) -> None:
        """Makes the blocks of relations that lie side by side."""
        first = self._places[relations[0]]
        rows = self._row_bounds[first : first + len(relations) + 1]
        edges = self._edge_bounds[first : first + len(relations) + 1]
        counts = [end - begin for begin, end in pairwise(edges)]
        for relation, indptr, indices, edge_ids in zip(
            relations,
            self._pointers(relations, rows, edges),
            self._indices[edges[0] : edges[-1]].split_with_sizes(counts),
            self._edge_ids[edges[0] : edges[-1]].split_with_sizes(counts),
            strict=True,
        ):
            nodes = self.src_nodes[relation[0]], self.dst_nodes[relation[2]]
            block = Block(
                indptr, indices, *nodes, edge_ids, self._weights.get(relation), self._ungathered.get(relation)
            )
            if relation in self._edata:
                block.edata.update(self._edata[relation])
            self._blocks[relation] = block

    def _pointers(self, relations: list[Relation], rows: list[int], edges: list[int]) -> Sequence[Tensor]:
        if self._row_dst is None:
            return [self._row_ptr[rows[i] : rows[i + 1] + 1] - edges[i] for i in range(len(relations))]
        num_dst = self.num_dst
        lengths = [num_dst[relation[2]] + 1 for relation in relations]
        begins, row_bounds, edge_bounds = torch.tensor([[0, *accumulate(lengths)], rows, edges], device=self.device)
        ends = begins[:-1].repeat_interleave(row_bounds.diff(), output_size=rows[-1] - rows[0])
        ends.add_(self._row_dst[rows[0] : rows[-1]])
        # One running sum makes every relation's pointers: where one begins, it takes back the edges before.
        steps = begins.new_zeros(sum(lengths) + 1).scatter_(0, begins[1:], edge_bounds.diff().neg_())
        steps[1:].scatter_(0, ends, self._row_ptr[rows[0] : rows[-1] + 1].diff())
        return steps[:-1].cumsum_(0).split_with_sizes(lengths)

    def __getstate__(self) -> dict[str, Any]:
        # A layer that travels takes its own rows of edge data along, not the whole graph's.
        gathered = {relation: dict(self[relation].edata) for relation in [*self._ungathered, *self._blocks]}
        return {**super().__getstate__(), "_edata": self._edata | gathered, "_ungathered": {}}

    def __repr__(self) -> str:
        sizes = f"num_dst={self.num_dst}, num_src={self.num_src}"
        return f"HeteroBlock({sizes}, relations={len(self._places)}, edges={self._edge_bounds[-1]})"
