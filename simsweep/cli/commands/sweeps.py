"""`run`, `calibrate`, `audit`, `check` and `status`."""

from typing import Annotated

import typer

from simsweep.cli import output
from simsweep.cli.options import (
    ChangedModels,
    ChangedPlugins,
    Engine,
    EngineChoice,
    File,
    ForPython,
    Json,
    Out,
    RayAddress,
    Sets,
    Sweeps,
    Workers,
    perform,
    run_request,
)

app = typer.Typer()


@app.command()
def run(
    context: typer.Context,
    file: File,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where results go. [default: results/NAME]")
    ] = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    engine: EngineChoice = Engine.RAY,
    workers: Workers = None,
    runs_per_job: Annotated[
        int | None, typer.Option(min=1, help="Runs in one job. [default: sized automatically]")
    ] = None,
    ray_address: RayAddress = None,
    changed_plugins: ChangedPlugins = None,
    changed_models: ChangedModels = None,
    redo_older: Annotated[
        bool, typer.Option("--redo-older", help="Compute the runs of other releases again.")
    ] = False,
    as_json: Json = False,
    for_python: ForPython = False,
    resume_only: Annotated[bool, typer.Option("--resume-only", hidden=True)] = False,
) -> None:
    """Run an experiment, or resume it."""

    def command() -> output.Result:
        request = run_request(context.params)
        from simsweep.cli.running import run_sweep

        return run_sweep(request)

    perform(command, as_json, show_error=not for_python)


@app.command()
def calibrate(
    context: typer.Context,
    file: File,
    minimize: Annotated[str, typer.Option(metavar="OUTCOME", help="An outcome, or a metric.")],
    ranges: Annotated[
        list[str],
        typer.Option("--range", metavar="PATH=LOW:HIGH", help="A parameter to search. Repeatable."),
    ],
    runs: Annotated[int, typer.Option(metavar="N", help="The most runs to make, in all.")] = 200,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Where results go. [default: results/NAME-calibration]"),
    ] = None,
    sets: Sets = None,
    engine: EngineChoice = Engine.RAY,
    workers: Workers = None,
    ray_address: RayAddress = None,
    changed_plugins: ChangedPlugins = None,
    changed_models: ChangedModels = None,
    as_json: Json = False,
    for_python: ForPython = False,
) -> None:
    """Search for the parameters that minimise an outcome."""

    def command() -> output.Result:
        request = run_request(context.params)
        from simsweep.cli.calibrating import calibrate_sweep

        return calibrate_sweep(request, minimize, ranges, runs)

    perform(command, as_json, show_error=not for_python)


@app.command()
def audit(
    context: typer.Context,
    file: File,
    metric: Annotated[str, typer.Option("--metric", metavar="NAME", help="As for `compare`.")],
    by: Annotated[str, typer.Option(metavar="COLUMN", help="As for `compare`.")],
    baseline: Annotated[str | None, typer.Option(metavar="VALUE", help="As for `compare`.")] = None,
    level: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The level to audit. [default: the furthest]"),
    ] = None,
    steps: Annotated[str | None, typer.Option(metavar="A:B", help="As for `compare`.")] = None,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="The sweep's folder. [default: results/NAME]")
    ] = None,
    price: Annotated[
        bool, typer.Option("--price", help="Show the price, and call no model.")
    ] = False,
    tables: Annotated[
        bool, typer.Option("--tables", help="Leave the variants' runs in the tables.")
    ] = False,
    sets: Sets = None,
    sweeps: Sweeps = None,
    engine: EngineChoice = Engine.RAY,
    workers: Workers = None,
    ray_address: RayAddress = None,
    changed_plugins: ChangedPlugins = None,
    changed_models: ChangedModels = None,
    as_json: Json = False,
    for_python: ForPython = False,
) -> None:
    """Ask whether a difference survives other wordings and orders."""

    def command() -> output.Result:
        request = run_request(context.params, with_workers=not price)
        from sim_core.auditing.audit import Claim
        from simsweep.cli.auditing import audit_sweep

        claim = Claim(metric, by, baseline, level, steps)
        return audit_sweep(request, claim, price_only=price, tables=tables)

    perform(command, as_json, show_error=not for_python)


@app.command()
def check(file: File, sets: Sets = None, sweeps: Sweeps = None, as_json: Json = False) -> None:
    """Validate an experiment, and list its conditions."""

    def command() -> output.Result:
        from simsweep.api import describe
        from simsweep.cli.pages import conditions_page

        described = describe(file, sets or [], sweeps or [])
        for notice in described["notices"]:
            output.say(notice)
        return output.Result(lambda: described, lambda: conditions_page(described))

    perform(command, as_json)


@app.command()
def status(out: Out, as_json: Json = False) -> None:
    """Show progress, spend and failures, also during a sweep."""

    def command() -> output.Result:
        from sim_core.analysis.findings import Findings
        from sim_core.analysis.status import summarise
        from sim_core.store.layout import open_folder
        from sim_core.store.opening import open_view
        from simsweep.cli.pages import summary_page

        view = open_view(folder := open_folder(out))
        summary = summarise(folder, view)
        findings = Findings(folder, view)
        return output.Result(
            lambda: summary.as_json() | findings.as_json(),
            lambda: summary_page(summary, view, findings),
        )

    perform(command, as_json)
