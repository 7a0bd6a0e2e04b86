"""Signals, kills, hangs and crashes, with the local engine's real processes."""

import resource
import shutil
import signal
import time

import pytest

from benchmarks.chaos import victims
from benchmarks.fake_model import Say, by_prompt
from tests.support.command import SIMSWEEP, everything_in, wait_until
from tests.support.experiments import SLOW_WORLD, model_game, plugin_game, world_with


def steps_logged(lab):
    log = lab.folder / "steps.log"
    return list(map(int, log.read_text().split())) if log.exists() else []


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_a_stopped_run_continues_from_its_checkpoint_in_a_moved_folder(how, lab):
    lab.write(plugin_game(steps=1000, plugins=["slow_world.py"]), slow_world=SLOW_WORLD)
    (lab.folder / "slow").touch()
    running = lab.start(out="first")
    running.until(
        lambda: len(steps_logged(lab)) > 20 and any(lab.folder.glob("first/store/commits/*/*"))
    )
    running.process.send_signal(how)
    assert running.finish().code == (-9 if how == signal.SIGKILL else 130)
    wait_until(lambda: not running.survivors(), 10)
    assert lab.call("status", "first", "--json").json["runs"]["paused"] == 1

    reached = steps_logged(lab)[-1]
    for name in ("slow", "steps.log"):
        (lab.folder / name).unlink()
    shutil.move(lab.folder / "first", lab.out)
    lab.run()
    assert 1 < steps_logged(lab)[0] <= reached + 1
    assert how == signal.SIGKILL or steps_logged(lab)[0] == reached + 1
    lab.run(out="clean")
    assert everything_in(lab.out) == everything_in(lab.folder / "clean")


def test_state_that_is_not_data_is_noticed_and_its_run_starts_over(server, sweep):
    plugin = world_with("""
    def setup(self):
        self.ticks = iter(range(99))

    def metrics(self):
        return {"tick": next(self.ticks)}
""")
    game = model_game(server, environment="world")
    (notice,) = sweep({**game, "budget": {"calls": 3}}, plugin=plugin).notices
    assert "range_iterator" in notice
    assert sweep(game, plugin=plugin).column("metrics", "value") == [0, 1, 2]
    assert len(server.seen) == 6


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_keeps_the_replies_that_come_soon_and_writes_the_tables(how, server, lab):
    def slow_in_step_2(seen):
        return by_prompt(seen, delay=0 if seen.step == 1 else 600 if seen.agent == 0 else 1.5)

    server.behaviour = slow_in_step_2
    lab.write(model_game(server, agents=4))
    running = lab.start()
    running.until(lambda: len(server.seen) == 8)
    running.process.send_signal(how)
    stopped = running.finish(timeout=20)
    assert (stopped.code, stopped.json["runs"]["paused"], len(server.seen)) == (130, 1, 8)
    assert (len(lab.rows("decisions")), len(lab.rows("calls"))) == (4, 7)
    assert running.survivors() == []

    server.behaviour = by_prompt
    assert lab.run().json["model_calls"] == 12
    assert len(server.seen) == 13


def test_after_sigkill_nothing_goes_on_spending(server, lab):
    lab.write(model_game(server, steps=100_000))
    running = lab.start()
    running.until(lambda: len(server.seen) > 10)
    assert "another sweep is running" in lab.run(expect=2).err
    running.process.kill()
    wait_until(lambda: not running.survivors(), 10)
    sent = len(server.seen)
    time.sleep(0.5)
    assert len(server.seen) == sent


@pytest.mark.slow
def test_a_sandbox_that_is_killed_is_neither_data_nor_the_models_fault(server, lab):
    plugin = world_with("""
    repeatable = False

    @tool
    def poke(self) -> int:
        "Poke."
        import psutil
        if os.path.exists(mark := os.environ["MARK"]):
            os.remove(mark)
            for sandbox in psutil.Process().children():
                sandbox.terminate()
            time.sleep(0.2)
        return 1
""")
    script = Say("```python\npoke()\n```")
    # Another run's call is in flight when the job ends.
    server.behaviour = lambda seen: Say(script.text, delay=5) if seen.number == 0 else script
    model = {"model": "openai/fake", "api_base": server.url, "transport": "direct"}
    game = plugin_game(plugins=["mine.py"], replicates=2, models={"coder": model})
    lab.write(game | {"events": [{"at": 2, "ask": "Poke."}]}, mine=plugin)
    (mark := lab.folder / "mark").touch()
    finished = lab.run("--workers=1", env={"MARK": str(mark)})
    assert "The sandbox was killed." in finished.err
    assert "Retrying" not in finished.err
    assert [(ask["status"], ask["tries"]) for ask in lab.rows("asks")] == [("ok", 1)] * 2
    assert len(server.seen) == 3


@pytest.mark.slow
def test_a_job_presumed_dead_is_replaced(server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=0.05)
    lab.write(model_game(server, steps=30))
    running = lab.start(env={"SIMSWEEP_SILENCE_S": "3"})
    running.until(lambda: len(server.seen) > 10)
    (worker,) = victims.find(running.pid, "worker")
    worker.suspend()
    finished = running.finish()
    assert (finished.code, len(lab.rows("decisions"))) == (0, 60)
    assert "stopped responding" in finished.err
    assert len(server.seen) <= 62
    assert not worker.is_running()


@pytest.mark.slow
@pytest.mark.parametrize("elder", [0, 1], ids=["keeper", "fork server"])
def test_a_worker_whose_keeper_or_server_is_killed_ends_and_is_replaced(elder, server, lab):
    server.behaviour = lambda seen: by_prompt(seen, delay=0.05)
    lab.write(model_game(server, steps=30))
    running = lab.start()
    running.until(lambda: len(server.seen) > 10)
    (worker,) = victims.find(running.pid, "worker")
    worker.parents()[elder].kill()
    assert (running.finish().code, len(lab.rows("decisions"))) == (0, 60)
    assert len(server.seen) <= 62 and not running.survivors()


FAULTY = world_with("""
    def advance(self):
        if self.kind == "loops":
            while True:
                pass
        if self.kind == "holds the interpreter":
            ctypes.PyDLL(None).sleep(600)
        if self.kind == "segfaults":
            ctypes.string_at(0)
        if self.kind == "exits":
            os._exit(0)
""")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "words", "limit"),
    [
        ("loops", "run_timeout of 1 s", {"run_timeout": 1}),
        ("holds the interpreter", "run_timeout of 1 s", {"run_timeout": 1}),
        ("segfaults", "Segmentation fault", {}),
        ("exits", "died 3 times", {}),
    ],
)
def test_a_plugin_that_hangs_or_crashes_fails_its_own_run(kind, words, limit, lab):
    grid = {"environment.world.kind": ["before", kind, "after"]}
    lab.write(plugin_game(plugins=["faulty.py"], sweep={"grid": grid}, **limit), faulty=FAULTY)
    lab.run("--workers", 1, expect=1)
    before, broken, after = lab.rows("runs")
    assert [run["status"] for run in (before, broken, after)] == ["done", "failed", "done"]
    assert words in broken["error"]
    assert kind == "exits" or "faulty.py" in broken["error"]


@pytest.mark.slow
def test_waiting_for_a_model_does_not_count_against_run_timeout(server, lab):
    server.behaviour = lambda seen: Say("1", delay=1)
    lab.write(model_game(server, run_timeout=1.5))
    assert lab.run().json["runs"]["done"] == 1


def test_a_write_that_the_system_refuses_pauses_the_sweep(lab):
    lab.write(plugin_game("public_goods", agents=1000, steps=200))
    limited = (
        f"import os, resource, sys; resource.setrlimit({resource.RLIMIT_FSIZE}, (50_000, 50_000));"
        "os.execv(sys.argv[1], sys.argv[1:])"
    )
    line = [SIMSWEEP, "run", lab.file, "--engine=local", "--out=out", "--json"]
    stopped = lab.spawn(SIMSWEEP.removesuffix("simsweep") + "python", "-c", limited, *line).finish()
    assert (stopped.code, stopped.json["runs"]["done"]) == (3, 0)
    assert "The disk is full" in stopped.err
    assert "Traceback" not in stopped.err
    lab.run()
    assert len(lab.rows("decisions")) == 200_000


@pytest.mark.slow
def test_the_calls_of_a_run_that_hung_are_listed(server, lab):
    game = model_game(server, environment={"world": {"kind": "loops"}}, plugins=["faulty.py"])
    lab.write(game | {"run_timeout": 1}, faulty=FAULTY)
    assert lab.run(expect=1).json["model_calls"] == len(lab.rows("calls")) == len(server.seen) == 2
