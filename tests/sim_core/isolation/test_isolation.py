import os

import psutil
import pytest

from sim_core.errors import InputError
from tests.support.command import everything_in, wait_until
from tests.support.experiments import model_game, rule_game
from tests.support.isolated import PLUGIN, eventful_game, with_isolation


@pytest.fixture
def both(sweep, tmp_path):
    """Runs a game as it is, and then isolated, with its process killed at each of `deaths`."""

    def both(game, deaths=()):
        plain = sweep(game, out="plain", plugin=PLUGIN)
        assert set(plain.column("runs", "status")) == {"done"}, plain.column("runs", "error")
        (tmp_path / "pids").unlink(missing_ok=True)
        for death in deaths:
            (tmp_path / f"die in {death}").touch()
        isolated = sweep(with_isolation(game), out="isolated", plugin=PLUGIN)
        assert not any(isolated.column("runs", "error")), isolated.column("runs", "error")[0]
        assert everything_in(isolated.out) == everything_in(plain.out)
        assert not list(tmp_path.glob("die in *"))
        return isolated

    return both


def pids(folder):
    return set(map(int, (folder / "pids").read_text().split()))


@pytest.mark.slow
def test_kills_in_every_kind_of_call_change_no_table(both, tmp_path):
    deaths = ["setup 0", "decide 2", "hear 3", "retune 4", "learn 5"]
    isolated = both(eventful_game(), deaths)
    assert len(isolated.rows("tool_calls")) > 20
    assert any("is restarted, as its process ended with SIGKILL" in n for n in isolated.notices)
    # Each death costs one process, and the later runs none.
    assert len(pids(tmp_path) - {os.getpid()}) == len(deaths) + 1
    assert not any(map(psutil.pid_exists, pids(tmp_path)))


@pytest.mark.slow
def test_a_policy_whose_state_is_not_data_comes_back_by_repeating_its_steps(both):
    fork = {"at": 3, "arms": {"calm": [{"tell": "calm"}]}}
    isolated = both(eventful_game("opaque", events=[], fork=fork), ["decide 5"])
    assert any("holds an object of type count" in notice for notice in isolated.notices)


def test_checkpoints_of_an_isolated_policy_hold_its_stream_and_its_state(both):
    # The second arm starts from the first one's checkpoint, and then has its policy swapped.
    swap = {"at": 5, "set": {"agents.wild.policy": {"type": "wild", "boldness": 3}}}
    both(eventful_game(fork={"at": 4, "arms": {"swapped": [swap]}}), ["learn 6"])


@pytest.mark.slow
def test_runs_that_wait_for_a_model_share_one_worker_and_survive_its_death(both, server, tmp_path):
    game = eventful_game(models=model_game(server)["models"], replicates=3)
    game["agents"]["talkers"] = {"count": 1, "policy": "llm"}
    both(game, ["decide 4"])
    assert len(pids(tmp_path)) == 2


def test_a_learner_and_a_world_that_read_each_other_work_isolated(both):
    world = {"logit_pricing": {"prices": 3, "converged_after": 5}}
    agents = {"wild": {"count": 2, "policy": {"type": "q_learning", "initial_value": "world"}}}
    isolated = both({"steps": 40, "environment": world, "agents": agents})
    assert isolated.rows("policies") and isolated.rows("logit_pricing_markets")


@pytest.mark.slow
def test_a_policy_that_cannot_work_isolated_fails_its_own_run_and_says_why(sweep, tmp_path):
    said = {
        "crashes": "group 'wild' crashed 3 times in step 2: its process ended with exit code 7.",
        "raises": 'raise KeyError("a bug")',
        "writes": "has only a copy of the world's stock, and changes it",
        "keeps": "has only a copy of the world's stock, and keeps it",
        "forgets": "acts differently since its restart",
        "none": None,
    }
    game = eventful_game("faulty", events=[], replicates=1)
    game["sweep"] = {"grid": {"agents.wild.policy.fault": list(said)}}
    (tmp_path / "die in forgetting 3").touch()
    for run in sweep(with_isolation(game), plugin=PLUGIN).rows("runs"):
        words = said[run["fault"]]
        assert words in (run["error"] or "") if words else run["status"] == "done", run


def test_without_ray_the_same_file_runs_in_a_process(sweep):
    game = rule_game()
    isolated = sweep(with_isolation(game, "ray", "erratic"))
    assert isolated.digests == sweep(game, out="plain").digests
    assert any("runs as `process`" in notice for notice in isolated.notices)


def test_isolation_is_refused_for_models_and_in_sweeps(sweep, server):
    with pytest.raises(InputError, match="computes too little to need isolation"):
        sweep(with_isolation(model_game(server), group="subjects"))
    group = {"count": 2, "policy": "random"}
    for grid in (
        {"agents.erratic.isolation": ["process", "ray"]},
        {"agents.erratic": [group, group | {"isolation": "process"}]},
    ):
        with pytest.raises(InputError, match="cannot be swept"):
            sweep(rule_game(sweep={"grid": grid}))


@pytest.mark.slow
@pytest.mark.parametrize("hangs", [1, 2], ids=["in the dry run", "in the sweep"])
def test_a_killed_command_leaves_nothing_of_a_hung_policy_behind(hangs, lab):
    game = eventful_game("faulty", events=[], replicates=1, plugins=["plugin.py"])
    game["agents"]["wild"]["policy"]["fault"] = "hangs"
    lab.write(with_isolation(game), plugin=PLUGIN)
    running = lab.start()
    mark = lab.folder / "hanging"
    running.until(mark.exists)
    if hangs == 2:
        mark.unlink()
        running.until(mark.exists)
    running.process.kill()
    wait_until(lambda: not running.survivors())
