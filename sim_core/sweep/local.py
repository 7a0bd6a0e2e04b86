"""`--engine local`: jobs run in a pool of worker processes, with no services."""

import contextlib
import os
import queue
import socket
from concurrent.futures import ThreadPoolExecutor

from sim_core.sweep.owner import Sweep
from sim_core.sweep.packing import Pack
from sim_core.sweep.supervision import JobDied, attempt_pack
from sim_core.tether import Tethered, python_module

_STDERR = 2


def job_environment() -> dict[str, str]:
    """Return the variables that make a job's results the same in any process, on either engine."""
    # The first fixes the order of sets of text. Threads would change the order of sums.
    threads = os.environ.get("OMP_NUM_THREADS", "1")
    return {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": threads}


def run_locally(sweep: Sweep) -> None:
    """Run all that is left of `sweep`."""
    packs = sweep.packs()
    workers = [_Worker(sweep) for _ in packs[: sweep.options.workers]]
    idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def carry(pack: Pack) -> None:
        worker = idle.get()
        try:
            while True:
                try:
                    return attempt_pack(sweep, pack, worker.start)
                except JobDied as death:
                    sweep.notice(f"{death}. Another continues from its checkpoints.")
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(sweep.options.workers) as pool:
        try:
            list(pool.map(carry, packs))
        finally:
            list(pool.map(_Worker.kill, workers))


class _Worker:
    """A process that runs one job after another, and is replaced if it dies."""

    def __init__(self, sweep: Sweep) -> None:
        self._out = str(sweep.folder.root)
        self._process: Tethered | None = None

    def start(self, attempt: str) -> "_Worker":
        if not self.is_alive():
            self.kill()
            self._orders, theirs = socket.socketpair()
            with theirs:
                self._process = Tethered(
                    python_module("sim_core.engine.worker", self._out, str(theirs.fileno())),
                    env={**os.environ, **job_environment()},
                    output=_STDERR,  # What a plug-in prints must stay out of --json.
                    pass_fd=theirs.fileno(),
                )
        with contextlib.suppress(OSError):  # It has just died, which is noticed next.
            self._orders.sendall(f"{attempt}\n".encode())
        return self

    def is_alive(self) -> bool:
        return self._process is not None and self._process.alive

    def finish(self) -> None:
        pass

    def kill(self) -> str:
        if self._process is None:
            return ""
        code = self._process.close()
        self._process = None
        self._orders.close()
        return f"its process ended with exit code {code}"
