"""What templates make of personas and of the world's parameters."""

import pytest

from benchmarks.fake_model import by_schema
from sim_core.errors import InputError
from tests.support.experiments import model_game

PEOPLE = """name,age,smoker,values,kids,zip,income,sex,country,voted
Ada,34,False,family first,0,01234,1200.50,2,NO,N
Bo,9,TRUE,fairness,3,90210,80,1,SE,Y
"""


@pytest.fixture
def prompts(server, sweep, tmp_path):
    def prompts(prompt, people=PEOPLE, **changes):
        (tmp_path / "people.csv").write_text(people)
        game = model_game(server, **{"steps": 1, "policy": {"prompt": prompt}} | changes)
        game["agents"]["subjects"]["personas"] = "people.csv"
        swept = sweep(game)
        errors = [error for error in swept.column("runs", "error") if error]
        return errors or [text.partition("[user]\n")[2] for text in swept.column("calls", "prompt")]

    return prompts


CASES = {
    "{{ persona.values }}": ["family first", "fairness"],
    "{{ 'smokes' if persona.smoker else 'does not' }}": ["does not", "smokes"],
    "{{ persona.smoker }} {{ persona.income }} {{ persona.zip }}": [
        "False 1200.50 01234",
        "TRUE 80 90210",
    ],
    "{{ persona.age > 10 }} {{ 10 > persona.age }}": ["True False", "False True"],
    "{{ persona.age > '10' }} {{ persona.age > persona.kids }}": ["True True", "False True"],
    "{{ persona.age == 34 }} {{ persona.age == '34' }} {{ persona.age != 34 }}": [
        "True True False",
        "False False True",
    ],
    "{{ persona.age + 1 }} {{ persona.age * 2 }} {{ 2 * persona.age }}": ["35 68 68", "10 18 18"],
    "{{ persona.age + persona.kids }} {{ 100 - persona.age }}": ["34 66", "12 91"],
    "{{ persona.age // 10 }} {{ persona.age % 10 }} {{ persona.age / 2 }}": ["3 4 17.0", "0 9 4.5"],
    "{{ persona.age + ' years' }}, {{ persona.zip[:2] }}": ["34 years, 01", "9 years, 90"],
    "{{ persona.income | round | int }} {{ '%.1f' | format(persona.income) }}": [
        "1200 1200.5",
        "80 80.0",
    ],
    "{{ [persona.age, persona.income] | max }} {{ '{:,}'.format(persona.income) }}": [
        "1200.50 1,200.5",
        "80 80",
    ],
    "{{ 'parent' if persona.kids else 'none' }} {{ range(persona.kids) | list }}": [
        "none []",
        "parent [0, 1, 2]",
    ],
    "{{ {1: 'man', 2: 'woman'}[persona.sex] }} {{ {'1': 'm', '2': 'f'}[persona.sex] }}": [
        "woman f",
        "man m",
    ],
    "{{ persona.smoker is true }} {{ persona.smoker == false }} {{ persona.age is number }}": [
        "False True True",
        "True False True",
    ],
    "{{ 'from ' ~ persona.country if persona.country }} {{ 1 if persona.voted else 0 }}": [
        "from NO 0",
        "from SE 1",
    ],
    "{{ persona.get('job', 'none') }} {{ persona.items() | length }}": ["none 10"] * 2,
}


def test_cells_print_as_typed_and_compute_as_what_they_mean(prompts):
    first, second = (text.split("\n") for text in prompts("\n".join(CASES)))
    assert dict(zip(CASES, map(list, zip(first, second, strict=True)), strict=True)) == CASES


def test_a_whole_persona_keeps_its_zeros_and_falses(prompts):
    assert "smoker: False\nvalues: family first\nkids: 0\n" in prompts("{{ persona }}")[0]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("{{ persona.age > 50 }}", "Here persona.age is ''."),
        ("{{ persona.keys }}", "keys is a function"),
        ("{{ persona.aeg }}", "Did you mean 'age'"),
    ],
)
def test_a_template_that_cannot_be_filled_in_fails_before_any_call(
    prompt, message, prompts, server
):
    (error,) = prompts(prompt, people="name,age\nAda,\nBo,3\n")
    assert (message in error, server.seen) == (True, [])


def test_templates_name_the_worlds_parameters_as_they_are_in_that_step(prompts):
    events = [{"at": 2, "set": {"environment.public_goods.multiplier": 3.5}}]
    grid = {"environment.public_goods.multiplier": [1.5, 2.5]}
    prompt = "{{ world.multiplier }} of {{ world.public_goods.endowment }} {{ persona.name }}"
    sent = prompts(prompt, steps=2, events=events, sweep={"grid": grid})
    assert {text for text in sent if "Ada" in text} == {f"{x} of 20 Ada" for x in (1.5, 2.5, 3.5)}


def test_a_tell_and_a_question_are_worded_for_each_agent(prompts, server, sweep, tmp_path):
    server.behaviour = by_schema
    question = {"question": "{{ persona.name }}, is {{ world.endowment }} fair?", "scale": [1, 7]}
    events = [
        {"at": 1, "tell": "You are {{ 'old' if persona.age > 18 else 'young' }}."},
        {"at": 1, "tell": 'Say {"a": {"b": 1}}.\n'},
        {"at": 1, "survey": {"fair": question}},
    ]
    sent = prompts("{{ persona.kids }}|{{ told }}|{{ question }}", events=events)
    assert [text.partition("\n\n")[0] for text in sent if "fair" in text] == [
        '0|You are old.\nSay {"a": {"b": 1}}.\n|Ada, is 20 fair?',
        '3|You are young.\nSay {"a": {"b": 1}}.\n|Bo, is 20 fair?',
    ]


@pytest.mark.parametrize(
    ("prompt", "tell", "message"),
    [
        ("You are {persona.age}.", "x", r"Write \{\{ persona.age \}\}"),
        ("You are { persona['age'] }.", "x", "would be sent as it is"),
        ("{{ world.multipler }}", "x", "Did you mean 'multiplier'"),
        ("{{ world.public_goods.endowmnt }}", "x", "Did you mean 'endowment'"),
        ("{{ world.max_length }}", "x", "world.chat.max_length or world.feed.max_length"),
        ("x", "You are {persona.age}.", "events.0.tell: .* would be sent as it is"),
        ("x", "{{ persona.aeg }}", "Did you mean 'age'"),
        ("x", "{{ history }}", "no variable 'history'"),
        ("x", "{% if %}", "not a valid Jinja template"),
    ],
)
def test_a_wrong_template_is_refused_before_any_run(prompt, tell, message, prompts):
    world = {"public_goods": {}, "chat": {}, "feed": {}}
    with pytest.raises(InputError, match=message):
        prompts(prompt, events=[{"at": 1, "tell": tell}], environment=world)


def test_a_plug_in_policy_hears_each_agents_wording(sweep):
    plugin = """
from simsweep import Policy

class Listener(Policy):
    def setup(self):
        self.total = 0

    def hear(self, text):
        self.total += int(text)

    def decide(self, seen, rng):
        return [self.total] * len(seen)
"""
    agents = {"all": {"count": 3, "policy": "listener"}, "deaf": {"policy": "random"}}
    events = [{"at": 1, "tell": "{{ agent + 1 }}"}, {"at": 1, "tell": "{{ world.endowment // 2 }}"}]
    game = {"steps": 1, "environment": "public_goods", "agents": agents, "events": events}
    assert sweep(game, plugin=plugin).column("decisions", "action_value")[0] == 1 + 2 + 3 + 10


def test_a_model_agent_keeps_what_it_was_told_under_a_new_policy(server, sweep):
    swap = {"agents.subjects.policy": {"type": "llm", "reason": True}}
    events = [{"at": 1, "tell": "A secret."}, {"at": 2, "set": swap}]
    sweep(model_game(server, agents=1, steps=2, events=events))
    assert ["A secret." in seen.prompt for seen in server.seen] == [True, True]
