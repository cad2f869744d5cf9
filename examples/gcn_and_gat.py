"""Classifies nodes with a GCN or a GAT on sampled blocks: python examples/gcn_and_gat.py gcn|gat [--data FILE.npz]"""

import argparse

import torch
import torch.nn.functional as F
from node_classification import accuracies, read_graph
from torch import nn
from tqdm import trange

import gnnpipe
from gnnpipe.transforms import add_self_loops, debias, gcn_norm, merge_parallel_edges


class GCNLayer(nn.Module):
    def __init__(self, inputs, outputs, activation):
        super().__init__()
        self.linear, self.activation = nn.Sequential(nn.Dropout(0.5), nn.Linear(inputs, outputs)), activation

    def forward(self, block, h):
        return self.activation(gnnpipe.aggregate(block, self.linear(h)))


class GATLayer(nn.Module):
    def __init__(self, inputs, heads, width, activation):
        super().__init__()
        self.linear, self.activation = nn.Sequential(nn.Dropout(0.6), nn.Linear(inputs, heads * width)), activation
        self.attention = nn.Parameter(torch.randn(2, 1, heads, width) / width**0.5)

    def forward(self, block, h):
        h = self.linear(h).unflatten(1, self.attention.shape[2:])
        (as_src, as_dst), (src, dst) = (h * self.attention).sum(3), block.edge_index
        shares = gnnpipe.edge_softmax(block, F.leaky_relu(as_src[src] + as_dst[dst], 0.2))
        return self.activation(gnnpipe.aggregate(block, h, weight=F.dropout(shares, 0.6, self.training)).flatten(1))


class Model(nn.Module):
    def __init__(self, kind, features, classes):
        super().__init__()
        if kind == "gcn":
            layers = GCNLayer(features, 64, F.relu), GCNLayer(64, classes, nn.Identity())
        else:
            layers = GATLayer(features, 8, 8, F.elu), GATLayer(64, 1, classes, nn.Identity())
        self.layers = nn.ModuleList(layers)

    def forward(self, blocks, h):
        for layer, block in zip(self.layers, blocks, strict=True):
            h = layer(block, h)
        return h


def fit(model, graph, seeds, epochs, sums):
    batch_size = min(1024, len(seeds) // 2 + 1)
    loader = gnnpipe.NodeLoader(graph, seeds, [5, 5], x="x", y="y", batch_size=batch_size, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=2 / len(seeds))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs)
    for _ in trange(epochs, desc="epochs"):
        for mb in loader:
            # In a sum, five neighbours must stand for all. Attention averages, and needs no scaling.
            blocks = [debias(block, graph) for block in mb.blocks] if sums else mb.blocks
            optimizer.zero_grad()
            F.cross_entropy(model(blocks, mb.x), mb.y).backward()
            optimizer.step()
        schedule.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["gcn", "gat"])
    parser.add_argument("--data", help="a Planetoid .npz file or an OGB node folder; by default, a generated graph")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    graph, (train, valid, test) = read_graph(args.data)
    graph = (gcn_norm if args.model == "gcn" else add_self_loops)(merge_parallel_edges(graph))
    model = Model(args.model, graph.ndata["x"].shape[1], int(graph.ndata["y"].max()) + 1)
    fit(model, graph, train, args.epochs, sums=args.model == "gcn")
    print("validation accuracy {:.4f}, test accuracy {:.4f}".format(*accuracies(model, graph, valid, test)))


if __name__ == "__main__":
    main()
