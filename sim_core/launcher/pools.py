"""What the launcher needs of Python's pools, and no public API gives.

This is the only file that uses their private names. The launcher's tests fail if one moves.
"""

import copy
import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from typing import Any

# A child that is forked while another is being started would hide that one's death.
_starting = threading.Lock()


def workers_of(executor: Executor) -> int | None:
    """Return the size of a thread or process pool, or None for another executor."""
    return getattr(executor, "_max_workers", None)


def before_pools_are_joined(function: Callable[[], None]) -> None:
    """Call `function` at exit. `atexit` would be too late, as Python first waits for all tasks."""
    threading._register_atexit(function)  # type: ignore[attr-defined]


class SeparatePools(Executor):
    """Runs each task in a pool of one, with the context and initializer of `pattern`.

    When a process of a shared pool dies, the pool kills the others and takes no more work.
    """

    def __init__(self, pattern: Any) -> None:
        self._pattern = pattern
        self._closers: list[threading.Thread] = []

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        pattern = self._pattern
        pool: ProcessPoolExecutor = copy.copy(pattern)  # So that a subclass stays one.
        with _starting:
            ProcessPoolExecutor.__init__(
                pool, 1, pattern._mp_context, pattern._initializer, pattern._initargs
            )
            task = pool.submit(_tied_to_parent, fn, *args, **kwargs)
            closer = threading.Thread(target=_close_after, args=(task, pool))
            closer.start()
            self._closers = [*filter(threading.Thread.is_alive, self._closers), closer]
        return task

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._pattern.shutdown(wait, cancel_futures=cancel_futures)
        for closer in self._closers if wait else ():
            closer.join()


def _close_after(task: Future[Any], pool: Executor) -> None:
    task.exception()
    pool.shutdown()


def _tied_to_parent(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    global _starting
    _starting = threading.Lock()  # A forked copy is held for ever.
    threading.Thread(target=exit_with_parent, daemon=True).start()
    return fn(*args, **kwargs)
