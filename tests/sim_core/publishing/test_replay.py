import json
import select
import shutil
import socket
import zipfile
from pathlib import Path

import pytest

from benchmarks.fake_model import Fail, Say, by_prompt, by_schema
from sim_core.errors import InputError
from sim_core.experiment.spec import Run
from sim_core.publishing.archive import FORMAT
from sim_core.store.layout import open_folder
from sim_core.store.opening import open_view
from tests.support.bundles import files_in, replay
from tests.support.experiments import model_game, plugin_game, rule_game, world_with

FORK = {"at": 3, "arms": {"boost": [{"set": {"environment.public_goods.multiplier": 1.9}}]}}
OTHER_REPLY = '{"action": 7}'
COUNTING = world_with("""
    def metrics(self):
        open("ran", "w").close()
        return {"answer": 42}
""")


def runs_of(swept) -> list[Run]:
    return open_view(open_folder(swept.out)).runs


def where(verdict):
    return verdict.first[:3]


def in_journal(run, step, agent):
    def change(entries):
        (entry,) = (
            e
            for e in entries
            if (e["history"], e["step"], e["agent"]) == (run.history, step, agent)
        )
        assert entry["reply"]["text"] != OTHER_REPLY
        entry["reply"]["text"] = OTHER_REPLY
        return entries

    return change


def in_calls(run, step, agent):
    def change(rows):
        key = (run.run_id, step, agent)
        return [
            row | {"reply": OTHER_REPLY}
            if (row["run_id"], row["step"], row["agent"]) == key
            else row
            for row in rows
        ]

    return change


def test_tools_asks_surveys_and_forks_replay_without_the_model(server, sweep, bundled):
    server.behaviour = by_schema
    events = [
        {"at": 2, "ask": "Give agent 0 a coin."},
        {"at": 4, "survey": {"trust": {"question": "Trust?", "scale": [1, 5]}}},
    ]
    policy, world = {"tools": True, "tool_mode": "json"}, {"public_goods": {}, "ledger": {}}
    swept = sweep(
        model_game(server, policy=policy, steps=4, environment=world, events=events, fork=FORK)
    )
    asked, before = len(server.seen), files_in(swept.out)
    contents = bundled(swept)
    for source in (swept.out, contents.file):
        verdict = replay(source)
        assert verdict.identical, verdict
        assert (verdict.runs["whole"], verdict.replies, verdict.notes) == (2, asked, [])
    assert (len(server.seen), files_in(swept.out)) == (asked, before)
    assert all(contents.rows(table) for table in ("asks", "surveys", "tool_calls"))


def test_a_trained_policy_replays_without_the_sweep_that_trained_it(sweep, bundled):
    game = {"steps": 30, "environment": {"matrix_game": {}}}
    trained = sweep(game | {"agents": {"all": {"count": 2, "policy": "q_learning"}}}, out="first")
    policy = {"type": "q_learning", "start_from": str(trained.out)}
    contents = bundled(sweep(game | {"agents": {"all": {"count": 2, "policy": policy}}}))
    shutil.rmtree(trained.out)
    assert replay(contents.file).identical
    assert contents.rows("policies")
    assert str(trained.out.parent) not in contents.as_text()


def test_isolated_groups_replay_in_one_process(sweep, bundled):
    group = {"count": 2, "policy": "q_learning"}
    contents = bundled(sweep({"steps": 9, "environment": "matrix_game", "agents": {"all": group}}))
    plan = json.loads(contents["plan.json"])
    plan["conditions"][0]["spec"]["groups"][0]["isolation"] = "ray"
    contents["plan.json"] = json.dumps(plan).encode()
    verdict = replay(contents.save(redo_checksums=True))
    assert (verdict.identical, verdict.notes) == (True, [])


@pytest.mark.parametrize("alter", ["journal", "calls"])
def test_checksums_give_an_altered_reply_away_and_it_is_located(alter, server, sweep, bundled):
    swept = sweep(model_game(server, steps=4, replicates=2, fork=FORK))
    contents, run = bundled(swept), runs_of(swept)[-1]
    if alter == "journal":
        contents.change_journal(in_journal(run, 3, 1))
    else:
        contents.change_rows("calls", in_calls(run, 3, 1))
    with pytest.raises(InputError, match=f"altered.*run {run.run_id}, step 3, agent 1"):
        replay(contents.save())


@pytest.mark.parametrize("table", ["calls", "decisions"])
def test_an_altered_reply_is_located_though_the_checksums_are_redone(table, server, sweep, bundled):
    swept = sweep(model_game(server, replicates=2))
    contents, run = bundled(swept), runs_of(swept)[1]
    contents.change_journal(in_journal(run, 2, 1))
    if table == "decisions":
        contents.change_rows("calls", in_calls(run, 2, 1))
    verdict = replay(contents.save(redo_checksums=True))
    assert verdict.first[:4] == (run.run_id, 2, 1, table)
    assert "7" in verdict.first.detail
    assert verdict.runs["differing"] == 1


def test_with_thinned_rows_the_difference_is_found_later_and_says_so(server, sweep, bundled):
    swept = sweep(model_game(server, steps=6, record={"decisions": False, "every": 5}))
    contents, (run,) = bundled(swept), runs_of(swept)
    assert replay(contents.file).identical
    assert "`record` left" in contents.notices[0]
    contents.change_journal(in_journal(run, 2, 1))
    contents.change_rows("calls", in_calls(run, 2, 1))
    verdict = replay(contents.save(redo_checksums=True))
    assert where(verdict)[:2] == (run.run_id, 3)
    assert "may have parted at an earlier step" in " ".join(verdict.notes)


def test_a_missing_reply_is_named_and_never_asked_for(server, sweep, bundled):
    swept = sweep(model_game(server))
    contents = bundled(swept)
    contents.change_journal(
        lambda entries: [e for e in entries if (e["step"], e["agent"]) != (2, 1)]
    )
    verdict = replay(contents.save(redo_checksums=True))
    assert where(verdict) == (swept.run["run_id"], 2, 1)
    assert "has no reply in the journal" in " ".join(verdict.notes)
    assert len(server.seen) == 6


def test_a_reply_altered_in_a_folder_is_located(server, sweep):
    server.behaviour = lambda seen: Say(json.dumps({"action": 10 + 2 * seen.step + seen.agent}))
    swept = sweep(model_game(server))
    for file in swept.out.glob("store/journal/*/*"):
        file.write_bytes(file.read_bytes().replace(b'action\\": 15', b'action\\": 19'))
    verdict = replay(swept.out)
    assert where(verdict) == (swept.run["run_id"], 2, 1)
    assert verdict.damaged[0].startswith("store/journal/")


def test_an_edited_parquet_file_of_a_folder_is_no_success(sweep):
    swept = sweep(rule_game())
    next(swept.out.glob("tables/metrics/*")).write_bytes(b"edited")
    verdict = replay(swept.out)
    assert not verdict.identical
    assert verdict.damaged[0].startswith("tables/metrics/")


@pytest.mark.parametrize(
    ("table", "change", "step"),
    [
        ("runs", lambda rows: [rows[0] | {"digest": "0"}, *rows[1:]], None),
        ("runs", lambda rows: [rows[0] | {"mean_payoff": 1.5}, *rows[1:]], None),
        ("metrics", lambda rows: [rows[0] | {"value": 1.5}, *rows[1:]], 1),
        ("decisions", lambda rows: rows[1:], 1),
        ("decisions", lambda rows: [rows[0], *rows], 1),
        ("decisions", lambda rows: [*rows, rows[0] | {"run_id": "invented"}], 1),
    ],
)
def test_forged_tables_do_not_replay(table, change, step, sweep, bundled):
    contents = bundled(sweep(rule_game()))
    contents.change_rows(table, change)
    first = replay(contents.save(redo_checksums=True)).first
    assert (first.table, first.step) == (table, step)


def test_failed_and_paused_runs_are_compared_as_far_as_they_got(server, sweep, bundled):
    server.behaviour = lambda seen: (
        Fail(400, "no") if (seen.step, seen.agent) == (3, 1) else by_prompt(seen)
    )
    lengths = {"grid": {"steps": [2, 4]}}
    swept = sweep(model_game(server, sweep=lengths))
    assert swept.column("runs", "status") == ["done", "failed"]
    verdict = replay(bundled(swept).file)
    assert verdict.identical, verdict
    assert verdict.runs == {"total": 2, "whole": 1, "part": 1, "unchecked": 0, "differing": 0}

    server.behaviour = by_prompt
    paused = sweep(model_game(server, replicates=3, budget={"calls": 9}), out="paused")
    contents = bundled(paused)
    verdict = replay(contents.file)
    assert verdict.identical, verdict
    assert (verdict.runs["whole"], verdict.runs["part"], verdict.runs["unchecked"]) == (1, 1, 1)
    assert "stopped part of the way" in contents["methods.md"].decode()


def test_plugins_run_only_with_trust(sweep, bundled, tmp_path, monkeypatch):
    monkeypatch.setenv("MARK", str(mark := tmp_path / "imported"))
    swept = sweep(plugin_game(), plugin=COUNTING + "\nopen(os.environ['MARK'], 'w').close()")
    mark.unlink()
    contents = bundled(swept)
    for source in (contents.file, swept.out):
        with pytest.raises(InputError, match=r"(?s)plugin\.py.*--trust"):
            replay(source)
    assert not mark.exists()
    assert replay(contents.file, trust=True).identical
    assert mark.exists()


def test_the_plugin_that_runs_is_the_one_that_a_reader_sees(sweep, bundled):
    contents = bundled(sweep(plugin_game(), plugin=COUNTING))
    contents["experiment/plugin.py"] = COUNTING.replace("42", "43").encode()
    first = replay(contents.save(redo_checksums=True), trust=True).first
    assert first.detail == "metrics.value of answer was 42.0, and is now 43.0."


@pytest.mark.parametrize(
    ("world", "params"),
    [
        ("gymnasium", {"id": "some_module:Env-v0"}),
        ("gymnasium", {"id": "CartPole-v1", "kwargs": {"entry_point": "some_module:Env"}}),
        ("pettingzoo", {"id": "some_module"}),
    ],
)
def test_a_world_that_names_code_needs_trust(world, params, sweep, bundled):
    contents = bundled(sweep(rule_game()))
    plan = json.loads(contents["plan.json"])
    plan["conditions"][1]["spec"]["modules"] = [{"name": world, "params": params}]
    contents["plan.json"] = json.dumps(plan).encode()
    with pytest.raises(InputError, match=f"(?s)the world {world}.*some_module.*--trust"):
        replay(contents.save(redo_checksums=True))


@pytest.mark.parametrize(("edit", "identical"), [("42  # A comment.", True), ("43", False)])
def test_kept_runs_are_held_against_the_last_plugin(edit, identical, sweep, bundled):
    source = world_with(
        "\n    def metrics(self):\n        answer = 42\n        return {'a': answer}"
    )
    sweep(plugin_game(), plugin=source)
    contents = bundled(
        sweep(plugin_game(), plugin=source.replace("42", edit), changed_plugins="keep")
    )
    assert "earlier version of a plug-in" in contents["methods.md"].decode()
    verdict = replay(contents.file, trust=True)
    assert verdict.identical == identical
    assert identical or "earlier version of a plug-in" in " ".join(verdict.notes)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_bundle_of_each_format_replays_zipped_or_not(version, tmp_path):
    """A sample is never rewritten. A new format adds its own."""
    sample = Path(__file__).with_name("samples") / f"format-{version}.zip"
    with zipfile.ZipFile(sample) as archive:
        archive.extractall(tmp_path)
    for source in (sample, tmp_path):
        verdict = replay(source)
        assert verdict.identical, verdict
        assert (verdict.runs["whole"], verdict.replies) == (2, 12)


def test_a_served_env_is_made_here_and_needs_no_trust(sweep, bundled):
    world = {"gymnasium": {"id": "CartPole-v1"}}
    contents = bundled(sweep(plugin_game(environment=world)))
    plan = json.loads(contents["plan.json"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        plan["conditions"][0]["spec"]["modules"][0]["params"] |= {"address": address, "timeout": 1}
        contents["plan.json"] = json.dumps(plan).encode()
        verdict = replay(contents.save(redo_checksums=True))
        assert (verdict.identical, verdict.notes) == (True, [])
        assert not select.select([listener], [], [], 0)[0]
