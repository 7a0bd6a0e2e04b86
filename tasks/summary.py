"""The task that publishes a sweep's summary as a Prefect artifact."""

import re
from typing import Any

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from sim_core.analysis.status import Summary, condition_means, summarise
from sim_core.experiment.paths import show
from tasks.live_sweeps import live_sweeps


@task(name="summarise", task_run_name="summarise", cache_policy=NO_CACHE, persist_result=False)
def publish_summary(out: str) -> None:
    """Write the totals, the means by condition and the causes of failure."""
    sweep = live_sweeps[out].sweep
    summary = summarise(sweep.folder, sweep.view)
    means = condition_means(sweep.view, most_conditions=50, most_metrics=8)
    parts = [f"# {_text(summary.name)}", _totals(summary)]
    parts += ["Mean final values:", _table(means.header, means.rows)]
    if means.metrics_left_out or len(means.rows) < len(sweep.view.given.plan.conditions):
        parts.append("These are the first conditions and metrics. The table `runs` has them all.")
    if summary.failures:
        rows = [list(failure) for failure in summary.failures[:20]]
        parts.append(_table(["cause of failure", "runs", "for example"], rows))
    if sweep.halt:
        parts.append(_text(sweep.halt.message))
    about = "Totals, means by condition, and causes of failure"
    create_markdown_artifact("\n\n".join(parts), key="simsweep-summary", description=about)


def _totals(summary: Summary) -> str:
    cost = "unknown" if summary.cost_usd is None else summary.cost_usd
    totals = summary.runs | {"model calls": summary.model_calls, "cost in USD": cost}
    return f"{_table([*totals], [[*totals.values()]])}\n\nResults: {_text(summary.out)}"


def _table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [map(_text, header), ["---"] * len(header), *(map(_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(value: Any) -> str:
    """Return `value` so that Markdown shows it as it is."""
    if isinstance(value, float):
        return f"{value:.5g}"
    text = "" if value is None else " ".join(show(value, 400).split())
    return re.sub(r"[\\`*\[\]<>&|~#!$]|\b_|_\b|(?<=\w):(?=//)", r"\\\g<0>", text)
