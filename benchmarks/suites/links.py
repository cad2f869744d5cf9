"""The link tools and the transforms, beside PyG's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks.suite import OURS, Case, Contender, Job

BUYS, VIEWS = ("user", "buys", "item"), ("user", "views", "item")
Call = Callable[[], int]  # does the work, and counts what it made


def edge_list(size: int) -> tuple[Tensor, int]:
    """Distinct edges, ten a node and each from a lower to a higher id, in random order; and the node count."""
    generator, count = torch.Generator().manual_seed(0), size // 10
    low, high = torch.randint(count, (2, size), generator=generator).sort(0).values
    keys = (low * count + high)[low != high].unique()
    keys = keys[torch.randperm(len(keys), generator=generator)]
    return torch.stack([keys // count, keys % count]), count


def plain(size: int, is_ours: bool) -> Any:
    edges, count = edge_list(size)
    x, label = torch.randn(count, 9), torch.randn(edges.shape[1])
    if is_ours:
        from gnnpipe import Graph

        return Graph.from_edges(*edges, ndata={"x": x}, edata={"label": label})
    from torch_geometric.data import Data

    return Data(x=x, edge_index=edges, edge_attr=label)


def typed(size: int, is_ours: bool) -> Any:
    edges, count = edge_list(size)
    parts = dict(zip((BUYS, VIEWS), edges.tensor_split(2, 1), strict=True))
    if is_ours:
        from gnnpipe import HeteroGraph

        return HeteroGraph.from_edges(parts, {"user": count, "item": count})
    from torch_geometric.data import HeteroData

    data = HeteroData({key: {"edge_index": own.contiguous()} for key, own in parts.items()})
    data["user"].num_nodes = data["item"].num_nodes = count
    return data


def split(size: int, is_ours: bool) -> Call:
    """Up to three lists of pairs and a training graph that can be sampled.

    Only we keep the edges between two nodes together. Only PyG also lists the edges of a validation and a test graph.
    """
    graph = plain(size, is_ours)
    if is_ours:
        from gnnpipe import split_edges

        return lambda: split_edges(graph, 0.1, 0.1, by="edge").graph.num_edges
    from torch_geometric.sampler.utils import to_csc
    from torch_geometric.transforms import RandomLinkSplit

    transform = RandomLinkSplit(0.1, 0.1, neg_sampling_ratio=0)
    return lambda: len(to_csc(transform(graph)[0])[1])


def split_relations(size: int, is_ours: bool) -> Call:
    """As `split`, with both reverses, and up to the index of all four relations that each side's sampler reads."""
    graph = typed(size, is_ours)
    if is_ours:
        from gnnpipe import split_edges
        from gnnpipe.transforms import add_reverse_edges

        graph = add_reverse_edges(graph)
        return lambda: split_edges(graph, 0.1, 0.1, relation=[BUYS, VIEWS]).graph.fused_in.topology.num_edges
    from torch_geometric.sampler.utils import to_hetero_csc
    from torch_geometric.transforms import RandomLinkSplit, ToUndirected

    graph = ToUndirected()(graph)
    names = {"edge_types": graph.edge_types[:2], "rev_edge_types": graph.edge_types[2:]}
    transform = RandomLinkSplit(0.1, 0.1, neg_sampling_ratio=0, **names)
    return lambda: sum(map(len, to_hetero_csc(transform(graph)[0])[1].values()))


def reverse_relations(size: int, is_ours: bool) -> Call:
    """Up to the two reverses in compressed rows. Neither side prepares the whole graph for its sampler."""
    graph = typed(size, is_ours)
    if is_ours:
        from gnnpipe.transforms import add_reverse_edges

        # A graph may keep its transpose, so each call gets a new graph on the same memory.
        return lambda: sum(add_reverse_edges(graph.moved(Tensor.detach)).num_edges.values()) // 2
    from torch_geometric.sampler.utils import to_csc
    from torch_geometric.transforms import ToUndirected

    def call() -> int:
        both = ToUndirected()(graph)
        return sum(len(to_csc(edges)[1]) for edges in both.edge_stores[2:])

    return call


def virtual_node(size: int, is_ours: bool) -> Call:
    graph = plain(size, is_ours)
    if is_ours:
        from gnnpipe.transforms import add_virtual_node

        return lambda: add_virtual_node(graph).num_edges
    from torch_geometric.transforms import VirtualNode

    return lambda: VirtualNode()(graph).num_edges


def known_ids(size: int, is_ours: bool) -> Call:
    generator = torch.Generator().manual_seed(0)
    ids = torch.randperm(size // 10, generator=generator) * 1_000_003
    column = ids[torch.randint(len(ids), (size,), generator=generator)]
    if is_ours:
        from gnnpipe.transforms import relabel

        return lambda: len(relabel(column, ids=ids)[0])
    from torch_geometric.utils.map import map_index

    return lambda: len(map_index(column, ids)[0])


def ranks(size: int, is_ours: bool) -> Call:
    """DistMult's ranks of 200 links among all nodes. PyG's are not filtered."""
    edges, count = edge_list(size)
    pairs = edges[:, :200]
    if is_ours:
        from gnnpipe import Graph
        from gnnpipe.loading import rank_links

        graph, h, relation = Graph.from_edges(*edges, count), torch.randn(count, 32), torch.randn(32)
        return lambda: len(rank_links(graph, pairs, lambda nodes: (h[nodes] * relation) @ h.T))
    from torch_geometric.nn import DistMult

    model, relations = DistMult(count, 1, 32), torch.zeros_like(pairs[0])
    return lambda: len(relations) if model.test(pairs[0], relations, pairs[1], 20_000, log=False) else 0


def job(prepare: Callable[[int, bool], Call], is_ours: bool, size: int) -> Job:
    call = prepare(size, is_ours)
    return Job(lambda _: call(), lambda count: {"items": count})


CASES = [
    Case(
        f"{name}, {size:,} {unit}",
        [
            Contender(OURS, partial(job, prepare, True), role="ours"),
            Contender("PyG", partial(job, prepare, False), "pyg"),
        ],
        {"size": size},
        target=1,
        tolerance=0.01,
    )
    for name, prepare, unit, sizes in (
        ("split_edges by edge", split, "edges", (10_000, 2_000_000)),
        ("split_edges of two relations", split_relations, "edges", (10_000, 2_000_000)),
        ("add_reverse_edges of two relations", reverse_relations, "edges", (10_000, 2_000_000)),
        ("add_virtual_node", virtual_node, "edges", (200, 2_000_000)),
        ("relabel by known ids", known_ids, "ids", (10_000, 2_000_000)),
        ("rank_links of 200 pairs", ranks, "edges", (10_000, 200_000)),
    )
    for size in sizes
]
