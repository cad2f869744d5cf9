"""Tells a film's genre from its people and keywords, then serves the saved model without gnnpipe.

python examples/heterogeneous.py [--data movie_metadata.csv.gz]
"""

import argparse
import csv
import gzip
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

import gnnpipe
from gnnpipe.scripting import HeteroLayer
from gnnpipe.transforms import relabel

GENRES = ["Action", "Comedy", "Drama"]
TYPES = ["director", "actor", "keyword"]

# All that a server needs. The first line makes any import of gnnpipe fail.
SERVER = """
import sys; sys.modules["gnnpipe"] = None
import torch

path, *films = sys.argv[1:]
model = torch.export.load(path).module() if path.endswith(".pt2") else torch.jit.load(path)
with torch.no_grad():
    print(*model(torch.tensor([int(film) for film in films])).argmax(1).tolist())
"""


def read_films(path):
    """The "IMDB 5000" table, as (genre, names by type). A film's genre is the first of GENRES that it has."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8") as file:
        # Some films are listed twice, and one copy would give away the other's genre.
        rows = {row["movie_imdb_link"]: row for row in csv.DictReader(file)}.values()
    films = []
    for row in rows:
        listed = [number for number, genre in enumerate(GENRES) if genre in row["genres"].split("|")]
        names = [row["director_name"]], [row[f"actor_{i}_name"] for i in (1, 2, 3)], row["plot_keywords"].split("|")
        if listed:
            films.append((listed[0], dict(zip(TYPES, names, strict=True))))
    return films


def generated_films(count=900):
    """Every name has a genre, and half of a film's names are from its own."""

    def names(genre, size):
        return [f"{random.choice([genre, random.randrange(3)])}-{random.randrange(50 * size)}" for _ in range(size)]

    genres = [random.randrange(3) for _ in range(count)]
    return [
        (genre, {kind: names(genre, size) for kind, size in zip(TYPES, (1, 3, 5), strict=True)}) for genre in genres
    ]


def make_graph(films):
    edges = {}
    for kind in TYPES:
        pairs = [(i, name) for i, (_, names) in enumerate(films) for name in names[kind] if name]
        film, (other, _) = [i for i, _ in pairs], relabel([name for _, name in pairs])
        edges["film", f"has_{kind}", kind] = film, other
        edges[kind, f"{kind}_of", "film"] = other, film
    return gnnpipe.HeteroGraph.from_edges(edges, {"film": len(films)})


class Model(nn.Module):
    """Known genres flow from films to their people and keywords, and on to the films in question."""

    def __init__(self, hidden=16):
        super().__init__()
        self.readers = nn.ModuleDict({kind: nn.Sequential(nn.Linear(len(GENRES), hidden), nn.ReLU()) for kind in TYPES})
        self.head = nn.Linear(len(TYPES) * hidden, len(GENRES))

    def forward(self, blocks: list[HeteroLayer], x: Tensor) -> Tensor:
        first, last = blocks
        # The seeds come first, and must not see their own genres.
        known = x.index_fill(0, torch.arange(last.num_dst["film"]), 0)
        states = []
        for kind, reader in self.readers.items():
            counts = gnnpipe.aggregate(first[f"has_{kind}"], known, "sum")
            states.append(gnnpipe.aggregate(last[f"{kind}_of"], reader(counts.log1p()), "mean"))
        return self.head(torch.cat(states, 1))


class Service(nn.Module):
    """Film ids in, genre scores out. It holds the graph, the known genres and the weights."""

    def __init__(self, graph, known, model):
        super().__init__()
        self.sampler, self.model = gnnpipe.NeighborSampler(graph, [-1, -1]), model
        self.register_buffer("known", known)

    def forward(self, films: Tensor) -> Tensor:
        blocks = self.sampler({"film": films})
        return self.model(blocks, self.known[blocks[0].src_nodes["film"]])


def save(service, folder):
    if torch.__version__ < "2.7":
        torch.jit.save(torch.jit.script(service), folder / "films.pt")
        return folder / "films.pt"
    any_number = {"films": {0: torch.export.Dim("films")}}
    program = torch.export.export(service, (torch.arange(8),), dynamic_shapes=any_number, strict=False)
    program.graph.eliminate_dead_code()
    torch.export.save(program, folder / "films.pt2")
    return folder / "films.pt2"


def serve(path, films):
    command = [sys.executable, "-c", SERVER, str(path), *map(str, films.tolist())]
    answer = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return torch.tensor([int(label) for label in answer.split()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the IMDB 5000 table; by default, generated films")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    random.seed(args.seed)

    films = read_films(args.data) if args.data else generated_films()
    graph, genre = make_graph(films), torch.tensor([genre for genre, _ in films])
    test, train = torch.randperm(len(films)).tensor_split([len(films) // 4])
    known = F.one_hot(genre, len(GENRES)).float().index_fill_(0, test, 0)

    data = {"x": {"film": known}, "y": {"film": genre}}
    model, batches = Model(), gnnpipe.NodeLoader(graph, {"film": train}, [30, 5], **data, batch_size=128, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in (progress := trange(args.epochs, desc="epochs")):
        for mb in batches:
            loss = F.cross_entropy(model(mb.blocks, mb.x["film"]), mb.y["film"])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.3f}")

    with tempfile.TemporaryDirectory() as folder:
        correct = serve(save(Service(graph, known, model.eval()), Path(folder)), test) == genre[test]
    # The baseline: the genre that the director has made most of, or else the commonest of all.
    votes = graph["director_of"].adj @ (graph["has_director"].adj @ known) + known.mean(0)
    print(f"accuracy of the director's usual genre {(votes.argmax(1) == genre)[test].float().mean():.4f}")
    print(f"test accuracy, served without gnnpipe, {correct.float().mean():.4f}")


if __name__ == "__main__":
    main()
