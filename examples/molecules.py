"""Classifies molecules with GINE, compiled once: python examples/molecules.py [--data ogbg_molbace]"""

import argparse
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import gnnpipe
from gnnpipe.datasets import read_ogb_graphs
from gnnpipe.transforms import add_reverse_edges

BATCH_SIZE = 32


class Categories(nn.Module):
    """Adds up an embedding for each column of an integer table."""

    def __init__(self, table, width):
        super().__init__()
        sizes = table.amax(0) + 1
        self.register_buffer("offsets", sizes.cumsum(0) - sizes)
        self.embedding = nn.EmbeddingBag(int(sizes.sum()), width, mode="mean")

    def forward(self, table):
        return self.embedding(table + self.offsets)


class GINELayer(nn.Module):
    def __init__(self, bonds, width):
        super().__init__()
        self.bonds = Categories(bonds, width)
        # Batch normalisation would count the padding.
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, graphs, h):
        messages = F.relu(h[graphs.edge_index[0]] + self.bonds(graphs.edata["x"]))
        return h + self.mlp(h + gnnpipe.aggregate_edges(graphs, messages))


class GINE(nn.Module):
    def __init__(self, graphs, width=64, layers=3):
        super().__init__()
        self.atoms = Categories(graphs.ndata["x"], width)
        self.layers = nn.ModuleList(GINELayer(graphs.edata["x"], width) for _ in range(layers))
        self.head = nn.Linear(width, 1)

    def forward(self, graphs):
        h = self.atoms(graphs.ndata["x"])
        for layer in self.layers:
            h = layer(graphs, h)
        return self.head(graphs.pool(h, "mean")).squeeze(1)


def generated_molecules(count=400):
    """Chains. In class 1 the double bonds follow atoms of one kind, and in class 0 those of the other."""
    graphs = []
    for label in torch.randint(2, (count,)).tolist():
        atoms = torch.randint(2, (int(torch.randint(8, 20, ())), 1))
        bonds, chain = (atoms[:-1] == label).long(), torch.arange(len(atoms))
        data = {"ndata": {"x": atoms}, "edata": {"x": bonds}, "gdata": {"y": label}}
        graphs.append(gnnpipe.Graph.from_edges(chain[:-1], chain[1:], **data))
    splits = dict(zip(("train", "test"), torch.arange(count).split(count * 3 // 4), strict=True))
    return add_reverse_edges(gnnpipe.batch(graphs)), splits


def roc_auc(scores, labels):
    return (scores[labels == 1, None] - scores[labels == 0]).sign().add(1).mean().item() / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="an OGB molecule folder with one binary label; by default, generated chains")
    parser.add_argument("--backend", default="inductor", help="of torch.compile; aot_eager needs no C++ compiler")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    packed, splits = read_ogb_graphs(args.data, add_reverse=True) if args.data else generated_molecules()
    train, test = packed[splits["train"]], packed[splits["test"]]
    share = 1.1 * BATCH_SIZE / len(packed)  # a tenth more than the average batch
    nodes, edges = int(share * packed.num_nodes), int(share * packed.num_edges)
    pad = partial(gnnpipe.pad, num_nodes=nodes + 1, num_edges=edges, num_graphs=BATCH_SIZE + 1)
    loader = gnnpipe.GraphLoader(
        train, batch_size=BATCH_SIZE, max_nodes=nodes, max_edges=edges, shuffle=True, transform=pad
    )

    model = GINE(packed)
    compiled = torch.compile(model, fullgraph=True, backend=args.backend)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    for _ in (progress := trange(args.epochs, desc="epochs")):
        for graphs in loader:
            is_real = graphs.gdata["is_real"]
            loss = F.binary_cross_entropy_with_logits(compiled(graphs)[is_real], graphs.gdata["y"][is_real].float())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}")

    with torch.no_grad():
        scores = torch.cat([model(graphs) for graphs in gnnpipe.GraphLoader(test)])
    print(f"test ROC AUC {roc_auc(scores, test.gdata['y']):.4f}")


if __name__ == "__main__":
    main()
