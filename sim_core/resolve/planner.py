"""From a design to a plan, with every condition checked."""

import contextlib
import importlib.util
import inspect
import itertools
import json
from typing import Any, NamedTuple

import msgspec

from sim_core.env.component import descriptions_of, is_repeatable, parameters_of
from sim_core.env.module import Module
from sim_core.env.rows import columns_of
from sim_core.env.wrapping import WrappedModel
from sim_core.errors import InputError
from sim_core.experiment import secrets
from sim_core.experiment.design import Design, Variant
from sim_core.experiment.document import KeyPath
from sim_core.experiment.forks import CONTROL, arms_of
from sim_core.experiment.mistakes import ConfigError, dotted, validate
from sim_core.experiment.paths import column_names, show
from sim_core.experiment.personas import Personas
from sim_core.experiment.schema import (
    MAX_AGENTS,
    MAX_RUNS,
    Experiment,
    Model,
    Operation,
    reserved_in_extra_body,
)
from sim_core.experiment.spec import (
    Column,
    Condition,
    OutcomeSpec,
    Part,
    Plan,
    Plugins,
    Precision,
    Run,
    Spec,
    fingerprint,
)
from sim_core.llm.direct import batch_provider
from sim_core.llm.prices import Pricing
from sim_core.plugins.registry import Registry
from sim_core.policies import poll
from sim_core.resolve import personas
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.compatibility import check_compatibility
from sim_core.resolve.data_files import DataFiles
from sim_core.resolve.identity import changed, identify, model_identity
from sim_core.resolve.idle_sets import refuse_idle_sets
from sim_core.resolve.judges import JUDGEMENTS, judge_of, without_judges
from sim_core.resolve.outcomes import outcome_specs
from sim_core.resolve.parameters import parameters_in
from sim_core.resolve.specs import spec_of
from sim_core.store.schemas import RUNS

MAX_NOTICES = 5


class Resolved(NamedTuple):
    """A plan, and what the user should know about how it was read."""

    plan: Plan
    notices: list[str]


class Planner:
    """Checks a design's conditions against a registry. `asked` is for a router's world."""

    def __init__(
        self, design: Design, registry: Registry, files: DataFiles, *, asked: bool = False
    ) -> None:
        self._design = design
        self._registry = registry
        self._files = files
        self._asked = asked
        try:
            design.expand(files.table_of, lambda data: parameters_in(data, registry))
        except ConfigError as mistake:
            raise design.locate(mistake) from None
        self._columns = column_names(design.paths, RUNS.names)
        self._tables: dict[str, list[Column]] = {}
        self._personas: dict[str, Personas] = {}
        self._names: dict[str, Column] = {}
        self._notices: dict[str, None] = {}
        self._allowed_sets: set[object] = set()
        self._variables: set[str] = set()
        self._source = ""
        self._components: dict[tuple[type[Any], KeyPath], None] = {}

    def plan(self, default_name: str, plugins: Plugins) -> Resolved:
        """Return the plan. Raises `InputError`."""
        design, operation = self._design, self._design.operation
        self._source = "".join(source.text for source in plugins.sources.values())
        conditions: dict[str, Condition] = {}
        repeats, labels = [], []
        for variant in design.variants():
            try:
                condition, *arms = self._arms(variant)
            except ConfigError as mistake:
                raise design.locate(mistake, variant) from None
            if (first := conditions.setdefault(condition.identity, condition)) is not condition:
                repeats.append(_repeated(first, condition, design))
            conditions |= {arm.identity: arm for arm in arms if arm.identity not in conditions}
            labels.append(first.label)
            if arms and len(conditions) * operation.replicates > MAX_RUNS:
                message = f"with its arms, the sweep has more than the limit of {MAX_RUNS:,} runs."
                raise design.locate(ConfigError(("fork",), message))
        if len(repeats) > MAX_NOTICES:
            repeats[MAX_NOTICES:] = [f"So are {len(repeats) - MAX_NOTICES} more conditions."]
        if operation.traces.otlp and not _can_export_traces():
            message = (
                "traces.otlp needs a package: pip install opentelemetry-exporter-otlp-proto-http"
            )
            raise design.locate(ConfigError(("traces", "otlp"), message))
        specs, until = [condition.spec for condition in conditions.values()], None
        try:
            outcomes = outcome_specs(operation.outcomes, specs, self._columns, self._files)
            outcomes = [self._with_judge(outcome, [*conditions.values()]) for outcome in outcomes]
        except ConfigError as mistake:
            raise design.locate(mistake) from None
        if added := design.replicates:
            until = Precision(added.min, added.max, added.until.outcome, added.until.half_width)
            self._notices[
                f"Each condition gets {until.least:,} replicates, and then up to {until.most:,}, "
                f"until the interval of {until.outcome} is narrow enough."
            ] = None
        self._refuse_keys()
        data, modules = self._files.tables, {part.name for s in specs for part in s.modules}
        plan = Plan(
            name=operation.name or default_name,
            replicates=until.least if until else operation.replicates,
            columns=self._columns,
            paths=list(map(dotted, design.paths)),
            conditions=list(conditions.values()),
            plugins=plugins,
            run_timeout=operation.run_timeout,
            budget_usd=operation.budget.usd,
            budget_calls=operation.budget.calls,
            data=data,
            tables={
                "agents": personas.with_life(
                    personas.columns_of(self._personas.values(), data, self._names.values()),
                    self._columns,
                ),
                **self._tables,
                **({"judgements": JUDGEMENTS} if any(o.judge for o in outcomes) else {}),
            },
            otlp=operation.traces.otlp,
            design=design.outline(labels),
            files=self._files.keys,
            seeds_models=any(issubclass(self._registry.modules[m], WrappedModel) for m in modules),
            outcomes=outcomes,
            ended_early=operation.ended_early,
            until=until,
            hypotheses={
                name: hypothesis.model_dump(mode="json", exclude_defaults=True)
                for name, hypothesis in operation.hypotheses.items()
            },
            descriptions=self._descriptions(),
        )
        return Resolved(plan, [*design.notices, *self._files.notices, *self._notices, *repeats])

    def _descriptions(self) -> dict[str, str]:
        found = {}
        for cls, at in self._components:
            for name, text in descriptions_of(cls).items():
                if (*at, name) in self._design.paths:
                    found[dotted((*at, name))] = text
                elif name not in parameters_of(cls).model_fields:
                    found[name] = text
        return found

    def _with_judge(self, outcome: OutcomeSpec, conditions: list[Condition]) -> OutcomeSpec:
        operation = self._design.operation
        if not (keys := operation.outcomes[outcome.name]).judge:
            return outcome
        replicates = range(operation.replicates if keys.labels else 0)
        run_ids = {Run.of(condition, n).run_id for condition in conditions for n in replicates}
        specs, models = [c.spec for c in conditions], self._design.data.get("models")
        judge = judge_of(outcome.name, keys, models, specs, run_ids, self._files)
        model = Model(**judge.settings)
        _check_model(judge.model, model)
        _check_budget(operation, {judge.model: model})
        self._variables.update(model.variables)
        return msgspec.structs.replace(outcome, judge=judge)

    def _refuse_keys(self) -> None:
        known = secrets.known_keys(self._variables)
        self._design.refuse_keys(known)
        for name, key in self._files.keys.items():
            for number, row in enumerate(self._files.tables[key].rows, 1):
                if secrets.holds_key(" ".join(filter(None, row)), known):
                    raise InputError(
                        f"{name}: row {number:,} holds what looks like a key, which would be "
                        "stored, and perhaps sent to a model. Take it out."
                    )

    def _arms(self, variant: Variant) -> list[Condition]:
        """Return the variant's condition, or with a fork its control and then its other arms."""
        experiment = validate(Experiment, variant.data, ())
        for name, model in experiment.models.items():
            _check_model(name, model)
        self._variables.update(v for model in experiment.models.values() for v in model.variables)
        outcomes = self._design.operation.outcomes
        experiment = without_judges(experiment, outcomes, self._registry, self._source)
        control = self._condition(experiment, variant)
        if experiment.fork is None:
            return [control]
        # Conditions that differ only in their fork share every reply that they can, but no run.
        swept = zip(self._design.paths, control.values, strict=True)
        apart = [experiment.fork.model_dump() for path, _ in swept if path[0] == "fork"][:1]
        identity = fingerprint([control.identity, apart]) if apart else control.identity
        arms = [msgspec.structs.replace(control, arm=CONTROL, identity=identity)]
        for arm in arms_of(experiment.fork, experiment.steps, len(experiment.events)):
            events = [*experiment.events, *arm.events]
            try:
                own = self._condition(experiment.model_copy(update={"events": events}), variant)
            except ConfigError as mistake:
                raise arm.place(mistake) from None
            parting = [arm.name, experiment.fork.at]
            arms.append(
                msgspec.structs.replace(
                    own,
                    identity=fingerprint([own.identity, parting, apart]),
                    lineage=fingerprint([own.lineage, parting]),
                    arm=arm.name,
                    control=identity,
                    trunk=control.lineage,
                )
            )
        return arms

    def _condition(self, experiment: Experiment, variant: Variant) -> Condition:
        registry = self._registry
        spec = spec_of(experiment, registry, self._files, asked=self._asked)
        builder = RunBuilder(spec, registry, self._files.tables)
        if experiment.agents and not 0 < builder.n_agents <= MAX_AGENTS:
            message = f"there must be from 1 to {MAX_AGENTS:,} agents, not {builder.n_agents:,}."
            raise ConfigError(("agents",), message)
        try:
            check_compatibility(builder)
        except ConfigError:
            raise
        except (Exception, SystemExit):
            pass  # A bug in a plug-in. It recurs in the runs, which keep its traceback.
        if not experiment.agents:
            self._mind_no_agents(builder)
        refuse_idle_sets(builder, self._allowed_sets)
        _check_budget(experiment, {name: experiment.models[name] for name in spec.models})
        self._notice_twins(experiment)
        for config in builder.modules:
            for name, columns in columns_of(config.cls).items():
                if self._tables.setdefault(name, columns) != columns:
                    raise ConfigError(config.path, f"two modules have a table named {name}.")
        if builder.draws_labels:
            self._tables[poll.TABLE] = poll.COLUMNS
        with contextlib.suppress(Exception):  # A plug-in's bug recurs in the runs.
            self._names |= {column.name: column for column in builder.name_columns()}
        self._personas |= {given.model_dump_json(): given for given in builder.personas if given}

        values = self._design.swept_values(variant)
        label = ", ".join(f"{n}={show(v)}" for n, v in zip(self._columns, values, strict=True))
        used = {config.cls for config in builder.all_configs}
        self._components |= {(config.cls, config.path): None for config in builder.all_configs}
        hashes = sorted({registry.code[cls] for cls in used & registry.code.keys()})
        code = fingerprint(hashes)[:16] if hashes else ""
        label = variant.label or label or "default"
        return Condition(
            label,
            values,
            _tidied(builder),
            *identify(builder),
            code,
            repeatable=all(map(is_repeatable, used)),
        )

    def _mind_no_agents(self, builder: RunBuilder) -> None:
        for cls in (config.cls for config in builder.modules):
            methods = (method for _, method in inspect.getmembers(cls, inspect.isfunction))
            own = [m for m in methods if getattr(Module, m.__name__, None) is not m]
            names = {name for method in own for name in method.__code__.co_names}
            if "spawn" in names or issubclass(cls, WrappedModel):
                continue
            if cls.act is not Module.act or builder.has_scripts:
                message = "this world asks agents what they do, so it needs the key 'agents'."
                raise ConfigError(("environment",), message)
            if "n_agents" in names:
                self._notices[f"{cls.name} reads n_agents, which is 0 without `agents`."] = None

    def _notice_twins(self, experiment: Experiment) -> None:
        for (name, one), (other_name, other) in itertools.combinations(
            experiment.models.items(), 2
        ):
            is_apart = (one.api_base, one.api_base_env) != (other.api_base, other.api_base_env)
            if is_apart and model_identity(one) == model_identity(other):
                self._notices[
                    f"models.{name} and models.{other_name} count as one model in run ids and "
                    "tables, as only their addresses differ. If they are two, give each its "
                    "own `model`."
                ] = None


def _can_export_traces() -> bool:
    try:
        return importlib.util.find_spec("opentelemetry.exporter.otlp.proto.http") is not None
    except ImportError:
        return False


def _check_model(name: str, model: Model) -> None:
    """Raise `ConfigError` for settings that `Model` lets pass, since stored plans may have them."""
    secrets.refuse_secret_settings(name, model)
    if model.batch and not batch_provider(model):
        raise ConfigError(
            ("models", name, "batch"),
            f"models.{name}.batch needs a chat model named openai/NAME or anthropic/NAME. If "
            "OPENAI_ variables other than the key are set, it also needs api_base.",
        )
    for key in reserved_in_extra_body(model.options):
        at = ("models", name, "options", "extra_body", key)
        raise ConfigError(at, f"{dotted(at)} is set by simsweep, and cannot be an option.")


def _check_budget(operation: Operation, called: dict[str, Model]) -> None:
    for name, model in called.items() if operation.budget.usd is not None else ():
        at = ("models", name)
        if not Pricing(model).known:
            raise ConfigError(
                at,
                f"budget.usd needs the price of {model.model}, which litellm does not know. Give "
                f"it in {dotted(at)}, in USD per million tokens, as price: {{input: 1, output: 4}}",
            )
        if model.max_tokens is None:
            raise ConfigError(
                at, f"budget.usd needs {dotted(at)}.max_tokens, to bound a call's cost."
            )


def _tidied(builder: RunBuilder) -> Spec:
    """Return the spec without what its id ignores, so that equal ids mean equal runs."""

    def ordered(value: Any) -> Any:
        return json.loads(json.dumps(value, sort_keys=True))

    def tidy(part: Part, params: Any) -> Part:
        return Part(part.name, ordered({key: part.params[key] for key in changed(params)}))

    spec, replace = builder.spec, msgspec.structs.replace
    return replace(
        spec,
        modules=[tidy(p, r.params) for p, r in zip(spec.modules, builder.modules, strict=True)],
        groups=[
            replace(group, policy=tidy(group.policy, config.params))
            for group, config in zip(spec.groups, builder.policies, strict=True)
        ],
        events=ordered(sorted(spec.events, key=lambda event: event["at"])) if spec.events else [],
    )


def _repeated(first: Condition, again: Condition, design: Design) -> str:
    if first.spec.modules != again.spec.modules:
        raise InputError(
            f"{design.place}: two conditions differ only in how a module reaches its env. "
            "That changes no run's result, and cannot be swept."
        )
    if [g.isolation for g in first.spec.groups] != [g.isolation for g in again.spec.groups]:
        raise InputError(
            f"{design.place}: two conditions differ only in a group's isolation. "
            "That changes no run's result, and cannot be swept."
        )
    if list(first.spec.models.values()) != list(again.spec.models.values()):
        raise InputError(
            f"{design.place}: two conditions differ only in a model's address, key, "
            "price, limits or transport. Those change no run's result, and cannot be swept. "
            "If they are two models, give each its own name in `model`."
        )
    return (
        f"{show(again.label, 80)} is the same condition as {show(first.label, 80)}, and runs once."
    )
