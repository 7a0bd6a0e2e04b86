"""Checks that an experiment's modules, policies and events fit together."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sim_core.actions import NO_ACTION, ActionType, Choice, Structured
from sim_core.env.asking import check_variables
from sim_core.env.module import Module, action_types_of
from sim_core.env.society import has_script, is_async, script_of
from sim_core.env.tools import Tool, tools_of
from sim_core.errors import brief, suggest
from sim_core.experiment.events import END
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.experiment.spec import Spec, Table
from sim_core.lanes.world import OutsideWorld
from sim_core.plugins.registry import Registry
from sim_core.policies.model_policy import ModelPolicy
from sim_core.policies.policy import Policy
from sim_core.resolve.addressees import respondents
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.components import ComponentConfig
from sim_core.resolve.sampling_check import check_sampling
from sim_core.resolve.template_check import check_templates


def checked_builder(
    spec: Spec,
    registry: Registry,
    data: Mapping[str, Table],
    isolate: Callable[[Policy, str], Policy] | None = None,
) -> RunBuilder:
    """Return the builder of a spec's runs. Raises `ConfigError`, or what a plug-in raises."""
    return check_compatibility(RunBuilder(spec, registry, data, isolate))


def check_compatibility(builder: RunBuilder) -> RunBuilder:
    """Return the builder, which now knows who takes what actions. Raises `ConfigError`."""
    configs = list(builder.configs)
    tools = _tools(builder)
    builder.has_scripts = any(
        script_of(builder.module(config))
        for config in builder.all_configs
        if issubclass(config.cls, Module) and has_script(config.cls)
    )
    actor, kinds = _check_parts(builder, configs, tools)
    for number, change in builder.changes.items():
        configs = [change.configs.get(position, config) for position, config in enumerate(configs)]
        try:
            later_actor, later = _check_parts(builder, configs, tools)
            if later_actor != actor or not all(map(_is_like, kinds.values(), later.values())):
                raise ConfigError(
                    (), "the kind of action, or its labels, cannot change in mid-run."
                )
        except ConfigError as mistake:
            raise ConfigError(("events", number), f"after this event, {mistake.message}") from None
    _check_events(builder, tools)
    builder.actor, builder.action_types = actor, kinds
    check_templates(builder)
    check_sampling(builder)
    return builder


def _is_like(kind: ActionType, other: ActionType) -> bool:
    if isinstance(kind, Choice | Structured):
        return kind == other
    return type(kind) is type(other) and (kind is NO_ACTION) == (other is NO_ACTION)


def _tools(builder: RunBuilder) -> dict[str, tuple[str, Tool]]:
    tools: dict[str, tuple[str, Tool]] = {}
    for config in builder.modules:
        for name, tool in tools_of(config.cls).items():
            if name in tools:
                message = f"{tools[name][0]} and {config.cls.name} both have a tool named {name!r}."
                raise ConfigError(config.path, message)
            tools[name] = (config.cls.name, tool)
    return tools


def _find_actor(
    builder: RunBuilder, modules: Sequence[ComponentConfig[Any]]
) -> tuple[int | None, Module | None, dict[str, ActionType]]:
    """Return the place of the module that takes actions, that module, and each group's type."""
    actor, acting, kinds = None, None, dict.fromkeys(builder.groups, NO_ACTION)
    for position, config in enumerate(modules):
        module = builder.module(config)
        own = _asking(config, functools.partial(action_types_of, module))
        _asking(config, module.check)
        takes_actions = any(kind is not None for kind in own.values())
        if is_async(config.cls, "play") and (takes_actions or config.cls.act is not Module.act):
            other = "action_type" if config.cls.act is Module.act else "act"
            raise ConfigError(
                config.path,
                f"{module.name} has both play and {other}, and play takes the place of actions. "
                "For talk after the actions, name it talk.",
            )
        if not takes_actions:
            continue
        if not all(kind is None or isinstance(kind, ActionType) for kind in own.values()):
            message = "action_type must be an Integer, Number, Choice, Text or Structured."
            raise ConfigError(config.path, f"{module.name}: {message}")
        if actor is not None:
            other = modules[actor].cls.name
            raise ConfigError(
                config.path, f"{other} and {module.name} both take actions. Only one can."
            )
        actor, acting, kinds = position, module, {g: kind or NO_ACTION for g, kind in own.items()}
    return actor, acting, kinds


def _check_parts(
    builder: RunBuilder, configs: Sequence[ComponentConfig[Any]], tools: dict[str, tuple[str, Tool]]
) -> tuple[int | None, dict[str, ActionType]]:
    modules, policies = configs[: len(builder.modules)], configs[len(builder.modules) :]
    actor, acting, kinds = _find_actor(builder, modules)
    for (group, action_type), config in zip(kinds.items(), policies, strict=True):
        where, acts = f"{dotted(config.path)}: {config.cls.name}", action_type is not NO_ACTION
        if group in builder.isolated and issubclass(config.cls, ModelPolicy):
            message = "waits for a model, and computes too little to need isolation. Remove that."
            raise ConfigError(("agents", group, "isolation"), f"{where} {message}")
        if builder.has_scripts and not inspect.isfunction(getattr(config.cls, "respond", None)):
            message = (
                f"{where} cannot answer prompts, which this world has. Give it a method "
                "respond(agent, prompt, answer, rng), or use llm, random, constant or scripted."
            )
            raise ConfigError(config.path, getattr(config.cls, "why_no_prompts", message))
        if not acts and config.cls.must_act and not builder.has_scripts:
            whose = "" if acting is None else f" of {group}"
            raise ConfigError(
                config.path, f"{where} acts, but no module takes actions{whose}. Use idle."
            )
        for key in config.cls.needs if acts else ():
            if acting and acting.observes is not None and key not in acting.observes:
                raise ConfigError(
                    config.path,
                    f"{where} cannot play {acting.name}, which does not show it {key!r}.",
                )
        policy = builder.policy(config, group, action_type)
        _asking(config, policy.check)
        if not isinstance(policy, ModelPolicy):
            continue
        if isinstance(policy.on_invalid, dict):
            if not acts:
                message = "on_invalid cannot be an action, as no module takes any."
                raise ConfigError(config.path, f"{dotted(config.path)}: {message}")
            _asking(config, functools.partial(action_type.encode, policy.on_invalid["action"]))
        if isinstance(acting, OutsideWorld):
            _asking(config, acting.check_describable)
        if policy.tools:
            _check_tools(config, policy.tools, tools)
    return actor, kinds


def _check_tools(
    config: ComponentConfig[Any], wanted: Any, tools: dict[str, tuple[str, Tool]]
) -> None:
    at = (*config.path, "tools")
    usable = [
        name for module, t in tools.values() if not t.experimenter for name in (t.name, module)
    ]
    if not usable:
        raise ConfigError(at, f"{dotted(at)}: no module of this world has a tool for agents.")
    for name in () if wanted is True else wanted:
        if name in tools and name not in usable:
            raise ConfigError(at, f"{dotted(at)}: {name} is for the experimenter alone.")
        if name not in usable:
            raise ConfigError(
                at, f"{dotted(at)}: there is no tool {brief(name)}. {suggest(name, usable)}"
            )


def _check_events(builder: RunBuilder, tools: dict[str, tuple[str, Tool]]) -> None:
    for number, event in enumerate(builder.events):
        at = ("events", number)
        if builder.spec.steps < event.at < END:
            message = f"there is no step {event.at}, as steps is {builder.spec.steps}."
            raise ConfigError((*at, "at"), f"{dotted(at)}: {message}")
        for group in event.to or ():
            if group not in builder.groups:
                message = f"there is no group {brief(group)}. {suggest(group, builder.groups)}"
                raise ConfigError((*at, "to"), f"{dotted(at)}: {message}")
            if event.survey and group not in respondents(builder, number):
                raise ConfigError(
                    (*at, "to"), f"{dotted(at)}: only model agents answer, unlike {group}."
                )
        if event.survey and not (builder.modules or respondents(builder, number)):
            raise ConfigError(at, f"{dotted(at)}: a survey needs agents with `policy: llm`.")
        if event.ask and not any(event.readonly or not t.readonly for _, t in tools.values()):
            kind = "tool" if event.readonly else "writing tool"
            raise ConfigError(
                at, f"{dotted(at)}: no module of this world has a {kind} for the ask to use."
            )
        try:
            check_variables(event.variables, tools)
        except ValueError as error:
            raise ConfigError((*at, "variables"), f"{dotted(at)}: {error}") from None


def _asking(config: ComponentConfig[Any], question: Callable[[], Any]) -> Any:
    try:
        return question()
    except ValueError as error:
        message = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise ConfigError(config.path, f"{dotted(config.path)}: {message}") from None
