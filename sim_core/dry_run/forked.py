"""Runs users' code for a moment in a copy of this process, where a crash or a hang harms nothing.

A new process would spend that moment on imports.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import NoReturn, TypeVar

import psutil

POLL_S = 0.02
# For a copy that the command has not lived to end.
LONGEST_LIFE_S = 20

_Item = TypeVar("_Item")


def in_a_fork(work: Callable[[], Iterator[_Item]], seconds: float) -> list[_Item]:
    """Return what `work` yields until it ends, dies, or has computed or slept for `seconds`.

    Time in which a busy machine keeps it waiting does not count.
    """
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # A deadlock only uses up the time.
        if (pid := os.fork()) == 0:
            _serve(work, theirs)
    theirs.close()
    items, slept = [], 0.0
    try:
        with ours, contextlib.suppress(EOFError, OSError, psutil.Error):
            copy = psutil.Process(pid)
            while slept + sum(copy.cpu_times()[:2]) < seconds:
                if ours.poll(POLL_S):
                    items.append(ours.recv())
                elif copy.status() not in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
                    slept += POLL_S
    finally:
        for kill in (os.killpg, os.kill):
            with contextlib.suppress(OSError):
                kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)
    return items


def _serve(work: Callable[[], Iterator[object]], pipe: Connection) -> NoReturn:
    try:
        os.setpgid(0, 0)
        faulthandler.disable()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(LONGEST_LIFE_S)
        with open(os.devnull, "r+") as nowhere:  # noqa: PTH123
            for descriptor in range(3):
                os.dup2(nowhere.fileno(), descriptor)
            sys.stdout = sys.stderr = nowhere
            for item in work():
                pipe.send(item)
    finally:
        os._exit(0)
