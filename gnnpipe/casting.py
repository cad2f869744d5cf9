"""Lets a trainer's precision plugin cast the floats inside blocks and batches.

Lightning looks for tensors in dataclasses: it deep-copies one, maps each field, and sets the results on the copy.
"""

from collections.abc import Iterator
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from gnnpipe.record import Record

Self = TypeVar("Self", bound="Castable")


@dataclass
class _Floats:
    tensors: list[Tensor]

    def __iter__(self) -> Iterator[Tensor]:
        """Nothing, so that `self.log` does not take their rows for a batch's size."""
        return iter(())


@dataclass(init=False, repr=False, eq=False)
class _OneField:
    _floats: _Floats


class Castable(Record, _OneField):
    """A record that is also a dataclass, whose one field stands for all its floating-point tensors."""

    @property
    def _floats(self) -> _Floats:
        found = _Floats([])

        def note(tensor: Tensor) -> Tensor:
            found.tensors += [tensor] * tensor.is_floating_point()
            return tensor

        self.moved(note)
        return found

    @_floats.setter
    def _floats(self, floats: _Floats) -> None:
        if floats.tensors:
            cast = iter(floats.tensors)
            self.__dict__ = vars(self.moved(lambda tensor: next(cast) if tensor.is_floating_point() else tensor))

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        first = next(iter(memo.values()), None)
        if isinstance(first, _Floats):  # a plugin asks, and is about to replace all that it could change
            return copy(self) if first.tensors else self
        result = object.__new__(type(self))
        result.__setstate__(deepcopy(self.__getstate__(), memo))
        return result
