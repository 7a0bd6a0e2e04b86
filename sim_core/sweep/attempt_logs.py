"""Names a folder's attempts, and knows whose logs may have news."""

import time

from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.writer import CommitWriter

LOOK_S = 0.25


class AttemptLogs:
    """For one thread at a time. `last` is the number of the folder's latest attempt."""

    def __init__(self, folder: Folder, last: int) -> None:
        self._folder, self._last = folder, last
        self._open: dict[str, float] = {}  # When each attempt was last looked at.

    def next_name(self) -> str:
        """Return a name that no attempt has had."""
        self._last += 1
        return f"{self._last:06}"

    def without_job(self) -> CommitWriter:
        """Return the writer of a new attempt that has no job."""
        name = self.next_name()
        layout.journal_log(self._folder, name).seal()  # An attempt without one has lost it.
        return CommitWriter(self._folder, name)

    def follow(self, name: str) -> None:
        """Note that an attempt has begun to write."""
        self._open[name] = 0.0

    def forget(self, name: str) -> None:
        """Note that an attempt writes no more."""
        self._open.pop(name, None)

    def due(self) -> list[str]:
        """Return the open attempts to look at now: in a bucket, one at a time, in turn."""
        if not self._folder.is_remote:
            return sorted(self._open)
        if not self._open or time.monotonic() < max(self._open.values()) + LOOK_S:
            return []
        name = min(self._open, key=self._open.__getitem__)
        self._open[name] = time.monotonic()
        return [name]
