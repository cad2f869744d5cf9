"""Stores in another process or on other machines."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from gnnpipe.distributed.conformance import check_store
from gnnpipe.distributed.flight import addresses
from gnnpipe.distributed.flight.limits import Limits
from gnnpipe.distributed.partitioned.shards import partition
from gnnpipe.distributed.partitioned.store import PartitionedStore

if TYPE_CHECKING:
    from gnnpipe.distributed.flight.client import RemoteStore, connect
    from gnnpipe.distributed.flight.server import GraphServer

__all__ = ["GraphServer", "Limits", "PartitionedStore", "RemoteStore", "check_store", "connect", "partition"]

_NEED_ARROW = {"connect": "client", "RemoteStore": "client", "GraphServer": "server"}

# Where saved pickles look for `RemoteStore` and `Address`.
sys.modules.update({f"{__name__}.client": sys.modules[__name__], f"{__name__}.addresses": addresses})


def __getattr__(name: str) -> Any:
    if name not in _NEED_ARROW:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        importlib.import_module("pyarrow.flight")
    except ImportError as error:
        raise ImportError(f"{name} needs Arrow Flight: pip install 'gnnpipe[flight]'") from error
    return getattr(importlib.import_module(f"{__name__}.flight.{_NEED_ARROW[name]}"), name)
