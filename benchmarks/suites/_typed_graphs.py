"""Graphs with types or times, as NumPy arrays that every library can take."""

import gzip
from typing import NamedTuple

import numpy as np

from benchmarks.folders import real_data
from benchmarks.graphs import Array
from benchmarks.suite import held

Relation = tuple[str, str, str]

# Node counts, then edge counts. The first is a quarter of ogbn-mag, with reverse relations.
STAND_INS: dict[str, tuple[dict[str, int], dict[Relation, int]]] = {
    "mag/4": (
        {"paper": 184_097, "author": 283_662, "field": 14_991, "institution": 2_185},
        {
            ("paper", "cites", "paper"): 2_708_136,
            ("author", "writes", "paper"): 1_786_415,
            ("paper", "written_by", "author"): 1_786_415,
            ("paper", "has_topic", "field"): 1_876_270,
            ("field", "topic_of", "paper"): 1_876_270,
            ("author", "member_of", "institution"): 261_000,
            ("institution", "employs", "author"): 261_000,
        },
    ),
    "events": ({"node": 100_000}, {("node", "to", "node"): 5_000_000}),
    "short histories": ({"node": 2_000}, {("node", "to", "node"): 400_000}),
    "long histories": ({"node": 2_000}, {("node", "to", "node"): 4_000_000}),
}
REAL = {"FB15k-237": "edges/FB15k-237/train.txt.gz", "CollegeMsg": "edges/CollegeMsg.txt.gz"}


class Rows(NamedTuple):
    """A relation's edges by destination, and within that by time or else by source."""

    indptr: Array  # int32
    src: Array  # int32
    time: Array  # int64 and even, so that an odd time ties with none


class Arrays(NamedTuple):
    num_nodes: dict[str, int]  # seeds are of the first type
    relations: dict[Relation, Rows]


def label(name: str) -> str:
    return f"{name} stand-in" if name in STAND_INS else name


def available(name: str) -> bool:
    return name in STAND_INS or real_data(REAL[name]) is not None


@held
def load(name: str, timed: bool) -> Arrays:
    if name in REAL:
        return _knowledge_graph() if name == "FB15k-237" else _messages()
    rng = np.random.default_rng(0)
    num_nodes, num_edges = STAND_INS[name]
    activity = {node_type: rng.lognormal(0, 1.1, count) for node_type, count in num_nodes.items()}

    def ends(node_type: str, count: int) -> Array:
        share = activity[node_type] / activity[node_type].sum()
        return np.repeat(np.arange(len(share)), rng.multinomial(count, share))

    relations = {}
    for relation, count in num_edges.items():
        src, dst = ends(relation[0], count)[rng.integers(count, size=count)], ends(relation[2], count)
        # Sorting under the destination, which is in order already, sorts within rows.
        within = np.sort((dst << 32) + (rng.integers(1 << 30, size=count) if timed else src)) - (dst << 32)
        relations[relation] = _rows(src if timed else within, dst, within, num_nodes[relation[2]])
    return Arrays(num_nodes, relations)


def _rows(src: Array, dst: Array, time: Array, num_dst: int) -> Rows:
    return Rows(np.searchsorted(dst, np.arange(num_dst + 1)).astype(np.int32), src.astype(np.int32), time * 2)


def _knowledge_graph() -> Arrays:
    with gzip.open(str(real_data(REAL["FB15k-237"])), "rt") as file:
        words = file.read().split()
    entities: dict[str, int] = {}
    names: dict[str, int] = {}
    src, dst, kind = (
        np.array([known.setdefault(word, len(known)) for word in words[column::3]])
        for known, column in ((entities, 0), (entities, 2), (names, 1))
    )
    order = np.lexsort((src, dst, kind))
    groups = np.split(order, np.searchsorted(kind[order], np.arange(1, len(names))))
    relations = {
        ("entity", f"r{i:03}", "entity"): _rows(src[edges], dst[edges], edges, len(entities))
        for i, edges in enumerate(groups)
    }
    return Arrays({"entity": len(entities)}, relations)


def _messages() -> Arrays:
    with gzip.open(str(real_data(REAL["CollegeMsg"])), "rt") as file:
        rows = [line.replace(",", " ").split() for line in file if line[0].isdigit()]
    src, dst, time = np.array(rows, np.int64).T
    order, count = np.lexsort((time, dst)), int(max(src.max(), dst.max())) + 1
    return Arrays({"node": count}, {("node", "to", "node"): _rows(src[order], dst[order], time[order], count)})
