"""Results as text for people to read."""

import math
import shlex
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from sim_core.analysis.status import Summary, condition_means
from sim_core.experiment.design import show
from sim_core.store.records import Usage
from sim_core.store.view import View
from simsweep.cli.output import harmless

if TYPE_CHECKING:
    import pyarrow as pa

MOST_CONDITIONS = 20
MOST_METRICS = 5
MOST_FAILURES = 5
MOST_ROWS = 1000
WIDEST_CELL = 80


def summary_page(summary: Summary, view: View) -> str:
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
    means = condition_means(view, MOST_CONDITIONS, MOST_METRICS)
    if runs["done"] and len(means.header) > len(plan.columns) + 1:
        hidden = len(plan.conditions) - len(means.rows)
        parts.append(
            "Mean over runs of each metric's final value:\n\n"
            + grid(means.header, means.rows, digits=4)
            + (f"\n... and {count(hidden, 'more condition')}" if hidden else "")
        )
    if summary.models:
        header = ["model", "calls", "cost", "decisions", "repaired", "invalid"]
        parts.append(grid(header, [[m, *_usage(u)] for m, u in summary.models.items()]))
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
    out = Path(summary.out)
    near = str(out.relative_to(Path.cwd()) if out.is_relative_to(Path.cwd()) else out)
    parts.append(
        f"Tables: {Path(near, 'tables')}\n"
        f"Try:    simsweep query {shlex.quote(near)} 'select * from runs limit 5'"
    )
    return "\n\n".join(parts)


def conditions_page(described: dict[str, Any]) -> str:
    """Return what `check` shows."""
    conditions = described["conditions"]
    head = (
        f"{show(described['name'], WIDEST_CELL)} is valid: {count(len(conditions), 'condition')} x "
        f"{count(described['replicates'], 'replicate')} = {count(described['runs'], 'run')}."
    )
    if not conditions[0]["values"]:
        return head
    rows = [[show(value) for value in c["values"].values()] for c in conditions[:MOST_ROWS]]
    return f"{head}\n\n{grid(list(conditions[0]['values']), rows)}{_rest(len(conditions))}"


def library_page(found: dict[str, Any]) -> str:
    """Return what `list` shows."""
    lines = []
    for title, entries in found.items():
        lines += ["", title.capitalize()]
        for entry in entries:
            lines.append(f"  {entry['name']:<24}{entry['summary']}")
            for key, about in entry.get("parameters", {}).items():
                default = " ".join(show(about.get("default", "(required)"), 50).split())
                lines.append(f"  {'':<26}{key}: {default}")
    return "\n".join(lines[1:])


def rows_page(table: "pa.Table") -> str:
    """Return what `query` shows. A single value is shown whole."""
    rows = _values(table.slice(0, MOST_ROWS))
    if table.shape == (1, 1) and isinstance(rows[0][0], str):
        return f"{table.column_names[0]}\n{rows[0][0]}"
    return grid(table.column_names, rows) + _rest(len(table))


def rows_of(table: "pa.Table") -> list[dict[str, Any]]:
    """Return a query's result as JSON data, where NaN and infinity have to be null."""
    names: list[str] = []
    for name in table.column_names:
        while name in names:
            name += "_1"
        names.append(name)
    return [dict(zip(names, map(as_json, row), strict=True)) for row in _values(table)]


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


def count(number: int, noun: str) -> str:
    """Return a number with its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float) -> str:
    """Return a cost, with enough digits to show a small one."""
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.6f}".rstrip("0")


def _usage(usage: Usage) -> list[Any]:
    cost = dollars(usage.cost_usd)
    if usage.unpriced:
        cost = f"{cost} + {usage.unpriced:,} unknown" if usage.unpriced < usage.calls else "unknown"
    shares = [f"{n / (usage.decisions or 1):.1%}" for n in (usage.repaired, usage.invalid)]
    return [usage.calls, cost, usage.decisions, *shares]


def _rest(total: int) -> str:
    return f"\n... and {total - MOST_ROWS:,} more, which --json gives" if total > MOST_ROWS else ""


def _values(table: "pa.Table") -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if 10**digits <= abs(value) < 1e15 else f"{value:.{digits}g}"
    text = "null" if value is None else show(as_json(value))
    return show(
        harmless(text[: WIDEST_CELL + 1]).replace("\n", "\\n").replace("\t", "\\t"), WIDEST_CELL
    )


def as_json(value: Any) -> Any:
    """Return a value as JSON can hold it."""
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return value if isinstance(value, str | int | None) else str(value)
