import json
import os
import pickle
import shutil
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import distributed, sample_blocks
from gnnpipe.__main__ import main
from gnnpipe.columns import take_rows
from gnnpipe.distributed import Limits, check_store, wire
from gnnpipe.distributed.flight import tokens
from gnnpipe.sampling import khop_subgraph, labor_blocks, pinsage_blocks, random_walks, subgraph_blocks
from tests.distributed.common import (
    as_lists,
    as_served,
    assert_same_batches,
    end,
    make_graph,
    python,
    seeded,
    with_columns,
)
from tests.released import fields
from tests.sampling_reference import assert_same_blocks

flight = pytest.importorskip("pyarrow.flight")

GRAPH = make_graph()
LIMITS = Limits(max_seeds=20_000, max_layers=3, max_request_bytes=200_000, max_reply_bytes=2_000_000)


@pytest.fixture(scope="module")
def server():
    with distributed.GraphServer(GRAPH, port=0, limits=LIMITS) as server:
        yield server


@pytest.fixture(scope="module")
def store(server):
    with gnnpipe.connect(server.address) as store:
        yield store


def counts(store, call):
    before = store.describe()["counts"]
    result = call()
    return result, {name: count - before[name] for name, count in store.describe()["counts"].items()}


def test_it_conforms(store):
    assert check_store(store, GRAPH) == ["replace", "exclude", "prob", "edge_dir", "generator"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replace": True},
        {"prob": "p"},
        {"prob": [1e-60, 3e-60] * 1500},
        {"prob": np.arange(3000.0), "exclude": [1, 2, 3]},
        {"exclude": torch.arange(3000) % 2 == 0, "edge_dir": "out"},
        {"edge_time": "time", "seed_time": [50, 90, 20]},
        {"edge_time": np.arange(3000) + 1.7e9, "seed_time": [1.7e9 + 900.5] * 3},
        {"edge_time": np.arange(3000).astype("M8[s]"), "seed_time": np.datetime64(900, "s")},
        {"edge_time": "time", "seed_time": "y", "window": np.int64(20)},
        {
            "edge_time": np.arange(3000).astype("M8[s]"),
            "seed_time": np.datetime64(2000, "s"),
            "window": timedelta(0, 900),
        },
        {"node_time": "y", "seed_time": 200, "recent": True},
    ],
)
@pytest.mark.parametrize("fanouts", [[4, 3, 2], [-1, 3, -1]])
def test_blocks_are_the_local_ones_under_one_seed_from_the_generator(store, options, fanouts):
    for seed in (seeded, lambda number: torch.manual_seed(number) and None):
        results = []
        for graph, source in ((store, lambda same: same), (GRAPH, as_served)):
            generator = seed(5)
            calls = [
                sample_blocks(graph, [30, 9, 30], fanouts, generator=source(generator), **options) for _ in range(2)
            ]
            results.append((calls[0] + calls[1], torch.rand(3, generator=generator)))
        (far, next_far), (near, next_near) = results
        assert_same_blocks(far, near)
        assert next_far.equal(next_near)
        for a, b in zip(far, near, strict=True):
            assert type(a) is type(b)
            assert a.degrees is b.degrees is None or a.degrees.equal(b.degrees)
            assert a.edata["time"].equal(b.edata["time"])
            assert not hasattr(b, "src_seed") or (a.src_seed.equal(b.src_seed) and a.dst_seed.equal(b.dst_seed))


def test_a_graph_that_was_served_can_be_trained_on():
    graph = make_graph()
    options = {"edge_dir": "out", "edge_time": graph.edata["time"], "seed_time": 90}
    with distributed.GraphServer(graph, port=0) as server, gnnpipe.connect(server.address) as store:
        (far,) = sample_blocks(store, [30, 9], [-1], **options | {"edge_time": "time"})  # builds the graph's indexes
    (near,) = sample_blocks(graph, [30, 9], [-1], **options)
    assert near.num_edges > 0
    assert_same_blocks([far], [near])
    # DistributedDataParallel refuses a model that has such a buffer.
    assert not any(buffer.is_inference() for buffer in gnnpipe.NeighborSampler(graph, [2], edge_dir="out").buffers())
    for each in (far, near, graph):
        x = torch.ones(each.num_src, 1, requires_grad=True)
        gnnpipe.aggregate(each, x, "sum").sum().backward()
        assert x.grad.sum().item() == pytest.approx(each.weight.sum().item())


@pytest.mark.parametrize("by_name", [True, False])
def test_times_and_prob_are_never_stale(by_name):
    graph, into = make_graph(), (GRAPH.edge_index[1] == 0).nonzero().view(-1)
    time, prob = graph.edata["time"], graph.edata["p"].fill_(1)
    with distributed.GraphServer(graph, port=0) as server, gnnpipe.connect(server.address) as store:
        for gone in (into[:0], into[::2], into[1:]):
            time.numpy()[:], prob.numpy()[:] = 0, 1
            time.numpy()[gone.numpy()], prob.numpy()[gone.numpy()] = 99, 0
            for options in (
                {"edge_time": "time" if by_name else time, "seed_time": 50},
                {"prob": "p" if by_name else prob},
            ):
                (block,) = sample_blocks(store, [0], [-1], **options)
                assert set(block.edge_ids.tolist()) == set(into.tolist()) - set(gone.tolist())


def test_other_samplers_equal_the_local_ones(store):
    for sampler, options in ((labor_blocks, {"exclude": [1, 2]}), (pinsage_blocks, {"num_walks": 5, "stride": 2})):
        far = sampler(store, [3, 1], [3, 2], generator=seeded(1), **options)
        near = sampler(GRAPH, [3, 1], [3, 2], generator=as_served(seeded(1)), **options)
        assert_same_blocks(far, near)
        assert far[0].weight.equal(near[0].weight)
        assert far[0].edata.keys() == near[0].edata.keys()
    far = random_walks(store, [3, 1], 9, 0.2, prob="p", generator=seeded(1))
    assert all(
        map(torch.equal, far, random_walks(GRAPH, [3, 1], 9, 0.2, GRAPH.edata["p"], None, "in", as_served(seeded(1))))
    )


@pytest.mark.parametrize("times", [{}, {"edge_time": "time", "seed_time": [30, 60]}])
def test_subgraphs_and_biased_walks_equal_the_local_ones(store, times, tmp_path):
    def use(graph, generator):
        sub = khop_subgraph(graph, [200, 250], 1, **times)
        blocks = subgraph_blocks(graph, [200, 250], 2, walk_length=3, generator=generator(), **times)
        walks = random_walks(graph, [200, 250], 4, p=0.5, q=np.float32(2), generator=generator(), **times)
        return fields([sub, sub.node_seed, blocks, walks]), sub

    (far, sub), (near, _) = use(store, lambda: seeded(1)), use(GRAPH, lambda: as_served(seeded(1)))
    assert far == near
    gnnpipe.save(sub, tmp_path)
    assert fields(gnnpipe.load(tmp_path).node_seed) == near[1]


def test_strings_ragged_and_sparse_rows_are_served():
    graph = with_columns(make_graph())
    with distributed.GraphServer(graph, port=0) as server, gnnpipe.connect(server.address) as store:
        check_store(store, graph)
        (block,) = sample_blocks(store, [3, 299], [4])
        for name in ("name", "tags", "words"):
            assert as_lists(block.edata[name]) == as_lists(take_rows(graph.edata[name], block.edge_ids))


def test_dates_meet_named_times_as_they_do_locally():
    graph, days = make_graph(), np.datetime64("2020-01-01") + np.arange(3000)
    graph.edata["day"] = days
    with distributed.GraphServer(graph, port=0) as server, gnnpipe.connect(server.address) as store:
        (block,) = sample_blocks(store, [0], [-1], edge_time="day", seed_time=days[1000].item())
        with pytest.raises(TypeError, match="unit is unknown"):
            sample_blocks(store, [0], [-1], edge_time="time", seed_time=days[1000])
    assert set(block.edge_ids.tolist()) == set((graph.edge_index[1, :1000] == 0).nonzero().view(-1).tolist())


def test_edge_data_by_id(store):
    assert store.fetch_edge_data("time", [7, 2, 7]).equal(GRAPH.edata["time"][[7, 2, 7]])
    (batch,) = gnnpipe.NodeLoader(store, [0], [3], edge_x="p")
    assert batch.edge_x[0].equal(GRAPH.edata["p"][batch.blocks[0].edge_ids])


def test_unit_weights_are_ordinary():
    with (
        distributed.GraphServer(make_graph(weighted=False), port=0) as server,
        gnnpipe.connect(server.address) as store,
    ):
        weight = store.sample_neighbors([0], 3).weight
    weight[0] = 0
    assert weight.tolist() == [0, 1, 1]


def test_global_modes_change_nothing():
    def use():
        with distributed.GraphServer(GRAPH, port=0) as server, gnnpipe.connect(server.address) as store:
            options = {"exclude": [1], "edge_time": np.arange(3000), "seed_time": [900, 2000], "generator": seeded(0)}
            blocks, x, _ = store.sample_with_features([3, 1], [2, 2], ["x"], **options)
            found = store.sample_neighbors(np.array([3]), 2, prob=[1.0] * 3000, generator=seeded(0))
            return [blocks[0].edge_ids, x["x"], *found, *store.edges_between([3], [1]), store.fetch_features("y", [])]

    with torch.device("meta"), torch.autocast("cpu"):
        found = use()
    assert all(map(torch.equal, found, use()))


def test_one_layer_alone(store):
    far = store.sample_neighbors([3, 1], 4, generator=seeded(1))
    near = gnnpipe.sample_neighbors(GRAPH, [3, 1], 4, generator=as_served(seeded(1)))
    assert all(map(torch.equal, far, near))


def test_threads_that_share_a_generator_draw_different_numbers(store):
    with ThreadPoolExecutor(4) as pool:
        draws = pool.map(lambda _: tuple(sample_blocks(store, [0], [20])[0].edge_ids.tolist()), range(16))
    assert len(set(draws)) == 16


def test_a_batch_is_one_request(store):
    def epoch(graph):
        options = {"batch_size": 50, "shuffle": True, "seed": 1, "num_threads": 2}
        return list(gnnpipe.NodeLoader(graph, torch.arange(300), [3, 2, 2], x="x", y="y", **options))

    batches, counted = counts(store, lambda: epoch(store))
    assert counted["requests"] == len(batches) == 6
    for batch in batches:
        assert batch.x.equal(GRAPH.ndata["x"][batch.blocks[0].src_nodes])
        assert batch.y.equal(batch.seeds)
    assert_same_batches(batches, epoch(pickle.loads(pickle.dumps(store))))


def test_a_store_that_release_0_1_pickled_connects(server):
    data = pickle.dumps(gnnpipe.connect(server.address), 0)
    assert data.count(b"distributed.flight.") == 2
    assert pickle.loads(data.replace(b"distributed.flight.", b"distributed.")).num_nodes == 300


def test_link_batches_equal_the_local_ones(store):
    far, near = (
        gnnpipe.LinkLoader(graph, GRAPH.edge_index[:, :60], [-1, -1], x="x", batch_size=20, seed=1)
        for graph in (store, GRAPH)
    )
    assert_same_batches(far, near)


@pytest.mark.parametrize("names", [["edge_time"], ["node_time"], ["edge_time", "node_time"]])
def test_link_batches_in_time_equal_the_local_ones(store, names):
    times = {"edge_time": GRAPH.edata["time"], "node_time": torch.arange(300) % 50}
    options = {"negatives": 0, "seed_time": GRAPH.edata["time"][:200], "x": "x", "batch_size": 100, "seed": 1}
    far, near = (
        gnnpipe.LinkLoader(graph, GRAPH.edge_index[:, :200], [-1], **options, **{name: times[name] for name in names})
        for graph in (store, GRAPH)
    )
    assert_same_batches(far, near)


@pytest.mark.parametrize("searches", [True, False])
def test_looking_up_links_brings_no_edge_data(searches, monkeypatch):
    if not searches:
        monkeypatch.delattr(distributed.RemoteStore, "edges_between")
    graph = make_graph()
    graph.edata["wide"] = torch.zeros(graph.num_edges, 1000, dtype=torch.uint8)
    with distributed.GraphServer(graph, port=0) as server, gnnpipe.connect(server.address) as store:
        (batch,), counted = counts(store, lambda: list(gnnpipe.LinkLoader(store, graph.edge_index[:, :20], [1])))
    assert 0 < counted["reply_bytes"] - batch.blocks[0].edata["wide"].nbytes < (9000 if searches else 100_000)


def test_a_lookup_of_many_parallel_edges_is_refused():
    graph = gnnpipe.Graph.from_edges([0] * 100_000, [1] * 100_000)
    with distributed.GraphServer(graph, port=0) as server, gnnpipe.connect(server.address) as store:
        assert store.edges_between([1, 0], [0, 1])[0].tolist() == [1] * 100_000
        with pytest.raises(ValueError, match="max_reply_bytes"):
            store.edges_between([0] * 100_000, [1] * 100_000)


def test_the_cost_model(server):
    with gnnpipe.connect(server.address, edata=[]) as store:
        (blocks, _, _), counted = counts(store, lambda: store.sample_with_features(range(200), [9, 9], ["x"], ["y"]))
    assert blocks[0].edata == {}
    edges, rows = sum(block.num_edges for block in blocks), sum(block.num_dst for block in blocks)
    assert counted["request_bytes"] == pytest.approx(250 + 4 * 200, abs=100)
    model = 600 + (8 + 4) * edges + 8 * rows + (4 + 6) * blocks[0].num_src + 8 * 200
    assert counted["reply_bytes"] == pytest.approx(model, abs=200)


def test_replies_of_many_chunks():
    graph = make_graph(100_001, 700_001, weighted=False)
    seeds = torch.arange(graph.num_nodes)
    with distributed.GraphServer(graph, port=0) as server, gnnpipe.connect(server.address) as store:
        blocks, x, _ = store.sample_with_features(seeds, [-1], x=["x", "flag"])
    assert_same_blocks(blocks, sample_blocks(graph, seeds, [-1]))
    assert blocks[0].edge_weight is None
    assert all(x[name].equal(graph.ndata[name]) for name in x)


def test_ids_past_int32_travel_whole():
    ids = torch.tensor([2**31, 5])
    assert wire.decode(wire.in_chunks(wire.encode({"ids": wire.Ids(ids, 2**31)})))["ids"].equal(ids)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda s: sample_blocks(s, [0] * 20_001, [1]), ValueError, "20001 seeds.*limit of 20000.*max_seeds"),
        (lambda s: sample_blocks(s, [0], [1] * 4), ValueError, "4 layers.*max_layers"),
        (lambda s: sample_blocks(s, [0] * 20_000, [2**20] * 3, replace=True), ValueError, "max_reply_bytes"),
        (lambda s: sample_blocks(s, [0], [2**20, -1], replace=True), ValueError, "max_reply_bytes"),
        (lambda s: s.sample_neighbors([0] * 20_000, -1), ValueError, "max_reply_bytes"),
        (lambda s: sample_blocks(s, [0], [1], exclude=[0] * 60_000), ValueError, "max_request_bytes"),
        (lambda s: s.edges_between([0] * 20_001, [0] * 20_001), ValueError, "20001 src.*max_seeds"),
        (lambda s: random_walks(s, [0] * 1000, 1000), ValueError, "max_reply_bytes"),
        (lambda s: pinsage_blocks(s, [0] * 1000, [2], num_walks=1000), ValueError, "max_reply_bytes"),
        (lambda s: s.edges_between([0], [0], ["a"]), TypeError, "relations must be"),
        (lambda s: s.fetch_edge_data("p", [3000]), IndexError, "3000 edges"),
        (lambda s: s.edges_between([0], [0, 1]), ValueError, "one length"),
        (lambda s: sample_blocks(s, [300], [1]), IndexError, "is 300"),
        (lambda s: sample_blocks(s, [0], [1], exclude=[3000]), IndexError, "exclude.* is 3000"),
        (lambda s: sample_blocks(s, [0], [1], prob="q"), ValueError, r"prob is 'q'.*\['p', 'time'\]"),
        (lambda s: s.fetch_features("é" * 20_000, [0]), ValueError, "does not have"),
        (lambda s: s.sample_multilayer_neighbors([0], [1], colour=1), TypeError, "colour"),
        (lambda s: s.sample_with_features([0], [1], x="x"), TypeError, "list of names"),
        (lambda s: gnnpipe.connect(str(s.address), edata=["q"]), ValueError, r"edata names 'q'.*\['p', 'time'\]"),
        (lambda s: gnnpipe.connect((s.address.host, s.address.port)), ValueError, "address must be like"),
        (lambda s: gnnpipe.sample_neighbors(s, [0], 1), TypeError, "is a store"),
    ],
)
def test_refusals(store, call, error, message):
    with pytest.raises(error, match=message):
        call(store)
    assert store.fetch_features("y", [4]).tolist() == [4]


def request(store, **changes):
    fields = {"method": "blocks", "fingerprint": store.describe()["fingerprint"], "seed": 0}
    fields |= {"seeds": torch.tensor([1]), "fanouts": [2], "edata": [], "x": [], "y": [], "options": {}}
    return b"".join(part.tobytes() for part in wire.encode(fields | changes))


def framed(text):
    return struct.pack("<4sI", b"GNP2", len(text)) + text + bytes(-len(text) % 8)


def port_of(server):
    return int(server.address.rpartition(":")[2])


def authorized(server):
    return flight.FlightCallOptions(
        headers=[(b"authorization", tokens.bearer(tokens.published_token(port_of(server))))]
    )


def refusal(server, data):
    """The kind of error that the server names and its text, or None if it answers."""
    with flight.connect(server.address) as client:
        try:
            client.do_get(flight.Ticket(data), authorized(server)).read_all()
        except flight.FlightServerError as error:
            return json.loads(error.extra_info)
    return None


def test_malformed_requests(server, store):
    good = request(store)
    assert refusal(server, good) is None
    for data, message in [
        (b"", "malformed"),
        (pickle.dumps({"method": "blocks"}), "malformed"),
        (good[:-8], "ends too soon"),
        (good + bytes(8), "nothing else"),
        (bytes(200_001), "max_request_bytes"),
        (framed(b"[" * 100_000), "malformed"),
        (framed(b'{"a":{"__tensor__":["ids",[1000000000000]]}}'), "ends too soon"),
        (framed(b'{"a":{"__tensor__":["object",[1]]}}'), "no plain dtype"),
        (framed(b'{"a":{"__tensor__":["int8",[-1]]}}'), "no shape"),
        (request(store, method="__init__"), "method must be"),
        (request(store, fingerprint=0), "another graph"),
        (request(store, seeds=torch.tensor([-1])), "is -1"),
        (request(store, seed=0.5), "seed must be"),
        (framed(b'{"a":{"__dict__":[[{},1]]}}'), "malformed"),
    ]:
        assert message in refusal(server, data)[1]
    assert refusal(server, good) is None


@given(
    field=st.sampled_from(["seeds", "fanouts", "x", "options", "seed", "replace", "prob", "exclude", "edge_dir"]),
    value=st.recursive(st.none() | st.integers() | st.floats() | st.text(max_size=2), st.lists, max_leaves=3),
)
def test_any_value_is_answered_or_named(server, store, field, value):
    change = {"options": {field: value}} if field in ("replace", "prob", "exclude", "edge_dir") else {field: value}
    assert (refusal(server, request(store, **change)) or ["ValueError"])[0] in wire.REFUSALS


def test_other_addresses_need_a_token_and_tls(monkeypatch, tmp_path):
    monkeypatch.setattr("gnnpipe.distributed.flight.server._Endpoint", None)  # nothing here can open a socket
    monkeypatch.setattr("gnnpipe.distributed.flight.client.flight", None)
    for host in ("0.0.0.0", "::", "", "graphs.invalid", "127.0.0.1.invalid"):
        for options in ({}, {"token": "t"}, {"certificate": "c", "key": "k"}):
            with pytest.raises(ValueError, match="not loopback"):
                distributed.GraphServer(GRAPH, host, **options)
    with pytest.raises(SystemExit, match="not loopback"):
        main(["serve", str(tmp_path), "--host", "graphs.invalid"])
    with pytest.raises(ValueError, match="no TLS"):
        gnnpipe.connect("graphs.invalid:1", token="t")
    with pytest.raises(ValueError, match="address must be like"):
        gnnpipe.connect("http://localhost")


@pytest.mark.skipif(not shutil.which("openssl"), reason="makes a certificate with openssl")
def test_token_and_tls(tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    with distributed.GraphServer(GRAPH, port=0, token="right", certificate=certificate, key=key) as server:
        with gnnpipe.connect(server.address, token="right", certificate=certificate) as store:
            assert store.fetch_features("y", [4]).tolist() == [4]
        for token in (None, "wrong"):
            with pytest.raises(PermissionError, match="token"):
                gnnpipe.connect(server.address, token=token, certificate=certificate)
        untrusted, plain = server.address, server.address.replace("+tls", "")
        for address in (untrusted, plain):
            with pytest.raises(ConnectionError, match="TLS"):
                gnnpipe.connect(address, token="right", retries=0)


def test_by_default_only_the_owner_of_the_token_file_gets_in(monkeypatch, tmp_path):
    with distributed.GraphServer(GRAPH, port=0) as server:
        file = tokens.token_file(port_of(server))
        assert os.name != "posix" or file.stat().st_mode & 0o077 == 0
        with flight.connect(server.address) as client, pytest.raises(flight.FlightUnauthenticatedError):
            list(client.do_action("describe"))
        with monkeypatch.context() as patch:
            patch.setattr(Path, "home", lambda: tmp_path)  # as for another user
            with pytest.raises(PermissionError, match="only its own user"):
                gnnpipe.connect(server.address)
        store, token = gnnpipe.connect(server.address, retries=40), file.read_text()
    assert not file.exists()
    with store, distributed.GraphServer(GRAPH, port=port_of(server)):
        assert store.fetch_features("y", [4]).tolist() == [4]
        with pytest.raises(PermissionError):
            gnnpipe.connect(server.address, token=token)
    (tmp_path / ".cache").touch()
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    with pytest.raises(OSError, match="a token of your own"):
        distributed.GraphServer(GRAPH, port=0)


@pytest.mark.parametrize("change", ["weights", "no weights", "edge order", "one label", "one label in its huge file"])
def test_a_server_that_comes_back_with_another_graph(change, tmp_path, monkeypatch):
    src, dst = GRAPH.edge_index
    weight, y = torch.ones(3000), torch.arange(300)
    graph = gnnpipe.Graph.from_edges(src, dst, 300, weight, {"y": y})
    if "huge" in change:
        monkeypatch.setattr("gnnpipe.distributed.flight.server._MAX_DIGESTED", 0)
        monkeypatch.setattr("gnnpipe.distributed.flight.server.digest", None)
        monkeypatch.setattr("gnnpipe.storage.folders._MIN_STAMPED", 0)
    gnnpipe.save(graph, tmp_path)
    with distributed.GraphServer(tmp_path, port=0) as server:
        store = gnnpipe.connect(server.address)
    with distributed.GraphServer(tmp_path if "huge" in change else graph, port=port_of(server)):
        sample_blocks(store, [0], [2])
    if "huge" in change:
        np.load(next(tmp_path.glob("*/*ndata-y.npy")), mmap_mode="r+")[101] = 0
    else:
        weight[1234], y[101] = 1 + (change == "weights"), 101 + (change == "one label")
        src, dst = GRAPH.edge_index.flip(1) if change == "edge order" else (src, dst)
        gnnpipe.save(gnnpipe.Graph.from_edges(src, dst, 300, None if "no" in change else weight, {"y": y}), tmp_path)
    again = distributed.GraphServer(tmp_path, port=port_of(server))
    with store, again, pytest.raises(ValueError, match="another graph"):
        sample_blocks(store, [0], [2])


def test_a_client_that_reads_nothing_holds_only_a_few_replies():
    graph = gnnpipe.Graph.from_edges([0], [0], ndata={"x": torch.ones(1, 2**20, dtype=torch.uint8)})
    with distributed.GraphServer(graph, port=0, num_threads=1) as server, gnnpipe.connect(server.address) as store:
        ask = {"method": "node_data", "fingerprint": store.describe()["fingerprint"], "name": "x", "ids": [0] * 40}
        ticket = flight.Ticket(b"".join(part.tobytes() for part in wire.encode(ask)))
        with flight.connect(server.address) as client, ThreadPoolExecutor(6) as pool:
            resume = threading.Event()

            def read_late():
                reader = client.do_get(ticket, authorized(server))
                resume.wait(60)
                return sum(len(chunk.data) for chunk in reader)

            sizes = [pool.submit(read_late) for _ in range(6)]
            while (so_far := store.describe()["counts"])["requests"] < 6 or so_far["reply_bytes"] < 2 * 40 * 2**20:
                time.sleep(0.01)
            for _ in range(3):  # another connection is served, after whatever the one worker was given before
                assert store.fetch_features("x", []).shape == (0, 2**20)
            made = store.describe()["counts"]["reply_bytes"] // (40 * 2**20)
            resume.set()
            assert [size.result(60) // 2**20 for size in sizes] == [40] * 6
    assert made == 2
    assert not server._endpoint.window.open


def test_leaving_a_loop_ends_its_retries():
    with distributed.GraphServer(GRAPH, port=0) as server:
        store = gnnpipe.connect(server.address, timeout=3600, retries=10**6)
        batches = iter(gnnpipe.NodeLoader(store, range(300), [2], batch_size=10, num_threads=1, prefetch=1))
        next(batches)
        while store.describe()["counts"]["requests"] < 2:  # closing waits for that answer, so the next batch is ready
            time.sleep(0.01)
    ask, is_asking = store._ask, threading.Event()
    with ThreadPoolExecutor(1) as pool, store:
        store._ask = lambda *arguments, **named: is_asking.set() or ask(*arguments, **named)
        next(batches)
        assert is_asking.wait(20)
        pool.submit(batches.close).result(20)


def test_a_taken_port(server):
    with pytest.raises(OSError, match="cannot listen"):
        distributed.GraphServer(GRAPH, port=port_of(server))
    gnnpipe.connect(server.address).close()


def test_waiting_is_bounded():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(ConnectionError, match="in 3 tries"):
            gnnpipe.connect(address, retries=2)
    with distributed.GraphServer(GRAPH, port=0, num_threads=1) as server:
        store, release = gnnpipe.connect(server.address), threading.Event()
        server._endpoint.workers.submit(release.wait, 10)
        store.timeout = 0.1
        with pytest.raises(TimeoutError, match=r"0\.1 s"):
            store.fetch_features("y", [4])
        release.set()
        store.close()
        with pytest.raises(ValueError, match="closed"):
            store.fetch_features("y", [4])


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
def test_a_server_killed_and_restarted_mid_epoch(tmp_path):
    def serve(port):
        return python("-m", "gnnpipe", "serve", tmp_path, "--port", port)

    gnnpipe.save(GRAPH, tmp_path)
    process = serve(0)
    try:
        address = process.stdout.readline().split()[-1]
        with gnnpipe.connect(address, retries=40) as store:
            loader = gnnpipe.NodeLoader(store, range(300), [3, 3], x="x", y="y", batch_size=10, num_threads=2)
            expected, batches = list(loader), []
            loader.set_epoch(0)
            for batch in loader:
                batches.append(batch)
                if len(batches) == 10:
                    end(process)
                    process = serve(address.rpartition(":")[2])
            assert_same_batches(batches, expected)
            assert 0 < store.describe()["counts"]["requests"] <= 20
        process.terminate()
        assert process.wait(20) == 0
    finally:
        end(process)
