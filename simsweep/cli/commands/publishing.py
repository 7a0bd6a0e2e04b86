"""`plan`, `bundle` and `replay`."""

from typing import Annotated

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
    run_request,
)

app = typer.Typer()


@app.command()
def plan(
    context: typer.Context,
    file: File,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Count only what is left there. [default: results/NAME]"),
    ] = None,
    pilot: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="First run N real runs, which the sweep keeps."),
    ] = None,
    sets: Sets = None,
    sweeps: Sweeps = None,
    engine: Annotated[
        Engine, typer.Option(help="What runs the pilot, and what the time is estimated for.")
    ] = Engine.RAY,
    workers: Workers = None,
    ray_address: Annotated[
        str | None, typer.Option(metavar="URL", help="A running Ray cluster, for the pilot.")
    ] = None,
    changed_plugins: Annotated[
        Remedy | None, typer.Option(help="For the pilot, if a plug-in has changed.")
    ] = None,
    changed_models: Annotated[
        Remedy | None, typer.Option(help="For the pilot, if a server now reports another model.")
    ] = None,
    as_json: Json = False,
    for_python: ForPython = False,
) -> None:
    """Estimate runs, calls, tokens, cost and time beforehand."""

    def command() -> output.Result:
        from simsweep.cli.planning import plan_sweep

        return plan_sweep(run_request(context.params, with_workers=False), pilot)

    perform(command, as_json, show_error=not for_python)


@app.command()
def bundle(
    out: Out,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The bundle to write: a ZIP file.")],
    keep_paths: Annotated[
        bool, typer.Option("--keep-paths", help="Allow paths that results depend on.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write one file to publish.

    It holds the experiment, the replies, the tables and a methods page.
    """

    def command() -> output.Result:
        from simsweep import publishing
        from simsweep.cli.replays import bundle_page

        written = publishing.bundle(out, file, keep_paths=keep_paths)
        for notice in written["notices"]:
            output.say(notice)
        return output.Result(lambda: written, lambda: bundle_page(written))

    perform(command, as_json)


@app.command()
def replay(
    source: Annotated[
        str, typer.Argument(metavar="DIR_OR_FILE", help="An output folder, or a bundle.")
    ],
    trust: Annotated[
        bool, typer.Option("--trust", help="Run its plug-ins, and any other code that it names.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Recompute every run with no model, and compare."""

    def command() -> output.Result:
        from sim_core.publishing import replay as replaying
        from simsweep.cli.replays import replay_result

        return replay_result(replaying.replay(source, trust=trust))

    perform(command, as_json)
