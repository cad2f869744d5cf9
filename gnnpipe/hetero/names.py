"""How users name node types and relations."""

import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

# (source type, name, destination type)
Relation = tuple[str, str, str]

Value = TypeVar("Value")
# By a relation's three parts, or by a middle name that no other has.
ByRelation = Mapping[Relation, Value] | Mapping[str, Value] | Mapping[Relation | str, Value]


class Schema(NamedTuple):
    """The names in a typed graph, in order."""

    types: Collection[str]
    relations: Collection[Relation]
    reverse_of: Mapping[Relation, Relation] | None


_brief = reprlib.Repr()
_brief.maxlist, _brief.maxstring = 8, 100


def check_relation(key: object, name: str) -> None:
    if not (isinstance(key, tuple) and len(key) == 3 and all(isinstance(part, str) for part in key)):
        raise TypeError(f"the keys of {name} must be three strings, such as ('user', 'buys', 'item'), not {key!r}")


def find_relation(key: object, relations: Collection[Relation], name: str) -> Relation:
    """The relation that `key` names: in full, or by a middle name that no other has."""
    if isinstance(key, tuple) and key in relations:
        return key
    matches = [relation for relation in relations if relation[1] == key] if isinstance(key, str) else []
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"{name} names {key!r}, which could be any of {_brief.repr(matches)}; give all three parts")
    raise ValueError(f"{name} names {key!r}, which is no relation; there are {_brief.repr(list(relations))}")


def has_relation(key: object, relations: Collection[Relation]) -> bool:
    return key in relations or any(key == name for _, name, _ in relations)


def by_relation(values: Any, relations: Collection[Relation], name: str) -> dict[Relation, Any]:
    """A user's dict, with each key spelt out in full."""
    _check_mapping(values, name, "relation", relations)
    if all(map(relations.__contains__, values)):
        return dict(values)
    named: dict[Any, list[Relation]] = {}
    for relation in relations:
        named.setdefault(relation[1], []).append(relation)
    found: dict[Relation, Any] = {}
    for key, value in values.items():
        relation = find_relation(key, named.get(key, relations), name)
        if relation in found:
            raise ValueError(f"{name} names {relation} twice; keep one of the two")
        found[relation] = value
    return found


def by_type(values: Any, node_types: Collection[str], name: str) -> dict[str, Any]:
    """A user's dict, whose keys are all node types."""
    _check_mapping(values, name, "node type", node_types)
    for key in values:
        if key not in node_types:
            raise ValueError(f"{name} names {key!r}, which is no node type; there are {_brief.repr(list(node_types))}")
    return dict(values)


@contextmanager
def naming(argument: str, key: str | Relation) -> Iterator[None]:
    """Adds the type or relation to the errors of a check that knows only the argument's name."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(str(error).replace(argument, f"{argument}[{key!r}]", 1)) from None


def _check_mapping(values: object, name: str, what: str, keys: Collection[Any]) -> None:
    if not isinstance(values, Mapping):
        example = f", such as {{{next(iter(keys))!r}: ...}}" if keys else ""
        raise TypeError(f"{name} must be a dict by {what}{example}, not a {type(values).__name__}")
