"""Messages between agents."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array
from sim_core.env.module import Module
from sim_core.env.toolbox import as_json
from sim_core.env.tools import AgentId, Caller, tool
from sim_core.errors import brief, suggest

# A message's sender, text, whether it is private, and those who hear it as a string of bits.
_Message = tuple[int, str, bool, bytes]


class Chat(Module):
    """Agents can speak to all who hear them, to a group, or to one agent in private."""

    concurrent = True
    tables = {
        "messages": {
            "sender": int,
            "receiver": Annotated[int, "The agent addressed in private, if any"],
            "group": Annotated[str, "The group addressed, if any"],
            "text": str,
            "heard_by": Annotated[int, "How many agents heard it"],
        }
    }

    max_length: Annotated[int, Field(ge=1)] = 500

    def setup(self) -> None:
        self.current: list[_Message] = []
        self.past: list[_Message] = []

    @tool
    def say(self, sender: Caller, text: str, group: str | None = None) -> int:
        """Speak to all who can hear you, or to those in one group. Return how many heard."""
        if group is not None and group not in self.groups:
            raise ValueError(f"there is no group {brief(group)}. {suggest(group, self.groups)}")
        addressed = np.array(self.alive if group is None else self.groups[group], int)
        heard = self._deliver(sender, addressed, text, private=False)
        self.record("messages", sender=sender, group=group, text=text, heard_by=heard)
        return heard

    @tool
    def send(self, sender: Caller, receiver: AgentId, text: str) -> None:
        """Send a private message to one agent."""
        if not self._deliver(sender, np.array([receiver]), text, private=True):
            raise ValueError(f"agent {receiver} cannot hear agent {sender}.")
        self.record("messages", sender=sender, receiver=receiver, text=text, heard_by=1)

    @tool(readonly=True)
    def messages(self, agent: Caller) -> list[dict[str, Any]]:
        """Return what you have heard in this step and the last: from, text, private."""
        return [
            {"from": sender, "text": text, "private": private}
            for sender, text, private in _heard(self.past + self.current, agent)
        ]

    def advance(self) -> None:
        self.past, self.current = self.current, []

    def metrics(self) -> Mapping[str, Any]:
        return {"messages": len(self.past)}

    def recount(self, agent: int) -> str:
        return "".join(
            f"\nAgent {sender} {'told you in private' if private else 'said'}: {as_json(text)}"
            for sender, text, private in _heard(self.past, agent)
        )

    def _deliver(self, sender: int, addressed: Array, text: str, *, private: bool) -> int:
        if not text.strip() or len(text) > self.max_length:
            raise ValueError(f"a message has from 1 to {self.max_length} characters.")
        hears = np.zeros(self.alive[-1] + 1, bool)
        hears[addressed] = self.world.hears(addressed, sender) & (addressed != sender)
        self.current.append(
            (sender, text, private, np.packbits(hears, bitorder="little").tobytes())
        )
        return int(hears.sum())


def _heard(messages: list[_Message], agent: int) -> list[tuple[int, str, bool]]:
    byte, bit = divmod(agent, 8)
    return [m[:3] for m in messages if byte < len(m[3]) and m[3][byte] >> bit & 1]
