"""A graph service on Arrow Flight. Each request is one DoGet, with the message as its ticket."""

import hmac
import json
import logging
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow
import torch
from pyarrow import flight

from gnnpipe.distributed.flight.addresses import DEFAULT_PORT, Address, bearer
from gnnpipe.distributed.flight.service import Limits, Service
from gnnpipe.distributed.flight.wire import REFUSALS, decode, encode, in_chunks
from gnnpipe.distributed.partitioned.shards import as_cpu_graph
from gnnpipe.storage.folders import Folder
from gnnpipe.tensors.inputs import as_int
from gnnpipe.tensors.mapping import Array

_SCHEMA = pyarrow.schema([("bytes", pyarrow.uint8())])
_log = logging.getLogger(__name__)


class GraphServer:
    """Serves a graph, or the folder that it was saved to, from threads of this process until it is closed.

    Args:
        host: any address but loopback needs `token`, `certificate` and `key`.
        port: 0 takes a free one; `address` then names it.
        token: the secret that clients must show.
        certificate, key: PEM files, which turn TLS on.
        limits: the most that one request may ask for.
        num_threads: requests that are worked on at once; others wait. By default one per core.
    """

    def __init__(
        self,
        graph: Any,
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
        options = {
            "middleware": {} if token is None else {"token": _TokenCheck(bearer(token))},
            "tls_certificates": [(Path(certificate).read_bytes(), Path(key).read_bytes())]
            if certificate and key
            else [],
        }
        service = Service(as_cpu_graph(graph), limits or Limits())
        threads = (os.cpu_count() or 1) if num_threads is None else as_int(num_threads, "num_threads", 1)
        try:
            self._endpoint = _Endpoint(service, threads, str(address), **options)
        except pyarrow.ArrowException as error:
            raise OSError(
                f"cannot listen on {address}: the port is taken, or the host or key is wrong ({error})"
            ) from None
        self.address = str(address._replace(port=self._endpoint.port))

    def close(self) -> None:
        """Stops listening, once the requests under way are answered."""
        self._endpoint.shutdown()
        self._endpoint.workers.shutdown()

    def __enter__(self) -> "GraphServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Endpoint(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, service: Service, num_threads: int, location: str, **options: Any) -> None:
        self.service = service
        # Flight's own threads come and go without bound, and each would need scratch memory of its own.
        self.workers = ThreadPoolExecutor(num_threads, "gnnpipe-server")
        self.counts = Counter(requests=0, request_bytes=0, reply_bytes=0)
        self.lock = threading.Lock()
        super().__init__(location, **options)

    def do_action(self, context: Any, action: Any) -> list[bytes]:
        if action.type != "describe":
            raise flight.FlightServerError("the only action is 'describe'")
        with self.lock:
            return [json.dumps(self.service.description | {"counts": self.counts}).encode()]

    def do_get(self, context: Any, ticket: Any) -> Any:
        request = ticket.ticket
        self.count(requests=1, request_bytes=len(request))
        try:
            self.service.limits.check("max_request_bytes", len(request), "bytes")
            chunks = self.workers.submit(self.reply, context, request).result()
        except Exception as error:
            kind = next((name for name, kind in REFUSALS.items() if isinstance(error, kind)), None)
            if kind is None:
                _log.exception("a request failed")
            # The details travel in a header, which has to be short.
            text = str(error)[:600] if kind else "the request failed; the server's log has the cause"
            refusal = json.dumps([kind, text], ensure_ascii=False).encode(errors="replace")
        else:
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
    def __init__(self, expected: str) -> None:
        self.expected = expected.encode()

    def start_call(self, info: Any, headers: dict[str, list[str]]) -> None:
        if not hmac.compare_digest("".join(headers.get("authorization", [])).encode(), self.expected):
            raise flight.FlightUnauthenticatedError("the token is missing or wrong")
