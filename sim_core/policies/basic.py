"""Policies that work in any world."""

import contextlib
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import Field

from sim_core.actions import NO_ACTION, ActionType, Array, Structured, Text
from sim_core.env.per_agent import PerAgent
from sim_core.errors import RunFailed, brief
from sim_core.policies.masks import mask_of, unless_barred
from sim_core.policies.policy import Actions, Decisions, Observations, Policy, Status


class Constant(Policy):
    """Takes the same action in every step, and gives it as its answer to every prompt.

    `answers` has other answers, by the name of the turn.
    """

    must_act = True

    action: Any
    answers: dict[str, Any] = {}

    descriptions = {
        "action": "The action that it always takes",
        "answers": "Other answers, by the name of the turn",
    }

    def check(self) -> None:
        if self.action_type is not NO_ACTION:
            self.action_type.encode(self.action)

    def setup(self) -> None:
        kind = self.action_type
        code = 0 if kind is NO_ACTION else kind.encode(self.action)
        self.batch = np.full((len(self.agents), *kind.shape), np.array(code, kind.dtype))

    def retune(self) -> None:
        self.setup()

    def born(self, agents: Array) -> None:
        self.setup()

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        return self.batch[: len(seen.agents)]

    def respond(self, agent: int, prompt: str, answer: ActionType, rng: Generator) -> Any:
        return _fitted(self, agent, self.action, answer)


class Scripted(Policy):
    """Takes the given actions in turn, and then starts over. It answers prompts in the same way.

    `answers` has other answers, by the name of the turn.
    """

    must_act = True
    answered = PerAgent(0)

    actions: Annotated[list[Any], Field(min_length=1)]
    answers: dict[str, Any] = {}

    descriptions = {
        "actions": "The actions that it takes in turn",
        "answers": "Other answers, by the name of the turn",
    }

    def check(self) -> None:
        for action in () if self.action_type is NO_ACTION else self.actions:
            self.action_type.encode(action)

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        kind, action = self.action_type, self.actions[(seen.step - 1) % len(self.actions)]
        return np.full((len(seen), *kind.shape), np.array(kind.encode(action), kind.dtype))

    def respond(self, agent: int, prompt: str, answer: ActionType, rng: Generator) -> Any:
        row = self.rows_of(agent)
        action = self.actions[self.answered[row] % len(self.actions)]
        given = _fitted(self, agent, action, answer)
        is_its_own = self.world.name_of_turn(agent) not in self.answers
        self.answered[row] += is_its_own and (given is not None or action is None)
        return given


def _fitted(policy: Constant | Scripted, agent: int, action: Any, answer: ActionType) -> Any:
    """Return `action` as an answer. An agent that has no words stays silent."""
    name = policy.world.name_of_turn(agent)
    action = policy.answers.get(name, action)
    if action is None or (isinstance(answer, Text) and not isinstance(action, str)):
        return None
    if isinstance(answer, Structured) and isinstance(answer.parts, dict):
        silent = {key: "" for key, part in answer.parts.items() if isinstance(part, Text)}
        action = silent | action if isinstance(action, dict) else action
    with contextlib.suppress(ValueError):
        return answer.decode(answer.encode(action))
    raise RunFailed(
        f"The {policy.name} policy of {policy.group!r} cannot answer the turn {name!r} with "
        f"{brief(action)}, which is not {answer.describe()}. Give it `answers: {{{name}: ...}}`."
    )


class Random(Policy):
    """Takes any legal action, each as likely as the next, and answers prompts in the same way."""

    must_act = True

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        if "action_mask" not in seen:
            return self.action_type.sample(len(seen), rng)
        mask = mask_of(seen, self.action_type)
        counts = mask.cumsum(axis=1)
        drawn = (counts > rng.integers(np.maximum(counts[:, -1], 1))[:, None]).argmax(axis=1)
        return unless_barred(drawn + self.action_type.low, mask)

    def respond(self, agent: int, prompt: str, answer: ActionType, rng: Generator) -> Any:
        return answer.decode(answer.sample(1, rng)[0])


class Idle(Policy):
    """Takes no action, and gives no answer."""

    def decide(self, seen: Observations, rng: Generator) -> Actions:
        nothing = np.zeros((len(seen), *self.action_type.shape), int)
        return Decisions(nothing, np.full(len(seen), Status.IDLE, np.uint8))

    def respond(self, agent: int, prompt: str, answer: ActionType, rng: Generator) -> None:
        return None
