"""Trains GraphSAGE on several ranks: torchrun --nproc-per-node 2 examples/data_parallel.py [--data PATH]"""

import argparse
import os
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from node_classification import GraphSAGE, accuracies, read_graph
from torch.nn.parallel import DistributedDataParallel
from tqdm import trange

import gnnpipe


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a Planetoid .npz file or an OGB node folder; by default, a generated graph")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--init-method", default="env://", help="where the ranks meet")
    args = parser.parse_args()
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", args.init_method, rank=rank, world_size=ranks)

    torch.manual_seed(0)  # every rank has the same graph
    graph, (train, _, test) = read_graph(args.data)
    torch.manual_seed(rank)  # and dropout of its own
    # Each rank passes all training nodes, and gets its share of one shuffle.
    options = {"batch_size": min(1024, len(train) // (4 * ranks) + 1), "shuffle": True, "distributed": True}
    loader = gnnpipe.NodeLoader(graph, train, [10, 10], x="x", y="y", **options)
    model = DistributedDataParallel(GraphSAGE(graph.ndata["x"].shape[1], 128, int(graph.ndata["y"].max()) + 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=1 / len(train))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

    for _ in trange(args.epochs, desc="epochs", disable=rank > 0):
        for mb in loader:
            loss = F.cross_entropy(model(mb.blocks, mb.x), mb.y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        schedule.step()

    if rank == 0:
        print(f"test accuracy {accuracies(model.module, graph, test)[0]:.4f}")
    time.sleep(0.5)  # on torch 2.3, destroying a gloo group just after a collective can deadlock
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
