"""`report`."""

import typer

from simsweep.cli import output
from simsweep.cli.options import Json, Out, perform

app = typer.Typer()


@app.command()
def report(out: Out, as_json: Json = False) -> None:
    """Write DIR/report.html: the answer, figures and transcripts."""

    def command() -> output.Result:
        from simsweep import reporting

        path = str(reporting.report(out))
        return output.Result(lambda: {"report": path}, lambda: path)

    perform(command, as_json)
