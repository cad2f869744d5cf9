"""Named node, edge or graph data, checked as it is set."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from gnnpipe.columns import ColumnLike, as_column
from gnnpipe.sparse import make_csr, split_sparse
from gnnpipe.tensors.inputs import check_rows

_ROW_KINDS = {"ndata": "nodes", "edata": "edges", "gdata": "graphs"}
Value = TypeVar("Value")


def _removing(method: Callable[..., object]) -> Callable[..., object]:
    def remove(fields: "Fields", *arguments: object) -> object:
        fields.watch(None)
        return method(fields, *arguments)

    return remove


class Fields(dict[str, Tensor]):
    """A dict of columns on one device, each with `rows` rows. Where that is None, any shape or a string will do.

    Editors are told of tensors only, which nearly all columns are.
    The constructor trusts `tensors`; whatever is set later is converted and checked.
    """

    __slots__ = ("device", "memo", "name", "rows")

    def __init__(self, name: str, rows: int | None, device: torch.device, tensors: Mapping[str, Tensor]) -> None:
        dict.__init__(self, tensors)
        self.name, self.rows, self.device = name, rows, device
        self.memo: list[object] | None = None

    def watch(self, memo: list[object] | None) -> None:
        """Has `memo` emptied as soon as a column is set or removed. Any other is emptied now."""
        if self.memo is not None and self.memo is not memo:
            self.memo.clear()
        self.memo = memo

    @classmethod
    def checked(
        cls, name: str, rows: int | None, device: torch.device, data: Mapping[str, ColumnLike] | None
    ) -> "Fields":
        fields = cls(name, rows, device, {})
        fields.update(as_mapping(data, name))
        return fields

    def __setitem__(self, key: str, value: ColumnLike) -> None:
        if not isinstance(key, str):
            raise TypeError(f"the keys of {self.name} must be strings, not {key!r}")
        label = f"{self.name}[{key!r}]"
        column = value if isinstance(value, str) else as_column(value, label, self.device)
        if self.rows is not None:
            if isinstance(column, str):
                raise TypeError(f"{label} is one string, but needs one for each of {self.rows} {_ROW_KINDS[self.name]}")
            check_rows(column, label, self.rows, _ROW_KINDS[self.name])
        self.watch(None)
        dict.__setitem__(self, key, column)  # type: ignore[misc]

    if not TYPE_CHECKING:
        __delitem__, pop, popitem, clear = map(_removing, (dict.__delitem__, dict.pop, dict.popitem, dict.clear))

    def update(self, *others: object, **named: ColumnLike) -> None:
        for key, value in dict(*others, **named).items():
            self[key] = value

    def setdefault(self, key: str, default: object = None) -> Tensor:
        if key not in self:
            self[key] = default  # type: ignore[assignment]
        return self[key]

    def __ior__(self, other: Any) -> "Fields":  # type: ignore[override, misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[object, ...]:
        # torch can neither copy nor share a sparse tensor, so its parts travel.
        parts = {
            key: split_sparse(data, key) if getattr(data, "is_sparse_csr", False) else data
            for key, data in self.items()
        }
        return _restore, (self.name, self.rows, torch.empty(0, device=self.device), parts)


class FieldsAttribute:
    """Checks a dict that is assigned in place of `Fields`. Having no `__get__`, it costs reading nothing."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, instance: object, data: Mapping[str, ColumnLike]) -> None:
        state = vars(instance)
        if (old := state.get(self.name)) is not None:
            old.watch(None)
        state[self.name] = data if old is None or old is data else Fields.checked(old.name, old.rows, old.device, data)

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: type) -> Fields: ...


def _restore(name: str, rows: int | None, marker: Tensor, parts: dict[str, Any]) -> Fields:
    tensors = {key: make_csr(*data) if isinstance(data, tuple) else data for key, data in parts.items()}
    # The device travels as an empty tensor, so that torch.load's map_location applies to it.
    return Fields(name, rows, marker.device, tensors)


def as_mapping(data: Mapping[str, Value] | None, name: str) -> Mapping[str, Value]:
    if data is None:
        return {}
    if not isinstance(data, Mapping):
        raise TypeError(f'{name} must be a dict such as {{"x": tensor}}, not a {type(data).__name__}')
    return data
