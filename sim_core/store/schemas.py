"""The columns of the tables, each with its description."""

from collections.abc import Mapping

import pyarrow as pa

from sim_core.experiment.spec import Column

TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()


def column(name: str, kind: pa.DataType, description: str) -> pa.Field:
    """Return a field that carries its description."""
    return pa.field(name, kind, metadata={"description": description})


_RUN = column("run_id", TEXT, "The run: a hash of its condition and replicate")
_STEP = column("step", WHOLE, "The step, from 1")
_AGENT = column("agent", WHOLE, "The agent, from 0, group by group")
_WHO = column("agent", WHOLE, "The agent; null for the experimenter")
_TIME = pa.timestamp("us", "UTC")
_GROUP = column("group", TEXT, "The agent's group")

# The swept parameters and the metrics' final values follow these.
RUNS = pa.schema(
    [
        _RUN,
        column("condition", TEXT, "The swept values, as text"),
        column("replicate", WHOLE, "The replicate, from 0"),
        column("arm", TEXT, "The arm of a fork; null without one"),
        column("status", TEXT, "done, failed, paused or pending"),
        column("error", TEXT, "Why the run failed"),
        column("steps", WHOLE, "The steps completed"),
        column("digest", TEXT, "A hash of all decisions and metrics; null unless done"),
        column("plugin_hash", TEXT, "A hash of the plug-in source that made the run"),
    ]
)

# The tables whose rows go through shards.
SHARDED = {
    "metrics": pa.schema(
        [
            _RUN,
            _STEP,
            column("name", TEXT, "The metric"),
            column("value", REAL, "Its value after the step; null where it has none"),
        ]
    ),
    "decisions": pa.schema(
        [
            _RUN,
            _STEP,
            _AGENT,
            _GROUP,
            column("action", TEXT, "The action; null if the agent took none"),
            column("action_value", REAL, "The action, if it is a number"),
            column("reward", REAL, "What the agent got in this step"),
            column("status", TEXT, "ok, repaired, fallback or invalid"),
        ]
    ),
    "agents": pa.schema([_RUN, _AGENT, _GROUP]),
    "calls": pa.schema(
        [
            _RUN,
            _STEP,
            _WHO,
            column(
                "purpose", TEXT, "decide, survey, code, summary, a turn's name or a policy's word"
            ),
            column("attempt", WHOLE, "The agent's earlier calls for this purpose in this step"),
            column("model", TEXT, "The model, as named in the experiment"),
            column("served_by", TEXT, "The model, as reported with the reply"),
            column("prompt", TEXT, "Every message sent, each under its role"),
            column("with_schema", pa.bool_(), "Whether a JSON schema went with the prompt"),
            column("reply", TEXT, "The reply; null if it had no content"),
            column("tool_calls", TEXT, "The reply's native tool calls, as JSON"),
            column("finish_reason", TEXT, "Why the model stopped"),
            column("input_tokens", WHOLE, "Tokens in the prompt; null if not reported"),
            column("cached_tokens", WHOLE, "Those of them read from the provider's cache"),
            column("output_tokens", WHOLE, "Tokens written, with reasoning; null if not reported"),
            column("cost_usd", REAL, "The cost in US dollars; null if unknown"),
            column("latency_s", REAL, "Seconds from request to reply"),
            column("reasoning", TEXT, "The model's reasoning, if it came apart from the reply"),
            column("provider_error", TEXT, "Why the provider blocked the prompt or the reply"),
        ]
    ),
    "tool_calls": pa.schema(
        [
            _RUN,
            _STEP,
            _WHO,
            column("tool", TEXT, "The tool, as it was named"),
            column("arguments", TEXT, "The arguments, as JSON"),
            column("status", TEXT, "ok, or error if the call changed nothing"),
            column("result", TEXT, "The result, as JSON"),
            column("error", TEXT, "Why the call was rejected"),
        ]
    ),
    "asks": pa.schema(
        [
            _RUN,
            _STEP,
            _WHO,
            column("instruction", TEXT, "What was asked"),
            column("variables", TEXT, "The values that went with it, as JSON"),
            column("readonly", pa.bool_(), "Whether it was barred from writing"),
            column("code", TEXT, "The code of the last try"),
            column("tries", WHOLE, "How often code was run or written for it"),
            column("status", TEXT, "ok, or error if the ask changed nothing"),
            column("result", TEXT, "The code's last expression, as JSON"),
            column("error", TEXT, "Why the last try failed"),
            column("summary", TEXT, "The result in plain language, if that was asked for"),
        ]
    ),
    "surveys": pa.schema(
        [
            _RUN,
            _STEP,
            _AGENT,
            column("question", TEXT, "The question's name"),
            column("wording", TEXT, "The question as it was put"),
            column("answer", TEXT, "The answer, as JSON if it is several; null if none"),
            column("answer_value", REAL, "The answer, if it is a number"),
            column("status", TEXT, "ok, repaired, invalid, refused, skipped or not_reached"),
            column("option_order", TEXT, "The options as offered, as JSON, if they were shuffled"),
        ]
    ),
    "turns": pa.schema(
        [
            _RUN,
            _STEP,
            column("turn", WHOLE, "The turn within its step, from 1"),
            column("agent", WHOLE, "The agent that was prompted; null for the world's own call"),
            column("name", TEXT, "The module's name for the turn"),
            column("prompt", TEXT, "What the module asked"),
            column("answer", TEXT, "The answer, as JSON if it has parts; null if there was none"),
            column("answer_value", REAL, "The answer, if it is a number or holds just one"),
            column("status", TEXT, "ok, repaired or invalid"),
            column("thread", WHOLE, "Which of the step's side-by-side parts it is of, or else 0"),
        ]
    ),
    "policies": pa.schema(
        [
            _RUN,
            _STEP,
            _GROUP,
            column("policy", TEXT, "The policy that learnt"),
            column("state", pa.large_binary(), "What it had learnt, encoded as a checkpoint is"),
            column("labels", TEXT, "Its actions' labels in order, as JSON; null if they have none"),
        ]
    ),
    "pictures": pa.schema(
        [
            _RUN,
            _STEP,
            column("module", TEXT, "The module that drew it"),
            column("picture", TEXT, "A grid or a network, as JSON"),
        ]
    ),
    "spans": pa.schema(
        [
            _RUN,
            _STEP,
            _WHO,
            column("trace_id", TEXT, "The trace, as 32 hex digits"),
            column("span_id", TEXT, "The span, as 16 hex digits"),
            column("parent_span_id", TEXT, "The span that it is part of"),
            column("name", TEXT, "run, step, ask, tool NAME or call MODEL"),
            column("start_time", _TIME, "When it began"),
            column("end_time", _TIME, "When it ended"),
            column("status", TEXT, "ok or error"),
        ]
    ),
}

# These follow the personas' columns of `agents`. One that a persona has too gets a prefix.
LIFE = (
    Column("born", "int", "The step of its birth; 0 for those who were there from the start"),
    Column("died", "int", "The step of its death; null if it lived to the end"),
    Column("parent", "int", "The agent that it was born to, if any"),
)

TABLES = ("runs", *SHARDED)

_KINDS = {"int": WHOLE, "float": REAL, "str": TEXT, "bool": pa.bool_()}


def sharded_with(added: Mapping[str, list[Column]]) -> dict[str, pa.Schema]:
    """Return the schemas of the `SHARDED` tables and of those that an experiment adds."""
    schemas = dict(SHARDED)
    for name, columns in added.items():
        own = [column(c.name, _KINDS[c.kind], c.description) for c in columns]
        schemas[name] = pa.schema([*SHARDED.get(name, [_RUN, _STEP]), *own])
    return schemas
