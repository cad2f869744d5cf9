"""The text layout of the TU Dortmund collection."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Literal, get_args

import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch, pack_edges
from gnnpipe.datasets.tables import Table, find_table, need_table, read_integers, read_numbers, table_names
from gnnpipe.kernels.rows.ragged import pointers

TUFile = Literal["node_labels", "node_attributes", "edge_labels", "edge_attributes", "graph_labels", "graph_attributes"]

_WIDEST_ONE_HOT = 1024


def read_tu(folder: str | PathLike[str], *, skip: Collection[TUFile] = ()) -> Batch:
    """The graphs of a folder with `NAME_A.txt` and `NAME_graph_indicator.txt`, with every edge as it is listed.

    Of nodes, edges and graphs alike, the labels become "label" and the attributes "attributes", where the files
    exist and `skip` does not name them. `gdata["y"]` numbers the graph labels from 0, in sorted order.
    "x" in `ndata` and `edata` is ready for a model: the attributes and then the labels one-hot, as float32.
    """
    if not set(skip) <= set(get_args(TUFile)):
        raise ValueError(f"skip must be a list of names from {get_args(TUFile)}, not {skip!r}")
    folder = Path(folder)
    name = _name(folder)
    edge_table = read_integers(need_table(folder, f"{name}_A"), 2)
    owner_table = read_integers(need_table(folder, f"{name}_graph_indicator"), 1)
    tables = {file: table for file in get_args(TUFile) if file not in skip and (table := _read(folder, name, file))}

    # Only a row of graph data vouches for a graph that no node is in.
    owner = owner_table.tensor().view(-1)
    most = max([len(owner.unique()), *(len(table.values) for file, table in tables.items() if "graph" in file)])
    owner = owner_table.within(1, most, f"the ids of the {most} graphs").tensor().view(-1) - 1
    num_graphs = int(owner.max()) + 1 if len(owner) else 0
    edges = edge_table.within(1, len(owner), f"the nodes of {Path(owner_table.name).name}").tensor() - 1
    if len(crossing := (owner[edges[:, 0]] != owner[edges[:, 1]]).nonzero()):
        row = int(crossing[0])
        raise ValueError(
            f"row {row + 1} of {edge_table.name} joins the graphs {(owner[edges[row]] + 1).tolist()}, "
            f"but an edge must stay within one; check {owner_table.name}"
        )

    gdata = _data(tables, "graph", num_graphs, owner_table)
    if "label" in gdata:
        gdata["y"] = torch.unique(gdata["label"], return_inverse=True)[1]
    order = owner.argsort(stable=True)  # the layout does not promise that a graph's nodes are adjacent
    ndata = {key: data[order] for key, data in _data(tables, "node", len(owner), owner_table).items()}
    src, dst = order.argsort()[edges].unbind(1)
    node_ptr = pointers(owner.bincount(minlength=num_graphs))
    return pack_edges(src, dst, node_ptr, None, ndata, _data(tables, "edge", len(edges), edge_table), gdata)


def _name(folder: Path) -> str:
    if not folder.is_dir():
        raise FileNotFoundError(f"folder must be the folder of an unpacked data set, but {folder} is no folder")
    names = [name for name in table_names(folder) if name.endswith("_A")]
    if len(names) != 1:
        raise ValueError(f"folder must hold one file named NAME_A.txt, but {folder} has {names or 'none'}")
    return names[0].removesuffix("_A")


def _read(folder: Path, name: str, file: str) -> Table | None:
    try:
        if (path := find_table(folder, f"{name}_{file}")) is None:
            return None
        if file.endswith("attributes"):
            return read_numbers(path, floats=True)
        return read_integers(path, 1 if file == "graph_labels" else None)
    except ValueError as error:
        raise ValueError(f"{str(error).rstrip('.')}. To leave this file out, pass skip=[{file!r}]") from None


def _data(tables: dict[str, Table], kind: str, rows: int, counted_in: Table) -> dict[str, Tensor]:
    data = {}
    for key, file in (("label", f"{kind}_labels"), ("attributes", f"{kind}_attributes")):
        if file in tables:
            values = tables[file].with_rows(rows, f"{kind}s in {Path(counted_in.name).name}").tensor()
            data[key] = values.squeeze(1) if key == "label" else values
    if kind != "graph" and rows:
        parts = [data["attributes"].float()] if "attributes" in data else []
        if "label" in data:
            parts += _one_hot(data["label"].view(rows, -1))
        if parts:
            data["x"] = torch.cat(parts, 1)
    return data


def _one_hot(labels: Tensor) -> list[Tensor]:
    """Each column over the range of its values; nothing where they are too many, as ids and words are."""
    lows, highs = labels.amin(0).tolist(), labels.amax(0).tolist()
    widths = [high - low + 1 for low, high in zip(lows, highs, strict=True)]
    if sum(widths) > _WIDEST_ONE_HOT:
        return []
    return [
        labels.new_zeros(len(labels), width, dtype=torch.float32).scatter_(1, column - low, 1)
        for column, low, width in zip(labels.split(1, 1), lows, widths, strict=True)
    ]
