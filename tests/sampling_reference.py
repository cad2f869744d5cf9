"""Slow, obviously right checks of what a sampler returns, and graphs to run them on."""

from collections import Counter

import torch
from hypothesis import strategies as st
from scipy import stats

import gnnpipe

SIGNIFICANCE = 1e-4


@st.composite
def edge_lists(draw, max_nodes=12, max_edges=50):
    """(num_nodes, src, dst), with parallel edges, self loops and isolated nodes."""
    num_nodes = draw(st.integers(1, max_nodes))
    node = st.integers(0, num_nodes - 1)
    edges = draw(st.lists(st.tuples(node, node), max_size=max_edges))
    return num_nodes, [edge[0] for edge in edges], [edge[1] for edge in edges]


def graph_with_degrees(degrees, device="cpu", num_nodes=None):
    """Node i has degrees[i] in-edges from random sources, in a shuffled edge list."""
    degrees = torch.as_tensor(degrees)
    num_nodes = num_nodes or len(degrees)
    dst = torch.repeat_interleave(degrees)
    dst = dst[torch.randperm(len(dst))]
    return gnnpipe.Graph.from_edges(torch.randint(num_nodes, dst.shape).to(device), dst.to(device), num_nodes)


def star(degree, device="cpu"):
    """Edge i goes from node i + 1 to node 0."""
    src = torch.arange(1, degree + 1, device=device)
    return gnnpipe.Graph.from_edges(src, torch.zeros_like(src), degree + 1)


def check_block(block, dst_nodes, edge_index):
    """The block is well formed, and each entry is the edge of `edge_index` that its id names."""
    assert block.dst_nodes.equal(dst_nodes)
    assert block.src_nodes[: len(dst_nodes)].equal(dst_nodes)
    assert block.adj.shape == (block.num_dst, block.num_src) == (len(dst_nodes), len(block.src_nodes))
    assert block.src_nodes.dtype == block.edge_ids.dtype == block.edge_index.dtype == torch.int64
    column, row = block.edge_index
    assert row.equal(torch.repeat_interleave(block.indptr.diff()))
    assert torch.stack([block.src_nodes[column], dst_nodes[row]]).equal(edge_index[:, block.edge_ids])
    assert ((row * block.num_src + column).diff() >= 0).all()
    new = block.src_nodes[len(dst_nodes) :]
    found = edge_index[0, block.edge_ids].unique()
    assert new.sort().values.equal(found[~torch.isin(found, dst_nodes)])


def check_blocks(blocks, seeds, fanouts, edge_index, num_nodes, allowed=None, replace=False):
    """Every row of every layer holds as many allowed edges as it should."""
    if allowed is None:
        allowed = torch.ones_like(edge_index[0], dtype=torch.bool)
    available = torch.bincount(edge_index[1, allowed], minlength=num_nodes)
    dst_nodes = torch.as_tensor(seeds, dtype=torch.int64, device=edge_index.device)
    for block, fanout in zip(reversed(blocks), reversed(fanouts), strict=True):
        check_block(block, dst_nodes, edge_index)
        assert allowed[block.edge_ids].all()
        degree = available[dst_nodes]
        expected = degree if fanout < 0 else degree.sign() * fanout if replace else degree.clamp_max(fanout)
        assert block.indptr.diff().equal(expected)
        if fanout < 0 or not replace:
            assert len((block.edge_index[1] * len(allowed) + block.edge_ids).unique()) == block.num_edges
        dst_nodes = block.src_nodes


def assert_same_blocks(first, second):
    for a, b in zip(first, second, strict=True):
        for field in ("indptr", "indices", "src_nodes", "dst_nodes", "edge_ids", "weight"):
            assert getattr(a, field).equal(getattr(b, field)), field


def fits(outcomes, probabilities):
    """Whether a chi-square test accepts the outcomes as draws from {outcome: probability}."""
    counts = Counter(outcomes)
    if not counts.keys() <= probabilities.keys():
        return False
    expected = [probability * counts.total() for probability in probabilities.values()]
    return stats.chisquare([counts[outcome] for outcome in probabilities], expected).pvalue > SIGNIFICANCE


def evenly(outcomes):
    outcomes = list(outcomes)
    return dict.fromkeys(outcomes, 1 / len(outcomes))
