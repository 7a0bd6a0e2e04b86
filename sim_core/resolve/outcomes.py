"""Checks an experiment's outcomes against its conditions, and reads their targets."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sim_core.errors import brief, suggest
from sim_core.experiment.cells import cell_values
from sim_core.experiment.document import KeyPath
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.experiment.outcomes import NO_END, OutcomeKeys, spans_in
from sim_core.experiment.paths import ABSENT
from sim_core.experiment.spec import OutcomeSpec, Spec
from sim_core.experiment.tables import column_name
from sim_core.resolve.data_files import DataFiles
from sim_core.store.schemas import RUNS

_NAME = re.compile(r"[^\W\d]\w{0,59}")


def outcome_specs(
    given: Mapping[str, OutcomeKeys], specs: Sequence[Spec], swept: list[str], files: DataFiles
) -> list[OutcomeSpec]:
    """Return the outcomes of a sweep with these columns. Raises `ConfigError` or `InputError`."""
    found, taken = [], {name.lower() for name in (*RUNS.names, *swept, "model_seed")}
    horizons = {(spec.steps, spec.record_every) for spec in specs}
    for name, keys in given.items():
        at, steps = ("outcomes", name), None if keys.steps is None else str(keys.steps)
        if not _NAME.fullmatch(name) or name.lower() in taken:
            raise _mistake(at, "its name must be one word that no other column of `runs` has.")
        taken.add(name.lower())
        target = _target(keys, (*at, "target"), files) if keys.kind == "rmse" else []
        outcome = OutcomeSpec(name, keys.kind, getattr(keys, keys.kind), steps, target)
        for last, every in sorted(horizons):
            _check_steps(outcome, last, every, files)
        found.append(outcome)
    return found


def _check_steps(outcome: OutcomeSpec, last: int, every: int, files: DataFiles) -> None:
    at = ("outcomes", outcome.name)
    for first, end in spans_in(outcome.steps) if outcome.steps else ():
        if (beyond := max(abs(first), 0 if end == NO_END else end)) > last:
            raise _mistake((*at, "steps"), f"it needs {beyond:,} steps, and a run has {last:,}.")
    for step, _ in outcome.target:
        if step > last:
            raise _mistake((*at, "target"), f"it has step {step:,}, and a run has {last:,}.")
        if step % every and step != last:
            raise _mistake((*at, "target"), f"it has step {step:,}, which record.every leaves out.")
    if every > 1 and outcome.kind == "sum":
        raise _mistake(at, "a sum needs every step, and record.every leaves some out.")
    if every > 1 and outcome.kind not in ("rmse", "sql", "function", "judge"):
        files.notice(f"{outcome.name} is over the recorded steps only, which are one in {every}.")


def _target(keys: OutcomeKeys, at: KeyPath, files: DataFiles) -> list[tuple[int, float]]:
    """Return the steps and values of a file, of a mapping of columns, or of a list from step 1."""
    given, metric = keys.target, column_name(str(keys.rmse))
    if isinstance(given, list):
        columns = {"step": list(range(1, len(given) + 1)), metric: given}
    elif isinstance(given, dict) and all(isinstance(values, list) for values in given.values()):
        columns = {column_name(name): values for name, values in given.items()}
    else:
        table = files.table_of(given, at)
        columns = {
            name: cell_values([row[place] for row in table.rows], 0.0)
            for place, name in enumerate(table.columns)
        }
    for name in ("step", metric):
        if name not in columns:
            raise _mistake(at, f"it needs a column {name!r}. {suggest(name, columns)}")
    if len(columns["step"]) != len(columns[metric]):
        raise _mistake(at, "its columns differ in length.")
    found: dict[int, float] = {}
    for step, value in zip(columns["step"], columns[metric], strict=True):
        if _is_gap(value):
            continue
        if type(step) not in (int, float) or step < 0 or step % 1:
            shown = "empty" if step is ABSENT else brief(step)
            raise _mistake(at, f"a step is a whole number from 0, and one is {shown}.")
        if type(value) not in (int, float) or not math.isfinite(value):
            hint = " Write decimals with a point, and no other mark." * ("," in str(value))
            raise _mistake(at, f"in step {step:g}, {brief(value)} is not a number.{hint}")
        if step in found:
            raise _mistake(at, f"it has step {step:g} twice.")
        found[int(step)] = float(value)
    if not found:
        raise _mistake(at, "it has no values.")
    return sorted(found.items())


def _is_gap(value: Any) -> bool:
    return value is ABSENT or value in (None, "NA", "N/A", "n/a", "NaN", "nan")


def _mistake(at: KeyPath, problem: str) -> ConfigError:
    return ConfigError(at, f"{dotted(at)}: {problem}")
