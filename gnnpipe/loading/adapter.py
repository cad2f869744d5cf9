"""The one place where a loader learns whether its graph is plain, typed or stored.

Inside a loader, all that is per node is a dict by node type, and all that is per edge a dict by relation.
A graph without types has the one key None.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor

from gnnpipe.adjacency import Adjacency, as_adjacency, check_square
from gnnpipe.hetero import HeteroGraph, Relation
from gnnpipe.hetero.names import by_relation, by_type
from gnnpipe.sampling.stores import Store, is_store

AnyGraph = Adjacency | Tensor | HeteroGraph | Store
Key = str | Relation | None
Value = TypeVar("Value")


def adapt(graph: AnyGraph) -> "Adapter":
    if is_store(graph):
        return (TypedStored if isinstance(getattr(graph, "num_nodes", None), Mapping) else Stored)(graph)
    return Typed(graph) if isinstance(graph, HeteroGraph) else Adapter(graph)


def label(name: str, key: Key) -> str:
    """How an error calls one type's share of an argument."""
    return name if key is None else f"{name}[{key!r}]"


class Adapter:
    """For a `Graph` or a sparse tensor. Subclasses override what differs for other graphs."""

    is_local = True  # its edges and data are in this process
    collective: object = None  # the store, if every rank must call it in the same order
    sends_features = False  # whether a store gives node data along with its blocks

    def __init__(self, graph: Any) -> None:
        edges = as_adjacency(graph, "the graph")
        check_square(edges.topology, "the graph")
        self.given, self.device = graph, edges.device
        self.num_nodes: Mapping[Any, int | None] = {None: edges.num_dst}
        self.num_edges: Mapping[Any, int | None] = {None: edges.num_edges}

    def relations(self) -> Mapping[Key, Adjacency]:
        """Those that are in this process."""
        return {None: as_adjacency(self.given, "the graph")}

    def ndata(self) -> Mapping[Key, Mapping[str, Tensor]]:
        return {None: getattr(self.given, "ndata", {})}

    def edata(self) -> Mapping[Key, Mapping[str, Tensor]]:
        return {key: getattr(edges, "edata", {}) for key, edges in self.relations().items()}

    def fetcher(self, what: Literal["nodes", "edges"]) -> Callable[[str, Any], Any] | None:
        """How to ask a store for rows of its named data, if it gives them."""
        return getattr(self.given, "fetch_features" if what == "nodes" else "fetch_edge_data", None)

    def by_type(self, value: object, name: str) -> dict[Key, Any]:
        """What the user gave, as a dict."""
        return {None: value}

    def by_relation(self, value: object, name: str) -> dict[Key, Any]:
        return {None: value}

    def outward(self, values: Mapping[Key, Value]) -> Any:
        """The form that users, samplers and stores know."""
        return values[None]

    def inward(self, value: object) -> Mapping[Key, Any]:
        """Undoes `outward`."""
        return {None: value}

    def edge_ids(self, block: Any, edge_dir: str) -> dict[Any, Tensor]:
        return {None: block.edge_ids}


class Typed(Adapter):
    def __init__(self, graph: HeteroGraph) -> None:
        self.given, self.device, self.num_nodes, self.num_edges = graph, graph.device, graph.num_nodes, graph.num_edges

    def relations(self) -> Mapping[Any, Adjacency]:
        return dict(self.given.relations)

    def ndata(self) -> Mapping[Any, Mapping[str, Tensor]]:
        return dict(self.given.ndata)

    def by_type(self, value: Any, name: str) -> dict[Any, Any]:
        return by_type(value, self.num_nodes, name)

    def by_relation(self, value: Any, name: str) -> dict[Any, Any]:
        return by_relation(value, self.num_edges, name)

    def outward(self, values: Mapping[Key, Value]) -> Any:
        return values

    def inward(self, value: Any) -> Mapping[Any, Any]:
        return dict(value or {})

    def edge_ids(self, block: Any, edge_dir: str) -> dict[Any, Tensor]:
        # A block along out-edges has each relation's types swapped.
        step = -1 if edge_dir == "out" else 1
        return {relation[::step]: edges.edge_ids for relation, edges in block.relations.items()}


class Stored(Adapter):
    """A store, which need not tell its size."""

    is_local = False

    def __init__(self, store: Any) -> None:
        self.given, self.device = store, torch.device("cpu")
        self.num_nodes = self.inward(getattr(store, "num_nodes", None))
        self.num_edges = self.inward(getattr(store, "num_edges", None))
        self.collective = store if getattr(store, "collective", False) else None
        self.sends_features = hasattr(store, "sample_with_features")

    def relations(self) -> Mapping[Key, Adjacency]:
        return {}

    def ndata(self) -> Mapping[Key, Mapping[str, Tensor]]:
        return {}


class TypedStored(Stored, Typed):
    """A store whose `num_nodes` is a dict by type."""
