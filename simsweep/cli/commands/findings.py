"""`query`, `compare`, `sensitivity`, `show`, `export` and `label`."""

import enum
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from sim_core.errors import InputError, count
from simsweep.cli import output
from simsweep.cli.options import Against, Json, Out, Weight, perform

app = typer.Typer()


Metric = Annotated[
    str | None,
    typer.Option(
        "--metric",
        metavar="NAME",
        help="A metric, outcome or question; QUESTION=OPTION; or `steps` for a run's length.",
    ),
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

        if as_csv and (as_json or file):
            raise InputError("--csv prints the result, so it goes with neither --json nor --out.")
        target = None if file is None else exports.target_of(file)
        with query_rows(open_folder(out), sql, warnings.append) as rows:
            if target:
                return _written(target, exports.save(rows, target))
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
        str | None,
        typer.Option(metavar="COLUMN", help="A swept or persona column, `condition` or `arm`."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="The level to compare with: `control`, or the first."),
    ] = None,
    steps: Steps = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=VALUE", help="Use only these conditions or agents. Repeatable."
        ),
    ] = None,
    detect: Annotated[
        float | None,
        typer.Option(metavar="DIFF", help="Say how many replicates would detect this difference."),
    ] = None,
    within: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Compare for each value of this column.")
    ] = None,
    against: Against = None,
    weight: Weight = None,
    as_json: Json = False,
) -> None:
    """Give means and their differences, with 95% intervals."""

    def command(warnings: list[str]) -> output.Result:
        from sim_core.analysis.comparison import compare_within
        from sim_core.analysis.humans import people_in
        from sim_core.analysis.snapshot import Snapshot
        from sim_core.experiment.paths import split_assignment
        from sim_core.store.layout import open_folder
        from simsweep.cli.answers import comparison_page

        only = dict(split_assignment(text, "--where") for text in where or ())
        if len(only) < len(where or ()):
            raise InputError("--where takes one value for each column.")
        snapshot = Snapshot(open_folder(out))
        options = {"baseline": baseline, "detect": detect, "against": people_in(against, weight)}
        found = compare_within(snapshot, metric, by, within, steps=steps, where=only, **options)
        warnings += (warning for one in found for warning in one.warnings)
        rows = [row for one in found for row in one.as_json()]
        return output.Result(lambda: rows, lambda: comparison_page(found))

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


class Unit(enum.StrEnum):
    """What a row of an export is for."""

    RUN = "run"
    AGENT = "agent"
    STEP = "step"


@app.command()
def export(
    out: Out,
    file: Annotated[
        str, typer.Argument(metavar="FILE", help="A .csv, .parquet, .xlsx, .dta or .sav.")
    ],
    per: Annotated[
        Unit | None, typer.Option(help="What a row is for. [default: agent in a survey, else run]")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a wide table for R, Stata, SPSS or Excel."""

    def command(warnings: list[str]) -> output.Result:
        from sim_core.analysis.snapshot import Snapshot
        from sim_core.analysis.wide_tables import export
        from sim_core.store.layout import open_folder

        return _written(file, export(Snapshot(open_folder(out)), file, per, warnings.append))

    _perform_and_warn(command, as_json)


@app.command()
def label(
    out: Out,
    file: Annotated[str, typer.Argument(metavar="FILE", help="The sheet to write: .xlsx or .csv.")],
    outcome: Annotated[str | None, typer.Option(metavar="NAME", help="The judged outcome.")] = None,
    size: Annotated[
        int | None, typer.Option(min=1, help="Rows to draw. [default: a quarter]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the draw.")] = 0,
    as_json: Json = False,
) -> None:
    """Draw a sample of judged runs, as a sheet to fill in."""

    def command() -> output.Result:
        from simsweep import results

        rows = results.label(out, file, outcome=outcome, size=size, seed=seed)
        then = " Fill in its last column, name it as the outcome's `labels`, and run again."
        return _written(file, rows, then)

    perform(command, as_json)


def _written(file: object, rows: int, then: str = "") -> output.Result:
    said = f"Wrote {count(rows, 'row')} to {file}.{then}"
    return output.Result(lambda: {"file": str(file), "rows": rows}, lambda: said)


def _perform_and_warn(command: Callable[[list[str]], output.Result], as_json: bool) -> None:
    """Perform a command, and print its warnings last, where a long table cannot hide them."""
    warnings: list[str] = []
    try:
        perform(lambda: command(warnings), as_json)
    finally:
        for warning in dict.fromkeys(warnings):
            output.say(f"Warning: {warning}")
