import json
from collections import Counter

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import simsweep
from benchmarks.fake_model import Say
from simsweep import InputError
from tests.support.experiments import rule_game
from tests.support.studies import (
    answer,
    model_at,
    noise,
    prefers_doctors,
    rows,
    run,
    vignette,
    warmly,
)

VOTE = {"question": "Your vote?", "options": ["admit", "reject", "abstain"]}


@pytest.fixture(autouse=True)
def _answers(server):
    server.behaviour = prefers_doctors


def joined(results, question="support"):
    sql = f"from surveys join agents using (run_id, agent) where question = '{question}'"
    return results.query(sql, to="pandas")


def people(folder, count=40):
    lines = [f"{20 + n},{'left' if n % 2 else 'right'},secret{n}" for n in range(count)]
    (folder / "people.csv").write_text("\n".join(["Age,Party,Postcode", *lines]))
    return {"file": "people.csv", "show": ["age", "Party"]}


def test_a_vignette_study_has_equal_cells_and_shows_only_what_it_should(server, tmp_path):
    results = run(vignette(server, count=None, personas=people(tmp_path)), tmp_path)
    assert {*Counter((a["origin"], a["job"]) for a in rows(results, "agents")).values()} == {10}
    assert len(server.seen) == 40 and not rows(results, "decisions")
    first = next(seen for seen in server.seen if seen.agent == 0).messages[-1]["content"]
    own = next(a for a in rows(results, "agents") if a["agent"] == 0)
    assert first == (
        "You are agent 0. About you:\nage: 20\nparty: right\n\n"
        f"An applicant from {own['origin']} is a {own['job']}.\n\n"
        "Admit them? (1 = never, 7 = surely)"
    )
    assert simsweep.replay(results.out)["identical"]


def test_assignment_is_new_in_each_replicate_and_even_where_it_cannot_be_equal(server, tmp_path):
    agents = rows(run(vignette(server, count=7, replicates=6), tmp_path), "agents")
    by_run = {}
    for agent in agents:
        by_run.setdefault(agent["run_id"], []).append((agent["origin"], agent["job"]))
    assert all(sorted(Counter(cells).values()) == [1, 2, 2, 2] for cells in by_run.values())
    assert len({tuple(cells) for cells in by_run.values()}) == 6


def test_questions_follow_earlier_answers_and_record_the_order_of_their_options(server, tmp_path):
    survey = {
        "vote": VOTE | {"shuffle": True},
        "why": {"question": "Why {{ answers.vote }}?", "if": "answers.vote == 'reject'"},
        "amount": {"question": "How much?", "number": [0, 10.5]},
        "all": {"question": "Which?", "options": ["a", "b", "c"], "several": True},
    }
    results = run(vignette(server, survey, event={"remember": True}), tmp_path)
    found = {(row["agent"], row["question"]): row for row in rows(results, "surveys")}
    assert len({found[agent, "vote"]["option_order"] for agent in range(40)}) == 6
    for agent in range(40):
        vote = found[agent, "vote"]
        assert vote["answer"] == json.loads(vote["option_order"])[0]
        expected = ("ok", "Why reject?") if vote["answer"] == "reject" else ("skipped", None)
        assert (found[agent, "why"]["status"], found[agent, "why"]["wording"]) == expected
        assert found[agent, "all"]["answer"] == '["a", "c"]'
        assert 2 <= found[agent, "amount"]["answer_value"] <= 6
    last = [seen for seen in server.seen if seen.agent == 0][-1].messages[-1]["content"]
    assert f'"Your vote?" You answered: "{found[0, "vote"]["answer"]}"' in last
    shares = [results.compare(f"all={option}", "job")[0]["mean"] for option in "ab"]
    assert shares == [1, 0]


def test_a_question_that_needs_a_missing_answer_is_skipped(server, tmp_path):
    server.behaviour = lambda seen: Say("no", finish="content_filter")
    survey = {
        "support": {"question": "Admit?", "scale": [1, 7]},
        "why": {"question": "Why?", "if": "answers.support > 4"},
    }
    results = run(vignette(server, survey, count=4), tmp_path)
    assert Counter(row["status"] for row in rows(results, "surveys")) == {
        "refused": 4,
        "skipped": 4,
    }


def test_a_survey_at_the_end_follows_the_last_step_whenever_that_comes(server, tmp_path):
    server.behaviour = lambda seen: (
        answer(5) if "Content" in seen.prompt else Say('{"action": 100}')
    )
    game = {
        "steps": 9,
        "environment": "commons",
        "agents": {"all": {"count": 2, "policy": "llm"}},
        "events": [{"at": "end", "survey": {"mood": {"question": "Content?", "scale": [1, 7]}}}],
        "models": {"default": model_at(server)},
    }
    results = run(game, tmp_path)
    assert [(r["step"], r["answer_value"]) for r in rows(results, "surveys")] == [(1, 5)] * 2
    assert "Step 1: you chose 100" in server.seen[-1].prompt
    assert results.status()["ended_before_event"] == 0


@pytest.mark.parametrize(
    ("survey", "personas", "message"),
    [
        (
            {"a": {"question": "?", "if": "answers.b == 'x'"}, "b": VOTE},
            {},
            "b is not asked before a",
        ),
        (
            {"vote": VOTE, "a": {"question": "?", "if": "answers.vot"}},
            {},
            "no question 'vot'.*'vote'",
        ),
        ({"vote": VOTE, "a": {"question": "?", "if": "answers.vote == 'x'"}}, {}, "never 'x'"),
        ({"vote": VOTE, "a": {"question": "?", "if": "answers.vote"}}, {}, "counts as true"),
        ({"vote": VOTE, "a": {"question": "?", "if": "vote == 'admit'"}}, {}, "no variable 'vote'"),
        ({"a": {"question": "?", "iff": "1"}}, {}, "Did you mean 'if'"),
        ({"a": {"question": "?", "scale": [1, 5], "labels": {7: "x"}}}, {}, "7 is none"),
        ({"a": {"question": "?", "shuffle": True}}, {}, "shuffle goes with options"),
        (None, {"show": ["jobb"]}, "no attribute 'jobb'.*'job'"),
        (None, {"assign": {"origin": ["a", "a"], "job": ["x"]}}, "must differ"),
    ],
)
def test_a_mistake_in_a_survey_is_refused_by_name(survey, personas, message, server):
    with pytest.raises(InputError, match=message):
        simsweep.check(json.loads(json.dumps(vignette(server, survey, personas=personas))))


def test_respondents_who_never_meet_are_the_unit(server, tmp_path):
    results = run(vignette(server, count=None, personas=people(tmp_path)), tmp_path)
    data, (base, doctor) = joined(results), results.compare("support", "job")
    welch = stats.ttest_ind(
        *(data.answer_value[data.job == j] for j in ("doctor", "janitor")), equal_var=False
    )
    assert (base["level"], base["n"], doctor["unit"]) == ("janitor", 20, "respondent")
    assert [doctor["diff_low"], doctor["diff_high"]] == pytest.approx(welch.confidence_interval())
    assert doctor["p"] == pytest.approx(welch.pvalue)

    within = results.compare("support", "job", within="party")
    assert [row["within"] for row in within] == ["left", "left", "right", "right"]
    left = results.compare("support", "job", where={"party": "left"})
    assert [{"within": "left", **row} for row in left] == within[:2]
    assert (
        left[1]["mean"] == data.answer_value[(data.job == "doctor") & (data.party == "left")].mean()
    )
    with pytest.raises(InputError, match=r"'parti' is neither swept nor of a persona.*'party'"):
        results.compare("support", "parti")


@pytest.mark.parametrize("sample", [False, True])
def test_a_persona_that_is_asked_again_is_one_cluster(sample, server, tmp_path):
    def by_age(seen):
        age = int(seen.prompt.partition("age: ")[2][:2])
        return answer(1 + age % 5 + noise(seen, 2) + ("is a doctor" in seen.prompt))

    server.behaviour = by_age
    personas = people(tmp_path) | {"sample": sample}
    results = run(
        vignette(server, count=30 if sample else None, personas=personas, replicates=4), tmp_path
    )
    data, (_, right) = joined(results), results.compare("support", "party")
    design = sm.add_constant((data.party == "right").astype(float))
    fit = sm.OLS(data.answer_value, design).fit(cov_type="cluster", cov_kwds={"groups": data.age})
    assert right["diff"] == pytest.approx(fit.params.iloc[1])
    half = stats.t.ppf(0.975, data.age.nunique() - 2) * fit.bse.iloc[1]
    assert right["diff_high"] - right["diff"] == pytest.approx(half, rel=0.03)


def test_agents_who_share_a_world_leave_the_run_as_the_unit(server, tmp_path, lab):
    results = run(vignette(server, count=8, steps=1, replicates=5, environment="ledger"), tmp_path)
    means = joined(results).groupby(["run_id", "job"]).answer_value.mean().unstack()
    _, doctor = results.compare("support", "job")
    assert (doctor["unit"], doctor["n"]) == ("run", 5)
    assert doctor["p"] == pytest.approx(stats.ttest_rel(means.doctor, means.janitor).pvalue)
    page = lab.call("compare", "out", "--metric=support", "--by=job").out
    assert "share a world, so the unit is the run" in page
    with pytest.raises(InputError, match="gini has one value for each run"):
        results.compare("gini", "job")


def test_refusals_that_differ_between_the_arms_get_a_warning(server, tmp_path):
    def balks(seen):
        is_refused = "janitor" in seen.prompt and seen.agent % 2
        return Say("no", finish="content_filter") if is_refused else prefers_doctors(seen)

    server.behaviour = balks
    results = run(vignette(server), tmp_path)
    with pytest.warns(UserWarning, match=r"Refusals .* differ between levels.* of 20 at janitor"):
        results.compare("support", "job")
    assert "Refusals are left out, and differ" in (results.out / "report.html").read_text()


def test_a_difference_that_changes_its_sign_leads_with_its_cells(server, tmp_path, lab):
    def crossed(seen):
        is_doctor, is_german = "doctor" in seen.prompt, "Germany" in seen.prompt
        return answer(3 + noise(seen, 2) + is_doctor * (3 if is_german else -1))

    server.behaviour = crossed
    run(vignette(server, count=200), tmp_path)
    page = lab.call("compare", "out", "--metric=support", "--by=job").out
    cells, pooled = page.split("On average:")
    assert "changes its sign" in cells and "origin=Mexico" in cells and "origin=Germany" in cells
    assert (
        next(line for line in pooled.splitlines() if line.startswith("doctor")).split()[-2] == "-"
    )
    assert "support goes up or down" in (tmp_path / "out/report.html").read_text()


def test_answers_are_set_beside_those_of_people(server, tmp_path):
    results = run(
        vignette(
            server,
            {"support": {"question": "?", "scale": [1, 7], "labels": {7: "surely"}}, "vote": VOTE},
        ),
        tmp_path,
    )
    file = tmp_path / "humans.csv"
    file.write_text(
        "Support;Vote;Job;W\n1;admit;janitor;1\n3;Reject;janitor;3\nSurely;admit;Doctor;0,5\n"
        "5;;doctor;0,5\nNA;admit;doctor;1\n"
    )
    with pytest.warns(UserWarning, match="1 of the 5 people have no answer"):
        janitor, doctor = results.compare("support", "job", against=file, weight="w")
        (everyone,) = results.compare("support", against=file)
        assert results.compare("vote=admit", "job", against=file)[0]["human_mean"] == 0.5
    ours = (data := joined(results)).answer_value[data.job == "janitor"]
    assert (janitor["human_mean"], doctor["human_mean"], doctor["human_diff"]) == (2.5, 6, 3.5)
    assert janitor["distance"] == pytest.approx(stats.wasserstein_distance(ours, [1, 3, 3, 3]))
    assert everyone["sd_ratio"] == pytest.approx(
        data.answer_value.std() / np.std([1, 3, 7, 5], ddof=1)
    )
    file.write_text("support\n7 - Surely\n7 = surely\n7. surely\n3\n")
    assert results.compare("support", against=file)[0]["human_mean"] == 6
    for text, message in (
        ("support,job\n6 - surely,a", "person 1 has '6 - surely' in support"),
        ("suport,job\n1,a", "no column 'support'.*'suport'"),
        (
            "support,job\n1,a\n9,b",
            "person 2 has '9' in support, which is not a whole number from 1",
        ),
        ("support,work\n1,a", "no column 'job'"),
    ):
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            results.compare("support", "job", against=file)


def test_hypotheses_are_fixed_before_the_first_call_and_later_ones_are_exploratory(
    server, tmp_path
):
    doctors = {"metric": "support", "by": "job", "baseline": "janitor", "expect": "higher"}
    germans = {"metric": "support", "by": "origin", "expect": "different"}
    study = vignette(server, hypotheses={"doctors": doctors, "germans": germans})
    promised = simsweep.check(json.loads(json.dumps(study)))["hypotheses_hash"]
    at_first_call = []

    def looking(seen):
        at_first_call.append(promised.encode() in (tmp_path / "out/store/experiment").read_bytes())
        return prefers_doctors(seen)

    server.behaviour = looking
    results = run(study, tmp_path)
    first, second = results.status()["hypotheses"]
    assert all(at_first_call) and (first["verdict"], first["exploratory"]) == ("supported", False)
    assert first["p"] == pytest.approx(2 * results.compare("support", "job")[1]["p"])

    study["hypotheses"] = {"doctors": doctors | {"expect": "lower"}}
    status = run(study, tmp_path).status()
    found = [(test["name"], test["verdict"], test["exploratory"]) for test in status["hypotheses"]]
    assert found == [
        ("doctors", "supported", False),
        ("germans", second["verdict"], False),
        ("doctors", "contradicted", True),
    ]
    assert status["hypotheses_hash"] == promised and len(server.seen) == 40
    report = (results.out / "report.html").read_text()
    assert (
        report.index("fixed in advance")
        < report.index("exploratory:")
        < report.index("support depends")
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"metric": "suport"}, "no metric 'suport'.*'support'"),
        ({"by": "jobs"}, "'jobs' is neither"),
        ({"baseline": "nurse"}, "job has no level 'nurse'"),
    ],
)
def test_a_hypothesis_that_names_nothing_is_refused(change, message, server):
    hypothesis = {"metric": "support", "by": "job", "expect": "higher"} | change
    with pytest.raises(InputError, match=f"hypotheses.h: .*{message}"):
        simsweep.check(json.loads(json.dumps(vignette(server, hypotheses={"h": hypothesis}))))


def narrowable(**change):
    hypothesis = {"metric": "mean_payoff", "by": "multiplier", "expect": "higher", "baseline": 1.5}
    grid = {"environment.public_goods.multiplier": [1.5, 2, 3]}
    return rule_game(replicates=2, sweep={"grid": grid}, hypotheses={"h": hypothesis | change})


@pytest.mark.parametrize(
    "flag", ["--set=multiplier=2", "--sweep=multiplier=2,3", "--set=sweep=null"]
)
def test_a_narrowed_sweep_runs_and_leaves_its_hypothesis_untested(flag, lab):
    lab.write(narrowable())
    ran = lab.call("run", lab.file, flag, "--engine=local", "--workers=1", "--out=out")
    assert (ran.code, "h: untested" in ran.out) == (0, True)
    assert "The hypothesis h is left untested" in ran.err


@pytest.mark.parametrize(
    ("change", "message"),
    [({"by": "multipler"}, "Did you mean 'multiplier'"), ({"level": 4}, "has no level")],
)
def test_narrowing_a_sweep_hides_no_mistake_in_a_hypothesis(change, message):
    with pytest.raises(InputError, match=f"hypotheses.h: .*{message}"):
        simsweep.check(narrowable(**change), set={"multiplier": 2})


def test_the_summary_keeps_the_arms_of_a_fork_apart(server, tmp_path):
    experiment = {
        "steps": 2,
        "environment": {"conversation": {"turns": 2}},
        "agents": {"all": {"count": 2, "policy": "llm"}},
        "events": [{"at": "end", "survey": {"mood": {"question": "Well?", "scale": [1, 7]}}}],
        "fork": {"at": 2, "arms": {"cheered": [{"tell": "Cheer up."}]}},
        "models": {"default": model_at(server)},
    }
    server.behaviour = lambda seen: answer(
        (7 if "Cheer up" in seen.prompt else 1) if "Well?" in seen.prompt else "Hello."
    )
    means = [(a["level"], a["mean"]) for a in run(experiment, tmp_path).status()["answers"]]
    assert means == [("control", 1), ("cheered", 7)]


def test_the_report_of_a_survey_misses_no_decisions(server, tmp_path):
    results = run(vignette(server, count=4), tmp_path)
    assert "Decisions were not recorded" not in (results.out / "report.html").read_text()


def test_the_rumour_example_measures_who_had_it_in_their_feed(server, tmp_path):
    def spreads(seen):
        if "Have you heard" in seen.prompt:
            return answer("yes" if "Run on the bank" in seen.prompt else "no")
        if seen.agent == 0 and seen.step == 1:
            return Say(json.dumps({"tool": "post", "arguments": {"text": "Run on the bank!"}}))
        return Say(json.dumps({"done": True}))

    server.behaviour = spreads
    file = simsweep.new(tmp_path, "rumour")
    sets = {"models.default.api_base": server.url, "models.default.transport": "direct"}
    results = warmly(simsweep.run, file, tmp_path / "out", set=sets | {"replicates": 1})
    neighbours = [run["reached"] for run in rows(results, "runs")]
    heard = [row["mean"] * 11 for row in results.compare("heard=yes", "ranking")]
    assert min(neighbours) >= 2 and heard == pytest.approx(neighbours)


@pytest.mark.parametrize(("count", "differs"), [(8, False), (16, True)])
def test_cells_without_variance_show_a_reversal_unless_they_are_tiny(
    count, differs, server, tmp_path
):
    server.behaviour = lambda s: answer(
        7 if ("doctor" in s.prompt) == ("Mexico" in s.prompt) else 1
    )
    results = run(vignette(server, count=count), tmp_path)
    assert results.compare("support", "job")[1]["sign_differs"] == differs
