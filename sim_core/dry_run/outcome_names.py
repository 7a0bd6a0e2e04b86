"""Checks what outcomes and hypotheses name, before any run: functions, SQL, metrics and levels."""

import asyncio
import contextlib
import math
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sim_core.analysis.answers import questions_of, split_metric
from sim_core.analysis.evaluation import (
    check_query_columns,
    check_target_reached,
    check_target_start,
    function_of,
)
from sim_core.analysis.factors import factors_of, find_factor, position_in
from sim_core.analysis.outcomes import LENGTH
from sim_core.analysis.respondents import assigned_in, attribute_named, attributes_of
from sim_core.dry_run.forked import in_a_fork
from sim_core.dry_run.offline_run import spread
from sim_core.dry_run.playthrough import DryRuns
from sim_core.errors import InputError, brief, suggest
from sim_core.experiment.mistakes import validate
from sim_core.experiment.outcomes import REDUCTIONS, Hypothesis
from sim_core.experiment.spec import OutcomeSpec, Plan
from sim_core.plugins.registry import Registry
from sim_core.store.catalog import Catalog
from sim_core.store.disk import Folder
from sim_core.store.records import Given
from sim_core.store.view import View
from sim_core.worlds.function import Function

MOST_S = 2.0
MOST_STEPS = 20
MOST_CONDITIONS = 6


class _Seen(NamedTuple):
    """The metrics of some dry runs, those of them in step 0, and the last steps of a function."""

    metrics: dict[str, None]
    at_start: set[str]
    ends: set[int]


def check_outcomes(plan: Plan, registry: Registry, also: Sequence[str] = ()) -> None:
    """Raise `InputError` for a name that leads nowhere. `also` are outcomes or metrics in use.

    What a dry run is too short to show is refused once the first runs have ended.
    """
    own = [outcome.name for outcome in plan.outcomes]
    wanted = {o.of: f"outcomes.{o.name}" for o in plan.outcomes if o.kind in REDUCTIONS}
    used = [*also, *([plan.until.outcome] if plan.until else [])]
    questions = questions_of(plan)
    wanted |= {name: "" for name in used if name not in own and not split_metric(name, questions)}
    for name, given in plan.hypotheses.items():
        try:
            metric = given["metric"]
            if metric not in (*own, LENGTH) and not split_metric(metric, questions):
                wanted[metric] = f"hypotheses.{name}"
        except InputError as error:
            raise InputError(f"hypotheses.{name}: {error}") from None
    for outcome in plan.outcomes:
        try:
            if outcome.kind == "function":
                with function_of(plan, outcome.of):
                    pass
            elif outcome.kind == "sql":
                _check_sql(plan, outcome.of)
        except InputError as error:
            raise InputError(f"outcomes.{outcome.name}: {error}") from None
    if not wanted:
        return
    seen = in_a_fork(lambda: _metrics(plan, registry, {*wanted}), MOST_S)
    has_world = any(condition.spec.modules for condition in plan.conditions)
    if has_world and not (seen and seen[-1].metrics):
        return
    metrics = list(seen[-1].metrics) if has_world else []
    for name in (name for name in own if name in metrics):
        raise InputError(f"outcomes.{name}: a metric has that name too. Give the outcome another.")
    # A plug-in may report a metric only late in a run.
    source = "".join(plan.plugins.sources[name].text for name in plan.plugins.entries)
    for name, user in wanted.items():
        if name not in metrics and not any(f"{quote}{name}{quote}" in source for quote in "'\""):
            hint = suggest(
                name, metrics if user.startswith("outcomes") else [*own, *questions, *metrics]
            )
            what = f"{user}: the world has no" if user else "There is no outcome or"
            raise InputError(f"{what} metric {brief(name)}. {hint}")
    for outcome in plan.outcomes:
        if outcome.target and outcome.of in metrics:
            _check_target(plan, outcome, seen[-1])


def _check_target(plan: Plan, outcome: OutcomeSpec, seen: _Seen) -> None:
    try:
        check_target_reached(outcome, plan, seen.ends)
        check_target_start(outcome, starts_later=outcome.of not in seen.at_start)
    except InputError as error:
        raise InputError(f"outcomes.{outcome.name}: {error}") from None


def unmet_hypotheses(plan: Plan) -> dict[str, str]:
    """Return, by name, what each hypothesis compares that the plan's conditions do not have."""
    unmet = {}
    for name, given in plan.hypotheses.items():
        try:
            hypothesis = validate(Hypothesis, given, ())
            check_levels(plan, hypothesis.by, [hypothesis.baseline, hypothesis.level])
            for column, value in hypothesis.where.items():
                check_levels(plan, column, [value])
        except InputError as error:
            unmet[name] = str(error)
    return unmet


def check_levels(plan: Plan, column: str, values: Sequence[Any]) -> None:
    """Raise `InputError` unless results can be compared by `column`, and it may have `values`."""
    factors, levels = factors_of(plan), None
    if any(column.lower() == factor.name.lower() or column == factor.path for factor in factors):
        levels = find_factor(factors, column).levels
    elif (attribute := attribute_named(plan, column)) is None:
        known = [*(factor.name for factor in factors), *attributes_of(plan)]
        raise InputError(
            f"{brief(column)} is neither swept nor of a persona. {suggest(column, known)}"
        )
    else:
        levels = assigned_in(plan).get(attribute)
    for value in (value for value in values if value is not None and levels):
        position_in(levels or [], value, column)


def _metrics(plan: Plan, registry: Registry, wanted: set[str]) -> Iterator[_Seen]:
    """Yield what is known, once it can be relied on."""
    runs, seen, loop = DryRuns(plan, registry, math.inf), _Seen({}, set(), set()), asyncio.Runner()
    kinds = {tuple(module.name for module in c.spec.modules): c for c in plan.conditions}
    some = [*kinds.values(), plan.conditions[0], *spread(plan.conditions, MOST_CONDITIONS)]
    found = seen.metrics
    for number, condition in enumerate(some, 1):
        with contextlib.suppress(Exception):  # A plug-in's bug recurs in the runs.
            run = loop.run(runs.played(condition, 0, small=False))
            seen.at_start.update(run.world.metrics_at_start())
            seen.ends.update(m.last_step for m in run.world.modules if isinstance(m, Function))
            while not (run.ended or wanted <= found.keys()) and run.step < MOST_STEPS:
                found |= dict.fromkeys(loop.run(run.play(run.step + 1)).final_metrics)
                if number >= len(kinds) and len(plan.conditions) == 1:
                    yield seen
            run.close()
        if number > len(kinds) or wanted <= found.keys():
            yield seen


def _check_sql(plan: Plan, sql: str) -> None:
    """Bind a query to empty tables. The columns of `runs` are not all known yet."""
    from sim_core.analysis.query import view_rows

    with tempfile.TemporaryDirectory(prefix="simsweep-") as scratch:
        folder = Folder(Path(scratch))
        try:
            with view_rows(folder, View(Given(plan), Catalog(folder)), sql) as rows:
                names = rows.schema.names
        except InputError as error:
            if "runs" in sql.lower() and str(error).startswith("Binder Error"):
                return
            raise
    check_query_columns(names)
