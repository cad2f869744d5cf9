"""A generator's state travels with a request and comes back, so a service draws what a local call would."""

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

# The start of the state of torch's Mersenne Twister: seed, words left, whether seeded, next word.
_HEAD = struct.Struct("<QiiQ")
_WORDS = 624
_SHAPE = Generator().get_state().shape

_lent: set[int] = set()
_returned = threading.Condition()


@contextmanager
def lending(generator: Generator) -> Iterator[Tensor]:
    """The generator's state, for one request at a time: two with one state would draw the same numbers."""
    with _returned:
        _returned.wait_for(lambda: id(generator) not in _lent)
        _lent.add(id(generator))
    try:
        yield generator.get_state()
    finally:
        with _returned:
            _lent.remove(id(generator))
            _returned.notify_all()


def restored(state: Any) -> Generator:
    """A generator in a state that came from a client."""
    generator = Generator()
    if isinstance(state, Tensor) and state.dtype == torch.uint8 and state.shape == _SHAPE:
        data = state.numpy()
        _, left, seeded, position = _HEAD.unpack_from(data.data)
        words = np.frombuffer(data, np.uint32, 2 * _WORDS, _HEAD.size)[2::2]
        # torch checks the two counts only one by one, and takes a state that yields zeros for ever.
        if seeded and 0 < left <= _WORDS and position + left <= _WORDS + 1 and words.any():
            return generator.set_state(state)
    raise ValueError("generator must be the state of a torch.Generator on the CPU")
