"""The policy of model agents."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, NamedTuple

from numpy.random import Generator
from pydantic import AfterValidator, Field

from sim_core.actions import NO_ACTION, ActionType, Choice
from sim_core.env.dialogue import Dialogue, Question
from sim_core.env.toolbox import as_json
from sim_core.errors import RunFailed, brief
from sim_core.experiment import events
from sim_core.llm import replies
from sim_core.llm.transport import Messages, Prompt, Schema
from sim_core.policies import prompts, templates
from sim_core.policies.masks import Offer, offers
from sim_core.policies.memory import remember
from sim_core.policies.persona import Persona, flag_columns
from sim_core.policies.policy import Deliberation, Observations, Outcomes, Policy, Status
from sim_core.policies.tool_use import Kit, Mode
from sim_core.store.records import Counts, Reply

CUT_OFF_ADVICE = (
    "Replies were cut off. Raise the model's max_tokens, which must also cover a thinking model's "
    "reasoning."
)


def _valid_template(template: str) -> str:
    templates.check(template, templates.PROMPT_VARIABLES)
    return template


def _valid_remedy(remedy: Any) -> Any:
    if remedy in ("abstain", "fail") or (isinstance(remedy, dict) and list(remedy) == ["action"]):
        return remedy
    raise ValueError(f"give abstain, fail or {{action: X}}, not {brief(remedy)}.")


def _valid_tools(tools: Any) -> Any:
    if isinstance(tools, bool):
        return tools
    names = [tools] if isinstance(tools, str) else tools
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError(f"give true, or a list of tools and modules, not {brief(tools)}.")
    return sorted(set(names)) or False


_Template = Annotated[str, AfterValidator(_valid_template)]


class _Form(NamedTuple):
    """What a dialogue asks for: its last reply's schema, that in words, and its tools."""

    schema: Schema
    how: str
    purpose: str
    kit: Kit | None


class LLM(Policy):
    """Asks a language model, with the rules, the agent's recent history and the legal actions."""

    fixed = ("model", "max_invalid", "tool_mode")

    model: str | None = None
    reason: bool = False
    shuffle: bool = False
    history: Annotated[int, Field(ge=0)] = 10
    memory_tokens: Annotated[int, Field(ge=0)] = 2000
    system: _Template = prompts.SYSTEM
    prompt: Annotated[_Template, Field(min_length=1)] = prompts.PROMPT
    tools: Annotated[Any, AfterValidator(_valid_tools)] = False
    tool_mode: Mode = "native"
    max_turns: Annotated[int, Field(ge=1, le=999)] = 5
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    on_invalid: Annotated[Any, AfterValidator(_valid_remedy)] = "abstain"
    max_invalid: Annotated[float, Field(ge=0, le=1)] = 0.25

    def check(self) -> None:
        if self.shuffle and not isinstance(self.action_type, Choice):
            raise ValueError("shuffle puts labels in a random order, but the action is no label")
        if isinstance(self.on_invalid, dict):
            if self.action_type is NO_ACTION:
                raise ValueError("on_invalid cannot be an action, as no module takes any")
            self.action_type.encode(self.on_invalid["action"])

    def shows_horizon(self) -> bool:
        """Return whether the prompt tells the number of steps."""
        return self._reads("steps")

    def setup(self) -> None:
        self.memories: list[list[str]] = []
        self.told: list[str | list[str]] = []  # A list has each agent's own wording.
        self.unseen: dict[int, int] = {}  # How many of an agent's memories no decision has shown.
        self.deeds: dict[int, list[str]] = {}  # Of the step in progress.

    def initial_state(self) -> dict[str, Any]:
        return {"memories": [[] for _ in self.agents], "told": []}

    def hear(self, text: str) -> None:
        self.told.append(text)

    def decide(self, seen: Observations, rng: Generator) -> Deliberation:
        kit = (
            Kit(self.world, None if self.tools is True else self.tools, self.tool_mode)
            if self.tools
            else None
        )
        offered = offers(seen, self.action_type, rng if self.shuffle else None)
        asked = {offer: self._asking(offer, kit) for offer in dict.fromkeys(offered)}
        return Deliberation(
            [
                self._decide(agent, seen, offer, *asked[offer])
                for agent, offer in zip(seen.agents.tolist(), offered, strict=True)
            ]
        )

    def survey(
        self, seen: Observations, asked: events.Question, wordings: list[str]
    ) -> list[Dialogue[tuple[Any, str]]]:
        """Put a question to each agent in its own wording, for an answer and its status.

        The agents will not remember it.
        """
        legal = asked.answer_type()
        form = _Form(prompts.survey_schema(legal), prompts.survey_format(legal), "survey", None)
        shared, ending = self._shared(form.how), prompts.survey_ending(self.system, self.prompt)
        if self._reads("question"):
            shared["legal"] = legal.describe() if legal else "any text"

        def read(reply: Reply, turns: int) -> Any:
            if legal is None:
                return replies.read_text(reply)
            return legal.decode(replies.read_action(reply, legal, keys=("answer", "action")))

        def answer(agent: int, wording: str) -> Dialogue[tuple[Any, str]]:
            messages = self._messages(agent, seen, shared | {"question": wording}, ending)
            given, status, problem = yield from self._talk(agent, messages, form, read)
            return given, "refused" if isinstance(problem, replies.Refused) else status.name.lower()

        return list(map(answer, self.agents, wordings))

    def learn(self, outcomes: Outcomes) -> None:
        rows = zip(*(part.tolist() for part in outcomes[1:]), strict=True)
        for agent, code, acted, reward in rows:
            did = None
            if self.action_type is not NO_ACTION:
                did = prompts.outcome(self.action_type.decode(code) if acted else None, reward)
            self._remember(outcomes.step, agent, did)
        self.deeds.clear()

    def overhear(self, step: int, agents: Iterable[int]) -> None:
        """Let the `agents` that had no part in a step remember whatever they heard of it."""
        for agent in agents:
            self._remember(step, agent, None)

    def _remember(self, step: int, agent: int, did: str | None) -> None:
        world = self.world
        if world.is_present(agent):
            self.unseen.pop(agent, None)
        counts = world.counts
        if not (self.history and self._reads("history")):
            # The user wants no memory of the game, but may not know that talk needs one too.
            others = (module for module in world.modules if module is not world.actor)
            counts.lost_to_history += any(module.recount(agent) for module in others)
            counts = Counts()
        deeds = self.deeds.get(agent, [])
        if self.history and (entry := prompts.memory(step, did, world.recount(agent), deeds)):
            unseen = self.unseen[agent] = self.unseen.get(agent, 0) + 1
            memory = self.memories[agent - self.agents.start]
            remember(memory, entry, self.history, self.memory_tokens, unseen, counts)

    def _reads(self, variable: str) -> bool:
        used = templates.variables_in
        return variable in used(self.prompt) or variable in used(self.system)

    def _asking(self, offer: Offer, kit: Kit | None) -> tuple[dict[str, Any], _Form]:
        """Return the templates' values and the form for the agents that are given `offer`."""
        legal: ActionType | None = None if self.action_type is NO_ACTION else offer.shown
        how = prompts.answer_format(legal, reason=self.reason)
        values = self._shared(f"{kit.explain(self.max_turns)} {how}" if kit else how)
        values["legal"] = offer.describe()
        values["question"] = "What is your action?" if legal else "What do you do?"
        schema = prompts.answer_schema(legal, reason=self.reason)
        if offer.allowed:
            # In the question, so that the system message stays the same for all.
            now = f"Right now your action must be {offer.describe()}."
            values["question"], how = f"{now} {values['question']}", f"{how} {now}"
            schema["properties"]["action"] = offer.schema()
        return values, _Form(schema, how, "decide", kit)

    def _shared(self, how: str) -> dict[str, Any]:
        time = self.now.time
        return {
            "rules": self.world.rules(),
            "answer_format": how,
            "legal": self.action_type.describe(),
            "group": self.group,
            "step": self.now.step,
            "steps": self.horizon,
            "time": time and time.isoformat(" "),
            "world": self.world.parameters() if self._reads("world") else None,
            "flags": flag_columns(self.personas),
        }

    def _messages(
        self, agent: int, seen: Observations, shared: Mapping[str, Any], ending: str = ""
    ) -> Messages:
        row, own = seen.of(agent), agent - self.agents.start
        values = {
            **shared,
            "agent": agent,
            "persona": Persona.of(self.personas[own] if self.personas else {}, shared["flags"]),
            "told": "\n".join(text if isinstance(text, str) else text[own] for text in self.told),
            "history": "\n".join(self.memories[own]),
            "situation": self.world.situation(agent, row),
            "seen": row,
        }
        prompt = self.prompt.rstrip("\n") + ending if ending else self.prompt
        return prompts.messages(self.system, prompt, values, with_tools=bool(self.tools))

    def _decide(
        self, agent: int, seen: Observations, offer: Offer, values: Mapping[str, Any], form: _Form
    ) -> Dialogue[tuple[Any, Status]]:
        acts = self.action_type is not NO_ACTION
        nothing = (0,) * self.action_type.shape[0] if self.action_type.shape else 0
        if not (acts or form.kit) or offer.allowed == ():
            return nothing, Status.IDLE

        def read(reply: Reply, turns: int) -> Any:
            if acts:
                code = replies.read_action(reply, self.action_type)
                if offer.allowed and (action := self.action_type.decode(code)) not in offer.allowed:
                    raise replies.Unusable(f"{brief(action)} is not allowed right now")
                return code
            replies.read_done(reply, in_any_words=turns > 0 and self.tool_mode == "native")
            return 0

        messages = self._messages(agent, seen, values)
        action, status, problem = yield from self._talk(agent, messages, form, read)
        if status is not Status.INVALID:
            return (
                (action, status) if acts else (0, Status.IDLE_REPAIRED if status else Status.IDLE)
            )
        if self.on_invalid == "fail":
            raise RunFailed(
                f"Agent {agent}'s reply in step {seen.step} could not be used, and on_invalid is "
                f"fail: {problem}"
            )
        if self.on_invalid == "abstain":
            return nothing, Status.INVALID
        return self.action_type.encode(self.on_invalid["action"]), Status.FALLBACK

    def _talk(
        self, agent: int, messages: Messages, form: _Form, read: Callable[[Reply, int], Any]
    ) -> Dialogue[tuple[Any, Status, replies.Unusable | None]]:
        """Let the model use its tools, and ask again until its last reply can be `read`."""
        assert self.model is not None
        schema, how, purpose, kit = form
        turns, failures, retries = 0, 0, self.retries
        while True:
            may_call = turns < self.max_turns
            status = Status.REPAIRED if failures else Status.OK
            if not may_call and self.action_type is NO_ACTION:
                return None, status, None
            prompt = (
                kit.prompt(messages, schema, may_call=may_call) if kit else Prompt(messages, schema)
            )
            reply = yield Question(self.model, prompt, agent, purpose)
            try:
                if not (requests := kit.read(reply) if kit else []):
                    return read(reply, turns), status, None
                if not may_call:
                    raise replies.Unusable("no more tools can be used in this step")
            except replies.Unusable as unusable:
                in_doubt = isinstance(unusable, replies.InDoubt)
                if in_doubt:  # One question for the object alone is on top of the retries.
                    retries = self.retries + 1
                if (failures := failures + 1) > retries:
                    why = f"{unusable}. The reply: {brief(reply.text, 200)}"
                    why += f" {CUT_OFF_ADVICE}" * (reply.finish_reason == "length")
                    return None, Status.INVALID, type(unusable)(why)
                said = replies.usable_text(reply) if in_doubt else replies.own_words(reply)
                messages = [*messages, *prompts.correction(said, str(unusable), how, in_doubt)]
                continue
            assert kit
            results = yield from kit.perform(agent, requests)
            turns += 1
            messages = [
                *messages,
                *kit.exchange(turns, reply, results, last=turns == self.max_turns),
            ]
            self.deeds.setdefault(agent, []).extend(
                f"You used {as_json(name)} with {as_json(arguments)[:1000]}: {result[:500]}"
                for (name, arguments), result in zip(requests, results, strict=True)
            )
            if self.action_type is not NO_ACTION and replies.has_key(reply, "action"):
                with contextlib.suppress(replies.Unusable):  # Then it is asked, as after any call.
                    return read(reply, turns), status, None
