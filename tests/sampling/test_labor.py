import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.lowest import find_lowest
from gnnpipe.kernels.sample.labor import scramble
from gnnpipe.sampling import labor_blocks
from tests.graphs import csr
from tests.sampling_reference import check_blocks, edge_lists, evenly, fits, graph_with_degrees, star


@given(edge_lists(), st.lists(st.integers(-1, 4), min_size=1, max_size=3), st.sampled_from(["in", "out"]), st.data())
def test_rows_hold_their_fanout_of_allowed_edges(device, edges, fanouts, edge_dir, data):
    num_nodes, src, dst = edges
    graph = gnnpipe.Graph.from_edges(src, dst, num_nodes, weight=torch.rand(len(src))).to(device)
    seeds = data.draw(st.lists(st.integers(0, num_nodes - 1), max_size=6))
    allowed = torch.rand(len(src), device=device) < data.draw(st.sampled_from([0.6, 1]))
    blocks = labor_blocks(graph, seeds, fanouts, exclude=~allowed, edge_dir=edge_dir)
    edge_index = graph.edge_index if edge_dir == "in" else graph.edge_index.flip(0)
    check_blocks(blocks, seeds, fanouts, edge_index, num_nodes, allowed)
    assert all(block.weight.equal(graph.weight[block.edge_ids]) for block in blocks)


@pytest.mark.parametrize("fanouts", [[1, 10], [3, 60]])
@pytest.mark.parametrize("share", [1, 0.8])
def test_degrees_of_every_size(device, fanouts, share):
    degrees = torch.empty(4000).log_normal_(3, 1.3).long()
    degrees[0], degrees[-1] = 30_000, 700
    graph = graph_with_degrees(degrees, device)
    allowed = torch.rand(graph.num_edges, device=device) < share
    blocks = labor_blocks(graph, range(4000), fanouts, exclude=~allowed)
    check_blocks(blocks, range(4000), fanouts, graph.edge_index, 4000, allowed)


@pytest.mark.parametrize("k", [1, 2, 10, 48, 49])
@pytest.mark.parametrize("width", [50, 64, 333, 2048, 12_288])
def test_find_lowest_agrees_with_a_sort(device, k, width):
    lines = 200_000 // width
    keys = (torch.rand(lines, width, device=device).argsort(1) * 2**17 - 2**30).int()
    keys[:, k + 1 :: 3] = 2**31 - 1
    assert compiled(find_lowest)(keys.clone(), k).sort(1).values.equal(keys.argsort(1)[:, :k].sort(1).values)


def stars(degree, copies, device):
    """The first nodes have `degree` sources each and share none, so their draws are independent."""
    edge_ids = torch.arange(copies * degree, device=device)
    return gnnpipe.Graph.from_edges(copies + edge_ids, edge_ids // degree)


def offsets(graph, rows, degree, fanout, calls, sampler=labor_blocks, **options):
    """The offsets that each of the first rows takes in each call."""
    edge_ids = torch.cat([sampler(graph, range(rows), [fanout], **options)[0].edge_ids for _ in range(calls)])
    return list(map(tuple, (edge_ids.view(-1, fanout) % degree).sort(1).values.tolist()))


def lowest_of(keys, fanout):
    return list(map(tuple, keys.argsort(dim=1, stable=True)[:, :fanout].sort(1).values.tolist()))


@pytest.mark.parametrize(("degree", "fanout"), [(2, 1), (4, 2), (7, 3), (20, 2)])
@pytest.mark.parametrize(("rows", "calls"), [(20_000, 1), (1000, 20), (3, 600)])
def test_each_row_is_a_uniform_subset(device, degree, fanout, rows, calls):
    subsets = evenly(itertools.combinations(range(degree), fanout))
    assert fits(offsets(stars(degree, rows, device), rows, degree, fanout, calls), subsets)
    few_bits = torch.randint(4, (rows * calls, degree))  # ties go to the first edge
    assert not fits(lowest_of(few_bits, fanout), subsets)


def test_consecutive_ids_get_independent_keys(device):
    subsets = evenly(itertools.combinations(range(6), 3))
    assert fits(offsets(star(6, device), 1, 6, 3, 2000), subsets)
    linear_hash = (torch.rand(2000, 1) * torch.arange(6) + torch.rand(2000, 1)).frac()
    assert not fits(lowest_of(linear_hash, 3), subsets)


def test_ids_that_differ_in_their_high_bits_get_independent_keys(device):
    ids = (torch.arange(50_000)[:, None] + (torch.arange(5) << 27)).int().to(device)
    salts = torch.tensor([1_203_114_875, 826_366_247, 1_791_095_845], dtype=torch.int32, device=device)
    subsets, once = evenly(itertools.combinations(range(5), 2)), ids * salts[1]
    assert fits(lowest_of(scramble(ids.clone(), ids.clone(), salts), 2), subsets)
    assert not fits(lowest_of((once ^ once >> 16) * salts[2], 2), subsets)


def test_long_rows_favour_no_edge(device):
    drawn = [offset for row in offsets(stars(1500, 200, device), 200, 1500, 5, 30) for offset in row]
    assert fits(drawn, evenly(range(1500)))
    assert not fits([offset % 1408 for offset in drawn], evenly(range(1500)))


@pytest.mark.parametrize("sources", [[0, 0, 0, 1, 2], [0, 1, 0, 2, 0]], ids=["sorted", "unsorted"])
def test_parallel_edges_are_as_likely_as_any(device, sources):
    rows = 10_000
    indices = (rows + torch.tensor(sources) + 3 * torch.arange(rows)[:, None]).flatten().tolist()
    adj = csr([*range(0, 5 * rows, 5), *[5 * rows] * (3 * rows + 1)], indices, (4 * rows, 4 * rows)).to(device)
    subsets = evenly(itertools.combinations(range(5), 2))
    assert fits(offsets(adj, rows, 5, 2, 1), subsets)
    key_per_node = torch.rand(rows, 3)[:, sources] + torch.rand(rows, 5) / 1e4
    assert not fits(lowest_of(key_per_node, 2), subsets)


def test_exclusion_leaves_the_rest_equally_likely(device):
    subsets, graph = evenly(itertools.combinations([1, 2, 5, 6], 2)), stars(7, 5000, device)
    exclude = torch.isin(torch.arange(35_000) % 7, torch.tensor([0, 3, 4])).to(device)
    assert fits(offsets(graph, 5000, 7, 2, 1, exclude=exclude), subsets)
    next_allowed = [tuple([1, 1, 2, 5, 5, 5, 6][i] for i in row) for row in offsets(graph, 5000, 7, 2, 1)]
    assert not fits([row for row in next_allowed if row in subsets], subsets)


@pytest.mark.parametrize("sampler", [labor_blocks, gnnpipe.sample_blocks])
def test_two_rows_agree_as_often_as_under_one_order_of_all_nodes(device, sampler):
    first, second, copies = [0, 1, 2, 3], [2, 3, 4], 5000
    orders = list(itertools.permutations(range(5)))
    expected = {}
    for order in orders:
        taken = tuple(node for row in (first, second) for node in sorted(sorted(row, key=order.index)[:2]))
        expected[taken] = expected.get(taken, 0) + 1 / len(orders)
    copy = torch.arange(copies)[:, None]
    src, dst = 2 * copies + 5 * copy + torch.tensor(first + second), 2 * copy + torch.tensor([0] * 4 + [1] * 3)
    graph = gnnpipe.Graph.from_edges(src.flatten(), dst.flatten()).to(device)
    (block,) = sampler(graph, range(2 * copies), [2])
    taken = (block.src_nodes[block.indices] % 5).view(-1, 2).sort(1).values.view(-1, 4)
    assert fits(list(map(tuple, taken.tolist())), expected) == (sampler is labor_blocks)


def test_rows_of_any_length_share_their_keys(device):
    # Row i has the first 5 + i of the same nodes, so it takes those of the next row's choice that it has.
    dst = torch.arange(1500).repeat_interleave(torch.arange(5, 1505))
    src = 1500 + torch.cat([torch.arange(5 + row) for row in range(1500)])
    (block,) = labor_blocks(gnnpipe.Graph.from_edges(src, dst).to(device), range(1500), [4])
    taken = [set(row) for row in (block.src_nodes[block.indices] - 1500).view(-1, 4).tolist()]
    assert all(taken[row + 1] - {5 + row} <= taken[row] for row in range(1499))


def test_layers_are_independent(device):
    def layer_pairs(blocks):
        return list(zip(*((block.edge_ids % 3).tolist() for block in blocks), strict=True))

    graph, both = stars(3, 5000, device), evenly(itertools.product(range(3), repeat=2))
    assert fits(layer_pairs(labor_blocks(graph, range(5000), [1, 1])), both)
    reseeded = [
        labor_blocks(graph, range(5000), [1], generator=torch.Generator(device).manual_seed(0))[0] for _ in "ab"
    ]
    assert not fits(layer_pairs(reseeded), both)
