"""A graph service on Arrow Flight. Each request is one DoGet, with the message as its ticket."""

import hmac
import json
import logging
import os
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow
import torch
from pyarrow import flight
from torch import Tensor

from gnnpipe.distributed.flight.addresses import DEFAULT_PORT, Address
from gnnpipe.distributed.flight.limits import Limits
from gnnpipe.distributed.flight.service import Service
from gnnpipe.distributed.flight.tokens import bearer, publish_token, token_file
from gnnpipe.distributed.graphs import as_cpu_graph
from gnnpipe.distributed.wire import REFUSALS, as_bytes, decode, encode, in_chunks
from gnnpipe.graph import Graph
from gnnpipe.hetero import HeteroGraph
from gnnpipe.storage.folders import Folder, read_manifest, stamp
from gnnpipe.storage.objects import digest
from gnnpipe.tensors.inputs import as_int
from gnnpipe.tensors.mapping import Array

_MAX_DIGESTED = 1 << 30  # bytes of a folder that are read at the start, in about a second
_SCHEMA = pyarrow.schema([("bytes", pyarrow.uint8())])
_log = logging.getLogger(__name__)


class GraphServer:
    """Serves a graph, or the folder that it was saved to, from threads of this process until it is closed.

    Args:
        host: any address but loopback needs `token`, `certificate` and `key`.
        port: 0 takes a free one; `address` then names it.
        token: the secret that clients must show. By default the server makes one, which `connect` finds if it is
            called by the same user on the same machine.
        certificate, key: PEM files, which turn TLS on.
        limits: the most that one request may ask for.
        num_threads: requests that are worked on at once; others wait. By default one per core.
    """

    def __init__(
        self,
        graph: Graph | HeteroGraph | Tensor | Folder,
        host: str = "127.0.0.1",
        port: int = DEFAULT_PORT,
        *,
        token: str | None = None,
        certificate: Folder | None = None,
        key: Folder | None = None,
        limits: Limits | None = None,
        num_threads: int | None = None,
    ) -> None:
        if (certificate is None) != (key is None):
            raise ValueError("TLS needs both certificate and key")
        if as_int(port, "port") > 65535:
            raise ValueError(f"port must be at most 65535, not {port}")
        address = Address(host, port, certificate is not None)
        if not address.is_loopback and not (address.tls and token):
            raise ValueError(
                f"host {host!r} is not loopback, so other machines could read the graph: "
                "it needs a token, and a certificate and key for TLS"
            )
        guard = _TokenCheck(None if token is None else bearer(token))
        tls = [(Path(certificate).read_bytes(), Path(key).read_bytes())] if certificate and key else []
        threads = (os.cpu_count() or 1) if num_threads is None else as_int(num_threads, "num_threads", 1)
        service = Service(*_identified(graph), limits or Limits())
        try:
            self._endpoint = _Endpoint(
                service, threads, str(address), middleware={"token": guard}, tls_certificates=tls
            )
        except pyarrow.ArrowException as error:
            raise OSError(
                f"cannot listen on {address}: the port is taken, or the host or key is wrong ({error})"
            ) from None
        self.address = str(address._replace(port=self._endpoint.port))
        self._token_file: Path | None = None
        if token is None:  # only now, as the file of a port that is taken is another server's
            try:
                guard.expected = bearer(publish_token(self._endpoint.port))
            except OSError:
                self.close()
                raise
            self._token_file = token_file(self._endpoint.port)

    def close(self) -> None:
        """Stops listening, once the requests under way are answered."""
        if self._token_file is not None:
            self._token_file.unlink(missing_ok=True)
            self._token_file = None
        self._endpoint.shutdown()
        self._endpoint.workers.shutdown()

    def __enter__(self) -> "GraphServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _identified(given: Graph | HeteroGraph | Tensor | Folder) -> tuple[Graph | HeteroGraph, str]:
    """With a name that no other graph has: a digest of its content, or of its files' stamps if they are huge."""
    folder = Path(given) if isinstance(given, (str, os.PathLike)) else None
    while True:
        manifest = folder and read_manifest(folder)
        graph = as_cpu_graph(given, typed=True)
        stamped = folder and manifest and stamp(folder, manifest, _MAX_DIGESTED)
        if manifest == (folder and read_manifest(folder)):  # or else a save came in between
            return graph, stamped or digest(graph)


class _Window:
    """Lets each connection have only so many replies in the making or unread. Its other requests wait."""

    def __init__(self, size: int) -> None:
        self.size, self.open, self.changed = size, Counter[str](), threading.Condition()

    def enter(self, peer: str, context: Any) -> None:
        with self.changed:
            while not self.changed.wait_for(lambda: self.open[peer] < self.size, 0.2):
                if context.is_cancelled():
                    raise flight.FlightCancelledError("the client stopped waiting")
            self.open[peer] += 1

    def leave(self, peer: str) -> None:
        with self.changed:
            self.open -= Counter([peer])
            self.changed.notify_all()


class _Endpoint(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, service: Service, num_threads: int, location: str, **options: Any) -> None:
        self.service = service
        # Flight's own threads come and go without bound, and each would need scratch memory of its own.
        self.workers = ThreadPoolExecutor(num_threads, "gnnpipe-server")
        self.window = _Window(num_threads + 1)
        self.counts = Counter(requests=0, request_bytes=0, reply_bytes=0)
        self.lock = threading.Lock()
        super().__init__(location, **options)

    def do_action(self, context: Any, action: Any) -> list[bytes]:
        if action.type != "describe":
            raise flight.FlightServerError("the only action is 'describe'")
        with self.lock:
            counts = dict(self.counts)
        return [as_bytes(self.service.describe() | {"counts": counts})]

    def do_get(self, context: Any, ticket: Any) -> Any:
        request, peer = ticket.ticket, context.peer()
        self.count(requests=1, request_bytes=len(request))
        self.window.enter(peer, context)
        try:
            self.service.limits.check("max_request_bytes", len(request), "bytes")
            chunks = self.workers.submit(self.reply, context, request).result()
        except Exception as error:
            self.window.leave(peer)
            kind = next((name for name, kind in REFUSALS.items() if isinstance(error, kind)), None)
            if kind is None:
                _log.exception("a request failed")
            # The details travel in a header, which has to be short.
            text = str(error)[:600] if kind else "the request failed; the server's log has the cause"
            refusal = json.dumps([kind, text], ensure_ascii=False).encode(errors="replace")
        else:
            weakref.finalize(chunks[0], self.window.leave, peer)  # Arrow lets go of it once all is sent, or lost
            self.count(reply_bytes=sum(map(len, chunks)))
            columns = (
                pyarrow.Array.from_buffers(pyarrow.uint8(), len(c), [None, pyarrow.py_buffer(c)]) for c in chunks
            )
            return flight.RecordBatchStream(pyarrow.Table.from_arrays([pyarrow.chunked_array(columns)], schema=_SCHEMA))
        raise flight.FlightServerError("the request was refused", refusal)

    # Each operation is cheaper in this mode, and an index of a request's times is found again by their values.
    @torch.inference_mode()
    def reply(self, context: Any, data: bytes) -> list[Array]:
        if context.is_cancelled():
            raise ValueError("the client stopped waiting")
        try:
            request = decode([data], len(data))
        except ValueError as error:
            raise ValueError(f"the request is malformed: {error}") from None
        parts = encode(self.service.answer(request))
        self.service.limits.check("max_reply_bytes", sum(map(len, parts)), "bytes in its reply")
        return list(in_chunks(parts))

    def count(self, **amounts: int) -> None:
        with self.lock:
            self.counts.update(amounts)


class _TokenCheck(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def __init__(self, expected: bytes | None) -> None:
        self.expected = expected

    def start_call(self, info: object, headers: dict[str, list[str]]) -> None:
        if self.expected is None:
            raise flight.FlightUnavailableError("the server is starting")
        if not hmac.compare_digest("".join(headers.get("authorization", [])).encode(), self.expected):
            raise flight.FlightUnauthenticatedError("the token is missing or wrong")
