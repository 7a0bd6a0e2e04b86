"""Model calls that the command makes itself, as an attempt with a journal like any job's."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Run, fingerprint
from sim_core.job import messages
from sim_core.job.client import CoordinatorClient
from sim_core.job.runner import GRACE_S
from sim_core.llm import keys
from sim_core.llm.calls import Calls
from sim_core.llm.endpoint import Endpoint
from sim_core.process_tuning import allow_open_files
from sim_core.store.frames import load
from sim_core.store.journal import History, Journal
from sim_core.store.writer import CommitWriter
from sim_core.sweep.coordinator import SweepCoordinator


class CommandCalls:
    """Keeps to the sweep's limits and budget. What `writer` commits counts once this has ended."""

    def __init__(self, sweep: SweepCoordinator, attempt: str, *, may_batch: bool) -> None:
        self._sweep, self._loop = sweep, asyncio.get_running_loop()
        self._endpoints: dict[str, Endpoint] = {}
        self._journal, self.writer = (
            Journal(sweep.folder, attempt),
            CommitWriter(sweep.folder, attempt),
        )
        job_spec = load(sweep.folder, messages.job_spec_name(attempt), messages.JobSpec)
        self._turned_down = job_spec.turned_down if may_batch else None
        self._link = CoordinatorClient(job_spec, self._hurry, lambda: None)
        self._link.listen()

    def calls_of(self, run: Run) -> Calls:
        """Return what calls the models of `run`, in its history. Raises `InputError`."""
        self._sweep.set_aside.expect_questions(run)
        models = run.condition.spec.models
        endpoints = {name: self._endpoint(name, settings) for name, settings in models.items()}
        return Calls(run, History(self._journal, self._sweep.replies_of(run.history)), endpoints)

    def _endpoint(self, name: str, settings: Mapping[str, Any]) -> Endpoint:
        if (key := fingerprint([name, settings])) not in self._endpoints:
            keys.require_variables(name, model := Model(**settings))
            keys.protect([model])
            self._sweep.server.limit(name, model)
            self._endpoints[key] = Endpoint(name, model, self._link, self._turned_down)
        return self._endpoints[key]

    def _hurry(self) -> None:
        for endpoint in list(self._endpoints.values()):
            self._loop.call_soon_threadsafe(endpoint.hurry, GRACE_S)

    async def _close(self) -> None:
        try:
            for endpoint in self._endpoints.values():
                await endpoint.close()
            await self._journal.close()
            self.writer.close()
        finally:
            self._link.close(messages.Bye())


@contextlib.asynccontextmanager
async def command_calls(
    sweep: SweepCoordinator, *, may_batch: bool = False
) -> AsyncIterator[CommandCalls]:
    """Give a way to call models while no job runs. Raises `StoreUnwritable`.

    With `may_batch`, a call to a model with `batch` raises `Paused`, and waits for the next batch.
    """
    allow_open_files()
    attempt = sweep.begin([], watched=False)
    try:
        session = CommandCalls(sweep, attempt.name, may_batch=may_batch)
        try:
            yield session
        finally:
            await session._close()
    finally:
        sweep.end(attempt)
