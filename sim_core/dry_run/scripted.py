"""A model that answers from a script, so that a policy can be tested with no key."""

import contextlib
import itertools
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sim_core.dry_run.stand_in import MadeUpReplies
from sim_core.experiment.schema import Model
from sim_core.llm.calls import as_text
from sim_core.llm.endpoint import Endpoint, ModelResponse, RequestOrigin
from sim_core.llm.transport import Prompt
from sim_core.resolve.builder import RunBuilder
from sim_core.store.journal import History, Key
from sim_core.store.records import Entry, Reply, Token


class ModelCall(NamedTuple):
    """A request to a `ScriptedModel`. `prompt` has every message, each under its role."""

    model: str
    step: int
    agent: int | None
    purpose: str
    prompt: str


Script = Sequence[Any] | Mapping[str, Any] | Callable[[ModelCall], Any]


class ScriptedModel:
    """Answers from a list in turn, from such lists by purpose, or by a function of the call.

    A text is the reply as it is, and a dict is sent as JSON. For None, or a purpose without a
    list, it makes up a valid reply. `calls` has all that it was asked.
    """

    def __init__(self, script: Script = ()) -> None:
        self.calls: list[ModelCall] = []
        self._function = script if callable(script) else None
        lists = script if isinstance(script, Mapping) else {"": () if callable(script) else script}
        self._replies: dict[str, Iterator[Any]] = {
            purpose: itertools.cycle(of if isinstance(of, list | tuple) else [of])
            for purpose, of in lists.items()
        }

    def endpoints(self, builder: RunBuilder) -> dict[str, Endpoint]:
        """Return what stands in for each of a condition's models."""
        models = builder.spec.models.items()

        def schema(agent: int | None) -> dict[str, Any]:
            return next(iter(builder.action_types.values())).schema()

        return {name: _ScriptedEndpoint(self, name, Model(**m), schema) for name, m in models}

    def reply_to(self, call: ModelCall) -> str | None:
        """Return the next scripted reply, if there is one."""
        self.calls.append(call)
        replies = self._replies.get(call.purpose) or self._replies.get("") or iter(())
        reply = self._function(call) if self._function else next(replies, None)
        return reply if reply is None or isinstance(reply, str) else json.dumps(reply)


class _ScriptedEndpoint(MadeUpReplies):
    def __init__(self, script: ScriptedModel, name: str, model: Model, schema: Any) -> None:
        super().__init__(name, model, schema, cautious=False)
        self._script = script

    @contextlib.asynccontextmanager
    async def answer(self, prompt: Prompt, caller: RequestOrigin) -> AsyncIterator[ModelResponse]:
        step, agent, purpose = caller.place[2:5]
        call = ModelCall(self._name, step, agent, purpose, as_text(prompt.messages))
        async with super().answer(prompt, caller) as made_up:
            text = self._script.reply_to(call)
            certain = [Token(text, [(text, 0.0)])] if text and prompt.logprobs else []
            reply = Reply(text, "stop", logprobs=certain)
            yield made_up if text is None else made_up._replace(reply=reply)


class ScriptedJournal(History):
    """Replies in memory. Once it `is_closed`, a new prompt is the `breach` that it names."""

    def __init__(self) -> None:
        self._entries: dict[object, Entry] = {}
        self.is_closed = False
        self.breach = ""

    def find(self, key: Key, prompt_hash: str) -> Entry | None:
        entry = self._entries.get(key[:4])
        if self.is_closed and not (entry and entry.prompt_hash == prompt_hash):
            first = f" The first time it was:\n{as_text(entry.messages)}" if entry else ""
            raise AssertionError(
                f"In step {key.step}, {self.breach}: agent {key.agent} has another "
                f"`{key.purpose}` prompt.{first}"
            )
        return entry

    async def add(self, entry: Entry) -> None:
        self._entries[entry.step, entry.agent, entry.purpose, entry.attempt] = entry
