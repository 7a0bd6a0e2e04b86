"""The keys of an experiment file. Modules and policies check their own parameters."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from sim_core.experiment.events import (
    AskLimits,
    Clock,
    Event,
    Section,
)
from sim_core.experiment.forks import Fork
from sim_core.experiment.outcomes import MAX_OUTCOMES, Hypothesis, OutcomeKeys
from sim_core.experiment.personas import Personas, spell_out_personas
from sim_core.experiment.sweeps import Sweep

MAX_RUNS = 1_000_000
MAX_AGENTS = 100_000_000
MAX_STEPS = 1_000_000_000
MAX_VARIANTS = 100

# Keys that say how a sweep is carried out. They enter no id, and cannot be swept.
OPERATIONAL = (
    *("name", "replicates", "budget", "run_timeout", "traces", "plugins", "sweep"),
    *("outcomes", "ended_early", "variants", "hypotheses"),
)
OPERATIONAL_OF_MODEL = (
    "api_base",
    "api_base_env",
    "api_key_env",
    "headers_env",
    "price",
    "limits",
    "timeout",
    "patience",
    "transport",
    "batch",
)

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_KEY_LIKE = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{20,}|^AIza|^(hf|gsk|sk)_\w{20,}")
_RESERVED_OPTION = re.compile(
    r"model|messages|stream|n|tools|tool_choice|logger_fn|response_format|temperature|max_(completion_)?tokens|timeout"
    r"|api_base|base_url|(max|num)_retries|.*fallback.*|mock_.*|drop_params"
)
_HEADER = re.compile(r"[A-Za-z0-9_-]{1,100}")

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1, le=2**53)]
Changes = Annotated[dict[str, Any], Field(min_length=1)]
Seconds = Annotated[float, Field(gt=0, le=1e8)]


def _plain_address(address: str) -> str:
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give an address such as http://127.0.0.1:8080/v1.")
    if "@" in parts.netloc or parts.query:
        raise ValueError("the address is stored, so it may hold no password and no '?' part.")
    return address


def _plain_addresses(given: str | list[str]) -> str | list[str]:
    for address in [given] if isinstance(given, str) else given or [""]:
        _plain_address(address)
    return given


def _names_a_variable(name: str) -> str:
    if not _VARIABLE.fullmatch(name) or _KEY_LIKE.search(name):
        raise ValueError(
            "this looks like a key. Give the name of the environment variable that holds "
            "the key, such as MY_KEY."
        )
    return name


Address = Annotated[str, AfterValidator(_plain_address)]
Variable = Annotated[str, AfterValidator(_names_a_variable)]


class Price(Section):
    """US dollars per million tokens."""

    input: NonNegative
    output: NonNegative
    cached_input: NonNegative | None = None
    cache_write: NonNegative | None = None


class Limits(Section):
    """What one model may be sent, over all jobs of the sweep."""

    concurrency: Count = 32
    rpm: Positive | None = None
    tpm: Positive | None = None


def reserved_in_extra_body(options: dict[str, Any]) -> list[str]:
    """Return the keys of `extra_body` that would override what simsweep sets and relies on."""
    return list(filter(_RESERVED_OPTION.fullmatch, options.get("extra_body") or ()))


class Model(Section):
    """Everything needed to call a model but its key, so it can be stored and sent to jobs."""

    model: Annotated[str, Field(min_length=1)]
    api_base: Annotated[str | list[str], AfterValidator(_plain_addresses)] | None = None
    api_base_env: Variable | None = None
    api_key_env: Variable | None = None
    headers_env: dict[str, Variable] = {}
    temperature: NonNegative | None = None
    max_tokens: Count | None = None
    response_schema: bool = True
    options: dict[str, Any] = {}
    price: Price | None = None
    limits: Limits = Limits()
    timeout: Seconds = 600
    patience: NonNegative | None = None
    transport: Literal["auto", "litellm", "direct"] = "auto"
    batch: bool = False

    @model_validator(mode="before")
    @classmethod
    def _has_no_key(cls, given: Any) -> Any:
        if isinstance(given, dict) and "api_key" in given:
            raise ValueError(
                "api_key is refused, as keys do not belong in files. Put the key in an "
                "environment variable, and give the variable's name as api_key_env."
            )
        return given

    @property
    def patience_s(self) -> float:
        """Its `patience`. A provider has a day for a batch."""
        return (25 * 3600 if self.batch else 300) if self.patience is None else self.patience

    @property
    def addresses(self) -> list[str]:
        """The servers that `api_base` gives."""
        return [self.api_base] if isinstance(self.api_base, str) else self.api_base or []

    @property
    def variables(self) -> list[str]:
        """The environment variables that it names."""
        return list(filter(None, [self.api_key_env, self.api_base_env, *self.headers_env.values()]))

    @field_validator("headers_env")
    @classmethod
    def _names_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        if not all(map(_HEADER.fullmatch, headers)):
            raise ValueError("give each header's name with a variable's, as {X-Token: MY_TOKEN}.")
        return headers

    @field_validator("options")
    @classmethod
    def _leaves_our_settings_alone(cls, options: dict[str, Any]) -> dict[str, Any]:
        for name in filter(_RESERVED_OPTION.fullmatch, options):
            raise ValueError(f"{name!r} is set by simsweep, and cannot be an option.")
        for name in ("extra_body", "extra_headers", "headers"):
            if not isinstance(options.get(name) or {}, dict):
                raise ValueError(f"{name} must be a mapping of keys to values.")
        return options

    @model_validator(mode="after")
    def _can_be_reached(self) -> "Model":
        if self.api_base and self.api_base_env:
            raise ValueError("give api_base or api_base_env, and not both.")
        if self.transport == "direct" and not (self.api_base or self.api_base_env):
            raise ValueError("transport: direct needs api_base.")
        if self.batch and len(self.addresses) > 1:
            raise ValueError("batch: true takes one api_base, since a batch is at one server.")
        return self


class Group(Section):
    """Agents that share a policy. Without `count`, a file of personas gives one for each row."""

    count: Annotated[int, Field(ge=0, le=MAX_AGENTS)] = 1
    policy: dict[str, Any]
    personas: Personas | None = None
    isolation: Literal["process", "ray"] | None = None
    plays: Annotated[list[str], Field(min_length=1)] | None = None


class Record(Section):
    """Which rows are kept."""

    decisions: bool = True
    every: Count = 1


class Budget(Section):
    """The most that one output folder may ever spend."""

    usd: NonNegative | None = None
    calls: Annotated[int, Field(ge=0, le=2**53)] | None = None


class Traces(Section):
    """Where spans go, besides the table `spans`."""

    otlp: Address | None = None


class Operation(Section):
    """The keys that are the same for every condition."""

    name: str | None = None
    replicates: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 1
    sweep: Sweep | None = None
    budget: Budget = Budget()
    run_timeout: Seconds | None = None
    traces: Traces = Traces()
    plugins: list[str] = []
    outcomes: Annotated[dict[str, OutcomeKeys], Field(max_length=MAX_OUTCOMES)] = {}
    ended_early: Literal["hold", "leave_out"] | None = None
    variants: Annotated[dict[str, Changes], Field(max_length=MAX_VARIANTS)] = {}
    hypotheses: Annotated[dict[str, Hypothesis], Field(max_length=MAX_OUTCOMES)] = {}


class Experiment(Operation):
    """One condition's whole file."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)]
    agents: dict[str, Group] = {}
    models: dict[str, Model] = {}
    record: Record = Record()
    clock: Clock | None = None
    events: list[Event] = []
    environment: dict[str, dict[str, Any]]
    fork: Fork | None = None
    ask: AskLimits = AskLimits()

    @field_validator("environment")
    @classmethod
    def _is_a_world(cls, modules: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if not modules and "events" in info.data and not any(e.survey for e in info.data["events"]):
            raise ValueError("name a module. Only a survey needs none.")
        return modules


def spell_out(data: dict[str, Any]) -> dict[str, Any]:
    """Return `data` with its short forms written in full, so that dotted paths reach into them."""
    data = dict(data)
    environment = data.get("environment")
    if isinstance(environment, str):
        data["environment"] = {environment: {}}
    elif isinstance(environment, dict):
        data["environment"] = {k: {} if v is None else v for k, v in environment.items()}
    if isinstance(environment, dict) and "call" in _mapping(environment.get("function")):
        data.setdefault("steps", MAX_STEPS)  # It has as many as its series have.
    events = data["events"] if isinstance(data.get("events"), list) else []
    if not environment and any("survey" in _mapping(event) for event in events):
        steps = [at for event in events if type(at := _mapping(event).get("at")) is int]
        data = {"steps": max([1, *steps]), "environment": {}, **data}
    if isinstance(data.get("agents"), dict):
        data["agents"] = {name: _spell_out_group(group) for name, group in data["agents"].items()}
    return data


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _spell_out_group(group: Any) -> Any:
    if not isinstance(group, dict):
        return group
    if isinstance(group.get("policy"), str):
        group = {**group, "policy": {"type": group["policy"]}}
    if isinstance(group.get("plays"), str):
        group = {**group, "plays": [group["plays"]]}
    if "personas" in group:
        group = {**group, "personas": spell_out_personas(group["personas"])}
    return group
