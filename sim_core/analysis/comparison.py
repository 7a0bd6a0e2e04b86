"""`compare`: how a metric differs between the levels of one factor, and what to beware of."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from sim_core.analysis import cautions, caveats
from sim_core.analysis.answers import split_metric
from sim_core.analysis.correction import FEWEST_LABELS, Agreement, agreements, corrected
from sim_core.analysis.effects import Effect
from sim_core.analysis.factors import CONDITION
from sim_core.analysis.humans import Beside, People
from sim_core.analysis.inference import ALPHA, Reals, codes, critical
from sim_core.analysis.naming import listed, quoted, short_names, spelled
from sim_core.analysis.outcomes import outcomes
from sim_core.analysis.respondent_effects import NO_VARIANCE
from sim_core.analysis.sample import Entries, LacksBaseline, Sample
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError
from sim_core.experiment.paths import show

FEWEST_ALIKE = 4
MOST_CELLS = 24
MOST_WITHIN = 200
RUN, RESPONDENT = "run", "respondent"


@dataclass(frozen=True)
class Comparison:
    """The lists have an entry for each of `levels`, unless they are empty.

    `baseline` is a position in them, and `blocks` names the factors that were held equal. `needed`
    counts replicates or respondents, as `unit` says. If a difference changes its sign, `cells` has
    the effects for each combination of the other treatments. `within` has a column and its value.
    """

    metric: str
    description: str
    by: str
    levels: list[Any]
    baseline: int
    effects: list[Effect]
    blocks: list[str]
    detect: float | None
    needed: list[int | None]
    warnings: list[str]
    unit: str = RUN
    unit_note: str = ""
    cells: dict[str, list[Effect]] = field(default_factory=dict)
    agreements: list[Agreement] = field(default_factory=list)
    is_corrected: bool = False
    humans: list[Beside] = field(default_factory=list)
    within: tuple[str, Any] | None = None

    @property
    def drawn(self) -> str:
        """What there must be more of for narrower intervals."""
        return RESPONDENT if self.unit == RESPONDENT else "replicate"

    def as_json(self) -> list[dict[str, Any]]:
        """Return what `--json` prints."""
        inner = ("draws_needed", "used", "blocked", "diff_range", "last_steps")
        return [
            {
                **({"within": self.within[1]} if self.within else {}),
                "level": level,
                **{key: _finite(v) for key, v in asdict(effect).items() if key not in inner},
                "replicates_needed": self.needed[at] if self.unit == RUN else None,
                **({"respondents_needed": self.needed[at]} if self.unit == RESPONDENT else {}),
                "baseline": at == self.baseline,
                "unit": self.unit,
                "sign_differs": effect.sign_differs,
                **(self.agreements[at]._asdict() if self.agreements else {}),
                **({"corrected": self.is_corrected} if self.agreements else {}),
                **(self.humans[at]._asdict() if self.humans else {}),
            }
            for at, (level, effect) in enumerate(zip(self.levels, self.effects, strict=True))
        ]


def compare_within(
    snapshot: Snapshot,
    metric: str | None,
    by: str | None,
    within: str | None,
    *,
    steps: str | None = None,
    where: Mapping[str, Any] | None = None,
    **options: Any,
) -> list[Comparison]:
    """Do as `compare` does for each value of `within`, or once without it."""
    if within is None:
        return [compare(snapshot, metric, by, steps=steps, where=where, **options)]
    entries = Entries(snapshot, outcomes(snapshot, metric, steps))
    factor = entries.factor(within)
    if by is not None and entries.factor(by).name == factor.name:
        raise InputError(f"--by and --within both name {factor.name}. Give two columns.")
    present = np.unique(entries.codes_of(factor)[entries.picked(where or {})[1]])
    if len(present) > MOST_WITHIN:
        raise InputError(f"{within} has {len(present):,} values, and the limit is {MOST_WITHIN}.")
    found, skipped = [], []
    for value in (factor.levels[at] for at in present if at >= 0):
        name = f"{factor.name}={show(value, 60)}"
        try:
            one = _compared(entries, by, where={**(where or {}), factor.name: value}, **options)
        except LacksBaseline:
            skipped.append(f"Where {name}, nothing is at the baseline, so it is left out.")
            continue
        warnings = [f"Where {name}: {warning}" for warning in one.warnings]
        found.append(replace(one, within=(factor.name, value), warnings=warnings))
    if not found:
        raise InputError(f"No value of {factor.name} has the baseline.")
    found[0].warnings.extend(skipped)
    return found


def compare(
    snapshot: Snapshot,
    metric: str | None = None,
    by: str | None = None,
    *,
    steps: str | None = None,
    **options: Any,
) -> Comparison:
    """Compare the levels of `by`. The `options` are those of `_compared`. Raises `InputError`."""
    return _compared(Entries(snapshot, outcomes(snapshot, metric, steps)), by, **options)


def _compared(
    entries: Entries,
    by: str | None,
    *,
    baseline: Any = None,
    where: Mapping[str, Any] | None = None,
    detect: float | None = None,
    against: People | None = None,
    power: bool = True,
) -> Comparison:
    if detect is not None and not 0 < abs(detect) < math.inf:
        raise InputError("--detect takes a difference in the metric's units, other than 0.")
    sample = Sample(entries, CONDITION if against and by is None else by, where or {}, baseline)
    names = list(map(quoted, short_names(list(map(spelled, sample.levels)))))
    values, checked, warnings = _checked(sample, names)
    found = sample.effects(values, None, detect, power)
    if is_corrected := values is not entries.values:  # Their spread is not that of the runs.
        found = [replace(effect, effect_size=None) for effect in found]
    cells = {}
    if len(found) > 1 and (entries.agents or any(effect.sign_differs for effect in found)):
        cells = {
            name: sample.effects(values, only) for name, only in sample.cells(MOST_CELLS).items()
        }
        found = [
            with_range(effect, [of[at] for of in cells.values() if _counts(sample, of[at])])
            for at, effect in enumerate(found)
        ]
    snapshot, runs, level = entries.snapshot, sample.runs, sample.level_of_run
    done = np.bincount(level, snapshot.done[runs]).astype(int).tolist()
    valued = done if sample.is_of_respondents else [effect.n for effect in found]
    of_runs = caveats.lost_runs(snapshot, runs, level, valued)
    of_answers = caveats.lost_answers(sample)
    losses = [*of_runs, caveats.lost_replies(snapshot, runs, level), *of_answers]
    used = entries.values[sample.level >= 0]
    found = caveats.with_caveats(found, losses, names, sample.baseline, used)
    if entries.measured.is_final:
        has_value = np.isfinite(entries.values[runs])
        found = caveats.with_last_steps(found, snapshot.steps[runs[has_value]], level[has_value])
    blocks = [factor.name for factor in sample.blocks]
    others = blocks + [name for name in sample.assigned if name != sample.factor.name]
    warnings += [
        *cautions.about_losses(of_runs, names, 0),
        *cautions.about_replies(sample, names),
        *cautions.about_losses(of_answers, names, cautions.NOTABLE_SHARE),
        *cautions.about_last_steps(names, found),
        *cautions.about_the_design(sample),
        *cautions.about_differences(names, found, others),
    ]
    if len(names) == 1 and not against:
        warnings.append(
            f"There is only one level of {sample.factor.name}, and so nothing to compare."
        )
    return Comparison(
        metric=entries.measured.metric,
        description=entries.measured.description,
        by=sample.factor.name,
        levels=sample.levels,
        baseline=sample.baseline,
        effects=found,
        blocks=blocks,
        detect=detect,
        needed=_needed(sample, found),
        warnings=warnings,
        unit=RESPONDENT if sample.is_of_respondents else RUN,
        unit_note=_unit_note(sample),
        cells=cells if any(effect.sign_differs for effect in found) else {},
        agreements=checked,
        is_corrected=is_corrected,
        humans=_beside(against, sample, where or {}, warnings) if against else [],
    )


def _checked(sample: Sample, names: list[str]) -> tuple[Reals, list[Agreement], list[str]]:
    """Return the values, corrected if they are a judge's and have labels, and what to say of it."""
    entries, metric = sample.entries, sample.entries.measured.metric
    outcome = entries.snapshot.outcomes.get(metric)
    if not (outcome and outcome.judge):
        return entries.values, [], []
    runs, given = entries.snapshot.view.runs, {(r, a): v for r, a, v in outcome.judge.labels}
    agents = entries.agents.agent.tolist() if entries.agents else [None] * len(entries.run)
    keys = zip((runs[at].run_id for at in entries.run.tolist()), agents, strict=True)
    labels = np.array([given.get(key, math.nan) for key in keys])
    verdicts = np.where(sample.level >= 0, entries.values, math.nan)
    found = agreements(verdicts, labels, sample.level, len(names))
    few = [
        name
        for name, one in zip(names, found, strict=True)
        if one.uncorrected_mean is not None and one.labelled < FEWEST_LABELS
    ]
    if not few:
        return corrected(verdicts, labels, sample.level), found, []
    why = f", as there are under {FEWEST_LABELS} labels at {listed(few, 6)}" * bool(given)
    warning = (
        f"The judge of {metric} is unchecked{why}. Its errors may bias the result, and the "
        "intervals leave them out. `simsweep label` draws a sample for a person to label."
    )
    return entries.values, found, [warning]


def _counts(sample: Sample, cell: Effect) -> bool:
    """Return whether a cell's difference can be relied on. A few answers may agree by chance."""
    if sample.is_of_respondents and cell.diff_low is None:
        return cell.why == NO_VARIANCE and cell.draws >= FEWEST_ALIKE
    return cell.draws > 1


def with_range(effect: Effect, cells: list[Effect]) -> Effect:
    """Return the effect with the cells' extremes, if they differ by more than chance."""
    ends = [
        (
            c.diff,
            c.diff if c.diff_low is None else c.diff_low,
            c.diff if c.diff_high is None else c.diff_high,
        )
        for c in cells
        if c.diff is not None
    ]
    if effect.diff_range or not ends:
        return effect
    diffs, lows, highs = np.array(ends).T
    # Among many cells, some two intervals lie apart by chance, so they widen with the pairs.
    pairs = max(math.comb(len(ends), 2), 1)
    widening = max(critical(ALPHA / pairs, math.inf) / critical(ALPHA, math.inf) / math.sqrt(2), 1)
    low, high = max(diffs + (lows - diffs) * widening), min(diffs + (highs - diffs) * widening)
    is_uneven = low > high and not math.isclose(low, high)
    diff_range = (float(diffs.min()), float(diffs.max()))
    return replace(effect, diff_range=diff_range) if is_uneven else effect


def _needed(sample: Sample, found: list[Effect]) -> list[int | None]:
    if sample.is_of_respondents:
        return [effect.draws_needed for effect in found]
    snapshot, level = sample.entries.snapshot, sample.level_of_run
    seed = snapshot.seeds[sample.runs // snapshot.plan.replicates]
    seeds = np.bincount(level[np.unique(codes(level, seed), return_index=True)[1]])
    return [
        effect.draws_needed and math.ceil(effect.draws_needed / n)
        for effect, n in zip(found, seeds.tolist(), strict=True)
    ]


def _unit_note(sample: Sample) -> str:
    if not sample.entries.agents:
        return ""
    note = "The agents share a world, so the unit is the run, with the mean of its agents."
    if sample.is_of_respondents:
        asked = sample.entries.persons[sample.level >= 0]
        note = "The respondents never meet, so the unit is the respondent."
        if (personas := len(np.unique(asked))) < len(asked):
            note += f" Some are asked again, so intervals are clustered by persona ({personas:,})."
    if sample.is_by_attribute and sample.factor.name not in (*sample.assigned, "group"):
        note += f" {sample.factor.name} was not assigned at random, so it need not be the cause."
    return note


def _beside(
    people: People, sample: Sample, where: Mapping[str, Any], warnings: list[str]
) -> list[Beside]:
    """Return each level beside the people who have its values, in the columns that they have."""
    entries, snapshot, factor = sample.entries, sample.entries.snapshot, sample.factor
    metric = entries.measured.metric
    asked = None if metric in snapshot.metrics else split_metric(metric, snapshot.questions)
    name, option = asked or (metric, None)
    answers = people.answers(name, option, snapshot.questions[name] if asked else [])

    def theirs(values: Mapping[str, Any]) -> dict[str, Any]:
        """People have all attributes, but need not have been in the conditions."""
        factors = [(entries.factor(key), value) for key, value in values.items()]
        return {f.name: v for f, v in factors if entries.is_attribute(f) or people.has(f.name)}

    picked = theirs({k: (f := entries.factor(k)).levels[f.position(v)] for k, v in where.items()})
    wanted = [theirs({factor.name: level}) for level in sample.levels]
    if factor.name == CONDITION and not people.has(CONDITION):
        conditions = {c.label: c.values for c in snapshot.plan.conditions}
        swept = (
            zip(snapshot.plan.columns, conditions[label], strict=True) for label in sample.levels
        )
        wanted = [theirs(dict(pairs)) for pairs in swept]
    is_known = np.isfinite(entries.values)
    levels = [
        (people.matching(picked | own), entries.values[is_known & (sample.level == at)])
        for at, own in enumerate(wanted)
    ]
    found = people.beside(answers, levels, sample.baseline if any(wanted) else None)
    warnings += people.notices
    if len(wanted) > 1 and not any(wanted):
        warnings.append(f"The people have no {factor.name}, so each level is set beside them all.")
    if missing := int(np.isnan(answers).sum()):
        warnings.append(f"{missing:,} of the {len(answers):,} people have no answer to {name}.")
    if empty := [
        show(at, 40) for at, one in zip(sample.levels, found, strict=True) if not one.human_n
    ]:
        warnings.append(f"None of the people has the {factor.name} {listed(empty, 6, 'or')}.")
    return found


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
