"""A spec with its names looked up and its parameters checked: what its runs are built from."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any

from sim_core.actions import NO_ACTION, ActionType, has_text
from sim_core.env.asking import Asker
from sim_core.env.census import Census
from sim_core.env.component import Kind, table_parameters
from sim_core.env.module import Module
from sim_core.env.naming import NamesAgents
from sim_core.env.rows import Now
from sim_core.env.streams import stream
from sim_core.env.world import World
from sim_core.experiment.events import AskLimits, Clock, Event
from sim_core.experiment.mistakes import validate
from sim_core.experiment.personas import Personas
from sim_core.experiment.spec import Column, Spec, Table, model_seed
from sim_core.lanes.world import OutsideWorld
from sim_core.plugins.registry import Registry
from sim_core.policies.learner import Learner, give_space
from sim_core.policies.model_policy import templates_in
from sim_core.policies.policy import Policy
from sim_core.policies.policy_set import PolicySet
from sim_core.policies.sampling import would_draw_labels
from sim_core.policies.templates import variables_in
from sim_core.resolve import personas, trained
from sim_core.resolve.components import ComponentConfig, changes_of, config_of


class RunBuilder:
    """Builds the worlds and policies of a condition's runs, once `check_compatibility` has passed.

    `isolate` moves a policy into another process. A user's mistake raises `ConfigError`.
    """

    def __init__(
        self,
        spec: Spec,
        registry: Registry,
        data: Mapping[str, Table],
        isolate: Callable[[Policy, str], Policy] | None = None,
    ) -> None:
        self.spec = spec
        self.isolated = {group.name: group.isolation for group in spec.groups if group.isolation}
        self._isolate = isolate
        self.data = data
        self.groups: dict[str, range] = {}
        self.n_agents = 0
        for group in spec.groups:
            self.groups[group.name] = range(self.n_agents, self.n_agents + group.count)
            self.n_agents += group.count
        self.modules = [
            config_of(part, registry.modules, "module", ("environment", part.name))
            for part in spec.modules
        ]
        self.policies = [
            config_of(group.policy, registry.policies, "policy", ("agents", group.name, "policy"))
            for group in spec.groups
        ]
        self.configs: list[ComponentConfig[Any]] = [*self.modules, *self.policies]
        self.events = [validate(Event, event, ()) for event in spec.events]
        self.changes = changes_of(self.events, self.configs, registry.policies)
        self.personas = [
            validate(Personas, g.personas, ()) if g.personas else None for g in spec.groups
        ]
        later = [config for change in self.changes.values() for config in change.configs.values()]
        self.all_configs = self.configs + later
        self.uses_horizon = any(
            cls.uses_horizon
            or any("steps" in variables_in(text) for text in templates_in(cls, params).values())
            for cls, params, _ in self.all_configs
        )
        self.draws_labels = any(would_draw_labels(c.cls, c.params) for c in self.all_configs)
        self.action_types: dict[str, ActionType] = dict.fromkeys(self.groups, NO_ACTION)
        self.has_scripts = False
        self.actor: int | None = None

    def world(self, replicate: int, *, uses_globals: bool = False) -> World:
        """Return a new world, set up for its first step."""
        spec, now = self.spec, Now()
        if spec.clock is not None:
            clock = Clock(**spec.clock)
            now.start, now.tick = (
                datetime.fromisoformat(clock.start),
                timedelta(seconds=clock.seconds),
            )
        given = {group: of for group, of in zip(self.groups, self.personas, strict=True) if of}
        source = (
            personas.Casting(given, self.groups, self.data, spec.seed, replicate) if given else None
        )
        world = World(Census(self.groups, source), now, uses_globals=uses_globals)
        world.model_groups = [g.name for g in spec.groups if g.model or g.turns_to_model]
        world.has_text = any(map(has_text, self.action_types.values()))
        world.model_names, world.model_seed = list(spec.models), model_seed(spec.seed, replicate)
        world.temperatures = {name: of.get("temperature") for name, of in spec.models.items()}
        world.group_streams = {g: stream(spec.seed, replicate, f"group {g}") for g in self.groups}
        for config in self.modules:
            rng = stream(spec.seed, replicate, f"module {config.cls.name}")
            world.modules.append(self.module(config, rng=rng, world=world, now=now))
        world.actor = None if self.actor is None else world.modules[self.actor]
        if spec.coder:
            limits, seed = AskLimits(**spec.ask), f"{spec.seed} {replicate}"
            world.asker = Asker(world, limits, spec.coder, spec.writer or spec.coder, seed)
        world.follow_census()
        for module in world.modules:
            world.set_up.append(module)
            module.checked_setup()
        return world

    def new_policies(self, world: World, replicate: int) -> PolicySet:
        """Return a new policy for each group, set up for its first step."""
        return PolicySet(
            {
                group: self.new_policy(config, group, world, replicate, self.action_types[group])
                for group, config in zip(self.groups, self.policies, strict=True)
            }
        )

    def new_policy(
        self,
        config: ComponentConfig[Policy],
        group: str,
        world: World,
        replicate: int,
        action_type: ActionType,
    ) -> Policy:
        """Return a new policy for a group, set up for its first step."""
        agents = world.census.groups[group]
        live = {"agents": agents, "personas": world.census.personas_of(agents), "now": world.now}
        policy = self.policy(config, group, action_type, world=world, **live)
        if isinstance(policy, Learner) and isinstance(world.actor, OutsideWorld):
            give_space(policy, world.actor.observation_space_of(group))
        start_from = policy.start_from if isinstance(policy, Learner) else None
        if self._isolate and group in self.isolated:
            policy = self._isolate(policy, self.isolated[group])
        policy.checked_setup()
        if start_from:
            policy.set_learned(trained.state_for(self.data[start_from], replicate, action_type))
        return policy

    def is_exclusive(self) -> bool:
        """Return whether a module needs its run to be the only one under way in a process."""
        return any(self.module(config).exclusive() for config in self.modules)

    def name_columns(self) -> list[Column]:
        """Return the columns of the table `agents` that hold the modules' own names for them."""
        modules = (self.module(c) for c in self.modules if issubclass(c.cls, NamesAgents))
        return [c for one in modules if isinstance(one, NamesAgents) and (c := one.names_column())]

    def module(self, config: ComponentConfig[Module], **live: Any) -> Module:
        """Return a module that is not set up."""
        return self._build(config, n_agents=self.n_agents, groups=dict(self.groups), **live)

    def policy(
        self, config: ComponentConfig[Policy], group: str, action_type: ActionType, **live: Any
    ) -> Policy:
        """Return a policy that is not set up."""
        live = {"agents": self.groups[group], **live}
        return self._build(config, group=group, action_type=action_type, **live)

    def _build(self, config: ComponentConfig[Kind], **provided: Any) -> Kind:
        for name in table_parameters(config.cls):
            if key := getattr(config.params, name):
                provided[name] = self.data[key]
        horizon = self.spec.steps if self.uses_horizon else None
        return config.cls.build(config.params, horizon=horizon, **provided)
