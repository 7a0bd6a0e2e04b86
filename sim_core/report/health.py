"""Whether the results can be trusted: failures, unusable replies, and what the models cost."""

from collections.abc import Sized
from typing import NamedTuple

from sim_core.analysis.naming import listed, shortened
from sim_core.analysis.status import Summary
from sim_core.report.figures import ReportTable
from sim_core.report.outline import Outline
from sim_core.report.wording import count, share
from sim_core.store.records import Usage

MOST_ROWS = 20


class Health(NamedTuple):
    """`alerts` are what a reader must know before the answer. `tables` are by title."""

    verdict: str
    alerts: list[str]
    tables: dict[str, ReportTable]


def health(outline: Outline, summary: Summary) -> Health:
    """Return the section."""
    runs, models = summary.runs, summary.models.values()
    decisions, invalid = sum(u.decisions for u in models), sum(u.invalid for u in models)
    alerts, fine = [], []
    if runs["done"] < runs["total"]:
        rest = listed([f"{runs[s]:,} {s}" for s in ("failed", "paused", "pending") if runs[s]])
        alerts.append(
            f"{runs['done']:,} of {count(runs['total'], 'run')} finished ({rest}). "
            "Means and figures are of finished runs only."
        )
    else:
        fine.append(
            f"All {runs['total']:,} runs finished." if runs["done"] > 1 else "The run finished."
        )
    if summary.running:
        alerts.append("The sweep was still running when this page was written.")
    elif summary.stopped_because and runs["done"] < runs["total"]:
        alerts.append(f"The sweep stopped: {outline.public(summary.stopped_because)}")
    if invalid:
        alerts.append(
            f"{share(invalid, decisions)} of {decisions:,} model decisions had no usable reply."
        )
    elif decisions:
        fine.append(f"Every model decision ({decisions:,} in all) had a usable reply.")
    elif not summary.model_calls:
        fine.append("No model was called.")
    alerts += [sentence.replace("`", "") for sentence in summary.losses.sentences()]
    tables = {
        "Why runs failed": _failures(outline, summary),
        "Where the trouble is": _trouble(outline),
        "Survey answers": _surveys(outline, summary),
        "Models": _models(outline, summary),
    }
    return Health(" ".join([*alerts, *fine]), alerts, {k: t for k, t in tables.items() if t.rows})


def _failures(outline: Outline, summary: Summary) -> ReportTable:
    rows = [[outline.public(f.cause), f.run_id, f"{f.runs:,}"] for f in summary.failures]
    return ReportTable(
        ["Cause", "One of the runs", "Runs"], rows[:MOST_ROWS], _rest(rows, "causes"), 2
    )


def _trouble(outline: Outline) -> ReportTable:
    snapshot, (conditions, replicates) = outline.snapshot, outline.done.shape
    failed, decisions, invalid = (
        counts.reshape(conditions, replicates).sum(axis=1).tolist()
        for counts in (snapshot.failed, *snapshot.replies.T[:2])
    )
    if conditions < 2 or not (any(failed) or any(invalid)):
        return ReportTable([], [])
    worst = sorted(
        range(conditions), key=lambda at: (-failed[at], -invalid[at] / max(decisions[at], 1))
    )
    width = 3 if any(decisions) else 2
    rows = [
        [outline.name_of(at), share(failed[at], replicates), share(invalid[at], decisions[at])]
        for at in worst[:MOST_ROWS]
    ]
    header = [outline.unit.capitalize(), "Failed runs", "Invalid decisions"]
    return ReportTable(
        header[:width], [row[:width] for row in rows], _rest(worst, f"{outline.unit}s")
    )


def _surveys(outline: Outline, summary: Summary) -> ReportTable:
    rows = [
        [
            *(shortened(outline.public(text), 80) for text in (of.condition, of.question)),
            f"{of.total:,}",
            *(f"{number:,}" for number in (of.invalid, of.refused, of.not_reached)),
        ]
        for of in summary.losses.worst_surveys(MOST_ROWS)
    ]
    header = ["Condition", "Question", "Addressed", "Invalid", "Refused", "Not reached"]
    return ReportTable(header, rows, _rest(summary.losses.surveys, "rows"), 2)


def _models(outline: Outline, summary: Summary) -> ReportTable:
    rows = [
        [
            shortened(outline.public(name), 80),
            _cost(usage),
            f"{usage.calls:,}",
            f"{usage.decisions:,}",
            share(usage.repaired, usage.decisions),
            share(usage.invalid, usage.decisions),
        ]
        for name, usage in summary.models.items()
    ]
    note = (
        "A repaired decision needed the question asked again. An invalid one never got a usable "
        "reply. The cost is that of the replies behind this page."
    )
    return ReportTable(
        ["Model", "Cost (USD)", "Calls", "Decisions", "Repaired", "Invalid"], rows, note
    )


def _cost(usage: Usage) -> str:
    cost = usage.cost_usd
    known = (
        f"{cost:,.2f}" if cost >= 1 or not cost else f"{cost:.4f}" if cost >= 1e-4 else "< 0.0001"
    )
    if not usage.unpriced:
        return known
    if usage.unpriced == usage.calls:
        return "unknown"
    return f"{known}, and {count(usage.unpriced, 'call')} of unknown cost"


def _rest(rows: Sized, what: str) -> str:
    return f"These are the worst {MOST_ROWS} of {len(rows):,} {what}." * (len(rows) > MOST_ROWS)
