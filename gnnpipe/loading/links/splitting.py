"""Holds links out of a graph, for validation and test."""

from itertools import pairwise
from numbers import Real
from typing import Any, Generic, Literal, TypeVar, overload

import torch
from torch import Generator, Tensor

from gnnpipe.batching.graphs import Batch
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBatch, HeteroGraph, Relation
from gnnpipe.hetero.names import ByRelation, find_relation
from gnnpipe.kernels.rows.ragged import concatenate_ranges
from gnnpipe.loading.adapter import adapt, label
from gnnpipe.loading.links.columns import look_up_names
from gnnpipe.loading.links.lookup import graph_lookup
from gnnpipe.loading.links.schema import Name, Names, Reverse, Schema, ends_of
from gnnpipe.sampling.arguments import check_generator
from gnnpipe.tensors.inputs import ArrayLike
from gnnpipe.tensors.times import Clock, coarsest, widen
from gnnpipe.transforms.rebuilding import keep_edges

Kind = TypeVar("Kind")
Part = TypeVar("Part")
Unit = Literal["link", "edge"]


class EdgeSplit(tuple[Kind, Part, Part, Part], Generic[Kind, Part]):
    """What `split_edges` returns. It unpacks as `graph, train, valid, test`.

    Attributes:
        graph: the graph without the valid and test links.
        train, valid, test: [2, num_pairs], sources above destinations; for a list of relations, a dict of those.
        train_ids, valid_ids, test_ids: [num_pairs], each pair's edge id in the graph that was split.
    """

    graph: Kind
    train: Part
    valid: Part
    test: Part
    train_ids: Part
    valid_ids: Part
    test_ids: Part

    def __new__(cls, graph: Kind, train: Part, valid: Part, test: Part, *ids: Part) -> "EdgeSplit[Kind, Part]":
        split = super().__new__(cls, (graph, train, valid, test))
        vars(split).update(zip(cls.__annotations__, (*split, *ids), strict=False))
        return split

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)


@overload
def split_edges(
    graph: Graph | Tensor,
    valid: float = ...,
    test: float = ...,
    *,
    by: Unit = ...,
    edge_time: ArrayLike | None = ...,
    generator: Generator | None = ...,
) -> EdgeSplit[Graph, Tensor]: ...
@overload
def split_edges(
    graph: HeteroGraph,
    valid: float = ...,
    test: float = ...,
    *,
    relation: Name,
    reverse: Reverse | None = ...,
    by: Unit = ...,
    edge_time: ArrayLike | ByRelation[ArrayLike] | None = ...,
    generator: Generator | None = ...,
) -> EdgeSplit[HeteroGraph, Tensor]: ...
@overload
def split_edges(
    graph: HeteroGraph,
    valid: float = ...,
    test: float = ...,
    *,
    relation: Names,
    reverse: Reverse | None = ...,
    by: Unit = ...,
    edge_time: ArrayLike | ByRelation[ArrayLike] | None = ...,
    generator: Generator | None = ...,
) -> EdgeSplit[HeteroGraph, dict[Relation, Tensor]]: ...
def split_edges(
    graph: Any,
    valid: float = 0.05,
    test: float = 0.1,
    *,
    relation: Name | Names | None = None,
    reverse: Reverse | None = None,
    by: Unit = "link",
    edge_time: object = None,
    generator: Generator | None = None,
) -> EdgeSplit[Any, Any]:
    """Splits a graph's links, and returns the graph to train on with three lists of pairs.

    A link is two nodes with all edges between them, either way. A random split keeps each link in one part.

    Args:
        valid, test: the shares to hold out.
        relation: on a HeteroGraph, the one to split, or a list of them.
        reverse: as in `LinkLoader`.
        by: "link" lists each link once, as one of its edges. "edge" lists every edge, for edges that have labels.
        edge_time: as in `sample_blocks`. It holds out the latest edges instead, and lists every edge.
        generator: the source of randomness; torch's own by default.

    >>> ring = Graph.from_edges([0, 1, 2, 3, 1, 2, 3, 0], [1, 2, 3, 0, 0, 1, 2, 3])
    >>> graph, train, valid, test = split_edges(ring, 0.25, 0.25)
    >>> graph.num_edges, train.shape[1], valid.shape[1], test.shape[1]
    (4, 2, 1, 1)
    >>> split_edges(ring, 0, 0.25, edge_time=[5, 8, 1, 2, 7, 3, 4, 6]).test_ids.tolist()
    [1, 4]
    """
    for name, share in (("valid", valid), ("test", test)):
        if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) <= 1:
            raise ValueError(f"{name} must be a share of the links, from 0 to 1, not {share!r}")
    if valid + test > 1:
        raise ValueError(f"valid and test must add up to at most 1, not {valid + test}")
    if by not in ("link", "edge"):
        raise ValueError(f"by must be 'link' or 'edge', not {by!r}; to split by time, pass edge_time")
    graph, chosen = _read(graph, relation)
    check_generator(generator, graph.device)
    schema = Schema(adapt(graph), reverse)
    pairs = {key: (graph if key is None else graph[key]).topology.edge_index() for key in chosen}
    if edge_time is None:
        ids = _at_random(schema, pairs, valid, test, by, generator)
        held = {key: torch.cat(ids[key][1:]) for key in chosen}
        if by == "edge" and schema.with_mirrors(chosen) == chosen:  # all that goes is listed
            gone = torch.cat([own + schema.edges.first[key] for key, own in held.items()])
        else:
            links = schema.links({key: pairs[key].gather(1, own.expand(2, -1)) for key, own in held.items()})
            gone = graph_lookup(schema, chosen).between(links).numbers
        stays = torch.ones(schema.edges.total, dtype=torch.bool, device=graph.device).index_fill_(0, gone, False)
        masks = dict(zip(schema.places, stays.split(list(schema.edges.count.values())), strict=True))
    else:
        ids, masks = _by_time(_times(schema, chosen, edge_time), chosen, valid, test)

    parts = [{key: pairs[key].gather(1, ids[key][i].expand(2, -1)) for key in chosen} for i in range(3)]
    parts += [{key: ids[key][i].clone() for key in chosen} for i in range(3)]
    is_one = not isinstance(relation, list)
    return EdgeSplit(keep_edges(graph, masks), *(part[chosen[0]] if is_one else part for part in parts))


def _read(graph: Any, relation: Name | Names | None) -> tuple[Any, list[Any]]:
    """The graph, and the relations to split."""
    if isinstance(graph, (Batch, HeteroBatch)):
        raise TypeError("graph is a batch; split its graphs one by one, or join them with Graph(graph)")
    if isinstance(graph, HeteroGraph):
        named = relation if isinstance(relation, list) and relation else [relation]
        chosen = {find_relation(name, graph.relations, "relation") for name in named}
        return graph, [key for key in graph.relations if key in chosen]
    if relation is not None:
        raise ValueError("relation needs a HeteroGraph; leave it out")
    return graph if isinstance(graph, Graph) else Graph(graph), [None]


def _at_random(
    schema: Schema, pairs: dict[Relation, Tensor], valid: float, test: float, by: Unit, generator: Generator | None
) -> dict[Relation, list[Tensor]]:
    """The edge ids of each part. A place is drawn for each link, so its copies do not raise its odds."""
    device, ids, parts = schema.device, [], {}
    for key, (src, dst) in pairs.items():
        if by == "edge":
            own = torch.arange(len(src), device=device)
        else:  # shuffled, so that any edge may be the one that is listed
            own = ((src != dst) | (len(set(ends_of(key))) > 1)).nonzero().view(-1)
            own = own.index_select(0, torch.randperm(len(own), generator=generator, device=device))
        ids.append(own)
        parts[key] = pairs[key].gather(1, own.expand(2, -1))
    links = schema.links(parts)
    low, high = links.src.minimum(links.dst), links.src.maximum(links.dst)
    keys, listed = low.add_(high, alpha=schema.nodes.total).sort(stable=True)
    is_new = _changes(keys)
    run = torch.repeat_interleave(torch.tensor([len(own) for own in ids], device=device)) if len(ids) > 1 else None
    if by == "link":
        once = (is_new if run is None else is_new | _changes(run[listed])).nonzero().view(-1)
        listed, is_new = listed.index_select(0, once), is_new.index_select(0, once)
    first = is_new.nonzero().view(-1)  # [num_links] where each one's edges start in `listed`
    size = first.diff(append=first.new_full([1], len(listed)))
    order = torch.randperm(len(first), generator=generator, device=device)
    if by == "link" and run is None:
        held = [round(share * len(order)) for share in (valid, valid + test)]
        valid_ids, test_ids, train_ids = ids[0].index_select(0, listed.index_select(0, order)).tensor_split(held)
        return {key: [train_ids, valid_ids, test_ids] for key in pairs}

    # A link counts towards the shares of the first relation that has it.
    run = torch.zeros_like(links.src) if run is None else run
    owner = run.take(listed.take(first.take(order)))
    if len(ids) > 1:
        owner, by_owner = owner.sort(stable=True)
        order = order.take(by_owner)
    ptr, places = concatenate_ranges(first.take(order), size.take(order))
    listed = listed.take(places)
    part = torch.zeros_like(listed)
    bounds = torch.searchsorted(owner, torch.arange(len(ids) + 1, device=device)).tolist()
    for low_link, high_link in pairwise(bounds):
        ends = ptr[low_link : high_link + 1]
        if by == "link":
            cuts = [int(ends[round(share * (len(ends) - 1))]) for share in (valid, valid + test)]
        else:
            cuts = [_nearest(ends, int(ends[0]) + share * int(ends[-1] - ends[0])) for share in (valid, valid + test)]
        part[int(ends[0]) : cuts[0]], part[cuts[0] : cuts[1]] = 1, 2
    group = part.add_(run.take(listed), alpha=3)
    if by == "edge":
        group, listed = torch.empty_like(group).scatter_(0, listed, group), torch.arange(len(group), device=device)
    by_group = group.to(torch.int16 if 3 * len(ids) < 2**15 else torch.int64).argsort(stable=True)
    pieces = torch.cat(ids).take(listed.take(by_group)).split(group.bincount(minlength=3 * len(ids)).tolist())
    return {key: list(pieces[3 * i : 3 * i + 3]) for i, key in enumerate(pairs)}


def _changes(values: Tensor) -> Tensor:
    """Whether each differs from the one before; the first does."""
    return torch.cat([values.new_ones(min(len(values), 1), dtype=torch.bool), values[1:] != values[:-1]])


def _nearest(bounds: Tensor, wanted: float) -> int:
    return int(bounds[(bounds.double() - wanted).abs().argmin()])


def _times(schema: Schema, chosen: list[Any], edge_time: object) -> dict[Any, Tensor]:
    """Those of the relations that have any, in one dtype."""
    clock, times = Clock(schema.device), {}
    for key, given in look_up_names(schema.graph, edge_time, "edge_time", "edges").items():
        name, count = label("edge_time", key), schema.edges.count[key]
        times[key] = time = clock.read(given, name)
        if time.shape != (count,):
            raise ValueError(f"{name} has shape {list(time.shape)}, but needs one time per edge: [{count}]")
    for key in schema.with_mirrors(chosen):
        if key not in times:
            raise ValueError(
                f"edge_time has no times for {key}, which would show the held-out edges; give it times, "
                "or name in reverse the relations that mirror those that are split"
            )
    precision = coarsest([time.dtype for time in times.values() if len(time)])
    return {key: widen(time, "edge_time", precision) for key, time in times.items()}


def _by_time(
    times: dict[Relation, Tensor], chosen: list[Relation], valid: float, test: float
) -> tuple[dict[Relation, list[Tensor]], dict[Relation, Tensor]]:
    """The edge ids of each part, and masks of the edges that stay. Edges of one time are never parted."""
    ordered = torch.cat([times[key] for key in chosen]).sort().values
    count = len(ordered)
    bounds = torch.cat([_changes(ordered).nonzero().view(-1), torch.tensor([count], device=ordered.device)])
    cuts = [_nearest(bounds, count - share * count) for share in (valid + test, test)]
    starts = ordered[[cut for cut in cuts if cut < count]]
    part = {key: torch.bucketize(time.contiguous(), starts, right=True) for key, time in times.items()}
    ids = {key: [(part[key] == i).nonzero().view(-1) for i in range(3)] for key in chosen}
    return ids, {key: own == 0 for key, own in part.items()}
