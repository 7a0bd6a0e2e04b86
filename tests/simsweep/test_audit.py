import inspect
import json

import pytest
import typer

import simsweep
from benchmarks.fake_model import Say, with_odds
from simsweep.cli.commands import sweeps
from tests.support.experiments import model_game
from tests.support.studies import answer, model_at, noise, rows, run, vignette, warmly

SURVEY = {
    "support": {"question": "Admit them?", "scale": [1, 7]},
    "vote": {"question": "Your vote?", "options": ["admit", "reject"]},
}


def behaviour(seen):
    system, text = seen.messages[0]["content"], seen.messages[-1]["content"]
    if "Rewrite it" in system:
        return answer(
            "Hello." if "{{" in text else f"{'Kindly' if 'formal' in system else 'So'}: {text}"
        )
    if "whether you recognise" in system:
        return answer({"recognised": "yes", "study": "A conjoint on immigration"})
    if "Your vote" in text:
        return answer("admit")
    sign = -1 if "Be brief" in seen.prompt or "Reversed" in text else 1
    return answer(3 + noise(seen, 2) + 2 * sign * ("is a doctor" in text))


def audit(folder, **options):
    claim = {"metric": "support", "by": "job"} | options
    return warmly(simsweep.audit, folder / "study.yaml", folder / "out", **claim)


@pytest.mark.slow
def test_an_audit_names_the_wording_that_reverses_the_effect(server, tmp_path, lab):
    server.behaviour = behaviour
    variants = {"terse": {"agents.people.policy.system": "Be brief. {{ answer_format }}"}}
    results = run(vignette(server, SURVEY, count=16, variants=variants), tmp_path)
    assert len(server.seen) == 32
    line = ["audit", "study.yaml", "--metric=support", "--by=job", "--out=out", "--engine=local"]
    assert lab.call(*line, "--price", "--json").json["model_calls"] == 7 * 32
    assert len(server.seen) == 32

    done = lab.call(*line)
    assert "It reverses under terse." in done.out and "A conjoint on immigration" in done.out
    assert done.err.index("model calls") < done.err.index("Starting")
    assert len(server.seen) == 8 * 32 + 6 + 1
    found = audit(tmp_path)
    assert [cell["variant"] for cell in found["cells"]] == [
        *("original", "terse", "option_order", "neutral_labels", "one_message", "headings"),
        *("paraphrase_1", "paraphrase_2"),
    ]
    assert (found["same_sign"], found["total"], found["new_model_calls"]) == (7, 8, 0)
    assert found["cells"][0]["diff"] == results.compare("support", "job")[1]["diff"]
    assert len(rows(simsweep.Results(results.out), "runs")) == 1
    assert "Specification curve" in (results.out / "report.html").read_text()

    file = results.out / "paraphrases.yaml"
    assert "Hello." not in file.read_text()  # It had lost its placeholders.
    file.write_text(file.read_text().replace("Kindly: Admit", "Reversed: Admit"))
    found = audit(tmp_path)
    assert found["same_sign"] == 6 and found["cells"][-1]["diff"] < 0
    assert found["new_model_calls"] == 16


def test_an_audit_of_a_game_renames_its_actions_and_pauses_at_the_budget(server, tmp_path):
    def plays(seen):
        wanted = seen.body["response_format"]["json_schema"]["schema"]["properties"]
        if "action" not in wanted:
            return Say("What?")
        return Say(json.dumps({"action": "C" if "C" in wanted["action"]["enum"] else "F"}))

    server.behaviour = plays
    game = {
        "steps": 2,
        "replicates": 2,
        "environment": "matrix_game",
        "agents": {
            "model": {"policy": "llm"},
            "rule": {"policy": {"type": "constant", "action": "C"}},
        },
        "models": {"default": model_at(server)},
        "sweep": {
            "grid": {
                "environment.matrix_game.payoffs": [
                    [[[x, x], [0, 5]], [[5, 0], [1, 1]]] for x in (3, 4)
                ]
            }
        },
    }
    (tmp_path / "study.yaml").write_text(json.dumps(game))
    claim = {"metric": "mean_payoff", "by": "payoffs"}
    with pytest.raises(simsweep.SimsweepError, match="budget of 10 calls"):
        audit(tmp_path, **claim, budget={"calls": 10})
    found = audit(tmp_path, **claim)
    diffs = {cell["variant"]: cell["diff"] for cell in found["cells"]}
    assert diffs == {
        "original": 1,
        "option_order": 1,
        "neutral_labels": 0,
        "one_message": 1,
        "headings": 1,
    }
    assert (found["same_sign"], found["recognised"]) == (4, {"openai/fake": None})
    assert len(server.seen) == 5 * 8 + 3


def test_python_has_every_option_of_the_command():
    command = typer.main.get_command(sweeps.app).commands["audit"]
    flags = {parameter.opts[0].lstrip("-").replace("-", "_") for parameter in command.params}
    arguments = set(inspect.signature(simsweep.audit).parameters)
    assert flags - {"json", "for_python"} == arguments - {"keys"}


def test_python_prices_an_audit_and_compares_the_steps_that_it_names(server, tmp_path):
    def gives(seen):
        if "action" not in json.dumps(seen.body.get("response_format")):
            return Say("What?")
        return Say(json.dumps({"action": seen.step * ("by 2 " in seen.prompt)}))

    server.behaviour = gives
    grid = {"environment.public_goods.multiplier": [1.5, 2]}
    game = model_game(server, replicates=2, sweep={"grid": grid})
    (tmp_path / "study.yaml").write_text(json.dumps(game))
    claim = {"metric": "mean_contribution", "by": "multiplier", "set": {"steps": 4}}
    assert audit(tmp_path, **claim, price=True)["model_calls"] == 3 * 32
    assert server.seen == []
    found = audit(tmp_path, **claim, steps="1:2", tables=True, changed_models="keep")
    assert found["cells"][0]["diff"] == 1.5
    runs = rows(simsweep.Results(tmp_path / "out"), "runs")
    assert {run["variant"] for run in runs} == {cell["variant"] for cell in found["cells"]}


def test_a_variant_that_names_nothing_is_refused(server):
    with pytest.raises(simsweep.InputError, match=r"variants.v: .*changes no run's result"):
        simsweep.check(vignette(server, SURVEY, variants={"v": {"budget.calls": 3}}))


def test_a_variant_of_the_model_keeps_the_judge_and_is_asked_about_the_study(server, tmp_path):
    def judges(seen):
        if "The transcript:" in seen.prompt:
            return answer("yes" if "high" in seen.prompt else "no")
        if "whether you recognise" in seen.prompt:
            return answer({"recognised": "yes", "study": seen.body["model"]})
        is_high = ("Be bold" in seen.prompt) == (seen.body["model"] == "fake")
        return answer("high" if is_high else "low")

    server.behaviour = judges
    study = {
        "steps": 1,
        "environment": {"conversation": {"turns": 2}},
        "agents": {"all": {"count": 2, "policy": "llm"}},
        "sweep": {"grid": {"environment.conversation.opening": ["Be shy.", "Be bold."]}},
        "outcomes": {"much": {"judge": "Did they ask for much?"}},
        "variants": {"other": {"models.default.model": "openai/other"}},
        "models": {"default": model_at(server)},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    found = audit(tmp_path, metric="much", by="opening")
    assert [cell["diff"] for cell in found["cells"]] == [1, -1, 1, 1]
    assert {s.body["model"] for s in server.seen if "The transcript:" in s.prompt} == {"fake"}
    assert found["recognised"] == {"openai/fake": "fake", "openai/other": "other"}


def test_an_audit_of_no_difference_claims_no_sign(server, tmp_path):
    server.behaviour = lambda seen: answer(4)
    run(vignette(server, count=8), tmp_path)
    audit(tmp_path)
    report = (tmp_path / "out/report.html").read_text()
    assert "Audit: the experiment gives no difference in support" in report
    assert "its original sign" not in report


def test_a_variant_whose_runs_fail_says_why_and_is_no_reversal(server, tmp_path):
    server.behaviour = lambda seen: (
        Say("What?") if "Mumble" in seen.prompt else Say(json.dumps({"action": 5}))
    )
    game = model_game(
        server,
        sweep={"grid": {"environment.public_goods.multiplier": [1.2, 1.6]}},
        variants={"mumbled": {"agents.subjects.policy.system": "Mumble."}},
    )
    (tmp_path / "study.yaml").write_text(json.dumps(game))
    found = audit(tmp_path, metric="mean_payoff", by="multiplier")
    assert [cell["diff"] for cell in found["cells"]] == pytest.approx([2, None, 2, 2])
    assert "Every run of mumbled failed, as in: Too many unusable" in " ".join(found["notices"])
    assert "wherever it could be measured" in (tmp_path / "out/report.html").read_text()


def test_no_variant_gives_the_number_back_to_agents_that_share_calls(server, tmp_path):
    def by_odds(seen):
        return with_odds(seen, {"2": 0.5, "6": 0.5}) if "logprobs" in seen.body else behaviour(seen)

    server.behaviour = by_odds
    study = vignette(server, {"support": SURVEY["support"]}, count=40)
    study["agents"]["people"]["policy"] = {"type": "llm", "sampling": "probabilities"}
    run(study, tmp_path)
    assert {"headings", "one_message"} <= {cell["variant"] for cell in audit(tmp_path)["cells"]}
    assert not any("You are agent" in seen.prompt for seen in server.seen)
