"""The schema of the clock, events and data files."""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, field_validator, model_validator

from sim_core.actions import Choice, Integer
from sim_core.experiment.mistakes import DEFERRED

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

Words = Annotated[str, Field(min_length=1)]


class Section(BaseModel):
    """A part of the file: no unknown key, no value retyped."""

    model_config = DEFERRED


def _known_encoding(name: str) -> str:
    try:
        b"text".decode(name, "replace")
    except (LookupError, ValueError):
        raise ValueError("give an encoding, such as utf-8, windows-1250 or gbk.") from None
    return name


Encoding = Annotated[Words, AfterValidator(_known_encoding)]


class DataFile(Section):
    """A file that the experiment names, and its `encoding` if that is not to be detected."""

    file: Words
    encoding: Encoding | None = None


class Clock(Section):
    """The simulated time of step 1, and how far each step moves it."""

    start: str = "2000-01-01T00:00:00"
    tick: str = "1d"

    @field_validator("start")
    @classmethod
    def _is_a_time(cls, start: str) -> str:
        try:
            return datetime.fromisoformat(start).isoformat()
        except ValueError:
            raise ValueError("give a time such as 2026-01-01T09:00:00.") from None

    @field_validator("tick")
    @classmethod
    def _is_a_duration(cls, tick: str) -> str:
        found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,6})?) ?([smhdw])", tick)
        if not found or not float(found[1]):
            raise ValueError("give a number and one of s, m, h, d, w, such as 1h.")
        return f"{float(found[1]) * _UNITS[found[2]]:.6f}".rstrip("0").rstrip(".") + "s"

    @property
    def seconds(self) -> float:
        """The tick in seconds."""
        return float(self.tick[:-1])


class Question(Section):
    """One question of a survey. With neither `options` nor `scale`, its answer is free text."""

    question: Words
    options: list[str] | None = None
    scale: tuple[int, int] | None = None

    @model_validator(mode="after")
    def _has_one_kind(self) -> "Question":
        if self.options is not None and self.scale is not None:
            raise ValueError("give options or scale, not both.")
        self.answer_type()
        return self

    def answer_type(self) -> Choice | Integer | None:
        """Return the legal answers, or None for any text."""
        if self.options is not None:
            return Choice(self.options)
        return Integer(*self.scale) if self.scale else None


def _as_groups(to: Any) -> Any:
    groups = [to] if isinstance(to, str) else to
    if to is not None and not (
        groups and isinstance(groups, list) and {*map(type, groups)} == {str}
    ):
        raise ValueError("give a group's name, or a list of them.")
    return groups and sorted(set(groups))


class Event(Section):
    """Something that happens before the decisions of step `at`."""

    at: Annotated[int, Field(ge=1)]
    set: Annotated[dict[str, Any], Field(min_length=1)] | None = None
    tell: Words | None = None
    ask: Words | None = None
    survey: Annotated[dict[str, Question], Field(min_length=1)] | None = None
    to: Annotated[Any, AfterValidator(_as_groups)] = None
    readonly: bool = False
    variables: dict[str, Any] = {}
    summary: bool = False

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Event":
        kinds = [kind for kind in ("set", "tell", "ask", "survey") if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError("an event has exactly one of set, tell, ask and survey.")
        own = {"set": (), "ask": ("readonly", "variables", "summary")}.get(kinds[0], ("to",))
        for key in sorted(self.model_fields_set - {"at", "set", "tell", "ask", "survey", *own}):
            raise ValueError(f"{key} does not go with {kinds[0]}.")
        for name in sorted({*re.findall(r"{(\w+)}", self.ask or "")} - self.variables.keys()):
            raise ValueError(f"the ask has {{{name}}}, which is not among its variables.")
        return self


class AskLimits(Section):
    """What one try at an `ask` may use, and how many more tries follow an error."""

    retries: Annotated[int, Field(ge=0, le=20)] = 2
    seconds: Annotated[float, Field(gt=0, le=600)] = 2
    memory_mb: Annotated[int, Field(ge=1, le=8000)] = 100
    tool_calls: Annotated[int, Field(ge=1, le=10**8)] = 10_000
