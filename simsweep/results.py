"""Reads an output folder, for Python."""

import inspect
import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from sim_core.errors import InputError
from sim_core.store.layout import open_folder

if TYPE_CHECKING:
    from sim_core.analysis.comparison import Comparison
    from sim_core.analysis.sensitivity import Sensitivity
    from sim_core.analysis.snapshot import Snapshot
    from sim_core.policies.learner import Learner

Location = str | os.PathLike[str]
Library = Literal["arrow", "pandas", "polars", "dask"]
Steps = str | int | range | None


class Results:
    """The results in an output folder. `exit_code` is that of the `run` that returned them.

    Those that `run` returned keep to its runs, even after another `run` in the same folder.
    """

    def __init__(self, out: Location, exit_code: int | None = None) -> None:
        self._folder = open_folder(os.fspath(out))
        self.out = self._folder.root
        self.exit_code = exit_code
        self._plan = None
        if exit_code is not None:
            from sim_core.store.opening import last_given

            self._plan = given.plan if (given := last_given(self._folder)) else None

    def table(self, name: str, *, wide: bool = False, to: Library = "arrow") -> Any:
        """Return a whole table, as an Arrow table or the data frame of another library.

        If `wide`, it has the swept values and the replicate, and a column for each metric.
        """
        from sim_core.analysis.frames import converted
        from sim_core.analysis.query import table_rows
        from sim_core.analysis.wide import widened

        with table_rows(self._folder, name, _warn, self._plan) as rows:
            if not wide or name == "runs":
                return converted(rows, to)
            plan = (view := self._snapshot().view).given.plan
            arm = ["arm"] * any(condition.arm for condition in plan.conditions)
            tidy = widened(rows.read_all(), view.runs_table(), [*plan.columns, *arm, "replicate"])
            return converted(tidy.to_reader(), to)

    def query(self, sql: str, *, to: Library = "arrow", **frames: Any) -> Any:
        """Return the result of a SELECT statement in DuckDB's SQL, as `table` returns a table.

        It can name `frames` as tables: data frames, or dicts of columns.
        """
        from sim_core.analysis.frames import as_tables, converted
        from sim_core.analysis.query import query_rows

        with query_rows(self._folder, sql, _warn, self._plan, as_tables(frames)) as rows:
            return converted(rows, to)

    def policy(
        self,
        group: str,
        *,
        condition: str | None = None,
        arm: str | None = None,
        replicate: int = 0,
    ) -> "Learner":
        """Return a group's learner as one run trained it. This imports the run's plug-ins."""
        from sim_core.resolve.trained import TrainedSource
        from sim_core.resolve.trained_policy import trained_policy

        if replicate < 0:
            raise InputError("Replicates are numbered from 0.")
        chosen = {"group": group, "condition": condition, "arm": arm, "replicate": replicate}
        source = TrainedSource.model_construct(None, out=str(self.out), **chosen)
        return trained_policy(self._folder, self._snapshot().view, source)

    def export(self, sql: str, file: Location) -> int:
        """Write a query's result to a .parquet, .csv or .json file. Return the number of rows."""
        from sim_core.analysis.exports import save, target_of
        from sim_core.analysis.query import query_rows

        target = target_of(os.fspath(file))
        with query_rows(self._folder, sql, _warn, self._plan) as rows:
            return save(rows, target)

    def compare(
        self,
        metric: str | None = None,
        by: str | None = None,
        *,
        baseline: Any = None,
        steps: Steps = None,
        where: Mapping[str, Any] | None = None,
        detect: float | None = None,
        within: str | None = None,
        against: Location | None = None,
        weight: str | None = None,
    ) -> list[dict[str, Any]]:
        """Return what `simsweep compare --json` prints. Its warnings become Python's."""
        from sim_core.analysis.comparison import compare_within
        from sim_core.analysis.humans import people_in

        options = {"baseline": baseline, "detect": detect, "against": people_in(against, weight)}
        found = compare_within(
            self._snapshot(), metric, by, within, steps=_spelled(steps), where=where, **options
        )
        return [row for one in found for row in _rows(one)]

    def sensitivity(
        self, metric: str | None = None, *, steps: Steps = None
    ) -> list[dict[str, Any]]:
        """Return what `simsweep sensitivity --json` prints. Its warnings become Python's."""
        from sim_core.analysis.sensitivity import sensitivity

        return _rows(sensitivity(self._snapshot(), metric, steps=_spelled(steps)))

    def figures(
        self, *, against: Location | None = None, weight: str | None = None
    ) -> dict[str, Any]:
        """Return the report's figures by their titles, as plotly figures like those that it saves.

        `against` and `weight` add people's answers, as in `compare`.
        """
        from plotly.graph_objects import Figure

        from sim_core.analysis.humans import people_in
        from sim_core.report.outline import Outline
        from sim_core.report.page import tables
        from sim_core.report.rendering import for_paper
        from sim_core.report.sections import sections_of

        with tables(snapshot := self._snapshot()) as table:
            sections = sections_of(Outline(snapshot), table, people_in(against, weight))
        return {name: Figure(for_paper(one)) for name, one in sections.by_name().items()}

    def status(self) -> dict[str, Any]:
        """Return what `simsweep status --json` prints."""
        from sim_core.analysis.findings import Findings
        from sim_core.analysis.status import summarise
        from sim_core.store.opening import open_view

        view = open_view(self._folder, self._plan)
        return summarise(self._folder, view).as_json() | Findings(self._folder, view).as_json()

    def _snapshot(self) -> "Snapshot":
        from sim_core.analysis.snapshot import Snapshot
        from sim_core.store.opening import open_view

        return Snapshot(self._folder, open_view(self._folder, self._plan))

    def __repr__(self) -> str:
        return f"Results({str(self.out)!r}, exit_code={self.exit_code})"

    def _repr_html_(self) -> str:
        from simsweep.python.display import results_html

        return results_html(self._folder, self._snapshot().view)


def status(out: Location) -> dict[str, Any]:
    """Return what `simsweep status --json` prints."""
    return Results(out).status()


def query(out: Location, sql: str, *, to: Library = "arrow", **frames: Any) -> Any:
    """Return the result of a SELECT statement over the tables in `out`."""
    return Results(out).query(sql, to=to, **frames)


def compare(
    out: Location, metric: str | None = None, by: str | None = None, **options: Any
) -> list[dict[str, Any]]:
    """Return what `simsweep compare --json` prints. It has the options of `Results.compare`."""
    return Results(out).compare(metric, by, **options)


def export(out: Location, file: Location, *, per: str | None = None) -> int:
    """Do as `simsweep export` does, and return the number of rows. Its warnings become Python's."""
    from sim_core.analysis.wide_tables import export

    return export(Results(out)._snapshot(), os.fspath(file), per, _warn)


def label(
    out: Location,
    file: Location,
    *,
    outcome: str | None = None,
    size: int | None = None,
    seed: int = 0,
) -> int:
    """Do as `simsweep label` does, and return the number of rows."""
    from sim_core.judging.sheet import write_sheet

    return write_sheet(open_folder(os.fspath(out)), os.fspath(file), outcome, size, seed)


def sensitivity(
    out: Location, metric: str | None = None, *, steps: Steps = None
) -> list[dict[str, Any]]:
    """Return what `simsweep sensitivity --json` prints."""
    return Results(out).sensitivity(metric, steps=steps)


def show(
    out: Location, run_id: str, *, step: int | None = None, agent: int | None = None
) -> dict[str, Any]:
    """Return what `simsweep show --json` prints."""
    from sim_core.analysis.transcript import transcript

    return transcript(open_folder(os.fspath(out)), run_id, step, agent)


def _spelled(steps: Steps) -> str | None:
    if isinstance(steps, range):
        return f"{steps.start}:{steps.stop - 1}" if steps.step == 1 else ",".join(map(str, steps))
    return None if steps is None else str(steps)


def _rows(found: "Comparison | Sensitivity") -> list[dict[str, Any]]:
    for warning in found.warnings:
        _warn(warning)
    return found.as_json()


def _warn(text: str) -> None:
    """Warn at the user's own line, since Python shows a warning only once for each line."""
    ours = ("simsweep", "sim_core", "contextlib")
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ours:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, stacklevel=level)
