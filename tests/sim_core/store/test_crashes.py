import contextlib
import errno
import itertools
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sim_core.errors import SimsweepError
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from sim_core.store.layout import open_folder
from sim_core.store.s3 import Bucket
from sim_core.store.schemas import TABLES
from tests.support.command import everything_in
from tests.support.experiments import model_game, rule_game
from tests.support.inline import sweep_plan
from tests.support.simulated_disk import SimulatedDisk

OUT = Path("/out")
CALLS, IN_FLIGHT = 6, 2


@pytest.fixture
def plan(server, tmp_path, monkeypatch):
    # Frequent commits and joins, so that a short sweep does all that a long one does.
    monkeypatch.setattr("sim_core.job.committer.SHORTEST_INTERVAL_S", 0)
    monkeypatch.setattr("sim_core.job.committer.LONGEST_INTERVAL_S", 0)
    monkeypatch.setattr("sim_core.store.log.JOIN_COMMITS", 2)
    game = model_game(server, sweep={"grid": {"agents.subjects.policy": ["llm", "random"]}})
    game["agents"]["erratic"] = {"count": 2, "policy": "random"}
    (file := tmp_path / "e.json").write_text(json.dumps(game))
    return resolve(file).plan


def tables_on(disk):
    found = {}
    for table in set(TABLES) - {"spans"}:
        folder = OUT / "tables" / table
        parts = [pq.read_table(pa.BufferReader(disk.read(folder / n))) for n in disk.names(folder)]
        rows = [row | {"latency_s": 0} for part in parts for row in part.to_pylist()]
        found[table] = sorted(map(repr, rows))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("seed", [None, 1], ids=["all unsynced lost", "some unsynced lost"])
def test_a_power_cut_at_every_operation_resumes_to_the_same_tables(seed, plan, server):
    disk, cuts = SimulatedDisk(), []
    rng = None if seed is None else random.Random(seed)
    disk.before_change = lambda: cuts.append((disk.after_power_cut(rng), len(server.seen)))
    sweep_plan(plan, Folder(OUT, disk))
    undisturbed = tables_on(disk)
    assert (len(undisturbed["decisions"]), len(undisturbed["calls"])) == (24, CALLS)
    assert tables_on(disk.after_power_cut()) == undisturbed
    assert len(cuts) > 200

    for survivor, sent_before in cuts:
        server.seen.clear()
        swept = sweep_plan(plan, Folder(OUT, survivor))
        assert tables_on(survivor) == undisturbed
        assert sent_before + len(server.seen) <= CALLS + IN_FLIGHT
        assert swept.summary.spent.calls >= sent_before + len(server.seen)
        assert not [notice for notice in swept.notices if "format.json" not in notice]


@pytest.mark.parametrize("change", [{"replicates": 3}, {"steps": 4}])
def test_no_cut_in_compaction_shows_another_reader_a_row_twice(change, tmp_path):
    def plan_of(game):
        (file := tmp_path / "e.json").write_text(json.dumps(game))
        return resolve(file).plan

    disk, cuts, rng = SimulatedDisk(), [], random.Random(0)
    sweep_plan(plan_of(rule_game()), Folder(OUT, disk))
    before = tables_on(disk)
    disk.before_change = lambda: cuts.append(
        (SimulatedDisk(disk.entries), disk.after_power_cut(rng))
    )
    sweep_plan(second := plan_of(rule_game(**change)), Folder(OUT, disk))
    after = tables_on(disk)
    for killed, cut_off in cuts:
        for survivor in (killed, cut_off):
            for table, rows in tables_on(survivor).items():
                assert rows in (before[table], after[table], [])
    for killed, _ in cuts[-40::3]:
        swept = sweep_plan(second, Folder(OUT, killed))
        assert tables_on(killed) == after
        assert not [notice for notice in swept.notices if "damaged" in notice]


@pytest.mark.slow
def test_a_disk_that_fills_at_any_point_stops_cleanly_and_resumes(plan, server):
    sweep_plan(plan, Folder(OUT, clean := SimulatedDisk()))
    for room in itertools.count():
        disk, writes = SimulatedDisk(), itertools.count()

        def write(path, content, mode, disk=disk, writes=writes, room=room):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            SimulatedDisk.write(disk, path, content, mode)

        disk.write = write
        server.seen.clear()
        with contextlib.suppress(SimsweepError):
            sweep_plan(plan, Folder(OUT, disk))
        del disk.write
        sweep_plan(plan, Folder(OUT, disk))
        assert tables_on(disk) == tables_on(clean)
        assert len(server.seen) <= CALLS + IN_FLIGHT
        if next(writes) <= room:
            break
    assert room > 30


@pytest.mark.slow
def test_a_sweep_on_s3_that_is_cut_off_resumes_to_the_same_tables(
    plan, server, s3, tmp_path, monkeypatch
):
    out, held, cuts = s3.new_out(), {}, []
    folder, put, delete = open_folder(out), Bucket.put, Bucket.delete

    def note(key, content):
        name = key.removeprefix(f"{folder.root.key}/")
        held[name] = b"" if name == "store/lock" else content  # The lease has run out by then.
        cuts.append(({n: c for n, c in held.copy().items() if c is not None}, len(server.seen)))

    def noted_put(bucket, key, content, **options):
        if etag := put(bucket, key, content, **options):
            note(key, content)
        return etag

    with monkeypatch.context() as patch:
        patch.setattr(Bucket, "put", noted_put)
        patch.setattr(Bucket, "delete", lambda b, key, *a: (delete(b, key, *a), note(key, None)))
        sweep_plan(plan, folder)
    undisturbed = everything_in(s3.download(out, tmp_path / "copy"))
    assert len(undisturbed["calls"]) == CALLS
    assert len(cuts) > 50

    for files, sent_before in random.Random(1).sample(cuts, 5):
        s3.upload(files, out)
        server.seen.clear()
        swept = sweep_plan(plan, folder)
        assert everything_in(s3.download(out, tmp_path / "copy")) == undisturbed
        assert sent_before + len(server.seen) <= CALLS + IN_FLIGHT
        assert swept.summary.spent.calls >= sent_before + len(server.seen)
