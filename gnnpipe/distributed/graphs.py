"""The graphs that a store can be made from."""

import os
from typing import Literal, cast, overload

from torch import Tensor

from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroGraph
from gnnpipe.sparse import is_sparse
from gnnpipe.storage.objects import load


@overload
def as_cpu_graph(graph: object) -> Graph: ...
@overload
def as_cpu_graph(graph: object, typed: Literal[True]) -> Graph | HeteroGraph: ...
def as_cpu_graph(graph: object, typed: bool = False) -> Graph | HeteroGraph:
    """From a Graph, a sparse tensor, with `typed` a HeteroGraph, or the folder that one was saved to."""
    given = "graph is"
    if isinstance(graph, (str, os.PathLike)):
        graph, given = load(graph), f"{graph} holds"
    if isinstance(graph, HeteroGraph) and not typed:
        raise TypeError(f"{given} a HeteroGraph, but a partition has one type of node; use `gnnpipe serve` for it")
    if not (isinstance(graph, (Graph, HeteroGraph)) or is_sparse(graph)):
        raise TypeError(f"{given} a {type(graph).__name__}, but a store needs one Graph or sparse tensor, saved or not")
    result = graph if isinstance(graph, (Graph, HeteroGraph)) else Graph(cast(Tensor, graph))
    if result.device.type != "cpu":
        raise ValueError(f"the graph is on {result.device}, but a store holds it on the CPU; move it with .to('cpu')")
    return result
