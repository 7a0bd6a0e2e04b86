"""Survey answers and judges' verdicts as numbers, one for each agent."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sim_core.analysis.inference import Codes, Reals, codes
from sim_core.errors import InputError, brief
from sim_core.experiment.events import Question
from sim_core.experiment.mistakes import validate
from sim_core.experiment.outcomes import Spans
from sim_core.experiment.paths import choices
from sim_core.experiment.spec import Condition, Plan

if TYPE_CHECKING:
    from sim_core.analysis.snapshot import Snapshot


class AgentValues(NamedTuple):
    """An entry for each agent of a done run that was asked. `run` is a position in the view's.

    `values` is NaN where there is no usable answer, and `refused` is true for some of those.
    """

    run: Codes
    agent: Codes
    values: Reals
    refused: np.typing.NDArray[np.bool_]

    def run_means(self, runs: int) -> Reals:
        """Return the mean of each of so many runs, or NaN."""
        return means_by(self.run, self.values, runs)


def means_by(group: Codes, values: Reals, groups: int) -> Reals:
    """Return the mean of each group's finite values, or NaN."""
    known = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        sums = np.bincount(group[known], values[known], groups)
        return sums / np.bincount(group[known], None, groups)


def questions_of(plan: Plan) -> dict[str, list[Question]]:
    """Return, by name, every form that a question has in the experiment."""
    found: dict[str, dict[str, Question]] = {}
    for condition in plan.conditions:
        for name, given in _asked_in(condition):
            if (key := repr(given)) not in found.setdefault(name, {}):
                found[name][key] = validate(Question, given, ())
    return {name: list(forms.values()) for name, forms in found.items()}


def options_of(forms: list[Question]) -> list[str]:
    """Return all options that any form of a question has."""
    return list(dict.fromkeys(option for form in forms for option in form.options or ()))


def answer_metrics(questions: Mapping[str, list[Question]], *, every: bool = False) -> list[str]:
    """Return the metrics that answers give. Of two options, the first will do unless `every`."""
    names = []
    for name, forms in questions.items():
        names += [name] * any(form.scale or form.number for form in forms)
        options = options_of(forms)
        is_binary = len(options) == 2 and not any(form.several for form in forms)
        names += [
            f"{name}={option}" for option in options[: 1 if is_binary and not every else None]
        ]
    return names


def split_metric(
    metric: str, questions: Mapping[str, list[Question]]
) -> tuple[str, str | None] | None:
    """Return the question that a metric is about and its option, or None. Raises `InputError`."""
    name, has_option, option = (metric, "", "") if metric in questions else metric.partition("=")
    if name not in questions:
        return None
    options = options_of(questions[name])
    if has_option and option not in options:
        raise InputError(f"{name} has no option {brief(option)}. {choices(option, options)}")
    if not has_option and not any(form.scale or form.number for form in questions[name]):
        raise InputError(
            f"{name} has options, and no number. For the share of one, give {name}={options[0]}."
            if options
            else f"The answers to {name} are free text. A judge can turn them into numbers."
        )
    return name, option if has_option else None


def answers_to(
    snapshot: "Snapshot", name: str, option: str | None, spans: Spans | None
) -> AgentValues:
    """Return each agent's answer when its run last asked it, or the mean of those in `spans`."""
    rows = snapshot.rows_of_done_runs("surveys", "question", name)
    run, agent, step = (rows[column].to_numpy() for column in ("run_id", "agent", "step"))
    status = np.array(rows["status"].to_pylist(), object)
    if option is None:
        values = rows["answer_value"].to_numpy().astype(float)
    else:
        values = _chose(snapshot.plan, name, option, run, rows["answer"].to_pylist())
    person = codes(run, agent)
    if spans is None:  # Two surveys of one step have their rows in order.
        order = np.argsort(step, kind="stable")[::-1]
        kept = np.zeros(len(run), bool)
        kept[order[np.unique(person[order], return_index=True)[1]]] = True
    else:
        ends = snapshot.steps[run]
        inside = [(step > ends + a) if a < 0 else (step >= a) & (step <= b) for a, b in spans]
        kept = np.any(inside, axis=0)
    kept &= status != "skipped"
    _, firsts, person = np.unique(person[kept], return_index=True, return_inverse=True)
    means = means_by(person, values[kept], len(firsts))
    refused = np.bincount(person, status[kept] == "refused", len(firsts)) > 0
    return AgentValues(run[kept][firsts], agent[kept][firsts], means, refused & np.isnan(means))


def verdicts_on(snapshot: "Snapshot", outcome: str) -> AgentValues:
    """Return a judge's verdicts on each agent's part."""
    rows = snapshot.rows_of_done_runs("judgements", "outcome", outcome)
    run, agent, values = (rows[column].to_numpy() for column in ("run_id", "agent", "value"))
    refused = np.array([status == "refused" for status in rows["status"].to_pylist()], bool)
    return AgentValues(run, agent, values.astype(float), refused)


def _asked_in(condition: Condition) -> Iterator[tuple[str, dict[str, Any]]]:
    for event in condition.spec.events:
        survey = event.get("survey", {})
        yield from ((name, survey[name]) for name in event.get("order", survey))


def _chose(plan: Plan, name: str, option: str, run: Codes, answers: list[str | None]) -> Reals:
    """Return 1 or 0 for each answer, and NaN where there is none or the option was not offered."""
    forms = [
        next((q for n, q in _asked_in(c) if n == name and option in q.get("options", ())), None)
        for c in plan.conditions
    ]
    values = []
    for condition, answer in zip((run // plan.replicates).tolist(), answers, strict=True):
        if answer is None or (form := forms[condition]) is None:
            values.append(math.nan)
        else:
            values.append(option in json.loads(answer) if form.get("several") else option == answer)
    return np.array(values, float)
