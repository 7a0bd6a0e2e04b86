"""`simsweep plan`: run the pilot if one is wanted, and show the forecast."""

import functools
from collections.abc import Callable
from typing import Any

from sim_core import offline
from sim_core.dry_run.trial import resolve_and_try
from sim_core.errors import InputError, count
from sim_core.experiment.paths import show
from sim_core.forecast.forecast import LATENCY_S, Forecast, Need, forecast
from sim_core.forecast.pilot import choose
from sim_core.forecast.workload import Range
from sim_core.report.wording import dollars
from sim_core.resolve.reading import resolve
from sim_core.store.layout import open_folder
from sim_core.sweep.capacity import default_workers
from simsweep.cli.folders import default_out
from simsweep.cli.options import INTERRUPTED
from simsweep.cli.output import Result, failure, say
from simsweep.cli.pages import WIDEST_CELL, grid
from simsweep.cli.running import RunRequest, run_sweep

_TITLES = ("model calls", "input tokens", "output tokens", "cost")
_KEYS = ("model_calls", "input_tokens", "output_tokens", "cost_usd")


def plan_sweep(request: RunRequest, pilot: int | None) -> Result:
    """Return the forecast, with the exit code of a pilot that failed or paused."""
    offline.apply()
    code, error = 0, None
    if pilot:
        ran = run_sweep(request._replace(only=functools.partial(choose, count=pilot)))
        if ran.error and ran.exit_code in (InputError.exit_code, INTERRUPTED):
            return failure(ran.error, ran.exit_code)
        code, error = (
            ran.exit_code if ran.error else int(ran.data()["runs"]["failed"] > 0),
            ran.error,
        )
    plan, notices = (resolve if pilot else resolve_and_try)(
        request.file, request.sets, request.sweeps
    )
    for notice in () if pilot else notices:
        say(notice)
    folder = open_folder(default_out(request.file) if request.out is None else request.out)
    workers = request.workers or default_workers(local=request.local)
    found = forecast(plan, folder, workers=workers, local=request.local)
    data = as_json(found) | ({"error": error} if error else {})
    return Result(lambda: data, lambda: forecast_page(found), code, error)


def as_json(found: Forecast) -> dict[str, Any]:
    """Return what `--json` prints."""

    def figures(need: Need, **more: Range) -> dict[str, Any]:
        ranges = {
            key: of and [x if key in ("cost_usd", *more) else round(x) for x in of]
            for key, of in (dict(zip(_KEYS, need, strict=True)) | more).items()
        }
        likely = {key: of and of[1] for key, of in ranges.items()}
        return likely | {"ranges": {key: of and [of[0], of[2]] for key, of in ranges.items()}}

    so_far = found.so_far
    decisions, repaired, invalid = _replies(found)
    return {
        "runs": found.runs,
        **figures(found.total, seconds=found.seconds),
        "total_runs": so_far.runs["total"],
        "total_cost_usd": found.total_cost_usd,
        "models": {name: figures(need) for name, need in found.models.items()},
        "so_far": {
            "runs": so_far.runs["done"],
            "failed": so_far.runs["failed"],
            "model_calls": so_far.model_calls,
            "cost_usd": so_far.cost_usd,
            "repaired_rate": repaired / decisions if decisions else None,
            "invalid_rate": invalid / decisions if decisions else None,
        },
        "out": so_far.out,
        "notes": found.notes,
    }


def forecast_page(found: Forecast) -> str:
    """Return what `plan` shows."""
    so_far, name = found.so_far, show(found.so_far.name, WIDEST_CELL)
    total = count(so_far.runs["total"], "run")
    parts = [f"{name}: {f'{found.runs:,} of ' * (found.runs < so_far.runs['total'])}{total} to do."]
    if found.runs or found.models:
        rows = _rows(found.total, "") if found.models else [["model calls", "0", "exact"]]
        rows.append(_row("time", found.seconds, _duration))
        for model, need in found.models.items() if len(found.models) > 1 else ():
            rows += _rows(need, f"{model}: ")
        parts.append(grid(["", "estimate", "range"], rows))
    if so_far.model_calls:
        parts.append(_past(found))
    if found.models and not found.measured:
        parts.append(
            "This assumes that no reply is invalid and asked for again, estimates tokens from the\n"
            f"prompts' lengths, and takes a call to last {LATENCY_S.low:g} to {LATENCY_S.high:g} s."
            " --pilot N measures all three."
        )
    return "\n\n".join(parts + ["\n".join(found.notes)] * bool(found.notes))


def _past(found: Forecast) -> str:
    so_far, whole = found.so_far, found.total_cost_usd
    spent = "an unknown amount" if so_far.cost_usd is None else dollars(so_far.cost_usd)
    lines = [f"So far: {count(so_far.model_calls, 'call')}, which cost {spent}."]
    if found.models and whole is not None:
        lines[0] += f" With them, the sweep comes to about {dollars(whole)}."
    decisions, repaired, invalid = _replies(found)
    if decisions:
        lines.append(
            f"Of {count(decisions, 'decision')}, {invalid / decisions:.1%} had only invalid "
            f"replies, and {repaired / decisions:.1%} a usable one after an invalid one."
        )
    if found.measured:
        lines.append(f"The estimate is projected from {count(found.measured, 'finished run')}.")
    return "\n".join(lines)


def _replies(found: Forecast) -> tuple[int, int, int]:
    usages = found.so_far.models.values()
    decisions, repaired, invalid = (
        sum(getattr(usage, key) for usage in usages) for key in ("decisions", "repaired", "invalid")
    )
    return decisions, repaired, invalid


def _rows(need: Need, prefix: str) -> list[list[str]]:
    return [
        _row(prefix + title, of, dollars if title == "cost" else "{:,.0f}".format)
        for title, of in zip(_TITLES, need, strict=True)
    ]


def _row(title: str, of: Range | None, spell: Callable[[float], str]) -> list[str]:
    if of is None:
        return [title, "unknown", ""]
    ends = "exact" if of.low == of.high else f"{spell(of.low)} to {spell(of.high)}"
    return [title, spell(of.likely), ends]


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"
