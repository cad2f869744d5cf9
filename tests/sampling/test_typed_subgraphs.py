"""Subgraphs of typed graphs, and of a seed's past, against a plain search."""

import pickle
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe.sampling import induced_subgraph, khop_subgraph, random_walks, subgraph_blocks
from tests.sampling.test_typed_walks import BUYS, ROUND, SOLD, shop
from tests.sampling.visible import visible_edges
from tests.typed_reference import requests, schemas


def search(schema, seeds, hops, options, time=None):
    """The (type, node)s within `hops` of `seeds`, and the (relation, id)s of the edges among them."""
    edges = {
        (key, edge): ((key[0], schema.edges[key][edge][0]), (key[2], schema.edges[key][edge][1]))
        for key in schema.edges
        for edge in visible_edges(schema, key, options, time)
    }
    nodes, end = set(seeds), int(options.get("edge_dir") == "out")
    for _ in range(hops):
        nodes |= {ends[end] for ends in edges.values() if ends[1 - end] in nodes}
    return nodes, {edge: ends for edge, ends in edges.items() if nodes.issuperset(ends)}


def samples(schema, seeds, hops, options):
    """`search` for each seed's number, or for the one number None without times."""
    named = [(key, node) for key, ids in seeds.items() for node in ids]
    if "seed_time" not in options:
        return {None: (named, *search(schema, named, hops, options))}
    times = [time for key in seeds for time in options["seed_time"][key]]
    return {i: ([seed], *search(schema, [seed], hops, options, times[i])) for i, seed in enumerate(named)}


def numbered(graph):
    for key, count in graph.num_nodes.items():
        graph.ndata[key]["id"] = torch.arange(count, device=graph.device)
    for edges in graph.relations.values():
        edges.edata["id"] = edges.weight = torch.arange(edges.num_edges, device=graph.device).float()
    return graph


def listed(sub, graph, seeds):
    """Checks a typed subgraph, and lists its nodes and edges with the seed of each."""
    owner = {key: sub.node_seed[key].tolist() if sub.node_seed else [None] * n for key, n in sub.num_nodes.items()}
    assert {key: sub.node_ids[key][places].tolist() for key, places in sub.seed_index.items()} == seeds
    assert all(sub.ndata[key]["id"].equal(sub.node_ids[key]) for key in graph.num_nodes)
    nodes = [(owner[key][i], (key, node)) for key, ids in sub.node_ids.items() for i, node in enumerate(ids.tolist())]
    edges = []
    for key, own in sub.relations.items():
        (src, dst), ids = own.edge_index, sub.edge_ids[key]
        assert torch.stack([sub.node_ids[key[0]][src], sub.node_ids[key[2]][dst]]).equal(graph[key].edge_index[:, ids])
        assert own.weight.tolist() == own.edata["id"].tolist() == ids.tolist()
        assert own.adj.shape == (sub.num_nodes[key[2]], sub.num_nodes[key[0]])
        assert ((own.topology.rows() * own.num_src + own.adj.col_indices()).diff() >= 0).all()
        assert [owner[key[0]][u] for u in src.tolist()] == [owner[key[2]][v] for v in dst.tolist()]
        edges += [(owner[key[0]][u], (key, edge)) for u, edge in zip(src.tolist(), ids.tolist(), strict=True)]
    return Counter(nodes), Counter(edges)


def drawn(data, schema, timed):
    request = data.draw(requests(schema, timed))
    return request.seeds, {
        name: value for name, value in request.options.items() if name not in ("recent", "replace", "prob")
    }


@given(schemas(), st.booleans(), st.integers(0, 5), st.data())
def test_khop_subgraph(device, schema, timed, hops, data):
    graph, (seeds, options) = numbered(schema.graph(device)), drawn(data, schema, timed)
    expected = samples(schema, seeds, hops, options)
    found = listed(khop_subgraph(graph, seeds, hops, **options), graph, seeds)
    assert found == tuple(Counter((i, item) for i, parts in expected.items() for item in parts[k]) for k in (1, 2))


@given(schemas(), st.booleans(), st.data())
def test_induced_subgraph(device, schema, timed, data):
    graph, (seeds, options) = numbered(schema.graph(device)), drawn(data, schema, timed)
    del options["edge_dir"]
    options |= {"seed_time": 3} if timed else {}
    sub = induced_subgraph(graph, seeds, **options)
    expected = search(schema, [(key, node) for key, ids in seeds.items() for node in ids], 0, options, 3)
    assert listed(sub, graph, seeds) == tuple(Counter((None, item) for item in part) for part in expected)
    assert all(sub.node_ids[key].tolist() == list(dict.fromkeys(ids)) for key, ids in seeds.items())


@given(schemas(), st.booleans(), st.integers(0, 2), st.data())
def test_subgraph_blocks(device, schema, timed, hops, data):
    seeds, options = drawn(data, schema, timed)
    expected, step = samples(schema, seeds, hops, options), -1 if options["edge_dir"] == "out" else 1
    for layer in subgraph_blocks(schema.graph(device), seeds, 3, hops, **options):
        for facing, block in layer.relations.items():
            owners = layer.dst_seed[facing[2]].tolist() if timed else [None] * block.num_dst
            rows = block.edge_ids.cpu().tensor_split(block.indptr[1:-1].cpu())
            for owner, node, row in zip(owners, block.dst_nodes.tolist(), rows, strict=False):
                edges = expected[owner][2].items()
                inside = [e for (key, e), ends in edges if key == facing[::step] and ends[::step][1][1] == node]
                assert sorted(row.tolist()) == inside


@given(schemas(types=["a"], max_relations=1), st.integers(0, 3), st.data())
def test_a_plain_graph_with_times_gives_what_a_typed_one_does(device, schema, hops, data):
    typed, (seeds, options) = schema.graph(device), drawn(data, schema, True)
    ((key, edges),) = typed.relations.items()
    own = {
        name: next(iter(value.values()), None) if isinstance(value, dict) else value for name, value in options.items()
    }
    plain, sub = (
        khop_subgraph(gnnpipe.Graph(edges), seeds["a"], hops, **own),
        khop_subgraph(typed, seeds, hops, **options),
    )
    for name, part in [("node_ids", "a"), ("node_seed", "a"), ("seed_index", "a"), ("edge_ids", key)]:
        assert getattr(plain, name).equal(getattr(sub, name)[part])
    assert plain.edge_index.equal(sub[key].edge_index)


def test_many_relations_with_few_edges_each(device):
    edges = {("ab"[i % 2], f"r{i}", "ab"[i % 3 % 2]): torch.randint(20, (2, i % 7)) for i in range(30)}
    graph = numbered(gnnpipe.HeteroGraph.from_edges(edges, {"a": 20, "b": 20}).to(device))
    nodes = {"a": torch.randperm(20)[:15].tolist(), "b": torch.randperm(20)[:12].tolist()}
    expected = Counter(
        (None, (key, edge))
        for key, pairs in edges.items()
        for edge, (src, dst) in enumerate(pairs.t().tolist())
        if src in nodes[key[0]] and dst in nodes[key[2]]
    )
    assert listed(induced_subgraph(graph, nodes), graph, nodes)[1] == expected


def test_many_seeds_with_times_share_slots_but_no_edges():
    graph = gnnpipe.Graph.from_edges(torch.randint(60, (400,)) * 2**14, torch.randint(60, (400,)) * 2**14)
    graph.edata["t"], seeds = torch.randint(9, (400,)), torch.arange(60) * 2**14
    seeds = seeds[seeds < graph.num_nodes]
    sub = khop_subgraph(graph, seeds, 1, edge_time="t", seed_time=seeds % 9)
    (block,) = subgraph_blocks(graph, seeds, 2, 1, edge_time="t", seed_time=seeds % 9)[:1]
    for i, seed in enumerate(seeds.tolist()):
        alone = khop_subgraph(graph, [seed], 1, exclude=graph.edata["t"] >= seed % 9).edge_ids.sort().values
        assert sub.edge_ids[sub.node_seed[sub.edge_index[1]] == i].sort().values.equal(alone)
        assert block.edge_ids[block.dst_seed[block.edge_index[1]] == i].sort().values.equal(alone)


@pytest.mark.parametrize("times", [{}, {"edge_time": "t", "seed_time": {"user": [9], "item": [4]}}])
def test_subgraph_blocks_around_walks_along_a_metapath(device, times):
    for seed in range(8):
        torch.manual_seed(seed)
        layers = subgraph_blocks(shop(device), {"user": [2], "item": [0]}, 4, 0, 2, metapath=ROUND, **times)
        torch.manual_seed(seed)
        own = times and times | {"seed_time": 4}
        ((_, user, item),) = random_walks(shop(device), {"item": [0]}, 2, metapath=ROUND, **own).nodes.tolist()
        assert {key: set(ids.tolist()) for key, ids in layers[0].src_nodes.items()} == {
            "user": {2, user},
            "item": {0, item},
        }


def test_a_typed_subgraph_is_a_graph_of_its_own():
    graph = gnnpipe.transforms.add_reverse_edges(gnnpipe.HeteroGraph({BUYS: shop()[BUYS]}))
    graph[BUYS].weight = weight = torch.ones(5, requires_grad=True)
    sub = induced_subgraph(graph, {"item": [2, 0], "user": [1]})
    gnnpipe.aggregate(sub[BUYS], torch.ones(1)).sum().backward()
    assert (weight.grad.tolist(), sub.reverse_of) == ([0, 0, 1, 1, 0], graph.reverse_of)
    sub = khop_subgraph(shop(), {"item": [1]}, 1)
    for copy in (pickle.loads(pickle.dumps(sub)), sub.to("cpu")):
        assert (copy.node_ids["user"].tolist(), copy.edge_ids[SOLD].tolist()) == ([0], [1])
    assert gnnpipe.batch([sub, sub]).num_edges == {BUYS: 2, SOLD: 2}
    assert gnnpipe.sample_blocks(sub, sub.seed_index, [5])[0].num_edges[BUYS] == 1


def test_bad_options_are_named():
    with pytest.raises(ValueError, match="seed_time must be one time"):
        induced_subgraph(shop(), {"item": [0]}, edge_time="t", seed_time={"item": [3]})
    with pytest.raises(TypeError, match="walks need metapath"):
        subgraph_blocks(shop(), {"item": [0]}, 2, walk_length=2)
    with pytest.raises(ValueError, match="pass walk_length"):
        subgraph_blocks(shop(), {"item": [0]}, 2, metapath=ROUND)
