import json
import os
import pty
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from benchmarks.fake_model import Fail, Say, by_prompt
from simsweep.cli import app
from tests.support.command import SIMSWEEP
from tests.support.experiments import model_game, plugin_game, rule_game, world_with


def test_a_sweep_reports_and_then_runs_only_what_is_new(lab):
    lab.write(rule_game())
    first = lab.run().json
    counts = {"total": 4, "done": 4, "failed": 0, "paused": 0, "pending": 0, "reused": 0}
    assert (first["runs"], first["model_calls"], first["cost_usd"]) == (counts, 0, 0)
    assert first["out"] == str(lab.out)
    before = lab.digests()

    flags = ["--set", "replicates=3", "--sweep", "environment.public_goods.multiplier=3,1.2,2"]
    assert lab.run(*flags).json["runs"] == counts | {"total": 9, "done": 9, "reused": 4}
    assert before.items() < lab.digests().items()
    assert lab.call("status", "out", "--json").json["runs"]["done"] == 9

    assert "Starting" not in lab.run(*flags, engine="ray").err


def test_workers_and_packing_change_no_digest(server, lab):
    game = model_game(server, replicates=2)
    lab.write(game | {"sweep": {"grid": {"agents.subjects.policy": ["llm", "random"]}}})
    lab.run("--workers", 1)
    lab.run("--workers", 3, "--runs-per-job", 1, out="spread")
    assert lab.digests() == lab.digests("spread")


def test_a_mistake_exits_2_with_no_traceback_and_no_folder(lab):
    lab.write("steps: 3\nenvironment:\n  public_goods: {multipler: 2}\nagents: {a: {policy: idle}}")
    refused = lab.run(engine="ray", expect=2)
    message = (
        "experiment.yaml:3: environment.public_goods has no parameter 'multipler'. "
        "Did you mean 'multiplier'?"
    )
    assert (refused.err.strip(), refused.json) == (message, {"error": message})
    assert not lab.out.exists()


@pytest.mark.parametrize(
    ("command", "heavy"),
    [
        (["--help"], {"numpy", "pydantic", "pyarrow"}),
        (["check", "experiment.yaml"], {"ray", "prefect", "litellm", "dask", "duckdb", "pandas"}),
    ],
)
def test_quick_commands_import_nothing_heavy(command, heavy, server, lab):
    lab.write(model_game(server))
    finished = lab.call(*command, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.split("|")[-1].strip() for line in finished.err.splitlines()}
    assert (finished.code, "typer" in imported, imported & heavy) == (0, True, set())


def test_the_help_cuts_no_commands_summary_short():
    page = CliRunner().invoke(app, ["--help"], terminal_width=78).output
    assert "serve-env" in page
    assert "..." not in page.partition("Commands:")[2]


def test_a_summary_says_how_many_metrics_it_leaves_out(sweep, tmp_path):
    world = {"public_goods": {}, "ledger": {}, "chat": {}}
    sweep(rule_game(environment=world))
    assert "has 1 more metric." in CliRunner().invoke(app, ["status", str(tmp_path / "out")]).output


def test_an_unknown_cost_is_null_for_its_model_too(server, sweep):
    status = sweep(model_game(server)).summary.as_json()
    assert (status["cost_usd"], status["models"]["openai/fake"]["cost_usd"]) == (None, None)


def test_a_plugins_exception_fails_its_run_and_its_prints_stay_out_of_the_json(lab):
    plugin = world_with(
        "    def setup(self):\n        print('hello')\n        1 / len(self.kind)\n"
    )
    game = plugin_game(plugins=["mine.py"], sweep={"grid": {"environment.world.kind": ["", "x"]}})
    lab.write(game, mine=plugin + "print('loading')")
    finished = lab.run(expect=1)
    assert (finished.json["runs"]["failed"], finished.json["runs"]["done"]) == (1, 1)
    assert "hello" in finished.err
    error = lab.rows("runs")[0]["error"]
    assert all(part in error for part in ("mine.py", "1 / len(self.kind)", "ZeroDivisionError"))
    assert "ZeroDivisionError" in lab.call("status", "out").out


def test_a_folder_of_other_files_is_refused_and_untouched(lab):
    lab.write(rule_game())
    (lab.out / "store").mkdir(parents=True)
    (lab.out / "store/thesis.tex").write_text("years of work")
    assert "holds other files" in lab.run(expect=2).err
    assert [path.name for path in lab.out.rglob("*")] == ["store", "thesis.tex"]
    assert "cannot be used as a folder" in lab.run(out="experiment.yaml", expect=2).err


def test_odd_names_work_and_never_become_paths(lab):
    labels = ["../x", "a/b", "CON", "x" * 300, "\x1b[2J"]
    grid = {"agents.all.policy.action": labels}
    world = {"matrix_game": {"actions": labels, "payoffs": [[[1, 1]] * 5] * 5}}
    game = plugin_game(policy="constant", name="../y", environment=world, sweep={"grid": grid})
    lab.write(game)
    out = "résultats [1] *'s"
    lab.run(out=out)
    sql = "select distinct action from decisions"
    assert {row["action"] for row in lab.call("query", out, sql, "--json").json} == {*labels}
    assert "\x1b" not in lab.call("query", out, sql).out + lab.call("status", out).out
    assert {p.name for p in lab.folder.iterdir() if p.name[0] != "."} == {out, "experiment.yaml"}


def test_status_and_query_work_while_a_sweep_runs(server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=600 if seen.step == 3 else 0)
    lab.write(model_game(server))
    running = lab.start()
    running.until(lambda: len(server.seen) == 6)
    running.until(lambda: lab.call("status", "out", "--json").json["model_calls"] == 4)
    status = lab.call("status", "out", "--json").json
    assert (status["running"], status["runs"]["paused"]) == (True, 0)
    assert lab.call("query", "out", "select count(*) n from decisions", "--json").json == [{"n": 4}]


def test_a_query_reads_and_does_nothing_else(lab, sweep):
    sweep(rule_game())
    sql = """select multiplier, sum(step) s, 'nan'::double x
             from metrics join runs using (run_id) group by all order by 1"""
    assert lab.call("query", "out", sql, "--json").json == [
        {"multiplier": 1.2, "s": 60, "x": None},
        {"multiplier": 2.0, "s": 60, "x": None},
    ]
    for sql, words in [
        ("copy runs to 'x.csv'", "one SELECT"),
        ("select 1; copy runs to 'x.csv'", "one SELECT"),
        ("select * from decision", "Did you mean 'decisions'?"),
        ("select rewrd from decisions", "reward"),
    ]:
        refused = lab.call("query", "out", sql)
        assert (refused.code, words in refused.err) == (2, True), refused.err
    assert not (lab.folder / "x.csv").exists()
    assert "holds no results" in lab.call("status", "elsewhere").err


def test_a_wrong_or_unset_key_gives_one_message(server, lab):
    server.behaviour = lambda seen: Fail(401)
    lab.write(model_game(server, replicates=20, model={"api_key_env": "MY_KEY"}))
    assert "MY_KEY is not set" in lab.run(expect=2).err
    assert lab.run(env={"MY_KEY": "wrong"}, expect=2).err.count("MY_KEY") == 1


def test_the_summary_shows_repaired_and_invalid_shares_by_model(server, lab):
    def behaviour(seen):
        repaired = seen.agent in (1, 2) and len(seen.body["messages"]) == 2
        return Say("?" if seen.agent == 0 or repaired else "5")

    server.behaviour = behaviour
    lab.write(model_game(server, agents=4, model={"price": {"input": 100, "output": 1000}}))
    finished = lab.call("run", "experiment.yaml", "--engine", "local")
    (line,) = [line for line in finished.out.splitlines() if line.startswith("openai/fake")]
    assert line.split() == ["openai/fake", "fake", "24", "$0.48", "12", "50.0%", "25.0%"]
    assert "1/1 runs, 24 calls, $0.48" in finished.err
    assert (lab.folder / "results/experiment/tables").is_dir()


def test_a_terminal_gets_a_bar_with_runs_calls_spend_and_time_left(server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=0.2)
    lab.write(model_game(server, steps=15, model={"price": {"input": 1, "output": 1}}))
    ours, theirs = pty.openpty()
    line = [SIMSWEEP, "run", lab.file, "--engine=local", "--json", f"--out={lab.out}"]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=theirs, env=env) as command:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
            raise OSError  # Linux ends a terminal with one, and macOS without.
        assert json.load(command.stdout)["runs"]["done"] == 1
    assert all(part in shown.decode() for part in ("━", "0/1 runs", " calls, $0.00", " left"))


def test_new_copies_an_example_and_overwrites_nothing(lab):
    listed = lab.call("list", "--json").json
    assert {"public_goods", "schelling"} <= {world["name"] for world in listed["worlds"]}
    assert "win_stay_lose_shift" in lab.call("list").out
    assert lab.call("new", "study", "--template", "own-world").code == 0
    assert lab.call("check", "study/experiment.yaml", "--json").json["runs"] == 15
    assert "exists already" in lab.call("new", "study").err
    assert "Did you mean 'fishery'?" in lab.call("new", "x", "--template", "fisher").err


def test_python_dash_m_ignores_the_users_own_tasks_and_flows(lab):
    lab.write(rule_game(), numpy="raise SystemExit('shadowed')")
    assert lab.spawn(sys.executable, "-m", "simsweep", "check", lab.file).finish().code == 0


def test_a_bad_flag_still_gives_json(lab):
    assert "--engine" in lab.run(engine="lokal", expect=2).json["error"]
