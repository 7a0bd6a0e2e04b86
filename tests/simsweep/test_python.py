import asyncio
import signal
import sys

import numpy as np
import pytest

import simsweep
from benchmarks.fake_model import by_prompt
from tests.support.command import wait_until
from tests.support.experiments import model_game, rule_game


def test_run_works_inside_a_running_event_loop(lab, capsys):
    async def cell():
        return simsweep.run(
            lab.write(rule_game()),
            out=lab.out,
            engine="local",
            set={"name": "5", "replicates": 1},
            sweep={"seed": np.arange(2), "agents.erratic.policy": "idle"},
        )

    results = asyncio.run(cell())
    assert (results.exit_code, results.status()["name"]) == (0, "5")
    assert results.table("runs").to_pandas()["seed"].tolist() == [0, 1, 0, 1]
    assert results.query("select count(*) n from agents").to_pylist() == [{"n": 16}]
    assert "4 of 4 runs done" in capsys.readouterr().err


def test_bad_input_raises_and_a_pause_does_not(server, lab):
    file = lab.write(model_game(server, budget={"calls": 1}))
    for call in (simsweep.check, simsweep.run):
        with pytest.raises(simsweep.InputError, match="Did you mean 'seed'"):
            call(file, set={"sede": 1})
    assert simsweep.run(file, lab.out, engine="local").exit_code == 3
    with pytest.raises(simsweep.InputError, match="Did you mean 'calls'"):
        simsweep.Results(lab.out).table("call")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_sweep_stops_with_its_caller(how, server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=0.1)
    lab.write(model_game(server, steps=10_000))
    script = (
        "import signal, simsweep; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "simsweep.run('experiment.yaml', 'out', engine='local')"
    )
    caller = lab.spawn(sys.executable, "-c", script)
    caller.until(lambda: len(server.seen) > 4)
    caller.process.send_signal(how)
    assert ("KeyboardInterrupt" in caller.finish().err) == (how == signal.SIGINT)
    wait_until(lambda: not caller.survivors(), 10)
    assert len(lab.rows("calls")) == len(server.seen)


AFTER_A_KILL = """
import sys, time, psutil, simsweep

def run(out):
    return simsweep.run("experiment.yaml", out, engine="local").exit_code

codes = [run("first")]
while len(waiting := psutil.Process().children(recursive=True)) != 3:
    time.sleep(0.01)  # For the server, and the next command behind its keeper, to be all.
(server,) = psutil.Process().children()
(keeper,) = server.children()
victims = {"next": keeper.children(), "server": [server], "all": waiting}[sys.argv[1]]
for victim in victims:
    victim.kill()
psutil.wait_procs(victims, 10)
print(codes + [run("second"), run("third")])
"""
STRAY = """
import subprocess
from simsweep import Module

class Stray(Module):
    def setup(self):
        subprocess.Popen(["sleep", "600"], start_new_session=True)
"""


@pytest.mark.parametrize("victim", ["next", "server", "all"])
def test_a_later_run_does_without_the_processes_that_waited_for_it(victim, lab):
    lab.write(rule_game())
    caller = lab.spawn(sys.executable, "-c", AFTER_A_KILL, victim)
    assert caller.finish().out.strip() == "[0, 0, 0]"
    wait_until(lambda: not caller.survivors(), 10)


def test_what_a_plug_in_starts_ends_with_the_run_and_not_only_with_its_caller(lab):
    lab.write({"steps": 1, "environment": "stray", "plugins": ["stray.py"]}, stray=STRAY)
    script = (
        "import pathlib, time, simsweep;"
        "assert simsweep.run('experiment.yaml', 'out', engine='local').exit_code == 0;"
        "pathlib.Path('returned').touch(); time.sleep(600)"
    )
    caller = lab.spawn(sys.executable, "-c", script)
    caller.until((lab.folder / "returned").exists)
    wait_until(lambda: len(caller.survivors()) == 4, 10)  # The caller, and the three that wait.
    assert "sleep" not in {process.name() for process in caller.survivors()}


def test_a_later_run_heeds_a_new_umask(lab):
    lab.write(rule_game())
    script = (
        "import os, simsweep\n"
        "for mask in (0o022, 0o077):\n"
        "    os.umask(mask)\n"
        "    simsweep.run('experiment.yaml', f'{mask:o}', engine='local')"
    )
    assert lab.spawn(sys.executable, "-c", script).finish().code == 0
    modes = {
        mask: {path.stat().st_mode & 0o044 for path in (lab.folder / mask).rglob("*.parquet")}
        for mask in ("22", "77")
    }
    assert modes == {"22": {0o044}, "77": {0}}


def test_a_default_timeout_for_sockets_stops_no_run(lab):
    timeout = "import socket; socket.setdefaulttimeout(0.001)\n"
    world = {"function": {"call": "model.py:same"}}
    sweep = {"grid": {"x": [1, 2, 3]}}
    lab.write({"environment": world, "sweep": sweep}, model=f"{timeout}def same(x): return x")
    script = f"{timeout}import simsweep; simsweep.run('experiment.yaml', 'out', engine='local')"
    caller = lab.spawn(sys.executable, "-c", script).finish()
    assert (caller.code, "died" in caller.err) == (0, False)
    assert [run["value"] for run in lab.rows("runs")] == [1, 2, 3]
