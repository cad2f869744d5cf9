"""Edge lists that both sides of a comparison start from, and the peers themselves."""

import warnings

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import datasets

RELATIONS = [("user", "buys", "item"), ("item", "rev_buys", "user"), ("user", "follows", "user")]
NUM_NODES = {"user": 13, "item": 7, "tag": 2}


def peer(name):
    """The library, or a skip. What it warns of while it is imported is its own affair."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip(name)


def read_edges(folder, name):
    if name in ("cora", "citeseer"):
        with np.load(folder / f"planetoid/{name}.npz") as file:
            return torch.from_numpy(file["edge_index"]).long(), int(file["num_nodes"])
    if name == "Slashdot":
        table = np.loadtxt(folder / "edges/soc-Slashdot0902.txt.gz", np.int64)
    else:
        table = np.loadtxt(folder / "edges/CollegeMsg.txt.gz", np.int64, skiprows=1, usecols=(0, 1))
    return torch.from_numpy(table.T.copy()), int(table.max()) + 1


def read_collection(folder, name):
    generator = torch.Generator().manual_seed(0)
    if folder is None:
        sizes = [(5, 9), (1, 2), (3, 0), (8, 30), (4, 0)]
        lists = [(torch.randint(nodes, (2, edges), generator=generator), nodes) for nodes, edges in sizes]
    else:
        if name.startswith("ogb"):
            packed = datasets.read_ogb_graphs(folder / "ogb" / name, add_reverse=True)[0]
        else:
            packed = datasets.read_tu(folder / "tu" / name)
        lists = [(graph.edge_index, graph.num_nodes) for graph in packed]
    return [
        (
            pairs,
            torch.randn(nodes, 3, generator=generator),
            torch.randn(pairs.shape[1], 3, generator=generator),
            torch.tensor(i % 3),
        )
        for i, (pairs, nodes) in enumerate(lists)
    ]


def as_graphs(collection):
    return [
        gnnpipe.Graph.from_edges(*pairs, ndata={"x": x}, edata={"edge_attr": edge_attr}, gdata={"y": y})
        for pairs, x, edge_attr, y in collection
    ]


def assert_same_batches(first, second):
    def parts(b):
        adj = b.adj.crow_indices().long(), b.adj.col_indices().long(), b.adj.values()
        return [b.edge_index, b.node_ptr, b.edge_ptr, *adj, dict(b.ndata), dict(b.edata), dict(b.gdata)]

    torch.testing.assert_close(parts(first), parts(second), rtol=0, atol=0)


def typed_edges(count=25):
    """Random edges for each of RELATIONS. The type "tag" is in none."""
    return {key: torch.stack([torch.randint(NUM_NODES[key[end]], (count,)) for end in (0, 2)]) for key in RELATIONS}


def typed_graph():
    return gnnpipe.HeteroGraph.from_edges(
        typed_edges(),
        NUM_NODES,
        weight={"buys": torch.rand(25)},
        ndata={kind: {"x": torch.randn(count, 3)} for kind, count in NUM_NODES.items()},
        edata={"follows": {"since": torch.randint(99, (25,))}},
        gdata={"y": torch.randn(2)},
    )


def typed_contents(graph, gdata=True):
    """All that a user can read of a HeteroGraph or HeteroBatch, as plain values."""

    def listed(fields):
        return {key: value.tolist() for key, value in fields.items()}

    edges = {key: (e.edge_index.tolist(), e.weight.tolist(), listed(e.edata)) for key, e in graph.relations.items()}
    pointers = [listed(getattr(graph, name, {})) for name in ("node_ptr", "edge_ptr")]
    ndata = {kind: listed(fields) for kind, fields in graph.ndata.items()}
    return type(graph), graph.num_nodes, edges, ndata, pointers, gdata and listed(graph.gdata)


def triples(src, dst, edge_ids):
    """Edges in global ids, in an order that does not depend on who listed them."""
    return torch.stack([src, dst, edge_ids]).long()[:, edge_ids.argsort()]


def triples_of(block):
    src, dst = block.edge_index
    return triples(block.src_nodes[src], block.dst_nodes[dst], block.edge_ids)


def assert_same_training(model, x, ours, theirs, autocast=False):
    """`ours(x)` and `theirs(x)` agree, and so do their gradients for `x` and for the model."""
    x, results = x.detach().requires_grad_(), []
    for forward in (ours, theirs):
        with torch.autocast("cpu", torch.bfloat16, autocast):
            out = forward(x)
        inputs = [x, *model.parameters()]
        results.append([out, *torch.autograd.grad(out.sin().sum(), inputs, materialize_grads=True)])
    assert results[1][1].any()
    for got, expected in zip(*results, strict=True):  # sums in another order round in another way
        scale = max(float(expected.detach().abs().max()), 1)
        torch.testing.assert_close(got, expected, rtol=0, atol=scale * (0.06 if autocast else 1e-4))
