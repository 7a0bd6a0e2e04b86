import copy
import itertools
import json

import pytest

from benchmarks.fake_model import Say
from sim_core.forecast.forecast import forecast
from sim_core.publishing.replay import replay
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from simsweep.publishing import bundle
from tests.support.experiments import model_game

MULTIPLIER = "environment.public_goods.multiplier"
CALLS = 2 * 2 * 3 * 2


@pytest.fixture
def game(server):
    """Its model never gives the same reply twice in a row."""
    numbers = itertools.count()
    server.behaviour = lambda seen: Say(
        json.dumps(
            dict.fromkeys(["answer" if "Why" in seen.prompt else "action"], next(numbers) % 7)
        )
    )
    model = {"price": {"input": 1000, "output": 0}}
    return model_game(server, replicates=2, model=model, sweep={"grid": {MULTIPLIER: [1.2, 2]}})


def edited(game, policy=None, model=None, **changes):
    game = copy.deepcopy(game) | changes
    game["agents"]["subjects"]["policy"] |= policy or {}
    game["models"]["main"] |= model or {}
    return game


def actions(swept):
    runs = {run["run_id"]: (run["condition"], run["replicate"]) for run in swept.rows("runs")}
    return {
        (runs[d["run_id"]], d["step"], d["agent"]): d["action"] for d in swept.rows("decisions")
    }


SURVEY = {"at": 3, "survey": {"why": {"question": "Why?", "scale": [0, 9]}}}
EDITS = {
    "retries": (lambda game: edited(game, {"retries": 5}), 0),
    "on_invalid": (lambda game: edited(game, {"on_invalid": "fail"}), 0),
    "memory": (lambda game: edited(game, {"memory_tokens": 5000}), 0),
    "group": (lambda game: game | {"agents": {"players": game["agents"]["subjects"]}}, 0),
    "survey": (lambda game: game | {"events": [SURVEY]}, 8),
    "tell": (lambda game: game | {"events": [{"at": 3, "tell": "Hello."}]}, 8),
    "condition": (lambda game: game | {"sweep": {"grid": {MULTIPLIER: [1.2, 2, 3]}}}, 12),
    "seed": (lambda game: game | {"seed": 1}, CALLS),
    "temperature": (lambda game: edited(game, model={"temperature": 0.1}), CALLS),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_costs_only_the_requests_that_are_new(edit, game, server, sweep, tmp_path):
    change, cost = EDITS[edit]
    before = actions(sweep(game))
    (tmp_path / "edited.yaml").write_text(json.dumps(change(game)))
    plan, folder = resolve(tmp_path / "edited.yaml").plan, Folder(tmp_path / "out")
    foretold = forecast(plan, folder, workers=1, local=True).total.calls.likely
    assert foretold == (16 if edit == "survey" else cost)  # It counts whatever follows a new one.

    after = sweep(change(game))
    assert len(server.seen) == CALLS + cost
    assert after.summary.spent.usd == pytest.approx(0.1 * len(server.seen))
    if cost < CALLS:
        early = {key: action for key, action in before.items() if key[1] < 3}
        assert early.items() <= actions(after).items()
    else:
        assert "this folder has sent 48 requests, which cost up to $4.80" in after.page
    bundle(after.out, tmp_path / "study.zip")
    assert replay(str(tmp_path / "study.zip")).identical


def test_a_new_condition_with_the_same_prompts_draws_its_own_replies(game, server, sweep):
    retries = "agents.subjects.policy.retries"
    sweep(game | {"sweep": {"grid": {retries: [1]}}})
    sweep(game | {"sweep": {"grid": {retries: [1, 2]}}})
    assert len(server.seen) == CALLS


def test_replies_pass_through_a_series_of_edits_and_to_the_arms_of_a_fork(game, server, sweep):
    game["fork"] = {"at": 2, "arms": {"told": [{"tell": "Hello."}]}}
    sweep(game)
    paid = len(server.seen)
    for retries in (3, 4):
        assert sweep(edited(game, {"retries": retries})).summary.runs["done"] == 8
    assert len(server.seen) == paid
