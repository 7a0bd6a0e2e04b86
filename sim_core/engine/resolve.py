"""From an experiment file to a plan, with every condition checked."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from sim_core.engine.blueprint import Blueprint
from sim_core.engine.identity import changed, identify
from sim_core.engine.plugins import read_plugins
from sim_core.engine.registry import Registry, registry_with
from sim_core.errors import InputError, brief, suggest
from sim_core.experiment.design import Design, Variant, column_names, show
from sim_core.experiment.document import MAX_BYTES, read_document
from sim_core.experiment.mistakes import Mistake, dotted, validate
from sim_core.experiment.schema import MAX_AGENTS, Experiment, Group
from sim_core.experiment.spec import Condition, GroupSpec, Part, Plan, Spec, fingerprint
from sim_core.llm.prices import Tariff
from sim_core.policies.llm import LLM
from sim_core.store.schemas import RUNS

MAX_NOTICES = 5


class Resolved(NamedTuple):
    """A plan, and what the user should know about how it was read."""

    plan: Plan
    notices: list[str]


def resolve(file: Path, sets: Sequence[str] = (), sweeps: Sequence[str] = ()) -> Resolved:
    """Read `file` with `--set` and `--sweep` applied. Raises `InputError` for the first mistake."""
    design = Design(read_document(_read(file), str(file)), str(file), sets, sweeps)
    operation = design.operation
    try:
        plugins = read_plugins(operation.plugins, file.parent)
    except Mistake as mistake:
        raise design.locate(mistake) from None
    columns = column_names([axis.path for axis in design.axes], RUNS.names)
    conditions: dict[str, Condition] = {}
    notices = []
    with registry_with(plugins) as registry:
        for variant in design.variants():
            try:
                condition = _condition(design, variant, columns, registry)
            except Mistake as mistake:
                raise design.locate(mistake, variant) from None
            first = conditions.setdefault(condition.identity, condition)
            if first is not condition:
                notices.append(_repeated(first, condition, design))
    if len(notices) > MAX_NOTICES:
        notices[MAX_NOTICES:] = [f"So are {len(notices) - MAX_NOTICES} more conditions."]
    plan = Plan(
        name=operation.name or file.stem.encode(errors="replace").decode(),
        replicates=operation.replicates,
        columns=columns,
        paths=[dotted(axis.path) for axis in design.axes],
        conditions=list(conditions.values()),
        plugins=plugins,
        run_timeout=operation.run_timeout,
        budget_usd=operation.budget.usd,
        budget_calls=operation.budget.calls,
    )
    return Resolved(plan, design.notices + notices)


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(MAX_BYTES + 1)
    except OSError as error:
        nearby = [path.name for path in file.parent.glob("*.y*ml")] if error.errno == 2 else []
        hint = f" {suggest(file.name, nearby)}" if nearby else ""
        raise InputError(f"Cannot read {file}: {error.strerror}.{hint}") from None


def _condition(
    design: Design, variant: Variant, columns: list[str], registry: Registry
) -> Condition:
    experiment = validate(Experiment, variant.data, ())
    blueprint = Blueprint(_spec(experiment, registry), registry)
    if not 0 < blueprint.n_agents <= MAX_AGENTS:
        message = f"there must be from 1 to {MAX_AGENTS:,} agents, not {blueprint.n_agents:,}."
        raise Mistake(("agents",), message)
    try:
        blueprint.check()
    except Mistake:
        raise
    except (Exception, SystemExit):
        pass  # A bug in a plug-in. It recurs in this condition's runs, which keep its traceback.
    _check_budget(experiment, blueprint.spec)
    values = design.swept_values(variant)
    label = ", ".join(f"{name}={show(value)}" for name, value in zip(columns, values, strict=True))
    recipes = blueprint.modules + blueprint.policies
    hashes = sorted({registry.code[r.cls] for r in recipes if r.cls in registry.code})
    code = fingerprint(hashes)[:16] if hashes else ""
    return Condition(label or "default", values, _tidied(blueprint), *identify(blueprint), code)


def _spec(experiment: Experiment, registry: Registry) -> Spec:
    groups = [_group(name, g, experiment, registry) for name, g in experiment.agents.items()]
    called = {group.model for group in groups}
    return Spec(
        seed=experiment.seed,
        steps=experiment.steps,
        modules=[Part(name, params) for name, params in sorted(experiment.environment.items())],
        groups=groups,
        models={
            name: model.model_dump(mode="json", exclude_defaults=True)
            for name, model in experiment.models.items()
            if name in called
        },
        record_decisions=experiment.record.decisions,
        record_every=experiment.record.every,
    )


def _group(name: str, group: Group, experiment: Experiment, registry: Registry) -> GroupSpec:
    at, params = ("agents", name, "policy"), dict(group.policy)
    kind = params.pop("type", None)
    if not isinstance(kind, str):
        raise Mistake(at, f"{dotted(at)} needs the key 'type'. {suggest('', registry.policies)}")
    if not issubclass(registry.policies.get(kind, object), LLM):
        return GroupSpec(name, group.count, Part(kind, params))
    models = list(experiment.models)
    model = params.get("model")
    if not models:
        raise Mistake(at, f"{dotted(at)}: {kind} needs a model. Add one under `models`.")
    if model is None and len(models) > 1 and "default" not in models:
        raise Mistake(at, f"{dotted(at)} needs the parameter 'model'. {suggest('', models)}")
    if model is None:
        model = models[0] if len(models) == 1 else "default"
    if model not in models:
        message = f"{dotted(at)}: `models` has no {brief(model)}. {suggest(str(model), models)}"
        raise Mistake((*at, "model"), message)
    return GroupSpec(name, group.count, Part(kind, {**params, "model": model}), model)


def _check_budget(experiment: Experiment, spec: Spec) -> None:
    for name in spec.models if experiment.budget.usd is not None else ():
        model, at = experiment.models[name], ("models", name)
        if not Tariff(model).known:
            raise Mistake(
                at,
                f"budget.usd needs the price of {model.model}, which litellm does not know. Give "
                f"it in {dotted(at)}, in USD per million tokens, as price: {{input: 1, output: 4}}",
            )
        if model.max_tokens is None:
            raise Mistake(at, f"budget.usd needs {dotted(at)}.max_tokens, to bound a call's cost.")


def _tidied(blueprint: Blueprint) -> Spec:
    """Return the spec without what its id ignores, so that equal ids mean equal runs."""

    def tidy(part: Part, params: Any) -> Part:
        given = {key: part.params[key] for key in changed(params)}
        return Part(part.name, json.loads(json.dumps(given, sort_keys=True)))

    spec, replace = blueprint.spec, msgspec.structs.replace
    return replace(
        spec,
        modules=[tidy(p, r.params) for p, r in zip(spec.modules, blueprint.modules, strict=True)],
        groups=[
            replace(group, policy=tidy(group.policy, recipe.params))
            for group, recipe in zip(spec.groups, blueprint.policies, strict=True)
        ],
    )


def _repeated(first: Condition, again: Condition, design: Design) -> str:
    if list(first.spec.models.values()) != list(again.spec.models.values()):
        raise InputError(
            f"{design.axes[0].place}: two conditions differ only in a model's address, key, "
            "price, limits or transport. Those change no run's result, and cannot be swept."
        )
    return (
        f"{show(again.label, 80)} is the same condition as {show(first.label, 80)}, and runs once."
    )
