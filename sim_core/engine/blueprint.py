"""A spec with its names looked up and its parameters checked: what its runs are built from."""

from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel

from sim_core.actions import ActionType, Integer
from sim_core.engine.registry import Registry
from sim_core.env.component import Component, parameters_of
from sim_core.env.module import Module
from sim_core.env.streams import stream
from sim_core.env.world import World
from sim_core.errors import brief, suggest
from sim_core.experiment.document import KeyPath
from sim_core.experiment.mistakes import Mistake, dotted, validate
from sim_core.experiment.spec import Part, Spec
from sim_core.llm.calls import Calls
from sim_core.policies.basic import Idle
from sim_core.policies.llm import LLM
from sim_core.policies.policy import Policy

_Kind = TypeVar("_Kind", bound=Component)

# Stands in where no module takes actions, and every agent is therefore idle.
_NO_ACTION = Integer(0, 0)


class Recipe(NamedTuple, Generic[_Kind]):
    """A class and its validated parameters. `path` is where the file has them."""

    cls: type[_Kind]
    params: BaseModel
    path: KeyPath


class Blueprint:
    """Raises `Mistake` for the user's input, and lets a plug-in's other exceptions through."""

    def __init__(self, spec: Spec, registry: Registry) -> None:
        self.spec = spec
        self.groups: dict[str, range] = {}
        self.n_agents = 0
        for group in spec.groups:
            self.groups[group.name] = range(self.n_agents, self.n_agents + group.count)
            self.n_agents += group.count
        self.modules = [
            _recipe(part, registry.modules, "module", ("environment", part.name))
            for part in spec.modules
        ]
        self.policies = [
            _recipe(group.policy, registry.policies, "policy", ("agents", group.name, "policy"))
            for group in spec.groups
        ]
        self.uses_horizon = any(recipe.cls.uses_horizon for recipe in self.modules + self.policies)
        self.uses_horizon |= any(
            recipe.cls.build(recipe.params).shows_horizon()
            for recipe in self.policies
            if issubclass(recipe.cls, LLM)
        )
        self.action_type: ActionType = _NO_ACTION
        self._actor: int | None = None

    def check(self) -> None:
        """Find the module that takes actions, and let every part check itself."""
        self._actor = None
        for index, recipe in enumerate(self.modules):
            module = self._module(recipe)
            action_type = _asking(recipe, module.action_type)
            _asking(recipe, module.check)
            if action_type is None:
                continue
            if not isinstance(action_type, ActionType):
                raise TypeError(
                    f"{module.name}: action_type must give an Integer, Number or Choice"
                )
            if self._actor is not None:
                other = self.modules[self._actor].cls.name
                message = f"{other} and {module.name} both take actions. Only one module can."
                raise Mistake(recipe.path, message)
            self._actor, self.action_type = index, action_type
        for group, policy in zip(self.groups, self.policies, strict=True):
            self._check_fit(policy)
            _asking(policy, self._policy(policy, group).check)

    def world(self, replicate: int) -> World:
        """Return a new world, set up for its first step."""
        modules = [
            self._module(recipe, rng=stream(self.spec.seed, replicate, f"module {recipe.cls.name}"))
            for recipe in self.modules
        ]
        for module in modules:
            module.setup()
        return World(modules, None if self._actor is None else modules[self._actor], self.n_agents)

    def new_policies(self, world: World, calls: Calls) -> list[Policy]:
        """Return a new policy for each group, set up for its first step."""
        policies = [
            self._policy(recipe, group, world=world, calls=calls)
            for group, recipe in zip(self.groups, self.policies, strict=True)
        ]
        for policy in policies:
            policy.setup()
        return policies

    def _module(self, recipe: Recipe[Module], **live: Any) -> Module:
        return self._build(recipe, n_agents=self.n_agents, groups=dict(self.groups), **live)

    def _policy(self, recipe: Recipe[Policy], group: str, **live: Any) -> Policy:
        agents = self.groups[group]
        return self._build(recipe, group=group, agents=agents, action_type=self.action_type, **live)

    def _build(self, recipe: Recipe[_Kind], **provided: Any) -> _Kind:
        horizon = self.spec.steps if self.uses_horizon else None
        return recipe.cls.build(recipe.params, horizon=horizon, **provided)

    def _check_fit(self, policy: Recipe[Policy]) -> None:
        where = f"{dotted(policy.path)}: {policy.cls.name}"
        if self._actor is None:
            if not issubclass(policy.cls, Idle):
                raise Mistake(policy.path, f"{where} acts, but no module takes actions. Use idle.")
            return
        actor = self.modules[self._actor].cls
        for key in policy.cls.needs:
            if actor.observes is not None and key not in actor.observes:
                message = f"{where} cannot play {actor.name}, which does not show it {key!r}."
                raise Mistake(policy.path, message)


def _recipe(part: Part, known: Mapping[str, type[_Kind]], noun: str, at: KeyPath) -> Recipe[_Kind]:
    if part.name not in known:
        message = f"there is no {noun} {brief(part.name)}. {suggest(part.name, known)}"
        if noun == "policy":
            raise Mistake((*at, "type"), f"{dotted(at)}: {message}")
        raise Mistake(at, f"environment: {message}")
    cls = known[part.name]
    return Recipe(cls, validate(parameters_of(cls), part.params, at, "parameter"), at)


def _asking(recipe: Recipe[Any], question: Any) -> Any:
    try:
        return question()
    except ValueError as error:
        raise Mistake(recipe.path, f"{dotted(recipe.path)}: {str(error).rstrip('.')}.") from None
