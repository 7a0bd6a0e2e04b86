import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import simsweep
from sim_core.resolve.policy_specs import FORMAT
from simsweep import (
    Choice,
    InputError,
    Integer,
    Number,
    Observations,
    OpenNumber,
    Outcomes,
    PolicySet,
    PolicySetSpec,
    PolicySpec,
    Structured,
    Text,
)

MOVES = Choice(["C", "D"])
SPEC = PolicySetSpec(
    {
        "learner": PolicySpec("q_learning", MOVES, {"states": 2, "exploration": 1}, count=50),
        "grudge": PolicySpec("grim", MOVES),
        "saint": PolicySpec("constant", MOVES, {"action": "C"}),
    }
)
SEEN = Observations.batch(50, state=np.zeros(50, int))
WRONGED = Observations.batch(1, last_other=np.ones(1, int))


def trained():
    """A set whose learner has been paid for D, and whose grim policy has been wronged."""
    policies, rng = SPEC.build(), np.random.default_rng(0)
    for step in range(30):
        actions = policies.forward_exploration({"learner": SEEN, "grudge": WRONGED}, rng)["learner"]
        outcomes = Outcomes(step, SEEN.agents, actions, np.ones(50, bool), actions * 2.0 - 1)
        policies.forward_train({"learner": outcomes})
    return policies


def best(policies):
    return set(policies.forward_inference({"learner": SEEN}, np.random.default_rng(0))["learner"])


def test_it_is_a_container_that_guards_its_ids():
    policies = SPEC.build()
    assert (len(policies), "saint" in policies, "x" in policies) == (3, True, False)
    assert policies.foreach(lambda key, policy: policy.name) == {
        key: policy.name for key, policy in policies.items()
    }
    saint = policies.remove("saint")
    assert list(policies.keys()) == ["learner", "grudge"]
    for key, complaint in (("grudge", "taken"), ("", "not blank"), (3, "not blank")):
        with pytest.raises(InputError, match=complaint):
            policies.add(key, saint)
    with pytest.raises(InputError, match="not a Policy"):
        policies.add("name", "grim")
    policies.add("grudge", saint, override=True)
    assert policies["grudge"] is saint is saint.as_set("one")["one"]


@pytest.mark.parametrize(
    "use",
    [
        lambda policies: policies["lerner"],
        lambda policies: policies.remove("lerner"),
        lambda policies: policies.forward_inference({"lerner": SEEN}, {}),
        lambda policies: policies.get_state(["lerner"]),
        lambda policies: policies.set_state({"lerner": {}}),
        lambda policies: SPEC.build("lerner"),
    ],
)
def test_an_unknown_id_names_the_known_ones(use):
    with pytest.raises(KeyError, match="'learner', 'grudge', 'saint'") as caught:
        use(SPEC.build())
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_exploration_tries_what_inference_does_not():
    policies = trained()
    explored = policies.forward_exploration(
        {"learner": SEEN}, {"learner": np.random.default_rng(1)}
    )
    assert (set(explored["learner"]), best(policies)) == ({0, 1}, {1})


def test_initial_states_are_those_of_the_stateful_policies():
    policies = trained()
    (state,) = policies.get_initial_state()["grudge"].values()
    assert state.tolist() == [False] and policies.is_stateful()
    policies.remove("grudge")
    assert not policies.is_stateful()


@pytest.mark.parametrize("inference_only", [False, True])
def test_state_moves_for_the_chosen_policies_as_a_copy(inference_only):
    source, target = trained(), SPEC.build()
    state = source.get_state(inference_only=inference_only)
    assert (list(state["learner"]) == ["values"]) == inference_only
    source["learner"].values[:] = 0
    target.set_state(state, ["learner"])
    state["learner"]["values"][:] = 0
    assert best(target) == {1}
    calm = {"grudge": Observations.batch(1, last_other=np.zeros(1, int))}
    assert target.forward_inference(calm, np.random.default_rng(0))["grudge"] == [0]
    target.set_state(source.get_state("grudge"))
    assert target.forward_inference(calm, np.random.default_rng(0))["grudge"] == [1]


class Echo(simsweep.Policy):
    def decide(self, seen, rng):
        return seen["code"]


class Encoded(PolicySet):
    def setup(self):
        self.encoder = np.array([0, 1])

    def forward_inference(self, batch, rng):
        coded = {
            k: Observations.batch(len(s), code=self.encoder[s["raw"]]) for k, s in batch.items()
        }
        return super().forward_inference(coded, rng)


def test_a_subclass_shares_an_encoder_which_is_part_of_its_state(tmp_path):
    spec = PolicySetSpec(dict.fromkeys("ab", PolicySpec(Echo, MOVES)), Encoded)
    policies = spec.build()
    policies.encoder = np.array([1, 0])
    policies.save(tmp_path / "saved")
    again = spec.merge(PolicySetSpec(state_from=tmp_path / "saved")).build()
    batch = dict.fromkeys("ab", Observations.batch(1, raw=np.zeros(1, int)))
    assert again.forward_inference(batch, np.random.default_rng(0)) == {"a": [1], "b": [1]}


def test_a_spec_round_trips_through_json_and_through_a_live_set():
    assert PolicySetSpec.from_dict(json.loads(json.dumps(SPEC.to_dict()))) == SPEC
    derived = PolicySetSpec.from_set(trained())
    assert PolicySetSpec.from_dict(json.loads(json.dumps(derived.to_dict()))) == derived
    assert derived.build("learner").exploration.after(0) == 1
    assert best(derived.build()) == {0, 1}


def test_specs_are_added_and_merged():
    other = {"saint": PolicySpec("random", MOVES)}
    with pytest.raises(InputError, match="'saint' is taken"):
        SPEC.add(other)
    assert SPEC.add(other, override=True) == SPEC.merge(PolicySetSpec(other)) != SPEC
    assert list(PolicySetSpec(other).merge(SPEC).build()) == ["saint", "learner", "grudge"]


def test_a_spec_loads_saved_state_for_chosen_ids(tmp_path):
    trained().save(saved := tmp_path / "saved", inference_only=True)
    for load, actions in ((None, {1}), (["learner"], {1}), (["grudge"], {0, 1})):
        spec = PolicySetSpec(SPEC.policies, state_from=saved, load=load)
        assert best(PolicySetSpec.from_dict(spec.to_dict()).build()) == actions
        assert best(spec.build("learner").as_set("learner")) == actions
    saved.write_bytes(saved.read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged"):
        spec.build()


def test_loading_a_spec_uses_only_registered_or_allowed_classes():
    data = PolicySetSpec({"a": PolicySpec(Echo, MOVES)}, Encoded).to_dict()
    for allow, complaint in (([], "'Encoded' is not in"), ([Encoded], "'echo' is neither")):
        with pytest.raises(InputError, match=complaint):
            PolicySetSpec.from_dict(data, allow=allow)
    assert type(PolicySetSpec.from_dict(data, allow=[Echo, Encoded]).build()) is Encoded
    data["policies"]["a"]["type"] = "this:s"
    with pytest.raises(InputError, match="neither registered"):
        PolicySetSpec.from_dict(data, allow=[Encoded])
    with pytest.raises(InputError, match="format 2"):
        PolicySetSpec.from_dict({**data, "format": 2})


@pytest.mark.parametrize(
    "legal",
    [
        Number(-1, 0.5),
        OpenNumber(low=0),
        Text(),
        Structured({"say": Text(50), "offer": Integer(0, 9)}),
        Structured({"to": Integer(0, 9), "items": [OpenNumber(), {"side": MOVES}]}),
    ],
)
def test_a_spec_round_trips_with_any_type_of_action(legal):
    spec = PolicySetSpec({"a": PolicySpec("random", legal)})
    data = json.loads(json.dumps(spec.to_dict(), sort_keys=True))
    assert PolicySetSpec.from_dict(data) == spec
    for wrong in ({"integer": [0.5, 1]}, {"items": []}, {"structured": 3}, {}):
        data["policies"]["a"]["actions"] = wrong
        with pytest.raises(InputError, match=r"[Aa]ctions"):
            PolicySetSpec.from_dict(data)


@pytest.mark.parametrize(
    ("key", "other", "complaint"),
    [
        ("learner", PolicySpec("q_learning", MOVES, {"states": 3}, 50), r"shape \(50, 3, 2\)"),
        ("learner", PolicySpec("q_learning", MOVES, {"states": 2}, 1), "1 agents and 1 tables"),
        ("learner", PolicySpec("grim", MOVES, count=50), "no values"),
        ("grudge", PolicySpec("grim", MOVES, count=2), "not one row for each of 1 agents"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(key, other, complaint):
    policies = trained()
    state = SPEC.add({key: other}, override=True).build().get_state()
    with pytest.raises(InputError, match=f"'{key}' cannot take this state.*{complaint}"):
        policies.set_state(state)
    np.testing.assert_equal(policies.get_state(), trained().get_state())


def test_a_policy_needs_a_type_of_action_and_a_count():
    with pytest.raises(InputError, match="Actions are an Integer"):
        PolicySpec("random", ["C", "D"])
    with pytest.raises(InputError, match="not -1"):
        Echo.create(MOVES, -1)


def test_a_policy_that_needs_a_world_says_so():
    with pytest.raises(InputError, match="llm needs a world"):
        PolicySpec("llm", MOVES).build().decide(Observations.batch(1), np.random.default_rng(0))


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_the_spec_and_the_saved_state_of_each_format_load(version):
    sample = Path(__file__).with_name("samples") / f"format-{version}"
    spec = PolicySetSpec.from_dict(json.loads((sample / "spec.json").read_text()))
    assert spec == SPEC
    (policies := spec.build()).load(sample / "saved")
    assert best(policies) == {1}
