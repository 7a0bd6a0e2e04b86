"""The schema of the clock, events and data files."""

import re
from datetime import datetime
from string import ascii_uppercase
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from sim_core.actions import Choice, Integer, Number
from sim_core.experiment.mistakes import DEFERRED

END = 2**62  # The step of an event that is `at: end`.
MAX_OPTIONS = 1000

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_KEYS_BESIDE = {
    "set": (),
    "tell": ("to",),
    "ask": ("readonly", "variables", "summary"),
    "survey": ("to", "intro", "remember", "order"),
}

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
    """Its path, from the experiment file's folder."""
    encoding: Encoding | None = None
    """Any of Python's encodings, such as `cp1251`."""


class Clock(Section):
    """The simulated time of step 1, and how far each step moves it."""

    start: str = "2000-01-01T00:00:00"
    """The time of step 1."""
    tick: str = "1d"
    """The length of a step: a number and `s`, `m`, `h`, `d` or `w`."""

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
    """One question of a survey. With no `options`, `scale` or `number`, its answer is free text."""

    model_config = DEFERRED | ConfigDict(serialize_by_alias=True)

    question: Words
    """Its wording, which is a template."""
    options: Annotated[list[str], Field(max_length=MAX_OPTIONS)] | None = None
    """The answer is one of these."""
    several: bool = False
    """The agent says yes or no to each of the `options`, and the answer is a JSON list."""
    shuffle: bool = False
    """Each agent gets the `options` in an order of its own, which `surveys.option_order`
    records."""
    letters: bool = False
    """The `options` are listed as A, B and so on, and the agent answers with a letter. The table
    still has the option."""
    scale: tuple[int, int] | None = None
    """The answer is a whole number from the first of these to the second, as in `[1, 7]`."""
    labels: dict[int, Words] = {}
    """Names for points of the `scale`. They follow the wording, as in "(1 = never, 7 = surely)"."""
    number: tuple[float, float] | None = None
    """The answer is any number from the first of these to the second."""
    condition: Words | None = Field(None, alias="if")
    """A Jinja condition, such as `answers.vote == 'reject'` or `persona.age > 17`. Where it does
    not hold, the question is skipped."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> "Question":
        if sum(kind is not None for kind in (self.options, self.scale, self.number)) > 1:
            raise ValueError("give just one of options, scale and number.")
        for key in ("several", "shuffle", "letters"):
            if getattr(self, key) and self.options is None:
                raise ValueError(f"{key} goes with options.")
        if self.letters and (self.several or len(self.options or ()) > len(ascii_uppercase)):
            raise ValueError("letters are for one choice among up to 26 options.")
        self.answer_type()
        for point in self.labels:
            if not (self.scale and self.scale[0] <= point <= self.scale[1]):
                raise ValueError(f"labels name points of a scale, and {point} is none.")
        return self

    def answer_type(self) -> Choice | Integer | Number | None:
        """Return what one answer may be, or None for any text."""
        if self.options is not None:
            return Choice(self.options)
        if self.number:
            return Number(*self.number)
        return Integer(*self.scale) if self.scale else None

    @property
    def test(self) -> str:
        """A template that gives some text if the question is to be put, and otherwise none."""
        return f"{{% if {self.condition} %}}yes{{% endif %}}" if self.condition else "yes"


def _as_step(at: Any) -> Any:
    if isinstance(at, str) and at != "end":
        raise ValueError("give a step's number, or end.")
    return END if at == "end" else at


def _as_groups(to: Any) -> Any:
    groups = [to] if isinstance(to, str) else to
    if to is not None and not (
        groups and isinstance(groups, list) and {*map(type, groups)} == {str}
    ):
        raise ValueError("give a group's name, or a list of them.")
    return groups and sorted(set(groups))


class Event(Section):
    """A `set`, `tell`, `ask` or `survey`, which happens before the decisions of step `at`."""

    at: Annotated[int, Field(ge=1), BeforeValidator(_as_step)]
    """The step. A survey may also be at the `end`. In an arm of a fork, the default is the fork's
    step."""
    set: Annotated[dict[str, Any], Field(min_length=1)] | None = None
    """New values for parameters of modules and policies, by dotted path."""
    tell: Words | None = None
    """A template whose text goes into every later prompt."""
    ask: Words | None = None
    """An instruction in plain language, which a model carries out by writing code that calls
    tools."""
    survey: Annotated[dict[str, Question], Field(min_length=1)] | None = None
    """Questions for the model agents, each under a name of your choice."""
    to: Annotated[Any, AfterValidator(_as_groups)] = None
    """With `tell` or `survey`: the group, or a list of groups. By default, everyone."""
    readonly: bool = False
    """With `ask`: whether it is barred from changing anything."""
    variables: dict[str, Any] = {}
    """With `ask`: the values that `{name}` stands for in the instruction."""
    summary: bool = False
    """With `ask`: whether one more call puts the result into words."""
    intro: Words | None = None
    """With `survey`: a template whose text comes before every question, such as a vignette."""
    remember: bool = False
    """With `survey`: whether each question shows the agent's earlier questions and answers."""
    order: list[str] = []
    """With `survey`: the order of the questions, where that matters. By default, as written."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "Event":
        kinds = [kind for kind in ("set", "tell", "ask", "survey") if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError("an event has exactly one of set, tell, ask and survey.")
        own = _KEYS_BESIDE[kinds[0]]
        if self.at == END and not self.survey:
            raise ValueError("only a survey can be at: end.")
        if self.order and sorted(self.order) != sorted(self.survey or ()):
            raise ValueError("order must name each question once.")
        for key in sorted(self.model_fields_set - {"at", "set", "tell", "ask", "survey", *own}):
            raise ValueError(f"{key} does not go with {kinds[0]}.")
        for name in sorted({*re.findall(r"{(\w+)}", self.ask or "")} - self.variables.keys()):
            raise ValueError(f"the ask has {{{name}}}, which is not among its variables.")
        return self

    @property
    def questions(self) -> dict[str, Question]:
        """A survey's questions, in the order in which they are put."""
        survey = self.survey or {}
        return {name: survey[name] for name in self.order or sorted(survey)}

    @property
    def is_sequential(self) -> bool:
        """Whether a question depends on the answers before it."""
        return self.remember or any(
            one.condition or re.search(r"{[{%].*\banswers\b", one.question, re.S)
            for one in (self.survey or {}).values()
        )


def as_written(event: dict[str, Any]) -> dict[str, Any]:
    """Return an event of a spec as a user would write it."""
    return event | {"at": "end"} if event["at"] == END else event


class AskLimits(Section):
    """What one try at an `ask` may use, and how many more tries follow an error."""

    retries: Annotated[int, Field(ge=0, le=20)] = 2
    """How many more tries follow an error."""
    seconds: Annotated[float, Field(gt=0, le=600)] = 2
    """The processor time of one try."""
    memory_mb: Annotated[int, Field(ge=1, le=8000)] = 100
    """The memory of one try, in megabytes."""
    tool_calls: Annotated[int, Field(ge=1, le=10**8)] = 10_000
    """The calls of tools in one try."""
