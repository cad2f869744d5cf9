"""Every sampler on every kind of graph, directly and through each loader. The table in the docs says what to expect."""

import itertools
import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import gnnpipe
from gnnpipe import SubgraphLoader, sampling

PAGE = (Path(__file__).parents[2] / "docs" / "samplers.md").read_text("utf-8")
HEAD, _, *ROWS = (
    [cell.strip(" `") for cell in line.split("|")[1:-1]]
    for line in re.search(r"^\| \| tensor .*?\n\n", PAGE, re.MULTILINE | re.DOTALL)[0].strip().splitlines()
)
TABLE = {(row[0], kind): cell for row in ROWS for kind, cell in zip(HEAD[1:], row[1:], strict=True)}

BUYS, SOLD, SIZE = ("user", "buys", "item"), ("item", "sold_to", "user"), 30
SEEDS, TIMES = [3, 17, 8, 21], [40, 90, 60, 75]
BLOCKS = {
    "sample_blocks": partial(sampling.sample_blocks, fanouts=[3, 3]),
    "labor_blocks": partial(sampling.labor_blocks, fanouts=[3, 3]),
    "pinsage_blocks": partial(sampling.pinsage_blocks, fanouts=[3, 3], length=1),
    "subgraph_blocks": partial(sampling.subgraph_blocks, num_layers=2, hops=1, walk_length=2),
}
OTHERS = {
    "random_walks": partial(sampling.random_walks, length=4),
    "random_walks(p=, q=)": partial(sampling.random_walks, length=4, p=0.5, q=2),
    "induced_subgraph": sampling.induced_subgraph,
    "khop_subgraph": partial(sampling.khop_subgraph, hops=2),
}
# What the table calls each column, and its graphs.
KINDS = {
    "tensor": ["tensor"],
    "Graph": ["plain"],
    "HeteroGraph": ["typed"],
    "with times": ["tensor timed", "plain timed", "typed timed"],
    "graph service": ["plain served", "plain served timed", "typed served", "typed served timed"],
    "other stores": ["plain layered"],
}


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """Gives the graph of a kind, and the one in this process that it stands for."""
    src, dst, time = torch.randint(SIZE, (3, 200), generator=torch.Generator().manual_seed(0))
    data, ids = {"t": time * 3}, {"x": torch.arange(SIZE)}
    plain = gnnpipe.Graph.from_edges(src, dst, ndata=ids, edata=data)
    edges, ndata = {BUYS: (src, dst), SOLD: (dst, src)}, {"user": ids, "item": ids}
    typed = gnnpipe.HeteroGraph.from_edges(edges, ndata=ndata, edata={BUYS: data, SOLD: data})
    layered = SimpleNamespace(num_nodes=SIZE, sample_neighbors=partial(gnnpipe.sample_neighbors, plain))
    stores = {}

    def graph_of(kind):
        if "tensor" in kind:
            return plain.adj, gnnpipe.Graph(plain.adj, ids, {"t": plain.topology.by_position(data["t"])})
        local = typed if "typed" in kind else plain
        if "served" in kind and id(local) not in stores:
            pytest.importorskip("pyarrow.flight")
            server = stack.enter_context(gnnpipe.distributed.GraphServer(local, port=0))
            stores[id(local)] = stack.enter_context(gnnpipe.connect(server.address))
        return stores[id(local)] if "served" in kind else layered if "layered" in kind else local, local

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name in ("HOME", "USERPROFILE"):  # where a server keeps its token
            patch.setenv(name, str(tmp_path_factory.getbasetemp()))
        yield graph_of


def at(value, key):
    return value[key] if isinstance(value, dict) else value


def relations_of(graph):
    return graph.relations if hasattr(graph, "relations") else {(None, None, None): graph}


def steps_from(local, node, key, time):
    edges = local if key is None else local[key]
    return set(edges.edge_index[0, (edges.edge_index[1] == node) & (edges.edata["t"] < time)].tolist())


def check_edges(local, key, ends, edge_ids, times):
    edges = relations_of(local)[key]
    assert torch.stack(ends).equal(edges.edge_index[:, edge_ids])
    assert (edges.edata["t"][edge_ids] < times).all()


def check_blocks(name, blocks, local, times):
    """Layers chain, and hold only edges of the graph from the past of their seeds, whose `times` may be None."""
    assert len(blocks) == 2
    for key, block in relations_of(blocks[1]).items():
        assert at(blocks[0].dst_nodes, key[0]).equal(block.src_nodes)
    for layer in blocks:
        assert sum(block.num_edges for block in relations_of(layer).values()) > 0
        for key, block in relations_of(layer).items():
            src, dst = block.edge_index
            limit = torch.full_like(dst, 999) if times is None else times[at(layer.dst_seed, key[2])[dst]]
            ends = [block.src_nodes[src], block.dst_nodes[dst]]
            if name != "pinsage_blocks":
                check_edges(local, key, ends, block.edge_ids, limit)
                continue
            for found, start, time in zip(*ends, limit, strict=True):
                near = steps_from(local, start, key[0] and BUYS, time)
                assert int(found) in (
                    set().union(*(steps_from(local, n, SOLD, time) for n in near)) if key[0] else near
                )


def check_subgraph(sub, local, times):
    """It has the graph's data, and every edge among its nodes that is in their past."""
    for key, own in relations_of(sub).items():
        src, dst, edges = at(sub.node_ids, key[0]), at(sub.node_ids, key[2]), relations_of(local)[key]
        groups = [torch.zeros_like(at(sub.node_ids, end)) for end in key[::2]]
        groups = groups if sub.node_seed is None else [at(sub.node_seed, end) for end in key[::2]]
        ends, ids = [src[own.edge_index[0]], dst[own.edge_index[1]]], at(sub.edge_ids, key)
        check_edges(local, key, ends, ids, times[groups[1][own.edge_index[1]]])
        inside = [
            torch.isin(edges.edge_index[0], src[groups[0] == i]) & torch.isin(edges.edge_index[1], dst[groups[1] == i])
            for i in range(len(times))
        ]
        assert own.num_edges == (torch.stack(inside) & (edges.edata["t"] < times.unsqueeze(1))).sum() > 0
        assert not sub.ndata or "node_norm" in sub.ndata or (sub.ndata[key[0]] if key[0] else sub.ndata)["x"].equal(src)


def run(name, way, graph, local, is_timed):
    """Samples, and checks the result."""
    is_typed, options = isinstance(local, gnnpipe.HeteroGraph), {}

    def of_items(value):
        return {"item": value} if is_typed else value

    if is_typed and name.startswith(("pinsage", "subgraph", "random")):
        options["metapath"] = ["buys", "sold_to"]
    timing = {"edge_time": local.edata["t"] if isinstance(graph, torch.Tensor) else "t"} if is_timed else {}
    seed_time = {"seed_time": of_items(TIMES)} if is_timed else {}
    times = torch.tensor(TIMES) if is_timed else None
    if name.startswith("SubgraphLoader"):
        parts = dict.fromkeys(local.num_nodes, torch.arange(SIZE) % 2) if is_typed else torch.arange(SIZE) % 2
        options = {"parts": parts} if "parts" in name else {"draw": "walks", "batch_size": 10}
        subs = list(SubgraphLoader(graph, **options, **timing))
        assert subs
        for sub in subs:
            check_subgraph(sub, local, torch.tensor([999]))
    elif name == "induced_subgraph":
        nodes = dict.fromkeys(local.num_nodes, range(20)) if is_typed else range(20)
        sub = OTHERS[name](graph, nodes, **timing, **({"seed_time": 50} if is_timed else {}))
        check_subgraph(sub, local, torch.tensor([50 if is_timed else 999]))
    elif name == "khop_subgraph":
        sub = OTHERS[name](graph, of_items(SEEDS), **timing, **seed_time)
        assert at(sub.node_ids, "item")[at(sub.seed_index, "item")].tolist() == SEEDS
        check_subgraph(sub, local, times if is_timed else torch.tensor([999]))
    elif name in OTHERS:
        nodes, moved = OTHERS[name](graph, of_items(SEEDS), **options, **timing, **seed_time)
        assert nodes[:, 0].tolist() == SEEDS
        assert moved.any()
        for i, step in itertools.product(range(4), range(4)):
            ways = steps_from(
                local, nodes[i, step], (BUYS, SOLD)[step % 2] if is_typed else None, TIMES[i] if is_timed else 999
            )
            assert int(nodes[i, step + 1]) in ways if moved[i, step] else not ways
    elif way == "directly":
        blocks = BLOCKS[name](graph, of_items(SEEDS), **options, **timing, **seed_time)
        assert at(blocks[-1].dst_nodes, "item").tolist() == SEEDS
        check_blocks(name, blocks, local, times)
    else:
        sampler = [3, 3] if name == "sample_blocks" else partial(BLOCKS[name], graph, **options)
        x = dict.fromkeys(local.num_nodes, torch.arange(SIZE)) if is_typed else torch.arange(SIZE)
        if way == "NodeLoader":
            (mb,) = gnnpipe.NodeLoader(graph, of_items(SEEDS), sampler, x=x, **timing, **seed_time)
        else:
            pairs, time = relations_of(local)[BUYS if is_typed else (None,) * 3].edge_index[:, :4], 70
            seed_time = {"seed_time": {BUYS: [time] * 4} if is_typed else [time] * 4} if is_timed else {}
            (mb,) = gnnpipe.LinkLoader(graph, {BUYS: pairs} if is_typed else pairs, sampler, x=x, **timing, **seed_time)
            times = torch.full([99], time) if is_timed else None
            if name != "pinsage_blocks" and not is_timed:
                assert all((block.edge_ids >= 4).all() for each in mb.blocks for block in relations_of(each).values())
        assert at(mb.x, "item").equal(at(mb.blocks[0].src_nodes, "item"))
        check_blocks(name, mb.blocks, local, times)


CELLS = [
    (name, column, kind, way)
    for name, column in TABLE
    for kind in KINDS[column]
    for way in (["directly", "NodeLoader", "LinkLoader"] if name in BLOCKS else ["directly"])
]


def test_the_table_has_every_sampler():
    assert {name.partition("(")[0] for name, _ in TABLE} >= {*BLOCKS, *OTHERS, "SubgraphLoader"} - {
        "random_walks(p=, q=)"
    }
    samplers = {name for name in sampling.__all__ if name.islower()} - {"sample_neighbors", "to_block"}
    assert samplers <= {name for name, _ in TABLE}


@pytest.mark.parametrize(("name", "column", "kind", "way"), CELLS)
def test_a_cell_keeps_the_contract_or_is_refused_with_advice_that_works(graphs, name, column, kind, way):
    graph, local = graphs(kind)
    cells = [TABLE[name, each] for each, word in [("HeteroGraph", "typed"), ("with times", "timed")] if word in kind]
    refusals = [cell for cell in [*cells, TABLE[name, column]] if cell != "yes"]
    if not refusals:
        run(name, way, graph, local, "timed" in kind)
        return
    with pytest.raises((TypeError, ValueError)) as refusal:
        run(name, way, graph, local, "timed" in kind)
    advice = str(refusal.value)
    if "edge_time" in advice:  # it has no such argument; the page says to cut the graph at a time first
        everything = dict.fromkeys(local.num_nodes, range(SIZE)) if "typed" in kind else range(SIZE)
        graph = local = sampling.induced_subgraph(local, everything, edge_time="t", seed_time=70)
    elif "walk on one relation" in advice:
        graph = local = gnnpipe.Graph(local["buys"], edata=local["buys"].edata)
    elif "pass parts" in advice:
        name = "SubgraphLoader(parts=)"
        graph = local if "layered" in kind else graph
    else:
        assert "use a Graph in this process" in advice
        graph = local
    run(name, way, graph, local, "timed" in kind and "edge_time" not in advice)
