"""`new`, `list`, `schema` and `docs`."""

from typing import Annotated, Any

import typer

from simsweep.cli import output
from simsweep.cli.options import Json, perform

app = typer.Typer()


@app.command()
def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A folder to make, or a file ending in .yaml.")
    ],
    template: Annotated[
        str | None,
        typer.Option(help="An example from `simsweep list`. [default: NAME, or free-riding]"),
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

    perform(command, as_json)


@app.command("list")
def list_(as_json: Json = False) -> None:
    """Show the worlds, policies and examples."""

    def command() -> output.Result:
        from simsweep import library
        from simsweep.cli.pages import library_page

        found: dict[str, Any] = library.available()
        return output.Result(lambda: found, lambda: library_page(found))

    perform(command, as_json)


@app.command()
def schema(as_json: Json = False) -> None:
    """Print the experiment file's JSON Schema, for editors."""

    def command() -> output.Result:
        import json

        from simsweep import library

        found = library.schema()
        return output.Result(lambda: found, lambda: json.dumps(found, indent=1))

    perform(command, as_json)


@app.command()
def docs(as_json: Json = False) -> None:
    """Print the folder of the manual, which is in Markdown."""

    def command() -> output.Result:
        from simsweep import library

        folder = str(library.shipped("docs"))
        return output.Result(lambda: {"docs": folder}, lambda: folder)

    perform(command, as_json)
