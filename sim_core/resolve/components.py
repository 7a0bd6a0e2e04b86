"""A module's or policy's class with its validated parameters, and the events that change those."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple

from pydantic import BaseModel

from sim_core.env.component import Kind, parameters_of, table_parameters
from sim_core.errors import brief, suggest
from sim_core.experiment.document import KeyPath
from sim_core.experiment.events import Event
from sim_core.experiment.mistakes import ConfigError, dotted, validate
from sim_core.experiment.paths import split_path, with_value
from sim_core.experiment.spec import Part


class ComponentConfig(NamedTuple, Generic[Kind]):
    """A class and its validated parameters. `path` is where the file has them."""

    cls: type[Kind]
    params: BaseModel
    path: KeyPath


class ParameterChange(NamedTuple):
    """What one `set` event does: the new configs by position, and the parameters that it names.

    A position that has no `keys` gets a new policy.
    """

    configs: dict[int, ComponentConfig[Any]]
    keys: dict[int, list[str]]


def config_of(
    part: Part, known: Mapping[str, type[Kind]], noun: str, at: KeyPath
) -> ComponentConfig[Kind]:
    """Look a part up among the `known` modules or policies. Raises `ConfigError`."""
    if part.name not in known:
        message = f"there is no {noun} {brief(part.name)}. {suggest(part.name, known)}"
        if noun == "policy":
            raise ConfigError((*at, "type"), f"{dotted(at)}: {message}")
        raise ConfigError(at, f"environment: {message}")
    cls = known[part.name]
    return ComponentConfig(cls, validate(parameters_of(cls), part.params, at, "parameter"), at)


def swap_key(group: str) -> str:
    """Return what an event sets to give a group another policy."""
    return f"agents.{group}.policy"


def changes_of(
    events: Sequence[Event],
    configs: Sequence[ComponentConfig[Any]],
    policies: Mapping[str, type[Any]],
) -> dict[int, ParameterChange]:
    """Return the `set` events' changes by the events' positions, in the order that they happen."""
    current, changes = list(configs), {}
    swaps = {swap_key(str(r.path[1])): n for n, r in enumerate(configs) if r.path[0] == "agents"}
    for number, event in sorted(enumerate(events), key=lambda pair: pair[1].at):
        if event.set:
            change = changes[number] = ParameterChange({}, {})
            for text, value in sorted(event.set.items()):
                try:
                    if text in swaps:
                        position, params = swaps[text], dict(value)
                        part, at = Part(params.pop("type"), params), current[position].path
                        config = config_of(part, policies, "policy", at)
                    else:
                        position, key, config = _changed(current, text, value)
                        if position in change.configs.keys() - change.keys.keys():
                            raise ConfigError((), f"{text} belongs inside the new policy.")
                        change.keys.setdefault(position, []).append(key)
                except ConfigError as mistake:
                    raise ConfigError(("events", number, "set", text), mistake.message) from None
                change.configs[position] = current[position] = config
    return changes


def _changed(
    configs: Sequence[ComponentConfig[Any]], text: str, value: Any
) -> tuple[int, str, ComponentConfig[Any]]:
    for position, (cls, params, at) in enumerate(configs):
        if text.startswith(prefix := f"{dotted(at)}."):
            data = params.model_dump(mode="json")
            path = split_path(text.removeprefix(prefix), data)
            if (key := str(path[0])) in ("type", "start_from", *cls.fixed, *table_parameters(cls)):
                swap = f" Set {dotted(at)} to a whole new policy." * (at[0] == "agents")
                raise ConfigError((), f"{prefix}{key} cannot change in mid-run.{swap}")
            changed = validate(type(params), with_value(data, path, value, at), at, "parameter")
            return position, key, ComponentConfig(cls, changed, at)
    known = [f"{dotted(r.path)}.{key}" for r in configs for key in type(r.params).model_fields]
    raise ConfigError(
        (), f"{brief(text)} is no parameter of a module or policy. {suggest(text, known)}"
    )
