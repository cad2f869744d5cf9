"""The replacement loaders against PyG's own, where pyg-lib is installed, and against their rules everywhere."""

import copy
import itertools
from collections import Counter

import pytest
import torch

from gnnpipe import interop
from tests.interop.inputs import NUM_NODES, RELATIONS, peer, typed_edges
from tests.sampling_reference import evenly, fits

pyg = peer("torch_geometric")
Data, HeteroData = pyg.data.Data, pyg.data.HeteroData
LinkNeighborLoader, NeighborLoader = interop.LinkNeighborLoader, interop.NeighborLoader


def plain(num_nodes=30, num_edges=90):
    return Data(
        x=torch.randn(num_nodes, 2),
        edge_index=torch.randint(num_nodes, (2, num_edges)),
        edge_attr=torch.randn(num_edges, 2),
        y=torch.arange(num_nodes).numpy(),
        time=torch.randint(9, (num_nodes,)),
        edge_time=torch.randperm(num_edges),
        name="plain",
        whole=torch.ones(7),
    )


def typed():
    data = HeteroData()
    for kind, count in NUM_NODES.items():
        data[kind].x = torch.randn(count, 2)
    data["user"].time = torch.randint(9, (NUM_NODES["user"],))
    for relation, edge_index in typed_edges().items():
        data[relation].update({"edge_index": edge_index, "edge_attr": torch.randn(25), "edge_time": torch.randperm(25)})
    return data


def star(degree, **attributes):
    """Edge i goes from node i + 1 to node 0."""
    leaves = torch.arange(1, degree + 1)
    return Data(edge_index=torch.stack([leaves, leaves * 0]), num_nodes=degree + 1, **attributes)


def sampler_of(data, **options):
    return interop.NeighborSampler(data, [-1, -1], **options)


def canonical(batch):
    """Every attribute, as plain values that do not depend on the order of nodes within a hop, or of edges."""
    is_typed = isinstance(batch, HeteroData)
    node_stores = dict(batch.node_items()) if is_typed else {"": batch}
    edge_stores = dict(batch.edge_items()) if is_typed else {("", "", ""): batch}
    out, names = {}, {}
    for kind, store in node_stores.items():
        names[kind] = list(zip(store["n_id"].tolist(), store.get("batch", store["n_id"]).tolist(), strict=True))
        counts = store.get("num_sampled_nodes", [len(names[kind])])
        hops = [hop for hop, count in enumerate(counts) for _ in range(count)]
        columns = [store[key].tolist() for key in ("x", "y", "time") if key in store]
        out[kind, "nodes"] = sorted(zip(hops, names[kind], *columns, strict=True))
        out[kind, "seeds"] = names[kind][: counts[0] if "num_sampled_nodes" in store else store.get("batch_size", 0)]
    for relation, store in edge_stores.items():
        if "edge_index" in store:
            ends = [[names[relation[2 * end]][i] for i in store["edge_index"][end].tolist()] for end in (0, 1)]
            counts = store.get("num_sampled_edges", [len(ends[0])])
            hops = [hop for hop, count in enumerate(counts) for _ in range(count)]
            keys = ("e_id", "edge_attr", "edge_time") if "num_sampled_edges" in store else ()
            out[relation, "edges"] = sorted(
                zip(hops, *ends, *(store[k].tolist() for k in keys if k in store), strict=True)
            )
    by_order = {"n_id", "batch", "x", "y", "time", "edge_index", "e_id", "edge_attr", "edge_time"}
    for number, store in enumerate(batch.stores):
        for key, value in store.items():
            is_tensor = isinstance(value, torch.Tensor)
            out[number, key] = (value.dtype, value.shape, key in by_order or value.tolist()) if is_tensor else value
    return out


def assert_as_pyg(name, data, *arguments, **options):
    peer("pyg_lib")
    ours, theirs = (getattr(module, name)(data, *arguments, **options) for module in (interop, pyg.loader))
    with_hook = getattr(interop, name)(data, *arguments, **options, transform_sampler_output=lambda out: out)
    assert len(ours) == len(theirs)
    for batch, filtered, expected in zip(ours, with_hook, theirs, strict=True):
        assert type(batch) is type(expected)
        assert canonical(batch) == canonical(filtered) == canonical(expected)


def test_full_fanout_batches_equal_pygs(edges):
    edge_index, num_nodes = edges
    seeds = torch.randperm(num_nodes)[:12]
    assert_as_pyg("NeighborLoader", Data(edge_index=edge_index, num_nodes=num_nodes), [-1, -1], seeds, batch_size=5)


OPTIONS = {
    "directional": {},
    "disjoint": {"disjoint": True},
    "bidirectional": {"subgraph_type": "bidirectional"},
    "induced": {"subgraph_type": "induced"},
    "node time": {"time_attr": "time"},
    "edge time": {"time_attr": "edge_time"},
    "last": {"time_attr": "edge_time", "temporal_strategy": "last"},
}


@pytest.mark.parametrize("batch_size", [4, 10**6])  # several batches in a pass, and one
@pytest.mark.parametrize("make", [plain, typed])
@pytest.mark.parametrize("option", OPTIONS)
def test_node_batches_equal_pygs(option, make, batch_size):
    data, options = make(), dict(OPTIONS[option], batch_size=batch_size)
    if option == "induced":
        peer("torch_sparse")
    if options.get("time_attr") == "edge_time":
        options["input_time"] = torch.randint(25, (9,))
    seeds = torch.randperm(13)[:9]
    fanouts = [2, 1, 2] if option == "last" else [-1, -1, -1]
    assert_as_pyg("NeighborLoader", data, fanouts, seeds if make is plain else ("user", seeds), **options)


@pytest.mark.parametrize("batch_size", [4, 10**6])
@pytest.mark.parametrize("relation", [None, RELATIONS[0], RELATIONS[2]])
@pytest.mark.parametrize("option", ["directional", "disjoint", "edge time"])
@pytest.mark.parametrize("mode", [None, "binary", "triplet"])
def test_link_batches_equal_pygs(mode, option, relation, batch_size):
    data, options = plain() if relation is None else typed(), dict(OPTIONS[option], batch_size=batch_size)
    pairs = torch.randint(7, (2, 10))
    if mode is not None:  # with all the weight on one node, both libraries draw the same negatives
        counts = [30, 30] if relation is None else [NUM_NODES[kind] for kind in relation[::2]]
        options["neg_sampling"] = pyg.sampler.NegativeSampling(
            mode, 2, torch.eye(counts[0])[5], torch.eye(counts[1])[6]
        )
    if mode != "triplet":
        options["edge_label"] = torch.arange(10) % 3
    if "time_attr" in options:
        options["edge_label_time"] = torch.randint(25, (10,))
    assert_as_pyg("LinkNeighborLoader", data, [-1, -1], pairs if relation is None else (relation, pairs), **options)


def test_each_way_to_name_inputs_means_what_it_does_in_pyg():
    data, hetero = plain(), typed()
    for inputs in (None, data.time > 4, [5, 2]):
        assert_as_pyg("NeighborLoader", data, [-1], inputs, batch_size=8, drop_last=inputs is None)
    assert_as_pyg("NeighborLoader", data, [], [5, 2], input_id=torch.tensor([70, 80]))
    assert_as_pyg("NeighborLoader", data, [-1], batch_size=2, sampler=[9, 3, 4])
    assert_as_pyg("NeighborLoader", hetero, dict(zip(RELATIONS, [[-1, 0], [0, -1], [-1, -1]], strict=True)), "item")
    assert_as_pyg("LinkNeighborLoader", data, [-1], batch_size=50)
    for inputs in (RELATIONS[0], ("user", "item"), (RELATIONS[1], None)):
        assert_as_pyg("LinkNeighborLoader", hetero, [-1], inputs, batch_size=20)


@pytest.mark.parametrize("keep_list", [False, True])
def test_an_adj_t_comes_back_as_pygs(keep_list):
    peer("pyg_lib"), peer("torch_sparse")
    data = plain()
    data = pyg.transforms.ToSparseTensor("edge_time", remove_edge_index=not keep_list)(
        Data(data.x, data.edge_index, edge_time=data.edge_time.float())
    )
    ours, theirs = (module.NeighborLoader(data, [-1, -1])([3, 4]) for module in (interop, pyg.loader))
    matrices = [b.adj_t.to_dense()[b.n_id.argsort()][:, b.n_id.argsort()] for b in (ours, theirs)]
    assert matrices[0].equal(matrices[1])


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_sparse_features_stay_sparse(layout):
    batch = NeighborLoader(star(3, x=torch.eye(4).to_sparse(layout=layout)), [1])([0])
    assert batch.x.layout == layout
    assert batch.x.to_dense().equal(torch.eye(4)[batch.n_id])


def test_a_native_adj_t_works_too():
    matrix = torch.tensor([[0, 2.0, 0], [0, 0, 3], [5, 7, 0]])
    batch = NeighborLoader(Data(adj_t=matrix.to_sparse_csr(), num_nodes=3), [-1])([1])
    assert (batch.n_id.tolist(), batch.adj_t.to_dense().tolist()) == ([1, 2], [[0, 3], [0, 0]])


@pytest.mark.parametrize("batch_size", [3, 40_000])
@pytest.mark.parametrize("replace", [False, True])
def test_each_node_is_expanded_once_with_the_fanout_of_its_hop(replace, batch_size):
    data, fanouts = plain(200, 1200), [5, 2, 3]
    degree = data.edge_index[1].bincount(minlength=200)
    seeds = torch.tensor([8, 8, 1, 50, 3, 9, 70])
    for batch in NeighborLoader(data, fanouts, seeds, replace=replace, batch_size=batch_size):
        assert batch.n_id[: batch.batch_size].equal(seeds[batch.input_id])
        assert batch.n_id[batch.edge_index].equal(data.edge_index[:, batch.e_id])
        assert batch.x.equal(data.x[batch.n_id])
        assert batch.edge_attr.equal(data.edge_attr[batch.e_id])
        assert len(batch.n_id.unique()) == len(batch.n_id) - batch.batch_size + len(seeds[batch.input_id].unique())
        fanout = torch.tensor([*fanouts, 0]).repeat_interleave(torch.tensor(batch.num_sampled_nodes))
        expected = fanout * degree[batch.n_id].sign() if replace else fanout.minimum(degree[batch.n_id])
        assert batch.edge_index[1].bincount(minlength=batch.num_nodes).equal(expected)
        ends = list(itertools.accumulate(batch.num_sampled_nodes))
        for hop, (src, dst) in enumerate(batch.edge_index.split(batch.num_sampled_edges, 1)):
            assert set(range(ends[hop], ends[hop + 1])) <= set(src.tolist()) <= set(range(ends[hop + 1]))
            assert dst.max() < ends[hop]


def test_draws_are_even_also_across_the_batches_of_one_pass():
    loader = NeighborLoader(star(4), [2], torch.zeros(1440, dtype=torch.int64))
    drawn = [tuple(sorted(batch.e_id.tolist())) for batch in loader]
    assert loader._passes.batches_per_task > 1
    pairs = list(itertools.combinations(range(4), 2))
    assert fits(zip(drawn[::2], drawn[1::2], strict=True), evenly(itertools.product(pairs, pairs)))


def test_draws_follow_the_weights():
    data = star(3, weight=torch.tensor([1.0, 0.0, 3.0]))
    (batch,) = NeighborLoader(data, [1], [0] * 2000, weight_attr="weight", disjoint=True, batch_size=2000)
    assert fits(batch.e_id.tolist(), {0: 0.25, 2: 0.75})


def test_a_seed_sees_edges_up_to_and_at_its_time():
    base, data = 2**60, star(3)
    data.edge_time = base + torch.tensor([2, 0, 1])
    loader = NeighborLoader(data, [-1], [0, 0, 0], [base - 1, base + 1, 2**63 - 1], time_attr="edge_time")
    assert [sorted(batch.e_id.tolist()) for batch in loader] == [[], [1, 2], [0, 1, 2]]


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({}, evenly(range(4))),
        ({"dst_weight": torch.tensor([0.0, 1, 3, 0])}, {1: 0.25, 2: 0.75}),
        ({"time": 5}, evenly([0, 1, 3])),
        ({"time": 5, "dst_weight": torch.tensor([0.0, 1, 3, 4])}, {1: 0.2, 3: 0.8}),
    ],
)
def test_negatives_follow_the_weights_among_the_nodes_that_exist(options, chances):
    data, pairs = star(3, time=torch.tensor([5, 1, 9, 2])), torch.zeros(2, 1, dtype=torch.int64)
    timing = {"time_attr": "time", "edge_label_time": [options["time"]]} if "time" in options else {}
    negatives = {"mode": "triplet", "amount": 2000, "dst_weight": options.get("dst_weight")}
    (batch,) = LinkNeighborLoader(data, [0], pairs, neg_sampling=negatives, **timing)
    assert fits(batch.n_id[batch.dst_neg_index[0]].tolist(), chances)


def test_binary_negatives_are_counted_as_in_pyg_and_have_the_right_types():
    (batch,) = LinkNeighborLoader(typed(), [1], RELATIONS[0], neg_sampling_ratio=7.5, batch_size=25)
    assert Counter(batch["buys"].edge_label.tolist()) == {1: 25, 0: 188}
    for kind, ids in zip(("user", "item"), batch["buys"].edge_label_index, strict=True):
        assert batch[kind].n_id[ids].unique().tolist() == list(range(NUM_NODES[kind]))


def test_workers_change_nothing_and_epochs_differ():
    data, runs = plain(), []
    for workers in ({}, {"num_workers": 2, "persistent_workers": True, "prefetch_factor": 4, "pin_memory": True}):
        torch.manual_seed(0)
        loader = LinkNeighborLoader(data, [2, 2], neg_sampling="binary", shuffle=True, **workers)
        runs.append([[(batch.input_id.item(), batch.e_id.tolist()) for batch in loader] for _ in range(2)])
    assert runs[0] == runs[1]
    assert runs[0][0] != runs[0][1]
    assert sorted(index for index, _ in runs[0][0]) == list(loader.dataset)


def test_attributes_are_read_from_loader_data_for_each_batch():
    data = plain()
    loader = NeighborLoader(copy.copy(data), [1], transform=lambda batch: (batch.n_id, batch.get("y"), batch.x))
    del loader.data.y
    loader.data.n_id = torch.arange(30) + 100
    for step, (n_id, y, x) in enumerate(loader):
        assert (n_id[0], y) == (100 + step, None)
        assert x.equal(data.x[n_id - 100])
        data.x += 1


def write_through_numpy(data, key, values):
    data[key].numpy()[:] = values


def write_through_data(data, key, values):
    data[key].data.copy_(torch.tensor(values))


def replace_attribute(data, key, values):
    data[key] = torch.tensor(values, dtype=data[key].dtype)


WRITES = [write_through_numpy, write_through_data, replace_attribute]


def edges_of(loader):
    return [sorted(batch.e_id.tolist()) for batch in loader]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("key", ["time", "edge_time"])
def test_times_are_those_of_now(key, write):
    data = star(3, time=torch.tensor([0, 1, 9, 2], dtype=torch.int32), edge_time=torch.tensor([1, 9, 2]))
    seed_time = torch.tensor([5])
    loader = NeighborLoader(data, [-1], [0], seed_time, time_attr=key)
    stock = pyg.loader.NodeLoader(data, sampler_of(data, time_attr=key), torch.tensor([0]), seed_time)
    assert edges_of(loader) == edges_of(stock) == [[0, 2]]
    write(data, key, [0, 9, 1, 2][-len(data[key]) :])
    assert edges_of(loader) == edges_of(stock) == [[1, 2]]
    seed_time.numpy()[0] = 1
    assert edges_of(loader) == edges_of(stock) == [[1]]


def test_one_changed_time_among_many_is_noticed():
    count = 200_000
    data = Data(edge_index=torch.arange(count).repeat(2, 1), num_nodes=count + 1, edge_time=torch.zeros(count).long())
    inputs = torch.tensor([77]), torch.tensor([5])
    loader = NeighborLoader(data, [-1], *inputs, time_attr="edge_time")
    assert edges_of(loader) == [[77]]
    data.edge_time.numpy()[77] = 6
    assert edges_of(pyg.loader.NodeLoader(data, loader.node_sampler, *inputs)) == [[]]
    data.edge_time.numpy()[77] = 5
    assert edges_of(loader) == [[77]]


@pytest.mark.parametrize("write", WRITES)
def test_weights_are_those_of_now(write):
    data = star(3, weight=torch.tensor([1.0, 0.0, 1.0]))
    loader = NeighborLoader(data, [2], [0], weight_attr="weight")
    assert edges_of(loader) == [[0, 2]]
    write(data, "weight", [0.0, 1.0, 1.0])
    assert edges_of(loader) == [[1, 2]]
    write(data, "weight", [0.0, -1.0, 1.0])
    with pytest.raises(ValueError, match="is -1"):
        edges_of(loader)


@pytest.mark.parametrize(("option", "ruled_out"), [("time_attr", 9), ("weight_attr", 0)])
def test_an_edge_that_is_ruled_out_within_a_pass_is_not_handed_out(option, ruled_out):
    data = star(3, edge_value=torch.ones(3).long())
    times = [5] * 4 if option == "time_attr" else None
    for step, batch in enumerate(NeighborLoader(data, [3], [0] * 4, times, **{option: "edge_value"})):
        assert sorted(batch.e_id.tolist()) == list(range(step, 3))
        data.edge_value.numpy()[: step + 1] = ruled_out


def test_an_edge_that_is_let_in_within_a_pass_is_handed_out():
    data = star(3, edge_value=torch.zeros(3))
    for step, batch in enumerate(NeighborLoader(data, [3], [0] * 4, weight_attr="edge_value")):
        assert sorted(batch.e_id.tolist()) == list(range(step))
        data.edge_value[: step + 1] = 1


def test_workers_hand_out_nothing_from_before_a_write():
    data = plain(20_000, 400_000)
    data.x.zero_()
    for step, batch in enumerate(NeighborLoader(data, [20, 20], batch_size=4000, num_workers=2)):
        assert batch.x.eq(step).all()
        data.x += 1


@pytest.mark.parametrize(("negatives", "shift"), [(None, 0), ("binary", 1)])
def test_labels_are_read_when_their_batch_is_handed_out(negatives, shift):
    labels = torch.zeros(90)
    for step, batch in enumerate(LinkNeighborLoader(plain(), [1], edge_label=labels, neg_sampling=negatives)):
        assert batch.edge_label[0] == step + shift
        labels += 1


def test_the_loops_modes_change_no_batch():
    def labels_and_edges():
        loader = LinkNeighborLoader(data, [2], edge_label=labels, neg_sampling="binary", batch_size=9, seed=0)
        return [(batch.edge_label.dtype, batch.edge_label.tolist(), batch.x.tolist()) for batch in loader]

    data, labels = plain(), torch.ones(90).half()
    expected = labels_and_edges()
    for mode in (torch.autocast("cpu", torch.bfloat16), torch.inference_mode(), torch.device("meta")):
        with mode:
            assert labels_and_edges() == expected


def test_negatives_follow_the_weights_of_now():
    weight = torch.eye(30)[4].clone()
    loader = LinkNeighborLoader(plain(), [0], neg_sampling=("triplet", 1, None, weight), batch_size=90)
    for node in (4, 7):
        weight.data.copy_(torch.eye(30)[node])
        assert [batch.n_id[batch.dst_neg_index].unique().tolist() for batch in loader] == [[node]]


def test_features_that_are_unfrozen_later_get_their_gradient():
    data = plain()
    loader = NeighborLoader(data, [0], batch_size=30, num_workers=2)
    data.x.requires_grad_()
    next(iter(loader)).x.sum().backward()
    assert data.x.grad.eq(1).all()


@pytest.mark.parametrize("options", [{"seed": 0}, {}])
def test_loaders_over_different_pairs_draw_independent_negatives(options):
    data, drawn = plain(5000, 400), []
    for pairs in data.edge_index.chunk(2, 1):
        torch.manual_seed(0)
        loader = LinkNeighborLoader(data, [0], pairs, neg_sampling="binary", batch_size=50, **options)
        drawn.append(torch.cat([batch.n_id[batch.edge_label_index[:, 50:]] for batch in loader], 1))
    assert (drawn[0] == drawn[1]).sum() < 3


def test_gradients_reach_the_features_and_data_stays_as_it_was():
    data = plain()
    data.x.requires_grad_()
    before = data.to_dict()
    batches = list(NeighborLoader(data, [2], batch_size=8, num_workers=2))
    sum(batch.x.sum() for batch in batches).backward()
    assert data.x.grad[:, 0].equal(torch.cat([batch.n_id for batch in batches]).bincount().float())
    assert before.keys() == data.to_dict().keys()
    assert all(data[key] is value for key, value in before.items())


def test_links_of_a_relation_that_the_graph_lacks():
    (batch,) = LinkNeighborLoader(typed(), [1], (("item", "tag"), torch.tensor([[5], [1]])))
    src, dst = batch["item", "to", "tag"].edge_label_index
    assert (batch["item"].n_id[src], batch["tag"].n_id[dst]) == (5, 1)


def test_no_inputs_or_no_edges():
    assert list(LinkNeighborLoader(plain(), [2], torch.zeros(2, 0).long(), [], neg_sampling="binary")) == []
    assert list(NeighborLoader(plain(), [2], [])) == []
    (batch,) = NeighborLoader(Data(x=torch.ones(2, 1), edge_index=torch.zeros(2, 0).long()), [2, 2], batch_size=2)
    assert (batch.num_sampled_nodes, batch.edge_index.shape) == ([2, 0, 0], (2, 0))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: NeighborLoader((plain(), 3), [2]), TypeError, "Data or HeteroData"),
        (lambda: NeighborLoader(plain(), [2], typo=1), TypeError, "typo"),
        (lambda: NeighborLoader(plain(), [2], batch_sampler=[[1]], distributed=True), ValueError, "batch_sampler"),
        (lambda: list(NeighborLoader(plain(), [2], batch_sampler=[[30]])), IndexError, "batch_sampler"),
        (lambda: next(iter(pyg.loader.NodeLoader(plain(), sampler_of(plain()), [30]))), IndexError, "is 30"),
        (lambda: NeighborLoader(star(1, adj_t=torch.eye(2).to_sparse()), [2]), ValueError, "delete one"),
        (lambda: NeighborLoader(plain(), 2), TypeError, "num_neighbors"),
        (lambda: NeighborLoader(plain(), [2, -2]), ValueError, r"num_neighbors\[1\]"),
        (lambda: NeighborLoader(plain(), [2], [30]), IndexError, r"input_nodes\[0\] is 30"),
        (lambda: NeighborLoader(plain(), [2], [-1]), IndexError, "is -1"),
        (lambda: NeighborLoader(typed(), [2]), ValueError, "input_nodes must be a node type"),
        (lambda: NeighborLoader(Data(edge_index=torch.tensor([[0], [3]]), num_nodes=3), [2]), IndexError, "is 3"),
        (lambda: NeighborLoader(plain(), [2], subgraph_type="full"), ValueError, "subgraph_type"),
        (lambda: NeighborLoader(plain(), [2], directed=False, disjoint=True), ValueError, "induced"),
        (lambda: NeighborLoader(plain(), [2], weight_attr="w"), ValueError, "weight_attr is 'w'"),
        (lambda: NeighborLoader(star(2, w=torch.tensor([1, -1])), [2], weight_attr="w"), ValueError, "is -1"),
        (lambda: NeighborLoader(plain(), [2], time_attr="whole"), ValueError, "time_attr is 'whole'"),
        (lambda: NeighborLoader(plain(), [2], time_attr="edge_time"), ValueError, "set input_time"),
        (lambda: NeighborLoader(plain(), [2], [0], [0.5], time_attr="time"), TypeError, "input_time"),
        (lambda: NeighborLoader(plain(), [2], [0], [1]), ValueError, "time_attr"),
        (lambda: NeighborLoader(plain(), [2], sampler=[1], shuffle=True), ValueError, "shuffle"),
        (lambda: list(NeighborLoader(plain(), [2], sampler=[30])), IndexError, "sampler"),
        (lambda: LinkNeighborLoader(plain(), [2], [[0], [30]]), IndexError, r"edge_label_index\[1\]"),
        (lambda: LinkNeighborLoader(plain(), [2], edge_label=[1]), ValueError, "edge_label"),
        (lambda: LinkNeighborLoader(plain(), [2], time_attr="time"), ValueError, "edge_label_time"),
        (lambda: LinkNeighborLoader(plain(), [2], [[0], [1]], [1], neg_sampling="triplet"), ValueError, "triplet"),
        (lambda: LinkNeighborLoader(plain(), [2], neg_sampling=("binary", 1, torch.ones(3))), ValueError, "src_weight"),
        (lambda: LinkNeighborLoader(typed(), [2], ("user", "sells", "item")), ValueError, "edge types are"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
