"""Every library's loader, over the same items. A call is whole epochs, and returns its counts of work.

Each loop reads what a model does: features, labels and structure. Ours reads `edge_index`, which a PyG layer needs;
the peers' batches arrive in the form that their own layers take.
"""

import gc
import multiprocessing
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import graphs
from benchmarks.folders import CACHE, real_data
from benchmarks.suite import Job, held
from benchmarks.suites._samplers import arrays, csc, dgl_graph

FEATURES, CLASSES = 100, 40
FEWEST_BATCHES = 30  # in a call, so that starting threads and filling their queue do not decide


@dataclass(frozen=True)
class Epoch:
    graph: str
    batches: int
    batch_size: int
    fanouts: Sequence[int]  # the last is for the seeds

    def items(self, count: int) -> Tensor:
        return torch.from_numpy(np.random.default_rng(0).choice(count, self.batches * self.batch_size, replace=False))


@held
def node_data(graph: str) -> tuple[Tensor, Tensor]:
    """Features and labels. Those of a large graph are one mapped file, which all contenders share."""
    nodes, rng = len(arrays(graph, "int32")[0]) - 1, np.random.default_rng(0)
    labels = torch.from_numpy(rng.integers(CLASSES, size=nodes))
    if nodes < 1_000_000:
        return torch.from_numpy(rng.random((nodes, FEATURES), np.float32)), labels
    path = CACHE / "graphs" / f"{graph}.x.npy"
    if not path.exists():
        np.save(partial := path.with_suffix(".partial.npy"), rng.random((nodes, FEATURES), np.float32))
        partial.replace(path)
    return torch.from_numpy(np.load(path, mmap_mode="c")), labels


def epoch_job(loader: Iterable[Any], step: Callable[[Any], dict[str, int]]) -> Job:
    kept, workers = [loader], set()

    def call(_: None) -> Counter[str]:
        total: Counter[str] = Counter()
        others = set(multiprocessing.active_children())
        while total["batches"] < FEWEST_BATCHES:
            for batch in kept[0]:
                total.update(step(batch), batches=1)
        workers.update(set(multiprocessing.active_children()) - others)
        return total

    def close() -> None:
        # Collecting a peer's loader waits five seconds for each live worker, and later workers must not inherit it.
        for worker in workers:
            worker.terminate()
            worker.join()
        kept.clear()
        gc.collect()

    warnings.simplefilter("ignore")  # the peers' advice on CPU affinity and optional packages
    return Job(call, dict, close=close)


def with_workers(workers: int) -> dict[str, Any]:
    return {"num_workers": workers, "persistent_workers": workers > 0, "shuffle": True}


# Node tasks


def our_node_loader(epoch: Epoch, **options: Any) -> Any:
    import gnnpipe

    x, y = node_data(epoch.graph)
    options |= {"x": x, "y": y, "batch_size": epoch.batch_size, "shuffle": True}
    return gnnpipe.NodeLoader(csc(epoch.graph), epoch.items(len(x)), epoch.fanouts, **options)


def read_blocks(mb: Any) -> dict[str, int]:
    edges = sum(block.edge_index.shape[1] for block in mb.blocks)
    return {"rows": len(mb.x), "items": len(mb.y), "edges": edges}


def our_nodes(epoch: Epoch, **options: Any) -> Job:
    return epoch_job(our_node_loader(epoch, **options), read_blocks)


def dgl_node_loader(epoch: Epoch, workers: int) -> Any:
    import dgl

    # Without workers it takes its fused path, which is right under int64 alone.
    graph = dgl_graph(epoch.graph, "int32" if workers else "int64")
    graph.ndata["x"], graph.ndata["y"] = node_data(epoch.graph)
    sampler = dgl.dataloading.NeighborSampler(epoch.fanouts)
    seeds = epoch.items(graph.num_nodes()).to(graph.idtype)
    return dgl.dataloading.DataLoader(graph, seeds, sampler, batch_size=epoch.batch_size, **with_workers(workers))


def dgl_nodes(epoch: Epoch, workers: int) -> Job:
    return epoch_job(
        dgl_node_loader(epoch, workers),
        lambda mb: {"rows": len(mb[2][0].srcdata["x"]), "items": len(mb[2][-1].dstdata["y"])},
    )


def graphbolt_loader(pipe: Any, epoch: Epoch, workers: int) -> Any:
    import dgl.graphbolt as gb

    store = gb.BasicFeatureStore({("node", None, "x"): gb.TorchBasedFeature(node_data(epoch.graph)[0])})
    return gb.DataLoader(pipe.fetch_feature(store, node_feature_keys=["x"]), num_workers=workers)


def graphbolt_nodes(epoch: Epoch, workers: int) -> Job:
    import dgl.graphbolt as gb

    labels = node_data(epoch.graph)[1]
    seeds = epoch.items(len(labels))
    items = gb.ItemSet((seeds.int(), labels[seeds]), names=("seeds", "labels"))
    graph = gb.fused_csc_sampling_graph(*arrays(epoch.graph, "int32"))
    pipe = gb.ItemSampler(items, epoch.batch_size, shuffle=True).sample_neighbor(graph, list(epoch.fanouts))
    return epoch_job(
        graphbolt_loader(pipe, epoch, workers), lambda mb: {"rows": len(mb.node_features["x"]), "items": len(mb.labels)}
    )


def pyg_nodes(epoch: Epoch, workers: int) -> Job:
    """It does not resample a node that it has seen, so it does less work than the others."""
    from torch_geometric.data import Data
    from torch_geometric.loader import NeighborLoader
    from torch_sparse import SparseTensor

    x, y = node_data(epoch.graph)
    indptr, indices = arrays(epoch.graph, "int64")
    adj_t = SparseTensor(rowptr=indptr, col=indices, sparse_sizes=(len(x), len(x)), is_sorted=True, trust_data=True)
    options = {"input_nodes": epoch.items(len(x)), "batch_size": epoch.batch_size, **with_workers(workers)}
    loader = NeighborLoader(Data(x=x, y=y, adj_t=adj_t), list(epoch.fanouts[::-1]), **options)
    return epoch_job(loader, lambda mb: {"rows": len(mb.x), "items": mb.batch_size})


# Link tasks


@held
def two_way_edges(graph: str) -> Tensor:
    """[2, edges]: half of the graph's edges, then their reverses."""
    indptr, indices = arrays(graph, "int64")
    half = torch.stack([indices, torch.repeat_interleave(indptr.diff())])[:, ::2]
    return torch.cat([half, half.flip(0)], 1)


def our_links(epoch: Epoch) -> Job:
    import gnnpipe

    edges, x = two_way_edges(epoch.graph), node_data(epoch.graph)[0]
    graph, pairs = gnnpipe.Graph.from_edges(*edges, len(x)), edges[:, epoch.items(edges.shape[1])]
    loader = gnnpipe.LinkLoader(graph, pairs, epoch.fanouts, x=x, batch_size=epoch.batch_size, shuffle=True)
    return epoch_job(loader, read_blocks)


def dgl_links(epoch: Epoch, workers: int) -> Job:
    from dgl import dataloading, graph, utils

    utils.set_num_threads(torch.get_num_threads())
    edges, x = two_way_edges(epoch.graph), node_data(epoch.graph)[0]
    made, count = graph(tuple(edges), num_nodes=len(x)), edges.shape[1]
    made.ndata["x"] = x
    sampler = dataloading.as_edge_prediction_sampler(
        dataloading.NeighborSampler(epoch.fanouts),
        exclude="reverse_id",
        reverse_eids=torch.arange(count).roll(count // 2),
        negative_sampler=dataloading.negative_sampler.Uniform(1),
    )
    loader = dataloading.DataLoader(
        made, epoch.items(count), sampler, batch_size=epoch.batch_size, **with_workers(workers)
    )
    return epoch_job(
        loader, lambda mb: {"rows": len(mb[3][0].srcdata["x"]), "items": mb[1].num_edges() + mb[2].num_edges()}
    )


def graphbolt_links(epoch: Epoch, workers: int) -> Job:
    import dgl.graphbolt as gb

    edges, nodes = two_way_edges(epoch.graph), graphs.STAND_INS[epoch.graph].nodes
    dst, order = edges[1].sort()
    graph = gb.fused_csc_sampling_graph(torch.searchsorted(dst, torch.arange(nodes + 1)).int(), edges[0, order].int())
    items = gb.ItemSet(edges[:, epoch.items(edges.shape[1])].T.int().contiguous(), names="seeds")
    pipe = gb.ItemSampler(items, epoch.batch_size, shuffle=True).sample_uniform_negative(graph, 1)
    pipe = pipe.sample_neighbor(graph, list(epoch.fanouts)).transform(
        lambda mb: gb.exclude_seed_edges(mb, include_reverse_edges=True)
    )
    return epoch_job(
        graphbolt_loader(pipe, epoch, workers), lambda mb: {"rows": len(mb.node_features["x"]), "items": len(mb.labels)}
    )


def pyg_links(epoch: Epoch, workers: int) -> Job:
    """It leaves the targets in, and does not check its negatives."""
    from torch_geometric.data import Data
    from torch_geometric.loader import LinkNeighborLoader

    edges = two_way_edges(epoch.graph)
    loader = LinkNeighborLoader(
        Data(x=node_data(epoch.graph)[0], edge_index=edges),
        list(epoch.fanouts[::-1]),
        edge_label_index=edges[:, epoch.items(edges.shape[1])],
        neg_sampling="triplet",
        batch_size=epoch.batch_size,
        **with_workers(workers),
    )
    return epoch_job(loader, lambda mb: {"rows": len(mb.x), "items": 2 * len(mb.src_index)})


# Graph tasks


@held
def molecules(folder: str) -> Any:
    from gnnpipe.datasets import read_ogb_graphs, read_tu

    if folder.startswith("ogb"):
        return read_ogb_graphs(real_data(folder), add_reverse=True)[0]
    packed = read_tu(real_data(folder))
    packed.ndata = {"x": torch.nn.functional.one_hot(packed.ndata["label"].view(-1)).float()}
    return packed


def graph_counts(per_node: Tensor, edges: int, y: Tensor) -> dict[str, int]:
    return {"nodes": len(per_node), "edges": edges, "graphs": len(y)}


def our_graphs(folder: str, batch_size: int) -> Job:
    import gnnpipe

    loader = gnnpipe.GraphLoader(molecules(folder), batch_size=batch_size, shuffle=True)
    return epoch_job(loader, lambda b: graph_counts(b.graph_index, b.edge_index.shape[1], b.gdata["y"]))


@held
def dgl_molecules(folder: str) -> list[Any]:
    import dgl

    pairs = []
    for molecule in molecules(folder):
        graph = dgl.graph(tuple(molecule.edge_index), num_nodes=molecule.num_nodes)
        graph.ndata.update(molecule.ndata)
        graph.edata.update(molecule.edata)
        pairs.append((graph, molecule.gdata["y"]))
    return pairs


def dgl_graphs(folder: str, batch_size: int, workers: int) -> Job:
    import dgl

    loader = dgl.dataloading.GraphDataLoader(dgl_molecules(folder), batch_size=batch_size, **with_workers(workers))
    return epoch_job(loader, lambda b: graph_counts(b[0].ndata["x"], b[0].num_edges(), b[1]))


@held
def pyg_molecules(folder: str) -> list[Any]:
    from torch_geometric.data import Data

    return [Data(g.ndata["x"], g.edge_index, g.edata.get("x"), g.gdata["y"].view(1)) for g in molecules(folder)]


def pyg_graphs(folder: str, batch_size: int, workers: int) -> Job:
    from torch_geometric.loader import DataLoader

    loader = DataLoader(pyg_molecules(folder), batch_size=batch_size, **with_workers(workers))
    return epoch_job(loader, lambda b: graph_counts(b.batch, b.edge_index.shape[1], b.y))


# Training


def training_job(loader: Iterable[Any], unpack: Callable[[Any], Any], layers: Any, apply: Callable[..., Tensor]) -> Job:
    """`unpack(batch)` gives blocks, features and labels; `apply(layer, block, h)` is one layer of GraphSAGE."""
    optimizer = torch.optim.Adam(layers.parameters())

    def step(batch: Any) -> dict[str, int]:
        blocks, h, y = unpack(batch)
        rows = len(h)
        for layer, block in zip(layers, blocks, strict=True):
            h = apply(layer, block, h)
            h = h if layer is layers[-1] else h.relu()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(h, y).backward()
        optimizer.step()
        return {"rows": rows, "items": len(y)}

    return epoch_job(loader, step)


WIDTHS = [(FEATURES, 128), (128, 128), (128, CLASSES)]


def our_training(epoch: Epoch, model_alone: bool = False) -> Job:
    import gnnpipe

    def apply(layer: Any, block: Any, h: Tensor) -> Tensor:
        return layer[0](h[: block.num_dst]) + layer[1](gnnpipe.aggregate(block, h, "mean"))

    nn, loader = torch.nn, our_node_loader(epoch)
    layers = nn.ModuleList(nn.ModuleList([nn.Linear(*pair), nn.Linear(*pair, bias=False)]) for pair in WIDTHS)
    if not model_alone:
        return training_job(loader, lambda mb: (mb.blocks, mb.x, mb.y), layers, apply)
    # A block keeps its transpose, which training pays for in every step, so each pass gets copies.
    return training_job(list(loader), lambda mb: ([block.to("cpu") for block in mb.blocks], mb.x, mb.y), layers, apply)


def dgl_training(epoch: Epoch, workers: int) -> Job:
    from dgl.nn import SAGEConv

    return training_job(
        dgl_node_loader(epoch, workers),
        lambda mb: (mb[2], mb[2][0].srcdata["x"], mb[2][-1].dstdata["y"]),
        torch.nn.ModuleList(SAGEConv(*pair, "mean") for pair in WIDTHS),
        lambda layer, block, h: layer(block, h),
    )
