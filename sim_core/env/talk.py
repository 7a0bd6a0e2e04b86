"""What agents are told and asked in a step, until it goes into their memories."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from sim_core.actions import ActionType


class TurnTaker(Protocol):
    """Carries out the turns of a module's script."""

    async def prompt(self, agent: Any, text: Any, answer: ActionType, name: Any) -> Any:
        """Return an agent's answer, or None."""

    async def generate(self, prompt: Any, answer: ActionType, model: Any, name: Any) -> Any:
        """Return a model's answer to the world itself, or None."""

    def thread_of(self, where: Any) -> int:
        """Return the `thread`, in the table `turns`, of a dialogue with these `Whereabouts`."""


class Talk:
    """`lines` has, by agent, what it has heard and said. All words in them are quoted.

    `asking` has the name of the turn that an agent is taking, and its type of answer. `unshown`
    has the agents that were told something which no prompt has shown yet.
    """

    def __init__(self) -> None:
        self.lines: dict[int, list[str]] = {}
        self.asking: dict[int, tuple[str, ActionType]] = {}
        self.unshown: set[int] = set()
        self._order: list[int] = []

    def add(self, agents: Iterable[int], line: str) -> None:
        """Give each of `agents` a line."""
        for agent in agents:
            self.lines.setdefault(agent, []).append(line)
            self._order.append(agent)

    def of(self, agent: int) -> Sequence[str]:
        """Return an agent's lines."""
        return self.lines.get(agent, ())

    def mark(self) -> int:
        """Return what `undo` takes."""
        return len(self._order)

    def undo(self, mark: int) -> None:
        """Take back the lines that were added since `mark`."""
        while len(self._order) > mark:
            self.lines[self._order.pop()].pop()

    def restart(self, lines: dict[int, list[str]] | None = None) -> None:
        """Forget all lines, or replace them."""
        self.lines, self._order = lines or {}, []
