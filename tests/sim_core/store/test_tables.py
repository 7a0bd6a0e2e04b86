import dask.dataframe as dd
import duckdb
import pandas as pd
import polars as pl
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from sim_core.store.datasets import dataset, narrowed
from sim_core.store.disk import Folder
from sim_core.store.opening import open_view
from sim_core.store.schemas import TABLES
from tests.support.command import everything_in
from tests.support.experiments import model_game, rule_game

READERS = {
    "pandas": pd.read_parquet,
    "polars": lambda folder: pl.read_parquet(folder).to_pandas(),
    "duckdb": lambda folder: duckdb.sql(f"select * from '{folder}/*.parquet'").df(),
    "dask": lambda folder: dd.read_parquet(folder).compute(),
}


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr("sim_core.store.compaction.PART_BYTES", 1)
    monkeypatch.setattr("sim_core.store.compaction.SMALL_BYTES", 1)


def multipliers(*values):
    return rule_game(sweep={"grid": {"environment.public_goods.multiplier": list(values)}})


@pytest.mark.parametrize("reader", READERS)
def test_other_tools_read_the_tables_as_they_are(reader, server, sweep, small_parts):
    grid = {"environment": ["public_goods", "commons"], "agents.subjects.policy": ["llm", "idle"]}
    several_files = sweep(model_game(server, sweep={"grid": grid}), runs_per_job=1)
    assert len(list(several_files.out.glob("tables/decisions/*"))) == 4
    with_empty_tables = sweep(rule_game(record={"decisions": False}), out="empty")
    for swept in (several_files, with_empty_tables):
        for table in TABLES:
            frame, rows = READERS[reader](swept.out / "tables" / table), swept.rows(table)
            assert sorted(frame["run_id"]) == sorted(row["run_id"] for row in rows)
            assert list(frame) == pq.read_table(swept.out / "tables" / table).column_names
            assert "category" not in map(str, frame.dtypes)


def test_every_column_is_described(sweep):
    for file in sweep(rule_game()).out.glob("tables/*/*"):
        assert all(field.metadata[b"description"] for field in pq.read_schema(file))


def test_swept_values_make_readable_columns(sweep):
    grid = {
        "agents.erratic.policy": ["random", {"type": "scripted", "actions": [1, 2]}],
        "environment.public_goods.multiplier": [1, 1.5],
        "record.decisions": [True],
    }
    runs = sweep(rule_game(replicates=1, sweep={"grid": grid})).rows("runs")
    assert [(run["policy"], run["multiplier"], run["decisions"]) for run in runs[::3]] == [
        ("random", 1.0, True),
        ('{"type": "scripted", "actions": [1, 2]}', 1.5, True),
    ]
    assert runs[0]["condition"] == "policy=random, multiplier=1, decisions=true"


def test_a_removed_condition_leaves_the_tables_and_comes_back_at_no_cost(sweep):
    both = everything_in(sweep(multipliers(1, 2)).out)
    assert everything_in(sweep(multipliers(2)).out) == everything_in(
        sweep(multipliers(2), out="new").out
    )
    again = sweep(multipliers(1, 2))
    assert (everything_in(again.out), again.summary.runs["reused"]) == (both, 4)


def test_compaction_leaves_full_files_and_the_users_own_alone(sweep, small_parts):
    out = sweep(multipliers(1)).out
    (first,) = out.glob("tables/decisions/*")
    written = first.stat().st_mtime_ns
    (notes := out / "tables/runs/_notes.txt").write_text("mine")
    assert len(sweep(multipliers(1, 2)).rows("decisions")) == 4 * 5 * 4
    assert (first.stat().st_mtime_ns, notes.read_text()) == (written, "mine")


def test_many_small_runs_share_few_files(sweep):
    out = sweep(rule_game(replicates=500, steps=1)).out
    assert sum(path.is_file() for path in out.rglob("*")) < 50


def test_narrowing_a_table_drops_row_groups_but_no_row_of_the_runs(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr("sim_core.store.parquet.GROUP_ROWS", 7)  # So that runs span row groups.
    swept = sweep(rule_game(), runs_per_job=1)
    folder, ids = Folder(swept.out), list(swept.digests)
    decisions, calls = (
        dataset(folder, open_view(folder), table, tmp_path) for table in ("decisions", "calls")
    )
    for wanted in (ids[:1], ids[1::2], ids, ["absent"]):
        theirs = decisions.to_table(filter=pc.field("run_id").isin(wanted))
        assert narrowed(decisions, wanted).to_table() == theirs
    assert narrowed(calls, ids).to_table() == calls.schema.empty_table()


def test_the_tables_do_not_depend_on_how_rows_are_cut_into_batches(server, sweep, monkeypatch):
    grid = {"environment": ["public_goods", "commons"], "agents.subjects.policy": ["llm", "idle"]}
    experiment = model_game(server, sweep={"grid": grid})
    whole = sweep(experiment, out="whole")
    monkeypatch.setattr("sim_core.engine.batches.BATCH_ROWS", 7)
    monkeypatch.setattr("sim_core.store.parquet.GROUP_ROWS", 7)
    cut = sweep(experiment, out="cut")
    assert everything_in(cut.out) == everything_in(whole.out)
    files = [pq.ParquetFile(file) for file in cut.out.glob("tables/decisions/*")]
    assert sum(file.num_row_groups for file in files) > len(files)
