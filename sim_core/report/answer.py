"""The section that opens the report: for each metric, what changed."""

from functools import partial
from typing import NamedTuple

import numpy as np

from sim_core.analysis.cautions import DIFFERENT_STEPS
from sim_core.analysis.effects import ONE_REPLICATE, effects
from sim_core.analysis.humans import People
from sim_core.analysis.naming import listed, number_format
from sim_core.analysis.outcomes import LENGTH
from sim_core.errors import count
from sim_core.report import claims, contrasts, indices, studies, surveys
from sim_core.report.calibration import calibrated
from sim_core.report.contrasts import MOST_COMPARED, RESAMPLED, Contrast
from sim_core.report.figures import Finding
from sim_core.report.outline import Outline, Varied
from sim_core.report.wording import span

_ONE_REPLICATE = f"There are no intervals, as {ONE_REPLICATE}."


class AnswerSection(NamedTuple):
    """`warnings` hold for every metric's finding, and `notes` say how they were reached."""

    findings: list[Finding]
    warnings: list[str] = []
    notes: list[str] = []


def answer(outline: Outline, curves: list[Finding], people: People | None) -> AnswerSection:
    """Return the findings, first those that the experiment is about. `curves` are of learning."""
    snapshot = outline.snapshot
    if not outline.done.any():
        return AnswerSection([Finding("No run has finished, so there is no answer yet", [])])
    leading = surveys.beside_people(outline, people) if people else []
    if outline.search:
        # A search chooses its points by their results, so comparing them would mislead.
        return AnswerSection([*leading, calibrated(outline)])
    tested, how_fixed = studies.hypotheses(outline)
    leading += [*tested, *studies.audits(outline)]
    section = _of_metrics(outline)
    findings = sorted([*surveys.answers(outline), *section.findings], key=partial(_place, outline))
    chosen = sum(outline.rank(finding.metric) < 2 for finding in findings)
    nothing = "The answers are free text" if snapshot.questions else "The world reports no metrics"
    every = [*leading, *findings[:chosen], *curves, *findings[chosen:]]
    return section._replace(
        findings=every or [Finding(nothing, [])], notes=how_fixed + section.notes
    )


def _place(outline: Outline, finding: Finding) -> tuple[int, int]:
    """An outcome keeps its place whatever came of it, so that the page picks no winner."""
    rank, outcomes = outline.rank(finding.metric), list(outline.snapshot.outcomes)
    if finding.metric in outcomes:
        return rank, outcomes.index(finding.metric)
    return rank, not finding.clear or outline.is_length(finding.metric)


def _of_metrics(outline: Outline) -> AnswerSection:
    snapshot = outline.snapshot
    judged = [outcome.name for outcome, _ in snapshot.plan.judges]
    awaited = [name for name, outcome in snapshot.outcomes.items() if not outcome.values]
    metrics = [metric for metric in outline.metrics if metric not in (*judged, *awaited)]
    still = [metric for metric in metrics if metric in outline.unmoved]
    moved = [metric for metric in metrics if metric not in still]
    saltelli = outline.sample.get("method") == "saltelli"
    # The points of a Saltelli sample are not independent, as comparing them would assume.
    compared = [varied for varied in outline.factors if not (saltelli and varied.sampled)]
    if compared and _worlds_end_runs(outline):
        moved.insert(1, LENGTH)
    findings = []
    for metric in moved:
        own = [indices.apportioned(outline, metric)] if saltelli and metric in metrics else []
        own += [_compared(outline, metric, compared, len(moved))] if compared else []
        findings += [f._replace(metric=metric) for f in own or [_estimated(outline, metric)]]
    notes = _method(outline, compared) + [indices.NOTE] * saltelli if findings else []
    shared = []
    if len(findings) > 1:
        shared = [w for w in findings[0].warnings if all(w in f.warnings for f in findings)]
        findings = [
            f._replace(warnings=[w for w in f.warnings if w not in shared]) for f in findings
        ]
    findings += [
        Finding(_unmoved(outline, metric).removesuffix("."), [], metric=metric)
        for metric in still
        if metric in snapshot.outcomes
    ]
    if still := [metric for metric in still if metric not in snapshot.outcomes]:
        several = outline.done.sum() > 1
        headline = "What did not change" if several else "How the run ended"
        meanings = {m: outline.meaning(m).removeprefix(f"{m}: ") for m in still}
        sentences = [_unmoved(outline, m) + f" ({of})" * bool(of) for m, of in meanings.items()]
        findings.append(Finding(headline, sentences, [] if several else [_ONE_REPLICATE]))
    if awaited:
        when = ["Outcomes are worked out when the sweep ends."]
        findings.append(Finding(f"No value of {listed(awaited, 6, 'or')} yet", when))
    if rest := [metric for metric in outline.all_metrics if metric not in outline.metrics]:
        notes.append(f"The tables have more metrics than this page: {listed(rest)}.")
    if rest := [varied.title for varied in outline.all_factors[len(outline.factors) :]]:
        notes.append(f"Too many factors vary to compare them all. Left out: {listed(rest)}.")
    return AnswerSection(findings, shared, notes)


def _worlds_end_runs(outline: Outline) -> bool:
    """Return whether how long a run lasts is itself a result."""
    horizons = {condition.spec.steps for condition in outline.snapshot.plan.conditions}
    return len(horizons) == 1 and outline.is_length(LENGTH) and not outline.is_unmoved(LENGTH)


def _method(outline: Outline, compared: list[Varied]) -> list[str]:
    notes = ["Each metric is taken at its run's last step. The run is the unit, never the agent."]
    is_screened = any(varied.continuous and varied.sampled for varied in compared)
    if compared and outline.draws.max():
        notes.append(
            "Runs that share their random draws are compared in pairs. A difference is clear, and "
            "drawn filled, if its p-value is below 0.05 or it is the same in each of three or more "
            "replicates. Each p-value is adjusted (Holm) for the levels of one factor"
            + ", but not across factors or metrics" * (not is_screened)
            + ". Intervals are not adjusted."
        )
    elif is_screened:
        notes.append(
            "A rank correlation (Spearman) is over the sampled points, and holds for this one "
            "replicate's random draws."
        )
    if is_screened:
        notes.append(
            "The p-values of sampled parameters are adjusted (Bonferroni) for the number of such "
            "parameters and of metrics."
        )
    if any(varied.continuous for varied in compared):
        notes.append("A number that has many values is compared by its thirds.")
    if outline.arms and RESAMPLED in outline.arms.names:
        notes.append("The arm resampled changes only the model's samples, so it shows chance.")
    return notes


def _unmoved(outline: Outline, metric: str) -> str:
    values = outline.finals(metric)[outline.done]
    known, final = values[np.isfinite(values)], outline.final(metric, "Final")
    if not len(known):
        return f"No finished run ends with a finite value of {metric}."
    caveat = outline.caveat(outline.finals(metric))
    if scale := float(np.ptp(known)):
        mean = number_format(scale)(known.mean())
        text = f"{final} differs between replicates only, and averages {mean}{caveat}."
        return " ".join([text, *_left_out(outline, metric)])
    ends = f"{final} is {number_format(0)(known[0])}"
    if len(known) < len(values):
        runs = f"{len(known):,} of {len(values):,} finished runs"
        return f"{ends} in {runs}, and no finite number in the rest."
    return ends + f" in all {len(values):,} finished runs" * (len(values) > 1) + f"{caveat}."


def _left_out(outline: Outline, metric: str) -> list[str]:
    missing = int(np.isnan(outline.finals(metric)[outline.done]).sum())
    text = f"Left out, as {metric} is no finite number there: {count(missing, 'run')}."
    return [text] if missing else []


def _extent(outline: Outline, metric: str) -> tuple[str, float]:
    low, high = np.nanmin(outline.finals(metric)), np.nanmax(outline.finals(metric))
    write = number_format(scale := float(high) - float(low))
    return f"from {write(low)} to {write(high)}", scale


def _estimated(outline: Outline, metric: str) -> Finding:
    values = outline.finals(metric).ravel()
    (effect,) = effects(values, np.zeros(len(values), int), outline.draws.ravel())
    extent, scale = _extent(outline, metric)
    write, sentence = number_format(scale), f"Its {effect.n:,} runs range {extent}."
    if effect.mean_low is not None:
        interval = f"{write(effect.mean_low)} to {write(effect.mean_high)}"
        sentence = f"The 95% interval of that mean is {interval}. {sentence}"
    caveat, steps = outline.caveat(values), outline.snapshot.steps[np.isfinite(values)]
    if outline.is_final(metric) and np.ptp(steps):
        sentence += f" {DIFFERENT_STEPS}: {span(steps.min(), steps.max())}."
    headline = f"{outline.final(metric, 'Final')} averages {write(effect.mean)}{caveat}"
    return Finding(headline, [sentence], _left_out(outline, metric), caveat=caveat)


def _compared(outline: Outline, metric: str, factors: list[Varied], metrics: int) -> Finding:
    each = [contrasts.contrast(outline, metric, varied, metrics) for varied in factors]
    found = [one for one in each if one]
    warnings = [
        f"{varied.title} has over {MOST_COMPARED} levels, too many to compare here."
        for varied, one in zip(factors, each, strict=True)
        if not one
    ]
    if all(one.varied.continuous for one in found):
        warnings += _left_out(outline, metric)
    warnings += _warnings(outline, found)
    usable = sorted(filter(claims.changes, found), key=claims.weight, reverse=True)
    extent, scale = _extent(outline, metric)
    write = contrasts.writer(found, scale)
    table = contrasts.table(found, write) if found else None
    if not usable:
        caveat = claims.caveat(found)
        headline = f"{outline.final(metric, 'Final')} ranges {extent}{caveat}"
        return Finding(headline, [], warnings, table=table, caveat=caveat)
    sentences = [
        claims.sentence(outline.final(metric), one, outline.others(one.varied), write)
        for one in usable[: claims.MOST_SENTENCES]
    ]
    headline, drawn = (
        claims.headline(metric, usable),
        contrasts.forest(metric, outline.final(metric), found),
    )
    clear, caveat = claims.stands(usable), claims.caveat(usable)
    return Finding(headline, sentences, warnings, drawn, table, clear, caveat=caveat)


def _warnings(outline: Outline, found: list[Contrast]) -> list[str]:
    """Return the comparisons' warnings once each, under their factor unless all have them."""
    warnings = []
    for one in found:
        for warning in one.warnings:
            if ONE_REPLICATE in warning and not outline.draws.max():
                warning = _ONE_REPLICATE
            elif not all(warning in other.warnings for other in found):
                warning = f"{one.varied.title}: {warning}"
            warnings.append(warning)
    return list(dict.fromkeys(warnings))
