"""A validated experiment as plain data, and the ids of its runs."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

_COMPACT = json.JSONEncoder(separators=(",", ":"), sort_keys=True, check_circular=False)
_ENDS_A_WHOLE_FLOAT = re.compile(r"\.0([,\]}]|$)")
_OF_A_REPLY = ("model", "temperature", "max_tokens", "response_schema", "options")


class Table(Struct, frozen=True):
    """A user's table, with every cell as text. As a parameter's type, it is given as a path."""

    columns: list[str]
    rows: list[list[str]]

    def records(self) -> list[dict[str, str]]:
        """Return the rows as dicts by column."""
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        return handler(str)


class Column(Struct, frozen=True):
    """A column that an experiment adds. `kind` is int, float, str or bool."""

    name: str
    kind: str
    description: str


class Part(Struct, frozen=True):
    """A module or policy: its registered name and the parameters that the user gave."""

    name: str
    params: dict[str, Any]


class GroupSpec(Struct, frozen=True):
    """Agents that share a policy. `model` is a key of `Spec.models`, if the policy calls one.

    It `turns_to_model` if an event gives it such a policy.
    """

    name: str
    count: int
    policy: Part
    model: str | None = None
    personas: dict[str, Any] | None = None
    isolation: str | None = None
    turns_to_model: bool = False


class Spec(Struct, frozen=True):
    """All that the runs of one condition need, apart from their replicate number.

    A data file is named by its key in `Plan.data`. `coder` and `writer` are the models that write
    an ask's code and its summary. From step `fork_at` on, the arms of a fork differ.
    """

    seed: int
    steps: int
    modules: list[Part]
    groups: list[GroupSpec]
    models: dict[str, dict[str, Any]]
    record_decisions: bool
    record_every: int
    events: list[dict[str, Any]] = []
    clock: dict[str, Any] | None = None
    ask: dict[str, Any] = {}
    coder: str | None = None
    writer: str | None = None
    fork_at: int | None = None

    @property
    def model_agents(self) -> int:
        """How many agents call a model at some time."""
        return sum(group.count for group in self.groups if group.model or group.turns_to_model)


class Condition(Struct, frozen=True):
    """One point of the sweep.

    `identity` hashes all that can change a run's rows, and `lineage` only what can change its
    prompts. `code` hashes the plug-in source that it uses, and is empty if it uses none. It is
    `repeatable` unless one of its classes says otherwise.

    Each `arm` of a fork is a condition. All but the control have its identity as `control`, and
    its lineage as `trunk`.
    """

    label: str
    values: list[Any]
    spec: Spec
    identity: str
    lineage: str
    code: str
    arm: str | None = None
    control: str = ""
    trunk: str = ""
    repeatable: bool = True


class Source(Struct, frozen=True):
    """One Python file of a user's, as it was when the sweep started."""

    path: str
    text: str
    is_package: bool = False


class Plugins(Struct, frozen=True):
    """Plug-in files and the files they import, by module name. `entries` names the former.

    `folder` is the experiment's, and is their working folder. `files` has the data files that
    they open there. `called` has the module of each file or package in which the experiment names
    a model or an outcome's function. Only those of models are among the `entries`.
    """

    entries: list[str] = []
    sources: dict[str, Source] = {}
    folder: str = ""
    files: dict[str, bytes] = {}
    called: dict[str, str] = {}


class JudgeSpec(Struct, frozen=True):
    """How an outcome's question is put to the model `model`, which has these `settings`.

    `labels` has a person's verdicts as numbers, each after its run's id and its agent, if any.
    """

    model: str
    settings: dict[str, Any]
    options: list[str] | None
    scale: tuple[int, int] | None
    per_agent: bool = False
    group: str | None = None
    reason: bool = False
    labels: list[tuple[str, int | None, float]] = []


class OutcomeSpec(Struct, frozen=True, omit_defaults=True):
    """One value per run. By its `kind`, it is `of` a metric, a query, a reference or a question.

    `values` has, by run id, what the last command worked out.
    """

    name: str
    kind: str
    of: str
    steps: str | None = None
    target: list[tuple[int, float]] = []
    values: dict[str, float | None] = {}
    judge: JudgeSpec | None = None

    @property
    def description(self) -> str:
        """What it is, in words."""
        if judge := self.judge:
            counted = [f"{option} = {n}" for n, option in enumerate(judge.options or ())]
            coding = ", ".join(counted) or " to ".join(map(str, judge.scale or ()))
            return f"a model's verdict on “{self.of}” ({coding})"
        if self.kind in ("sql", "function"):
            return f"the result of {self.of}"
        over = f" over steps {self.steps}" if self.steps else ""
        return f"the {self.kind} of {self.of}{over}" + " against its target" * bool(self.target)

    def definition(self) -> str:
        """Return a hash of what it is, which neither its values nor a judge's labels enter."""
        judge = self.judge and [
            {k: v for k, v in self.judge.settings.items() if k in _OF_A_REPLY},
            *(self.judge.options, self.judge.scale, self.judge.per_agent),
            *(self.judge.group, self.judge.reason),
        ]
        return fingerprint([self.name, self.kind, self.of, self.steps, self.target, judge])


class Precision(Struct, frozen=True):
    """Replicates go from `least` to `most`, until an outcome's intervals are narrow enough."""

    least: int
    most: int
    outcome: str
    half_width: float


class Origin(Struct, frozen=True):
    """The experiment file's `values` as JSON, and the `--set` and `--sweep` that went with it.

    `question` is the one in the comment that opens the file, if there is one.
    """

    values: str = "{}"
    question: str = ""
    sets: list[str] = []
    sweeps: list[str] = []


class Run(Struct, frozen=True, gc=False):
    """One replicate of a condition. A sweep may hold millions, so other ids are made on demand."""

    run_id: str
    condition: Condition
    replicate: int
    given_history: str = ""  # A judge's work is a run whose history is not its condition's.

    @classmethod
    def of(cls, condition: Condition, replicate: int) -> "Run":
        """Return the run with its id."""
        return cls(_id("run", condition.identity, replicate), condition, replicate)

    @property
    def history(self) -> str:
        """The id that runs have in common if they share their model replies."""
        return self.given_history or _id("history", self.condition.lineage, self.replicate)

    @property
    def trunk(self) -> str:
        """The history whose replies an arm has before its fork. For other runs, their own."""
        trunk = self.condition.trunk
        return _id("history", trunk, self.replicate) if trunk else self.history

    @property
    def control_id(self) -> str:
        """The id of the run that lists the calls before its fork: its control's, or its own."""
        return _id("run", self.condition.control or self.condition.identity, self.replicate)

    @property
    def own_from(self) -> int:
        """The first step whose calls are listed under this run."""
        return (self.condition.spec.fork_at or 0) if self.condition.control else 0


class Plan(Struct, frozen=True):
    """A whole experiment. `columns` names the entries of each condition's `values`.

    `tables` has the columns of the modules' own tables, and those that personas add to `agents`.
    `files` has the key in `data` of each file that the experiment names. `plugin_inputs` has what
    the plug-ins were seen to use before the sweep, as `store.inputs` names it. They are `untried`
    if the dry run got through no step in time. With `until`, `replicates` is the number so far.
    `descriptions` says what swept parameters mean, by path, and what metrics mean, by name.
    """

    name: str
    replicates: int
    columns: list[str]
    paths: list[str]
    conditions: list[Condition]
    plugins: Plugins
    run_timeout: float | None = None
    budget_usd: float | None = None
    budget_calls: int | None = None
    data: dict[str, Table] = {}
    tables: dict[str, list[Column]] = {}
    otlp: str | None = None
    design: dict[str, Any] = {}
    files: dict[str, str] = {}
    origin: Origin = Origin()
    plugin_inputs: dict[str, str] = {}
    untried: bool = False
    seeds_models: bool = False  # Whether a world runs a model that is given `model_seed`.
    outcomes: list[OutcomeSpec] = []
    ended_early: str | None = None
    until: Precision | None = None
    hypotheses: dict[str, dict[str, Any]] = {}
    audited: str = ""  # In the plan of an audit, the `design_hash` of the experiment itself.
    descriptions: dict[str, str] = {}

    @property
    def judges(self) -> list[tuple[OutcomeSpec, JudgeSpec]]:
        """The outcomes that are a model's verdicts."""
        return [(outcome, outcome.judge) for outcome in self.outcomes if outcome.judge]

    def design_hash(self) -> str:
        """Return a hash of which runs it has, or with `until` may come to have."""
        size = astuple(self.until) if self.until else self.replicates
        runs = [sorted(c.identity for c in self.conditions), size, self.ended_early]
        return self.audited or fingerprint(runs)

    def runs(self) -> Iterator[Run]:
        """Yield every run, condition by condition."""
        for condition in self.conditions:
            for replicate in range(self.replicates):
                yield Run.of(condition, replicate)


def canonical(value: Any) -> Any:
    """Return JSON data with its keys sorted and `2.0` as `2`, so that spelling changes no id."""
    if isinstance(value, dict):
        return {key: canonical(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def fingerprint(value: Any) -> str:
    """Return a hash of JSON data in canonical form."""
    text = _COMPACT.encode(value)
    if "e+" in text or _ENDS_A_WHOLE_FLOAT.search(text):  # Otherwise it is canonical already.
        text = _COMPACT.encode(canonical(value))
    return _hash(text)[:32]


def model_seed(seed: int, replicate: int) -> int:
    """Return the seed that a wrapped model is given. Any library takes one of 31 bits."""
    return int(_id("model seed", str(seed), replicate)[:8], 16) >> 1


def _id(kind: str, of: str, replicate: int) -> str:
    return _hash(f"{kind} {of} {replicate}")[:16]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
