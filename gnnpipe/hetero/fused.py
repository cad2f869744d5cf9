"""All relations of a graph as one topology, so that a layer takes one pick however many there are."""

from collections.abc import Mapping
from itertools import accumulate

import torch
from torch import Tensor

from gnnpipe.hetero.names import Relation
from gnnpipe.kernels.rows.ragged import narrowest, pointers
from gnnpipe.kernels.sample.view import Types
from gnnpipe.topology import Topology

# Up to this many relations, a few calls for each cost less than sorting a layer's rows by relation.
_FEW_RELATIONS = 24


class Fused:
    """A `topology` with a row per (relation, destination), in which nodes and edges are numbered across types.

    Relations take turns by source type. Where they are few and most nodes have edges, each has a row for every
    node of its destination type. Otherwise rows without edges are left out, and `by_node` lists each node's.
    """

    def __init__(
        self,
        relations: Mapping[Relation, Topology],
        num_nodes: Mapping[str, int],
        reverse: bool,
        all_rows: bool = False,
    ) -> None:
        self.num_nodes = num_nodes
        self.node_offsets = list(accumulate(num_nodes.values(), initial=0))  # [num_types + 1]
        type_number = {node_type: number for number, node_type in enumerate(num_nodes)}
        self.facing = {key: (key[2], key[1], key[0]) if reverse else key for key in relations}
        self.relations = sorted(relations, key=lambda key: type_number[self.facing[key][0]])
        self.turn = {relation: turn for turn, relation in enumerate(self.relations)}
        self.places = {facing: self.turn[relation] for relation, facing in self.facing.items()}
        parts = [relations[key].reversed if reverse else relations[key] for key in self.relations]
        src_types, dst_types = ([type_number[self.facing[key][end]] for key in self.relations] for end in (0, 2))
        self.edge_offsets = list(accumulate((part.num_edges for part in parts), initial=0))  # [num_relations + 1]
        device, all_nodes = parts[0].indices.device, self.node_offsets[-1]
        bound = max(all_nodes, self.edge_offsets[-1])
        self.edge_ptr = torch.tensor(self.edge_offsets, device=device)

        filled = [part.indptr.diff().nonzero().view(-1) for part in parts]
        row_offsets = list(accumulate((part.num_dst for part in parts), initial=0))
        by_relation, by_node = [], None
        if all_rows or (len(parts) <= _FEW_RELATIONS and row_offsets[-1] <= 3 * sum(map(len, filled)) + 2 * all_nodes):
            by_relation = [(t, row_offsets[turn] - self.node_offsets[t]) for turn, t in enumerate(dst_types)]
            degree = torch.cat([part.indptr.diff() for part in parts])
        else:
            degree = torch.cat([part.indptr.diff()[rows] for part, rows in zip(parts, filled, strict=True)])
            nodes = [rows + self.node_offsets[t] for rows, t in zip(filled, dst_types, strict=True)]
            by_node = _rows_by_node(nodes, all_nodes)
        self.types = Types(torch.tensor(self.node_offsets, device=device), len(parts), by_relation, by_node)

        indices = [
            narrowest(part.indices, bound) + self.node_offsets[t] for part, t in zip(parts, src_types, strict=True)
        ]
        edge_ids = None
        if any(part.edge_ids is not None for part in parts):
            own_ids = [narrowest(part.ids_at(torch.arange(part.num_edges, device=device)), bound) for part in parts]
            edge_ids = torch.cat([ids + offset for ids, offset in zip(own_ids, self.edge_offsets, strict=False)])
        self.topology = Topology(narrowest(pointers(degree), bound), torch.cat(indices), edge_ids, all_nodes)


def _rows_by_node(nodes_of_rows: list[Tensor], num_nodes: int) -> tuple[Tensor, Tensor, Tensor]:
    nodes = torch.cat(nodes_of_rows)
    relations = torch.repeat_interleave(torch.tensor(list(map(len, nodes_of_rows)), device=nodes.device))
    rows = nodes.argsort(stable=True)
    narrow = torch.uint8 if len(nodes_of_rows) < 2**8 else torch.int16 if len(nodes_of_rows) < 2**15 else torch.int32
    node_ptr = pointers(nodes.bincount(minlength=num_nodes))
    return narrowest(node_ptr, len(rows)), narrowest(rows, len(rows)), relations[rows].to(narrow)
