"""Runs a model on every node with all its neighbours, one layer at a time."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, cast, overload

import numpy as np
import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency
from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock, HeteroGraph
from gnnpipe.loading.adapter import Adapter, Key, adapt
from gnnpipe.loading.features import Data
from gnnpipe.loading.nodes import NodeLoader
from gnnpipe.loading.schedule import Cuts, cuts_by_budget
from gnnpipe.loading.transfer import Device
from gnnpipe.tensors.inputs import as_int
from gnnpipe.tensors.mapping import Array

Folder = str | os.PathLike[str]


class _AllNodes(NodeLoader[Any]):
    """Every node in order, in batches of a bounded number of edges."""

    def __init__(self, graph: Adapter, x: Data, max_edges: int, device: Device | None, num_threads: int | None) -> None:
        seeds = {kind: torch.arange(count or 0, device=graph.device) for kind, count in graph.num_nodes.items()}
        degrees = {kind: torch.zeros_like(nodes) for kind, nodes in seeds.items()}
        for relation, edges in graph.relations().items():
            degrees[relation and relation[2]] += edges.topology.indptr.diff()
        # A node counts as an edge too. A hub past the budget gets a batch to itself.
        sizes = torch.cat(list(degrees.values())).add_(1).clamp_(1, max_edges).numpy(force=True)
        self._cuts = cuts_by_budget([(sizes, max_edges)], max_edges, False, 1)
        super().__init__(graph.given, graph.outward(seeds), [-1], x=x, seed=0, device=device, num_threads=num_threads)

    def cuts(self, order: Callable[[], Array]) -> Cuts:
        return self._cuts


@overload
def infer_layerwise(
    graph: Adjacency | Tensor,
    layers: Iterable[Callable[[Block, Tensor], Tensor]],
    x: Data,
    *,
    max_edges: int = ...,
    folder: Folder | None = ...,
    device: Device | None = ...,
    num_threads: int | None = ...,
    progress: bool = ...,
) -> Tensor: ...
@overload
def infer_layerwise(
    graph: HeteroGraph,
    layers: Iterable[Callable[[HeteroBlock, dict[str, Tensor]], Mapping[str, Tensor]]],
    x: Data,
    *,
    max_edges: int = ...,
    folder: Folder | None = ...,
    device: Device | None = ...,
    num_threads: int | None = ...,
    progress: bool = ...,
) -> dict[str, Tensor]: ...
@torch.no_grad()
def infer_layerwise(
    graph: Adjacency | Tensor | HeteroGraph,
    layers: Iterable[Callable[[Any, Any], Any]],
    x: Data,
    *,
    max_edges: int = 2**18,
    folder: Folder | None = None,
    device: Device | None = None,
    num_threads: int | None = None,
    progress: bool = False,
) -> Tensor | dict[str, Tensor]:
    """The last layer's output for every node, where the graph is: what the model gives with fanouts of -1.

    Args:
        graph: a sparse tensor, a `Graph` or a `HeteroGraph`, on which inputs and outputs are dicts by type.
        layers: each is called as `layer(block, rows of block.src_nodes)`, and returns a row per destination.
            Put modules in evaluation mode first.
        x: the first layer's input, as in `NodeLoader`.
        max_edges: the most edges in one call of a layer, unless a single node has more.
        folder: where to keep the layers' outputs, in memory-mapped files that vanish with their tensors. A full disk
            is an OSError. By default they are in memory.
        device: where the layers run; by default, where the graph is.
        num_threads: as in `Loader`.
        progress: show how far it is, on standard error.

    >>> from gnnpipe import Graph, aggregate
    >>> infer_layerwise(Graph.from_edges([0, 1], [1, 2]), [aggregate, aggregate], [1.0, 2.0, 3.0]).tolist()
    [0.0, 0.0, 1.0]
    """
    adapter = adapt(graph)
    if not adapter.is_local:
        raise TypeError("graph is a store, whose degrees are unknown; use a NodeLoader with fanouts of [-1] per layer")
    steps = list(layers) if isinstance(layers, Iterable) else []
    if not steps or not all(map(callable, steps)):
        raise TypeError(f"layers must be a list with a callable per layer, not {layers!r:.200}")
    max_edges = min(as_int(max_edges, "max_edges", 1), 2**40)
    for number, layer in enumerate(steps):
        loader = _AllNodes(adapter, x, max_edges, device, num_threads)
        if loader.num_items == 0:
            raise ValueError("graph has no nodes, so the shape of the layers' output is unknown")
        outputs: dict[Key, Tensor] = {}
        for mb in _shown(loader, f"layer {number + 1} of {len(steps)}") if progress else loader:
            seeds = adapter.inward(mb.seeds)
            rows = adapter.by_type(layer(mb.blocks[0], mb.x), f"the result of layers[{number}]")
            for kind, part in rows.items():
                if not isinstance(part, Tensor) or part.shape[:1] != seeds[kind].shape:
                    raise ValueError(
                        f"layers[{number}] must return a row for each of the block's {len(seeds[kind])} destinations, "
                        f"not {getattr(part, 'shape', type(part))}; they are the first of its sources"
                    )
                if kind not in outputs:
                    outputs[kind] = _zeros(adapter.num_nodes[kind] or 0, part, adapter.device, folder)
                if len(part):
                    outputs[kind].narrow(0, int(seeds[kind][0]), len(part)).copy_(part)
        x = result = adapter.outward(outputs)
    return cast(Tensor | dict[str, Tensor], result)


def _shown(loader: _AllNodes, title: str) -> Iterator[Any]:
    total = len(loader)
    print(f"{title}: 0%", end="", file=sys.stderr, flush=True)
    for done, batch in enumerate(loader, 1):
        yield batch
        if 100 * done // total > 100 * (done - 1) // total:
            print(f"\r{title}: {100 * done // total}%", end="\n" * (done == total), file=sys.stderr, flush=True)


def _zeros(count: int, like: Tensor, device: torch.device, folder: Folder | None) -> Tensor:
    shape = torch.Size([count, *like.shape[1:]])
    if folder is None or shape.numel() == 0:
        return like.new_zeros(shape, device=device)
    size = shape.numel() * like.element_size()
    with tempfile.TemporaryFile(dir=folder) as file:
        # A mapped page that finds the disk full kills the process, so the room is claimed first.
        if size > (free := shutil.disk_usage(folder).free):
            raise OSError(errno.ENOSPC, f"a layer's output needs {size:,} bytes, but {folder} has {free:,} free")
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        mapped = np.memmap(file, np.uint8, "r+", shape=size)
    return torch.from_numpy(mapped).view(like.dtype).view(shape)
