"""`run`, `calibrate`, `check` and `status`."""

from typing import TYPE_CHECKING, Annotated, cast

import typer

from simsweep.cli import output
from simsweep.cli.options import (
    Engine,
    File,
    ForPython,
    Json,
    Out,
    Remedy,
    Sets,
    Sweeps,
    Workers,
    perform,
)

if TYPE_CHECKING:
    from sim_core.sweep.recovery import PluginChoice
    from sim_core.sweep.reported_models import ModelChoice

app = typer.Typer()

EngineChoice = Annotated[
    Engine, typer.Option(help="Prefect and Ray, or worker processes with no services.")
]
RayAddress = Annotated[
    str | None, typer.Option(metavar="URL", help="The dashboard of a running Ray cluster.")
]
ChangedPlugins = Annotated[
    Remedy | None, typer.Option(help="What to do with finished runs if a plug-in has changed.")
]
ChangedModels = Annotated[
    Remedy | None, typer.Option(help="What to do if a server now reports another model.")
]


@app.command()
def run(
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
        from sim_core.job.worker import server_of_workers

        # First, so that its imports and ours go side by side. It ends with this process.
        server = server_of_workers() if engine is Engine.LOCAL else None
        from simsweep.cli.running import RunRequest, run_sweep

        return run_sweep(
            RunRequest(
                file,
                out,
                sets or [],
                sweeps or [],
                engine is Engine.LOCAL,
                workers,
                runs_per_job,
                ray_address,
                cast("PluginChoice | None", changed_plugins),
                cast("ModelChoice | None", changed_models),
                for_python,
                redo_older,
                resume_only=resume_only,
                server=server,
            )
        )

    perform(command, as_json, show_error=not for_python)


@app.command()
def calibrate(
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
        from sim_core.job.worker import server_of_workers

        server = server_of_workers() if engine is Engine.LOCAL else None
        from simsweep.cli.calibrating import calibrate_sweep
        from simsweep.cli.running import RunRequest

        request = RunRequest(
            file=file,
            out=out,
            sets=sets or [],
            sweeps=[],
            local=engine is Engine.LOCAL,
            workers=workers,
            runs_per_job=None,
            ray_address=ray_address,
            changed_plugins=cast("PluginChoice | None", changed_plugins),
            changed_models=cast("ModelChoice | None", changed_models),
            for_python=for_python,
            server=server,
        )
        return calibrate_sweep(request, minimize, ranges, runs)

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
        from sim_core.analysis.status import summarise
        from sim_core.store.layout import open_folder
        from sim_core.store.opening import open_view
        from simsweep.cli.pages import summary_page

        view = open_view(folder := open_folder(out))
        summary = summarise(folder, view)
        return output.Result(summary.as_json, lambda: summary_page(summary, view))

    perform(command, as_json)
