"""GraphSAGE on a graph that is split over ranks.

    python examples/partitioned_store.py graph --save cora.npz
    gnnpipe partition graph shards --ranks 2 --topology sharded
    torchrun --nproc-per-node 2 examples/partitioned_store.py shards

The .npz file holds `edge_index`, `x`, `y`, `train_idx` and `test_idx`.
"""

import argparse
import os
import time

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

import gnnpipe
from gnnpipe.distributed import PartitionedStore


class Sage(nn.Module):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.own = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.neighbors = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))

    def forward(self, blocks: list[gnnpipe.Block], x: Tensor) -> Tensor:
        for layer, block in enumerate(blocks):
            if layer > 0:
                x = nn.functional.dropout(x.relu(), 0.5, self.training)
            x = self.own[layer](x[: block.num_dst]) + gnnpipe.aggregate(block, self.neighbors[layer](x), "mean")
        return x


def save(path: str, folder: str) -> None:
    with np.load(path) as data:
        ndata = {"x": data["x"].astype(np.float32), "y": data["y"].astype(np.int64)}
        # Graph data is copied into every shard.
        gdata = {
            "train": data["train_idx"],
            "test": data["test_idx"],
            "sizes": [data["x"].shape[1], data["y"].max() + 1],
        }
        gnnpipe.save(gnnpipe.Graph.from_edges(*data["edge_index"], ndata=ndata, gdata=gdata), folder)


def train(store: PartitionedStore, epochs: int, batch_size: int = 72) -> float:
    """The test accuracy. All ranks together take `batch_size` seeds per step, however many they are."""
    num_features, num_classes = store.gdata["sizes"].tolist()
    model = nn.parallel.DistributedDataParallel(Sage([num_features, 32, num_classes]))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    # One thread prefetches. The store has a process group of its own, so it cannot cross the gradients.
    shared = {"x": "x", "y": "y", "distributed": True, "num_threads": 1}
    per_rank = batch_size // dist.get_world_size()
    loader = gnnpipe.NodeLoader(store, store.gdata["train"], [10, 10], batch_size=per_rank, shuffle=True, **shared)
    for _ in range(epochs):
        for batch in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch.blocks, batch.x), batch.y).backward()
            optimizer.step()

    model.eval()
    right = torch.zeros(())
    with torch.no_grad():
        for batch in gnnpipe.NodeLoader(store, store.gdata["test"], [-1, -1], **shared):
            right += (model.module(batch.blocks, batch.x).argmax(1) == batch.y).sum()
    dist.all_reduce(right)
    return float(right) / len(store.gdata["test"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", help="the shards, or with --save the graph to write")
    parser.add_argument("--save", metavar="NPZ", help="only save this file's graph")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--init-method", default="env://", help="how ranks meet; file:///PATH opens no port for it")
    options = parser.parse_args()
    if options.save:
        save(options.save, options.folder)
        return

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", options.init_method, rank=rank, world_size=ranks)
    store = PartitionedStore(options.folder)
    for run in range(options.runs):
        torch.manual_seed(run * ranks + rank)
        accuracy = train(store, options.epochs)
        if rank == 0:
            print(f"test accuracy {accuracy:.3f}", flush=True)
    time.sleep(0.5)  # on torch 2.3, destroying a gloo group just after a collective can deadlock
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
