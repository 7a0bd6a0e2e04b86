"""Finds the groups that an event addresses, with the policies that they have by then."""

from typing import Any

from sim_core.policies.model_policy import ModelPolicy
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.components import ComponentConfig


def addressees(builder: RunBuilder, number: int) -> dict[str, ComponentConfig[Any]]:
    """Return, by group, the policies that the event at this position addresses."""
    configs, events = dict(enumerate(builder.configs)), builder.events
    for earlier, change in builder.changes.items():
        if (events[earlier].at, earlier) < (events[number].at, number):
            configs |= change.configs
    policies = list(configs.values())[len(builder.modules) :]
    return {
        group: config
        for group, config in zip(builder.groups, policies, strict=True)
        if group in (events[number].to or builder.groups)
    }


def respondents(builder: RunBuilder, number: int) -> dict[str, ComponentConfig[Any]]:
    """Return those of an event's `addressees` that can answer a survey."""
    found = addressees(builder, number)
    return {group: config for group, config in found.items() if issubclass(config.cls, ModelPolicy)}
