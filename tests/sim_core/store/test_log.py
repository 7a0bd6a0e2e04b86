import json
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim_core.errors import Fenced
from sim_core.store.disk import Folder
from sim_core.store.log import Log
from tests.support.simulated_disk import SimulatedDisk

RECORDS = st.lists(
    st.lists(st.text(st.characters(codec="utf-8")), max_size=1), min_size=1, max_size=3
)
COMMITS = st.lists(RECORDS, min_size=1, max_size=12)

pytestmark = pytest.mark.usefixtures("early_joins")


@pytest.fixture
def early_joins():
    with mock.patch("sim_core.store.log.JOIN_COMMITS", 3):
        yield


def new_folder():
    return Folder(Path("/out"), SimulatedDisk())


def read(log):
    return list(map(json.loads, log.read_new()))


@given(COMMITS, st.data())
def test_a_reader_gets_each_record_once_whenever_it_looks(commits, data):
    folder, seen = new_folder(), []
    writer, reader = Log(folder, "log"), Log(folder, "log")
    for records in commits:
        writer.append(records)
        if data.draw(st.booleans()):
            seen += read(reader)
    for _ in range(2):
        Log(folder, "log").seal()
        Log(folder, "log").tidy()
        with pytest.raises(Fenced):
            writer.append([["late"]])
    assert seen + read(reader) == read(Log(folder, "log")) == [r for c in commits for r in c]
    assert reader.sealed
    assert not reader.damaged


@given(COMMITS, st.data())
def test_any_damage_is_named_and_never_read_as_a_record(commits, data):
    folder = new_folder()
    writer = Log(folder, "log")
    for records in commits:
        writer.append(records)
    writer.seal()
    name = "log/" + data.draw(st.sampled_from(folder.names("log")[:-1]))
    content = folder.read(name)
    at = data.draw(st.integers(0, len(content) - 2))
    flipped = (
        content[:at] + bytes([content[at] ^ data.draw(st.integers(1, 255))]) + content[at + 1 :]
    )
    if (damaged := data.draw(st.sampled_from([flipped, content[:at], None]))) is None:
        folder.delete(name)
    else:
        folder.replace(name, damaged)

    reader, written = Log(folder, "log"), iter(r for c in commits for r in c)
    assert all(record in written for record in read(reader))
    assert reader.damaged == {name}


def test_a_seal_holds_though_the_writer_joins_its_commits_meanwhile():
    folder = new_folder()
    writer, disk = Log(folder, "log"), folder.disk
    writer.append([[0]])

    def overtake():
        disk.before_change = lambda: None
        for number in range(1, 9):
            writer.append([[number]])

    disk.before_change = overtake
    Log(folder, "log").seal()
    with pytest.raises(Fenced):
        writer.append([["late"]])
    assert read(Log(folder, "log")) == [[number] for number in range(9)]
