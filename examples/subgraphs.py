"""Trains GraphSAGE on subgraphs: python examples/subgraphs.py --sampler walks [--data FILE.npz | OGB_FOLDER]"""

import argparse

import torch
import torch.nn.functional as F
from node_classification import GraphSAGE, read_graph
from tqdm import trange

import gnnpipe
from gnnpipe import SubgraphLoader


class SubgraphSAGE(GraphSAGE):
    """The same layers on a graph, whose edges carry the weights of a mean."""

    def forward(self, graph, weight):
        h = graph.ndata["x"]
        for layer in self.layers:
            h = layer.activation(layer.own(h) + gnnpipe.aggregate(graph, layer.neighbors(h), weight=weight))
        return h


def mean_weights(graph):
    dst = graph.edge_index[1]
    return 1 / dst.bincount(minlength=graph.num_nodes)[dst]


def make_loader(graph, sampler):
    """A step takes or draws half as many nodes as there are; four times that if they come singly, with few edges."""
    if sampler == "clusters":
        return SubgraphLoader(graph, parts=32, batch_size=16, shuffle=True)
    per_node = {"nodes": 2, "edges": 1 / 4, "walks": 1 / 6}[sampler]
    return SubgraphLoader(graph, draw=sampler, batch_size=int(per_node * graph.num_nodes) + 1, num_steps=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a Planetoid .npz file or an OGB node folder; by default, a generated graph")
    parser.add_argument("--sampler", choices=["clusters", "nodes", "edges", "walks"], default="walks")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    graph, (train, valid, test) = read_graph(args.data)
    graph.ndata["train"] = torch.zeros(graph.num_nodes, dtype=torch.bool).index_fill(0, train, True)
    graph.edata["mean"] = mean_weights(graph)
    loader = make_loader(graph, args.sampler)
    model = SubgraphSAGE(graph.ndata["x"].shape[1], 128, int(graph.ndata["y"].max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=1 / len(train))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    for _ in (progress := trange(args.epochs, desc="epochs")):
        for sub in loader:
            if args.sampler == "clusters":  # the mean of the neighbours that are there, and of all nodes' losses
                weight, share = mean_weights(sub), 1 / sub.num_nodes
            else:  # estimates of the same on the whole graph
                weight, share = sub.edata["mean"] * sub.edata["edge_norm"], sub.ndata["node_norm"]
            losses = F.cross_entropy(model(sub, weight), sub.ndata["y"], reduction="none") * share
            loss = losses[sub.ndata["train"]].sum() * graph.num_nodes / len(train)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}")

    with torch.no_grad():
        correct = (model.eval()(graph, graph.edata["mean"]).argmax(1) == graph.ndata["y"]).float()
    print(f"validation accuracy {correct[valid].mean():.4f}, test accuracy {correct[test].mean():.4f}")


if __name__ == "__main__":
    main()
