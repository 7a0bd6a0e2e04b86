"""`--engine local`: jobs run in a pool of worker processes, with no services."""

import contextlib
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING

from sim_core.job.worker import JobRunner, server_of_workers
from sim_core.launcher.fork_server import ForkServer
from sim_core.launcher.mailboxes import AgentDied, AgentGone
from sim_core.sweep.coordinator import SweepCoordinator
from sim_core.sweep.packing import Pack
from sim_core.sweep.supervision import JobDied, attempt_pack

if TYPE_CHECKING:
    from sim_core.launcher.launcher import Launcher


def run_locally(sweep: SweepCoordinator, server: ForkServer | None = None) -> None:
    """Run all that is left of `sweep`. It closes `server`, which is from `server_of_workers`."""
    server = server or server_of_workers()
    workers = [_LocalWorker(sweep, server) for _ in range(sweep.options.workers)]
    idle: queue.LifoQueue[_LocalWorker] = queue.LifoQueue()  # One that has a process goes first.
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

    def dismiss() -> None:
        with contextlib.closing(server):
            for worker in workers:
                worker.kill()

    try:
        with ThreadPoolExecutor(sweep.options.workers) as pool:
            packs = sweep.packs(warm=True)
            server.fork_ahead(min(len(packs), len(workers)))
            list(pool.map(carry, packs))
            while sweep.rounds.advance():
                list(pool.map(carry, sweep.packs(warm=True)))
    finally:
        # Every attempt is over, so the tables need not wait for the processes to be gone.
        threading.Thread(target=dismiss).start()


class _LocalWorker:
    """A launched agent that runs one job after another, and is replaced if it dies.

    The launcher restarts nothing here: a dead job's logs must be sealed before another follows.
    """

    def __init__(self, sweep: SweepCoordinator, server: ForkServer) -> None:
        self._server = server
        self._runner = JobRunner(str(sweep.folder.root))
        self._launcher: Launcher | None = None
        self._job: Future[None] = Future()

    def start(self, attempt: str) -> "_LocalWorker":
        if not self.is_alive():
            self.kill()
            self._launch()
        self._job = self._handle.action("run", attempt)
        return self

    def is_alive(self) -> bool:
        failed = self._job.done() and self._job.exception()
        return bool(self._launcher and self._launcher.running() and not failed)

    def is_queued(self) -> bool:
        return False

    def finish(self) -> None:
        pass

    def kill(self) -> str:
        launcher, self._launcher = self._launcher, None
        if launcher is None:
            return ""
        error = self._job.exception() if self._job.done() else None
        self._executor.kill()
        try:
            launcher.close()
        except Exception as death:
            if error is None or isinstance(error, AgentDied | AgentGone):
                error = death
        return "\n".join(getattr(error, "__notes__", [str(error)]))  # The note is a traceback.

    def _launch(self) -> None:
        # Not at the top, where every command would wait for them.
        from sim_core.launcher.launcher import Launcher
        from sim_core.launcher.processes import TetheredExecutor
        from sim_core.launcher.sockets import ProcessExchange

        self._executor = TetheredExecutor(self._server, shared=True)
        self._launcher = Launcher(self._executor, start_timeout=None)
        self._handle = self._launcher.launch(self._runner, ProcessExchange())
