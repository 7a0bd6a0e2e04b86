"""What happens behind `ModelPolicy.generate`: the prompt is completed, and the reply is checked."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from sim_core.actions import NO_ACTION, ActionType, Array, Choice, Text
from sim_core.env.dialogue import ModelRequest
from sim_core.env.rows import Now
from sim_core.env.toolbox import as_json
from sim_core.env.world import World
from sim_core.errors import RunFailed, brief, suggest
from sim_core.llm import replies
from sim_core.llm.transport import Messages, Prompt, Schema
from sim_core.policies import prompts
from sim_core.policies.masks import LegalActions, legal_actions, mask_of
from sim_core.policies.membership import rows_of
from sim_core.policies.offers import Lettered, Offer
from sim_core.policies.persona import Persona, flag_columns
from sim_core.policies.policy import Observations
from sim_core.policies.prompts import PromptTemplates
from sim_core.policies.tool_use import AgentTools, Mode
from sim_core.store.records import Reply

MAX_PURPOSE = 100
CUT_OFF_ADVICE = (
    "Replies were cut off. Raise the model's max_tokens, which must also cover a thinking model's "
    "reasoning."
)
_ROLES = ("system", "user", "assistant")


class NoAnswer(Exception):
    """No reply was usable, though the model was asked again `retries` times."""

    def __init__(self, why: str = "no reply was usable", was_refused: bool = False) -> None:
        super().__init__(why)
        self.was_refused = was_refused


class CallingPolicy(Protocol):
    """What a `Generation` reads of its policy."""

    group: str
    agents: Any
    action_type: ActionType
    horizon: int | None
    world: World
    now: Now
    personas: list[dict[str, str]]
    model: str | None
    retries: int
    max_calls: int
    tools: Any
    tool_mode: Mode
    max_turns: int


class AnswerForm(NamedTuple):
    """What a call asks for: the reply's `schema`, that in words, and how to `read` the reply.

    `read` is also given the number of turns with tools. `values` are for templates.
    """

    schema: Schema
    how: str
    key: str
    read: Callable[[Reply, int], Any]
    values: dict[str, str]
    tools: AgentTools | None = None


class Generation:
    """One policy's calls in one part of a step: its decisions, a survey or its reflections.

    `deeds` has each agent's uses of tools, and `repaired` the agents that were asked again.
    """

    def __init__(self, policy: CallingPolicy, observe: Callable[[], Observations]) -> None:
        self._policy, self._world, self._observe = policy, policy.world, functools.cache(observe)
        self._step = policy.now.step
        self._rows: dict[int, dict[str, Any]] = {}
        self._forms: dict[object, AnswerForm] = {}
        self._shared: dict[str, Any] = {}
        self.repaired: set[int] = set()
        earlier: Generation | None = getattr(policy, "_generation", None)
        goes_on = earlier is not None and earlier._step == self._step
        self.deeds: dict[int, list[str]] = earlier.deeds if earlier and goes_on else {}
        self._calls: Counter[int] = earlier._calls if earlier and goes_on else Counter()

    def read_the_world(self) -> dict[str, Any]:
        """Return the templates' values that all agents share, as they were at the first call."""
        policy, world = self._policy, self._world
        self._shared = self._shared or {
            "rules": world.rules(),
            "legal": policy.action_type.describe(),
            "group": policy.group,
            "step": self._step,
            "steps": policy.horizon,
            "time": world.now.time and world.now.time.isoformat(" "),
            "history": "",
        }
        return self._shared

    def seen_by(self, agent: int) -> dict[str, Any]:
        """Return what `agent` sees."""
        if agent not in self._rows:
            self._rows[agent] = self._observe().of(agent)
        return self._rows[agent]

    def persona(self, agent: int) -> Persona:
        """Return `agent`'s attributes."""
        cells = self._policy.personas
        own = cells[rows_of(self._policy.agents, agent)] if cells else {}
        return Persona.of(own, self._flags, self._hidden)

    def mistake_in(self, agent: Any, prompt: Any, answer: Any, purpose: Any, model: Any) -> str:
        """Count a call of `generate`, and return what is wrong with it, if anything."""
        policy = self._policy
        if agent not in policy.agents:
            return f"generate takes one of the group's agents first, not {brief(agent)}."
        self._calls[agent] += 1
        if self._calls[agent] > policy.max_calls:
            return (
                f"agent {agent} calls generate more than the limit of {policy.max_calls:,} times "
                f"in step {self._step}. If that is no endless loop, raise the policy's max_calls."
            )
        return self.mistake_in_request(prompt, answer, purpose, model)

    def mistake_in_request(self, prompt: Any, answer: Any, purpose: Any, model: Any) -> str:
        """Return what is wrong with the other arguments of `generate`, if anything."""
        if model is not None and model not in (known := self._world.model_names):
            return f"`models` has no {brief(model)}. Its models are {', '.join(known)}."
        if not (answer is None or isinstance(answer, ActionType)):
            return f"`answer` is a type such as Text() or Choice([...]), not {brief(answer)}."
        if not (isinstance(purpose, str) and 0 < len(purpose) <= MAX_PURPOSE):
            return f"`purpose` is a text of up to {MAX_PURPOSE} characters, not {brief(purpose)}."
        return "" if isinstance(prompt, PromptTemplates) else _mistake_in_prompt(prompt)

    def form(
        self, agent: Any, answer: ActionType | None, with_tools: bool, reason: bool, shuffle: bool
    ) -> AnswerForm | None:
        """Return the form of an answer, or of an action. There is none if nothing can be done."""
        kind = self._policy.action_type if answer is None else answer
        shown = kind
        if shuffle and isinstance(kind, Choice):
            rng = self._world.group_streams[self._policy.group]
            shown = Choice(rng.permutation(kind.labels).tolist())
        legal = LegalActions(shown)
        if answer is None and (mask := self._masks.get(agent)) is not None:
            legal = legal_actions(mask, self._policy.action_type, shown)
        if legal.allowed == () or (kind is NO_ACTION and not with_tools):
            return None
        key = legal, answer is None, with_tools, reason, agent in self._world.talk.asking
        if key not in self._forms:
            self._forms[key] = self._new_form(*key)
        return self._forms[key]

    def survey_form(self, kind: ActionType | None) -> AnswerForm:
        """Return the form of an answer to a survey. Without `kind`, it is free text."""
        if (key := ("survey", kind)) not in self._forms:
            form = self._new_form(LegalActions(kind or Text()), False, False, False, False)
            if not kind:
                legal = "your answer in a sentence or two, in quotes"
                how = prompts.answer_format("answer", legal, False)
                form = form._replace(how=how, values={"answer_format": how, "legal": "any text"})
            self._forms[key] = form
        return self._forms[key]

    @property
    def policy(self) -> CallingPolicy:
        """The policy whose calls these are."""
        return self._policy

    def model_named(self, model: str | None) -> str:
        """Return `model`, or else the policy's own. Raises `RunFailed` if there is none."""
        if (model := model or self._policy.model) is None:
            hint = suggest("", self._world.model_names)
            raise RunFailed(f"The group {self._policy.group!r} needs the parameter 'model'. {hint}")
        return model

    def for_probabilities(
        self, agent: int, templates: PromptTemplates, offer: Offer, key: str
    ) -> Prompt:
        """Return the prompt that asks for an `action` or an `answer`, with log-probabilities."""
        if (of_form := (offer.legal, key == "action", False, False, False)) not in self._forms:
            self._forms[of_form] = self._new_form(*of_form)
        form = self._forms[of_form]
        messages = self._messages(agent, templates, form)
        if isinstance(offer.legal.shown, Lettered):  # The templates may not say what letters mean.
            legend = form.values["legal"]
            if not any(legend in message["content"] for message in messages):
                messages[-1]["content"] += f"\n\n{form.how}"
        return Prompt(messages, form.schema, logprobs=True)

    async def ask(
        self,
        agent: Any,
        prompt: str | Messages | PromptTemplates,
        form: AnswerForm,
        purpose: str,
        model: str | None,
    ) -> tuple[Any, bool]:
        """Let the model use its tools, and ask again until its last reply can be read.

        Returns the answer, and whether it had to be asked for again. Raises `NoAnswer`. `agent` is
        None for the world itself.
        """
        policy, tools = self._policy, form.tools
        model = self.model_named(model)
        messages, is_open = self._messages(agent, prompt, form), form.key == "done"
        turns, failures, retries = 0, 0, policy.retries
        while (may_call := turns < policy.max_turns) or not is_open:
            request = Prompt(messages, form.schema)
            if tools:
                request = tools.prompt(messages, form.schema, may_call=may_call)
            reply = await ModelRequest(model, request, agent, purpose)
            try:
                if not (uses := tools.read(reply) if tools else []):
                    return form.read(reply, turns), failures > 0
                if not may_call:
                    raise replies.Unusable("no more tools can be used in this step")
            except replies.Unusable as unusable:
                in_doubt = isinstance(unusable, replies.InDoubt)
                if in_doubt:  # One question for the object alone is on top of the retries.
                    retries = policy.retries + 1
                if (failures := failures + 1) > retries:
                    raise _no_answer(unusable, reply) from None
                said = replies.usable_text(reply) if in_doubt else replies.own_words(reply)
                messages = [*messages, *prompts.correction(said, str(unusable), form.how, in_doubt)]
                continue
            assert tools
            results, turns = await tools.perform(agent, uses), turns + 1
            exchange = tools.exchange(turns, reply, results, last=turns == policy.max_turns)
            messages = [*messages, *exchange]
            self.deeds.setdefault(agent, []).extend(
                f"You used {as_json(name)} with {as_json(arguments)[:1000]}: {result[:500]}"
                for (name, arguments), result in zip(uses, results, strict=True)
            )
            if not is_open and replies.has_key(reply, form.key):
                with contextlib.suppress(replies.Unusable):  # Then it is asked, as after any call.
                    return form.read(reply, turns), failures > 0
        return None, failures > 0

    @functools.cached_property
    def _flags(self) -> set[str]:
        return flag_columns(self._policy.personas)

    @functools.cached_property
    def _hidden(self) -> frozenset[str]:
        return self._world.census.hidden(self._policy.group)

    @functools.cached_property
    def _parameters(self) -> dict[str, Any]:
        return self._world.parameters()

    @functools.cached_property
    def _masks(self) -> dict[int, Array]:
        if "action_mask" not in (seen := self._observe()):
            return {}
        return dict(zip(seen.agents.tolist(), mask_of(seen, self._policy.action_type), strict=True))

    def _new_form(
        self, legal: LegalActions, is_action: bool, with_tools: bool, reason: bool, is_turn: bool
    ) -> AnswerForm:
        policy, kind = self._policy, legal.shown
        key = "answer" if not is_action else "done" if kind is NO_ACTION else "action"
        how = prompts.answer_format(key, kind.describe(), reason)
        values = {"answer_format": how, "legal": legal.describe()}
        tools = None
        if with_tools:
            names = None if policy.tools is True else policy.tools
            tools = AgentTools(self._world, names, policy.tool_mode)
            values["answer_format"] = f"{tools.explain(policy.max_turns)} {how}"
        if is_action:
            values["question"] = "What is your action?" if key == "action" else "What do you do?"
        if legal.allowed:
            # In the question, so that the system message stays the same for all.
            values["now"] = f"Right now your action must be {legal.describe()}."
            values["question"], how = (
                f"{values['now']} {values['question']}",
                f"{how} {values['now']}",
            )

        def read(reply: Reply, turns: int) -> Any:
            if key == "done":
                return replies.read_done(
                    reply, in_any_words=turns > 0 and policy.tool_mode == "native"
                )
            # An error lists labels in the world's order, however they were offered.
            wanted = policy.action_type if is_action else kind
            value = replies.read_value(reply, wanted, key, in_role=is_action or is_turn)
            if legal.allowed and value not in legal.allowed:
                raise replies.Unusable(f"{brief(value)} is not allowed right now")
            return value

        return AnswerForm(
            prompts.answer_schema(key, legal.schema(), reason), how, key, read, values, tools
        )

    def _messages(
        self, agent: Any, prompt: str | Messages | PromptTemplates, form: AnswerForm
    ) -> Messages:
        world, policy = self._world, self._policy
        wordings = (
            wording_for(of, agent, policy.agents) for of in world.told.get(policy.group, ())
        )
        told, so_far = [*filter(None, wordings)], "\n".join(world.talk.of(agent))
        world.talk.unshown.discard(agent)
        if not isinstance(prompt, PromptTemplates):
            how = " ".join(filter(None, [form.values["answer_format"], form.values.get("now")]))
            return prompts.completed(prompt, how, told, so_far)
        values = {**self.read_the_world(), **form.values, "agent": agent, "told": "\n".join(told)}
        values["persona"], values["so_far"] = self.persona(agent), so_far
        if prompt.question is not None and not prompt.reads("question"):
            values["legal"] = self._shared["legal"]
        if prompt.reads("world"):
            values["world"] = self._parameters
        if prompt.reads("situation") or prompt.reads("seen"):
            values["seen"] = self.seen_by(agent)
            values["situation"] = world.situation(agent, values["seen"])
        return prompt.filled(values, with_tools=bool(policy.tools))


def wording_for(told: str | list[str] | dict[int, str], agent: int, members: Any) -> str | None:
    """Return an event's text as `agent` got it, or None if it was born later."""
    if isinstance(told, dict):
        return told.get(agent)
    return told if isinstance(told, str) else told[agent - members.start]


def _mistake_in_prompt(prompt: Any) -> str:
    messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    is_list = isinstance(messages, list | tuple) and len(messages) > 0
    if not is_list or not all(
        isinstance(one, dict) and one.get("role") in _ROLES and isinstance(one.get("content"), str)
        for one in messages
    ):
        return (
            'a prompt is a text, or a list of messages such as {"role": "user", "content": "Hi"}, '
            f"not {brief(prompt)}."
        )
    if any("<coroutine object " in message["content"] for message in messages):
        return "a prompt holds a call that was never awaited. Write `await` before that call."
    return ""


def _no_answer(unusable: replies.Unusable, reply: Reply) -> NoAnswer:
    advice = f" {CUT_OFF_ADVICE}" * (reply.finish_reason == "length")
    why = f"{unusable}. The reply: {brief(reply.text, 200)}{advice}"
    return NoAnswer(why, isinstance(unusable, replies.Refused))
