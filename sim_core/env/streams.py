"""Named random streams. A stream depends on the seed, the replicate and its name, and no more."""

import contextlib
import hashlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator


def stream(seed: int, replicate: int, purpose: str) -> Generator:
    """Return the stream for `purpose`."""
    return Generator(PCG64(_entropy(seed, replicate, purpose)))


def seed_globals(seed: int, replicate: int) -> None:
    """Seed `random` and `numpy.random`, for plug-ins that use them rather than their stream."""
    random.seed(_entropy(seed, replicate, "random"))
    np.random.seed(np.frombuffer(_entropy(seed, replicate, "numpy").to_bytes(16), ">u4").tolist())


def get_globals() -> tuple[Any, ...]:
    """Return the state of `random` and `numpy.random`."""
    version, words, gauss = random.getstate()
    return version, np.array(words, np.uint32), gauss, np.random.get_state()


def set_globals(state: tuple[Any, ...]) -> None:
    """Take back what `get_globals` returned."""
    version, words, gauss, of_numpy = state
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(of_numpy)


@contextlib.contextmanager
def globals_set_aside() -> Iterator[None]:
    """Let other runs use the global streams during the block."""
    state = get_globals()
    try:
        yield
    finally:
        set_globals(state)


def _entropy(seed: int, replicate: int, purpose: str) -> int:
    # Hashed, because NumPy gives [1, 2] and [1, 2, 0] the same stream.
    return int.from_bytes(hashlib.sha256(f"{seed} {replicate} {purpose}".encode()).digest()[:16])
