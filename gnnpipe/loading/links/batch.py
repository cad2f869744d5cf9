"""What a `LinkLoader` yields."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from gnnpipe.block import Block
from gnnpipe.hetero import HeteroBlock, Relation
from gnnpipe.hetero.names import find_relation
from gnnpipe.loading.adapter import Key
from gnnpipe.loading.links.schema import Links
from gnnpipe.loading.sampled import Sampled

Layer = TypeVar("Layer")
PerNode = TypeVar("PerNode")
PerEdge = TypeVar("PerEdge")


class FlatPairs(NamedTuple):
    """A batch's pairs over all relations: the n targets, then the negatives of each in turn."""

    pairs: Tensor  # [2, num_pairs] into the seeds of all types, laid end to end in the order of the batch's `seeds`
    relation: Tensor  # [num_pairs] int64: a place in the graph's relations
    y: Tensor | None  # [num_pairs, ...]; None if the relations' labels differ in dtype or shape
    positions: Tensor  # [n] int64: the targets' places in their relation's pairs


@dataclass(eq=False)
class LinkBatch(Sampled, Generic[Layer, PerNode, PerEdge]):
    """What a `LinkLoader` yields. On a graph with types, each tensor is a dict by relation or by node type."""

    blocks: list[Layer]  # one per model layer, the input layer first
    x: PerNode  # the rows of blocks[0].src_nodes; None without `x`
    pairs: PerEdge  # [2, n * (1 + k)] into blocks[-1].dst_nodes: n targets, then the k negatives of each in turn
    y: PerEdge  # [n * (1 + k)]: 1 or the given label for a target, 0 for a negative
    index: PerEdge  # [n] int64: the targets' positions in the loader's `pairs`
    seeds: PerNode  # the nodes that `pairs` points to
    edge_x: list[PerEdge] | None = None  # for each block, the rows of its edge_ids
    seed_time: PerNode | None = None  # a time for each of `seeds`
    flat: FlatPairs | None = None  # on a graph with types
    _num_negatives: int | dict[Relation, int] = field(default=0, repr=False)  # k; a dict where they differ

    def grouped(self, scores: Tensor, relation: Relation | str | None = None) -> tuple[Tensor, Tensor]:
        """Scores of `pairs` as those of the targets, [n], and those of each one's negatives, [n, k].

        On a graph with types, they are those of `pairs[relation]`, or without a relation those of `flat.pairs`.
        """
        index: Any = self.index
        pairs: Any = self.pairs
        width = self._num_negatives
        if self.flat is not None and relation is None and isinstance(width, int):
            index, pairs = self.flat.positions, self.flat.pairs
        elif isinstance(index, dict):
            key = find_relation(relation, index, "relation")
            index, pairs, width = index[key], pairs[key], width if isinstance(width, int) else width[key]
        if scores.shape[:1] != pairs.shape[1:]:
            raise ValueError(
                f"scores has shape {list(scores.shape)}, but needs a row for each of {pairs.shape[1]} pairs"
            )
        n = len(index)
        return scores[:n], scores[n:].unflatten(0, (n, len(scores) // n - 1 if n else width))


# For annotations: the batch of a graph without types.
PlainLinkBatch = LinkBatch[Block, Tensor, Tensor]
# For annotations: the batch of a graph with types.
TypedLinkBatch = LinkBatch[HeteroBlock, dict[str, Tensor], dict[Relation, Tensor]]


def by_relation(
    flat: FlatPairs, places: Mapping[Key, int], relations: Collection[Any], seeds: Mapping[Key, Tensor]
) -> tuple[dict[Key, Tensor], dict[Key, Tensor] | None]:
    """`pairs` and `y` for each of `relations`, which are in the order of their `places`."""
    order, totals = flat.relation.argsort(stable=True), flat.relation.bincount(minlength=len(places)).tolist()
    counts = [totals[places[key]] for key in relations]
    local = torch.cat([torch.arange(len(ids), device=ids.device) for ids in seeds.values()])
    pairs = dict(
        zip(relations, local.take(flat.pairs.gather(1, order.expand(2, -1))).split_with_sizes(counts, 1), strict=True)
    )
    return pairs, None if flat.y is None else dict(
        zip(relations, flat.y.index_select(0, order).split_with_sizes(counts), strict=True)
    )


def number_ends(links: Links) -> tuple[Tensor, Tensor | None, Tensor]:
    """The distinct nodes, ascending, with their times; and the links as [2, num_links] places in those."""
    seeds, place = torch.cat([links.src, links.dst]).unique(return_inverse=True)
    if links.time is None:
        return seeds, None, place.view(2, -1)
    times, rank = links.time.unique(return_inverse=True)  # a node at two times is two seeds
    keys, place = rank.add(place.view(2, -1), alpha=len(times)).unique(return_inverse=True)
    return seeds[keys // len(times)], times[keys % len(times)], place
