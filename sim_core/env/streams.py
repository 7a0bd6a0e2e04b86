"""Named random streams. A stream depends on the seed, the replicate and its name, and no more."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator


def stream(seed: int, replicate: int, purpose: str) -> Generator:
    """Return the stream for `purpose`."""
    return Generator(PCG64(_entropy(seed, replicate, purpose)))


def seed_globals(seed: int, replicate: int) -> None:
    """Seed `random`, `numpy.random` and a loaded PyTorch, for plug-ins that draw from those."""
    if of_torch := _torch_generator():
        of_torch.manual_seed(_entropy(seed, replicate, "torch") >> 64)
    random.seed(_entropy(seed, replicate, "random"))
    np.random.seed(np.frombuffer(_entropy(seed, replicate, "numpy").to_bytes(16), ">u4").tolist())


def get_globals() -> tuple[Any, ...]:
    """Return the state of what `seed_globals` seeds."""
    version, words, gauss = random.getstate()
    of_torch = [generator.get_state().numpy()] if (generator := _torch_generator()) else []
    return version, np.array(words, np.uint32), gauss, np.random.get_state(), *of_torch


def set_globals(state: tuple[Any, ...]) -> None:
    """Take back what `get_globals` returned."""
    version, words, gauss, of_numpy, *of_torch = state
    random.setstate((version, tuple(words.tolist()), gauss))
    np.random.set_state(of_numpy)
    if of_torch and (generator := _torch_generator()):
        generator.set_state(sys.modules["torch"].from_numpy(of_torch[0].copy()))


@contextlib.contextmanager
def globals_set_aside() -> Iterator[None]:
    """Let other runs use the global streams during the block."""
    state = get_globals()
    try:
        yield
    finally:
        set_globals(state)


def _torch_generator() -> Any:
    return getattr(sys.modules.get("torch"), "default_generator", None)


def _entropy(seed: int, replicate: int, purpose: str) -> int:
    # Hashed, because NumPy gives [1, 2] and [1, 2, 0] the same stream.
    return int.from_bytes(hashlib.sha256(f"{seed} {replicate} {purpose}".encode()).digest()[:16])
