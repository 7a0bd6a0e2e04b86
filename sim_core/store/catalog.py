"""What the commits say, run by run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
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


@dataclass(slots=True)
class State:
    """A run's latest progress, and the unbroken chain of rows that leads to it."""

    progress: Progress
    pieces: list[Piece]


class Catalog:
    """The state of every run in a folder. It is empty until `refresh`, and not thread-safe."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._logs: dict[str, Log] = {}
        self.states: dict[str, State] = {}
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
        news = []
        if attempts is None:
            attempts = layout.attempts(self._folder, layout.COMMITS)
        for attempt in attempts:
            log = self._logs.setdefault(attempt, layout.commit_log(self._folder, attempt))
            for body in () if log.sealed else log.read_new():
                commit = _COMMIT.decode(body)
                self.tables.update(commit.shards)
                news += [progress for progress in commit.runs if self._apply(progress, commit)]
        return news

    def verify(self, run_ids: Iterable[str]) -> set[str]:
        """Forget each of these runs that has a damaged data file, and return those files."""
        states = {run_id: state for run_id in run_ids if (state := self.states.get(run_id))}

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

        files = {file for state in states.values() for file in files_of(state)}
        damaged = set(filter(None, self._folder.each(damage_in, files)))
        for run_id, state in states.items() if damaged else ():
            if not damaged.isdisjoint(files_of(state)):
                del self.states[run_id]
        return {file.name for file in damaged}

    def _apply(self, progress: Progress, commit: Commit) -> bool:
        piece = Piece(commit.shards, progress.step, progress.unfinished_step, progress.has_turnover)
        state = self.states.get(progress.run_id)
        if progress.start == 0:
            self.states[progress.run_id] = State(progress, [piece])
        elif state and (state.progress.step, state.progress.code) == (
            progress.start,
            progress.code,
        ):
            state.progress = progress
            state.pieces.append(piece)
        else:
            # A commit in between is lost, and with it the rows that this one follows.
            self.states.pop(progress.run_id, None)
            return False
        return True
