"""The stores under load, with real processes on loopback. Needs Linux.

python -m benchmarks.stores soak       # 8 clients for a minute: errors, and the server's memory
python -m benchmarks.stores restart    # the server killed and restarted in the middle of an epoch
python -m benchmarks.stores accuracy   # Cora on 1, 2 and 4 ranks, under torchrun
python -m benchmarks.stores memory     # memory per rank and bytes per batch, on the products stand-in
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import torch
import torch.distributed as dist

import gnnpipe
from benchmarks.folders import CACHE, ROOT, real_data
from benchmarks.suites import _services as services
from gnnpipe.distributed import PartitionedStore, partition

FANOUTS = [15, 10, 5]
FEATURES = 100
SETUPS = [(1, "sharded"), *itertools.product((2, 4), ("replicated", "sharded"))]


def resident_mb(process: int | str = "self") -> tuple[float, float]:
    """Anonymous memory, and pages of mapped files."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{process}/status").read_text().splitlines())
    anonymous, mapped = (int(fields[key].split()[0]) * 1024 / 1e6 for key in ("RssAnon", "RssFile"))
    return anonymous, mapped


def save_with_features(name: str, folder: Path) -> Path:
    graph = gnnpipe.load(services.saved(name))
    graph.ndata["x"] = torch.arange(graph.num_nodes).float()[:, None].expand(-1, FEATURES)
    gnnpipe.save(graph, folder / "graph")
    return folder / "graph"


def soak(folder: Path, clients: int = 8, seconds: int = 60) -> None:
    with services.serving(save_with_features("arxiv", folder)) as (address, server), ExitStack() as stack:
        command = [sys.executable, "-m", __spec__.name, "client", address, str(seconds)]
        options = {"cwd": ROOT, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [stack.enter_context(subprocess.Popen(command, **options)) for _ in range(clients)]
        for process in processes:
            process.stdout.readline()
        with ThreadPoolExecutor(clients) as pool:
            outputs = pool.map(lambda process: process.communicate("go\n")[0], processes)
            for tenth in range(1, 11):
                time.sleep(seconds / 10)
                print(f"{tenth * seconds / 10:3.0f} s: the server has {resident_mb(server)[0]:.0f} MB of its own")
        failed = sum(process.returncode != 0 for process in processes)
        print(f"{sum(int(output or 0) for output in outputs):,} batches; {failed} of {clients} clients failed")


def client(address: str, seconds: str) -> None:
    """With no retries, so that no error is hidden."""
    torch.set_num_threads(1)
    torch.manual_seed(os.getpid())
    store, batches = gnnpipe.connect(address, retries=0), 0
    input("ready\n")
    deadline = time.monotonic() + int(seconds)
    while time.monotonic() < deadline:
        seeds = torch.randint(store.num_nodes, (int(torch.randint(1, 129, ())),))
        blocks, x, _ = store.sample_with_features(seeds, FANOUTS, x=["x"])
        assert x["x"][:, -1].equal(blocks[0].src_nodes.float())
        batches += 1
    print(batches)


def restart(folder: Path) -> None:
    graph = save_with_features("arxiv", folder)
    with ExitStack() as server:
        address, _ = server.enter_context(services.serving(graph))
        loader = gnnpipe.NodeLoader(gnnpipe.connect(address), range(20_000), FANOUTS, x="x", batch_size=256)
        epochs: list[list[int]] = [[], []]
        for epoch in epochs:
            loader.set_epoch(0)
            for batch in loader:
                epoch.append(zlib.crc32(batch.x.numpy().data, zlib.crc32(batch.blocks[0].edge_ids.numpy().data)))
                if epoch is epochs[1] and len(epoch) == len(loader) // 2:
                    server.close()
                    server.enter_context(services.serving(graph, int(address.rpartition(":")[2])))
    print(f"{len(epochs[1])} batches; the same as without the restart: {epochs[0] == epochs[1]}")


def torchrun(ranks: int, *arguments: object) -> str:
    """Ranks meet through files, since torch's TCP store listens on every interface."""
    environment = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as meeting:
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--local-addr=127.0.0.1"]
        command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={meeting}/agents"]
        command += [*map(str, arguments), f"--init-method=file://{meeting}/ranks"]
        return subprocess.check_output(
            command, cwd=ROOT, env=os.environ | environment | {"PYTHONPATH": str(ROOT)}, text=True, timeout=240
        )


def accuracy(folder: Path, runs: int = 5) -> None:
    example, cora = ROOT / "examples" / "partitioned_store.py", real_data("planetoid/cora.npz")
    if cora is None:
        sys.exit("planetoid/cora.npz not found: set GNNPIPE_DATA")
    command = [sys.executable, "-m", "examples.partitioned_store", folder / "graph", "--save", cora]
    subprocess.run(command, cwd=ROOT, check=True)
    for ranks, topology in SETUPS:
        partition(folder / "graph", folder / "shards", ranks, topology)
        lines = torchrun(ranks, example, folder / "shards", f"--runs={runs}").splitlines()
        scores = [100 * float(line.split()[-1]) for line in lines]
        print(f"{ranks} ranks, {topology}: {statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}%", flush=True)
        shutil.rmtree(folder / "shards")


def memory(folder: Path) -> None:
    graph = save_with_features("products", folder)
    for ranks, topology in SETUPS:
        with subprocess.Popen(
            [
                sys.executable,
                "-m",
                "gnnpipe",
                "partition",
                graph,
                folder / "shards",
                f"--ranks={ranks}",
                f"--topology={topology}",
            ],
            cwd=ROOT,
            stdout=subprocess.DEVNULL,
        ) as process:
            start, peak = time.monotonic(), 0.0
            while process.poll() is None:
                with suppress(KeyError):  # it has just ended
                    peak = max(peak, resident_mb(process.pid)[0])
                time.sleep(0.02)
        print(
            f"{ranks} ranks, {topology}: partitioned in {time.monotonic() - start:.0f} s with {peak:.0f} MB of its own"
        )
        print("  " + torchrun(ranks, "-m", __spec__.name, "rank", folder / "shards"), end="", flush=True)
        shutil.rmtree(folder / "shards")


def rank(folder: str, init_method: str, steps: int = 20, batch_size: int = 64) -> None:
    number, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", init_method, rank=number, world_size=ranks)
    before, store = resident_mb(), PartitionedStore(folder)
    seeds = torch.randperm(store.num_nodes, generator=torch.Generator().manual_seed(0))[: steps * batch_size * ranks]
    model, opening = 0, store.counts
    for batch in gnnpipe.NodeLoader(store, seeds, FANOUTS, x="x", batch_size=batch_size, distributed=True):
        assert batch.x[:, -1].equal(batch.blocks[0].src_nodes.float())
        sampling = sum(12 * block.num_dst + 8 * block.num_edges for block in batch.blocks)
        model += ((4 + 4 * FEATURES) * len(batch.x) + sampling * (store.graph is None)) * (ranks - 1) / ranks
    grown = [after - start for after, start in zip(resident_mb(), before, strict=True)]
    sent, calls = ((store.counts[key] - opening[key]) / steps for key in ("sent_bytes", "collectives"))
    means = torch.tensor([*grown, sent / 1e6, model / steps / 1e6]) / ranks
    dist.all_reduce(means)
    if number == 0:
        text = "a rank gains {:.0f} MB of its own and maps {:.0f} MB; a batch sends {:.2f} MB (model: {:.2f})"
        print(text.format(*means.tolist()), f"in {calls:.0f} collectives")
    time.sleep(0.5)  # on torch 2.3, destroying a gloo group just after a collective can deadlock
    dist.destroy_process_group()


def main() -> None:
    runs = {run.__name__: run for run in (soak, restart, accuracy, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=[*runs, "client", "rank"], help="the last two are started by the others")
    parser.add_argument("arguments", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument("--init-method", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.what == "client":
        client(*options.arguments)
    elif options.what == "rank":
        rank(*options.arguments, init_method=options.init_method)
    else:
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            runs[options.what](Path(folder))


if __name__ == "__main__":
    main()
