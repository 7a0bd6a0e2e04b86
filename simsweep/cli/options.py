"""What all commands share: their common options, and how one is performed."""

import contextlib
import enum
import signal
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sim_core import process_tuning
from sim_core.errors import SimsweepError
from simsweep.cli import output

if TYPE_CHECKING:
    from simsweep.cli.running import RunRequest

BAD_INPUT, INTERRUPTED = 2, 130


class Engine(enum.StrEnum):
    """Where jobs run."""

    RAY = "ray"
    LOCAL = "local"


class Remedy(enum.StrEnum):
    """What to do with finished runs whose plug-in or model has changed."""

    KEEP = "keep"
    REDO = "redo"


File = Annotated[Path, typer.Argument(metavar="FILE", help="The experiment file.")]
Out = Annotated[str, typer.Argument(metavar="DIR", help="A sweep's output folder.")]
Against = Annotated[
    str | None, typer.Option(metavar="FILE", help="People's answers, to set beside these.")
]
Weight = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The people's weights, in that file.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value to standard output.")]
ForPython = Annotated[bool, typer.Option("--for-python", hidden=True)]
Workers = Annotated[
    int | None,
    typer.Option(min=1, max=4096, help="Jobs at once. [default: one per core, memory allowing]"),
]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="PATH=VALUE", help="Change one value of the file. Repeatable."),
]
Sweeps = Annotated[
    list[str] | None,
    typer.Option("--sweep", metavar="PATH=A,B,C", help="Sweep one more value. Repeatable."),
]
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


def run_request(given: Mapping[str, Any], *, with_workers: bool = True) -> "RunRequest":
    """Return a request from those of a command's arguments that it has fields for."""
    from sim_core.job.worker import server_of_workers

    # First, so that its imports and ours go side by side. It ends with this process.
    is_local = given["engine"] == Engine.LOCAL
    server = server_of_workers() if is_local and with_workers else None
    with process_tuning.importing():
        from simsweep.cli.running import RunRequest

    own = {name: given[name] for name in RunRequest._fields if given.get(name) is not None}
    own["file"] = Path(given["file"])
    return RunRequest(**own, local=is_local, server=server)


def perform(command: Callable[[], output.Result], as_json: bool, show_error: bool = True) -> None:
    """Call `command`, print its result or its error, and exit with its code."""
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
