"""Runs a model on every node with all its neighbours, one layer at a time."""

import tempfile
from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnpipe.hetero import HeteroGraph
from gnnpipe.loading.features import Data
from gnnpipe.loading.nodes import NodeLoader
from gnnpipe.loading.schedule import Cuts, cuts_by_budget
from gnnpipe.sampling.arguments import oriented
from gnnpipe.sampling.stores import is_store
from gnnpipe.tensors.inputs import as_int


class _AllNodes(NodeLoader):
    """Every node in order, in batches of a bounded number of edges."""

    def __init__(self, graph: Any, x: Data, max_edges: int, **options: Any) -> None:
        seeds: Any
        if isinstance(graph, HeteroGraph):
            seeds = {kind: torch.arange(count, device=graph.device) for kind, count in graph.num_nodes.items()}
            degrees = {kind: torch.zeros_like(nodes) for kind, nodes in seeds.items()}
            for relation, edges in graph.relations.items():
                degrees[relation[2]] += edges.topology.indptr.diff()
            degree = torch.cat(list(degrees.values()))
        else:
            degree = oriented(graph, "in")[1].indptr.diff().long()
            seeds = torch.arange(len(degree), device=degree.device)
        # A node counts as an edge too. A hub past the budget gets a batch to itself.
        sizes = degree.add_(1).clamp_(1, max_edges).numpy(force=True)
        self._cuts = cuts_by_budget(sizes, max_edges, max_edges, False, 1)
        super().__init__(graph, seeds, [-1], x=x, seed=0, **options)

    def cuts(self, order: Callable[[], np.ndarray[Any, Any]]) -> Cuts:
        return self._cuts


@torch.no_grad()
def infer_layerwise(
    graph: Any,
    layers: Iterable[Callable[[Any, Any], Any]],
    x: Data,
    *,
    max_edges: int = 2**18,
    folder: str | PathLike[str] | None = None,
    device: torch.device | str | None = None,
    num_threads: int | None = None,
) -> Any:
    """The last layer's output for every node, where the graph is: what the model gives with fanouts of -1.

    Args:
        graph: a sparse tensor, a `Graph` or a `HeteroGraph`, on which inputs and outputs are dicts by type.
        layers: each is called as `layer(block, rows of block.src_nodes)`, and returns a row per destination.
            Put modules in evaluation mode first.
        x: the first layer's input, as in `NodeLoader`.
        max_edges: the most edges in one call of a layer, unless a single node has more.
        folder: where to keep the layers' outputs, in unnamed memory-mapped files. By default they are in memory.
        device: where the layers run.

    >>> from gnnpipe import Graph, aggregate
    >>> infer_layerwise(Graph.from_edges([0, 1], [1, 2]), [aggregate, aggregate], [1.0, 2.0, 3.0]).tolist()
    [0.0, 0.0, 1.0]
    """
    if is_store(graph):
        raise TypeError("graph is a store, whose degrees are unknown; use a NodeLoader with fanouts of [-1] per layer")
    steps = list(layers) if isinstance(layers, Iterable) else []
    if not steps or not all(map(callable, steps)):
        raise TypeError(f"layers must be a list with a callable per layer, not {layers!r:.200}")
    max_edges = min(as_int(max_edges, "max_edges", 1), 2**40)
    for number, layer in enumerate(steps):
        loader = _AllNodes(graph, x, max_edges, device=device, num_threads=num_threads)
        if loader.num_items == 0:
            raise ValueError("graph has no nodes, so the shape of the layers' output is unknown")
        source, outputs = loader.source, {}
        for mb in loader:
            result = layer(mb.blocks[0], mb.x)
            seeds, rows = (mb.seeds, result) if source.is_typed else ({None: mb.seeds}, {None: result})
            if not isinstance(rows, Mapping):
                raise TypeError(f"layers[{number}] must return a dict by node type, not a {type(result).__name__}")
            for kind, part in rows.items():
                if not isinstance(part, Tensor) or part.shape[:1] != seeds[kind].shape:
                    raise ValueError(
                        f"layers[{number}] must return a row for each of the block's {len(seeds[kind])} destinations, "
                        f"not {getattr(part, 'shape', type(part))}; they are the first of its sources"
                    )
                if kind not in outputs:
                    count = source.num_nodes[kind] if source.is_typed else source.num_nodes
                    outputs[kind] = _zeros(count, part, source.device, folder)
                if len(part):
                    outputs[kind].narrow(0, int(seeds[kind][0]), len(part)).copy_(part)
        x = outputs if source.is_typed else outputs[None]
    return x


def _zeros(count: int, like: Tensor, device: torch.device, folder: str | PathLike[str] | None) -> Tensor:
    shape = torch.Size([count, *like.shape[1:]])
    if folder is None or shape.numel() == 0:
        return like.new_zeros(shape, device=device)
    with tempfile.TemporaryFile(dir=folder) as file:
        mapped = np.memmap(file, np.uint8, "w+", shape=shape.numel() * like.element_size())
    return torch.from_numpy(mapped).view(like.dtype).view(shape)
