"""The policy of model agents."""

import asyncio
import math
from collections.abc import Awaitable
from typing import Annotated, Any

import numpy as np
from numpy.random import Generator
from pydantic import AfterValidator, Field

from sim_core.errors import Paused, RunFailed, brief
from sim_core.llm.replies import Unusable, read_action
from sim_core.llm.transport import Messages
from sim_core.policies import prompts
from sim_core.policies.policy import Actions, Decisions, Observations, Outcomes, Policy, Status


def _valid_template(template: str) -> str:
    prompts.variables_in(template)
    return template


def _valid_remedy(remedy: Any) -> Any:
    if remedy in ("abstain", "fail") or (isinstance(remedy, dict) and list(remedy) == ["action"]):
        return remedy
    raise ValueError(f"give abstain, fail or {{action: X}}, not {brief(remedy)}.")


_Template = Annotated[str, AfterValidator(_valid_template)]


class LLM(Policy):
    """Asks a language model, with the rules, the agent's recent history and the legal actions."""

    model: str | None = None
    reason: bool = False
    history: Annotated[int, Field(ge=0)] = 10
    system: _Template = prompts.SYSTEM
    prompt: Annotated[_Template, Field(min_length=1)] = prompts.PROMPT
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    on_invalid: Annotated[Any, AfterValidator(_valid_remedy)] = "abstain"
    max_invalid: Annotated[float, Field(ge=0, le=1)] = 0.25

    def check(self) -> None:
        if isinstance(self.on_invalid, dict):
            self.action_type.encode(self.on_invalid["action"])

    def shows_horizon(self) -> bool:
        """Return whether the prompt tells the number of steps."""
        return any("steps" in prompts.variables_in(text) for text in (self.system, self.prompt))

    def setup(self) -> None:
        self.memories: list[list[str]] = [[] for _ in self.agents]

    def decide(self, seen: Observations, rng: Generator) -> Awaitable[Actions]:
        shared = {
            "rules": self.world.rules(),
            "answer_format": prompts.answer_format(self.action_type, reason=self.reason),
            "legal": self.action_type.describe(),
            "group": self.group,
            "step": seen.step,
            "steps": self.horizon,
        }
        # Every prompt is written before any call, so that none depends on the order of replies.
        asking = {agent: self._messages(agent, seen, shared) for agent in seen.agents.tolist()}
        return self._ask_all(seen.step, asking)

    def learn(self, outcomes: Outcomes) -> None:
        assert self.world.actor
        if not self.history:
            return
        for agent, code, acted, reward in zip(
            *(part.tolist() for part in outcomes[1:]), strict=True
        ):
            line = prompts.memory(
                outcomes.step,
                self.action_type.decode(code) if acted else None,
                None if math.isnan(reward) else reward,
                self.world.actor.recount(agent),
            )
            memory = self.memories[agent - self.agents.start]
            memory.append(line)
            del memory[: -self.history]

    def _messages(self, agent: int, seen: Observations, shared: dict[str, Any]) -> Messages:
        assert self.world.actor
        row = seen.of(agent)
        values = {
            **shared,
            "agent": agent,
            "history": "\n".join(self.memories[agent - self.agents.start]),
            "situation": self.world.actor.describe(agent, row),
            "seen": row,
        }
        system = prompts.render(self.system, values).strip()
        user = {"role": "user", "content": prompts.render(self.prompt, values)}
        return [{"role": "system", "content": system}, user] if system else [user]

    async def _ask_all(self, step: int, asking: dict[int, Messages]) -> Decisions:
        answers = await all_settled([self._ask(step, *question) for question in asking.items()])
        return Decisions(
            np.array([action for action, _ in answers], self.action_type.dtype),
            np.array([status for _, status in answers], np.uint8),
        )

    async def _ask(self, step: int, agent: int, messages: Messages) -> tuple[float, Status]:
        assert self.model is not None
        schema = prompts.answer_schema(self.action_type, reason=self.reason)
        for attempt in range(self.retries + 1):
            reply = await self.calls.ask(
                self.model,
                messages,
                schema,
                step=step,
                agent=agent,
                purpose="decide",
                attempt=attempt,
            )
            try:
                return read_action(
                    reply, self.action_type
                ), Status.REPAIRED if attempt else Status.OK
            except Unusable as unusable:
                problem = str(unusable)
            how = prompts.answer_format(self.action_type, reason=self.reason)
            messages = [
                *messages,
                {"role": "assistant", "content": (reply.text or "").strip()[:2000] or "(nothing)"},
                {"role": "user", "content": prompts.correction(problem, how)},
            ]
        if self.on_invalid == "fail":
            raise RunFailed(
                f"Agent {agent}'s reply in step {step} could not be used ({problem}), "
                f"and on_invalid is fail. The reply: {brief(reply.text, 200)}"
            )
        if self.on_invalid == "abstain":
            return 0, Status.INVALID
        return self.action_type.encode(self.on_invalid["action"]), Status.FALLBACK


async def all_settled(pending: list[Awaitable[Any]]) -> list[Any]:
    """Return the results in order. If any raises, the rest still finish, as they are paid for."""
    results = await asyncio.gather(*pending, return_exceptions=True)
    errors = [result for result in results if isinstance(result, BaseException)]
    if errors:
        raise min(errors, key=lambda error: (isinstance(error, Paused), type(error) is RunFailed))
    return results
