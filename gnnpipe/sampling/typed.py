"""A graph with several types of node, as the engine samples it."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

import torch
from torch import Tensor

from gnnpipe.draw import Draw
from gnnpipe.hetero import HeteroBlock, HeteroGraph, Relation
from gnnpipe.hetero.block import TypedRows
from gnnpipe.hetero.fused import Fused
from gnnpipe.hetero.names import by_relation, by_type, naming
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.sample.layers import Layer, Rules
from gnnpipe.kernels.sample.straight import on_device
from gnnpipe.kernels.sample.view import Frontier
from gnnpipe.sampling.arguments import Options, as_fanout, as_prob, check_prob, is_one_time, named, per_layer
from gnnpipe.sampling.prepared import Prepared
from gnnpipe.sampling.timeline import Past, Timed
from gnnpipe.tensors.checks import check_edge_dir
from gnnpipe.tensors.inputs import as_ids, check_range

Key = TypeVar("Key", str, Relation)

_JOINED_PER_PICK = 2**19  # joining this many weights takes as long as one more pick
# Times must be complete: a reverse relation that was left out by accident would show every seed its future.
_TIMES_HINT = "pass a dict with times, or None for what exists at all times"


class Typed(Prepared[HeteroBlock]):
    def __init__(self, graph: HeteroGraph, seeds: object, options: Options, fused: Fused | None = None) -> None:
        check_edge_dir(options.edge_dir)
        fused = fused or (graph.fused_in if options.edge_dir == "in" else graph.fused_out)
        self.graph, self.fused, self.relations = graph, fused, graph.relations
        self.given: dict[str, Tensor] = {}
        for node_type, ids in by_type(seeds, fused.num_nodes, "seeds").items():
            count = fused.num_nodes[node_type]
            self.given[node_type] = as_ids(ids, f"seeds[{node_type!r}]", graph.device, mask_of=count).long()
        self._check_seeds()
        self.sizes = [len(self.given.get(node_type, ())) for node_type in fused.num_nodes]
        self.seeds = self._in_type_order(self.given, dict(zip(fused.num_nodes, fused.node_offsets, strict=False)))
        self.timed: set[Relation] = set()
        self._prepare(fused.topology, True, fused.types, options)
        self.probs: dict[Relation, Tensor] = {}
        for relation, prob in per_relation(graph, options.prob, "prob").items():
            if prob is not None:
                with naming("prob", relation):
                    self.probs[relation] = as_prob(prob, self.relations[relation].topology)

    def _check_seeds(self) -> None:
        """A device is asked about all types in one wait."""
        counts = self.fused.num_nodes
        if len(self.given) > 1 and self.graph.device.type != "cpu":
            safe = torch.cat([ids.clamp(0, counts[key] - 1) for key, ids in self.given.items()])
            if all(counts[key] for key in self.given) and safe.equal(torch.cat(list(self.given.values()))):
                return
        for key, ids in self.given.items():
            check_range(ids, f"seeds[{key!r}]", counts[key], "nodes of that type")

    def _in_type_order(self, values: Mapping[str, Tensor], offsets: Mapping[str, int]) -> Tensor:
        shifted = [values[key] + offsets[key] for key in self.fused.num_nodes if key in values]
        return torch.cat([self.fused.types.node_ptr[:0], *shifted])

    def rules(self, fanouts: object) -> list[Rules]:
        relations, weights = self.fused.relations, self._weights()
        recent = self.timed if self.options.recent else ()
        # What a relation's rule holds besides the fanout. Tensors compare by identity here.
        manners = [(relation in recent, id(weights.get(relation))) for relation in relations]
        is_one_manner = len(set(manners)) == 1
        layers: list[Rules] = []
        for layer, fanout in enumerate(per_layer(fanouts)):
            counts = self._as_fanouts(fanout, f"fanouts[{layer}]")
            keys = list(zip(counts * (1 if len(counts) > 1 or is_one_manner else len(manners)), manners, strict=False))
            examples = dict(zip(keys, relations, strict=False))
            number = {key: i for i, key in enumerate(examples)}
            rules = [Rule(key[0], self.replace, key[1][0], weights.get(relation)) for key, relation in examples.items()]
            layers.append((rules, [number[key] for key in keys]))
        return layers

    def _as_fanouts(self, fanout: object, name: str) -> list[int]:
        """One for all relations, or one for each in turn."""
        if not isinstance(fanout, Mapping):
            return [as_fanout(fanout, name, self.replace)]
        counts = by_relation(fanout, self.fused.turn, name)
        _check_complete(counts, self.fused.turn, name, "0 takes no edge and -1 takes all")
        return [as_fanout(counts[key], f"{name}[{key}]", self.replace) for key in self.fused.relations]

    def _weights(self) -> dict[Relation, Weights]:
        """Nothing is kept between calls: each relation reads its own tensor, or many small ones are joined anew."""
        probs, fused, edge_ids = self.probs, self.fused, self.view.edge_ids
        if self.topology.num_edges > _JOINED_PER_PICK * (len(probs) - 1) and (self.seeds.is_cpu or len(probs) < 2):
            return {key: Weights(prob, edge_ids, fused.edge_offsets[fused.turn[key]]) for key, prob in probs.items()}
        dtype = torch.float32 if all(prob.dtype == torch.float32 for prob in probs.values()) else torch.float64
        unread = torch.zeros(1, dtype=dtype, device=self.graph.device)
        parts = [
            probs[key].to(dtype) if key in probs else unread.expand(self.relations[key].num_edges) for key in fused.turn
        ]
        return dict.fromkeys(probs, Weights(torch.cat(parts), edge_ids, 0))

    def wrap(self, layers: Sequence[Layer], frontiers: Sequence[Frontier]) -> list[HeteroBlock]:
        fused, facing = self.fused, self.fused.facing
        weights = {key: w for key, edges in self.relations.items() if (w := edges.edge_weight) is not None}
        edata = {facing[key]: dict(edges.edata) for key, edges in self.relations.items() if edges.edata}
        uneven = {facing[key] for key in (self.timed if self.options.recent else self.probs)}
        nodes = [self.nodes_by_type(frontier) for frontier in frontiers]
        seeds = [
            None if groups is None else dict(zip(fused.num_nodes, groups.split_with_sizes(sizes), strict=True))
            for _, _, groups, sizes in frontiers
        ]
        blocks = []
        for i, (indptr, positions, columns, degree, row_bounds, edge_bounds, row_dst) in enumerate(layers):
            draw = Draw(indptr, columns, max(frontiers[i][3]), positions, self.view.edge_ids)
            rows = TypedRows(fused.places, row_bounds, edge_bounds, fused.edge_offsets, row_dst, degree, uneven)
            drawn = {
                facing[key]: w.index_select(0, self._own_ids(layers[i], fused.turn[key])) for key, w in weights.items()
            }
            blocks.append(HeteroBlock(draw, rows, nodes[i], nodes[i + 1], seeds[i], seeds[i + 1], drawn, edata))
        return blocks

    def _own_ids(self, layer: Layer, turn: int) -> Tensor:
        """The ids of a relation's edges, in the order drawn."""
        return self.topology.ids_at(layer[1][layer[5][turn] : layer[5][turn + 1]]) - self.fused.edge_offsets[turn]

    def nodes_by_type(self, frontier: Frontier) -> dict[str, Tensor]:
        parts = zip(
            self.fused.num_nodes, frontier[1].split_with_sizes(frontier[3]), self.fused.node_offsets, strict=False
        )
        return {node_type: nodes - offset for node_type, nodes, offset in parts}

    def times_hold(self, past: Past, layers: Sequence[Layer], frontier: Frontier) -> bool:
        return past.holds_for(
            lambda turn: [self._own_ids(layer, turn) for layer in layers],
            lambda number: [list(self.nodes_by_type(frontier).values())[number]],
        )

    def _times(self) -> tuple[list[Timed], list[Timed], list[Timed]]:
        graph, options, fused = self.graph, self.options, self.fused
        edges = edge_times(graph, options.edge_time, fused.turn)
        nodes = node_times(graph, options.node_time, fused.num_nodes)
        self.timed.update(key for key, each in zip(fused.turn, edges, strict=False) if each.times is not None)
        timed_types = {key for key, each in zip(fused.num_nodes, nodes, strict=False) if each.times is not None}
        self.timed.update(key for key, facing in fused.facing.items() if facing[0] in timed_types)
        return edges, nodes, list(seed_times(graph, options.seed_time, self.given).values())

    def _seed_numbers(self) -> Tensor:
        numbers = {key: torch.arange(len(ids), device=ids.device) for key, ids in self.given.items()}
        firsts = accumulate(map(len, numbers.values()), initial=0)
        return self._in_type_order(numbers, dict(zip(numbers, firsts, strict=False)))

    def _excluded_ids(self) -> Tensor | None:
        """The ids of all relations are checked and looked up together."""
        relations, fused, device = self.relations, self.fused, self.graph.device
        ids = {
            relation: as_ids(edges, f"exclude[{relation}]", device, mask_of=relations[relation].num_edges)
            for relation, edges in by_relation(self.options.exclude, fused.turn, "exclude").items()
            if edges is not None
        }
        counts = [edges.shape[0] for edges in ids.values()]
        if not any(counts):
            return None
        turn = on_device([fused.turn[relation] for relation in ids], device)
        turn = turn.repeat_interleave(on_device(counts, device), output_size=sum(counts))
        own_ids, offsets = torch.cat(list(ids.values())), fused.edge_ptr[turn]
        if bool(((own_ids < 0) | (own_ids >= fused.edge_ptr[turn + 1] - offsets)).any()):
            for relation, edges in ids.items():
                check_range(edges, f"exclude[{relation}]", relations[relation].num_edges, "edges in that relation")
        return offsets.add_(own_ids)

    def check_everything(self) -> None:
        for relation, prob in self.probs.items():
            with naming("prob", relation):
                check_prob(prob)


def per_relation(graph: HeteroGraph, value: object, what: str) -> dict[Relation, object]:
    if value is None:
        return {}
    edata = {relation: edges.edata for relation, edges in graph.relations.items()}
    return _with_names(value if isinstance(value, str) else by_relation(value, edata, what), edata, what)


def edge_times(graph: HeteroGraph, given: object, keys: Collection[Relation]) -> list[Timed]:
    """Those of each of `keys`; none without `given`."""
    if given is None:
        return []
    times, relations = per_relation(graph, given, "edge_time"), graph.relations
    _check_complete(times, keys, "edge_time", _TIMES_HINT)
    return [Timed(f"edge_time[{key}]", times[key], relations[key].num_edges) for key in keys]


def node_times(graph: HeteroGraph, given: object, keys: Collection[str]) -> list[Timed]:
    """Those of each of `keys`; none without `given`."""
    if given is None:
        return []
    ndata, counts = graph.ndata, graph.num_nodes
    times = _with_names(given if isinstance(given, str) else by_type(given, ndata, "node_time"), ndata, "node_time")
    _check_complete(times, keys, "node_time", _TIMES_HINT)
    return [Timed(f"node_time[{key!r}]", times[key], counts[key]) for key in keys]


def seed_times(graph: HeteroGraph, given: object, seeds: Mapping[str, Tensor]) -> dict[str, Timed]:
    """In the order of `seeds`."""
    is_one = isinstance(given, str) or is_one_time(given)
    times = dict.fromkeys(seeds, given) if is_one else by_type(given, graph.num_nodes, "seed_time")
    if times.keys() != seeds.keys():
        raise ValueError(f"seed_time has the node types {list(times)}, but needs those of seeds: {list(seeds)}")
    columns = {}
    for key, ids in seeds.items():
        name, time = f"seed_time[{key!r}]", times[key]
        time = named(time, graph.ndata[key], name)[ids] if isinstance(time, str) else time
        columns[key] = Timed(name, time, len(ids))
    return columns


def _with_names(
    value: str | Mapping[Key, object], data: Mapping[Key, Mapping[str, Tensor]], what: str
) -> dict[Key, object]:
    """One name stands for the data of every type or relation that has it."""
    if not isinstance(value, str):
        return {key: named(item, data[key], f"{what}[{key!r}]") for key, item in value.items()}
    if not (found := {key: own[value] for key, own in data.items() if value in own}):
        raise ValueError(f"{what} is {value!r}, but no type or relation of the graph has data of that name")
    return dict(found)


def _check_complete(given: Collection[Key], keys: Collection[Key], name: str, hint: str) -> None:
    if missing := [key for key in keys if key not in given]:
        raise ValueError(f"{name} lacks {missing[0]!r}; {hint}")
