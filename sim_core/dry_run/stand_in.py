"""What answers in a dry run: usable replies, made up from the prompt's schema."""

import contextlib
import json
import math
import random
import re
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from sim_core.experiment.schema import Model
from sim_core.llm.endpoint import Endpoint, ModelResponse, RequestOrigin
from sim_core.llm.transport import Prompt, Schema
from sim_core.store.records import Reply, Token

BYTES_PER_TOKEN = 3.7
BYTES_PER_REPLY_TOKEN = 2.0  # Short JSON is mostly punctuation.
TOKENS_PER_MESSAGE = 6
CODE_TOKENS = 80

_SENTENCE = "This is about as long as a short reason or answer."


class MadeUpReplies(Endpoint):
    """Stands in for the model `name`, and reports that name with estimated tokens.

    `action_schema` gives an agent's, for prompts that have none. A `cautious` one picks the lowest
    of everything.
    """

    def __init__(
        self,
        name: str,
        model: Any,
        action_schema: Callable[[int | None], Schema],
        *,
        cautious: bool,
    ) -> None:
        self.model = model
        self.batches = False
        self.not_admitted = set()
        self._name = name
        self._action_schema = action_schema
        self._rng = None if cautious else random.Random(0)

    def seed(self, number: int) -> None:
        """Make the next replies depend on `number`, and not on earlier ones."""
        self._rng = self._rng and random.Random(number)

    @contextlib.asynccontextmanager
    async def answer(self, prompt: Prompt, caller: RequestOrigin) -> AsyncIterator[ModelResponse]:
        """Give a reply that uses no tool."""
        if prompt.schema or prompt.tools:
            schema = prompt.schema or {
                "type": "object",
                "properties": {"action": self._action_schema(caller.place[3])},
            }
            text = json.dumps(self._example(schema))
            written = round(len(text) / BYTES_PER_REPLY_TOKEN)
        else:
            text, written = _code_or_prose(prompt), CODE_TOKENS
        size = sum(len((message["content"] or "").encode()) for message in prompt.messages)
        size += len(json.dumps(prompt.tools)) if prompt.tools else 0
        read = round(size / BYTES_PER_TOKEN) + TOKENS_PER_MESSAGE * len(prompt.messages)
        tokens = _all_as_likely(text, prompt.schema) if prompt.logprobs and prompt.schema else []
        reply = Reply(text, "stop", self._name, read, written, logprobs=tokens)
        yield ModelResponse(reply, False, None, 0.0)

    def _example(self, schema: Schema) -> Any:
        rng, kind = self._rng, schema.get("type")
        if "anyOf" in schema:
            return self._example(schema["anyOf"][-1])  # The reply that ends the step.
        if "enum" in schema:
            return rng.choice(schema["enum"]) if rng else schema["enum"][0]
        if kind == "object":
            return {key: self._example(of) for key, of in schema.get("properties", {}).items()}
        if kind == "array":
            items = schema.get("prefixItems") or [schema["items"]] * schema.get("minItems", 1)
            return list(map(self._example, items))
        if kind not in ("integer", "number"):
            return _SENTENCE[: schema.get("maxLength")]
        low: Any = schema.get("minimum", min(schema.get("maximum", 0), 0))
        high = schema.get("maximum", low + 1)
        if rng is None:
            return low
        if kind == "integer":
            return rng.randint(low, high)
        return min(max(round(rng.uniform(low, high), 2), low), high)


def stand_ins_for(
    models: Mapping[str, dict[str, Any]],
    action_schema: Callable[[int | None], Schema],
    *,
    cautious: bool,
) -> dict[str, MadeUpReplies]:
    """Return what answers in place of each of a spec's `models`."""
    return {
        name: MadeUpReplies(name, Model(**settings), action_schema, cautious=cautious)
        for name, settings in models.items()
    }


def made_up_arguments(
    schema: dict[str, Any], choices: random.Random, agents: int
) -> dict[str, Any]:
    """Return simple values for the arguments that a tool requires."""

    def value(of: dict[str, Any]) -> Any:
        whole = choices.randrange(agents)
        simple = {
            "integer": whole,
            "number": whole + 0.5,
            "boolean": whole % 2 == 0,
            "array": [],
            "object": {},
        }
        return (
            choices.choice(of["enum"])
            if "enum" in of
            else simple.get(of.get("type", ""), f"text {whole}")
        )

    return {name: value(schema["properties"][name]) for name in schema.get("required", ())}


def _all_as_likely(text: str, schema: Schema) -> list[Token]:
    """Return a reply as one token, with the reply for each label as an alternative."""
    ((key, of),) = schema["properties"].items()
    labels = of.get("enum") or range(of["minimum"], of["maximum"] + 1)
    replies = [json.dumps({key: label}, ensure_ascii=False) for label in labels]
    return [Token(text, [(reply, -math.log(len(replies))) for reply in replies])]


def _code_or_prose(prompt: Prompt) -> str:
    # An intervention must call a tool, or its run fails. The tool may refuse.
    tool = re.search(r"^def (\w+)\(", prompt.messages[0]["content"], re.M)
    return f"try:\n    {tool[1]}()\nexcept Exception:\n    pass\n0" if tool else "0"
