"""Makes one plan of an experiment and its variants, and gives the difference under each."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from sim_core.actions import Choice
from sim_core.analysis.comparison import Comparison, compare
from sim_core.analysis.evaluation import with_outcomes
from sim_core.analysis.factors import position_in
from sim_core.analysis.snapshot import Snapshot
from sim_core.auditing.variants import Changes, Wording
from sim_core.dry_run.offline_run import offline_builder
from sim_core.errors import InputError
from sim_core.experiment.paths import show
from sim_core.experiment.spec import Column, Condition, Plan
from sim_core.resolve.reading import Reading
from sim_core.store.records import Audit, AuditCell
from sim_core.sweep.coordinator import SweepCoordinator

ORIGINAL = "original"


class Claim(NamedTuple):
    """The difference that is audited. Without `level`, it is the experiment's largest."""

    metric: str
    by: str
    baseline: Any = None
    level: Any = None
    steps: str | None = None


class _Cell(NamedTuple):
    plan: Plan
    changes: Changes
    is_default: bool


class Auditor:
    """An experiment, whose plan is `base`, and the variants that are added. Raises `InputError`.

    `texts` has what can be paraphrased, by path.
    """

    def __init__(
        self, reading: Reading, base: Plan, claim: Claim, notice: Callable[[str], None]
    ) -> None:
        self._reading, self._base, self._claim, self._notice = reading, base, claim, notice
        if any(judge.labels for outcome, judge in base.judges if outcome.name == claim.metric):
            notice("The labels are of the experiment's own runs, so no cell is corrected by them.")
        self._cells = {ORIGINAL: _Cell(self._resolved({}), {}, False)}
        with reading.resolving() as (_, registry):
            wording = Wording(reading.data, base, registry)
            kinds = offline_builder(base.conditions[0].spec, registry, base).action_types.values()
        for name, changes in reading.data.get("variants", {}).items():
            if name == ORIGINAL:
                raise InputError(f"variants.{name}: that is the experiment's own name in an audit.")
            self.add({name: changes}, is_default=False)
        has_agents = any(condition.spec.model_agents for condition in base.conditions)
        self.texts = wording.texts() if has_agents else {}
        # A query, a function or a judge may look for an action by its name.
        reads_names = any(
            o.kind in ("sql", "function", "judge") for o in base.outcomes if o.name == claim.metric
        )
        has_labels = any(isinstance(kind, Choice) for kind in kinds)
        self.add(
            wording.variants(has_labels=has_labels, may_rename=not reads_names)
            if has_agents
            else {}
        )

    def add(self, variants: Mapping[str, Changes], *, is_default: bool = True) -> None:
        """Add variants. A default one that cannot be made is skipped, with a notice."""
        for name, changes in variants.items():
            if name in self._cells:  # The user's own takes its place.
                continue
            try:
                plan = self._resolved(changes)
            except InputError as error:
                if not is_default:
                    raise InputError(f"variants.{name}: {error}") from None
                self._notice(f"The variant {name} cannot be made, and is skipped: {error}")
                continue
            designs = {cell.plan.design_hash(): other for other, cell in self._cells.items()}
            if twin := designs.get(plan.design_hash()):
                self._notice(f"The variant {name} has the same runs as {twin}, and is skipped.")
            else:
                self._cells[name] = _Cell(plan, changes, is_default)

    def plan(self, to_come: Mapping[str, Changes] | None = None) -> Plan:
        """Return the plan of all runs. For a price, it can have variants that are yet `to_come`."""
        plans = {name: cell.plan for name, cell in self._cells.items()}
        plans |= {name: self._resolved(changes) for name, changes in (to_come or {}).items()}
        first, conditions, tables = (
            plans[ORIGINAL],
            dict[str, Condition](),
            dict[str, dict[str, Column]](),
        )
        for name, plan in reversed(plans.items()):
            for condition in reversed(plan.conditions):
                values = dict(zip(plan.paths, condition.values, strict=True))
                own = [*map(values.get, first.paths), name]
                label = f"{condition.label}, variant={name}".removeprefix("default, ")
                conditions.pop(condition.identity, None)
                conditions[condition.identity] = replace(condition, values=own, label=label)
        for plan in plans.values():
            for table, columns in plan.tables.items():
                for column in columns:
                    known = tables.setdefault(table, {}).setdefault(column.name, column)
                    if known.kind != column.kind:
                        tables[table][column.name] = replace(column, kind="str")
        variant = "variant" if "variant" not in first.columns else "audit_variant"
        return replace(
            first,
            columns=[*first.columns, variant],
            paths=[*first.paths, "variants"],
            conditions=list(reversed(conditions.values())),
            tables={table: list(columns.values()) for table, columns in tables.items()},
            data={key: table for plan in plans.values() for key, table in plan.data.items()},
            plugin_inputs=self._base.plugin_inputs,
            outcomes=[outcome for outcome in first.outcomes if outcome.judge],
            design={},
            audited=self._base.design_hash(),
        )

    def result(self, sweep: SweepCoordinator) -> Audit:
        """Return the audit of a sweep that has carried out `plan`, with nothing `recognised`."""
        claim, found = self._claim, self._compared(sweep, ORIGINAL, self._claim.baseline)
        others = [at for at in range(len(found.levels)) if at != found.baseline]
        if claim.level is not None:
            others = [position_in(found.levels, claim.level, found.by)]
        if others in ([], [found.baseline]):
            raise InputError(f"An audit needs a level of {found.by} besides the baseline.")
        level = found.levels[max(others, key=lambda at: abs(found.effects[at].diff or 0))]
        baseline, cells = found.levels[found.baseline], []
        for name, cell in self._cells.items():
            ends: tuple[Any, Any, Any] = (None, None, None)
            caveat = None
            try:
                own = self._compared(sweep, name, baseline)
                effect = own.effects[position_in(own.levels, level, own.by)]
                ends, problem = (effect.diff, effect.diff_low, effect.diff_high), effect.why
                caveat = effect.caveat
                for warning in (w for w in own.warnings if "left out" in w or "Invalid" in w):
                    self._notice(f"Under {name}: {warning}")
            except InputError as error:
                problem = str(error)
            if ends[0] is None:
                skipped = ", and is skipped" * cell.is_default
                self._notice(f"The variant {name} gives no difference{skipped}: {problem}")
            if ends[0] is not None or not cell.is_default:
                cells.append(AuditCell(name, *ends, cell.changes, caveat))
        return Audit(found.metric, found.by, level, baseline, cells, {}, self._base.design_hash())

    def _compared(self, sweep: SweepCoordinator, name: str, baseline: Any) -> Comparison:
        view, claim = sweep.view.with_plan(sweep.as_here(self._cells[name].plan)), self._claim
        if all(view.status(run) == "failed" for run in view.runs):
            error = next(filter(None, map(view.progress, view.runs))).error
            raise InputError(f"Every run of {name} failed, as in: {show(error, 300)}")
        snapshot = Snapshot(
            sweep.folder, view.with_plan(with_outcomes(sweep.folder, view, self._notice))
        )
        return compare(
            snapshot, claim.metric, claim.by, baseline=baseline, steps=claim.steps, power=False
        )

    def _resolved(self, changes: Changes) -> Plan:
        """Return a variant's plan, with only the outcomes that the metric may need."""
        base, metric = self._base, self._claim.metric
        sets = [f"{path}={json.dumps(value)}" for path, value in changes.items()]
        sets += [f"outcomes.{outcome.name}.labels=null" for outcome, _ in base.judges]
        with self._reading.resolving({"replicates": base.replicates}, sets) as ((plan, _), _):
            # A variant of the agents' model must not change the judge, which may be the same one.
            judges = {outcome.name: replace(judge, labels=[]) for outcome, judge in base.judges}
            every = [replace(outcome, judge=judges.get(outcome.name)) for outcome in plan.outcomes]
            names = [outcome.name for outcome in every]
            needed = every[: names.index(metric) + 1] if metric in names else []
            is_alone = needed and needed[-1].kind not in ("sql", "function")
            return replace(plan, outcomes=needed[-1:] if is_alone else needed)
