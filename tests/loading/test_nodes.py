"""NodeLoader and its features."""

import pickle
import tracemalloc
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import NodeLoader
from gnnpipe.sampling import labor_blocks
from gnnpipe.tensors.buffers import Buffers
from tests.loading.common import BOUGHT, BUYS, AskedOnce, Store, contents, random_graph, shop
from tests.sampling_reference import check_blocks, edge_lists, evenly, fits, star


@given(edge_lists(), st.lists(st.integers(-1, 4), min_size=1, max_size=3), st.integers(1, 5), st.data())
def test_batches_are_right(device, edges, fanouts, batch_size, data):
    count, *ends = edges
    edge_index = torch.tensor(ends, dtype=torch.int64, device=device)
    weight, x = torch.rand(edge_index.shape[1], device=device), torch.rand(count, 2, device=device)
    graph = gnnpipe.Graph.from_edges(*edge_index, count, weight, {"x": x})
    seeds = data.draw(st.lists(st.integers(0, count - 1), max_size=14))
    replace, weighted, out = (data.draw(st.booleans()) for _ in range(3))
    options = {"replace": replace, "prob": weight.round() if weighted else None, "edge_dir": "out" if out else "in"}
    loader = NodeLoader(
        graph, seeds, fanouts, x="x", y={"y": x}, edge_x=weight, batch_size=batch_size, shuffle=True, **options
    )
    seen = []
    for mb in loader:
        seen += mb.index.tolist()
        assert mb.seeds.tolist() == [seeds[i] for i in mb.index]
        allowed = weight.round() > 0 if weighted else None
        check_blocks(mb.blocks, mb.seeds, fanouts, edge_index.flip(0) if out else edge_index, count, allowed, replace)
        assert mb.x.equal(x[mb.blocks[0].src_nodes])
        assert mb.y["y"].equal(x[mb.seeds])
        for block, rows in zip(mb.blocks, mb.edge_x, strict=True):
            assert rows.equal(weight[block.edge_ids])
            assert block.weight.equal(rows)
    assert sorted(seen) == list(range(len(seeds)))


@pytest.mark.parametrize("num_nodes", [300, 20_000, 200_000])
def test_batches_sampled_together_under_each_way_of_numbering(num_nodes, device):
    graph = random_graph(num_nodes, 4 * num_nodes, device)
    loader = NodeLoader(graph.adj, torch.arange(300, device=device), [3, 6], batch_size=20)
    assert loader.batches_per_task > 1
    for mb in loader:
        check_blocks(mb.blocks, mb.seeds, [3, 6], gnnpipe.Graph(graph.adj).edge_index, num_nodes)
        assert all(block.indices.untyped_storage().nbytes() == block.indices.nbytes for block in mb.blocks)


def test_batches_sampled_together_are_uniform_and_independent():
    loader = NodeLoader(star(4), [0] * 2400, [2], batch_size=1)
    draws = [tuple(sorted(mb.blocks[0].edge_ids.tolist())) for mb in loader]
    subsets = list(combinations(range(4), 2))
    assert fits(zip(draws[::2], draws[1::2], strict=True), evenly((a, b) for a in subsets for b in subsets))


def test_same_at_any_thread_count_and_after_resuming():
    graph = random_graph()
    first, *others = (
        NodeLoader(graph, range(60), [2, 2], batch_size=1, shuffle=True, seed=5, num_threads=n) for n in range(3)
    )
    expected = contents(first)
    assert contents(others[0]) == expected != contents(first)
    batches = iter(others[1])
    for _ in range(21):
        next(batches)
    first.load_state_dict(pickle.loads(pickle.dumps(others[1].state_dict())))
    assert contents(first) == expected[21:]


def test_a_mask_names_its_true_nodes_and_batches_pickle():
    graph = random_graph()
    graph.ndata["train"] = torch.arange(60) % 25 == 0
    assert NodeLoader(graph, "train", [2]).seeds.tolist() == [0, 25, 50]
    (mb,) = NodeLoader(graph, graph.ndata["train"], [2], x="x")
    assert mb.seeds.tolist() == [0, 25, 50]
    assert contents([pickle.loads(pickle.dumps(mb))]) == contents([mb.to("cpu")]) == contents([mb])


@pytest.mark.parametrize(
    "keep",
    [lambda x: x, lambda x: x[1:, 3], lambda x: x.numpy()[1:], torch.Tensor.detach, lambda x: x.view(torch.int32)],
)
def test_held_features_are_never_overwritten(keep):
    x = torch.rand(60, 70_000)
    loader = NodeLoader(random_graph(), range(60), [0], x=x, batch_size=5, num_threads=2)
    loader.batches_per_task = 1
    held = [(keep(mb.x), mb.seeds) for number, mb in enumerate(loader) if number % 3 == 0]
    for _ in loader:
        pass
    assert all(np.array_equal(rows, keep(x[seeds])) for rows, seeds in held)


def test_buffers_are_reused_once_even_autograd_lets_go():
    buffers, rows, weight = Buffers(), torch.rand(8, 2**18).bfloat16(), torch.ones(1, requires_grad=True)
    first = buffers.gather(rows, torch.tensor([0, 1, 2, 3]))
    address, product = first.data_ptr(), (first * weight).sum()
    del first
    second = buffers.gather(rows, torch.tensor([4, 5, 6, 7]))
    assert second.data_ptr() != address
    product.backward()
    third = buffers.gather(rows, torch.tensor([7, 0, 2]))
    assert third.data_ptr() == address
    assert third.equal(rows[[7, 0, 2]])


@pytest.mark.parametrize("form", ["plain", "columns", "backwards", "big-endian", "deleted", "frozen"])
def test_read_only_features_are_not_copied_whole(form, tmp_path):
    values = np.random.default_rng(0).random((2000, 1000)).astype(">f4" if form == "big-endian" else "f4")
    np.save(tmp_path / "x.npy", values)
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    x = {
        "columns": x[:, ::2],
        "backwards": x[::-1],
        "frozen": np.frombuffer(values.tobytes(), "f4").reshape(x.shape),
    }.get(form, x)
    if form == "deleted":
        (tmp_path / "x.npy").unlink()
    graph = random_graph(2000)
    list(NodeLoader(graph, range(9), [2]))
    tracemalloc.start()
    (mb,) = NodeLoader(graph, range(9), [2], x=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
    assert np.array_equal(mb.x, x[mb.blocks[0].src_nodes.numpy()])


def test_a_saved_graph_gives_the_same_batches(tmp_path):
    graph = random_graph(3000, 9000)
    gnnpipe.save(graph, tmp_path / "graph")
    loaders = [NodeLoader(each, range(20), [2, 2], x="x", seed=0) for each in (graph, gnnpipe.load(tmp_path / "graph"))]
    assert contents(loaders[0]) == contents(loaders[1])


def test_trained_features_are_never_stale():
    x = torch.zeros(60, requires_grad=True)
    for step, mb in enumerate(NodeLoader(random_graph(), range(8), [2], x=x, batch_size=1, num_threads=2)):
        assert (mb.x == step).all()
        mb.x.sum().backward()
        x.data += 1
    assert (x.grad[:8] > 0).all()


def test_samplers_stand_in_for_fanouts():
    graph = random_graph()

    class Sampler:
        sample = staticmethod(partial(labor_blocks, graph, fanouts=[2, 3]))

    batches = list(NodeLoader(graph, range(9), Sampler.sample, x="x", batch_size=4, seed=0))
    assert contents(batches) == contents(NodeLoader(graph, range(9), Sampler(), x="x", batch_size=4, seed=0))
    for mb in batches:
        check_blocks(mb.blocks, mb.seeds, [2, 3], graph.edge_index, 60)
        assert mb.x[:, 0].equal(mb.blocks[0].src_nodes.float())
    with pytest.raises(TypeError, match="list of blocks"):
        list(NodeLoader(graph, [0], lambda seeds, generator: seeds))


def test_stores_give_blocks_and_features():
    graph, results = random_graph(), []
    for store, calls in ((Store(graph), 9), (AskedOnce(graph), 3)):
        x = {"remote": "x", "again": "x", "local": graph.ndata["x"]}
        results.append(list(NodeLoader(store, range(9), [2, 2], x=x, y="x", batch_size=3, seed=0)))
        assert len(store.calls) == calls
        for mb in results[-1]:
            check_blocks(mb.blocks, mb.seeds, [2, 2], graph.edge_index, 60)
            assert mb.x["remote"].equal(mb.x["local"])
            assert mb.y[:, 0].equal(mb.seeds.float())
    assert contents(results[0]) == contents(results[1])


@pytest.mark.parametrize(("num_threads", "calls"), [(None, 1), (4, 3)])
def test_a_collective_store_is_called_in_order_also_before_a_break(num_threads, calls):
    store = Store(random_graph())
    store.collective = True
    for _ in NodeLoader(store, range(9), [2], batch_size=1, num_threads=num_threads, prefetch=2):
        break
    assert store.calls == [("sample", [seed]) for seed in range(calls)]


def test_seeds_of_several_types():
    graph, seeds, seen = shop(), {"item": [3, 0, 3], "user": torch.arange(7) > 2}, []
    options = {"x": "x", "y": {"item": "x"}, "edge_x": {"buys": torch.arange(30)}, "batch_size": 3, "shuffle": True}
    for mb in NodeLoader(graph, seeds, [2, 2], **options):
        seen += [
            (kind, int(i), int(node)) for kind in seeds for i, node in zip(mb.index[kind], mb.seeds[kind], strict=True)
        ]
        for kind in seeds:
            assert mb.blocks[-1].dst_nodes[kind].equal(mb.seeds[kind])
            assert mb.x[kind].equal(graph.ndata[kind]["x"][mb.blocks[0].src_nodes[kind]])
        assert mb.y["item"].equal(mb.seeds["item"] + 100.0)
        assert mb.edge_x[0][BUYS].equal(mb.blocks[0][BUYS].edge_ids)
    assert sorted(seen) == [("item", 0, 3), ("item", 1, 0), ("item", 2, 3), *(("user", i, i + 3) for i in range(4))]


@pytest.mark.parametrize(("ties", "counts"), [(False, [0, 0, 1, 2]), (True, [0, 1, 2, 3])])
@pytest.mark.parametrize("convert", [np.array, lambda times: np.array(times, "datetime64[D]")])
def test_each_seed_keeps_its_time_through_a_shuffle(ties, counts, convert):
    options = {"edge_time": convert([2, 3, 4]), "seed_time": convert([1, 2, 3, 4]), "ties": ties}
    for mb in NodeLoader(star(3), [0] * 4, [-1], batch_size=3, shuffle=True, **options):
        assert mb.blocks[0].indptr.diff().tolist() == [counts[i] for i in mb.index]


def test_times_and_types_together():
    graph, time, cutoff = shop(), torch.arange(30), torch.tensor([0, 10, 20, 30])
    options = {"edge_time": {BUYS: time, BOUGHT: time}, "seed_time": {"item": cutoff}, "batch_size": 3, "shuffle": True}
    for mb in NodeLoader(graph, {"item": [1] * 4}, [-1], **options):
        assert mb.seed_time["item"].equal(cutoff[mb.index["item"]])
        expected = [int((graph[BUYS].edge_index[1, :end] == 1).sum()) for end in mb.seed_time["item"]]
        assert mb.blocks[0][BUYS].indptr.diff().tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": [0, 60]}, r"seeds\[1\] is 60"),
        ({"seeds": "x"}, "no boolean mask"),
        ({"seeds": [0.5]}, "seeds must hold integers"),
        ({"seeds": {"user": [0]}}, "no node types"),
        ({"fanouts": 5}, "fanouts must be a list"),
        ({"x": torch.ones(59)}, "x has shape"),
        ({"x": {"a": np.broadcast_to(1.0, [61])}}, r"x\['a'\] has shape"),
        ({"y": [0, 1]}, "y has shape"),
        ({"x": "missing"}, "'missing'"),
        ({"edge_x": torch.ones(60)}, "edge_x has shape"),
        ({"prob": torch.ones(3)}, "prob has shape"),
        ({"edge_dir": "up"}, "edge_dir"),
        ({"edge_time": torch.arange(400)}, "seed_time"),
        ({"seed_time": [1, 2]}, "edge_time or node_time"),
        ({"edge_time": torch.arange(400), "seed_time": [1]}, "seed_time has shape"),
        ({"seed_weight": [1]}, "seed_weight has shape"),
        ({"seed_weight": [1, -1]}, r"seed_weight\[1\] is -1"),
        ({"seed_weight": "missing"}, "'missing'"),
        ({"graph": torch.eye(3)}, "sparse"),
    ],
)
def test_bad_input_is_refused_when_the_loader_is_built(options, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        NodeLoader(**{"graph": random_graph(), "seeds": [0, 1], "fanouts": [2], **options})


def test_blocks_that_do_not_line_up_with_the_labels_are_refused():
    graph = random_graph()

    class Sorting(Store):
        def sample_multilayer_neighbors(self, seeds, fanouts, **options):
            return super().sample_multilayer_neighbors(seeds.sort().values, fanouts, **options)

    sampler = partial(Sorting(graph).sample_multilayer_neighbors, fanouts=[2])
    for source, fanouts in ((graph, sampler), (Sorting(graph), [2])):
        with pytest.raises(ValueError, match="must keep the seeds"):
            list(NodeLoader(source, [3, 1], fanouts, y="x"))


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_unsigned_labels_are_gathered(dtype):
    (mb,) = NodeLoader(random_graph(), [3, 1], [2], y=np.arange(60, dtype=dtype) + 40000)
    assert (mb.y.numpy().dtype, mb.y.numpy().tolist()) == (dtype, [40003, 40001])
    many = Buffers().gather(mb.y, torch.ones(2**19, dtype=torch.int64))
    assert (many.numpy() == 40001).all()


def test_features_too_short_for_a_store_of_unknown_size_are_named():
    store = Store(random_graph())
    del store.num_nodes
    with pytest.raises(IndexError, match="is 30, but there are 9 rows in y"):
        list(NodeLoader(store, [30], [2], y=torch.zeros(9)))


def test_strings_dates_and_sparse_features_arrive_by_row():
    graph, dense = random_graph(), torch.rand(60, 9).round()
    names, dates = [f"node {i}" for i in range(60)], np.arange(60).astype("datetime64[D]")
    given = {"name": names, "array": np.array(names), "date": dates}
    graph.ndata["sparse"] = given["sparse"] = dense.to_sparse()
    graph.ndata.update(given)
    for x in (given, {key: key for key in given}):
        for mb in NodeLoader(graph, range(9), [2], x=x, y=names, batch_size=2, device="cpu", num_threads=2):
            nodes = mb.blocks[0].src_nodes
            assert mb.x["name"].tolist() == mb.x["array"].tolist() == [names[node] for node in nodes]
            assert mb.y.tolist() == [names[seed] for seed in mb.seeds]
            assert mb.x["date"].equal(nodes * 86_400 * 10**9)
            assert mb.x["sparse"].layout == torch.sparse_csr
            assert mb.x["sparse"].to_dense().equal(dense[nodes])


def test_dates_as_edge_data_are_in_the_unit_of_seed_time():
    days = np.array(["2024-01-01", "2024-01-02"], "datetime64[us]")
    (mb,) = NodeLoader(star(1), [0], [-1], edge_x=days[:1], edge_time=days[:1], seed_time=days[1:])
    assert (mb.seed_time - mb.edge_x[0]).tolist() == [86_400 * 10**9]


@pytest.mark.parametrize("weight", [[1, 0, 9] * 1000, "w"], ids=["given", "named"])
def test_seeds_are_drawn_by_weight(weight):
    graph = random_graph()
    graph.ndata["w"] = [1.0, 0.0, 9.0] * 20
    loader, resumed = (NodeLoader(graph, [0, 1, 2] * 1000, [0], seed_weight=weight, seed=n) for n in range(2))
    first = torch.cat([mb.seeds for mb in loader]).tolist()
    assert len(first) == 3000
    assert fits(first, {0: 0.1, 2: 0.9})
    batches = iter(loader)
    assert next(batches).seeds.tolist() != first[:1024]
    resumed.load_state_dict(loader.state_dict())
    assert contents(resumed) == contents(batches)
    with pytest.raises(ValueError, match="seed_weight=True"):
        NodeLoader(graph, [0, 1, 2] * 1000, [0]).load_state_dict(loader.state_dict())


def test_seed_weights_span_types_and_are_read_for_each_pass():
    weight = {"user": np.zeros(7), "item": torch.zeros(4)}
    loader = NodeLoader(shop(), {"user": range(7), "item": range(4)}, [1], seed_weight=weight)
    with pytest.raises(ValueError, match="zero for every seed"):
        list(loader)
    weight["item"][2] = 1
    (mb,) = loader
    assert (mb.seeds["user"].tolist(), mb.seeds["item"].tolist()) == ([], [2] * 11)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("typed", [False, True])
def test_seed_time_and_features_by_name_on_every_kind_of_graph(typed, stored):
    graph = shop() if typed else random_graph(num_edges=30)
    cutoffs = torch.arange(4 if typed else 60) * 9
    (graph.ndata["item"] if typed else graph.ndata)["t"] = cutoffs
    edge_time = dict.fromkeys([BUYS, BOUGHT], torch.arange(30)) if typed else torch.arange(30)
    seeds, by_seed = ({"item": value} if typed else value for value in ([3, 1, 2], cutoffs[[3, 1, 2]]))
    options = {"x": "x", "y": "t", "edge_time": edge_time, "batch_size": 2, "shuffle": True, "seed": 0}
    expected = contents(NodeLoader(graph, seeds, [2, 2], seed_time=by_seed, **options))
    for source in (Store(graph), AskedOnce(graph)) if stored else [graph]:
        assert contents(NodeLoader(source, seeds, [2, 2], seed_time="t", **options)) == expected


@pytest.mark.parametrize("typed", [False, True])
def test_every_option_by_name_on_the_graph_service(typed):
    pytest.importorskip("pyarrow")
    graph = shop() if typed else random_graph(num_edges=30)
    for edges in graph.relations.values() if typed else [graph]:
        edges.edata["t"] = np.datetime64("2024-01-01") + np.arange(30)
    seeds = {"item": [3, 1, 2]} if typed else [3, 1, 2]
    options = {"x": "x", "edge_x": "t", "edge_time": "t", "seed_time": np.datetime64("2024-01-20"), "batch_size": 2}

    def seen(source):
        batches = list(NodeLoader(source, seeds, [-1], window=np.timedelta64(15, "D"), **options))
        return contents([mb.seeds, mb.seed_time, mb.x, mb.edge_x] for mb in batches)

    with gnnpipe.distributed.GraphServer(graph, port=0) as server, gnnpipe.connect(server.address) as store:
        assert seen(store) == seen(graph)
    with pytest.raises(ValueError, match="no data of its edges by name"):
        seen(Store(graph))


def test_a_typed_store_names_the_type_that_lacks_a_feature():
    graph = shop()
    graph.ndata["item"]["price"] = torch.ones(4)
    (mb,) = NodeLoader(Store(graph), {"item": [0]}, [2], x="price")
    assert list(mb.x) == ["item"]
    with pytest.raises(ValueError, match=r"x\['user'\] names 'price'"):
        list(NodeLoader(Store(graph), {"item": [0]}, [2], x={"user": "price"}))


def test_dates_are_not_compared_with_a_stores_numbers():
    graph, day = star(3), np.datetime64("2024-01-02")
    graph.edata["number"], graph.edata["date"] = [0, 1, 2], day + np.arange(-1, 2)
    with pytest.raises(TypeError, match="seed_time holds dates"):
        list(NodeLoader(Store(graph), [0], [-1], edge_time="number", seed_time=day))
    (mb,) = NodeLoader(Store(graph), [0], [-1], edge_time="date", seed_time=day)
    assert mb.blocks[0].edge_ids.tolist() == [0]


@pytest.mark.parametrize("wrap", [lambda graph: graph, Store], ids=["local", "stored"])
def test_window_and_names_reach_the_sampler(wrap):
    graph, start = star(3), np.datetime64("2024-01-01")
    graph.edata["t"], graph.edata["w"] = [1, 5, 9], [1.0, 0.0, 1.0]
    graph.edata["date"] = start + np.array([1, 5, 9])
    for options, edges in (
        ({"edge_time": "t", "seed_time": 10, "window": 6}, [1, 2]),
        ({"edge_time": "date", "seed_time": [start + 10], "window": np.timedelta64(6, "D")}, [1, 2]),
        ({"prob": "w"}, [0, 2]),
    ):
        (mb,) = NodeLoader(wrap(graph), [0], [3], **options)
        assert mb.blocks[0].edge_ids.tolist() == edges
