"""`NeighborSampler`: a graph and its fanouts as a module, which can be scripted and exported."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroGraph
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.sampling.arguments import (
    ArrayOrName,
    ByRelation,
    ByType,
    EdgeDir,
    Options,
    TypedFanouts,
    Window,
    as_fanouts,
    check_prob,
    oriented,
)
from gnnpipe.sampling.plain import Plain
from gnnpipe.scripting.bound import BoundSampler, own_times, vectors
from gnnpipe.scripting.tuples import BlockTuple, plain_blocks
from gnnpipe.scripting.typed import HeteroNeighborSampler
from gnnpipe.topology import Topology


class NeighborSampler(BoundSampler):
    """`sample_blocks` with everything bound but the seeds and their times. The arguments mean the same.

    The graph lives in dense buffers, which follow `.to()`. They are saved with a scripted or exported model, but left
    out of `state_dict()`. The times are copied. Given a `HeteroGraph`, this makes a `HeteroNeighborSampler`.

    >>> sampler = NeighborSampler(Graph.from_edges([0, 1, 2], [1, 2, 3]), [5, 5])
    >>> [block.src_nodes.tolist() for block in sampler(torch.tensor([3]))]
    [[3, 2, 1], [3, 2]]
    """

    edge_weight: Tensor | None

    def __new__(cls, csc: object = None, *arguments: Any, **options: Any) -> "NeighborSampler":
        if cls is NeighborSampler and isinstance(csc, HeteroGraph):
            return cast(NeighborSampler, HeteroNeighborSampler(csc, *arguments, **options))
        return super().__new__(cls)

    def __init__(
        self,
        csc: Adjacency | Tensor | HeteroGraph,
        fanouts: Sequence[int] | TypedFanouts,
        replace: bool = False,
        # Quoted for `help()`: TorchScript cannot read this class under `from __future__ import annotations`.
        prob: "ArrayOrName | ByRelation | None" = None,
        edge_dir: EdgeDir = "in",
        *,
        edge_time: "ArrayOrName | ByRelation | None" = None,
        node_time: "ArrayOrName | ByType | None" = None,
        recent: bool = False,
        ties: bool = False,
        window: Window | None = None,
    ) -> None:
        super().__init__()
        adjacency, topology = oriented(csc, edge_dir)
        # An exported program cannot check what it reads, so all of it is checked here.
        if not isinstance(csc, Adjacency):
            topology.validated("the graph")
            topology = topology.moved(Tensor.detach)
        ndata, edata, device = getattr(csc, "ndata", {}), getattr(csc, "edata", {}), adjacency.device
        graph = self._graph = Graph.from_topology(topology, adjacency.edge_weight, vectors(ndata), edata)
        times = own_times(edge_time, edata, "edge_time", device), own_times(node_time, ndata, "node_time", device)
        options = Options(replace, None, None, "in", None, *times, None, recent, ties, window)
        is_timed = edge_time is not None or node_time is not None
        plain = Plain(graph, [], options._replace(prob=prob, seed_time=[] if is_timed else None))
        self._bind(plain, options)
        self.fanouts, self.num_nodes = as_fanouts(fanouts, self.replace), topology.num_dst
        self.highest_degree = int(topology.indptr.diff().max()) if self.num_nodes else 0
        self._keep("edge_weight", graph.edge_weight)
        self.prob = None if plain.weights is None else plain.weights.prob
        if self.prob is not None:
            check_prob(self.prob)

    def forward(self, seeds: Tensor, seed_time: Tensor | None = None) -> list[BlockTuple]:
        """A block per model layer. They have the same field names whether called, scripted or exported."""
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch by this test alone)
            if not torch.compiler.is_compiling():
                return cast(list[BlockTuple], self.sample(seeds, seed_time=seed_time))
        ids = self._checked_seeds(seeds, "seeds", self.num_nodes)
        if seed_time is not None:
            seed_time = self._checked_times(seed_time, "seed_time", ids.size(0))
            ids = ids + torch.arange(ids.size(0), device=ids.device) * (1 << self.node_bits)
        prob = self._here(self.prob)
        weights = None if prob is None else Weights(prob, self.edge_ids, 0)
        rules = [([Rule(self._fanout(count), self.replace, self.recent, weights)], [0]) for count in self.fanouts]
        layers, frontiers = self._layers(ids, [ids.size(0)], rules, None, seed_time)
        return plain_blocks(layers, frontiers, self.edge_ids, self.edge_weight)

    def _fanout(self, count: int) -> int:
        """A traced program cannot find out by itself that no row has a choice."""
        return count if torch.jit.is_scripting() or self.replace or count < self.highest_degree else -1

    def _current(self) -> tuple[Graph, Tensor | None]:
        graph, device = self._graph, self.indices.device
        if graph.device != device or graph.edge_weight is not self.edge_weight:
            topology = Topology(self.indptr, self.indices, self.edge_ids, self.num_nodes)
            data = ({key: rows.to(device) for key, rows in each.items()} for each in (graph.ndata, graph.edata))
            graph = self._graph = Graph.from_topology(topology, self.edge_weight, *data)
        self.prob = self._here(self.prob)
        return graph, self.prob

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "_options" not in state:  # pickled before samplers had times
            self._bind_rest(self.num_nodes, None, Options(self.replace))

    def extra_repr(self) -> str:
        return f"num_nodes={self.num_nodes}, fanouts={self.fanouts}, replace={self.replace}"
