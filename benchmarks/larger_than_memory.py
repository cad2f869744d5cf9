"""An epoch from a saved graph of over 8 GB, and the anonymous memory that it takes. Needs Linux.

python -m benchmarks.larger_than_memory [--folder PATH]
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from pathlib import Path

import torch

import gnnpipe
from benchmarks import graphs
from benchmarks.suites._samplers import csc

GRAPH, FEATURES, SEEDS, FANOUTS = "small-x1000", 200, 50_000, [15, 10, 5]
LIMIT_GB = 2


def write(folder: Path) -> None:
    """Every feature of a node is its id, so that each gathered row can be checked."""
    adj = csc(GRAPH)
    x = torch.arange(adj.shape[0], dtype=torch.float32)[:, None].expand(-1, FEATURES)
    gnnpipe.save(gnnpipe.Graph(adj, ndata={"x": x}), folder)


def anonymous_gb() -> float:
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) * 1024 / 1e9


def run_epoch(folder: Path) -> float:
    """Returns the peak of anonymous memory, read every few milliseconds."""
    readings, is_over = [anonymous_gb()], threading.Event()

    def watch() -> None:
        while not is_over.wait(0.005):
            readings.append(anonymous_gb())

    threading.Thread(target=watch, daemon=True).start()
    graph = gnnpipe.load(folder)
    seeds = torch.randperm(graph.num_nodes)[:SEEDS]
    loader = gnnpipe.NodeLoader(graph, seeds, FANOUTS, x="x", batch_size=1024, shuffle=True)
    start, rows = time.perf_counter(), 0
    for mb in loader:
        assert mb.x[:, -1].equal(mb.blocks[0].src_nodes.float())
        rows += len(mb.x)
    is_over.set()
    print(f"{len(loader)} batches of 1,024 seeds, {FANOUTS}: {rows:,} rows in {time.perf_counter() - start:.1f} s")
    return max(readings)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="where to keep the graph between runs; by default it is deleted")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch, "graph")
        if not folder.exists():
            with multiprocessing.get_context("spawn").Pool(1) as pool:  # its memory is not the epoch's
                pool.apply(write, [folder])
        size = sum(path.stat().st_size for path in folder.rglob("*")) / 1e9
        print(f"{graphs.label(GRAPH)} with {FEATURES} features: {size:.1f} GB on disk")
        peak = run_epoch(folder)
    print(f"peak anonymous memory {peak:.2f} GB, against a limit of {LIMIT_GB} GB")
    return int(peak >= LIMIT_GB)


if __name__ == "__main__":
    raise SystemExit(main())
