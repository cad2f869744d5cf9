import pickle
from collections import namedtuple

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, Subset

import gnnpipe
from gnnpipe import Batch, Block, Graph, batch, collate, unbatch
from gnnpipe.columns import Strings
from tests.graphs import contents, csr, dense, graphs

graph_lists = st.lists(graphs(), min_size=1, max_size=4)


def paths(count):
    """Graph `i` is a path of `i + 1` nodes, listed backwards."""
    return [Graph.from_edges(range(i - 1, -1, -1), range(i, 0, -1), i + 1, gdata={"y": i}) for i in range(count)]


@given(graph_lists)
def test_batch_is_block_diagonal_and_unbatch_inverts_it(device, members):
    members = [g.to(device) for g in members]
    b = batch(members)
    starts = np.cumsum([0] + [g.num_nodes for g in members]).tolist()
    assert b.node_ptr.tolist() == starts
    assert b.edge_ptr.diff().tolist() == [g.num_edges for g in members]
    assert b.graph_index.tolist() == [i for i, g in enumerate(members) for _ in range(g.num_nodes)]
    assert {b.node_ptr.dtype, b.edge_ptr.dtype, b.graph_index.dtype} == {torch.int64}
    src, dst = torch.cat([g.edge_index + start for g, start in zip(members, starts, strict=False)], 1)
    expected = Graph.from_edges(
        src,
        dst,
        weight=torch.cat([g.weight for g in members]),
        ndata={"x": torch.cat([g.ndata["x"] for g in members])},
        edata={"e": torch.cat([g.edata["e"] for g in members])},
        gdata={"y": torch.stack([g.gdata["y"] for g in members])},
    )
    assert contents(b) == contents(expected)
    for copies in (unbatch(b), list(b), [b[i - len(b)] for i in range(len(b))]):
        assert [type(g) for g in copies] == [Graph] * len(members)
        assert [contents(g) for g in copies] == [contents(g) for g in members]


@given(graph_lists, st.lists(st.integers(0, 3), min_size=1, max_size=6))
def test_gathering_equals_batching_the_chosen(device, members, ids):
    ids = [i % len(members) for i in ids]
    taken, expected = batch(members).to(device)[ids], batch([members[i] for i in ids])
    assert contents(taken) == contents(expected)
    assert taken.node_ptr.tolist() == expected.node_ptr.tolist()
    assert taken.edge_ptr.tolist() == expected.edge_ptr.tolist()


@given(graph_lists, graphs(), graph_lists)
def test_batches_of_batches_are_flat(before, middle, after):
    nested, flat = batch([batch(before), middle, batch(after)]), batch([*before, middle, *after])
    assert contents(nested) == contents(flat)
    assert [contents(g) for g in nested] == [contents(g) for g in flat]


@given(graph_lists, st.sampled_from(["sum", "mean", "max"]))
def test_product_and_pooling(members, reduce):
    b = batch(members)
    torch.testing.assert_close(b @ b.ndata["x"], dense(b) @ b.ndata["x"])
    method = getattr(torch, reduce.replace("max", "amax"))
    expected = [method(g.ndata["x"], 0) if g.num_nodes else torch.zeros(2) for g in members]
    torch.testing.assert_close(b.pool(b.ndata["x"], reduce), torch.stack(expected))


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (slice(1, None, 2), [1, 3]),
        (slice(None, None, -1), [3, 2, 1, 0]),
        (slice(3, 1), []),
        ([], []),
        (range(2), [0, 1]),
        (np.array([3, 3], "uint8"), [3, 3]),
        (torch.tensor([2, 9, 0], dtype=torch.int32)[::2], [2, 0]),
        ([True, False, False, True], [0, 3]),
    ],
)
def test_kinds_of_index(index, expected):
    taken = batch(paths(4))[index]
    assert isinstance(taken, Batch)
    assert taken.gdata["y"].tolist() == expected
    assert [g.num_edges for g in taken] == [g.num_edges for g in unbatch(taken)] == expected
    assert taken.pool(torch.ones(taken.num_nodes)).tolist() == [i + 1 for i in expected]


def test_scalars_index_one_graph_and_iteration_reaches_the_end():
    b = batch(paths(3) * 100)
    assert b[np.int32(2)].num_nodes == b[torch.tensor(-1)].num_nodes == 3
    assert [g.num_nodes for g in b] == [1, 2, 3] * 100


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        (2, IndexError, "no graph 2"),
        (-3, IndexError, "no graph -3"),
        ([0, 2], IndexError, r"ids\[1\] is 2"),
        ([-1], IndexError, r"ids\[0\] is -1"),
        ([True], ValueError, "mask of length 1"),
        ([[0]], ValueError, "one-dimensional"),
        ([0.0], TypeError, "integers"),
        (True, TypeError, "not by True"),
        (1.0, TypeError, "not by 1.0"),
        ("x", TypeError, "not by 'x'"),
    ],
)
def test_bad_indices(index, error, message):
    with pytest.raises(error, match=message):
        batch(paths(2))[index]


def test_an_isolated_last_node_and_an_edgeless_last_graph_are_kept():
    b = batch([Graph.from_edges([0], [1], 3), Graph.from_edges([0], [1]), Graph.from_edges([], [], 2)])
    assert b.edge_index.tolist() == [[0, 3], [1, 4]]
    assert [g.num_nodes for g in unbatch(b)] == [3, 2, 2]


def test_bare_tensors_of_any_layout_come_out_sorted_under_their_own_ids():
    unsorted = csr([0, 2, 2], [1, 0], (2, 2), dtype=torch.int32)
    listed = Graph.from_edges([0, 1], [1, 0])
    b = batch([unsorted, listed, unsorted.t(), torch.eye(1).to_sparse_csr()])
    assert b.edge_index.tolist() == [[1, 0, 2, 3, 5, 4, 6], [0, 0, 3, 2, 4, 4, 6]]
    assert b.weight.tolist() == [1, 2, 1, 1, 1, 2, 1]
    adj = b.adj
    torch.sparse_csr_tensor(adj.crow_indices(), adj.col_indices(), adj.values(), adj.shape, check_invariants=True)
    assert contents(b[[2]][0]) == contents(Graph(unsorted))


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    ("indptr", "indices", "error"),
    [
        ([0, 1, 2], [0, 2], IndexError),
        ([0, 1, 2], [-1, 0], IndexError),
        ([1, 1, 2], [0, 1], ValueError),
        ([0, 1, 1], [0, 1], ValueError),
        ([0, 1, 3], [0, 1], ValueError),
        ([0, 3, 2], [0, 1], ValueError),
        ([0, -1, 2], [0, 1], ValueError),
    ],
)
def test_a_broken_tensor_is_named(place, indptr, indices, error):
    tensors = [csr([0], [], (0, 0)), torch.eye(3).to_sparse_csr()]
    tensors.insert(place, csr(indptr, indices, (2, 2)))
    with pytest.raises(error, match=rf"graphs\[{place}\]"):
        batch(tensors)


def edge(**data):
    return Graph.from_edges([0], [1], **data)


@pytest.mark.parametrize(
    ("members", "error", "message"),
    [
        ([], ValueError, "empty"),
        (edge(), TypeError, "put a single one in a list"),
        (edge().adj, TypeError, "put a single one in a list"),
        ([edge(), torch.eye(2)], TypeError, r"graphs\[1\] must be a sparse"),
        ([edge(), None], TypeError, r"graphs\[1\] must be a sparse"),
        ([torch.ones(1, 2).to_sparse_csr()], ValueError, r"graphs\[0\] must be square"),
        ([edge(), edge().to("meta")], ValueError, r"graphs\[1\].* meta"),
        ([edge(), edge(gdata={"y": 1})], ValueError, r"graphs\[1\].gdata has the keys \['y'\]"),
        ([edge(gdata={"y": 1}), edge(gdata={"z": 1})], ValueError, r"graphs\[1\].gdata has the keys \['z'\]"),
        ([edge(edata={"e": [1.0]}), edge(edata={"e": [1]})], TypeError, r"graphs\[1\].edata\['e'\] has dtype"),
        ([edge(edata={"e": [1]}), edge(edata={"e": [[1]]})], ValueError, r"graphs\[1\].edata\['e'\] has rows"),
        ([edge(gdata={"y": [1]}), edge(gdata={"y": [1, 2]})], ValueError, r"graphs\[1\].gdata\['y'\] has shape"),
        ([edge(), edge(weight=[1.0]), edge(weight=[1])], TypeError, r"graphs\[2\].weight has dtype"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_lists(members, error, message):
    with pytest.raises(error, match=message):
        batch(members)


def test_gradients_pass_through_batching_and_gathering():
    weight, x = torch.tensor([2.0, 3.0], requires_grad=True), torch.tensor([5.0, 7.0], requires_grad=True)
    weighted = Graph.from_edges([0, 1], [1, 0], weight=weight, ndata={"x": x})
    b = batch(unbatch(batch([edge(ndata={"x": x}), weighted])[[1, 0, 1]]))
    (b @ b.ndata["x"]).sum().backward()
    assert (weight.grad.tolist(), x.grad.tolist()) == ([10, 14], [5, 6])


def test_results_share_no_memory():
    g = edge(weight=[1.0], ndata={"x": [1, 2]}, edata={"e": [3]}, gdata={"y": 4})
    b, expected = batch([g]), contents(g)
    for result in (batch([g]), batch(b), b[0], b[:], *unbatch(b)):
        for tensor in (result.weight, result.ndata["x"], result.edata["e"], result.gdata["y"]):
            tensor.zero_()
    assert contents(g) == contents(b[0]) == expected


def test_a_pickled_graph_leaves_its_batch_behind():
    g = edge(ndata={"x": torch.ones(2, 50)}, gdata={"y": torch.ones(50)})
    b = batch([g] * 200)
    assert max(len(pickle.dumps(one)) for one in (b[3], next(iter(b)), b[3:4])) < 2 * len(pickle.dumps(g))


@given(graph_lists, graph_lists)
def test_a_later_batch_of_the_same_graphs_is_the_same(members, others):
    expected = contents(batch(pickle.loads(pickle.dumps(members + others))))
    batch(members), batch(others)
    assert contents(batch(members + others)) == expected


def test_large_graphs_keep_no_copy_of_their_edges():
    g = Graph.from_edges(range(5000, 0, -1), range(4999, -1, -1))
    assert batch([g, g]).edge_index.equal(torch.cat([g.edge_index, g.edge_index + 5001], 1))
    assert g.topology.as_bytes is None


@pytest.mark.parametrize("count", [2**16 - 1, 2**16, 2**16 + 1])
def test_one_large_graph_among_many_small_ones(count):
    for large in (Graph.from_edges([count - 1], [0]), Graph.from_edges(torch.arange(count).flip(0) % 2, [0] * count)):
        for _ in range(2):
            assert batch([large, *[edge()] * 100])[0].edge_index.equal(large.edge_index)


@given(graph_lists, st.lists(st.lists(st.integers(0, 3), max_size=4), min_size=1, max_size=4))
def test_several_batches_in_one_gather(device, members, lists):
    packed = batch(members).to(device)
    indexes = [torch.tensor(ids, dtype=torch.int64) % len(members) for ids in lists]
    for taken, ids in zip(packed.take_batches(indexes), indexes, strict=True):
        assert contents(taken) == contents(packed[ids])
        assert [contents(g) for g in taken] == [contents(packed[i]) for i in ids]
    with pytest.raises(IndexError, match="graphs"):
        packed.take_batches([torch.tensor([4])])


def test_several_batches_take_what_one_index_does():
    packed = batch([Graph.from_edges([0], [i], gdata={"y": i}) for i in range(3)])
    indexes = [[2, 0], [], range(1, 3), torch.tensor([False, False, True]), torch.tensor([1]).int().numpy()]
    assert [some.gdata["y"].tolist() for some in packed.take_batches(indexes)] == [[2, 0], [], [1, 2], [2], [1]]
    assert list(packed.take_batches([])) == []


@pytest.mark.parametrize("name", ["node_ptr", "edge_ptr", "graph_index"])
def test_a_write_to_a_batchs_structure_raises_and_is_dropped(name):
    b = batch(paths(3))
    expected = getattr(b, name).tolist()
    for use in (lambda: b[[2]], lambda: b.pool(torch.ones(6)), b.unbatch, lambda: batch([b]), lambda: b.to("cpu")):
        getattr(b, name)[1] = 2
        with pytest.raises(ValueError, match=f"{name} of this Batch was written to"):
            use()
        assert getattr(b, name).tolist() == expected
    for attribute in (name, "num_graphs"):
        with pytest.raises(AttributeError):
            setattr(b, attribute, 2)


def molecule(size):
    gdata = {"name": "C" * size, "tags": torch.arange(size), "distance": torch.ones(size, size)}
    ndata = {"element": Strings(["C"] * size), "bag": torch.eye(4)[:size].to_sparse()}
    return Graph.from_edges([], [], size, ndata=ndata, gdata=gdata)


def described(g):
    data = g.gdata["name"], g.gdata["tags"].tolist(), g.gdata["distance"].shape, g.ndata["element"].tolist()
    return *data, g.ndata["bag"].layout, g.ndata["bag"].to_dense().tolist()


def test_strings_unequal_shapes_and_sparse_rows_pass_through():
    members, ragged = [molecule(size) for size in (2, 0, 3)], ["tags", "distance"]
    b, expected = batch(members, ragged), [described(g) for g in members]
    assert (b.gdata["name"].tolist(), b.gdata["tags"].values.tolist()) == (["CC", "", "CCC"], [0, 1, 0, 1, 2])
    for same in (unbatch(b), [b[0], b[1], b[2]], collate(members, ragged), pickle.loads(pickle.dumps(b))):
        assert [described(g) for g in same] == expected
    assert [described(g) for g in b[[2, 2, 0]]] == [expected[2], expected[2], expected[0]]
    assert [described(g) for some in b.take_batches(torch.arange(3).split(2)) for g in some] == expected
    assert [described(g) for g in batch([members[2], b])] == [expected[2], *expected]
    with pytest.raises(ValueError, match="name the key in ragged="):
        batch(members)
    with pytest.raises(ValueError, match="ragged names 'tag'"):
        batch(members, ["tag"])
    with pytest.raises(TypeError, match=r"graphs\[1\].gdata\['y'\] has type str"):
        batch([edge(gdata={"y": 1}), edge(gdata={"y": "one"})])


@pytest.mark.parametrize(("dtype", "mode"), [(torch.float16, torch.bfloat16), (torch.bfloat16, torch.float16)])
def test_half_precision_under_autocast(dtype, mode):
    half = torch.tensor([0.5], dtype=dtype)
    data = {"ndata": {"x": half.repeat(2)}, "edata": {"e": half}, "gdata": {"y": half}}
    members = [edge(weight=half, **data), edge(**data)]
    with torch.autocast("cpu", mode):
        found = unbatch(batch([batch(members), members[0]])[[2, 1]])
    assert [contents(g) for g in found] == [contents(g) for g in members]


def test_the_default_device_is_ignored():
    def run():
        g = Graph.from_edges(np.array([1, 0]), [0, 1], ndata={"x": np.ones(2), "s": ["a", "b"]}, gdata={"y": 1})
        b = batch([batch([g, g]), g, g])
        several = next(b.take_batches([b.gdata["y"][:1], b.gdata["y"][:2]]))
        return b[[1, 0]].adj.values(), b[1:].graph_index, b[0].weight, several.node_ptr, b.pool(b.ndata["x"])

    expected = run()
    with torch.device("meta"):
        found = run()
    torch.testing.assert_close(found, expected)


def test_collate_follows_the_structure():
    Pair = namedtuple("Pair", "graph label")
    result = collate([{"pair": Pair(g, i), "more": [g.adj, "name"]} for i, g in enumerate(paths(2))])
    assert contents(result["pair"].graph) == contents(batch(paths(2)))
    assert result["pair"].label.tolist() == [0, 1]
    assert (result["more"][0].num_nodes, result["more"][1]) == (3, ["name", "name"])


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "empty"),
        ([(1, 2), (1,)], r"samples\[1\] is a tuple of 1"),
        ([{"a": 1}, {"a": 1, "b": 2}], r"keys \['a', 'b'\]"),
        ([torch.ones(1), torch.ones(2)], "ndata"),
    ],
)
def test_bad_samples(samples, message):
    with pytest.raises(ValueError, match=message):
        collate(samples)


@pytest.mark.parametrize("dataset", [paths(5), batch(paths(5)), Subset(batch(paths(9)), range(5))])
def test_data_loader_in_process(dataset):
    loaded = list(DataLoader(dataset, 2, collate_fn=collate))
    assert [contents(b) for b in loaded] == [contents(batch(paths(5)[i : i + 2])) for i in (0, 2, 4)]


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    ids = torch.arange(2)
    block = Block(torch.tensor([0, 2]), torch.tensor([1, 1]), ids, ids[:1], ids, None, {"e": torch.arange(9)})
    parallel = csr([0, 2, 2], [1, 1], (2, 2))
    samples = [(g, g.adj, parallel.t(), batch([g, g]), block) for g in paths(4)]
    loaded = list(DataLoader(samples, 2, collate_fn=collate, num_workers=2, multiprocessing_context=start))
    assert len(loaded) == 2
    for (*batches, blocks), start in zip(loaded, (0, 2), strict=True):
        assert [contents(b) for b in batches] == [contents(b) for b in collate(samples[start : start + 2])[:4]]
        assert (blocks[0].adj.col_indices().tolist(), blocks[0].edata["e"].tolist()) == ([1, 1], [0, 1])


def test_reverses_in_only_some_graphs_are_refused():
    plain, other = (gnnpipe.HeteroGraph.from_edges({("a", name, "b"): ([0], [1])}) for name in "rs")
    mirrored = gnnpipe.transforms.add_reverse_edges(plain)
    assert batch([mirrored, other]).reverse_of == mirrored.reverse_of
    with pytest.raises(ValueError, match=r"but not in graphs\[1\]; call add_reverse_edges"):
        batch([mirrored, plain])


@pytest.mark.parametrize("ragged", [(), ["words"]])
def test_several_strings_per_graph_are_refused(ragged):
    with pytest.raises(TypeError, match="one string per graph"):
        batch([edge(gdata={"words": ["a", "b"]}), edge(gdata={"words": ["c"]})], ragged)


@pytest.mark.parametrize("name", ["ndata", "edata", "gdata"])
@pytest.mark.parametrize(
    "change",
    [
        "data['a'] = data['a'] + 1",
        "data['a'].data.add_(1)",
        "data['a'].data = data['a'].double()",
        "data['b'] = data.pop('a')",
        "data.update(b=data['a'])",
        "data.setdefault('b', data['a'])",
        "data |= {'a': data['a'] + 1}",
        "del data['a']",
        "data.pop('a')",
        "data.popitem()",
        "data.clear()",
        "setattr(g, name, {'a': data['a'] + 1})",
        "g.weight[0] = 3",
        "g.weight = [3.0]",
    ],
)
def test_a_change_between_two_batches_shows(name, change):
    g, other = (edge(ndata={"a": torch.ones(2)}, edata={"a": torch.ones(1)}, gdata={"a": 1.0}) for _ in range(2))
    batch([g, other]), batch([g, other])
    exec(change, {"g": g, "name": name, "data": getattr(g, name)})

    def outcome(members):
        try:
            return contents(batch(members))
        except (TypeError, ValueError) as error:
            return str(error)

    for members in ([g, other], [g], [g, g], [other, g]):
        assert outcome(members) == outcome(pickle.loads(pickle.dumps(members)))
