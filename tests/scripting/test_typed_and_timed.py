"""`NeighborSampler` on typed graphs and with times: called, in loaders, scripted and exported."""

import copy
import io
import pickle

import pytest
import torch
from torch import Tensor, nn

import gnnpipe
from gnnpipe import NeighborSampler
from gnnpipe.scripting import HeteroLayer
from tests.scripting.exporting import needs_export, quiet_export, run_without_gnnpipe

pytestmark = [quiet_export, pytest.mark.filterwarnings(r"ignore:`torch\.jit\.\w+` is deprecated")]
needs_script = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this torch has no torch.jit.script")
routes = pytest.mark.parametrize(
    "route", [pytest.param("script", marks=needs_script), pytest.param("export", marks=needs_export)]
)
REFUSALS = (torch.jit.Error, IndexError, RuntimeError)
COUNTS = {"user": 40, "item": 30, "tag": 5}
RELATIONS = [("item", "to", "user"), ("user", "to", "item"), ("user", "follows", "user")]


def shop(device="cpu"):
    """No relation has tags. Edge times are distinct."""
    edges = {key: [torch.randint(COUNTS[key[end]], (150,), device=device) for end in (0, 2)] for key in RELATIONS}
    edata = {
        key: {"t": torch.randperm(150, device=device), "w": torch.randn(150, device=device).relu()} for key in edges
    }
    ndata = {key: {"t": torch.randint(150, (count,), device=device)} for key, count in COUNTS.items()}
    del edata[RELATIONS[1]]["w"]
    return gnnpipe.HeteroGraph.from_edges(edges, COUNTS, {"follows": torch.rand(150, device=device)}, ndata, edata)


def friends(dtype=torch.int64, device="cpu"):
    graph = gnnpipe.Graph.from_edges(*torch.randint(40, (2, 300), device=device), 40)
    graph.edata["t"], graph.ndata["t"] = (torch.randint(150, (n,), device=device).to(dtype) for n in (300, 40))
    return graph


def saved(module, route, *inputs):
    """Through a file, for any number of seeds."""
    file = io.BytesIO()
    if route == "script":
        torch.jit.save(torch.jit.script(module), file)
        return torch.jit.load(io.BytesIO(file.getvalue()))
    size = {key: {0: torch.export.Dim(key)} for key in [*COUNTS, "seeds"]}
    shapes = [{key: size[key] for key in each} if isinstance(each, dict) else size["seeds"] for each in inputs]
    torch.export.save(torch.export.export(module, inputs, dynamic_shapes=shapes, strict=False), file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def rows(edges: Tensor) -> list:
    return sorted(edges.t().tolist())


class PlainEdges(nn.Module):
    """For each layer, a column per edge in global terms."""

    def __init__(self, sampler):
        super().__init__()
        self.sampler = sampler

    def forward(self, seeds: Tensor, seed_time: Tensor) -> list[Tensor]:
        found: list[Tensor] = []
        for block in self.sampler(seeds, seed_time):
            src, dst, src_seed, dst_seed = block.edge_index[0], block.edge_index[1], block.src_seed, block.dst_seed
            assert src_seed is not None
            assert dst_seed is not None
            columns = [block.edge_ids, block.src_nodes[src], block.dst_nodes[dst], src_seed[src], dst_seed[dst]]
            found.append(torch.stack(columns))
        return found


class TypedEdges(nn.Module):
    def __init__(self, sampler, is_timed=False, step=1):
        super().__init__()
        self.sampler, self.is_timed, self.relations = sampler, is_timed, [key[::step] for key in RELATIONS]

    def forward(self, seeds: dict[str, Tensor], seed_time: dict[str, Tensor] | None = None) -> list[Tensor]:
        found: list[Tensor] = []
        for layer in self.sampler(seeds, seed_time):
            for key in self.relations:
                block = layer[key]
                src, dst = block.edge_index[0], block.edge_index[1]
                columns = [block.edge_ids, layer.src_nodes[key[0]][src], layer.dst_nodes[key[2]][dst]]
                columns.append((block.weight * 1000).long())
                if self.is_timed:
                    columns += [layer.src_seed[key[0]][src], layer.dst_seed[key[2]][dst]]
                found.append(torch.stack(columns))
        return found


@routes
@pytest.mark.parametrize(
    ("dtype", "fanouts", "options"),
    [
        (torch.int64, [2, 3], {"edge_time": "t", "recent": True, "window": 60}),
        (torch.float32, [-1], {"edge_time": "t", "node_time": "t", "ties": True, "window": 40.5, "edge_dir": "out"}),
    ],
)
def test_a_saved_temporal_sampler_sees_what_the_plain_call_does(route, dtype, fanouts, options):
    graph = friends(dtype)
    module = PlainEdges(NeighborSampler(graph, fanouts, **options)).half()
    served = saved(module, route, torch.arange(3), torch.arange(3).to(dtype))
    plain = PlainEdges(lambda seeds, time: gnnpipe.sample_blocks(graph, seeds, fanouts, seed_time=time, **options))
    for count in (0, 1, 60):
        inputs = torch.randint(40, (count,)), torch.randint(150, (count,)).to(dtype)
        expected = list(map(rows, plain(*inputs)))
        assert list(map(rows, served(*inputs))) == list(map(rows, module(*inputs))) == expected
    assert all(expected)
    for seed, time in [(40, 0), (-1, 0), (0, float("nan"))][: 2 + dtype.is_floating_point]:
        with pytest.raises(REFUSALS, match=r"out of|seeds holds|holds NaN"):
            served(torch.tensor([0, seed]), torch.tensor([0, time], dtype=dtype))


@routes
@pytest.mark.parametrize(
    ("fanouts", "options"),
    [
        ([-1, -1], {"prob": "w", "edge_dir": "out"}),
        ([2, dict(zip(RELATIONS, [3, 0, -1], strict=True))], {"edge_time": "t", "recent": True}),
    ],
)
def test_a_saved_typed_sampler_sees_what_the_plain_call_does(route, fanouts, options):
    graph, is_timed, step = shop(), "edge_time" in options, -1 if "edge_dir" in options else 1

    def inputs(users, items):
        seeds = {"item": torch.randint(30, (items,)), "user": torch.randint(40, (users,))}
        return (seeds, {key: torch.randint(150, ids.shape) for key, ids in seeds.items()})[: 1 + is_timed]

    module = TypedEdges(NeighborSampler(graph, fanouts, **options), is_timed, step)
    served = saved(module, route, *inputs(3, 4))
    plain = TypedEdges(lambda s, t: gnnpipe.sample_blocks(graph, s, fanouts, seed_time=t, **options), is_timed, step)
    for each in (inputs(0, 0), inputs(1, 0), inputs(0, 2), inputs(20, 9)):
        expected = list(map(rows, plain(*each)))
        assert list(map(rows, served(*each))) == list(map(rows, module(*each))) == expected
    assert sum(map(bool, expected)) >= 5
    each[0]["user"][0] = 40  # in range among all nodes
    with pytest.raises(REFUSALS, match=r"out of|holds 40"):
        served(*each)


class Recommender(nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.sampler, self.table = NeighborSampler(graph, [3]), nn.Embedding(40, 2)

    def read(self, layer: HeteroLayer) -> Tensor:
        own = self.table(layer.src_nodes["user"])
        relation = "item", "to", "user"
        counts = gnnpipe.aggregate(layer[relation], torch.ones([layer.num_src["item"], 1]))
        return own[: layer.num_dst["user"]] + counts + layer["follows"].indptr[1:].unsqueeze(1)

    def forward(self, users: Tensor) -> Tensor:
        return self.read(self.sampler({"user": users})[0])


@routes
def test_a_typed_model_answers_without_gnnpipe(route, tmp_path):
    model, users = Recommender(shop()), torch.arange(40)
    if route == "script":
        torch.jit.save(torch.jit.script(model), tmp_path / "model")
    else:
        program = torch.export.export(model, (users[:3],), dynamic_shapes=[{0: torch.export.Dim("n")}], strict=False)
        torch.export.save(program, tmp_path / "model.pt2")
    load = "torch.jit.load('model')" if route == "script" else "torch.export.load('model.pt2').module()"
    run_without_gnnpipe(f"torch.save({load}(torch.arange(40)), 'out.pt')", tmp_path)
    torch.testing.assert_close(torch.load(tmp_path / "out.pt", weights_only=True), model(users))


@needs_script
def test_many_relations_are_scripted():
    edges = {("a", f"r{i}", "b"): ([i], [i % 3]) for i in range(40)}
    layer = torch.jit.script(NeighborSampler(gnnpipe.HeteroGraph.from_edges(edges), [2]))({"b": torch.tensor([1])})[0]
    assert sorted(layer.src_nodes["a"].tolist()) == list(range(1, 40, 3))
    assert [layer[f"r{i}"].num_edges for i in range(40)] == [i % 3 == 1 for i in range(40)]


@pytest.mark.parametrize("is_typed", [False, True])
def test_loaders_take_it_in_place_of_fanouts(device, is_typed):
    graph, options = shop(device) if is_typed else friends(device=device), {"edge_time": "t", "recent": True}
    seeds, times = torch.arange(30, device=device), torch.arange(30, device=device) * 5
    seeds, times = ({"user": each} if is_typed else each for each in (seeds, times))
    sampler = pickle.loads(pickle.dumps(copy.deepcopy(NeighborSampler(graph.to("cpu"), [2, 2], **options)))).to(device)

    def edge_ids(loader):
        blocks = [block["follows"] if is_typed else block for batch in loader for block in batch.blocks]
        return [sorted(block.edge_ids.tolist()) for block in blocks]

    def nodes(fanouts, **more):
        return gnnpipe.NodeLoader(graph, seeds, fanouts, seed_time=times, batch_size=16, shuffle=False, **more)

    def links(fanouts, **more):
        edges = {"follows": graph["follows"].edge_index} if is_typed else graph.edge_index
        more |= {"seed_time": {"follows": graph["follows"].edata["t"]} if is_typed else graph.edata["t"]}
        return gnnpipe.LinkLoader(graph, edges, fanouts, edge_time="t", batch_size=200, seed=0, **more)

    assert edge_ids(nodes(sampler)) == edge_ids(nodes([2, 2], **options))
    assert edge_ids(links(sampler)) == edge_ids(links([2, 2], recent=True))
    assert any(edge_ids(nodes(sampler)))
    with pytest.raises(ValueError, match="needs ties=True too"):
        edge_ids(links(NeighborSampler(graph, [2], edge_time="t", ties=True)))


def test_the_sampler_keeps_the_times_that_it_was_made_with():
    graph = gnnpipe.Graph.from_edges([1, 2], [0, 0], edata={"t": [1, 9]})
    sampler = NeighborSampler(graph, [-1], edge_time="t")
    graph.edata["t"].zero_()
    assert sampler(torch.tensor([0]), torch.tensor([5]))[0].edge_ids.tolist() == [0]
    assert sampler.sample([0], seed_time=5, edge_time="t")[0].edge_ids.tolist() == [0, 1]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="recent applies to temporal"):
        NeighborSampler(friends(), [1], recent=True)
    with pytest.raises(ValueError, match="needs seed_time"):
        NeighborSampler(friends(), [1], edge_time="t")(torch.tensor([0]))
    with pytest.raises(ValueError, match=r"prob\[.*follows.*\]\[0\] is -1"):
        NeighborSampler(shop(), [1], prob={"follows": -torch.ones(150)})
    with pytest.raises(AttributeError):
        NeighborSampler(shop(), [1]).fanouts = [2]


@needs_script
@pytest.mark.parametrize(
    ("seeds", "times", "message"),
    [
        ({"film": [0]}, {"film": [0]}, "which is no node type"),
        ({"user": [0]}, None, "needs seed_time"),
        ({"user": [0]}, {"item": [0]}, "needs the node types of seeds"),
        ({"user": [0]}, {"user": [0, 1]}, "one time per seed"),
        ({"user": [0]}, {"user": [0.5]}, "must hold integers"),
    ],
)
def test_a_scripted_sampler_names_bad_input(seeds, times, message):
    scripted = torch.jit.script(NeighborSampler(shop(), [1], edge_time="t"))
    with pytest.raises(torch.jit.Error) as raised:
        scripted(*(each and {key: torch.tensor(ids) for key, ids in each.items()} for each in (seeds, times)))
    assert message in str(raised.value).strip().splitlines()[-1]
