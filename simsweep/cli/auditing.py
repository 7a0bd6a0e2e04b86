"""`simsweep audit`: show the price, run the variants, and show the difference under each."""

import asyncio
import contextlib
from typing import Any

import msgspec
from msgspec.structs import replace

from sim_core.analysis.audits import sentences_of, subject_of
from sim_core.auditing import paraphrases
from sim_core.auditing.audit import Auditor, Claim
from sim_core.auditing.recognition import recognised_as
from sim_core.auditing.variants import paraphrased
from sim_core.dry_run.outcome_names import check_levels
from sim_core.dry_run.trial import tried
from sim_core.errors import InputError, Paused, SimsweepError, count
from sim_core.experiment.spec import Plan
from sim_core.forecast.forecast import forecast
from sim_core.resolve.reading import Reading
from sim_core.store.disk import Folder
from sim_core.store.layout import open_folder
from sim_core.store.opening import last_given
from sim_core.store.records import Audit
from sim_core.sweep.capacity import default_workers
from sim_core.sweep.coordinator import SweepCoordinator, own
from sim_core.sweep.options import Options
from simsweep.cli import planning
from simsweep.cli.answers import interval
from simsweep.cli.folders import default_out, refuse_unrelated
from simsweep.cli.output import Result, say
from simsweep.cli.pages import grid, wrapped
from simsweep.cli.running import RunRequest, begin, carry_out, result_of


def audit_sweep(request: RunRequest, claim: Claim, *, price_only: bool, tables: bool) -> Result:
    """Run or resume an audit. With `tables`, the variants' runs stay in the folder's tables."""
    begin(request)
    reading = Reading(request.file, request.sets, request.sweeps)
    base, notices = tried(reading, outcomes=[claim.metric] * (claim.metric != "steps"))
    check_levels(base, claim.by, [claim.baseline, claim.level])
    folder = open_folder(default_out(request.file) if request.out is None else request.out)
    if (
        (given := last_given(folder))
        and base.until
        and given.plan.design_hash() == base.design_hash()
    ):
        base = replace(base, replicates=given.plan.replicates)
    if request.out is None:
        refuse_unrelated(folder, request.file, base)
    for text in notices:
        say(text)

    def notice(text: str) -> None:
        if text not in notices:
            say(text)
            notices.append(text)

    auditor = Auditor(reading, base, claim, notice)
    known = paraphrases.read_paraphrases(folder)
    wanted = [text for text in dict.fromkeys(auditor.texts.values()) if text not in known]
    alike = {
        text: [text + "." * n for n in range(1, len(paraphrases.STYLES) + 1)] for text in wanted
    }
    workers = request.workers or default_workers(local=request.local)
    whole = auditor.plan(paraphrased(auditor.texts, known | alike))
    price = forecast(whole, folder, workers=workers, local=request.local)
    models = {model["model"] for c in whole.conditions for model in c.spec.models.values()}
    besides = len(wanted) * len(paraphrases.STYLES) + len(models)
    page = planning.forecast_page(price)
    page += (
        f"\n\nParaphrases and asking about the study add at most {count(besides, 'short call')}."
        * bool(besides)
    )
    if price_only:
        return Result(lambda: planning.as_json(price), lambda: page)
    say(f"{page}\n")
    if wanted:
        _paraphrase(request, folder, base, wanted, notice)
    auditor.add(paraphrased(auditor.texts, paraphrases.read_paraphrases(folder)))
    found: list[Audit] = []

    def conclude(sweep: SweepCoordinator) -> None:
        try:
            if not sweep.halt:
                found.append(_concluded(sweep, auditor))
        finally:
            claims = [(audit.metric, audit.by, audit.level) for audit in found]
            kept = [a for a in sweep.view.given.audits if (a.metric, a.by, a.level) not in claims]
            sweep.take_up(sweep.view.given.plan if tables else base, audits=kept + found)

    ran = result_of(carry_out(request, folder, auditor.plan(), notices, None, conclude), False)
    if not found:
        return ran._replace(exit_code=ran.exit_code or 1)
    (audit,), data = found, ran.data()
    result = _as_json(audit) | {
        key: data[key] for key in ("runs", "new_model_calls", "out", "report")
    }
    result |= {"notices": notices} | ({"error": ran.error} if ran.error else {})
    if request.for_python:
        say(_page(audit))
    return Result(lambda: result, lambda: _page(audit), ran.exit_code, ran.error)


def _paraphrase(
    request: RunRequest, folder: Folder, base: Plan, texts: list[str], notice: Any
) -> None:
    options = Options(
        changed_plugins=request.changed_plugins, changed_models=request.changed_models
    )
    with own(folder, base, options, notice) as sweep:
        about = next(run for run in sweep.view.runs if run.condition.spec.models)
        with contextlib.suppress(Paused):
            asyncio.run(paraphrases.write_paraphrases(sweep, about, texts, notice))
        if halt := sweep.halt:
            raise (InputError if halt.kind == "refused" else _Halted)(halt.message)
    notice(f"The paraphrases are in {folder.root / paraphrases.FILE}, for you to read and edit.")


class _Halted(SimsweepError):
    exit_code = 3


def _concluded(sweep: SweepCoordinator, auditor: Auditor) -> Audit:
    audit = auditor.result(sweep)
    with contextlib.suppress(Paused):  # The sweep's `halt` says why.
        return replace(audit, recognised=asyncio.run(recognised_as(sweep)))
    return audit


def _as_json(audit: Audit) -> dict[str, Any]:
    shown: dict[str, Any] = msgspec.to_builtins(audit)
    del shown["design"]
    return shown | {"same_sign": audit.same_sign, "total": len(audit.cells)}


def _page(audit: Audit) -> str:
    rows = [
        [
            cell.variant,
            "-" if cell.diff is None else cell.diff,
            interval(cell.diff_low, cell.diff_high) or "-",
        ]
        for cell in audit.cells
    ]
    table = grid(["variant", "diff", "95% interval"], rows, digits=4)
    return f"The difference in {subject_of(audit)}:\n\n{table}\n\n{wrapped(sentences_of(audit))}"
