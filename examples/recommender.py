"""Recommends actors, also for a film that came later: python examples/recommender.py [--data movie_metadata.csv.gz]"""

import argparse
import csv
import gzip
import random
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import gnnpipe
from gnnpipe.loading import rank_links
from gnnpipe.transforms import add_reverse_edges, relabel

TYPES = ["actor", "director", "genre", "keyword", "year", "country"]
STARS = ("film", "has_actor", "actor")
NEW_FILM = {"director": ["Christopher Nolan"], "genre": ["Action", "Thriller"], "keyword": ["heist", "space elevator"]}


def read_films(path):
    """The "IMDB 5000" table, as each film's names by type. A film that is listed twice is kept once."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8") as file:
        return {
            row["movie_imdb_link"]: {
                "actor": [row[f"actor_{i}_name"] for i in (1, 2, 3)],
                "director": [row["director_name"]],
                "genre": row["genres"].split("|"),
                "keyword": row["plot_keywords"].split("|"),
                "year": [row["title_year"][:3]],
                "country": [row["country"]],
            }
            for row in csv.DictReader(file)
        }


def generated_films(count=800):
    """Each director casts from a troupe of eight."""
    directors = ["Christopher Nolan", *(f"director {number}" for number in range(39))]

    def film(director):
        others = {kind: [f"{kind} {random.randrange(9)}"] for kind in TYPES[2:]}
        return {
            "actor": [f"{director}'s actor {i}" for i in random.sample(range(8), 3)],
            "director": [director],
            **others,
        }

    return {f"film {number}": film(random.choice(directors)) for number in range(count)}


def edges_of(films):
    """By relation, films and the names that they have."""
    rows = {kind: [(film, name) for film, own in films.items() for name in own.get(kind, ()) if name] for kind in TYPES}
    return {("film", f"has_{kind}", kind): tuple(zip(*own, strict=True)) for kind, own in rows.items() if own}


class Model(nn.Module):
    """A film is the sum of its people and themes, so a new one needs no training. It is matched with the actors."""

    def __init__(self, num_nodes, width=64):
        super().__init__()
        # The last row of a table stays zero, and stands for every name that came after training.
        self.tables = nn.ModuleDict({kind: nn.Embedding(num_nodes[kind] + 1, width, padding_idx=-1) for kind in TYPES})
        self.actors, self.fame = nn.Embedding(num_nodes["actor"], width), nn.Embedding(num_nodes["actor"], 1)
        with torch.no_grad():
            for table in self.parameters():
                table.mul_(0.01)

    def films(self, block):
        total = 0
        for kind, table in self.tables.items():
            rows = table(block.src_nodes[kind].clamp_max(table.padding_idx))
            total = total + gnnpipe.aggregate(block[f"rev_has_{kind}"], F.dropout(rows, 0.5, self.training), "mean")
        return total

    def scores(self, films, actors=slice(None)):
        return films @ self.actors.weight[actors].T + self.fame.weight[actors].T

    def ask(self, graph, films):
        """[len(films), num_actors]"""
        return self.scores(self.films(*gnnpipe.sample_blocks(graph, {"film": films}, [-1])))


def train(graph, pairs, epochs):
    model = Model(graph.num_nodes)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.5)
    loader = gnnpipe.LinkLoader(graph, {STARS: pairs}, [-1], negatives=4, shuffle=True, batch_size=256)
    for _ in trange(epochs, desc="epochs"):
        for mb in loader:
            film, actor = mb.grouped(mb.pairs[STARS].T, STARS)[0].T
            # Each film tells its actor from all others in the batch, the drawn ones among them.
            loss = F.cross_entropy(model.scores(model.films(*mb.blocks)[film], mb.seeds["actor"]), actor)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return model.eval()


def recommend(folder, title, film):
    """All that it knows comes from the folder."""
    graph = gnnpipe.load(folder / "graph")
    model = Model(graph.num_nodes).eval()
    model.load_state_dict(torch.load(folder / "model.pt", weights_only=True))
    known = {kind: data["id"] for kind, data in graph.ndata.items()}
    edges, ids = relabel(edges_of({title: film}), ids=known)
    graph = graph.extended(edges, ndata={kind: {"id": own[len(known[kind]) :]} for kind, own in ids.items()})
    node, _ = relabel([title], ids=graph.ndata["film"]["id"], extend=False)
    return graph.ndata["actor"]["id"][model.ask(graph, node)[0].topk(5).indices].tolist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the film table; by default, generated films")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    random.seed(args.seed)

    edges, ids = relabel(edges_of(read_films(args.data) if args.data else generated_films()))
    whole = add_reverse_edges(gnnpipe.HeteroGraph.from_edges(edges, ndata={kind: {"id": ids[kind]} for kind in ids}))
    graph, pairs, _, test = gnnpipe.split_edges(whole, 0, 0.1, relation=STARS)
    model = train(graph, pairs, args.epochs)

    with tempfile.TemporaryDirectory() as folder:
        gnnpipe.save(whole, Path(folder) / "graph")
        torch.save(model.state_dict(), Path(folder) / "model.pt")
        print("for a new thriller by Christopher Nolan:", ", ".join(recommend(Path(folder), "Untitled", NEW_FILM)))

    roles = pairs[1].bincount(minlength=graph.num_nodes["actor"])
    for name, score in (
        ("the busiest actors", lambda films, _: roles.expand(len(films), -1)),
        ("the model", lambda films, _: model.ask(graph, films)),
    ):
        print(f"{name}: filtered MRR {(1 / rank_links(whole, {STARS: test}, score)[STARS]).mean():.4f}")


if __name__ == "__main__":
    main()
