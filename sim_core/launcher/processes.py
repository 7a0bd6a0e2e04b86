"""An executor whose every task has a new process, which cannot outlive this one."""

import faulthandler
import io
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future
from multiprocessing.connection import Connection, Pipe
from typing import Any

from sim_core.child_process import Tethered, python_module
from sim_core.launcher.exchange import portable
from sim_core.launcher.mailboxes import AgentDied, pending

_STDERR = 2
_SIGNALS = {128 + number: number.name for number in signal.Signals}


class TetheredExecutor(Executor):
    """A task whose process dies raises `AgentDied`. All that a task started ends with it.

    `label` shows in their command lines, and `env` adds to their environment. What they print goes
    to standard error.
    """

    def __init__(self, label: str, env: Mapping[str, str] | None = None) -> None:
        self._label = label
        self._env = env or {}
        self._running: dict[Tethered, threading.Thread] = {}
        self._killed = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        order, task = pickle.dumps((fn, args, kwargs)), pending()
        ours, theirs = Pipe()
        with theirs:
            process = Tethered(
                python_module(__name__, self._label, str(theirs.fileno())),
                env={**os.environ, **self._env},
                output=_STDERR,
                pass_fd=theirs.fileno(),
            )

        def attend() -> None:
            try:
                with ours:
                    ours.send_bytes(order)
                    error, result = ours.recv()
                process.close()
            except (OSError, EOFError):
                error = AgentDied(_ending(process))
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


def _ending(process: Tethered) -> str:
    code = process.close()
    return f"its process ended with {_SIGNALS.get(code) or f'exit code {code}'}"


def _main(descriptor: str) -> None:
    faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # It is killed, not asked to leave.
    os.set_inheritable(int(descriptor), False)
    line = Connection(int(descriptor))
    try:
        fn, args, kwargs = line.recv()
        line.send((None, fn(*args, **kwargs)))
    except Exception as error:
        line.send((portable(error), None))


if __name__ == "__main__":
    _main(sys.argv[-1])
