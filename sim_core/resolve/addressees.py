"""Finds the groups that an event addresses, with the policies that they have by then."""

from typing import Any

from sim_core.policies.model_policy import (
    ModelPolicy,
)
from sim_core.resolve.builder import Blueprint
from sim_core.resolve.components import Recipe


def addressees(blueprint: Blueprint, number: int) -> dict[str, Recipe[Any]]:
    """Return, by group, the policies that the event at this position addresses."""
    recipes, events = dict(enumerate(blueprint.recipes)), blueprint.events
    for earlier, change in blueprint.changes.items():
        if (events[earlier].at, earlier) < (events[number].at, number):
            recipes |= change.recipes
    policies = list(recipes.values())[len(blueprint.modules) :]
    return {
        group: recipe
        for group, recipe in zip(blueprint.groups, policies, strict=True)
        if group in (events[number].to or blueprint.groups)
    }


def respondents(blueprint: Blueprint, number: int) -> dict[str, Recipe[Any]]:
    """Return those of an event's `addressees` that can answer a survey."""
    found = addressees(blueprint, number)
    return {group: recipe for group, recipe in found.items() if issubclass(recipe.cls, ModelPolicy)}
