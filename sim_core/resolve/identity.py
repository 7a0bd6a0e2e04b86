"""Decides what enters a run's id: only what can change its result, and differs from its default."""

import contextlib
import functools
from typing import Any, cast

from pydantic import BaseModel

from sim_core.env.society import may_call_models
from sim_core.experiment.events import END
from sim_core.experiment.schema import OPERATIONAL_OF_MODEL, Model
from sim_core.experiment.spec import fingerprint
from sim_core.policies.model_policy import ModelPolicy, calls_only_to_decide, templates_in
from sim_core.policies.prompts import survey_ending
from sim_core.resolve.addressees import respondents
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.components import ComponentConfig, swap_key
from sim_core.worlds.outside import PettingZoo


def identify(builder: RunBuilder) -> tuple[str, str]:
    """Return a condition's `identity` and `lineage`."""
    spec = builder.spec
    judging: list[float | None] = []

    def policy(config: ComponentConfig[Any]) -> dict[str, Any]:
        described = _describe(config)
        if issubclass(config.cls, ModelPolicy):
            params = described["params"]
            # The model enters by its settings, not by what the file calls it.
            if "model" in params:
                params["model"] = model_identity(Model(**spec.models[params["model"]]))
            if not calls_only_to_decide(config.cls):  # Its code may name any of them.
                described["models"] = {
                    k: model_identity(Model(**m)) for k, m in spec.models.items()
                }
            # This only judges a run, so changing it must not cost the run's replies.
            judging.append(params.pop("max_invalid", None))
        return described

    groups = [
        {"name": group.name, "count": group.count, "policy": policy(config)}
        | ({"personas": group.personas} if group.personas else {})
        for group, config in zip(spec.groups, builder.policies, strict=True)
    ]
    events = list(spec.events)
    for number, change in builder.changes.items():
        swapped = (r for position, r in change.configs.items() if position not in change.keys)
        swaps = {swap_key(str(config.path[1])): policy(config) for config in swapped}
        events[number] = events[number] | {"set": events[number]["set"] | swaps}
    history: dict[str, Any] = {
        "seed": spec.seed,
        "modules": list(map(_describe, builder.modules)),
        "groups": groups,
    }
    optional = {
        "events": sorted(events, key=lambda event: event["at"]),
        "roles": _roles(builder),
        "own_actions": _has_own_actions(builder),
        "models": any(may_call_models(config.cls) for config in builder.modules)
        and {name: model_identity(Model(**model)) for name, model in spec.models.items()},
        "clock": spec.clock,
        "ask": spec.ask,
        "coder": spec.coder and model_identity(Model(**spec.models[spec.coder])),
        "writer": spec.writer and model_identity(Model(**spec.models[spec.writer])),
    }
    history |= {key: value for key, value in optional.items() if value}
    if builder.uses_horizon or any(event.at == END for event in builder.events):
        history["steps"] = spec.steps
    rest: dict[str, Any] = {
        "steps": spec.steps,
        "record": [spec.record_decisions, spec.record_every],
    }
    # Not in the history, whose replies to decisions still hold.
    rest |= {"surveys_keep_templates": True} if _surveys_extend_templates(builder) else {}
    return fingerprint({**history, **rest, "max_invalid": judging}), fingerprint(history)


def model_identity(model: Model) -> dict[str, Any]:
    """Return the settings that can change a model's replies."""
    return changed(model, OPERATIONAL_OF_MODEL)


def changed(values: BaseModel, leaving_out: tuple[str, ...] = ()) -> dict[str, Any]:
    """Return the fields that differ from their defaults, as JSON data."""
    defaults = _defaults(type(values))
    keys = {
        key
        for key in values.model_fields_set - {*leaving_out}
        if key not in defaults or not _equal(getattr(values, key), defaults[key])
    }
    return values.model_dump(mode="json", include=keys, exclude_defaults=False) if keys else {}


def _surveys_extend_templates(builder: RunBuilder) -> bool:
    """Return whether a survey is put with templates that were written for decisions alone."""
    return any(
        (texts := templates_in(cls, params)) and survey_ending(*texts.values())
        for number, event in enumerate(builder.events)
        if event.survey
        for cls, params, _ in respondents(builder, number).values()
    )


def _roles(builder: RunBuilder) -> list[str] | None:
    """Return whom the agents play in a PettingZoo env, unless that is the env's own order."""
    for config in builder.modules:
        if issubclass(config.cls, PettingZoo) and len(builder.groups) > 1:
            # A bug in a plug-in's env recurs in the runs, which keep its traceback.
            with contextlib.suppress(Exception, SystemExit):
                return cast(PettingZoo, builder.module(config)).rearranged()
    return None


def _has_own_actions(builder: RunBuilder) -> bool:
    """Return whether a PettingZoo env's groups differ in their types of action."""
    is_outside = any(issubclass(config.cls, PettingZoo) for config in builder.modules)
    return is_outside and len({*builder.action_types.values()}) > 1


def _describe(config: ComponentConfig[Any]) -> dict[str, Any]:
    return {
        "name": config.cls.name,
        "version": config.cls.version,
        "params": changed(config.params, getattr(config.cls, "operational", ())),
    }


def _equal(value: Any, default: Any) -> bool:
    return bool(value == default) and isinstance(value, bool) == isinstance(default, bool)


@functools.cache
def _defaults(schema: type[BaseModel]) -> dict[str, Any]:
    return {
        key: field.get_default(call_default_factory=True)
        for key, field in schema.model_fields.items()
        if not field.is_required()
    }
