"""What the arms of a fork share: the replies, the state and the rows of the steps before it."""

from typing import NamedTuple

import msgspec

from sim_core.engine.recorder import Rows
from sim_core.store.batches import WaitingCall
from sim_core.store.journal import History, Key
from sim_core.store.records import Entry

# Past this, each arm computes the shared steps itself, rather than hold their rows in memory.
MAX_SHARED_BYTES = 128_000_000


class Branch(NamedTuple):
    """A run as it stands before its fork, for the other arms to continue from."""

    checkpoint: bytes
    rows: list[Rows]
    size: int

    def copy_rows(self, into: Rows) -> None:
        """Give an arm the shared rows. Calls and their spans stay with the run that made them."""
        for rows in self.rows:
            into.agents.extend(rows.agents)
            into.decisions.extend(rows.decisions)
            into.metrics.extend(rows.metrics)
            into.chunks.extend(chunk for chunk in rows.chunks if chunk.table != "spans")


class ArmHistory(History):
    """An arm's replies: those of the history `trunk` before step `at`, and its `own` from there."""

    def __init__(self, trunk: str, shared: History, own: History, at: int) -> None:
        self._trunk, self._shared, self._own, self._at = trunk, shared, own, at

    def find(self, key: Key, prompt_hash: str) -> Entry | None:
        if key.step < self._at:
            return self._shared.find(key, prompt_hash)
        entry, asked = self._own.find(key, prompt_hash), self._shared.first_asked
        # A shared reply that had to be asked anew makes the arm's old replies no contradiction.
        outdated = asked is not None and asked[0] < self._at
        return None if entry and outdated and entry.prompt_hash != prompt_hash else entry

    async def add(self, entry: Entry) -> None:
        if entry.step < self._at:
            await self._shared.add(msgspec.structs.replace(entry, history=self._trunk))
        else:
            await self._own.add(entry)

    def defer(self, call: WaitingCall) -> None:
        if call.entry.step < self._at:
            shared = msgspec.structs.replace(call.entry, history=self._trunk)
            call = msgspec.structs.replace(call, entry=shared)
        self._own.defer(call)
