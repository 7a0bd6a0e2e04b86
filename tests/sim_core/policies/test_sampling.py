"""`sampling: probabilities`: one call for each distinct prompt, and a draw for each agent."""

import json
import re
from collections import Counter

import pytest

from benchmarks.fake_model import Say, by_schema, with_odds
from sim_core.errors import InputError
from sim_core.forecast.forecast import forecast
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from simsweep.testing import ScriptedModel, check_policy
from tests.support.bundles import replay
from tests.support.experiments import model_game, world_with

ODDS = {"C": 0.7, "D": 0.3}
DRAWN = {"sampling": "probabilities", "history": 1}
MOODS = {"draw": {"mood": ["kind", "mean"]}}
PER_AGENT = """
from sim_core.worlds.matrix_game import MatrixGame

class Wordy(MatrixGame):
    def describe(self, agent, seen):
        return super().describe(agent, seen) + " Lucky you." * (agent == 7)
"""
# Agents come and go, sit out, are told things, and may not take every action.
RESTLESS = world_with("""
    def action_type(self):
        return Integer(1, 3)

    def present(self):
        return (self.alive + self.now.step) % 4 > 0

    def observe(self):
        return {"action_mask": np.arange(3) >= (self.alive % 3)[:, None]}

    def act(self, agents, actions):
        return actions * 1.5

    def advance(self):
        self.tell(self.alive[2], "Psst.")
        self.remove(self.alive[:1])
        self.spawn("subjects", 2)

    def describe(self, agent, seen):
        return f"You are {'odd' if agent % 2 else 'even'}."

    def recount(self, agent):
        return "It rained." * (agent % 2)

    def alike_by(self):
        return [self.alive % 2]
""")


def game(server, agents=1000, policy=None, personas=None, **changes):
    changes = {"environment": "matrix_game", **changes}
    experiment = model_game(server, agents=agents, policy=DRAWN | (policy or {}), **changes)
    experiment["agents"]["subjects"] |= {"personas": personas} if personas else {}
    return experiment


def survey(server, questions, event=None, **changes):
    events = [{"at": "end", "survey": questions, **(event or {})}]
    experiment = game(server, events=events, **changes)
    return {key: of for key, of in experiment.items() if key not in ("environment", "steps")}


def offered(seen):
    (of,) = seen.body["response_format"]["json_schema"]["schema"]["properties"].values()
    return [*map(str, of.get("enum") or range(of["minimum"], of["maximum"] + 1))]


def evenly(seen):
    return with_odds(seen, dict.fromkeys(offered(seen), 1 / len(offered(seen))))


def share(values, wanted):
    return values.count(wanted) / len(values)


@pytest.fixture(autouse=True)
def _odds(server):
    server.behaviour = lambda seen: with_odds(seen, ODDS)


@pytest.mark.parametrize("transport", ["direct", "litellm"])
def test_each_distinct_prompt_is_asked_once_and_every_agent_draws(server, sweep, transport):
    swept = sweep(game(server, model={"transport": transport}))
    # Two sides, and from step 2 on the four ways in which the last game went.
    assert len(server.seen) == len({seen.prompt for seen in server.seen}) == 2 + 8 + 8
    assert {(s.body["logprobs"], s.body["top_logprobs"]) for s in server.seen} == {(True, 20)}
    assert not any("You are agent" in seen.prompt for seen in server.seen)
    assert share(swept.column("decisions", "action"), "C") == pytest.approx(0.7, abs=0.03)


def test_the_table_has_each_prompts_probabilities_and_joins_its_call(server, sweep):
    server.behaviour = lambda seen: with_odds(seen, {"C": 0.4, " c": 0.2, "D": 0.2, "No": 0.2})
    swept = sweep(game(server, steps=2))
    rows = swept.rows("probabilities")
    found = {(r["label"], round(r["probability"], 9), round(r["outside"], 9)) for r in rows}
    assert found == {("C", 0.75, 0.2), ("D", 0.25, 0.2)}
    assert sum(row["agents"] for row in rows if row["label"] == "C") == 2 * 1000
    calls = {(call["step"], call["agent"]) for call in swept.rows("calls")}
    assert {(row["step"], row["agent"]) for row in rows} == calls


def test_each_agent_draws_from_the_probabilities_of_its_own_prompt(server, sweep):
    server.behaviour = lambda seen: with_odds(seen, {"C" if "kind" in seen.prompt else "D": 1})
    swept = sweep(game(server, personas=MOODS))
    moods = {row["agent"]: row["mood"] for row in swept.rows("agents")}
    pairs = {(moods[row["agent"]], row["action"]) for row in swept.rows("decisions")}
    assert pairs == {("kind", "C"), ("mean", "D")}


@pytest.mark.parametrize(
    ("world", "plugin"),
    [
        ("matrix_game", None),
        ({"schelling": {"side": 9}}, None),
        ({"public_goods": {"endowment": 4, "group_size": 3}}, None),
        ({"naming_game": {"names": 3, "until_consensus": False}}, None),
        ({"naming_game": {"names": 3, "until_consensus": False, "turns": False}}, None),
        ("wordy", PER_AGENT),
        ("world", RESTLESS),
    ],
)
def test_the_prompts_are_those_of_ordinary_calls_without_the_number(server, sweep, world, plugin):
    def unnumbered(seen):
        return re.sub(r"You are agent \d+\. ", "", seen.prompt)

    server.behaviour = lambda s: with_odds(s, {offered(s)[len(unnumbered(s)) % len(offered(s))]: 1})
    events = [{"at": 2, "tell": "You are {{ 'early' if agent < 9 else 'late' }}."}]
    given = {"agents": 60, "personas": MOODS, "environment": world, "steps": 5, "events": events}
    ordinary = sweep(
        game(server, policy={"sampling": "replies", "history": 2}, **given), plugin=plugin
    )
    prompts, server.seen = Counter(map(unnumbered, server.seen)), []
    drawn = sweep(game(server, policy={"history": 2}, **given), out="drawn", plugin=plugin)
    assert drawn.run["error"] is None
    assert sorted(seen.prompt for seen in server.seen) == sorted(prompts)
    assert drawn.run["digest"] == ordinary.run["digest"] is not None
    sizes = {(row["step"], row["agent"]): row["agents"] for row in drawn.rows("probabilities")}
    assert sorted(sizes.values()) == sorted(prompts.values())


def test_a_prompt_that_names_the_agent_is_asked_for_each(server, sweep):
    sweep(game(server, agents=6, steps=1, policy={"prompt": "Number {{ agent }}?"}))
    assert len(server.seen) == 6


@pytest.mark.parametrize("system", ["{{ answer_format }}", "Play."])
def test_labels_that_begin_alike_are_offered_as_letters(server, sweep, system):
    server.behaviour = lambda seen: with_odds(seen, {"B": 0.9, "A": 0.1})
    world = {"matrix_game": {"actions": ["go left", "Go right"]}}
    swept = sweep(game(server, environment=world, steps=1, policy={"system": system}))
    sent = "".join(message["content"] for message in server.seen[0].messages)
    assert sent.count('one of "A" (for "go left"), "B" (for "Go right")') == 1
    assert share(swept.column("decisions", "action"), "Go right") == pytest.approx(0.9, abs=0.03)


def test_shuffled_labels_cancel_a_taste_for_the_first(server, sweep):
    server.behaviour = lambda seen: with_odds(seen, {offered(seen)[0]: 1})
    swept = sweep(game(server, steps=1, policy={"shuffle": True}))
    assert len(server.seen) == 4
    assert share(swept.column("decisions", "action"), "C") == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(("temperature", "expected"), [(0, 1), (0.5, 0.49 / 0.58), (1, 0.7)])
def test_the_models_temperature_is_applied_once(server, sweep, temperature, expected):
    swept = sweep(game(server, steps=1, model={"temperature": temperature}))
    assert {seen.body["temperature"] for seen in server.seen} == {1}
    assert swept.rows("probabilities")[0]["probability"] == pytest.approx(expected)


def test_a_sweep_that_its_budget_stops_resumes_to_the_same_digests_and_replays(server, sweep):
    whole = sweep(game(server, replicates=2), out="whole")
    assert len({*whole.digests.values()}) == 2
    paid, server.seen = len(server.seen), []
    assert sweep(game(server, replicates=2, budget={"calls": 13})).halt
    assert len(server.seen) == 13
    resumed = sweep(game(server, replicates=2, budget={"calls": 1000}))
    assert (resumed.digests, len(server.seen)) == (whole.digests, paid)
    assert len(resumed.rows("probabilities")) == len(whole.rows("probabilities"))
    assert replay(resumed.out).identical
    assert len(server.seen) == paid


def test_plan_counts_distinct_prompts_and_not_agents(server, tmp_path):
    (file := tmp_path / "experiment.yaml").write_text(json.dumps(game(server, agents=20_000)))
    foretold = forecast(resolve(file).plan, Folder(tmp_path / "out"), workers=2, local=True)
    assert foretold.total.calls.likely == pytest.approx(18)


def test_it_acts_the_same_after_a_checkpoint_at_every_step():
    decisions = check_policy("llm", DRAWN, world="matrix_game", agents=20, model=ScriptedModel())
    assert {*decisions["action"].to_pylist()} == {"C", "D"}


def test_a_server_without_log_probabilities_fails_the_run(server, sweep):
    server.behaviour = by_schema
    assert "gave no log-probabilities" in sweep(game(server)).run["error"]
    assert len(server.seen) == 2


def test_too_much_outside_the_labels_fails_the_run_unless_it_is_allowed(server, sweep):
    server.behaviour = lambda seen: with_odds(seen, {"Well": 0.8, "C": 0.1, "D": 0.1})
    error = sweep(game(server)).run["error"]
    assert "80% of the probability of agent 0's action falls outside the labels C, D" in error
    assert sweep(game(server, policy={"max_outside": 0.8}), out="lax").run["status"] == "done"


@pytest.mark.parametrize(
    ("remedy", "expected"), [("abstain", (None, "invalid")), ({"action": "D"}, ("D", "fallback"))]
)
def test_on_invalid_applies_to_all_who_share_a_refused_prompt(server, sweep, remedy, expected):
    refusal = Say(None, "content_filter")
    server.behaviour = lambda s: refusal if "the second player" in s.prompt else with_odds(s, ODDS)
    swept = sweep(game(server, steps=1, policy={"on_invalid": remedy, "max_invalid": 1}))
    rows = swept.rows("decisions")
    assert {(row["action"], row["status"]) for row in rows if row["agent"] % 2} == {expected}
    assert {row["status"] for row in rows if not row["agent"] % 2} == {"ok"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"environment": "public_goods"}, "needs up to 20 labels .* but the action is a"),
        ({"policy": {"reason": True}}, "cannot follow a reason"),
        ({"policy": {"tools": True}}, "use no tools"),
        ({"policy": {"type": "reflective"}}, "reflective has its own choose"),
        ({"environment": {"conversation": {"opening": "Hi."}}}, "this world has turns"),
        ({"events": [{"at": 1, "survey": {"why": {"question": "Why?"}}}]}, "why: .* a `scale`"),
        ({"events": [{"at": 2, "set": {"agents.subjects.policy.sampling": "replies"}}]}, "sampl"),
    ],
)
def test_what_needs_a_call_for_each_agent_is_refused_before_any(server, sweep, changes, message):
    with pytest.raises(InputError, match=message):
        sweep(game(server, agents=2, **changes))
    assert not server.seen


def test_a_survey_is_asked_once_for_each_kind_and_answered_by_all(server, sweep):
    server.behaviour = lambda s: with_odds(
        s, {"7": 0.8, "2": 0.2} if "kind" in s.prompt else {"1": 1}
    )
    trust = {"trust": {"question": "Trust?", "scale": [1, 7]}}
    swept = sweep(survey(server, trust, personas=MOODS))
    assert len(server.seen) == 2
    moods = {row["agent"]: row["mood"] for row in swept.rows("agents")}
    answers = {"kind": [], "mean": []}
    for row in swept.rows("surveys"):
        answers[moods.pop(row["agent"])].append(row["answer_value"])
    assert not moods
    assert {*answers["mean"]} == {1}
    assert share(answers["kind"], 7) == pytest.approx(0.8, abs=0.05)
    assert {row["question"] for row in swept.rows("probabilities")} == {"trust"}


def test_later_questions_follow_each_agents_own_answers(server, sweep):
    server.behaviour = evenly
    questions = {
        "vote": {"question": "Vote?", "options": ["yes", "no"]},
        "sure": {"question": "Sure of {{ answers.vote }}?", "scale": [0, 10]},
        "angry": {"question": "Angry?", "scale": [1, 2], "if": "answers.vote == 'no'"},
    }
    swept = sweep(survey(server, questions, {"remember": True}))
    assert len(server.seen) == 1 + 2 + 11
    rows = {(row["agent"], row["question"]): row for row in swept.rows("surveys")}
    for agent in range(1000):
        vote = rows[agent, "vote"]["answer"]
        assert rows[agent, "sure"]["wording"] == f"Sure of {vote}?"
        assert rows[agent, "angry"]["status"] == ("ok" if vote == "no" else "skipped")
    assert {rows[agent, "sure"]["answer_value"] for agent in range(1000)} == {*range(11)}


@pytest.mark.parametrize("letters", [False, True])
def test_shuffled_options_are_asked_once_in_each_order(server, sweep, letters):
    server.behaviour = lambda seen: with_odds(seen, {offered(seen)[0]: 1})
    vote = {"question": "Vote?", "options": ["x", "y", "z"], "shuffle": True, "letters": letters}
    swept = sweep(survey(server, {"vote": vote}))
    assert len(server.seen) == 6
    assert all(r["answer"] == json.loads(r["option_order"])[0] for r in swept.rows("surveys"))


def test_a_survey_changes_no_decision(server, sweep):
    server.behaviour = evenly
    events = [{"at": 2, "survey": {"trust": {"question": "Trust?", "scale": [1, 7]}}}]
    surveyed = sweep(game(server, events=events), out="surveyed")
    assert surveyed.run["digest"] == sweep(game(server)).run["digest"] is not None
