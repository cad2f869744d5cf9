"""Sampling a graph with several types of node, with or without times."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Generator, Tensor

from gnnpipe.hetero import HeteroBlock, HeteroGraph, Relation
from gnnpipe.hetero.fused import Fused
from gnnpipe.hetero.names import by_relation, by_type, naming
from gnnpipe.kernels.compiler import compiled_without_grad
from gnnpipe.kernels.sample.hetero import sample_hetero_layers
from gnnpipe.sampling.arguments import as_fanout, as_prob, check_flag, check_generator, check_prob, per_layer
from gnnpipe.sampling.timeline import Run, Timeline, Timing, timeline_of
from gnnpipe.tensors.cache import Kept
from gnnpipe.tensors.inputs import ArrayLike, as_ids, check_range
from gnnpipe.tensors.scratch import node_table
from gnnpipe.tensors.times import Clock
from gnnpipe.topology import Topology

Fanouts = Sequence[int | Mapping[Any, int]]
Rule = tuple[int, bool, bool]  # fanout, recent, weighted


def hetero_blocks(
    graph: HeteroGraph,
    seeds: Mapping[str, ArrayLike],
    fanouts: Fanouts,
    replace: bool,
    prob: Mapping[Any, ArrayLike] | None,
    exclude: Mapping[Any, ArrayLike] | None,
    edge_dir: str,
    generator: Generator | None,
    timing: Timing | None,
) -> list[HeteroBlock]:
    """`sample_blocks` for a `HeteroGraph`."""
    if edge_dir not in ("in", "out"):
        raise ValueError(f"edge_dir must be 'in' or 'out', not {edge_dir!r}")
    fused, device = graph.fused_in if edge_dir == "in" else graph.fused_out, graph.device
    seeds = _as_seeds(seeds, fused.num_nodes, device)
    check_generator(generator, device)
    replace = check_flag(replace, "replace")
    topology, own_ids, past, num_ids = fused.topology, fused.own_ids, None, fused.topology.num_src
    recent: Collection[Relation] = ()
    if timing is not None:
        timing.check(replace, prob)
        clock = Clock(device)
        timeline, timed = _timeline(fused, timing, clock)
        if timeline.own_ids is None:
            timeline.own_ids = fused.own_ids_in(timeline.topology)
        topology, own_ids, recent = timeline.topology, timeline.own_ids, timed if timing.recent else ()
        cutoffs = _cutoffs(timeline, seeds, timing, clock, fused.num_nodes)
        seed_bits = max(len(cutoffs) - 1, 0).bit_length()
        first_seed = dict(zip(seeds, accumulate(map(len, seeds.values()), initial=0), strict=False))
        past = timeline.keys, timeline.rank_bits, cutoffs, seed_bits, [first_seed.get(t, 0) for t in fused.num_nodes]
        num_ids <<= seed_bits
    probs = {} if prob is None else _without_none(by_relation(prob, fused.turn, "prob"))
    no_seeds = fused.node_ptr[:0]
    layers, nodes, node_seeds = compiled_without_grad(sample_hetero_layers)(
        topology.indptr,
        topology.indices,
        own_ids,
        fused.node_ptr,
        fused.edge_ptr,
        fused.by_relation,
        fused.by_node,
        [seeds.get(node_type, no_seeds) for node_type in fused.num_nodes],
        past,
        [_rules(fanout, fused, recent, probs) for fanout in _as_fanouts(fanouts, fused, replace)],
        replace,
        _fused_prob(graph, fused, topology, probs) if probs else None,
        None if exclude is None else _excluded_positions(graph, fused, topology, exclude),
        node_table(num_ids, device),
        generator,
    )
    return _make_layers(graph, fused, layers, nodes, node_seeds)


def _as_seeds(seeds: Any, num_nodes: Mapping[str, int], device: torch.device) -> dict[str, Tensor]:
    checked = {}
    for node_type, ids in by_type(seeds, num_nodes, "seeds").items():
        name, count = f"seeds[{node_type!r}]", num_nodes[node_type]
        checked[node_type] = as_ids(ids, name, device, mask_of=count)
        check_range(checked[node_type], name, count, "nodes of that type")
    return checked


def _as_fanouts(fanouts: Any, fused: Fused, replace: bool) -> list[int | dict[Relation, int]]:
    checked: list[int | dict[Relation, int]] = []
    for layer, fanout in enumerate(per_layer(fanouts)):
        name = f"fanouts[{layer}]"
        if isinstance(fanout, Mapping):
            counts = by_relation(fanout, fused.turn, name)
            _check_complete(counts, fused.turn, name, "0 takes no edge and -1 takes all")
            checked.append({key: as_fanout(count, f"{name}[{key}]", replace) for key, count in counts.items()})
        else:
            checked.append(as_fanout(fanout, name, replace))
    return checked


def _check_complete(given: Mapping[Any, Any], keys: Collection[Any], name: str, hint: str) -> None:
    if len(given) < len(keys):
        raise ValueError(f"{name} lacks {next(key for key in keys if key not in given)!r}; {hint}")


def _without_none(values: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _rules(
    fanout: int | dict[Relation, int], fused: Fused, recent: Collection[Relation], weighted: Collection[Relation]
) -> tuple[list[Rule], list[int]]:
    """A layer's distinct rules, and if there are several, which one each relation follows."""
    count = len(fused.relations)
    if isinstance(fanout, int) and len(recent) in (0, count) and len(weighted) in (0, count):
        return [(fanout, bool(recent), bool(weighted))], []
    rules = [
        (fanout if isinstance(fanout, int) else fanout[relation], relation in recent, relation in weighted)
        for relation in fused.relations
    ]
    numbers = {rule: number for number, rule in enumerate(dict.fromkeys(rules))}
    return list(numbers), [numbers[rule] for rule in rules]


_probs: Kept[Tensor] = Kept()


def _fused_prob(graph: HeteroGraph, fused: Fused, topology: Topology, probs: dict[Relation, Any]) -> Tensor:
    """A weight per position. Those of relations that have none are never read."""
    given, relations = [probs.get(relation) for relation in fused.relations], graph.relations
    tensors: list[Tensor | None] = [None] * len(given)
    for relation, prob in probs.items():
        with naming("prob", relation):
            tensors[fused.turn[relation]] = as_prob(prob, relations[relation].topology)

    def build() -> Tensor:
        is_single = all(tensor is None or tensor.dtype == torch.float32 for tensor in tensors)
        joined = torch.zeros(
            topology.num_edges, dtype=torch.float32 if is_single else torch.float64, device=graph.device
        )
        for relation, tensor, offset in zip(fused.relations, tensors, fused.edge_offsets, strict=False):
            if tensor is not None:
                with naming("prob", relation):
                    check_prob(tensor)
                joined[offset : offset + len(tensor)] = tensor
        return topology.by_position(joined)

    return _probs.get(topology, given, tensors, build)


def _excluded_positions(graph: HeteroGraph, fused: Fused, topology: Topology, exclude: Any) -> Tensor | None:
    """The ids of all relations are checked and looked up together."""
    relations, device = graph.relations, graph.device
    ids = {
        relation: as_ids(edges, f"exclude[{relation}]", device, mask_of=relations[relation].num_edges)
        for relation, edges in _without_none(by_relation(exclude, fused.turn, "exclude")).items()
    }
    counts = [edges.shape[0] for edges in ids.values()]
    if not any(counts):
        return None
    turn = torch.tensor([fused.turn[relation] for relation in ids], device=device)
    turn = turn.repeat_interleave(torch.tensor(counts, device=device), output_size=sum(counts))
    own_ids, offsets = torch.cat(list(ids.values())), fused.edge_ptr[turn]
    if bool(((own_ids < 0) | (own_ids >= fused.edge_ptr[turn + 1] - offsets)).any()):
        for relation, edges in ids.items():
            check_range(edges, f"exclude[{relation}]", relations[relation].num_edges, "edges in that relation")
    return topology.positions_of(offsets.add_(own_ids))


def _timeline(fused: Fused, timing: Timing, clock: Clock) -> tuple[Timeline, set[Relation]]:
    """Also the relations that have times."""
    # A reverse relation that was left out by accident would show every seed its future.
    edge_runs, node_runs, hint = [], [], "give it times, or None if it exists at all times"
    timed: set[Relation] = set()
    if timing.edge_time is not None:
        times = by_relation(timing.edge_time, fused.turn, "edge_time")
        _check_complete(times, fused.turn, "edge_time", hint)
        offsets = fused.edge_offsets
        edge_runs = [Run(f"edge_time[{key}]", times[key], offsets[i + 1] - offsets[i]) for key, i in fused.turn.items()]
        timed.update(_without_none(times))
    if timing.node_time is not None:
        node_times = by_type(timing.node_time, fused.num_nodes, "node_time")
        _check_complete(node_times, fused.num_nodes, "node_time", hint)
        node_runs = [Run(f"node_time[{key!r}]", node_times[key], count) for key, count in fused.num_nodes.items()]
        timed.update(relation for relation, facing in fused.facing.items() if node_times[facing[0]] is not None)
    return timeline_of(fused.topology, edge_runs, node_runs, clock), timed


def _cutoffs(
    timeline: Timeline, seeds: dict[str, Tensor], timing: Timing, clock: Clock, node_types: Collection[str]
) -> Tensor:
    """Those of all seeds, type after type in the order of `seeds`."""
    given = timing.seed_time
    is_one_time = not isinstance(given, Mapping) and not isinstance(given, Sequence) and getattr(given, "ndim", 0) == 0
    times = dict.fromkeys(seeds, given) if is_one_time else by_type(given, node_types, "seed_time")
    if times.keys() != seeds.keys():
        raise ValueError(f"seed_time has the node types {list(times)}, but needs those of seeds: {list(seeds)}")
    cutoffs = [timeline.keys[0][:0]]
    for node_type, ids in seeds.items():
        name = f"seed_time[{node_type!r}]"
        cutoffs.append(timeline.cutoffs(clock.read(times[node_type], name), name, len(ids), timing.ties))
    return torch.cat(cutoffs)


def _make_layers(
    graph: HeteroGraph, fused: Fused, layers: list[Any], nodes: list[list[Tensor]], seeds: list[list[Tensor]]
) -> list[HeteroBlock]:
    """The kernel's result, with the weights and edge data of the graph that it came from."""
    relations, facing = graph.relations, fused.facing
    weights = {key: edges.edge_weight for key, edges in relations.items() if edges.edge_weight is not None}
    edata = {facing[key]: dict(edges.edata) for key, edges in relations.items() if edges.edata}

    def typed(tensors: list[Tensor]) -> Any:
        return dict(zip(fused.num_nodes, tensors, strict=True)) if tensors else None

    blocks = []
    for i, (row_bounds, edge_bounds, row_dst, row_ptr, indices, edge_ids) in enumerate(layers):
        sampled_weights = {}
        for relation, weight in weights.items():
            begin, end = edge_bounds[fused.turn[relation] : fused.turn[relation] + 2]
            sampled_weights[facing[relation]] = weight.index_select(0, edge_ids[begin:end])
        ends = typed(nodes[i]), typed(nodes[i + 1]), typed(seeds[i]), typed(seeds[i + 1])
        edges = row_bounds, edge_bounds, row_dst, row_ptr, indices, edge_ids
        blocks.append(HeteroBlock(fused.places, *edges, *ends, sampled_weights, edata))
    return blocks
