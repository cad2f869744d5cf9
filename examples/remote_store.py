"""An epoch from a graph in another process, at one request per batch.

    python examples/remote_store.py

This script makes a random graph and starts `gnnpipe serve` itself. It needs `pip install 'gnnpipe[flight]'`.
"""

import subprocess
import sys
import tempfile

import torch

import gnnpipe


def random_graph(num_nodes: int = 20_000, num_edges: int = 300_000) -> gnnpipe.Graph:
    src, dst = torch.randint(num_nodes, (2, num_edges))
    ndata = {"x": torch.randn(num_nodes, 32), "y": torch.randint(7, (num_nodes,))}
    return gnnpipe.Graph.from_edges(src, dst, ndata=ndata)


def use(address: str, graph: gnnpipe.Graph) -> None:
    with gnnpipe.connect(address) as store:
        # "x" and "y" name the server's node data, which comes back with the blocks.
        loader = gnnpipe.NodeLoader(store, torch.arange(5000), [10, 5], x="x", y="y", batch_size=500, shuffle=True)
        rows = sum(len(batch.x) for batch in loader)
        counts = store.describe()["counts"]
        print(f"{len(loader)} batches in {counts['requests']} requests: {rows:,} rows, {counts['reply_bytes']:,} bytes")

        batch = next(iter(loader))
        print(f"The rows are the graph's: {batch.x.equal(graph.ndata['x'][batch.blocks[0].src_nodes])}")


def main() -> None:
    graph = random_graph()
    with tempfile.TemporaryDirectory() as folder:
        gnnpipe.save(graph, folder)
        command = [sys.executable, "-m", "gnnpipe", "serve", folder, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                use(server.stdout.readline().split()[-1], graph)  # its first line ends in its address
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
