"""Whole layers, walks and subgraphs."""
