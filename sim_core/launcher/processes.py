"""An executor whose every task has a new process, which cannot outlive this one."""

import pickle
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from multiprocessing.connection import Connection
from typing import Any

from sim_core.launcher.fork_server import ForkedProcess, ForkServer
from sim_core.launcher.mailboxes import AgentDied, pending

_SIGNALS = {128 + number: number.name for number in signal.Signals}


class TetheredExecutor(Executor):
    """A task whose process dies raises `AgentDied`. All that a task started ends with it.

    `shutdown` closes the `server` too, unless that is `shared`.
    """

    def __init__(self, server: ForkServer, *, shared: bool = False) -> None:
        self._server, self._is_shared = server, shared
        self._running: dict[ForkedProcess, threading.Thread] = {}
        self._killed = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        order, task = pickle.dumps((fn, args, kwargs)), pending()
        process = self._server.fork()

        def attend() -> None:
            try:
                with Connection(process.pipe) as pipe:
                    pipe.send_bytes(order)
                    error, result = pipe.recv()
                process.close()
            except (OSError, EOFError):
                error = AgentDied(_ending(process.close()))
            del self._running[process]
            if error:
                task.set_exception(error)
            else:
                task.set_result(result)

        thread = self._running[process] = threading.Thread(target=attend, daemon=True)
        thread.start()
        if self._killed:
            process.close()
        return task

    def kill(self) -> None:
        """End all tasks, however they are stuck, and any that is submitted later."""
        self._killed = True
        for process in list(self._running):
            process.close()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for thread in list(self._running.values()) if wait else ():
            thread.join()
        if not self._is_shared:
            self._server.close()


def _ending(code: int | None) -> str:
    if code is None:
        return "its process was lost with the one that had started it"
    return f"its process ended with {_SIGNALS.get(code) or f'exit code {code}'}"
