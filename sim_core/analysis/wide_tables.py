"""`export`: the results as one wide table, with a row for each run, agent or step."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sim_core.analysis.answers import answer_metrics, means_by, options_of
from sim_core.analysis.exports import save, target_of
from sim_core.analysis.inference import Codes, codes
from sim_core.analysis.outcomes import outcomes
from sim_core.analysis.respondents import assigned_in
from sim_core.analysis.snapshot import Snapshot
from sim_core.analysis.wide import widened
from sim_core.errors import InputError, brief, count
from sim_core.experiment.events import Question

UNITS = ("run", "agent", "step")

_Column = tuple[pa.Field, Any]


def export(snapshot: Snapshot, file: str, per: str | None, warn: Callable[[str], None]) -> int:
    """Write the wide table, and return its number of rows. Raises `InputError`."""
    target = target_of(file, (".csv", ".parquet", ".xlsx", ".dta", ".sav"))
    table = wide_table(snapshot, per := per or ("agent" if snapshot.questions else "run"))
    if left := int((~snapshot.done).sum()):
        warn(f"Not done, so without {'values' if per == 'run' else 'rows'}: {count(left, 'run')}.")
    return save(table.to_reader(), target)


def wide_table(snapshot: Snapshot, per: str) -> pa.Table:
    """Return the table. Per agent or step, it has only the done runs. Raises `InputError`."""
    if per not in UNITS:
        raise InputError(f"A row is for a run, an agent or a step, and not for {brief(per)}.")
    runs = snapshot.view.runs_table()
    parts = {"run": _per_run, "agent": _per_agent, "step": _per_step}[per](snapshot, runs)
    fields: dict[str, pa.Field] = {}
    arrays = []
    for field, values in parts:
        name = field.name
        while name.lower() in map(str.lower, fields):
            name += "_1"
        fields[name] = field.with_name(name).with_type(values.type)
        arrays.append(values)
    return pa.table(arrays, schema=pa.schema(fields.values()))


def _per_run(snapshot: Snapshot, runs: pa.Table) -> Iterator[_Column]:
    yield from (_with_categories(snapshot, field, runs[field.name]) for field in runs.schema)
    for metric in answer_metrics(snapshot.questions, every=True) if snapshot.done.any() else ():
        try:
            measured = outcomes(snapshot, metric)
        except InputError:  # No finished run asks it.
            continue
        values = pa.array(measured.values, from_pandas=True)
        yield _field(metric.replace("=", "_"), f"The mean {measured.description}"), values


def _per_step(snapshot: Snapshot, runs: pa.Table) -> Iterator[_Column]:
    metrics = snapshot.table("metrics")
    metrics = metrics.filter(snapshot.done[metrics["run_id"].to_numpy()])
    named = metrics.set_column(0, "run_id", runs["run_id"].take(metrics["run_id"]))
    tidy = widened(named, runs, [])
    yield from _of_runs(
        snapshot, runs, pc.index_in(tidy["run_id"], runs["run_id"].combine_chunks())
    )
    for name in tidy.column_names[:-1]:
        yield _field(name, "The step" if name == "step" else f"{name} after the step"), tidy[name]


def _per_agent(snapshot: Snapshot, runs: pa.Table) -> Iterator[_Column]:
    agents = snapshot.table("agents").sort_by([("run_id", "ascending"), ("agent", "ascending")])
    agents = agents.filter(snapshot.done[agents["run_id"].to_numpy()])
    yield from _of_runs(snapshot, runs, agents["run_id"])
    has_turnover = any(progress and progress.has_turnover for progress in snapshot.progress)
    judged = (outcome.name for outcome, judge in snapshot.plan.judges if judge.per_agent)
    measured = {name.lower() for name in (*snapshot.questions, *judged)}
    shadowed = measured & {column.name for column in snapshot.plan.tables.get("agents", ())}
    for field in list(agents.schema)[1 : None if has_turnover else -3]:
        name = f"persona_{field.name}" if field.name in shadowed else field.name
        described, values = _with_categories(snapshot, field, agents[field.name])
        yield described.with_name(name), values

    def owners(rows: pa.Table) -> Codes:
        """Return each row's position among `agents`, or one past them."""
        both = codes(
            *(np.append(agents[k].to_numpy(), rows[k].to_numpy()) for k in ("run_id", "agent"))
        )
        place = np.full(len(both), len(agents))
        place[both[: len(agents)]] = np.arange(len(agents))
        return place.take(both[len(agents) :])

    def spread(rows: pa.Table, column: str) -> pa.Array:
        source = np.full(len(agents) + 1, -1)
        source[owners(rows)] = np.arange(len(rows))
        return rows[column].take(pa.array(source[:-1], mask=source[:-1] < 0)).combine_chunks()

    for name, forms in snapshot.questions.items():
        rows = snapshot.rows_of_done_runs("surveys", "question", name).sort_by("step")
        waves = _waves(owners(rows))
        for wave in range(int(waves.max(initial=0)) + 1):
            own, title = rows.filter(waves == wave), name + f"_{wave + 1}" * bool(waves.any())
            yield from _answer_columns(title, forms, {c: spread(own, c) for c in own.column_names})
    for outcome, judge in snapshot.plan.judges:
        if judge.per_agent:
            rows = snapshot.rows_of_done_runs("judgements", "outcome", outcome.name)
            yield (
                _field(outcome.name, outcome.of, dict(enumerate(judge.options or ()))),
                spread(rows, "value"),
            )
    decisions = snapshot.table("decisions")
    for column, name in (("action_value", "mean_action"), ("reward", "mean_reward")):
        if decisions[column].null_count < len(decisions):
            means = means_by(owners(decisions), decisions[column].to_numpy(), len(agents) + 1)[:-1]
            about = f"The {name.replace('_', ' ')} over the recorded steps"
            yield _field(name, about), pa.array(means, from_pandas=True)


def _waves(owners: Codes) -> Codes:
    """Return how many earlier rows each row's agent has."""
    order = np.argsort(owners, kind="stable")
    waves = np.empty(len(owners), np.intp)
    waves[order] = np.arange(len(owners)) - owners[order].searchsorted(owners[order])
    return waves


def _answer_columns(
    name: str, forms: list[Question], rows: dict[str, pa.Array]
) -> Iterator[_Column]:
    first, options = forms[0], options_of(forms)
    if all(form.several for form in forms):
        chosen = [answer and json.loads(answer) for answer in rows["answer"].to_pylist()]
        for option in options:
            values = pa.array(
                [None if of is None else int(option in of) for of in chosen], pa.int64()
            )
            yield (
                _field(f"{name}_{option}", f"{option}: {first.question}", {0: "no", 1: "yes"}),
                values,
            )
    elif all(form.options and not form.several for form in forms):
        yield _field(name, first.question), _categories(rows["answer"], options)
    elif all(form.scale or form.number for form in forms):
        labels = first.labels if all(form.labels == first.labels for form in forms) else {}
        yield _field(name, first.question, labels), rows["answer_value"]
    else:
        yield _field(name, first.question), rows["answer"]
    yield _field(f"{name}_status", f"How {name} was answered"), _categories(rows["status"], ["ok"])
    if any(form.shuffle for form in forms):
        yield _field(f"{name}_order", f"The options of {name} as offered"), rows["option_order"]


def _of_runs(snapshot: Snapshot, runs: pa.Table, positions: Any) -> Iterator[_Column]:
    plan = snapshot.plan
    arm = ["arm"] * any(condition.arm for condition in plan.conditions)
    for name in ("run_id", "condition", *plan.columns, *arm, "replicate"):
        field, values = _with_categories(snapshot, runs.schema.field(name), runs[name])
        yield field, values.take(positions)


def _with_categories(snapshot: Snapshot, field: pa.Field, values: pa.ChunkedArray) -> _Column:
    """Return a treatment that is text as categories, which get value labels."""
    assigned = assigned_in(snapshot.plan)
    is_treatment = field.name in ("arm", "group", *snapshot.plan.columns, *assigned)
    whole = values.combine_chunks()
    is_short = field.type == pa.string() and (pc.max(pc.binary_length(whole)).as_py() or 0) <= 120
    return field, _categories(
        whole, assigned.get(field.name, [])
    ) if is_treatment and is_short else whole


def _categories(values: pa.Array, first: list[str]) -> pa.Array:
    levels = pa.array(
        dict.fromkeys([*first, *pc.unique(values).drop_null().to_pylist()]), pa.string()
    )
    return pa.DictionaryArray.from_arrays(pc.index_in(values, levels), levels)


def _field(name: str, description: str, labels: dict[int, str] | None = None) -> pa.Field:
    about = {"description": description} | ({"labels": json.dumps(labels)} if labels else {})
    return pa.field(name, pa.null(), metadata=about)
