"""`partition`: a graph's shards, one saved folder per rank."""

import secrets
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Tensor

from gnnpipe.columns import Column, is_dense, take_rows
from gnnpipe.distributed.graphs import as_cpu_graph
from gnnpipe.graph import Graph
from gnnpipe.kernels.rows.ragged import concatenate_ranges, pointers, row_slices
from gnnpipe.storage.arrays import Stream, rows_per_chunk
from gnnpipe.storage.folders import Folder, new_folder
from gnnpipe.storage.objects import save_with_progress, size_of
from gnnpipe.tensors.inputs import as_int

Layout = Literal["replicated", "sharded"]
TOPOLOGIES: tuple[Layout, ...] = get_args(Layout)

_RUNS_PER_RANK = 1024  # at least, where there are that many nodes
_IDS_PER_STEP = 1 << 20


class Ownership(NamedTuple):
    """Runs of `2**shift` consecutive nodes are dealt out to the ranks in turn.

    So no table is needed to find a node, ranks get like shares however the ids are ordered, and
    writing a shard reads long stretches of the graph's files.
    """

    num_nodes: int
    num_ranks: int
    shift: int

    def locate(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Each node's rank, and its row in that rank's shard."""
        run = nodes >> self.shift
        turn = run // self.num_ranks
        return run - turn * self.num_ranks, nodes - ((run - turn) << self.shift)

    def count(self, rank: int) -> int:
        turns, rest = divmod(self.num_nodes, self.num_ranks << self.shift)
        return (turns << self.shift) + min(max(rest - (rank << self.shift), 0), 1 << self.shift)

    def nodes(self, rank: int, step: int) -> Iterator[Tensor]:
        """A rank's nodes, in the order of its rows, `step` at a time."""
        for start in range(0, self.count(rank), step):
            rows = torch.arange(start, min(start + step, self.count(rank)), device="cpu")
            yield rows + (((rows >> self.shift) * (self.num_ranks - 1) + rank) << self.shift)


def partition(
    graph: Graph | Tensor | Folder,
    folder: Folder,
    num_ranks: int,
    topology: Layout = "replicated",
    progress: bool = False,
) -> None:
    """Writes the shards that a `PartitionedStore` opens, in bounded memory. They appear once all are written.

    Args:
        graph: a Graph, or the folder that one was saved to.
        folder: a new or empty folder. It gets `rank-0`, `rank-1` and so on.
        num_ranks: how many processes will open it.
        topology: node data is always split. "replicated" writes all edges once more, to `topology`, for every
            rank to open; "sharded" gives each rank the edges into its own nodes.
        progress: show how far it is, on standard error.
    """
    num_ranks, folder = as_int(num_ranks, "num_ranks", 1), Path(folder)
    if topology not in TOPOLOGIES:
        raise ValueError(f"topology must be one of {TOPOLOGIES}, not {topology!r}")
    _check_unused(folder)
    graph = as_cpu_graph(graph)
    shift = max((graph.num_nodes // (num_ranks * _RUNS_PER_RANK)).bit_length() - 1, 0)
    ownership = Ownership(graph.num_nodes, num_ranks, shift)
    common = {"partition": secrets.token_hex(8), "ownership": ownership._asdict(), "num_edges": graph.num_edges}
    # An empty folder may be a mount point, which cannot be replaced, so it is filled from within.
    target = folder / "shards" if folder.exists() else folder
    with new_folder(target) as draft:
        _check_unused(folder)  # another call may have had its turn first
        if topology == "replicated":
            edges = Graph.from_topology(graph.topology, graph.edge_weight, edata=graph.edata)
            _save({**common, "graph": edges}, draft / "topology", "topology" if progress else None)
        for rank in range(num_ranks):
            shard = _Shard(graph, ownership, rank)
            ndata = {name: shard.per_node(table) for name, table in graph.ndata.items()}
            own_edges = shard.edges() if topology == "sharded" else None
            parts = {"rank": rank, "ndata": ndata, "gdata": graph.gdata, "edges": own_edges}
            _save(common | parts, draft / f"rank-{rank}", f"shard {rank + 1} of {num_ranks}" if progress else None)
        if target != folder:
            for part in list(draft.iterdir()):
                part.rename(folder / part.name)


def _check_unused(folder: Path) -> None:
    leftover = ".shards.gnnpipe."
    if folder.exists() and not (folder.is_dir() and all(entry.name.startswith(leftover) for entry in folder.iterdir())):
        raise FileExistsError(f"{folder} exists and is left as it is; partition into a new or empty folder")


def _save(part: object, folder: Path, title: str | None) -> None:
    done, total = 0, size_of(part)

    def advance(num_bytes: int) -> None:
        nonlocal done
        done += num_bytes
        if title and num_bytes:
            line = f"\r{title}: {100 * done // total}% of {total / 1e6:,.0f} MB"
            print(line, end="\n" * (done == total), file=sys.stderr, flush=True)

    save_with_progress(part, folder, advance)


def _gathered(column: Column, steps: Iterator[Tensor]) -> Column:
    """Rows of unequal size are no stream, so one rank's share of them is in memory."""
    return take_rows(column, torch.cat([torch.arange(0, device="cpu"), *steps]))


class _Shard:
    """One rank's part of each array, as a stream."""

    def __init__(self, graph: Graph, ownership: Ownership, rank: int) -> None:
        self.graph, self.ownership, self.rank = graph, ownership, rank

    def per_node(self, table: Tensor) -> Stream | Column:
        if not is_dense(table):
            return _gathered(table, self.ownership.nodes(self.rank, _IDS_PER_STEP))
        steps = self.ownership.nodes(self.rank, min(rows_per_chunk(table), _IDS_PER_STEP))
        shape = (self.ownership.count(self.rank), *table.shape[1:])
        return Stream(table.dtype, shape, (take_rows(table, nodes) for nodes in steps))

    def edges(self) -> dict[str, Any]:
        """Everything per edge is in the order of `indices`, which hold global ids."""
        graph, whole = self.graph, self.graph.topology
        total = sum(int(degree.sum()) for _, degree in self._rows())

        def per_edge(table: Tensor) -> Stream | Column:
            if not is_dense(table):
                return _gathered(table, map(whole.ids_at, self._positions(_IDS_PER_STEP)))
            steps = self._positions(min(rows_per_chunk(table), _IDS_PER_STEP))
            chunks = (take_rows(table, whole.ids_at(positions)) for positions in steps)
            return Stream(table.dtype, (total, *table.shape[1:]), chunks)

        def ids(bound: int, chunks: Iterator[Tensor], size: int = total) -> Stream:
            dtype = torch.int32 if bound < 2**31 - 1 else torch.int64
            return Stream(dtype, (size,), (chunk.to(dtype) for chunk in chunks))

        return {
            "indptr": ids(total, self._pointers(), self.ownership.count(self.rank) + 1),
            "indices": ids(
                graph.num_nodes, (whole.indices.index_select(0, at) for at in self._positions(_IDS_PER_STEP))
            ),
            "edge_ids": ids(graph.num_edges, map(whole.ids_at, self._positions(_IDS_PER_STEP))),
            "ids_ascend": whole.edge_ids is None,
            "weight": None if graph.edge_weight is None else per_edge(graph.edge_weight),
            "edata": {name: per_edge(table) for name, table in graph.edata.items()},
        }

    def _rows(self) -> Iterator[tuple[Tensor, Tensor]]:
        for nodes in self.ownership.nodes(self.rank, _IDS_PER_STEP):
            start, degree = row_slices(self.graph.topology.indptr, nodes)
            yield start.long(), degree.long()

    def _pointers(self) -> Iterator[Tensor]:
        ends = torch.zeros(1, dtype=torch.int64, device="cpu")
        yield ends
        for _, degree in self._rows():
            ends = degree.cumsum(0) + ends[-1]
            yield ends

    def _positions(self, step: int) -> Iterator[Tensor]:
        """Where the rank's edges are in the graph, `step` at a time, even if that cuts a row."""
        for start, degree in self._rows():
            indptr = pointers(degree)
            for low in range(0, int(indptr[-1]), step):
                first = int(torch.searchsorted(indptr, low, right=True)) - 1
                window = indptr[first : int(torch.searchsorted(indptr, low + step)) + 1]
                clipped = window.clamp(low, low + step)
                skipped = (clipped - window)[:-1]
                yield concatenate_ranges(start[first : first + len(skipped)] + skipped, clipped.diff())[1]
