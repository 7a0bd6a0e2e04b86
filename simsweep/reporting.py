"""Writes the report, on request and at the end of `run`."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from sim_core.errors import SimsweepError
from sim_core.store.disk import Folder
from sim_core.store.layout import open_folder

if TYPE_CHECKING:
    from sim_core.analysis.humans import People
    from sim_core.store.view import View


def report(
    out: str | os.PathLike[str],
    *,
    against: str | os.PathLike[str] | None = None,
    weight: str | None = None,
) -> str:
    """Write `report.html` in an output folder, on what is committed now, and return its path.

    `against` is a file of people's answers to set beside the agents', with `weight` as its column
    of weights.
    """
    from sim_core.analysis.humans import people_in

    people = people_in(against, weight)
    return _write(open_folder(os.fspath(out)), None, people, unless_current=False)


def report_after_run(
    folder: Folder, say: Callable[[str], None], view: "View | None" = None
) -> str | None:
    """Bring the report up to date and return its path, or else `say` why not.

    A `view` that is up to date saves reading the commits again.
    """
    try:
        return _write(folder, view, None, unless_current=True)
    except Exception as error:  # The sweep's results stand, whatever went wrong with their page.
        cause = error if isinstance(error, SimsweepError) else repr(error)
        say(f"The report was not written: {cause}\n`simsweep report` tries again.")
        return None


def _write(
    folder: Folder, view: "View | None", people: "People | None", *, unless_current: bool
) -> str:
    from sim_core.analysis.snapshot import Snapshot
    from sim_core.report.writing import REPORT, write_report

    write_report(Snapshot(folder, view), people, unless_current=unless_current)
    return str(folder.root / REPORT)
