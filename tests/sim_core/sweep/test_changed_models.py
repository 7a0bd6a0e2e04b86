import pytest

from benchmarks.fake_model import Say
from sim_core.publishing.replay import replay
from tests.support.experiments import model_game


def serve(server, name, action):
    server.seen.clear()
    server.behaviour = lambda seen: Say(f'{{"action": {action}}}', changes={"model": name})


@pytest.fixture(params=["direct", "litellm"])
def stopped(request, server, sweep):
    """A game of which one run was made by `small`, stopped because the server now has `large`."""
    serve(server, "small", 1)
    game = model_game(server, model={"transport": request.param})
    assert "small" in sweep(game).page
    serve(server, "large", 2)
    for _ in range(2):
        swept = sweep(game := game | {"replicates": 3})
        assert swept.halt.kind == "refused"
        assert "reported as 'large', but its replies so far came from 'small'" in swept.halt.message
        assert set(swept.column("decisions", "action")) == {"1"}
    return game


def test_keep_accepts_both_and_shows_them(stopped, server, sweep):
    kept = sweep(stopped, changed_models="keep")
    assert sorted(kept.column("decisions", "action")) == ["1"] * 6 + ["2"] * 12
    assert "small, large" in kept.page
    assert sweep(stopped | {"replicates": 4}).halt is None


def test_redo_draws_afresh_and_only_once(stopped, server, sweep):
    redone = sweep(stopped, changed_models="redo")
    assert redone.column("decisions", "action") == ["2"] * 18
    assert redone.column("calls", "served_by") == ["large"] * 18
    assert "small" not in redone.page
    assert replay(str(redone.out)).identical
    server.seen.clear()
    assert sweep(stopped, changed_models="redo").summary.runs["reused"] == 3
    assert len(server.seen) == 1


def test_with_the_first_model_back_no_choice_is_needed(stopped, server, sweep):
    serve(server, "small", 1)
    done = sweep(stopped)
    assert done.column("decisions", "action") == ["1"] * 18
    assert replay(str(done.out)).identical


def test_redo_finds_the_change_in_a_finished_sweep_and_covers_runs_left_out(server, sweep):
    serve(server, "small", 1)
    sweep(model_game(server, replicates=2))
    serve(server, "large", 2)
    assert sweep(model_game(server), changed_models="redo").summary.runs["reused"] == 0
    assert sweep(model_game(server, replicates=2)).column("decisions", "action") == ["2"] * 12


def test_an_alias_that_moves_in_mid_sweep_stops_it_also_for_runs_that_share_replies(server, sweep):
    server.behaviour = lambda seen: Say(
        f'{{"action": {seen.step}}}', changes={"model": "small" if seen.step < 2 else "large"}
    )
    swept = sweep(model_game(server, sweep={"grid": {"steps": [3, 2]}}))
    assert swept.halt.kind == "refused"
    assert set(swept.column("decisions", "action")) == {"1"}


@pytest.mark.slow
def test_the_command_takes_the_choice(lab, server):
    serve(server, "small", 1)
    lab.write(model_game(server))
    lab.run()
    serve(server, "large", 2)
    assert "--changed-models keep" in lab.run("--set", "replicates=2", expect=2).err
    printed = lab.run("--set", "replicates=2", "--changed-models", "redo").json
    assert printed["models"]["openai/fake"]["reported_as"] == ["large"]
