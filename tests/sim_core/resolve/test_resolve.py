import json

import pytest

from sim_core.errors import InputError
from sim_core.experiment.document import parse
from sim_core.resolve.reading import resolve

FILE = """\
seed: 7
steps: 20
environment:
  public_goods: {multiplier: 2}
agents:
  subjects:
    count: 3
    policy: {type: llm, model: main}
  rider:
    count: 1
    policy: {type: constant, action: 0}
models:
  main:
    model: openai/smollm2
    api_base: http://127.0.0.1:8080/v1
"""
MULTIPLIER = "environment.public_goods.multiplier"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text=FILE, sets=(), sweeps=()):
        file = tmp_path.joinpath("e.yaml").relative_to(tmp_path)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return resolve(file, sets, sweeps)

    return load


def ids(resolved):
    return [run.run_id for run in resolved.plan.runs()]


def grid(line):
    return f"{FILE}sweep:\n  grid:\n    {line}\n"


def test_run_ids_are_pinned(load):
    assert [(run.run_id, run.history) for run in load(sets=["replicates=2"]).plan.runs()] == [
        ("3f8ddb89114242f8", "5625a7a3504cbe06"),
        ("b14255b7c8b69a9f", "8ab52f83352bc10c"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "# A comment\nname: other\n" + FILE,
        FILE.replace("seed: 7\n", "") + "seed: 07\n",
        FILE.replace("multiplier: 2", "endowment: 20, multiplier: 2.0, group_size: null"),
        FILE.replace("action: 0", "action: 0.0").replace("main}", "main, retries: 2}"),
        FILE.replace("main", "renamed") + "  unused: {model: x}\nrecord: {every: 1}",
        FILE.replace("{type: llm, model: main}", "llm"),
        FILE.replace("8080", "1") + "    api_key_env: K\n    timeout: 1\n    patience: 1\n",
        FILE + "    transport: direct\n    limits: {rpm: 5}\n    price: {input: 1, output: 1}\n",
        FILE + "budget: {calls: 5}\nrun_timeout: 9\n",
        FILE.replace("    count: 1\n", "    <<: &one {count: 1}\n"),
        grid(f"{MULTIPLIER}: [2]").replace("multiplier: 2}", "multiplier: 9}"),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        json.dumps(parse(FILE, "").value, indent="\t"),
    ],
    ids=range(14),
)
def test_spelling_and_operation_change_no_id(text, load):
    assert ids(load(text)) == ids(load())


def test_whatever_can_change_a_result_changes_the_id(load):
    changes = [
        "name=x",
        "seed=8",
        "steps=21",
        f"{MULTIPLIER}=2.5",
        "agents.rider.count=2",
        "agents.subjects.policy.prompt=Well?",
        "agents.subjects.policy.max_invalid=1",
        "models.main.model=openai/other",
        "models.main.temperature=0",
        "models.main.options={top_p: 0.5}",
        "record.every=2",
    ]
    data = parse(FILE, "").value
    swapped = json.dumps({**data, "agents": dict(reversed(data["agents"].items()))})
    found = [ids(load(sets=[change]))[0] for change in changes] + ids(load(swapped))
    assert len(set(found)) == len(changes) + 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            FILE.replace("multiplier", "multipler"),
            "e.yaml:4: environment.public_goods has no parameter 'multipler'. "
            "Did you mean 'multiplier'?",
        ),
        (
            FILE.replace("steps", "stpes"),
            "e.yaml:2: the experiment has no key 'stpes'. Did you mean 'steps'?",
        ),
        (
            FILE + "replicate: 3",
            "e.yaml:16: the experiment has no key 'replicate'. Did you mean 'replicates'?",
        ),
        (FILE.replace("public_goods", "public_good"), "e.yaml:4: environment: there is no module"),
        (
            FILE.replace("constant", "konstant"),
            "e.yaml:11: agents.rider.policy: there is no policy",
        ),
        (
            FILE.replace("model: main", "model: mian"),
            "e.yaml:8: agents.subjects.policy: `models` has no 'mian'. Did you mean 'main'?",
        ),
        (
            FILE + "    limits: {rmp: 5}",
            "e.yaml:16: models.main.limits has no key 'rmp'. Did you mean 'rpm'?",
        ),
        (
            FILE.replace("{multiplier: 2}", "\n    multiplier: 1,6"),
            f"e.yaml:5: {MULTIPLIER}: 1,6 has a decimal comma",
        ),
        (
            FILE.replace("steps: 20", "steps: '20'"),
            "e.yaml:2: steps must be a whole number, not '20'",
        ),
        (FILE.replace("steps: 20", "steps: true"), "e.yaml:2: steps must be a whole number"),
        (FILE.replace("steps: 20\n", ""), "e.yaml:1: the experiment needs the key 'steps'"),
        (FILE + "replicates: 0", "e.yaml:16: replicates must be at least 1"),
        (
            FILE.replace("count: 3", "count: -1"),
            "e.yaml:7: agents.subjects.count must be at least 0",
        ),
        (
            FILE.replace("count: 3", "count: 0").replace("count: 1", "count: 0"),
            "e.yaml:5: there must be from 1",
        ),
        (
            FILE.replace("action: 0", "action: 21"),
            "e.yaml:11: agents.rider.policy: 21 is not a whole number from 0 to 20",
        ),
        (
            FILE.replace("{type: constant, action: 0}", "grim"),
            "e.yaml:11: agents.rider.policy: grim cannot play public_goods",
        ),
        (FILE.replace("environment:", "environment:\n  commons:"), "both take actions"),
        (FILE.replace("main}", "main, prompt: '{{ histroy }}'}"), "Did you mean 'history'?"),
        (
            FILE.replace("main}", "main, on_invalid: {action: 99}}"),
            "e.yaml:8: agents.subjects.policy: 99 is not",
        ),
        (FILE + "budget: {usd: 1}", "e.yaml:13: budget.usd needs the price of openai/smollm2"),
        (
            FILE + "    price: {input: 1, output: 1}\nbudget: {usd: 1}",
            "needs models.main.max_tokens",
        ),
        (FILE + "plugins: [nothing.py]", "e.yaml:16: cannot read 'nothing.py'"),
        ("", "e.yaml:1: an experiment is a mapping"),
        (
            grid("environment.public_goods.multipler: [1]"),
            "e.yaml:18: environment.public_goods has no parameter 'multipler'. Did you",
        ),
        (
            grid("agents.ridr.count: [1]"),
            "e.yaml:18: agents has no group 'ridr'. Did you mean 'rider'?",
        ),
        (
            grid("enviroment.public_goods.multiplier: [1]"),
            "e.yaml:18: the experiment has no key 'enviroment'. Did you",
        ),
        (grid("steps.x: [1]"), "e.yaml:18: steps has no part 'x'"),
        (grid("seed: []"), "e.yaml:18: the list of values for seed is empty"),
        (
            grid("models.main.limits.rpm: [1, 2]"),
            "e.yaml:18: models.main.limits.rpm cannot be swept",
        ),
        (grid("budget.usd: [1, 2]"), "cannot be swept"),
        (grid("models.main: [{model: a, timeout: 1}, {model: a, timeout: 2}]"), "cannot be swept"),
        (
            grid(f"{MULTIPLIER}:" + "".join(f"\n      - {n}" for n in [*range(999), -1])),
            f"e.yaml:1018: {MULTIPLIER} must be at least 0, not -1",
        ),
        (
            grid("\n    ".join(f"seed.k{n}: {list(range(10))}" for n in range(12))),
            "1,000,000,000,000 conditions, more than the limit of 100,000",
        ),
    ],
    ids=lambda text: "" if "\n" in text else text[:50],
)
def test_a_mistake_is_named_with_its_place(text, message, load):
    with pytest.raises(InputError) as error:
        load(text)
    assert message in str(error.value)


@pytest.mark.parametrize(
    "line",
    [
        "api_key_env: sk-proj-Zq81xSECRETx0",
        "api_key_env: gsk_Zq81xSECRETx0Zq81xZq81x",
        "api_key_env: [sk-SECRET]",
        "api_key: sk-SECRET",
        "options: {extra_headers: {Authorization: SECRET}}",
    ],
)
def test_a_pasted_key_is_refused_and_not_shown(line, load):
    with pytest.raises(InputError, match=r"e\.yaml:1[36]") as error:
        load(f"{FILE}    {line}")
    assert "SECRET" not in str(error.value)


def test_a_grid_is_crossed_in_order_and_named_briefly(load):
    text = grid(
        f"agents.rider.count: [1,6]\n    agents.subjects.count: [2]\n    {MULTIPLIER}: [3, 4]"
    )
    plan = load(text).plan
    assert plan.columns == ["rider_count", "subjects_count", "multiplier"]
    assert [c.values for c in plan.conditions] == [[1, 2, 3], [1, 2, 4], [6, 2, 3], [6, 2, 4]]


def test_swept_text_is_one_condition(load):
    (condition,) = load(grid('agents.subjects.policy.prompt: "abc"')).plan.conditions
    assert condition.spec.groups[0].policy.params["prompt"] == "abc"


def test_a_repeated_condition_runs_once_with_a_notice(load):
    plan, notices = load(grid(f"{MULTIPLIER}: [2, 3, 2.0]"))
    assert len(plan.conditions) == 2
    assert "runs once" in notices[0]


@pytest.mark.parametrize(
    "value", ["a=b", "1,6", "x y", "a/b", "a: b # c", "{{ step }}", "NO", "it's"]
)
def test_set_takes_a_value_whole(value, load):
    (condition,) = load(sets=[f"agents.subjects.policy.prompt={value}"]).plan.conditions
    assert condition.spec.groups[0].policy.params["prompt"] == value


def test_flags_override_the_grid(load):
    text = grid(f"{MULTIPLIER}: [3, 4]")
    assert ids(load(text, sets=[f"{MULTIPLIER}=2"])) == ids(load())
    assert ids(load(text, sweeps=[f"{MULTIPLIER}=4,3"])) == ids(load(text))[::-1]
    swept = load(sweeps=["agents.rider.policy=random,{type: scripted, actions: [1, 2]}"])
    assert [c.spec.groups[1].policy.name for c in swept.plan.conditions] == ["random", "scripted"]


@pytest.mark.parametrize(
    ("sets", "sweeps", "message"),
    [
        (["sede=1"], [], "--set sede: the experiment has no key 'sede'. Did you mean 'seed'?"),
        (["multipler=2"], [], "no key or parameter 'multipler'. Did you mean 'multiplier'?"),
        (["agents.subjects.policy.prompt=Hi {agent}"], [], "Write {{ agent }}."),
        (["seed"], [], "--set takes PATH=VALUE"),
        ([f"{MULTIPLIER}=1,6"], [], "decimal comma"),
        ([], ["seed=1,x"], "--sweep seed: seed must be a whole number"),
        ([], ["seed=1,,2"], "a value is empty"),
        (["agents.rider.policy.action=1"], ["agents.rider.policy=random"], "would undo --set"),
    ],
)
def test_a_mistake_in_a_flag_names_the_flag(sets, sweeps, message, load):
    with pytest.raises(InputError) as error:
        load(sets=sets, sweeps=sweeps)
    assert message in str(error.value)
