"""The reply journal: every model reply is durable here before it is used."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.records import Entry, Spend

_ENTRY = msgspec.json.Decoder(Entry)
_HISTORY = slice(len('{"history":"'), len('{"history":"') + 16)

_Step = dict[tuple[int, str, int], Entry]


class Journal:
    """One job attempt's view: the earlier replies that its runs need, and a log to add to."""

    def __init__(self, folder: Folder, attempt: str) -> None:
        self._folder = folder
        self._log = layout.journal_log(folder, attempt)
        self._known: dict[str, dict[int, _Step]] = defaultdict(dict)
        self._waiting: list[Entry] = []
        self._next_commit: asyncio.Future[None] | None = None
        self._writer: asyncio.Task[None] | None = None
        self.shared: set[str] = set()  # Histories that a later run of this job will replay.

    def load(self, attempts: Iterable[str], after: Mapping[str, int]) -> None:
        """Read from these attempts' logs the replies of each history past its step in `after`."""
        for attempt in attempts:
            for body in layout.journal_log(self._folder, attempt).read_new():
                if body[_HISTORY].decode() in after:
                    entry = _ENTRY.decode(body)
                    self._supersede(entry)
                    if entry.step > after[entry.history]:
                        self._remember(entry)

    def find(self, history: str, step: int, agent: int, purpose: str, attempt: int) -> Entry | None:
        """Return the reply journaled under this key, if there is one."""
        return self._known[history].get(step, {}).get((agent, purpose, attempt))

    def forget(self, history: str) -> None:
        """Free the memory that a history's replies take."""
        self._known.pop(history, None)

    async def write(self, entry: Entry) -> None:
        """Return once `entry` is durable. Entries that arrive together share a commit."""
        self._supersede(entry)
        if entry.history in self.shared:
            self._remember(entry)
        self._waiting.append(entry)
        if self._next_commit is None:
            self._next_commit = asyncio.get_running_loop().create_future()
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_waiting())
        await asyncio.shield(self._next_commit)

    async def _write_waiting(self) -> None:
        while (commit := self._next_commit) is not None:
            entries, self._waiting, self._next_commit = self._waiting, [], None
            try:
                await asyncio.to_thread(self._log.append, entries)
                commit.set_result(None)
            except Exception as error:
                commit.set_exception(error)

    def _remember(self, entry: Entry) -> None:
        step = self._known[entry.history].setdefault(entry.step, {})
        step[entry.agent, entry.purpose, entry.attempt] = entry

    def _supersede(self, entry: Entry) -> None:
        """Drop the replies that followed from an earlier answer to the same question.

        A question is asked anew only if its reply was damaged or a plug-in changed its prompt.
        What came after it then answers prompts that will not be sent again.
        """
        steps = self._known[entry.history]
        while steps and next(reversed(steps)) > entry.step:
            steps.popitem()
        later = entry.attempt + 1
        while steps.get(entry.step, {}).pop((entry.agent, entry.purpose, later), None):
            later += 1


class JournalIndex:
    """Which attempts' logs hold replies of which history, from one pass over all of them."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._attempts: dict[str, set[str]] = defaultdict(set)
        self.damaged: set[str] = set()
        for attempt in layout.attempts(folder, layout.JOURNAL):
            log = layout.journal_log(folder, attempt)
            self.add(attempt, (body[_HISTORY].decode() for body in log.read_new()))
            self.damaged |= log.damaged

    def add(self, attempt: str, histories: Iterable[str]) -> None:
        """Note that an attempt's log may hold replies of these histories."""
        for history in histories:
            self._attempts[history].add(attempt)

    def attempts_of(self, histories: Iterable[str]) -> list[str]:
        """Return the attempts to read for these histories, oldest first."""
        found = {attempt for history in histories for attempt in self._attempts.get(history, ())}
        return sorted(found, key=int)

    def total(self) -> Spend:
        """Return what the journaled replies cost, which is the least that was spent."""
        calls, usd = 0, 0.0
        for attempt in self.attempts_of(self._attempts):
            for body in layout.journal_log(self._folder, attempt).read_new():
                calls += 1
                usd += _ENTRY.decode(body).cost_usd or 0.0
        return Spend(calls, usd)
