import sys

import pytest
import torch

import gnnpipe
from gnnpipe import SubgraphLoader
from tests.sampling.test_subgraphs import check_subgraph
from tests.sampling.test_typed_walks import shop
from tests.sampling_reference import fits, star

DRAWS = [{"draw": "nodes"}, {"draw": "edges"}, {"draw": "walks"}, {"draw": "walks", "walk_length": 4}]


def tangle(device="cpu"):
    """With a hub, a triangle, one-way and parallel edges, a loop, a dead end and an isolated node."""
    src, dst = [1, 2, 3, 4, 0, 0, 2, 1, 1, 3, 5, 5], [0, 0, 0, 0, 1, 2, 1, 2, 2, 3, 4, 0]
    return gnnpipe.Graph.from_edges(src, dst, ndata={"x": torch.arange(7.0)}, edata={"e": src}).to(device)


def communities(count=6, size=40):
    src = torch.arange(count * size).repeat(6)
    dst = (src + count * torch.randint(size, src.shape)) % (count * size)
    return gnnpipe.Graph.from_edges(src, dst.where(torch.rand(len(src)) < 0.95, src.flip(0)))


def contents(subs):
    return [(sub.node_ids.tolist(), [data.tolist() for data in sub.edata.values()]) for sub in subs]


@pytest.mark.parametrize("given", [list, torch.tensor, lambda _: "part"])
def test_an_epoch_takes_each_part_once_with_the_edges_between_a_steps_parts(device, given):
    graph, parts = tangle(device), [9, -2, 9, 40, 5, 5, 3]
    graph.ndata["part"] = parts
    loader = SubgraphLoader(graph, parts=given(parts), batch_size=2, shuffle=True, seed=0)
    subs = list(loader)
    assert [len(sub.ndata["part"].unique()) for sub in subs] == [2, 2, 1]
    assert sorted(torch.cat([sub.node_ids for sub in subs]).tolist()) == list(range(7))
    for sub in subs:
        check_subgraph(sub, graph, sorted(sub.node_ids.tolist()))
    assert len(loader) == 3
    assert any(contents(loader) != contents(subs) for _ in range(3))


def test_parts_and_data_are_read_again():
    graph, parts = tangle(), torch.zeros(7, dtype=torch.int64)
    loader = SubgraphLoader(graph, parts=parts)
    parts[5:], graph.ndata["x"] = 1, torch.ones(7, requires_grad=True)
    first, second = loader
    second.ndata["x"].sum().backward()
    assert (first.num_nodes, graph.ndata["x"].grad.tolist()) == (5, [0] * 5 + [1, 1])


def test_metis_finds_communities():
    pytest.importorskip("pymetis")
    graph = communities()
    loader = SubgraphLoader(graph, parts=6)
    assert [sub.num_nodes for sub in loader] == pytest.approx([40] * 6, abs=3)
    assert sum(sub.num_edges for sub in loader) > 0.85 * graph.num_edges
    assert contents(SubgraphLoader(graph.adj, parts=loader.parts)) == contents(loader)
    typed = SubgraphLoader(shop(), parts=2)
    assert {key: len(parts) for key, parts in typed.parts.items()} == shop().num_nodes
    assert sum(sum(sub.num_nodes.values()) for sub in typed) == 7
    for count in (1, 3, 5):
        assert sum(sub.num_nodes for sub in SubgraphLoader(gnnpipe.Graph.from_edges([], [], 5), parts=count)) == 5


def test_without_metis_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(ImportError, match=r"gnnpipe\[metis\]"):
        SubgraphLoader(tangle(), parts=2)


@pytest.mark.parametrize("options", DRAWS[:3], ids=str)
def test_the_norms_are_unbiased_over_every_possible_draw(device, monkeypatch, options):
    graph = tangle(device)
    loader = SubgraphLoader(graph, batch_size=2, **options)
    src, dst = graph.edge_index.tolist()
    sources = [[u for u, v in zip(src, dst, strict=True) if v == node] for node in range(7)]
    masses = [src.count(node) or 1 for node in range(7)]
    walks = {(node,): mass / sum(masses) if options["draw"] == "nodes" else 1 / 7 for node, mass in enumerate(masses)}
    for _ in range(DRAWS.index(options)):
        longer = {}
        for walk, chance in walks.items():
            for node in (ways := sources[walk[-1]] or walk[-1:]):
                longer[(*walk, node)] = longer.get((*walk, node), 0) + chance / len(ways)
        walks = longer
    generator = torch.Generator(device).manual_seed(0)
    assert fits([tuple(walk) for _ in range(1000) for walk in loader._saint.draw(generator).tolist()], walks)
    of_nodes, of_edges = torch.zeros(7, device=device), torch.zeros(12, device=device)
    for first, chance in walks.items():
        for second, other_chance in walks.items():
            monkeypatch.setattr(loader._saint, "draw", lambda _, both=(first, second): torch.tensor(both).to(device))
            sub = loader.make_batch(None, generator)
            weight = sub.ndata["node_norm"] * 7 * chance * other_chance
            of_nodes[sub.node_ids] += weight
            of_edges[sub.edge_ids] += weight[sub.edge_index[1]] * sub.edata["edge_norm"]
    assert [*of_nodes.tolist(), *of_edges.tolist()] == pytest.approx([1] * 19, abs=1e-4)


@pytest.mark.parametrize("options", DRAWS[::3], ids=str)
def test_a_typed_loss_estimates_that_on_the_whole_graph(device, options):
    def loss(graph, is_weighted):
        total = 0
        for (src, _, dst), edges in graph.relations.items():
            weight = edges.edata["w"] * (edges.edata["edge_norm"] if is_weighted else 1)
            out = gnnpipe.aggregate(edges, graph.ndata[src]["x"], weight=weight)
            total += (out * (graph.ndata[dst]["node_norm"] if is_weighted else 1 / 7)).sum()
        return total

    graph = shop(device)
    graph.ndata["user"]["x"], graph.ndata["item"]["x"] = [1.0, 2.0, 3.0], [2.0, 1.0, 3.0, 5.0]
    subs = list(SubgraphLoader(graph, batch_size=3, num_steps=300, seed=0, num_threads=0, **options))
    for is_weighted in (True, False):
        losses = torch.stack([loss(sub, is_weighted) for sub in subs])
        assert ((losses.mean() - loss(graph, False)).abs() < 3.5 * losses.std() / 300**0.5) == is_weighted


@pytest.mark.parametrize("options", [{"parts": torch.arange(240) % 24, "shuffle": True}, *DRAWS[:3]], ids=str)
def test_a_seed_decides_the_epoch_and_it_resumes(options):
    graph = communities()
    whole, resumed, interrupted = (
        SubgraphLoader(graph, batch_size=5, seed=1, num_threads=threads, device="cpu", **options)
        for threads in (0, 2, 1)
    )
    expected, steps = contents(whole), iter(interrupted)
    assert len(expected) == len(whole) == {None: 5, "nodes": 48, "edges": 24, "walks": 16}[options.get("draw")]
    assert contents([next(steps), next(steps)]) == expected[:2]
    resumed.load_state_dict(interrupted.state_dict())
    steps.close()
    assert contents(resumed) == expected[2:]
    assert contents(resumed) == contents(whole) != expected


def test_ranks_draw_equally_many_whole_steps(monkeypatch):
    monkeypatch.setattr(SubgraphLoader, "world_size", 2)
    monkeypatch.setattr(SubgraphLoader, "_agree", lambda _: None)
    graph, epochs = communities(), []
    for rank in range(2):
        monkeypatch.setattr(SubgraphLoader, "rank", rank)
        epochs.append(contents(SubgraphLoader(graph, draw="walks", batch_size=9, num_steps=3, seed=0)))
    assert list(map(len, epochs)) == [2, 2]
    assert len({tuple(nodes) for epoch in epochs for nodes, _ in epoch}) == 4


@pytest.mark.parametrize("options", [{"parts": []}, *DRAWS[:2]], ids=str)
def test_a_graph_without_nodes_has_no_steps(options):
    assert list(SubgraphLoader(gnnpipe.Graph.from_edges([], [], 0), **options)) == []


@pytest.mark.parametrize(
    ("graph", "options", "error", "message"),
    [
        (star(3), {}, ValueError, "pass either parts"),
        (star(3), {"parts": 2, "draw": "nodes"}, ValueError, "pass either parts"),
        (star(3), {"draw": "node"}, ValueError, "draw must be"),
        (star(3), {"draw": "edges", "walk_length": 2}, ValueError, "walk_length applies"),
        (star(3), {"draw": "walks", "walk_length": 10**6}, ValueError, "past the limit"),
        (star(3), {"parts": 2, "num_steps": 2}, ValueError, "num_steps applies"),
        (star(3), {"parts": 5}, ValueError, "only 4 nodes"),
        (star(3), {"parts": 0}, ValueError, "parts must be at least 1"),
        (star(3), {"parts": [0, 1]}, ValueError, "parts has shape"),
        (star(3), {"parts": [0.5] * 4}, TypeError, "parts must hold integers"),
        (star(3), {"parts": "part"}, ValueError, "parts is 'part'"),
        (shop(), {"parts": {"user": [0, 0, 1]}}, ValueError, "parts lacks 'item'"),
        (gnnpipe.Graph.from_edges([0], [0], edata={"edge_norm": [1]}), {"draw": "nodes"}, ValueError, "rename"),
    ],
)
def test_bad_options_are_named(graph, options, error, message):
    with pytest.raises(error, match=message):
        SubgraphLoader(graph, **options)
