"""Runs the command in a process of its own, which leaves the caller's loop and signals alone.

For the local engine, that process is forked from a server that stays, so that only the first call
waits for the imports.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any

from sim_core import offline, process_tuning
from sim_core.child_process import python_module
from sim_core.launcher.fork_server import ForkServer

_STDERR = 2

_lock = threading.Lock()
_servers: dict[tuple[int, str], ForkServer] = {}  # At most one, by its owner and environment.


def call(arguments: list[str], env: Mapping[str, str] | None = None) -> tuple[int, dict[str, Any]]:
    """Return the exit code and the JSON of `simsweep ARGUMENTS`."""
    is_warm = env is None and "--engine=local" in arguments
    with contextlib.ExitStack() as stack:
        (their_in, stdin), (stdout, their_out), (stderr, their_err) = (
            _pipe(stack) for _ in range(3)
        )
        is_relayed = sys.stderr is not sys.__stderr__  # As in a notebook.
        streams = (
            their_in.fileno(),
            their_out.fileno(),
            their_err.fileno() if is_relayed else _STDERR,
        )
        wait = _forked(arguments, streams) if is_warm else _started(arguments, streams, env)
        for theirs in (their_in, their_out, their_err):
            theirs.close()
        relay = threading.Thread(target=_relay, args=[stderr], daemon=True)
        relay.start()
        try:
            printed = stdout.readline()
        except KeyboardInterrupt:
            stdin.close()  # Which the command takes as Ctrl-C.
            stdout.readline()
            raise
        finally:
            code = wait()
            relay.join()
    with contextlib.suppress(ValueError):
        return code, json.loads(printed)
    return code, {}


def _pipe(stack: contextlib.ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return stack.enter_context(os.fdopen(reading, "rb")), stack.enter_context(
        os.fdopen(writing, "wb")
    )


def _started(
    arguments: list[str], streams: tuple[int, int, int], env: Mapping[str, str] | None
) -> Callable[[], int]:
    stdin, stdout, stderr = streams
    command = python_module("simsweep", *arguments)
    return subprocess.Popen(
        command, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True
    ).wait


def _forked(arguments: list[str], streams: tuple[int, int, int]) -> Callable[[], int]:
    server = _server()
    process = server.fork(streams)
    server.fork_ahead(1)
    connection = Connection(process.pipe)
    with contextlib.suppress(OSError):
        connection.send((_main, (arguments, Path.cwd()), {}))

    def wait() -> int:
        code = 1
        with contextlib.closing(process), connection, contextlib.suppress(EOFError, OSError):
            error, code = connection.recv()
            process.release()
            if error:
                raise error
        return code

    return wait


def _server() -> ForkServer:
    """Return the server. It is replaced if the environment, umask or installed packages change."""
    packages = Path(sysconfig.get_path("purelib"))
    installed = packages.stat().st_mtime_ns if packages.exists() else 0
    with _lock:
        os.umask(umask := os.umask(0o077))  # It can only be read by setting it.
        key = os.getpid(), repr([installed, umask, *sorted(os.environ.items())])
        if key not in _servers:
            _close_server()
            env = offline.environment() | process_tuning.job_environment()
            env |= process_tuning.plain_allocation()
            modules = ["simsweep.python.preload"]
            if (mesa := sys.modules.get("mesa")) and packages in Path(mesa.__file__ or "").parents:
                modules.insert(0, "mesa")  # Or the command would import it, and then each worker.
            # A command stops in order when its standard input ends, as it does if we are killed.
            _servers[key] = ForkServer(modules, env, stop_themselves=True)
        return _servers[key]


@atexit.register
def _close_server() -> None:
    while _servers:
        (owner, _), server = _servers.popitem()
        if owner == os.getpid():  # And not a fork of the user's.
            server.close()


def _main(arguments: list[str], folder: Path) -> int:
    from simsweep.cli import main

    os.chdir(folder)
    sys.argv = ["simsweep", *arguments]
    try:
        main()
    except SystemExit as end:
        return int(end.code or 0)
    finally:
        sys.stderr.flush()
        os.close(_STDERR)  # The caller's relay would otherwise wait for this process to be gone.
    return 0


def _relay(stream: IO[bytes]) -> None:
    for line in stream:
        sys.stderr.write(line.decode(errors="replace"))
        sys.stderr.flush()
