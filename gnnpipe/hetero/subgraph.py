"""A part of a graph with several types of node."""

from torch import Tensor

from gnnpipe.casting import Castable
from gnnpipe.hetero.graph import HeteroGraph
from gnnpipe.hetero.names import Relation


class HeteroSubgraph(HeteroGraph, Castable):
    """A `HeteroGraph` in local ids, with its share of the weights and data of the graph that it came from.

    Attributes:
        node_ids: [num_nodes] int64 for every type: each node's id in that graph.
        edge_ids: [num_edges] int64 for every relation; pairs with its edge_index.
        seed_index: int64: the local id of each node that was asked for.
        node_seed: [num_nodes] int64: with times, the seed that each node is a copy for.
    """

    node_ids: dict[str, Tensor]
    edge_ids: dict[Relation, Tensor]
    seed_index: dict[str, Tensor]
    node_seed: dict[str, Tensor] | None = None

    def __init__(
        self,
        graph: HeteroGraph,
        node_ids: dict[str, Tensor],
        edge_ids: dict[Relation, Tensor],
        seed_index: dict[str, Tensor],
    ) -> None:
        vars(self).update(vars(graph), node_ids=node_ids, edge_ids=edge_ids, seed_index=seed_index)
