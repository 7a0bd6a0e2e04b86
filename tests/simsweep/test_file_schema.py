"""The JSON Schema accepts what simsweep accepts, and refuses typos."""

import json
import re

import pytest
from jsonschema import Draft7Validator

import simsweep
from sim_core.experiment.document import parse
from tests.support.command import ROOT
from tests.support.manual import blocks_of

SOUND = """
steps: 5
environment: {public_goods: {multiplier: 2}}
agents:
  givers: {count: 2, policy: {type: llm, history: 3}}
  others: {policy: random, personas: {draw: {age: {integer: [18, 80]}, town: [Leeds, Lima]}}}
models:
  default: {model: openai/small, limits: {rpm: 10}}
events:
  - {at: end, survey: {mood: {question: "Well?", scale: [1, 7]}}}
fork: {at: 2, arms: {told: [{tell: Hello.}]}}
sweep: {grid: {seed: [1, 2]}}
"""


@pytest.fixture(scope="module")
def schema():
    return simsweep.schema()


def mistakes(schema, text):
    values = json.loads(json.dumps(parse(text, "experiment.yaml").value))
    return [error.message for error in Draft7Validator(schema).iter_errors(values)]


def test_every_example_benchmark_and_experiment_of_the_manual_fits(schema):
    Draft7Validator.check_schema(schema)
    files = [*ROOT.glob("examples/*/*.yaml"), *ROOT.glob("benchmarks/**/*.yaml")]
    blocks = [block for page in ROOT.glob("docs/**/*.md") for block in blocks_of(page)]
    texts = [file.read_text() for file in files] + [b.code for b in blocks if b.language == "yaml"]
    for text in (SOUND, *texts):
        assert mistakes(schema, text) == [], text


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("steps", "step"),
        ("steps: 5", "steps: five"),
        ("public_goods", "public_good"),
        ("{public_goods: {multiplier: 2}}", "public_good"),
        ("multiplier", "multipler"),
        ("multiplier: 2", "multiplier: -2"),
        ("count", "cuont"),
        ("type: llm", "type: lm"),
        ("history", "histroy"),
        ("policy: random", "policy: randm"),
        ("integer", "integr"),
        ("rpm", "rmp"),
        ("at: end", "at: ending"),
        ("[1, 7]", "[1, 7, 9]"),
        ("tell", "tel"),
        ("grid", "gird"),
    ],
)
def test_a_typo_does_not_fit(right, wrong, schema):
    assert mistakes(schema, SOUND.replace(right, wrong))


def test_with_plugins_any_name_fits_but_a_builtins_parameters_are_still_checked(schema):
    own = "plugins: [mine.py]" + SOUND.replace("random", "mine")
    assert mistakes(schema, own.replace("public_goods", "bar")) == []
    assert mistakes(schema, own.replace("multiplier", "multipler"))


def test_every_key_and_parameter_is_described(schema):
    parts = {
        name: of for name, of in schema["$defs"].items() if name not in ("Exploration", "FieldType")
    }
    bare = [
        (name, key)
        for name, part in (parts | {"the file": schema}).items()
        for key, of in part["properties"].items()
        if key != "type" and not of.get("description")
    ]
    assert bare == []


def test_new_names_the_schema_below_the_title_and_overwrites_none(lab, schema):
    text = simsweep.new(lab.folder / "first.yaml", "govsim").read_text()
    title = (ROOT / "examples/govsim/experiment.yaml").read_text().partition("\nname:")[0]
    assert text.startswith(f"{title}\n\n")
    named = lab.folder / re.search(r"^# yaml-language-server: \$schema=(.+)$", text, re.M)[1]
    assert json.loads(named.read_text()) == schema == json.loads(lab.call("schema").out)
    named.write_text("{}")
    simsweep.new(lab.folder / "second.yaml")
    assert named.read_text() == "{}"


def test_base_classes_are_not_offered_as_worlds_or_policies(schema):
    assert not {"modules.indexed", "policies.sampling_policy"} & schema["$defs"].keys()
