"""Predicts held-out links with GraphSAGE: python examples/link_prediction.py [--data FILE.npz | OGB_FOLDER]"""

import argparse

import torch
import torch.nn.functional as F
from node_classification import GraphSAGE, read_graph
from tqdm import trange

import gnnpipe


def scores(model, mb):
    src, dst = model(mb.blocks, mb.x)[mb.pairs]
    return (src * dst).sum(1)


@torch.no_grad()
def evaluate(model, loader):
    """The mean reciprocal rank of a link among its negatives, and how often it beats one, which is the AUC."""
    model.eval()
    beaten_by = []
    for mb in loader:
        link, negatives = mb.grouped(scores(model, mb))
        beaten_by.append((negatives - link[:, None]).sign().add(1) / 2)  # a tie counts half
    beaten_by = torch.cat(beaten_by)
    return (1 / (1 + beaten_by.sum(1))).mean(), 1 - beaten_by.mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a Planetoid .npz file or an OGB node folder; by default, a generated graph")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    graph, train, valid, test = gnnpipe.split_edges(read_graph(args.data)[0])
    # A negative keeps its link's source, so let each end be the source.
    loader = gnnpipe.LinkLoader(graph, torch.cat([train, train.flip(0)], 1), [10, 10], x="x", shuffle=True)
    model = GraphSAGE(graph.ndata["x"].shape[1], 64, 64)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

    for _ in (progress := trange(args.epochs, desc="epochs")):
        for mb in loader:
            link, negatives = mb.grouped(scores(model, mb))
            loss = F.softplus(negatives - link[:, None]).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.3f}")

    options = {"x": "x", "negatives": 50, "fixed_negatives": True, "known": torch.cat([valid, test], 1)}
    for name, pairs in (("validation", valid), ("test", test)):
        mrr, auc = evaluate(model, gnnpipe.LinkLoader(graph, pairs, [-1, -1], **options))
        print(f"{name} MRR among 50 negatives {mrr:.4f}, AUC {auc:.4f}")


if __name__ == "__main__":
    main()
