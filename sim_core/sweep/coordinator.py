"""A sweep in progress, as held by the one process that owns its folder."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from sim_core.errors import InputError, StoreUnwritable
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
from sim_core.store.writer import CommitWriter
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
from sim_core.sweep.set_aside import SetAside
from sim_core.sweep.stored_runs import models_of, outdated_runs, view_to_show
from sim_core.sweep.work_left import WorkLeft

LOOK_S = 0.25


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
    folder: Folder, plan: Plan, options: Options, notice: Callable[[str], None]
) -> Iterator["SweepCoordinator"]:
    """Own `folder` for `plan`. Raises `InputError` if it is busy, foreign or too new."""
    with layout.owned(folder) as mended:
        for name in mended:
            notice(f"{name} is damaged or missing. It is written anew.")
        sweep = SweepCoordinator(folder, plan, options, notice)
        try:
            yield sweep
        finally:
            sweep.close()


class SweepCoordinator:
    """Hands out attempts and takes in what they commit. Any thread may call it."""

    def __init__(
        self, folder: Folder, plan: Plan, options: Options, notice: Callable[[str], None]
    ) -> None:
        self.folder, self.plan, self.options = folder, plan, options
        self._show, self._said = notice, set[str]()
        self._lock = threading.RLock()
        earlier = last_given(folder)
        self.view, self._journal, spent, self._last_attempt = recover(
            folder, plan, options.changed_plugins, self.notice
        )
        self._budget = BudgetAccount(folder, spent, plan.budget_calls, plan.budget_usd)
        self._reported = ReportedModels(
            self.view.given, self._journal.reported(), options.changed_models, self._save_given
        )
        self._journal.accepted = self._reported.accepted
        self._start_over(self._outdated_runs())
        # The hash of each plug-in's source, and the one that it has here, with its inputs.
        pairs = zip(plan.conditions, self.view.given.plan.conditions, strict=True)
        self._codes = {given.code: here.code for given, here in pairs}
        self._is_growing = bool(options.review and options.review.grows and options.only is None)
        self._refusal: Halt | None = None
        while self._is_growing and self._is_complete():
            self._grow()  # Through the rounds of earlier commands.
        reused = self.view.statuses().count("done")
        self.view.given = replace(self.view.given, reused=reused)
        # What the tables and the report show.
        self.shown = self.view
        if earlier and not self._is_growing:
            self.shown = view_to_show(
                self.view, earlier, self.notice, pilot=options.only is not None
            )
        self._todo = WorkLeft(self.view, options.only)
        self._open: dict[str, float] = {}  # When each attempt was last looked at.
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
        return self._scheduler.halt or self._refusal

    @property
    def stopped(self) -> bool:
        """Whether it sends no more model calls. Runs that are set aside do not stop the others."""
        return bool(self._scheduler.halt or self._refusal)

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

        There are none while an earlier command's batch is out, which `next_round` collects.
        """
        if self._batches.pending:
            return []
        with self._lock:
            runs = sorted(self._todo.runs.values(), key=lambda run: self.step_of(run) == 0)
        return pack_runs(runs, self.options.workers, self.options.runs_per_job, warm=warm)

    def next_round(self) -> bool:
        """Take up the runs that the results so far call for, and return whether there are any.

        Call this once all packs have ended. Raises `StoreUnwritable`.
        """
        if self._batches:
            self._exchange()
            if self._todo and not self.stopped:
                return True
        while self._is_growing and not (self._todo or self.halt):
            self.judge()
            new = [] if self.halt else self._grow()
            with self._lock:
                left = [run for run in new if self.view.status(run) != "done"]
                self._todo.add(left, len(self.view.runs))
                self.set_aside.expect_runs(left)
                self._compacted = False
                self.view.given = replace(
                    self.view.given, reused=self.view.given.reused + len(new) - len(self._todo)
                )
                self._save_given()
            if self._todo:
                return True
        return False

    def judge(self) -> None:
        """Have the done runs judged, unless the sweep has halted. Raises `StoreUnwritable`."""
        self._exchange()
        while self.options.review and self.shown is self.view and not self.halt:
            with self._refusing():
                self.options.review.judge(self)
            if not self._batches:
                return
            self._exchange()

    def evaluate(self) -> None:
        """Work out the outcomes, unless the tables show an earlier experiment."""
        self.judge()
        if self.options.review and self.shown is self.view and self.view.given.plan.outcomes:
            with self._refusing():
                self.view.take_up(self.options.review.evaluated(self.view))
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
            name = self._next_attempt()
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
            self._open[name] = 0.0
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
                self._open.pop(attempt.name, None)
                self._take_in([attempt.name])

    def journal(self, entries: list[Entry]) -> None:
        """Make a batch's replies durable, unless they are. Raises `StoreUnwritable`."""
        with self._lock:
            self._journal.append(self._next_attempt(), entries)
            for model, served_by in dict.fromkeys((e.model, e.reply.served_by) for e in entries):
                name = reported_name(model, served_by)
                if name and not self._reported.admits(model, name):
                    self.stop(Halt("refused", self._reported.question()))

    def fail(self, runs: list[Run], error: str) -> None:
        """Record that runs failed in a way that their job could not report."""
        with self._lock:
            writer = self._own_attempt()
            record_failures(writer, self.view, self._journal, runs, error)
            self._take_in([writer.attempt])

    def tally(self) -> SweepProgress:
        """Take in the latest commits, and return how far the sweep is."""
        with self._lock:
            try:
                self._take_in(self._due())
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
            self.evaluate()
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

    def _exchange(self) -> None:
        try:
            self._batches.exchange()
        except StoreUnwritable as error:
            self.stop(Halt("broken", str(error)))

    def _grow(self) -> list[Run]:
        """Have the view take in the next round's runs, if there is one, and return them."""
        assert self.options.review
        plan, before = None, {run.run_id for run in self.view.runs}
        with self._refusing():
            plan = self.options.review.grown(self.view)
        if plan is None:
            self._is_growing = False
            return []
        with self._lock:
            self.view.take_up(self.as_here(plan))
        return [run for run in self.view.runs if run.run_id not in before]

    def _is_complete(self) -> bool:
        view = self.view
        verdicts = (
            state for outcome, _ in self.plan.judges for _, state in view.judgements(outcome)
        )
        return not view.unfinished() and all(verdicts)

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            again = "The finished runs are kept. Mend that, and run the experiment again."
            self._refusal = self._refusal or Halt("refused", f"{keys.redact(str(error))}\n{again}")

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
            writer = self._own_attempt()
            anew = (Progress(p.run_id, p.history, "paused", 0, 0, release=RELEASE) for p in runs)
            writer.commit(list(anew), {}, {})
            self.view.catalog.refresh([writer.attempt])

    def _own_attempt(self) -> CommitWriter:
        """Return the writer of an attempt that has no job."""
        name = self._next_attempt()
        layout.journal_log(self.folder, name).seal()  # An attempt without one has lost it.
        return CommitWriter(self.folder, name)

    def _next_attempt(self) -> str:
        self._last_attempt += 1
        return f"{self._last_attempt:06}"

    def _due(self) -> list[str]:
        """Return the open attempts to look at now: in a bucket, one at a time, in turn."""
        if not self.folder.is_remote:
            return sorted(self._open)
        if not self._open or time.monotonic() < max(self._open.values()) + LOOK_S:
            return []
        name = min(self._open, key=self._open.__getitem__)
        self._open[name] = time.monotonic()
        return [name]

    def _take_in(self, attempts: list[str]) -> None:
        if news := self.view.catalog.refresh(attempts):
            self._compacted = False
            self._todo.note(news)

    def _models_to_call(self) -> list[tuple[str, Model]]:
        named = models_of(
            self.view.runs if self._is_growing else self._todo.runs.values(),
            self.plan if self._todo else None,
        )
        for name, model in named if self.options.lends_secrets else ():
            keys.require_variables(name, model)
        return named
