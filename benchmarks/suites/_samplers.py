"""Every library's way to sample blocks with their edge ids, from the same seeds.

int32 is the faster index dtype for every library that takes it. DGL is timed with int64 too,
because only then can it keep its node mapping between calls.
"""

import warnings
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import graphs
from benchmarks.suite import Job, Work, held

Layers = list[tuple[Any, Tensor, Sized]]  # per layer: structure, source nodes, edge ids


@dataclass(frozen=True)
class Task:
    graph: str
    seeds: int
    fanouts: Sequence[int]  # the last is for the seeds
    replace: bool = False
    prob: bool = False
    exclude: bool = False  # the seeds are the ends of some edges, which are excluded
    hubs: int = 0  # this many seeds are the nodes of the highest degree
    scatter: bool = False  # in a graph of copies, seeds come from all of them, not from one


@dataclass(frozen=True)
class Request:
    seeds: Tensor
    exclude: Tensor | None = None  # edge ids
    exclude_pairs: Tensor | None = None  # the same edges, [edges, 2] as (src, dst)


@held
def arrays(graph: str, dtype: str) -> tuple[Tensor, Tensor]:
    return graphs.load(graph, dtype)


@held
def weights(graph: str) -> Tensor:
    edges = len(arrays(graph, "int32")[1])
    return torch.from_numpy(np.random.default_rng(0).random(edges, np.float32) + np.float32(0.01))


def _job(task: Task, dtype: str, seed_dtype: str, call: Callable[[Request], Layers]) -> Job:
    indptr, indices = (tensor.numpy() for tensor in arrays(task.graph, dtype))
    copies = 1 if task.scatter else graphs.copies(task.graph)
    nodes = (len(indptr) - 1) // copies
    hubs = np.argsort(-np.diff(indptr), kind="stable")[: task.hubs] if task.hubs else indptr[:0]

    def ids(array: graphs.Array) -> Tensor:
        return torch.from_numpy(array.astype(seed_dtype))

    def draw(number: int) -> Request:
        rng = np.random.default_rng(number)
        if task.exclude:
            edges = rng.choice(len(indices), task.seeds // 2, replace=False).astype(indptr.dtype)
            pairs = np.stack([indices[edges], np.searchsorted(indptr, edges, "right") - 1], 1)
            return Request(ids(rng.permutation(np.unique(pairs))), ids(edges), ids(pairs))
        seeds = rng.choice(nodes, task.seeds, replace=False) + nodes * rng.integers(copies)
        if task.hubs:
            seeds = np.concatenate([hubs, seeds[~np.isin(seeds, hubs)]])[: task.seeds]
        return Request(ids(seeds))

    def work(layers: Layers) -> Work:
        return {
            "nodes": sum(len(nodes) for _, nodes, _ in layers),
            "edges": sum(len(edge_ids) for _, _, edge_ids in layers),
        }

    return Job(call, work, draw)


def _by_layer(task: Task, layer: Callable[[Tensor, int, Request], Any]) -> Callable[..., Layers]:
    def call(request: Request) -> Layers:
        layers: Layers = []
        for fanout in reversed(task.fanouts):
            layers.append(layer(layers[-1][1] if layers else request.seeds, fanout, request))
        return layers

    return call


# gnnpipe


def csc(graph: str, materialised: bool = False) -> Tensor:
    indptr, indices = arrays(graph, "int32")
    ones = torch.ones(1).expand(len(indices))
    values = torch.from_numpy(np.ones(len(indices), np.float32)) if materialised else ones
    nodes = len(indptr) - 1
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse", UserWarning)  # torch's notices on first use
        return torch.sparse_csc_tensor(indptr, indices, values, (nodes, nodes))


def _sample_blocks(task: Task, graph: Any, finished: bool = False) -> Job:
    import gnnpipe

    prob = weights(task.graph) if task.prob else None
    fanouts = list(task.fanouts)

    def call(request: Request) -> Layers:
        blocks = gnnpipe.sample_blocks(
            graph, request.seeds, fanouts, replace=task.replace, prob=prob, exclude=request.exclude
        )
        if finished:
            return [(block.adj, block.src_nodes, block.edge_ids) for block in blocks]
        return [(block, block.src_nodes, range(block.num_edges)) for block in blocks]

    return _job(task, "int32", "int64", call)


def ours(task: Task) -> Job:
    return _sample_blocks(task, csc(task.graph))


def ours_finished(task: Task) -> Job:
    return _sample_blocks(task, csc(task.graph), finished=True)


def ours_with_values(task: Task) -> Job:
    return _sample_blocks(task, csc(task.graph, materialised=True))


def ours_from_edges(task: Task) -> Job:
    import gnnpipe

    indptr, indices = (tensor.numpy() for tensor in arrays(task.graph, "int32"))
    nodes = len(indptr) - 1
    rows = np.repeat(np.arange(nodes, dtype=np.int32), np.diff(indptr))
    # A stride that is prime permutes the edges, at a fraction of a shuffle's cost.
    order = np.arange(len(indices)) * 2_654_435_761 % len(indices)
    src, dst = torch.from_numpy(indices[order]), torch.from_numpy(rows[order])
    del rows, order
    return _sample_blocks(task, gnnpipe.Graph.from_edges(src, dst, num_nodes=nodes))


def ours_in_two_steps(task: Task) -> Job:
    import gnnpipe

    graph = csc(task.graph)

    def layer(seeds: Tensor, fanout: int, request: Request) -> Any:
        block = gnnpipe.to_block(gnnpipe.sample_neighbors(graph, seeds, fanout), seeds)
        return block, block.src_nodes, range(block.num_edges)

    return _job(task, "int32", "int64", _by_layer(task, layer))


# DGL and GraphBolt


def dgl_graph(graph: str, dtype: str, prob: bool = False) -> Any:
    import dgl

    dgl.utils.set_num_threads(torch.get_num_threads())
    indptr, indices = arrays(graph, dtype)
    made = dgl.graph(("csc", (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1)
    if prob:
        made.edata["prob"] = weights(graph)
    return made


def dgl_sampler(task: Task) -> Job:
    import dgl

    graph = dgl_graph(task.graph, "int32", task.prob)
    prob = "prob" if task.prob else None
    # Its fused path, taken on several threads only, is `dgl_fused` with a kept mapping.
    sampler = dgl.dataloading.NeighborSampler(task.fanouts, prob=prob, replace=task.replace, fused=False)

    def call(request: Request) -> Layers:
        blocks = sampler.sample_blocks(graph, request.seeds, request.exclude)[2]
        return [(block, block.srcdata[dgl.NID], block.edata[dgl.EID]) for block in blocks]

    return _job(task, "int32", "int32", call)


def dgl_fused(task: Task, dtype: str) -> Job:
    import dgl

    graph = dgl_graph(task.graph, dtype, task.prob)
    # A kept mapping spares a pass over the nodes, but loses nodes under int32.
    mapping: dict[str, Any] | None = {} if dtype == "int64" else None

    def layer(seeds: Tensor, fanout: int, request: Request) -> Any:
        block = dgl.sampling.sample_neighbors_fused(
            graph,
            seeds,
            fanout,
            prob="prob" if task.prob else None,
            replace=task.replace,
            exclude_edges=request.exclude,
            mapping=mapping,
        )
        return block, block.srcdata[dgl.NID], block.edata[dgl.EID]

    return _job(task, dtype, dtype, _by_layer(task, layer))


def graphbolt(task: Task) -> Job:
    import dgl.graphbolt as gb

    graph = gb.fused_csc_sampling_graph(*arrays(task.graph, "int32"))
    prob = weights(task.graph) if task.prob else None
    fanouts = {fanout: torch.tensor([fanout]) for fanout in task.fanouts}

    def layer(seeds: Tensor, fanout: int, request: Request) -> Any:
        # The call inside `sample_neighbors`, which has edge ids only for one more gather.
        found = graph._sample_neighbors(seeds, None, fanouts[fanout], task.replace, prob, True)
        edges = gb.CSCFormatBase(found.indptr, found.indices)
        nodes, edges = gb.unique_and_compact_csc_formats(edges, seeds)
        block = gb.SampledSubgraphImpl(edges, seeds, nodes, found.original_edge_ids)
        if request.exclude_pairs is not None:
            block = block.exclude_edges(request.exclude_pairs)
        return block, nodes, block.original_edge_ids

    return _job(task, "int32", "int32", _by_layer(task, layer))


# PyG's two back ends. They do not resample a node that they have seen, hence a call per hop.


def pyg_lib(task: Task) -> Job:
    import pyg_lib  # noqa: F401  (registers the operator)

    indptr, indices = arrays(task.graph, "int32")
    sample = torch.ops.pyg.neighbor_sample
    prob = weights(task.graph) if task.prob else None

    def layer(seeds: Tensor, fanout: int, request: Request) -> Any:
        found = sample(indptr, indices, seeds, [fanout], None, None, None, prob, True, task.replace)
        return found[:2], found[2], found[3]

    return _job(task, "int32", "int32", _by_layer(task, layer))


def torch_sparse(task: Task) -> Job:
    import torch_sparse  # noqa: F401  (registers the operator)

    indptr, indices = arrays(task.graph, "int64")  # its only index dtype
    sample = torch.ops.torch_sparse.neighbor_sample

    def layer(seeds: Tensor, fanout: int, request: Request) -> Any:
        found = sample(indptr, indices, seeds, [fanout], task.replace, True)
        return found[1:3], found[0], found[3]

    return _job(task, "int64", "int64", _by_layer(task, layer))
