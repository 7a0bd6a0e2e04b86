"""The records that the store holds, in format 1. A field added later needs a default."""

from typing import Any, Literal

from msgspec import Struct

from sim_core.experiment.spec import Plan

Status = Literal["running", "paused", "done", "failed"]

# Runs and replies name the release that made them, as a later one may have corrected a fault.
RELEASE = "0.2.0"
FIRST_RELEASE = "0.1.0"  # What a record that names no release is taken to be from.


class Shard(Struct, frozen=True):
    """An Arrow IPC file of one table's rows, for any number of runs."""

    name: str
    checksum: str
    rows: int
    size: int


class Checkpoint(Struct, frozen=True):
    """Where one run's state lies in a file that may hold several."""

    name: str
    checksum: str
    offset: int
    size: int


class Usage(Struct, omit_defaults=True):
    """A run's totals for one model. `unpriced` calls are left out of `cost_usd`.

    `cut_off` counts the replies that reached `max_tokens`.
    """

    calls: int = 0
    cost_usd: float = 0.0
    unpriced: int = 0
    decisions: int = 0
    repaired: int = 0
    invalid: int = 0
    cut_off: int = 0


class Counts(Struct, omit_defaults=True):
    """A run's totals of what can go wrong without failing it. Memories are each of one step."""

    tool_calls: int = 0
    refused_tool_calls: int = 0
    asks: int = 0
    failed_asks: int = 0
    failed_reflections: int = 0
    lost_to_history: int = 0
    lost_to_memory_tokens: int = 0
    turns: int = 0
    unanswered_turns: int = 0
    verdicts: int = 0
    missing_verdicts: int = 0


class Progress(Struct, frozen=True, omit_defaults=True, gc=False):
    """A run went on from step `start` to step `step`. Those steps' rows are in the same commit.

    A run that stops in mid-step also leaves that step's calls there, and sets `unfinished_step`.
    JSON has no NaN or infinity, so `metrics` spells those as text.

    From its first birth or death on, a run `has_turnover`. An agent's row in `agents` is then
    written at its death or the run's end, and those that were written before no longer count.
    """

    run_id: str
    history: str
    status: Status
    start: int
    step: int
    code: str = ""
    digest: str | None = None
    error: str | None = None
    metrics: dict[str, float | str | None] = {}
    usage: dict[str, Usage] = {}
    checkpoint: Checkpoint | None = None
    unfinished_step: bool = False
    counts: Counts | None = None
    release: str = FIRST_RELEASE
    has_turnover: bool = False


class Commit(Struct, frozen=True):
    """What makes data files count. `shards` is by table."""

    runs: list[Progress]
    shards: dict[str, Shard] = {}


class ToolCall(Struct, frozen=True):
    """A native tool call, with its arguments as the model wrote them."""

    name: str
    arguments: str


class Token(Struct, frozen=True, array_like=True):
    """A token of a reply, and the likeliest ones in its place, each with its log-probability."""

    text: str
    alternatives: list[tuple[str, float]]


class Reply(Struct, frozen=True):
    """What a model answered. Whatever the provider did not report is None.

    `to_send_back` has the reasoning and signatures that must accompany its tool calls later on.
    With `provider_error`, the provider blocked the prompt or withheld a malformed reply.
    """

    text: str | None
    finish_reason: str | None = None
    served_by: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    tool_calls: list[ToolCall] = []
    cache_write_tokens: int | None = None
    service_tier: str | None = None
    billed_usd: float | None = None
    reasoning: str | None = None
    to_send_back: dict[str, Any] = {}
    provider_error: str | None = None
    logprobs: list[Token] = []


class Entry(Struct, frozen=True):
    """One reply in the journal.

    `round` counts the step's rounds of concurrent calls. `agent` is None for the experimenter.
    `settings` is a hash of the model's. A `borrowed` reply is a copy, paid for by another history.
    """

    history: str
    step: int
    round: int
    agent: int | None
    purpose: str
    attempt: int
    prompt_hash: str
    code: str
    model: str
    messages: list[dict[str, Any]]
    with_schema: bool
    reply: Reply
    cost_usd: float | None
    latency_s: float
    received_at: float
    release: str = FIRST_RELEASE
    settings: str = ""
    borrowed: bool = False


class Spend(Struct, frozen=True):
    """An upper bound on what the folder has ever sent to models.

    `timeouts` are the requests among them that were given up on. `timeouts_usd` is the most that
    those can have cost, and None where nothing bounds that. `overrun` is the most times that a
    call has cost what was reserved for it.
    """

    calls: int = 0
    usd: float = 0.0
    timeouts: int = 0
    timeouts_usd: float | None = 0.0
    overrun: float = 1.0


class Lineage(Struct, frozen=True, array_like=True):
    """A condition that the folder was once given, at a `point`: its seed, swept values and arm.

    `settings` is the hash of its model's, if it had just one.
    """

    point: str
    lineage: str
    settings: str


class Registration(Struct, frozen=True):
    """The hypotheses as they stood `at` a time, in seconds since 1970, when there was no result.

    `outcomes` has the definitions of those that they name, and `design` is a hash of the runs.
    `hash` covers all three.
    """

    hash: str
    at: int
    hypotheses: dict[str, dict[str, Any]]
    outcomes: dict[str, str]
    design: str


class AuditCell(Struct, frozen=True):
    """The difference under one variant of an experiment. `changes` are its values by path.

    `caveat` says which losses could explain it.
    """

    variant: str
    diff: float | None
    diff_low: float | None
    diff_high: float | None
    changes: dict[str, Any]
    caveat: str | None = None


class Audit(Struct, frozen=True):
    """A difference in the experiment, which is the first cell, and in each variant of it.

    `design` is a hash of the runs that it was made for. `recognised` has, by model, the study
    that it took the experiment for: "" for none, and None if it gave no answer.
    """

    metric: str
    by: str
    level: Any
    baseline: Any
    cells: list[AuditCell]
    recognised: dict[str, str | None]
    design: str

    @property
    def same_sign(self) -> int:
        """How many cells have the sign of the first."""
        signs = [None if c.diff is None else (c.diff > 0) - (c.diff < 0) for c in self.cells]
        return 0 if signs[0] is None else signs.count(signs[0])


class Given(Struct, frozen=True):
    """The experiment as last given, and what its command decided.

    `kept` and `redone` hold the changes of plug-in hash, as (old, new), for which the user chose
    to keep or to redo the finished runs. Under the hashes in `accepted`, a prompt that has
    changed may be paid for again. `reported` has, by model, the names that its server may report,
    and `newly_reported` another one that stopped the sweep.
    """

    plan: Plan
    kept: list[tuple[str, str]] = []
    redone: list[tuple[str, str]] = []
    accepted: list[str] = []
    reused: int = 0
    reported_damage: list[str] = []
    pause: str | None = None
    lineages: list[Lineage] = []
    reported: dict[str, list[str]] = {}
    newly_reported: dict[str, str] = {}
    redoing_models: bool = False
    registration: Registration | None = None
    audits: list[Audit] = []
