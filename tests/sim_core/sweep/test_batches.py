"""`batch: true`, against fakes of both providers' batch APIs."""

import contextlib
import itertools
import json
import os
import signal
import socket
import sys

import pytest
from aiohttp import web

from benchmarks.fake_model import Fail, Say, by_prompt
from sim_core.errors import InputError
from tests.support.experiments import model_game
from tests.support.fake_batches import FakeBatches

PRICE = {"input": 1000, "output": 10_000}  # $0.20 for a call.
HASTY = """
from sim_core.sweep import batching
from simsweep.cli import main
batching.SHOWS_WITHIN_S = 0.2
main()
"""


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr("sim_core.sweep.batching.FIRST_POLL_S", 0.01)
    monkeypatch.setattr("sim_core.sweep.batching.SHOWS_WITHIN_S", 0.2)
    with contextlib.closing(FakeBatches()) as model:
        yield model


@pytest.fixture(params=["openai", pytest.param("anthropic", marks=pytest.mark.slow)])
def game(request, server):
    def make(model=(), **changes):
        settings = {
            "model": f"{request.param}/fake",
            "api_base": server.url if request.param == "openai" else server.root,
            "transport": "auto",
            "batch": True,
            "price": PRICE,
            "max_tokens": 20,
        }
        return model_game(server, model=settings | dict(model), **{"replicates": 2, **changes})

    return make


def test_a_batch_gathers_all_runs_and_gives_the_same_at_half_the_price(game, server, sweep):
    batched = sweep(game(), workers=2)
    assert (batched.halt, server.sizes, server.seen) == (None, [4, 4, 4], [])
    alone = sweep(game({"batch": False}), out="alone")
    assert batched.digests == alone.digests
    assert batched.summary.cost_usd == pytest.approx(alone.summary.cost_usd / 2)
    assert batched.summary.spent.calls == 12
    assert batched.summary.spent.usd == pytest.approx(1.2)
    assert not list((batched.out / "store" / "batches").iterdir())


def test_the_requests_are_those_that_would_be_sent_alone(game, server, sweep):
    model = {"temperature": 0.5, "options": {"top_p": 0.9}}
    sweep(game(model, steps=1, replicates=1))
    sweep(game(model | {"batch": False}, steps=1, replicates=1), out="alone")

    def plain(requests):
        texts = (json.dumps(seen.body, sort_keys=True) for seen in requests)
        return sorted(t.replace('"cache_control": {"type": "ephemeral"}, ', "") for t in texts)

    assert plain(server.answered) == plain(server.seen)


def test_the_arms_of_a_fork_share_their_requests_before_it(game, server, sweep):
    fork = {"at": 3, "arms": {"more": [{"set": {"environment.public_goods.multiplier": 1.9}}]}}
    batched = sweep(game(fork=fork))
    assert batched.digests == sweep(game({"batch": False}, fork=fork), out="alone").digests
    assert sum(server.sizes) == len(server.seen)


@pytest.mark.parametrize("stays_on", [True, False])
def test_the_command_may_leave_a_batch_for_the_next(stays_on, game, server, sweep):
    server.holds = True
    for _ in range(2):
        left = sweep(game({"patience": 0}, steps=1))
        assert left.halt.kind == "paused"
        assert "4 calls wait in a batch" in left.halt.message
    assert left.summary.spent.usd > 0.4
    server.holds = False
    done = sweep(game({"batch": stays_on}, steps=1))
    assert (done.summary.runs["done"], server.sizes, server.seen) == (2, [4], [])
    assert (done.summary.spent.calls, done.summary.spent.usd) == (4, pytest.approx(0.4))


@pytest.mark.parametrize("failure", [None, Fail(500)])
def test_only_what_expired_or_failed_is_sent_again(failure, game, server, sweep):
    server.behaviour = lambda seen: failure if seen.number == 1 else by_prompt(seen)
    swept = sweep(game(steps=1))
    assert server.sizes == [4, 1]
    assert swept.column("decisions", "status") == ["ok"] * 4
    assert swept.summary.spent.usd == pytest.approx(0.4)


def test_batches_that_bring_nothing_pause_the_sweep(game, server, sweep):
    server.behaviour = lambda seen: None
    swept = sweep(game(steps=1))
    assert (swept.halt.kind, server.sizes, swept.rows("decisions")) == ("paused", [4] * 3, [])


def test_a_cancelled_batch_is_not_sent_again_unasked(game, server, sweep):
    server.verdict = lambda batch: "cancelled"
    assert "was cancelled" in sweep(game()).halt.message
    assert server.sizes == [4]


def test_a_batch_over_the_accounts_queue_is_halved(server, sweep):
    server.verdict = lambda batch: "token_limit_exceeded" if len(batch.bodies) > 2 else None
    swept = sweep(model_game(server, model={"batch": True}, agents=4, steps=1))
    assert (swept.halt, server.sizes) == (None, [4, 2, 2])


@pytest.mark.parametrize("said", ["prompt is too long", "We do not like it."])
def test_a_request_that_is_turned_down_fails_its_run_alone(said, game, server, sweep):
    server.behaviour = lambda seen: Fail(400, said) if "MUCH" in seen.prompt else by_prompt(seen)
    grid = {"agents.subjects.policy.system": ["Little.", "MUCH."]}
    swept = sweep(game(steps=1, replicates=1, sweep={"grid": grid}))
    assert (swept.halt, swept.column("runs", "status")) == (None, ["done", "failed"])
    assert said in swept.column("runs", "error")[1]
    assert (server.sizes, server.seen) == ([4], [])


@pytest.mark.parametrize("resumed", [False, True])
def test_a_rejected_request_that_is_alone_in_its_batch_fails_its_run(resumed, game, server, sweep):
    server.behaviour = lambda seen: Fail(400, "No.") if seen.step == 2 else by_prompt(seen)
    if resumed:
        sweep(game(agents=1, replicates=1, budget={"calls": 1}))
    swept = sweep(game(agents=1, replicates=1))
    assert (swept.halt, swept.run["status"]) == (None, "failed")
    assert "rejected a request of this run" in swept.run["error"]
    assert (server.sizes, server.seen) == ([1, 1], [])


def test_a_model_that_rejects_all_its_first_requests_stops_the_sweep(game, server, sweep):
    server.behaviour = lambda seen: Fail(400, "No temperature.")
    swept = sweep(game())
    assert (swept.halt.kind, server.sizes, server.seen) == ("refused", [4], [])


def test_a_prompt_that_one_model_turns_down_still_goes_to_another(server, sweep):
    def small_and_large(seen):
        if seen.body["model"] == "large":
            return None if len(server.batches) < 3 else by_prompt(seen)
        return Fail(400, "prompt is too long")

    server.behaviour = small_and_large
    grid = {"models.main.model": ["openai/small", "openai/large"]}
    model = {"batch": True, "patience": 5}
    swept = sweep(model_game(server, model=model, steps=1, sweep={"grid": grid}))
    assert (swept.column("runs", "status"), server.seen) == (["failed", "done"], [])


def test_a_run_that_is_set_aside_holds_up_no_batch(server, sweep, quick_backoff):
    server.behaviour = lambda seen: Fail(500) if seen.body["model"] == "bad" else by_prompt(seen)
    grid = {"agents.subjects.policy.model": ["bad", "main"]}
    experiment = model_game(server, model={"batch": True}, sweep={"grid": grid})
    bad = {"model": "openai/bad", "batch": False, "patience": 0.1}
    experiment["models"]["bad"] = experiment["models"]["main"] | bad
    swept = sweep(experiment)
    assert (server.sizes, swept.column("runs", "status")[1]) == ([2, 2, 2], "done")
    assert (swept.halt.kind, "model=bad" in swept.halt.message) == ("paused", True)


def test_a_batch_whose_server_is_gone_says_how_to_give_it_up(game, server, sweep):
    with contextlib.closing(FakeBatches()) as gone:
        gone.holds = True
        address = game()["models"]["main"]["api_base"].replace(server.root, gone.root)
        left = sweep(game({"api_base": address, "patience": 0}, steps=1))
    (record,) = (left.out / "store" / "batches").iterdir()
    stuck = sweep(game({"patience": 0}, steps=1))
    assert (stuck.halt.kind, server.sizes) == ("paused", [])
    for said in (stuck.halt.message, *stuck.notices):
        assert "cannot connect" in said
        assert f"delete {record}" in said
    record.unlink()
    assert (sweep(game(steps=1)).halt, server.sizes) == (None, [4])


def test_a_batch_that_is_turned_down_stops_the_sweep_and_costs_nothing(game, server, sweep):
    refusal = web.json_response({"error": {"message": "Batches are off."}}, status=400)
    server.on = lambda stage: refusal if stage == "before" else None
    swept = sweep(game())
    assert swept.halt.kind == "refused"
    assert "Batches are off." in swept.halt.message
    assert (swept.summary.spent.calls, swept.summary.spent.usd) == (0, pytest.approx(0))


@pytest.mark.parametrize("stage", ["before", "during"])
def test_a_submission_whose_answer_is_lost_is_made_once(stage, game, server, sweep):
    sweep(game(), out="other")  # Batches of the same size, which are not this sweep's.
    losses = [web.Response(status=502)]
    server.on = lambda now: losses.pop() if now == stage and losses else None
    assert sweep(game(steps=1)).summary.runs["done"] == 2
    assert server.sizes == [4] * 4


def test_a_batch_that_reached_no_server_follows_a_corrected_address(game, server, sweep):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        wrong = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        halt = sweep(game({"api_base": wrong, "patience": 0}, steps=1)).halt
        assert (halt.kind, "If the address is wrong" in halt.message) == ("paused", True)
        done = sweep(game({"patience": 5}, steps=1))
    assert (done.halt, server.sizes) == (None, [4])
    assert (done.summary.spent.calls, done.summary.spent.usd) == (4, pytest.approx(0.4))


def test_a_batch_that_never_arrived_is_not_sent_after_its_prompts_have_changed(game, server, sweep):
    server.on = lambda stage: web.Response(status=502) if stage == "before" else None
    sweep(game({"patience": 0}, steps=1, policy={"system": "A mistake."}))
    server.on = lambda stage: None
    done = sweep(game(steps=1))
    assert (done.halt, server.sizes, done.summary.spent.calls) == (None, [4], 4)


@pytest.mark.slow
def test_the_wait_for_verdicts_follows_the_present_patience(server, lab):
    def run(**model):
        outcomes = {"fair": {"judge": "Fair?"}}
        lab.write(model_game(server, model={"batch": True, **model}, steps=1, outcomes=outcomes))
        return lab.call("run", lab.file, "--engine=local", "--out=out").code

    verdict = Say(json.dumps({"answer": "yes"}))
    server.behaviour = lambda seen: verdict if "Fair?" in seen.prompt else by_prompt(seen)
    looks = itertools.count()  # The runs' batch ends at once, and the judge's at its third look.

    def hold(stage):
        server.holds = stage == "after" and next(looks) in (1, 2)

    server.on = hold
    assert (run(patience=0), run(), server.sizes) == (3, 0, [2, 1])


def test_the_budget_bounds_a_batch(game, server, sweep):
    swept = sweep(game(budget={"calls": 6}))
    assert "budget of 6 calls" in swept.halt.message
    assert sweep(game()).summary.runs["done"] == 2
    assert server.sizes[:2] == [4, 2]
    assert sum(server.sizes) == 12


def test_an_unusable_reply_is_repaired_in_the_next_batch(game, server, sweep):
    server.behaviour = lambda seen: Say("Hm.") if seen.number == 0 else by_prompt(seen)
    assert sorted(sweep(game(steps=1)).column("decisions", "status")) == ["ok"] * 3 + ["repaired"]


def test_a_model_without_a_batch_api_is_refused(server, sweep):
    with pytest.raises(InputError, match="batch needs a chat model named openai/"):
        sweep(model_game(server, model={"model": "gemini/fake", "batch": True}))


def test_plan_shows_the_saving_and_the_wait(server, lab):
    def planned(**model):
        lab.write(model_game(server, model={"price": PRICE, "max_tokens": 20, **model}))
        return json.loads(lab.call("plan", lab.file, "--json").out)

    alone, batched = planned(), planned(batch=True)
    assert batched["cost_usd"] == pytest.approx(alone["cost_usd"] / 2, rel=0.01)
    assert batched["seconds"] > 3 * 3600
    assert any("saves about $" in note and "3 batch(es)" in note for note in batched["notes"])


def test_plan_leaves_out_the_calls_of_a_batch_that_is_sent(server, lab, sweep):
    def planned(**changes):
        lab.write(experiment | changes)
        return lab.call("plan", lab.file, "--out=out", "--json").json

    model = {"price": PRICE, "max_tokens": 20, "batch": True, "patience": 0}
    experiment = model_game(server, model=model, replicates=2)
    before = planned()
    server.holds = True
    sweep(experiment)
    waiting = planned()
    assert (before["model_calls"], waiting["model_calls"]) == (12, 8)
    assert waiting["cost_usd"] == pytest.approx(before["cost_usd"] * 8 / 12)
    assert waiting["total_cost_usd"] == pytest.approx(before["total_cost_usd"])
    assert any("excludes 4 calls in a batch" in note for note in waiting["notes"])
    assert planned(seed=5)["model_calls"] == 12


@pytest.mark.slow
def test_plan_leaves_out_the_verdicts_of_a_batch_that_is_sent(server, lab):
    def written(question):
        outcomes, model = {"fair": {"judge": question}}, {"batch": True, "patience": 0}
        lab.write(model_game(server, model=model, steps=1, outcomes=outcomes))
        return lab.file

    server.on = lambda stage: setattr(server, "holds", len(server.batches) > 1)
    assert lab.call("run", written("Fair?"), "--engine=local", "--out=out").code == 3
    for question, calls in (("Fair?", 0), ("Kind?", 1)):
        found = lab.call("plan", written(question), "--out=out", "--json").json
        assert (found["model_calls"], server.sizes) == (calls, [2, 1])


def test_plan_counts_the_judges_batch_after_those_of_the_runs(server, lab):
    model = {"price": {"input": 0, "output": 10**9}, "max_tokens": 20, "batch": True}
    lab.write(model_game(server, model=model, outcomes={"fair": {"judge": "Fair?"}}))
    planned = json.loads(lab.call("plan", lab.file, "--json").out)
    assert planned["seconds"] > 4 * 3600
    (note,) = (note for note in planned["notes"] if "saves" in note)
    assert "4 batch(es)" in note
    assert "e+" not in note


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["before", "during", "after", "results"])
def test_a_kill_at_each_submission_costs_nothing(stage, game, server, lab, sweep):
    experiment = game(steps=2)
    expected = sweep(game({"batch": False}, steps=2), out="alone").digests
    lab.write(experiment)
    for number in range(2):

        def kill(now, number=number):
            if now == stage and len(server.batches) == number + (stage != "before"):
                os.kill(lab.started[-1].pid, signal.SIGKILL)
                return web.Response(status=500)
            return None

        server.on = kill
        command = lab.spawn(
            sys.executable, "-c", HASTY, "run", lab.file, "--engine=local", "--out=out"
        )
        assert command.finish().code == -signal.SIGKILL
    server.on = lambda stage: None
    assert sweep(experiment).digests == expected
    assert server.sizes == [4, 4]


@pytest.mark.slow
def test_the_default_engine_batches_runs_and_verdicts(server, lab):
    verdict = Say(json.dumps({"answer": "yes"}))
    server.behaviour = lambda seen: verdict if "Fair?" in seen.prompt else by_prompt(seen)
    outcomes = {
        "fair": {
            "judge": "Fair?",
        }
    }
    lab.write(model_game(server, model={"batch": True}, steps=2, replicates=2, outcomes=outcomes))
    lab.run(engine="ray")
    assert (server.sizes, server.seen) == ([4, 4, 2], [])
    assert [row["verdict"] for row in lab.rows("judgements")] == ["yes"] * 2


@pytest.mark.slow
def test_the_official_clients_read_the_fakes(server):
    import anthropic
    import openai

    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    strict = {"api_key": "none", "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=server.root, **strict) as client:
        batches = client.messages.batches
        made = batches.create(requests=[{"custom_id": "a", "params": body}])
        assert [(one.id, one.processing_status) for one in batches.list()] == [(made.id, "ended")]
        (line,) = batches.results(made.id)
        assert "action" in line.result.message.content[0].text
    with openai.OpenAI(base_url=server.url, api_key="none") as client:
        request = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
        file = client.files.create(file=("a.jsonl", json.dumps(request).encode()), purpose="batch")
        made = client.batches.create(
            input_file_id=file.id, endpoint=request["url"], completion_window="24h"
        )
        ended = openai.types.Batch.model_validate(client.batches.retrieve(made.id).to_dict())
        line = json.loads(client.files.content(ended.output_file_id).text)
        openai.types.chat.ChatCompletion.model_validate(line["response"]["body"])
        assert ended.status == "completed"
