"""A worker of `replay`: computes runs from their recorded replies, into a store of its own."""

import asyncio
import sys
from pathlib import Path
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from sim_core.dry_run.offline_run import (
    OfflineHost,
    RecordedReplies,
    cause_of,
    offline_builder,
)
from sim_core.engine.simulation import Simulation
from sim_core.errors import InputError, StoreUnwritable
from sim_core.experiment.spec import Plan, Run
from sim_core.job.committer import Committer
from sim_core.llm.calls import Calls
from sim_core.llm.transport import Prompt
from sim_core.plugins.registry import Registry, registry_with
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.identity import identify
from sim_core.store.disk import Folder
from sim_core.store.frames import load, save
from sim_core.store.journal import JournalIndex
from sim_core.store.records import Entry, Progress
from sim_core.store.writer import CommitWriter


class ReplayOrder(Struct, frozen=True):
    """`runs` has a condition's position, a replicate, and the step to stop after if not the end."""

    plan: Plan
    runs: list[tuple[int, int, int | None]]


class Receipt(Struct, frozen=True):
    """`redefined` says that a condition's ids are not those that this release gives it."""

    error: str | None = None
    redefined: bool = False


def order_name(attempt: str) -> str:
    """Return where a worker's order is."""
    return f"orders/{attempt}"


def receipt_name(attempt: str) -> str:
    """Return where a worker says that it has ended."""
    return f"receipts/{attempt}"


def recompute(store: str, attempt: str) -> None:
    """Carry out an order, and commit the runs as a job would."""
    folder = Folder(Path(store))
    order = load(folder, order_name(attempt), ReplayOrder)
    try:
        with registry_with(order.plan.plugins) as registry:
            receipt = asyncio.run(_ReplayWorker(folder, attempt, order.plan, registry).work(order))
    except (InputError, StoreUnwritable) as error:
        receipt = Receipt(str(error))
    save(folder, receipt_name(attempt), receipt)


class _AsAsked(Calls):
    """Lists each call with the prompt as it is now, not as the journal says that it was."""

    async def ask(self, model: str, prompt: Prompt, agent: int | None, purpose: str) -> Entry:
        entry = await super().ask(model, prompt, agent, purpose)
        self.used[-1] = replace(entry, messages=prompt.messages)
        return entry


class _ReplayWorker(OfflineHost):
    def __init__(self, folder: Folder, attempt: str, plan: Plan, registry: Registry) -> None:
        self._folder, self._plan, self._registry = folder, plan, registry
        self._index = JournalIndex(folder)
        self._committer = Committer(CommitWriter(folder, attempt), plan.tables, None, self.notice)
        self._builders: dict[str, RunBuilder] = {}
        self._redefined = False

    def between_steps(self) -> None:
        self._committer.commit()

    async def work(self, order: ReplayOrder) -> Receipt:
        for position, replicate, until in order.runs:
            await self._run(Run.of(self._plan.conditions[position], replicate), until)
            if monotonic() >= self._committer.due:
                self._committer.commit()
        self._committer.commit()
        return Receipt(redefined=self._redefined)

    async def _run(self, run: Run, until: int | None) -> None:
        simulation = None
        try:
            calls = _AsAsked(run, RecordedReplies(run, self._folder, self._index), {})
            simulation = Simulation(run, self._builder(run), calls, self)
            self._committer.follow(simulation)
            simulation.start(None)
            await simulation.advance(until)
        except StoreUnwritable:
            raise
        except (Exception, SystemExit) as error:
            if simulation:
                self._committer.end(simulation, "failed", cause_of(error))
            else:
                code, cause = run.condition.code, cause_of(error)
                self._committer.add(
                    Progress(run.run_id, run.history, "failed", 0, 0, code, None, cause)
                )
        else:
            self._committer.end(simulation, "done")

    def _builder(self, run: Run) -> RunBuilder:
        condition = run.condition
        if condition.identity not in self._builders:
            builder = offline_builder(condition.spec, self._registry, self._plan)
            self._builders = {condition.identity: builder}
            self._redefined |= not condition.control and identify(builder)[1] != condition.lineage
        return self._builders[condition.identity]


if __name__ == "__main__":
    recompute(*sys.argv[1:])
