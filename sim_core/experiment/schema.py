"""The keys of an experiment file. Modules and policies check their own parameters."""

import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from sim_core.experiment.events import AskLimits, Clock, Event, Section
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
    """The price of the prompt's tokens."""
    output: NonNegative
    """The price of the reply's tokens, reasoning included."""
    cached_input: NonNegative | None = None
    """The price of tokens that are read from the provider's cache."""
    cache_write: NonNegative | None = None
    """The price of tokens that are written to that cache."""


class Limits(Section):
    """What one model may be sent, over all jobs of the sweep."""

    concurrency: Count = 32
    """The most calls in flight. Each is an open file, so this must fit under `ulimit -Hn`."""
    rpm: Positive | None = None
    """The most requests per minute. They are paced evenly, with no bursts."""
    tpm: Positive | None = None
    """The most tokens per minute, paced in the same way."""


def reserved_in_extra_body(options: dict[str, Any]) -> list[str]:
    """Return the keys of `extra_body` that would override what simsweep sets and relies on."""
    return list(filter(_RESERVED_OPTION.fullmatch, options.get("extra_body") or ()))


class Model(Section):
    """Everything needed to call a model, except its key, which stays in the environment."""

    model: Annotated[str, Field(min_length=1)]
    """A litellm name, `PROVIDER/NAME`. For an OpenAI-compatible server, write `openai/NAME`."""
    api_base: Annotated[str | list[str], AfterValidator(_plain_addresses)] | None = None
    """The server's address, or a list of several servers of one model. By default, the
    provider's."""
    api_base_env: Variable | None = None
    """In place of `api_base`, the environment variable that holds an address with a token in it."""
    api_key_env: Variable | None = None
    """The name of the environment variable that holds the key. Without it, a server at `api_base`
    is sent no key, and a provider is sent the key in its usual variable."""
    headers_env: dict[str, Variable] = {}
    """Secret headers, each with the variable that holds its value: `{X-Token: MY_TOKEN}`."""
    temperature: NonNegative | None = None
    """Sent with every request. Most thinking models refuse it."""
    max_tokens: Count | None = None
    """The most tokens in a reply. It must also cover a thinking model's reasoning."""
    response_schema: bool = True
    """Whether to send a JSON schema of the answer. A server that rejects it is asked again without
    it."""
    options: dict[str, Any] = {}
    """Further parameters of the request, such as `{top_p: 0.9}`."""
    price: Price | None = None
    """What tokens cost. By default, the price in litellm's table. With no price, costs are null."""
    limits: Limits = Limits()
    """How fast the model may be called."""
    timeout: Seconds = 600
    """Seconds to wait for a reply. A request that takes longer is sent again, and may be billed
    twice."""
    patience: NonNegative | None = None
    """Seconds without a reply from a failing model before the sweep pauses: 300 by default. With
    `batch`, the seconds that the command waits for a batch: 25 hours by default."""
    transport: Literal["auto", "litellm", "direct"] = "auto"
    """The client that sends the requests. `auto` takes the fastest that sends the same request."""
    batch: bool = False
    """Whether to use OpenAI's or Anthropic's batch API, which costs half and may take a day."""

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
    """How many agents there are, which may be 0. With a file of personas, the default is its
    rows."""
    policy: dict[str, Any]
    """How they decide: a policy's name, or `{type: NAME}` with its parameters."""
    personas: Personas | None = None
    """Who they are: the name of a table with a row for each agent, or the longer form."""
    isolation: Literal["process", "ray"] | None = None
    """Runs the policy in a process or Ray task of its own, which is restarted if it crashes."""
    plays: Annotated[list[str], Field(min_length=1)] | None = None
    """In a PettingZoo env, the names of the agents that this group plays, such as `agent_*`."""


class Record(Section):
    """Which rows are kept."""

    decisions: bool = True
    """Whether the table `decisions` gets a row for each agent and step."""
    every: Count = 1
    """`decisions` and `metrics` keep every Nth step, and the last."""


class Budget(Section):
    """The most that one output folder may ever spend."""

    usd: NonNegative | None = None
    """The most US dollars. Each model then needs `max_tokens` and a price."""
    calls: Annotated[int, Field(ge=0, le=2**53)] | None = None
    """The most requests, retries and failures included."""


class Traces(Section):
    """Where spans go, besides the table `spans`."""

    otlp: Address | None = None
    """The HTTP address of an OpenTelemetry collector, such as `http://127.0.0.1:4318`."""


class Operation(Section):
    """The keys that are the same for every condition."""

    name: str | None = None
    """What summaries and Prefect call the experiment. By default, the file's name."""
    replicates: Annotated[int, Field(ge=1, le=MAX_RUNS)] = 1
    """How often each condition is run, or a rule that adds runs until the result is precise."""
    sweep: Sweep | None = None
    """The conditions to compare."""
    budget: Budget = Budget()
    """The most that may be spent on models."""
    run_timeout: Seconds | None = None
    """Seconds that a run may compute before it fails. Waiting for models does not count, and a
    resumed run starts the clock anew."""
    traces: Traces = Traces()
    """Where else the timings of runs and calls go."""
    plugins: list[str] = []
    """Python files with your own modules and policies, and any data files that they open."""
    outcomes: Annotated[dict[str, OutcomeKeys], Field(max_length=MAX_OUTCOMES)] = {}
    """Numbers that are worked out from each finished run, each under a name of your choice."""
    ended_early: Literal["hold", "leave_out"] | None = None
    """How analyses treat a run that the world ended before `steps`: `hold` its last values, or
    `leave_out` the run."""
    variants: Annotated[dict[str, Changes], Field(max_length=MAX_VARIANTS)] = {}
    """Changes that should not matter, each a name with values by dotted path. `audit` tries them,
    and `run` leaves them out."""
    hypotheses: Annotated[dict[str, Hypothesis], Field(max_length=MAX_OUTCOMES)] = {}
    """The comparisons that you commit to before the first call, each under a name of your
    choice."""


class Experiment(Operation):
    """One condition's whole file."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Together with the replicate's number, it fixes every random draw."""
    steps: Annotated[int, Field(ge=1, le=MAX_STEPS)]
    """The steps of a run, which are numbered from 1. A world may end a run sooner. A survey and
    the world `function` need none."""
    agents: dict[str, Group] = {}
    """The groups of agents, each under a name of your choice. Agents are numbered from 0, group by
    group. A world that asks for no actions needs none."""
    models: dict[str, Model] = {}
    """The language models, each under a name of your choice."""
    record: Record = Record()
    """Which rows the tables keep."""
    clock: Clock | None = None
    """Simulated time, which prompts then tell."""
    events: list[Event] = []
    """Interventions and surveys, each at a step."""
    environment: dict[str, dict[str, Any]]
    """The world: its modules by name, each with its parameters. At most one of them takes actions.
    A name alone is one module with its defaults. A survey needs none."""
    fork: Fork | None = None
    """Arms that share a past, and then part."""
    ask: AskLimits = AskLimits()
    """The limits of the code that a model writes for an `ask`."""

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
