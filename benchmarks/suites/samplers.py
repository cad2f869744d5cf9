"""LABOR, random walks, PinSAGE blocks and subgraphs, beside every peer that has them.

A sampler of blocks is timed up to blocks that `aggregate` can use.
"""

import itertools
import pickle
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import graphs
from benchmarks.suite import OURS, Case, Contender, Figure, Group, Job, Timing, Work, held
from benchmarks.suites._samplers import arrays, csc, dgl_graph, weights

WEIGHTED_AND_SUBGRAPHS = Group("weighted walks and subgraphs of 1,024 seeds or more", 1.5)


def _job(graph: str, seeds: int, dtype: str, call: Callable[[Tensor], Any], work: Callable[[Any], Work]) -> Job:
    nodes = len(arrays(graph, "int32")[0]) - 1

    def draw(number: int) -> Tensor:
        return torch.from_numpy(np.random.default_rng(number).choice(nodes, seeds, replace=False).astype(dtype))

    return Job(call, work, draw)


def _ours(setup: Callable[..., Job]) -> Contender:
    return Contender(OURS, setup, role="ours")


def _case(name: str, note: str, contenders: Sequence[Contender], params: dict[str, Any], **options: Any) -> Case:
    graph, seeds = params["graph"], "1 seed" if params["seeds"] == 1 else f"{params['seeds']:,} seeds"
    title = ", ".join(filter(None, [name, graphs.label(graph), seeds, note]))
    options = {"target": 2, "tolerance": 0.01, **options}
    return Case(title, contenders, params, data=graph, available=graphs.available(graph), **options)


@held
def dgl_rows(graph: str) -> Any:
    """DGL walks along out-edges, and its node_subgraph reads them, so it gets our rows as those."""
    import dgl

    dgl.utils.set_num_threads(torch.get_num_threads())
    indptr, indices = arrays(graph, "int32")
    return dgl.graph(("csr", (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1)


# LABOR. Each layer is (source nodes, number of edges).


def _layer_work(layers: list[tuple[Tensor, int]]) -> Work:
    inputs = max(len(nodes) for nodes, _ in layers)
    return {"input nodes": inputs, "edges": sum(edges for _, edges in layers)}


def our_labor(graph: str, seeds: int, fanouts: list[int], sampler: str = "labor_blocks") -> Job:
    import gnnpipe.sampling

    adj, sample = csc(graph), getattr(gnnpipe.sampling, sampler)

    def call(nodes: Tensor) -> Any:
        return [(block.src_nodes, block.in_any_order().num_edges) for block in sample(adj, nodes, fanouts)]

    return _job(graph, seeds, "int64", call, _layer_work)


def dgl_labor(graph: str, seeds: int, fanouts: list[int]) -> Job:
    import dgl

    made, sampler = dgl_graph(graph, "int32"), dgl.dataloading.LaborSampler(fanouts)

    def call(nodes: Tensor) -> Any:
        return [(block.srcdata[dgl.NID], block.num_edges()) for block in sampler.sample_blocks(made, nodes)[2]]

    return _job(graph, seeds, "int32", call, _layer_work)


def graphbolt_labor(graph: str, seeds: int, fanouts: list[int]) -> Job:
    import dgl.graphbolt as gb

    made = gb.fused_csc_sampling_graph(*arrays(graph, "int32"))
    hops = [torch.tensor([fanout]) for fanout in reversed(fanouts)]

    def call(nodes: Tensor) -> Any:
        layers = []
        for fanout in hops:
            found = made.sample_layer_neighbors(nodes, fanout)
            nodes, edges = gb.unique_and_compact_csc_formats(found.sampled_csc, nodes)
            layers.append((nodes, len(edges.indices)))
        return layers

    return _job(graph, seeds, "int32", call, _layer_work)


def labor(graph: str, seeds: int, fanouts: list[int], **options: Any) -> Case:
    def fewer_nodes(timings: Mapping[str, Timing]) -> float:
        return timings["sample_blocks"].work["input nodes"] / timings[OURS].work["input nodes"]

    contenders = [
        _ours(our_labor),
        Contender("GraphBolt", graphbolt_labor, "dgl"),
        Contender("DGL", dgl_labor, "dgl"),  # its rows meet the fanout only on average
        Contender("sample_blocks", partial(our_labor, sampler="sample_blocks"), role="info", same_work=False),
    ]
    params = {"graph": graph, "seeds": seeds, "fanouts": fanouts}
    figure = Figure("input nodes of sample_blocks over those of labor_blocks", fewer_nodes)
    # Rows draw together, so counts vary far more than under neighbour sampling.
    return _case("LABOR", str(fanouts), contenders, params, figures=[figure], tolerance=0.2, **options)


# Random walks


def _walk_work(nodes: Tensor) -> Work:
    return {"steps": nodes[:, 1:].numel()}


def our_walks(graph: str, seeds: int, length: int, prob: bool = False, restart: float = 0) -> Job:
    from gnnpipe.sampling import random_walks

    adj, values = csc(graph), weights(graph) if prob else None
    return _job(graph, seeds, "int64", lambda at: random_walks(adj, at, length, restart, values).nodes, _walk_work)


def dgl_walks(graph: str, seeds: int, length: int, prob: bool = False, restart: float = 0) -> Job:
    import dgl

    made = dgl_rows(graph).local_var()
    if prob:
        made.edata["prob"] = weights(graph)
    # DGL's restart ends a walk, so it takes more and shorter ones for as many steps.
    options = {"length": length, "prob": "prob" if prob else None, "restart_prob": restart or None}
    copies = round(length * restart / (1 - (1 - restart) ** length)) if restart else 1

    def call(nodes: Tensor) -> Any:
        return dgl.sampling.random_walk(made, nodes.repeat(copies), **options)[0]

    def work(nodes: Tensor) -> Work:
        return {"steps": int((nodes[:, 1:] >= 0).sum()) / (1 - restart)} if restart else _walk_work(nodes)

    return _job(graph, seeds, "int32", call, work)


def pyg_lib_walks(graph: str, seeds: int, length: int) -> Job:
    from pyg_lib.sampler import random_walk

    rows = arrays(graph, "int32")
    return _job(graph, seeds, "int32", lambda nodes: random_walk(*rows, nodes, length), _walk_work)


def walks(graph: str, seeds: int, length: int, **kind: Any) -> Case:
    contenders = [_ours(our_walks), Contender("DGL", dgl_walks, "dgl")]
    if not kind:  # torch-sparse is left out: at a dead end it steps into another node's row
        contenders.append(Contender("pyg-lib", pyg_lib_walks, "pyg"))
    note = ", ".join([f"{length} steps", *kind])
    params = {"graph": graph, "seeds": seeds, "length": length, **kind}
    group = WEIGHTED_AND_SUBGRAPHS if "prob" in kind else None
    return _case("walks", note, contenders, params, tolerance=0.1 if "restart" in kind else 0, group=group)


def our_node2vec(graph: str, seeds: int, length: int, p: float, q: float) -> Job:
    from gnnpipe.sampling import random_walks

    adj = csc(graph)
    return _job(graph, seeds, "int64", lambda nodes: random_walks(adj, nodes, length, p=p, q=q).nodes, _walk_work)


def dgl_node2vec(graph: str, seeds: int, length: int, p: float, q: float) -> Job:
    import dgl

    made = dgl_rows(graph)
    return _job(graph, seeds, "int32", lambda at: dgl.sampling.node2vec_random_walk(made, at, p, q, length), _walk_work)


def node2vec(graph: str, seeds: int, length: int, p: float, q: float) -> Case:
    """Both give the nodes of each walk, and no edge ids."""
    contenders = [_ours(our_node2vec), Contender("DGL", dgl_node2vec, "dgl")]  # pyg-lib takes no p or q but 1
    params = {"graph": graph, "seeds": seeds, "length": length, "p": p, "q": q}
    return _case("node2vec", f"{length} steps, p={p}, q={q}", contenders, params, tolerance=0)


# PinSAGE


def our_pinsage(graph: str, seeds: int, fanouts: list[int], num_walks: int, length: int) -> Job:
    from gnnpipe.sampling import pinsage_blocks

    adj = csc(graph)

    def call(nodes: Tensor) -> Any:
        blocks = pinsage_blocks(adj, nodes, fanouts, num_walks, length, 0.5)
        return [(block.src_nodes, block.in_any_order().num_edges) for block in blocks]

    return _job(graph, seeds, "int64", call, _layer_work)


def dgl_pinsage(graph: str, seeds: int, fanouts: list[int], num_walks: int, length: int) -> Job:
    import dgl

    made = dgl_rows(graph)
    samplers = [dgl.sampling.RandomWalkNeighborSampler(made, length, 0.5, num_walks, k) for k in reversed(fanouts)]

    def call(nodes: Tensor) -> Any:
        layers = []
        for sampler in samplers:
            block = dgl.to_block(sampler(nodes), nodes)
            nodes = block.srcdata[dgl.NID]
            layers.append((nodes, len(block.edata["weights"])))
        return layers

    return _job(graph, seeds, "int32", call, _layer_work)


def pinsage(graph: str, seeds: int, fanouts: list[int], num_walks: int, length: int) -> Case:
    params = {"graph": graph, "seeds": seeds, "fanouts": fanouts, "num_walks": num_walks, "length": length}
    contenders = [_ours(our_pinsage), Contender("DGL", dgl_pinsage, "dgl")]
    # DGL breaks ties towards high ids, so its rows have more nodes in common.
    return _case("PinSAGE", f"{fanouts}, {num_walks} walks of {length}", contenders, params, tolerance=0.25)


# Subgraphs. Each result is (node ids, edge ids).


def _subgraph_work(ids: tuple[Tensor, Tensor]) -> Work:
    return {"nodes": len(ids[0]), "edges": len(ids[1])}


def our_subgraph(graph: str, seeds: int, hops: int) -> Job:
    from gnnpipe.sampling import induced_subgraph, khop_subgraph

    adj = csc(graph)

    def call(nodes: Tensor) -> Any:
        sub = khop_subgraph(adj, nodes, hops) if hops else induced_subgraph(adj, nodes)
        return sub.node_ids, sub.edge_ids

    return _job(graph, seeds, "int64", call, _subgraph_work)


def dgl_subgraph(graph: str, seeds: int, hops: int) -> Job:
    import dgl

    made = dgl_rows(graph)

    def call(nodes: Tensor) -> Any:
        sub = dgl.khop_out_subgraph(made, nodes, hops)[0] if hops else dgl.node_subgraph(made, nodes)
        return sub.ndata[dgl.NID], sub.edata[dgl.EID]

    return _job(graph, seeds, "int32", call, _subgraph_work)


def pyg_lib_subgraph(graph: str, seeds: int, hops: int) -> Job:
    from pyg_lib.sampler import neighbor_sample, subgraph

    rows = arrays(graph, "int32")

    def call(nodes: Tensor) -> Any:
        # It has no k-hop call, but its sampler finds the nodes.
        if hops:
            nodes = neighbor_sample(*rows, nodes, [-1] * hops, return_edge_id=False)[2]
        return nodes, subgraph(*rows, nodes)[2]

    return _job(graph, seeds, "int32", call, _subgraph_work)


@held
def edge_index(graph: str) -> Tensor:
    indptr, indices = arrays(graph, "int64")
    return torch.stack([indices, torch.repeat_interleave(indptr.diff())])


def pyg_subgraph(graph: str, seeds: int, hops: int) -> Job:
    from torch_geometric.utils import k_hop_subgraph

    edges, count = edge_index(graph), len(arrays(graph, "int64")[0]) - 1

    def call(nodes: Tensor) -> Any:
        nodes, kept, _, _ = k_hop_subgraph(nodes, hops, edges, relabel_nodes=True, num_nodes=count)
        return nodes, kept[0]

    return _job(graph, seeds, "int64", call, _subgraph_work)


def torch_sparse_subgraph(graph: str, seeds: int, hops: int) -> Job:
    import torch_sparse  # noqa: F401  (registers the operator)

    indptr, (column, row) = arrays(graph, "int64")[0], edge_index(graph)
    extract = torch.ops.torch_sparse.saint_subgraph
    return _job(graph, seeds, "int64", lambda nodes: (nodes, extract(nodes, indptr, row, column)[2]), _subgraph_work)


def subgraph(graph: str, seeds: int, hops: int = 0) -> Case:
    """All give the edges in local ids, with the graph's node and edge ids, and gather no features.

    Only gnnpipe sorts each row and widens the ids to int64.
    """
    contenders = [
        _ours(our_subgraph),
        Contender("DGL", dgl_subgraph, "dgl"),
        Contender("pyg-lib", pyg_lib_subgraph, "pyg"),
    ]
    if graph != "products":  # they need an int64 edge list, 2 GB there, and pass over all nodes or edges
        contenders.append(Contender("PyG", pyg_subgraph, "pyg"))
        if not hops:
            contenders.append(Contender("torch-sparse", torch_sparse_subgraph, "pyg"))
    params = {"graph": graph, "seeds": seeds, "hops": hops}
    name, group = f"{hops}-hop subgraph" if hops else "induced subgraph", WEIGHTED_AND_SUBGRAPHS
    return _case(name, "", contenders, params, tolerance=0, group=group if seeds >= 1024 else None)


# Types. The graph's edges are two relations, from users to items and from items to users.

ROUND = [("user", "buys", "item"), ("item", "sold_to", "user")]


def _link_work(layers: list[tuple[Tensor, int]]) -> Work:
    """The links of the seeds, whose layer is the smaller one."""
    return {"edges of the seeds": min(edges for _, edges in layers)}


def our_typed(graph: str, seeds: int, task: str) -> Job:
    import gnnpipe
    from gnnpipe.sampling import induced_subgraph, khop_subgraph, pinsage_blocks, random_walks

    made = gnnpipe.HeteroGraph(dict.fromkeys(ROUND, csc(graph)))

    def pinsage(nodes: Tensor) -> Any:
        layers = pinsage_blocks(made, {"item": nodes}, [10, 10], 20, 2, metapath=ROUND)
        return [(layer.src_nodes["item"], layer["visits"].in_any_order().num_edges) for layer in layers]

    def work(sub: Any) -> Work:
        return {"nodes": sum(sub.num_nodes.values()), "edges": sum(sub.num_edges.values())}

    calls: dict[str, Any] = {
        "metapath walks": (lambda at: random_walks(made, {"item": at}, 20, metapath=ROUND).nodes, _walk_work),
        "PinSAGE": (pinsage, _link_work),
        "induced subgraph": (lambda nodes: induced_subgraph(made, {"user": nodes, "item": nodes}), work),
        "1-hop subgraph": (lambda nodes: khop_subgraph(made, {"item": nodes}, 1), work),
    }
    return _job(graph, seeds, "int64", *calls[task])


def dgl_typed(graph: str, seeds: int, task: str) -> Job:
    import dgl

    dgl.utils.set_num_threads(torch.get_num_threads())
    indptr, indices = arrays(graph, "int32")
    counts = dict.fromkeys(["user", "item"], len(indptr) - 1)
    made = dgl.heterograph(dict.fromkeys(ROUND, ("csr", (indptr, indices, indices[:0]))), counts)
    sampler = dgl.sampling.PinSAGESampler(made, "item", "user", 2, 0.5, 20, 10)

    def pinsage(nodes: Tensor) -> Any:
        layers = []
        for _ in range(2):
            block = dgl.to_block(sampler(nodes), nodes)
            nodes = block.srcdata[dgl.NID]
            layers.append((nodes, block.num_edges()))
        return layers

    def work(sub: Any) -> Work:
        return {"nodes": sub.num_nodes(), "edges": sub.num_edges()}

    calls: dict[str, Any] = {
        "metapath walks": (lambda at: dgl.sampling.random_walk(made, at, metapath=ROUND[::-1] * 10)[0], _walk_work),
        "PinSAGE": (pinsage, _link_work),
        "induced subgraph": (lambda nodes: dgl.node_subgraph(made, {"user": nodes, "item": nodes}), work),
        "1-hop subgraph": (lambda nodes: dgl.khop_out_subgraph(made, {"item": nodes}, 1)[0], work),
    }
    return _job(graph, seeds, "int32", *calls[task])


def typed(task: str, graph: str, seeds: int) -> Case:
    """The jobs of the cases without types. In PinSAGE most nodes are visited once, and DGL breaks those ties towards
    high ids, not at random. Its rows share more nodes, so it walks from fewer: only the seeds' links are comparable.
    """
    contenders, params = [_ours(our_typed), Contender("DGL", dgl_typed, "dgl")], {"graph": graph, "seeds": seeds}
    return _case(task, "two types", contenders, params | {"task": task}, tolerance=0.02 if task == "PinSAGE" else 0)


# A step of training on subgraphs: `seeds` walks of two steps, or as many nodes in eight random parts.


def _parts(graph: str, seeds: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).permutation(len(arrays(graph, "int32")[0]) - 1) // (seeds // 8))


def _steps(loader: Any, ids: Callable[[Any], tuple[Tensor, Tensor]]) -> Job:
    steps = (step for _ in itertools.count() for step in loader)
    return Job(lambda _: ids(next(steps)), _subgraph_work)


def our_steps(graph: str, seeds: int, method: str) -> Job:
    from gnnpipe import SubgraphLoader

    if method == "GraphSAINT":
        loader = SubgraphLoader(csc(graph), draw="walks", batch_size=seeds, num_threads=0)
    else:
        loader = SubgraphLoader(csc(graph), parts=_parts(graph, seeds), batch_size=8, shuffle=True, num_threads=0)
    return _steps(loader, lambda sub: (sub.node_ids, sub.edge_ids))


def dgl_steps(graph: str, seeds: int, method: str) -> Job:
    import dgl

    made = dgl_rows(graph)
    if method == "GraphSAINT":
        made = made.long()  # its walks start from int64 nodes
        sampler, batches = dgl.dataloading.SAINTSampler("walk", (seeds, 2)), [None]
    else:
        parts = _parts(graph, seeds)
        batches = list(torch.randperm(int(parts.max()) + 1).split(8))
        with tempfile.TemporaryDirectory() as folder:  # it takes parts only from its cache
            cache = Path(folder, "parts.pkl")
            cache.write_bytes(pickle.dumps((np.append(0, parts.bincount().cumsum(0)), parts.argsort().int())))
            sampler = dgl.dataloading.ClusterGCNSampler(made, int(parts.max()) + 1, str(cache))

    def ids(batch: Any) -> tuple[Tensor, Tensor]:
        sub = sampler.sample(made, batch)
        return sub.ndata[dgl.NID], sub.edata[dgl.EID]

    return _steps(batches, ids)


def pyg_steps(graph: str, seeds: int, method: str) -> Job:
    from torch_geometric.data import Data
    from torch_geometric.loader import GraphSAINTRandomWalkSampler

    edges, count = edge_index(graph).flip(0), len(arrays(graph, "int64")[0]) - 1
    loader = GraphSAINTRandomWalkSampler(Data(edge_index=edges, num_nodes=count), seeds, 2, 1000, 1, log=False)
    return _steps(loader, lambda sub: (sub.node_norm, sub.edge_norm))


def steps(method: str, graph: str, seeds: int) -> Case:
    """All draw the nodes and extract their subgraph in local ids, with no features. Only gnnpipe sorts the rows.

    For GraphSAINT, gnnpipe computes the norms, PyG gathers its estimates of them, and DGL gives none.
    """
    contenders = [_ours(our_steps), Contender("DGL", dgl_steps, "dgl")]
    if method == "GraphSAINT":  # PyG's ClusterLoader takes no parts but those of METIS
        contenders.append(Contender("PyG", pyg_steps, "pyg"))
    return _case(f"{method} step", "", contenders, {"graph": graph, "seeds": seeds, "method": method}, tolerance=0.15)


CASES = [
    labor("arxiv", 32, [10, 10]),
    labor("arxiv", 1024, [10, 10, 10]),
    labor("products", 1024, [10, 10, 10]),
    labor("slashdot", 1024, [10, 10, 10]),
    labor("reddit", 1024, [10, 10, 10]),
    walks("arxiv", 1024, 20),
    walks("products", 100_000, 40),
    walks("arxiv", 1024, 20, prob=True),
    walks("products", 10_000, 20, prob=True),
    walks("arxiv", 1024, 20, restart=0.2),
    walks("products", 100_000, 20, restart=0.2),
    node2vec("arxiv", 1024, 20, 0.5, 2),
    node2vec("products", 10_000, 20, 4, 0.5),
    pinsage("arxiv", 32, [3, 3], 10, 2),
    pinsage("products", 1024, [10, 10], 50, 3),
    subgraph("arxiv", 1024),
    subgraph("products", 100_000),
    subgraph("arxiv", 1, 2),
    subgraph("arxiv", 1024, 1),
    subgraph("products", 32, 2),
    *(typed(task, "arxiv", seeds) for task in ("metapath walks", "induced subgraph") for seeds in (1024, 30_000)),
    *(typed(task, "arxiv", seeds) for task in ("PinSAGE", "1-hop subgraph") for seeds in (1024, 4096)),
    *(steps(method, "arxiv", seeds) for method in ("Cluster-GCN", "GraphSAINT") for seeds in (1024, 16_384)),
]
