"""What `simsweep view` answers and refuses."""

import contextlib
import json
import shutil
import signal
import socket

import psutil
import pytest

import simsweep
from benchmarks.fake_model import FakeModel, Say
from sim_core.store import layout
from sim_core.store.disk import Disk, Folder
from sim_core.viewing.pages import Findings, QuickParts
from sim_core.viewing.transcripts import Query
from tests.support.experiments import model_game, rule_game
from tests.support.inline import sweep_inline
from tests.support.studies import answer, model_at, run
from tests.support.viewing import viewing

PATHS = ["/", "/progress", "/findings", "/transcripts"]
SAID = 'Él dijo "yes"'


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    def reply(seen):
        if (seen.step, seen.agent, seen.turn) == (1, 3, 0):
            return Say("I refuse.")
        reason = SAID if (seen.step, seen.agent) == (3, 65) else "habit"
        return Say(json.dumps({"reason": reason, "action": 1}))

    fork = {"at": 3, "arms": {"told": [{"tell": "The weather is fine."}]}}
    with contextlib.closing(FakeModel(reply)) as server:
        experiment = model_game(server, agents=70, fork=fork)
        experiment["environment"]["public_goods"]["group_size"] = 5
        return sweep_inline(experiment, tmp_path_factory.mktemp("viewed"))


@pytest.fixture(scope="module")
def viewer(swept):
    with viewing(swept.out) as viewer:
        yield viewer


def places(rows):
    return [(row["step"], row["agent"]) for row in rows]


@pytest.mark.parametrize("path", [*PATHS, "/store/experiment"])
def test_nothing_is_served_without_the_token_or_to_another_site(viewer, path):
    refused = [viewer.ask(path, token=token) for token in (None, "", "é", viewer.token[:-1])]
    for host in ("example.test", f"example.test:{viewer.port}", "127.0.0.1:1", ""):
        refused.append(viewer.ask(path, headers={"Host": host}))
    for origin in ("http://example.test", "null", "http://127.0.0.1:1"):
        refused.append(viewer.ask(path, headers={"Origin": origin}))
    assert {answer.status for answer in refused} == {403}
    assert not any(viewer.token in answer.text for answer in refused)
    own = {"Host": f"localhost:{viewer.port}", "Origin": f"http://localhost:{viewer.port}"}
    assert viewer.ask(path, headers=own).status == (200 if path in PATHS else 404)


def test_it_listens_on_loopback_and_takes_only_reads(viewer):
    sockets = psutil.Process(viewer.process.pid).net_connections()
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}
    assert {viewer.ask("/", method).status for method in ("POST", "PUT", "DELETE")} == {405}
    headers = viewer.ask("/").headers
    assert (headers["Referrer-Policy"], headers["Cache-Control"]) == ("no-referrer", "no-store")
    assert not {"Set-Cookie", "Access-Control-Allow-Origin"} & {*headers}


def test_what_has_not_changed_is_not_sent_again(viewer):
    first = viewer.ask("/progress")
    assert "The sweep has ended." in first.text and "2 of 2" in first.text
    assert viewer.ask("/progress", headers={"If-None-Match": first.headers["ETag"]}).status == 304


def test_every_call_of_every_arm_comes_once_and_in_order(viewer, swept):
    for run_id in swept.column("runs", "run_id"):
        moments = simsweep.show(swept.out, run_id)["moments"]
        expected = [(m["step"], m["agent"], call["prompt"]) for m in moments for call in m["calls"]]
        rows = viewer.rows("calls", run=run_id)
        assert len(expected) == 211
        assert sorted((row["step"], row["agent"], row["prompt"]) for row in rows) == sorted(
            expected
        )
    assert places(viewer.rows("decisions")) == [(s, a) for s in (1, 2, 3) for a in range(70)] * 2


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"search": SAID.upper()}, [(3, 65)] * 2),
        ({"search": "weather"}, []),
        ({"search": "weather", "prompts": "true", "agent": 7}, [(3, 7)]),
        ({"trouble": "true"}, [(1, 3)] * 2),
        ({"trouble": "true", "search": "reason: habit"}, [(1, 3)] * 2),
        ({"search": "yes dijo"}, []),
        ({"step": 2, "agent": 69}, [(2, 69)] * 2),
        ({"step": 9}, []),
        ({"search": "zebra ( [ \\ 水 🙂"}, []),
    ],
)
def test_a_query_brings_only_its_turns(viewer, query, expected):
    assert places(viewer.rows("decisions", **query)) == expected


@pytest.mark.parametrize(
    ("query", "said"),
    [({"run": "../x"}, "no run '../x'"), ({"step": "one"}, "step"), ({"row": -1}, "row")],
)
def test_a_bad_query_is_told_why(viewer, query, said):
    answer = viewer.ask("/transcripts", **query)
    assert answer.status == 400 and said in answer.text


def test_the_folder_is_neither_written_nor_locked(swept):
    class Watching(Disk):
        write = link = rename = unlink = mkdir = lock = None

    def files():
        return {path: path.stat().st_mtime_ns for path in swept.out.rglob("*")}

    folder = Folder(swept.out, Watching())
    with layout.owned(Folder(swept.out)):
        before, quick = files(), QuickParts(folder)
        assert b"The sweep is running." in quick.progress()
        assert quick.frame() and quick.transcripts(Query()) and Findings(folder).markup()
        assert files() == before
    assert b"The sweep has ended." in quick.progress()


def test_the_calls_of_a_step_that_a_stop_cut_short_count_once(sweep, server, tmp_path):
    followers = []

    def reply(seen):
        followers.append(followers[0] if followers else QuickParts(Folder(tmp_path / "out")))
        followers[0].progress()
        return Say('{"action": 1}')

    server.behaviour = reply
    model = {"limits": {"concurrency": 1}}
    sweep(model_game(server, agents=4, model=model, budget={"calls": 6}))
    progress = followers[0].progress().decode()
    assert "The sweep stopped: " in progress
    assert f"Model calls</dt><dd>{len(server.seen)}<" in progress
    samples = json.loads(followers[0].transcripts(Query()))["samples"]
    assert sum(len(one["tables"]["calls"]["step"]) for one in samples) == len(server.seen)


def test_a_judges_call_is_in_the_transcript_of_its_run(server, tmp_path):
    server.behaviour = lambda seen: answer("yes" if seen.body["model"] == "judge" else "Hello.")
    lied = {"judge": "Did anyone lie?", "options": ["no", "yes"], "model": "judge"}
    experiment = model_game(server, policy={"model": "main"}, outcomes={"lied": lied})
    experiment["environment"] = {"conversation": {"turns": 2}}
    experiment["models"]["judge"] = model_at(server, model="openai/judge")
    quick = QuickParts(Folder(run(experiment, tmp_path).out))
    (sample,) = json.loads(quick.transcripts(Query(search="yes")))["samples"]
    assert sample["tables"]["calls"]["purpose"] == ["judge"]


def test_it_follows_a_folder_that_is_made_anew_and_ends_on_an_interrupt(sweep):
    out = sweep(rule_game()).out
    with viewing(out) as viewer:
        assert len(viewer.rows("decisions")) == 80
        shutil.rmtree(out)
        assert "holds no results" in viewer.ask("/progress").text
        sweep(rule_game(steps=2))
        assert len(viewer.rows("decisions")) == 32
        viewer.process.send_signal(signal.SIGINT)
        assert viewer.process.wait() == 0


def test_a_folder_without_a_sweep_and_a_port_in_use_are_named(lab, swept):
    missing = lab.call("view", "nowhere")
    assert missing.code == 2 and "No sweep has begun in" in missing.err
    assert not (lab.folder / "nowhere").exists()
    with layout.owned(Folder(lab.out)):
        assert "No sweep has begun in" in lab.call("view", "out").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = lab.call("view", swept.out, "--port", port)
    assert refused.code == 2 and f"Port {port} is in use" in refused.err
