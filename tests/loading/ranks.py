"""Run by torchrun on two ranks."""

import faulthandler
import os
import sys
from itertools import islice

import pytest
import torch
import torch.distributed as dist

import gnnpipe
from tests.loading.common import contents, random_graph


def from_all(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values


def check_shares(loader, items, count):
    """Returns the epoch's items, rank after rank."""
    shares = from_all([items(batch).tolist() for batch in loader])
    assert len(shares[0]) == len(shares[1])
    assert all(shares[0] + shares[1])
    everything = [item for share in shares for batch in share for item in batch]
    assert sorted(everything) == list(range(count))
    return everything


def main():
    rank, graph = dist.get_rank(), random_graph()
    torch.manual_seed(rank)
    options = {"shuffle": True, "distributed": True}
    nodes = gnnpipe.NodeLoader(graph, range(17), [2], batch_size=4, **options)
    assert len(nodes) == 3
    first = check_shares(nodes, lambda mb: mb.seeds, 17)
    if rank == 1:
        nodes.set_epoch(7)  # rank 0 decides
    assert check_shares(nodes, lambda mb: mb.seeds, 17) != first

    batches = iter(nodes)
    list(islice(batches, 1))
    resumed = gnnpipe.NodeLoader(graph, range(17), [2], batch_size=4, **options)
    resumed.load_state_dict(from_all(nodes.state_dict())[0])
    assert contents(resumed) == contents(batches)

    (same_seeds,) = gnnpipe.NodeLoader(graph, [0] * 40, [1], batch_size=20, **options)
    draws = from_all(same_seeds.blocks[0].edge_ids.tolist())
    assert draws[0] != draws[1]

    check_shares(
        gnnpipe.LinkLoader(graph, graph.edge_index[:, :9], [2], batch_size=4, **options), lambda mb: mb.index, 9
    )
    graphs = [gnnpipe.Graph.from_edges([], [], 1 + i % 4, gdata={"i": i}) for i in range(11)]
    check_shares(gnnpipe.GraphLoader(graphs, max_nodes=6, **options), lambda batch: batch.gdata["i"], 11)

    weighted = gnnpipe.NodeLoader(graph, range(17), [2], seed_weight=range(17), batch_size=4, **options)
    shares = from_all([mb.index.tolist() for mb in weighted])
    (alone,) = gnnpipe.NodeLoader(graph, range(17), [2], seed_weight=range(17), seed=weighted.seed)
    assert [item for step in zip(*shares, strict=True) for share in step for item in share] == alone.index.tolist()

    with pytest.raises(ValueError, match="none empty"):
        list(gnnpipe.NodeLoader(graph, [0], [2], **options))
    with pytest.raises(ValueError, match="every rank must pass all"):
        list(gnnpipe.NodeLoader(graph, [rank, 2 + rank], [2], **options))
    print("checked", flush=True)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(120, exit=True)  # a hang fails, and says where
    place = {"rank": int(os.environ["RANK"]), "world_size": 2}
    dist.init_process_group("gloo", sys.argv[1].removeprefix("--init-method="), **place)
    main()
    dist.barrier()
    os._exit(0)  # on torch 2.3, destroying a gloo group just after a collective can deadlock
