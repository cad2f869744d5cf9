"""Batching molecules beside DGL and PyG, building a large graph beside DGL, and extending one beside a rebuild."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.suite import OURS, Case, Contender, Job, Work, held, peak_memory

MOLECULES = 4096
SIZES = (32, 256, 2048)


class Molecule(NamedTuple):
    edge_index: Tensor  # [2, edges]
    x: Tensor  # [nodes, 9]
    bond: Tensor  # [edges, 3]
    y: Tensor  # [1]


@held
def molecules() -> list[Molecule]:
    """Stand-ins: trees of 10 to 42 atoms with a ring, each bond in both directions."""
    rng = np.random.default_rng(0)
    made = []
    for atoms in rng.integers(10, 43, MOLECULES):
        child = np.arange(1, atoms)
        parent = np.maximum(child - rng.integers(1, 4, atoms - 1), 0)
        bonds = np.stack([np.append(child, 0), np.append(parent, 5)])
        edge_index = torch.tensor(np.concatenate([bonds, bonds[::-1]], 1))
        shapes = [(atoms, 9), (2 * atoms, 3), (1,)]
        made.append(Molecule(edge_index, *(torch.tensor(rng.random(s, "f")) for s in shapes)))
    return made


def ids(size: int, number: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(number).choice(MOLECULES, size, replace=False))


def rows(data: tuple[Tensor, ...]) -> Work:
    return dict(zip(("nodes", "edges", "graphs"), map(len, data[:3]), strict=True))


def list_job(size: int, graphs: list[Any], call: Callable[[list[Any]], Any]) -> Job:
    call(graphs)  # time a later epoch: DGL caches sizes on each graph that it has batched
    return Job(call, rows, lambda number: [graphs[i] for i in ids(size, number).tolist()])


@held
def our_graphs() -> list[Any]:
    import gnnpipe

    return [
        gnnpipe.Graph.from_edges(src, dst, num_nodes=len(x), ndata={"x": x}, edata={"bond": bond}, gdata={"y": y})
        for (src, dst), x, bond, y in molecules()
    ]


def touched(batch: Any) -> tuple[Tensor, ...]:
    return batch.ndata["x"], batch.edata["bond"], batch.gdata["y"], batch.adj


def our_batch(size: int) -> Job:
    import gnnpipe

    return list_job(size, our_graphs(), lambda graphs: touched(gnnpipe.batch(graphs)))


def our_packed(size: int) -> Job:
    import gnnpipe

    packed = gnnpipe.batch(our_graphs())
    return Job(lambda chosen: touched(packed[chosen]), rows, lambda number: ids(size, number))


@held
def dgl_graphs() -> list[Any]:
    import dgl

    pairs = []
    for (src, dst), x, bond, y in molecules():
        graph = dgl.graph((src, dst), num_nodes=len(x))
        graph.ndata["x"], graph.edata["bond"] = x, bond
        pairs.append((graph, y))  # a DGL graph has no place for graph data
    return pairs


def dgl_batch(size: int) -> Job:
    import dgl

    dgl.utils.set_num_threads(torch.get_num_threads())

    def call(pairs: list[Any]) -> Any:
        graphs, labels = zip(*pairs, strict=True)
        batch = dgl.batch(graphs)
        return batch.ndata["x"], batch.edata["bond"], torch.stack(labels), batch

    return list_job(size, dgl_graphs(), call)


def pyg_batch(size: int) -> Job:
    from torch_geometric.data import Batch, Data

    def call(graphs: list[Any]) -> Any:
        batch = Batch.from_data_list(graphs)
        return batch.x, batch.edge_attr, batch.y, batch

    return list_job(size, [Data(m.x, m.edge_index, m.bond, m.y) for m in molecules()], call)


def edge_list_job(edges: int, build: Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]) -> Job:
    """`build` turns uniformly random edges, 50 a node, into pointers and indices."""
    nodes = edges // 50
    src, dst = torch.from_numpy(np.random.default_rng(0).integers(0, nodes, (2, edges), np.int32))
    return Job(
        lambda _: build(src, dst, nodes),
        lambda built: {"nodes": len(built[0]) - 1, "edges": len(built[1])},
    )


def our_from_edges(edges: int) -> Job:
    import gnnpipe

    def build(src: Tensor, dst: Tensor, nodes: int) -> Any:
        adj = gnnpipe.Graph.from_edges(src, dst, num_nodes=nodes).adj
        return adj.crow_indices(), adj.col_indices()

    return edge_list_job(edges, build)


def dgl_to_csc(edges: int) -> Job:
    import dgl

    dgl.utils.set_num_threads(torch.get_num_threads())

    def build(src: Tensor, dst: Tensor, nodes: int) -> Any:
        return dgl.graph((src, dst), num_nodes=nodes).adj_tensors("csc")

    return edge_list_job(edges, build)


def addition(edges: int, rebuild: bool) -> Job:
    """A thousand more edges and a hundred more nodes."""
    import gnnpipe

    nodes, rng = edges // 50, np.random.default_rng(0)
    old, new = (torch.from_numpy(rng.integers(0, *each)) for each in ((nodes, (2, edges)), (nodes + 100, (2, 1000))))
    graph, both = gnnpipe.Graph.from_edges(*old, nodes), torch.cat([old, new], 1)
    return Job(
        lambda _: gnnpipe.Graph.from_edges(*both, nodes + 100) if rebuild else graph.extended(*new, nodes + 100),
        lambda built: {"nodes": built.num_nodes, "edges": built.num_edges},
    )


def extended(edges: int) -> Case:
    contenders = [
        Contender(OURS, partial(addition, rebuild=False), role="ours"),
        Contender("from_edges", partial(addition, rebuild=True)),
    ]
    return Case(f"extended, {edges:,} edges and 1,000 more", contenders, {"edges": edges}, target=5)


def from_edges(millions: int, **options: Any) -> Case:
    return Case(
        f"from_edges, {millions} M unsorted edges",
        [Contender(OURS, our_from_edges, role="ours"), Contender("DGL", dgl_to_csc, "dgl")],
        {"edges": millions * 1_000_000},
        figures=[peak_memory(), peak_memory("DGL")],
        memory=True,
        **options,
    )


PEERS = [Contender("DGL", dgl_batch, "dgl"), Contender("PyG", pyg_batch, "pyg")]

CASES = [
    *(
        Case(
            f"{name}, {size:,} molecule stand-ins",
            [Contender(OURS, setup, role="ours"), *PEERS],
            {"size": size},
            data="molecules",
            target=target,
        )
        for name, setup, targets in (("batch(list)", our_batch, (2, 3, 3)), ("packed[ids]", our_packed, (3, 8, 10)))
        for size, target in zip(SIZES, targets, strict=True)
    ),
    extended(100_000),
    extended(5_000_000),
    from_edges(5),
    from_edges(100, target=1, slow=True, once=True),
]
