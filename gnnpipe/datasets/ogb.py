"""The raw CSV layout of the Open Graph Benchmark, for homogeneous graphs."""

from os import PathLike
from pathlib import Path

from torch import Tensor

from gnnpipe.batching.graphs import Batch, pack_edges
from gnnpipe.datasets.tables import check_between, read_integers, read_numbers, with_rows
from gnnpipe.graph import Graph
from gnnpipe.kernels.rows.ragged import pointers, row_of_entries
from gnnpipe.transforms import add_reverse_edges

Splits = dict[str, Tensor]


def read_ogb_graphs(
    folder: str | PathLike[str], *, add_reverse: bool, split: str | None = None
) -> tuple[Batch, Splits]:
    """A graph task: the graphs, with labels in `gdata["y"]`, and the graph ids of "train", "valid" and "test".

    The folder does not say whether each undirected edge is listed once; `add_reverse` does.
    `split` names a folder in `split/`, where there are several.
    """
    raw = _raw_folder(folder, "graph", add_reverse)
    node_ptr, src, dst = _read_structure(raw)
    num_graphs = len(node_ptr) - 1
    splits = _read_splits(raw.parent, split, num_graphs, "graph ids")
    ndata, edata = _read_data(raw, "node", int(node_ptr[-1])), _read_data(raw, "edge", len(src))
    graphs = pack_edges(src, dst, node_ptr, None, ndata, edata, _read_data(raw, "graph", num_graphs))
    return add_reverse_edges(graphs) if add_reverse else graphs, splits


def read_ogb_nodes(folder: str | PathLike[str], *, add_reverse: bool, split: str | None = None) -> tuple[Graph, Splits]:
    """A node task: the graph, with labels in `ndata["y"]`, and the node ids of "train", "valid" and "test".

    The options are those of `read_ogb_graphs`.
    """
    raw = _raw_folder(folder, "node", add_reverse)
    node_ptr, src, dst = _read_structure(raw)
    if len(node_ptr) != 2:
        raise ValueError(f"a node task has one graph, but {raw} has {len(node_ptr) - 1}; use read_ogb_graphs")
    num_nodes = int(node_ptr[-1])
    splits = _read_splits(raw.parent, split, num_nodes, "node ids")
    ndata, edata = _read_data(raw, "node", num_nodes), _read_data(raw, "edge", len(src))
    graph = Graph.from_edges(src, dst, num_nodes, ndata=ndata, edata=edata)
    return add_reverse_edges(graph) if add_reverse else graph, splits


def _raw_folder(folder: str | PathLike[str], task: str, add_reverse: bool) -> Path:
    if not isinstance(add_reverse, bool):
        raise TypeError(f"add_reverse must be True or False, not {add_reverse!r}")
    raw = Path(folder) / "raw"
    if not (raw / "edge.csv.gz").exists():
        raise ValueError(
            f"folder must hold raw/edge.csv.gz, but {folder} does not; "
            "OGB's binary and heterogeneous layouts are not supported"
        )
    other = "node" if task == "graph" else "graph"
    if (raw / f"{other}-label.csv.gz").exists() and not (raw / f"{task}-label.csv.gz").exists():
        raise ValueError(f"{folder} has labels for {other}s, not for {task}s; use read_ogb_{other}s")
    return raw


def _read_structure(raw: Path) -> tuple[Tensor, Tensor, Tensor]:
    """`node_ptr`, and the edges in ids that run through all graphs."""
    node_file, count_file, edge_file = (raw / f"{name}.csv.gz" for name in ("num-node-list", "num-edge-list", "edge"))
    nodes = read_integers(node_file, 1)
    counts = with_rows(read_integers(count_file, 1), count_file, len(nodes), "graphs")
    check_between(nodes, node_file, 0, 2**31 - 1, "node counts")
    check_between(counts, count_file, 0, 2**40, "edge counts")
    node_ptr, edge_ptr = pointers(nodes.view(-1)), pointers(counts.view(-1))
    edges = with_rows(read_integers(edge_file, 2), edge_file, int(edge_ptr[-1]), f"edges in {count_file.name}")
    owner = row_of_entries(edge_ptr, len(edges))
    check_between(edges, edge_file, 0, nodes[owner] - 1, "that graph's node ids")
    src, dst = edges.add_(node_ptr[owner, None]).unbind(1)
    return node_ptr, src, dst


def _read_data(raw: Path, kind: str, rows: int) -> dict[str, Tensor]:
    """Features as "x", labels as "y", and a file such as `node_year` as "year". Only "x" keeps a single column."""
    files = {path.name[len(kind) + 1 : -len(".csv.gz")]: path for path in sorted(raw.glob(f"{kind}_*.csv.gz"))}
    files |= {"x": raw / f"{kind}-feat.csv.gz", "y": raw / f"{kind}-label.csv.gz"}
    data = {}
    for key, path in files.items():
        if path.exists():
            table = with_rows(read_numbers(path, gaps=key == "y"), path, rows, f"{kind}s")
            data[key] = table if key == "x" else table.squeeze(1)
    return data


def _read_splits(folder: Path, split: str | None, count: int, what: str) -> Splits:
    names = sorted(path.name for path in folder.glob("split/[!.]*") if path.is_dir())
    if split is None and not names:
        return {}
    if split is None and len(names) == 1:
        split = names[0]
    if split is None or split not in names:
        raise ValueError(f"split must name a folder in {folder / 'split'}, one of {names}, not {split!r}")
    splits = {}
    for part in ("train", "valid", "test"):
        path = folder / "split" / split / f"{part}.csv.gz"
        ids = read_integers(path, 1)
        check_between(ids, path, 0, count - 1, what)
        splits[part] = ids.view(-1)
    return splits
