"""`query`, `compare`, `sensitivity` and `show`."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from sim_core.errors import InputError
from simsweep.cli import output
from simsweep.cli.options import Json, Out, perform

app = typer.Typer()


Metric = Annotated[
    str | None,
    typer.Option("--metric", metavar="NAME", help="The metric, or `steps` for a run's length."),
]
Steps = Annotated[
    str | None,
    typer.Option(
        metavar="A:B",
        help="Take the mean over these steps (all, 10, 10:20, 10:), and not the final value.",
    ),
]


@app.command()
def query(
    out: Out,
    sql: Annotated[
        str, typer.Argument(metavar="SQL", help="One SELECT statement, in DuckDB's SQL.")
    ],
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV to standard output.")] = False,
    file: Annotated[
        str | None,
        typer.Option("--out", metavar="FILE", help="Write a .parquet, .csv or .json file instead."),
    ] = None,
) -> None:
    """Run SQL over runs, metrics, decisions, calls and more.

    A swept parameter can be used as a column of any table.
    """
    stdout = sys.stdout

    def command(warnings: list[str]) -> output.Result:
        from sim_core.analysis import exports
        from sim_core.analysis.query import query_rows
        from sim_core.store.layout import open_folder
        from simsweep.cli import answers
        from simsweep.cli.pages import count

        if as_csv and (as_json or file):
            raise InputError("--csv prints the result, so it goes with neither --json nor --out.")
        target = None if file is None else exports.target_of(file)
        with query_rows(open_folder(out), sql, warnings.append) as rows:
            if target:
                n = exports.save(rows, target)
                said = f"Wrote {count(n, 'row')} to {target}."
                return output.Result(lambda: {"file": str(target), "rows": n}, lambda: said)
            if not (as_json or as_csv):
                page = answers.rows_page(rows)
                return output.Result(list, lambda: page)
            answers.print_rows(rows, stdout, as_json=as_json)
        raise typer.Exit

    _perform_and_warn(command, as_json)


@app.command()
def compare(
    out: Out,
    metric: Metric = None,
    by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A swept column, `condition` or `arm`.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The level to compare with: `control`, or the first."),
    ] = None,
    steps: Steps = None,
    where: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUE", help="Use only these conditions. Repeatable."),
    ] = None,
    detect: Annotated[
        float | None,
        typer.Option(metavar="DIFF", help="Say how many replicates would detect this difference."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Give means and their differences, with 95% intervals."""

    def command(warnings: list[str]) -> output.Result:
        from sim_core.analysis.comparison import compare
        from sim_core.analysis.snapshot import Snapshot
        from sim_core.experiment.paths import split_assignment
        from sim_core.store.layout import open_folder
        from simsweep.cli.answers import comparison_page

        only = dict(split_assignment(text, "--where") for text in where or ())
        if len(only) < len(where or ()):
            raise InputError("--where takes one value for each column.")
        snapshot = Snapshot(open_folder(out))
        found = compare(
            snapshot, metric, by, baseline=baseline, steps=steps, where=only, detect=detect
        )
        warnings += found.warnings
        return output.Result(found.as_json, lambda: comparison_page(found))

    _perform_and_warn(command, as_json)


@app.command()
def sensitivity(
    out: Out, metric: Metric = None, steps: Steps = None, as_json: Json = False
) -> None:
    """Give the Sobol indices of a Saltelli design."""

    def command(warnings: list[str]) -> output.Result:
        from sim_core.analysis.sensitivity import sensitivity
        from sim_core.analysis.snapshot import Snapshot
        from sim_core.store.layout import open_folder
        from simsweep.cli.answers import sensitivity_page

        found = sensitivity(Snapshot(open_folder(out)), metric, steps=steps)
        warnings += found.warnings
        return output.Result(found.as_json, lambda: sensitivity_page(found))

    _perform_and_warn(command, as_json)


@app.command()
def show(
    out: Out,
    run_id: Annotated[
        str, typer.Argument(metavar="RUN_ID", help="A run's id, or the start of one.")
    ],
    step: Annotated[int | None, typer.Option(help="Only this step.")] = None,
    agent: Annotated[int | None, typer.Option(help="Only this agent.")] = None,
    as_json: Json = False,
) -> None:
    """Show what a run's agents saw, said and did."""

    def command() -> output.Result:
        from sim_core.analysis.exports import as_json
        from simsweep import results
        from simsweep.cli.transcripts import transcript_page

        found = results.show(out, run_id, step=step, agent=agent)
        return output.Result(
            lambda: as_json(found), lambda: transcript_page(found, in_full=agent is not None)
        )

    perform(command, as_json)


def _perform_and_warn(command: Callable[[list[str]], output.Result], as_json: bool) -> None:
    """Perform a command, and print its warnings last, where a long table cannot hide them."""
    warnings: list[str] = []
    try:
        perform(lambda: command(warnings), as_json)
    finally:
        for warning in dict.fromkeys(warnings):
            output.say(f"Warning: {warning}")
