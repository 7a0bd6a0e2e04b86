"""Calls that wait for a provider's batch, and the record of each batch until it is collected."""

import contextlib
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.frames import Damaged, load, save
from sim_core.store.records import Entry


class WaitingCall(Struct, frozen=True):
    """A request to `models.NAME`. `entry` is what the journal will hold, but for the reply."""

    name: str
    settings: dict[str, Any]
    prompt: list[Any]
    place: list[Any]
    most_usd: float
    entry: Entry

    @property
    def key(self) -> str:
        """What tells it from other calls. Runs that share a history make the same ones."""
        return f"{self.entry.history} {self.entry.prompt_hash} {self.place[2:]}"


class BatchRecord(Struct):
    """A batch of calls to one model. It is stored, with the time `sent_at`, before it is sent.

    `name` is ours and random. `id` is the provider's, once that is known.
    """

    name: str
    calls: list[WaitingCall]
    sent_at: float | None = None
    id: str | None = None

    @property
    def file(self) -> str:
        """Its place in the output folder."""
        return f"{layout.BATCHES}/{self.name}"


def leave_waiting(folder: Folder, attempt: str, calls: Sequence[WaitingCall]) -> None:
    """Hand an attempt's waiting calls to the folder's owner."""
    save(folder, _waiting_file(attempt), calls)


def take_waiting(folder: Folder, attempt: str) -> list[WaitingCall]:
    """Return the calls that an attempt has left, once. If they are lost, its runs ask again."""
    with contextlib.suppress(FileNotFoundError, Damaged):
        calls = load(folder, _waiting_file(attempt), list[WaitingCall])
        folder.delete(_waiting_file(attempt))
        return calls
    return []


def _waiting_file(attempt: str) -> str:
    return f"{layout.JOBS}/{attempt}-waiting"
