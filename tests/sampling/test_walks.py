import itertools
import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gnnpipe
from gnnpipe.sampling import pinsage_blocks, random_walks
from tests.device.counting import Cost
from tests.graphs import csr
from tests.sampling_reference import edge_lists, evenly, fits, graph_with_degrees, star

# (from, to, weight), with a parallel edge, a loop, an edge of weight zero and a dead end, 3.
STEPS = [(0, 1, 1), (0, 1, 2), (0, 2, 5), (1, 0, 1), (1, 1, 3), (1, 2, 0), (2, 0, 4), (2, 3, 1)]
WEIGHTS = [weight for _, _, weight in STEPS]


def maze(device):
    return gnnpipe.Graph.from_edges([step[1] for step in STEPS], [step[0] for step in STEPS]).to(device)


def chances_of_walks(length, restart_prob=0, prob=None, exclude=(), p=1, q=1):
    """{((node, moved), ...): chance} for the walks from node 0 of the maze, by following every branch."""
    weights = [0 if edge in exclude else weight for edge, weight in enumerate(prob or [1] * len(STEPS))]
    walks = {(): 1}
    for _ in range(length):
        longer = Counter()
        for walk, chance in walks.items():
            here = walk[-1][0] if walk else 0
            ways = [((to, True), weight) for (at, to, _), weight in zip(STEPS, weights, strict=True) if at == here]
            if walk and walk[-1][1]:
                before = walk[-2][0] if len(walk) > 1 else 0
                near = {to for edge, (at, to, _) in enumerate(STEPS) if at == before and edge not in exclude}
                ways = [(way, w / (p if way[0] == before else 1 if way[0] in near else q)) for way, w in ways]
            ways = ways if any(weight for _, weight in ways) else [((here, False), 1)]
            for step, weight in ways:
                longer[(*walk, step)] += chance * (1 - restart_prob) * weight / sum(weight for _, weight in ways)
            longer[(*walk, (0, False))] += chance * restart_prob
        walks = +longer
    return walks


def outcomes(walks):
    rows = zip(walks.nodes[:, 1:].tolist(), walks.moved.tolist(), strict=True)
    return [tuple(zip(nodes, moved, strict=True)) for nodes, moved in rows]


@given(edge_lists(), st.integers(0, 20), st.sampled_from(["in", "out"]), st.sampled_from([0, 0.3, 1]), st.data())
def test_every_step_is_an_allowed_edge_a_restart_or_a_wait(device, edges, length, edge_dir, restart_prob, data):
    num_nodes, src, dst = edges
    seeds = data.draw(st.lists(st.integers(0, num_nodes - 1), max_size=6))
    prob = data.draw(st.sampled_from([None, torch.randint(3, (len(src),)).tolist()]))
    exclude = data.draw(st.sampled_from([[], list(range(0, len(src), 3))]))
    graph = gnnpipe.Graph.from_edges(src, dst, num_nodes).to(device)
    nodes, moved = random_walks(graph, seeds, length, restart_prob, prob, exclude, edge_dir)
    assert (nodes.shape, nodes.dtype) == ((len(seeds), length + 1), torch.int64)
    assert (moved.shape, moved.dtype) == ((len(seeds), length), torch.bool)
    assert nodes[:, 0].tolist() == seeds
    steps = zip(*((dst, src) if edge_dir == "in" else (src, dst)), strict=True)
    allowed = {step for edge, step in enumerate(steps) if edge not in exclude and (prob is None or prob[edge])}
    for walk, flags in zip(nodes.tolist(), moved.tolist(), strict=True):
        for (here, there), flag in zip(itertools.pairwise(walk), flags, strict=True):
            waits = there == here and all(at != here for at, _ in allowed)
            assert (here, there) in allowed if flag else waits or (restart_prob > 0 and there == walk[0])
            assert not (flag and restart_prob == 1)


@pytest.mark.parametrize(
    ("options", "biased"),
    [
        ({}, {"prob": [1, 1, 1.2, 1, 1, 1, 1, 1]}),
        ({"prob": WEIGHTS}, {"prob": [weight**0.9 for weight in WEIGHTS]}),
        ({"p": 0.25, "q": 4}, {"p": 0.25, "q": 2.5}),
        ({"p": 0.5, "q": 2}, {"p": 0.6, "q": 1.6}),
        ({"p": 2}, {"p": 1.6}),
        ({"p": 0.3, "q": 0.6, "restart_prob": 0.3}, {"p": 0.4, "q": 0.6, "restart_prob": 0.3}),
        ({"p": 3, "q": 0.5, "prob": WEIGHTS}, {"p": 2.4, "q": 0.5, "prob": WEIGHTS}),
        ({"p": 5, "restart_prob": 0.3}, {"p": 3, "restart_prob": 0.3}),
        ({"p": 200, "q": 100}, {"p": 100, "q": 200}),
        ({"p": 2, "q": 5, "exclude": [2]}, {"p": 1.6, "q": 5, "exclude": [2]}),
        ({"restart_prob": 0.3}, {"restart_prob": 0.27}),
        ({"exclude": [0, 4]}, {"prob": [0, 1.2, 1, 1, 0, 1, 1, 1]}),
        (
            {"restart_prob": 0.2, "prob": WEIGHTS, "exclude": [6]},
            {"restart_prob": 0.2, "prob": [1, 1, 5, 1, 3, 0, 0, 1]},
        ),
    ],
)
@pytest.mark.parametrize(("seeds", "calls"), [(20_000, 1), (500, 40)])
def test_whole_walks_have_the_right_chances(device, options, biased, seeds, calls):
    graph, expected = maze(device), chances_of_walks(3, **options)
    drawn = [walk for _ in range(calls) for walk in outcomes(random_walks(graph, [0] * seeds, 3, **options))]
    assert fits(drawn, expected)
    assert not fits(outcomes(random_walks(graph, [0] * seeds * calls, 3, **biased)), expected)


@pytest.mark.parametrize(("walks_apart", "steps_apart"), [(1, 0), (8176, 0), (0, 1), (0, 32)])
def test_steps_are_independent(device, walks_apart, steps_apart):
    complete = gnnpipe.Graph.from_edges(*torch.cartesian_prod(torch.arange(5), torch.arange(5)).t()).to(device)
    nodes = random_walks(complete, [0] * 16_352, 33).nodes
    first, second = nodes[:8176:2, 1], nodes[walks_apart : 8176 + walks_apart : 2, 1 + steps_apart].clone()
    both = evenly(itertools.product(range(5), repeat=2))
    assert fits(list(zip(first.tolist(), second.tolist(), strict=True)), both)
    second[::5] = first[::5]  # a fifth share their random numbers
    assert not fits(list(zip(first.tolist(), second.tolist(), strict=True)), both)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.int64])
@pytest.mark.parametrize(("seeds", "calls"), [(20_000, 1), (500, 40)])
def test_weights_of_long_rows_beside_heavier_ones(device, dtype, seeds, calls):
    weights = torch.randint(4, (200,))
    weights[30:70] = weights[-9:] = 0
    src, dst = torch.cat([torch.arange(2, 202), torch.tensor([0])]), torch.tensor([0] * 200 + [1])
    order = torch.randperm(201) if calls > 1 else torch.arange(201)
    graph = gnnpipe.Graph.from_edges(src[order], dst[order]).to(device)
    prob = torch.cat([weights, torch.tensor([60_000])])[order].to(device, dtype)
    expected = {2 + edge: weight / int(weights.sum()) for edge, weight in enumerate(weights.tolist()) if weight}

    def draw(prob):
        walks = [random_walks(graph, [1, 7, 0] * seeds, 1, prob=prob).nodes[2::3, 1] for _ in range(calls)]
        return torch.cat(walks).tolist()

    assert fits(draw(prob), expected)
    assert not fits(draw(prob.clamp_max(2)), expected)


@pytest.mark.parametrize("scale", [1e-44, 1e38])
def test_weights_at_the_ends_of_float32(device, scale):
    prob = torch.tensor([1.0, 0.0, 3.0], device=device) * scale
    drawn = random_walks(star(3, device), [0] * 5000, 1, prob=prob).nodes[:, 1].tolist()
    assert fits(drawn, {1: 0.25, 3: 0.75})


@pytest.mark.parametrize("hidden_by", [None, "exclude", "time"])
@pytest.mark.parametrize("form", ["graph", "unsorted tensor"])
def test_node2vec_tells_neighbours_from_others_in_long_rows(device, hidden_by, form):
    # Node 0 leads to 1 and to every third of 2 to 61, and node 1 to all of 0 to 61. The second edge can be hidden.
    near = [1, *range(59, 1, -3)]
    adj = csr([0, len(near)] + [len(near) + 62] * 61, near + list(range(61, -1, -1)), (62, 62)).to(device)
    graph = gnnpipe.Graph(adj) if form == "graph" else adj
    prob = [1] + [0] * (len(near) - 1) + [1] * 62
    times = {"edge_time": [0, 9] + [0] * (len(prob) - 2), "seed_time": 5}
    options = {None: {}, "exclude": {"exclude": [1]}, "time": times}[hidden_by]
    weights = [2 if node == 0 else 1 if node in near and not (hidden_by and node == 59) else 0.2 for node in range(62)]
    expected = {node: weight / sum(weights) for node, weight in enumerate(weights)}
    assert fits(random_walks(graph, [0] * 9000, 2, 0, prob, p=0.5, q=5, **options).nodes[:, 2].tolist(), expected)
    assert not fits(random_walks(graph, [0] * 9000, 2, 0, prob, p=0.5, q=3, **options).nodes[:, 2].tolist(), expected)


def test_a_hub_with_millions_of_edges_is_left_evenly(device):
    degree = 3 * 2**22  # scaling 24 random bits to this draws every third edge twice as often
    indptr = torch.tensor([0, degree, degree, degree], dtype=torch.int32, device=device)
    indices = torch.arange(3, dtype=torch.int32, device=device).repeat(2**22)
    ones = torch.ones(1, device=device).expand(degree)
    hub = torch.sparse_csr_tensor(indptr, indices, ones, (3, 3), check_invariants=False)
    assert fits(random_walks(hub, [0] * 5000, 2).nodes[:, 1].tolist(), evenly(range(3)))
    assert not fits((torch.randint(2**24, (5000,)) * degree // 2**24 % 3).tolist(), evenly(range(3)))


def rows_of(block):
    """For each destination, its sorted (node, count) pairs."""
    pairs = list(zip(block.src_nodes[block.indices].tolist(), block.weight.tolist(), strict=True))
    return [tuple(sorted(pairs[begin:end])) for begin, end in itertools.pairwise(block.indptr.tolist())]


@given(st.lists(st.integers(-1, 7), min_size=8, max_size=8), st.integers(1, 9), st.integers(1, 3), st.data())
def test_pinsage_counts_visits_where_there_is_one_way_to_go(device, successor, length, stride, data):
    dst = [node for node in range(8) if successor[node] >= 0]
    graph = gnnpipe.Graph.from_edges([successor[node] for node in dst], dst, 8, edata={"e": dst}).to(device)
    nodes = data.draw(st.lists(st.integers(0, 7), max_size=5))
    fanouts = data.draw(st.lists(st.integers(-1, 4), min_size=1, max_size=2))
    blocks = pinsage_blocks(graph, nodes, fanouts, num_walks=3, length=length, stop_prob=0, stride=stride)
    for block, fanout in zip(reversed(blocks), reversed(fanouts), strict=True):
        assert block.dst_nodes.tolist() == block.src_nodes[: len(nodes)].tolist() == nodes
        assert (block.edge_ids.tolist(), block.edata) == ([graph.num_edges] * block.num_edges, {})
        for node, row in zip(nodes, rows_of(block), strict=True):
            walk = [node]
            while len(walk) <= length * stride and successor[walk[-1]] >= 0:
                walk.append(successor[walk[-1]])
            visits = Counter(walk[stride::stride] * 3)
            assert all(visits[source] == count for source, count in row)
            best = visits.most_common(None if fanout < 0 else fanout)
            assert sorted(count for _, count in row) == sorted(count for _, count in best)
        nodes = block.src_nodes.tolist()


def test_pinsage_blocks_are_valid_tensors_with_all_visits(device):
    graph = graph_with_degrees(torch.randint(1, 30, (3000,)), device)
    for block in pinsage_blocks(graph, range(2000), [-1, -1], num_walks=50, length=3, stop_prob=0):
        adj = torch.sparse_csr_tensor(block.indptr, block.indices, block.weight, block.adj.shape, check_invariants=True)
        assert (adj @ torch.ones(block.num_src, device=device) == 150).all()
        assert len(block.src_nodes.unique()) == block.num_src


def chances_of_rows(fanout, stop_prob, **options):
    """For two walks of two visits from node 0 of the maze."""
    visits = Counter()
    for walk, chance in chances_of_walks(2, **options).items():
        for made, share in ((1, stop_prob), (2, 1 - stop_prob)):
            visits[tuple(node for node, moved in walk[:made] if moved)] += chance * share
    rows = Counter()
    for (first, chance), (second, other_chance) in itertools.product((+visits).items(), repeat=2):
        counts = Counter(first + second)
        for order in itertools.permutations(counts.items()):
            row = tuple(sorted(sorted(order, key=lambda pair: -pair[1])[:fanout]))
            rows[row] += chance * other_chance / math.factorial(len(counts))
    return rows


@pytest.mark.parametrize("options", [{}, {"prob": WEIGHTS}, {"exclude": [0, 6, 7]}])
@pytest.mark.parametrize("fanout", [1, 2])
def test_pinsage_rows_have_the_right_chances(device, options, fanout):
    def draw(fanout, stop_prob):
        return rows_of(pinsage_blocks(maze(device), [0] * 10_000, [fanout], 2, 2, stop_prob, **options)[0])

    expected = chances_of_rows(fanout, 0.3, **options)
    assert fits(draw(fanout, 0.3), expected)
    assert not fits(draw(fanout, 0.45), expected)
    ties_by_id = [tuple(sorted(sorted(row, key=lambda pair: -pair[1])[:fanout])) for row in draw(-1, 0.3)]
    assert "exclude" in options or not fits(ties_by_id, expected)


def test_pinsage_walks_stop_after_a_geometric_number_of_visits(device):
    def lengths(stop_prob):
        loop = gnnpipe.Graph.from_edges([0], [0]).to(device)
        return pinsage_blocks(loop, [0] * 10_000, [1], 1, 4, stop_prob, stride=2)[0].weight.tolist()

    expected = {1: 0.25, 2: 0.75 * 0.25, 3: 0.75**2 * 0.25, 4: 0.75**3}
    assert fits(lengths(0.25), expected)
    assert not fits(lengths(0.3), expected)
    assert set(lengths(1)) == {1}


@pytest.mark.parametrize(
    ("sampler", "options", "error", "message"),
    [
        (random_walks, {"length": -1}, ValueError, "length must be at least 0"),
        (random_walks, {"length": 2.0}, TypeError, "length must be an integer"),
        (random_walks, {"length": 2**63}, ValueError, "length is .* past the limit"),
        (random_walks, {"restart_prob": 1.5}, ValueError, "restart_prob must be from 0 to 1"),
        (random_walks, {"restart_prob": math.nan}, ValueError, "restart_prob must be from 0 to 1"),
        (random_walks, {"restart_prob": [0.1]}, TypeError, "restart_prob must be one number"),
        (random_walks, {"p": 0}, ValueError, "p must be from 1e-100"),
        (random_walks, {"q": math.nan}, ValueError, "q must be from 1e-100"),
        (random_walks, {"q": "2"}, TypeError, "q must be one number"),
        (random_walks, {"metapath": ["buys"]}, TypeError, "only a HeteroGraph"),
        (random_walks, {"prob": [1, 1]}, ValueError, "prob has shape"),
        (random_walks, {"prob": [1, -1, 1]}, ValueError, r"prob\[1\] is -1"),
        (pinsage_blocks, {"prob": [1, 1, math.inf]}, ValueError, r"prob\[2\] is inf"),
        (pinsage_blocks, {"stop_prob": -0.1}, ValueError, "stop_prob must be from 0 to 1"),
        (pinsage_blocks, {"num_walks": 0}, ValueError, "num_walks must be at least 1"),
        (pinsage_blocks, {"stride": 0}, ValueError, "stride must be at least 1"),
        (pinsage_blocks, {"num_walks": 2**20}, ValueError, "num_walks .* past the limit"),
        (pinsage_blocks, {"fanouts": 3}, TypeError, "fanouts must be a list"),
    ],
)
def test_bad_options_are_named(sampler, options, error, message):
    size = {"length": 2} if sampler is random_walks else {"fanouts": [2]}
    with pytest.raises(error, match=message):
        sampler(star(3), [0], **size | options)


@pytest.mark.parametrize("kind", ["prob", "exclude", "restart", "tensor", "metapath"])
def test_off_the_cpu_a_step_takes_few_launches_and_no_wait(device, kind):
    if device.type == "cpu":
        pytest.skip("the CPU launches nothing; pass --device sim")
    graph, seeds = graph_with_degrees(torch.randint(9, (300,)), device), torch.arange(300, device=device)
    prob = torch.rand(graph.num_edges, device=device)
    options = {"prob": {"prob": prob}, "exclude": {"exclude": seeds}, "restart": {"prob": prob, "restart_prob": 0.2}}
    if kind == "metapath":
        graph, seeds, options[kind] = gnnpipe.HeteroGraph({("a", "to", "a"): graph}), {"a": seeds}, {"metapath": ["to"]}
    graph, costs = graph.adj if kind == "tensor" else graph, []
    for length in (32, 64):
        with Cost() as cost:
            random_walks(graph, seeds, length, **options.get(kind, {}))
        costs.append((cost.launches.total(), cost.waits.total()))
    assert costs[1][0] - costs[0][0] <= 15 * 32
    assert costs[0][1] == costs[1][1] <= 2
