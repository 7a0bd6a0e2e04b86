"""`report` and `view`."""

import contextlib
import sys
from typing import Annotated

import typer

from simsweep.cli import output
from simsweep.cli.options import Against, Json, Out, Weight, perform

app = typer.Typer()


@app.command()
def report(out: Out, against: Against = None, weight: Weight = None, as_json: Json = False) -> None:
    """Write DIR/report.html: the answer, figures and transcripts."""

    def command() -> output.Result:
        from simsweep import reporting

        path = str(reporting.report(out, against=against, weight=weight))
        return output.Result(lambda: {"report": path}, lambda: path)

    perform(command, as_json)


@app.command()
def view(
    out: Out,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port. [default: a free one]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve the report live, with every transcript.

    Prints its address on loopback, and serves until interrupted. It only reads the folder.
    """
    stdout = sys.stdout

    def announce(url: str) -> None:
        with contextlib.redirect_stdout(stdout):
            output.emit(output.Result(lambda: {"url": url}, lambda: url), as_json)
        output.say("Open that address in a browser. Ctrl-C ends the view, but not the sweep.")

    def command() -> output.Result:
        from sim_core.store.layout import open_folder
        from sim_core.viewing.server import serve

        with contextlib.suppress(KeyboardInterrupt):
            serve(open_folder(out), port, announce)
        raise typer.Exit

    perform(command, as_json)
