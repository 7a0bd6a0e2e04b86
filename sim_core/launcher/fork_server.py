"""A process that imports modules once, and then forks a copy of itself for each task.

A command starts it before its own imports, so that the two load side by side. Each copy stands
behind a keeper of its own, and all end with the server.
"""

import contextlib
import faulthandler
import importlib
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from sim_core import process_tuning
from sim_core.child_process import Tethered, fork, keep, python_module, socket_pair

_STDERR = 2
_PID_BYTES = 8
_FOR_ANY_AGENT = ("sim_core.launcher.agent", "sim_core.launcher.sockets")

_loaded_in: dict[str, str] = {}  # In a server and its copies, the environment that it started in.


class ForkedProcess:
    """One copy. It runs the task that is sent to the descriptor `pipe`, which its user closes."""

    def __init__(self, line: socket.socket, pipe: int) -> None:
        self.pipe = pipe
        self._line = line
        self._closing = threading.Lock()
        self._said = b""

    def begin(self, streams: Sequence[int]) -> bool:
        """Hand it its descriptors 0 to 2, if any. Return False if it has died."""
        with socket.socket(fileno=os.dup(self.pipe)) as pipe, contextlib.suppress(OSError):
            pipe.setblocking(True)
            return bool(socket.send_fds(pipe, [b"."], streams))
        return False

    def release(self) -> None:
        """Do not wait for one that is ending. Its keeper still ends all that it started."""
        self._line.close()

    def close(self) -> int | None:
        """End it and all it started. Return its exit code, unless its keeper was killed too."""
        with self._closing, self._line, contextlib.suppress(OSError):
            self._line.shutdown(socket.SHUT_WR)
            self._line.settimeout(60)
            while more := self._line.recv(_PID_BYTES):
                self._said += more
            if len(self._said) == _PID_BYTES:
                os.killpg(int.from_bytes(self._said), signal.SIGKILL)
        return self._said[_PID_BYTES] if len(self._said) > _PID_BYTES else None


class ForkServer:
    """Starts at once, with `env` added to its environment, and again if it has died.

    `modules` show in the command lines of its copies. What those print goes to standard error.
    A process that is itself such a copy, with these modules and this environment, and has started
    no thread, forks its server and so waits for no import.

    Copies end with the server and with this process, unless they `stop_themselves`.
    """

    def __init__(
        self,
        modules: Sequence[str],
        env: Mapping[str, str] | None = None,
        *,
        stop_themselves: bool = False,
    ) -> None:
        self._stop_themselves = stop_themselves
        self._modules, self._env = modules, {**os.environ, **(env or {})}
        self._lock = threading.Lock()
        self._spares: list[ForkedProcess] = []
        is_ready = _loaded_in == self._env and all(module in sys.modules for module in modules)
        self._start(by_forking=is_ready and threading.active_count() == 1)

    def fork(self, streams: Sequence[int] = ()) -> ForkedProcess:
        """Return a new copy, without waiting for it. `streams` become its descriptors 0 to 2."""
        with self._lock:
            while self._spares:
                if (copy := self._spares.pop(0)).begin(streams):
                    return copy
                _dismiss(copy)
            (copy := self._order()).begin(streams)
            return copy

    def fork_ahead(self, count: int) -> None:
        """Have just `count` copies wait for the next calls of `fork`, which are then quicker."""
        with self._lock:
            while len(self._spares) > count:
                _dismiss(self._spares.pop())
            for _ in range(count - len(self._spares)):
                self._spares.append(self._order())

    def close(self) -> None:
        """End the server and its copies."""
        while self._spares:
            _dismiss(self._spares.pop())
        self._orders.close()
        self._process.close()

    def _order(self) -> ForkedProcess:
        if not self._process.alive:
            self.close()
            self._start()
        (line, their_line), (pipe, their_pipe) = socket_pair(), socket_pair()
        descriptors = [their_line.fileno(), their_pipe.fileno()]
        # While a keeper holds our end too, only `ForkedProcess.close` can shut it.
        descriptors += [line.fileno()] * self._stop_themselves
        with their_line, their_pipe, contextlib.suppress(OSError):  # The copy dies with the server.
            socket.send_fds(self._orders, [b"."], descriptors)
        return ForkedProcess(line, pipe.detach())

    def _start(self, *, by_forking: bool = False) -> None:
        self._orders, theirs = socket_pair()
        self._process: Tethered | _Untethered
        with theirs:
            if by_forking:
                self._process = _Untethered(fork(lambda: _serve_here(self._orders, theirs)))
                return
            command = python_module(__name__, str(theirs.fileno()), *self._modules)
            if self._stop_themselves:
                self._process = _Untethered(_spawn(command, self._env, theirs.fileno()))
                return
            self._process = Tethered(
                command, env=self._env, output=_STDERR, pass_fd=theirs.fileno()
            )


class _Untethered:
    """A server with no keeper of its own. It ends when its orders do."""

    def __init__(self, pid: int) -> None:
        self._pid: int | None = pid

    @property
    def alive(self) -> bool:
        with contextlib.suppress(ChildProcessError):  # Another part of the program has reaped it.
            if self._pid and not os.waitpid(self._pid, os.WNOHANG)[0]:
                return True
        self._pid = None
        return False

    def close(self) -> None:
        if self.alive and self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._pid = None


def _dismiss(spare: ForkedProcess) -> None:
    os.close(spare.pipe)
    spare.release()


def _spawn(command: list[str], env: Mapping[str, str], orders: int) -> int:
    os.set_inheritable(orders, True)
    files: list[tuple[Any, ...]] = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_DUP2, _STDERR, 1),
    ]
    return os.posix_spawn(command[0], command, env, file_actions=files, setsid=True)


def _serve_here(owners_end: socket.socket, orders: socket.socket) -> None:
    owners_end.close()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(_STDERR, 1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _serve(str(orders.detach()))


def _serve(descriptor: str, *modules: str) -> None:
    with process_tuning.importing():  # A collection in a copy would also copy all their pages.
        for module in (*modules, *_FOR_ANY_AGENT):
            importlib.import_module(module)
    _loaded_in.update(os.environ)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # No keeper is waited for.
    orders = socket.socket(fileno=int(descriptor))
    while descriptors := socket.recv_fds(orders, 1, 3)[1]:
        fork(lambda: _keep_a_copy(orders, *descriptors[:2]))
        for number in descriptors:
            os.close(number)


def _keep_a_copy(orders: socket.socket, line: int, pipe: int) -> None:
    """Tell the owner this keeper's id, and in the end the copy's exit code."""
    orders.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    os.write(line, os.getpid().to_bytes(_PID_BYTES))

    def start() -> int:
        copy = fork(lambda: _work(line, pipe))
        os.close(pipe)
        return copy

    os.write(line, bytes([keep(start, line)]))


def _work(line: int, pipe: int) -> None:
    """Take streams and a task from the pipe, and send back how it ended."""
    from multiprocessing.connection import Connection

    from sim_core.launcher.exchange import portable

    os.close(line)
    os.set_inheritable(pipe, False)
    with socket.socket(fileno=os.dup(pipe)) as owner:
        for number, stream in enumerate(socket.recv_fds(owner, 1, 3)[1]):
            os.dup2(stream, number)
            os.close(stream)
    faulthandler.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # It is killed, not asked to leave.
    connection = Connection(pipe)
    try:
        fn, args, kwargs = connection.recv()
        connection.send((None, fn(*args, **kwargs)))
    except Exception as error:
        connection.send((portable(error), None))


if __name__ == "__main__":
    # By its own name, under which its copies will find it.
    importlib.import_module("sim_core.launcher.fork_server")._serve(*sys.argv[1:])
    os._exit(0)  # Unloading its modules would only keep it past its owner.
