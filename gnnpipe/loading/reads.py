"""Learns which lazy attributes a loop reads from its batches, so that workers can compute just those ahead."""

from collections.abc import Hashable
from typing import Any

from gnnpipe.record import Record
from gnnpipe.tensors.lazy import listeners
from gnnpipe.topology import Topology


class Reads:
    """What was read at one place in a batch, such as `blocks[1]`, and at the places below it."""

    def __init__(self) -> None:
        self._names: dict[str, Reads] = {}
        self._parts: dict[Hashable, Reads] = {}

    def prepare(self, value: Any) -> None:
        """Computes on `value` what was read from those before it, and listens for more."""
        if isinstance(value, (Record, Topology)):
            for name, below in list(self._names.items()):  # the loop may add one meanwhile
                below.prepare(getattr(value, name, None))
            listeners[value] = self._note
        elif isinstance(value, (list, tuple, dict)):
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(part, (Record, list, tuple, dict)):
                    (self._parts.get(key) or self._parts.setdefault(key, Reads())).prepare(part)

    def _note(self, name: str, value: Any) -> None:
        (self._names.get(name) or self._names.setdefault(name, Reads())).prepare(value)
