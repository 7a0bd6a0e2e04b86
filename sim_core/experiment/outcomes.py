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
    """One outcome as it is written. Just one of the `KINDS` is given."""

    max: Words | None = None
    min: Words | None = None
    sum: Words | None = None
    mean: Words | None = None
    argmax: Words | None = None
    argmin: Words | None = None
    rmse: Words | None = None
    sql: Words | None = None
    function: Words | None = None
    steps: str | int | None = None
    target: Any = None
    judge: Words | None = None
    options: Annotated[list[str], Field(min_length=2, max_length=MAX_OPTIONS)] | None = None
    scale: tuple[int, int] | None = None
    model: Words | None = None
    per: Literal["run", "agent"] = "run"
    group: Words | None = None
    reason: bool = False
    labels: Any = None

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
    by: Words
    expect: Literal["higher", "lower", "different"]
    baseline: Any = None
    level: Any = None
    where: dict[str, Any] = {}
    steps: str | int | None = None

    @model_validator(mode="after")
    def _names_steps(self) -> "Hypothesis":
        if self.steps is not None:
            spans_in(str(self.steps))
        return self


class Until(Section):
    """The widest 95% interval of a condition's mean of `outcome` is to have this half-width."""

    outcome: Words
    half_width: Annotated[float, Field(gt=0)]


class Replicates(Section):
    """Replicates that are added `until` the result is precise."""

    min: Annotated[int, Field(ge=2)] = 10
    max: int
    until: Until

    @model_validator(mode="after")
    def _has_room(self) -> "Replicates":
        if self.max < self.min:
            raise ValueError(f"max must be at least min, which is {self.min}.")
        return self
