"""The keys under `outcomes` and `replicates`, and the spans of steps that analyses take."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from sim_core.actions import Choice, Integer
from sim_core.errors import brief
from sim_core.experiment.events import MAX_OPTIONS, Section, Words

MAX_OUTCOMES = 200
MOST_SPANS = 100
NO_END = 2**62
REDUCTIONS = ("max", "min", "sum", "mean", "argmax", "argmin", "rmse")
KINDS = (*REDUCTIONS, "sql", "function", "judge")
_OF_A_JUDGE = ("options", "scale", "model", "per", "group", "reason", "labels")

# The first and last step, or for the last so many steps, minus that number and `NO_END`.
Spans = list[tuple[int, int]]

_SPAN = re.compile(r"(\d{1,10})|(\d{0,10})(?::|-|\.\.)(\d{0,10})")
_LAST_STEPS = re.compile(r"-[1-9]\d{0,9}:")


def spans_in(text: str) -> Spans:
    """Return the spans that text such as `1:10,20:` or `-100:` names. Raises `ValueError`."""
    pieces = (":" if text == "all" else text).replace(" ", "").split(",")
    if len(pieces) == 1 and _LAST_STEPS.fullmatch(pieces[0]):
        return [(int(pieces[0][:-1]), NO_END)]
    spans = [
        (int(found[1] or found[2] or 1), int(found[1] or found[3] or NO_END))
        for found in map(_SPAN.fullmatch, pieces[:MOST_SPANS])
        if found and not found[0].startswith("-")  # -5 might be meant as the last five.
    ]
    if len(spans) < len(pieces) or not all(1 <= first <= last for first, last in spans):
        raise ValueError(
            f"{brief(text)} names no steps. Give all, 10, 10:20 (with both ends), 10: or :20, or "
            f"up to {MOST_SPANS} of those with commas, or -100: for the last 100. Steps are "
            "numbered from 1."
        )
    return spans


class OutcomeKeys(Section):
    """One number for each run. Its kind is `judge`, `sql`, `function` or a summary of a metric."""

    max: Words | None = None
    """The highest value of this metric."""
    min: Words | None = None
    """The lowest value of this metric."""
    sum: Words | None = None
    """The sum of this metric over the steps."""
    mean: Words | None = None
    """The mean of this metric over the steps."""
    argmax: Words | None = None
    """The first step in which this metric is highest."""
    argmin: Words | None = None
    """The first step in which this metric is lowest."""
    rmse: Words | None = None
    """The root mean square difference between this metric and `target`."""
    sql: Words | None = None
    """A query that gives `run_id` and a number, with one row for each run."""
    function: Words | None = None
    """`file.py:name`, a function that gets the run's tables and returns a number."""
    steps: str | int | None = None
    """With a metric: the steps to use, such as `10`, `10:20`, `10:`, or `-100:` for the last
    100."""
    target: Any = None
    """With `rmse`: a table with the columns `step` and the metric's name, or those values in
    place."""
    judge: Words | None = None
    """A question that a model answers about the run's transcript."""
    options: Annotated[list[str], Field(min_length=2, max_length=MAX_OPTIONS)] | None = None
    """With `judge`: the answers, which count as 0, 1 and so on. By default, `[no, yes]`."""
    scale: tuple[int, int] | None = None
    """With `judge`, in place of `options`: the lowest and highest whole number."""
    model: Words | None = None
    """With `judge`: a key of `models`. By default `judge`, else `default`, else the only one."""
    per: Literal["run", "agent"] = "run"
    """With `judge`: whether the whole run is judged, or each agent's part."""
    group: Words | None = None
    """With `per: agent`: the group whose agents are judged. By default, all."""
    reason: bool = False
    """With `judge`: whether to ask for a reason first, which is then in `calls.reply`."""
    labels: Any = None
    """With `judge`: a table of a person's verdicts on some runs, by which the judge is
    corrected."""

    @property
    def kind(self) -> str:
        """Which of the `KINDS` it is."""
        return next(kind for kind in KINDS if getattr(self, kind))

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "OutcomeKeys":
        if len([kind for kind in KINDS if getattr(self, kind)]) != 1:
            raise ValueError(f"give just one of {', '.join(KINDS)}.")
        if (self.target is None) == (self.kind == "rmse"):
            raise ValueError("rmse and target go together.")
        if self.steps is not None and self.kind not in REDUCTIONS:
            raise ValueError(f"steps has no use beside {self.kind}.")
        if self.steps is not None:
            spans_in(str(self.steps))
        for key in sorted(self.model_fields_set & {*_OF_A_JUDGE}) if self.kind != "judge" else ():
            raise ValueError(f"{key} has no use beside {self.kind}.")
        if self.options and self.scale:
            raise ValueError("give options or scale, not both.")
        if self.group and self.per != "agent":
            raise ValueError("group goes with per: agent.")
        if self.options:
            Choice(self.options)
        if self.scale:
            Integer(*self.scale)
        return self


class Hypothesis(Section):
    """What a comparison is expected to show: of `level`, or else of every one but the baseline."""

    metric: Words
    """A metric, outcome or question, as for `compare`."""
    by: Words
    """The column whose levels are compared."""
    expect: Literal["higher", "lower", "different"]
    """How the level is expected to stand against the baseline."""
    baseline: Any = None
    """The level to compare with. By default `control`, or else the first."""
    level: Any = None
    """The level that this is expected of. By default, each but the baseline is tested."""
    where: dict[str, Any] = {}
    """Uses only the conditions or agents that have these values, by column."""
    steps: str | int | None = None
    """Takes the mean over these steps, and not the final value."""

    @model_validator(mode="after")
    def _names_steps(self) -> "Hypothesis":
        if self.steps is not None:
            spans_in(str(self.steps))
        return self


class Until(Section):
    """How narrow the 95% interval of each condition's mean is to become."""

    outcome: Words
    """An outcome, or a metric's final value."""
    half_width: Annotated[float, Field(gt=0)]
    """Replicates are added until every condition's mean is known to within this much."""


class Replicates(Section):
    """Replicates that are added `until` the result is precise."""

    min: Annotated[int, Field(ge=2)] = 10
    """The replicates of the first round, and the fewest that a later round adds."""
    max: int
    """The most replicates."""
    until: Until
    """The precision to reach."""

    @model_validator(mode="after")
    def _has_room(self) -> "Replicates":
        if self.max < self.min:
            raise ValueError(f"max must be at least min, which is {self.min}.")
        return self
