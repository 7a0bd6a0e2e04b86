"""The command line."""

import functools
import sys
from typing import Annotated

import typer
from typer.core import TyperGroup

from sim_core import process_tuning
from simsweep.cli import output
from simsweep.cli.commands import envs, findings, library, publishing, reports, services, sweeps
from simsweep.cli.options import BAD_INPUT

app = typer.Typer(
    help="Run experiments on simulated societies, and query their results.",
    epilog="Exit codes: 0 done, 1 some run failed, 2 bad input, 3 paused, 130 interrupted.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _topic in (library, sweeps, findings, reports, publishing, services, envs):
    app.add_typer(_topic.app)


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


@functools.cache
def parser() -> TyperGroup:
    """Return what parses and performs a command line."""
    return typer.main.get_group(app)


def main() -> None:
    """Run the command in `sys.argv`."""
    process_tuning.collect_rarely()
    process_tuning.allocate_plainly()
    if "--json" not in sys.argv:
        parser()(prog_name="simsweep")
    try:
        sys.exit(parser()(prog_name="simsweep", standalone_mode=False))
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)().replace("Value error, ", "")
        output.say(message)
        output.emit(output.failure(message, BAD_INPUT), as_json=True)
        sys.exit(BAD_INPUT)
