import pytest

from benchmarks.fake_model import Say
from sim_core.errors import InputError
from tests.support.experiments import model_game, plugin_game, world_with


def version(number, says="the same"):
    return world_with(f"""
    def metrics(self):
        return {{"version": {number}}}

    def describe(self, agent, seen):
        return "{says}"
""")


def test_changed_code_stops_the_sweep_until_the_user_keeps_or_redoes(sweep):
    sweep(plugin_game(), plugin=version(1))
    more = plugin_game(replicates=2)
    with pytest.raises(InputError, match=r"(?s)plugin\.py.*keep.*redo"):
        sweep(more, plugin=version(2))

    kept = sweep(more, plugin=version(2), changed_plugins="keep")
    assert kept.column("runs", "version") == [1, 2]
    assert len(set(kept.column("runs", "plugin_hash"))) == 2
    assert sweep(more, plugin=version(2)).summary.runs["reused"] == 2

    redone = sweep(more, plugin=version(2), changed_plugins="redo")
    assert redone.column("metrics", "value") == [2] * 6


def test_a_change_in_an_imported_file_counts(sweep, tmp_path):
    plugin = world_with(
        "    def metrics(self):\n        from lab.size import N\n        return {'n': N}"
    )
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/size.py").write_text("N = 1")
    assert sweep(plugin_game(), plugin=plugin).run["n"] == 1
    (tmp_path / "lab/size.py").write_text("N = 2")
    with pytest.raises(InputError, match=r"size\.py"):
        sweep(plugin_game(), plugin=plugin)


def test_runs_that_use_no_plugin_are_not_affected(sweep):
    sweep(plugin_game("commons"), plugin=version(1))
    assert sweep(plugin_game("commons"), plugin=version(2)).summary.runs["reused"] == 1


def test_an_unfinished_run_never_mixes_two_programs_or_pays_twice(server, sweep):
    game = model_game(server, environment="world")
    sweep({**game, "budget": {"calls": 4}}, plugin=version(1))
    assert sweep(game, plugin=version(2)).column("metrics", "value") == [2, 2, 2]
    assert len(server.seen) == 6

    reworded = sweep(game, plugin=version(2, "other words"), changed_plugins="redo")
    assert len(server.seen) == 12
    assert all("other words" in prompt for prompt in reworded.column("calls", "prompt"))


def test_prompts_that_a_change_rewords_are_paid_again_only_on_request(server, sweep):
    game, reworded = model_game(server, environment="world"), version(1, "other words")
    sweep({**game, "budget": {"calls": 4}}, plugin=version(1))
    assert "--changed-plugins redo" in sweep(game, plugin=reworded).run["error"]
    assert sweep(game, plugin=version(1)).run["status"] == "done"
    assert len(server.seen) == 6


def test_a_redo_pays_only_for_the_prompts_that_changed(server, sweep):
    server.behaviour = lambda seen: Say("1")
    game = model_game(server, environment="world")
    sweep(game, plugin=version(1))
    first_of_agent_0 = "other' if agent == 0 and not hasattr(self, 'on') else 'the same"
    changed = version(1).replace('"the same"', f"'{first_of_agent_0}'")
    changed += "    def advance(self):\n        self.on = True"
    sweep(game, plugin=changed, changed_plugins="redo")
    assert [(seen.step, seen.agent) for seen in server.seen[6:]] == [(1, 0)]
