import json
from collections import Counter

import numpy as np
import pytest

import simsweep
from benchmarks.fake_model import Say, by_schema
from sim_core.errors import InputError
from tests.support.experiments import model_game

HAGGLE = {
    "opening": "Agree on a price for the bicycle.",
    "fields": {"price": {"number": [0, 200]}, "accept": ["yes", "no"]},
    "until": "accept == 'yes'",
}


def talk(params, **groups):
    agents = {name: {"count": count, "policy": policy} for name, (count, policy) in groups.items()}
    return {"steps": 1, "environment": {"conversation": params}, "agents": agents}


def script(*moves):
    return {"type": "scripted", "actions": [{"price": p, "accept": a} for p, a in moves]}


def test_a_conversation_ends_when_its_condition_is_met(sweep):
    sellers, buyers = script((150, "no"), (120, "no")), script((80, "no"), (120, "yes"))
    swept = sweep(talk(HAGGLE, sellers=(2, sellers), buyers=(2, buyers)))
    turns = sorted(swept.rows("turns"), key=lambda row: row["turn"])
    assert [(t["agent"], t["answer_value"]) for t in turns[:4]] == [
        (0, 150),
        (2, 80),
        (0, 120),
        (2, 120),
    ]
    assert (swept.run["concluded"], swept.run["mean_turns"], swept.run["price"]) == (1, 4, 120)
    assert [json.loads(e)["price"] for e in swept.column("conversation_endings", "answer")] == [
        120
    ] * 2


def test_one_that_runs_out_of_turns_has_no_price(sweep):
    until = {"until": "accept == 'yes' and price == previous.price", "turns": 5}
    run = sweep(talk(HAGGLE | until, a=(1, script((1, "yes"))), b=(1, script((2, "yes"))))).run
    assert (run["concluded"], run["mean_turns"], run["price"]) == (0, 5, None)


def test_an_agent_cannot_accept_its_own_price_when_the_other_is_silent(sweep):
    until = {"until": "accept == 'yes' and price == previous.price"}
    run = sweep(talk(HAGGLE | until, a=(1, script((99, "yes"))), b=(1, "idle"))).run
    assert (run["concluded"], run["price"]) == (0, None)


def test_a_comparison_with_the_previous_answer_waits_until_there_is_one(sweep):
    until = {"until": "price >= previous.price"}
    run = sweep(talk(HAGGLE | until, a=(1, script((5, "no"))), b=(1, script((6, "no"))))).run
    assert (run["mean_turns"], run["price"]) == (2, 6)


def test_groups_take_their_shares_of_each_conversation(sweep):
    swept = sweep(talk({"size": 3, "turns": 3}, teachers=(2, "random"), pupils=(4, "random")))
    turns = sorted(swept.rows("turns"), key=lambda row: row["turn"])
    assert [turn["agent"] for turn in turns] == [0, 2, 3, 1, 4, 5]


def test_each_hears_its_own_conversation_and_its_own_opening(sweep, server):
    server.behaviour = lambda seen: Say(json.dumps({"answer": f"I am <{seen.agent}>"}))
    params = {"turns": 3, "opening": "Your limit is {{ persona.limit }}0."}
    game = model_game(server, agents=4, steps=1, environment={"conversation": params})
    game["agents"]["subjects"]["personas"] = {"draw": {"limit": {"integer": [7, 7]}}}
    sweep(game)
    last = [seen.messages[-1]["content"] for seen in server.seen if seen.agent == 2][-1]
    assert len(server.seen) == 6 and "limit is 70." in last
    assert 'Agent 3 said: "I am <3>"' in last and "<0>" not in last and "<1>" not in last


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"until": "acept == 'yes'"}, "Did you mean 'accept'"),
        ({"until": "accept == 'Yes'"}, "accept is never 'Yes'"),
        ({"until": "previous.accept == 'Yes'"}, "previous.accept is never 'Yes'"),
        ({"until": "group == 'al'"}, "group is never 'al'"),
        ({"until": "price == previous.prce"}, "Did you mean 'price'"),
        ({"until": "accept and price > 5"}, "every label counts as true"),
        ({"until": "accept = 'yes'"}, "until: this is not a valid"),
        ({"size": 3}, "do not form conversations of 3"),
        ({"fields": {"say": ["a"]}, "until": None}, "cannot be named say"),
        ({"fields": {"price": {"number": [5, 1]}}, "until": None}, "not a finite range"),
        ({"opening": "{{ personna }}"}, "Did you mean 'persona'"),
    ],
)
def test_a_mistake_in_a_conversation_is_named(changes, said, lab):
    with pytest.raises(InputError, match=said):
        simsweep.check(lab.write(talk(HAGGLE | changes, all=(2, "random"))))


def fishery(wishes, **params):
    agents = {f"g{n}": {"policy": {"type": "constant", "action": w}} for n, w in enumerate(wishes)}
    return {"steps": 1, "environment": {"commons": params}, "agents": agents}


def test_random_rationing_is_that_of_handing_out_single_units(sweep):
    wishes, runs = [2, 6, 9], 1500
    game = fishery(wishes, capacity=10, rationing="random") | {"replicates": runs}
    ours = np.reshape(sweep(game).column("decisions", "reward"), (runs, 3))
    assert (ours.sum(axis=1) == 10).all() and (ours <= wishes).all()

    exact = Counter({(0, 0, 0): 1.0})
    for _ in range(10):
        before, exact = exact, Counter()
        for catches, chance in before.items():
            wanting = [n for n in range(3) if catches[n] < wishes[n]]
            for n in wanting:
                exact[tuple(c + (m == n) for m, c in enumerate(catches))] += chance / len(wanting)
    found = Counter(map(tuple, ours.tolist()))
    assert max(abs(found[catches] / runs - chance) for catches, chance in exact.items()) < 0.035


def test_a_discussion_follows_each_harvest_and_is_remembered_at_the_next(sweep, server):
    def reply(seen):
        is_talk = "What do you say" in seen.messages[-1]["content"].rpartition("\n")[2]
        return Say(json.dumps({"answer": f"Take {seen.agent}."} if is_talk else {"action": 10}))

    server.behaviour = reply
    swept = sweep(model_game(server, environment={"commons": {"discussion": 3}}, steps=2))
    turns = sorted(swept.rows("turns"), key=lambda row: (row["step"], row["turn"]))
    assert [turn["agent"] for turn in turns] == [0, 1, 0, 1, 0, 1]
    assert turns[0]["prompt"].startswith("You took 10. Everyone together took 20.")
    harvest = next(seen for seen in server.seen if (seen.step, seen.agent) == (2, 0))
    assert 'Agent 1 said: "Take 1."' in harvest.messages[-1]["content"]


def test_rule_agents_sit_a_discussion_out_and_an_event_can_begin_one(sweep, server):
    server.behaviour = by_schema
    events = [{"at": 2, "set": {"environment.commons.discussion": 2}}]
    swept = sweep(fishery([10, 20]) | {"steps": 2, "events": events})
    assert [(t["step"], t["answer"]) for t in swept.rows("turns")] == [(2, None)] * 2
    assert swept.column("decisions", "reward") == [10, 20] * 2
