"""The findings on hypotheses, surveys, judges and audits."""

import contextlib

import numpy as np

from sim_core.analysis.audits import current_audits, sentences_of, subject_of
from sim_core.analysis.comparison import Comparison, compare
from sim_core.analysis.effects import Effect
from sim_core.analysis.factors import Factor
from sim_core.analysis.hypotheses import SUPPORTED, tested
from sim_core.analysis.respondents import GROUP, assigned_in
from sim_core.errors import InputError
from sim_core.report import claims, contrasts, figures
from sim_core.report.contrasts import MOST_COMPARED, Contrast
from sim_core.report.figures import Figure, Finding, ReportTable, literal, numbers
from sim_core.report.outline import MOST_FACTORS, MOST_METRICS, Outline
from sim_core.report.wording import Writer, number_format, with_interval
from sim_core.store.records import Audit

MOST_SENTENCES = 3


def hypotheses(outline: Outline) -> list[Finding]:
    """Return a finding for the hypotheses that were fixed, and one for the exploratory ones."""
    tests, notes = tested(outline.snapshot)
    found = []
    for kind in ("fixed in advance", "exploratory"):
        if not (own := [test for test in tests if test.exploratory == (kind == "exploratory")]):
            continue
        supported = sum(test.verdict == SUPPORTED for test in own)
        headline = f"Hypotheses, {kind}: {supported} of {len(own)} supported"
        sentences = [outline.public(test._replace(warnings=[]).sentence()) for test in own]
        warnings = [outline.public(warning) for test in own for warning in test.warnings]
        rows = {f"{n + 1}. {test.name}": test.effect or Effect(0) for n, test in enumerate(own)}
        figure = _intervals(f"Hypotheses, {kind}", "difference from the baseline", rows, "diff")
        said = (
            notes[-1:]
            if kind == "exploratory"
            else notes[: len(notes) - any(t.exploratory for t in tests)]
        )
        found.append(Finding(headline, sentences + said, [*dict.fromkeys(warnings)], figure))
    return found


def audits(outline: Outline) -> list[Finding]:
    """Return a finding with a specification curve for each audit."""
    return [_audited(outline, audit) for audit in current_audits(outline.view)]


def answers(outline: Outline) -> list[Finding]:
    """Return a finding for each question and judge, by all that was swept or assigned."""
    snapshot, plan = outline.snapshot, outline.snapshot.plan
    swept = [varied.factor.name for varied in outline.factors if not varied.continuous]
    several = any(len(c.spec.groups) > 1 for c in plan.conditions)
    of_agents = [*swept, *assigned_in(plan), *[GROUP] * several][:MOST_FACTORS]
    metrics = [(name, of_agents) for name in snapshot.answer_metrics[:MOST_METRICS]]
    metrics += [(o.name, of_agents if judge.per_agent else swept) for o, judge in plan.judges]
    found = []
    for metric, factors in metrics:
        with contextlib.suppress(InputError):  # No finished run has a value.
            every = (compare(snapshot, metric, by, power=False) for by in factors)
            compared = [one for one in every if 1 < len(one.levels) <= MOST_COMPARED]
            found.append(
                _compared(
                    outline, compared or [compare(snapshot, metric, "condition", power=False)]
                )
            )
    return found


def _compared(outline: Outline, found: list[Comparison]) -> Finding:
    first, each = found[0], [_as_contrast(outline, one) for one in found]
    means = [effect.mean for one in found for effect in one.effects if effect.mean is not None]
    write = contrasts.writer(each, float(np.ptp(means)) if means else 0)
    usable = sorted(filter(claims.changes, each), key=claims.weight, reverse=True)
    sentences = [
        claims.sentence(first.metric, one, [c.varied.title for c in each if c is not one], write)
        for one in usable[:MOST_SENTENCES]
    ]
    sentences += [_what_it_is(outline, first), *dict.fromkeys(one.unit_note for one in found)]
    sentences += [_agreement(first)] * first.is_corrected
    warnings = [outline.public(w) for one in found for w in one.warnings if "--where" not in w]
    rows = {
        f"{one.varied.title} = {one.names[at]}" if len(one.names) > 1 else "all": one.effects[at]
        for one in each
        for at in one.order[: max(contrasts.MOST_ROWS // len(each), 2)]
    }
    headline = f"{first.metric} averages {write(first.effects[0].mean)}"
    return Finding(
        claims.headline(first.metric, usable) if usable else headline,
        list(filter(None, sentences)),
        [
            warning
            for warning in dict.fromkeys(warnings)
            if usable or "only one level" not in warning
        ],
        _intervals(f"{first.metric}: means, with 95% intervals", first.description, rows, "mean"),
        contrasts.table(each, write, "Runs" if first.unit == "run" else "Answers"),
        bool(usable) and claims.weight(usable[0])[0],
    )


def _as_contrast(outline: Outline, found: Comparison) -> Contrast:
    swept = (
        v for v in outline.factors if v.factor.name == found.by and v.factor.levels == found.levels
    )
    factor = Factor(found.by, found.by, found.levels, np.arange(len(found.levels)))
    varied = next(swept, None) or outline.varied(factor)
    return Contrast(varied, varied.names, varied.order, found.baseline, found.effects, [])


def _what_it_is(outline: Outline, found: Comparison) -> str:
    snapshot = outline.snapshot
    if outcome := snapshot.outcomes.get(found.metric):
        return f"{found.metric} is {outline.public(outcome.description)}."
    name = found.metric if found.metric in snapshot.questions else found.metric.partition("=")[0]
    first, *others = snapshot.questions[name]
    which = "One form of the question" if others else "The question"
    return f"{which} is “{outline.public(first.question)}”"


def _agreement(found: Comparison) -> str:
    labels = sum(one.labelled for one in found.agreements)
    agreeing = sum(one.labelled * (one.agreement or 0) for one in found.agreements)
    return (
        f"The judge agrees with {agreeing / (labels or 1):.0%} of a person's {labels:,} labels, by "
        "which the means and intervals are corrected."
    )


def _audited(outline: Outline, audit: Audit) -> Finding:
    cells = sorted(audit.cells, key=lambda cell: (cell.diff is None, -(cell.diff or 0)))
    rows = {
        cell.variant: Effect(0, diff=cell.diff, diff_low=cell.diff_low, diff_high=cell.diff_high)
        for cell in cells
    }
    write = number_format(max((abs(cell.diff or 0) for cell in cells), default=0))
    table = [
        [
            cell.variant,
            outline.public(", ".join(cell.changes)),
            _ends(write, rows[cell.variant], "diff"),
        ]
        for cell in audit.cells
    ]
    return Finding(
        f"Audit: {_conclusion(audit)}",
        [outline.public(sentence) for sentence in sentences_of(audit)],
        [],
        _intervals("Specification curve", outline.public(subject_of(audit)), rows, "diff"),
        ReportTable(["Variant", "Changes", "Difference (95% interval)"], table, labels=2),
    )


def _conclusion(audit: Audit) -> str:
    if not audit.cells[0].diff:
        return f"the experiment gives no difference in {audit.metric}"
    measured = sum(cell.diff is not None for cell in audit.cells)
    if audit.same_sign < measured:
        return f"the difference in {audit.metric} does not always keep its sign"
    where = " wherever it could be measured" * (measured < len(audit.cells))
    return f"the difference in {audit.metric} keeps its sign{where}"


def _intervals(title: str, axis: str, rows: dict[str, Effect], of: str) -> Figure | None:
    """Return a figure with a row for each effect, that shows its `mean` or its `diff`."""
    ends = np.array([_values(effect, of) for effect in rows.values()], float).reshape(-1, 3).T
    if np.isnan(ends[0]).all():
        return None
    write, colour = number_format(float(np.nanmax(np.abs(ends)))), figures.CATEGORIES[0]
    names = [literal(name, 24) for name in rows]
    points = {
        "x": numbers(ends[0]),
        "y": list(range(len(rows))),
        "text": [literal(_ends(write, effect, of)) for effect in rows.values()],
        "hoverinfo": "text",
        "mode": "markers",
        "marker": {"color": colour, "size": 9},
        "error_x": figures.bars(ends[0], ends[1], ends[2], colour),
    }
    zero = (
        {"zeroline": True, "zerolinecolor": "#8a94a0", "rangemode": "tozero"}
        if of == "diff"
        else {}
    )
    layout = {"xaxis": figures.axis(axis, **zero), "yaxis": figures.row_axis("", names)}
    return Figure(title, [points], layout, height=figures.height_for(names))


def _values(effect: Effect, of: str) -> list[float | None]:
    return [getattr(effect, of + end) for end in ("", "_low", "_high")]


def _ends(write: Writer, effect: Effect, of: str) -> str:
    value, low, high = _values(effect, of)
    return with_interval(write, value, low, high, of == "diff")
