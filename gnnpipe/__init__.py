"""The data pipeline for graph neural networks, in pure PyTorch."""

import importlib
from typing import Any

_HOMES = {
    "graph": "Graph",
    "block": "Block Neighbors",
    "batching": "Batch batch unbatch",
    "collation": "collate",
    "aggregation": "aggregate",
    "hetero": "HeteroGraph HeteroBatch HeteroBlock",
    "storage": "save load",
    "sampling": "sample_blocks sample_neighbors to_block NeighborSampler",
    "loading": "NodeLoader LinkLoader GraphLoader MiniBatch LinkBatch split_edges infer_layerwise",
    "distributed": "connect",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            globals()[name] = getattr(importlib.import_module(f"gnnpipe.{home}"), name)
            return globals()[name]
    if name in ("datasets", "transforms", "interop", "sampling", "distributed", "loading"):
        return importlib.import_module(f"gnnpipe.{name}")
    raise AttributeError(name)
