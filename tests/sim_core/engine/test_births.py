import json
from pathlib import Path

import numpy as np
import pytest

import simsweep
from benchmarks.fake_model import Say, by_prompt, by_schema
from sim_core.env import lifecycle
from sim_core.store.state import decode_state
from simsweep.testing import check_module, check_policy
from tests.support.bundles import replay
from tests.support.command import ROOT, everything_in
from tests.support.experiments import model_game, plugin_game
from tests.support.societies import GENERATIONS, module_with


@pytest.fixture
def often(monkeypatch):
    """A commit after every step, so that rows are spread over many."""
    monkeypatch.setattr("sim_core.job.committer.SHORTEST_INTERVAL_S", 0)
    monkeypatch.setattr("sim_core.job.committer.LONGEST_INTERVAL_S", 0)


def generations_class():
    exec(GENERATIONS, found := {"__name__": __name__})
    return found["World"]


def lives(swept):
    return [(r["agent"], r["born"], r["died"], r["parent"]) for r in swept.rows("agents")]


def test_the_tables_follow_the_living(sweep):
    swept = sweep(plugin_game(), plugin=GENERATIONS)
    assert lives(swept) == [
        (0, 0, 1, None),
        (1, 0, 2, None),
        (2, 1, 3, 1),
        (3, 2, None, 2),
        (4, 3, None, 3),
    ]
    rows = swept.rows("decisions")
    assert [(r["step"], r["agent"]) for r in rows] == [
        (1, 0),
        (1, 1),
        (2, 1),
        (2, 2),
        (3, 2),
        (3, 3),
    ]
    assert all(0 < row["reward"] - row["action_value"] < 1 for row in rows)
    assert (swept.run["oldest"], swept.run["living"]) == (1, 2)


def test_rows_that_were_committed_before_the_first_death_do_not_repeat(sweep, often, tmp_path):
    plugin = module_with("""
    def advance(self):
        if self.now.step == 3:
            self.remove(1)
""")
    fork = {"at": 5, "arms": {"other": [{"tell": "Hi"}]}}
    swept = sweep(plugin_game(policy="idle", steps=6, fork=fork), plugin=plugin)
    assert lives(swept) == [(0, 0, None, None), (1, 0, 3, None)] * 2
    assert replay(swept.out, trust=True).first is None


def test_groups_interleave_and_a_newborn_can_be_paid_and_prompted_at_once(sweep):
    plugin = module_with("""
    def setup(self):
        self.spawn("late", 1)

    async def play(self):
        (child,) = self.spawn("early", 1)
        self.reward(child, await self.prompt(child, "How much?", answer=Integer(0, 9)))
        self.remove(self.groups["early"][0])
        self.reward(self.groups["late"], 1)
""")
    agents = {
        "early": {"count": 1, "policy": {"type": "constant", "action": 7}},
        "late": {"count": 0, "policy": "idle"},
    }
    swept = sweep(plugin_game(steps=2) | {"agents": agents}, plugin=plugin)
    assert [(r["agent"], r["group"], r["reward"]) for r in swept.rows("decisions")] == [
        *[(0, "early", None), (1, "late", 1), (2, "early", 7)],
        *[(1, "late", 1), (2, "early", None), (3, "early", 7)],
    ]


def test_a_newborn_has_a_fresh_persona_and_remembers_nothing(sweep, server, tmp_path):
    (tmp_path / "people.csv").write_text("motto\nfirst\nsecond\nthird\nfourth\n")
    events = [{"at": 1, "tell": "A secret."}, {"at": 3, "survey": {"q": {"question": "Well?"}}}]
    game = model_game(server, environment="world", events=events)
    game["agents"]["subjects"]["personas"] = "people.csv"
    server.behaviour = by_schema
    swept = sweep(game, plugin=GENERATIONS)
    prompts = {(s.step, s.agent): s.prompt for s in server.seen if "Well?" not in s.prompt}
    assert all(words in prompts[2, 1] for words in ("second", "A secret", "Step 1:", "line 1"))
    assert "third" in prompts[2, 2] and "line: line 1" in prompts[2, 2]
    assert "secret" not in prompts[2, 2] and "Step 1:" not in prompts[2, 2]
    assert swept.column("agents", "motto")[:4] == ["first", "second", "third", "fourth"]
    assert swept.column("surveys", "agent") == [2, 3]


@pytest.mark.parametrize("policy", ["llm", "reflective"])
def test_a_paused_run_with_births_resumes_and_holds_nothing_of_the_dead(policy, sweep, server):
    server.behaviour = by_schema
    game = model_game(server, environment="world", steps=6, events=[{"at": 2, "tell": "Hello"}])
    game["agents"]["subjects"] |= {"policy": policy, "personas": {"draw": {"x": {"poisson": 50}}}}
    whole = sweep(game, out="whole", plugin=GENERATIONS)
    paused = sweep(game | {"budget": {"calls": len(server.seen) - 3}}, plugin=GENERATIONS)
    (checkpoint,) = filter(Path.is_file, (paused.out / "store/checkpoints").rglob("*"))
    (state,) = decode_state(checkpoint.read_bytes())["policies"]
    assert len(state["memory"].entries) == 1 and len(state.get("notes", "ab")) == 2
    assert everything_in(sweep(game, plugin=GENERATIONS).out) == everything_in(whole.out)


@pytest.mark.parametrize(
    ("policy", "params"),
    [
        ("q_learning", {}),
        ("q_learning", {"tables": "shared"}),
        ("constant", {"action": 3}),
        ("scripted", {"actions": [1, 2]}),
        ("llm", {}),
    ],
)
def test_built_in_policies_follow_births_and_resume_exactly(policy, params):
    decisions = check_policy(policy, params, world=generations_class(), agents=3, steps=6)
    assert decisions["agent"].to_pylist()[-3:] == [5, 6, 7]


def test_check_module_follows_births():
    assert check_module(generations_class()) is None


def test_a_newborn_has_a_fresh_learner_and_the_others_keep_theirs(sweep):
    learner = {"type": "q_learning", "initial_value": -1.0}
    swept = sweep(plugin_game(policy=learner, agents=4, steps=6), plugin=GENERATIONS)
    values = decode_state(swept.rows("policies")[0]["state"])["values"]
    # The living are 6 to 9. Each saw only the state of its own number, and the last two no second.
    assert [np.flatnonzero((table != -1).any(axis=1)).tolist() for table in values] == [
        [0],
        [1],
        [],
        [],
    ]


def test_a_shared_table_learns_from_the_last_action_of_the_dead(sweep):
    learner = {"type": "q_learning", "tables": "shared"}
    swept = sweep(plugin_game(policy=learner, agents=1, steps=1), plugin=GENERATIONS)
    values = decode_state(swept.rows("policies")[0]["state"])["values"]
    assert values.sum() == pytest.approx(0.1 * swept.rows("decisions")[0]["reward"])


HEIR = """
class Heir(Policy):
    habit = PerAgent(0, inherit=True)

    def setup(self):
        self.habit += 5
        self.log = []

    def initial_state(self):
        return {"steps": np.zeros(len(self.agents), int), "shared": np.zeros(2)}

    def born(self, agents):
        self.log += self.world.parents_of(agents).tolist()

    def died(self, agents):
        self.log += [-1 - agent for agent in agents.tolist()]

    def decide(self, seen, rng):
        assert self.log == [1, -1, 2, -2][: len(self.log)] and len(self.shared) == 2
        self.habit += 1
        self.steps += 1
        return self.habit + self.steps * 5 + 0 * rng.integers(2)
"""


@pytest.mark.parametrize("isolation", [None, "process"])
def test_a_policy_passes_on_what_it_declares(isolation, sweep, often):
    game = plugin_game(policy="heir")
    game["agents"]["all"]["isolation"] = isolation
    swept = sweep(game, plugin=GENERATIONS + HEIR)
    assert swept.run["error"] is None
    assert swept.column("decisions", "action_value") == [11, 11, 17, 12, 18, 13]


def test_personas_are_typed_arrays_of_the_living(sweep, tmp_path):
    (tmp_path / "people.csv").write_text(
        "age,pay,voted,zip\n30,1.5,yes,007\n40,,no,010\n50,2,no,1\n"
    )
    plugin = module_with("""
    def setup(self):
        assert {name: of.dtype.kind for name, of in self.personas.items()} == dict(
            age="i", pay="f", voted="b", zip="U", luck="f"
        )

    def advance(self):
        self.remove(0)
        self.spawn("all", 1)

    def metrics(self):
        return {key: self.personas[key] for key in ("age", "pay", "voted")}
""")
    game = plugin_game(policy="idle", steps=1)
    game["agents"]["all"]["personas"] = {"file": "people.csv", "draw": {"luck": {"beta": [1, 1]}}}
    run = sweep(game, plugin=plugin).run
    assert (run["error"], run["age_0"], run["age_1"], run["pay_1"]) == (None, 40, 50, 2)
    assert np.isnan(run["pay_0"])


def test_the_ledger_and_the_chat_follow_births(sweep, server):
    def pay(seen):
        other = seen.agent + (1 if seen.agent == seen.step - 1 else -1)
        calls = [("pay", {"receiver": other, "amount": seen.agent + 1}), ("say", {"text": "Hi"})]
        return (
            by_prompt(seen) if seen.turn else Say(None, tools=[*calls, ("balance", {"agent": 0})])
        )

    server.behaviour = pay
    world = {"world": {}, "ledger": {}, "chat": {}}
    swept = sweep(
        model_game(server, environment=world, steps=2, policy={"tools": True}), plugin=GENERATIONS
    )
    assert [(r["agent"], r["balance"]) for r in swept.rows("ledger_balances")] == [
        (1, 99),
        (2, 100),
        (2, 99),
        (3, 100),
    ]
    assert "agent 0 is dead" in "".join(filter(None, swept.column("tool_calls", "error")))
    assert not any("said" in seen.prompt for seen in server.seen if seen.agent == 2)


@pytest.mark.parametrize(
    ("body", "beside", "said"),
    [
        ("def advance(self): self.spawn('all', self.n_agents * 9)", {}, "limit of 1,000 living"),
        ("def advance(self): self.spawn('al', 1)", {}, "Did you mean 'all'"),
        ("def advance(self): self.spawn('all', 1.5)", {}, "a whole number"),
        ("def advance(self): self.remove(0)", {}, "remove: agent 0 is dead"),
        ("def advance(self): self.remove(0)", {"network": {}}, "in a world with network"),
        ("def present(self): self.remove(0)", {}, "while agents observe and decide"),
        (
            "x = PerAgent(0)\n    def advance(self): self.x = self.x[1:]; self.remove(0)",
            {},
            "must stay",
        ),
    ],
)
def test_a_mistake_with_births_fails_its_run_and_says_why(body, beside, said, sweep, monkeypatch):
    monkeypatch.setattr(lifecycle, "MOST_AGENTS", 1000)
    game = plugin_game(policy="idle") | {"environment": {"world": {}, **beside}}
    assert said in sweep(game, plugin=module_with(f"\n    {body}")).run["error"]


def test_an_array_that_would_give_a_newborn_the_row_of_the_dead_is_refused(sweep):
    plugin = (
        GENERATIONS
        + """
class Stale(Policy):
    def setup(self):
        self.habit = np.arange(len(self.agents))

    def decide(self, seen, rng):
        return self.habit
"""
    )
    assert "habit = PerAgent" in sweep(plugin_game(policy="stale"), plugin=plugin).run["error"]
    swapped = plugin_game(events=[{"at": 2, "set": {"agents.all.policy": "stale"}}])
    assert "habit = PerAgent" in sweep(swapped, out="swapped", plugin=plugin).run["error"]


def test_a_run_goes_on_when_all_are_dead(sweep):
    plugin = GENERATIONS.replace("self.spawn(", "(lambda *a, **k: 0)(").replace(
        "self.age.max()", "0"
    )
    plugin = plugin.replace("parents=self.alive[-1]", "").replace("self.alive[0]", "self.alive[:1]")
    swept = sweep(plugin_game(steps=4), plugin=plugin)
    assert (swept.run["status"], swept.run["living"], len(swept.rows("decisions"))) == (
        "done",
        0,
        3,
    )


def test_no_newcomer_to_the_donor_game_hears_of_the_dead(sweep, server, lab):
    def reply(seen):
        if "your strategy" in seen.messages[-1]["content"].rpartition("\n")[2]:
            return Say(json.dumps({"answer": f"<{seen.agent}:{seen.step}>"}))
        return by_schema(seen)

    server.behaviour = reply
    game = model_game(server, agents=6, environment={"donor_game": {"rounds": 2}})
    swept = sweep(game, plugin=(ROOT / "examples/donor-game/donor_game.py").read_text())
    agents = {row["agent"]: row for row in swept.rows("agents")}
    assert (swept.run["error"], len(agents)) == (None, 15)
    for agent, row in (pair for pair in agents.items() if 0 < pair[1]["born"] < 3):
        first = next(seen.prompt for seen in server.seen if seen.agent == agent)
        born = row["born"]
        survivors = [a for a, of in agents.items() if of["born"] < born < (of["died"] or 9)]
        assert [a for a in agents if f"<{a}:" in first] == survivors
        assert "You answered" not in first and "stranger gave" not in first


def test_show_and_methods_know_newborns(sweep, server, tmp_path):
    swept = sweep(model_game(server, environment="world"), plugin=GENERATIONS)
    assert [
        m["step"] for m in simsweep.show(swept.out, swept.run["run_id"], agent=3)["moments"]
    ] == [3]
    simsweep.bundle(swept.out, tmp_path / "study.zip")
    assert replay(tmp_path / "study.zip", trust=True).first is None


PAYING = module_with("""
    tag = PerAgent(0.0)

    def action_type(self):
        return Integer(0, 1)

    def act(self, agents, actions):
        self.remove(self.alive[0])
        self.spawn("all", self.now.step)
        self.tag[:] = self.alive + 0.5
        return REWARDS
""")


@pytest.mark.parametrize("rewards", ["agents + 0.5", "self.tag"])
def test_rewards_reach_their_agents_whether_or_not_births_equal_deaths(rewards, sweep):
    swept = sweep(plugin_game(), plugin=PAYING.replace("REWARDS", rewards))
    paid = [row["reward"] - row["agent"] for row in swept.rows("decisions") if row["reward"]]
    assert len(paid) >= 7 and {*paid} == {0.5}


def test_rewards_that_would_go_astray_when_births_equal_deaths_are_refused(sweep):
    run = sweep(plugin_game(), plugin=PAYING.replace("REWARDS", "self.tag * 2")).run
    assert "self.reward(self.alive" in run["error"]


def test_a_newborn_does_not_remember_what_happened_before_its_birth(sweep, server):
    plugin = module_with("""
    def advance(self):
        self.tell(self.spawn("subjects", 1), "Welcome.")
""")
    world = {"commons": {"disclose": True}, "world": {}}
    sweep(model_game(server, environment=world, steps=2), plugin=plugin)
    prompts = {seen.agent: seen.prompt for seen in server.seen}
    assert "together took" in prompts[1] and "together took" not in prompts[2]
    assert "Welcome" in prompts[2]


def test_a_fork_does_not_repeat_a_cull_on_the_founders(sweep):
    plugin = module_with("""
    cull: int = 0

    def retune(self):
        self.remove(self.rng.choice(self.alive, self.cull, replace=False))

    def advance(self):
        self.spawn("all", 3)

    def metrics(self):
        return {"living": self.n_agents}
""")
    events = [{"at": 3, "set": {"environment.world.cull": 5}}]
    fork = {"at": 5, "arms": {"again": [{"set": {"environment.world.cull": 1}}]}}
    swept = sweep(plugin_game(policy="idle", steps=5, events=events, fork=fork), plugin=plugin)
    assert swept.column("runs", "living") == [12, 11]


def test_newborns_of_a_group_that_began_empty_start_from_what_was_trained(sweep):
    learner = {"type": "q_learning", "tables": "shared"}
    sweep(plugin_game(policy=learner), out="trained", plugin=GENERATIONS)
    game = plugin_game(policy={"type": "q_learning", "start_from": "trained"}, agents=0)
    game["agents"]["others"] = {"count": 2, "policy": "random"}
    assert sweep(game, plugin=GENERATIONS).run["error"] is None


def test_an_attribute_keeps_its_type_where_another_group_lacks_it(sweep, tmp_path):
    (tmp_path / "people.csv").write_text("voted,risk\nyes,1e-05\nno,0.00012345678901234567\n")
    plugin = module_with("""
    def metrics(self):
        return {"voted": self.personas["voted"].sum(), "risk": self.personas["risk"][0]}
""")
    game = plugin_game(policy="idle", steps=1)
    game["agents"]["all"]["personas"] = "people.csv"
    game["agents"]["others"] = {"policy": "idle"}
    run = sweep(game, plugin=plugin).run
    assert (run["voted"], run["risk"]) == (1, 1e-5)
