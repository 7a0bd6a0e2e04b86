"""Checks that an experiment's modules, policies and events fit together."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from sim_core.actions import NO_ACTION, ActionType, Choice, Structured, Text
from sim_core.env.asking import check_variables
from sim_core.env.tools import Tool, tools_of
from sim_core.errors import brief, suggest
from sim_core.experiment.mistakes import Mistake, dotted
from sim_core.lanes.world import OutsideWorld
from sim_core.policies.model_policy import (
    ModelPolicy,
)
from sim_core.resolve.addressees import respondents
from sim_core.resolve.builder import Blueprint
from sim_core.resolve.components import Recipe
from sim_core.resolve.template_check import check_templates


def check_compatibility(blueprint: Blueprint) -> Blueprint:
    """Return the builder, which now knows who takes what actions. Raises `Mistake`."""
    recipes = list(blueprint.recipes)
    tools = _tools(blueprint)
    actor, action_type = _check_parts(blueprint, recipes, tools)
    for number, change in blueprint.changes.items():
        recipes = [change.recipes.get(position, recipe) for position, recipe in enumerate(recipes)]
        try:
            later_actor, later = _check_parts(blueprint, recipes, tools)
            same = (
                later == action_type
                if isinstance(later, Choice | Structured)
                else type(later) is type(action_type)
            )
            if later_actor != actor or not same:
                raise Mistake((), "the kind of action, or its labels, cannot change in mid-run.")
        except Mistake as mistake:
            raise Mistake(("events", number), f"after this event, {mistake.message}") from None
    _check_events(blueprint, tools)
    blueprint.actor, blueprint.action_type = actor, action_type
    check_templates(blueprint, blueprint.data)
    return blueprint


def _tools(blueprint: Blueprint) -> dict[str, tuple[str, Tool]]:
    tools: dict[str, tuple[str, Tool]] = {}
    for recipe in blueprint.modules:
        for name, tool in tools_of(recipe.cls).items():
            if name in tools:
                message = f"{tools[name][0]} and {recipe.cls.name} both have a tool named {name!r}."
                raise Mistake(recipe.path, message)
            tools[name] = (recipe.cls.name, tool)
    return tools


def _check_parts(
    blueprint: Blueprint, recipes: Sequence[Recipe[Any]], tools: dict[str, tuple[str, Tool]]
) -> tuple[int | None, ActionType]:
    modules, policies = recipes[: len(blueprint.modules)], recipes[len(blueprint.modules) :]
    actor, acting, action_type = None, None, NO_ACTION
    for position, recipe in enumerate(modules):
        module = blueprint.module(recipe)
        own = _asking(recipe, module.action_type)
        _asking(recipe, module.check)
        if own is None:
            continue
        if any(isinstance(leaf, Text) for leaf in getattr(own, "leaves", [own])):
            raise Mistake(recipe.path, f"{module.name}: Text can be an answer, but not an action.")
        if not isinstance(own, ActionType):
            message = (
                f"{module.name}: action_type must be an Integer, Number, Choice or Structured."
            )
            raise Mistake(recipe.path, message)
        if actor is not None:
            other = modules[actor].cls.name
            raise Mistake(
                recipe.path, f"{other} and {module.name} both take actions. Only one can."
            )
        actor, acting, action_type = position, module, own
    for group, recipe in zip(blueprint.groups, policies, strict=True):
        where = f"{dotted(recipe.path)}: {recipe.cls.name}"
        if group in blueprint.isolated and issubclass(recipe.cls, ModelPolicy):
            message = "waits for a model, and computes too little to need isolation. Remove that."
            raise Mistake(("agents", group, "isolation"), f"{where} {message}")
        if actor is None and recipe.cls.must_act:
            raise Mistake(recipe.path, f"{where} acts, but no module takes actions. Use idle.")
        shown = None if acting is None else acting.observes
        for key in recipe.cls.needs:
            if actor is not None and shown is not None and key not in shown:
                game = modules[actor].cls.name
                raise Mistake(
                    recipe.path, f"{where} cannot play {game}, which does not show it {key!r}."
                )
        policy = blueprint.policy(recipe, group, action_type)
        _asking(recipe, policy.check)
        if not isinstance(policy, ModelPolicy):
            continue
        if isinstance(policy.on_invalid, dict):
            if actor is None:
                message = "on_invalid cannot be an action, as no module takes any."
                raise Mistake(recipe.path, f"{dotted(recipe.path)}: {message}")
            _asking(recipe, functools.partial(action_type.encode, policy.on_invalid["action"]))
        if isinstance(acting, OutsideWorld):
            _asking(recipe, acting.check_describable)
        if policy.tools:
            _check_tools(recipe, policy.tools, tools)
    return actor, action_type


def _check_tools(recipe: Recipe[Any], wanted: Any, tools: dict[str, tuple[str, Tool]]) -> None:
    at = (*recipe.path, "tools")
    usable = [
        name for module, t in tools.values() if not t.experimenter for name in (t.name, module)
    ]
    if not usable:
        raise Mistake(at, f"{dotted(at)}: no module of this world has a tool for agents.")
    for name in () if wanted is True else wanted:
        if name in tools and name not in usable:
            raise Mistake(at, f"{dotted(at)}: {name} is for the experimenter alone.")
        if name not in usable:
            raise Mistake(
                at, f"{dotted(at)}: there is no tool {brief(name)}. {suggest(name, usable)}"
            )


def _check_events(blueprint: Blueprint, tools: dict[str, tuple[str, Tool]]) -> None:
    for number, event in enumerate(blueprint.events):
        at = ("events", number)
        if event.at > blueprint.spec.steps:
            message = f"there is no step {event.at}, as steps is {blueprint.spec.steps}."
            raise Mistake((*at, "at"), f"{dotted(at)}: {message}")
        for group in event.to or ():
            if group not in blueprint.groups:
                message = f"there is no group {brief(group)}. {suggest(group, blueprint.groups)}"
                raise Mistake((*at, "to"), f"{dotted(at)}: {message}")
            if event.survey and group not in respondents(blueprint, number):
                raise Mistake(
                    (*at, "to"), f"{dotted(at)}: only model agents answer, unlike {group}."
                )
        if event.ask and not any(event.readonly or not t.readonly for _, t in tools.values()):
            kind = "tool" if event.readonly else "writing tool"
            raise Mistake(
                at, f"{dotted(at)}: no module of this world has a {kind} for the ask to use."
            )
        try:
            check_variables(event.variables, tools)
        except ValueError as error:
            raise Mistake((*at, "variables"), f"{dotted(at)}: {error}") from None


def _asking(recipe: Recipe[Any], question: Callable[[], Any]) -> Any:
    try:
        return question()
    except ValueError as error:
        message = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise Mistake(recipe.path, f"{dotted(recipe.path)}: {message}") from None
