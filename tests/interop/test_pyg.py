import numpy as np
import pytest
import torch
from hypothesis import given

import gnnpipe
from gnnpipe.interop import from_pyg, to_pyg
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

pyg = peer("torch_geometric")
Batch, Data = pyg.data.Batch, pyg.data.Data

NAMES = {"ndata": ["x"], "edata": ["edge_attr"], "gdata": ["y"]}
ONE_WAY = torch.tensor([[2, 0, 1], [0, 1, 0]])


def as_data_list(collection):
    return [Data(x, pairs, edge_attr, y[None]) for pairs, x, edge_attr, y in collection]


@given(graphs())
def test_graphs_go_there_and_back(device, graph):
    data = to_pyg(graph.to(device))
    assert data.validate()
    assert (data.num_nodes, data.edge_index.tolist()) == (graph.num_nodes, graph.edge_index.tolist())
    weight = "edge_weight" if "edge_weight" in data else None
    assert contents(from_pyg(data, ["x"], ["e"], ["y"], weight)) == contents(graph)


def test_attributes_are_placed_by_the_caller_alone():
    data = Data(edge_index=ONE_WAY, x=torch.rand(3), edge_attr=torch.rand(3), y=torch.rand(3))  # as many nodes as edges
    with pytest.raises(ValueError, match=r"\['x', 'edge_attr', 'y'\].*ndata="):
        from_pyg(data)
    graph = from_pyg(data, ndata=["edge_attr"], edata=["x"], gdata=["y"])
    assert [list(fields) for fields in (graph.ndata, graph.edata, graph.gdata)] == [["edge_attr"], ["x"], ["y"]]
    assert not from_pyg(data, ndata=[]).ndata


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_adj_t_has_a_row_per_destination_in_every_layout(layout):
    matrix = torch.tensor([[0, 2.0, 0], [0, 0, 3], [5, 7, 0]])
    assert from_pyg(Data(adj_t=matrix.to_sparse(layout=layout))).adj.to_dense().equal(matrix)


def test_pygs_edge_index_class_becomes_a_plain_tensor():
    graph = from_pyg(Data(edge_index=pyg.EdgeIndex(ONE_WAY), num_nodes=4))
    assert type(graph.topology.indices) is torch.Tensor
    assert graph.edge_index.equal(ONE_WAY)


def test_writing_to_the_edges_of_a_data_changes_no_graph():
    graph = gnnpipe.Graph.from_edges(*ONE_WAY)
    to_pyg(graph).edge_index.zero_()
    assert graph.edge_index.equal(ONE_WAY)


def test_batches_equal_pygs(collection):
    members = as_data_list(collection)
    theirs, ours = Batch.from_data_list(members), gnnpipe.batch(as_graphs(collection))
    made = to_pyg(ours)
    assert made.num_graphs == theirs.num_graphs
    assert all(made[key].equal(value) for key, value in theirs)
    for back in (from_pyg(theirs, **NAMES), from_pyg(members, **NAMES), from_pyg(made, **NAMES)):
        assert_same_batches(back, ours)


def test_a_data_set_is_packed_with_its_subset_and_transform():
    dataset = pyg.datasets.FakeDataset(6, 8, 2, 3, transform=pyg.transforms.Constant())[[4, 1]]
    packed = from_pyg(dataset, ndata=["x"], gdata=["y"], weight="edge_weight" if "edge_weight" in dataset[0] else None)
    assert packed.ndata["x"].equal(torch.cat([data.x for data in dataset]))
    assert packed.gdata["y"].equal(torch.cat([data.y for data in dataset]))
    assert packed[1].edge_index.equal(dataset[1].edge_index)


def test_full_fanout_blocks_hold_the_edges_that_pyg_finds(edges):
    edge_index, num_nodes = edges
    seeds = torch.randperm(num_nodes)[:20]
    blocks = gnnpipe.sample_blocks(from_pyg(Data(edge_index=edge_index, num_nodes=num_nodes)), seeds, [-1, -1])
    for hops, block in enumerate(reversed(blocks), 1):
        nodes, found, _, mask = pyg.utils.k_hop_subgraph(seeds, hops, edge_index, num_nodes=num_nodes, directed=True)
        assert triples_of(block).equal(triples(*found, mask.nonzero().view(-1)))
        assert block.src_nodes.sort().values.equal(nodes)


def test_names_that_several_levels_share_are_told_apart():
    data = {"ndata": {"x": [1, 2], "label": [3, 4]}, "edata": {"x": [5], "label": [6]}, "gdata": {"label": 7, "y": 8}}
    made = to_pyg(gnnpipe.Graph.from_edges([0], [1], **data))
    expected = {"x": [1, 2], "node_label": [3, 4], "edge_attr": [5], "edge_label": [6], "graph_label": [7], "y": [8]}
    assert {key: made[key].tolist() for key in expected} == expected
    assert len(made) == len(expected) + 2


def test_molecules_from_a_folder_feed_pygs_layers(data_dir):
    graphs = gnnpipe.datasets.read_ogb_graphs(data_dir / "ogb/ogbg_molbace", add_reverse=True)[0][:9]
    made = to_pyg(graphs)
    assert all(
        map(torch.equal, (made.x, made.edge_attr, made.y), (graphs.ndata["x"], graphs.edata["x"], graphs.gdata["y"]))
    )
    layer = pyg.nn.GINEConv(torch.nn.Linear(9, 1), edge_dim=3)
    out = pyg.nn.global_add_pool(layer(made.x.float(), made.edge_index, made.edge_attr.float()), made.batch)
    assert out.shape == (9, 1)


def test_a_tu_folder_gives_what_pygs_reader_does(data_dir):
    ours = to_pyg(gnnpipe.datasets.read_tu(data_dir / "tu/MUTAG"))
    theirs, slices, _ = peer("torch_geometric.io").read_tu_data(str(data_dir / "tu/MUTAG"), "MUTAG")
    edge_index, edge_attr = pyg.utils.sort_edge_index(ours.edge_index, ours.edge_attr)
    assert (edge_index - ours.ptr[ours.batch[edge_index]]).equal(theirs.edge_index)
    torch.testing.assert_close(
        [ours.x, edge_attr, ours.y, ours.ptr], [theirs.x, theirs.edge_attr, theirs.y, slices["x"]]
    )


def test_a_block_becomes_the_graph_of_its_sources():
    graph = gnnpipe.Graph.from_edges(*ONE_WAY, weight=[1.0, 2.0, 3.0], edata={"e": [10, 11, 12]})
    (data,) = to_pyg(gnnpipe.sample_blocks(graph, [1], [-1]))
    assert (data.num_nodes, data.batch_size, data.n_id.tolist(), data.edge_index.tolist()) == (2, 1, [1, 0], [[1], [0]])
    assert (data.e_id.tolist(), data.edge_weight.tolist(), data.e.tolist()) == ([1], [2], [11])


def test_typed_graphs_and_batches_go_there_and_back():
    members = [typed_graph() for _ in range(3)]
    packed = gnnpipe.batch(members)
    for ours, theirs in [
        (members[0], to_pyg(members[0])),
        (packed, Batch.from_data_list(to_pyg(members))),
        (packed, to_pyg(packed)),
    ]:
        assert theirs["buys"].edge_index.equal(ours["buys"].edge_index)
        assert typed_contents(from_pyg(theirs, weight="edge_weight")) == typed_contents(ours)
    assert typed_contents(from_pyg(to_pyg(members), weight="edge_weight")) == typed_contents(packed)
    assert to_pyg(packed)["item"].batch.equal(Batch.from_data_list(to_pyg(members))["item"].batch)


def test_a_typed_layer_becomes_a_hetero_data():
    graph = typed_graph()
    (data,) = to_pyg(gnnpipe.sample_blocks(graph, {"user": [3, 1], "item": [2]}, [-1]))
    assert data.batch_size_dict == {"user": 2, "item": 1, "tag": 0}
    for relation in RELATIONS:
        ends = [data[kind].n_id[ids] for kind, ids in zip(relation[::2], data[relation].edge_index, strict=True)]
        assert torch.stack(ends).equal(graph[relation].edge_index[:, data[relation].e_id])


def with_columns(size):
    """A Data whose tags have another length in each graph."""
    columns = {"name": [f"n{i}" for i in range(size)], "x": torch.eye(size, 5).to_sparse(), "word": ["a", "b", "c"]}
    dates = np.array(["1970-01-02"] * 3, "M8[D]")
    return Data(edge_index=ONE_WAY, num_nodes=size, title=f"g{size}", tags=torch.arange(size - 2), day=dates, **columns)


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
def test_strings_dates_sparse_and_ragged_data_go_there_and_back():
    def assert_holds(data, members):
        assert data.name == [name for member in members for name in member.name]
        assert data.word == ["a", "b", "c"] * len(members)
        assert data.day.unique().tolist() == [86_400 * 10**9]
        assert data.x.is_sparse_csr
        assert data.x.to_dense().equal(torch.cat([member.x.to_dense() for member in members]))

    names = {"ndata": ["name", "x"], "edata": ["word", "day"]}
    members = [with_columns(size) for size in (3, 5)]
    single = to_pyg(from_pyg(members[0], gdata=["title"], **names))
    assert_holds(single, members[:1])
    assert single.title == "g3"
    assert to_pyg(from_pyg(members, gdata=["title"], **names)).title == ["g3", "g5"]
    joined = to_pyg(from_pyg(members, gdata=["title", "tags"], ragged=["tags"], **names))
    for data in (joined, to_pyg(from_pyg(joined, gdata=["title", "tags"], **names))):
        assert_holds(data, members)
        assert (data.title, [tags.tolist() for tags in data.tags]) == (["g3", "g5"], [[0], [0, 1, 2]])


def test_typed_batches_and_blocks_keep_their_strings():
    graph = typed_graph()
    graph["buys"].edata["note"] = [str(edge) for edge in range(25)]
    packed = from_pyg(to_pyg(gnnpipe.batch([graph, graph])), weight="edge_weight")
    assert packed["buys"].edata["note"].tolist() == graph["buys"].edata["note"].tolist() * 2
    (data,) = to_pyg(gnnpipe.sample_blocks(graph, {"item": [2]}, [-1]))
    assert data["buys"].note == [str(edge) for edge in data["buys"].e_id.tolist()]


def small(**attributes):
    return Data(**{"edge_index": ONE_WAY, "num_nodes": 3, **attributes})


def crossing_batch():
    joined = Batch.from_data_list([small(), small()])
    joined.edge_index[0, 1] = 5
    return joined


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: from_pyg(ONE_WAY), TypeError, "not a Tensor"),
        (lambda: from_pyg([]), ValueError, "empty"),
        (lambda: from_pyg([small(), 4]), TypeError, r"data\[1\]"),
        (lambda: from_pyg(small(), ndata="x"), TypeError, "ndata must be a list of names"),
        (lambda: from_pyg(small(), ndata=["x"]), ValueError, "ndata names 'x'"),
        (lambda: from_pyg(small(), weight="w"), ValueError, "weight names 'w'"),
        (lambda: from_pyg(small(name={"a": 1}), gdata=["name"]), TypeError, "data.name"),
        (lambda: from_pyg(small(edge_index=ONE_WAY.t())), ValueError, r"\[3, 2\]"),
        (lambda: from_pyg([small(num_nodes=2), small()]), IndexError, r"data\[0\].*is 2"),
        (lambda: from_pyg([small(x=torch.ones(4)), small(x=torch.ones(2))], ["x"]), ValueError, r"data\[0\].*\[4\]"),
        (lambda: from_pyg(crossing_batch()), ValueError, r"edge 1 of data joins its graphs \[1, 0\]"),
        (lambda: to_pyg(gnnpipe.Graph.from_edges([0], [0], ndata={"y": [1]}, gdata={"y": 1})), ValueError, "'y'"),
        (lambda: to_pyg(torch.ones(2, 3).to_sparse_csr()), ValueError, "square"),
        (lambda: gnnpipe.sample_blocks(small(), [0], [1]), TypeError, "from_pyg"),
    ],
)
def test_bad_input_is_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_batches_in_a_list_each_add_their_graphs():
    members = [Data(x=torch.rand(n, 1), edge_index=ONE_WAY, y=torch.tensor([n])) for n in range(3, 8)]
    packed = from_pyg(pyg.loader.DataLoader(members, batch_size=2), ndata=["x"], gdata=["y"])
    assert contents(packed) == contents(from_pyg(members, ndata=["x"], gdata=["y"]))
    assert packed.node_ptr.diff().tolist() == [3, 4, 5, 6, 7]


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_edge_data_pair_with_the_entries_of_adj_t(layout):
    adj_t = torch.tensor([[0, 1.0, 2], [3, 0, 0], [4, 5, 0]]).to_sparse(layout=layout)
    graph = from_pyg(Data(adj_t=adj_t, num_nodes=3, e=adj_t.values()), edata=["e"])
    assert graph.adj_with(graph.edata["e"]).to_dense().equal(adj_t.to_dense())


def test_parallel_edges_of_adj_t_are_never_merged():
    adj_t = torch.sparse_coo_tensor([[0, 0], [1, 1]], [1.0, 2.0], (2, 2), check_invariants=True)
    with pytest.raises(ValueError, match="adj_t is not coalesced"):
        from_pyg(Data(adj_t=adj_t, num_nodes=2))
