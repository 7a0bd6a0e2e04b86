"""Keeps up with a folder that a sweep may be writing, and neither writes nor locks it."""

import functools
import heapq
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import msgspec

from sim_core.experiment.spec import Run
from sim_core.store import layout
from sim_core.store.catalog import Catalog
from sim_core.store.disk import Folder
from sim_core.store.log import Log
from sim_core.store.opening import given_in
from sim_core.store.records import Entry
from sim_core.store.view import View

# Of a job's journal, no more than these joined files are read at once. Earlier replies are all but
# certain to be committed, and any that are not appear once they are.
JOURNAL_FILES = 8
LATEST_REPLIES = 4

_ENTRY = msgspec.json.Decoder(Entry)


class Follower:
    """A folder's `view` as of the last `refresh`. It is not thread-safe. Raises `InputError`.

    `version` rises whenever anything has changed.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.version = 0
        self._stamp: object = None
        self.refresh()

    def refresh(self) -> None:
        """Take in what is new. Each command that owns the folder gets a new `view`."""
        if (stamp := self._experiment_stamp()) is None or stamp != self._stamp:
            self.view = View(given_in(self.folder), Catalog(self.folder))
            self._stamp, self.version = stamp, self.version + 1
        is_live = layout.is_busy(self.folder, untouched=True)
        if self.view.catalog.refresh() or is_live != self.view.live:
            self.view.live, self.version = is_live, self.version + 1

    def _experiment_stamp(self) -> object:
        # With its time, so that a folder which is removed and made again is read again.
        try:
            if isinstance(root := self.folder.root, Path):
                stat = (root / layout.EXPERIMENT).stat()
                return stat.st_mtime_ns, stat.st_ino
            return self.folder.read(layout.EXPERIMENT)
        except OSError:
            return None


class _Tail(NamedTuple):
    """One attempt's journal, and those of its replies that are not committed."""

    log: Log
    entries: list[Entry]


class FreshReplies:
    """The replies in the journal whose steps are not committed yet, and the `latest` of all.

    One step of a large run can take an hour, and its first replies are worth reading at once.
    """

    def __init__(self, folder: Folder, view: View) -> None:
        self._folder, self._view = folder, view
        self._tails: dict[str, _Tail] = {}
        self._by_history: dict[str, list[Entry]] = {}
        self._runs: dict[str, list[Run]] = defaultdict(list)
        for run in view.runs:
            if run.condition.spec.models:
                self._runs[run.history].append(run)
        self.latest: list[tuple[Run, Entry]] = []

    def refresh(self) -> bool:
        """Read on in the journal, after the view has. Return whether anything has changed."""
        before = self.latest, len(self._tails)
        for attempt in layout.attempts(self._folder, layout.JOURNAL) if self._runs else ():
            if self._view.catalog.is_sealed(attempt):  # It has committed even its unfinished steps.
                self._tails.pop(attempt, None)
                continue
            blank = _Tail(layout.journal_log(self._folder, attempt), [])
            log, entries = self._tails.setdefault(attempt, blank)
            log.skip(but=JOURNAL_FILES)
            # The others are a judge's, or of an experiment that the folder was given before.
            if new := [e for e in map(_ENTRY.decode, log.read_new()) if e.history in self._runs]:
                entries += new
                both = [*self.latest, *((self._runs[entry.history][0], entry) for entry in new)]
                self.latest = heapq.nlargest(LATEST_REPLIES, both, lambda one: one[1].received_at)
        self._by_history, committed = {}, functools.cache(self._last_committed)
        for _, entries in self._tails.values():
            entries[:] = [entry for entry in entries if entry.step > committed(entry.history)]
            for entry in entries:
                self._by_history.setdefault(entry.history, []).append(entry)
        return (self.latest, len(self._tails)) != before

    def of(self, run: Run) -> list[Entry]:
        """Return a run's replies, in the order in which they came."""
        is_done = self._view.status(run) == "done"
        return [] if is_done else self._by_history.get(run.history, [])

    def paid(self) -> list[Entry]:
        """Return those of all runs that were paid for."""
        return [entry for of in self._by_history.values() for entry in of if not entry.borrowed]

    def _last_committed(self, history: str) -> int:
        started = filter(None, map(self._view.progress, self._runs[history]))
        return max((p.step + (p.status == "failed") for p in started), default=-1)
