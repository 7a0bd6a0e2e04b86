"""Checks the outcomes that are a model's verdicts, and reads a person's labels for them."""

import json
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from sim_core.errors import brief, suggest
from sim_core.experiment.mistakes import ConfigError, dotted, validate
from sim_core.experiment.outcomes import OutcomeKeys
from sim_core.experiment.schema import Experiment, Model
from sim_core.experiment.spec import Column, JudgeSpec, Spec, Table
from sim_core.experiment.tables import column_name
from sim_core.plugins.registry import Registry
from sim_core.policies.model_policy import ModelPolicy
from sim_core.resolve.data_files import DataFiles

JUDGEMENTS = [
    Column("outcome", "str", "The outcome that the verdict is for"),
    Column("agent", "int", "The agent whose part was judged; null for a whole run"),
    Column("verdict", "str", "The judge's answer; null if there was none"),
    Column("value", "float", "The verdict as a number"),
    Column("status", "str", "ok, repaired, invalid, refused, or failed if it could not be asked"),
    Column("error", "str", "Why there is no verdict"),
]

_YES_OR_NO = ["no", "yes"]
_FLAGS = {"false": "no", "true": "yes", "n": "no", "y": "yes"}


def without_judges(
    experiment: Experiment, outcomes: Mapping[str, OutcomeKeys], registry: Registry, source: str
) -> Experiment:
    """Return a condition without the models that only judge, so that adding one changes no run.

    `source` is the plug-ins' code, which may name a model too.
    """
    named = {keys.model or "judge" for keys in outcomes.values() if keys.judge}
    if not (named := (named & experiment.models.keys()) - {"default", "coder"}):
        return experiment
    rest = experiment.model_dump(mode="json", include={"agents", "environment", "events", "fork"})
    used = json.dumps(rest, ensure_ascii=False) + source.replace("'", '"')
    kept = {n: m for n, m in experiment.models.items() if n not in named or f'"{n}"' in used}
    policies = (
        registry.policies.get(str(g.policy.get("type"))) for g in experiment.agents.values()
    )
    if not kept and any(cls and issubclass(cls, ModelPolicy) for cls in policies):
        return experiment
    return experiment.model_copy(update={"models": kept})


def judge_of(
    name: str,
    keys: OutcomeKeys,
    models: Any,
    specs: Sequence[Spec],
    run_ids: Container[str],
    files: DataFiles,
) -> JudgeSpec:
    """Return an outcome's judge. `models` is the file's. Raises `ConfigError` or `InputError`."""
    at, known = ("outcomes", name), [*models] if isinstance(models, dict) else []
    usual = [n for n in ("judge", "default") if n in known] or known[:1] * (len(known) == 1)
    if (model := keys.model or next(iter(usual), "")) not in known:
        problem = f"`models` has no {brief(model)}." if model else "name its `model`."
        hint = suggest(model, known) if known else "Add one under `models`."
        raise ConfigError((*at, "model"), f"{dotted(at)}: {problem} {hint}")
    if any(s.modules and (s.record_every > 1 or not s.record_decisions) for s in specs):
        message = "a judge reads all that the agents did, and `record` leaves some of that out."
        raise ConfigError(at, f"{dotted(at)}: {message}")
    groups = {group.name: None for spec in specs for group in spec.groups if group.count}
    if not groups:
        raise ConfigError(at, f"{dotted(at)}: a judge reads what agents did, and there are none.")
    if keys.group and keys.group not in (every := {g.name for s in specs for g in s.groups}):
        message = f"there is no group {brief(keys.group)}. {suggest(keys.group, sorted(every))}"
        raise ConfigError((*at, "group"), f"{dotted(at)}: {message}")
    settings = validate(Model, models[model], ("models", model))
    judge = JudgeSpec(
        model,
        settings.model_dump(mode="json", exclude_defaults=True),
        None if keys.scale else keys.options or _YES_OR_NO,
        keys.scale,
        keys.per == "agent",
        keys.group,
        keys.reason,
    )
    if keys.labels is None:
        return judge
    table = files.table_of(keys.labels, (*at, "labels"))
    try:
        labels = list(_labels(table, column_name(name), judge, run_ids))
    except ValueError as error:
        raise ConfigError((*at, "labels"), f"{dotted((*at, 'labels'))}: {error}") from None
    return replace(judge, labels=labels)


def _labels(
    table: Table, column: str, judge: JudgeSpec, run_ids: Container[str]
) -> Iterator[tuple[str, int | None, float]]:
    for needed in ("run_id", *["agent"] * judge.per_agent, column):
        if needed not in table.columns:
            raise ValueError(f"it needs a column {needed!r}. {suggest(needed, table.columns)}")
    seen = set()
    for row in (row for row in table.records() if row[column]):
        run_id, agent = row["run_id"], row["agent"].removesuffix(".0") if judge.per_agent else ""
        if run_id not in run_ids:
            raise ValueError(
                f"the experiment has no run {brief(run_id)}. If it has changed since the sheet was "
                "drawn, remove `labels`, run it, and draw another."
            )
        if judge.per_agent and not agent.isdecimal():
            raise ValueError(f"in run {run_id}, {brief(agent)} is no agent's number.")
        if (run_id, agent) in seen:
            raise ValueError(f"run {run_id}{f', agent {agent},' * bool(agent)} has two labels.")
        seen.add((run_id, agent))
        if (value := _value_of(row[column], judge)) is None:
            legal = ", ".join(judge.options or ()) or "{} to {}".format(*judge.scale or ())
            raise ValueError(f"run {run_id} has {brief(row[column])}, and labels are {legal}.")
        yield run_id, int(agent) if agent else None, value


def _value_of(label: str, judge: JudgeSpec) -> float | None:
    """Return a label as a number. It may be an option, or the number that one counts as."""
    options = [option.casefold() for option in judge.options or ()]
    for word in (label.casefold(), _FLAGS.get(label.casefold())):
        if word in options:
            return float(options.index(word))
    low, high = judge.scale or (0, len(options) - 1)
    number = label.removesuffix(".0")
    is_whole = number.removeprefix("-").isdecimal() and len(number) < 17
    is_clear = is_whole and not any(option.isdecimal() for option in options)
    return float(number) if is_clear and low <= int(number) <= high else None
