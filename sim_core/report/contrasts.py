"""`compare` for each factor, and those comparisons as a figure and a table."""

from typing import NamedTuple

import numpy as np

from sim_core.analysis.comparison import compare
from sim_core.analysis.effects import NO_VARIANCE, Effect, effects
from sim_core.analysis.inference import ALPHA, group_means, trend
from sim_core.report import figures
from sim_core.report.figures import Figure, ReportTable, literal, numbers
from sim_core.report.outline import Outline, Varied
from sim_core.report.wording import NONE, Writer, number_format, p_value, with_interval

MOST_COMPARED = 200
MOST_ROWS = 24
# By chance, a yes or no differs alike in two replicates one time in 8, and in three one in 32.
FEWEST_ALIKE = 3
RESAMPLED = "resampled"


class Contrast(NamedTuple):
    """A factor's levels against the one at `baseline`. `order` sorts them for showing.

    `trend` is a rank correlation and its p-value, for a sample that has no replicates to test by.
    """

    varied: Varied
    names: list[str]
    order: list[int]
    baseline: int
    effects: list[Effect]
    warnings: list[str]
    trend: tuple[float, float] | None = None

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


def contrast(outline: Outline, metric: str, varied: Varied) -> Contrast | None:
    """Return a factor's comparison, unless it has too many levels."""
    if varied.continuous:
        return _by_thirds(outline, metric, varied)
    if len(varied.names) > MOST_COMPARED:
        return None
    found = compare(outline.snapshot, metric, varied.factor.name, power=False)
    # The page has its own words for `diff_range`, and its reader has no --where.
    warnings = [outline.public(warning) for warning in found.warnings if "--where" not in warning]
    if not any(effect.diff for effect in found.effects):  # The sentence says as much.
        warnings = [warning for warning in warnings if NO_VARIANCE not in warning]
    return Contrast(varied, varied.names, varied.order, found.baseline, found.effects, warnings)


def _by_thirds(outline: Outline, metric: str, varied: Varied) -> Contrast:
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
    warnings = [f"There is no interval, as {why}." for why in {e.why: 0 for e in found} if why]
    correlation = None
    if varied.sampled and varied.at is not None and not outline.draws.max():
        # Conditions that are crossed with one point are no independent points.
        x, y = varied.at[varied.factor.codes], outline.finals(metric).ravel()
        correlation = trend(group_means(x, points), group_means(y, points))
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


def forest(metric: str, contrasts: list[Contrast], write: Writer) -> Figure | None:
    """Return the differences from the baselines, one row to a level."""
    rows: list[tuple[Contrast, int | None]] = []
    room, cut = max(MOST_ROWS // len(contrasts), 2), False
    for one in contrasts:
        diffs = one.differences()
        largest = sorted(diffs, key=lambda at: -abs(diffs[at]))[:room]
        cut |= len(largest) < len(diffs)
        if diffs:
            rows += [(one, None)] * (len(contrasts) > 1)
            rows += [(one, at) for at in one.order if at in largest or at == one.baseline]
    if not rows:
        return None
    names = [
        f"<b>{literal(one.varied.title, 22)}</b>"
        if at is None
        else literal(one.names[at] + " (baseline)" * (at == one.baseline), 24)
        for one, at in rows
    ]
    data: list[figures.Json] = []
    for clear, colour in ((True, figures.CATEGORIES[0]), (False, figures.GREY)):
        own = {
            y: one.effects[at]
            for y, (one, at) in enumerate(rows)
            if at is not None and at != one.baseline and one.is_clear(at) == clear
        }
        ends = [(e.diff, e.diff_low, e.diff_high) for e in own.values()]
        diff, low, high = np.array(ends, float).reshape(-1, 3).T
        marker = {"color": colour if clear else "#fff", "line": {"color": colour, "width": 1.5}}
        data.append(
            {
                "x": numbers(diff),
                "y": list(own),
                "text": [literal(with_interval(write, *end, signed=True)) for end in ends],
                "hoverinfo": "text",
                "mode": "markers",
                "marker": marker | {"size": 9},
                "error_x": figures.bars(diff, low, high, colour),
            }
        )
    bases = [y for y, (one, at) in enumerate(rows) if at == one.baseline]
    square = {"color": figures.GREY, "size": 6, "symbol": "square"}
    data.append({"x": [0] * len(bases), "y": bases, "mode": "markers", "marker": square})
    data[-1]["hoverinfo"] = "skip"
    zero = {"zeroline": True, "zerolinecolor": "#8a94a0"}
    title = contrasts[0].varied.title if len(contrasts) == 1 else "level"
    layout = {
        "xaxis": figures.axis("difference in final value", **zero),
        "yaxis": figures.row_axis(title, names),
    }
    note = "Only the largest differences are drawn." * cut
    return Figure(
        f"{metric}: difference from the baseline", data, layout, note, figures.height_for(names)
    )


def table(contrasts: list[Contrast], write: Writer, counted: str = "Runs") -> ReportTable:
    """Return all that `compare` prints."""
    rows = []
    for one in contrasts:
        for at in one.order:
            effect = one.effects[at]
            difference = with_interval(write, effect.diff, effect.diff_low, effect.diff_high, True)
            rows.append(
                [
                    f"{one.varied.title} = {one.names[at]}",
                    f"{effect.n:,}",
                    with_interval(write, effect.mean, effect.mean_low, effect.mean_high),
                    "baseline" if at == one.baseline else difference,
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
    )
    note += "condition."
    return ReportTable(header, rows, note)
