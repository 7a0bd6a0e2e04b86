import contextlib
import ipaddress
import json
import os
import re
import shutil
import signal
import sqlite3
import sys

import psutil
import pytest

from benchmarks.chaos import victims
from benchmarks.fake_model import FakeModel, by_prompt
from tests.flows.traced_run import game
from tests.support import database
from tests.support.command import ROOT, Lab, everything_in, wait_until
from tests.support.experiments import model_game, plugin_game

ADDRESS = re.compile(r'_port=htons\((\d+)\)[^}]*?"([0-9a-f.:]+)"')


def beyond_loopback(trace):
    """Return the traced calls that name another address, or look a name up."""

    def is_local(port, host):
        address = ipaddress.ip_address(host)
        return port != "53" and (getattr(address, "ipv4_mapped", None) or address).is_loopback

    return [line for line in trace if not all(is_local(*found) for found in ADDRESS.findall(line))]


def test_the_trace_reader_sees_what_it_should():
    v4 = '1 bind(3, {{sa_family=AF_INET, sin_port=htons({}), sin_addr=inet_addr("{}")}}, 16) = 0'
    v6 = '1 bind(3, {{sin6_port=htons(1), sin6_flowinfo=htonl(0), inet_pton(AF_INET6, "{}", &a)}}'
    outside = [v4.format(1, "0.0.0.0"), v4.format(53, "127.0.0.53"), v6.format("::")]
    inside = [v4.format(1, "127.0.0.1"), v6.format("::1"), v6.format("::ffff:127.0.0.1")]
    assert beyond_loopback(inside + outside) == outside


@pytest.fixture(scope="module")
def default_run(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("default"))
    isolate = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    script = [sys.executable, "-m", "tests.flows.traced_run", lab.folder]
    if shutil.which("unshare") and lab.spawn(*isolate, "true").finish().code == 0:
        script = [*isolate, *script, "--isolated"]
    running = lab.spawn(*script, env={"PYTHONPATH": str(ROOT), "SIMSWEEP_HOME": str(lab.folder)})
    try:
        finished = running.finish(600)
    except BaseException:
        for process in running.survivors():
            with contextlib.suppress(psutil.Error):
                process.kill()
        raise
    assert finished.code == 0, finished.err
    assert running.survivors() == []
    database.keep_from(lab.folder)
    return lab


@pytest.mark.xdist_group("default_run")
def test_each_pack_is_a_task_and_a_job_and_the_tables_match_the_local_engines(
    default_run, server, lab
):
    lab.write(game(server, "direct"))
    lab.run("--workers", 1)
    assert everything_in(default_run.out) == everything_in(lab.out)

    (file,) = default_run.folder.glob("prefect-*/0/prefect.db")
    with contextlib.closing(sqlite3.connect(file)) as records:
        assert [*records.execute("select state_type from flow_run")] == [("COMPLETED",)]
        tasks = dict(records.execute("select name, state_type from task_run"))
        stored = records.execute("select type, cast(data as text) from artifact")
        artifacts = {kind: json.loads(data) for kind, data in stored}
        log = "\n".join(line for (line,) in records.execute("select message from log"))
    assert tasks == dict.fromkeys(["pack 1", "pack 2", "compact", "summarise"], "COMPLETED")
    assert len(re.findall("Ray job .* has 2 runs", log)) == 2
    assert "100%: 4 of 4 runs ended, 12 model calls" in log
    assert artifacts["progress"] == 100
    assert artifacts["markdown"].startswith("# a {name} \\| \\<b\\>")
    assert "| random | 2 |" in artifacts["markdown"]


@pytest.mark.xdist_group("default_run")
@pytest.mark.skipif(not shutil.which("strace") and not os.environ.get("CI"), reason="needs strace")
def test_a_default_run_neither_connects_nor_listens_beyond_loopback(default_run):
    trace = (default_run.folder / "trace").read_text().splitlines()
    for call in ("connect(", "bind("):
        assert sum(call in line and bool(ADDRESS.search(line)) for line in trace) > 5
    assert beyond_loopback(trace) == []


def command_line(process):
    with contextlib.suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


@pytest.mark.slow
def test_the_death_of_ray_prefect_or_the_command_changes_nothing(server, lab, sweep):
    experiment = model_game(server, steps=60)
    clean = sweep(experiment, out="clean").out
    server.seen.clear()
    server.behaviour = lambda seen: by_prompt(seen, delay=0.1)
    lab.write(experiment)

    # Two commands at once, each with services of its own: one loses those, and one is killed.
    with contextlib.closing(FakeModel(server.behaviour)) as others:
        other = Lab(lab.folder / "other")
        other.folder.mkdir()
        other.started = lab.started
        other.write(model_game(others, steps=100_000))
        running, killed = lab.start(engine="ray"), other.start(engine="ray")
        for role in ("ray_head", "ray_node", "prefect"):
            enough = len(server.seen) + 16
            running.until(lambda enough=enough: len(server.seen) > enough, 400)
            # A node ends with its head, a moment before the last of its calls.
            running.until(lambda role=role: victims.find(running.pid, role), 400)
            how = signal.SIGTERM if role == "ray_node" else signal.SIGKILL
            victims.find(running.pid, role)[0].send_signal(how)
            if role == "ray_head":
                killed.until(lambda: others.seen, 400)
                lines = " ".join(map(command_line, psutil.Process(killed.pid).children(True)))
                assert {*re.findall(r"ray-dashboard-(\w+)", lines)} == {"JobHead", "NodeHead"}
                killed.process.kill()
        finished = running.finish(400)
    wait_until(lambda: not running.survivors() + killed.survivors(), 10)
    assert finished.code == 0, finished.err
    assert everything_in(lab.out) == everything_in(clean)
    assert len(server.seen) <= 120 + 2 * 2


@pytest.mark.slow
def test_an_interruption_during_start_up_leaves_no_process(lab):
    lab.write(plugin_game("commons"))
    running = lab.start(engine="ray")
    running.until(lambda: victims.find(running.pid, "ray_head"))
    running.process.send_signal(signal.SIGINT)
    assert running.finish(60).code == 130
    assert running.survivors() == []
    assert [run["status"] for run in lab.rows("runs")] == ["pending"]
