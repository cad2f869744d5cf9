"""The operations that layers are made of, forward and backward, beside torch-scatter's and PyG's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks.suite import OURS, Case, Contender, Job, held
from benchmarks.suites.batching import molecules, our_graphs

SIZES = {"10 k edges": 10_000, "500 k edges": 500_000}
HEADS, WIDTH, FANOUT = 8, 8, 10


@held
def edge_list(edges: int) -> tuple[Tensor, Tensor, int]:
    """Ten edges a node on average, sorted by destination as in a block, which lets torch-scatter use its segments."""
    nodes = edges // FANOUT
    src, dst = np.random.default_rng(0).integers(0, nodes, (2, edges))
    order = np.lexsort((src, dst))
    return torch.from_numpy(src[order]), torch.from_numpy(dst[order]), nodes


def our_graph(edges: int) -> Any:
    import gnnpipe

    return gnnpipe.Graph.from_edges(*edge_list(edges))


def row_pointers(edges: int) -> Tensor:
    _, dst, nodes = edge_list(edges)
    return torch.searchsorted(dst, torch.arange(nodes + 1))


def trained(function: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Job:
    """Times `function` of random inputs, and its gradient by each."""
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    grad = torch.randn_like(function(*inputs))

    def call(_: None) -> Tensor:
        result = function(*inputs)
        torch.autograd.grad(result, inputs, grad)
        return result

    return Job(call, lambda result: {"numbers": result.numel()})


def softmax(way: str, edges: int, heads: int) -> Job:
    _, dst, nodes = edge_list(edges)
    if way == OURS:
        import gnnpipe

        function = partial(gnnpipe.edge_softmax, our_graph(edges))
    elif way == "torch-scatter":
        from torch_scatter import scatter_softmax

        function = partial(scatter_softmax, index=dst, dim=0, dim_size=nodes)
    else:
        from torch_geometric.utils import softmax

        function = partial(softmax, index=dst, num_nodes=nodes)
    return trained(function, (edges, heads))


def reducer(way: str, edges: int, reduce: str) -> Callable[[Tensor], Tensor]:
    _, dst, nodes = edge_list(edges)
    if way == OURS:
        import gnnpipe

        return partial(gnnpipe.aggregate_edges, our_graph(edges), reduce=reduce)
    from torch_scatter import scatter, segment_csr

    if way == "torch-scatter":
        return partial(scatter, index=dst, dim=0, dim_size=nodes, reduce=reduce)
    return partial(segment_csr, indptr=row_pointers(edges), reduce=reduce)


def messages(way: str, edges: int, reduce: str) -> Job:
    return trained(reducer(way, edges, reduce), (edges, HEADS * WIDTH))


def heads(way: str, edges: int) -> Job:
    """On one graph, so each side keeps its indexes between calls: ours the transpose, segments the row pointers."""
    src, _, nodes = edge_list(edges)
    shapes = (nodes, HEADS, WIDTH), (edges, HEADS)
    if way == OURS:
        import gnnpipe

        graph = our_graph(edges)
        return trained(lambda x, weight: gnnpipe.aggregate(graph, x, weight=weight), *shapes)
    add_up = reducer(way, edges, "sum")
    return trained(lambda x, weight: add_up(x.index_select(0, src) * weight.unsqueeze(2)), *shapes)


def normalisation(way: str, edges: int) -> Job:
    """Ours and PyG's SparseTensor put the loops into sorted rows. PyG's edge list only has them appended."""
    src, dst, nodes = edge_list(edges)
    if way == OURS:
        from gnnpipe.transforms import gcn_norm

        graph = our_graph(edges)
        return Job(lambda _: gcn_norm(graph), lambda result: {"edges": result.num_edges})
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_sparse import SparseTensor

    if way == "PyG, edge list":
        edge_index = torch.stack([src, dst])
        return Job(lambda _: gcn_norm(edge_index, None, nodes), lambda result: {"edges": len(result[1])})
    adj = SparseTensor(row=dst, col=src, sparse_sizes=(nodes, nodes))
    return Job(lambda _: gcn_norm(adj), lambda result: {"edges": result.nnz()})


def dense_rows(way: str, size: int) -> Job:
    counts = torch.tensor([len(molecule.x) for molecule in molecules()[:size]])
    shape = (int(counts.sum()), 64)
    if way == OURS:
        import gnnpipe

        graphs = gnnpipe.batch(our_graphs()[:size])
        return trained(lambda x: gnnpipe.pad_rows(graphs, x)[0], shape)
    from torch_geometric.utils import to_dense_batch

    owner = torch.repeat_interleave(counts)
    return trained(lambda x: to_dense_batch(x, owner, batch_size=size)[0], shape)


def fixed_counts(way: str, size: int) -> Job:
    chosen = molecules()[:size]
    nodes, edges = 32 * size, 64 * size
    if way == OURS:
        import gnnpipe

        graphs = gnnpipe.batch(our_graphs()[:size])
        call = partial(gnnpipe.pad, graphs, num_nodes=nodes, num_edges=edges, num_graphs=size + 1)
    else:
        from torch_geometric.data import Batch, Data
        from torch_geometric.transforms import Pad

        joined = Batch.from_data_list([Data(m.x, m.edge_index, m.bond, m.y) for m in chosen])
        data = Data(joined.x, joined.edge_index, joined.edge_attr, batch=joined.batch)
        call = partial(Pad(nodes, edges, add_pad_mask=True), data)
    return Job(lambda _: call(), lambda result: {"nodes": result.num_nodes, "edges": result.num_edges})


def case(name: str, setup: Callable[..., Job], peers: tuple[str, ...], **params: Any) -> Case:
    ours = Contender(OURS, partial(setup, OURS), role="ours")
    return Case(name, [ours, *(Contender(way, partial(setup, way), "pyg") for way in peers)], params, target=1)


SCATTERS = ("torch-scatter", "torch-scatter, segments")

CASES = [
    *(
        each
        for size, edges in SIZES.items()
        for each in (
            case(f"edge_softmax, 1 head, {size}", softmax, ("torch-scatter", "PyG"), edges=edges, heads=1),
            case(f"edge_softmax, 8 heads, {size}", softmax, ("torch-scatter", "PyG"), edges=edges, heads=HEADS),
            case(f"aggregate, 8 heads of 8, {size}", heads, SCATTERS, edges=edges),
            case(f"aggregate_edges, sum of 64, {size}", messages, SCATTERS, edges=edges, reduce="sum"),
            case(f"aggregate_edges, max of 64, {size}", messages, SCATTERS, edges=edges, reduce="max"),
            case(f"gcn_norm, {size}", normalisation, ("PyG, edge list", "PyG, SparseTensor"), edges=edges),
        )
    ),
    *(
        case(f"{name}, {size:,} molecule stand-ins", setup, ("PyG",), size=size)
        for name, setup in (("pad_rows", dense_rows), ("pad", fixed_counts))
        for size in (32, 2048)
    ),
]
