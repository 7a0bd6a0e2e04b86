"""The two ways to take back changes to modules' state: their own notes, or a copy of it all."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sim_core.env.snapshot import snapshot

if TYPE_CHECKING:
    from sim_core.env.world import World

Note = tuple[Callable[..., object], tuple[Any, ...]]
"""A function that takes one change back, and its arguments."""


def undoes_itself(module: object) -> bool:
    """Return whether a module promises to call `on_undo` for all that a tool call changes in it.

    A subclass may change more, and so does not inherit `undoes_itself = True`.
    """
    return vars(type(module)).get("undoes_itself") is True


def by_notes(world: "World") -> Callable[[], None]:
    """Return a function that carries out, newest first, the notes made from now on."""
    notes, earlier = world.undo_notes, len(world.undo_notes)

    def undo() -> None:
        while len(notes) > earlier:
            function, arguments = notes.pop()
            function(*arguments)

    return undo


def by_copy(world: "World") -> Callable[[], None]:
    """Return a function that gives every module the state that it has now."""
    fixed = [world, world.now, *world.modules, *(module.rng for module in world.modules)]
    states = snapshot([module.get_state() for module in world.modules], fixed)
    earlier = len(world.undo_notes)

    def undo() -> None:
        del world.undo_notes[earlier:]
        for module, state in zip(world.modules, states(), strict=True):
            module.set_state(state)

    return undo
