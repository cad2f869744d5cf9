"""What all of gnnpipe's data types share: moving between devices, pickling, and guarding what they hand out."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor

from gnnpipe.columns import Rows, moved_sparse
from gnnpipe.fields import Fields
from gnnpipe.tensors.writes import Seal
from gnnpipe.topology import Topology

Self = TypeVar("Self", bound="Record")


class Loan(NamedTuple):
    """A tensor, or a dict of them, that was worked out from a record and handed to the user."""

    value: Any
    seals: list[Seal]


class Record:
    """An object whose attributes are dense tensors, or containers of them.

    A `cached_property` is derived state: it is neither moved nor pickled. Keep sparse tensors in
    loans alone, as torch cannot copy, share or reload all of them.
    """

    _loans: dict[str, Loan] | None = None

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
        self._settle()
        value = self._lent(name)
        if value is not None:
            return value
        if torch.compiler.is_compiling():
            return make(self)
        if torch.is_inference_mode_enabled():  # training may follow
            with torch.inference_mode(False):
                return self._lend(name, make)
        value = make(self)
        if isinstance(value, dict):
            seals = [Seal(tensor) for tensor in value.values()]
        else:
            seals = [Seal(value if value.layout == torch.strided else value.values())]
        return vars(self).setdefault("_loans", {}).setdefault(name, Loan(value, seals)).value

    def _settle(self) -> None:
        """Acts on every write to a loan. Whatever reads the record calls this first."""
        if self._loans is not None and not torch.compiler.is_compiling():
            for name, loan in list(self._loans.items()):
                for seal in loan.seals:
                    if seal.is_broken() and self._recall(name) is not None:
                        self._written(name, loan.value)

    def _recall(self, name: str) -> Any:
        """Ends a loan, and returns what was lent."""
        loan = self._loans.pop(name, None) if self._loans else None
        return None if loan is None else loan.value

    def _lent(self, name: str) -> Any:
        return self._loans[name].value if self._loans is not None and name in self._loans else None

    def _written(self, name: str, value: Any) -> None:
        raise ValueError(
            f"{name} of this {type(self).__name__} was written to in place, but its structure never changes, so the "
            f"write is dropped; change a .clone() of {name}, and build a new graph from that"
        )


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


def map_tensors(value: Any, move: Callable[[Tensor], Tensor]) -> Any:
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
