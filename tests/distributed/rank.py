"""One rank of `test_partitioned.py`. It runs each check in turn, and prints a line with the outcome."""

import itertools
import json
import os
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import gnnpipe
from gnnpipe import sample_blocks
from gnnpipe.columns import take_rows
from gnnpipe.distributed import PartitionedStore, check_store
from tests.distributed.common import as_lists, assert_same_batches, make_graph, seeded, with_columns
from tests.sampling_reference import assert_same_blocks, check_blocks, evenly, fits

RANKS = 3
GRAPH = make_graph()


def both(folder):
    return [PartitionedStore(folder / topology, timeout=30) for topology in ("replicated", "sharded")]


def both_conform(folder, rank):
    replicated, sharded = both(folder)
    assert check_store(replicated, GRAPH) == ["replace", "exclude", "prob", "edge_dir", "generator"]
    assert check_store(sharded, GRAPH) == ["replace", "exclude", "generator"]


def a_replica_samples_alone(folder, rank):
    store, _ = both(folder)
    before = store.counts
    blocks = sample_blocks(store, [rank], [3] * (rank + 1), prob="p", generator=seeded(1))
    assert_same_blocks(
        blocks, sample_blocks(GRAPH, [rank], [3] * (rank + 1), prob=GRAPH.edata["p"], generator=seeded(1))
    )
    assert store.counts == before


def each_rank_has_its_own_seeds_and_exclusions(folder, rank):
    _, store = both(folder)
    seeds, allowed = [0, 299, 17, 0][: 2 * rank], torch.arange(GRAPH.num_edges) % RANKS != rank
    for options, mask in (({}, allowed), ({"prob": "p"}, allowed & (GRAPH.edata["p"] > 0))):
        blocks = sample_blocks(store, seeds, [-1, 4, 3], exclude=~allowed, **options)
        check_blocks(blocks, seeds, [-1, 4, 3], GRAPH.edge_index, GRAPH.num_nodes, mask)
        degrees = GRAPH.edge_index[1, mask].bincount(minlength=GRAPH.num_nodes)
        assert all(b.degrees is None if options else b.degrees.equal(degrees[b.dst_nodes]) for b in blocks)
        assert all(b.edata[name].equal(data[b.edge_ids]) for b in blocks for name, data in GRAPH.edata.items())


def shards_draw_as_a_local_sampler_does(folder, rank):
    _, store = both(folder)
    dst = GRAPH.edge_index[1]
    nodes = (dst.bincount() == 4).nonzero().view(-1)
    # Two nodes of different ranks: each pair of edges is as likely, and the two draws are independent.
    nodes = [int(nodes[nodes % RANKS == owner][0]) for owner in (0, 1)]
    edges = [(dst == node).nonzero().view(-1).tolist() for node in nodes]
    (block,) = sample_blocks(store, nodes * 3000, [2], generator=seeded(rank))
    drawn = [(tuple(a), tuple(b)) for a, b in block.edge_ids.view(-1, 2, 2).sort().values.tolist()]
    assert fits(drawn, evenly(itertools.product(*(itertools.combinations(ids, 2) for ids in edges))))
    (block,) = sample_blocks(store, nodes[:1] * 3000, [1], prob="p", generator=seeded(rank))
    weights = GRAPH.edata["p"][edges[0]].double()
    assert fits(
        block.edge_ids.tolist(), {e: float(w / weights.sum()) for e, w in zip(edges[0], weights, strict=True) if w}
    )


def the_cost_model(folder, rank):
    _, store = both(folder)
    before = store.counts
    blocks = sample_blocks(store, torch.arange(300).repeat(5), [5, 5], generator=seeded(rank))
    store.fetch_features("x", blocks[0].src_nodes)
    assert store.counts["collectives"] - before["collectives"] == 4 * 2 + 3
    edges, rows = sum(block.num_edges for block in blocks), sum(block.num_dst for block in blocks)
    model = (12 * rows + (8 + 4 + 4 + 2) * edges + (4 + 6) * blocks[0].num_src) * (RANKS - 1) / RANKS
    totals = torch.tensor([store.counts["sent_bytes"] - before["sent_bytes"], model])
    dist.all_reduce(totals)
    assert float(totals[0]) == pytest.approx(float(totals[1]), rel=0.02)


def one_layer_brings_no_edge_data(folder, rank):
    _, store = both(folder)
    sent = [store.counts["sent_bytes"]]
    for call, fanout in ((store.sample_neighbors, -1), (store.sample_multilayer_neighbors, [-1])):
        call(range(300), fanout)
        sent.append(store.counts["sent_bytes"])
    own_edges = int((GRAPH.edge_index[1] % RANKS == rank).sum())
    assert (sent[2] - sent[1]) - (sent[1] - sent[0]) == pytest.approx((4 + 2) * own_edges * (RANKS - 1), abs=32)


def prefetching_keeps_the_order(folder, rank):
    def epochs(store, threads):
        options = {"batch_size": 8, "shuffle": True, "seed": 0, "distributed": True, "num_threads": threads}
        loader = gnnpipe.NodeLoader(store, range(299), [3, 3], x="x", y="y", prefetch=4, **options)
        for step, _ in enumerate(loader):
            if step == 2:
                break
        batches = []
        for batch in loader:
            dist.all_reduce(torch.ones(1))  # as a model's gradients would
            assert batch.x.equal(GRAPH.ndata["x"][batch.blocks[0].src_nodes])
            batches.append(batch)
        return batches

    for store in both(folder):
        batches = epochs(store, 2)
        assert_same_batches(batches, epochs(store, 0))
        seen = torch.cat([batch.y for batch in batches]).bincount(minlength=299)
        dist.all_reduce(seen)
        assert seen.tolist() == [1] * 299


def links_are_hidden_from_their_blocks(folder, rank):
    pairs = GRAPH.edge_index[:, :90]
    for store in both(folder):
        loader = gnnpipe.LinkLoader(store, pairs, [-1], negatives=2, batch_size=10, distributed=True, num_threads=1)
        for batch in loader:
            (block,), (src, dst) = batch.blocks, batch.blocks[0].dst_nodes[batch.pairs]
            assert len(src) == 3 * len(batch.index)
            assert GRAPH.count_edges(src, dst).bool().equal(batch.y.bool())
            allowed = torch.ones(GRAPH.num_edges, dtype=torch.bool)
            allowed[GRAPH.find_edges(torch.cat([src, dst]), torch.cat([dst, src]))] = False
            check_blocks([block], block.dst_nodes, [-1], GRAPH.edge_index, GRAPH.num_nodes, allowed)


def strings_ragged_and_sparse_rows_travel(folder, rank):
    graph, store = with_columns(make_graph()), PartitionedStore(folder / "columns", timeout=30)
    (block,) = sample_blocks(store, [0, 299, 17, 0][: 2 * rank], [3])
    for name in ("name", "tags", "words"):
        assert as_lists(block.edata[name]) == as_lists(take_rows(graph.edata[name], block.edge_ids))
        rows = store.fetch_features(name, block.src_nodes)
        assert as_lists(rows) == as_lists(take_rows(graph.ndata[name], block.src_nodes))


def global_modes_change_nothing(folder, rank):
    def use():
        return [
            (sample_blocks(store, [rank, 9], [2, 2], exclude=[1], generator=seeded(0)), store.fetch_features("x", [5]))
            for store in both(folder)
        ]

    with torch.device("meta"), torch.autocast("cpu"):
        found = use()
    for (blocks, x), (expected, _) in zip(found, use(), strict=True):
        assert_same_blocks(blocks, expected)
        assert x.equal(GRAPH.ndata["x"][5:6])


def calls_that_differ_are_noticed(folder, rank):
    store, _ = both(folder)
    with pytest.raises(RuntimeError, match="same calls"):
        store.fetch_features("y" if rank else "x", [0])
    with pytest.raises(RuntimeError, match="failed before"):
        store.fetch_features("x", [0])


def shards_of_two_partitions_are_noticed(folder, rank):
    with pytest.raises(RuntimeError, match="partition"):
        PartitionedStore(folder / ("sharded" if rank else "replicated"))
    with pytest.raises(ValueError, match=r"of 3, but .* of 4"):
        PartitionedStore(folder / "four")


def a_rank_that_hangs_is_waited_for_only_so_long(folder, rank):
    dist.barrier()
    store = PartitionedStore(folder / "sharded", timeout=3)
    if rank:
        with pytest.raises(ConnectionError, match="within 3 s"):
            store.fetch_features("x", [0])
    dist.barrier()


def a_rank_that_dies_fails_the_others(folder, rank):
    _, store = both(folder)
    dist.barrier()
    if rank == RANKS - 1:
        time.sleep(0.2)  # the others are waiting for it by now
        os._exit(1)
    with pytest.raises(ConnectionError, match="lost another rank"):
        sample_blocks(store, [0, 1, 2], [2, 2])


CHECKS = [
    both_conform,
    a_replica_samples_alone,
    each_rank_has_its_own_seeds_and_exclusions,
    shards_draw_as_a_local_sampler_does,
    the_cost_model,
    one_layer_brings_no_edge_data,
    prefetching_keeps_the_order,
    links_are_hidden_from_their_blocks,
    strings_ragged_and_sparse_rows_travel,
    global_modes_change_nothing,
    calls_that_differ_are_noticed,
    shards_of_two_partitions_are_noticed,
    a_rank_that_hangs_is_waited_for_only_so_long,
    a_rank_that_dies_fails_the_others,
]

if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    dist.init_process_group("gloo", (folder / "meeting").as_uri(), timedelta(seconds=60), RANKS, rank)
    for check in CHECKS:
        try:
            check(folder / f"machine-{rank}", rank)
            outcome = "passed"
        except (Exception, pytest.fail.Exception):
            outcome = traceback.format_exc()
        print(json.dumps([check.__name__, outcome]), flush=True)
