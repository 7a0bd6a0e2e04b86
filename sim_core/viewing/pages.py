"""What the live view serves. Each class follows the folder itself, so that neither waits."""

import math
import time

from sim_core.analysis.snapshot import Snapshot
from sim_core.report import page
from sim_core.report.figures import as_json
from sim_core.report.heading import heading
from sim_core.report.outline import Outline
from sim_core.report.transcript_rows import described
from sim_core.report.transcripts import Transcripts
from sim_core.report.wording import spread
from sim_core.store.disk import Folder
from sim_core.viewing.following import Follower, FreshReplies
from sim_core.viewing.progress import sweep_state
from sim_core.viewing.transcripts import Query, TranscriptReader

MOST_LISTED_RUNS = 1000
# After working out the findings, the view rests this many times as long, and leaves the cores to
# the sweep.
REST = 5


class QuickParts:
    """The frame, the progress and the transcripts. It is not thread-safe. Raises `InputError`."""

    def __init__(self, folder: Folder) -> None:
        self._follower = Follower(folder)
        self._progress = b""
        self._start()

    def frame(self) -> bytes:
        """Return the page as it opens, without its findings."""
        self._refresh()
        sections = {"heading": heading(self._outline), "transcripts": _listed(self._outline)}
        return page.with_scripts(page.markup(sections, is_live=True))

    def progress(self) -> bytes:
        """Return the section on progress."""
        self._refresh()
        if not self._progress:
            state = sweep_state(self._outline, self._fresh)
            latest = self._reader.latest() if self._outline.view.live else []
            self._progress = page.markup({"state": state, "latest": latest}, "progress.html")
        return self._progress

    def transcripts(self, query: Query) -> bytes:
        """Return the next turns that may match, as JSON."""
        if not (query.row or query.place):
            self._refresh()
        return as_json(self._reader.read(query))

    def _start(self) -> None:
        folder, view = self._follower.folder, self._follower.view
        self._outline = Outline(Snapshot(folder, view))
        self._fresh = FreshReplies(folder, view)
        self._reader = TranscriptReader(self._outline, self._fresh)

    def _refresh(self) -> None:
        before = self._follower.version
        self._follower.refresh()
        if self._follower.view is not self._outline.view:
            self._start()
        if self._fresh.refresh() or self._follower.version != before:
            self._progress = b""


class Findings:
    """The page with its findings, which may take seconds. It is not thread-safe."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._follower: Follower | None = None
        self._markup, self._version, self._rests_until = b"", 0, -math.inf

    def markup(self) -> bytes:
        """Return the page without its scripts. It is made anew if it is stale and has rested."""
        if (began := time.monotonic()) < self._rests_until:
            return self._markup
        follower = self._follower = self._follower or Follower(self._folder)
        follower.refresh()
        if follower.version != self._version:
            outline = Outline(Snapshot(self._folder, follower.view))
            with page.tables(outline.snapshot) as table:
                sections = page.findings(outline, table) | {"transcripts": _listed(outline)}
            self._markup, self._version = page.markup(sections, is_live=True), follower.version
            self._rests_until = began + (1 + REST) * (time.monotonic() - began)
        return self._markup


def _listed(outline: Outline) -> Transcripts:
    """Return the runs to choose from, without their turns."""
    total = len(outline.view.runs)
    failed = outline.snapshot.failed.nonzero()[0][:MOST_LISTED_RUNS].tolist()
    rows = sorted({*failed, *spread(range(total), MOST_LISTED_RUNS)})
    runs = [described(outline, row) | {"error": None} for row in rows]
    note = "Every recorded turn of every run is here. A model's reply shows as soon as it comes."
    specs = (condition.spec for condition in outline.view.given.plan.conditions)
    if any(spec.modules and not spec.record_decisions for spec in specs):
        note += " Decisions are not recorded (record: {decisions: false})."
    if len(rows) < total:
        note += (
            f" The list has {len(rows):,} of the {total:,} runs. To open another, end this page's "
            "address with #run= and its id."
        )
    return Transcripts({"runs": runs, "tables": {}}, note)
