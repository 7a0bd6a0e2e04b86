"""Ray's tasks behind the interface of `concurrent.futures`."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any

import ray

from sim_core.errors import InputError


class RayExecutor(futures.Executor):
    """Runs each task in a new process of the cluster that `ray.init` has joined.

    `options` are those of `ray.remote`. A task reserves no core unless `num_cpus` says so.
    `initializer` is called in each process, before its task.
    """

    def __init__(self, initializer: Callable[[], object] | None = None, **options: Any) -> None:
        require_cluster()
        self._initializer = initializer
        # Ray's own retries would restart an agent behind its launcher's back.
        remote: Any = ray.remote(**{"num_cpus": 0, **options, "max_retries": 0, "max_calls": 1})
        self._task = remote(_call)
        self._unfinished: set[futures.Future[Any]] = set()
        self._closed = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> futures.Future[Any]:
        if self._closed:
            raise RuntimeError("cannot schedule new futures after shutdown")
        reference = self._task.remote(self._initializer, functools.partial(fn, *args, **kwargs))
        task: futures.Future[Any] = futures.Future()

        def attend() -> None:
            with contextlib.suppress(futures.InvalidStateError):  # It was cancelled.
                try:
                    task.set_result(ray.get(reference))
                except Exception as error:
                    task.set_exception(error)

        def forget(_: object) -> None:
            self._unfinished.discard(task)
            if task.cancelled():
                task.set_running_or_notify_cancel()
                ray.cancel(reference, force=True)

        self._unfinished.add(task)
        task.add_done_callback(forget)
        threading.Thread(target=attend, daemon=True).start()
        return task

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._closed = True
        for task in list(self._unfinished) if cancel_futures else ():
            task.cancel()
        futures.wait(list(self._unfinished) if wait else [])


def require_cluster() -> None:
    """Raise `InputError` unless this process has joined a cluster."""
    if not ray.is_initialized():
        # Ray would start itself, with defaults that contact outside addresses.
        raise InputError("Call ray.init first, with the address of your cluster.")


def _call(initializer: Callable[[], object] | None, task: Callable[[], Any]) -> Any:
    # A task may move to the user's folder, whose files must not shadow what is imported later.
    sys.path[:] = filter(None, sys.path)
    if initializer:
        initializer()
    return task()
