"""Adds reverse edges and self loops, and merges parallel edges."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, cast, get_args

import torch
from torch import Tensor

from gnnpipe.columns import ColumnLike, is_dense, take_rows
from gnnpipe.hetero import Bipartite, HeteroBatch, HeteroGraph
from gnnpipe.kernels.rows.pairs import locate_pairs
from gnnpipe.topology import Topology
from gnnpipe.transforms.rebuilding import (
    AnyGraph,
    EdgeList,
    Edges,
    by_key,
    comparable,
    each_graph,
    extended,
    map_edges,
    padded,
    parts_of,
    taken,
)

Merge = Literal["first", "sum", "mean", "min", "max", "apart"]


def add_reverse_edges(graph: AnyGraph, only_missing: bool = True, *, compare_data: bool = True) -> AnyGraph:
    """Appends `v -> u` for each edge `u -> v` that has no reverse, with that edge's weight and data.

    An edge's reverse has its weight and data, so that a reply does not stand in for the mirror of a message;
    without `compare_data`, any `v -> u` will do. Edges pair off in order, so three `u -> v` and one `v -> u` get
    two more, and a second call adds none. Without `only_missing` every edge is mirrored. A self loop is its own
    reverse either way.

    A HeteroGraph gets a relation `(dst_type, "rev_" + name, src_type)` for each of its own, with the same edge ids,
    weights and data. The graph remembers them in `reverse_of`, from which the link tools know what to hide.

    >>> from gnnpipe import Graph
    >>> add_reverse_edges(Graph.from_edges([0, 1, 1, 2], [1, 0, 2, 2])).edge_index.tolist()
    [[0, 1, 1, 2, 2], [1, 0, 2, 2, 1]]
    """
    parts_of(graph)
    if isinstance(graph, HeteroBatch):
        return cast(AnyGraph, each_graph(graph, _with_reverse_relations))
    if isinstance(graph, HeteroGraph):
        return cast(AnyGraph, _with_reverse_relations(graph))

    def change(edges: Edges, _: object) -> EdgeList:
        src, dst = edges.topology.edge_index()
        columns = (edges.edge_weight, *edges.edata.values()) if only_missing and compare_data else ()
        data = [comparable(column) for column in columns if column is not None]
        copies = (_lack_reverse(edges.topology, src, dst, data) if only_missing else src != dst).nonzero().view(-1)
        origin = torch.cat([torch.arange(len(src), device=src.device), copies])
        return taken(edges, torch.cat([src, dst[copies]]), torch.cat([dst, src[copies]]), origin)

    return map_edges(graph, change)


def _with_reverse_relations(graph: HeteroGraph) -> HeteroGraph:
    relations = {key: Bipartite(old.topology, old.edge_weight, old.edata) for key, old in graph.relations.items()}
    reverse_of, done = dict(graph.reverse_of), {*graph.reverse_of, *graph.reverse_of.values()}
    for key, old in graph.relations.items():
        turned = key[2], f"rev_{key[1]}", key[0]
        if key in done or (key[1].startswith("rev_") and (key[2], key[1][4:], key[0]) in graph.relations):
            continue  # the latter is checked in its original's turn
        if turned not in relations:
            relations[turned] = Bipartite(old.topology.reversed, old.edge_weight, old.edata)
        elif not relations[turned].edge_index.equal(old.edge_index.flip(0)):
            raise ValueError(f"the graph has a relation {turned} that is not {key} turned around; rename or drop it")
        reverse_of[turned] = key
    return HeteroGraph.from_relations(relations, graph.num_nodes, graph.ndata, None, graph.gdata, reverse_of=reverse_of)


def _lack_reverse(topology: Topology, src: Tensor, dst: Tensor, data: list[Tensor]) -> Tensor:
    """[num_edges] bool. Pairing edges off by their ends alone is right for all links whose pairs agree in `data`."""
    lacks, found, partners = _pair_off(topology, dst, src)
    if not data:
        return lacks
    fits = (~lacks.index_select(0, found)).nonzero().view(-1)
    paired, partners = found.index_select(0, fits), topology.ids_at(partners.index_select(0, fits))
    agree = torch.ones_like(paired, dtype=torch.bool)
    for rows in data:
        agree &= _same(rows.index_select(0, paired), rows.index_select(0, partners)).all(1)
    if agree.all():
        return lacks
    group = topology.by_id(_parallel_groups(topology)[1])
    again = torch.zeros_like(lacks).index_fill_(0, group[paired[~agree]], True)[group].nonzero().view(-1)
    src, dst = src[again], dst[again]
    link = src.minimum(dst).add_(src.maximum(dst), alpha=topology.num_src).unique(return_inverse=True)[1]
    kind, way = _refined(link, (rows.index_select(0, again) for rows in data)), (src < dst).long()
    return lacks.scatter_(0, again, _pair_off(Topology.from_edges(way, kind, 2, len(kind)), 1 - way, kind)[0])


def _pair_off(topology: Topology, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Pairs edge `i`, if it is the n-th of its parallel copies, with the n-th edge `src[i] -> dst[i]`.

    Returns a mask of the edges that are left over; and for those whose pair has edges, their ids and where the n-th is.
    """
    first, group = _parallel_groups(topology)
    rank = topology.by_id(torch.arange(len(group), device=group.device) - first[group])
    found, start, count = locate_pairs(topology.indptr, topology.indices, src, dst)
    rank = rank.index_select(0, found)
    return torch.ones_like(src, dtype=torch.bool).scatter_(0, found, rank >= count), found, rank.add_(start)


def _same(a: Tensor, b: Tensor) -> Tensor:
    """[rows, columns] bool, where NaN equals NaN."""
    same = (a == b) | (a.isnan() & b.isnan()) if a.is_floating_point() or a.is_complex() else a == b
    return same[..., None].flatten(1)


def _refined(kind: Tensor, data: Iterable[Tensor]) -> Tensor:
    """Splits the kinds, which are below `len(kind)`, until the rows of each are equal in all of `data`."""
    count = len(kind)
    for rows in data:
        rows = (torch.view_as_real(rows) if rows.is_complex() else rows)[..., None].flatten(1)
        while True:
            examples = torch.empty_like(kind).scatter_(0, kind, torch.arange(count, device=kind.device))
            varies = (~_same(rows, rows.index_select(0, examples[kind])).all(0)).nonzero()
            if len(varies) == 0:
                break
            column = rows[:, int(varies[0])]
            values = column.double().where(column == column, 0) if column.is_floating_point() else column.long()
            rank = values.unique(return_inverse=True)[1].masked_fill_(column != column, count)
            kind = rank.add_(kind, alpha=count + 1).unique(return_inverse=True)[1]
    return kind


def add_self_loops(
    graph: AnyGraph,
    weight: float = 1,
    edata: Mapping[str, ColumnLike | None] | None = None,
    *,
    only_missing: bool | None = None,
) -> AnyGraph:
    """Appends a loop to each node that has none.

    The new edges get `weight`, and `edata` maps keys to their row, which is otherwise zeros.
    If a loop of the graph's own has other data than that, `only_missing` must say whether it counts. With False every
    node gets one, as it should where loops are events in time: a later one would otherwise change the node's past.
    A HeteroGraph gets them in each relation that stays within one node type.

    >>> from gnnpipe import Graph
    >>> add_self_loops(Graph.from_edges([0, 1], [1, 1])).edge_index.tolist()
    [[0, 1, 0], [1, 1, 0]]
    """
    fills = by_key(edata, "edata", [edges.edata for edges in parts_of(graph)], None)

    def change(edges: Edges, relation: Any) -> EdgeList | None:
        if relation is not None and relation[0] != relation[2]:
            return None
        src, dst = edges.topology.edge_index()
        loops = (src == dst).nonzero().view(-1)
        if only_missing is None and len(loops):
            _check_loops_alike(edges, loops, fills)
        lacks_loop = torch.ones(edges.num_dst, dtype=torch.bool, device=src.device)
        nodes = lacks_loop.index_fill_(0, src[loops], only_missing is not None and not only_missing).nonzero().view(-1)
        return EdgeList(torch.cat([src, nodes]), torch.cat([dst, nodes]), *padded(edges, len(nodes), weight, fills))

    return map_edges(graph, change)


def _check_loops_alike(edges: Edges, loops: Tensor, fills: Mapping[str, object]) -> None:
    for key, data in edges.edata.items():
        rows = comparable(extended(take_rows(data, loops), fills[key], 1, f"edata[{key!r}]"))
        if not _same(rows, rows[-1:]).all():
            raise ValueError(
                f"the graph has loops whose edata[{key!r}] is not that of the new ones; pass only_missing=True "
                "to let them count, or only_missing=False to give every node one, as events in time need"
            )


def merge_parallel_edges(graph: AnyGraph, weight: Merge = "sum", edata: Mapping[str, Merge] | None = None) -> AnyGraph:
    """Keeps the first of the edges that share a source and a destination, in each relation.

    `weight`, and `edata` by key, say how their values combine: "first", "sum", "mean", "min" or "max". Edges that
    differ in a value that is "apart", as a time should be, are not merged. A key in which copies differ must be named.
    An unweighted graph stays unweighted.

    >>> from gnnpipe import Graph
    >>> g = merge_parallel_edges(Graph.from_edges([1, 0, 1], [0, 1, 0], weight=[1.0, 2.0, 4.0]))
    >>> g.edge_index.tolist(), g.weight.tolist()
    ([[1, 0], [0, 1]], [5.0, 2.0])
    """
    ways = by_key(edata, "edata", [edges.edata for edges in parts_of(graph)], "first")
    for name, way in {"weight": weight, **{f"edata[{key!r}]": way for key, way in ways.items()}}.items():
        if way not in get_args(Merge):
            raise ValueError(f"{name} must be one of {get_args(Merge)}, not {way!r}")

    def change(edges: Edges, _: object) -> EdgeList:
        topology, weights = edges.topology, edges.edge_weight
        src, dst = topology.edge_index()
        columns = [(weights, weight), *((data, ways[key]) for key, data in edges.edata.items())]
        if apart := [comparable(data) for data, way in columns if way == "apart" and data is not None]:
            kind = _refined(topology.by_id(_parallel_groups(topology)[1]), apart)
            topology = Topology.from_edges(torch.zeros_like(kind), kind, 1, len(kind))
        first, group = _parallel_groups(topology)
        kept, order = topology.ids_at(first).sort()
        new_id = topology.by_id(order.argsort()[group])  # [num_edges] the edge that each one merges into
        unnamed = [key for key in edges.edata if key not in (edata or ())] if len(kept) < len(new_id) else []
        for key in unnamed:
            rows = comparable(edges.edata[key])
            if not _same(rows, take_rows(rows, kept[new_id])).all():
                raise ValueError(
                    f"parallel edges differ in edata[{key!r}]; say how they combine, as in edata={{{key!r}: 'first'}}, "
                    "or with 'apart' if it is a time, so that no event is merged into an earlier one"
                )
        merged = {key: _merged(data, kept, new_id, ways[key]) for key, data in edges.edata.items()}
        return EdgeList(
            src[kept], dst[kept], None if weights is None else _merged(weights, kept, new_id, weight), merged
        )

    return map_edges(graph, change)


def _merged(data: Any, kept: Tensor, new_id: Tensor, reduce: str) -> Any:
    if reduce in ("first", "apart"):
        return take_rows(data, kept)
    if not is_dense(data):
        raise ValueError(f"strings, sparse and ragged edge data have no {reduce!r}; choose 'first' or 'apart'")
    is_whole = not (data.is_floating_point() or data.is_complex())
    if is_whole and reduce in ("sum", "mean"):  # as torch.sum does, widen what would wrap or round
        data = data.long() if reduce == "sum" else data.double()
    index = new_id.view(-1, *[1] * (data.dim() - 1)).expand_as(data)
    if reduce in ("sum", "mean"):
        return data.new_zeros(len(kept), *data.shape[1:]).scatter_reduce(0, index, data, reduce, include_self=False)
    # Starting from the first copy, and reducing the others alone, counts each once in the gradient.
    is_later = torch.ones_like(new_id, dtype=torch.bool).index_fill_(0, kept, False)
    return data[kept].scatter_reduce(0, index[is_later], data[is_later], f"a{reduce}")


def _parallel_groups(topology: Topology) -> tuple[Tensor, Tensor]:
    """The first position of each run of parallel edges, and each position's run. Within a run, ids ascend."""
    rows, indices = topology.rows(), topology.indices
    starts = torch.ones_like(rows, dtype=torch.bool)
    starts[1:] = (rows[1:] != rows[:-1]) | (indices[1:] != indices[:-1])
    return starts.nonzero().view(-1), starts.cumsum(0) - 1
