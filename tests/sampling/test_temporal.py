import pickle
from itertools import combinations
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe import Graph, sample_blocks
from gnnpipe.kernels.rows.search import first_not_below, search_levels
from gnnpipe.sampling import timeline
from tests.sampling_reference import evenly, fits, star
from tests.typed_reference import check_layers, requests, schemas

NOW = 1_700_000_000_000_000_000  # in nanoseconds, where float64 has steps of 256


def seen(edge_time, seed_time, **options):
    """The edges of a star that its centre sees."""
    (block,) = sample_blocks(star(len(edge_time)), [0], [-1], edge_time=edge_time, seed_time=seed_time, **options)
    return sorted(block.edge_ids.tolist())


class AsLayer(SimpleNamespace):
    """A block in the shape of a HeteroBlock with one type and one relation."""

    def __init__(self, block, relation):
        fields = ("src_nodes", "dst_nodes", "src_seed", "dst_seed")
        super().__init__(**{name: {"a": getattr(block, name)} for name in fields}, relations={relation: block})

    def __getitem__(self, relation):
        return self.relations[relation]


@pytest.mark.parametrize("run", range(2))
@given(data=st.data())
def test_matches_the_reference(device, run, data):
    schema = data.draw(schemas(["a"], max_relations=1))
    request = data.draw(requests(schema, timed=True))
    ((relation, edges),) = schema.graph(device).relations.items()

    def plain(value):
        return next(iter(value.values()), None) if isinstance(value, dict) else value

    options = {name: plain(value) for name, value in request.options.items()}
    if run:
        options |= {name: torch.tensor(options[name], device=device).int() for name in options if "time" in name}
    blocks = sample_blocks(Graph(edges), request.seeds["a"], list(map(plain, request.fanouts)), **options)
    check_layers([AsLayer(block, relation) for block in blocks], schema, request)


@pytest.mark.parametrize("longest", [0, 1, 7, 8, 9, 63, 64, 511, 512, 5000])
def test_the_search_through_levels_is_searchsorted(longest):
    keys = torch.randint(longest + 1, [longest + 11]).sort().values
    limit = torch.randint(-1, longest + 3, [2000])
    expected = torch.searchsorted(keys, limit)
    start = (expected - torch.randint(longest + 1, [2000])).clamp(0, 11).maximum(expected - longest)
    assert first_not_below(search_levels(keys), start, torch.full_like(start, longest), limit).equal(expected)


def test_an_edge_after_the_seed_or_at_its_time_is_hidden():
    assert seen([2], [1]) == seen([2], [2]) == []
    assert seen([2], [2], ties=True) == seen([2], [3]) == [0]


def test_every_hop_uses_the_time_of_the_seed(device):
    chain = Graph.from_edges(*torch.tensor([[1, 2, 3], [0, 1, 1]], device=device))
    first, _ = sample_blocks(chain, [0, 0], [-1, -1], edge_time=[1, 5, 8], seed_time=[6, 9])
    pairs = sorted(zip(first.src_seed.tolist(), first.src_nodes.tolist(), strict=True))
    assert pairs == [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (1, 3)]
    assert pickle.loads(pickle.dumps(first)).dst_seed.equal(first.dst_seed)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, evenly(combinations([1, 2, 4, 5], 2))),
        ({"exclude": [0, 4]}, evenly(combinations([1, 2, 5], 2))),
        ({"prob": [9, 1, 1, 9, 2, 0]}, {(1, 2): 1 / 6, (1, 4): 5 / 12, (2, 4): 5 / 12}),
    ],
)
def test_draws_from_the_past_are_unbiased(device, options, expected):
    times = {"edge_time": [7, 3, 1, 5, 3, 0], "seed_time": 5}
    (block,) = sample_blocks(star(6, device), [0] * 4000, [2], **times, **options)
    assert fits(map(tuple, block.edge_ids.view(-1, 2).sort().values.tolist()), expected)


def test_a_bare_tensor_numbers_edges_by_position():
    csc = torch.tensor([[0.0, 0, 0], [2, 0, 0], [3, 4, 0]]).to_sparse_csc()
    (block,) = sample_blocks(csc, [0], [1], edge_time=[5, 4, 0], seed_time=[9], recent=True)
    assert (block.edge_ids.tolist(), block.weight.tolist(), block.src_nodes.tolist()) == ([0], [2], [0, 1])


@pytest.mark.parametrize("fanout", [2**31, 2**61])
def test_a_huge_recent_fanout_takes_all(fanout):
    (block,) = sample_blocks(star(3), [0], [fanout], edge_time=[1, 2, 3], seed_time=9, recent=True, exclude=[1])
    assert block.edge_ids.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("edge_time", "seed_time"),
    [
        (torch.tensor([NOW - 1, NOW, NOW + 1]), torch.tensor([NOW])),
        ([-(2**63), -(2**63) + 1, 2**63 - 1], [-(2**63) + 1]),
        (np.array([NOW - 1, NOW, NOW + 1], "datetime64[ns]"), np.array([NOW // 10**9], "datetime64[s]")),
        (np.array(["2020-01-01", "2020-01-02", "2021-01-01"], "datetime64[D]"), np.datetime64("2020-01-01T00:01")),
        ([1.7e9, 1.7e9 + 1e-6, float("inf")], [1.7e9 + 1e-6]),
        (torch.tensor([0.6, 0.7, 0.8]), torch.tensor([0.7])),
        (torch.tensor([1, 2, 3]), torch.tensor([1.5])),
        (torch.tensor([0.5, 1.0, 1.5]), 1),
        (torch.tensor([1, 2, 3], dtype=torch.uint8), np.array([2], np.uint64)),
    ],
)
def test_times_compare_exactly(edge_time, seed_time):
    assert seen(edge_time, seed_time) == [0]


def test_pandas_columns_in_two_zones():
    pandas = pytest.importorskip("pandas")
    times = pandas.Series(pandas.to_datetime(["2020-01-01 11:30", "2020-01-01 12:30"], utc=True))
    assert seen(times, pandas.Series(pandas.to_datetime(["2020-01-01 14:00+02:00"]))) == [0]


@pytest.mark.parametrize(
    ("edge_time", "seed_time", "error", "message"),
    [
        ([1.0, float("nan")], [1.0], ValueError, r"edge_time\[1\] is NaN"),
        ([1.0], [float("nan")], ValueError, r"seed_time\[0\] is NaN"),
        (np.array(["2020", "NaT"], "datetime64[s]"), [1], ValueError, r"edge_time\[1\] is NaT"),
        (np.array(["3000"], "datetime64[s]"), [1], ValueError, "nanoseconds cannot hold"),
        (np.array(["2020"], "datetime64[s]"), [1], TypeError, "edge_time holds dates, but seed_time holds numbers"),
        ([NOW + 1], [float(NOW)], ValueError, f"edge_time holds {NOW + 1}, .* would round"),
        ([2**63 - 1], [1.0], ValueError, "would round"),
        (torch.tensor([0.7]), [0.7], ValueError, "seed_time holds 0.7, which the torch.float32"),
        ([1_700_000_001], torch.tensor([1.7e9]), ValueError, "would round"),
        ([NOW + 1, 0.5], [1], ValueError, "mixes floats with integers"),
        (np.array([2**63], np.uint64), [1], ValueError, "does not fit int64"),
        (["monday"], [1], TypeError, "edge_time must hold integers, floats or datetime64"),
        (torch.tensor([True]), [1], TypeError, "not torch.bool"),
        ([1], [1, 2], ValueError, r"seed_time has shape \[2\], but needs one time per seed"),
    ],
)
def test_times_that_cannot_be_compared_are_refused(edge_time, seed_time, error, message):
    with pytest.raises(error, match=message):
        seen(edge_time, seed_time)


TIMED = {"edge_time": [1, 2], "seed_time": [3]}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"seed_time": [1]}, ValueError, "seed_time applies to temporal sampling alone"),
        ({"ties": True}, ValueError, "ties applies"),
        ({"recent": "yes"}, TypeError, "recent must be True or False"),
        ({"edge_time": [1, 2]}, ValueError, "needs seed_time"),
        (TIMED | {"recent": True, "replace": True}, ValueError, "replace does not apply"),
        (TIMED | {"recent": True, "prob": [1, 1]}, ValueError, "prob does not apply"),
        (TIMED | {"node_time": [1, 2]}, ValueError, r"needs one time per node: \[3\]"),
        (TIMED | {"prob": [1, -1]}, ValueError, r"prob\[1\] is -1"),
        (TIMED | {"seeds": [3]}, IndexError, r"seeds\[0\] is 3"),
    ],
)
def test_options_that_do_not_apply_are_named(options, error, message):
    with pytest.raises(error, match=message):
        sample_blocks(star(2), **{"seeds": [0], "fanouts": [1], **options})


@pytest.mark.parametrize("convert", [torch.tensor, np.array, list, lambda times: np.array(times, "datetime64[ns]")])
@pytest.mark.parametrize("bare", [False, True])
def test_the_time_order_is_built_once_and_never_stale(convert, bare):
    graph, times, now = star(3).adj if bare else star(3), convert([1, 2, 9]), convert([5])

    def sample():
        return sample_blocks(graph, [0], [1], edge_time=times, seed_time=now, recent=True)[0].edge_ids.tolist()

    with patch.object(timeline, "Timeline", wraps=timeline.Timeline) as build:
        assert sample() == sample() == [1]
        assert build.call_count == 1
        times[2] = convert([3])[0]
        assert sample() == sample() == [2]
        assert build.call_count == 2


def test_one_tensor_as_edge_times_and_as_node_times():
    ring, times = Graph.from_edges([1, 2, 0], [0, 1, 2]), torch.tensor([1, 9, 9])
    assert sample_blocks(ring, [0], [1], edge_time=times, seed_time=5)[0].num_edges == 1
    assert sample_blocks(ring, [0], [1], node_time=times, seed_time=5)[0].num_edges == 0


def test_a_store_gets_the_options_that_were_set_and_no_others():
    calls = []

    class Store:
        def sample_multilayer_neighbors(self, seeds, fanouts, **options):
            calls.append(options)
            return sample_blocks(star(2), seeds, fanouts, **options)

    sample_blocks(Store(), [0], [1])
    sample_blocks(Store(), [0], [1], edge_dir="out", recent=True, **TIMED)
    assert calls == [{}, {"edge_dir": "out", "recent": True, **TIMED}]
