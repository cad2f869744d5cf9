"""Graphs from the tables of an OGB folder."""

from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch, pack_edges
from gnnpipe.datasets.ogb.layouts import Tables, is_typed, read_plain, read_typed
from gnnpipe.datasets.ogb.splits import NamedSplits, Splits, id_splits, link_splits, read_parts, typed_splits
from gnnpipe.datasets.tables import Array
from gnnpipe.graph import Graph
from gnnpipe.hetero.graph import HeteroGraph
from gnnpipe.kernels.rows.ragged import pointers


def read_ogb_graphs(
    folder: str | PathLike[str], *, add_reverse: bool, split: str | None = None
) -> tuple[Batch, Splits]:
    """A graph task: the graphs, with labels in `gdata["y"]`, and the graph ids of "train", "valid" and "test".

    The folder does not say whether each undirected edge is listed once. With `add_reverse`, each listed edge is
    followed by its reverse, as in the `ogb` package. `split` names a folder in `split/`, where there are several.
    """
    tables = _plain_tables(folder, "graph", add_reverse)
    nodes = _counts(tables, "node")
    src, dst, edata = _edges(tables, nodes, nodes, add_reverse)
    ndata, gdata = _data(tables, "node", int(nodes.sum())), _data(tables, "graph", len(nodes))
    if not gdata and (header := tables["num-node-list"].header_hint()):
        raise ValueError(f"{tables['num-node-list'].name} begins with a graph of no nodes{header}")
    splits = id_splits(read_parts(Path(folder), split), len(nodes), "graph ids")
    return pack_edges(src, dst, pointers(torch.from_numpy(nodes)), None, ndata, edata, gdata), splits


def read_ogb_nodes(folder: str | PathLike[str], *, add_reverse: bool, split: str | None = None) -> tuple[Graph, Splits]:
    """A node task: the graph, with labels in `ndata["y"]`, and the node ids of "train", "valid" and "test".

    The options are those of `read_ogb_graphs`.
    """
    graph = _one_graph(_plain_tables(folder, "node", add_reverse), add_reverse)
    return graph, id_splits(read_parts(Path(folder), split), graph.num_nodes, "node ids")


def read_ogb_links(
    folder: str | PathLike[str], *, add_reverse: bool, split: str | None = None
) -> tuple[Graph, NamedSplits]:
    """A link task: the graph of the training edges, and the columns of "train", "valid" and "test".

    The columns keep OGB's names and shapes, as in `splits["test"]["edge_neg"]`. The options are those of
    `read_ogb_graphs`.
    """
    graph = _one_graph(_plain_tables(folder, "node", add_reverse), add_reverse)
    return graph, link_splits(read_parts(Path(folder), split), graph.num_nodes)


def read_ogb_hetero(folder: str | PathLike[str], *, split: str | None = None) -> tuple[HeteroGraph, NamedSplits]:
    """A typed graph, with its edges as they are listed, and "train", "valid" and "test".

    For a node task each of those has node ids by type. For a link task it has columns, as from `read_ogb_links`,
    where "head_type" and "tail_type" are positions in `list(graph.num_nodes)`.
    """
    raw = _raw_folder(folder)
    if not is_typed(raw):
        raise ValueError(f"{folder} has one type of node; use read_ogb_nodes, read_ogb_links or read_ogb_graphs")
    by_type, by_relation = read_typed(raw)
    nodes = {name: _one_count(tables) for name, tables in by_type.items()}
    edges, edata = {}, {}
    for name, tables in by_relation.items():
        ends = name.split("___")
        if len(ends) != 3 or not {ends[0], ends[2]} <= nodes.keys():
            raise ValueError(f"{raw} has the relation {name}, which does not join two of the types {list(nodes)}")
        relation = ends[0], ends[1], ends[2]
        src, dst, edata[relation] = _edges(tables, nodes[ends[0]], nodes[ends[2]], False)
        edges[relation] = src, dst
    num_nodes = {name: int(count[0]) for name, count in nodes.items()}
    ndata = {name: _data(tables, "node", num_nodes[name]) for name, tables in by_type.items()}
    splits = typed_splits(read_parts(Path(folder), split), num_nodes)
    return HeteroGraph.from_edges(edges, num_nodes, ndata=ndata, edata=edata), splits


def _raw_folder(folder: str | PathLike[str]) -> Path:
    if not (raw := Path(folder) / "raw").is_dir():
        raise ValueError(f"folder must be that of an unpacked data set, which holds raw/, but {folder} does not")
    return raw


def _plain_tables(folder: str | PathLike[str], task: str, add_reverse: bool) -> Tables:
    if not isinstance(add_reverse, bool):
        raise TypeError(f"add_reverse must be True or False, not {add_reverse!r}")
    if is_typed(raw := _raw_folder(folder)):
        raise ValueError(f"{folder} has several types of node or edge; use read_ogb_hetero")
    tables, other = read_plain(raw), "node" if task == "graph" else "graph"
    if f"{other}-label" in tables and f"{task}-label" not in tables:
        raise ValueError(f"{folder} has labels for {other}s, not for {task}s; use read_ogb_{other}s")
    return tables


def _one_graph(tables: Tables, add_reverse: bool) -> Graph:
    nodes = _one_count(tables)
    src, dst, edata = _edges(tables, nodes, nodes, add_reverse)
    return Graph.from_edges(src, dst, int(nodes[0]), ndata=_data(tables, "node", int(nodes[0])), edata=edata)


def _one_count(tables: Tables) -> Array:
    counts, table = _counts(tables, "node"), tables["num-node-list"]
    if len(counts) != 1:
        advice = table.header_hint() or "; use read_ogb_graphs"
        raise ValueError(f"this task has one graph, but {table.name} has {len(counts)} rows{advice}")
    return counts


def _counts(tables: Tables, kind: str) -> Array:
    """[num_graphs]"""
    most = 2**31 - 1 if kind == "node" else 2**40
    return tables[f"num-{kind}-list"].within(0, most, f"{kind} counts").values.ravel()


def _edges(
    tables: Tables, num_src: Array, num_dst: Array, add_reverse: bool
) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
    """Sources and destinations in ids that run through all graphs, and the edge data."""
    listed, counts = tables["num-edge-list"], _counts(tables, "edge")
    if len(counts) < len(num_src) and tables["num-node-list"].header_hint():
        tables["num-node-list"].with_rows(len(counts), f"graphs in {Path(listed.name).name}")
    listed.with_rows(len(num_src), "graphs that the node counts give")
    table = tables["edge"].with_rows(int(counts.sum()), f"edges in {Path(listed.name).name}")
    sizes = np.stack([num_src, num_dst], 1)
    if len(sizes) == 1:  # spares a graph of billions of edges two more arrays of that length
        pairs = table.within(0, sizes - 1, "the node ids").tensor()
    else:
        pairs = table.within(0, (sizes - 1).repeat(counts, 0), "that graph's node ids").tensor()
        pairs += torch.from_numpy((sizes.cumsum(0) - sizes).repeat(counts, 0))
    edata = _data(tables, "edge", len(pairs))
    if not add_reverse:
        return pairs[:, 0], pairs[:, 1], edata
    return pairs.flatten(), pairs.flip(1).flatten(), {key: data.repeat_interleave(2, 0) for key, data in edata.items()}


def _data(tables: Tables, kind: str, rows: int) -> dict[str, Tensor]:
    """Features as "x", labels as "y", and a table such as `node_year` as "year". Only "x" keeps a single column."""
    keys = {f"{kind}-feat": "x", f"{kind}-label": "y", f"{kind}_x": f"{kind}_x", f"{kind}_y": f"{kind}_y"}
    data = {}
    for name, table in tables.items():
        if name in keys or name.startswith(f"{kind}_"):
            key, values = keys.get(name, name[len(kind) + 1 :]), table.with_rows(rows, f"{kind}s").tensor()
            data[key] = values.squeeze(1) if key != "x" and values.dim() == 2 else values
    return data
