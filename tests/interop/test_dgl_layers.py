"""DGL's stock layers train on what we convert as they do on DGL's own graphs, batches and blocks."""

import pytest
import torch
from torch.nn import Linear, ModuleList

import gnnpipe
from gnnpipe.interop import to_dgl
from tests.interop.inputs import NUM_NODES, RELATIONS, assert_same_training, peer, typed_edges

dgl, nn = peer("dgl"), peer("dgl.nn")

LOOSE = {"allow_zero_in_degree": True}
# Each layer, and the edge data that it takes.
LAYERS = {
    "SAGE mean": (lambda: nn.SAGEConv(4, 4, "mean"), None),
    "SAGE pool": (lambda: nn.SAGEConv(4, 4, "pool"), None),
    "SAGE weighted": (lambda: nn.SAGEConv(4, 4, "mean"), "weight"),
    "GCN": (lambda: nn.GraphConv(4, 4, **LOOSE), None),
    "GAT": (lambda: nn.GATConv(4, 2, 2, **LOOSE), None),
    "GATv2": (lambda: nn.GATv2Conv(4, 2, 2, **LOOSE), None),
    "dot GAT": (lambda: nn.DotGatConv(4, 2, 2, **LOOSE), None),
    "GIN": (lambda: nn.GINConv(Linear(4, 4), "max", learn_eps=True), None),
    "GINE": (lambda: nn.GINEConv(Linear(4, 4)), "feat"),
    "edge": (lambda: nn.EdgeConv(4, 4, **LOOSE), None),
    "relational": (lambda: nn.RelGraphConv(4, 4, 3), "kind"),
}


def edge_data(count):
    return {"feat": torch.randn(count, 4), "kind": torch.randint(3, (count,))}


def plain_pair(count=30):
    """One graph in both libraries, with parallel edges and a node that has none."""
    src, dst = torch.randint(count - 1, (2, 4 * count))
    weight, edata = torch.rand(len(src)), edge_data(len(src))
    theirs = dgl.graph((src, dst), num_nodes=count)
    theirs.edata.update(edata | {"weight": weight})
    return gnnpipe.Graph.from_edges(src, dst, count, weight, edata=edata), theirs


def typed_pair():
    edges = typed_edges()
    edata = {relation: edge_data(25) | {"weight": torch.rand(25)} for relation in edges}
    theirs = dgl.heterograph({relation: tuple(pairs) for relation, pairs in edges.items()}, NUM_NODES)
    for relation, data in edata.items():
        theirs.edges[relation].data.update(data)
    return gnnpipe.HeteroGraph.from_edges(edges, NUM_NODES, edata=edata), theirs


def two_layers(kind, make_pair, seeds):
    """What each of two layers is given: by us, and by DGL."""
    ours, theirs = make_pair()
    if kind == "blocks":
        sampler = dgl.dataloading.NeighborSampler([-1, -1], fused=False)
        return to_dgl(gnnpipe.sample_blocks(ours, seeds, [-1, -1])), sampler.sample_blocks(theirs, seeds)[2]
    if kind == "batch":
        other = make_pair()
        ours, theirs = gnnpipe.batch([ours, other[0]]), dgl.batch([theirs, other[1]])
    return [to_dgl(ours)] * 2, [theirs] * 2


def rows(graph, kind, x):
    return x[graph.srcnodes[kind].data[dgl.NID] if graph.is_block else graph.nodes(kind)]


class WithEdgeData(torch.nn.Module):
    """DGL's kernels take one dtype, so under autocast a model casts its input and its attention vectors itself."""

    def __init__(self, name, autocast):
        super().__init__()
        self.layer, self.key = LAYERS[name][0](), LAYERS[name][1]
        self.dtype = torch.bfloat16 if autocast else torch.float32
        if name.startswith("GAT"):
            self.layer.to(self.dtype)

    def forward(self, graph, h):
        if isinstance(h, tuple) and self.key == "kind":  # it takes no pair
            h = h[0]
        edata = [] if self.key is None else [graph.edata[self.key]]
        h = tuple(part.to(self.dtype) for part in h) if isinstance(h, tuple) else h.to(self.dtype)
        edata = [data.to(self.dtype) if data.is_floating_point() else data for data in edata]
        return self.layer(graph, h, *edata).flatten(1).tanh()


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", ["graph", "batch", "blocks"])
@pytest.mark.parametrize("name", LAYERS)
def test_layers_train_alike(name, kind, autocast):
    model = ModuleList(WithEdgeData(name, autocast) for _ in range(2))

    def on(graphs):
        return lambda x: model[1](graphs[1], model[0](graphs[0], rows(graphs[0], "_N", x)))

    sides = two_layers(kind, plain_pair, torch.tensor([7, 29, 3]))
    assert_same_training(model, torch.randn(60, 4), *map(on, sides), autocast)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", ["graph", "batch", "blocks"])
@pytest.mark.parametrize("name", ["SAGE weighted", "GCN", "GAT", "GIN", "GINE"])
def test_layers_per_relation_train_alike(name, kind, autocast):
    model = ModuleList(
        nn.HeteroGraphConv({key[1]: WithEdgeData(name, autocast) for key in RELATIONS}) for _ in range(2)
    )

    def on(graphs):
        def forward(x):
            h = {kind: rows(graphs[0], kind, x) for kind in NUM_NODES}
            h = model[1](graphs[1], model[0](graphs[0], h))
            return torch.cat([h["user"], h["item"]])

        return forward

    sides = two_layers(kind, typed_pair, {"user": torch.tensor([3, 1]), "item": torch.tensor([2])})
    assert_same_training(model, torch.randn(26, 4), *map(on, sides), autocast)
