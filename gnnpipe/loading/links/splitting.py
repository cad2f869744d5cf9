"""Holds links out of a graph, for validation and test."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Real
from typing import Any, Generic, Literal, TypeVar, cast, overload

import torch
from torch import Generator, Tensor

from gnnpipe.batching.graphs import Batch
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroBatch, HeteroGraph, Relation
from gnnpipe.hetero.names import ByRelation, find_relation
from gnnpipe.kernels.rows.ragged import pointers
from gnnpipe.loading.adapter import adapt, label
from gnnpipe.loading.links.columns import look_up_names
from gnnpipe.loading.links.lookup import graph_lookup
from gnnpipe.loading.links.schema import Name, Names, Reverse, Schema, ends_of
from gnnpipe.sampling.arguments import check_generator
from gnnpipe.tensors.inputs import ArrayLike
from gnnpipe.tensors.times import Clock, coarsest, widen
from gnnpipe.topology import Topology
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
    pairs = {key: _topology(schema, key).edge_index() for key in chosen}
    if edge_time is None:
        ids, masks = _at_random(schema, pairs, valid, test, by, generator)
        masks |= _of_mirrors(schema, pairs, ids, masks)
    else:
        ids, masks = _by_time(_times(schema, chosen, edge_time), chosen, valid, test)

    parts = [{key: pairs[key].gather(1, ids[key][i].expand(2, -1)) for key in chosen} for i in range(3)]
    parts += [{key: ids[key][i] for key in chosen} for i in range(3)]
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


def _topology(schema: Schema, key: Relation | None) -> Topology:
    graph = schema.graph.given
    return cast(Topology, (graph if key is None else graph[key]).topology)


def _at_random(
    schema: Schema, pairs: dict[Relation, Tensor], valid: float, test: float, by: Unit, generator: Generator | None
) -> tuple[dict[Relation, list[Tensor]], dict[Relation, Tensor]]:
    """The edge ids of each part, and masks of the edges that stay.

    A place is drawn for each link, so its copies do not raise its odds.
    """
    links, size = _number_links(schema, pairs)
    shuffle = partial(torch.randperm, generator=generator, device=schema.device)
    part, highest = torch.full_like(size, -1, dtype=torch.int8), torch.empty_like(size)  # by link
    ids: dict[Relation, list[Tensor]] = {}
    masks = {}
    for (key, ends), link in zip(pairs.items(), links, strict=True):
        topology = _topology(schema, key)
        # The edge of the highest rank stands for its link. If only that one is listed, it must be any of them.
        rank = shuffle(len(link)) if by == "link" else torch.arange(len(link), device=schema.device)
        stands = highest.scatter_reduce_(0, link, rank, "amax", include_self=False).index_select(0, link) == rank
        if by == "link" and len(set(ends_of(key))) == 1:
            stands &= topology.by_position(ends[0] != ends[1])
        places = stands.nonzero().view(-1)
        places = places.index_select(0, shuffle(len(places)))
        new = drawn = link.index_select(0, places)
        if ids:  # a link counts towards the shares of the first relation that has it
            new = drawn[part.index_select(0, drawn) < 0]
        cuts = [round(share * len(new)) for share in (valid, valid + test)]
        if by == "edge":
            bounds = pointers(size.index_select(0, new))
            cuts = [_nearest(bounds, share * int(bounds[-1])) for share in (valid, valid + test)]
        for number, own in zip((1, 2, 0), new.tensor_split(cuts), strict=True):
            part.index_fill_(0, own, number)
        of_edge = topology.by_id(part.index_select(0, link))
        masks[key] = of_edge <= 0
        of_listed = of_edge if by == "edge" else part.index_select(0, drawn)
        ids[key] = [(of_listed == number).nonzero().view(-1) for number in range(3)]
        if by == "link":
            ids[key] = [topology.ids_at(places.index_select(0, own)) for own in ids[key]]
    return ids, masks


def _number_links(schema: Schema, pairs: dict[Relation, Tensor]) -> tuple[Sequence[Tensor], Tensor]:
    """For each relation, the link at each position; and each link's count of edges."""
    keys = []
    for key, ends in pairs.items():
        src, dst = (ids + schema.nodes.first[kind] for ids, kind in zip(ends, ends_of(key), strict=True))
        by_id = src.minimum(dst).add_(src.maximum(dst), alpha=schema.nodes.total)
        # By position many are in order already, which makes the sort and the look-ups by link cheaper.
        keys.append(_topology(schema, key).by_position(by_id))
    ordered, order = torch.cat(keys).sort(stable=True)
    _, link, size = ordered.unique_consecutive(return_inverse=True, return_counts=True)
    return ordered.scatter_(0, order, link).split([len(own) for own in keys]), size


def _of_mirrors(
    schema: Schema, pairs: dict[Relation, Tensor], ids: dict[Relation, list[Tensor]], masks: dict[Relation, Tensor]
) -> dict[Relation, Tensor]:
    """Masks for the relations that mirror those of `pairs`. One that is a reverse edge for edge needs no search."""
    others = [key for key in schema.with_mirrors(pairs) if key not in pairs]
    origins = {key: schema.graph.given.reverse_of.get(key) for key in others}
    if all(
        origin in pairs and _topology(schema, key).edge_index().equal(pairs[origin].flip(0))
        for key, origin in origins.items()
    ):
        return {key: masks[origin] for key, origin in origins.items()}
    held = schema.links({key: ends[:, torch.cat(ids[key][1:])] for key, ends in pairs.items()})
    gone = graph_lookup(schema, pairs).between(held).numbers
    stays = torch.ones(schema.edges.total, dtype=torch.bool, device=schema.device).index_fill_(0, gone, False)
    return dict(zip(schema.places, stays.split(list(schema.edges.count.values())), strict=True))


def _nearest(bounds: Tensor, wanted: float) -> int:
    """The place of the nearest of ascending whole numbers; the earlier of two."""
    first = max(int(torch.searchsorted(bounds, math.ceil(wanted))) - 1, 0)
    gaps = [abs(bound - wanted) for bound in bounds[first : first + 2].tolist()]
    return first + gaps.index(min(gaps))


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
    moments, size = torch.cat([times[key] for key in chosen]).sort().values.unique_consecutive(return_counts=True)
    bounds = pointers(size)
    count = int(bounds[-1])
    cuts = [_nearest(bounds, count - share * count) for share in (valid + test, test)]
    starts = moments[[cut for cut in cuts if cut < len(moments)]]
    part = {key: torch.bucketize(time.contiguous(), starts, right=True) for key, time in times.items()}
    ids = {key: [(part[key] == i).nonzero().view(-1) for i in range(3)] for key in chosen}
    return ids, {key: own == 0 for key, own in part.items()}
