"""Graphs in folders of arrays, which are mapped and not read."""

from gnnpipe.storage.objects import load, save

__all__ = ["load", "save"]
