"""Classifies nodes with GraphSAGE: python examples/node_classification.py [--data FILE.npz | OGB_FOLDER]"""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import gnnpipe
from gnnpipe.datasets import read_ogb_nodes
from gnnpipe.transforms import add_reverse_edges


class SAGELayer(nn.Module):
    def __init__(self, inputs, outputs, activation):
        super().__init__()
        self.own, self.neighbors = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, bias=False)
        self.activation = activation

    def forward(self, block, h):
        return self.activation(self.own(h[: block.num_dst]) + self.neighbors(gnnpipe.aggregate(block, h, "mean")))


class GraphSAGE(nn.Module):
    def __init__(self, features, hidden, outputs):
        super().__init__()
        first = SAGELayer(features, hidden, nn.Sequential(nn.ReLU(), nn.Dropout(0.5)))
        self.layers = nn.ModuleList([first, SAGELayer(hidden, outputs, nn.Identity())])

    def forward(self, blocks, h):
        for layer, block in zip(self.layers, blocks, strict=True):
            h = layer(block, h)
        return h


def generated_graph(nodes=5000, classes=8):
    """Most edges stay within a class, and a node's own features say little about it."""
    src = torch.arange(nodes).repeat(5)
    in_class = (src + classes * torch.randint(nodes // classes, src.shape)) % nodes
    dst = in_class.where(torch.rand(len(src)) < 0.7, torch.randint(nodes, src.shape))
    y = torch.arange(nodes) % classes
    graph = gnnpipe.Graph.from_edges(src, dst, ndata={"x": F.one_hot(y, 32) + torch.randn(nodes, 32), "y": y})
    return add_reverse_edges(graph), torch.randperm(nodes).tensor_split([nodes // 2, nodes * 3 // 4])


def read_graph(path):
    """The graph, and its training, validation and test nodes."""
    if path is None:
        return generated_graph()
    if path.endswith(".npz"):
        with np.load(path) as file:
            ndata = {"x": file["x"], "y": file["y"]}
            graph = gnnpipe.Graph.from_edges(*file["edge_index"], ndata=ndata)
            splits = [torch.tensor(file[f"{name}_idx"]) for name in ("train", "val", "test")]
    else:
        graph, parts = read_ogb_nodes(path, add_reverse=True)
        splits = [parts[name] for name in ("train", "valid", "test")]
    graph.ndata.update(x=graph.ndata["x"].float(), y=graph.ndata["y"].long())
    return graph, splits


def accuracies(model, graph, *splits):
    """With all of each node's neighbours."""
    correct = gnnpipe.infer_layerwise(graph, model.eval().layers, "x").argmax(1) == graph.ndata["y"]
    return [correct[nodes].float().mean().item() for nodes in splits]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a Planetoid .npz file or an OGB node folder; by default, a generated graph")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    graph, (train, valid, test) = read_graph(args.data)
    batch_size = min(1024, len(train) // 4 + 1)
    loader = gnnpipe.NodeLoader(graph, train, [10, 10], x="x", y="y", batch_size=batch_size, shuffle=True)
    model = GraphSAGE(graph.ndata["x"].shape[1], 128, int(graph.ndata["y"].max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=1 / len(train))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    for _ in (progress := trange(args.epochs, desc="epochs")):
        for mb in loader:
            loss = F.cross_entropy(model(mb.blocks, mb.x), mb.y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}")

    print("validation accuracy {:.4f}, test accuracy {:.4f}".format(*accuracies(model, graph, valid, test)))


if __name__ == "__main__":
    main()
