"""Benchmark graphs: generated stand-ins, cached on disk, and real graphs.

A stand-in is two files under $GNNPIPE_CACHE (default ~/.cache/gnnpipe):

    graphs/NAME.indptr.npy     int32 [nodes + 1]
    graphs/NAME.indices.npy    int32 [edges]; a row holds a node's sources, sorted and distinct

`load(NAME)` returns both as tensors, and generates them first if they are missing.
"""

import os
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.folders import CACHE, real_data

Array = NDArray[Any]


class Shape(NamedTuple):
    nodes: int
    edges: int
    sigma: float  # of the log-normal degrees
    hubs: int = 0  # nodes that get `hub_degree` edges on top of `edges`
    hub_degree: int = 0
    copies: int = 1  # of all that, side by side and unconnected
    community: int = 0  # nodes in each; nine edges in ten then stay within theirs


STAND_INS = {
    "arxiv": Shape(169_343, 2_315_598, 1.1),
    "products": Shape(2_449_029, 123_718_280, 1.1),
    "reddit": Shape(232_965, 114_615_892, 1.0),
    "livejournal": Shape(4_847_571, 68_993_773, 1.3),
    "tiny-degrees": Shape(2_000_000, 5_000_000, 0.5),
    "hubs": Shape(2_000_000, 20_000_000, 1.1, hubs=10, hub_degree=100_000),
    "hubs-x10": Shape(2_000_000, 20_000_000, 1.1, hubs=10, hub_degree=1_000_000),
    "communities": Shape(1_000_000, 25_000_000, 1.0, community=2_000),
    "small": Shape(10_000, 137_000, 1.1),
    "small-x1000": Shape(10_000, 137_000, 1.1, copies=1000),
}
REAL = {
    "cora": "planetoid/cora.npz",
    "slashdot": "edges/soc-Slashdot0902.txt.gz",
    "FB15k-237": "edges/FB15k-237/train.txt.gz",
    "PROTEINS": "tu/PROTEINS/PROTEINS_A.txt",
    "IMDB-BINARY": "tu/IMDB-BINARY/IMDB-BINARY_A.txt",
}
CHUNK_EDGES = 1 << 20


def label(name: str) -> str:
    """What to call a graph in a table."""
    return f"{name} stand-in" if name in STAND_INS else name


def copies(name: str) -> int:
    return STAND_INS[name].copies if name in STAND_INS else 1


def available(name: str) -> bool:
    return name in STAND_INS or real_data(REAL[name]) is not None


def load(name: str, dtype: str = "int32") -> tuple[torch.Tensor, torch.Tensor]:
    """(indptr, indices), in NumPy's memory for every library: not mapped, and paged alike."""
    arrays = _read_real(name) if name in REAL else [np.load(path) for path in _cached(name)]
    indptr, indices = (torch.from_numpy(array.astype(dtype, copy=False)) for array in arrays)
    return indptr, indices


def _cached(name: str) -> list[Path]:
    paths = [CACHE / "graphs" / f"{name}.{part}.npy" for part in ("indptr", "indices")]
    if not all(path.exists() for path in paths):
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        for path, array in zip(paths, generate(STAND_INS[name]), strict=True):
            partial = path.with_suffix(f".{os.getpid()}.npy")
            np.save(partial, array)
            partial.replace(path)
    return paths


def generate(shape: Shape) -> tuple[Array, Array]:
    """Log-normal degrees, with sources drawn in proportion to degree."""
    rng = np.random.default_rng(0)
    share = np.cumsum(rng.lognormal(0, shape.sigma, shape.nodes))
    degrees = np.diff(np.rint(share * (shape.edges / share[-1])).astype(np.int64), prepend=0)
    degrees[rng.choice(shape.nodes, shape.hubs, replace=False)] += shape.hub_degree
    indptr = np.concatenate([[0], np.cumsum(degrees)])
    row_of_edge = np.repeat(np.arange(shape.nodes, dtype=np.int32), degrees)
    indices = np.empty_like(row_of_edge)
    cuts = np.append(np.unique(indptr[row_of_edge[::CHUNK_EDGES]]), indptr[-1])
    for start, stop in pairwise(cuts):
        row = row_of_edge[start:stop].astype(np.int64)
        drawn = rng.integers(len(indices), size=stop - start)
        if shape.community:
            first = row // shape.community * shape.community
            near = rng.integers(indptr[first], indptr[np.minimum(first + shape.community, shape.nodes)])
            drawn = np.where(rng.random(len(row)) < 0.9, near, drawn)
        sources = row_of_edge[drawn]
        offset = np.arange(start, stop) - indptr[row]
        # Sources are distinct where source - offset never falls, so a running maximum moves
        # each repeat on to the next free id.
        floor = np.maximum.accumulate(np.sort((row << 32) + sources) - offset) - (row << 32)
        indices[start:stop] = np.minimum(floor, shape.nodes - degrees[row]) + offset
    copy = np.arange(shape.copies, dtype=np.int32)[:, None]
    indptr = np.append(0, indptr[1:] + copy * len(indices))
    return indptr.astype(np.int32), (indices + copy * shape.nodes).ravel()


def _read_real(name: str) -> list[Array]:
    path = real_data(REAL[name])
    if path is None:
        raise FileNotFoundError(f"{REAL[name]} not found: set GNNPIPE_DATA")
    if path.suffix == ".npz":
        with np.load(path) as file:
            edges = file["edge_index"]
    elif name == "FB15k-237":  # without its relations, and both ways
        pairs = np.unique(np.loadtxt(path, str, usecols=(0, 2)), return_inverse=True)[1].reshape(-1, 2).T
        edges = np.concatenate([pairs, pairs[::-1]], 1)
    elif path.name.endswith("_A.txt"):  # all graphs of the set as one
        edges = np.loadtxt(path, dtype=np.int64, delimiter=",").T - 1
    else:
        edges = np.loadtxt(path, dtype=np.int64).T
    nodes = int(edges.max()) + 1
    dst, src = np.divmod(np.unique(edges[1].astype(np.int64) * nodes + edges[0]), nodes)
    return [np.searchsorted(dst, np.arange(nodes + 1)), src]
