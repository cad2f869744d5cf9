"""Training on one subgraph per step: Cluster-GCN (Chiang et al., KDD 2019) and GraphSAINT."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import accumulate
from numbers import Integral
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, overload

import numpy as np
import torch
from torch import Generator, Tensor

from gnnpipe.graph import Graph, Subgraph
from gnnpipe.hetero import HeteroGraph
from gnnpipe.hetero.subgraph import HeteroSubgraph
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.kernels.sample.subgraphs import ascending
from gnnpipe.loading.adapter import AnyGraph, adapt, label
from gnnpipe.loading.engine import Loader
from gnnpipe.loading.features import Features
from gnnpipe.loading.metis import metis_parts
from gnnpipe.loading.schedule import Cuts
from gnnpipe.loading.transfer import Device, tensors_in
from gnnpipe.sampling.arguments import ArrayOrName, ByType
from gnnpipe.sampling.saint import Saint
from gnnpipe.sampling.subgraphs import induced_subgraph
from gnnpipe.tensors.inputs import as_ids, as_int
from gnnpipe.tensors.mapping import Array

Whole = TypeVar("Whole", bound=AnyGraph, covariant=True)

_MAX_WALK_LENGTH = 64  # the normalisation keeps a number per node and step


class SubgraphLoader(Loader[Any], Generic[Whole]):
    """Epochs of induced subgraphs, with their share of the graph's weights and data. Pass `parts` or `draw`.

    Args:
        graph: a sparse tensor, a `Graph`, a `HeteroGraph`, or with parts of your own a store.
        parts: for Cluster-GCN, an integer per node, the name of such data, or how many parts METIS should make.
            A step takes the nodes of `batch_size` parts, by default one.
        draw: for GraphSAINT, what a step draws `batch_size` of, by default 1024. Its subgraph gets
            `ndata["node_norm"]` to weigh each node's loss by, and `edata["edge_norm"]` to weigh each message by.
        walk_length: the steps of each of "walks"; 2 by default.
        num_steps: with `draw`, the steps of an epoch on all ranks. By default they draw as many nodes as there are.
        shuffle, drop_last, seed, num_threads, prefetch, device, distributed: as in `Loader`.

    >>> path = Graph.from_edges([0, 1, 2], [1, 2, 3])
    >>> [(sub.node_ids.tolist(), sub.edge_ids.tolist()) for sub in SubgraphLoader(path, parts=[7, 7, 5, 5])]
    [([2, 3], [2]), ([0, 1], [0])]
    """

    def __init__(
        self,
        graph: Whole,
        *,
        parts: int | ArrayOrName | ByType | None = None,
        draw: Literal["nodes", "edges", "walks"] | None = None,
        walk_length: int | None = None,
        num_steps: int | None = None,
        batch_size: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        num_threads: int | None = None,
        prefetch: int | None = None,
        device: Device | None = None,
        distributed: bool = False,
    ) -> None:
        if (parts is None) == (draw is None):
            raise ValueError("pass either parts, for Cluster-GCN, or draw, for GraphSAINT: 'nodes', 'edges' or 'walks'")
        if walk_length is not None and draw != "walks":
            raise ValueError("walk_length applies to draw='walks' alone; leave it out")
        if num_steps is not None and draw is None:
            raise ValueError("num_steps applies to draw alone, as an epoch takes each part once; leave it out")
        super().__init__(
            0,
            batch_size=(1 if draw is None else 1024) if batch_size is None else batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            num_threads=num_threads,
            prefetch=prefetch,
            device=device,
            distributed=distributed,
        )
        self._graph = adapter = adapt(graph)
        self.home, self.collective = adapter.device, adapter.collective
        if None in adapter.num_nodes.values() or not adapter.num_nodes:
            raise TypeError("the store does not tell its num_nodes, which parts must cover; add that attribute to it")
        # Nodes are numbered across types.
        self._counts = {key: count or 0 for key, count in adapter.num_nodes.items()}
        self._firsts = list(accumulate(self._counts.values(), initial=0))
        self._saint: Saint | None = None
        self.parts: Any = parts  # after METIS has made them, a tensor that can be saved and passed next time
        if draw is not None:
            length = _walk_length(draw, walk_length)
            usual = -(-self._firsts[-1] // (self.batch_size * (length + 1)))
            steps = usual if num_steps is None else as_int(num_steps, "num_steps")
            self._saint = Saint(self._untyped("draw"), self.batch_size, length)
            self._num_steps = steps if usual else 0
        elif isinstance(parts, Integral):
            if as_int(parts, "parts", 1) > self._firsts[-1]:
                raise ValueError(f"parts is {parts}, but the graph has only {self._firsts[-1]} nodes")
            labels = metis_parts(self._untyped("METIS").topology, int(parts)).split(list(self._counts.values()))
            self.parts = adapter.outward(dict(zip(self._counts, labels, strict=True)))
        self.begin_pass()

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __iter__(self: SubgraphLoader[HeteroGraph]) -> Iterator[HeteroSubgraph]: ...  # type: ignore[overload-overlap]
        @overload
        def __iter__(self) -> Iterator[Subgraph]: ...

    def _untyped(self, need: str) -> Graph:
        """The edges of all relations as one graph, with their ids one relation after another."""
        adapter = self._graph
        if not adapter.is_local:
            raise TypeError(
                f"{need} needs the whole graph in this process; on a store, pass parts, an integer per node"
            )
        if not isinstance(adapter.given, HeteroGraph):
            return Graph(adapter.given)
        src, dst = _joined(adapter.given, self._firsts)
        return Graph.from_edges(src, dst, self._firsts[-1])

    def begin_pass(self) -> None:
        adapter = self._graph
        data = [*adapter.ndata().values(), *adapter.edata().values()]
        weights = [edges.edge_weight for edges in adapter.relations().values()]
        self.reads_from(tensors_in([weights, [list(fields.values()) for fields in data]]))
        if self._saint is None:
            self._read_parts()
            return
        self.num_items = self._num_steps
        if any(name in fields for fields in data for name in ("node_norm", "edge_norm")):
            raise ValueError("draw adds the data 'node_norm' and 'edge_norm', but the graph has its own; rename those")

    def _read_parts(self) -> None:
        adapter, parts = self._graph, self.parts
        everything = {key: torch.arange(count, device=self.home) for key, count in self._counts.items()}
        given = adapter.inward(Features(parts, "parts", adapter).gather(everything))
        if missing := [key for key in everything if key not in given]:
            raise ValueError(f"parts lacks {missing[0]!r}; every node of every type needs a part")
        labels = torch.cat([as_ids(given[key], label("parts", key)).to(self.home).long() for key in everything])
        self._labels, self._members = labels, labels.argsort(stable=True)
        self._bounds = pointers(labels[self._members].unique_consecutive(return_counts=True)[1]).tolist()
        self.num_items = len(self._bounds) - 1

    def cuts(self, order: Callable[[], Array]) -> Cuts:
        if self._saint is None:
            return super().cuts(order)
        return np.arange(-(-self.num_items // self.world_size) * self.world_size + 1)  # an item is a whole step

    def identity(self) -> list[Tensor]:
        return [self._labels] if self._saint is None else []

    def settings(self) -> dict[str, int]:
        return super().settings() | {"walk_length": -1 if self._saint is None else self._saint.length}

    def feature_bytes(self, batch: Subgraph | HeteroSubgraph) -> int:
        return sum(rows.nbytes for rows in tensors_in(batch.ndata) if rows.layout == torch.strided)

    def make_batch(self, index: Tensor, generator: Generator) -> Subgraph | HeteroSubgraph:
        if self._saint is None:
            members = [self._members[self._bounds[part] : self._bounds[part + 1]] for part in index.tolist()]
            return self._induced(ascending(torch.cat(members), self._firsts[-1]))
        nodes, walks = self._saint.draw(generator).unique(return_inverse=True)
        sub = self._induced(nodes)
        if isinstance(sub, Subgraph):
            edge_index = sub.topology.edge_index()
            sub.ndata["node_norm"], sub.edata["edge_norm"] = self._saint.norms(walks, nodes, edge_index, sub.edge_ids)
            return sub
        firsts = accumulate(self._graph.given.num_edges.values(), initial=0)
        edge_ids = torch.cat([ids + first for ids, first in zip(sub.edge_ids.values(), firsts, strict=False)])
        edge_index = _joined(sub, list(accumulate(sub.num_nodes.values(), initial=0)))
        of_nodes, of_edges = self._saint.norms(walks, nodes, edge_index, edge_ids)
        for fields, own in zip(sub.ndata.values(), of_nodes.split(list(sub.num_nodes.values())), strict=True):
            fields["node_norm"] = own
        for edges, own in zip(sub.relations.values(), of_edges.split(list(sub.num_edges.values())), strict=True):
            edges.edata["edge_norm"] = own
        return sub

    def _induced(self, nodes: Tensor) -> Subgraph | HeteroSubgraph:
        """Of ascending nodes, in the numbers across types."""
        if None in self._counts:
            return induced_subgraph(self._graph.given, nodes)
        pieces = nodes.tensor_split(torch.searchsorted(nodes, nodes.new_tensor(self._firsts[1:-1])).tolist())
        by_type = {key: ids - first for key, ids, first in zip(self._counts, pieces, self._firsts, strict=False)}
        return induced_subgraph(self._graph.given, by_type)


def _joined(graph: HeteroGraph, firsts: list[int]) -> Tensor:
    """[2, num_edges] the edges of all relations, with each type's nodes numbered from its first."""
    first = dict(zip(graph.num_nodes, firsts, strict=False))
    shifts = torch.tensor([[[first[src]], [first[dst]]] for src, _, dst in graph.relations], device=graph.device)
    return torch.cat([edges.topology.edge_index() + shifts[i] for i, edges in enumerate(graph.relations.values())], 1)


def _walk_length(draw: str, walk_length: int | None) -> int:
    if draw not in ("nodes", "edges", "walks"):
        raise ValueError(f"draw must be 'nodes', 'edges' or 'walks', not {draw!r}")
    length = ("nodes", "edges", "walks").index(draw) if walk_length is None else as_int(walk_length, "walk_length", 1)
    if length > _MAX_WALK_LENGTH:
        raise ValueError(f"walk_length is {length}, past the limit of {_MAX_WALK_LENGTH}; use a larger batch_size")
    return length
