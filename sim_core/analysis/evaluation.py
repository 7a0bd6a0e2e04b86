"""Works out the outcomes that an experiment declares, from the tables of its finished runs."""

import contextlib
import functools
import math
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from sim_core.analysis.series import in_groups, reduce, series_of
from sim_core.env.wrapping import REFERENCE, load
from sim_core.errors import InputError, brief, suggest
from sim_core.experiment.schema import MAX_STEPS
from sim_core.experiment.spec import OutcomeSpec, Plan, Run
from sim_core.plugins.sources import imported
from sim_core.store.disk import Folder
from sim_core.store.view import View

STEPS_AT_ONCE = 100_000

_Values = dict[str, float | None]


def with_outcomes(folder: Folder, view: View, notice: Callable[[str], None]) -> Plan:
    """Return the view's plan, with the outcomes of the done runs that it lacks them for.

    Each outcome finds those before it in the table `runs`. Raises `InputError`.
    """
    plan, found = view.given.plan, list[OutcomeSpec]()
    done = [run for run in view.runs if view.status(run) == "done"] if plan.outcomes else []
    for outcome in plan.outcomes if done else ():
        so_far = view.with_plan(replace(plan, outcomes=list(found)))
        new, values = [run for run in done if run.run_id not in outcome.values], outcome.values
        try:
            if any(outcome.name in so_far.finals(run) for run in new):
                raise InputError("a metric has that name too. Give the outcome another.")
            if outcome.judge:
                stored = ((run, state) for run, state in view.judgements(outcome) if state)
                values = {r.run_id: _finite(s.progress.metrics[outcome.name]) for r, s in stored}
            elif new and outcome.kind == "sql":  # A query may relate runs to one another.
                values = _selected(folder, so_far, outcome.of, done)
            elif new and outcome.kind == "function":
                values = values | _returned(folder, so_far, outcome.of, new)
            elif new:
                values = values | _reduced(folder, so_far, outcome, new, notice)
        except InputError as error:
            raise InputError(f"outcomes.{outcome.name}: {error}") from None
        found.append(replace(outcome, values=values))
    return replace(plan, outcomes=found) if done else plan


@contextlib.contextmanager
def function_of(plan: Plan, reference: str) -> Iterator[Callable[..., Any]]:
    """Give an outcome's function, from the plan's copy of its file. Raises `InputError`."""
    parts = REFERENCE.fullmatch(reference)
    module = plan.plugins.called.get(parts["place"]) if parts else None
    entries = [module] if module and module in plan.plugins.sources else []
    with imported(replace(plan.plugins, entries=entries)):
        try:
            function = load(reference)
        except ValueError as error:
            raise InputError(str(error)) from None
        yield function


def check_query_columns(names: Sequence[str]) -> None:
    """Raise `InputError` unless an outcome's query may have these columns."""
    if len(names) != 2 or names[0].lower() != "run_id":
        raise InputError("its query must give two columns: run_id, and a number.")


def check_target_start(outcome: OutcomeSpec, *, starts_later: bool) -> None:
    """Raise `InputError` if the outcome has a target with step 0, and its metric `starts_later`."""
    if starts_later and outcome.target and outcome.target[0][0] == 0:
        raise InputError(f"its target has step 0, and {outcome.of} is recorded only later.")


def check_target_reached(outcome: OutcomeSpec, plan: Plan, ends: set[int]) -> None:
    """Raise `InputError` if a function's runs, with these last steps, all miss the target alike.

    Any other world has `steps`, against which a target is checked as it is read.
    """
    is_open = all(condition.spec.steps == MAX_STEPS for condition in plan.conditions)
    is_in_doubt = is_open and len(ends) == 1 and not plan.ended_early
    if is_in_doubt and (last := outcome.target[-1][0]) > max(ends):
        raise InputError(
            f"its target has step {last:,}, and the function's series end in step {max(ends):,}. "
            "If they may end early, say what then counts, with `ended_early`."
        )


def _reduced(
    folder: Folder, view: View, outcome: OutcomeSpec, runs: list[Run], notice: Callable[[str], None]
) -> _Values:
    ended_early, values, has_any = view.given.plan.ended_early, _Values(), False
    if outcome.target:
        states = (view.progress(run) for run in view.runs if view.status(run) == "done")
        check_target_reached(outcome, view.given.plan, {state.step for state in states if state})
    for series in series_of(folder, view, outcome.of, runs):
        value, _, is_short = reduce(series, outcome, ended_early or "hold")
        values[series.run.run_id], has_any = _finite(value), has_any or len(series.steps) > 0
        if is_short and not ended_early:
            notice(
                "Some runs ended early. In outcomes, such a run holds its last value. To say so, "
                "add `ended_early: hold`, and to leave it out, `ended_early: leave_out`."
            )
        check_target_start(outcome, starts_later=bool(series.steps[:1].any()))
    known = {name for run in runs for name in view.finals(run)}
    if not (has_any or outcome.values or outcome.of in known):
        raise InputError(f"no run has a metric {brief(outcome.of)}. {suggest(outcome.of, known)}")
    return values


def _selected(folder: Folder, view: View, sql: str, runs: list[Run]) -> _Values:
    from sim_core.analysis.query import view_rows

    with view_rows(folder, view, sql) as reader:
        rows = reader.read_all()
    check_query_columns(rows.column_names)
    found = dict(zip(*(column.to_pylist() for column in rows.columns), strict=True))
    if len(found) < len(rows):
        raise InputError("its query gives several rows for one run. Add `group by run_id`.")
    return {run.run_id: _finite(found.get(run.run_id)) for run in runs}


def _returned(folder: Folder, view: View, reference: str, runs: list[Run]) -> _Values:
    import pyarrow.compute as pc

    from sim_core.store.datasets import dataset

    values = _Values()
    with (
        function_of(view.given.plan, reference) as function,
        tempfile.TemporaryDirectory(prefix="simsweep-") as scratch,
    ):
        whole = functools.cache(lambda name: dataset(folder, view, name, Path(scratch)))

        def by_run(some: Sequence[Run], name: str) -> dict[str, pa.Table]:
            ids = pa.array([run.run_id for run in some], pa.string())
            rows = whole(name).to_table(filter=pc.field("run_id").isin(ids))
            rows = rows.sort_by("step") if name != "runs" and "step" in rows.schema.names else rows
            owners = pc.index_in(rows["run_id"], ids).to_numpy()
            rows, sizes = (
                rows.take(owners.argsort(kind="stable")),
                np.bincount(owners, None, len(ids)),
            )
            spans = zip(some, (sizes.cumsum() - sizes).tolist(), sizes.tolist(), strict=True)
            return {run.run_id: rows.slice(start, size) for run, start, size in spans}

        for some in in_groups(view, runs, STEPS_AT_ONCE):
            read = functools.cache(functools.partial(by_run, some))
            for run in some:
                try:
                    value = function(RunTables(run.run_id, ["runs", *view.schemas], read))
                except (Exception, SystemExit) as error:
                    trace = error.__traceback__ and error.__traceback__.tb_next
                    report = "".join(traceback.format_exception(type(error), error, trace))
                    raise InputError(
                        f"it failed for run {run.run_id}:\n{report.rstrip()}"
                    ) from None
                values[run.run_id] = _finite(value)
    return values


class RunTables(Mapping[str, pa.Table]):
    """One run's rows of each table, in the order of their steps. A table is read on first use."""

    def __init__(
        self, run_id: str, names: list[str], read: Callable[[str], dict[str, pa.Table]]
    ) -> None:
        self._run_id, self._names, self._read = run_id, names, read

    def __getitem__(self, name: str) -> pa.Table:
        if name not in self._names:
            raise KeyError(f"there is no table {name!r}. {suggest(name, self._names)}")
        return self._read(name)[self._run_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _finite(value: Any) -> float | None:
    value = value.as_py() if isinstance(value, pa.Scalar) else value
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, Real | Decimal | None):
        raise InputError(f"an outcome is a number or None, not {brief(value)}.")
    return float(value) if value is not None and math.isfinite(value) else None
