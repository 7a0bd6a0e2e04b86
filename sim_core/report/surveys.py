"""The findings on agents' answers and judges' verdicts, and those answers beside people's."""

import contextlib
from typing import Any

import numpy as np

from sim_core.analysis.answers import answers_to, means_by, options_of
from sim_core.analysis.comparison import RUN, Comparison, compare
from sim_core.analysis.factors import CONDITION
from sim_core.analysis.humans import People
from sim_core.analysis.inference import Reals
from sim_core.analysis.naming import listed, number_format
from sim_core.analysis.outcomes import outcomes
from sim_core.analysis.respondents import GROUP, assigned_in
from sim_core.analysis.sample import Entries, Sample
from sim_core.errors import InputError
from sim_core.report import claims, contrasts, figures
from sim_core.report.contrasts import MOST_COMPARED, Contrast
from sim_core.report.dot_plots import stacked_shares
from sim_core.report.figures import Figure, Finding, ReportTable
from sim_core.report.outline import MOST_FACTORS, MOST_METRICS, Outline

MOST_POINTS = 11
_NO_ANSWER = "#b4bcc6"


def answers(outline: Outline) -> list[Finding]:
    """Return a finding for each question and judge, by all that was swept or assigned."""
    snapshot, found, drawn = outline.snapshot, [], set()
    judged = [outcome.name for outcome, _ in snapshot.plan.judges]
    for metric in (*snapshot.answer_metrics[:MOST_METRICS], *judged):
        with contextlib.suppress(InputError):  # No finished run has a value.
            compared = _comparisons(outline, metric, _factors(outline, metric))
            each = [contrasts.as_contrast(outline, one) for one in compared]
            finding = _compared(outline, compared, each)
            if (name := _question_of(outline, metric)) not in drawn:
                drawn.add(name)
                shares = _distribution(outline, metric, compared, each)
                finding = finding._replace(figures=shares + finding.figures)
            found.append(finding)
    return found


def beside_people(outline: Outline, people: People) -> list[Finding]:
    """Return a finding for each question or metric that people have too. Raises `InputError`."""
    snapshot = outline.snapshot
    every = [*snapshot.answer_metrics, *snapshot.metrics]
    if not (shared := [name for name in every if people.has(_question_of(outline, name))]):
        names = listed([*{_question_of(outline, name): 0 for name in every}], joint="or")
        raise InputError(f"--against needs a column named after a question or metric: {names}.")
    swept = [varied.factor.name for varied in outline.factors]
    found = []
    for metric in shared[:MOST_METRICS]:
        factors = [by for by in _factors(outline, metric) if by in swept or people.has(by)]
        found.append(_beside(outline, _comparisons(outline, metric, factors, against=people)))
    return found


def _question_of(outline: Outline, metric: str) -> str:
    is_share = metric not in (*outline.snapshot.questions, *outline.snapshot.metrics)
    return metric.partition("=")[0] if is_share else metric


def _factors(outline: Outline, metric: str) -> list[str]:
    """Return what was swept and, if agents have values of their own, what was assigned to them."""
    snapshot, plan = outline.snapshot, outline.snapshot.plan
    names = [varied.factor.name for varied in outline.factors if not varied.continuous]
    per_agent = [outcome.name for outcome, judge in plan.judges if judge.per_agent]
    if metric in (*snapshot.answer_metrics, *per_agent):
        names += [
            *assigned_in(plan),
            *[GROUP] * any(len(c.spec.groups) > 1 for c in plan.conditions),
        ]
    return names[:MOST_FACTORS]


def _comparisons(
    outline: Outline, metric: str, factors: list[str], **options: Any
) -> list[Comparison]:
    def by(name: str) -> Comparison:
        return compare(outline.snapshot, metric, name, power=False, **options)

    found = [one for one in map(by, factors) if 1 < len(one.levels) <= MOST_COMPARED]
    return found or [by(CONDITION)]


def _warnings(outline: Outline, found: list[Comparison]) -> list[str]:
    every = (warning for one in found for warning in contrasts.warnings_of(outline, one))
    return [warning for warning in dict.fromkeys(every) if "only one level" not in warning]


def _compared(outline: Outline, found: list[Comparison], each: list[Contrast]) -> Finding:
    first = found[0]
    means = [effect.mean for one in found for effect in one.effects if effect.mean is not None]
    write = contrasts.writer(each, float(np.ptp(means)) if means else 0)
    usable = sorted(filter(claims.changes, each), key=claims.weight, reverse=True)
    sentences = [
        claims.sentence(first.metric, one, [c.varied.title for c in each if c is not one], write)
        for one in usable[: claims.MOST_SENTENCES]
    ]
    sentences += dict.fromkeys(one.unit_note for one in found)
    sentences += [_agreement(first)] * first.is_corrected
    caveat = claims.caveat(usable or each)
    headline = f"{first.metric} averages {write(first.effects[0].mean)}{caveat}"
    if first.effects[0].mean is None:
        headline = f"{first.metric} has too few answers to compare"
    raw = [[one.uncorrected_mean for one in of.agreements] for of in found]
    beside = ("corrected by the labels", "the judge alone", raw) if first.is_corrected else None
    return Finding(
        claims.headline(first.metric, usable) if usable else headline,
        list(filter(None, sentences)),
        _warnings(outline, found),
        contrasts.means(f"{first.metric}: means", first.description, each, beside),
        contrasts.table(each, write, "Runs" if first.unit == RUN else "Answers"),
        claims.stands(usable),
        first.metric,
        caveat,
    )


def _agreement(found: Comparison) -> str:
    labels = sum(one.labelled for one in found.agreements)
    agreeing = sum(one.labelled * (one.agreement or 0) for one in found.agreements)
    return (
        f"The judge agrees with {agreeing / (labels or 1):.0%} of a person's {labels:,} labels, by "
        "which the means and intervals are corrected."
    )


def _distribution(
    outline: Outline, metric: str, found: list[Comparison], each: list[Contrast]
) -> list[Figure]:
    """Return how often each answer or verdict was given at each level, if there are few."""
    snapshot, name = outline.snapshot, _question_of(outline, metric)
    entries = Entries(snapshot, outcomes(snapshot, metric))
    given, is_ordered = _choices(outline, name, entries.values)
    if not 0 < len(given) <= (MOST_POINTS if is_ordered else figures.MOST_LINES):
        return []
    colours = figures.colours(len(given), ordered=is_ordered)
    is_asked = snapshot.done[entries.run]
    if (missing := np.isnan(entries.values) & is_asked).any():
        given, colours = given | {"none usable": missing.astype(float)}, [*colours, _NO_ANSWER]
    rows = contrasts.rows_of(each)
    level = [np.where(is_asked, Sample(entries, one.by, {}, None).level, -1) for one in found]
    shares = {}
    for choice, values in given.items():
        by_level = [
            means_by(at[at >= 0], values[at >= 0], len(one.levels))
            for at, one in zip(level, found, strict=True)
        ]
        shares[choice] = np.array([np.nan if r.at is None else by_level[r.of][r.at] for r in rows])
    what = "verdicts" if name in snapshot.outcomes else "answers"
    title = f"{name}: {what}{contrasts.by_what(each)}"
    return [stacked_shares(title, [row.label for row in rows], shares, colours, what)]


def _choices(outline: Outline, name: str, values: Reals) -> tuple[dict[str, Reals], bool]:
    """Return, by answer, 1 for the entries that gave it, and whether the answers have an order."""
    snapshot = outline.snapshot
    points: dict[int, str] = {}
    if (outcome := snapshot.outcomes.get(name)) and (judge := outcome.judge):
        points = dict(enumerate(judge.options or ())) or _points(judge.scale, {})
        is_ordered = not judge.options
    else:
        forms, is_ordered = snapshot.questions[name], True
        if options := options_of(forms):
            if any(form.several or not form.options for form in forms):
                return {}, False
            each = (np.nan_to_num(answers_to(snapshot, name, o, None).values) for o in options)
            return dict(zip(options, each, strict=True)), False
        for form in forms:
            points |= _points(form.scale, form.labels)
    return {points[at]: (values == at).astype(float) for at in sorted(points)}, is_ordered


def _points(scale: tuple[int, int] | None, labels: dict[int, str]) -> dict[int, str]:
    points = range(scale[0], scale[1] + 1)[: MOST_POINTS + 1] if scale else ()
    return {at: f"{at} {labels.get(at, '')}".strip() for at in points}


def _beside(outline: Outline, found: list[Comparison]) -> Finding:
    first, each = found[0], [contrasts.as_contrast(outline, one) for one in found]
    pairs = [
        (one.name_of(at), one.effects[at].mean, of.humans[at])
        for one, of in zip(each, found, strict=True)
        for at in one.order
    ]
    gaps = {
        name: ours - theirs.human_mean
        for name, ours, theirs in pairs
        if ours is not None and theirs.human_mean is not None
    }
    write, ratio = number_format(max(map(abs, gaps.values()), default=0)), number_format(1)
    caveat, headline = claims.caveat(each), f"{first.metric} has no level with people's answers"
    if gaps:
        name = max(gaps, key=lambda name: abs(gaps[name]))
        side = f"{write(abs(gaps[name]))} {'above' if gaps[name] > 0 else 'below'} people's"
        headline = f"The mean of {first.metric} is {side}"
        headline += f" at {name}, where the gap is widest" * (len(gaps) > 1)
    sentences = []
    if ratios := [theirs.sd_ratio for *_, theirs in pairs if theirs.sd_ratio is not None]:
        extent = " to ".join({ratio(end): 0 for end in (min(ratios), max(ratios))})
        sentences.append(f"The simulated values spread {extent} times as widely as people's.")
    table = [
        [
            name,
            write(ours),
            write(b.human_mean),
            f"{b.human_n:,}",
            ratio(b.sd_ratio),
            write(b.distance),
        ]
        for name, ours, b in pairs
    ]
    header = ["Level", "Simulated mean", "People's mean", "People", "Ratio of spreads", "Distance"]
    beside = "simulated", "people", [[one.human_mean for one in of.humans] for of in found]
    return Finding(
        headline + caveat,
        [*sentences, "People's means have no bars, as their sampling design is not known."],
        _warnings(outline, found),
        contrasts.means(f"{first.metric}: beside people", first.description, each, beside),
        ReportTable(
            header,
            table,
            "The distance is the Wasserstein distance between the two distributions of answers.",
        ),
        metric=first.metric,
        caveat=caveat,
        label="Beside people's answers",
    )
