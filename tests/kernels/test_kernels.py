import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe.kernels.compiler import compiled
from gnnpipe.kernels.rows.numbering import number_nodes
from gnnpipe.kernels.rows.ragged import concatenate_ranges, count_below
from gnnpipe.kernels.rows.sorting import sort_columns, sort_rows
from gnnpipe.kernels.sample.layers import sample_layers
from gnnpipe.sampling.arguments import Options
from gnnpipe.sampling.plain import Plain
from gnnpipe.topology import Topology
from tests.sampling_reference import graph_with_degrees


@pytest.mark.parametrize("option", ["plain", "replace", "prob", "exclude"])
@pytest.mark.parametrize("num_seeds", [5, 4000])
def test_compiled_and_plain_kernels_agree_with_and_without_scratch(device, option, num_seeds):
    graph = graph_with_degrees(torch.empty(20_000).log_normal_(2, 1).long(), device)
    prob = torch.rand(graph.num_edges, device=device) if option == "prob" else None
    excluded = torch.arange(0, graph.num_edges, 3, device=device) if option == "exclude" else None
    plain = Plain(graph, range(num_seeds), Options(option == "replace", prob, excluded))
    arguments = plain.view, plain.seeds, plain.sizes, plain.rules([-1, 30, 3])
    table = torch.randint(2**31 - 1, (20_000,), dtype=torch.int32, device=device)
    assert (compiled(sample_layers) is sample_layers) == (os.environ.get("GNNPIPE_COMPILE") == "0")
    torch.testing.assert_close(
        compiled(sample_layers)(*arguments, table, torch.Generator(device).manual_seed(1)),
        sample_layers(*arguments, None, torch.Generator(device).manual_seed(1)),
    )


def test_the_network_sorts_every_width(device):
    for width in [*range(1, 42), 64, 65, 100, 257]:
        keys = torch.randint(3 * width, (width, 20_000 // width + 8), dtype=torch.int32, device=device)
        expected = keys.sort(0).values
        sort_columns(keys)
        assert keys.equal(expected), width


@given(st.lists(st.integers(0, 15)), st.lists(st.integers(0, 15), max_size=5), st.sampled_from([1, 2**58]))
def test_numbering_puts_known_ids_first_and_each_new_id_once(device, found, known, spread):
    found, known = (torch.tensor(ids, dtype=torch.int64, device=device) * spread for ids in (found, known))
    nodes, labels = compiled(number_nodes)(found, known, 16 * spread, None)
    assert nodes[labels].equal(found)
    assert nodes[: len(known)].equal(known)
    assert sorted(nodes[len(known) :].tolist()) == sorted(set(found.tolist()) - set(known.tolist()))


@pytest.mark.parametrize("num_known", [0, 1, 40])
@pytest.mark.parametrize("num_ids", [100, 900, 5000, 2**40])  # a scan that lists each way, a table, hashing
def test_every_way_of_numbering_takes_narrow_found_ids_beside_wide_known_ones(device, num_ids, num_known):
    found = (torch.randint(min(num_ids, 2**31) // 2, (300,), device=device) * 2).int().repeat(2)
    known = torch.randint(num_ids, (num_known,), device=device)
    known[1::2] = found[: num_known // 2]
    table = torch.empty(num_ids, dtype=torch.int32, device=device) if num_ids < 2**31 else None
    nodes, labels = compiled(number_nodes)(found, known, num_ids, table)
    assert nodes.dtype == torch.int64
    assert nodes[labels].equal(found.long())
    assert nodes[:num_known].equal(known)
    assert sorted(nodes[num_known:].tolist()) == sorted(set(found.tolist()) - set(known.tolist()))


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 9), st.integers(-1, 12))))
def test_ranges_and_searches_match_python(device, rows):
    start, count, limit = torch.tensor(rows, dtype=torch.int64, device=device).view(-1, 3).t()
    assert concatenate_ranges(start, count)[1].tolist() == [i for s, c, _ in rows for i in range(s, s + c)]
    below = count_below(torch.arange(30, device=device) // 3, start, count, limit)
    assert below.tolist() == [sum(i // 3 < top for i in range(s, s + c)) for s, c, top in rows]


@pytest.mark.parametrize("num_nodes", [1, 700, 600_000])
def test_long_edge_lists_are_sorted_in_bands(device, num_nodes):
    src, dst = torch.randint(num_nodes, (2, 1_100_000), device=device)
    src = src % 50 + torch.randint_like(src, 2)  # parallel edges show whether the sort is stable
    topology = Topology.from_edges(src, dst, 51, num_nodes)
    order = (dst * 51 + src).argsort(stable=True)
    assert topology.edge_ids.long().equal(order)
    assert topology.indices.long().equal(src[order])
    assert topology.rows().equal(dst[order])


@pytest.mark.parametrize("num_labels", [3, 5000, 2**30])
@pytest.mark.parametrize(
    ("rows", "low", "high"),
    [(50, 0, 9), (4000, 1, 1), (2000, 4, 4), (900, 0, 9), (80_000, 0, 8), (20, 0, 500), (90, 0, 500), (2, 0, 400_000)],
)
def test_rows_are_sorted_stably_by_every_method(rows, low, high, num_labels):
    count = torch.randint(low, high + 1, (rows,))
    indptr = torch.cat([count[:1] * 0, count.cumsum(0)]).int()
    labels = torch.randint(num_labels, (int(indptr[-1]),), dtype=torch.int32)
    labels[-1] = num_labels - 1
    expected = (torch.arange(rows).repeat_interleave(count) * num_labels + labels).argsort(stable=True)
    ordered, order = compiled(sort_rows)(indptr, labels, num_labels)
    assert order.long().equal(expected)
    assert ordered.equal(labels[expected].long())
