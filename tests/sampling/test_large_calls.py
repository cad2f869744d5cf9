"""What only a large call does: several runs of rows, gathers on several threads, and long draws."""

import pytest
import torch

import gnnpipe


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def star(degree):
    """Node 0 has that many neighbours, and edge `i` comes from node `i + 1`."""
    return gnnpipe.Graph.from_edges(torch.arange(degree) + 1, torch.zeros(degree, dtype=torch.int64))


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"exclude": range(0, 600_000, 7)}])
def test_one_seed_gives_one_result_at_any_thread_count(threads, options):
    graph = gnnpipe.Graph.from_edges(*torch.randint(40_000, (2, 600_000)), num_nodes=40_000)
    results = []
    for count in (1, 2, 3):
        threads(count)
        generator = torch.Generator().manual_seed(1)
        blocks = gnnpipe.sample_blocks(graph, torch.arange(9001), [11, 10], generator=generator, **options)
        results.append([each for block in blocks for each in (block.src_nodes, block.edge_index, block.edge_ids)])
    assert blocks[0].num_edges > 300_000
    assert blocks[0].src_nodes[blocks[0].edge_index].equal(graph.edge_index[:, blocks[0].edge_ids])
    assert all(a.equal(b) for other in results[1:] for a, b in zip(results[0], other, strict=True))


def test_runs_of_rows_draw_independently():
    graph, rows = star(12), 160_000
    (block,) = gnnpipe.sample_blocks(graph, torch.zeros(rows, dtype=torch.int64), [2])
    subsets = (1 << block.edge_ids).view(rows, 2).sum(1)
    for runs in (2, 4):
        by_run = subsets.view(runs, -1)
        assert (by_run[0] == by_run[1:]).double().mean() == pytest.approx(1 / 66, abs=0.003)
    counts = subsets.unique(return_counts=True)[1]
    assert len(counts) == 66
    assert ((counts - rows / 66) ** 2 / (rows / 66)).sum() < 115  # chi-squared, with 65 degrees of freedom


@pytest.mark.parametrize(("degree", "fanout"), [(140, 130), (400, 200), (5000, 150)])
def test_long_draws_are_distinct_and_even(degree, fanout):
    rows = 2000
    (block,) = gnnpipe.sample_blocks(star(degree), torch.zeros(rows, dtype=torch.int64), [fanout])
    assert (block.edge_ids.view(rows, fanout).sort().values.diff() > 0).all()
    share = fanout / degree
    scores = (block.edge_ids.bincount(minlength=degree) - rows * share) / (rows * share * (1 - share)) ** 0.5
    assert scores.abs().max() < 5
    assert scores.square().mean() == pytest.approx(1, abs=0.35)
