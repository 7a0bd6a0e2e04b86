"""Writes a folder's report, and knows when the one there is still right."""

import contextlib
from typing import TYPE_CHECKING

import msgspec

from sim_core.analysis.snapshot import Snapshot
from sim_core.store.frames import checksum
from sim_core.store.records import RELEASE

if TYPE_CHECKING:
    from sim_core.analysis.humans import People

REPORT = "report.html"


def write_report(
    snapshot: Snapshot, people: "People | None" = None, *, unless_current: bool = False
) -> None:
    """Write `REPORT`. Raises `InputError` and `StoreUnwritable`.

    With `unless_current`, a report that already shows these results is left as it is.
    """
    folder, view, progress = snapshot.folder, snapshot.view, snapshot.progress
    shown = msgspec.json.encode(
        [RELEASE, view.given.plan, view.given.pause, view.live, progress, view.given.audits]
    )
    # At the end, so that a file that was cut short does not pass.
    stamp = f"\n<!-- simsweep report, format 1, of results {checksum(shown)} -->\n".encode()
    with contextlib.suppress(OSError):
        if unless_current and folder.read(REPORT).endswith(stamp):
            return
    from sim_core.report.page import page

    folder.replace(REPORT, page(snapshot, RELEASE, people, stamp))
