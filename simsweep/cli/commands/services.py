"""`up`, `down` and the schedules."""

from typing import Annotated

import typer

from simsweep.cli import output
from simsweep.cli.options import File, ForPython, Json, Sets, Sweeps, perform

app = typer.Typer()

Name = Annotated[
    str, typer.Argument(metavar="NAME", help="The schedule's name.", show_default=False)
]


@app.command()
def up(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Prefect's port. [default: the last, or a free one]"),
    ] = None,
    env: Annotated[
        bool, typer.Option("--env", help="Print shell lines that point `prefect` at the server.")
    ] = False,
    as_json: Json = False,
    for_python: ForPython = False,
) -> None:
    """Keep Prefect and Ray running, for sweeps and schedules.

    Prints the addresses of their web UIs.
    """

    def command() -> output.Result:
        from simsweep.cli import serving

        return serving.up(port, env)

    perform(command, as_json, show_error=not for_python)


@app.command()
def down(
    force: Annotated[bool, typer.Option("--force", help="Interrupt running sweeps.")] = False,
    as_json: Json = False,
    for_python: ForPython = False,
) -> None:
    """Stop what `up` started. Schedules are kept, and wait for the next `up`."""

    def command() -> output.Result:
        from simsweep.cli import serving

        return serving.down(force)

    perform(command, as_json, show_error=not for_python)


@app.command()
def deploy(
    file: File,
    cron: Annotated[
        str, typer.Option(metavar="EXPR", help="When to run, such as '0 2 * * *' or @daily.")
    ],
    timezone: Annotated[
        str, typer.Option(metavar="TZ", help="The cron line's time zone, such as Europe/Paris.")
    ] = "UTC",
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where results go. [default: results/NAME]")
    ] = None,
    dated: Annotated[
        bool, typer.Option("--dated", help="Start a new folder inside DIR each time.")
    ] = False,
    name: Annotated[
        str | None, typer.Option(help="The schedule's name. [default: the experiment's]")
    ] = None,
    secrets: Annotated[
        list[str] | None,
        typer.Option(
            "--secret",
            metavar="VARIABLE=BLOCK",
            help="Set a variable from a Prefect secret block. Repeatable.",
        ),
    ] = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    workers: Annotated[int | None, typer.Option(min=1, max=4096, help="As for `run`.")] = None,
    runs_per_job: Annotated[int | None, typer.Option(min=1, help="As for `run`.")] = None,
    ray_address: Annotated[str | None, typer.Option(metavar="URL", help="As for `run`.")] = None,
    as_json: Json = False,
    for_python: ForPython = False,
) -> None:
    """Run an experiment on a schedule.

    By default, each tick resumes one folder.
    """

    def command() -> output.Result:
        from simsweep.cli import scheduling

        options = {"workers": workers, "runs-per-job": runs_per_job, "ray-address": ray_address}
        work = scheduling.Work(file, out, dated, sets or [], sweeps or [], secrets or [], options)
        return scheduling.deploy(work, name, cron, timezone)

    perform(command, as_json, show_error=not for_python)


@app.command()
def schedules(as_json: Json = False, for_python: ForPython = False) -> None:
    """List the schedules, with their next and last ticks."""

    def command() -> output.Result:
        from simsweep.cli import scheduling

        return scheduling.listed()

    perform(command, as_json, show_error=not for_python)


@app.command()
def trigger(
    name: Name,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for its end, and exit with 1 unless it completes.")
    ] = False,
    as_json: Json = False,
    for_python: ForPython = False,
) -> None:
    """Run a schedule once, now."""

    def command() -> output.Result:
        from simsweep.cli import scheduling

        return scheduling.trigger(name, wait)

    perform(command, as_json, show_error=not for_python)


@app.command()
def undeploy(name: Name, as_json: Json = False, for_python: ForPython = False) -> None:
    """Remove a schedule. Its results stay."""

    def command() -> output.Result:
        from simsweep.cli import scheduling

        return scheduling.undeploy(name)

    perform(command, as_json, show_error=not for_python)
