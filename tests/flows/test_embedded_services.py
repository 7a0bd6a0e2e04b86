import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from benchmarks.chaos import victims
from benchmarks.fake_model import by_prompt
from tests.support.command import ROOT, everything_in, wait_until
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


@pytest.mark.skipif(not shutil.which("strace") and not os.environ.get("CI"), reason="needs strace")
def test_a_default_run_neither_connects_nor_listens_beyond_loopback(lab):
    isolate = ["unshare", "--net"] + ([] if os.geteuid() == 0 else ["--map-root-user"])
    script = [sys.executable, "-m", "tests.support.traced_run", lab.folder]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode == 0:
        script = [*isolate, *script, "--isolated"]
    finished = lab.spawn(*script, env={"PYTHONPATH": str(ROOT)}).finish()
    assert finished.code == 0, finished.err
    trace = (lab.folder / "trace").read_text().splitlines()
    for call in ("connect(", "bind("):
        assert sum(call in line and bool(ADDRESS.search(line)) for line in trace) > 5
    assert beyond_loopback(trace) == []


@pytest.mark.slow
def test_two_sweeps_run_at_once_and_leave_no_process(lab):
    lab.write(plugin_game("schelling", "threshold", agents=500, steps=20, replicates=4))
    both = [lab.start(engine="ray", out=out) for out in ("out", "other")]
    both[0].until(lambda: all(victims.find(running.pid, "ray_head") for running in both))
    assert len(both[0].survivors()) > 3
    for running in both:
        finished = running.finish()
        assert finished.code == 0, finished.err
        assert running.survivors() == []
    assert lab.digests() == lab.digests("other")


@pytest.mark.slow
def test_the_death_of_ray_prefect_or_the_command_changes_nothing(server, lab, sweep):
    game = model_game(server, steps=60)
    clean = sweep(game, out="clean").out
    server.seen.clear()
    server.behaviour = lambda seen: by_prompt(seen, delay=0.1)
    lab.write(game)

    for roles in (["ray_head", "command"], ["prefect"]):
        running = lab.start(engine="ray")
        for role in roles:
            enough = len(server.seen) + 16
            running.until(lambda enough=enough: len(server.seen) > enough)
            victims.find(running.pid, role)[0].kill()
        finished = running.finish()
        wait_until(lambda running=running: not running.survivors(), 10)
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
