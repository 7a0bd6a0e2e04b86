"""Messages between agents."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sim_core.actions import Array
from sim_core.env.census import rows_in
from sim_core.env.toolbox import as_json
from sim_core.env.tools import AgentId, Caller, tool
from sim_core.errors import brief, suggest
from sim_core.worlds.indexed import Indexed

# Who hears a message: a few agents, a range of them, or a string with a bit for each. The last two
# may include the sender, who never hears it.
_Audience = tuple[int, ...] | range | bytes

# A message's sender, text, whether it is private, and its audience.
_Message = tuple[int, str, bool, _Audience]


class _Inboxes:
    """The positions of one step's messages: under each of a few listeners, or among the `broad`."""

    def __init__(self, messages: list[_Message]) -> None:
        self._messages = messages
        self._own: dict[int, list[int]] = {}
        self._broad: list[int] = []
        for position, message in enumerate(messages):
            for inbox in self._inboxes(message):
                inbox.append(position)

    def add(self, message: _Message) -> None:
        """Append a message to the step's list."""
        for inbox in self._inboxes(message):
            inbox.append(len(self._messages))
        self._messages.append(message)

    def pop(self) -> None:
        """Take back the last `add`."""
        for inbox in self._inboxes(self._messages.pop()):
            inbox.pop()

    def heard(self, agent: int) -> list[tuple[int, str, bool]]:
        """Return the sender, text and privacy of what `agent` heard, in order."""
        found = (self._messages[at] for at in sorted(self._broad + self._own.get(agent, [])))
        return [m[:3] for m in found if m[0] != agent and _includes(m[3], agent)]

    def _inboxes(self, message: _Message) -> list[list[int]]:
        if isinstance(audience := message[3], tuple):
            return [self._own.setdefault(agent, []) for agent in audience]
        return [self._broad]


@dataclass
class _Index:
    """`bits` has those of a group, or of all, by its name and the count of the census's changes."""

    past: _Inboxes
    current: _Inboxes
    bits: dict[tuple[str | None, int], bytes] = field(default_factory=dict)


class Chat(Indexed[_Index]):
    """Agents can speak to all who hear them, to a group, or to one agent in private."""

    concurrent = True
    undoes_itself = True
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

    descriptions = {
        "max_length": "The most characters in a message",
        "messages": "The number of messages that were sent in the step",
    }

    def setup(self) -> None:
        self.current: list[_Message] = []
        self.past: list[_Message] = []

    @tool
    def say(self, sender: Caller, text: str, group: str | None = None) -> int:
        """Speak to all who can hear you, or to those in one group. Return how many heard."""
        if group is not None and group not in self.groups:
            raise ValueError(f"there is no group {brief(group)}. {suggest(group, self.groups)}")
        self._check(text)
        audience, heard = self._audience(sender, group)
        self._deliver((sender, text, False, audience))
        self.record("messages", sender=sender, group=group, text=text, heard_by=heard)
        return heard

    @tool
    def send(self, sender: Caller, receiver: AgentId, text: str) -> None:
        """Send a private message to one agent."""
        self._check(text)
        if not self._hearing(sender, np.array([receiver])).size:
            raise ValueError(f"agent {receiver} cannot hear agent {sender}.")
        self._deliver((sender, text, True, (receiver,)))
        self.record("messages", sender=sender, receiver=receiver, text=text, heard_by=1)

    @tool(readonly=True)
    def messages(self, agent: Caller) -> list[dict[str, Any]]:
        """Return what you have heard in this step and the last: from, text, private."""
        index = self._indexed()
        return [
            {"from": sender, "text": text, "private": private}
            for sender, text, private in index.past.heard(agent) + index.current.heard(agent)
        ]

    def advance(self) -> None:
        self.past, self.current = self.current, []

    def metrics(self) -> Mapping[str, Any]:
        return {"messages": len(self.past)}

    def recount(self, agent: int) -> str:
        return "".join(
            f"\nAgent {sender} {'told you in private' if private else 'said'}: {as_json(text)}"
            for sender, text, private in self._indexed().past.heard(agent)
        )

    def _indexed(self) -> _Index:
        return self._index_for(self.current)

    def _make_index(self) -> _Index:
        return _Index(_Inboxes(self.past), _Inboxes(self.current))

    def _check(self, text: str) -> None:
        if not text.strip() or len(text) > self.max_length:
            raise ValueError(f"a message has from 1 to {self.max_length} characters.")

    def _deliver(self, message: _Message) -> None:
        inboxes = self._indexed().current
        inboxes.add(message)
        self.on_undo(inboxes.pop)

    def _audience(self, sender: int, group: str | None) -> tuple[_Audience, int]:
        """Return who hears `sender` speak to a group or to all, and how many they are."""
        world, census = self.world, self.world.census
        everyone = self.alive if census.changes else range(self.n_agents)
        addressed = everyone if group is None else self.groups[group]
        if (near := world.earshot(sender, speaking=True)) is not None:
            near = np.array([agent for agent in near.tolist() if _includes(addressed, agent)], int)
            few = tuple(self._hearing(sender, near).tolist())
            return few, len(few)
        if world.hearing:
            hearing = self._hearing(sender, _as_array(addressed))
            return _as_bits(hearing), len(hearing)
        count = len(addressed) - _includes(addressed, sender)
        if isinstance(addressed, range):
            return addressed, count
        if (key := (group, census.changes)) not in (bits := self._indexed().bits):
            bits[key] = _as_bits(addressed)
        return bits[key], count

    def _hearing(self, sender: int, addressed: Array) -> Array:
        hearing: Array = addressed[self.world.hears(addressed, sender) & (addressed != sender)]
        return hearing


def _includes(agents: _Audience | Array, agent: int) -> bool:
    if isinstance(agents, bytes):
        byte, bit = divmod(agent, 8)
        return byte < len(agents) and bool(agents[byte] >> bit & 1)
    if isinstance(agents, np.ndarray):
        return bool(rows_in(agents, agent) >= 0)
    return int(agent) in agents


def _as_array(agents: range | Array) -> Array:
    return np.arange(agents.start, agents.stop) if isinstance(agents, range) else agents.copy()


def _as_bits(agents: Array) -> bytes:
    mask = np.zeros(agents.max(initial=0) + 1, bool)
    mask[agents] = True
    return np.packbits(mask, bitorder="little").tobytes()
