"""Reads `raw/`, text or binary, into tables under the names that the text layout gives its files."""

from pathlib import Path

import numpy as np

from gnnpipe.datasets.archives import read_npz
from gnnpipe.datasets.tables import Table, find_table, need_table, read_integers, read_numbers, read_words, table_names

Tables = dict[str, Table]

_BINARY_NAMES = {
    "edge_index": "edge",
    "num_nodes": "num-node-list",
    "num_edges": "num-edge-list",
    **{f"{kind}_{role}": f"{kind}-{role}" for kind in ("node", "edge", "graph") for role in ("feat", "label")},
}


def is_typed(raw: Path) -> bool:
    return (raw / "edge_index_dict.npz").exists() or (raw / "relations").is_dir()


def read_plain(raw: Path) -> Tables:
    if not (raw / "data.npz").exists():
        nodes = {"num-node-list": read_integers(need_table(raw, "num-node-list"), 1)}
        return nodes | _text_edges(raw) | _text_data(raw, "node") | _text_data(raw, "graph")
    arrays = read_npz(raw / "data.npz")
    if missing := {"edge_index", "num_nodes_list", "num_edges_list"} - arrays.keys():
        raise ValueError(f"{raw / 'data.npz'} lacks the arrays {sorted(missing)}")
    for path in raw.glob("[!.]*-label.npz"):
        arrays |= {key: table for key, table in read_npz(path).items() if key.endswith("_label")}
    return dict(_as_text(key.removesuffix("_list") if key[:4] == "num_" else key, arrays[key]) for key in arrays)


def read_typed(raw: Path) -> tuple[dict[str, Tables], dict[str, Tables]]:
    """The tables of each node type, and of each relation by its name `SOURCE___NAME___DESTINATION`."""
    return _binary_typed(raw) if (raw / "edge_index_dict.npz").exists() else _text_typed(raw)


def _text_edges(folder: Path) -> Tables:
    edges = read_integers(need_table(folder, "edge"), 2)
    counts = read_integers(need_table(folder, "num-edge-list"), 1)
    return {"edge": edges, "num-edge-list": counts} | _text_data(folder, "edge")


def _text_data(folder: Path, kind: str) -> Tables:
    extras = [name for name in table_names(folder) if name.startswith(f"{kind}_")]
    paths = {name: find_table(folder, name) for name in (f"{kind}-feat", f"{kind}-label", *extras)}
    if kind == "node" and "node_species" not in paths:  # ogbn-proteins ships it without the prefix
        paths["node_species"] = find_table(folder, "species")
    return {
        name: read_numbers(path, gaps=name.endswith("-label"), every_digit="_" in name)
        for name, path in paths.items()
        if path
    }


def _text_typed(raw: Path) -> tuple[dict[str, Tables], dict[str, Tables]]:
    path = need_table(raw, "num-node-dict")
    rows = read_words(path)
    if len(rows) != 2 or not all(rows[0]) or not all(count.isdecimal() for count in rows[1]):
        raise ValueError(f"{path} must have a row of node types and a row of their counts, but begins {rows[:3]}")
    nodes = {
        name: {"num-node-list": Table(str(path), np.array([int(count)]))}
        | _text_data(raw / "node-feat" / name, "node")
        | _text_data(raw / "node-label" / name, "node")
        for name, count in sorted(zip(*rows, strict=True))
    }
    path = need_table(raw, "triplet-type-list")
    listed = sorted(map("___".join, read_words(path)))
    if listed != (found := sorted(folder.name for folder in raw.glob("relations/[!.]*") if folder.is_dir())):
        raise ValueError(f"{path} must list the folders {found}, with no header or row numbers, but lists {listed}")
    return nodes, {name: _text_edges(raw / "relations" / name) for name in listed}


def _binary_typed(raw: Path) -> tuple[dict[str, Tables], dict[str, Tables]]:
    """Each file holds one field, with an array per type or relation."""
    nodes: dict[str, Tables] = {name: {} for name in sorted(read_npz(raw / "num_nodes_dict.npz"))}
    edges: dict[str, Tables] = {name: {} for name in sorted(read_npz(raw / "num_edges_dict.npz"))}
    for path in sorted(raw.glob("[!.]*.npz")):
        field = path.stem.removesuffix("_dict")
        owners = nodes if field.removeprefix("num_").startswith("node") else edges
        for owner, table in read_npz(path).items():
            if owner not in owners:
                raise ValueError(f"{path} has an array for {owner!r}, which is none of {list(owners)}")
            owners[owner].update([_as_text(field, table)])
    if missing := [name for name, tables in edges.items() if "edge" not in tables]:
        raise ValueError(f"{raw / 'edge_index_dict.npz'} lacks the arrays {missing}")
    return nodes, edges


def _as_text(name: str, table: Table) -> tuple[str, Table]:
    if name != "edge_index":
        return _BINARY_NAMES.get(name, name), table
    if table.values.ndim != 2 or len(table.values) != 2:
        raise ValueError(f"{table.name} must have shape [2, num_edges], not {list(table.values.shape)}")
    return "edge", Table(table.name, table.values.T)
