"""Learns which lazy attributes a loop reads from its batches, so that workers can compute just those ahead."""

from contextlib import suppress
from functools import partial
from typing import Any

from gnnpipe.record import Record
from gnnpipe.tensors.lazy import listen

# The way from a batch to an attribute. A step is whether it takes an attribute rather than an item, and its name.
Path = tuple[tuple[bool, Any], ...]


class Reads:
    def __init__(self) -> None:
        self._paths: dict[Path, None] = {}  # in the order that they were first read

    def listen(self, value: object, path: Path = ()) -> None:
        """Notes each lazy attribute that is computed from now on, on `value` or on a record within it."""
        is_record = isinstance(value, Record)
        if is_record:
            listen(value, partial(self._note, path))
            value = vars(value)
        if isinstance(value, (list, tuple, dict)):
            for key, part in list(value.items()) if isinstance(value, dict) else enumerate(value):
                if isinstance(part, (Record, list, tuple, dict)):
                    self.listen(part, (*path, (is_record, key)))

    def _note(self, path: Path, name: str, value: object) -> None:
        path = (*path, (True, name))
        self._paths[path] = None
        self.listen(value, path)

    def prepare(self, batch: object) -> None:
        """Computes on `batch` what was noted on others."""
        for path in list(self._paths):  # the loop may add one meanwhile
            value: Any = batch
            with suppress(AttributeError, LookupError, TypeError):  # batches need not be alike
                for is_attribute, key in path:
                    value = getattr(value, key) if is_attribute else value[key]
