"""The reply journal: every model reply is durable here before it is used."""

import asyncio
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from msgspec import Struct

from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import unframe
from sim_core.store.records import Entry, Spend

WAKE_AT_ONCE = 8

_ENTRY = msgspec.json.Decoder(Entry)
_HEAD = re.compile(rb'{"history":"(\w+)","step":(\d+),"round":(\d+),')

# A reply's step, agent, purpose and attempt.
Key = tuple[int, int | None, str, int]


class Place(Struct, array_like=True, gc=False):
    """Where in the journal a reply is.

    It is `stale` if an earlier question of its history was asked after it, which happens when a
    reply is damaged or a plug-in changes a prompt. Its own prompt may then never be sent again.
    """

    step: int
    round: int
    file: str
    offset: int
    size: int
    stale: bool = False


class Journal:
    """One job attempt's log of replies."""

    def __init__(self, folder: Folder, attempt: str) -> None:
        self.folder = folder
        self._log = layout.journal_log(folder, attempt)
        self._waiting: list[tuple[Entry, asyncio.Future[None]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def write(self, entry: Entry) -> None:
        """Return once `entry` is durable. Entries that arrive together share a commit."""
        durable = asyncio.get_running_loop().create_future()
        self._waiting.append((entry, durable))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_waiting())
        await durable

    async def close(self) -> None:
        """Say that no entry follows. Raises `StoreUnwritable`."""
        if self._writer:
            await self._writer
        self._log.close()

    async def _write_waiting(self) -> None:
        while self._waiting:
            (entries, writers), self._waiting = zip(*self._waiting, strict=True), []
            try:
                await asyncio.to_thread(self._log.append, entries)
                _wake(writers, None)
            except Exception as error:
                _wake(writers, error)


def _wake(writers: Sequence[asyncio.Future[None]], error: Exception | None, at: int = 0) -> None:
    """Wake a few in each turn of the loop.

    If all woke at once, no run's next calls would leave until every run had computed its step.
    """
    for writer in writers[at : at + WAKE_AT_ONCE]:
        if writer.cancelled():
            continue
        if error:
            writer.set_exception(error)
        else:
            writer.set_result(None)
    if at + WAKE_AT_ONCE < len(writers):
        asyncio.get_running_loop().call_soon(_wake, writers, error, at + WAKE_AT_ONCE)


class History:
    """One history's replies, read a step at a time. If it is `shared`, new ones are kept too."""

    def __init__(self, journal: Journal, places: Iterable[Place], *, shared: bool = False) -> None:
        self._journal = journal
        self._places: dict[int, list[Place]] = defaultdict(list)
        for place in places:
            self._places[place.step].append(place)
        self._step: int | None = None
        self._of_step: dict[Key, list[tuple[Entry, bool]]] = {}
        self._added: dict[Key, Entry] | None = {} if shared else None
        self.first_asked: tuple[int, int] | None = None

    def find(self, key: Key, prompt_hash: str) -> Entry | None:
        """Return the reply to this very prompt, or else any reply that contradicts it."""
        if self._added and key in self._added:
            return self._added[key]
        if self._step != key[0]:
            self._step, self._of_step = key[0], defaultdict(list)
            for entry, place in _read(self._journal.folder, self._places.get(key[0], ())):
                self._of_step[_key(entry)].append((entry, place.stale))
        contradiction = None
        for entry, stale in reversed(self._of_step.get(key, ())):
            if entry.prompt_hash == prompt_hash:
                return entry
            outdated = self.first_asked and self.first_asked < (entry.step, entry.round)
            contradiction = contradiction or (None if stale or outdated else entry)
        return contradiction

    async def add(self, entry: Entry) -> None:
        """Return once `entry` is durable."""
        self.first_asked = self.first_asked or (entry.step, entry.round)
        await self._journal.write(entry)
        if self._added is not None:
            self._added[_key(entry)] = entry


class JournalIndex:
    """Where every history's replies are, from one pass over each sealed log."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._places: dict[str, list[Place]] = defaultdict(list)
        self._fresh: dict[str, list[Place]] = defaultdict(list)
        # A folder can outlast its files, also on some S3 servers.
        listed = layout.attempts(folder, layout.JOURNAL)
        attempts = [name for name in listed if folder.names(f"{layout.JOURNAL}/{name}")]
        lost = {*layout.attempts(folder, layout.COMMITS)} - {*attempts}
        self.damaged = {
            f"{layout.JOURNAL}/{name}" for name in lost if folder.names(f"{layout.COMMITS}/{name}")
        }
        for attempt in attempts:
            self.add(attempt)

    def add(self, attempt: str) -> None:
        """Take in a sealed attempt's log. A history's attempts must come in order."""
        log = layout.journal_log(self._folder, attempt)
        for file, line in log.read_lines():
            head = _HEAD.match(line.body)
            assert head
            history, moment = head[1].decode(), (int(head[2]), int(head[3]))
            fresh = self._fresh[history]
            while fresh and (fresh[-1].step, fresh[-1].round) > moment:
                fresh.pop().stale = True
            fresh.append(Place(*moment, file, line.offset, line.size))
            self._places[history].append(fresh[-1])
        self.damaged |= log.damaged

    def places(self, history: str) -> list[Place]:
        """Return where a history's replies are, oldest first."""
        return self._places.get(history, [])

    def entries(self, history: str, after: int, code: str) -> list[Entry]:
        """Return the replies that a run with this plug-in `code` got after step `after`."""
        places = [place for place in self._fresh.get(history, ()) if place.step > after]
        return [entry for entry, _ in _read(self._folder, places) if entry.code == code]

    def total(self) -> Spend:
        """Return what the journaled replies cost, which is the least that was spent."""
        places = (place for places in self._places.values() for place in places)
        costs = [entry.cost_usd or 0.0 for entry, _ in _read(self._folder, places)]
        return Spend(len(costs), sum(costs))


def _key(entry: Entry) -> Key:
    return entry.step, entry.agent, entry.purpose, entry.attempt


def _read(folder: Folder, places: Iterable[Place]) -> Iterator[tuple[Entry, Place]]:
    for place in places:
        with contextlib.suppress(FileNotFoundError):  # The next command names the file.
            content = folder.read(place.file, place.offset, place.size)
            for line in filter(None, unframe(content, place.file)):
                yield _ENTRY.decode(line.body), place
