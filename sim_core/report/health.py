"""Whether the results can be trusted: failures, unusable replies, and what the models cost."""

from collections import Counter, defaultdict
from collections.abc import Sized
from typing import NamedTuple

from sim_core.analysis.naming import listed, shortened
from sim_core.analysis.status import Summary, cause_of
from sim_core.errors import count
from sim_core.experiment.spec import Run
from sim_core.policies.generation import CUT_OFF_ADVICE
from sim_core.report.figures import ReportTable, RunLink
from sim_core.report.outline import Outline
from sim_core.report.rejections import (
    MOST_CALLS,
    MOST_RUNS,
    Rejected,
    refused_calls,
    rejected_replies,
)
from sim_core.report.wording import share, spread
from sim_core.store.records import Usage

MOST_ROWS = 20
MOST_FAILURES, MOST_LINKS = 100, 50
MOST_EXAMPLES = 3

_OF_A_SAMPLE = (
    f"The counts are of a sample: about {MOST_CALLS:,} calls at most, in up to {MOST_RUNS} of the "
    "runs with the most trouble."
)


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
        alerts.append("The sweep was still running when these findings were worked out.")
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
    alerts += [outline.public(sentence) for sentence in summary.losses.sentences()]
    tables = {
        "Why runs failed": _failures(outline),
        "Why replies were invalid": _rejections(outline, summary),
        "Why tool calls were refused": _refusals(outline, summary),
        "Where the trouble is": _trouble(outline),
        "Survey answers": _surveys(outline, summary),
        "Models": _models(outline, summary),
    }
    return Health(" ".join([*alerts, *fine]), alerts, {k: t for k, t in tables.items() if t.rows})


def _failures(outline: Outline) -> ReportTable:
    """Return the failed runs by condition and cause."""
    found: dict[tuple[int, str], list[Run]] = defaultdict(list)
    for row, progress in enumerate(outline.snapshot.progress):
        if progress and progress.error:
            found[row // outline.done.shape[1], cause_of(progress.error)].append(
                outline.view.runs[row]
            )
    # Every cause gets a row before any gets its second.
    seen, ranks = Counter[str](), {}
    for key in found:
        ranks[key], seen[key[1]] = seen[key[1]], seen[key[1]] + 1
    shown = sorted(sorted(found, key=ranks.__getitem__)[:MOST_FAILURES])
    rows: list[list[str | list[RunLink]]] = [
        [
            outline.name_of(at),
            outline.public(cause),
            [RunLink(f"replicate {r.replicate}", r.run_id) for r in found[at, cause][:MOST_LINKS]],
        ]
        for at, cause in shown
    ]
    listed_runs = sum(min(len(found[key]), MOST_LINKS) for key in shown)
    total = sum(map(len, found.values()))
    note = f"These are {listed_runs:,} of {total:,} runs. The column runs.error has them all."
    header = [outline.unit.capitalize(), "Cause", "Transcripts"]
    return ReportTable(header, rows, note * (listed_runs < total), 3)


def _rejections(outline: Outline, summary: Summary) -> ReportTable:
    kinds = rejected_replies(outline, summary.losses)
    rows = [
        [*row, f"{sum(one.was_last for one in some):,}"]
        for row, some in zip(_with_examples(outline, kinds), kinds, strict=False)
    ]
    note = f"{_OF_A_SAMPLE} After a last try, the model was not asked again."
    if any(usage.cut_off for usage in summary.models.values()):
        note += f" {CUT_OFF_ADVICE}"
    return ReportTable(["Why", "Examples", "Replies", "Last tries"], rows, note, 2)


def _refusals(outline: Outline, summary: Summary) -> ReportTable:
    rows = _with_examples(outline, refused_calls(outline, summary.losses))
    return ReportTable(["Why", "Examples", "Calls"], rows, _OF_A_SAMPLE, 2)


def _with_examples(
    outline: Outline, kinds: list[list[Rejected]]
) -> list[list[str | list[RunLink]]]:
    """Return a row for each of the first kinds: its fault, some examples, and its count."""
    position = {id(c): at for at, c in enumerate(outline.snapshot.plan.conditions)} if kinds else {}

    def example(one: Rejected) -> RunLink:
        where = f"{outline.name_of(position[id(one.run.condition)])}, step {one.step:,}"
        return RunLink(where, one.run.run_id, shortened(one.text, 240) or "(nothing)")

    def row(kind: list[Rejected]) -> list[str | list[RunLink]]:
        shown = spread([*{one.text: one for one in kind[::-1]}.values()][::-1], MOST_EXAMPLES)
        why = shortened(outline.public(shown[0].why), 240)
        return [why, list(map(example, shown)), f"{len(kind):,}"]

    return list(map(row, kinds[:MOST_ROWS]))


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
