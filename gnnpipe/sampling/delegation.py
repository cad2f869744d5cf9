"""Hands a sampler's call on to a store."""

import inspect
from collections.abc import Callable
from typing import Any

from gnnpipe.arrays import ArrayLike
from gnnpipe.sampling.stores import store_method, store_seeds


def ask_store(sampler: Callable[..., Any], store: Any, seeds: ArrayLike, size: Any, **options: Any) -> Any:
    """Calls the store's `sample_NAME`, with those options that differ from the defaults of the sampler NAME."""
    method = store_method(store, f"sample_{sampler.__name__}")
    defaults = {name: parameter.default for name, parameter in inspect.signature(sampler).parameters.items()}
    changed = {
        name: value
        for name, value in options.items()
        if value is not None and (defaults[name] is None or value != defaults[name])
    }
    return method(store_seeds(store, seeds), size, **changed)
