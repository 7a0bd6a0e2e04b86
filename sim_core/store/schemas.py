"""The columns of the tables, each with its description."""

import pyarrow as pa

TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()


def column(name: str, kind: pa.DataType, description: str) -> pa.Field:
    """Return a field that carries its description."""
    return pa.field(name, kind, metadata={"description": description})


_RUN = column("run_id", TEXT, "The run: a hash of its condition and replicate")
_STEP = column("step", WHOLE, "The step, from 1")
_AGENT = column("agent", WHOLE, "The agent, from 0, group by group")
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
            _AGENT,
            column("purpose", TEXT, "What the call was for"),
            column("attempt", WHOLE, "0, or how many unusable replies came before it"),
            column("model", TEXT, "The model, as named in the experiment"),
            column("served_by", TEXT, "The model, as reported with the reply"),
            column("prompt", TEXT, "Every message sent, each under its role"),
            column("with_schema", pa.bool_(), "Whether a JSON schema went with the prompt"),
            column("reply", TEXT, "The reply; null if it had no content"),
            column("finish_reason", TEXT, "Why the model stopped"),
            column("input_tokens", WHOLE, "Tokens in the prompt; null if not reported"),
            column("cached_tokens", WHOLE, "Those of them read from the provider's cache"),
            column("output_tokens", WHOLE, "Tokens in the reply; null if not reported"),
            column("cost_usd", REAL, "The cost in US dollars; null if unknown"),
            column("latency_s", REAL, "Seconds from request to reply"),
        ]
    ),
}

TABLES = ("runs", *SHARDED)
