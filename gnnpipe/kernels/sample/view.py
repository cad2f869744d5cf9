"""A graph as one call sees it. These records are the data that drive a layer, whatever the kind of graph.

A *row* is a compressed row: a node, or on a typed graph a pair (relation, node). Nodes are numbered across types.
Where several samples must not meet, each is a *group*: a seed with a time of its own, or one of several batches.
A sampled node's *id* is `group << node_bits | node`.
"""

from typing import NamedTuple

from torch import Tensor

from gnnpipe.kernels.pick.exclusion import Exclusion, make_exclusion
from gnnpipe.kernels.rows.ragged import check_ids, gather_on_threads


class Types(NamedTuple):
    """The rows of each node, laid out in one of two ways. Relations are in order of source type."""

    node_ptr: Tensor  # [num_types + 1] each type's first node
    num_relations: int
    # For each relation, its destination type and how far its rows are from their nodes.
    by_relation: list[tuple[int, int]]
    # Or, with only the rows that have edges: pointers [num_nodes + 1], each node's rows, and those rows' relations.
    by_node: tuple[Tensor, Tensor, Tensor] | None


class Times(NamedTuple):
    """Rows are in time order. A time's *rank* is its place among all times, from 1; what has no time has rank 0."""

    keys: list[Tensor]  # `row << rank_bits | rank` at each position, which rises, as `search_levels`
    rank_bits: int
    cutoffs: Tensor  # [num_groups] the first rank that each seed must not see
    floors: Tensor | None  # [num_groups] the first rank within its window


class View(NamedTuple):
    indptr: Tensor  # [num_rows + 1]
    indices: Tensor  # [num_edges] nodes
    edge_ids: Tensor | None  # [num_edges] the id at each position; None where they are equal
    num_nodes: int
    is_checked: bool  # if not, what a call reads of the two arrays is checked as it is read
    exclusion: Exclusion | None
    types: Types | None
    times: Times | None
    num_groups: int  # 0 if ids are plain nodes
    node_bits: int
    num_threads: int = 1  # the result does not depend on it


# Ids, and the same as nodes and as groups, all [n] int64; and the sizes of the *parts* that they come in, one after
# another: the node types, or the batches, or one.
Frontier = tuple[Tensor, Tensor, Tensor | None, list[int]]


def frontier_of(view: View, ids: Tensor, sizes: list[int]) -> Frontier:
    if view.num_groups == 0:
        return ids, ids, None, sizes
    return ids, ids & ((1 << view.node_bits) - 1), ids >> view.node_bits, sizes


def count_ids(view: View) -> int:
    return (max(view.num_groups - 1, 0) << view.node_bits) + view.num_nodes


def plain_view(
    indptr: Tensor, indices: Tensor, edge_ids: Tensor | None, num_nodes: int, is_checked: bool, excluded: Tensor | None
) -> View:
    """Of one type, with no times and no groups. `excluded` holds positions."""
    exclusion = None if excluded is None else make_exclusion(indptr, excluded)
    return View(indptr, indices, edge_ids, num_nodes, is_checked, exclusion, None, None, 0, 0, 1)


def gather_neighbors(view: View, positions: Tensor) -> Tensor:
    found = gather_on_threads(view.indices, positions, view.num_threads)
    if not view.is_checked:
        check_ids(found, view.num_nodes, "the graph's indices")
    return found
