"""The naming game (Baronchelli et al. 2006), with committed minorities (Xie et al. 2011)."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from sim_core.actions import LARGEST_EXACT, Array, Choice, Integer
from sim_core.errors import brief
from sim_core.policies.prompts import spell
from sim_core.worlds.pairing import _InPairs

NONE = -1
MOST_LISTED = 100


def _valid_names(names: Any) -> Any:
    listed = isinstance(names, list) and 2 <= len(names) <= MOST_LISTED
    if listed or (type(names) is int and 2 <= names <= LARGEST_EXACT):
        return names
    raise ValueError(
        f"give a list of 2 to {MOST_LISTED} names, or how many there are, not {brief(names)}."
    )


class NamingGame(_InPairs):
    """Agents meet in random pairs and try to use the same name, until all share one.

    With `turns`, the listener answers the speaker's name. Without, both choose at once, for points.
    A meeting counts only if both give a name. A group with a `constant` policy is committed.
    """

    concurrent = True
    observes = ("heard", "last_own", "last_other", "turns")
    fixed = ("turns", "names")

    names: Annotated[Any, AfterValidator(_valid_names)] = list("ABCDEFGHIJ")
    turns: bool = True
    match: float = 100
    mismatch: float = -50
    until_consensus: bool = True

    descriptions = {
        "names": "The names to choose from, or their number",
        "turns": "Whether the listener answers the speaker, rather than both choosing at once",
        "match": "The reward for giving the same name, without `turns`",
        "mismatch": "The reward for giving different names, without `turns`",
        "until_consensus": "Whether the run ends at consensus",
        "success": "The share of the last meetings in which both gave the same name",
        "names_in_use": "The number of different names that the agents last gave",
        "leading_share": "The share of agents that last gave the most common name",
        "consensus": (
            "1 if every agent's last meeting was a match on the same name, and otherwise 0"
        ),
        "share": "The share of agents that last gave the name with this number, counted from 0",
    }

    def check(self) -> None:
        super().check()
        if self.turns and (self.match, self.mismatch) != (NamingGame.match, NamingGame.mismatch):
            raise ValueError("match and mismatch are paid only with turns: false")

    def action_type(self) -> Choice | Integer:
        return Choice(self.names) if isinstance(self.names, list) else Integer(0, self.names - 1)

    def setup(self) -> None:
        super().setup()
        # Of each agent's last meeting: the name that it gave, and the one that it was given.
        self.own = np.full(self.n_agents, NONE)
        self.other = np.full(self.n_agents, NONE)
        self.used = np.full(self.n_agents, NONE)  # The last name that it gave in any meeting.
        self.success: float | None = None
        self.consensus = False

    def observe(self) -> Mapping[str, Any]:
        heard = np.full(self.n_agents, NONE)
        if self.answering:
            heard[self.listeners] = self.own[self.speakers]
        return {"heard": heard, "last_own": self.own, "last_other": self.other, "turns": self.turns}

    def act(self, agents: Array, actions: Array) -> Array | None:
        here = self.present()
        self.own[here] = self.other[here] = NONE
        self.own[agents] = self.used[agents] = actions
        if self.turns and not self.answering:
            return None
        said, answered = self.own[self.speakers], self.own[self.listeners]
        self.other[self.speakers], self.other[self.listeners] = answered, said
        matches = (said == answered)[(said != NONE) & (answered != NONE)]
        self.success = float(matches.mean()) if len(matches) else None
        first = self.own[0]
        self.consensus = bool(first != NONE and ((self.own == first) & (self.other == first)).all())
        if self.turns:
            return None
        other = self.other[agents]
        points = np.where(other == actions, self.match, self.mismatch)
        return np.where(other == NONE, math.nan, points)

    def metrics(self) -> Mapping[str, Any]:
        used = self.used[self.used != NONE]
        listed = isinstance(self.names, list)
        counts = (
            np.bincount(used, minlength=len(self.names))
            if listed
            else np.unique(used, return_counts=True)[1]
        )
        shares = (counts / len(used)).tolist() if len(used) else [None] * len(counts)
        return {
            "success": self.success,
            "names_in_use": float(np.count_nonzero(counts)),
            "leading_share": max(shares) if len(used) else None,
            "consensus": float(self.consensus),
            "meetings": float(self.meetings),
            **({"share": shares} if listed else {}),
        }

    def done(self) -> bool:
        return self.until_consensus and self.consensus

    def rules(self) -> str:
        if self.turns:
            return (
                "People meet in random pairs, and try to agree on a name for the same thing. The "
                "speaker says a name. The listener repeats it to agree, or else answers with "
                "another. Your action is the name that you say."
            )
        return (
            "In every step, you and another player each choose a name at the same time. If the "
            f"names are the same, you both get {spell(self.match)} points. If not, you both get "
            f"{spell(self.mismatch)}. Your action is the name that you choose."
        )

    def describe(self, agent: int, seen: Mapping[str, Any]) -> str:
        if not self.turns:
            return ""
        # A speaker is not there when the answer comes, so it learns of it at its next meeting.
        past = ""
        if NONE not in (seen["last_own"], seen["last_other"]):
            own, other = self._name(seen["last_own"]), self._name(seen["last_other"])
            past = f"In your last meeting, you said {own} and the other said {other}. "
        if not self.world.is_present(agent):
            return past.rstrip()
        if not self.answering:
            return f"{past}You are the speaker."
        heard = "nothing" if seen["heard"] == NONE else self._name(seen["heard"])
        return f"{past}You are the listener, and the speaker says {heard}."

    def alike_by(self) -> list[Array]:
        """Return all that `describe` and `recount` tell present agents apart by."""
        return [self.own, self.other, self.observe()["heard"]]

    def recount(self, agent: int) -> str:
        if self.answering or not self.world.is_present(agent):
            return ""
        if self.other[agent] == NONE:
            return "The other gave no name."
        return f"The other chose {self._name(self.other[agent])}."

    def _name(self, code: int) -> str:
        return str(self.names[code] if isinstance(self.names, list) else code)
