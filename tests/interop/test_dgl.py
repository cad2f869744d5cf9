import pytest
import torch
from hypothesis import given

import gnnpipe
from gnnpipe.interop import from_dgl, to_dgl
from tests.graphs import contents, graphs
from tests.interop.inputs import (
    RELATIONS,
    as_graphs,
    assert_same_batches,
    peer,
    triples,
    triples_of,
    typed_contents,
    typed_graph,
)
from tests.sampling_reference import assert_same_blocks, check_block

dgl = peer("dgl")


def their_blocks(graph, seeds):
    return dgl.dataloading.NeighborSampler([-1, -1], fused=False).sample_blocks(graph, seeds)[2]


def their_triples(block, relation=("_N", "_E", "_N")):
    src, dst = block.edges(etype=relation)
    src_nodes, dst_nodes = block.srcnodes[relation[0]].data[dgl.NID], block.dstnodes[relation[2]].data[dgl.NID]
    return triples(src_nodes[src], dst_nodes[dst], block.edges[relation].data[dgl.EID])


@given(graphs())
def test_graphs_go_there_and_back(graph):
    made = to_dgl(graph)
    assert made.num_nodes() == graph.num_nodes
    assert torch.stack(made.edges()).equal(graph.edge_index)
    graph.gdata.clear()
    assert contents(from_dgl(made, "weight" if "weight" in made.edata else None)) == contents(graph)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_edges_keep_their_direction_and_ids(layout, idtype):
    theirs = dgl.graph(([2, 0, 1], [0, 1, 0]), num_nodes=4, idtype=idtype).formats(layout)
    theirs.edata["w"] = torch.tensor([[1.0], [2.0], [3.0]])
    graph = from_dgl(theirs, weight="w")
    assert graph.edge_index.tolist() == [[2, 0, 1], [0, 1, 0]]
    assert (graph.adj @ torch.eye(4))[0].tolist() == [0, 3, 1, 0]


def test_full_fanout_blocks_hold_the_edges_of_dgls(edges):
    edge_index, num_nodes = edges
    theirs, seeds = dgl.graph(tuple(edge_index), num_nodes=num_nodes), torch.randperm(num_nodes)[:20]
    blocks = gnnpipe.sample_blocks(from_dgl(theirs), seeds, [-1, -1])
    for block, expected in zip(blocks, their_blocks(theirs, seeds), strict=True):
        assert triples_of(block).equal(their_triples(expected))
        assert their_triples(to_dgl(block)).equal(their_triples(expected))
        assert triples_of(from_dgl(expected)).equal(triples_of(block))
        check_block(from_dgl(expected), expected.dstdata[dgl.NID], edge_index)
        assert block.src_nodes.sort().values.equal(expected.srcdata[dgl.NID].sort().values)


def test_blocks_go_there_and_back_with_their_edge_data():
    graph = gnnpipe.Graph.from_edges(*torch.randint(9, (2, 40)), 9, torch.rand(40), edata={"e": torch.arange(40)})
    blocks = gnnpipe.sample_blocks(graph, [4, 4, 1], [0, 3, 2])
    back = from_dgl(to_dgl(blocks, weight="w"), weight="w")
    assert_same_blocks(back, blocks)
    assert all(block.edata.keys() == {"e"} and block.edata["e"].equal(block.edge_ids) for block in back)


def test_batches_equal_dgls(collection):
    members = [dgl.graph(tuple(pairs), num_nodes=len(x)) for pairs, x, _, _ in collection]
    for member, (_, x, edge_attr, _) in zip(members, collection, strict=True):
        member.ndata["x"], member.edata["edge_attr"] = x, edge_attr
    theirs, ours = dgl.batch(members), gnnpipe.batch(as_graphs(collection))
    made = to_dgl(ours)
    for read in (lambda g: torch.stack(g.edges()), dgl.DGLGraph.batch_num_nodes, dgl.DGLGraph.batch_num_edges):
        assert read(made).equal(read(theirs))
    torch.testing.assert_close(dgl.mean_nodes(made, "x"), ours.pool(ours.ndata["x"], "mean"))
    ours.gdata.clear()
    assert_same_batches(from_dgl(theirs), ours)
    assert_same_batches(from_dgl(members[:5]), ours[:5])


def test_typed_graphs_and_batches_go_there_and_back():
    members = [typed_graph() for _ in range(3)]
    for ours, theirs in [
        (members[0], to_dgl(members[0])),
        (gnnpipe.batch(members), dgl.batch(to_dgl(members))),
        (gnnpipe.batch(members), to_dgl(gnnpipe.batch(members))),
    ]:
        assert torch.stack(theirs.edges(etype="buys")).equal(ours["buys"].edge_index)
        assert typed_contents(from_dgl(theirs, "weight"), gdata=False) == typed_contents(ours, gdata=False)


def test_typed_layers_hold_the_edges_of_dgls():
    graph, seeds = typed_graph(), {"user": torch.tensor([3, 1]), "item": torch.tensor([2])}
    ours, theirs = to_dgl(gnnpipe.sample_blocks(graph, seeds, [-1, -1])), their_blocks(to_dgl(graph), seeds)
    for block, expected in zip(ours, theirs, strict=True):
        for relation in RELATIONS:
            assert their_triples(block, relation).equal(their_triples(expected, relation))


def crossing_batch():
    graph = dgl.graph(([0], [2]))
    graph.set_batch_num_nodes(torch.tensor([2, 1]))
    return graph


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: from_dgl(torch.ones(2)), TypeError, "a Tensor"),
        (lambda: from_dgl([(dgl.graph(([0], [1])), 1)]), TypeError, "a tuple"),
        (lambda: from_dgl(dgl.graph(([0], [1])), weight="w"), ValueError, "weight is 'w'"),
        (lambda: from_dgl(crossing_batch()), ValueError, r"joins its graphs \[0, 1\]"),
        (lambda: from_dgl(dgl.to_block(dgl.graph(([0], [1])), [1], False)), ValueError, "include_dst_in_src"),
        (lambda: to_dgl(gnnpipe.Graph.from_edges([0], [1], 2, [2.0], edata={"weight": [3]})), ValueError, "'weight'"),
        (lambda: to_dgl(gnnpipe.Graph.from_edges([0], [1], ndata={"n": ["a", "b"]})), TypeError, r"'n'\] is Strings"),
        (
            lambda: to_dgl(gnnpipe.Graph.from_edges([0], [1], edata={"e": torch.eye(1).to_sparse()})),
            TypeError,
            "sparse",
        ),
        (lambda: to_dgl(torch.ones(2, 3).to_sparse_csr()), ValueError, "square"),
        (lambda: gnnpipe.sample_blocks(dgl.graph(([0], [1])), [0], [1]), TypeError, "from_dgl"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_blocks_of_a_subgraph_have_their_own_edge_ids():
    part = dgl.edge_subgraph(dgl.graph(([0, 1, 2], [1, 2, 0])), [2, 1], relabel_nodes=False)
    (ours,) = to_dgl(gnnpipe.sample_blocks(from_dgl(part), [0], [-1]))
    assert (part.edata[dgl.EID].tolist(), ours.edata[dgl.EID].tolist()) == ([2, 1], [0])
