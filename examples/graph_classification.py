"""Classifies graphs with GIN: python examples/graph_classification.py [--data TU_FOLDER]"""

import argparse

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import gnnpipe
from gnnpipe.datasets import read_tu
from gnnpipe.transforms import add_reverse_edges


class GIN(nn.Module):
    def __init__(self, features, hidden, classes, layers=3):
        super().__init__()
        widths = [features] + [hidden] * layers
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, hidden), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
            )
            for width in widths[:-1]
        )
        self.head = nn.Sequential(nn.BatchNorm1d(sum(widths)), nn.Dropout(0.5), nn.Linear(sum(widths), classes))

    def forward(self, graphs):
        states = [graphs.ndata["x"]]
        for layer in self.layers:
            states.append(layer(states[-1] + graphs @ states[-1]))
        return self.head(graphs.pool(torch.cat(states, 1), "sum"))


def generated_graphs(count=600):
    """Random trees. A new node joins any earlier node in class 0, and one of the last three in class 1."""
    graphs = []
    for label in torch.randint(2, (count,)).tolist():
        child = torch.arange(1, int(torch.randint(15, 40, ())))
        reach = child.clamp(max=3) if label else child
        parent = child - 1 - (torch.rand(len(child)) * reach).long()
        graphs.append(gnnpipe.Graph.from_edges(child, parent, gdata={"y": label}))
    return add_reverse_edges(gnnpipe.batch(graphs))


def node_features(graphs):
    """One-hot node labels, or one-hot degrees where nodes have no labels."""
    degree = graphs.edge_index[1].bincount(minlength=graphs.num_nodes)
    kind = graphs.ndata.get("label", degree).view(graphs.num_nodes, -1)
    return torch.cat([F.one_hot(column.unique(return_inverse=True)[1]) for column in kind.T], 1).float()


def split(labels):
    """Of each class, three graphs in four for training and the rest for the test."""
    shuffled = torch.randperm(len(labels))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    held_out = torch.arange(len(labels)) % 4 == 0
    return by_class[~held_out], by_class[held_out]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder in the TU layout; by default, generated trees")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    packed = read_tu(args.data) if args.data else generated_graphs()
    packed.ndata["x"] = node_features(packed)
    train, test = (packed[ids] for ids in split(packed.gdata["y"]))
    # Batch normalisation cannot train on a last batch of one graph.
    loader = gnnpipe.GraphLoader(train, batch_size=min(64, len(train)), shuffle=True, drop_last=True)
    model = GIN(packed.ndata["x"].shape[1], 32, int(packed.gdata["y"].max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    for _ in (progress := trange(args.epochs, desc="epochs")):
        for graphs in loader:
            loss = F.cross_entropy(model(graphs), graphs.gdata["y"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}")

    model.eval()
    with torch.no_grad():
        correct = torch.cat([model(graphs).argmax(1) == graphs.gdata["y"] for graphs in gnnpipe.GraphLoader(test)])
    print(f"test accuracy {correct.float().mean():.4f}")


if __name__ == "__main__":
    main()
