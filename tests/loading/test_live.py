"""A loader reads its arguments as they are, and is not swayed by the modes of the loop's thread."""

import numpy as np
import pytest
import torch

import gnnpipe
from gnnpipe import GraphLoader, LinkLoader, NodeLoader
from tests.loading.common import Store, contents, paths, random_graph, shop, workers
from tests.sampling_reference import star

MEMORIES = {
    "tensor": lambda: torch.zeros(60),
    "array": lambda: np.zeros(60),
    "backwards": lambda: np.zeros(60)[::-1],
    "big-endian": lambda: np.zeros(60, ">f4"),
}


@pytest.mark.parametrize("make", MEMORIES.values(), ids=MEMORIES)
@pytest.mark.parametrize("wrap", [lambda graph: graph, Store], ids=["local", "stored"])
def test_without_threads_features_are_gathered_when_handed_out(make, wrap):
    memory, seen = make(), []
    for mb in NodeLoader(wrap(random_graph()), range(40), [2], x=memory, y={"y": memory}, batch_size=2, num_threads=0):
        seen.append({*mb.x.tolist(), *mb.y["y"].tolist()})
        memory += 1
    assert seen == [{step} for step in range(20)]


def test_without_threads_weights_are_gathered_when_handed_out():
    graph = star(3)
    graph.weight = weight = torch.zeros(3)
    for step, mb in enumerate(NodeLoader(graph, [0] * 20, [1], batch_size=1, num_threads=0)):
        weight += 1
        assert mb.blocks[0].weight.tolist() == [step]


@pytest.mark.parametrize("written", ["x", "e", "weight", "edge_time", "seed_time", "prob"])
def test_threads_give_way_once_the_loop_writes_to_a_tensor(written):
    def epoch(num_threads):
        graph, batches = random_graph(), []
        graph.weight = weight = torch.ones(400)
        options = {"prob": torch.ones(400)} if written == "prob" else {}
        if "time" in written:
            options = {"edge_time": torch.arange(400), "seed_time": torch.full([60], 200)}
        for mb in NodeLoader(graph, range(60), [2], x="x", batch_size=2, seed=0, num_threads=num_threads, **options):
            batches += contents([mb])
            if len(batches) > 2:
                {"weight": weight, **graph.ndata, **graph.edata, **options}[written][::2] += 5
        assert not workers()
        return batches

    assert epoch(2) == epoch(0)


@pytest.mark.parametrize(("pack", "num_threads"), [(list, 0), (gnnpipe.batch, 0), (gnnpipe.batch, None)])
def test_graphs_are_gathered_when_handed_out(pack, num_threads):
    graphs, seen = pack(paths([2] * 6)), []
    for batch in GraphLoader(graphs, batch_size=2, num_threads=num_threads):
        seen += batch.gdata["i"].tolist()
        for graph in graphs if pack is list else [graphs]:
            graph.gdata["i"] += 10
    assert seen == [0, 1, 12, 13, 24, 25]


@pytest.mark.parametrize("num_threads", [0, 2])
def test_names_are_looked_up_for_each_pass(num_threads):
    plain, typed = random_graph(), shop()
    options = {"x": "x", "batch_size": 1, "num_threads": num_threads}
    plains = NodeLoader(plain, range(40), [2], y="x", edge_x="e", **options)
    typeds = NodeLoader(typed, {"user": range(7)}, [2], **options)
    list(plains), list(typeds)
    plain.ndata, plain.edata["e"] = {"x": torch.full([60], -1)}, torch.full([400], -1)
    typed.ndata["user"]["x"] = torch.full([7], -1)
    assert torch.cat([rows for mb in plains for rows in (mb.x, mb.y, *mb.edge_x)]).unique().tolist() == [-1]
    assert torch.cat([mb.x["user"] for mb in typeds]).unique().tolist() == [-1]
    del plain.ndata["x"]
    with pytest.raises(ValueError, match="x is 'x', but"):
        list(plains)


@pytest.mark.parametrize("options", [{}, {"max_nodes": 5}, {"num_threads": 2, "batch_size": 1}])
def test_a_list_of_graphs_is_read_for_each_pass(options):
    graphs = paths([2, 2, 2])
    loader = GraphLoader(graphs, **options)
    list(loader)
    graphs[0].gdata["i"] = 7
    graphs[1].gdata["i"].data += 7
    graphs[2:] = paths([5, 4])
    length, batches = len(loader), list(loader)
    assert length == len(batches)
    assert [(int(g.gdata["i"]), g.num_nodes) for batch in batches for g in batch] == [(7, 2), (8, 2), (0, 5), (1, 4)]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("take", [lambda module: module, lambda module: module.weight], ids=["module", "weight"])
def test_an_unfrozen_embedding_is_trained_from_the_next_pass(take, sparse):
    embedding = torch.nn.Embedding.from_pretrained(torch.zeros(60, 2), sparse=sparse)
    loader = NodeLoader(random_graph(), range(40), [0], x=take(embedding), batch_size=2, num_threads=2)
    assert not any(mb.x.requires_grad for mb in loader)
    embedding.requires_grad_()
    for step, mb in enumerate(loader):
        assert (mb.x == step).all()
        mb.x.sum().backward()
        embedding.weight.data += 1
    assert embedding.weight.grad.is_sparse == (sparse and take(embedding) is embedding)
    assert embedding.weight.grad.to_dense()[:, 0].tolist() == [1] * 40 + [0] * 20


@pytest.mark.parametrize("make", [*MEMORIES.values(), lambda: torch.zeros(60, requires_grad=True)])
def test_nothing_is_sampled_ahead_of_prob(make):
    prob = make()
    is_trained = getattr(prob, "requires_grad", False)
    values = prob.data if is_trained else prob
    loader = NodeLoader(star(60), [0] * 20, [1], prob=prob, batch_size=1, num_threads=None if is_trained else 0)
    values[0] = 1
    for step, mb in enumerate(loader):
        assert mb.blocks[0].edge_ids.tolist() == [step]
        values[step], values[step + 1] = 0, 1


@pytest.mark.parametrize("dtype", ["int64", ">i4", "datetime64[ns]", "datetime64[us]", "datetime64[D]"])
def test_times_are_read_as_they_are(dtype):
    edge_time, seed_time = np.arange(6).astype(dtype), np.full(3, 6).astype(dtype)
    options = {"edge_time": edge_time, "seed_time": seed_time, "batch_size": 1}
    ahead, at_once = (NodeLoader(star(6), [0] * 3, [-1], num_threads=n, **options) for n in (2, 0))
    assert [mb.blocks[0].num_edges for mb in ahead] == [6, 6, 6]
    edge_time[5] += 10
    seed_time[2] -= 4
    assert [mb.blocks[0].num_edges for mb in ahead] == [5, 5, 2]
    counts = []
    for step, mb in enumerate(at_once):
        counts.append(mb.blocks[0].num_edges)
        edge_time[step] += 10
        seed_time[2] += 1
    assert counts == [5, 4, 2]


@pytest.mark.parametrize("named", [False, True])
def test_one_quiet_write_among_many_times_shows_in_the_next_pass(named):
    graph = star(200_000)
    graph.edata["t"] = times = torch.full([200_000], 9)
    loader = NodeLoader(graph, [0], [-1], edge_time="t" if named else times, seed_time=5)
    assert [mb.blocks[0].num_edges for mb in loader] == [0]
    times.numpy()[1] = 0
    assert [mb.blocks[0].edge_ids.tolist() for mb in loader] == [[1]]


def loaders(**options):
    graph, x = random_graph(), np.ones((60, 2), np.float16)
    molecules = paths([2, 3, 4])
    for molecule in molecules:
        molecule.ndata["x"] = torch.ones(molecule.num_nodes, dtype=torch.float16, device="cpu")
    options |= {"batch_size": 2, "seed": 0, "shuffle": True}
    pairs, labels = graph.edge_index[:, :6], torch.ones(6, dtype=torch.float16)
    return [
        lambda: NodeLoader(graph, range(9), [2], x=x, y=x[::-1], edge_x=[0.5] * 400, **options),
        lambda: NodeLoader(graph, range(9), [2], seed_weight=[1] * 9, edge_time=range(400), seed_time=99, **options),
        lambda: LinkLoader(graph, pairs, [2], x=x, y=labels, negatives=1, **options),
        lambda: GraphLoader(molecules, index="place", **options),
    ]


@pytest.mark.parametrize("num_threads", [0, 2])
@pytest.mark.parametrize("mode", [lambda: torch.autocast("cpu"), lambda: torch.device("meta")], ids=["cast", "meta"])
def test_autocast_and_a_default_device_change_nothing(mode, num_threads):
    for make in loaders(num_threads=num_threads):
        with mode():
            batches = list(make())
        assert contents(batches) == contents(make())
