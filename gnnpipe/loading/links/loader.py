"""Mini-batches for link prediction, which hide their targets from the model."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from gnnpipe.hetero.names import by_relation
from gnnpipe.loading.features import Data
from gnnpipe.loading.links.lookup import EdgeLookup, Links
from gnnpipe.loading.links.negatives import CORRUPTIONS, Negatives, Nodes
from gnnpipe.loading.links.targets import Targets, read_targets
from gnnpipe.loading.source import Source, SourceLoader
from gnnpipe.loading.transfer import tensors_in
from gnnpipe.record import Record, map_tensors
from gnnpipe.sampling.arguments import check_flag
from gnnpipe.tensors.inputs import ArrayLike, as_int
from gnnpipe.tensors.times import coarsest, widen

_FIXED_AT_ONCE = 2**18  # negatives


@dataclass(eq=False)
class LinkBatch(Record):
    """What a `LinkLoader` yields. On a HeteroGraph, each tensor is a dict by relation or by node type."""

    blocks: list[Any]  # one per model layer, the input layer first
    x: Any  # the rows of blocks[0].src_nodes
    pairs: Any  # [2, n * (1 + k)] into blocks[-1].dst_nodes: n targets, then the k negatives of each in turn
    y: Any  # [n * (1 + k)]: 1 or the given label for a target, 0 for a negative
    index: Any  # [n] int64: the targets' positions in the loader's `pairs`
    seeds: Any  # the nodes that `pairs` points to
    edge_x: list[Any] | None = None  # for each block, the rows of its edge_ids
    seed_time: Any = None  # a time for each of `seeds`

    def grouped(self, scores: Tensor, relation: Any = None) -> tuple[Tensor, Tensor]:
        """Scores of `pairs` as those of the targets, [n], and those of each one's negatives, [n, k]."""
        index, pairs = self.index, self.pairs
        if isinstance(index, dict):
            (relation,) = by_relation({relation: None}, index, "relation")
            index, pairs = index[relation], pairs[relation]
        if scores.shape[:1] != pairs.shape[1:]:
            raise ValueError(
                f"scores has shape {list(scores.shape)}, but needs a row for each of {pairs.shape[1]} pairs"
            )
        n = len(index)
        return scores[:n], scores[n:].reshape(n, (len(scores) - n) // max(n, 1), *scores.shape[1:])


class _Part(NamedTuple):
    """A batch's pairs between two node types."""

    links: Links  # the targets, then their negatives
    y: Tensor
    positions: Tensor  # of the targets, in the loader's `pairs`


class LinkLoader(SourceLoader[LinkBatch]):
    """Epochs of target pairs with negatives, and blocks for their nodes in which no target shows.

    Args:
        graph, fanouts, x, edge_x: as in `NodeLoader`.
        pairs: [2, num_pairs], sources above destinations; on a HeteroGraph, a dict of those by relation.
        y: a label per pair, in place of 1.
        negatives: how many to draw per pair: by default 1, or 0 with `y`. Or your own: destinations
            [num_pairs, k], or pairs [2, num_pairs, k].
        corrupt: the end of a pair that a negative replaces: "dst", "src" or "both".
        fixed_negatives: give each pair the same negatives in every epoch.
        known: more links, shaped like `pairs`, that no negative may be.
        exclude: False lets blocks hold the targets.
        reverse: on a HeteroGraph, the relation or list of relations that mirror each. By default, every
            relation with its node types swapped does.
        seed_time: for temporal sampling, a time per pair.
        **options: as in `NodeLoader`.

    >>> from gnnpipe import Graph
    >>> path = Graph.from_edges([0, 1, 1, 2], [1, 0, 2, 1])
    >>> (mb,) = LinkLoader(path, [[0], [1]], [-1])
    >>> mb.seeds[mb.pairs].tolist(), mb.y.tolist(), sorted(mb.blocks[0].edge_ids.tolist())
    ([[0, 0], [1, 2]], [1.0, 0.0], [2, 3])
    """

    def __init__(
        self,
        graph: Any,
        pairs: ArrayLike,
        fanouts: Any,
        *,
        x: Data = None,
        y: ArrayLike | None = None,
        edge_x: Data = None,
        negatives: int | ArrayLike | None = None,
        corrupt: str = "dst",
        fixed_negatives: bool = False,
        known: ArrayLike | None = None,
        exclude: bool = True,
        reverse: Mapping[Any, Any] | None = None,
        seed_time: ArrayLike | None = None,
        batch_size: int = 512,
        **options: Any,
    ) -> None:
        self.source = source = Source(graph, fanouts, x, None, edge_x, options)
        if corrupt not in CORRUPTIONS:
            raise ValueError(f"corrupt must be one of {CORRUPTIONS}, not {corrupt!r}")
        self.corrupt, self.exclude = corrupt, check_flag(exclude, "exclude")
        self.fixed_negatives, self._fixed_under = check_flag(fixed_negatives, "fixed_negatives"), -1
        negatives = int(y is None) if negatives is None else negatives
        is_count = isinstance(negatives, (Real, str)) or getattr(negatives, "ndim", None) == 0
        self.num_drawn = as_int(negatives, "negatives") if is_count else 0
        self.is_temporal = seed_time is not None
        self._check_source()
        source.try_out(self.is_temporal)
        self.groups = read_targets(source, pairs, y, None if is_count else negatives, seed_time)
        edge_time, node_time = self._align_times()
        self.lookup = EdgeLookup(graph, edge_time, reverse, [group.links.ends for group in self.groups])
        others = [] if known is None else read_targets(source, known, label="known")
        self.drawers = [self._drawer(group, others, node_time) for group in self.groups if self.num_drawn]
        super().__init__(sum(len(group.links.src) for group in self.groups), batch_size=batch_size, **options)

    def _check_source(self) -> None:
        """Refuses what could not be kept safe."""
        source, options = self.source, self.source.options
        has_times = "edge_time" in options or "node_time" in options
        if source.is_store:
            if source.is_typed:
                raise TypeError("graph is a store with node types, whose edges a LinkLoader cannot look up")
            if self.num_drawn and (self.is_temporal or source.num_nodes is None):
                raise ValueError(
                    "negatives cannot be checked against a store that is sampled by time or has no num_nodes; "
                    "pass your own as negatives, or negatives=0"
                )
            if self.is_temporal and options.get("ties"):
                raise ValueError("ties=True would show the targets, as a store's edge times are unknown; leave it out")
        elif self.is_temporal and not has_times:
            raise ValueError("seed_time needs edge_time or node_time; pass it to the loader, also for your own sampler")
        if source.sampler is not None and self.is_temporal:
            options.setdefault("ties", False)  # whatever the sampler would do by itself
        # A store that is given no times has edge times of its own.
        cutoff_suffices = "edge_time" in options or (source.is_store and "node_time" not in options)
        if self.is_temporal and cutoff_suffices and not source.is_typed and not options.get("ties"):
            self.exclude = False

    def _align_times(self) -> tuple[Any, Any]:
        """Brings the times of pairs, edges and nodes to one dtype, in which they compare exactly."""
        if not self.is_temporal:
            return None, None
        names = () if self.source.is_store else ("edge_time", "node_time")
        times = {name: self.source.options.get(name) for name in names}
        dtypes = [group.links.time.dtype for group in self.groups if group.links.time is not None]
        precision = coarsest(dtypes + [tensor.dtype for tensor in tensors_in(times)])

        def aligned(value: Any, name: str) -> Any:
            return map_tensors(value, lambda tensor: widen(tensor, name, precision))

        for group in self.groups:
            group.links = group.links._replace(time=aligned(group.links.time, "seed_time"))
        edge_time, node_time = (aligned(times.get(name), name) for name in ("edge_time", "node_time"))
        if isinstance(edge_time, Mapping):
            named = by_relation(edge_time, self.source.graph.relations, "edge_time")
            edge_time = {relation: time for relation, time in named.items() if time is not None} or None
        return edge_time, node_time

    def _drawer(self, group: Targets, others: list[Targets], node_time: Any) -> Negatives:
        known, source = group.links, self.source
        for other in others:
            if other.links.ends == known.ends and len(known.src):
                since = None if known.time is None else known.time.min().expand(len(other.links.src))
                known = known.joined(other.links._replace(time=since))

        def nodes(kind: Any) -> Nodes:
            count = source.num_nodes[kind] if source.is_typed else source.num_nodes
            time = node_time.get(kind) if isinstance(node_time, Mapping) else node_time
            return Nodes(count, time, bool(source.options.get("ties")))

        return Negatives(self.lookup, known, *map(nodes, known.ends))

    def identity(self) -> list[Tensor]:
        return [end for group in self.groups for end in (group.links.src, group.links.dst)]

    def __iter__(self) -> Iterator[LinkBatch]:
        batches = super().__iter__()  # it settles the seed, and makes no batch yet
        if self.fixed_negatives and self.num_drawn and self._fixed_under != self.seed:
            generator = Generator(self.home).manual_seed(int(self.random_stream().generate_state(1, np.uint64)[0]))
            for group, drawer in zip(self.groups, self.drawers, strict=True):
                count, step = len(group.links.src), max(_FIXED_AT_ONCE // self.num_drawn, 1)
                pieces = (group.links.take(slice(start, start + step)) for start in range(0, max(count, 1), step))
                drawn = [
                    torch.stack(drawer.draw(piece, self.num_drawn, self.corrupt, generator)[:2]) for piece in pieces
                ]
                group.negatives = torch.cat(drawn, 1).view(2, count, self.num_drawn)
            self._fixed_under = self.seed
        return batches

    def make_batch(self, index: Tensor, generator: Generator) -> LinkBatch:
        source = self.source
        parts = [self._part(number, index, generator) for number in range(len(self.groups))]
        seeds, seed_time, pairs = _number_ends([part.links for part in parts])
        if not source.is_typed:
            seeds, seed_time = seeds[None], seed_time.get(None)
        extra = {"seed_time": seed_time} if self.is_temporal else {}
        if self.exclude:
            # Negatives count too, or an edge that is left between two nodes would mark them as a negative.
            ties = bool(source.options.get("ties"))
            hidden = torch.cat([self.lookup.giveaways(part.links, ties) for part in parts])
            if len(hidden) or source.collective is not None:
                extra["exclude"] = self.lookup.as_exclude(hidden)
        blocks, x, edge_x, _ = self._load_safely(seeds, generator, extra)
        if self.exclude and source.sampler is not None and not (source.is_store or source.is_typed):
            self._check_edge_ids(blocks[-1])
        local, y, positions = self._by_relation(parts, pairs) if source.is_typed else (pairs[0], *parts[0][1:])
        return LinkBatch(blocks, x, local, y, positions, seeds, edge_x, extra.get("seed_time"))

    def _part(self, number: int, index: Tensor, generator: Generator) -> _Part:
        group = self.groups[number]
        if self.source.is_typed:
            index = (index - group.first).sort().values  # so each relation's targets come together
            index = index[(index >= 0) & (index < len(group.links.src))]
        links = targets = group.links.take(index)
        if group.negatives is not None:
            src, dst = group.negatives[:, index].flatten(1)
            owners = torch.arange(len(index), device=self.home).repeat_interleave(group.negatives.shape[2])
            links = targets.joined(targets.take(owners)._replace(src=src, dst=dst))
        elif self.num_drawn:
            links = targets.joined(self.drawers[number].draw(targets, self.num_drawn, self.corrupt, generator))
        labels = torch.ones(len(index), device=self.home) if group.labels is None else group.labels[index]
        y = torch.cat([labels, labels.new_zeros(len(links.src) - len(index), *labels.shape[1:])])
        return _Part(links, y, index if group.index is None else group.index[index])

    def _load_safely(self, seeds: Any, generator: Generator, extra: dict[str, Any]) -> Any:
        """Our own sampler is tested to exclude. Any other is checked, batch by batch."""
        source = self.source
        if "exclude" not in extra or (source.sampler is None and not source.is_store):
            return source.load(seeds, generator, **extra)
        way_out = "make it leave out the edge ids in `exclude`, or train on pairs that are not edges of its graph"
        if source.sampler is not None:
            parameters = inspect.signature(source.sampler).parameters.values()
            if not any(each.name == "exclude" or each.kind == each.VAR_KEYWORD for each in parameters):
                raise TypeError(f"the sampler takes no exclude, so its blocks would show the targets; {way_out}")
        hidden = map_tensors(extra["exclude"], torch.clone)
        inputs = source.load(seeds, generator, **extra)
        for edge_ids in map(source.edge_ids, inputs.blocks):
            both = [(edge_ids[key], hidden[key]) for key in hidden] if source.is_typed else [(edge_ids, hidden)]
            if any(_overlap(*pair) for pair in both):
                raise ValueError(f"the sampler ignored exclude, so its blocks show the targets; {way_out}")
        return inputs

    def _check_edge_ids(self, block: Any) -> None:
        """A sampler that numbers the edges otherwise excludes the wrong ones. That shows between the seeds."""
        # Ids past the graph's, as in PinSAGE's blocks, stand for no edge.
        among = (block.indices < len(block.dst_nodes)) & (block.edge_ids < self.source.num_edges)
        places = among.nonzero().view(-1)
        rows = torch.searchsorted(block.indptr, places, right=True) - 1
        links = Links(block.src_nodes[block.indices[places]], block.dst_nodes[rows])
        found, numbers = self.lookup.find(links.joined(links.turned()))  # it may sample along out-edges
        found = found % max(len(places), 1)
        if len(found[numbers == block.edge_ids[places[found]]].unique()) < len(places):
            raise ValueError(
                "the sampler's edge ids are not those of the loader's graph, so its blocks would show the targets; "
                "give both the same graph: `g.adj` numbers its edges otherwise than `g`"
            )

    def _by_relation(self, parts: list[_Part], pairs: list[Tensor]) -> tuple[Any, Any, Any]:
        """`pairs`, `y` and `index` as dicts, with every relation that has targets."""
        fields: tuple[dict[Any, Tensor], ...] = {}, {}, {}
        relations = self.lookup.relations
        for group, (links, y, index), local in zip(self.groups, parts, pairs, strict=True):
            assert links.relation is not None
            order = links.relation.argsort(stable=True)
            columns, targets = (
                numbers.bincount(minlength=len(relations))[group.relations].tolist()
                for numbers in (links.relation, links.relation[: len(index)])
            )
            pieces = local[:, order].split(columns, 1), y[order].split(columns), index.split(targets)
            for field, values in zip(fields, pieces, strict=True):
                field.update(zip((relations[number] for number in group.relations), values, strict=True))
        return fields[0], fields[1], fields[2]


def _overlap(many: Tensor, few: Tensor) -> bool:
    """Whether they share an id. `isin` sorts all of `many`, so first their low bits rule most of them out."""
    size = 64 << len(few).bit_length()
    marks = few.new_zeros(size, dtype=torch.bool).index_fill_(0, few & (size - 1), True)
    return bool(torch.isin(many[marks.index_select(0, many & (size - 1))], few).any())


def _number_ends(parts: list[Links]) -> tuple[Any, Any, list[Tensor]]:
    """By node type, the distinct seeds and their times, if any; and each part's pairs as places in those."""
    sides = [(kind, ids, links.time) for links in parts for kind, ids in zip(links.ends, links[:2], strict=True)]
    seeds, seed_time, places = {}, {}, {}
    for kind in dict.fromkeys(side[0] for side in sides):
        own: list[Any] = [side for side in sides if side[0] == kind]
        seeds[kind], place = torch.cat([ids for _, ids, _ in own]).unique(return_inverse=True)
        if own[0][2] is not None:  # a node at two times is two seeds
            times, rank = torch.cat([time for *_, time in own]).unique(return_inverse=True)
            width = max(len(times), 1)
            keys, place = rank.add_(place, alpha=width).unique(return_inverse=True)
            seeds[kind], seed_time[kind] = seeds[kind][keys // width], times[keys % width]
        places[kind] = iter(place.split([len(ids) for _, ids, _ in own]))
    return seeds, seed_time, [torch.stack([next(places[kind]) for kind in links.ends]) for links in parts]
