import asyncio

import msgspec
import pytest

from sim_core.errors import Fenced
from sim_core.store import layout
from sim_core.store.disk import Folder
from sim_core.store.journal import Journal
from sim_core.waking import AT_ONCE

MANY = 5 * AT_ONCE + 1


def write_together(folder, cancelled):
    async def write():
        journal = Journal(folder, "000001")
        writers = [asyncio.create_task(journal.write(number)) for number in range(MANY)]
        await asyncio.sleep(0)
        writers[cancelled].cancel()
        outcomes = await asyncio.gather(*writers, return_exceptions=True)
        assert isinstance(outcomes.pop(cancelled), asyncio.CancelledError)
        return outcomes

    return asyncio.run(write())


@pytest.mark.parametrize("cancelled", [0, AT_ONCE, MANY - 1])
def test_every_writer_of_a_commit_returns_though_one_gave_up(cancelled, tmp_path):
    folder = Folder(tmp_path)
    assert write_together(folder, cancelled) == [None] * (MANY - 1)
    stored = layout.journal_log(folder, "000001").read_new()
    assert list(map(msgspec.json.decode, stored)) == list(range(MANY))


def test_every_writer_of_a_commit_learns_that_it_failed(tmp_path):
    folder = Folder(tmp_path)
    layout.journal_log(folder, "000001").seal()
    assert list(map(type, write_together(folder, 3))) == [Fenced] * (MANY - 1)
