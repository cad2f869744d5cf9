"""The text layout of the TU Dortmund collection."""

from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from gnnpipe.batching.graphs import Batch, pack_edges
from gnnpipe.datasets.tables import check_between, read_integers, read_numbers, with_rows
from gnnpipe.kernels.rows.ragged import pointers


def read_tu(folder: str | PathLike[str]) -> Batch:
    """The graphs of a folder with `NAME_A.txt` and `NAME_graph_indicator.txt`, with every edge as it is listed.

    Of nodes, edges and graphs alike, the labels become "label" and the attributes "attributes", where
    the files exist. `gdata["y"]` numbers the graph labels from 0, in sorted order.
    """
    prefix = _prefix(Path(folder))
    edge_file, owner_file = Path(f"{prefix}_A.txt"), Path(f"{prefix}_graph_indicator.txt")
    edges, owner = read_integers(edge_file, 2), read_integers(owner_file, 1)
    gdata = _read_data(prefix, "graph", None)
    num_graphs = len(next(iter(gdata.values()))) if gdata else len(owner.unique())
    check_between(owner, owner_file, 1, num_graphs, f"the ids of the {num_graphs} graphs")
    check_between(edges, edge_file, 1, len(owner), "node ids")
    edges, owner = edges - 1, owner.view(-1) - 1
    if len(crossing := (owner[edges[:, 0]] != owner[edges[:, 1]]).nonzero()):
        row = int(crossing[0])
        raise ValueError(
            f"row {row + 1} of {edge_file} joins the graphs {(owner[edges[row]] + 1).tolist()}, "
            f"but an edge must stay within one; check {owner_file.name}"
        )
    if "label" in gdata:
        gdata["y"] = torch.unique(gdata["label"], return_inverse=True)[1]
    order = owner.argsort(stable=True)  # the layout does not promise that a graph's nodes are adjacent
    ndata = {key: data[order] for key, data in _read_data(prefix, "node", len(owner)).items()}
    src, dst = order.argsort()[edges].unbind(1)
    node_ptr = pointers(owner.bincount(minlength=num_graphs))
    return pack_edges(src, dst, node_ptr, None, ndata, _read_data(prefix, "edge", len(edges)), gdata)


def _prefix(folder: Path) -> str:
    names = sorted(path.name for path in folder.iterdir() if path.match("[!.]*_A.txt"))
    if len(names) != 1:
        raise ValueError(f"folder must hold one file named NAME_A.txt, but {folder} has {names or 'none'}")
    return str(folder / names[0].removesuffix("_A.txt"))


def _read_data(prefix: str, kind: str, rows: int | None) -> dict[str, Tensor]:
    data = {}
    for key, path in (("label", f"{prefix}_{kind}_labels.txt"), ("attributes", f"{prefix}_{kind}_attributes.txt")):
        if (file := Path(path)).exists():
            table = read_integers(file).squeeze(1) if key == "label" else read_numbers(file).float()
            rows = len(table) if rows is None else rows
            data[key] = with_rows(table, file, rows, f"{kind}s")
    return data
