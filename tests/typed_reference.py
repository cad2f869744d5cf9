"""A slow, obviously right account of heterogeneous and temporal sampling, in plain Python."""

from dataclasses import dataclass, field

import torch
from hypothesis import strategies as st

import gnnpipe

TYPES = ["a", "b", "c"]


@dataclass
class Schema:
    num_nodes: dict
    edges: dict  # relation -> [(src, dst)]

    def graph(self, device="cpu", **data):
        edges = {key: torch.tensor(pairs, device=device).long().view(-1, 2).t() for key, pairs in self.edges.items()}
        return gnnpipe.HeteroGraph.from_edges(edges, self.num_nodes, **data)


@st.composite
def schemas(draw, types=TYPES, max_relations=5):
    """With parallel edges, empty relations, empty types, types in no relation, and some lists in storage order."""
    num_nodes = {node_type: draw(st.integers(0 if i else 1, 6)) for i, node_type in enumerate(types)}
    edges, in_order = {}, draw(st.booleans())
    for i in range(draw(st.integers(1, max_relations))):
        src, dst = draw(st.sampled_from(types)), draw(st.sampled_from(types))
        pairs = []
        if num_nodes[src] and num_nodes[dst]:
            pair = st.tuples(st.integers(0, num_nodes[src] - 1), st.integers(0, num_nodes[dst] - 1))
            pairs = draw(st.lists(pair, min_size=draw(st.sampled_from([0, 10])), max_size=25))
        edges[src, f"r{i}", dst] = sorted(pairs, key=lambda pair: pair[::-1]) if in_order else pairs
    return Schema(num_nodes, edges)


def lists_of(draw, values, size):
    return draw(st.lists(values, min_size=size, max_size=size))


@dataclass
class Request:
    """The arguments of `sample_blocks` on a HeteroGraph, as lists."""

    seeds: dict
    fanouts: list
    options: dict = field(default_factory=dict)


@st.composite
def requests(draw, schema, timed):
    seeds = {}
    for node_type in draw(st.permutations([key for key, count in schema.num_nodes.items() if count])):
        if not seeds or draw(st.booleans()):
            seeds[node_type] = draw(st.lists(st.integers(0, schema.num_nodes[node_type] - 1), min_size=1, max_size=5))
    count = st.sampled_from([2, 1, 3, -1, 0])
    fanout = count | st.fixed_dictionaries(dict.fromkeys(schema.edges, count))
    sizes = {key: len(pairs) for key, pairs in schema.edges.items()}
    options = {"edge_dir": draw(st.sampled_from(["in", "out"]))}
    if draw(st.booleans()):
        options["exclude"] = {key: draw(st.lists(st.integers(0, size - 1))) for key, size in sizes.items() if size}
    if timed:
        time = st.integers(0, 5)
        for name, counts in draw(st.permutations([("edge_time", sizes), ("node_time", schema.num_nodes)])):
            if not options.keys() & {"edge_time", "node_time"} or draw(st.booleans()):
                timeless = draw(st.sets(st.sampled_from(list(counts)), max_size=len(counts) - 1))
                options[name] = {key: None if key in timeless else lists_of(draw, time, n) for key, n in counts.items()}
        options["seed_time"] = {key: lists_of(draw, st.integers(2, 6), len(ids)) for key, ids in seeds.items()}
        options["recent"], options["ties"] = draw(st.booleans()), draw(st.booleans())
    if not options.get("recent"):
        options["replace"] = draw(st.booleans())
        if draw(st.booleans()):
            weight = st.sampled_from([1.0, 0.0, 2.5])
            options["prob"] = {key: lists_of(draw, weight, n) for key, n in sizes.items() if draw(st.booleans())}
    return Request(seeds, draw(st.lists(fanout, min_size=1, max_size=3)), options)


def candidates(schema, relation, node, now, options):
    """(time or None, edge id, neighbour) of the edges that `node` may sample, oldest first."""
    step = -1 if options.get("edge_dir") == "out" else 1
    found = []
    for edge, pair in enumerate(schema.edges[relation]):
        neighbour, own = pair[::step]
        sources = ("edge_time", relation, edge), ("node_time", relation[::step][0], neighbour)
        times = [options[name][key][i] for name, key, i in sources if options.get(name, {}).get(key) is not None]
        is_past = all(time <= now if options.get("ties") else time < now for time in times)
        prob = options.get("prob", {}).get(relation)
        is_banned = edge in options.get("exclude", {}).get(relation, ()) or (prob is not None and prob[edge] == 0)
        if own == node and is_past and not is_banned:
            found.append((max(times, default=None), edge, neighbour))
    return sorted(found, key=lambda each: (each[0] or 0, each[1]))


def check_row(edge_ids, allowed, fanout, options):
    ids = [edge for _, edge, _ in allowed]
    if options.get("recent") and allowed and allowed[0][0] is not None and fanout > 0:
        assert sorted(edge_ids) == sorted(ids[-fanout:])
    elif options.get("replace") and fanout >= 0:
        assert len(edge_ids) == (fanout if ids else 0)
    else:
        assert len(set(edge_ids)) == len(edge_ids) == (len(ids) if fanout < 0 else min(fanout, len(ids)))
    assert set(edge_ids) <= set(ids)


def tagged(nodes, seeds):
    """By type, (node, seed) pairs. Without times the seed is None."""
    return {
        key: list(zip(ids.tolist(), [None] * len(ids) if seeds is None else seeds[key].tolist(), strict=True))
        for key, ids in nodes.items()
    }


def check_layers(layers, schema, request):
    options, step = request.options, -1 if request.options.get("edge_dir") == "out" else 1
    seed_times = [time for key in request.seeds for time in options.get("seed_time", {}).get(key, [])]
    numbers = iter(range(len(seed_times)))
    expected = {key: [] for key in schema.num_nodes}
    expected |= {key: [(node, next(numbers, None)) for node in ids] for key, ids in request.seeds.items()}
    for layer, fanout in zip(reversed(layers), reversed(request.fanouts), strict=True):
        src, dst = tagged(layer.src_nodes, layer.src_seed), tagged(layer.dst_nodes, layer.dst_seed)
        assert dst == expected
        assert list(layer.relations) == [relation[::step] for relation in schema.edges]
        reached = {key: set() for key in src}
        for relation in schema.edges:
            src_type, _, dst_type = relation[::step]
            block = layer[relation[::step]]
            assert block.src_nodes.equal(layer.src_nodes[src_type])
            assert block.dst_nodes.equal(layer.dst_nodes[dst_type])
            assert block.adj.shape == (len(dst[dst_type]), len(src[src_type]))
            assert {each.dtype for each in (block.indptr, block.indices, block.edge_ids)} == {torch.int64}
            indptr = block.indptr.tolist()
            assert (indptr[0], indptr[-1]) == (0, block.num_edges)
            for row, (node, seed) in enumerate(dst[dst_type]):
                columns, ids = (
                    each[indptr[row] : indptr[row + 1]].tolist() for each in (block.indices, block.edge_ids)
                )
                allowed = candidates(schema, relation, node, None if seed is None else seed_times[seed], options)
                check_row(ids, allowed, fanout if isinstance(fanout, int) else fanout[relation], options)
                neighbours = [(schema.edges[relation][edge][::step][0], seed) for edge in ids]
                assert [src[src_type][column] for column in columns] == neighbours
                assert columns == sorted(columns)
                reached[src_type].update(neighbours)
        for key, nodes in src.items():
            assert nodes[: len(dst[key])] == dst[key]
            assert sorted(nodes[len(dst[key]) :]) == sorted(reached[key] - set(dst[key]))
        expected = src
