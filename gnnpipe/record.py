"""What all of gnnpipe's data types share: moving between devices, pickling, and guarding what they hand out."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import torch
from torch import Tensor

from gnnpipe.columns import Rows, moved_sparse
from gnnpipe.fields import Fields
from gnnpipe.tensors.lazy import announce
from gnnpipe.tensors.writes import write_count
from gnnpipe.topology import Topology

Self = TypeVar("Self", bound="Record")

_KINDS: dict[str, type["Record"]] = {}  # by name


class Record:
    """An object whose attributes are dense tensors, or containers of them.

    A `cached_property` is derived state: it is neither moved nor pickled. Keep sparse tensors in
    loans alone, as torch cannot copy, share or reload all of them.
    """

    # What was worked out and handed to the user, by name: a tensor or a dict of them, and its count of writes then.
    _loans: dict[str, tuple[Any, int]] | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("gnnpipe."):
            _KINDS[cls.__name__] = cls

    def to(self: Self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        """The same data on `device`."""
        if isinstance(device, torch.dtype):
            raise TypeError(f"device must be a device, not {device}; cast the tensors that you need one by one")
        return self.moved(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self: Self) -> Self:
        """The same data in page-locked memory, from which it reaches a GPU sooner."""
        return self.moved(lambda tensor: tensor.contiguous().pin_memory())

    def moved(self: Self, move: Callable[[Tensor], Tensor]) -> Self:
        """A copy that holds `move(tensor)` in place of each tensor."""
        result = object.__new__(type(self))
        result.__setstate__(map_tensors(self.__getstate__(), move))
        return result

    def __copy__(self: Self) -> Self:
        """The same tensors, in dicts of its own."""
        return self.moved(lambda tensor: tensor)

    def __reduce__(self) -> tuple[object, ...]:
        # Pickles name our classes without their modules, which are then free to move.
        kind = type(self)
        return blank, (kind.__name__ if _KINDS.get(kind.__name__) is kind else kind,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        kind = type(self)
        return {
            name: value
            for name, value in vars(self).items()
            if name != "_loans" and not isinstance(getattr(kind, name, None), cached_property)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _lend(self, name: str, make: Callable[[Any], Any]) -> Any:
        """`make(self)`, kept under `name`. Compiled code uses what is kept, but keeps nothing itself."""
        if self._loans is not None:
            self._settle()
            if name in self._loans:
                return self._loans[name][0]
        if torch.compiler.is_compiling():
            return make(self)
        if torch.is_inference_mode_enabled():  # training may follow
            with torch.inference_mode(False):
                return self._lend(name, make)
        value = make(self)
        return announce(self, name, vars(self).setdefault("_loans", {}).setdefault(name, (value, _writes(value)))[0])

    def _lent(self, name: str) -> Any:
        return self._loans[name][0] if self._loans is not None and name in self._loans else None

    def _recall(self, name: str) -> bool:
        """Ends a loan, if there is one."""
        return self._loans is not None and self._loans.pop(name, None) is not None

    def _settle(self) -> None:
        """Acts on every write to a loan. Whatever reads the record calls this first."""
        if self._loans is not None and not torch.compiler.is_compiling():
            for name, (value, count) in list(self._loans.items()):
                if _writes(value) != count and self._recall(name):
                    self._written(name, value)

    def _written(self, name: str, value: Any) -> None:
        raise ValueError(
            f"{name} of this {type(self).__name__} was written to in place, but its structure never changes, so the "
            f"write is dropped; change a .clone() of {name}, and build a new graph from that"
        )


def blank(kind: str | type[Record]) -> Record:
    """Pickles call this by name."""
    return object.__new__(_KINDS[kind] if isinstance(kind, str) else kind)


def _writes(value: Tensor | dict[Any, Tensor]) -> int:
    return write_count(value) if isinstance(value, Tensor) else sum(map(write_count, value.values()))


def _structure(make: Callable[[Any], Any]) -> property:
    """A property that is worked out once. Assigning to it raises, and a write into it raises at the next use."""
    name = make.__name__

    def read(self: Record) -> Any:
        return self._lend(name, make)

    def refuse(self: Record, value: object) -> NoReturn:
        self._recall(name)  # `+=` has written to it by now
        raise AttributeError(f"{name} cannot be set, as a {type(self).__name__}'s structure never changes; build anew")

    return property(read, refuse, doc=make.__doc__)


if TYPE_CHECKING:
    structure = property
else:
    structure = _structure


def map_tensors(value: object, move: Callable[[Tensor], Tensor]) -> Any:
    """`value` with `move` applied to each tensor in it, through records, dicts, lists and tuples."""
    if isinstance(value, Tensor):
        return moved_sparse(value, move) if value.layout == torch.sparse_csr else move(value)
    if isinstance(value, (Record, Topology, Rows)):
        return value.moved(move)
    if isinstance(value, Fields):
        device = move(torch.empty(0, device=value.device)).device
        return Fields(value.name, value.rows, device, {key: map_tensors(data, move) for key, data in value.items()})
    if isinstance(value, dict):
        return {key: map_tensors(item, move) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [map_tensors(item, move) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
