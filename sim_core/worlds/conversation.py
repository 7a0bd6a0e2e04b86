"""Conversations in pairs or small groups, set out in the experiment file alone."""

import itertools
from collections.abc import Mapping
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, model_validator

from sim_core.actions import Choice, Integer, Number, Scalar, Structured, Text
from sim_core.env.dialogue import Whereabouts, together
from sim_core.env.module import Module
from sim_core.env.toolbox import as_json
from sim_core.errors import RunFailed, suggest
from sim_core.experiment.events import Section
from sim_core.policies import templates
from sim_core.policies.persona import Persona, flag_columns

_OF_A_TURN = ("say", "turn", "agent", "group", "previous", "world")
_METRICS = ("mean_turns", "concluded")


class FieldType(Section):
    """A field's range of real or whole numbers, or the most characters of its text."""

    number: tuple[float, float] | None = None
    integer: tuple[int, int] | None = None
    text: Annotated[int, Field(ge=1)] | None = None

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> "FieldType":
        if sum(map(bool, (self.number, self.integer, self.text))) != 1:
            raise ValueError("give exactly one of number, integer and text, or a list of labels.")
        return self

    def kind(self) -> Scalar:
        """Return the type of the field's values."""
        if self.number:
            return Number(*self.number)
        return Integer(*self.integer) if self.integer else Text(self.text)


class Conversation(Module):
    """Agents talk in turn, in pairs or groups, until a condition is met or the turns run out."""

    calls_models = False
    fixed = ("fields",)
    tables = {
        "members": {"conversation": Annotated[int, "Its `thread` in `turns`"], "agent": int},
        "endings": {
            "conversation": Annotated[int, "Its `thread` in `turns`"],
            "turns": Annotated[int, "How many turns it took"],
            "concluded": Annotated[bool, "Whether `until` was met"],
            "agent": Annotated[int, "Who gave the last answer, if anyone did"],
            "answer": Annotated[str, "That answer, as JSON"],
        },
    }

    size: Annotated[int, Field(ge=2)] = 2
    turns: Annotated[int, Field(ge=1, le=10_000)] = 10
    opening: str = ""
    fields: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w*$")], list[str] | FieldType] = {}
    until: Annotated[str, Field(min_length=1)] | None = None
    max_length: Annotated[int, Field(ge=1)] = 1000
    rematch: bool = False

    descriptions = {
        "size": "The number of agents in a conversation",
        "turns": "The most turns in a conversation",
        "opening": "What each agent is told before its first turn, as a template",
        "fields": "What a speaker gives in each turn besides its words",
        "until": "The condition on an answer that ends a conversation",
        "max_length": "The most characters that a speaker says in a turn",
        "rematch": "Whether agents get new partners at random in each step",
        "concluded": "The share of the step's conversations that met the `until` condition",
        "mean_turns": "The mean number of turns in the step's conversations",
    }

    def check(self) -> None:
        sizes = [len(agents) for agents in self.groups.values() if len(agents)]
        count, left = divmod(self.n_agents, self.size)
        if left:
            raise ValueError(f"{self.n_agents} agents do not form conversations of {self.size}")
        if len({*sizes}) > 1 and any(size % count for size in sizes):
            raise ValueError(f"groups of {sizes} agents do not divide among {count} conversations")
        for name in sorted(self.fields.keys() & {*_OF_A_TURN, *_METRICS}):
            raise ValueError(f"a field cannot be named {name}")
        is_template = templates.is_template(self.opening)
        templates.check(self.opening, templates.EVENT_VARIABLES, filled_in=is_template)
        self._check_until(self._kinds())

    def most_turns(self) -> int:
        """Return how often one agent speaks in a step, at most."""
        return -(-self.turns // self.size)

    def setup(self) -> None:
        self.endings: list[tuple[int, bool, dict[str, Any]]] = []

    async def play(self) -> None:
        circles, openings = self._circles(), self._openings()
        self.endings = await together(*(self._hold(circle, openings) for circle in circles))

    def metrics(self) -> Mapping[str, Any]:
        if not self.endings:
            return {}
        lasts = [last for _, met, last in self.endings if last and (met or not self.until)]
        found = {"concluded": fmean(met for _, met, _ in self.endings)} if self.until else {}
        return (
            found
            | {"mean_turns": fmean(turns for turns, _, _ in self.endings)}
            | {
                name: fmean(last[name] for last in lasts) if lasts else None
                for name, kind in self._kinds().items()
                if isinstance(kind, Number | Integer)
            }
        )

    def rules(self) -> str:
        others = "one other agent" if self.size == 2 else f"{self.size - 1} other agents"
        return f"You are in a conversation with {others}. You speak in turn, in your own voice."

    async def _hold(
        self, circle: list[int], openings: Mapping[int, str]
    ) -> tuple[int, bool, dict[str, Any]]:
        """Return one conversation's turns, whether it met `until`, and its last answer."""
        words, kinds = Text(self.max_length), self._kinds()
        form = Structured({"say": words, **kinds}) if kinds else words
        number = self.world.turns.thread_of(await Whereabouts())
        last, previous = dict[str, Any](), dict[str, Any]()
        turn, speaker, is_met = 0, None, False
        while turn < self.turns and not is_met:
            agent, turn = circle[turn % len(circle)], turn + 1
            asked = f"{openings[agent]} It is your turn, number {turn} of at most {self.turns}."
            if (
                answer := await self.prompt(agent, asked.lstrip(), answer=form, name="say")
            ) is None:
                continue
            if agent != speaker:  # Or it could agree with itself, when the others gave no answer.
                previous = last
            last, speaker = answer if kinds else {"say": answer}, agent
            self.tell(circle, answer, speaker=agent)
            is_met = self._is_met(last, previous, turn, agent)
        self.record("members", conversation=number, agent=circle)
        ending = {"turns": turn, "concluded": is_met, "answer": as_json(last) if last else None}
        self.record("endings", conversation=number, agent=speaker, **ending)
        return turn, is_met, last

    def _is_met(
        self, last: dict[str, Any], previous: dict[str, Any], turn: int, agent: int
    ) -> bool:
        if not self.until:
            return False
        condition = _condition(self.until)
        values = {**last, "turn": turn, "agent": agent, "group": self.world.census.group_of(agent)}
        values["previous"] = dict.fromkeys(last) | previous
        if "world" in templates.variables_in(condition):
            values["world"] = self.world.parameters()
        try:
            return bool(templates.render(condition, values))
        except RunFailed:
            if previous or "previous" not in templates.variables_in(condition):
                raise
            return False  # As in `price >= previous.price`, before there is one.

    def _circles(self) -> list[list[int]]:
        """Return each conversation's agents as they speak: one from each group in turn."""
        groups = [[*map(int, agents)] for agents in self.groups.values() if len(agents)]
        if self.rematch:
            groups = [self.rng.permutation(agents).tolist() for agents in groups]
        count = self.n_agents // self.size
        if count and not any(len(agents) % count for agents in groups):
            parts = [_chunks(agents, len(agents) // count) for agents in groups]
            return [_in_turn(shares) for shares in zip(*parts, strict=True)]
        return _chunks(_in_turn(groups), self.size)[:count]

    def _openings(self) -> dict[int, str]:
        if not templates.is_template(self.opening):
            return dict.fromkeys(self.alive.tolist(), self.opening)
        cells, time = self.world.census.cells, self.now.time
        shared: dict[str, Any] = {"step": self.now.step, "time": time and time.isoformat(" ")}
        shared["world"], found = self.world.parameters(), {}
        for group, agents in self.groups.items():
            flags = flag_columns(self.world.census.personas_of(agents))
            hidden = self.world.census.hidden(group)
            for agent in map(int, agents):
                own = {
                    "agent": agent,
                    "group": group,
                    "persona": Persona.of(cells.get(agent, {}), flags, hidden),
                }
                found[agent] = templates.render(self.opening, shared | own)
        return found

    def _kinds(self) -> dict[str, Scalar]:
        return {
            name: Choice(given) if isinstance(given, list) else given.kind()
            for name, given in sorted(self.fields.items())
        }

    def _check_until(self, kinds: Mapping[str, Scalar]) -> None:
        """Refuse a condition that names what no turn has, or that a label would always meet."""
        if not self.until:
            return
        condition = _condition(self.until)
        try:
            templates.check(condition, (*kinds, *_OF_A_TURN))
        except ValueError as error:
            raise ValueError(f"until: {error}") from None
        for name, *_ in filter(None, templates.members_read(condition, "previous")):
            if name not in ("say", *kinds) and not hasattr(dict, name):
                raise ValueError(f"until: previous has no {name!r}. {suggest(name, kinds)}")
        labels = {name: kind.labels for name, kind in kinds.items() if isinstance(kind, Choice)}
        for name in sorted(templates.truths_in(condition) & labels.keys()):
            raise ValueError(
                f"until: {name} is a label, and every label counts as true. Compare it, as in "
                f"{name} == {labels[name][0]!r}."
            )
        labels |= {f"previous.{name}": of for name, of in labels.items()}
        labels["group"] = tuple(self.groups)
        for name, value in templates.comparisons_in(condition):
            if name in labels and value is not None and value not in labels[name]:
                hint = suggest(str(value), labels[name])
                raise ValueError(f"until: {name} is never {value!r}. {hint}")


def _condition(expression: str) -> str:
    return f"{{% if {expression} %}}met{{% endif %}}"


def _in_turn(groups: Any) -> list[int]:
    rounds = itertools.zip_longest(*groups)
    return [agent for one_of_each in rounds for agent in one_of_each if agent is not None]


def _chunks(agents: list[int], size: int) -> list[list[int]]:
    return [agents[first : first + size] for first in range(0, len(agents), size)]
