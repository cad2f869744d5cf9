"""The store behind `connect`."""

import json
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from pyarrow import flight
from torch import Generator, Tensor

from gnnpipe.block import Block, Neighbors
from gnnpipe.distributed.flight.addresses import Address, bearer
from gnnpipe.distributed.flight.generators import lending
from gnnpipe.distributed.flight.service import Limits, Message
from gnnpipe.distributed.flight.wire import REFUSALS, Ids, decode, encode, unpack_blocks
from gnnpipe.distributed.partitioned.exchange import check_timeout
from gnnpipe.loading.source import store_times
from gnnpipe.loading.threads import is_abandoned
from gnnpipe.sampling.arguments import as_fanout, as_fanouts, check_generator
from gnnpipe.sampling.stores import as_names, named_data, store_seeds
from gnnpipe.storage.folders import Folder
from gnnpipe.tensors.inputs import ArrayLike, as_ids, as_int, as_tensor
from gnnpipe.tensors.times import Clock

Result = TypeVar("Result")

_CPU = torch.device("cpu")
_LOST = (flight.FlightUnavailableError, flight.FlightCancelledError, flight.FlightInternalError)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0  # seconds between tries


def connect(
    address: str,
    *,
    token: str | None = None,
    certificate: Folder | None = None,
    timeout: float = 60,
    retries: int = 20,
    edata: Sequence[str] | None = None,
) -> "RemoteStore":
    """The graph that `gnnpipe serve` holds, as a store.

    Args:
        address: "localhost:8815", or "grpc+tls://host:8815" for any other machine.
        token: the server's secret.
        certificate: a PEM file of the certificates to trust, in place of the system's.
        timeout: the seconds that a call may take, with all its tries.
        retries: how often a call tries again when the server is unreachable. The default lasts half a minute.
        edata: the edge data that blocks bring along; by default all.
    """
    return RemoteStore(Address.parse(address), token, certificate, timeout, retries, edata)


class RemoteStore:
    """Each method is one request. Threads may share it, and a pickled copy connects anew.

    Options are those of `sample_blocks`. `prob`, `edge_time` and `node_time` may also name the graph's data.
    """

    def __init__(
        self,
        address: Address,
        token: str | None,
        certificate: Folder | None,
        timeout: float,
        retries: int,
        edata: Sequence[str] | None,
    ) -> None:
        if not address.tls and (not address.is_loopback or certificate is not None):
            raise ValueError(
                f"address {address} has no TLS, which only loopback may lack; use {address._replace(tls=True)}"
            )
        check_timeout(timeout)
        self.address, self.timeout, self.retries = address, timeout, as_int(retries, "retries")
        self._arguments = address, token, certificate, timeout, retries, edata
        self._headers = [] if token is None else [(b"authorization", bearer(token).encode())]
        self._process, self._closed = os.getpid(), threading.Event()
        self._client = flight.FlightClient(
            str(address),
            tls_root_certs=None if certificate is None else Path(certificate).read_bytes(),
            generic_options=[
                ("grpc.initial_reconnect_backoff_ms", 100),
                ("grpc.max_reconnect_backoff_ms", 1000),
                ("grpc.enable_http_proxy", int(not address.is_loopback)),
            ],
        )
        description = self.describe()
        self.num_nodes: int = description["num_nodes"]
        self.num_edges: int = description["num_edges"]
        self.limits = Limits(**description["limits"])
        self._fingerprint = description["fingerprint"]
        self._edata = list(description["edata"]) if edata is None else as_names(edata, "edata")
        for name in self._edata:
            named_data(description["edata"], name, "edata")

    def describe(self) -> dict[str, Any]:
        """The graph's sizes and data, the server's limits, and its counts of requests and bytes so far."""
        (result,) = self._retrying(lambda options: list(self._client.do_action("describe", options)))
        return dict(json.loads(result.body.to_pybytes()))

    def sample_multilayer_neighbors(self, seeds: ArrayLike, fanouts: Sequence[int], **options: Any) -> list[Block]:
        return self.sample_with_features(seeds, fanouts, **options)[0]

    def sample_with_features(
        self, seeds: ArrayLike, fanouts: Sequence[int], x: Sequence[str] = (), y: Sequence[str] = (), **options: Any
    ) -> tuple[list[Block], dict[str, Tensor], dict[str, Tensor]]:
        names = {"edata": self._edata, "x": as_names(x, "x"), "y": as_names(y, "y")}
        reply = self._sample("blocks", seeds, options, fanouts=as_fanouts(fanouts), **names)
        return unpack_blocks(reply), reply["x"], reply["y"]

    def sample_neighbors(self, seeds: ArrayLike, fanout: int, **options: Any) -> Neighbors:
        reply = self._sample("neighbors", seeds, options, fanout=as_fanout(fanout))
        weight = torch.ones(1, device=_CPU).expand(len(reply["src"])) if reply["weight"] is None else reply["weight"]
        return Neighbors(reply["src"], reply["row"], reply["edge_ids"], weight)

    def fetch_features(self, name: str, nodes: ArrayLike) -> Tensor:
        rows: Tensor = self._ask("features", name=name, nodes=self._nodes(nodes, "nodes"))["rows"]
        return rows

    def edges_between(self, src: ArrayLike, dst: ArrayLike) -> tuple[Tensor, Tensor]:
        reply = self._ask("edges", src=self._nodes(src, "src"), dst=self._nodes(dst, "dst"))
        return reply["pairs"], reply["edge_ids"]

    def _nodes(self, nodes: ArrayLike, name: str) -> Ids:
        return Ids(store_seeds(self, as_tensor(nodes, name, _CPU), name), self.num_nodes)

    def _sample(self, method: str, seeds: ArrayLike, options: Message, **arguments: Any) -> Message:
        generator: Generator = options.pop("generator", None) or torch.default_generator
        check_generator(generator, _CPU)
        clock = Clock(_CPU)
        for name, value in options.items():
            if name == "exclude" and value is not None:
                options[name] = as_ids(value, name, mask_of=self.num_edges)
            elif name in ("edge_time", "node_time", "seed_time"):
                options[name] = store_times(clock, value, name)
            elif not isinstance(value, (str, int, float, type(None))):
                options[name] = as_tensor(value, name, exact=True)
        seeds = self._nodes(seeds, "seeds")
        with lending(generator) as state:
            reply = self._ask(method, seeds=seeds, options=options, generator=state, **arguments)
            # If another thread has drawn meanwhile, it must not be rewound.
            if not reply["generator"].equal(state) and generator.get_state().equal(state):
                generator.set_state(reply["generator"])
        return reply

    def _ask(self, method: str, **arguments: Any) -> Message:
        parts = encode({"method": method, "fingerprint": self._fingerprint, **arguments})
        self.limits.check("max_request_bytes", sum(map(len, parts)), "bytes")
        return self._retrying(partial(self._get, flight.Ticket(b"".join(part.data for part in parts))))

    def _get(self, ticket: Any, options: Any) -> Message:
        return decode(
            chunk.data.column(0).buffers()[1][: len(chunk.data)] for chunk in self._client.do_get(ticket, options)
        )

    def _retrying(self, attempt: Callable[[Any], Result]) -> Result:
        """Every try sends the same bytes, so whichever gets through has the same result."""
        if os.getpid() != self._process:
            raise RuntimeError("a connection does not survive a fork; use a loader's threads, or the 'spawn' method")
        deadline, pause, tries = time.monotonic() + self.timeout, _FIRST_PAUSE, 0
        while not self._closed.is_set():
            tries += 1
            try:
                seconds = max(deadline - time.monotonic(), 1e-3)
                return attempt(flight.FlightCallOptions(timeout=seconds, headers=self._headers))
            except flight.FlightTimedOutError:
                raise TimeoutError(f"{self.address} gave no answer within the timeout of {self.timeout} s") from None
            except flight.FlightUnauthenticatedError:
                raise PermissionError(f"{self.address} refused the token; pass the server's as token=") from None
            except flight.FlightServerError as error:
                kind, text = json.loads(error.extra_info) if error.extra_info else (None, error)
                raise REFUSALS.get(kind or "", RuntimeError)(f"{text} (from {self.address})") from None
            except _LOST as error:
                if tries > self.retries or time.monotonic() + pause > deadline or is_abandoned():
                    raise ConnectionError(
                        f"{self.address} was unreachable in {tries} tries; check that `gnnpipe serve` runs there, "
                        f"and that both sides agree on TLS: {error}"
                    ) from None
            self._closed.wait(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        raise ValueError(f"the connection to {self.address} is closed; connect again")

    def close(self) -> None:
        """Later calls fail, and those that wait to try again give up."""
        self._closed.set()
        self._client = None  # Arrow closes it once the calls under way have let go of it

    def __enter__(self) -> "RemoteStore":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteStore, self._arguments

    def __repr__(self) -> str:
        return f"RemoteStore('{self.address}', num_nodes={self.num_nodes}, num_edges={self.num_edges})"
