"""The built-in model agent."""

from typing import Annotated, Any, ClassVar

from numpy.random import Generator
from pydantic import Field

from sim_core.actions import NO_ACTION, ActionType, Array, Choice
from sim_core.policies.memory import Memory, Outcome
from sim_core.policies.model_policy import Template
from sim_core.policies.policy import Outcomes
from sim_core.policies.prompts import PROMPT, SHARED_PROMPT, SYSTEM, PromptTemplates
from sim_core.policies.sampling import SamplingPolicy, draws_labels


class LLM(SamplingPolicy):
    """Asks a language model, with the rules, the agent's recent history and the legal actions."""

    one_call_per_decision: ClassVar[bool] = True

    reason: bool = False
    shuffle: bool = False
    history: Annotated[int, Field(ge=0)] = 10
    memory_tokens: Annotated[int, Field(ge=0)] = 2000
    system: Template = SYSTEM
    prompt: Annotated[Template, Field(min_length=1)] = PROMPT

    descriptions = {
        "reason": "Whether the model gives its reasoning before its action",
        "shuffle": "Whether the actions are offered in random order",
        "history": "The number of past steps that the prompt shows",
        "memory_tokens": "About how many tokens of past steps the prompt may hold",
        "system": "The template of the system message",
        "prompt": "The template of the prompt for a decision",
    }

    def check(self) -> None:
        super().check()
        if self.reason and draws_labels(self):
            raise ValueError("`sampling: probabilities` cannot follow a reason. Remove one of them")
        if self.shuffle and not (self.action_type is NO_ACTION or type(self.action_type) is Choice):
            raise ValueError("shuffle puts labels in a random order, but the action is no label")

    def setup(self) -> None:
        self.memory = Memory()

    def templates(self, agent: int) -> PromptTemplates:
        if draws_labels(self):
            prompt = SHARED_PROMPT if self.prompt == PROMPT else self.prompt
            return PromptTemplates(self.system, prompt, history=self.shared_memory.of(agent))
        return PromptTemplates(self.system, self.prompt, history=self.memory.of(agent))

    async def choose(self, agent: int, seen: dict[str, Any]) -> Any:
        prompt = self.templates(agent)
        return await self.generate(agent, prompt, reason=self.reason, shuffle=self.shuffle)

    async def respond(self, agent: int, prompt: str, answer: ActionType, rng: Generator) -> Any:
        return await self.take_turn(agent, prompt, answer, reason=self.reason, shuffle=self.shuffle)

    def died(self, agents: Array) -> None:
        self.memory.forget(agents)

    async def reflect(self, agent: int, outcome: Outcome) -> None:
        shown = PromptTemplates(self.system, self.prompt).reads("history")
        self.memory.add(agent, outcome, self.history, self.memory_tokens, shown)

    def remember_step(self, outcomes: Outcomes | None) -> None:
        shown = PromptTemplates(self.system, self.prompt).reads("history")
        self.shared_memory.add(self, outcomes, self.history, self.memory_tokens, shown)

    def shuffles_labels(self) -> bool:
        return self.shuffle
