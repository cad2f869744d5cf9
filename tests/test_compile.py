"""Every documented field can be read inside one compiled graph."""

import pytest
import torch

import gnnpipe
from gnnpipe import Graph, HeteroGraph, aggregate

BUYS, BOUGHT = ("user", "buys", "item"), ("item", "bought", "user")


def graph():
    data = {"ndata": {"x": torch.arange(3.0)}, "edata": {"e": [4, 5, 6]}, "gdata": {"y": 1}}
    return Graph.from_edges([2, 0, 1], [0, 1, 0], **data)


def typed():
    edges = {BUYS: ([1, 0, 1], [2, 0, 0]), BOUGHT: ([2, 0], [1, 0])}
    data = {"ndata": {"user": {"x": [1.0, 2.0]}}, "edata": {BUYS: {"e": [4, 5, 6]}}, "gdata": {"y": 1}}
    return HeteroGraph.from_edges(edges, weight={BUYS: [1.0, 2.0, 3.0]}, **data)


def edges(g):
    return g.edge_index, g.weight, g.edata["e"], g.num_edges, aggregate(g, torch.ones(g.num_src), "mean")


def whole(g):
    return *edges(g), g.ndata["x"], g.gdata["y"], g.num_nodes


def packed(b):
    return *whole(b), b.graph_index, b.node_ptr, b.edge_ptr, b.num_graphs, len(b), b.pool(b.ndata["x"], "max")


def sampled(block):
    return *edges(block), block.indptr, block.indices, block.src_nodes, block.dst_nodes, block.edge_ids


def typed_whole(hg):
    return *edges(hg["buys"]), hg.relations[BOUGHT].weight, hg.ndata["user"]["x"], hg.num_nodes["user"], hg.gdata["y"]


def typed_packed(b):
    pooled = b.pool({"user": b.ndata["user"]["x"]})["user"]
    return *typed_whole(b), b.graph_index["user"], b.node_ptr["item"], b.edge_ptr[BUYS], pooled


def typed_sampled(layer):
    return *sampled(layer[BUYS]), layer.relations[BOUGHT].edge_index, *layer.all_edges(), layer.num_dst["item"]


CASES = {
    "graph": (graph, whole),
    "batch": (lambda: gnnpipe.batch([graph(), graph()]), packed),
    "block": (lambda: gnnpipe.sample_blocks(graph(), [0, 1], [-1])[0], sampled),
    "typed graph": (typed, typed_whole),
    "typed batch": (lambda: gnnpipe.batch([typed(), typed()]), typed_packed),
    "typed block": (lambda: gnnpipe.sample_blocks(typed(), {"item": [0, 2], "user": [1]}, [-1])[0], typed_sampled),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("read_before", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_fields_compile_in_one_graph(case, read_before):
    make, read = CASES[case]
    torch.compiler.reset()
    programs = []

    def backend(program, inputs):
        programs.append(program)
        return program

    compiled, value = torch.compile(read, fullgraph=True, backend=backend), make()
    if read_before:
        read(value)
    for _ in range(2):
        torch.testing.assert_close(compiled(value), read(make()))
    assert len(programs) == 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiled_code_sees_a_write_to_the_ones():
    g, x = graph(), torch.ones(3, requires_grad=True)
    g.weight[1] = 5
    result = torch.compile(lambda g, x: aggregate(g, x), fullgraph=True, backend="aot_eager")(g, x)
    assert (result.tolist(), torch.autograd.grad(result.sum(), x)[0].tolist()) == ([2, 5, 0], [5, 1, 1])
