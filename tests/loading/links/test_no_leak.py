"""Non-interference: what must stay hidden is changed, and nothing that a model is shown changes with it."""

from collections import Counter
from functools import partial

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import gnnpipe
from gnnpipe import Graph, HeteroGraph, LinkLoader, NodeLoader, split_edges
from gnnpipe.sampling import labor_blocks, pinsage_blocks, subgraph_blocks
from gnnpipe.transforms import add_reverse_edges, add_self_loops, merge_parallel_edges
from tests.loading.links.common import BOUGHT, BUYS, FOLLOWED, FOLLOWS, VIEWED, VIEWS, Served, ends, listed, shop, shown

NODES = 9
few = settings(max_examples=8, phases=[Phase.generate])
node = st.integers(0, 5)


def events(first=0, last=5, **sizes):
    """Rows of source, destination, time, and which of two relations."""
    return st.lists(st.tuples(node, node, st.integers(first, last), st.booleans()), max_size=14, **sizes)


def columns(rows):
    return torch.tensor([row[:3] for row in rows], dtype=torch.int64).view(-1, 3).T


def plain(rows):
    src, dst, time = columns(rows)
    return Graph.from_edges(src, dst, NODES, edata={"t": time})


def typed(parts):
    edges, edata = ({key: pick(columns(rows)) for key, rows in parts.items()} for pick in (_ends, _times))
    return HeteroGraph.from_edges(edges, {"user": NODES, "item": NODES}, edata=edata)


def _ends(table):
    return table[:2]


def _times(table):
    return {"t": table[2]}


def turned(rows):
    return [(v, u, *rest) for u, v, *rest in rows]


def two(rows):
    return [row for row in rows if not row[3]], [row for row in rows if row[3]]


def mirrored_by_hand(rows):
    buys, views = two(rows)
    return typed({BUYS: buys, BOUGHT: turned(buys), VIEWS: views, VIEWED: turned(views)})


# How rows become a graph, and the relation that is predicted.
KINDS = {
    "directed": (plain, None),
    "undirected": (lambda rows: add_reverse_edges(plain(rows)), None),
    "prepared": (
        lambda rows: add_self_loops(
            add_reverse_edges(merge_parallel_edges(plain(rows), edata={"t": "apart"})), only_missing=False
        ),
        None,
    ),
    "one type": (lambda rows: typed({FOLLOWS: rows, FOLLOWED: turned(rows)}), FOLLOWS),
    "two types": (mirrored_by_hand, BUYS),
    "added reverses": (lambda rows: add_reverse_edges(typed({BUYS: rows})), BUYS),
    "both reverses": (lambda rows: add_reverse_edges(typed({FOLLOWS: rows, FOLLOWED: turned(rows)})), FOLLOWS),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def keyed(value, relation):
    return value if relation is None else {relation: value}


def view(mb):
    """All that a model can read but the edge ids, which count the hidden edges too."""
    layers = []
    for block in mb.blocks:
        parts = block.relations if isinstance(block.src_nodes, dict) else {None: block}
        layers.append(
            [block.src_nodes, {key: [own.edge_index, own.edata["t"], own.degrees] for key, own in parts.items()}]
        )
    return plainly([layers, mb.seeds, mb.seed_time, getattr(mb, "pairs", None), mb.y])


def plainly(value):
    if isinstance(value, dict):
        return {key: plainly(item) for key, item in value.items()}
    return list(map(plainly, value)) if isinstance(value, list) else None if value is None else value.tolist()


@every_kind
@few
@given(events(), st.lists(st.tuples(st.booleans(), st.integers(0, 5), st.booleans()), max_size=4), st.booleans())
def test_a_target_shows_in_no_way(kind, rows, link, is_stored):
    build, relation = KINDS[kind]
    is_one_type = relation != BUYS
    rows = [row for row in rows if row[:2] != (0, 1) and not (is_one_type and row[:2] == (1, 0))]
    extra = [((1, 0) if back and is_one_type else (0, 1)) + (time, other) for back, time, other in link]

    def batch(rows):
        graph = Served(build(rows)) if is_stored else build(rows)
        (mb,) = LinkLoader(graph, keyed([[0], [1]], relation), [-1, -1], negatives=3, corrupt="both", seed=0)
        return view(mb)

    assert batch(extra[:2] + rows + extra[2:]) == batch(rows)


@every_kind
@few
@given(events(min_size=2), st.sampled_from(["link", "edge"]))
def test_a_split_is_the_graph_that_never_had_the_held_out_links(kind, rows, by):
    build, relation = KINDS[kind]
    split = split_edges(build(rows), 0.2, 0.3, relation=relation, by=by)
    held = {*listed(split.valid), *listed(split.test)}
    held |= set() if relation == BUYS else {pair[::-1] for pair in held}
    expected = build([row for row in rows if row[:2] not in held])
    for key in [None] if relation is None else expected.relations:
        ours, theirs = (
            Counter(listed(torch.cat([edges.edge_index, edges.edata["t"][None]])))
            for edges in (graph if key is None else graph[key] for graph in (split.graph, expected))
        )
        theirs -= Counter({(u, u, 0): 9 for u, v in held if u == v})  # the loops that a transform would add again
        assert ours == theirs


@every_kind
@few
@given(events(0, 2, min_size=1), events(3, 5), events(4, 6), st.booleans(), st.sampled_from([[-1, -1], [2, 1]]))
def test_the_future_shows_in_no_way(kind, past, from_now, later, is_stored, fanouts):
    build, relation = KINDS[kind]

    def options(rows):
        graph = build(rows)
        times = graph.edata["t"] if relation is None else {key: own.edata["t"] for key, own in graph.relations.items()}
        given = {"graph": Served(graph), "edge_time": "t"} if is_stored else {"graph": graph, "edge_time": times}
        return given | {"fanouts": fanouts, "seed": 0, "batch_size": 3, "num_threads": 0}

    def nodes(future):
        seeds, times = (value if relation is None else {"user": value} for value in ([0, 1, 2], [3, 3, 2]))
        return view(*NodeLoader(seeds=seeds, seed_time=times, **options(future[:3] + past + future[3:])))

    def links(future, negatives):
        table = columns([(0, 1, 3), (2, 0, 3), (1, 3, 2), *future])
        per_pair = {"pairs": keyed(table[:2], relation), "seed_time": keyed(table[2], relation)}
        return view(next(iter(LinkLoader(negatives=negatives, **per_pair, **options(past + future)))))

    assert nodes(from_now) == nodes([])
    assert links(from_now, 0) == links([], 0)
    assert links(later, 2) == links([], 2)  # a negative does avoid the events at its own time


@every_kind
@few
@given(events(min_size=1), st.sampled_from(["dst", "src", "both"]))
def test_no_edge_is_left_between_a_targets_nodes_or_a_drawn_negatives(kind, rows, corrupt):
    build, relation = KINDS[kind]
    graph, pairs = build(rows), keyed(columns(rows[:3])[:2], relation)
    (mb,) = LinkLoader(graph, pairs, [-1], negatives=5, corrupt=corrupt)
    (alone,) = LinkLoader(graph, pairs, [-1], negatives=0)
    (block,), (targets, negatives), seen = mb.blocks, ends(mb, relation), set()
    for key, edges in ({None: block} if relation is None else block.relations).items():
        src, dst = (
            (block.src_nodes, block.dst_nodes) if key is None else (block.src_nodes[key[0]], block.dst_nodes[key[2]])
        )
        between = set(listed(torch.stack([src[edges.edge_index[0]], dst[edges.edge_index[1]]])))
        seen |= between if relation != BUYS or key[0] == "user" else {pair[::-1] for pair in between}
        assert {*(alone.blocks[0] if key is None else alone.blocks[0][key]).edge_ids.tolist()} <= {
            *edges.edge_ids.tolist()
        }
    seen |= set() if relation == BUYS else {pair[::-1] for pair in seen}
    assert not seen & {*targets, *negatives}


def test_a_mutual_follow_is_gone_from_the_mirror_both_ways():
    both = torch.tensor([[0, 1], [1, 0]])
    graph = HeteroGraph.from_edges({FOLLOWS: both, FOLLOWED: both.flip(0)})
    for reverse in (None, {FOLLOWS: FOLLOWED}):
        assert split_edges(graph, 0, 1, relation=FOLLOWS, reverse=reverse).graph.num_edges == {FOLLOWS: 0, FOLLOWED: 0}
        (mb,) = LinkLoader(graph, {FOLLOWS: [[0], [1]]}, [-1], negatives=0, reverse=reverse)
        assert shown(mb) == {FOLLOWS: [], FOLLOWED: []}


def test_added_reverses_hide_only_their_own():
    graph = add_reverse_edges(HeteroGraph.from_edges({key: shop()[key].edge_index for key in (BUYS, VIEWS)}))
    for source in (graph, Served(graph)):
        (mb,) = LinkLoader(source, {BUYS: [[0], [0]]}, [-1], negatives=0)
        assert list(shown(mb).values()) == [[], [0], [], [0]]
    rest = split_edges(graph, 0, 1, relation=BUYS).graph
    assert (list(rest.num_edges.values()), rest.reverse_of) == ([0, 2, 0, 2], graph.reverse_of)


def test_a_candidate_hides_nothing():
    edges = {("n", str(number), "n"): torch.randint(12, (2, 40)) for number in range(6)}
    graph, key = HeteroGraph.from_edges(edges, {"n": 12}), ("n", "0", "n")
    rest, _, _, test = split_edges(graph, 0, 0.3, relation=key)
    (mb,) = LinkLoader(rest, {key: test}, [-1], negatives={key: torch.arange(12).expand(test.shape[1], 12)})
    assert {key: len(ids) for key, ids in shown(mb).items()} == rest.num_edges


@every_kind
def test_evaluation_gives_the_same_scores_at_any_batch_size(kind):
    build, relation = KINDS[kind]
    rows = [(u, v, 0, t == 0) for u, v, t in torch.randint(NODES, (20, 3)).tolist()]
    graph, _, valid, test = split_edges(build(rows), 0.4, 0.1, relation=relation)
    table, known = torch.randn(NODES, 4, dtype=torch.float64), keyed(torch.cat([valid, test], 1), relation)
    x = table if relation is None else {"user": table, "item": -table}

    def scores(batch_size):
        options = {"negatives": 20, "fixed_negatives": True, "known": known, "seed": 0, "batch_size": batch_size}
        for mb in LinkLoader(graph, keyed(valid, relation), [-1, -1], x=x, **options):
            h = mb.x
            for block in mb.blocks:
                if relation is None:
                    h = h[: block.num_dst] + gnnpipe.aggregate(block, h)
                else:
                    sums = [(key[2], gnnpipe.aggregate(own, h[key[0]])) for key, own in block.relations.items()]
                    h = {
                        t: h[t][: len(ids)] + sum(s for to, s in sums if to == t) for t, ids in block.dst_nodes.items()
                    }
            h, pairs = (h, mb.pairs) if relation is None else (torch.cat([h[t] for t in mb.seeds]), mb.flat.pairs)
            link, negatives = mb.grouped(h[pairs].prod(0).sum(1))
            yield torch.cat([link[:, None], negatives], 1)

    for batch_size in (1, 2):
        torch.testing.assert_close(torch.cat([*scores(batch_size)]), torch.cat([*scores(512)]))


def test_with_ties_a_negative_has_no_edge_at_its_time_either_way():
    graph = Graph.from_edges([0, 2, 3], [1, 0, 0], 5)
    options = {"edge_time": [5, 5, 4], "seed_time": [5], "negatives": 60}
    assert {*ends(*LinkLoader(graph, [[0], [1]], [-1], **options))[1]} == {(0, 2), (0, 3), (0, 4)}
    assert {*ends(*LinkLoader(graph, [[0], [1]], [-1], ties=True, **options))[1]} == {(0, 3), (0, 4)}


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("kind", ["directed", "undirected", "one type", "added reverses"])
def test_its_past_does_not_mark_a_link_that_recurs(kind, is_stored):
    build, relation = KINDS[kind]
    rows = [(0, 1, 1), (0, 2, 1), (0, 1, 3), (0, 3, 3), (0, 4, 5)]
    graph, table = (Served if is_stored else lambda same: same)(build(rows)), columns(rows)
    options = {"edge_time": "t", "seed_time": keyed(table[2], relation), "known": keyed([[0], [5]], relation)}
    (mb,) = LinkLoader(graph, keyed(table[:2], relation), [-1], negatives=150, seed=0, **options)
    drawn = [{v for _, v in ends(mb, relation)[1][150 * i : 150 * (i + 1)]} - {0} for i in range(5)]
    assert drawn[2:] == [{2, 4, 6, 7, 8}, {4, 6, 7, 8}, {6, 7, 8}]


SAMPLERS = {
    "labor": partial(labor_blocks, fanouts=[99, 99]),
    "subgraph": partial(subgraph_blocks, num_layers=2, hops=1),
    "pinsage": partial(pinsage_blocks, fanouts=[-1], num_walks=500),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("kind", ["undirected", "both reverses"])
@pytest.mark.parametrize("is_timed", [False, True])
def test_other_samplers_show_neither_a_target_nor_the_future(name, kind, is_timed):
    build, relation = KINDS[kind]
    rows = [(0, 2, 1), (2, 1, 0), (3, 0, 2), (1, 4, 2), (4, 3, 1)]
    extra = [(0, 1, 3), (1, 0, 4), *([(5, 0, 3), (2, 4, 5)] if is_timed else [])]
    times = {"edge_time": "t", "seed_time": 3} if is_timed else {}
    path = {"metapath": [FOLLOWS]} if relation and name == "pinsage" else {}

    def batch(rows):
        sampler = partial(SAMPLERS[name], graph := build(rows), **path)
        (mb,) = LinkLoader(graph, keyed([[0], [1]], relation), sampler, negatives=0, seed=0, **times)
        blocks = [own for layer in mb.blocks for own in (layer.relations.values() if relation else [layer])]
        return plainly([[own.src_nodes, own.edge_index] for own in blocks])

    assert batch(extra[:1] + rows + extra[1:]) == batch(rows)


@every_kind
@pytest.mark.parametrize("edge_dir", ["in", "out"])
def test_a_sampler_on_the_graph_from_before_the_split_is_refused(kind, edge_dir):
    build, relation = KINDS[kind]
    rows = [(u, u + 1, 0, False) for u in range(8)]
    whole, rest = build(rows), build(rows[:5])

    def epoch(sampled):
        sampler, pairs = partial(gnnpipe.sample_blocks, sampled, fanouts=[-1]), keyed(columns(rows)[:2], relation)
        return list(LinkLoader(rest, pairs, sampler, edge_dir=edge_dir, batch_size=1, negatives=2))

    assert len(epoch(rest)) == 8
    with pytest.raises(ValueError, match="edge ids are not those of the loader's graph"):
        epoch(whole)
