"""The keys under `fork`, and the experiment that each arm stands for."""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from sim_core.experiment.document import KeyPath
from sim_core.experiment.events import Event, Section
from sim_core.experiment.mistakes import ConfigError, dotted, validate

CONTROL, RESAMPLED = "control", "resampled"
MAX_ARMS = 100


class Fork(Section):
    """Arms that part at step `at`. `resample` adds one that differs only in its model samples."""

    at: Annotated[int, Field(ge=1)]
    """The first step in which the arms differ, from 1 to `steps`."""
    arms: Annotated[dict[str, list[dict[str, Any]]], Field(max_length=MAX_ARMS)] = {}
    """Up to 100 lists of events, each under a name of your choice. The arm `control`, which changes
    nothing, is always added."""
    resample: bool = False
    """Adds the arm `resampled`, which changes nothing but draws fresh replies from the models."""


class Arm(NamedTuple):
    """An arm's own `events`, which follow the `shared` ones of the experiment."""

    name: str
    events: list[Event]
    shared: int

    def place(self, mistake: ConfigError) -> ConfigError:
        """Return a mistake in the arm's experiment as one in the file."""
        at: KeyPath = ("fork", "arms", self.name)
        match mistake.path:
            case ("events", int(number), *rest) if number >= self.shared:
                own = (*at, number - self.shared)
                message = mistake.message.replace(dotted(("events", number)), dotted(own))
                return ConfigError((*own, *rest), message)
        return ConfigError(at, f"{dotted(at)}: with this arm, {mistake.message}")


def arms_of(fork: Fork, steps: int, shared: int) -> Iterator[Arm]:
    """Yield the arms but for the control. Raises `ConfigError`."""
    if fork.at > steps:
        raise ConfigError(
            ("fork", "at"), f"fork.at: there is no step {fork.at}, as steps is {steps}."
        )
    if not (fork.arms or fork.resample):
        raise ConfigError(("fork",), "fork: give at least one of `arms`, or resample: true.")
    for name, given in fork.arms.items():
        at: KeyPath = ("fork", "arms", name)
        if name.strip().lower() in (CONTROL, RESAMPLED, ""):
            raise ConfigError(
                at,
                f"fork.arms: an arm cannot be named {name!r}. The arm {CONTROL}, with no change, "
                f"is always added, and resample: true adds {RESAMPLED}.",
            )
        if not given:
            message = f"{dotted(at)} has no event. For an unchanged arm, give resample: true."
            raise ConfigError(at, message)
        events = [validate(Event, {"at": fork.at} | e, (*at, n)) for n, e in enumerate(given)]
        for number, event in enumerate(events):
            if event.at < fork.at:
                message = f"step {event.at} is before the fork, which is at {fork.at}."
                raise ConfigError((*at, number, "at"), f"{dotted((*at, number))}: {message}")
        yield Arm(name, events, shared)
    if fork.resample:
        yield Arm(RESAMPLED, [], shared)
