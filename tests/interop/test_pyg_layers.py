"""PyG's stock layers train on our graphs, batches and blocks as they do on PyG's own objects."""

import pytest
import torch
from torch.nn import Linear, ModuleList

import gnnpipe
from gnnpipe.interop import from_pyg, to_pyg
from tests.interop.inputs import NUM_NODES, RELATIONS, assert_same_training, peer, typed_edges

pyg = peer("torch_geometric")
nn = pyg.nn

# Each layer, and the edge data that it takes.
LAYERS = {
    "SAGE": (lambda: nn.SAGEConv(4, 4), None),
    "SAGE max": (lambda: nn.SAGEConv(4, 4, "max"), None),
    "weighted": (lambda: nn.GraphConv(4, 4), "edge_weight"),
    "GAT": (lambda: nn.GATConv(4, 2, 2, add_self_loops=False), None),
    "GATv2": (lambda: nn.GATv2Conv(4, 2, 2, add_self_loops=False, edge_dim=4), "edge_attr"),
    "transformer": (lambda: nn.TransformerConv(4, 2, 2, edge_dim=4), "edge_attr"),
    "GIN": (lambda: nn.GINConv(Linear(4, 4), train_eps=True), None),
    "GINE": (lambda: nn.GINEConv(Linear(4, 4)), "edge_attr"),
    "relational": (lambda: nn.RGCNConv(4, 4, 3), "edge_type"),
}
SQUARE_LAYERS = {"GCN": (lambda: nn.GCNConv(4, 4), "edge_weight"), "GAT with loops": (lambda: nn.GATConv(4, 4), None)}


def edge_data(count):
    return {
        "edge_attr": torch.randn(count, 4),
        "edge_type": torch.randint(3, (count,)),
        "edge_weight": torch.rand(count),
    }


def plain():
    """It has parallel edges, loops and a node without edges."""
    return pyg.data.Data(edge_index=torch.randint(29, (2, 120)), num_nodes=30, **edge_data(120))


def typed():
    data = pyg.data.HeteroData({kind: {"num_nodes": count} for kind, count in NUM_NODES.items()})
    for relation, edge_index in typed_edges().items():
        data[relation].update({"edge_index": edge_index, **edge_data(25)})
    return data


def ours(data):
    return from_pyg(data, edata=["edge_attr", "edge_type"], weight="edge_weight")


def two_layers(kind, make, seeds):
    """What each of two layers is given: by us, and by PyG."""
    theirs = make()
    if kind == "blocks":
        return to_pyg(gnnpipe.sample_blocks(ours(theirs), seeds, [-1, -1])), [theirs] * 2
    if kind == "graph":
        return [to_pyg(ours(theirs))] * 2, [theirs] * 2
    members = [theirs, make()]
    return [to_pyg(gnnpipe.batch(map(ours, members)))] * 2, [pyg.data.Batch.from_data_list(members)] * 2


def inputs(store, x):
    return x[store["n_id"]] if "n_id" in store else x[: store.num_nodes]


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, kind) for kind in ("graph", "batch") for name in LAYERS | SQUARE_LAYERS]
    + [(name, "blocks") for name in LAYERS],
)
def test_layers_train_alike(name, kind, autocast):
    make, key = (LAYERS | SQUARE_LAYERS)[name]
    model, seeds = ModuleList(make() for _ in range(2)), torch.tensor([7, 29, 3])

    def on(graphs):
        def forward(x):
            h = inputs(graphs[0], x)
            for layer, data in zip(model, graphs, strict=True):
                h = (h, h[: data.batch_size]) if "n_id" in data else h
                h = layer(h, data.edge_index, *([data[key]] if key else [])).tanh()
            return h[seeds] if kind == "blocks" and "n_id" not in data else h

        return forward

    assert_same_training(model, torch.randn(60, 4), *map(on, two_layers(kind, plain, seeds)), autocast)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", ["graph", "batch", "blocks"])
@pytest.mark.parametrize("name", ["SAGE", "GAT", "GINE", "HGT"])
@pytest.mark.filterwarnings("ignore:There exist node types")
def test_layers_per_relation_train_alike(name, kind, autocast):
    if name == "HGT" and autocast and pyg.typing.WITH_PYG_LIB:
        pytest.skip("pyg-lib's grouped product takes one dtype, on PyG's own data too")

    def make():
        if name == "HGT":
            return nn.HGTConv(4, 4, (["user", "item"], RELATIONS))
        return nn.HeteroConv({relation: LAYERS[name][0]() for relation in RELATIONS})

    model, seeds = ModuleList(make() for _ in range(2)), {"user": [3, 1], "item": [2]}

    def on(graphs):
        def forward(x):
            h = {key: inputs(graphs[0][key], x) for key in seeds}
            for layer, data in zip(model, graphs, strict=True):
                h = layer(h, data.edge_index_dict, *([data.edge_attr_dict] if name == "GINE" else []))
                h = {key: rows[: data[key].get("batch_size")].tanh() for key, rows in h.items()}
            is_whole = kind == "blocks" and "n_id" not in data["user"]
            return torch.cat([h[key][ids] if is_whole else h[key] for key, ids in seeds.items()])

        return forward

    assert_same_training(model, torch.randn(26, 4), *map(on, two_layers(kind, typed, seeds)), autocast)


@pytest.mark.parametrize("autocast", [False, True])
def test_a_gcn_on_normalised_blocks_trains_as_on_the_whole_graph(autocast):
    data, seeds, model = plain(), torch.tensor([7, 29, 3]), ModuleList(nn.GCNConv(4, 4) for _ in range(2))
    graph = gnnpipe.transforms.gcn_norm(ours(data))
    blocks = [gnnpipe.transforms.debias(block, graph) for block in gnnpipe.sample_blocks(graph, seeds, [-1, -1])]

    def on(graphs, normalize):
        def forward(x):
            h = inputs(graphs[0], x)
            for layer, each in zip(model, graphs, strict=True):
                layer.normalize = normalize
                h = layer(h, each.edge_index, each.edge_weight)[: each.get("batch_size")].tanh()
            return h[seeds] if normalize else h

        return forward

    assert_same_training(model, torch.randn(30, 4), on(to_pyg(blocks), False), on([data] * 2, True), autocast)


@pytest.mark.parametrize("name", ["SAGE", "GIN"])
def test_layers_train_alike_on_adj(name):
    data, seeds = plain(), torch.tensor([7, 29, 3])
    model = ModuleList(LAYERS[name][0]() for _ in range(2))
    blocks = gnnpipe.sample_blocks(from_pyg(data, ndata=[]), seeds, [-1, -1])

    def on_blocks(x):
        h = x[blocks[0].src_nodes]
        for layer, block in zip(model, blocks, strict=True):
            h = layer((h, h[: block.num_dst]), block.adj)
        return h

    def on_data(x):
        return model[1](model[0](x, data.edge_index), data.edge_index)[seeds]

    assert_same_training(model, torch.randn(30, 4), on_blocks, on_data)
