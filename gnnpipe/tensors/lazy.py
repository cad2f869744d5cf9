"""Attributes that are computed on first use."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, overload
from weakref import ref

import torch

Value = TypeVar("Value")

# For an object, whom to tell the name and value of each lazy attribute that is computed: so a loader learns them.
_listeners: dict[ref[object], Callable[[str, Any], None]] = {}


def listen(owner: object, listener: Callable[[str, Any], None]) -> None:
    # A `WeakKeyDictionary` would run Python code whenever a batch dies, and a Ctrl-C that lands there is lost.
    _listeners[ref(owner, _listeners.pop)] = listener


def announce(owner: object, name: Any, value: Value) -> Value:
    if (listener := _listeners.get(ref(owner))) is not None:
        listener(name, value)
    return value


class derived(cached_property[Value]):
    """A `cached_property` that training can use even if it was first read under `torch.inference_mode`.

    Under `torch.compile` it is computed in the program and not kept, so that the next call meets the same object.
    """

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Any: ...
    @overload
    def __get__(self, instance: object, owner: Any = None) -> Value: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        if torch.compiler.is_compiling():
            return self.func(instance)
        if torch.is_inference_mode_enabled():
            with torch.inference_mode(False):
                return self.__get__(instance)
        value = instance.__dict__[self.attrname] = self.func(instance)
        return announce(instance, self.attrname, value)
