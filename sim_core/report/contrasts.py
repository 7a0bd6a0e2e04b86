"""`compare` for each factor, and those comparisons as a figure and a table."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sim_core.analysis import caveats
from sim_core.analysis.cautions import DIFFERENT_STEPS
from sim_core.analysis.comparison import Comparison, compare
from sim_core.analysis.effects import NO_VARIANCE, Effect, effects
from sim_core.analysis.factors import Factor
from sim_core.analysis.inference import ALPHA, group_means, trend
from sim_core.analysis.naming import NONE, Writer, listed, number_format
from sim_core.report import labels
from sim_core.report.dot_plots import BASELINE, CLEAR, DOUBTED, UNCLEAR, Ends, dot_plot, mean_of
from sim_core.report.figures import Figure, ReportTable
from sim_core.report.outline import Outline, Varied
from sim_core.report.wording import p_value, with_interval

MOST_COMPARED = 200
MOST_ROWS = 24
# By chance, a yes or no differs alike in two replicates one time in 8, and in three one in 32.
FEWEST_ALIKE = 3
RESAMPLED = "resampled"


class Contrast(NamedTuple):
    """A factor's levels against the one at `baseline`. `order` sorts them for showing.

    `trend` is a rank correlation and its p-value, for a sample that has no replicates to test by.
    `unit` is what the tests count.
    """

    varied: Varied
    names: list[str]
    order: list[int]
    baseline: int
    effects: list[Effect]
    warnings: list[str]
    trend: tuple[float, float] | None = None
    unit: str = "replicate"

    def name_of(self, level: int) -> str:
        """Return a level's name with its factor's."""
        return f"{self.varied.title} = {self.names[level]}"

    def differences(self) -> dict[int, float]:
        """Return the difference of each level that has one."""
        diffs = ((at, self.effects[at].diff) for at in self.order if at != self.baseline)
        return {at: diff for at, diff in diffs if diff is not None}

    def is_clear(self, level: int) -> bool:
        """Return whether a level's difference passes its test, or never varies and is not zero."""
        effect = self.effects[level]
        if effect.p is None:
            return effect.why == NO_VARIANCE and bool(effect.diff) and effect.draws >= FEWEST_ALIKE
        return effect.p < ALPHA


def contrast(outline: Outline, metric: str, varied: Varied, metrics: int) -> Contrast | None:
    """Return a factor's comparison, unless it has too many levels. The page compares `metrics`."""
    if varied.continuous:
        # A sample screens many parameters, so by chance alone one of them would often lead.
        screened = sum(other.sampled and other.continuous for other in outline.factors)
        return _by_thirds(outline, metric, varied, screened * metrics if varied.sampled else 1)
    if len(varied.names) > MOST_COMPARED:
        return None
    found = compare(outline.snapshot, metric, varied.factor.name, power=False)
    warnings = warnings_of(outline, found)
    if not any(effect.diff for effect in found.effects):  # The sentence says as much.
        warnings = [warning for warning in warnings if NO_VARIANCE not in warning]
    return Contrast(
        varied,
        varied.names,
        varied.order,
        found.baseline,
        _public(outline, found.effects),
        warnings,
    )


def as_contrast(outline: Outline, found: Comparison) -> Contrast:
    """Return any comparison, which may be by the agents' attributes, without its warnings."""
    swept = (
        v for v in outline.factors if v.factor.name == found.by and v.factor.levels == found.levels
    )
    factor = Factor(found.by, found.by, found.levels, np.arange(len(found.levels)))
    varied = next(swept, None) or outline.varied(factor)
    shown, unit = _public(outline, found.effects), found.drawn
    return Contrast(varied, varied.names, varied.order, found.baseline, shown, [], unit=unit)


def warnings_of(outline: Outline, found: Comparison) -> list[str]:
    """Return a comparison's warnings, less those for which the page has words of its own."""
    own = ("--where", DIFFERENT_STEPS)
    return [outline.public(w) for w in found.warnings if not any(words in w for words in own)]


def _public(outline: Outline, found: list[Effect]) -> list[Effect]:
    return [replace(e, caveat=outline.public(e.caveat)) if e.caveat else e for e in found]


def _by_thirds(outline: Outline, metric: str, varied: Varied, family: int) -> Contrast:
    """Return the comparison, with its p-values adjusted for a `family` of so many."""
    part, names = varied.parts(3)
    replicates = outline.done.shape[1]
    held = [v for v in outline.all_factors if v is not varied and not v.sampled]
    points = outline.combined([v for v in outline.swept if v.sampled])
    found = effects(
        outline.finals(metric).ravel(),
        np.repeat(part, replicates),
        outline.draws.ravel(),
        np.repeat(outline.combined(held), replicates),
        point=np.repeat(points, replicates) if varied.sampled else None,
        power=False,
    )
    snapshot, values = outline.snapshot, outline.finals(metric).ravel()
    level = np.repeat(part, replicates)
    found = [e if e.p is None else replace(e, p=min(e.p * family, 1)) for e in found]
    found = caveats.among_runs(snapshot, found, level, names, values)
    if outline.is_final(metric):
        known = np.isfinite(values)
        found = caveats.with_last_steps(found, snapshot.steps[known], level[known])
    warnings = [f"There is no interval, as {why}." for why in {e.why: 0 for e in found} if why]
    correlation = None
    if varied.sampled and varied.at is not None and not outline.draws.max():
        # Conditions that are crossed with one point are no independent points.
        x, y = varied.at[varied.factor.codes], outline.finals(metric).ravel()
        if tested := trend(group_means(x, points), group_means(y, points)):
            correlation = tested[0], min(tested[1] * family, 1)
    return Contrast(varied, names, list(range(len(names))), 0, found, warnings, correlation)


def writer(contrasts: list[Contrast], otherwise: float) -> Writer:
    """Return a writer with as many digits as the differences and their intervals need."""
    ends = [
        abs(value)
        for one in contrasts
        for effect in one.effects
        for value in (effect.diff, effect.diff_low, effect.diff_high)
        if value is not None
    ]
    return number_format(max(ends, default=0) or otherwise)


class Row(NamedTuple):
    """A figure's row: the level `at` of the contrast `of`, or else that contrast's heading."""

    label: str
    of: int
    at: int | None


def rows_of(contrasts: list[Contrast], shown: list[list[int]] | None = None) -> list[Row]:
    """Return a row for each level that is `shown`, by default for as many as there is room for."""
    rows = []
    for of, one in enumerate(contrasts):
        levels = one.order[: _room(contrasts)] if shown is None else shown[of]
        if len(contrasts) > 1 and levels:
            rows.append(Row(f"<b>{labels.row(one.varied.title)}</b>", of, None))
        rows += [
            Row(labels.row(one.names[at] if len(one.names) > 1 else "all"), of, at) for at in levels
        ]
    return rows


def by_what(contrasts: list[Contrast]) -> str:
    """Return the end of a figure's title."""
    titles = [one.varied.title for one in contrasts if len(one.names) > 1]
    return f", by {listed(titles, 4)}" * bool(titles)


def _room(contrasts: list[Contrast]) -> int:
    return max(MOST_ROWS // len(contrasts), 2)


def forest(metric: str, what: str, contrasts: list[Contrast]) -> list[Figure]:
    """Return the differences in `what` from the baselines, one row to a level."""
    shown, cut = [], False
    for one in contrasts:
        diffs = one.differences()
        largest = sorted(diffs, key=lambda at: -abs(diffs[at]))[: _room(contrasts)]
        cut |= len(largest) < len(diffs)
        shown.append([at for at in one.order if diffs and (at in largest or at == one.baseline)])
    rows = rows_of(contrasts, shown)
    series: dict[str, dict[int, Ends]] = {BASELINE: {}, CLEAR: {}, UNCLEAR: {}, DOUBTED: {}}
    for y, (_, of, at) in enumerate(rows):
        if at == contrasts[of].baseline:
            series[BASELINE][y] = 0, None, None
        elif at is not None:
            e = contrasts[of].effects[at]
            kind = DOUBTED if e.caveat else CLEAR if contrasts[of].is_clear(at) else UNCLEAR
            series[kind][y] = e.diff, e.diff_low, e.diff_high
    title = f"{metric}: difference from the baseline{by_what(contrasts)}"
    names, note = [row.label for row in rows], "Only the largest differences are drawn. " * cut
    if any(effect.last_steps for one in contrasts for effect in one.effects):
        note += f"{DIFFERENT_STEPS}."
    found = dot_plot(title, f"difference in {what}", names, series, of_differences=True)
    return [figure._replace(note=note.strip()) for figure in found]


def means(
    title: str,
    what: str,
    contrasts: list[Contrast],
    beside: tuple[str, str, list[list[float | None]]] | None = None,
) -> list[Figure]:
    """Return each level's mean. `beside` names these and other means, and has the others."""
    rows = rows_of(contrasts)
    levels = {y: (of, at) for y, (_, of, at) in enumerate(rows) if at is not None}
    ours, theirs, others = beside or ("", "", [])
    series = {ours: {y: mean_of(contrasts[of].effects[at]) for y, (of, at) in levels.items()}}
    if others:
        series[theirs] = {y: (others[of][at], None, None) for y, (of, at) in levels.items()}
    cut = len(levels) < sum(len(one.names) for one in contrasts)
    found = dot_plot(title + by_what(contrasts), what, [row.label for row in rows], series)
    return [figure._replace(note="Only the first levels are drawn." * cut) for figure in found]


def table(contrasts: list[Contrast], write: Writer, counted: str = "Runs") -> ReportTable:
    """Return all that `compare` prints."""
    rows = []
    for one in contrasts:
        for at in one.order:
            effect = one.effects[at]
            difference = with_interval(write, effect.diff, effect.diff_low, effect.diff_high, True)
            rows.append(
                [
                    one.name_of(at),
                    f"{effect.n:,}",
                    with_interval(write, effect.mean, effect.mean_low, effect.mean_high),
                    "baseline" if at == one.baseline else difference + " *" * bool(effect.caveat),
                    NONE if effect.effect_size is None else number_format(1)(effect.effect_size),
                    p_value(None if effect.sign_differs else effect.p),
                ]
            )
    header = [
        "Level",
        counted,
        "Mean (95% interval)",
        "Difference (95% interval)",
        "Effect size",
        "p",
    ]
    note = (
        f"The effect size is the difference, in standard deviations of {counted.lower()} within a "
        "condition."
    )
    if any(effect.caveat for one in contrasts for effect in one.effects):
        note += " Losses could explain a difference that has a *."
    return ReportTable(header, rows, note)
