"""Real processes on loopback: a graph service, and a proxy that adds latency in front of it."""

import contextlib
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.folders import CACHE, ROOT


def saved(name: str) -> Path:
    """The folder of a stand-in graph, without features."""
    import gnnpipe
    from benchmarks import graphs
    from gnnpipe.topology import Topology

    folder = CACHE / "graphs" / f"{name}.saved"
    if not folder.exists():
        indptr, indices = graphs.load(name)
        gnnpipe.save(gnnpipe.Graph.from_topology(Topology(indptr, indices, None, len(indptr) - 1)), folder)
    return folder


@contextlib.contextmanager
def running(*arguments: object) -> Iterator[tuple[str, int]]:
    """The address and process id of a Python process whose first line ends in its address."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()[-1], process.pid
        finally:
            process.kill()


def serving(folder: Path, port: int = 0) -> contextlib.AbstractContextManager[tuple[str, int]]:
    return running("-m", "gnnpipe", "serve", folder, "--port", port)


def delaying(address: str, seconds: float) -> contextlib.AbstractContextManager[tuple[str, int]]:
    return running("-m", __name__, address.rpartition(":")[2], seconds)


def _proxy(port: int, delay: float) -> None:
    """Holds back all that one client sends, which adds `delay` to each round trip."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
    for end in (client, server):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    held: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def forth() -> None:
        while True:
            due, data = held.get()
            time.sleep(max(due - time.perf_counter(), 0))
            server.sendall(data)

    def back() -> None:
        while data := server.recv(1 << 18):
            client.sendall(data)

    for direction in (forth, back):
        threading.Thread(target=direction, daemon=True).start()
    while data := client.recv(1 << 18):
        held.put((time.perf_counter() + delay, data))


if __name__ == "__main__":
    _proxy(int(sys.argv[1]), float(sys.argv[2]))
