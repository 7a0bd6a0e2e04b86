"""What a module can do with agents: prompt, tell and pay them, and have them born and die."""

import dis
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sim_core.actions import ActionType, Array, Text
from sim_core.env import lifecycle
from sim_core.env.census import Census, as_agents, rows_in
from sim_core.env.component import Conveniences
from sim_core.env.dialogue import Dialogue, must_be_awaited
from sim_core.env.toolbox import as_json
from sim_core.errors import RunFailed, brief

if TYPE_CHECKING:
    from sim_core.env.world import World

ANY_TEXT = Text()


class _Computed:
    """A property that gives way to an attribute of the same name."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, module: object, owner: type | None = None) -> Any:
        return self if module is None else self._compute(module)


class _Absent:
    """Hides an inherited name, until an instance has an attribute of that name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, module: object, owner: type | None = None) -> Any:
        raise AttributeError(f"self.{self._name} has not been set")


class PersonaColumns(Mapping[str, Array]):
    """The personas' attributes. Each is a new array, with a row for every living agent."""

    def __init__(self, census: Census) -> None:
        self._census = census

    def __getitem__(self, name: str) -> Array:
        return self._census.column(name).copy()

    def __iter__(self) -> Iterator[str]:
        return iter(self._census.attributes())

    def __len__(self) -> int:
        return len(self._census.attributes())


class Society(Conveniences):
    """The part of `Module` that deals with agents. `agents` is one number, or several."""

    if TYPE_CHECKING:
        world: "World"

    @_Computed
    def alive(self) -> Array:
        """The numbers of the living, in ascending order. Per-agent arrays have a row for each."""
        return self.world.census.alive

    @_Computed
    def personas(self) -> PersonaColumns:
        """The personas' attributes as typed arrays, as in `self.personas["age"]`."""
        return PersonaColumns(self.world.census)

    def rows_of(self, agents: ArrayLike) -> Any:
        """Return the row of a living agent in per-agent arrays, or the rows of several."""
        if type(agents) is int and not self.world.census.changes and agents in self.world.census:
            return agents
        numbers = as_agents(agents, "rows_of")
        rows = lifecycle.rows_of_living(self.world.census, numbers, "rows_of")
        return int(rows[0]) if isinstance(agents, int | np.integer) else rows

    @must_be_awaited
    async def prompt(
        self, agent: int, text: str, *, answer: ActionType = ANY_TEXT, name: str = "turn"
    ) -> Any:
        """Ask an agent, which remembers it. Return its answer, or None if it gave no usable one."""
        return await self.world.turns.prompt(agent, text, answer, name)

    @must_be_awaited
    async def generate(
        self,
        prompt: str | list[dict[str, str]],
        *,
        answer: ActionType = ANY_TEXT,
        model: str | None = None,
        name: str = "world",
    ) -> Any:
        """Ask a model as the world itself. Return its answer, or None if it gave no usable one."""
        return await self.world.turns.generate(prompt, answer, model, name)

    def tell(self, agents: ArrayLike, text: Any, *, speaker: int | None = None) -> None:
        """Put a text, in quotes, into the agents' memories: as the world's, or as a `speaker`'s.

        A speaker's may also be an answer with parts. The speaker itself is left out, and so are any
        who have died.
        """
        world, census = self.world, self.world.census
        is_answer = speaker is not None and isinstance(text, dict | list | int | float)
        if not is_answer and (not isinstance(text, str) or "<coroutine object " in text):
            raise RunFailed(f"tell takes a text, not {brief(text)}.")
        numbers = as_agents(agents, "tell")
        for unknown in (agent for agent in numbers.tolist() if not 0 <= agent < census.ever):
            raise RunFailed(f"tell: {census.why_not(unknown)}")
        living = numbers[rows_in(census.alive, numbers) >= 0] if census.changes else numbers
        hearing = [agent for agent in dict.fromkeys(living.tolist()) if agent != speaker]
        opening = "You were told" if speaker is None else f"Agent {speaker} said"
        world.talk.add(hearing, f"{opening}: {as_json(text)}")
        world.talk.unshown.update(hearing)

    def reward(self, agents: ArrayLike, amount: ArrayLike) -> None:
        """Add to the agents' rewards for this step: one amount for all, or one for each."""
        world, numbers = self.world, as_agents(agents, "reward")
        if not world.now.step:
            raise RunFailed("reward needs a step, so it cannot be called in setup().")
        for unknown in numbers[rows_in(world.census.of_step()[0], numbers) < 0]:
            raise RunFailed(f"reward: {world.census.why_not(unknown)}")
        amounts = np.array(amount)
        if amounts.dtype.kind not in "biuf" or amounts.shape not in ((), numbers.shape):
            raise RunFailed(f"reward takes a number, or one for each agent, not {brief(amount)}.")
        world.payments.append((numbers, np.broadcast_to(amounts.astype(float), numbers.shape)))

    def on_undo(self, function: Callable[..., object], /, *arguments: Any) -> None:
        """Note that `function(*arguments)` takes back a change of the tool call in progress.

        It is for a class that sets `undoes_itself = True`. Outside a call it does nothing.
        """
        if self.world.in_tool:
            self.world.undo_notes.append((function, arguments))

    def spawn(self, group: str, count: int, parents: ArrayLike | None = None) -> Array:
        """Add agents to a group, and return their numbers. Give one parent, or one for each."""
        return lifecycle.spawn(self.world, self, group, count, parents)

    def remove(self, agents: ArrayLike) -> None:
        """Have agents die. They keep their rows in the tables for this step."""
        lifecycle.remove(self.world, self, agents)


def give_way(cls: type) -> None:
    """Hide those names of `Society` that a class takes for itself, where it would notice them.

    A dataclass would take a method for a default, and `hasattr` would find it before it is set.
    """
    codes = [value.__code__ for value in vars(cls).values() if inspect.isfunction(value)]
    probing = [code for code in codes if {"hasattr", "getattr"} & {*code.co_names}]
    probed = {constant for code in probing for constant in code.co_consts if type(constant) is str}
    probed &= vars(Society).keys()
    steps = (step for code in codes if probed for step in dis.get_instructions(code))
    stored = {step.argval for step in steps if step.opname == "STORE_ATTR"}
    for name in ({*inspect.get_annotations(cls)} | probed & stored) & vars(Society).keys():
        if inspect.getattr_static(cls, name) is vars(Society)[name]:
            setattr(cls, name, _Absent(name))


def is_async(cls: type, name: str) -> bool:
    """Return whether a class has an `async def` of this name."""
    method = getattr(cls, name, None)
    return inspect.isfunction(method) and inspect.iscoroutinefunction(inspect.unwrap(method))


def has_script(cls: type) -> bool:
    """Return whether a module's class defines `async play` or `async talk`."""
    return is_async(cls, "play") or is_async(cls, "talk")


def may_call_models(cls: type | None) -> bool:
    """Return whether a module may call `generate`: any with a script, unless it says otherwise.

    A subclass may do more, and so does not inherit `calls_models = False`.
    """
    return cls is not None and has_script(cls) and vars(cls).get("calls_models") is not False


def script_of(module: Any) -> Callable[[], Dialogue[None]] | None:
    """Return the module's `play`, or its `talk` unless `talks` is false."""
    if is_async(type(module), "play"):
        return module.play  # type: ignore[no-any-return]
    talks = is_async(type(module), "talk") and getattr(module, "talks", True)
    return module.talk if talks else None
