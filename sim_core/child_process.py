"""Child processes that cannot outlive the process that started them, even after SIGKILL.

A small keeper stands between the two. It holds one end of a socket, and when the other end closes
or the child exits, it kills everything that descends from it.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, NoReturn

_PR_SET_CHILD_SUBREAPER = 36

# Names the Prefect flow run that a command was started by, and whose tasks it carries out.
JOINED_FLOW_RUN = "SIMSWEEP_FLOW_RUN"


def python_module(name: str, *arguments: str) -> list[str]:
    """Return the command that runs a module without the working folder on its import path."""
    return [sys.executable, "-P", "-m", name, *arguments]


def free_port(preferred: int = 0) -> int:
    """Return a loopback port that nothing listens on at this moment: `preferred`, if it is one."""
    try:
        probe = socket.create_server(("127.0.0.1", preferred))
    except OSError:
        probe = socket.create_server(("127.0.0.1", 0))
    with probe:
        port: int = probe.getsockname()[1]
        return port


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """Return two joined sockets that block, whatever default timeout the user's code has set."""
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)
    return pair


class Tethered:
    """A running command. `scratch` is a folder to remove once it has ended."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        output: IO[bytes] | int,
        cwd: Path | None = None,
        scratch: Path | None = None,
        pass_fd: int | None = None,
    ) -> None:
        self._line, theirs = socket_pair()
        self._closing = threading.Lock()
        shared = [] if pass_fd is None else [pass_fd]
        with theirs:
            self._keeper: subprocess.Popen[bytes] = subprocess.Popen(
                python_module(__name__, str(scratch or ""), str(pass_fd or ""), *command),
                env=env,
                cwd=cwd,
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                pass_fds=shared,
                start_new_session=True,  # Ctrl-C is for the owner alone, which stops in order.
            )

    @property
    def alive(self) -> bool:
        """Whether the command still runs."""
        with self._closing:
            if self._line.fileno() < 0:
                return False
            watching = select.poll()  # `select.select` fails on descriptors over 1023.
            watching.register(self._line, select.POLLIN)
            return not watching.poll(0)

    def close(self) -> int:
        """End the command and all it started, and return its exit code."""
        with self._closing:
            if self._line.fileno() >= 0:
                with self._line, contextlib.suppress(OSError):
                    self._line.settimeout(10)
                    self._line.shutdown(socket.SHUT_WR)
                    self._line.recv(1)
                # In case the keeper itself was killed. Until it is reaped its id is still ours.
                with contextlib.suppress(OSError):
                    os.killpg(self._keeper.pid, signal.SIGKILL)
            return self._keeper.wait()


def keep(start: Callable[[], int], line: int, scratch: str = "") -> int:
    """Be the keeper of the child whose id `start` returns, for the owner at descriptor `line`.

    Returns the child's exit code, once all that descends from this process has ended.
    """
    if sys.platform == "linux":
        # Adopt orphans, so that none escapes by outliving its parent or changing session.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = start()
    over = threading.Event()
    codes: list[int] = []

    def reap() -> None:
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.wait()
                if pid == child:
                    codes.append(os.waitstatus_to_exitcode(status))
                    over.set()

    def watch_owner() -> None:
        with contextlib.suppress(OSError):
            os.read(line, 1)
        over.set()

    signal.signal(signal.SIGTERM, lambda *_: over.set())
    reaper = threading.Thread(target=reap, daemon=True)
    reaper.start()
    threading.Thread(target=watch_owner, daemon=True).start()
    over.wait()
    reaper.join(0.002 if codes else 0)  # A child that has left nothing needs no search.
    while reaper.is_alive():
        import psutil

        for descendant in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()
        reaper.join(0.05)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    return codes[0] if codes[0] >= 0 else 128 - codes[0]


def fork(job: Callable[[], object]) -> int:
    """Return the id of a copy of this process, which does `job` and exits."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # About libraries' idle threads.
        if pid := os.fork():
            return pid
    try:
        job()
    finally:
        os._exit(0)


def _keep_command(scratch: str, pass_fd: str, *command: str) -> NoReturn:
    started = []  # A `Popen` that is dropped may reap its child before the keeper does.

    def start() -> int:
        shared = [int(pass_fd)] if pass_fd else []
        started.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=shared))
        for fd in shared:
            os.close(fd)
        return started[0].pid

    os._exit(keep(start, 0, scratch))


if __name__ == "__main__":
    _keep_command(*sys.argv[1:])
