"""Completes a knowledge graph, by filtered MRR: python examples/knowledge_graph.py [--data FB15k-237_FOLDER]"""

import argparse
import gzip
import random
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import tqdm

import gnnpipe
from gnnpipe.loading import rank_links
from gnnpipe.transforms import add_reverse_edges, relabel


def read_triples(folder):
    """Rows of head, relation and tail: those for training, then for validation, then for the test."""
    files = (Path(folder) / f"{name}.txt.gz" for name in ("train", "valid", "test"))
    return [[line.split() for line in gzip.decompress(file.read_bytes()).decode().splitlines()] for file in files]


def generated_triples(count=6000):
    """Entities are in 20 groups, and each relation leads a fixed number of groups onwards."""
    heads = [(random.randrange(400), random.randrange(1, 7)) for _ in range(count)]
    rows = [(str(head), f"r{step}", str((head + step) % 20 + 20 * random.randrange(20))) for head, step in heads]
    rows = list(dict.fromkeys(rows))
    return rows[600:], rows[:300], rows[300:600]


def make_graph(triples, ids=None):
    """With reverse relations, so that asking for a head is asking for a tail. It keeps the numbers of `ids`."""
    columns = {}
    for head, name, tail in triples:
        heads, tails = columns.setdefault(("entity", name, "entity"), ([], []))
        heads.append(head)
        tails.append(tail)
    edges, ids = relabel(columns, ids=ids)
    return add_reverse_edges(gnnpipe.HeteroGraph.from_edges(edges, ndata={"entity": {"id": ids["entity"]}}))


def pairs_of(graph):
    return {relation: edges.edge_index for relation, edges in graph.relations.items()}


class Model(nn.Module):
    """DistMult with an offset per relation: a head is scaled and shifted, and then matched with the tails."""

    def __init__(self, num_entities, num_relations, width=64):
        super().__init__()
        self.entities = nn.Embedding(num_entities, width)
        self.scale, self.shift = nn.Embedding(num_relations, width), nn.Embedding(num_relations, width)
        nn.init.normal_(self.entities.weight, std=0.1)
        nn.init.zeros_(self.shift.weight)

    def forward(self, heads, relations):
        return F.dropout(heads, 0.2, self.training) * self.scale(relations) + self.shift(relations)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", help="a folder with train.txt.gz, valid.txt.gz and test.txt.gz; by default, generated"
    )
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    random.seed(args.seed)

    train, valid, test = read_triples(args.data) if args.data else generated_triples()
    everything = make_graph(train + valid + test)
    graph, held_out = (make_graph(part, {"entity": everything.ndata["entity"]["id"]}) for part in (train, test))
    count, places = graph.num_nodes["entity"], {relation: i for i, relation in enumerate(graph.relations)}
    model = Model(count, len(places))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    # This model reads no neighbours, so it takes none, and nothing needs hiding from it.
    options = {"x": {"entity": model.entities}, "exclude": False, "shuffle": True}
    loader = gnnpipe.LinkLoader(graph, pairs_of(graph), [0], batch_size=1024 if args.data else 256, **options)
    for epoch in range(args.epochs):
        for mb in tqdm(loader, desc=f"epoch {epoch}"):
            heads, tails = F.embedding(mb.flat.pairs, mb.x["entity"])
            queries = model(mb.grouped(heads)[0], mb.grouped(mb.flat.relation)[0])
            true, negatives = mb.grouped(tails)
            # Each target is set against the negatives of all.
            scores = torch.cat([(queries * true).sum(1, keepdim=True), queries @ negatives[:, 0].T], 1)
            loss = -scores.log_softmax(1)[:, 0].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2

    def by_frequency(heads, relation):
        return graph[relation].edge_index[1].bincount(minlength=count).float().expand(len(heads), -1)

    def by_model(heads, relation):
        return model(model.entities(heads), torch.tensor(places[relation])) @ model.entities.weight.T

    model.eval()
    for name, score in (("the relation's most frequent tails", by_frequency), ("the model", by_model)):
        ranks = torch.cat([*rank_links(everything, pairs_of(held_out), score).values()])
        print(f"{name}: hits at 10 {(ranks <= 10).double().mean():.4f}, filtered MRR {(1 / ranks).mean():.4f}")


if __name__ == "__main__":
    main()
