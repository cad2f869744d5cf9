import copy
import gc
import io
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import Graph, sample_blocks, sample_neighbors, to_block
from tests.sampling_reference import (
    assert_same_blocks,
    check_block,
    check_blocks,
    edge_lists,
    graph_with_degrees,
    star,
)


def seeded(device="cpu", seed=1):
    return torch.Generator(device).manual_seed(seed)


def bare(indptr, indices, values=None, layout=torch.sparse_csc, device="cpu", dtype=torch.int64):
    indptr, indices = (torch.as_tensor(part, dtype=dtype, device=device) for part in (indptr, indices))
    values = torch.ones(len(indices), device=device) if values is None else values
    size = (len(indptr) - 1,) * 2
    return torch.sparse_compressed_tensor(
        indptr, indices, values, size, layout=layout, device=device, check_invariants=False
    )


@given(edge_lists(), st.data())
def test_small_graphs_under_every_option(device, edges, data):
    num_nodes, src, dst = edges
    edge_index = torch.tensor([src, dst], dtype=torch.int64, device=device)
    per_edge = st.lists(st.booleans(), min_size=len(src), max_size=len(src))
    seeds = data.draw(st.lists(st.integers(0, num_nodes - 1), max_size=8))
    fanouts = data.draw(st.lists(st.integers(-1, 6), min_size=1, max_size=3))
    options = {"replace": data.draw(st.booleans()), "edge_dir": data.draw(st.sampled_from(["in", "out"]))}
    allowed = torch.ones(len(src), dtype=torch.bool, device=device)
    if data.draw(st.booleans()):
        options["prob"] = torch.tensor(data.draw(per_edge), device=device) * (0.1 + torch.rand(len(src), device=device))
        allowed &= options["prob"] > 0
    if data.draw(st.booleans()):
        excluded = torch.tensor(data.draw(per_edge), dtype=torch.bool, device=device)
        options["exclude"] = excluded.nonzero().view(-1).repeat(2)
        allowed &= ~excluded
    weight = torch.rand(len(src), device=device)
    graph = Graph.from_edges(*edge_index, num_nodes, weight, edata={"twice": 2 * weight})

    blocks = sample_blocks(graph, seeds, fanouts, generator=seeded(device), **options)

    followed = edge_index if options["edge_dir"] == "in" else edge_index.flip(0)
    check_blocks(blocks, seeds, fanouts, followed, num_nodes, allowed, options["replace"])
    for block in blocks:
        assert block.adj.values().equal(weight[block.edge_ids])
        assert block.edata["twice"].equal(2 * block.weight)
    found = sample_neighbors(graph, seeds, fanouts[-1], generator=seeded(device), **options)
    in_two_steps = to_block(found, seeds)
    check_block(in_two_steps, blocks[-1].dst_nodes, followed)
    assert in_two_steps.edge_ids.sort().values.equal(blocks[-1].edge_ids.sort().values)
    assert in_two_steps.weight.equal(weight[in_two_steps.edge_ids])


SHAPES = {
    "full rows": lambda: torch.full((4096,), 50),
    "skewed": lambda: torch.empty(30_000).log_normal_(1.5, 1.3).long(),
    "mostly empty": lambda: torch.bernoulli(torch.full((50_000,), 0.02)).long() * 45,
    "hubs": lambda: torch.cat([torch.tensor([70_000, 40_000, 900]), torch.randint(4, (5_000,))]),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("option", ["plain", "replace", "prob", "exclude", "prob and exclude"])
def test_large_calls_take_every_strategy(device, shape, option):
    degrees = SHAPES[shape]()
    seeds = torch.cat([torch.arange(3), torch.randperm(len(degrees))[:8192]]).to(device)
    for num_nodes, fanouts in [
        (len(degrees), [3, 40]),
        (400_000, [-1]),
        (400_000, [7 if option == "replace" else 700]),
    ]:
        graph = graph_with_degrees(degrees, device, num_nodes)
        coin = torch.rand(2, graph.num_edges, device=device) < 0.8
        options, allowed = {"replace": option == "replace"}, torch.ones_like(coin[0])
        if "prob" in option:
            options["prob"], allowed = coin[0] * (0.1 + torch.rand(graph.num_edges, device=device)), coin[0]
        if "exclude" in option:
            options["exclude"], allowed = ~coin[1], allowed & coin[1]
        blocks = sample_blocks(graph, seeds, fanouts, **options)
        check_blocks(blocks, seeds, fanouts, graph.edge_index, num_nodes, allowed, options["replace"])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc])
def test_a_block_checked_by_eye(device, layout, dtype):
    values = torch.tensor([10.0, 20, 30, 40], device=device)
    adj = bare([0, 2, 2, 4, 4], [1, 2, 3, 0], values, layout, device, dtype)  # the row of node 2 is unsorted
    (block,) = sample_blocks(adj, [2, 1], [-1])
    assert block.src_nodes[:2].tolist() == [2, 1]
    by_node = block.adj.to_dense()[:, block.src_nodes.argsort()]
    assert by_node.tolist() == [[40, 0, 0, 30], [0, 0, 0, 0]]
    torch.sparse_csr_tensor(block.indptr, block.indices, block.weight, block.adj.shape, check_invariants=True)
    (out,) = sample_blocks(adj, [0], [-1], edge_dir="out")
    assert (out.src_nodes.tolist(), out.edge_ids.tolist(), out.weight.tolist()) == ([0, 2], [3], [40])


def test_the_last_fanout_is_the_seeds(device):
    graph = graph_with_degrees([9] * 20, device)
    first, last = sample_blocks(graph, [0], [2, 5])
    assert (last.num_edges, first.num_edges) == (5, 2 * last.num_src)


def test_no_edges_with_replacement_gives_empty_rows(device):
    (block,) = sample_blocks(bare([0, 0, 0], [], device=device), [0, 1], [3], replace=True)
    assert block.indptr.tolist() == [0, 0, 0]


@pytest.mark.parametrize("fanout", [2, -1])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64, torch.int64, torch.bool])
def test_an_edge_of_weight_zero_is_never_drawn(device, fanout, dtype):
    (block,) = sample_blocks(star(2, device), [0], [fanout], prob=torch.tensor([0, 1], device=device).to(dtype))
    assert block.edge_ids.tolist() == [1]


@pytest.mark.parametrize(("dtype", "huge", "tiny"), [(torch.float32, 3e38, 1e-44), (torch.float64, 1e308, 1e-320)])
def test_weights_of_any_scale_share_a_call(device, dtype, huge, tiny):
    graph = Graph.from_edges(*torch.tensor([[2, 3, 4, 2, 3, 4], [0, 0, 0, 1, 1, 1]], device=device))
    prob = torch.tensor([huge, huge, huge, tiny, 0, tiny], dtype=dtype, device=device)
    assert sample_blocks(graph, [0, 1], [2], prob=prob)[0].edge_ids[2:].sort().values.tolist() == [3, 5]
    assert set(sample_blocks(graph, [0, 1], [60], True, prob)[0].edge_ids.tolist()) == {0, 1, 2, 3, 5}


def test_weighted_rows_so_wide_that_no_draw_repeats(device):
    (block,) = sample_blocks(star(50_000, device), [0], [1], prob=torch.ones(50_000, device=device))
    assert block.num_edges == 1


def test_repeated_seeds_keep_a_row_each(device):
    graph = graph_with_degrees([3] * 9, device)
    (block,) = sample_blocks(graph, [8, 8], [-1])
    assert block.dst_nodes.tolist() == [8, 8]
    assert block.edge_ids[:3].equal(block.edge_ids[3:])


def test_a_mask_means_its_true_nodes(device):
    mask = torch.tensor([False, True, True], device=device)
    assert sample_blocks(star(2, device), mask, [1])[0].dst_nodes.tolist() == [1, 2]


def test_edge_ids_index_the_callers_list(device):
    graph = Graph.from_edges([0, 1], [1, 0]).to(device)
    assert sample_blocks(graph, [1], [1])[0].edge_ids.tolist() == [0]


def test_calls_that_share_scratch_find_the_same_nodes(device):
    graph = graph_with_degrees([8] * 500, device)
    first, *later = (sample_blocks(graph, [3, 4], [-1, -1]) for _ in range(6))
    for blocks in later:
        assert_same_blocks(first, blocks)


def test_one_seed_gives_one_result_at_any_thread_count(device):
    graph = graph_with_degrees([30] * 20_000, device)
    results, threads = [], torch.get_num_threads()
    for count in (1, 2, threads):
        torch.set_num_threads(count)
        torch.manual_seed(5)
        results.append(sample_blocks(graph, torch.arange(2000, device=device), [5, 20]))
    assert_same_blocks(results[0], results[1])
    assert not sample_blocks(graph, results[0][1].dst_nodes, [20])[0].edge_ids.equal(results[0][1].edge_ids)


def test_threads_may_sample_at_once(device):
    graph = graph_with_degrees([12] * 50_000, device)

    def sample(seed):
        return sample_blocks(graph, range(seed, seed + 200), [5, 5], generator=seeded(device, seed))

    with ThreadPoolExecutor(4) as pool:
        for seed, blocks in enumerate(list(pool.map(sample, range(40)))):
            assert_same_blocks(blocks, sample(seed))


def test_results_and_inputs_stay_the_callers(device):
    graph, seeds = graph_with_degrees([5] * 100, device), torch.arange(10, device=device)
    blocks = sample_blocks(graph, seeds, [0, 3, 0])
    kept = copy.deepcopy(blocks)
    seeds += 1
    sample_blocks(graph, seeds, [3, 3])
    assert_same_blocks(blocks, kept)
    assert seeds.tolist() == list(range(1, 11))


def test_more_than_2_to_the_31_edges():
    total = 2**32 + 5
    ones = torch.ones(1, dtype=torch.int64).expand(total)
    (block,) = sample_blocks(bare([0, 2**32, total], ones, torch.ones(1).expand(total)), [1, 0], [500])
    assert block.edge_ids[:5].tolist() == list(range(2**32, total))
    drawn = block.edge_ids[5:]
    assert len(drawn.unique()) == 500
    assert 0 <= drawn.min() < 2**30 < 3 * 2**30 < drawn.max() < 2**32


def test_gradients_reach_the_weights(device):
    weight = torch.rand(4, device=device, requires_grad=True)
    graph = Graph.from_edges(*torch.tensor([[2, 1, 1, 0], [0, 0, 0, 2]], device=device), weight=weight)
    (block,) = sample_blocks(graph, [0], [-1])
    x = torch.tensor([[1.0], [2.0], [3.0]], device=device)
    gnnpipe.aggregate(block, x[block.src_nodes], "sum").sum().backward()
    assert weight.grad.tolist() == [3, 2, 2, 0]


def test_out_edges_are_indexed_once_and_never_stale(device, monkeypatch):
    builds, build = [], gnnpipe.topology.transpose_rows
    monkeypatch.setattr(gnnpipe.topology, "transpose_rows", lambda *args: builds.append(1) or build(*args))
    adj = bare([0, 1, 1, 1], [1], device=device)
    for _ in range(3):
        assert sample_blocks(adj, [1, 2], [-1], edge_dir="out")[0].indptr.tolist() == [0, 1, 1]
    assert len(builds) == 1
    adj.row_indices().fill_(2)
    assert sample_blocks(adj, [1, 2], [-1], edge_dir="out")[0].indptr.tolist() == [0, 0, 1]
    alive = weakref.ref(adj)
    del adj
    gc.collect()
    assert alive() is None


def test_sampling_under_inference_mode_leaves_training_possible(device):
    with ThreadPoolExecutor(1) as pool:  # a new thread, so its scratch is made under inference mode

        def run():
            graph = graph_with_degrees([3] * 100, device)
            with torch.inference_mode():
                inferred = sample_blocks(graph, [0], [-1], edge_dir="out")
            return inferred, sample_blocks(graph, [0], [-1], edge_dir="out")

        inferred, trained = pool.submit(run).result()
    assert_same_blocks(inferred, trained)
    assert not trained[0].edge_ids.is_inference()


def test_to_block_takes_edges_in_any_order_and_ids_of_any_size(device):
    edge_index = torch.tensor([[2**62, 7, 5, 7], [6, 5, 6, 6]], device=device)
    row = torch.tensor([1, 0, 1, 1], device=device)
    found = gnnpipe.Neighbors(edge_index[0], row, torch.arange(4, device=device), torch.arange(4.0, device=device))
    block = to_block(found, [5, 6])
    assert block.src_nodes.tolist() == [5, 6, 2**62, 7]
    assert block.edge_ids.tolist() == block.weight.tolist() == [1, 2, 0, 3]
    check_block(block, torch.tensor([5, 6], device=device), edge_index)


def test_blocks_with_parallel_edges_pickle_with_their_own_data_alone():
    graph = star(10_000)
    graph.edata["e"] = torch.rand(10_000, 8)
    blocks = sample_blocks(graph, [0], [4], replace=True, prob=torch.arange(10_000) < 2)
    assert blocks[0].adj.values().tolist() == [1] * 4
    assert len(pickle.dumps(blocks)) < 10_000
    buffer = io.BytesIO()
    torch.save(blocks, buffer)
    buffer.seek(0)
    restored = torch.load(buffer, weights_only=False)
    assert_same_blocks(restored, blocks)
    assert restored[0].edata["e"].equal(graph.edata["e"][blocks[0].edge_ids])


class SampleOnCollate:
    def __init__(self, graph):
        self.graph = graph

    def __call__(self, seeds):
        return sample_blocks(self.graph, seeds, [5, 5])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:This DataLoader will create")
@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_blocks_travel_through_a_data_loader_with_fresh_draws(context):
    graph = star(1000)
    loader = torch.utils.data.DataLoader(
        [0, 0],
        collate_fn=SampleOnCollate(graph),
        num_workers=2 if context else 0,
        multiprocessing_context=context,
        persistent_workers=context == "spawn",
    )
    batches = [blocks for _ in range(2) for blocks in loader]
    for blocks in batches:
        check_blocks(blocks, [0], [5, 5], graph.edge_index, graph.num_nodes)
    assert len({tuple(blocks[1].edge_ids.sort().values.tolist()) for blocks in batches}) == 4


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"seeds": [0, 9]}, IndexError, r"seeds\[1\] is 9.* 8 nodes"),
        ({"seeds": [-1]}, IndexError, r"seeds\[0\] is -1"),
        ({"seeds": [0.0]}, TypeError, "seeds must hold integers"),
        ({"seeds": [[0]]}, ValueError, "seeds must be a one-dimensional"),
        ({"seeds": [True]}, ValueError, "mask of length 1.* 8"),
        ({"seeds": torch.zeros(1, dtype=torch.int64, device="meta")}, ValueError, "seeds is on meta"),
        ({"fanouts": []}, ValueError, "fanouts is empty"),
        ({"fanouts": 5}, TypeError, "fanouts must be a list"),
        ({"fanouts": [2, -2]}, ValueError, r"fanouts\[1\] must be at least -1"),
        ({"fanouts": [2.5]}, TypeError, r"fanouts\[0\] must be an integer"),
        ({"fanouts": [10**12], "replace": True}, ValueError, "fanout.* limit"),
        ({"prob": [1.0] * 6 + [float("nan")]}, ValueError, r"prob\[6\] is nan"),
        ({"prob": [1.0] * 6 + [float("inf")]}, ValueError, r"prob\[6\] is inf"),
        ({"prob": [-1.0] + [1.0] * 6}, ValueError, r"prob\[0\] is -1"),
        ({"prob": [1.0]}, ValueError, "prob has shape"),
        ({"exclude": [7]}, IndexError, r"exclude\[0\] is 7.* 7 edges"),
        ({"edge_dir": "both"}, ValueError, "edge_dir"),
        ({"replace": "no"}, TypeError, "replace must be True or False"),
        ({"generator": 3}, TypeError, "generator must be"),
        ({"csc": torch.eye(2)}, TypeError, "to_sparse_csr"),
        ({"csc": torch.eye(2).to_sparse()}, TypeError, "sparse_coo"),
        ({"csc": torch.ones(2, 3).to_sparse_csr()}, ValueError, "must be square"),
        ({"csc": bare([1, 0, 0, 2], [0, 1])}, ValueError, "broken pointers"),
        ({"csc": bare([0, 5, 2], [0, 1]), "fanouts": [-1]}, ValueError, "broken pointers"),
        ({"csc": bare([0, 2**40, 2], [0, 1]), "fanouts": [-1]}, ValueError, "broken pointers"),
        ({"csc": bare([0, 2, 2], [0, 2])}, IndexError, r"indices\[1\] is 2"),
        ({"csc": bare([0, 2] + [2] * 9, [0, -1])}, IndexError, r"indices\[1\] is -1"),
    ],
)
def test_bad_input_is_named(change, error, message):
    with pytest.raises(error, match=message):
        sample_blocks(**{"csc": star(7), "seeds": [0], "fanouts": [2], **change})


def test_bad_input_to_the_two_steps_is_named():
    with pytest.raises(IndexError, match=r"seeds\[0\] is 9"):
        sample_neighbors(star(7), [9], 2)
    with pytest.raises(IndexError, match=r"indices\[1\] is 2"):
        sample_neighbors(bare([0, 2, 2], [0, 2]), [0], 2)
    found = sample_neighbors(star(7), [1, 0], 2)
    with pytest.raises(IndexError, match=r"found.row\[0\] is 1.* 1 seeds"):
        to_block(found, [0])
    with pytest.raises(IndexError, match=r"found.src\[0\] is -"):
        to_block(found._replace(src=-found.src), [1, 0])
    with pytest.raises(TypeError, match="found must be"):
        to_block(tuple(found), [1, 0])
