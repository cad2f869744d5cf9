"""One numbering for the nodes and edges of all types, and which relations mirror each other."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnpipe.hetero.names import ByRelation, Relation, by_relation, find_relation
from gnnpipe.loading.adapter import Adapter, Key

Name = Relation | str
Names = list[Relation] | list[str] | list[Name]
Reverse = ByRelation[Name | Names]


class Links(NamedTuple):
    """Pairs of nodes, which need not be edges. All tensors are [num_links]; nodes are numbered as in `Schema`."""

    src: Tensor
    dst: Tensor
    relation: Tensor | None = None  # a place among the graph's relations; None without types
    time: Tensor | None = None
    recurs: Tensor | None = None  # bool: whether the target, or a negative's target, repeats an earlier edge

    def take(self, rows: Tensor) -> "Links":
        rest = (None if part is None else part.index_select(0, rows) for part in self[2:])
        return Links(self.src.index_select(0, rows), self.dst.index_select(0, rows), *rest)

    def joined(self, other: "Links") -> "Links":
        both = zip(self[2:], other[2:], strict=True)
        rest = (None if a is None or b is None else torch.cat([a, b]) for a, b in both)
        return Links(torch.cat([self.src, other.src]), torch.cat([self.dst, other.dst]), *rest)


class Runs:
    """The items of several relations or types, numbered end to end."""

    def __init__(self, counts: Mapping[Any, int], device: torch.device) -> None:
        bounds = list(accumulate(counts.values(), initial=0))
        self.count, self.first, self.total = dict(counts), dict(zip(counts, bounds, strict=False)), bounds[-1]
        self.place = {key: place for place, key in enumerate(counts)}
        self.ptr = torch.tensor(bounds, device=device)
        self._ends = self.ptr[1:]

    def run_of(self, numbers: Tensor) -> Tensor:
        return torch.searchsorted(self._ends, numbers, right=True)

    def ordered(self, numbers: Tensor) -> Tensor:
        """So that they come run by run."""
        return numbers if len(self.count) == 1 else numbers.sort().values

    def within(self, numbers: Tensor) -> Tensor:
        """Each one's id within its run."""
        return numbers if len(self.count) == 1 else numbers - self.ptr.take(self.run_of(numbers))

    def split(self, numbers: Tensor) -> dict[Key, Tensor]:
        """Numbers that come run by run, as ids within their run."""
        if len(self.count) == 1:
            return dict.fromkeys(self.count, numbers)
        run = self.run_of(numbers)
        parts = (numbers - self.ptr.take(run)).split_with_sizes(run.bincount(minlength=len(self.count)).tolist())
        return dict(zip(self.count, parts, strict=True))


class Schema:
    """A graph's types. A node's *number* is its id plus the nodes of earlier types, and so is an edge's."""

    def __init__(self, graph: Adapter, reverse: Reverse | None = None) -> None:
        self.graph, self.device = graph, graph.device
        if reverse is not None and None in graph.num_edges:
            raise ValueError("reverse names relations, so it needs a HeteroGraph; leave it out")
        self.nodes, self.edges = (
            Runs({key: 2**62 if count is None else count for key, count in counts.items()}, graph.device)
            for counts in (graph.num_nodes, graph.num_edges)
        )
        self.places = self.edges.place
        self.mirrors = _mirrors(self.places, getattr(graph.given, "reverse_of", {}), reverse or {}).to(graph.device)
        self.all_mirror = bool(self.mirrors.all())

    def links(self, pairs: Mapping[Any, Tensor]) -> Links:
        """From [2, num_pairs] by relation, in ids within their types."""
        if None in pairs:
            return Links(pairs[None][0], pairs[None][1])
        firsts = [[*(self.nodes.first[kind] for kind in key[::2]), self.places[key]] for key in pairs]
        counts = self.nodes.ptr.new_tensor([own.shape[1] for own in pairs.values()])
        first_src, first_dst, relation = (
            part.repeat_interleave(counts) for part in counts.new_tensor(firsts).view(-1, 3).T
        )
        src, dst = torch.cat([counts.new_empty(2, 0), *pairs.values()], 1)
        return Links(first_src.add_(src), first_dst.add_(dst), relation)

    def with_mirrors(self, relations: Collection[Any]) -> list[Any]:
        """The relations whose edges may give away a link of one of these."""
        wanted = self.mirrors[[self.places[key] for key in relations]].any(0).tolist()
        return [key for key, is_wanted in zip(self.places, wanted, strict=True) if is_wanted]


def ends_of(relation: Relation | None) -> tuple[Any, Any]:
    """The node types of its sources and of its destinations."""
    return (None, None) if relation is None else relation[::2]


def _mirrors(places: dict[Any, int], reverse_of: Mapping[Relation, Relation], reverse: Reverse) -> Tensor:
    """[relations, relations]: whether an edge of the second, either way, gives away a link of the first.

    A mirror's mirror counts too: were one of the two hidden and not the other, the gap would mark the link.
    """
    origin = {key: places[reverse_of.get(key, key)] for key in places}
    family, named = list(range(len(places))), by_relation(reverse, places, "reverse")
    for key, others in named.items():
        for other in others if isinstance(others, list) else [others]:
            other = find_relation(other, places, f"reverse[{key}]")
            if other[::2] != key[::-2]:
                raise ValueError(f"reverse[{key}] names {other}, whose node types are not its own, swapped")
            family = [family[origin[key]] if own == family[origin[other]] else own for own in family]
    given, is_named = {ends_of(key) for key in places if key not in reverse_of}, {origin[key] for key in named}
    is_open = [ends_of(reverse_of.get(key, key))[::-1] in given and origin[key] not in is_named for key in places]
    same_family = _alike([family[origin[key]] for key in places])
    return same_family | _alike([frozenset(ends_of(key)) for key in places]) & same_family.new_tensor(is_open)[:, None]


def _alike(values: Sequence[object]) -> Tensor:
    numbers = {value: number for number, value in enumerate(values)}
    column = torch.tensor([numbers[value] for value in values], device="cpu")
    return column[:, None] == column
