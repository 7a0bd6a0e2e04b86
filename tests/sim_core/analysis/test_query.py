"""`query`: joins, output formats, conversions, dated folders, and what it may not do."""

import csv
import json

import pyarrow.parquet as pq
import pytest

from simsweep import InputError, Results
from tests.support.experiments import rule_game
from tests.support.inline import sweep_inline

FIRST, SECOND = "2026-01-31T020000Z", "2026-02-01T020000Z"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return Results(sweep_inline(rule_game(), tmp_path_factory.mktemp("query")).out)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_swept_parameter_is_a_column_of_every_table(results):
    joined = results.query(
        "select multiplier, replicate, sum(reward)::int r "
        "from decisions join runs using (run_id) group by all order by all"
    )
    assert joined["multiplier"].to_pylist() == [1.2, 1.2, 2, 2]
    for columns, source in [
        ("multiplier, replicate", "decisions where status = 'ok'"),
        ("d.multiplier, a.replicate", "decisions d join agents a using (run_id, agent)"),
    ]:
        sql = f"select {columns}, sum(reward)::int r from {source} group by all order by all"
        assert results.query(sql) == joined
    assert results.query("from agents").column_names[2:] == ["group", "born", "died", "parent"]
    with pytest.raises(InputError, match="also has the columns condition, replicate, arm, multi"):
        results.query("select multipler from agents")


def test_a_column_that_sql_reserves_is_said_to_need_quotes(sweep):
    event = {"at": 2, "set": {"environment.public_goods.multiplier": 2}}
    game = rule_game(events=[event], sweep={"grid": {"events.0.at": [2, 3]}})
    results = Results(sweep(game).out)
    for column in ("at", "group"):
        with pytest.raises(InputError, match=f'\\^\\s+The column "{column}" needs its quotes.$'):
            results.query(f"select {column} from decisions group by all")
        assert len(results.query(f'select "{column}" from decisions group by all')) == 2


def test_results_convert_to_each_library(results):
    sql = "select multiplier, sum(step) s, 1 x, 2 x from metrics group by all order by 1"
    frame = results.query(sql, to="pandas")
    assert (frame["s"].tolist(), frame["s"].dtype, list(frame)[2:]) == ([60, 60], int, ["x", "x_1"])
    assert results.query(sql, to="polars")["multiplier"].to_list() == [1.2, 2]
    assert results.table("decisions", to="dask")["step"].sum().compute() == 4 * 4 * 15
    assert results.table("runs").schema.field("digest").metadata
    with pytest.raises(InputError, match="Did you mean 'polars'"):
        results.table("runs", to="polar")


def test_a_result_of_many_batches_is_saved_whole_in_each_format(results, tmp_path):
    sql = "select range n from range(70000)"
    for name, read in {
        "a.parquet": lambda file: pq.read_table(file).to_pylist(),
        "a.json": lambda file: json.loads(file.read_text()),
        "a.csv": lambda file: list(csv.DictReader(file.read_text().splitlines())),
    }.items():
        assert results.export(sql, tmp_path / name) == 70_000
        assert [int(row["n"]) for row in read(tmp_path / name)] == list(range(70_000))
        assert results.export(f"{sql} where false", tmp_path / name) == 0
        assert read(tmp_path / name) == []


def test_text_stays_text_in_csv(results, tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"]
    plain = ["-5", "NA", "01234", 'a "b", c', "two\nlines", "</script>"]
    texts = ", ".join(f"'{text}'" for text in formulas + plain)
    sql = (
        f"""select unnest([{texts}]) "=name", -1.5 n, ['=x'] l, 'hi'::blob b, '=e'::enum('=e') e"""
    )
    results.export(sql, file := tmp_path / "a.csv")
    with file.open(newline="") as opened:
        header, *rows = csv.reader(opened)
    assert header[0] == "'=name"
    assert [row[0] for row in rows] == [f"'{text}" for text in formulas] + plain
    assert rows[0][1:] == ["-1.5", '["=x"]', "aGk=", "'=e"]


def test_a_query_that_fails_late_leaves_the_old_file(results, tmp_path):
    (file := tmp_path / "a.parquet").write_text("old")
    sql = "select if(range < 2000000, range, error('late')) from range(2000001)"
    with pytest.raises(InputError, match="late"):
        results.export(sql, file)
    assert contents(tmp_path) == {file: b"old"}


def test_a_query_can_change_no_file_and_open_no_address(results, server, tmp_path):
    before = contents(results.out)
    (tmp_path / "link").symlink_to(results.out / "tables/runs")
    for sql in [
        f"copy runs to '{results.out}/store/experiment'",
        "drop view runs",
        "set enable_external_access = true",
        f"from enable_logging(storage = 'file', storage_path = '{results.out}/store/log')",
        f"from read_csv('{server.url}/a.csv')",
        f"from '{server.url}/a.parquet'",
        "install httpfs",
    ]:
        with pytest.raises(InputError):
            results.query(sql)
    for file in (results.out / "tables/runs/a.parquet", tmp_path / "link/a.parquet"):
        with pytest.raises(InputError, match="only `simsweep run` writes"):
            results.export("from runs", file)
    assert (contents(results.out), server.seen) == (before, [])


def test_the_dated_folders_of_a_schedule_read_as_one(sweep, tmp_path):
    sweep(rule_game(), out=f"all/{FIRST}")
    grid = {"environment.public_goods.multiplier": [1.2], "seed": [0]}
    sweep(rule_game(sweep={"grid": grid}), out=f"all/{SECOND}")
    (tmp_path / "all/2026-02-02T020000Z").mkdir()
    results = Results(tmp_path / "all")
    sql = "select folder, multiplier, seed, count(*) n from agents group by all order by all"
    assert [tuple(row.values()) for row in results.query(sql).to_pylist()] == [
        (FIRST, 1.2, None, 8),
        (FIRST, 2.0, None, 8),
        (SECOND, 1.2, 0, 8),
    ]
    assert sorted(results.table("runs")["folder"].to_pylist()) == [FIRST] * 4 + [SECOND] * 2
    with pytest.warns(UserWarning, match=r"using \(folder, run_id\)"):
        assert len(results.query("from agents join runs using (run_id)")) == 24
    with pytest.warns(UserWarning, match=r"using \(folder, run_id\)"):
        sql = "select 'é using (run_id)' t from agents join decisions using (agent, run_id)"
        assert results.query(sql)["t"].to_pylist() == ["é using (run_id)"] * 24 * 5
    with pytest.raises(InputError, match=r"using \(folder, run_id\)"):
        results.query("from agents a join runs r on a.run_id = r.run_id")
    across = "from runs a join runs b on a.run_id = b.run_id and a.folder < b.folder"
    assert len(results.query(across)) == 2
    with pytest.raises(InputError, match=r"only `query` reads as one.*all/2026-02-02T020000Z"):
        results.status()
    with pytest.raises(InputError, match="holds no results"):
        Results(tmp_path).query("from runs")
