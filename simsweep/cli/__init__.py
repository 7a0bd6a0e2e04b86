"""The command line. Each command imports what it needs, so that `--help` is instant."""

import contextlib
import enum
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from sim_core.errors import SimsweepError
from simsweep.cli import output

if TYPE_CHECKING:
    from sim_core.sweep.recovery import PluginChoice

BAD_INPUT, INTERRUPTED = 2, 130

app = typer.Typer(
    help="Run experiments on simulated societies, and query their results.",
    epilog="Exit codes: 0 done, 1 some run failed, 2 bad input, 3 paused, 130 interrupted.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Engine(enum.StrEnum):
    """Where jobs run."""

    RAY = "ray"
    LOCAL = "local"


class Remedy(enum.StrEnum):
    """What to do with finished runs whose plug-in has changed."""

    KEEP = "keep"
    REDO = "redo"


File = Annotated[Path, typer.Argument(help="The experiment file.", show_default=False)]
Out = Annotated[str, typer.Argument(metavar="DIR", help="A sweep's output folder.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value to standard output.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change one value of the file. Repeatable."),
]
Sweeps = Annotated[
    list[str] | None,
    typer.Option("--sweep", metavar="PATH=A,B,C", help="Sweep one more value. Repeatable."),
]


def _print_version(wanted: bool) -> None:
    if wanted:
        import simsweep

        print(simsweep.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    file: File,
    out: Annotated[
        str | None, typer.Option(metavar="DIR", help="Where results go. [default: results/NAME]")
    ] = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    engine: Annotated[
        Engine, typer.Option(help="Prefect and Ray, or worker processes with no services.")
    ] = Engine.RAY,
    workers: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Jobs at once. [default: one per core]")
    ] = None,
    runs_per_job: Annotated[
        int | None, typer.Option(min=1, help="Runs in one job. [default: sized automatically]")
    ] = None,
    ray_address: Annotated[
        str | None, typer.Option(metavar="URL", help="The dashboard of a running Ray cluster.")
    ] = None,
    changed_plugins: Annotated[
        Remedy | None, typer.Option(help="What to do with finished runs if a plug-in has changed.")
    ] = None,
    as_json: Json = False,
    for_python: Annotated[bool, typer.Option("--for-python", hidden=True)] = False,
) -> None:
    """Run an experiment, or resume it."""

    def command() -> output.Result:
        from simsweep.cli.running import Request, run_sweep

        return run_sweep(
            Request(
                file,
                out,
                sets or [],
                sweeps or [],
                engine is Engine.LOCAL,
                workers,
                runs_per_job,
                ray_address,
                cast("PluginChoice | None", changed_plugins),
                for_python,
            )
        )

    _perform(command, as_json, show_error=not for_python)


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

    _perform(command, as_json)


@app.command()
def status(out: Out, as_json: Json = False) -> None:
    """Show a sweep's progress, spend and failures, also while it runs."""

    def command() -> output.Result:
        from sim_core.analysis.status import summarise
        from sim_core.store.layout import open_folder
        from sim_core.store.view import open_view
        from simsweep.cli.pages import summary_page

        view = open_view(folder := open_folder(out))
        summary = summarise(folder, view)
        return output.Result(summary.as_json, lambda: summary_page(summary, view))

    _perform(command, as_json)


@app.command()
def query(
    out: Out,
    sql: Annotated[str, typer.Argument(help="One SELECT statement, in DuckDB's SQL.")],
    as_json: Json = False,
) -> None:
    """Run SQL over the tables: runs, metrics, decisions, agents, calls and more."""

    def command() -> output.Result:
        from simsweep import api
        from simsweep.cli.pages import rows_of, rows_page

        table = api.query(out, sql)
        return output.Result(lambda: rows_of(table), lambda: rows_page(table))

    _perform(command, as_json)


@app.command()
def show(
    out: Out,
    run_id: Annotated[str, typer.Argument(help="A run's id, or the start of one.")],
    step: Annotated[int | None, typer.Option(help="Only this step.")] = None,
    agent: Annotated[int | None, typer.Option(help="Only this agent.")] = None,
    as_json: Json = False,
) -> None:
    """Show what a run's agents saw, said and did."""

    def command() -> output.Result:
        from simsweep import api
        from simsweep.cli.pages import as_json
        from simsweep.cli.transcripts import transcript_page

        found = api.show(out, run_id, step=step, agent=agent)
        return output.Result(lambda: as_json(found), lambda: transcript_page(found))

    _perform(command, as_json)


@app.command()
def new(
    name: Annotated[str, typer.Argument(help="A folder to make, or a file ending in .yaml.")],
    template: Annotated[
        str | None, typer.Option(help="An example from `simsweep list`. [default: free-riding]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Start an experiment from an example."""

    def command() -> output.Result:
        import shlex

        from simsweep import library

        file = str(library.new(name, template))
        text = f"Wrote {file}. Run it with:\n\n  simsweep run {shlex.quote(file)}"
        return output.Result(lambda: {"file": file}, lambda: text)

    _perform(command, as_json)


@app.command("list")
def list_(as_json: Json = False) -> None:
    """Show the worlds, policies and examples."""

    def command() -> output.Result:
        from simsweep import library
        from simsweep.cli.pages import library_page

        found: dict[str, Any] = library.available()
        return output.Result(lambda: found, lambda: library_page(found))

    _perform(command, as_json)


def _perform(command: Callable[[], output.Result], as_json: bool, show_error: bool = True) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Whatever a plug-in or library prints is a message, and not the command's result.
        with contextlib.redirect_stdout(sys.stderr):
            result = command()
    except SimsweepError as error:
        result = output.failure(str(error), error.exit_code)
    except KeyboardInterrupt:
        result = output.failure("Interrupted.", INTERRUPTED)
    if result.error and show_error:
        output.say(result.error)
    output.emit(result, as_json)
    raise typer.Exit(result.exit_code)


def main() -> None:
    """Run the command in `sys.argv`."""
    if "--json" not in sys.argv:
        app(prog_name="simsweep")
    try:
        sys.exit(app(prog_name="simsweep", standalone_mode=False))
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)().replace("Value error, ", "")
        output.say(message)
        output.emit(output.failure(message, BAD_INPUT), as_json=True)
        sys.exit(BAD_INPUT)
