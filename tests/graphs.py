"""Random small graphs, and plain references to compare with."""

import torch
from hypothesis import strategies as st

from gnnpipe import Graph


@st.composite
def edge_lists(draw, max_nodes=5):
    """A node count, sources and destinations, with loops, parallel edges and isolated nodes."""
    num_nodes = draw(st.integers(0, max_nodes))
    node = st.integers(0, max(num_nodes - 1, 0))
    pairs = draw(st.lists(st.tuples(node, node), max_size=12 if num_nodes else 0))
    return num_nodes, [u for u, _ in pairs], [v for _, v in pairs]


@st.composite
def graphs(draw, weighted=None):
    """With node, edge and graph data."""
    num_nodes, src, dst = draw(edge_lists())
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    weighted = draw(st.booleans()) if weighted is None else weighted
    return Graph.from_edges(
        src,
        dst,
        weight=torch.randn(len(src), generator=generator) if weighted else None,
        ndata={"x": torch.randn(num_nodes, 2, generator=generator)},
        edata={"e": torch.randint(99, (len(src), 2), generator=generator)},
        gdata={"y": torch.randint(99, (), generator=generator)},
    )


def dense(graph, weight=None):
    """[dst, src], from the edge list alone."""
    weight = graph.weight if weight is None else weight
    src, dst = graph.edge_index
    return weight.new_zeros(graph.num_nodes, graph.num_nodes).index_put((dst, src), weight, accumulate=True)


def contents(graph):
    """All that a user can read, as plain values."""
    data = [
        {key: (tensor.dtype, tensor.shape, tensor.tolist()) for key, tensor in fields.items()}
        for fields in (graph.ndata, graph.edata, graph.gdata)
    ]
    adj = graph.adj
    parts = [part.tolist() for part in (adj.crow_indices(), adj.col_indices(), adj.values())]
    return graph.num_nodes, graph.edge_index.tolist(), graph.weight.tolist(), parts, data


def csr(indptr, indices, size, values=None, dtype=torch.int64):
    """Unchecked, so that it can be broken."""
    values = torch.arange(1.0, len(indices) + 1) if values is None else values
    parts = (torch.tensor(part, dtype=dtype) for part in (indptr, indices))
    return torch.sparse_csr_tensor(*parts, values, size, check_invariants=False)
