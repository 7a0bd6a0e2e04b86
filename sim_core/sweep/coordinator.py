"""A sweep in progress, as held by the one process that owns its folder."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from sim_core.errors import StoreUnwritable
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Plan, Run
from sim_core.job.messages import JobSpec, job_spec_name
from sim_core.lanes import TOKEN_VARIABLE
from sim_core.llm import keys
from sim_core.llm.permits import limiter_key
from sim_core.store import layout
from sim_core.store.batches import take_waiting
from sim_core.store.compaction import compact
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, save
from sim_core.store.journal import Place, reported_name, scan_log
from sim_core.store.opening import last_given
from sim_core.store.records import RELEASE, Entry, Progress
from sim_core.sweep.attempt_logs import AttemptLogs
from sim_core.sweep.batching import Batches
from sim_core.sweep.budget import BudgetAccount
from sim_core.sweep.failures import record_failures
from sim_core.sweep.job_server import JobConnection, JobServer
from sim_core.sweep.limiter import ModelLimiter
from sim_core.sweep.options import Options
from sim_core.sweep.packing import Pack, pack_runs
from sim_core.sweep.permit_scheduler import AGAIN, Halt, PermitScheduler
from sim_core.sweep.recovery import recover, remove_orphans, seal
from sim_core.sweep.reported_models import ReportedModels
from sim_core.sweep.rounds import Review, Rounds
from sim_core.sweep.set_aside import SetAside
from sim_core.sweep.stored_runs import models_of, outdated_runs, view_to_show
from sim_core.sweep.work_left import WorkLeft

Reviewer = Callable[["SweepCoordinator"], Review]
"""Makes the review of a sweep."""


class Attempt(NamedTuple):
    """One job's go at a pack. `name` names its job spec and its logs."""

    name: str
    line: JobConnection


class SweepProgress(NamedTuple):
    """How far this command has come. `work` is the share done of what it found to do."""

    ended: int
    failed: int
    total: int
    work: float
    calls: int
    cost_usd: float | None


@contextlib.contextmanager
def own(
    folder: Folder,
    plan: Plan,
    options: Options,
    notice: Callable[[str], None],
    reviewer: Reviewer | None = None,
) -> Iterator["SweepCoordinator"]:
    """Own `folder` for `plan`. Raises `InputError` if it is busy, foreign or too new."""
    with layout.owned(folder) as mended:
        for name in mended:
            notice(f"{name} is damaged or missing. It is written anew.")
        sweep = SweepCoordinator(folder, plan, options, notice, reviewer)
        try:
            yield sweep
        finally:
            sweep.close()


class SweepCoordinator:
    """Hands out attempts and takes in what they commit. Any thread may call it.

    Once all its packs have ended, its `rounds` say whether more follow.
    """

    def __init__(
        self,
        folder: Folder,
        plan: Plan,
        options: Options,
        notice: Callable[[str], None],
        reviewer: Reviewer | None,
    ) -> None:
        self.folder, self.plan, self.options = folder, plan, options
        self._show, self._said = notice, set[str]()
        self._lock = threading.RLock()
        earlier = last_given(folder)
        self.view, self._journal, spent, last_attempt = recover(
            folder, plan, options.changed_plugins, self.notice
        )
        self._logs = AttemptLogs(folder, last_attempt)
        self._budget = BudgetAccount(folder, spent, plan.budget_calls, plan.budget_usd)
        self._reported = ReportedModels(
            self.view.given, self._journal.reported(), options.changed_models, self._save_given
        )
        self._journal.accepted = self._reported.accepted
        self._start_over(self._outdated_runs())
        # The hash of each plug-in's source, and the one that it has here, with its inputs.
        pairs = zip(plan.conditions, self.view.given.plan.conditions, strict=True)
        self._codes = {given.code: here.code for given, here in pairs}
        review = reviewer(self) if reviewer else None
        self.rounds = Rounds(self, review, may_grow=options.only is None)
        self.rounds.catch_up()
        reused = self.view.statuses().count("done")
        self.view.given = replace(self.view.given, reused=reused)
        # What the tables and the report show.
        self.shown = self.view
        if earlier and not self.rounds.is_growing:
            self.shown = view_to_show(
                self.view, earlier, self.notice, pilot=options.only is not None
            )
        self._todo = WorkLeft(self.view, options.only)
        self._compacted = False

        named = self.models = self._models_to_call()
        self._variables = keys.variables_of(model for _, model in named)
        if token := os.environ.get(TOKEN_VARIABLE):
            self._variables[TOKEN_VARIABLE] = token
        keys.protect(model for _, model in named)
        self._save_given()
        limiters = {limiter_key(name, model): ModelLimiter(name, model) for name, model in named}
        self.set_aside = SetAside()
        self.set_aside.expect_runs(self._todo.runs.values())
        self._scheduler = PermitScheduler(
            limiters, self._budget, self._reported, self.set_aside, self.notice
        )
        self.server = JobServer(options.host, self._scheduler, self.notice)
        self._batches = Batches(self, self._budget)
        if self._reported.new:
            self.stop(Halt("refused", self._reported.question()))

    @property
    def halt(self) -> Halt | None:
        """Why the sweep is stopping short, or will end with runs left, if it is."""
        if self.set_aside and not self._scheduler.halt:
            return Halt("paused", f"{self.set_aside.explanation()} {AGAIN}")
        return self._scheduler.halt or self.rounds.refusal

    @property
    def stopped(self) -> bool:
        """Whether it sends no more model calls. Runs that are set aside do not stop the others."""
        return bool(self._scheduler.halt or self.rounds.refusal)

    @property
    def interrupted(self) -> bool:
        """Whether the user has asked it to stop."""
        return self.halt is not None and self.halt.kind == "interrupted"

    def stop(self, halt: Halt) -> None:
        """Send no more model calls."""
        self.server.halt(halt)

    def notice(self, text: str) -> None:
        """Tell the user something, once."""
        if text not in self._said:
            self._said.add(text)
            self._show(keys.redact(text))

    def packs(self, *, warm: bool = False) -> list[Pack]:
        """Return the runs that are left, in packs. Those that have started come first.

        There are none while an earlier command's batch is out, which the next round collects.
        """
        if self._batches.pending:
            return []
        with self._lock:
            runs = sorted(self._todo.runs.values(), key=lambda run: self.step_of(run) == 0)
        return pack_runs(runs, self.options.workers, self.options.runs_per_job, warm=warm)

    def exchange_batches(self) -> bool:
        """See through the calls that wait for a batch, and return whether there were any."""
        were_any = bool(self._batches)
        try:
            self._batches.exchange()
        except StoreUnwritable as error:
            self.stop(Halt("broken", str(error)))
        return were_any

    def extend(self, plan: Plan) -> None:
        """Take up a plan that has further runs. Raises `StoreUnwritable`."""
        with self._lock:
            view, before = self.view, {run.run_id for run in self.view.runs}
            view.take_up(self.as_here(plan))
            new = [run for run in view.runs if run.run_id not in before]
            left = [run for run in new if view.status(run) != "done"]
            self._todo.add(left, len(view.runs))
            self.set_aside.expect_runs(left)
            view.given = replace(view.given, reused=view.given.reused + len(new) - len(left))
            self._compacted = False
            self._save_given()

    def take_up(self, plan: Plan, **noted: Any) -> None:
        """Make `plan` the folder's experiment, and keep what is `noted` with it."""
        with self._lock:
            self.view.take_up(self.as_here(plan))
            self.view.given, self._compacted = replace(self.view.given, **noted), False
            self._save_given()

    def as_here(self, plan: Plan) -> Plan:
        """Return a plan whose plug-ins' hashes cover their inputs, as those of the view do."""
        conditions = [replace(c, code=self._codes.get(c.code, c.code)) for c in plan.conditions]
        return replace(plan, conditions=conditions, plugin_inputs={})

    def replies_of(self, history: str) -> list[Place]:
        """Return where the journal has a history's replies."""
        with self._lock:
            return self._journal.places(history)

    @property
    def left(self) -> int:
        """The number of runs that are still to do."""
        return len(self._todo)

    def left_in(self, pack: Pack) -> list[Run]:
        """Return the runs that a job could now get on with."""
        halt = self._scheduler.halt
        if halt and (pack.calls_models or halt.kind in ("interrupted", "broken")):
            return []
        with self._lock:
            left = (run for run in pack.runs if run.run_id in self._todo.runs)
            return [run for run in left if run.run_id not in self.set_aside]

    def step_of(self, run: Run) -> int:
        """Return the step of the checkpoint from which `run` would continue, or 0."""
        progress = self.view.progress(run)
        return progress.step if progress and progress.checkpoint else 0

    def begin(self, runs: list[Run], *, watched: bool) -> Attempt:
        """Write the job spec of a job for `runs`. Raises `StoreUnwritable`."""
        conditions = {run.condition.identity: run.condition for run in runs}
        position = {identity: index for index, identity in enumerate(conditions)}
        histories = {h for r in runs if r.condition.spec.models for h in (r.history, r.trunk)}
        # Keys do not cross a network. The nodes of a remote cluster need their own.
        line = self.server.expect({}, self._variables if self.options.lends_secrets else {})
        with self._lock:
            name = self._logs.next_name()
            job_spec = JobSpec(
                host=self.options.host,
                port=self.server.port,
                token=line.token,
                conditions=list(conditions.values()),
                runs=[(position[run.condition.identity], run.replicate) for run in runs],
                resume={p.run_id: p for r in runs if (p := self.view.progress(r)) and p.checkpoint},
                replies={history: self._journal.places(history) for history in histories},
                accepted=self.view.given.accepted,
                plugins=self.plan.plugins,
                data=self.plan.data,
                tables=self.plan.tables,
                otlp=self.plan.otlp,
                run_timeout=self.plan.run_timeout,
                watched=watched or self.plan.run_timeout is not None,
                untried=self.plan.untried,
                turned_down=self._batches.turned_down,
            )
            save(self.folder, job_spec_name(name), job_spec, private=True)
            self._logs.follow(name)
        return Attempt(name, line)

    def end(self, attempt: Attempt) -> None:
        """Fence an attempt off, and take in all it committed. Raises `StoreUnwritable`."""
        self.server.cut(attempt.line)
        try:
            # Outside the lock: in a bucket, these are many requests.
            waiting = take_waiting(self.folder, attempt.name)
            seal(self.folder, attempt.name)
            log = scan_log(self.folder, attempt.name)
            with self._lock:
                self._journal.add(log)
                self._batches.add(waiting)
        finally:
            with self._lock:
                self._logs.forget(attempt.name)
                self._take_in([attempt.name])

    def journal(self, entries: list[Entry]) -> None:
        """Make a batch's replies durable, unless they are. Raises `StoreUnwritable`."""
        with self._lock:
            self._journal.append(self._logs.next_name(), entries)
            for model, served_by in dict.fromkeys((e.model, e.reply.served_by) for e in entries):
                name = reported_name(model, served_by)
                if name and not self._reported.admits(model, name):
                    self.stop(Halt("refused", self._reported.question()))

    def fail(self, runs: list[Run], error: str) -> None:
        """Record that runs failed in a way that their job could not report."""
        with self._lock:
            writer = self._logs.without_job()
            record_failures(writer, self.view, self._journal, runs, error)
            self._take_in([writer.attempt])

    def tally(self) -> SweepProgress:
        """Take in the latest commits, and return how far the sweep is."""
        with self._lock:
            try:
                self._take_in(self._logs.due())
            except StoreUnwritable as error:  # A bucket can also fail to be read.
                self.stop(Halt("broken", str(error)))
            todo, scheduler = self._todo, self._scheduler
            done = todo.total - len(todo), todo.failed, todo.total, todo.share_done
        return SweepProgress(*done, scheduler.replies, scheduler.cost_usd)

    def compact(self) -> None:
        """Bring `tables/` up to date. Raises `StoreUnwritable`."""
        with self._lock:
            if self._compacted:
                return
            self._compacted, view = True, self.shown
        try:
            if evaluated := self.rounds.evaluated():
                self.view.take_up(evaluated)
                self._save_given()
            self._compacted = True  # The judges' commits are in the view by now.
            try:
                replaced = compact(self.folder, view)
            except Damaged:
                for name in view.catalog.verify(view.stored_ids()):
                    self.stop(
                        Halt("broken", f"{name} is damaged. Run the same command to mend it.")
                    )
                replaced = compact(self.folder, view)
        except BaseException:
            self._compacted = False
            raise
        for name in replaced:
            self.notice(f"{name} was damaged or missing. It is written anew.")

    def close(self) -> None:
        """Stop serving jobs, and store what `status` will want to know."""
        self.server.close()
        # None of this is needed to resume, so a full disk must not hide why the sweep stopped.
        with contextlib.suppress(StoreUnwritable):
            self._budget.store()
            remove_orphans(self.folder, self.view.catalog)
            self._reported.is_redoing &= bool(self._todo)
            if self.halt:
                self.view.given = replace(self.view.given, pause=self.halt.message)
            if self.halt or self.view.given.redoing_models:
                self._save_given()

    def _save_given(self) -> None:
        for view in (self.view, self.shown):
            view.given = self._reported.noted_in(view.given)
        save(self.folder, layout.EXPERIMENT, self.shown.given)

    def _outdated_runs(self) -> list[Progress]:
        """Return the stored runs that the user wants made anew, for their model or release."""
        view, options = self.view, self.options
        wanted = view.runs if options.changed_models else view.unfinished()
        models = [model for _, model in models_of(wanted, self.plan)]
        keys.protect(models)
        redone = self._reported.apply_choice(models, self._budget)
        return outdated_runs(view, redone, of_other_releases=options.redo_older)

    def _start_over(self, runs: list[Progress]) -> None:
        if runs:
            writer = self._logs.without_job()
            anew = (Progress(p.run_id, p.history, "paused", 0, 0, release=RELEASE) for p in runs)
            writer.commit(list(anew), {}, {})
            self.view.catalog.refresh([writer.attempt])

    def _take_in(self, attempts: list[str]) -> None:
        if news := self.view.catalog.refresh(attempts):
            self._compacted = False
            self._todo.note(news)

    def _models_to_call(self) -> list[tuple[str, Model]]:
        named = models_of(
            self.view.runs if self.rounds.is_growing else self._todo.runs.values(),
            self.plan if self._todo else None,
        )
        for name, model in named if self.options.lends_secrets else ():
            keys.require_variables(name, model)
        return named
