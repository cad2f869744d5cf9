"""Heterogeneous batching, and heterogeneous and temporal sampling, beside DGL, GraphBolt and pyg-lib.

Every library returns each relation's edges in local ids, with their edge ids. pyg-lib does not resample
a node that it has seen, so for equal work it is called once per hop.
"""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.suite import ALL_READ, OURS, Case, Contender, Group, Job, held, time_over
from benchmarks.suites import _typed_graphs as graphs

ByType = dict[str, Tensor]
Layer = tuple[Any, list[Sized]]  # structure, and the edge ids of each relation


@dataclass(frozen=True)
class Task:
    graph: str
    seeds: int
    fanouts: Sequence[int]
    times: str = ""  # "uniform" or "recent" for temporal sampling

    @property
    def arrays(self) -> graphs.Arrays:
        return graphs.load(self.graph, bool(self.times))

    @property
    def is_typed(self) -> bool:
        return len(self.arrays.relations) > 1

    def tensors(self, field: str, dtype: torch.dtype) -> dict[graphs.Relation, Tensor]:
        return {key: torch.from_numpy(getattr(rows, field)).to(dtype) for key, rows in self.arrays.relations.items()}


def _job(task: Task, dtype: torch.dtype, call: Callable[[ByType, ByType], list[Layer]]) -> Job:
    """A seed's time is just before that of a random edge."""
    node_type, count = next(iter(task.arrays.num_nodes.items()))
    times = next(iter(task.arrays.relations.values())).time

    def draw(number: int) -> tuple[ByType, ByType]:
        rng = np.random.default_rng(number)
        seeds, seed_time = rng.choice(count, task.seeds, replace=False), rng.choice(times, task.seeds) - 1
        return {node_type: torch.from_numpy(seeds).to(dtype)}, {node_type: torch.from_numpy(seed_time)}

    return Job(
        lambda request: call(*request),
        lambda layers: {"edges": sum(len(ids) for _, edge_ids in layers for ids in edge_ids)},
        draw,
    )


def _by_layer(task: Task, dtype: torch.dtype, layer: Callable[[ByType, ByType, int], Any]) -> Job:
    def call(nodes: ByType, times: ByType) -> list[Layer]:
        layers = []
        for fanout in reversed(task.fanouts):
            structure, edge_ids, nodes, times = layer(nodes, times, fanout)
            layers.append((structure, edge_ids))
        return layers

    return _job(task, dtype, call)


@held
def _our_graph(name: str, timed: bool) -> tuple[Any, Any]:
    import gnnpipe

    num_nodes, relations = graphs.load(name, timed)
    edges = {
        key: (rows.src, np.repeat(np.arange(len(rows.indptr) - 1, dtype=np.int32), np.diff(rows.indptr)))
        for key, rows in relations.items()
    }
    times = {key: torch.from_numpy(rows.time) for key, rows in relations.items()}
    if len(edges) > 1:
        return gnnpipe.HeteroGraph.from_edges(edges, num_nodes), times
    return gnnpipe.Graph.from_edges(*edges.popitem()[1], num_nodes["node"]), times.popitem()[1]


def ours(task: Task, finished: bool = False) -> Job:
    import gnnpipe

    def edges(block: gnnpipe.Block) -> Sized:
        return (block.indices, block.edge_ids)[1] if finished else range(block.num_edges)

    (graph, edge_time), is_typed = _our_graph(task.graph, bool(task.times)), task.is_typed
    options = {"edge_time": edge_time, "recent": task.times == "recent"} if task.times else {}

    def call(seeds: ByType, times: ByType) -> list[Layer]:
        if not is_typed:
            blocks = gnnpipe.sample_blocks(graph, seeds["node"], task.fanouts, seed_time=times["node"], **options)
            return [(block, [edges(block)]) for block in blocks]
        layers = gnnpipe.sample_blocks(graph, seeds, task.fanouts, seed_time=times if options else None, **options)
        return [(layer, [edges(block) for block in layer.relations.values()]) for layer in layers]

    return _job(task, torch.int64, call)


def ours_in_one_list(task: Task) -> Job:
    import gnnpipe

    graph = _our_graph(task.graph, False)[0]

    def call(seeds: ByType, times: ByType) -> list[Layer]:
        layers = [layer.all_edges() for layer in gnnpipe.sample_blocks(graph, seeds, task.fanouts)]
        return [(edges, [edges.edge_ids]) for edges in layers]

    return _job(task, torch.int64, call)


@held
def _dgl_graph(name: str) -> Any:
    import dgl

    dgl.utils.set_num_threads(torch.get_num_threads())
    task = Task(name, 0, [])
    indptr, src = task.tensors("indptr", torch.int32), task.tensors("src", torch.int32)
    return dgl.heterograph({key: ("csc", (indptr[key], src[key], src[key][:0])) for key in src}, task.arrays.num_nodes)


def dgl_fused(task: Task) -> Job:
    import dgl

    graph = _dgl_graph(task.graph)

    def layer(seeds: ByType, times: ByType, fanout: int) -> Any:
        block = dgl.sampling.sample_neighbors_fused(graph, seeds, fanout)
        nodes = {node_type: block.srcnodes[node_type].data[dgl.NID] for node_type in block.srctypes}
        return block, list(block.edata[dgl.EID].values()), nodes, times

    return _by_layer(task, torch.int32, layer)


def graphbolt(task: Task) -> Job:
    import dgl.graphbolt as gb

    (num_nodes, relations), is_typed = task.arrays, task.is_typed
    offsets = np.cumsum([0, *num_nodes.values()])
    first = dict(zip(num_nodes, offsets, strict=False))
    keys = sorted(relations, key=lambda key: first[key[2]])
    parts = [relations[key] for key in keys]
    dst = np.concatenate(
        [
            np.repeat(np.arange(num_nodes[key[2]], dtype=np.int32) + np.int32(first[key[2]]), np.diff(rows.indptr))
            for key, rows in zip(keys, parts, strict=True)
        ]
    )
    order = dst.argsort(kind="stable")

    def joined(arrays: list[graphs.Array]) -> Tensor:
        return torch.from_numpy(np.concatenate(arrays)[order])

    data = {gb.ORIGINAL_EDGE_ID: joined([np.arange(len(rows.src), dtype=np.int32) for rows in parts])}
    if task.times:
        data["time"] = joined([rows.time for rows in parts])
    types = {
        "node_type_offset": torch.from_numpy(offsets).int(),
        "type_per_edge": joined([np.full(len(rows.src), i, np.uint8) for i, rows in enumerate(parts)]),
        "node_type_to_id": {node_type: i for i, node_type in enumerate(num_nodes)},
        "edge_type_to_id": {":".join(key): i for i, key in enumerate(keys)},
    }
    graph = gb.fused_csc_sampling_graph(
        torch.from_numpy(np.searchsorted(dst[order], np.arange(offsets[-1] + 1))).int(),
        joined([rows.src + np.int32(first[key[0]]) for key, rows in zip(keys, parts, strict=True)]),
        edge_attributes=data,
        **(types if is_typed else {}),
    )
    fanouts = {fanout: torch.full([len(keys)], fanout) for fanout in task.fanouts}
    no_seeds = dict.fromkeys(num_nodes, torch.empty(0, dtype=torch.int32))
    no_times = dict.fromkeys(num_nodes, torch.empty(0, dtype=torch.int64))

    def layer(seeds: Any, times: Any, fanout: int) -> Any:
        seeds, times = (no_seeds | seeds, no_times | times) if is_typed else (seeds["node"], times["node"])
        if task.times:
            found = graph.temporal_sample_neighbors(seeds, times, fanouts[fanout], edge_timestamp_attr_name="time")
            nodes, edges, times = gb.compact_csc_format(found.sampled_csc, seeds, times)
        else:
            found = graph.sample_neighbors(seeds, fanouts[fanout])
            nodes, edges = gb.unique_and_compact_csc_formats(found.sampled_csc, seeds)
        if is_typed:
            return edges, list(found.original_edge_ids.values()), nodes, times
        return edges, [found.original_edge_ids], {"node": nodes}, {"node": times}

    return _by_layer(task, torch.int32, layer)


def pyg_lib(task: Task) -> Job:
    import pyg_lib  # noqa: F401  (registers the operators)

    timed, strategy = bool(task.times), "last" if task.times == "recent" else "uniform"
    dtype = torch.int64 if timed and task.is_typed else torch.int32  # it takes no int32 ids with types and times
    indptr, src, time = (
        {"__".join(key): tensor for key, tensor in task.tensors(field, kind).items()}
        for field, kind in (("indptr", dtype), ("src", dtype), ("time", torch.int64))
    )
    schema = list(task.arrays.num_nodes), list(task.arrays.relations)
    fanouts = {fanout: {key: [fanout] for key in src} for fanout in task.fanouts}
    options = None, True, False, True, timed, strategy  # weight, csc, replace, directed, disjoint, strategy
    only = [next(iter(each.values())) for each in (indptr, src, time)]

    def plain(seeds: ByType, times: ByType, fanout: int) -> Any:
        found = torch.ops.pyg.neighbor_sample(
            *only[:2], seeds["node"], [fanout], None, only[2], times["node"], *options
        )
        owner, nodes = found[2].t().contiguous()
        return found[:2], [found[3]], {"node": nodes}, {"node": times["node"].index_select(0, owner)}

    def typed(seeds: ByType, times: ByType, fanout: int) -> Any:
        timing = (None, time, times) if timed else (None, None, None)
        found = torch.ops.pyg.hetero_neighbor_sample(*schema, indptr, src, seeds, fanouts[fanout], *timing, *options)
        nodes = {node_type: ids for node_type, ids in found[2].items() if len(ids)}
        if timed:
            seed_time = torch.cat(list(times.values()))
            times = {node_type: seed_time.index_select(0, ids[:, 0]) for node_type, ids in nodes.items()}
            nodes = {node_type: ids[:, 1].contiguous() for node_type, ids in nodes.items()}
        return found[:2], list(found[3].values()), nodes, times

    return _by_layer(task, dtype, typed if task.is_typed else plain)


SMALL_TYPES = {"atom": 25, "ring": 3}
SMALL_RELATIONS = {("atom", "bond", "atom"): 54, ("atom", "in", "ring"): 16, ("ring", "has", "atom"): 16}


def _batching(count: int, make: Callable[..., Any], join: Callable[..., Any], edges_in: Callable[..., int]) -> Job:
    """`count` graphs of the size of molecules, with features for both types."""
    rng = np.random.default_rng(0)

    def one() -> Any:
        edges = {
            key: torch.from_numpy(rng.integers([[SMALL_TYPES[key[0]]], [SMALL_TYPES[key[2]]]], size=(2, size)))
            for key, size in SMALL_RELATIONS.items()
        }
        return make(edges, {node_type: {"x": torch.ones(size, 9)} for node_type, size in SMALL_TYPES.items()})

    items = [one() for _ in range(count)]
    return Job(lambda _: join(items), lambda joined: {"edges": edges_in(joined)})


def our_batch(count: int, packed: bool = False) -> Job:
    import gnnpipe

    def make(edges: Any, ndata: Any) -> Any:
        return gnnpipe.HeteroGraph.from_edges(edges, ndata=ndata)

    job = _batching(count, make, gnnpipe.batch, lambda joined: sum(joined.num_edges.values()))
    return Job(job.call(None).__getitem__, job.work, lambda number: torch.randperm(count)) if packed else job


def dgl_batch(count: int) -> Job:
    import dgl

    def make(edges: Any, ndata: Any) -> Any:
        graph = dgl.heterograph({key: tuple(pairs) for key, pairs in edges.items()}, SMALL_TYPES)
        graph.ndata["x"] = {node_type: data["x"] for node_type, data in ndata.items()}
        return graph

    return _batching(count, make, dgl.batch, lambda joined: joined.num_edges())


def pyg_batch(count: int) -> Job:
    from torch_geometric.data import Batch, HeteroData

    def make(edges: Any, ndata: Any) -> Any:
        return HeteroData(ndata | {key: {"edge_index": pairs} for key, pairs in edges.items()})

    return _batching(count, make, Batch.from_data_list, lambda joined: joined.num_edges)


BATCHERS = [
    Contender(OURS, our_batch, role="ours"),
    Contender("packed", partial(our_batch, packed=True), role="info"),
    Contender("DGL", dgl_batch, "dgl"),
    Contender("PyG", pyg_batch, "pyg"),
]
PACKED = time_over("packed", OURS, "time when gathered from a packed data set")
GNNPIPE = Contender(OURS, ours, role="ours")
FINISHED = Contender(ALL_READ, partial(ours, finished=True), role="info")
LARGE = Group("1,024 seeds or more", 1.5)
PYG_LIB = Contender("pyg-lib", pyg_lib, "pyg")
PEERS = {
    "": [Contender("DGL fused", dgl_fused, "dgl"), Contender("GraphBolt", graphbolt, "dgl"), PYG_LIB],
    # With times, GraphBolt keeps a copy of a node for every edge, and so samples more at the next hop.
    "uniform": [Contender("GraphBolt", graphbolt, "dgl", same_work=False), PYG_LIB],
    "recent": [PYG_LIB],
}


def case(task: Task, others: Sequence[Contender] | None = None, **options: Any) -> Case:
    parts = [graphs.label(task.graph), f"{task.seeds:,} seeds", str(list(task.fanouts))]
    return Case(
        ", ".join([*parts, f"temporal, {task.times}" if task.times else "heterogeneous"]),
        [GNNPIPE, FINISHED, *(PEERS[task.times] if others is None else others)],
        {"task": task},
        data=f"{task.graph} {bool(task.times)}",
        available=graphs.available(task.graph),
        tolerance=0.02,
        group=LARGE if task.seeds >= 1024 and "target" in options else None,
        **options,
    )


def longer_histories(task: Task) -> Case:
    short = Contender("short", lambda task: ours(replace(task, graph="short histories")), role="info", same_work=False)
    return case(task, [short], figures=[time_over(OURS, "short", "time against a tenth of the history", at_most=2)])


ONE_LIST = Contender("all_edges", ours_in_one_list, role="info")
UNCUT = time_over(ONE_LIST.name, OURS, "time with all_edges() in place of a block per relation")

CASES = [
    *(case(Task("mag/4", seeds, [10, 10]), target=1) for seeds in (32, 1024)),
    *(
        case(Task("FB15k-237", seeds, [10, 10]), [*PEERS[""], ONE_LIST], figures=[UNCUT], target=1)
        for seeds in (32, 1024)
    ),
    *(
        case(Task(graph, seeds, [10, 10], times), target=1)
        for graph, seeds in (("CollegeMsg", 32), ("CollegeMsg", 1024), ("events", 4096))
        for times in ("uniform", "recent")
    ),
    *(case(Task("mag/4", seeds, [10, 10], "uniform"), target=1) for seeds in (32, 1024)),
    longer_histories(Task("long histories", 1024, [10, 10], "uniform")),
    *(
        Case(f"batch of {count:,} heterogeneous graphs", BATCHERS, {"count": count}, target=2, figures=[PACKED])
        for count in (32, 1024)
    ),
]
