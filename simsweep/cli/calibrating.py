"""`simsweep calibrate`: run the search as a sweep that grows, and show what it found."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from sim_core.dry_run.trial import tried
from sim_core.errors import InputError, count
from sim_core.experiment.mistakes import dotted
from sim_core.experiment.schema import spell_out
from sim_core.experiment.spec import Plan
from sim_core.resolve.parameters import parameters_in
from sim_core.resolve.reading import Reading
from sim_core.rounds.calibration import Calibrated, Calibration, SearchRange, read_range
from sim_core.store.layout import open_folder
from sim_core.sweep.coordinator import SweepCoordinator
from simsweep.cli.folders import default_out, refuse_unrelated
from simsweep.cli.output import Result, say
from simsweep.cli.pages import grid
from simsweep.cli.running import RunRequest, begin, carry_out, result_of

NARROWEST_GUESSED_RANGE = 5  # In a narrower range, `rate=1` is as likely to stand for 1.0.


def calibrate_sweep(request: RunRequest, loss: str, given: list[str], runs: int) -> Result:
    """Run or resume a calibration, and return the best values."""
    begin(request)
    reading, ranges = Reading(request.file, request.sets), list(map(read_range, given))

    def table(rows: list[dict[str, Any]]) -> dict[str, Any]:
        # The search has drawn its seeds from the experiment's, which must not then replace them.
        seed = {"seed": rows[0]["seed"]} if "seed" in rows[0] else {}
        return {"sweep": {"table": rows}, "replicates": 1, **seed}

    def plan_with(rows: list[dict[str, Any]]) -> Plan:
        with reading.resolving(table(rows)) as (resolved, _):
            return _noted(resolved.plan, loss)

    if len({one.path for one in ranges}) < len(ranges):
        raise InputError("--range is given twice for one path.")
    ends = [{one.path: one.low for one in ranges}, {one.path: one.high for one in ranges}]
    with reading.resolving(table(ends)) as ((at_ends, _), registry):
        whole = parameters_in(spell_out(json.loads(at_ends.origin.values)), registry)
    counting = {dotted(path): is_so for path, is_so in whole.items() if is_so is not False}
    for one, path in zip(ranges, at_ends.paths, strict=False):
        try:  # Which a parameter such as `action` does only in some worlds.
            plan_with([ends[0] | {one.path: one.low + 0.5 * one.is_whole}])
        except InputError:
            counting[path] = True
    ranges = _typed(ranges, at_ends, counting)
    search = Calibration(loss, ranges, runs, at_ends.conditions[0].spec.seed, plan_with)
    plan, notices = tried(reading, table(search.first_rows()), [loss])
    for notice in notices:
        say(notice)

    usual = default_out(request.file)
    folder = open_folder(request.out or usual.with_name(f"{usual.name}-calibration"))
    if request.out is None:
        refuse_unrelated(folder, request.file, plan)

    def conclude(sweep: SweepCoordinator) -> None:
        if search.result:
            sweep.take_up(_noted(sweep.view.given.plan, loss, search.result))

    sweep = carry_out(request, folder, _noted(plan, loss), notices, search, conclude)
    ran, found = result_of(sweep, for_python=False), search.result
    if found is None:
        return ran._replace(exit_code=ran.exit_code or 1)
    made, root = len(sweep.view.runs), str(folder.root)
    data = found._asdict() | {"runs": made, "out": root}
    if request.for_python:
        say(_page(found, loss, made, root))
    return Result(lambda: data, lambda: _page(found, loss, made, root), ran.exit_code)


def _noted(plan: Plan, loss: str, found: Calibrated | None = None) -> Plan:
    """Return the plan with what the report must know: that it is a search, and what that found."""
    search = {"minimize": loss} | (found._asdict() if found else {})
    return replace(plan, design=plan.design | {"calibration": search})


def _typed(
    ranges: list[SearchRange], plan: Plan, whole: Mapping[str, bool | None]
) -> list[SearchRange]:
    """Return the ranges, of which only those of parameters that count something stay whole.

    `whole` has those parameters, with None where that is a guess.
    """
    if any(condition.arm for condition in plan.conditions):
        raise InputError("An experiment with a fork cannot be calibrated. Take the fork out.")
    if len(plan.paths) < len(ranges):
        raise InputError("--set fixes a path that --range searches. Give one or the other.")
    if "seed" in plan.paths:
        raise InputError("--range seed: the search gives each run a seed of its own.")
    typed = []
    for one, path in zip(ranges, plan.paths, strict=True):
        if is_whole := one.is_whole and path in whole:
            advice = f"To search decimals too, write its ends as {one.low}.0 and {one.high}.0."
            if not whole[path] and one.high - one.low < NARROWEST_GUESSED_RANGE:
                raise InputError(
                    f"--range {one.path}: its default is a whole number, but the range holds few "
                    f"of those. {advice} Otherwise, annotate it as `int`."
                )
            say(f"{one.path} is searched in whole numbers.{f' {advice}' * (not whole[path])}")
        low, high = (one.low, one.high) if is_whole else (float(one.low), float(one.high))
        typed.append(SearchRange(one.path, low, high, is_whole))
    return typed


def _page(found: Calibrated, loss: str, runs: int, out: str) -> str:
    header = ["parameter", "best", "fits about as well from", "to", ""]
    rows = [
        [path, value, *found.plausible[path], "left open by the data" * (path in found.open)]
        for path, value in found.best.items()
    ]
    interval = " (95% interval {:.4g} to {:.4g})".format(*(found.loss_interval or (0, 0)))
    return (
        f"{grid(header, rows, digits=5)}\n\n"
        f"At the best values, {loss} averages {found.loss:.4g}"
        f"{interval * bool(found.loss_interval)} over {count(found.replicates, 'fresh run')}.\n"
        f"All {count(runs, 'run')} are in the tables of {out}."
    )
