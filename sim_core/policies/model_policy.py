"""The interface of a policy whose agents call language models."""

import functools
import inspect
import math
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.random import Generator
from pydantic import AfterValidator, Field

from sim_core.actions import NO_ACTION, ActionType
from sim_core.env.component import parameters_of
from sim_core.env.dialogue import Abort, Dialogue, check_awaits_in, must_be_awaited, never_awaited
from sim_core.errors import RunFailed, brief
from sim_core.llm.transport import Messages
from sim_core.policies import templates
from sim_core.policies.generation import Generation, NoAnswer
from sim_core.policies.memory import Outcome
from sim_core.policies.persona import Persona
from sim_core.policies.policy import (
    Observations,
    Outcomes,
    PendingBatch,
    PendingDecisions,
    Policy,
    Status,
)
from sim_core.policies.prompts import PromptTemplates
from sim_core.policies.tool_use import Mode


def _valid_template(template: str) -> str:
    templates.variables_in(template)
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


_IS_TEMPLATE = AfterValidator(_valid_template)

Template = Annotated[str, _IS_TEMPLATE]
"""The type of a parameter that is a prompt's template, which is then checked before any run."""


class ModelPolicy(Policy):
    """A policy written for one agent at a time, which asks models through `generate`."""

    __slots__ = ("_generation",)  # What lasts only for a part of a step, and so is not state.

    fixed: ClassVar[tuple[str, ...]] = ("model", "max_invalid", "tool_mode")

    template_variables: ClassVar[tuple[str, ...]] = ()
    """The variables that it gives to its `Template` parameters, besides the usual ones."""

    model: str | None = None
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    on_invalid: Annotated[Any, AfterValidator(_valid_remedy)] = "abstain"
    max_invalid: Annotated[float, Field(ge=0, le=1)] = 0.25
    max_calls: Annotated[int, Field(ge=1, le=100_000)] = 100
    tools: Annotated[Any, AfterValidator(_valid_tools)] = False
    tool_mode: Mode = "native"
    max_turns: Annotated[int, Field(ge=1, le=999)] = 5

    descriptions = {
        "model": "Which of the experiment's `models` it asks",
        "retries": "How often the model is asked again after an unusable reply",
        "on_invalid": "What an agent does when no reply was usable",
        "max_invalid": "The share of decisions without a usable reply above which the run fails",
        "max_calls": "The most calls of `generate` for one agent in one step",
        "tools": (
            "The world's tools that the model may use: all (true), none (false), or those listed"
        ),
        "tool_mode": "Whether tools are called through the provider's API, or in the reply's JSON",
        "max_turns": "The most turns with tools before a decision",
    }

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        check_awaits_in(cls)

    async def choose(self, agent: int, seen: dict[str, Any]) -> Any:
        """Return `agent`'s action, or None for none. If `NoAnswer` leaves, `on_invalid` applies."""
        raise NotImplementedError(f"{type(self).__name__} must define choose")

    async def reflect(self, agent: int, outcome: Outcome) -> None:
        """Take in a step in which `agent` was asked to act, was paid or heard something."""

    async def respond(self, agent: int, prompt: str, answer: ActionType, rng: Generator) -> Any:
        """Return `agent`'s answer to a module's prompt. If `NoAnswer` leaves, it gives none."""
        return await self.take_turn(agent, prompt, answer)

    @must_be_awaited
    async def take_turn(self, agent: int, prompt: str, answer: ActionType, **options: Any) -> Any:
        """Ask a module's prompt in the agent's `templates`. `options` are those of `generate`."""
        asked, name = self.templates(agent).asking(prompt), self.world.name_of_turn(agent)
        options = {"purpose": name, "tools": True, **options}
        return await self.generate(agent, asked, answer=answer, **options)

    @must_be_awaited
    async def generate(
        self,
        agent: int,
        prompt: str | Messages | PromptTemplates,
        *,
        answer: ActionType | None = None,
        purpose: str = "decide",
        model: str | None = None,
        tools: bool | None = None,
        reason: bool = False,
        shuffle: bool = False,
    ) -> Any:
        """Ask a model on `agent`'s behalf, and return its checked answer. Raises `NoAnswer`.

        Without `answer`, it asks for an action, with the policy's `tools`. It then returns None
        if no action is legal. With `reason` the model gives a reason first, and with `shuffle`
        it is offered labels in a random order.
        """
        generation = self._generation
        agent = int(agent) if isinstance(agent, np.integer) else agent
        if mistake := generation.mistake_in(agent, prompt, answer, purpose, model):
            await Abort(f"{type(self).__name__}: {mistake}")
        with_tools = bool(self.tools) and (answer is None if tools is None else tools)
        form = generation.form(agent, answer, with_tools, reason, shuffle)
        if form is None:
            return None
        value, was_repaired = await generation.ask(agent, prompt, form, purpose, model)
        if was_repaired:
            generation.repaired.add(agent)
        return value

    def templates(self, agent: int) -> PromptTemplates:
        """Return the prompt that introduces `agent` to its situation. Surveys start from it."""
        return PromptTemplates()

    def persona(self, agent: int) -> Persona:
        """Return `agent`'s attributes, which print a line each."""
        return self._generation.persona(agent)

    @functools.cached_property
    def rng(self) -> Generator:
        """The group's random stream."""
        return self.world.group_streams[self.group]

    def checked_setup(self) -> None:
        begin(self)
        super().checked_setup()

    def decide(self, seen: Observations, rng: Generator) -> PendingDecisions | PendingBatch:
        """Return a call of `choose` for each agent, for the engine to run side by side."""
        generation = self._generation = Generation(self, lambda: seen)
        generation.read_the_world()
        return PendingDecisions([_decision(self, generation, a) for a in seen.agents.tolist()])


def reflections(policy: ModelPolicy, outcomes: Outcomes | None) -> list[Dialogue[None]]:
    """Return a call of `reflect` for each living agent that had a part in the step, or heard."""
    if type(policy).reflect is ModelPolicy.reflect:
        return []
    world, step = policy.world, policy.now.step
    deeds, living = begin(policy).deeds, world.census.groups[policy.group]
    has_actions = policy.action_type is not NO_ACTION
    found = {}
    columns = [part.tolist() for part in outcomes[1:]] if outcomes else []
    for agent, code, acted, reward in zip(*columns, strict=True):
        if agent not in world.census:
            continue
        action = policy.action_type.decode(code) if acted and has_actions else None
        paid = None if math.isnan(reward) else reward
        heard = world.recount(agent)
        found[agent] = Outcome(step, action, paid, heard, deeds.get(agent, []), has_actions, world)
    for agent in map(int, living):
        if agent not in found and (heard := world.recount(agent)):
            found[agent] = Outcome(step, None, None, heard, [], False, world)
    return [_reflection(policy, agent, outcome) for agent, outcome in found.items()]


async def turn_of(policy: ModelPolicy, agent: int, response: Dialogue[Any]) -> tuple[Any, str]:
    """Return what comes of a call of `respond`: the answer or None, and its status."""
    generation = policy._generation
    generation.repaired.discard(agent)
    try:
        return await response, "repaired" if agent in generation.repaired else "ok"
    except NoAnswer as failure:
        if policy.on_invalid == "fail":
            raise _failed(agent, policy, failure) from None
        return None, "invalid"


def templates_in(cls: type[Any], params: Any) -> dict[str, str]:
    """Return the values of a class's `Template` parameters."""
    fields = parameters_of(cls).model_fields
    return {key: getattr(params, key) for key in fields if _IS_TEMPLATE in fields[key].metadata}


def calls_only_to_decide(cls: type[Any]) -> bool:
    """Return whether a class promises one `generate` per decision, with its own `model`.

    A subclass may do more, and so does not inherit the promise.
    """
    return vars(cls).get("one_call_per_decision") is True


def begin(policy: ModelPolicy) -> Generation:
    """Start a part of the step in which the world is observed only if a prompt shows it."""
    world, census = policy.world, policy.world.census

    def observe() -> Observations:
        agents = np.array(census.groups[policy.group], int)
        rows, alive = census.alive.searchsorted(agents), census.alive if census.changes else None
        return Observations(world.now.step, agents, rows, census.size, world.observe(), alive)

    policy._generation = Generation(policy, observe)
    return policy._generation


async def _decision(policy: ModelPolicy, generation: Generation, agent: int) -> tuple[Any, Status]:
    kind = policy.action_type
    nothing = (0,) * kind.shape[0] if kind.shape else 0
    try:
        action = await policy.choose(agent, generation.seen_by(agent))
    except NoAnswer as failure:
        if policy.on_invalid == "fail":
            raise _failed(agent, policy, failure) from None
        if policy.on_invalid == "abstain":
            return nothing, Status.INVALID
        return kind.encode(policy.on_invalid["action"]), Status.FALLBACK
    was_repaired = agent in generation.repaired
    if action is None:
        return nothing, Status.IDLE_REPAIRED if was_repaired else Status.IDLE
    if inspect.iscoroutine(action):
        raise RunFailed(never_awaited(action))
    try:
        if kind is NO_ACTION:
            raise ValueError("no module takes actions, so it must return None")
        return kind.encode(action), Status.REPAIRED if was_repaired else Status.OK
    except ValueError as error:
        name = type(policy).__name__
        raise RunFailed(
            f"{name}.choose returned {brief(action)} for agent {agent}: {error}."
        ) from None


async def _reflection(policy: ModelPolicy, agent: int, outcome: Outcome) -> None:
    try:
        await policy.reflect(agent, outcome)
    except NoAnswer as failure:
        if policy.on_invalid == "fail":
            raise _failed(agent, policy, failure) from None
        policy.world.counts.failed_reflections += 1


def _failed(agent: int, policy: ModelPolicy, failure: NoAnswer) -> RunFailed:
    return RunFailed(
        f"Agent {agent}'s reply in step {policy.now.step} could not be used, and on_invalid is "
        f"fail: {failure}"
    )
