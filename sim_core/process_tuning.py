"""Settings of simsweep's own processes: garbage collection, memory and open files."""

import atexit
import contextlib
import functools
import gc
import math
import os
import resource
import sys
from collections.abc import Iterator
from time import monotonic

RARELY = 100_000
AS_USUAL = 2000  # Python's own threshold since 3.13.
COLLECT_S = 0.25
MANY_MODULES = 300
MAX_OPEN_FILES = 1 << 20


def collect_rarely() -> None:
    """Collect garbage less often, as most objects are imports or records that stay in use."""
    gc.set_threshold(RARELY)
    atexit.register(gc.freeze)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Leave the many objects that the block's imports make out of all garbage collection."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


def collect_in_a_lull() -> None:
    """Collect now if that is soon due, when it would hold up a round of model calls."""
    if gc.get_count()[0] > RARELY // 4:
        gc.collect(0)


def allocate_plainly() -> None:
    """Have Arrow, once imported, use `malloc`. Its own pool holds 30 MB or so for each thread."""
    os.environ.update(plain_allocation())


def plain_allocation() -> dict[str, str]:
    """Return the variable that `allocate_plainly` sets."""
    return {"ARROW_DEFAULT_MEMORY_POOL": os.environ.get("ARROW_DEFAULT_MEMORY_POOL", "system")}


@contextlib.contextmanager
def collecting_as_usual() -> Iterator[None]:
    """Undo `collect_rarely` for a user's code, which may leave large garbage in every step."""
    before = gc.get_threshold()[0]
    gc.set_threshold(AS_USUAL if before == RARELY else before)
    try:
        yield
    finally:
        gc.set_threshold(before)


class Collector:
    """Collects what finished runs leave, which may be a few objects that hold large arrays."""

    def __init__(self) -> None:
        needed = gc.get_threshold()[0] == RARELY
        self._due = monotonic() + COLLECT_S if needed else math.inf
        if needed:
            _freeze_once(0)

    def after_run(self) -> None:
        """Collect, if that takes only a small share of the time."""
        if (began := monotonic()) >= self._due:
            gc.collect()
            _freeze_once(len(sys.modules) // MANY_MODULES)
            self._due = began + max(COLLECT_S, 50 * (monotonic() - began))


@functools.cache
def _freeze_once(imports: int) -> None:
    """Leave all that exists now out of later collections.

    `imports` is only the cache's key. It rises when a large library has been imported.
    """
    gc.freeze()


def allow_open_files() -> None:
    """Raise the limit on open files, which on many systems starts at 1,024 or 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
    while 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
        wanted //= 2  # macOS grants less than its hard limit says.


def job_environment() -> dict[str, str]:
    """Return the variables that make a job's results the same on either engine, and it quick."""
    # The hash seed fixes the order of sets of text. More threads would change the order of sums.
    threads = os.environ.get("OMP_NUM_THREADS", "1")
    # Without these, glibc hands each step's large arrays back, and faults them in again.
    keep = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
    return {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": threads, **keep}
