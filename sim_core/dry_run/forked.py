"""Runs users' code for a moment in a copy of this process, where a crash or a hang harms nothing.

A new process would spend that moment on imports.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import TypeVar

import psutil

from sim_core.child_process import fork, keep

POLL_S = 0.02
_BUSY = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)

_Item = TypeVar("_Item")


def in_a_fork(work: Callable[[], Iterator[_Item]], seconds: float) -> list[_Item]:
    """Return what `work` yields until it ends, dies, or has computed or slept for `seconds`.

    Time in which a busy machine keeps it waiting does not count. Whatever it starts ends with it.
    """
    ours, theirs = multiprocessing.Pipe()

    def run_under_a_keeper() -> None:
        ours.close()
        os.setsid()
        keep(lambda: fork(lambda: _send_all(work, theirs)), theirs.fileno())

    keeper = fork(run_under_a_keeper)
    theirs.close()
    items, computed, slept = [], 0.0, 0.0
    try:
        with ours, contextlib.suppress(EOFError, OSError):
            pid = ours.recv()
            while computed + slept < seconds:
                if has_sent := ours.poll(POLL_S):
                    items.append(ours.recv())
                with contextlib.suppress(psutil.Error):  # It has ended, and may have sent more.
                    copy = psutil.Process(pid)
                    computed = sum(copy.cpu_times()[:2])
                    slept += 0 if has_sent or copy.status() in _BUSY else POLL_S
    finally:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(keeper, 0)
    return items


def _send_all(work: Callable[[], Iterator[object]], pipe: Connection) -> None:
    pipe.send(os.getpid())
    faulthandler.disable()
    with open(os.devnull, "r+") as nowhere:  # noqa: PTH123
        for descriptor in range(3):
            os.dup2(nowhere.fileno(), descriptor)
        sys.stdout = sys.stderr = nowhere
        for item in work():
            pipe.send(item)
