"""The section that opens the report: for each metric, what changed."""

from typing import NamedTuple

import numpy as np

from sim_core.analysis.effects import ONE_REPLICATE, effects
from sim_core.analysis.naming import listed
from sim_core.report import claims, contrasts, indices, studies
from sim_core.report.contrasts import MOST_COMPARED, RESAMPLED, Contrast
from sim_core.report.figures import Finding
from sim_core.report.outline import Outline, Varied
from sim_core.report.wording import count, number_format

MOST_SENTENCES = 3
_ONE_REPLICATE = f"There are no intervals, as {ONE_REPLICATE}."


class AnswerSection(NamedTuple):
    """`warnings` hold for every finding, and `notes` say how they were reached.

    `clear` has the metrics in which a test found a difference.
    """

    findings: list[Finding]
    warnings: list[str]
    notes: list[str]
    clear: list[str] = []


def answer(outline: Outline) -> AnswerSection:
    """Return a finding for each metric, the clear ones first."""
    if not outline.done.any():
        return AnswerSection(
            [Finding("No run has finished, so there is no answer yet", [])], [], []
        )
    leading = [*studies.hypotheses(outline), *studies.audits(outline), *studies.answers(outline)]
    judged = [outcome.name for outcome, _ in outline.snapshot.plan.judges]
    if not (metrics := [metric for metric in outline.metrics if metric not in judged]):
        nothing = (
            "The answers are free text"
            if outline.snapshot.questions
            else "The world reports no metrics"
        )
        return AnswerSection(leading or [Finding(nothing, [])], [], [])
    still = [metric for metric in metrics if metric in outline.unmoved]
    saltelli = outline.sample.get("method") == "saltelli"
    # The points of a Saltelli sample are not independent, as comparing them would assume.
    compared = [varied for varied in outline.factors if not (saltelli and varied.sampled)]
    findings, clear = [], []
    for metric in (metric for metric in metrics if metric not in still):
        own = [indices.apportioned(outline, metric)] if saltelli else []
        own += [_compared(outline, metric, compared)] if compared else []
        findings += own or [_estimated(outline, metric)]
        clear += [metric] * any(finding.clear for finding in own)
    findings.sort(key=lambda finding: not finding.clear)
    notes = _method(outline, compared) + [indices.NOTE] * saltelli if findings else []
    shared = []
    if len(findings) > 1:
        shared = [w for w in findings[0].warnings if all(w in f.warnings for f in findings)]
        findings = [
            f._replace(warnings=[w for w in f.warnings if w not in shared]) for f in findings
        ]
    if still:
        several = outline.done.sum() > 1
        headline = "What did not change" if several else "How the run ended"
        why = [] if several else [_ONE_REPLICATE]
        findings.append(Finding(headline, [_unmoved(outline, metric) for metric in still], why))
    if rest := [metric for metric in outline.all_metrics if metric not in outline.metrics]:
        notes.append(f"The tables have more metrics than this page: {listed(rest)}.")
    if rest := [varied.title for varied in outline.all_factors[len(outline.factors) :]]:
        notes.append(f"Too many factors vary to compare them all. Left out: {listed(rest)}.")
    return AnswerSection(leading + findings, shared, notes, clear)


def _method(outline: Outline, compared: list[Varied]) -> list[str]:
    notes = ["Each metric is taken at its run's last step. The run is the unit, never the agent."]
    described = outline.snapshot.outcomes.values()
    notes += [
        f"{o.name} is {outline.public(o.description)}."
        for o in described
        if o.name in outline.metrics and not o.judge
    ]
    if compared and outline.draws.max():
        notes.append(
            "Runs that share their random draws are compared in pairs. A difference is clear, and "
            "drawn filled, if its p-value is below 0.05 or it is the same in each of three or more "
            "replicates. Each p-value is adjusted (Holm) for the levels of one factor, but not "
            "across factors or metrics. Intervals are not adjusted."
        )
    elif any(varied.continuous and varied.sampled for varied in compared):
        notes.append(
            "A rank correlation (Spearman) is over the sampled points, and holds for this one "
            "replicate's random draws. Its p-value is not adjusted."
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
    if scale := float(np.ptp(known)):
        mean = number_format(scale)(known.mean())
        text = f"{final} differs between replicates only, and averages {mean}."
        return " ".join([text, *_left_out(outline, metric)])
    ends = f"{final} is {number_format(0)(known[0])}"
    if len(known) < len(values):
        runs = f"{len(known):,} of {len(values):,} finished runs"
        return f"{ends} in {runs}, and no finite number in the rest."
    return f"{ends} in all {len(values):,} finished runs." if len(values) > 1 else f"{ends}."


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
    headline = f"{outline.final(metric, 'Final')} averages {write(effect.mean)}"
    return Finding(headline, [sentence], _left_out(outline, metric))


def _compared(outline: Outline, metric: str, factors: list[Varied]) -> Finding:
    each = [contrasts.contrast(outline, metric, varied) for varied in factors]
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
        return Finding(
            f"{outline.final(metric, 'Final')} ranges {extent}", [], warnings, None, table
        )
    sentences = [
        claims.sentence(outline.final(metric), one, outline.others(one.varied), write)
        for one in usable[:MOST_SENTENCES]
    ]
    figure, clear = contrasts.forest(metric, found, write), claims.weight(usable[0])[0]
    return Finding(claims.headline(metric, usable), sentences, warnings, figure, table, clear)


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
