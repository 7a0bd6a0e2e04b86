"""Recomputes a folder's or a bundle's runs from the recorded replies, and compares the results."""

import asyncio
import contextlib
import itertools
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from sim_core.analysis.evaluation import with_outcomes
from sim_core.child_process import Tethered, python_module
from sim_core.dry_run.offline_run import RecordedReplies
from sim_core.errors import InputError, SimsweepError, StoreUnwritable, brief
from sim_core.experiment.spec import Part, Plan, Run
from sim_core.judging.verdicts import judge_runs, unjudged
from sim_core.llm.calls import Calls
from sim_core.process_tuning import job_environment
from sim_core.publishing import archive, recorded_sweep
from sim_core.publishing.bundle import versions
from sim_core.publishing.differences import Difference, compare
from sim_core.publishing.recompute import Receipt, ReplayOrder, order_name, receipt_name
from sim_core.publishing.recorded_sweep import RecordedSweep
from sim_core.store import layout
from sim_core.store.catalog import Catalog
from sim_core.store.datasets import dataset
from sim_core.store.disk import Folder
from sim_core.store.frames import load, save
from sim_core.store.journal import JournalIndex
from sim_core.store.records import RELEASE, Given
from sim_core.store.view import View
from sim_core.store.writer import CommitWriter
from sim_core.sweep.capacity import usable_cores

REPLIES_PER_COMMIT = 2000
# Below this many steps in all, a second worker costs more to start than it saves.
STEPS_PER_WORKER = 2000

_STDERR = 2
_JOURNAL_ATTEMPT = "000000"
_FOREIGN_WORLDS = ("gymnasium", "pettingzoo")
_WRAPPING_WORLDS = {"mesa": "model", "function": "call"}

Launch = Callable[[Folder, list[str]], None]


class ReplayResult(NamedTuple):
    """`runs` counts them: in `total`, recomputed `whole` or in `part`, `unchecked`, `differing`."""

    runs: dict[str, int]
    replies: int
    rows: int
    first: Difference | None
    damaged: list[str]
    notes: list[str]

    @property
    def identical(self) -> bool:
        """Whether all that could be checked is as it was recorded."""
        return self.first is None and not self.damaged

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        first = self.first and self.first._asdict()
        return {"identical": self.identical, **self._asdict(), "first": first}


class _RecordedRun(NamedTuple):
    """What the recorded table `runs` says of a run."""

    run: Run
    done: bool
    steps: int
    code: str


def in_processes(store: Folder, attempts: list[str]) -> None:
    """Carry out each order in a process with a job's settings, on which results can depend."""
    with contextlib.ExitStack() as stack:
        workers = []
        for attempt in attempts:
            command = python_module("sim_core.publishing.recompute", str(store.root), attempt)
            workers.append(Tethered(command, env=os.environ | job_environment(), output=_STDERR))
            stack.callback(workers[-1].close)
        while any(worker.alive for worker in workers):
            time.sleep(0.02)


def replay(source: str, *, trust: bool = False, launch: Launch = in_processes) -> ReplayResult:
    """Replay an output folder, a bundle or an unzipped one, and write nothing there.

    Raises `InputError` if it is unsound, or holds code and there is no `trust`.
    """
    try:
        with _opened(source, trust) as (found, scratch):
            return _replay(found, scratch, launch)
    except OSError as error:
        raise StoreUnwritable(f"Cannot replay {source}: {error.strerror or error}.") from None


@contextlib.contextmanager
def _opened(source: str, trust: bool) -> Iterator[tuple[RecordedSweep, Path]]:
    path = Path(source).expanduser()
    with contextlib.ExitStack() as stack:

        def scratch_for(plan: Plan) -> Path:
            if not trust:
                _refuse_code(source, plan)
            made = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="simsweep-")))
            (made / "recorded").mkdir()
            return made

        if "://" not in source and not path.exists():
            raise InputError(f"There is no {source}. Give a bundle, or the --out of a sweep.")
        if path.is_file() or archive.is_bundle(path):
            bundle = stack.enter_context(archive.opened(path))
            scratch = scratch_for(plan := recorded_sweep.checked_plan(bundle))
            yield recorded_sweep.from_bundle(bundle, plan, scratch / "recorded"), scratch
        else:
            view = recorded_sweep.view_at_rest(folder := layout.open_folder(source))
            scratch = scratch_for(view.given.plan)
            yield recorded_sweep.from_folder(folder, view, scratch / "recorded"), scratch


def _refuse_code(source: str, plan: Plan) -> None:
    def risk(part: Part) -> str | None:
        if part.name not in (*_FOREIGN_WORLDS, *_WRAPPING_WORLDS):
            return None
        if part.name != "gymnasium" or not re.fullmatch(r"\w+-v\d+", str(part.params.get("id"))):
            return "which names code to import"
        kwargs = part.params.get("kwargs")
        return f"whose kwargs could name code: {brief(kwargs)}" if kwargs else None

    code = [f"the plug-in file {s.path}" for s in plan.plugins.sources.values()]
    code += [f"the plug-in file {name}" for name in plan.plugins.files]
    code += {
        f"the world {part.name} ({part.params.get(key)}), {why}": 0
        for condition in plan.conditions
        for part in condition.spec.modules
        if (why := risk(part)) and (key := _WRAPPING_WORLDS.get(part.name, "id"))
    }
    code += [f"the outcome {o.name} ({o.of})" for o in plan.outcomes if o.kind == "function"]
    if code:
        raise InputError(
            f"Replaying {source} runs code that can do whatever you can:\n  "
            + "\n  ".join(code[:20] + [f"and {len(code) - 20} more"] * (len(code) > 20))
            + "\nRead it, and add --trust if you trust it."
        )


def _replay(found: RecordedSweep, scratch: Path, launch: Launch) -> ReplayResult:
    plan, outcomes = _unserved(found.plan), _outcomes(found)
    checked = [(n, outcome) for n, outcome in enumerate(outcomes) if outcome.done or outcome.steps]
    if not checked:
        raise InputError("There is nothing to replay: no run has completed a step.")
    store = Folder(scratch / "recomputed")
    replies = _stage_journal(found, store)

    work = sum(outcome.steps for _, outcome in checked)
    workers = min(usable_cores(), len(checked), 1 + max(work, 0) // STEPS_PER_WORKER)
    attempts = [f"{number + 1:06}" for number in range(workers)]
    for number, attempt in enumerate(attempts):
        runs = [
            (*divmod(n, plan.replicates), None if outcome.done else outcome.steps)
            for n, outcome in checked[number::workers]
        ]
        save(store, order_name(attempt), ReplayOrder(plan, runs))
    launch(store, attempts)
    receipts = [_receipt(store, attempt) for attempt in attempts]

    view = _view_of(store, found, outcomes)
    _judge_again(store, view, found, f"{workers + 1:06}")
    view.take_up(_with_outcomes_anew(store, view, outcomes))
    tables = {name: dataset(store, view, name, scratch) for name in ("runs", *view.schemas)}
    reach = {o.run.run_id: None if o.done else o.steps for o in outcomes}
    rows, differing, first = compare(found.tables, tables, reach, scratch / "spill")
    whole = sum(outcome.done for outcome in outcomes)
    counts = {"total": len(outcomes), "whole": whole, "part": len(checked) - whole}
    counts |= {"unchecked": len(outcomes) - len(checked), "differing": differing}
    notes = _explain(first, outcomes, view, found) if first else []
    if any(receipt.redefined for receipt in receipts):
        notes.append(
            "The run ids do not follow from the settings: a world or policy has another version "
            "here, or the settings were edited."
        )
    return ReplayResult(counts, replies, rows, first, sorted(found.damaged), notes)


def _unserved(plan: Plan) -> Plan:
    """Return the plan with every served env made here instead, which changes no result."""

    def here(part: Part) -> Part:
        params = {key: value for key, value in part.params.items() if key != "address"}
        return replace(part, params=params) if part.name in _FOREIGN_WORLDS else part

    conditions = [
        replace(c, spec=replace(c.spec, modules=list(map(here, c.spec.modules))))
        for c in plan.conditions
    ]
    return replace(plan, conditions=conditions)


def _outcomes(found: RecordedSweep) -> list[_RecordedRun]:
    try:
        table = found.tables["runs"].to_table(["run_id", "status", "steps", "plugin_hash"])
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"The table runs cannot be read: {error}") from None
    rows = {run_id: rest for run_id, *rest in zip(*table.to_pydict().values(), strict=True)}
    outcomes = []
    for run in found.plan.runs():
        if run.run_id not in rows:
            raise InputError(f"The table runs has been altered: it lacks run {run.run_id}.")
        status, steps, code = rows[run.run_id]
        steps = min(max(steps or 0, 0), run.condition.spec.steps)
        outcomes.append(_RecordedRun(run, status == "done", steps, code or ""))
    return outcomes


def _stage_journal(found: RecordedSweep, store: Folder) -> int:
    log, replies, count = layout.journal_log(store, _JOURNAL_ATTEMPT), found.replies(), 0
    while some := list(itertools.islice(replies, REPLIES_PER_COMMIT)):
        log.append(some)
        count += len(some)
    return count


def _receipt(store: Folder, attempt: str) -> Receipt:
    try:
        receipt = load(store, receipt_name(attempt), Receipt)
    except FileNotFoundError:
        raise SimsweepError("The process that recomputes the runs died before it ended.") from None
    if receipt.error:
        raise InputError(receipt.error)
    return receipt


def _view_of(store: Folder, found: RecordedSweep, outcomes: list[_RecordedRun]) -> View:
    """Return the recomputed runs, with shared calls listed under the runs that they were."""
    catalog = Catalog(store)
    catalog.refresh()
    if unfinished := {o.run.run_id: o.steps for o in outcomes if not o.done}:
        calls = found.tables["calls"].to_table(["run_id", "step"])
        for row in calls.group_by("run_id").aggregate([("step", "max")]).to_pylist():
            state, steps = catalog.states.get(row["run_id"]), unfinished.get(row["run_id"])
            if state and steps and row["step_max"] > steps:
                state.progress = replace(state.progress, unfinished_step=True)
    return View(Given(found.plan), catalog)


def _judge_again(store: Folder, view: View, found: RecordedSweep, attempt: str) -> None:
    """Have the recorded replies judge the recomputed runs, as far as the sweep had come."""
    if not found.plan.judges:
        return
    recorded = found.tables["judgements"].to_table(["outcome", "run_id"])
    judged = {*zip(*recorded.to_pydict().values(), strict=True)}
    index, writer = JournalIndex(store), CommitWriter(store, attempt)

    def calls_of(run: Run) -> Calls:
        return Calls(run, RecordedReplies(run, store, index), {})

    for outcome, _ in found.plan.judges:
        runs = [run for run in unjudged(view, outcome) if (outcome.name, run.run_id) in judged]
        # In a thread, as a notebook's own has a loop already.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(
                asyncio.run, judge_runs(store, view, outcome, runs, calls_of, writer)
            ).result()
    view.catalog.refresh()


def _with_outcomes_anew(store: Folder, view: View, runs: list[_RecordedRun]) -> Plan:
    """Return the plan with its outcomes worked out again, as far as the sweep had come to them."""
    plan = view.given.plan
    if not any(outcome.values for outcome in plan.outcomes):
        return plan
    unknown = replace(plan, outcomes=[replace(outcome, values={}) for outcome in plan.outcomes])
    finished = view.with_plan(unknown)
    for run in (one.run for one in runs if not one.done):  # It was replayed only in part.
        if state := finished.catalog.states.get(run.run_id):
            state.progress = replace(state.progress, status="paused")
    return with_outcomes(store, finished, lambda _: None)


def _explain(
    first: Difference, outcomes: list[_RecordedRun], view: View, found: RecordedSweep
) -> list[str]:
    notes = []
    for run, _, _, code in (o for o in outcomes if o.run.run_id == first.run_id):
        arm = f", arm {run.condition.arm}" if run.condition.arm else ""
        notes.append(f"That run is {run.condition.label}{arm}, replicate {run.replicate}.")
        if (progress := view.progress(run)) and progress.error:
            notes.append(f"Its replay stopped after step {progress.step}: {progress.error}")
        if (release := found.releases.get(run.run_id, RELEASE)) != RELEASE:
            notes.append(
                f"It was made by simsweep {release}, and this is {RELEASE}. A fault that has been "
                "corrected since may have touched it: see CHANGELOG.md."
            )
        if code != run.condition.code:
            notes.append("It was made by an earlier version of a plug-in, and kept.")
        if run.condition.spec.record_every > 1 or not run.condition.spec.record_decisions:
            notes.append("`record` left rows out, so it may have parted at an earlier step.")
    here = versions()
    if other := [
        f"{name} is {here.get(name, 'absent')} here and was {version}"
        for name, version in found.versions.items()
        if here.get(name) != version
    ]:
        notes.append(f"The software differs: {'; '.join(other)}.")
    return notes
