"""The store behind `connect`."""

import json
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
import torch
from pyarrow import flight
from torch import Tensor

from gnnpipe.block import Block, Neighbors
from gnnpipe.distributed.flight.addresses import Address
from gnnpipe.distributed.flight.layers import unpack_blocks
from gnnpipe.distributed.flight.limits import Limits
from gnnpipe.distributed.flight.tokens import bearer, published_token
from gnnpipe.distributed.partitioned.exchange import check_timeout
from gnnpipe.distributed.wire import REFUSALS, Ids, Message, as_bytes, decode
from gnnpipe.graph import Subgraph
from gnnpipe.hetero import HeteroBlock, Relation
from gnnpipe.hetero.names import ByRelation
from gnnpipe.hetero.subgraph import HeteroSubgraph
from gnnpipe.loading.threads import is_abandoned
from gnnpipe.sampling.arguments import TypedFanouts, as_fanout, check_generator, per_layer
from gnnpipe.sampling.stores import as_names, named_data
from gnnpipe.sampling.walks import Walks
from gnnpipe.storage.folders import Folder
from gnnpipe.storage.objects import from_content
from gnnpipe.tensors.inputs import ArrayLike, as_ids, as_int, as_tensor, check_range
from gnnpipe.tensors.scratch import node_table
from gnnpipe.tensors.times import Clock, as_array, as_nanoseconds

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from gnnpipe.distributed.options import (
        BlockOptions,
        LayerOptions,
        Options,
        PinSageOptions,
        SubgraphOptions,
        WalkOptions,
    )

Seeds = ArrayLike | Mapping[str, ArrayLike]
Rows = Tensor | dict[str, Tensor]  # on a typed graph, by node type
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
        token: the server's secret. None is needed for a server of this user's on this machine that was given none.
        certificate: a PEM file of the certificates to trust, in place of the system's.
        timeout: the seconds that a call may take, with all its tries, before a TimeoutError.
        retries: how often a call tries again when the server is unreachable, before a ConnectionError. The default
            lasts half a minute.
        edata: the names of the edge data that blocks bring along; by default all.
    """
    return RemoteStore(Address.parse(address), token, certificate, timeout, retries, edata)


class RemoteStore:
    """What `connect` returns. Each method is one request. Threads may share it, and a pickled copy connects anew.

    Options are those of gnnpipe's own samplers. `prob`, `edge_time` and `node_time` may name the graph's data.
    For a `HeteroGraph`, whatever is per node is a dict by node type, and whatever is per edge a dict by relation.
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
        node_table(0, _CPU)  # as for a local sampler, freed memory is then kept for the next call
        self.address, self.timeout, self.retries = address, timeout, as_int(retries, "retries")
        self._arguments = address, token, certificate, timeout, retries, edata
        self._finds_token = token is None and address.is_loopback
        self._headers = _headers(token)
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
        self.num_nodes: Any = description["num_nodes"]  # an int, or a dict of those by node type
        self.num_edges: Any = description["num_edges"]  # an int, or a dict of those by relation
        self.reverse_of: dict[Relation, Relation] = description["reverse_of"]
        self._is_typed = isinstance(self.num_nodes, dict)
        self.limits = Limits(**description["limits"])
        self._fingerprint = description["fingerprint"]
        self._edata = None if edata is None else as_names(edata, "edata")
        homes = description["edata"].values() if self._is_typed else [description["edata"]]
        for name in self._edata or ():
            named_data({key: kind for data in homes for key, kind in data.items()}, name, "edata")

    def describe(self) -> dict[str, Any]:
        """The graph's sizes and data, the server's limits, and its counts of requests and bytes so far."""
        (result,) = self._retrying(lambda options: list(self._client.do_action("describe", options)))
        return decode([result.body])

    def sample_multilayer_neighbors(
        self, seeds: Seeds, fanouts: TypedFanouts, **options: "Unpack[BlockOptions]"
    ) -> list[Block] | list[HeteroBlock]:
        """What `sample_blocks` returns."""
        return self._blocks("blocks", seeds, fanouts, options)[0]

    def sample_with_features(
        self,
        seeds: Seeds,
        fanouts: TypedFanouts,
        x: Sequence[str] = (),
        y: Sequence[str] = (),
        **options: "Unpack[BlockOptions]",
    ) -> tuple[list[Block] | list[HeteroBlock], dict[str, Rows], dict[str, Rows]]:
        """The blocks, the rows of each `x` for `blocks[0].src_nodes`, and those of each `y` for the seeds."""
        return self._blocks("blocks", seeds, fanouts, options, x, y)

    def sample_labor_blocks(
        self, seeds: Seeds, fanouts: TypedFanouts, **options: "Unpack[Options]"
    ) -> list[Block] | list[HeteroBlock]:
        """What `labor_blocks` returns."""
        return self._blocks("labor_blocks", seeds, fanouts, options)[0]

    def sample_pinsage_blocks(
        self, seeds: Seeds, fanouts: Sequence[int], **options: "Unpack[PinSageOptions]"
    ) -> list[Block] | list[HeteroBlock]:
        """What `pinsage_blocks` returns."""
        return self._blocks("pinsage_blocks", seeds, fanouts, options)[0]

    def sample_subgraph_blocks(
        self, seeds: Seeds, num_layers: int, **options: "Unpack[SubgraphOptions]"
    ) -> list[Block] | list[HeteroBlock]:
        """What `subgraph_blocks` returns."""
        self.limits.check("max_layers", as_int(num_layers, "num_layers", 1), "layers")
        return self._blocks("subgraph_blocks", seeds, [-1] * num_layers, options)[0]

    def sample_subgraph(
        self, seeds: Seeds, hops: int | None, **options: "Unpack[Options]"
    ) -> Subgraph | HeteroSubgraph:
        """What `khop_subgraph` returns, or with None for `hops`, `induced_subgraph`."""
        reply = self._sample("subgraph", seeds, options, hops=None if hops is None else as_int(hops, "hops"))
        subgraph: Subgraph | HeteroSubgraph = from_content(reply["subgraph"])
        return subgraph

    def sample_random_walks(self, seeds: Seeds, length: int, **options: "Unpack[WalkOptions]") -> Walks:
        """What `random_walks` returns."""
        return Walks(**self._sample("walks", seeds, options, length=as_int(length, "length")))

    def sample_neighbors(self, seeds: ArrayLike, fanout: int, **options: "Unpack[LayerOptions]") -> Neighbors:
        """What `sample_neighbors` returns."""
        reply = self._sample("neighbors", seeds, options, fanout=as_fanout(fanout))
        weight = torch.ones(len(reply["src"]), device=_CPU) if reply["weight"] is None else reply["weight"]
        return Neighbors(reply["src"], reply["row"], reply["edge_ids"], weight)

    @overload
    def fetch_features(self, name: str, nodes: Mapping[str, ArrayLike]) -> dict[str, Tensor]: ...
    @overload
    def fetch_features(self, name: str, nodes: ArrayLike) -> Tensor: ...
    def fetch_features(self, name: str, nodes: object) -> object:
        """The named node data of `nodes`; by type, for those of their types that have it."""
        return self._ask("node_data", name=name, ids=_ids(nodes, "nodes", self.num_nodes))["rows"]

    @overload
    def fetch_edge_data(self, name: str, edge_ids: ByRelation[ArrayLike]) -> dict[Relation, Tensor]: ...
    @overload
    def fetch_edge_data(self, name: str, edge_ids: ArrayLike) -> Tensor: ...
    def fetch_edge_data(self, name: str, edge_ids: object) -> object:
        """The named edge data of `edge_ids`; by relation, for those of their relations that have it."""
        return self._ask("edge_data", name=name, ids=_ids(edge_ids, "edge_ids", self.num_edges))["rows"]

    @overload
    def edges_between(self, src: ArrayLike, dst: ArrayLike) -> tuple[Tensor, Tensor]: ...
    @overload
    def edges_between(
        self, src: ArrayLike, dst: ArrayLike, relations: Sequence[Relation | str]
    ) -> dict[Relation, tuple[Tensor, Tensor]]: ...
    def edges_between(self, src: ArrayLike, dst: ArrayLike, relations: Sequence[Relation | str] | None = None) -> Any:
        """For every edge `src[i] -> dst[i]`, its `i` and its id; on a typed graph, in each of `relations`."""
        src, dst = _ids(src, "src", self.num_nodes), _ids(dst, "dst", self.num_nodes)
        return self._ask("edges", src=src, dst=dst, relations=relations)["found"]

    def _blocks(
        self,
        method: str,
        seeds: Seeds,
        fanouts: TypedFanouts,
        options: Mapping[str, Any],
        x: object = (),
        y: object = (),
    ) -> tuple[list[Block] | list[HeteroBlock], dict[str, Rows], dict[str, Rows]]:
        fanouts = [_each(as_fanout, fanout, f"fanouts[{i}]") for i, fanout in enumerate(per_layer(fanouts))]
        names = {"edata": self._edata, "x": as_names(x, "x"), "y": as_names(y, "y")}
        reply = self._sample(method, seeds, options, fanouts=fanouts, **names)
        return unpack_blocks(reply), reply["x"], reply["y"]

    def _sample(self, method: str, seeds: Seeds, options: Mapping[str, Any], **arguments: object) -> Message:
        """The server draws under a seed from the caller's generator."""
        given = dict(options)
        check_generator(generator := given.pop("generator", None), _CPU)
        for name, value in given.items():
            given[name] = _ids(value, name, self.num_edges) if name == "exclude" else _each(_option, value, name)
        seeds = _ids(seeds, "seeds", self.num_nodes)
        seed = int(torch.randint(2**62, (), generator=generator, device=_CPU))
        return self._ask(method, seeds=seeds, options=given, seed=seed, **arguments)

    def _ask(self, method: str, **arguments: object) -> Message:
        request = as_bytes({"method": method, "fingerprint": self._fingerprint, **arguments})
        self.limits.check("max_request_bytes", len(request), "bytes")
        return self._retrying(partial(self._get, flight.Ticket(request)))

    def _get(self, ticket: object, options: object) -> Message:
        return decode(
            chunk.data.column(0).buffers()[1][: len(chunk.data)] for chunk in self._client.do_get(ticket, options)
        )

    def _retrying(self, attempt: Callable[[Any], Result]) -> Result:
        """Every try sends the same bytes, so whichever gets through has the same result."""
        if os.getpid() != self._process:
            raise RuntimeError("a connection does not survive a fork; use a loader's threads, or the 'spawn' method")
        deadline, pause, tries = time.monotonic() + self.timeout, _FIRST_PAUSE, 0
        while not self._closed.is_set():
            tries, headers = tries + 1, self._headers
            try:
                seconds = max(deadline - time.monotonic(), 1e-3)
                return attempt(flight.FlightCallOptions(timeout=seconds, headers=headers))
            except flight.FlightTimedOutError:
                raise TimeoutError(f"{self.address} gave no answer within the timeout of {self.timeout} s") from None
            except flight.FlightUnauthenticatedError:
                # Each server makes a token of its own, also after a restart.
                self._headers = _headers(published_token(self.address.port)) if self._finds_token else headers
                if self._headers != headers:
                    continue
                raise PermissionError(
                    f"{self.address} refused the token; pass the server's as token=. "
                    "One that was given none lets in only its own user, on its own machine and port"
                ) from None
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

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteStore, self._arguments

    def __repr__(self) -> str:
        return f"RemoteStore('{self.address}', num_nodes={self.num_nodes}, num_edges={self.num_edges})"


def _headers(token: str | None) -> list[tuple[bytes, bytes]]:
    return [] if token is None else [(b"authorization", bearer(token))]


def _each(convert: Callable[[Any, str], Any], value: object, name: str) -> Any:
    """`convert` on a value, or on each one in a dict."""
    if isinstance(value, Mapping):
        return {key: _each(convert, item, f"{name}[{key!r}]") for key, item in value.items()}
    return None if value is None else convert(value, name)


def _ids(given: object, name: str, count: int | Mapping[Any, int]) -> Any:
    """Ids or masks. Those of a typed graph are checked by the server, which knows what their keys mean."""
    if not isinstance(count, int) or given is None:
        return _each(lambda ids, label: as_tensor(ids, label, _CPU), given, name)
    ids = as_ids(given, name, _CPU, mask_of=count)
    check_range(ids, name, count, "edges" if name in ("exclude", "edge_ids") else "nodes")
    return Ids(ids, count)


def _option(value: object, name: str) -> Any:
    """In a form that the server's sampler reads just as it would read `value`."""
    if isinstance(value, (str, int, float, Tensor)) or name == "metapath":
        return value
    if name == "window" and isinstance(value, (timedelta, np.timedelta64)):
        return np.asarray(getattr(value, "asm8", value), "m8[ns]")  # pandas keeps its nanoseconds there
    if name.partition("[")[0].endswith("_time"):
        dates = as_nanoseconds(as_array(value, name), name)
        return Clock(_CPU).read(value, name) if dates is None else dates.view("M8[ns]")
    return value.item() if isinstance(value, np.generic) else as_tensor(value, name, _CPU, exact=True)
