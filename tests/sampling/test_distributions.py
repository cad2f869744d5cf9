"""Chi-square tests. Each runs on gnnpipe's sampler, which must pass, and on a biased one, which must fail."""

import itertools
import math

import pytest
import torch

import gnnpipe
from tests.sampling_reference import evenly, fits, star


def draw(graph, rows, fanout, calls=1, **options):
    """[calls * rows, fanout]: the sorted edge ids of each draw from node 0."""
    seeds = torch.zeros(rows, dtype=torch.int64, device=graph.device)
    blocks = [gnnpipe.sample_blocks(graph, seeds, [fanout], **options)[0] for _ in range(calls)]
    return torch.cat([block.edge_ids.view(rows, fanout) for block in blocks]).sort(1).values.cpu()


def draw_on_collision_take_next(degree, rows, fanout):
    """A plausible shortcut that favours neighbouring offsets."""
    taken = torch.zeros(rows, degree, dtype=torch.bool)
    for _ in range(fanout):
        order = (torch.randint(degree, (rows, 1)) + torch.arange(degree)) % degree
        taken.scatter_(1, order.gather(1, taken.gather(1, order).byte().argmin(1, keepdim=True)), True)
    return taken.nonzero()[:, 1].view(rows, fanout)


def as_tuples(draws):
    return list(map(tuple, draws.tolist()))


@pytest.mark.parametrize(("degree", "fanout"), [(2, 1), (4, 2), (7, 3), (9, 7), (30, 28)])
@pytest.mark.parametrize(("rows", "calls"), [(20_000, 1), (50, 200)])
def test_every_subset_is_equally_likely(device, degree, fanout, rows, calls):
    subsets = evenly(itertools.combinations(range(degree), fanout))
    assert fits(as_tuples(draw(star(degree, device), rows, fanout, calls)), subsets)
    if fanout > 1:
        assert not fits(as_tuples(draw_on_collision_take_next(degree, rows * calls, fanout)), subsets)


def test_large_fanouts_leave_out_each_edge_equally(device):
    def left_out(draws):
        return (sum(range(601)) - draws.sum(1)).tolist()

    edges = evenly(range(601))
    draws = draw(star(601, device), 3000, 600)
    assert fits(left_out(draws), edges)
    assert not fits([min(edge, 590) for edge in left_out(draws)], edges)


def test_replacement_draws_independently(device):
    pairs = {(a, b): (1 if a == b else 2) / 16 for a, b in itertools.combinations_with_replacement(range(4), 2)}
    assert fits(as_tuples(draw(star(4, device), 20_000, 2, replace=True)), pairs)
    assert not fits(as_tuples(draw(star(4, device), 20_000, 2)), pairs)


@pytest.mark.parametrize("lag", [1, 2, 16])
def test_rows_are_independent(device, lag):
    def row_pairs(draws):
        groups = draws.view(-1, 2, lag, 2)
        return list(zip(as_tuples(groups[:, 0].reshape(-1, 2)), as_tuples(groups[:, 1].reshape(-1, 2)), strict=True))

    both = evenly(itertools.product(itertools.combinations(range(4), 2), repeat=2))
    draws = draw(star(4, device), 32_000, 2)
    assert fits(row_pairs(draws), both)
    groups = draws.view(-1, 2, lag, 2)
    groups[::5, 1] = groups[::5, 0].clone()  # a fifth of the pairs share a random stream
    assert not fits(row_pairs(draws), both)


def test_layers_are_independent(device):
    def layer_pairs(first, second):
        return list(zip(*(as_tuples(b.edge_ids.view(-1, 2).sort(1).values) for b in (first, second)), strict=True))

    both = evenly(itertools.product(itertools.combinations(range(4), 2), repeat=2))
    graph, seeds = star(4, device), [0] * 20_000
    assert fits(layer_pairs(*gnnpipe.sample_blocks(graph, seeds, [2, 2])), both)
    reseeded = [
        gnnpipe.sample_blocks(graph, seeds, [2], generator=torch.Generator(device).manual_seed(0))[0] for _ in "ab"
    ]
    assert not fits(layer_pairs(*reseeded), both)


@pytest.mark.parametrize("replace", [False, True])
def test_a_hub_with_millions_of_edges_is_drawn_evenly(device, replace):
    degree = 3 * 2**22  # scaling 24 random bits to this draws every third edge twice as often
    indptr = torch.tensor([0, degree], device=device)
    hub = torch.sparse_csc_tensor(
        indptr, indptr[:1].expand(degree), torch.ones(1, device=device).expand(degree), (1, 1), check_invariants=False
    )
    drawn = gnnpipe.sample_blocks(hub, [0] * 10_000, [10], replace=replace)[0].edge_ids.cpu()
    biased = torch.randint(2**24, drawn.shape) * degree // 2**24

    def cells(edges):
        return (edges * 16 // degree * 12 + edges % 12).tolist()

    assert fits(cells(drawn), evenly(range(192)))
    assert not fits(cells(biased), evenly(range(192)))


def successive_draws(weights, fanout):
    """The probability of each subset when edges are drawn one by one, in proportion to the weights left."""
    subsets = {}
    for order in itertools.permutations([edge for edge, weight in enumerate(weights) if weight], fanout):
        left = [sum(weights) - sum(weights[edge] for edge in order[:step]) for step in range(fanout)]
        chance = math.prod(weights[edge] for edge in order) / math.prod(left)
        subsets[tuple(sorted(order))] = subsets.get(tuple(sorted(order)), 0) + chance
    return subsets


@pytest.mark.parametrize("zeros", [1, 6, 200])
@pytest.mark.parametrize("fanout", [1, 3])
@pytest.mark.parametrize(("rows", "calls"), [(20_000, 1), (100, 100)])
def test_weights_draw_one_edge_after_another(device, zeros, fanout, rows, calls):
    weights = [1.0, 2.0, *[0.0] * zeros, 3.0, 4.0, 10.0]
    graph, subsets = star(len(weights), device), successive_draws(weights, fanout)
    assert fits(as_tuples(draw(graph, rows, fanout, calls, prob=weights)), subsets)
    scaled_uniforms = (torch.rand(rows * calls, len(weights)) * torch.tensor(weights)).topk(fanout).indices
    assert not fits(as_tuples(scaled_uniforms.sort(1).values), subsets)


def test_weights_with_replacement(device):
    shares = {0: 0.1, 2: 0.3, 3: 0.6}
    graph = star(4, device)
    assert fits(draw(graph, 5000, 4, replace=True, prob=[1, 0, 3, 6]).view(-1).tolist(), shares)
    assert not fits(draw(graph, 5000, 2, prob=[1, 0, 3, 6]).view(-1).tolist(), shares)


@pytest.mark.parametrize("prob", [None, [1.0] * 7])
def test_exclusion_leaves_the_rest_equally_likely(device, prob):
    subsets = evenly(itertools.combinations([1, 2, 5, 6], 2))
    assert fits(as_tuples(draw(star(7, device), 10_000, 2, exclude=[0, 3, 4], prob=prob)), subsets)
    next_allowed = torch.tensor([1, 1, 2, 5, 5, 5, 6])[draw(star(7), 10_000, 2)]
    assert not fits([pair for pair in as_tuples(next_allowed) if pair in subsets], subsets)
