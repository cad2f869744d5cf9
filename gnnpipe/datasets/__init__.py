"""Readers for data sets in a local folder. Nothing is downloaded."""

from gnnpipe.datasets.ogb.readers import read_ogb_graphs, read_ogb_hetero, read_ogb_links, read_ogb_nodes
from gnnpipe.datasets.tu import read_tu

__all__ = ["read_ogb_graphs", "read_ogb_hetero", "read_ogb_links", "read_ogb_nodes", "read_tu"]
