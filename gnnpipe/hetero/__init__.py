"""Graphs and sampled layers with several types of node and of edge."""

from gnnpipe.hetero.batch import HeteroBatch
from gnnpipe.hetero.block import HeteroBlock
from gnnpipe.hetero.graph import Bipartite, HeteroGraph
from gnnpipe.hetero.names import Relation
from gnnpipe.hetero.subgraph import HeteroSubgraph

__all__ = ["Bipartite", "HeteroBatch", "HeteroBlock", "HeteroGraph", "HeteroSubgraph", "Relation"]
