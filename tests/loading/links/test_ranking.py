"""rank_links."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gnnpipe import Graph
from gnnpipe.loading import rank_links
from tests.loading.links.common import BOUGHT, BUYS, listed, shop


def by_hand(edges, pairs, table, corrupt):
    if corrupt == "src":
        edges, pairs, table = edges.flip(0), pairs.flip(0), table.T
    true, table = {*listed(edges), *listed(pairs)}, table.tolist()
    return [
        1 + sum((s > table[u][v]) + (s == table[u][v]) / 2 for w, s in enumerate(table[u]) if (u, w) not in true)
        for u, v in listed(pairs)
    ]


@given(
    st.integers(0, 30),
    st.integers(0, 9),
    st.sampled_from(["dst", "src"]),
    st.sampled_from([None, 1, 4]),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16, torch.int64]),
)
def test_ranks_are_filtered_and_share_ties(device, num_edges, num_pairs, corrupt, batch_size, dtype):
    edges, pairs = torch.randint(6, (2, num_edges + num_pairs), device=device).split([num_edges, num_pairs], 1)
    table = torch.randint(4, (6, 6), device=device).to(dtype)
    if dtype.is_floating_point:
        table[table == 3], table[table == 0] = torch.inf, -torch.inf
    score = (table if corrupt == "dst" else table.T).__getitem__
    ranks = rank_links(Graph.from_edges(*edges, 6), pairs, score, corrupt=corrupt, batch_size=batch_size)
    assert ranks.tolist() == by_hand(edges, pairs, table, corrupt)


@pytest.mark.parametrize("corrupt", ["dst", "src"])
def test_each_relation_is_filtered_by_its_own_edges(corrupt):
    graph, tables = shop(), {BUYS: torch.randn(5, 3), BOUGHT: torch.randn(3, 5)}
    pairs = {BUYS: torch.tensor([[0, 3, 4], [1, 0, 1]]), BOUGHT: torch.tensor([[1], [2]])}
    ranks = rank_links(
        graph, pairs, lambda ids, key: (tables[key] if corrupt == "dst" else tables[key].T)[ids], corrupt=corrupt
    )
    for key, own in pairs.items():
        assert ranks[key].tolist() == by_hand(graph[key].edge_index, own, tables[key], corrupt)


def test_a_constant_model_ranks_in_the_middle_and_in_bounded_memory():
    sizes = []

    def score(nodes):
        sizes.append(len(nodes))
        return torch.zeros((), dtype=torch.float16).expand(len(nodes), 100_001)

    assert rank_links(Graph.from_edges([], [], 100_001), [range(50), range(50)], score).tolist() == [50_001] * 50
    assert max(sizes) * 100_001 <= 2**21


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": lambda nodes: torch.tensor([[0, torch.nan]])}, "NaN"),
        ({"score": lambda nodes: torch.zeros(1)}, r"must return \[1, 2\]"),
        ({"corrupt": "both"}, "two calls"),
        ({"pairs": [[0], [2]]}, "is 2"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises((ValueError, IndexError), match=message):
        rank_links(**{"graph": Graph.from_edges([0], [1]), "pairs": [[0], [1]], "score": None, **options})
