"""Named node, edge or graph data, checked as it is set."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from gnnpipe.columns import ColumnLike, as_column
from gnnpipe.sparse import make_csr, split_sparse
from gnnpipe.tensors.inputs import check_rows

_ROW_KINDS = {"ndata": "nodes", "edata": "edges", "gdata": "graphs"}
Value = TypeVar("Value")


class Fields(dict[str, Tensor]):
    """A dict of columns on one device, each with `rows` rows. Where that is None, any shape or a string will do.

    Editors are told of tensors only, which nearly all columns are.
    The constructor trusts `tensors`; whatever is set later is converted and checked.
    """

    __slots__ = ("device", "name", "rows")

    def __init__(self, name: str, rows: int | None, device: torch.device, tensors: Mapping[str, Tensor]) -> None:
        dict.__init__(self, tensors)
        self.name, self.rows, self.device = name, rows, device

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
        dict.__setitem__(self, key, column)  # type: ignore[misc]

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
        old = state.get(self.name)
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
