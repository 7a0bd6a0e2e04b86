"""What a step was to a model agent, and what the agent remembers of its steps."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sim_core.env.toolbox import as_json
from sim_core.env.world import World
from sim_core.policies.prompts import spell
from sim_core.store.records import Counts

# Fewer than most text has, so that the allowance holds for any model's tokenizer in practice.
BYTES_PER_TOKEN = 3


@dataclass(slots=True)
class Outcome:
    """One agent's step: its `action` and `reward` or None, what it `heard`, and its `tool_uses`.

    As text, it is the line that an agent remembers, or empty if nothing happened to it.
    """

    step: int
    action: Any
    reward: float | None
    heard: str
    tool_uses: list[str]
    _could_act: bool = field(repr=False)
    _world: World = field(repr=False)

    def __str__(self) -> str:
        did = ""
        if self._could_act:
            chosen = as_json(self.action) if self._world.has_text else self.action
            did = "you took no action" if self.action is None else f"you chose {chosen}"
            did += "." if self.reward is None else f" and got {spell(self.reward)}."
        elif self.reward is not None:
            did = f"you got {spell(self.reward)}."
        if not (did or self.heard or self.tool_uses):
            return ""
        line = " ".join(filter(None, [f"Step {self.step}:", did, self.heard])).replace(" \n", "\n")
        return "\n".join([line, *self.tool_uses])


@dataclass
class Memory:
    """The recent steps of a group's agents. What is lost from it is counted for the summary."""

    entries: dict[int, list[str]] = field(default_factory=dict)
    _unseen: dict[int, int] = field(default_factory=dict)  # How many no decision has shown.

    def of(self, agent: int) -> str:
        """Return what `agent` remembers, a step to a line."""
        return "\n".join(self.entries.get(agent, ()))

    def unseen_by(self, agent: int) -> int:
        """Return how many steps `agent` has had since its last decision."""
        return self._unseen.get(agent, 0)

    def forget(self, agents: Iterable[int]) -> None:
        """Let go of all that these agents remember."""
        for agent in agents:
            self.entries.pop(agent, None)
            self._unseen.pop(agent, None)

    def add(
        self,
        agent: int,
        outcome: Outcome,
        steps: int = 10,
        tokens: int = 2000,
        shown: bool = True,
        *,
        times: int = 1,
    ) -> None:
        """Add a step, and forget the oldest until at most `steps` and `tokens` are left.

        Give `shown=False` if no prompt shows this memory. What is lost is counted `times` over.
        """
        world = outcome._world
        if world.is_present(agent):
            self._unseen.pop(agent, None)
        counts = world.counts
        if not (steps and shown):
            # The user wants no memory of the game, but may not know that talk needs one too.
            others = (module for module in world.witnessed_by(agent) if module is not world.actor)
            counts.lost_to_history += times * (
                agent in world.talk.unshown or any(module.recount(agent) for module in others)
            )
            counts = Counts()
        if not (steps and (entry := str(outcome))):
            return
        unseen = self._unseen[agent] = self._unseen.get(agent, 0) + 1
        memory, room = self.entries.setdefault(agent, []), tokens * BYTES_PER_TOKEN
        if len(encoded := entry.encode()) > room:
            # Whole lines only, since half of a quoted message would no longer read as a quotation.
            entry = encoded[:room].decode(errors="ignore").rpartition("\n")[0]
            counts.lost_to_memory_tokens += times
        if entry:
            memory.append(entry)
        while len(memory) > steps:
            counts.lost_to_history += times * (len(memory) <= unseen)
            del memory[0]
        size = len("\n".join(memory).encode())
        while size > room:
            counts.lost_to_memory_tokens += times
            size -= len(memory.pop(0).encode()) + 1
