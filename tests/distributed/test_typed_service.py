"""A graph service that holds a HeteroGraph."""

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import HeteroGraph, LinkLoader, NodeLoader, distributed, sample_blocks, sampling
from gnnpipe.distributed import Limits
from tests.distributed.common import as_served, seeded
from tests.released import fields

pytest.importorskip("pyarrow.flight")

BUYS, BOUGHT, KNOWS = ("user", "buys", "item"), ("item", "bought by", "user"), ("user", "knows", "user")
UNUSED = ("item", "near", "item")
PATH = ["buys", BOUGHT]
SEEDS = {"item": [3, 0, 3], "user": [7]}


def make_shop():
    generator, counts = seeded(0), {"user": 40, "item": 25, "tag": 2}

    def below(bound, size):
        return torch.randint(bound, [size], generator=generator)

    buys, when = torch.stack([below(40, 300), below(25, 300)]), below(100, 300)
    edges = {BUYS: buys, UNUSED: buys[:, :0], KNOWS: (below(40, 90), below(40, 90)), BOUGHT: buys.flip(0)}
    edata = {BUYS: {"t": when, "p": below(3, 300) / 2}, BOUGHT: {"t": when}, KNOWS: {"t": below(100, 90)}}
    edata[UNUSED] = {"t": when[:0]}
    ndata = {kind: {"x": below(9, count * 2).view(-1, 2), "born": below(60, count)} for kind, count in counts.items()}
    ndata["item"] |= {"y": torch.arange(25), "name": [f"item {i}" for i in range(25)]}
    graph = HeteroGraph.from_edges(edges, counts, {BUYS: below(5, 300) / 2}, ndata, edata)
    return HeteroGraph.from_relations(dict(graph.relations), counts, graph.ndata, reverse_of={BUYS: BOUGHT})


SHOP = make_shop()
TIMES = {relation: edges.edata["t"] for relation, edges in SHOP.relations.items()}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    gnnpipe.save(SHOP, folder := tmp_path_factory.mktemp("shop"))
    server = distributed.GraphServer(folder, port=0, limits=Limits(max_seeds=5000, max_reply_bytes=400_000))
    with server, gnnpipe.connect(server.address) as store:
        yield store


def test_it_describes_itself(store):
    assert (store.num_nodes, store.reverse_of) == (SHOP.num_nodes, {BUYS: BOUGHT})
    assert list(store.num_edges.items()) == list(SHOP.num_edges.items())
    assert store.describe()["edata"][BUYS]["p"] == ["float32", [300]]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replace": True, "edge_dir": "out"},
        {"prob": {"buys": "p", KNOWS: np.arange(90.0)}},
        {"exclude": {"buys": torch.arange(300) % 2 == 0, KNOWS: [1, 2], BOUGHT: None}},
        {"edge_time": "t", "seed_time": 50},
        {"edge_time": "t", "seed_time": {"item": [20, 90, 50], "user": [70]}, "window": 30, "ties": True},
        {"edge_time": TIMES | {KNOWS: None}, "node_time": "born", "seed_time": 50, "recent": True},
    ],
)
@pytest.mark.parametrize("fanouts", [[3, 2], [-1, {"buys": 2, "near": -1, "knows": 0, BOUGHT: 4}]])
def test_blocks_are_the_local_ones_under_one_seed_from_the_generator(store, options, fanouts):
    far = sample_blocks(store, SEEDS, fanouts, generator=seeded(3), **options)
    near = sample_blocks(SHOP, SEEDS, fanouts, generator=as_served(seeded(3)), **options)
    assert fields(far) == fields(near)
    assert all(map(torch.equal, far[0].all_edges(), near[0].all_edges()))
    assert len(far[0].all_edges().src) > 0


@pytest.mark.parametrize("times", [{}, {"edge_time": "t", "seed_time": 60, "window": 50}])
@pytest.mark.parametrize(
    "call",
    [
        lambda g, **options: sampling.labor_blocks(g, SEEDS, [2, 2], **options),
        lambda g, **options: sampling.random_walks(g, {"item": [3, 0]}, 4, metapath=PATH, **options),
        lambda g, **options: sampling.pinsage_blocks(g, {"item": [3, 0]}, [3, 2], metapath=PATH, **options),
        lambda g, **options: sampling.subgraph_blocks(g, SEEDS, 2, 1, 2, metapath=PATH, **options),
        lambda g, generator, **options: sampling.khop_subgraph(g, SEEDS, 1, edge_dir="out", **options),
        lambda g, generator, **options: sampling.induced_subgraph(g, {"item": range(9), "user": range(9)}, **options),
    ],
)
def test_other_samplers_equal_the_local_ones(store, call, times, tmp_path):
    far, near = call(store, generator=seeded(3), **times), call(SHOP, generator=as_served(seeded(3)), **times)
    assert fields(far) == fields(near)
    if isinstance(near, HeteroGraph):
        gnnpipe.save(near, tmp_path)
        assert fields(gnnpipe.load(tmp_path, check=True)) == fields(near)


@pytest.mark.parametrize("seeds", [{}, {"tag": [1]}, {"user": np.arange(40) == 5, "item": []}])
def test_few_seeds_and_masks(store, seeds):
    assert fields(sample_blocks(store, seeds, [-1, -1])) == fields(sample_blocks(SHOP, seeds, [-1, -1]))


def test_data_and_lookups(store):
    assert store.fetch_features("name", {"item": [4, 1], "user": [0]})["item"].tolist() == ["item 4", "item 1"]
    assert fields(store.fetch_edge_data("p", {"buys": [5], KNOWS: [0]})) == fields({BUYS: SHOP[BUYS].edata["p"][[5]]})
    src, dst = SHOP[KNOWS].edge_index[:, :9]
    pairs, edge_ids = store.edges_between(src, dst, ["knows"])[KNOWS]
    assert edge_ids.equal(SHOP[KNOWS].find_edges(src, dst))
    assert SHOP[KNOWS].edge_index[:, edge_ids].equal(torch.stack([src, dst])[:, pairs])
    with gnnpipe.connect(str(store.address), edata=["p"]) as lean:
        (layer,) = sample_blocks(lean, SEEDS, [2])
    assert [list(block.edata) for block in layer.relations.values()] == [["p"], [], [], []]


@pytest.mark.parametrize("times", [{}, {"edge_time": "t", "seed_time": {"item": torch.arange(25) * 4}, "window": 40}])
def test_node_batches_equal_the_local_ones_at_one_request_each(store, times):
    def epoch(graph):
        return list(NodeLoader(graph, {"item": range(25)}, [-1, -1], x="x", y="y", batch_size=5, **times))

    before = store.describe()["counts"]["requests"]
    assert fields(epoch(store)) == fields(epoch(SHOP))
    assert store.describe()["counts"]["requests"] - before == 5


@pytest.mark.parametrize("times", [{}, {"edge_time": "t"}, {"edge_time": "t", "ties": True}, {"edge_time": TIMES}])
def test_link_batches_equal_the_local_ones(store, times):
    pairs = {BUYS: SHOP[BUYS].edge_index[:, :30], KNOWS: SHOP[KNOWS].edge_index[:, :10]}
    if times:
        times = times | {"seed_time": {BUYS: TIMES[BUYS][:30], KNOWS: TIMES[KNOWS][:10]}}
    far, near = (
        list(LinkLoader(g, pairs, [-1], x="x", negatives=4, batch_size=16, seed=1, **times)) for g in (store, SHOP)
    )
    assert fields(far) == fields(near)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: sample_blocks(s, [0], [1]), TypeError, "dict by node type"),
        (lambda s: sample_blocks(s, {"shop": [0]}, [1]), ValueError, "no node type"),
        (lambda s: sample_blocks(s, {"item": [25]}, [1]), IndexError, r"seeds\['item'\]\[0\] is 25"),
        (lambda s: sample_blocks(s, SEEDS, [{"buys": 1}]), ValueError, "lacks"),
        (lambda s: sample_blocks(s, SEEDS, [1], edge_time={"buys": "t"}, seed_time=5), ValueError, "lacks"),
        (lambda s: sample_blocks(s, {"item": [0] * 3000, "user": [0] * 3000}, [1]), ValueError, "max_seeds"),
        (lambda s: sample_blocks(s, {"item": [0] * 5000}, [-1]), ValueError, "max_reply_bytes"),
        (lambda s: sample_blocks(s, SEEDS, [2**20, 1], replace=True, edge_dir="out"), ValueError, "max_reply_bytes"),
        (lambda s: s.fetch_features("q", {"item": [0]}), ValueError, "does not have"),
        (lambda s: s.edges_between([0], [0]), TypeError, "relations must be a list"),
        (lambda s: s.edges_between([39], [39], ["buys"]), IndexError, r"dst\[0\] is 39"),
        (lambda s: s.sample_neighbors({"item": [0]}, 1), TypeError, "use sample_blocks"),
    ],
)
def test_refusals(store, call, error, message):
    with pytest.raises(error, match=message):
        call(store)
