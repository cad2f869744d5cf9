"""Reads `split/`, and checks its ids against the graph."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from gnnpipe.datasets.archives import read_pt
from gnnpipe.datasets.tables import Array, Table, need_table, read_integers

# "train", "valid" and "test", each with its ids or with its named columns.
Splits = dict[str, Tensor]
NamedSplits = dict[str, dict[str, Tensor]]
Parts = dict[str, Table | dict[str, Table]]

_PARTS = ("train", "valid", "test")
_NODE_COLUMNS = ("edge", "source_node", "target_node", "head", "tail")


def read_parts(folder: Path, split: str | None) -> Parts:
    """Empty if the data set has no splits."""
    names = sorted(path.name for path in folder.glob("split/[!.]*") if path.is_dir())
    if split is None and not names:
        return {}
    if split is None and len(names) == 1:
        split = names[0]
    if split is None or split not in names:
        raise ValueError(f"split must name a folder in {folder / 'split'}, one of {names}, not {split!r}")
    folder = folder / "split" / split
    if (path := folder / "split_dict.pt").exists():
        saved = read_pt(path)
        if not isinstance(saved, dict) or not saved.keys() >= set(_PARTS):
            raise ValueError(f"{path} must hold a dict with the keys {_PARTS}")
        return {part: _as_tables(saved[part], f"{path}[{part!r}]") for part in _PARTS}
    if any(folder.glob("[!.]*.pt")):
        return {part: _as_tables(read_pt(folder / f"{part}.pt"), str(folder / f"{part}.pt")) for part in _PARTS}
    if types := sorted(path for path in folder.glob("[!.]*") if path.is_dir() and any(path.glob("train.*"))):
        return {part: {path.name: read_integers(need_table(path, part), 1) for path in types} for part in _PARTS}
    return {part: read_integers(need_table(folder, part), 1) for part in _PARTS}


def _as_tables(saved: Array | dict[str, Array], name: str) -> Table | dict[str, Table]:
    if not isinstance(saved, dict):
        return Table(name, saved)
    if nested := [key for key, column in saved.items() if isinstance(column, dict)]:
        raise ValueError(f"{name} must hold arrays, but {nested} are dicts")
    return {key: Table(f"{name}[{key!r}]", column) for key, column in saved.items()}


def id_splits(parts: Mapping[str, Table | dict[str, Table]], count: int, what: str) -> Splits:
    """No id may be listed twice: that is a leak, and also all that shows of a header `0`."""
    tables = {}
    for part, table in parts.items():
        if isinstance(table, dict):
            raise ValueError(f"the {part} split has the columns {list(table)}, not {what}; use read_ogb_links")
        if table.values.size != len(table.values):
            raise ValueError(f"{table.name} must be a list of {what}, but has shape {list(table.values.shape)}")
        tables[part] = table.within(0, count - 1, what)
    listed = np.sort(np.concatenate([table.values.ravel() for table in tables.values()] or [np.empty(0)]))
    if len(repeated := listed[1:][listed[1:] == listed[:-1]]):
        holders = [table for table in tables.values() if repeated[0] in table.values]
        headed = [table for table in holders if repeated[0] == 0 and table.header_hint()]
        cause = f". Check {headed[-1].name}{headed[-1].header_hint()}" if headed else ""
        names = " and ".join(table.name for table in holders)
        raise ValueError(f"{repeated[0]} is listed more than once in {names}, but splits must not overlap{cause}")
    return {part: table.tensor().reshape(-1) for part, table in tables.items()}


def link_splits(parts: Parts, num_nodes: int | dict[str, int]) -> NamedSplits:
    """The columns as they were saved, but with node types as their positions in `num_nodes`."""
    splits = {}
    for part, columns in parts.items():
        if not isinstance(columns, dict):
            raise ValueError(f"{columns.name} lists ids, not links; use read_ogb_nodes or read_ogb_graphs")
        if isinstance(num_nodes, dict):
            columns = columns | {key: _type_codes(columns[key], num_nodes) for key in columns if key.endswith("_type")}
        splits[part] = {key: _link_column(key, columns, num_nodes).tensor() for key in columns}
    return splits


def _type_codes(names: Table, num_nodes: dict[str, int]) -> Table:
    codes = {name: code for code, name in enumerate(num_nodes)}
    try:
        return Table(names.name, np.array([codes[name] for name in names.values.ravel().tolist()], np.int64))
    except KeyError as error:
        raise ValueError(f"{names.name} has {error}, but the node types are {list(codes)}") from None


def _link_column(key: str, columns: dict[str, Table], num_nodes: int | dict[str, int]) -> Table:
    table, end = columns[key], key.removesuffix("_neg")
    if table.values.dtype.kind not in "biuf":
        raise ValueError(f"{table.name} must hold numbers, not {table.values.dtype}")
    if end not in _NODE_COLUMNS:
        return table
    if isinstance(num_nodes, int):
        return table.within(0, num_nodes - 1, "node ids")
    if (types := columns.get(f"{end}_type")) is None:
        return table.within(0, max(num_nodes.values()) - 1, "node ids")
    highest = np.array(list(num_nodes.values()))[types.values] - 1
    table.with_rows(len(highest), f"links in {types.name}")
    return table.within(0, highest.reshape(-1, *[1] * (table.values.ndim - 1)), "that type's node ids")


def typed_splits(parts: Parts, num_nodes: dict[str, int]) -> NamedSplits:
    """Node ids by type, or else links."""
    by_type = {part: tables for part, tables in parts.items() if isinstance(tables, dict)}
    if len(by_type) < len(parts):
        raise ValueError(f"the splits of a typed graph must say which of {list(num_nodes)} their ids belong to")
    types = {name for tables in by_type.values() for name in tables}
    if not types <= num_nodes.keys():
        return link_splits(parts, num_nodes)
    splits: NamedSplits = {part: {} for part in parts}
    for name in sorted(types):
        listed = {part: tables[name] for part, tables in by_type.items() if name in tables}
        for part, ids in id_splits(listed, num_nodes[name], f"the ids of {name!r}").items():
            splits[part][name] = ids
    return splits
