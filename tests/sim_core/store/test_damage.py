import shutil

import pytest

from benchmarks.fake_model import Say
from sim_core.errors import InputError, StoreUnwritable
from sim_core.store import frames
from tests.support.command import everything_in
from tests.support.experiments import model_game, rule_game

HARMS = {
    "altered": lambda path, content: path.write_bytes(
        content[: len(content) // 2]
        + bytes([content[len(content) // 2] ^ 1])
        + content[len(content) // 2 + 1 :]
    ),
    "torn": lambda path, content: path.write_bytes(content[: len(content) // 2]),
}


@pytest.fixture
def never_the_same(server):
    server.behaviour = lambda seen: Say(f'{{"action": {seen.number % 21}, "n": {seen.number}}}')


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("budget", [5, 100], ids=["paused", "finished"])
def test_damage_to_any_file_is_named_and_costs_no_reply(
    harm, budget, kind, server, sweep, tmp_path
):
    game = model_game(server, steps=4)
    whole = everything_in(sweep(game, out="clean").out)
    server.seen.clear()
    original = sweep({**game, "budget": {"calls": budget}}, out="original").out
    paid = len(server.seen)
    names = [
        str(p.relative_to(original))
        for p in original.rglob("*")
        if p.is_file() and p.stat().st_size
    ]
    assert {"shards", "commits", "journal", "spend"} <= {name.split("/")[1] for name in names}

    if kind == "s3":  # A sweep takes longer there, so the harms share out one file of each sort.
        sorts = {name.removeprefix("store/").split("/")[0]: name for name in sorted(names)}
        names = [*sorts.values()][list(HARMS).index(harm) :: len(HARMS)]
    for number, name in enumerate(names):
        if name.startswith("store/journal"):
            continue
        copy = shutil.copytree(original, tmp_path / str(number))
        HARMS[harm](copy / name, (copy / name).read_bytes())
        server.seen.clear()
        swept = sweep(game, out=copy)
        assert everything_in(copy) == whole, name
        assert paid + len(server.seen) == 8, name
        superseded = budget == 5 and name.startswith("tables/")
        assert superseded or any(name in notice for notice in swept.notices), name
        assert sweep(game, out=copy).notices == []


@pytest.mark.usefixtures("never_the_same")
def test_the_journal_alone_restores_everything(server, sweep):
    game = model_game(server, replicates=2)
    before = everything_in(out := sweep(game).out)
    for name in ("tables", "store/shards", "store/commits"):
        shutil.rmtree(out / name)
    assert everything_in(sweep(game).out) == before
    assert len(server.seen) == 12


@pytest.mark.usefixtures("never_the_same")
def test_an_altered_reply_is_never_used(server, sweep):
    game = model_game(server, agents=1)
    before = everything_in(out := sweep(game).out)
    (file,) = [p for p in out.glob("store/journal/*/*") if b'action\\": 1,' in p.read_bytes()]
    file.write_bytes(file.read_bytes().replace(b'action\\": 1,', b'action\\": 9,'))
    (notice,) = sweep(game).notices
    assert file.name in notice
    assert everything_in(out) == before

    shutil.rmtree(out / "store/shards")
    assert sweep(game).column("decisions", "action") == ["0", "3", "4"]
    shutil.rmtree(out / "store/shards")
    assert sweep(game).column("decisions", "action") == ["0", "3", "4"]


def test_a_query_gives_no_rows_from_a_damaged_file(sweep, query):
    out = sweep(rule_game()).out
    next(out.glob("tables/metrics/*")).write_bytes(b"x")
    assert query(out, "select count(*) as n from metrics").to_pylist() == [{"n": 40}]
    (shard := next(out.glob("store/shards/*metrics*"))).write_bytes(b"x")
    with pytest.raises(InputError, match=shard.name):
        query(out, "select count(*) from metrics")


@pytest.mark.parametrize("name", ["store/format.json", "store/experiment"])
def test_a_store_of_a_later_format_is_refused_and_untouched(name, sweep, query, monkeypatch):
    out = sweep(rule_game()).out
    with monkeypatch.context() as patch:
        patch.setattr(frames, "FORMAT", 2)
        (out / name).write_bytes(b'{"format": 2}' if "json" in name else frames.frame(0, [{}]))
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    for use in (lambda: sweep(rule_game()), lambda: query(out, "select 1")):
        with pytest.raises(InputError, match="newer version"):
            use()
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_a_lost_journal_is_named(server, sweep):
    out = sweep(model_game(server)).out
    shutil.rmtree(out / "store/journal/000001")
    assert "store/journal/000001 is damaged or missing" in sweep(model_game(server)).notices[0]


def test_a_compaction_that_fails_leaves_no_row_twice(sweep, folder, monkeypatch):
    before, replace = everything_in(out := sweep(rule_game()).out), type(folder).replace

    def full_at_runs(folder, name, content, **options):
        if name.startswith(("tables/runs", "store/tmp/tables-runs")):
            raise StoreUnwritable("full")
        replace(folder, name, content, **options)

    monkeypatch.setattr(type(folder), "replace", full_at_runs)
    with pytest.raises(StoreUnwritable):
        sweep(rule_game(replicates=3))
    assert everything_in(out) == before


def test_a_query_refuses_a_store_with_a_damaged_commit(sweep, query):
    out = sweep(rule_game()).out
    (commit := min(out.glob("store/commits/*/*"))).write_bytes(b"x")
    with pytest.raises(InputError, match=commit.name):
        query(out, "select count(*) from runs")
