"""Mini-batches for link prediction, which hide their targets from the model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import reduce
from numbers import Real
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args, overload

import numpy as np
import torch
from torch import Generator, Tensor

from gnnpipe.hetero.names import ByRelation
from gnnpipe.loading.adapter import AnyGraph, label
from gnnpipe.loading.features import Data
from gnnpipe.loading.links.batch import FlatPairs, LinkBatch, PlainLinkBatch, TypedLinkBatch, by_relation, number_ends
from gnnpipe.loading.links.columns import Column, Times, look_up_names
from gnnpipe.loading.links.guards import check_edge_ids, load_without
from gnnpipe.loading.links.lookup import Found, ListLookup
from gnnpipe.loading.links.negatives import Corruption, streams_of
from gnnpipe.loading.links.pool import NodePool
from gnnpipe.loading.links.rules import Rules
from gnnpipe.loading.links.schema import Links, Reverse, Schema
from gnnpipe.loading.links.targets import Labels, Targets, read_pairs
from gnnpipe.loading.sampled import Fanouts, Inputs, Source, SourceLoader
from gnnpipe.loading.transfer import Device, tensors_in
from gnnpipe.sampling.arguments import EdgeDir, Window, check_flag
from gnnpipe.tensors.inputs import ArrayLike, as_int, as_tensor
from gnnpipe.tensors.times import coarsest, widen

Pairs = TypeVar("Pairs", covariant=True)

_FIXED_AT_ONCE, _MAX_FIXED = 2**18, 2**22  # negatives: drawn in one call, and kept between passes


class LinkLoader(SourceLoader[Any], Generic[Pairs]):
    """Epochs of target pairs with negatives, and blocks for their nodes in which no target shows.

    Args:
        graph, fanouts, x, edge_x: as in `NodeLoader`.
        pairs: [2, num_pairs], sources above destinations; on a graph with types, a dict of those by relation.
        y: a label per pair, in place of 1; or the name of edge data, if the pairs are edges.
        negatives: how many to draw per pair: by default 1, or 0 with `y`. Or your own: destinations
            [num_pairs, k], or pairs [2, num_pairs, k].
        corrupt: the end of a pair that a negative replaces.
        negative_prob: a weight per node, or the name of node data, by which a negative's new end is drawn.
        fixed_negatives: give each pair the same negatives in every epoch.
        known: more links, shaped like `pairs`, that no negative may be.
        exclude: False lets blocks hold the targets.
        reverse: the relation or list of relations that mirror each. By default, any with its node types swapped may.
        seed_time: for temporal sampling, a time per pair, one for all, or the name of edge data.
        replace, prob, edge_dir, edge_time, node_time, window, recent, ties: as in `sample_blocks`.
        batch_size, shuffle, drop_last, seed, num_threads, prefetch, device, distributed: as in `Loader`.

    >>> from gnnpipe import Graph
    >>> path = Graph.from_edges([0, 1, 1, 2], [1, 0, 2, 1])
    >>> (mb,) = LinkLoader(path, [[0], [1]], [-1])
    >>> mb.seeds[mb.pairs].tolist(), mb.y.tolist(), sorted(mb.blocks[0].edge_ids.tolist())
    ([[0, 0], [1, 2]], [1.0, 0.0], [2, 3])
    """

    def __init__(
        self,
        graph: AnyGraph,
        pairs: Pairs,
        fanouts: Fanouts,
        *,
        x: Data = None,
        y: Data = None,
        edge_x: Data = None,
        negatives: int | ArrayLike | ByRelation[ArrayLike] | None = None,
        corrupt: Corruption = "dst",
        negative_prob: Data = None,
        fixed_negatives: bool = False,
        known: ArrayLike | ByRelation[ArrayLike] | None = None,
        exclude: bool = True,
        reverse: Reverse | None = None,
        seed_time: Data = None,
        replace: bool = False,
        prob: Data = None,
        edge_dir: EdgeDir = "in",
        edge_time: Data = None,
        node_time: Data = None,
        window: Window | None = None,
        recent: bool = False,
        ties: bool = False,
        batch_size: int = 512,
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        num_threads: int | None = None,
        prefetch: int | None = None,
        device: Device | None = None,
        distributed: bool = False,
    ) -> None:
        timing = {"edge_time": edge_time, "node_time": node_time, "window": window, "recent": recent, "ties": ties}
        self.source = Source(graph, fanouts, x, None, edge_x, replace=replace, prob=prob, edge_dir=edge_dir, **timing)
        if corrupt not in get_args(Corruption):
            raise ValueError(f"corrupt must be one of {get_args(Corruption)}, not {corrupt!r}")
        self.y, self.seed_time, self.corrupt, self.negative_prob = y, seed_time, corrupt, negative_prob
        self.exclude, self.ties = check_flag(exclude, "exclude"), check_flag(ties, "ties")
        self.fixed_negatives = check_flag(fixed_negatives, "fixed_negatives")
        negatives = int(y is None) if negatives is None else negatives
        is_count = isinstance(negatives, (Real, str)) or getattr(negatives, "ndim", None) == 0
        self.num_drawn = as_int(negatives, "negatives") if is_count else 0
        self._schema = schema = Schema(self.source.graph, reverse)
        self._check_options()

        self._targets = targets = Targets(schema, pairs)
        self._own = None if is_count else targets.own_negatives(negatives)
        widths = {key: own.shape[2] for key, own in (self._own or {}).items()}
        self._widths = widths if len({*widths.values()}) > 1 else max(widths.values(), default=self.num_drawn)
        others = [] if known is None else [schema.links(read_pairs(schema.graph, known, "known"))]
        self._known = ListLookup(schema, reduce(Links.joined, others, targets.links)) if self.num_drawn else None
        self._pools: dict[Any, NodePool] = {}
        self._fixed: tuple[int, Tensor] | None = None  # a seed, and the negatives [2, num_pairs, k] that it gives
        super().__init__(
            targets.runs.total,
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            num_threads=num_threads,
            prefetch=prefetch,
            device=device,
            distributed=distributed,
        )
        self._read_arguments()

    if TYPE_CHECKING:

        @overload  # type: ignore[no-overload-impl]
        def __iter__(self: LinkLoader[Mapping[Any, Any]]) -> Iterator[TypedLinkBatch]: ...  # type: ignore[overload-overlap]
        @overload
        def __iter__(self) -> Iterator[PlainLinkBatch]: ...

    def _check_options(self) -> None:
        """Refuses what could not be kept safe."""
        graph, options = self.source.graph, self.source.given
        if self.negative_prob is not None and not self.num_drawn:
            raise ValueError("negative_prob applies to drawn negatives alone; pass a count as negatives")
        if self.num_drawn and None in graph.num_nodes.values():
            raise ValueError("negatives cannot be drawn from a store without num_nodes; pass your own, or negatives=0")
        if self.seed_time is None:
            return
        is_plain, has_times = None in graph.num_nodes, options.keys() & {"edge_time", "node_time"}
        if not has_times and (graph.is_local or not is_plain):  # only a plain store may use times of its own
            raise ValueError("seed_time needs edge_time or node_time; pass it to the loader, also for your own sampler")
        if not has_times and (self.num_drawn or self.ties):
            raise ValueError(
                "ties and drawn negatives cannot be checked against times that only the store knows; pass "
                "edge_time, or leave ties out and pass your own negatives or negatives=0"
            )
        if graph.collective and self.num_drawn and str in map(type, (self.seed_time, options.get("edge_time"))):
            raise ValueError("a collective store cannot tell its times in step for drawn negatives; pass the tensors")
        if is_plain and not self.ties and has_times != {"node_time"}:
            self.exclude = False  # every edge has a time, so the cutoff hides the target

    def identity(self) -> list[Tensor]:
        return [self._targets.links.src, self._targets.links.dst]

    def begin_pass(self) -> None:
        self._read_arguments()
        # Negatives that depend on nothing that can change are drawn once. A store is asked for a batch at a time.
        is_settled = self.fixed_negatives and self.seed_time is None and self.negative_prob is None
        is_kept = is_settled and self.source.graph.is_local and 0 < self.num_items * self.num_drawn <= _MAX_FIXED
        if is_kept and (self._fixed is None or self._fixed[0] != self.seed):
            pieces = torch.arange(self.num_items, device=self.home).split(max(_FIXED_AT_ONCE // self.num_drawn, 1))
            drawn = [torch.stack(self._draw(self._targets.links.take(index), index, None)[0][:2]) for index in pieces]
            self._fixed = self.seed, torch.cat(drawn, 1).view(2, self.num_items, -1)

    def _read_arguments(self) -> None:
        super().begin_pass()
        source, graph, targets = self.source, self.source.graph, self._targets
        source.try_out(self.seed_time is not None)
        self._labels = Labels(targets, self.y)
        if self._labels.column is not None:
            self.reads_from(source.tensors() + tensors_in(self._labels.column.values))
        seed_time, edge_time, node_time = (None, None, {}) if self.seed_time is None else self._read_times()
        weights = look_up_names(graph, self.negative_prob, "negative_prob", "nodes")
        for kind in targets.node_types if self.num_drawn else ():
            name = label("negative_prob", kind)
            weight = as_tensor(weights[kind], name, graph.device, exact=True) if kind in weights else None
            old = self._pools.get(kind) or NodePool(self._schema.nodes.count[kind])
            self._pools[kind] = old.refreshed(node_time.get(kind), weight, name)
        pools = dict(self._pools), targets.groups
        self._rules = Rules(targets.lookup, self._known, self.exclude, self.ties, edge_time, seed_time, *pools)

    def _read_times(self) -> tuple[Times, Times | None, dict[Any, Tensor]]:
        """Those of pairs, edges and nodes, checked to compare exactly."""
        source, graph, targets = self.source, self.source.graph, self._targets
        given = self.seed_time
        if not isinstance(given, (Mapping, list, tuple)) and getattr(given, "ndim", 0) == 0:
            given = graph.outward(dict.fromkeys(targets.runs.count, given))
        seeds, options = targets.column(given, "seed_time", source.times_of), source.options
        # A store is asked for no more than is needed.
        per_edge = options.get("edge_time") if graph.is_local or self.num_drawn or self.exclude else None
        edges = Column(graph, look_up_names(graph, per_edge, "edge_time", "edges"), {})
        nodes = look_up_names(graph, options.get("node_time") if self.num_drawn else None, "node_time", "nodes")
        outlines = [rows for key, rows in seeds.outlines.items() if targets.runs.count[key]]
        outlines += [rows for key, rows in edges.outlines.items() if graph.num_edges[key] != 0]
        precision = coarsest([rows.dtype for rows in (*outlines, *tensors_in([nodes, source.times["node_time"]]))])
        for times in nodes.values():
            widen(times, "node_time", precision)
        edge_time = Times(edges, self._schema.edges, "edge_time", precision) if edges.values else None
        return Times(seeds, targets.runs, "seed_time", precision), edge_time, nodes

    def make_batch(self, index: Tensor, generator: Generator) -> PlainLinkBatch | TypedLinkBatch:
        runs, seed_time = self._targets.runs, self._rules.seed_time
        index = runs.ordered(index)
        items, found = runs.split(index), None
        present = {key: ids for key, ids in items.items() if ids.shape[0]}
        links = targets = self._targets.links.take(index)._replace(
            time=None if seed_time is None else seed_time.of(index)
        )
        if self._own is not None:
            links = targets.joined(self._targets.with_own(targets, present, self._own))
        elif self._fixed is not None:
            src, dst = self._fixed[1].index_select(1, index).flatten(1)
            relation = None if targets.relation is None else targets.relation.repeat_interleave(self.num_drawn)
            links = targets.joined(Links(src, dst, relation))
        elif self.num_drawn:
            negatives, found = self._draw(targets, index, generator)
            links = targets.joined(negatives)

        numbers, times, pairs = number_ends(links)
        by_type, outward = self._schema.nodes.split(numbers), self.source.graph.outward
        seeds, timing = {kind: by_type[kind] for kind in self._targets.node_types}, {}
        if times is not None:
            timing["seed_time"] = outward(dict(zip(seeds, times.split([*map(len, seeds.values())]), strict=True)))
        blocks, x, edge_x, _ = self._load(targets, found, seeds, generator, timing)
        y = self._labels.of(present, len(links.src)) if self._labels.agree else None
        if links.relation is None:
            return LinkBatch(blocks, x, pairs, y, index, seeds[None], edge_x, times)
        flat = FlatPairs(pairs, links.relation, y, runs.within(index))
        own_pairs, own_y = by_relation(flat, self._schema.places, items, seeds)
        own_y = own_y or {key: self._labels.of({key: ids}, own_pairs[key].shape[1]) for key, ids in items.items()}
        return LinkBatch(blocks, x, own_pairs, own_y, items, seeds, edge_x, timing.get("seed_time"), flat, self._widths)

    def _draw(self, targets: Links, index: Tensor, generator: Generator | None) -> tuple[Links, Found | None]:
        if self.fixed_negatives:
            salt = int(np.random.SeedSequence(self.seed).generate_state(1, np.uint64)[0]) >> 1
        else:
            salt = int(index.new_empty(()).random_(generator=generator))
        streams = streams_of(targets, self._targets.runs.within(index), self.num_drawn, salt)
        return self._rules.negatives(targets, streams, self.corrupt)

    def _load(
        self,
        targets: Links,
        found: Found | None,
        seeds: dict[Any, Tensor],
        generator: Generator,
        timing: dict[str, Any],
    ) -> Inputs:
        """The seeds' blocks, in which no target shows."""
        source, edges = self.source, self._schema.edges
        if timing and source.sampler is not None:
            timing = timing | {"ties": self.ties}  # whatever the sampler would do by itself
        if not self.exclude:
            return source.load(seeds, generator, **timing)
        hidden = edges.split(edges.ordered(self._rules.hidden(targets, found)))
        hidden = {key: ids for key, ids in hidden.items() if ids.shape[0] or source.graph.collective}
        inputs = load_without(hidden, source, seeds, generator, **timing)
        if source.sampler is not None and source.graph.is_local:
            check_edge_ids(inputs.blocks[-1], self._rules.edges, self._targets.with_mirrors, source)
        return inputs
