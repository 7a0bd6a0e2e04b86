"""One attempt at a pack of runs. The env actor and the local workers both call `run_job`."""

import asyncio
import contextlib
import functools
import os
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from time import monotonic, process_time
from typing import Any

import uvloop

from sim_core import process_tuning
from sim_core.engine.forks import ArmHistory, Branch
from sim_core.engine.simulation import Simulation
from sim_core.errors import Disrupted, Fenced, Paused, RunFailed, StoreUnwritable
from sim_core.experiment.forks import MAX_ARMS
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Condition, Run, fingerprint
from sim_core.isolation.workers import Backend, Isolation
from sim_core.job import messages
from sim_core.job.client import CoordinatorClient
from sim_core.job.committer import Committer
from sim_core.job.second_play import SecondPlays
from sim_core.llm import keys
from sim_core.llm.calls import Calls
from sim_core.llm.endpoint import Endpoint
from sim_core.plugins.input_ledger import InputLedger
from sim_core.plugins.registry import Registry, registry_with
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.compatibility import checked_builder
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load
from sim_core.store.journal import History, Journal
from sim_core.store.records import Progress
from sim_core.store.state import UnknownClass
from sim_core.store.writer import CommitWriter, read_checkpoint

GRACE_S = 4.0
TICK_S = 0.1
# The journal's thread waits this long for the interpreter after each of its system calls.
SWITCH_S = 0.0005
MAX_RUNS_AT_ONCE = 2048
MAX_ERROR_CHARACTERS = 50_000


def _exit_at_once() -> None:
    os._exit(1)


def run_job(
    folder: Folder,
    attempt: str,
    on_orphaned: Callable[[], None] = _exit_at_once,
    on_ray: Backend | None = None,
) -> None:
    """Carry out an attempt. `on_orphaned` is called in a thread if the owner hangs up."""
    job_spec = load(folder, messages.job_spec_name(attempt), messages.JobSpec)
    has_users_code = any(condition.code for condition in job_spec.conditions)
    with registry_with(job_spec.plugins) as registry, contextlib.suppress(Fenced):
        job = _PackRunner(folder, attempt, job_spec, registry, on_ray)
        with process_tuning.collecting_as_usual() if has_users_code else contextlib.nullcontext():
            uvloop.run(job.run(on_orphaned))


class _PackRunner:
    def __init__(
        self,
        folder: Folder,
        attempt: str,
        job_spec: messages.JobSpec,
        registry: Registry,
        on_ray: Backend | None,
    ) -> None:
        self.job_spec = job_spec
        codes = sorted({condition.code for condition in job_spec.conditions} - {""})
        is_remote = job_spec.host != "127.0.0.1"
        self._inputs = InputLedger(folder, attempt, codes, registry.watch, is_remote=is_remote)
        self._second_plays = SecondPlays(job_spec.plugins, self.notice, untried=job_spec.untried)
        self._writer = _Writer(folder, attempt, self._inputs)
        self.committer = Committer(self._writer, job_spec.tables, job_spec.otlp, self.notice)
        self.stopping = False
        self._folder = folder
        self._registry = registry
        self._isolation = Isolation(job_spec.plugins, self.notice, self._inputs.add, on_ray)
        self._journal = Journal(folder, attempt)
        self._runs = [Run.of(job_spec.conditions[index], n) for index, n in job_spec.runs]
        self._collector = process_tuning.Collector()
        self._endpoints: dict[str, Endpoint] = {}
        self._prepared: dict[str, tuple[RunBuilder, dict[str, Endpoint]]] = {}

    async def run(self, on_orphaned: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.link = CoordinatorClient(self.job_spec, self._stop, on_orphaned)
        bye = None
        try:
            self.link.listen()
            os.environ.update(self.link.variables)
            await self._run_all()
            bye = messages.Bye()
        except* StoreUnwritable as errors:
            bye = messages.Bye(str(errors.exceptions[0]))
        except* Fenced:
            pass
        except* Disrupted as errors:
            self.notice(str(errors.exceptions[0]))
            raise errors.exceptions[0] from None
        finally:
            for endpoint in self._endpoints.values():
                await endpoint.close()
            self._isolation.close()
            self.committer.close()
            self.link.close(bye)

    def notice(self, text: str) -> None:
        self.link.send(messages.Notice(text))

    def _stop(self) -> None:
        self.stopping = True
        self.committer.due = 0.0
        self._loop.call_soon_threadsafe(self._hurry)

    def _hurry(self) -> None:
        for endpoint in self._endpoints.values():
            endpoint.hurry(GRACE_S)

    async def _run_all(self) -> None:
        # Runs that share a history take turns, so that the later ones find its replies journaled.
        # So do the arms of a fork.
        histories: dict[str, list[Run]] = defaultdict(list)
        for run in self._runs:
            histories[run.trunk].append(run)
        specs = [condition.spec for condition in self.job_spec.conditions if condition.spec.models]
        models = [Model(**settings) for spec in specs for settings in spec.models.values()]
        keys.protect(models)
        if models:
            process_tuning.allow_open_files()  # Each call in flight has a connection.
            sys.setswitchinterval(SWITCH_S)
        # Twice the calls that may be in flight, so that runs between steps leave no slot idle.
        wanted = 2 * max((model.limits.concurrency for model in models), default=0)
        fewest = max(min((spec.model_agents for spec in specs), default=1), 1)
        at_once = min(max(-(-wanted // fewest), 1), MAX_RUNS_AT_ONCE, len(histories))
        if at_once > 1 and any(map(self._is_exclusive, self.job_spec.conditions)):
            at_once = 1
        queue = iter(histories.values())
        async with asyncio.TaskGroup() as group:
            clock = group.create_task(self._commit_while_waiting())
            await asyncio.wait([group.create_task(self._work(queue)) for _ in range(at_once)])
            clock.cancel()
        self.committer.commit()
        self._writer.close()
        await self._journal.close()

    def _is_exclusive(self, condition: Condition) -> bool:
        return RunBuilder(condition.spec, self._registry, self.job_spec.data).is_exclusive()

    def _checkpoint_of(self, run: Run) -> bytes | None:
        progress = self.job_spec.resume.get(run.run_id)
        if progress is None or progress.checkpoint is None:
            return None
        try:
            return read_checkpoint(self._folder, progress.checkpoint)
        except Damaged as damage:
            self.notice(f"{damage.name} is damaged. Its runs start over.")
            return None

    async def _commit_while_waiting(self) -> None:
        while True:
            used = process_time()
            await asyncio.sleep(TICK_S)
            is_lull = process_time() - used < TICK_S / 4
            if monotonic() >= self.committer.due + (0 if is_lull else self.committer.slack):
                self.committer.commit()
            elif is_lull:
                process_tuning.collect_in_a_lull()

    async def _work(self, queue: Iterator[list[Run]]) -> None:
        for runs in queue:
            histories = {
                name: History(
                    self._journal,
                    self.job_spec.replies.pop(name, ()),
                    keeps="all" if len(runs) > 1 else "replies" if runs[0].condition.code else None,
                )
                for name in {runs[0].trunk, *(run.history for run in runs)}
            }
            branches: dict[str, Branch] = {}
            for run in runs:
                if self.stopping:
                    return
                history = histories[run.history]
                if run.condition.trunk and run.trunk != run.history:
                    history = ArmHistory(run.trunk, histories[run.trunk], history, run.own_from)
                await self._run_one(run, history, branches)
                if monotonic() >= self.committer.due:
                    self.committer.commit()
                self._collector.after_run()

    async def _run_one(self, run: Run, history: History, branches: dict[str, Branch]) -> None:
        simulation, host, error = None, _TimedHost(self, run), None
        try:
            host.begin()
            if run.condition.code:
                self._inputs.check()
            before = self._second_plays.begin(run)
            builder, endpoints = self._prepare(run.condition)
            accepted = run.condition.code in self.job_spec.accepted
            calls = Calls(run, history, endpoints, code_accepted=accepted)
            simulation = Simulation(run, builder, calls, host)
            checkpoint = self._checkpoint_of(run)
            branch = branches.get(run.control_id) if branches and not checkpoint else None
            try:
                simulation.start(branch or checkpoint)
            except UnknownClass:  # It is in a file that the run imports late.
                if not checkpoint:
                    raise
                simulation.leave("paused")
                simulation = Simulation(run, builder, calls, host)
                simulation.start(None)
            finally:
                self.committer.follow(simulation, 0 if branch else simulation.step)
            if before is not None:
                self._second_plays.note_set_up(before)
            await simulation.finish(branches)
            if run.condition.code:
                self._inputs.check()
            if before is not None:
                simulation.close()
                host.end()
                play = functools.partial(self._play_again, run, builder, history)
                with self.committer.leaving_out(simulation):
                    await self._second_plays.confirm(
                        run, before, simulation.recorder.digest, play, resumed=bool(checkpoint)
                    )
            self.committer.end(simulation, "done")
        except (Disrupted, Fenced, StoreUnwritable):
            raise
        except Paused:
            assert simulation
            self.committer.end(simulation, "paused")
        except RunFailed as failure:
            error = str(failure)
        except BaseException:  # A plug-in's sys.exit included.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            error = traceback.format_exc().rstrip()
        finally:
            host.end()
            if run.condition.spec.models:
                self.link.send(messages.Ended(run.run_id))
        if error is not None:
            error = _shortened(keys.redact(error))
            if simulation:
                self.committer.end(simulation, "failed", error)
            else:
                code = run.condition.code
                self.committer.add(
                    Progress(run.run_id, run.history, "failed", 0, 0, code, None, error)
                )

    async def _play_again(
        self, run: Run, builder: RunBuilder, history: History, until: int | None
    ) -> bytes:
        """Return the digest of a run from its start, with the replies that it has had."""
        host = _TimedHost(self, run)
        again = Simulation(run, builder, Calls(run, history, {}), host)
        host.drop_rows = again.take_rows
        host.begin()
        try:
            again.start(None)
            await again.advance(until)
            return again.recorder.digest
        finally:
            again.close()
            host.end()

    def _prepare(self, condition: Condition) -> tuple[RunBuilder, dict[str, Endpoint]]:
        if condition.identity not in self._prepared:
            # Only a fork's arms alternate, so only their builders are worth keeping.
            if not condition.control or len(self._prepared) > MAX_ARMS + 1:
                self._prepared.clear()
            builder = checked_builder(
                condition.spec, self._registry, self.job_spec.data, self._isolation.wrap
            )
            endpoints = {}
            for name, settings in condition.spec.models.items():
                key = fingerprint([name, settings])
                if key not in self._endpoints:
                    model, turned_down = Model(**settings), self.job_spec.turned_down
                    self._endpoints[key] = Endpoint(name, model, self.link, turned_down)
                endpoints[name] = self._endpoints[key]
            self._prepared[condition.identity] = (builder, endpoints)
        return self._prepared[condition.identity]


class _Writer(CommitWriter):
    """Commits no run before the files and packages that it has used are on record."""

    def __init__(self, folder: Folder, attempt: str, inputs: InputLedger) -> None:
        super().__init__(folder, attempt)
        self._inputs = inputs

    def commit(self, *contents: Any, **named: Any) -> None:
        self._inputs.save()
        super().commit(*contents, **named)


class _TimedHost:
    """One run's use of the job's process, timed against `run_timeout`."""

    def __init__(self, job: _PackRunner, run: Run) -> None:
        self._job = job
        self._run_id = run.run_id
        self._seconds_left = job.job_spec.run_timeout
        self._slack = job.committer.slack if run.condition.spec.models else 0.0
        self._began = 0.0
        self.drop_rows: Callable[[], object] | None = None  # For a run that is not committed.

    @property
    def due(self) -> float:
        return 0.0 if self._job.stopping else self._job.committer.due + self._slack

    def between_steps(self) -> None:
        if self._job.stopping:
            raise Paused
        if self.drop_rows:
            self.drop_rows()
        with self.waiting():
            self._job.committer.commit()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        self.end()
        try:
            yield
        finally:
            self.begin()

    def notice(self, text: str) -> None:
        self._job.notice(text)

    def begin(self) -> None:
        self._began = monotonic()
        self._job.link.computing(self._run_id, self._seconds_left)

    def end(self) -> None:
        self._job.link.computing(None)
        if self._seconds_left is not None:
            self._seconds_left -= monotonic() - self._began


def _shortened(text: str) -> str:
    half = MAX_ERROR_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n[...]\n{text[-half:]}"
