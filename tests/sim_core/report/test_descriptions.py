"""What parameters and metrics mean, and the question that opens a file."""

import json

import pytest

from sim_core.env.component import descriptions_of, parameters_of
from sim_core.plugins.registry import Registry
from sim_core.resolve.reading import resolve
from tests.support.experiments import plugin_game, rule_game, world_with


def test_every_parameter_of_a_built_in_is_described():
    registry = Registry()
    for cls in (*registry.modules.values(), *registry.policies.values()):
        assert parameters_of(cls).model_fields.keys() <= descriptions_of(cls).keys(), cls


def test_describing_a_module_changes_no_id_and_no_digest(sweep):
    body = "    def metrics(self):\n        return {'y': self.rng.random()}\n"
    described = body + "    descriptions = {'kind': 'What sort it is', 'y': 'A draw'}"
    plain = sweep(plugin_game(), plugin=world_with(body)).digests
    assert sweep(plugin_game(), out="other", plugin=world_with(described)).digests == plain


def test_a_parameter_may_itself_be_named_descriptions(sweep):
    body = """
    descriptions: dict[str, str] = {"y": "a"}
    def metrics(self):
        return {"y": len(self.descriptions)}"""
    experiment = plugin_game(environment={"world": {"descriptions": {"a": "", "b": ""}}})
    assert sweep(experiment, plugin=world_with(body)).run["y"] == 2


@pytest.mark.parametrize(
    ("comment", "question"),
    [
        (
            "# Does it pay to give\n# when others do? We see.\n",
            "Does it pay to give when others do?",
        ),
        ("# Does it pay to give\r\n# when others do?\r\n", "Does it pay to give when others do?"),
        ("# 協力は続くか\uff1fモデルが必要。\n", "協力は続くか\uff1f"),
        ("# 協力は\n# 続くか\uff1f\n", "協力は続くか\uff1f"),
        ("# yaml-language-server: $schema=a.json\n# Does it pay?\n", "Does it pay?"),
        ("# A game of giving.\n# Is this key right?\n", ""),
        ("# A game of giving\n\n# Is this key right?\n", ""),
        ("# See http://host/page?q=1 for more\n", ""),
    ],
)
def test_the_question_may_wrap_and_be_in_any_script(tmp_path, comment, question):
    (file := tmp_path / "a.yaml").write_bytes((comment + json.dumps(rule_game())).encode())
    assert resolve(file).plan.origin.question == question
