"""What `tests/fixtures/0.1.0` holds. Run as a script with that release on the path, it wrote the folder."""

import json
import pickle
import sys
from collections.abc import Mapping
from pathlib import Path

import torch

import gnnpipe
from gnnpipe import Graph, HeteroGraph, LinkLoader, NodeLoader, sample_blocks

FOLDER = Path(__file__).parent / "fixtures" / "0.1.0"
BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought by", "user")

_EDGES = ["num_src", "num_dst", "num_edges", "edge_index", "weight", "adj", "edata"]
_GRAPH = [*_EDGES, "num_nodes", "ndata", "gdata"]
_TYPED = ["num_nodes", "num_edges", "relations", "ndata", "gdata"]
_PACK = ["num_graphs", "node_ptr", "edge_ptr", "graph_index"]
_BLOCK = [*_EDGES, "indptr", "indices", "src_nodes", "dst_nodes", "edge_ids"]
_SEEDS = ["src_seed", "dst_seed"]
_LOADED = ["blocks", "seeds", "x", "y", "index", "edge_x", "seed_time"]

DOCUMENTED = {
    "Graph": _GRAPH,
    "Subgraph": [*_GRAPH, "node_ids", "edge_ids", "seed_index"],
    "Batch": _GRAPH + _PACK,
    "Bipartite": _EDGES,
    "HeteroSubgraph": [*_TYPED, "node_ids", "edge_ids", "seed_index", "node_seed"],
    "HeteroGraph": _TYPED,
    "HeteroBatch": _TYPED + _PACK,
    "Block": _BLOCK,
    "TemporalBlock": _BLOCK + _SEEDS,
    "HeteroBlock": ["num_src", "num_dst", "num_edges", "src_nodes", "dst_nodes", "relations", *_SEEDS],
    "MiniBatch": _LOADED,
    "LinkBatch": [*_LOADED, "pairs"],
    "Neighbors": ["src", "row", "edge_ids", "weight"],
    "EdgeSplit": ["graph", "train", "valid", "test"],
    "NeighborSampler": ["fanouts"],
}


def fields(value):
    """Every documented field, as JSON. Reading them computes those that are lazy."""
    if (kind := type(value).__name__) in DOCUMENTED:
        return {"type": kind} | {name: fields(getattr(value, name)) for name in DOCUMENTED[kind]}
    if isinstance(value, torch.Tensor):
        if value.layout == torch.sparse_csr:
            return [part.tolist() for part in (value.crow_indices(), value.col_indices(), value.values())]
        return [str(value.dtype), value.tolist()]
    if isinstance(value, Mapping):
        return {str(key): fields(item) for key, item in value.items()}
    if type(value).__name__ in ("Strings", "Walks"):
        value = list(value)
    return [*map(fields, value)] if isinstance(value, list) else value


def graph(weighted=True):
    """Its edge list is unsorted, and has parallel edges and a self loop. Node 4 is isolated."""
    data = {"x": torch.arange(10.0).view(5, 2), "y": torch.arange(5)}, {"t": torch.tensor([5, 1, 4, 2, 6, 3])}
    weight = torch.arange(1.0, 7.0) if weighted else None
    return Graph.from_edges([2, 0, 1, 2, 3, 3], [1, 2, 0, 1, 3, 0], 5, weight, *data, {"label": torch.tensor(7)})


def shop(users=3):
    edges = torch.tensor([[2, 0, 1, 0], [1, 0, 1, 1]])
    ndata = {"user": {"x": torch.arange(users * 2.0).view(-1, 2)}, "item": {"x": torch.tensor([[1.0, 2], [4, 8]])}}
    edata = {relation: {"t": torch.tensor([4, 1, 3, 2])} for relation in (BUYS, BOUGHT)}
    counts, weight = {"user": users, "item": 2}, {BUYS: torch.tensor([0.5, 1, 2, 4])}
    return HeteroGraph.from_edges({BUYS: edges, BOUGHT: edges.flip(0)}, counts, weight, ndata, edata, {"y": users})


def _times(typed):
    return {relation: edges.edata["t"] for relation, edges in typed.relations.items()}


def _first(loader):
    return next(iter(loader))


_LINKS = {"negatives": torch.tensor([[4], [4]]), "num_threads": 0}

MAKERS = {
    "graph": graph,
    "unweighted-graph": lambda: graph(weighted=False),
    "subgraph": lambda: gnnpipe.sampling.induced_subgraph(graph(), [2, 1, 0]),
    "batch": lambda: gnnpipe.batch([graph(), graph()]),
    "unweighted-batch": lambda: gnnpipe.batch([graph(False), graph(False)]),
    "bipartite": lambda: shop()[BUYS],
    "hetero-graph": shop,
    "hetero-batch": lambda: gnnpipe.batch([shop(3), shop(4)]),
    "block": lambda: sample_blocks(graph(), [1, 0, 4], [-1])[0],
    "unweighted-block": lambda: sample_blocks(graph(False), [1, 0, 4], [-1])[0],
    "temporal-block": lambda: sample_blocks(graph(), [1, 1], [-1], edge_time=graph().edata["t"], seed_time=[3, 9])[0],
    "hetero-block": lambda: sample_blocks(shop(), {"item": [1, 0], "user": [0]}, [-1])[0],
    "temporal-hetero-block": lambda: sample_blocks(
        shop(), {"item": [1, 1]}, [-1, -1], edge_time=_times(shop()), seed_time={"item": [3, 9]}
    )[0],
    "mini-batch": lambda: _first(NodeLoader(graph(), [1, 3], [-1, -1], x="x", y="y", edge_x="t", num_threads=0)),
    "hetero-mini-batch": lambda: _first(NodeLoader(shop(), {"item": [1]}, [-1, -1], x="x", num_threads=0)),
    "link-batch": lambda: _first(LinkLoader(graph(), [[2, 1], [1, 0]], [-1, -1], x="x", **_LINKS)),
    "hetero-link-batch": lambda: _first(LinkLoader(shop(), {BUYS: [[2], [1]]}, [-1], x="x", num_threads=0)),
    "neighbors": lambda: gnnpipe.sample_neighbors(graph(), [1, 0], -1),
    "edge-split": lambda: gnnpipe.split_edges(graph(), 0.25, 0.25),
    "sampler": lambda: gnnpipe.NeighborSampler(graph(), [-1, -1]),
}


def write(folder):
    folder.mkdir()
    expected = {}
    for name, make in MAKERS.items():
        torch.manual_seed(0)
        unread = pickle.dumps(value := make())
        expected[name] = fields(value)
        (folder / f"{name}.unread.pickle").write_bytes(unread)
        (folder / f"{name}.read.pickle").write_bytes(pickle.dumps(value))
    (folder / "fields.json").write_text(json.dumps(expected) + "\n")
    for topology in ("replicated", "sharded"):
        gnnpipe.distributed.partition(graph(), folder / topology, 2, topology)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
