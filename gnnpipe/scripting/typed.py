"""`NeighborSampler` on a `HeteroGraph`, and its layers as scripted and exported code holds them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import cast

import torch
from torch import Tensor

from gnnpipe.hetero import HeteroGraph, Relation
from gnnpipe.hetero.fused import Fused
from gnnpipe.hetero.graph import Bipartite
from gnnpipe.kernels.pick.rules import Rule
from gnnpipe.kernels.pick.straight import lengths
from gnnpipe.kernels.pick.weighted import Weights
from gnnpipe.kernels.rows.ragged import ids_at, pointers
from gnnpipe.kernels.sample.layers import Layer, Rules
from gnnpipe.kernels.sample.view import Frontier, Types
from gnnpipe.sampling.arguments import ByRelation, ByType, EdgeDir, Options, TypedFanouts, Window, per_layer
from gnnpipe.sampling.timeline import Timed
from gnnpipe.sampling.typed import Key, Typed, edge_times, node_times
from gnnpipe.scripting.bound import BoundSampler, own_times, vectors
from gnnpipe.scripting.tuples import BlockTuple, Nodes, make_block


class HeteroLayer:
    """The fields of a `HeteroBlock`, with a `BlockTuple` for each relation: `layer["buys"]`."""

    def __init__(
        self, blocks: list[BlockTuple], turns: dict[str, int], src: dict[str, Nodes], dst: dict[str, Nodes]
    ) -> None:
        self._blocks, self._turns = blocks, turns
        self.src_nodes = {key: nodes[0] for key, nodes in src.items()}
        self.dst_nodes = {key: nodes[0] for key, nodes in dst.items()}
        self.num_src = {key: nodes[0].size(0) for key, nodes in src.items()}
        self.num_dst = {key: nodes[0].size(0) for key, nodes in dst.items()}
        self.src_seed, self.dst_seed = _seeds_of(src), _seeds_of(dst)

    def __getitem__(self, relation: str | Relation) -> BlockTuple:
        """By its three parts, or by a middle name that no other has."""
        name = _name_of(relation)
        if name not in self._turns:
            raise ValueError(f"the index names '{name}', which is no relation or several; give all three parts")
        return self._blocks[self._turns[name]]


def _name_of(relation: str | Relation) -> str:
    """TorchScript's dicts take no tuples."""
    return relation if isinstance(relation, str) else f"({relation[0]}, {relation[1]}, {relation[2]})"


def _seeds_of(nodes: dict[str, Nodes]) -> dict[str, Tensor]:
    """Empty without times."""
    seeds: dict[str, Tensor] = {}
    for key, (_, seed) in nodes.items():
        if seed is not None:
            seeds[key] = seed
    return seeds


class HeteroNeighborSampler(BoundSampler):
    """What `NeighborSampler` makes of a `HeteroGraph`. Its seeds and their times are dicts by node type.

    It copies `prob` as well as the times.
    """

    __jit_unused_properties__ = ["fanouts"]  # noqa: RUF012 (torch wants a list)

    node_ptr: Tensor
    edge_weights: list[Tensor | None]  # by turn

    def __init__(
        self,
        csc: HeteroGraph,
        fanouts: TypedFanouts,
        replace: bool = False,
        prob: str | ByRelation | None = None,
        edge_dir: EdgeDir = "in",
        *,
        edge_time: str | ByRelation | None = None,
        node_time: str | ByType | None = None,
        recent: bool = False,
        ties: bool = False,
        window: Window | None = None,
    ) -> None:
        super().__init__()
        relations = {key: Bipartite(each.topology, each.edge_weight, each.edata) for key, each in csc.relations.items()}
        ndata = {node_type: vectors(data) for node_type, data in csc.ndata.items()}
        graph = self._graph = HeteroGraph.from_relations(relations, dict(csc.num_nodes), ndata)
        fused = graph.fused_out if edge_dir == "out" else graph.fused_in
        if fused.types.by_node is not None:  # which has sizes that depend on values
            fused = Fused(
                {key: each.topology for key, each in relations.items()}, graph.num_nodes, edge_dir == "out", True
            )
        options = Options(replace, prob, None, edge_dir, None, edge_time, node_time, None, recent, ties, window)
        is_timed = edge_time is not None or node_time is not None
        typed = Typed(graph, {}, options._replace(seed_time={} if is_timed else None), fused)
        typed.check_everything()
        self._bind(
            typed,
            options._replace(
                prob=None,
                edge_time=_copied(relations, edge_times(graph, edge_time, relations), graph.device),
                node_time=_copied(ndata, node_times(graph, node_time, ndata), graph.device),
            ),
        )
        self._fanouts = tuple(dict(each) if isinstance(each, Mapping) else each for each in per_layer(fanouts))
        self.rules = [_plainly(rules) for rules in typed.rules(self._fanouts)]
        self._weighted = {key: fused.edge_offsets[fused.turn[key]] for key in typed.probs}
        self.prob = None
        if typed.probs:
            nothing = {key: self.indices.new_zeros(relations[key].num_edges).float() for key in fused.turn}
            probs = [typed.probs.get(key, nothing[key]) for key in fused.turn]
            self.prob = torch.cat([each if each.dtype == torch.float32 else each.double() for each in probs])
        self._lay_out(fused)

    def _lay_out(self, fused: Fused) -> None:
        self._keep("node_ptr", fused.types.node_ptr)
        self.node_types, self.node_offsets = list(fused.num_nodes), fused.node_offsets
        self.by_relation, self.edge_offsets = fused.types.by_relation, fused.edge_offsets
        self.ends = [(fused.facing[key][0], fused.facing[key][2]) for key in fused.relations]
        self.edge_weights = [self._graph[key].edge_weight for key in fused.relations]
        uses = Counter(key[1] for key in fused.places)
        self.turns = {_name_of(key): turn for key, turn in fused.places.items()}
        self.turns |= {key[1]: turn for key, turn in fused.places.items() if uses[key[1]] == 1}

    @property
    def fanouts(self) -> tuple[object, ...]:
        return self._fanouts

    def forward(self, seeds: dict[str, Tensor], seed_time: dict[str, Tensor] | None = None) -> list[HeteroLayer]:
        """A layer per model layer. They have the same field names whether called, scripted or exported."""
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips a branch by this test alone)
            if not torch.compiler.is_compiling():
                return cast(list[HeteroLayer], self.sample(seeds, seed_time=seed_time))
        ids, sizes, times = self._seed_ids(seeds, seed_time)
        prob = self._here(self.prob)
        weights = None if prob is None else Weights(prob, self.edge_ids, 0)
        rules: list[Rules] = []
        for distinct, of_relation in self.rules:
            made = [Rule(each[0], self.replace, each[1], weights if each[2] else None) for each in distinct]
            rules.append((made, of_relation))
        types = Types(self.node_ptr, len(self.ends), self.by_relation, None)
        layers, frontiers = self._layers(ids, sizes, rules, types, times)
        nodes = [self._by_type(frontier) for frontier in frontiers]
        return [self._cut(layer, nodes[i], nodes[i + 1]) for i, layer in enumerate(layers)]

    def _seed_ids(
        self, seeds: dict[str, Tensor], seed_time: dict[str, Tensor] | None
    ) -> tuple[Tensor, list[int], Tensor | None]:
        """Their ids type by type, how many each type has, and their times in the order given."""
        nothing = self.node_ptr[:0]
        parts, times, first = [nothing for _ in self.node_types], [nothing], 0
        if seed_time is not None and sorted(seed_time.keys()) != sorted(seeds.keys()):
            raise ValueError("seed_time needs the node types of seeds, and no others")
        for key, given in seeds.items():
            if key not in self.node_types:
                raise ValueError(f"seeds names '{key}', which is no node type; there are {self.node_types}")
            number = self.node_types.index(key)
            offset = self.node_offsets[number]
            ids = self._checked_seeds(given, f"seeds['{key}']", self.node_offsets[number + 1] - offset) + offset
            if seed_time is not None:
                times.append(self._checked_times(seed_time[key], f"seed_time['{key}']", ids.size(0)))
                ids = ids + (torch.arange(ids.size(0), device=ids.device) + first) * (1 << self.node_bits)
            parts[number], first = ids, first + ids.size(0)
        return torch.cat(parts), [part.size(0) for part in parts], None if seed_time is None else torch.cat(times)

    def _by_type(self, frontier: Frontier) -> dict[str, Nodes]:
        _, nodes, groups, sizes = frontier
        parts = nodes.split_with_sizes(sizes)
        seeds = parts if groups is None else groups.split_with_sizes(sizes)
        found: dict[str, Nodes] = {}
        for i, key in enumerate(self.node_types):
            found[key] = parts[i] - self.node_offsets[i], None if groups is None else seeds[i]
        return found

    def _cut(self, layer: Layer, src: dict[str, Nodes], dst: dict[str, Nodes]) -> HeteroLayer:
        counts = lengths(layer[0]).split_with_sizes([dst[end[1]][0].size(0) for end in self.ends])
        sizes = [layer[5][turn + 1] - layer[5][turn] for turn in range(len(self.ends))]
        columns, ids = layer[2].split_with_sizes(sizes), ids_at(self.edge_ids, layer[1]).split_with_sizes(sizes)
        blocks: list[BlockTuple] = []
        for turn, (source, target) in enumerate(self.ends):
            own_ids, weight = ids[turn] - self.edge_offsets[turn], self._here(self.edge_weights[turn])
            blocks.append(make_block(pointers(counts[turn]), columns[turn], own_ids, src[source], dst[target], weight))
        return HeteroLayer(blocks, self.turns, src, dst)

    def _current(self) -> tuple[HeteroGraph, dict[Relation, Tensor] | None]:
        if self._graph.device != self.indices.device:
            self._graph = self._graph.to(self.indices.device)
        prob = self.prob = self._here(self.prob)
        if prob is None:
            return self._graph, None
        return self._graph, {key: prob.narrow(0, at, self._graph[key].num_edges) for key, at in self._weighted.items()}

    def extra_repr(self) -> str:
        return f"num_nodes={self._graph.num_nodes}, fanouts={list(self.fanouts)}, replace={self.replace}"


def _copied(keys: Iterable[Key], columns: list[Timed], device: torch.device) -> dict[Key, Tensor | None] | None:
    return {key: own_times(each.times, {}, each.name, device) for key, each in zip(keys, columns, strict=False)} or None


def _plainly(rules: Rules) -> tuple[list[tuple[int, bool, bool]], list[int]]:
    """Each distinct fanout, whether it is `recent`, and whether it has weights; and which each relation follows."""
    kinds = [(rule.fanout, rule.recent, rule.weights is not None) for rule in rules[0]]
    distinct = list(dict.fromkeys(kinds))
    return distinct, [distinct.index(kinds[number]) for number in rules[1]]
