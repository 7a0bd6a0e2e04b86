import shutil

import numpy as np
import pytest

from benchmarks.fake_model import by_schema
from sim_core.errors import InputError
from sim_core.policies.policy import Status
from sim_core.policies.q_learning import QLearning
from simsweep import Choice, Integer, Observations, Outcomes
from tests.support.command import ROOT, everything_in
from tests.support.experiments import model_game

LEARNER = {"type": "q_learning", "learning_rate": 0.3, "exploration": {"steps": 1200}}


def dilemma(policy, partner="tit_for_tat", **changes):
    agents = {"learner": {"policy": policy}, "partner": {"policy": partner}}
    return {"steps": 1500, "environment": "matrix_game", "agents": agents, **changes}


def moves(swept, agent=0):
    return [row["action"] for row in swept.rows("decisions") if row["agent"] == agent]


def play(policy, states, rewards, **fields):
    """Show the states, and pay the rewards as if all had then taken the first action."""
    count = len(states)
    policy.decide(
        Observations.batch(count, state=np.array(states), **fields), np.random.default_rng(0)
    )
    first = np.full(count, policy.action_type.low)
    policy.learn(
        Outcomes(1, np.arange(count), first, np.ones(count, bool), np.array(rewards, float))
    )


def test_the_update_is_watkins():
    policy = QLearning.create(
        Integer(3, 4), 2, states=2, learning_rate=0.5, discount=0.9, initial_value=2
    )
    play(policy, [0, 1], [1, 5])
    play(policy, [1, 1], [0, 0])
    assert policy.values.ravel() == pytest.approx([2.4, 2, 2, 2, 2, 2, 4.4, 2])


def test_a_shared_table_moves_once_toward_the_mean_target():
    policy = QLearning.create(Choice(["a", "b"]), 3, states=2, tables="shared", learning_rate=0.5)
    play(policy, [0, 0, 1], [1, 3, 8])
    play(policy, [0, 0, 0], [0, 0, 0])
    assert policy.values.tolist() == [[[1, 0], [4, 0]]]


def test_nothing_follows_a_termination_and_a_truncation_teaches_nothing():
    policy = QLearning.create(Choice(["a", "b"]), 2, states=1, learning_rate=1, initial_value=7)
    play(policy, [0, 0], [1, 1])
    play(policy, [0, 0], [0, 0], episode_start=np.ones(2, bool), terminated=np.array([True, False]))
    assert policy.values[:, 0, 0].tolist() == [1, 7]


@pytest.mark.parametrize("exploration", [0, 1])
def test_only_allowed_actions_are_taken_and_ties_are_broken_evenly(exploration):
    policy = QLearning.create(Integer(1, 4), 900, states=1, exploration=exploration)
    mask = np.tile([True, False, True, True], (900, 1))
    seen = Observations.batch(900, state=np.zeros(900, int), action_mask=mask)
    counts = np.bincount(policy.decide(seen, np.random.default_rng(0)), minlength=5)
    assert counts[2] == 0 and counts[[1, 3, 4]] == pytest.approx(300, abs=50)


@pytest.mark.parametrize("train", [True, False])
def test_a_mask_may_be_one_for_all_and_may_allow_nothing(train):
    policy = QLearning.create(Integer(1, 3), 2, states=1, exploration=1, train=train)

    def decide(mask):
        seen = Observations.batch(2, state=np.zeros(2, int), action_mask=mask)
        return policy.decide(seen, np.random.default_rng(0))

    assert decide((False, False, True)).tolist() == [3, 3]
    actions, status = decide(np.array([[False, True, False], [False] * 3]))
    assert (actions[0], status.tolist()) == (2, [Status.OK, Status.IDLE])


@pytest.mark.parametrize(
    ("given", "chances"),
    [
        (0.2, [0.2, 0.2, 0.2]),
        ({"steps": 20, "end": 0.5}, [1, 0.75, 0.5]),
        ({"decay": 0.1}, [1, np.exp(-1), np.exp(-10)]),
    ],
)
def test_exploration_schedules(given, chances):
    schedule = QLearning.create(Integer(0, 1), states=1, exploration=given).exploration
    assert [schedule.after(steps) for steps in (0, 10, 100)] == pytest.approx(chances)


@pytest.mark.parametrize(
    ("partner", "best"), [("tit_for_tat", "C"), ({"type": "constant", "action": "C"}, "D")]
)
def test_it_learns_the_best_reply(partner, best, sweep):
    assert set(moves(sweep(dilemma({**LEARNER, "initial_value": 100}, partner)))[-50:]) == {best}


def test_a_second_sweep_plays_each_replicates_policy_frozen(sweep):
    trained = sweep(dilemma(LEARNER, "random", steps=200, replicates=2), out="trained")
    frozen = {"type": "q_learning", "train": False, "start_from": "trained"}

    def states(swept):
        by_run = {row["run_id"]: row["state"] for row in swept.rows("policies")}
        return [by_run[run_id] for run_id in swept.column("runs", "run_id")]

    first, second = states(trained)
    assert first != second
    assert states(sweep(dilemma(frozen, steps=20, replicates=2))) == [first, second]
    one = {**frozen, "start_from": {"out": "trained", "replicate": 1}}
    assert states(sweep(dilemma(one, steps=20, replicates=3))) == [second] * 3
    assert states(sweep(dilemma({**one, "train": True}, steps=20))) != [second]


def test_the_example_solves_frozen_lake_and_a_second_sweep_plays_it_frozen(sweep):
    def example(name):
        text = (ROOT / f"examples/frozen-lake/{name}.yaml").read_text()
        return text.replace("replicates: 3", "replicates: 1")

    trained = sweep(example("experiment"), out="trained")
    frozen = sweep(example("evaluate"))
    # The shortest way over the lake has 6 steps.
    assert [frozen.run[key] for key in ("episodes", "mean_return", "mean_length")] == [10, 1, 6]
    assert frozen.column("policies", "state") == trained.column("policies", "state")


def test_the_id_follows_what_was_learnt_and_not_where_it_lies(sweep, tmp_path):
    def run_id(folder):
        return sweep(dilemma({**LEARNER, "start_from": folder}, steps=2)).run["run_id"]

    sweep(dilemma(LEARNER, steps=50), out="a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert run_id("a") == run_id("b")
    sweep(dilemma(LEARNER, steps=60), out="b")
    assert run_id("a") != run_id("b")


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("nowhere", "holds no results"),
        ("trained", "has 2 conditions. Give one, as condition: 'discount=0.5'"),
        ({"condition": "discount=0.6"}, "Did you mean 'discount=0.9'"),
        ({"condition": "discount=0.9", "group": "partner"}, "no trained policy.*learner"),
        ({"condition": "discount=0.9", "replicate": 2}, "only the replicates 0 to 1"),
        ({"condition": "discount=0.9"}, "Only 2 replicates were trained"),
    ],
)
def test_a_start_that_is_not_there_is_refused(source, complaint, sweep):
    grid = {"grid": {"agents.learner.policy.discount": [0.5, 0.9]}}
    sweep(dilemma(LEARNER, steps=2, replicates=2, sweep=grid), out="trained")
    source = source if isinstance(source, str) else {"out": "trained", **source}
    with pytest.raises(InputError, match=f"start_from: .*{complaint}"):
        sweep(dilemma({**LEARNER, "start_from": source}, replicates=3))


def test_a_policy_from_another_world_does_not_fit(sweep):
    sweep(dilemma(LEARNER, steps=2), out="trained")
    other = dilemma({**LEARNER, "start_from": "trained"}, "random", environment="public_goods")
    assert "does not fit the group 'learner'" in sweep(other).run["error"]


def test_labels_may_be_renamed_but_not_moved(sweep):
    def played(actions):
        frozen = {"type": "q_learning", "train": False, "start_from": "trained"}
        world = {"matrix_game": {"actions": actions}}
        return sweep(dilemma(frozen, "random", steps=5, environment=world), out=actions[0])

    sweep(dilemma(LEARNER, "random"), out="trained")
    assert moves(played(["share", "take"])) == [
        "take" if m == "D" else "share" for m in moves(played(["C", "D"]))
    ]
    assert "knows 'D' as action 2, which here is action 1" in played(["D", "C"]).run["error"]


def test_an_event_swaps_a_policy_and_what_the_old_one_learnt_is_kept(sweep):
    events = [
        {"at": 3, "set": {"agents.learner.policy": {"type": "constant", "action": "D"}}},
        {"at": 5, "set": {"agents.learner.policy.action": "C"}},
        {"at": 6, "set": {"agents.partner.policy": "q_learning"}},
    ]
    swept = sweep(dilemma(LEARNER, steps=6, events=events))
    assert moves(swept)[2:] == ["D", "D", "C", "C"]
    assert [(r["step"], r["group"]) for r in swept.rows("policies")] == [
        (3, "learner"),
        (6, "partner"),
    ]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"agents.learner.policy": "grimm"}, "Did you mean 'grim'"),
        ({"agents.learner.policy": "threshold"}, "cannot play matrix_game"),
        ({"agents.learner.policy": "llm"}, "needs a model"),
        ({"agents.learner.policy.type": "grim"}, "Set agents.learner.policy to a whole new"),
        ({"agents.learner.policy.tables": "shared"}, "cannot change in mid-run"),
    ],
)
def test_a_bad_swap_is_refused(change, complaint, sweep):
    with pytest.raises(InputError, match=complaint):
        sweep(dilemma(LEARNER, events=[{"at": 2, "set": change}]))


def test_a_rule_a_learner_and_a_model_resume_together_after_a_swap(server, sweep):
    server.behaviour = by_schema
    game = model_game(server, agents=1, steps=8)
    game["agents"] |= {"rule": {"policy": "random"}, "learner": {"policy": LEARNER}}
    game["events"] = [
        {"at": 3, "set": {"agents.rule.policy": "llm", "agents.subjects.policy": LEARNER}}
    ]
    assert sweep({**game, "budget": {"calls": 5}}).halt
    resumed = sweep(game)
    assert resumed.column("calls", "agent") == [0, 0, *[1] * 6]
    assert everything_in(resumed.out) == everything_in(sweep(game, out="clean").out)


def test_the_neural_example_learns_to_exploit_only_the_pushover(sweep, tmp_path):
    example = ROOT / "examples/neural-policy"
    shutil.copy(example / "neural.py", tmp_path)
    swept = sweep((example / "experiment.yaml").read_text().replace("replicates: 4", ""))
    against = {run["run_id"]: "tit_for_tat" in run["condition"] for run in swept.rows("runs")}
    late = [row for row in swept.rows("decisions") if row["step"] > 2500 and row["agent"] == 0]
    for retaliates in (True, False):
        own = [row["action"] == "C" for row in late if against[row["run_id"]] == retaliates]
        assert np.mean(own) == pytest.approx(float(retaliates), abs=0.1)
