"""The command line: `gnnpipe serve` and `gnnpipe partition`."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict

import torch

from gnnpipe import distributed
from gnnpipe.distributed.flight.addresses import DEFAULT_PORT
from gnnpipe.distributed.partitioned.shards import TOPOLOGIES

_LIMITS = asdict(distributed.Limits())


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    try:
        options.run(options)
    except (OSError, ImportError, ValueError, TypeError, IndexError) as error:
        sys.exit(f"gnnpipe {options.command}: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("gnnpipe", description="Serve or partition a graph that gnnpipe.save wrote.")
    commands = parser.add_subparsers(dest="command", required=True)

    serve = commands.add_parser(
        "serve",
        help="answer sampling requests from gnnpipe.connect",
        epilog="Only you can connect, unless GNNPIPE_TOKEN is set: then anyone can who passes that token.",
    )
    serve.set_defaults(run=_serve)
    serve.add_argument("folder", help="a saved graph")
    serve.add_argument("--host", default="127.0.0.1", help="any but loopback needs a token and TLS (%(default)s)")
    serve.add_argument("--port", type=int, default=DEFAULT_PORT, help="0 takes a free one (%(default)s)")
    serve.add_argument("--certificate", metavar="PEM", help="for TLS, with --key")
    serve.add_argument("--key", metavar="PEM", help="the certificate's private key")
    serve.add_argument("--threads", type=int, metavar="N", help="requests worked on at once (one per core)")
    for name, value in _LIMITS.items():
        serve.add_argument(f"--{name.replace('_', '-')}", type=int, default=value, metavar="N", help="(%(default)s)")

    partition = commands.add_parser("partition", help="write a shard per rank, for PartitionedStore")
    partition.set_defaults(run=_partition)
    partition.add_argument("folder", help="a saved graph")
    partition.add_argument("shards", help="a new folder")
    partition.add_argument("--ranks", type=int, required=True, metavar="N", help="the processes that will open it")
    partition.add_argument(
        "--topology", choices=TOPOLOGIES, default=TOPOLOGIES[0], help="whether edges are split too (%(default)s)"
    )
    return parser


def _serve(options: argparse.Namespace) -> None:
    server = distributed.GraphServer(
        options.folder,
        options.host,
        options.port,
        token=os.environ.get("GNNPIPE_TOKEN"),  # not an argument, which other users could see
        certificate=options.certificate,
        key=options.key,
        limits=distributed.Limits(**{name: getattr(options, name) for name in _LIMITS}),
        num_threads=options.threads,
    )
    torch.set_num_threads(1)  # requests run side by side, each on one core
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server, suppress(KeyboardInterrupt):
        print(f"Serving {options.folder} at {server.address}", flush=True)
        while True:
            time.sleep(1)  # a signal that reaches one of gRPC's threads does not wake this one


def _partition(options: argparse.Namespace) -> None:
    distributed.partition(options.folder, options.shards, options.ranks, options.topology, sys.stderr.isatty())
    print(f"Wrote {options.ranks} shards to {options.shards}, with a {options.topology} topology")


if __name__ == "__main__":
    main()
