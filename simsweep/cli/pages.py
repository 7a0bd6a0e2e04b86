"""Results as text for people to read."""

import shlex
import textwrap
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from sim_core.analysis.exports import as_json
from sim_core.analysis.findings import Findings
from sim_core.analysis.status import Summary, condition_means
from sim_core.errors import count
from sim_core.experiment.paths import show
from sim_core.report.wording import dollars
from sim_core.store.records import Usage
from sim_core.store.view import View
from simsweep.cli.output import harmless

if TYPE_CHECKING:
    from sim_core.analysis.comparison import Comparison

MOST_CONDITIONS = 20
MOST_METRICS = 5
MOST_FAILURES = 5
MOST_ROWS = 1000
WIDEST_CELL = 80


def summary_page(summary: Summary, view: View, findings: Findings) -> str:
    """Return what `run` ends with, and what `status` shows."""
    runs, plan = summary.runs, view.given.plan
    others = [
        f"{runs[key]:,} {key}" for key in ("failed", "paused", "pending", "reused") if runs[key]
    ]
    parts = [
        f"{show(summary.name, WIDEST_CELL)}: {runs['done']:,} of {count(runs['total'], 'run')} done"
        + (f" ({', '.join(others)})" if others else "")
        + (
            ". The sweep is running, and its runs are pending until they end."
            if summary.running
            else "."
        )
    ]
    if tested := findings.hypotheses:
        lines = [*(test.sentence() for test in tested.tests), *tested.notes]
        parts.append("\n".join(wrapped([line]) for line in lines))
    means = condition_means(view, MOST_CONDITIONS, MOST_METRICS)
    if runs["done"] and means.metrics:
        hidden = len(plan.conditions) - len(means.rows)
        parts.append(
            f"Mean over runs of each {'outcome, and of each ' * bool(plan.outcomes)}"
            "metric's final value:\n\n"
            + grid(means.header, means.rows, digits=4)
            + (f"\n... and {count(hidden, 'more condition')}" if hidden else "")
            + f"\nThe table `runs` has {count(means.metrics_left_out, 'more metric')}."
            * bool(means.metrics_left_out)
        )
        parts.append(wrapped([findings.caveat_on_means(means)]))
    parts += map(_mean_answers, findings.answers)
    if summary.models:
        header = ["model", "reported as", "calls", "cost", "decisions", "repaired", "invalid"]
        rows = [
            [model, ", ".join(summary.reported.get(model, ["unknown"])), *_usage(usage)]
            for model, usage in summary.models.items()
        ]
        parts.append(grid(header, rows))
        if cut_off := sum(usage.cut_off for usage in summary.models.values()):
            parts.append(
                f"max_tokens cut off {cut_off:,} of the replies, which made them unusable. It must "
                "also cover a thinking model's reasoning."
            )
    if lines := _spending(summary):
        parts.append("\n".join(lines))
    if surveys := summary.losses.worst_surveys(MOST_CONDITIONS):
        hidden = len(summary.losses.surveys) - len(surveys)
        parts.append(
            f"Survey answers:\n\n{grid(surveys[0]._fields, surveys)}"
            + f"\n... and {hidden:,} more with no larger share lost, which --json gives"
            * bool(hidden)
        )
    if sentences := summary.losses.sentences():
        parts.append("\n".join(sentences))
    parts += [
        f"{count(number, 'run')} came from simsweep {release}. The changelog lists the faults "
        "corrected since, and `simsweep run --redo-older` computes such runs again, paying only "
        "for requests that have changed."
        for release, number in summary.losses.other_releases.items()
    ]
    if summary.spent and (plan.budget_calls is not None or plan.budget_usd is not None):
        used = (
            []
            if plan.budget_calls is None
            else [f"{summary.spent.calls:,} of {plan.budget_calls:,} calls"]
        )
        used += (
            []
            if plan.budget_usd is None
            else [f"{dollars(summary.spent.usd)} of ${plan.budget_usd:g}"]
        )
        parts.append(f"Budget used{' or set aside' * summary.running}: {', '.join(used)}.")
    if summary.failures:
        lines = [
            f"  {count(failure.runs, 'run')}, such as {failure.run_id}: {failure.cause}"
            for failure in summary.failures[:MOST_FAILURES]
        ]
        if more := summary.failures[MOST_FAILURES:]:
            lines.append(f"  ... and {count(len(more), 'more cause')}")
        parts.append("\n".join(["Failures (the column runs.error has each in full):", *lines]))
    parts += [f"{name} is damaged. `simsweep run` mends it." for name in summary.damaged]
    if summary.stopped_because:
        parts.append(f"Stopped: {summary.stopped_because}")
    out, near = Path(summary.out), summary.out
    if out.is_relative_to(Path.cwd()):
        near = str(out.relative_to(Path.cwd()))
    parts.append(
        f"Tables: {near}/tables\n"
        f"Try:    simsweep query {shlex.quote(near)} 'select * from runs limit 5'"
    )
    method = plan.design.get("sample", {}).get("method")
    if findings.answers and len((asked := findings.answers[-1][0]).levels) > 1:
        line = shlex.join(["simsweep", "compare", near, "--metric", asked.metric, "--by", asked.by])
        parts[-1] += f"\n        {line}"
    elif means.metrics and len(plan.conditions) > 1 and method in (None, "saltelli"):
        verb = "sensitivity" if method else "compare"
        line = shlex.join(["simsweep", verb, near, "--metric", means.metrics[0]])
        parts[-1] += f"\n        {line}"
    return "\n\n".join(filter(None, parts))


def _mean_answers(found: list["Comparison"]) -> str:
    from sim_core.analysis.cautions import about_doubts

    means = [dict(zip(map(show, one.levels), one.effects, strict=True)) for one in found]
    rows = [
        [level, *(of[level].mean if level in of else None for of in means)]
        for level in list(means[0])[:MOST_CONDITIONS]
    ]
    table = grid([found[0].by, *(one.metric for one in found)], rows, digits=4)
    hidden = len(means[0]) - len(rows)
    table += f"\n... and {hidden:,} more" * bool(hidden)
    doubts = about_doubts(
        [
            (one.metric, [show(v, 60) for v in one.levels], one.baseline, one.effects)
            for one in found
        ]
    )
    title = f"Mean answers, and shares of options, by {found[0].by}:"
    return f"{title}\n\n{table}\n\n{wrapped([doubts])}".rstrip()


def conditions_page(described: dict[str, Any]) -> str:
    """Return what `check` shows."""
    conditions = described["conditions"]
    head = (
        f"{show(described['name'], WIDEST_CELL)} is valid: {count(len(conditions), 'condition')} x "
        f"{count(described['replicates'], 'replicate')} = {count(described['runs'], 'run')}."
    )
    if digest := described.get("hypotheses_hash"):
        head += f"\nThe hash of its hypotheses and its design is {digest}"
    shown = [
        {name: show(value) for name, value in c["values"].items()}
        | ({"arm": c["arm"]} if c["arm"] else {})
        for c in conditions[:MOST_ROWS]
    ]
    if not shown[0]:
        return head
    rows = [[row.get(name) for name in shown[0]] for row in shown]
    return f"{head}\n\n{grid(list(shown[0]), rows)}{rest(len(conditions))}"


def library_page(found: dict[str, Any]) -> str:
    """Return what `list` shows."""
    lines = []
    for title, entries in found.items():
        lines += ["", title.capitalize()]
        for entry in entries:
            lines.append(f"  {entry['name']:<24}{entry['summary']}")
            for key, about in entry.get("parameters", {}).items():
                default = " ".join(show(about.get("default", "(required)"), 50).split())
                meaning = entry["descriptions"].get(key, "")
                lines.append(f"  {'':<26}{f'{key}: {default}':<26}  {meaning}".rstrip())
    return "\n".join(lines[1:])


def grid(header: Sequence[str], rows: Sequence[Sequence[Any]], digits: int = 10) -> str:
    """Return a table with its numbers aligned right."""
    cells = [[_cell(value, digits) for value in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = [
        any(isinstance(row[i], int | float | Decimal) for row in rows) for i in range(len(header))
    ]
    cells.insert(1, ["-" * width for width in widths])

    def pad(text: str, width: int, right: bool) -> str:
        space = " " * (width - cell_len(text))
        return space + text if right else text + space

    return "\n".join("  ".join(map(pad, row, widths, numeric)).rstrip() for row in cells)


def _spending(summary: Summary) -> list[str]:
    """Return what was sent besides the calls in the tables."""
    if not (spent := summary.spent) or summary.running:
        return []
    lines = []
    if spent.calls > summary.model_calls:
        is_priced = spent.usd and summary.cost_usd is not None
        lines.append(
            f"In all, this folder has sent {count(spent.calls, 'request')}"
            + (f", which cost up to {dollars(spent.usd)}" if is_priced else "")
            + ". That includes failed ones, and earlier versions of the experiment."
        )
    if spent.timeouts:
        most = "" if spent.timeouts_usd is None else f", for up to {dollars(spent.timeouts_usd)}"
        lines.append(
            f"{count(spent.timeouts, 'request')} timed out, and may have been billed{most}. "
            "A timeout drops the longest replies, which can bias results: raise `timeout`."
        )
    return lines


def _usage(usage: Usage) -> list[Any]:
    cost = dollars(usage.cost_usd)
    if usage.unpriced:
        cost = f"{cost} + {usage.unpriced:,} unknown" if usage.unpriced < usage.calls else "unknown"
    shares = [
        f"{n / usage.decisions:.1%}" if usage.decisions else "-"
        for n in (usage.repaired, usage.invalid)
    ]
    return [usage.calls, cost, usage.decisions, *shares]


def wrapped(sentences: list[str]) -> str:
    """Return the sentences that are not empty, as one paragraph."""
    return textwrap.fill(" ".join(filter(None, sentences)), 100, break_on_hyphens=False)


def rest(total: int) -> str:
    """Return the line that follows a table which was cut."""
    return f"\n... and {total - MOST_ROWS:,} more, which --json gives" if total > MOST_ROWS else ""


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
    if isinstance(value, bytes):
        return count(len(value), "byte")
    text = "null" if value is None else show(as_json(value))
    return show(
        harmless(text[: WIDEST_CELL + 1]).replace("\n", "\\n").replace("\t", "\\t"), WIDEST_CELL
    )
