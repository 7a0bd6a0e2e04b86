"""The reply journal: every model reply is durable here before it is used."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from sim_core.store import layout
from sim_core.store.batches import WaitingCall, leave_waiting
from sim_core.store.disk import Folder
from sim_core.store.frames import unframe
from sim_core.store.records import Entry, Spend
from sim_core.waking import wake

# A request to a bucket takes so long that a log's files, of some megabytes each, are read whole.
FILES_KEPT = 16
ENTRIES_PER_COMMIT = 2000

_ENTRY = msgspec.json.Decoder(Entry)


class Key(NamedTuple):
    """A request's place in its run. `settings` is the hash of its model's."""

    step: int
    agent: int | None
    purpose: str
    attempt: int
    settings: str


class _ReplyHead(Struct, gc=False):
    served_by: str | None = None


class _Head(Struct, gc=False):
    """What the index reads of an entry."""

    history: str
    step: int
    round: int
    model: str
    reply: _ReplyHead
    cost_usd: float | None
    borrowed: bool = False


_HEAD = msgspec.json.Decoder(_Head)


def reported_name(model: str, served_by: str | None) -> str | None:
    """Return the name that a server reported, without the provider that litellm may put first."""
    return served_by and served_by.removeprefix(f"{model.partition('/')[0]}/")


class Place(Struct, array_like=True, gc=False):
    """Where in the journal a reply is.

    It is `stale` if an earlier question of its history was asked after it, which happens when a
    reply is damaged or a plug-in changes a prompt. Its own prompt may then never be sent again.

    A reply of another history is `lent`. If it names no `settings`, these are taken for its own.
    """

    step: int
    round: int
    file: str
    offset: int
    size: int
    stale: bool = False
    lent: bool = False
    settings: str = ""


class _EntryReader:
    """Reads entries by their places."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._whole = functools.lru_cache(FILES_KEPT)(folder.read)

    def __call__(self, places: Iterable[Place]) -> Iterator[tuple[Entry, Place]]:
        for place in places:
            with contextlib.suppress(FileNotFoundError):  # The next command names the file.
                if self._folder.is_remote:
                    content = self._whole(place.file)[place.offset : place.offset + place.size]
                else:
                    content = self._folder.read(place.file, place.offset, place.size)
                for line in filter(None, unframe(content, place.file)):
                    yield _ENTRY.decode(line.body), place


class Journal:
    """One job attempt's log of replies, and the calls that it leaves `for_batches`."""

    def __init__(self, folder: Folder, attempt: str) -> None:
        self.read = _EntryReader(folder)
        self.for_batches: list[WaitingCall] = []
        self._folder, self._attempt = folder, attempt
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
        if self.for_batches:
            leave_waiting(self._folder, self._attempt, self.for_batches)

    async def _write_waiting(self) -> None:
        while self._waiting:
            (entries, writers), self._waiting = zip(*self._waiting, strict=True), []
            try:
                await asyncio.to_thread(self._log.append, entries)
                wake([(writer, None) for writer in writers])
            except Exception as error:
                wake([(writer, error) for writer in writers])


class History:
    """One history's replies, read a step at a time.

    It `keeps` "all" new entries for the runs that follow, or just their "replies", without the
    prompts, for a second play.
    """

    def __init__(
        self,
        journal: Journal,
        places: Iterable[Place],
        *,
        keeps: Literal["all", "replies"] | None = None,
    ) -> None:
        self._journal = journal
        self._places: dict[tuple[int, bool], list[Place]] = defaultdict(list)
        for place in places:
            self._places[place.step, place.lent].append(place)
        self._step: int | None = None
        self._of_step: dict[bool, dict[object, list[tuple[Entry, Place]]]] = {}
        self._keeps = keeps
        self._added: dict[object, Entry] = {}
        self.first_asked: tuple[int, int] | None = None

    def find(self, key: Key, prompt_hash: str) -> Entry | None:
        """Return the reply to this very prompt, or any that contradicts it, or one that is lent."""
        if key[:4] in self._added:
            return self._added[key[:4]]
        contradiction = None
        for entry, place in self._newest_first(key, lent=False):
            if entry.prompt_hash == prompt_hash:
                return entry
            outdated = self.first_asked and self.first_asked < (entry.step, entry.round)
            contradiction = contradiction or (None if place.stale or outdated else entry)
        return contradiction or self._lent(key, prompt_hash)

    def _lent(self, key: Key, prompt_hash: str) -> Entry | None:
        """Return the reply that a related history got to this very request."""
        for entry, place in self._newest_first(key, lent=True):
            if (entry.prompt_hash, entry.settings or place.settings) == (prompt_hash, key.settings):
                return entry
        return None

    async def add(self, entry: Entry) -> None:
        """Return once `entry` is durable."""
        self.first_asked = self.first_asked or (entry.step, entry.round)
        await self._journal.write(entry)
        if self._keeps:
            kept = entry if self._keeps == "all" else msgspec.structs.replace(entry, messages=[])
            self._added[_position(entry)] = kept

    def defer(self, call: WaitingCall) -> None:
        """Leave a call for a batch."""
        self._journal.for_batches.append(call)

    def _newest_first(self, key: Key, *, lent: bool) -> Iterable[tuple[Entry, Place]]:
        if (places := self._places.get((key.step, lent))) is None:
            return ()
        if self._step != key.step:
            self._step, self._of_step = key.step, {}
        if lent not in self._of_step:
            self._of_step[lent] = defaultdict(list)
            for entry, place in self._journal.read(places):
                self._of_step[lent][_position(entry)].append((entry, place))
        return reversed(self._of_step[lent].get(key[:4], ()))


class ScannedLog(NamedTuple):
    """What the index needs of one attempt's log."""

    replies: list[tuple[_Head, Place]]
    damaged: set[str]


def scan_log(folder: Folder, attempt: str) -> ScannedLog:
    """Read a sealed attempt's log."""
    log, replies = layout.journal_log(folder, attempt), []
    for file, line in log.read_lines():
        head = _HEAD.decode(line.body)
        replies.append((head, Place(head.step, head.round, file, line.offset, line.size)))
    return ScannedLog(replies, log.damaged)


class JournalIndex:
    """Where every history's replies are, from one pass over each sealed log.

    `lenders` has, by history, those whose replies it may use, each with its `Place.settings`.
    A reply counts only if its reported name is among those `accepted` for its model, if any are.
    `total` is what the replies cost, which is the least that was spent.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder, self._read = folder, _EntryReader(folder)
        self._places: dict[str, dict[tuple[str, str | None], list[Place]]] = defaultdict(dict)
        self._fresh: dict[str, list[Place]] = defaultdict(list)
        self.lenders: dict[str, dict[str, str]] = defaultdict(dict)
        self.accepted: Mapping[str, list[str]] = {}
        self.total = Spend()
        # A folder can outlast its files, also on some S3 servers.
        listed = layout.attempts(folder, layout.JOURNAL)
        attempts = [name for name in listed if folder.names(f"{layout.JOURNAL}/{name}")]
        lost = {*layout.attempts(folder, layout.COMMITS)} - {*attempts}
        self.damaged = {
            f"{layout.JOURNAL}/{name}" for name in lost if folder.names(f"{layout.COMMITS}/{name}")
        }
        for attempt in attempts:
            self.add(scan_log(folder, attempt))

    def add(self, log: ScannedLog) -> None:
        """Take in a sealed attempt's log. A history's attempts must come in order."""
        calls, usd = 0, 0.0
        for head, place in log.replies:
            fresh, moment = self._fresh[head.history], (head.step, head.round)
            while fresh and (fresh[-1].step, fresh[-1].round) > moment:
                fresh.pop().stale = True
            fresh.append(place)
            source = head.model, head.reply.served_by
            self._places[head.history].setdefault(source, []).append(fresh[-1])
            if not head.borrowed:
                calls, usd = calls + 1, usd + (head.cost_usd or 0)
        self.total = Spend(self.total.calls + calls, self.total.usd + usd)
        self.damaged |= log.damaged

    def append(self, attempt: str, entries: list[Entry]) -> None:
        """Journal those of `entries` that are not there, as a new attempt's whole log."""
        steps = {(entry.history, entry.step) for entry in entries}
        places = (
            place
            for history in {entry.history for entry in entries}
            for place in self._own(history)
            if (history, place.step) in steps
        )
        known = {_identity(entry) for entry, _ in self._read(places)}
        log = layout.journal_log(self._folder, attempt)
        if new := [entry for entry in entries if _identity(entry) not in known]:
            new.sort(key=lambda entry: (entry.step, entry.round))
            for start in range(0, len(new), ENTRIES_PER_COMMIT):
                log.append(new[start : start + ENTRIES_PER_COMMIT])
            log.seal()
            self.add(scan_log(self._folder, attempt))

    def reported(self) -> dict[str, list[str]]:
        """Return, by model, the names that were reported with its replies."""
        found: dict[str, list[str]] = defaultdict(list)
        for model, served_by in dict.fromkeys(key for of in self._places.values() for key in of):
            if (name := reported_name(model, served_by)) and name not in found[model]:
                found[model].append(name)
        return dict(found)

    def places(self, history: str) -> list[Place]:
        """Return where a history's replies are, oldest first, and those that are lent to it."""
        return self._own(history) + [
            msgspec.structs.replace(place, lent=True, settings=settings)
            for lender, settings in self.lenders.get(history, {}).items()
            for place in self._own(lender)
        ]

    def entries(self, history: str, after: int, code: str) -> list[Entry]:
        """Return the replies that a run with this plug-in `code` got after step `after`."""
        places = [place for place in self._own(history) if place.step > after and not place.stale]
        return [entry for entry, _ in self._read(places) if entry.code == code]

    def _own(self, history: str) -> list[Place]:
        sources = self._places.get(history, {})
        places = [p for of in sources if is_accepted(*of, self.accepted) for p in sources[of]]
        return sorted(places, key=_as_written) if len(sources) > 1 else places


def is_accepted(model: str, served_by: str | None, accepted: Mapping[str, list[str]]) -> bool:
    """Return whether a reply comes from a model that the folder has `accepted` under its name."""
    name = reported_name(model, served_by)
    return not name or not accepted.get(model) or name in accepted[model]


def _as_written(place: Place) -> tuple[str, int]:
    return place.file, place.offset


def _identity(entry: Entry) -> object:
    return entry.history, entry.prompt_hash, entry.code, entry.release, _position(entry)


def _position(entry: Entry) -> tuple[int, int | None, str, int]:
    return entry.step, entry.agent, entry.purpose, entry.attempt
