"""Turns one condition's validated file into a spec: models chosen, data files read."""

import contextlib
import math
from typing import Any, NamedTuple

import msgspec

from sim_core.env.component import Component, table_parameters
from sim_core.env.society import may_call_models
from sim_core.errors import brief, suggest
from sim_core.experiment.document import KeyPath
from sim_core.experiment.forks import arms_of
from sim_core.experiment.mistakes import ConfigError, dotted
from sim_core.experiment.schema import MAX_STEPS, Experiment, Group
from sim_core.experiment.spec import GroupSpec, Part, Spec
from sim_core.experiment.tables import column_name
from sim_core.plugins.registry import Registry
from sim_core.policies.learner import Learner
from sim_core.policies.model_policy import ModelPolicy, calls_only_to_decide
from sim_core.resolve.components import swap_key
from sim_core.resolve.data_files import DataFiles
from sim_core.resolve.identity import changed
from sim_core.resolve.nodes import network_parameters
from sim_core.resolve.trained import fresh_seed
from sim_core.worlds.function import Function
from sim_core.worlds.network import Network
from sim_core.worlds.outside import PettingZoo

MOST_CELLS_TO_FILL = 16  # A larger design may be meant to be sampled.
NOBODY = "agents"  # The one, empty group of an experiment that has no `agents`.


class _ResolvedPolicy(NamedTuple):
    """A policy, the model that it calls, and the seeds of the training that it starts from."""

    part: Part
    model: str | None
    trained_on: list[int]


def spec_of(
    experiment: Experiment, registry: Registry, files: DataFiles, *, asked: bool = False
) -> Spec:
    """Return the spec. It is `asked` if asks will come from outside. Raises `ConfigError`."""
    groups, trained_on = [], _trained_on_in_arms(experiment, registry, files)
    policies: list[tuple[KeyPath, Part, str | None]] = []
    for name, of in experiment.agents.items():
        where: KeyPath = ("agents", name, "policy")
        part, model, seeds = _policy(of.policy, name, where, experiment, registry, files)
        count, personas = _count_and_personas(name, of, files)
        groups.append(GroupSpec(name, count, part, model, personas, of.isolation))
        policies.append((where, part, model))
        trained_on += seeds
    groups = groups or [GroupSpec(NOBODY, 0, Part("idle", {}))]
    events = [event.model_dump(mode="json", exclude_defaults=True) for event in experiment.events]
    for number, event in enumerate(events):
        if experiment.events[number].is_sequential:  # The spec's keys will be sorted.
            event.setdefault("order", list(event["survey"]))
        for index, group in enumerate(groups):
            if (text := swap_key(group.name)) in event.get("set", ()):
                where, given = ("events", number, "set", text), event["set"][text]
                part, model, seeds = _policy(given, group.name, where, experiment, registry, files)
                trained_on += seeds
                event["set"][text] = {"type": part.name, **part.params}
                policies.append((where, part, model))
                if model:
                    groups[index] = msgspec.structs.replace(group, turns_to_model=True)
    asking: list[KeyPath] = [
        ("events", n) for n, event in enumerate(experiment.events) if event.ask
    ]
    asking += [
        at
        for at, part, model in policies
        if model
        and part.params.get("tool_mode", getattr(registry.policies[part.name], "tool_mode", None))
        == "ask"
    ]
    coder = writer = None
    if asking or (asked and experiment.models):
        coder = _first_of(("coder", "default"), experiment)
        if coder is None:
            at = asking[0] if asking else ("models",)
            raise ConfigError(at, f"{dotted(at)}: an ask needs a model named coder or default.")
        if asked or any(event.summary for event in experiment.events):
            writer = _first_of(("default", "coder"), experiment)
    called = {coder, writer, *(model for _, _, model in policies)}
    if any(m and not calls_only_to_decide(registry.policies[p.name]) for _, p, m in policies):
        called.update(experiment.models)
    if any(may_call_models(registry.modules.get(name)) for name in experiment.environment):
        called.update(experiment.models)
    if (seed := fresh_seed(experiment.seed, trained_on)) != experiment.seed:
        files.notice(
            f"Learners were trained on the draws of seed {experiment.seed}, so the runs that start "
            f"from them have the seed {seed}, and meet fresh episodes."
        )
    return Spec(
        seed=seed,
        steps=MAX_STEPS if _is_a_function(experiment, registry) else experiment.steps,
        modules=_modules(experiment, groups, registry, files),
        groups=groups,
        models={
            name: model.model_dump(mode="json", exclude_defaults=True)
            for name, model in experiment.models.items()
            if name in called
        },
        record_decisions=experiment.record.decisions and bool(experiment.environment),
        record_every=experiment.record.every,
        events=events,
        clock=experiment.clock.model_dump() if experiment.clock else None,
        ask=changed(experiment.ask) if coder else {},
        coder=coder,
        writer=writer,
        fork_at=experiment.fork.at if experiment.fork else None,
    )


def _is_a_function(experiment: Experiment, registry: Registry) -> bool:
    if not any(registry.modules.get(name) is Function for name in experiment.environment):
        return False
    if len(experiment.environment) > 1 or experiment.events or experiment.fork:
        message = "a function runs in one call, so it takes no other module, event or fork."
        raise ConfigError(("environment",), message)
    return True


def _first_of(names: tuple[str, ...], experiment: Experiment) -> str | None:
    only = list(experiment.models) if len(experiment.models) == 1 else []
    return next((name for name in (*names, *only) if name in experiment.models), None)


def _trained_on_in_arms(experiment: Experiment, registry: Registry, files: DataFiles) -> list[int]:
    """Arms share their draws, so all must avoid those that a learner in any was trained on."""
    fork, seeds = experiment.fork, []
    groups = {swap_key(name): name for name in experiment.agents}
    with contextlib.suppress(ConfigError):  # It recurs, with its place, when that arm is resolved.
        for arm in arms_of(fork, experiment.steps, len(experiment.events)) if fork else ():
            for text, given in (pair for event in arm.events for pair in (event.set or {}).items()):
                if text in groups:
                    seeds += _policy(
                        given, groups[text], (), experiment, registry, files
                    ).trained_on
    return seeds


def _modules(
    experiment: Experiment, groups: list[GroupSpec], registry: Registry, files: DataFiles
) -> list[Part]:
    plays = {name: group.plays for name, group in experiment.agents.items() if group.plays}
    parts = []
    for name, params in sorted(experiment.environment.items()):
        cls, at = registry.modules.get(name), ("environment", name)
        settled = {}
        if cls and issubclass(cls, Network) and isinstance(params.get("edges"), str | dict):
            settled = network_parameters(params, groups, files, at)
            params = {key: value for key, value in params.items() if key != "edges"}
        if cls is Function and experiment.steps < MAX_STEPS:
            settled = {"steps": experiment.steps}
        if cls and issubclass(cls, PettingZoo) and plays:
            settled, plays = {"plays": plays}, {}
        parts.append(Part(name, _with_tables(params, cls, at, files) | settled))
    for name in plays:
        where = ("agents", name, "plays")
        raise ConfigError(
            where, f"{dotted(where)} names agents of a pettingzoo env, and there is none."
        )
    return parts


def _with_tables(
    params: dict[str, Any], cls: type[Component] | None, at: KeyPath, files: DataFiles
) -> dict[str, Any]:
    """Return the parameters with a table's key in place of each file."""
    named = [
        key
        for key in (table_parameters(cls) if cls else ())
        if isinstance(params.get(key), str | dict)
    ]
    return params | {key: files.key_of(params[key], (*at, key)) for key in named}


def _policy(
    given: Any,
    group: str,
    at: KeyPath,
    experiment: Experiment,
    registry: Registry,
    files: DataFiles,
) -> _ResolvedPolicy:
    params = dict(given) if isinstance(given, dict) else {"type": given}
    kind = params.pop("type", None)
    if not isinstance(kind, str):
        raise ConfigError(
            at, f"{dotted(at)} needs the key 'type'. {suggest('', registry.policies)}"
        )
    cls, model = registry.policies.get(kind), None
    if cls and issubclass(cls, ModelPolicy):
        given = params.get("model") or cls.model
        if given or calls_only_to_decide(cls) or _first_of(("default",), experiment):
            given = params["model"] = _model_of(kind, given, experiment, at)
        # One that names a model in every call needs none of its own.
        model = (
            given or next(iter(experiment.models), None) or _model_of(kind, None, experiment, at)
        )
    params = _with_tables(params, cls, at, files)
    if not (cls and issubclass(cls, Learner) and params.get("start_from") is not None):
        return _ResolvedPolicy(Part(kind, params), model, [])
    key, training = files.trained(
        params["start_from"], group, cls, experiment.replicates, (*at, "start_from")
    )
    return _ResolvedPolicy(
        Part(kind, training.params | params | {"start_from": key}), model, training.seeds
    )


def _model_of(kind: str, given: Any, experiment: Experiment, at: KeyPath) -> str:
    models = list(experiment.models)
    if not models:
        raise ConfigError(at, f"{dotted(at)}: {kind} needs a model. Add one under `models`.")
    model = _first_of(("default",), experiment) if given is None else given
    if model is None:
        raise ConfigError(at, f"{dotted(at)} needs the parameter 'model'. {suggest('', models)}")
    if model not in models:
        message = f"{dotted(at)}: `models` has no {brief(model)}. {suggest(str(model), models)}"
        raise ConfigError((*at, "model"), message)
    return str(model)


def _count_and_personas(
    name: str, group: Group, files: DataFiles
) -> tuple[int, dict[str, Any] | None]:
    if group.personas is None:
        return group.count, None
    at, given, count = ("agents", name, "personas"), group.personas, group.count
    plain = given.model_dump(mode="json", exclude_defaults=True, exclude={"encoding"})
    if given.file:
        plain["file"] = files.key_of({"file": given.file, "encoding": given.encoding}, at)
        table = files.tables[plain["file"]]
        if "count" not in group.model_fields_set and not given.sample:
            count = len(table.rows)
        if len(table.rows) > count > 0 and not given.sample:
            files.notice(
                f"{dotted(at)}: {given.file} has {len(table.rows):,} rows, and only the first are "
                "used. To use all, leave `count` out. To draw from all, give sample: true."
            )
        if len(table.rows) < count and not given.sample:
            raise ConfigError(
                at,
                f"{dotted(at)}: {given.file} has {len(table.rows)} rows for {count} agents. "
                f"Add rows, or sample them: personas: {{file: {given.file}, sample: true}}",
            )
        for how, names in (("drawn", given.draw), ("assigned", given.assign)):
            for name in sorted({key.lower() for key in names} & {*table.columns}):
                raise ConfigError(at, f"{dotted(at)}: {name} is both {how} and in {given.file}.")
    known = [
        *map(column_name, [*(table.columns if given.file else ()), *given.draw, *given.assign])
    ]
    for name in (name for name in given.show or () if column_name(name) not in known):
        message = f"there is no attribute {brief(name)} to show. {suggest(name, known)}"
        raise ConfigError((*at, "show"), f"{dotted(at)}: {message}")
    if count < (cells := math.prod(map(len, given.assign.values()))) <= MOST_CELLS_TO_FILL:
        files.notice(f"{dotted(at)}: too few agents to fill the {cells} cells of `assign`.")
    return count, plain
