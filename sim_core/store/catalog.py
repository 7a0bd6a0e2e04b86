"""What the commits say, run by run."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, read_checked
from sim_core.store.log import Log
from sim_core.store.records import Checkpoint, Commit, Progress, Shard

_COMMIT = msgspec.json.Decoder(Commit)


class Piece(NamedTuple):
    """The shards that hold a run's rows up to step `end`, since its previous piece."""

    shards: dict[str, Shard]
    end: int
    unfinished_step: bool
    has_turnover: bool


class State(msgspec.Struct, gc=False):
    """A run's latest progress, and the unbroken chain of rows that leads to it.

    Runs that begin in one commit and reach the same step share their `pieces`.
    """

    progress: Progress
    pieces: tuple[Piece, ...]


class Catalog:
    """The state of every run in a folder. It is empty until `refresh`, and not thread-safe.

    `version` rises whenever `states` changes.
    """

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._logs: dict[str, Log] = {}
        self.states: dict[str, State] = {}
        self.version = 0
        self.tables: set[str] = set()  # Those that any commit has rows of.

    @property
    def damaged(self) -> set[str]:
        """The commit files that could not be read whole."""
        return {name for log in self._logs.values() for name in log.damaged}

    def is_sealed(self, attempt: str) -> bool:
        """Return whether an attempt was over at the last `refresh`."""
        return attempt in self._logs and self._logs[attempt].sealed

    def refresh(self, attempts: Iterable[str] | None = None) -> list[Progress]:
        """Take in the commits made since the last call, and return the progress they hold."""
        news: list[Progress] = []
        if attempts is None:
            attempts = layout.attempts(self._folder, layout.COMMITS)
        for attempt in attempts:
            log = self._logs.setdefault(attempt, layout.commit_log(self._folder, attempt))
            for body in () if log.sealed else log.read_new():
                commit = _COMMIT.decode(body)
                self.tables.update(commit.shards)
                news += self._apply(commit)
        return news

    def verify(self, run_ids: Iterable[str]) -> set[str]:
        """Forget each of these runs that has a damaged data file, and return those files."""
        stored = [state for state in map(self.states.get, run_ids) if state]
        chains = {id(state.pieces): state for state in stored}.values()

        def files_of(state: State) -> Iterator[Shard | Checkpoint]:
            yield from (shard for piece in state.pieces for shard in piece.shards.values())
            if state.progress.checkpoint:
                yield state.progress.checkpoint

        def damage_in(file: Shard | Checkpoint) -> Shard | Checkpoint | None:
            span = (file.offset, file.size) if isinstance(file, Checkpoint) else ()
            try:
                read_checked(self._folder, file.name, file.checksum, *span)
            except Damaged:
                return file
            return None

        files = {file for state in chains for file in files_of(state)}
        files.update(filter(None, (state.progress.checkpoint for state in stored)))
        damaged = set(filter(None, self._folder.each(damage_in, files)))
        for state in stored if damaged else ():
            if not damaged.isdisjoint(files_of(state)):
                self.states.pop(state.progress.run_id, None)
                self.version += 1
        return {file.name for file in damaged}

    def _apply(self, commit: Commit) -> Iterator[Progress]:
        """Take in a commit, and yield the progress that follows on from what is known."""
        shared: dict[tuple[int, bool, bool], tuple[Piece]] = {}
        for progress in commit.runs:
            reach = progress.step, progress.unfinished_step, progress.has_turnover
            pieces = shared.get(reach) or shared.setdefault(reach, (Piece(commit.shards, *reach),))
            before = self.states.get(progress.run_id) if progress.start else None
            if progress.start == 0:
                self.states[progress.run_id] = State(progress, pieces)
            elif before and (before.progress.step, before.progress.code) == (
                progress.start,
                progress.code,
            ):
                before.progress, before.pieces = progress, before.pieces + pieces
            else:
                # A commit in between is lost, and with it the rows that this one follows.
                self.states.pop(progress.run_id, None)
                continue
            yield progress
        self.version += 1
