"""Predicts whom a message goes to, from earlier ones: python examples/temporal.py [--data CollegeMsg.txt.gz]"""

import argparse
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from tqdm import trange

import gnnpipe
from gnnpipe.transforms import relabel


def read_messages(path):
    """Lines of sender, receiver and time in seconds, under a header."""
    table = torch.from_numpy(np.loadtxt(path, dtype=np.int64, skiprows=1))
    src, dst, time = table[table[:, 2].argsort(stable=True)].T
    return *relabel(src, dst)[:2], time.contiguous()


def generated_messages(count=3000, people=150):
    """Half of the messages answer a recent one. The others go to someone who is in fashion for a while."""
    pairs = []
    for number in range(count):
        if pairs and random.random() < 0.5:
            pairs.append(random.choice(pairs[-40:])[::-1])
        else:
            pairs.append((random.randrange(people), (number // 25 + random.randrange(10)) % people))
    return *torch.tensor(pairs).T, torch.randint(600, (count,)).cumsum(0)


class Model(nn.Module):
    """Scores a pair by how lately each of the two has been writing, and how lately to the other."""

    def __init__(self, num_nodes, hidden=16):
        super().__init__()
        self.num_nodes = num_nodes
        self.read = nn.Sequential(nn.Linear(2, hidden), nn.ReLU())
        self.score = nn.Sequential(nn.Linear(3 * hidden, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, 1))

    def forward(self, mb):
        (block,) = mb.blocks
        column, row = block.edge_index
        age = mb.seed_time[block.dst_seed[row]] - block.edata["time"]
        messages = self.read(torch.stack([age.float().log1p() / 4 - 2.5, block.edata["sent"]], 1))

        def total(groups, count):
            return messages.new_zeros(count, messages.shape[1]).index_add_(0, groups, messages).log1p()

        # A message is between a pair if it is in the row of the first and comes from the second.
        src, dst = mb.pairs
        keys = torch.cat([row, src]) * self.num_nodes + torch.cat([block.src_nodes[column], mb.seeds[dst]])
        distinct, group = keys.unique(return_inverse=True)
        between, activity = total(group[: len(row)], len(distinct))[group[len(row) :]], total(row, block.num_dst)
        return self.score(torch.cat([activity[src], activity[dst], between], 1)).squeeze(1)


def reciprocal_rank(true, others):
    """Of the true receiver among the others, with ties shared."""
    ahead = (others > true[:, None]).sum(1) + (others == true[:, None]).sum(1) / 2
    return 1 / (1 + ahead)


def last_contact_scores(src, dst, time, test, candidates):
    """The baseline: when the sender and each candidate last exchanged a message, before the one in question."""
    events, last, done, scores = list(zip(src.tolist(), dst.tolist(), time.tolist(), strict=True)), {}, 0, []
    for (sender, _, now), receivers in zip(events[test], candidates.tolist(), strict=True):
        while events[done][2] < now:
            one, other, when = events[done]
            last[one, other] = last[other, one] = when
            done += 1
        scores.append([last.get((sender, receiver), -(2**62)) for receiver in receivers])
    return torch.tensor(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the CollegeMsg file; by default, generated messages")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    random.seed(args.seed)

    src, dst, time = read_messages(args.data) if args.data else generated_messages()
    # Each message is an edge in both directions. The graph holds them all: a seed sees only those before its time.
    edata = {"time": time.repeat(2), "sent": torch.tensor([0.0, 1.0]).repeat_interleave(len(time))}
    graph = gnnpipe.Graph.from_edges(torch.cat([src, dst]), torch.cat([dst, src]), edata=edata)
    cut = int(torch.searchsorted(time, time[len(time) * 85 // 100]))
    train, test = slice(0, cut), slice(cut, None)

    def others(events, count):
        """Anyone but the true receiver. The model and the baseline are ranked among the same ones."""
        return (dst[events, None] + torch.randint(1, graph.num_nodes, (len(dst[events]), count))) % graph.num_nodes

    def loader(events, negatives, **options):
        times = {"edge_time": graph.edata["time"], "seed_time": time[events], "recent": True}
        pairs = torch.stack([src[events], dst[events]])
        return gnnpipe.LinkLoader(graph, pairs, [30], negatives=negatives, batch_size=128, **times, **options)

    model = Model(graph.num_nodes)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in (progress := trange(args.epochs, desc="epochs")):
        for mb in loader(train, others(train, 3), shuffle=True):
            loss = F.binary_cross_entropy_with_logits(model(mb), mb.y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        progress.set_postfix(loss=f"{loss.item():.3f}")

    negatives = others(test, 20)
    with torch.no_grad():
        ranks = torch.cat([reciprocal_rank(*mb.grouped(model(mb))) for mb in loader(test, negatives)])
    scores = last_contact_scores(src, dst, time, test, torch.cat([dst[test, None], negatives], 1))
    print(f"mean reciprocal rank of the latest contact {reciprocal_rank(scores[:, 0], scores[:, 1:]).mean():.4f}")
    print(f"test mean reciprocal rank {ranks.mean():.4f}")


if __name__ == "__main__":
    main()
