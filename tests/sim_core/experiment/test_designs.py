"""The designs under `sweep`."""

import io
import json
import math

import numpy as np
import openpyxl
import pytest

from sim_core.errors import InputError
from sim_core.resolve.reading import resolve

FILE = """steps: 2
environment:
  public_goods: {multiplier: 1.5}
agents:
  Free Riders: {count: 2, policy: {type: constant, action: 0}}
  subjects: {count: 2, policy: {type: llm, prompt: Choose.}}
models:
  main: {model: openai/a}
sweep:
"""
M, E = "environment.public_goods.multiplier", "environment.public_goods.endowment"
COUNT, PROMPT = "agents.Free Riders.count", "agents.subjects.policy.prompt"
CLEAN = f"label,{M},{COUNT},{PROMPT}\nlow,1.25,2,Café?\nhigh,2,3,Tea?\n"


@pytest.fixture
def load(tmp_path):
    def load(*lines, table=None, sets=(), sweeps=()):
        if table is not None:
            (tmp_path / "c.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        file = tmp_path / "e.yaml"
        file.write_text(FILE + "".join(f"  {line}\n" for line in lines))
        return resolve(file, sets, sweeps)

    return load


def values(resolved):
    return [condition.values for condition in resolved.plan.conditions]


def ids(resolved):
    return [run.run_id for run in resolved.plan.runs()]


def sample(method="lhs", n=8, ranges=None, **more):
    given = {"method": method, "n": n, "ranges": ranges or {M: [1, 2]}, **more}
    return f"sample: {json.dumps(given)}"


def test_designs_given_together_are_crossed_and_then_thinned(load):
    found = load(
        f"zip: {{label: [small, NO], {COUNT}: [1, 5], models.main.model: [openai/a, openai/b]}}",
        f"grid: {{{M}: [1, 2, 3]}}",
        f"exclude: [{{label: NO, {M}: [1, 2.0]}}, {{{M}: 3, {COUNT}: 1}}]",
    )
    assert found.plan.columns == ["multiplier", "label", "count", "model"]
    assert [(c.label, c.spec.groups[0].count) for c in found.plan.conditions] == [
        ("small, multiplier=1", 1),
        ("small, multiplier=2", 1),
        ("NO, multiplier=3", 5),
    ]
    assert found.plan.conditions[2].spec.models["main"]["model"] == "openai/b"
    assert [part["kind"] for part in found.plan.design["parts"]] == ["grid", "zip"]


def test_a_gap_in_a_table_keeps_the_files_value(load):
    written = load(f"table: [{{label: control}}, {{label: rich, {E}: 50}}, {{label: up, {M}: 3}}]")
    assert values(written) == [["control", None, 1.5], ["rich", 50, 1.5], ["up", None, 3]]
    read = load("table: c.csv", table=f"condition,{E},{M}\ncontrol,,\nrich,50,\nup,,3\n")
    assert (values(read), ids(read)) == (values(written), ids(written))


def workbook():
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [["label", M, COUNT, PROMPT], ["low", 1.25, 2, "Café?"], ["high", 2, 3.0, "Tea?"]]:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


@pytest.mark.parametrize(
    "table",
    [
        CLEAN.replace(",", ";").replace("1.25", "1,25").encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        "\ufeffMy conditions\n\n" + CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace(M, f" {M.upper()} ").replace("Free Riders.", "free riders . "),
        CLEAN.replace(",2,C", ",2.0,C"),
        workbook(),
    ],
    ids=["semicolons", "tabs", "title", "headers", "pandas", "xlsx"],
)
def test_a_table_as_people_save_it_gives_the_same_runs(table, load):
    clean, found = load("table: c.csv", table=CLEAN), load("table: c.csv", table=table)
    assert values(clean) == [["low", 1.25, 2, "Café?"], ["high", 2, 3, "Tea?"]]
    assert (values(found), ids(found)) == (values(clean), ids(clean))


def test_what_a_table_leaves_open_is_noticed(load):
    found = load("table: c.csv", table=f"{M};{E};Notes\n1,5;1.200;first\n;30;second\n")
    assert values(found) == [[1.5, 1200], [1.5, 30]]
    for words in ("taken for notes", "empty cells leave", "1.200 is taken to separate thousands"):
        assert words in " ".join(found.notices)


def test_a_tables_text_is_kept_as_typed(load):
    texts = ["NA", "01234", "Null", "{braces}", "=1+1", "</script>", "true", "12"]
    for header in ("label", PROMPT, "agents.subjects.policy.system"):
        table = f"{header},seed\n" + "".join(f"{text},0{n}0\n" for n, text in enumerate(texts))
        assert values(load("table: c.csv", table=table)) == [
            [text, 10 * n] for n, text in enumerate(texts)
        ]


def test_a_cell_can_hold_a_policy(load):
    table = 'agents.subjects.policy\nrandom\n"{type: scripted, actions: [1, 2]}"\n'
    assert values(load("table: c.csv", table=table)) == [
        ["random"],
        [{"type": "scripted", "actions": [1, 2]}],
    ]


def test_a_latin_hypercube_covers_every_kind_of_range_evenly(load):
    ranges = {
        M: [1, 2],
        "models.main.temperature": {"low": 0.001, "high": 10, "log": True},
        E: {"low": 5, "high": 8, "integer": True},
        COUNT: [1, 2],
        PROMPT: ["a", "b"],
    }
    real, logged, whole, count, choice = zip(*values(load(sample(ranges=ranges))), strict=True)
    assert sorted(int((x - 1) * 8) for x in real) == list(range(8))
    assert sorted(int((math.log10(x) + 3) * 2) for x in logged) == list(range(8))
    assert sorted(whole) == [5, 5, 6, 6, 7, 7, 8, 8]
    assert sorted(count) == [1] * 4 + [2] * 4
    assert sorted(choice) == ["a"] * 4 + ["b"] * 4


@pytest.mark.parametrize("method", ["random", "lhs", "sobol", "saltelli"])
def test_a_sample_depends_on_its_seed_and_not_on_the_order_of_keys(method, load):
    ranges = {M: [1, 2], "models.main.temperature": [0, 1]}
    found = load(sample(method, 4, ranges))
    assert len(ids(found)) == (16 if method == "saltelli" else 4)
    assert ids(load(sample(method, 4, dict(reversed(ranges.items()))))) == ids(found)
    assert values(load(sample(method, 4, ranges), sets=["seed=1"])) != values(found)
    assert values(load(sample(method, 4, ranges, seed=0), sets=["seed=1"])) == values(found)
    if method != "lhs":
        assert {*ids(load(sample(method, 8, ranges)))} > {*ids(found)}


def test_a_sample_is_pinned_so_that_an_upgrade_cannot_orphan_its_runs_unseen(load):
    firsts = [values(load(sample(m, 2)))[0][0] for m in ("random", "lhs", "sobol", "saltelli")]
    assert firsts == [1.63696169, 1.02853122, 1.40994959, 1.40994959]


def test_saltellis_points_differ_from_a_in_one_range_each(load):
    ranges = {M: [1, 2], "models.main.temperature": [0, 1]}
    a, first, second, b = np.array(values(load(sample("saltelli", 1, ranges)))).tolist()
    assert (first, second) == ([b[0], a[1]], [a[0], b[1]])


def test_flags_take_a_path_out_of_any_design(load):
    zipped = f"zip: {{{M}: [1, 2], {E}: [10, 30]}}"
    assert values(load(zipped, sets=[f"{M}=3"])) == [[10], [30]]
    assert values(load(zipped, f"exclude: [{{{M}: 3, {E}: 10}}]", sets=[f"{M}=3"])) == [[30]]
    assert values(load(zipped, f"exclude: [{{{M}: 1}}]", sweeps=[f"{M}=4"])) == [[4, 10], [4, 30]]
    assert values(load(sample(), sweeps=[f"{M}=4,5"])) == [[4], [5]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([f"zip: {{{M}: [1, 2], {E}: [1]}}"], "e.yaml:10: the lists of a zip must be equally long"),
        ([f"zip: {{{M}: [1]}}", f"grid: {{{M}: [2]}}"], "multiplier is swept twice"),
        ([f"zip: {{label: [a, a], {M}: [1, 2]}}"], "two different conditions have the label 'a'"),
        (["zip: {label: [a, b]}"], "labels alone"),
        (["zip: {agents.subjects.isolation: [process]}"], "cannot be swept"),
        (["zip:"], "zip is empty"),
        (["zap: {}"], "Did you mean 'zip'?"),
        (["table: []"], "give a file's name, or a list of mappings"),
        (["table: d.csv"], "e.yaml:10: sweep.table: cannot read 'd.csv'"),
        (["table:", f"- {{{M}: 1}}", f"- {{{M}: x}}"], "e.yaml:12: environment.public_goods.mu"),
        (["grid: {seed: [1]}", "exclude: [{sed: 1}]"], "no key 'sed'. Did you mean 'seed'?"),
        (["grid: {seed: [1, 2]}", "exclude: [{seed: 3}]"], "e.yaml:11: seed is never 3"),
        (["grid: {seed: [1, 2]}", "exclude: [{seed: [1, 2]}]"], "exclude leaves no condition"),
        (["grid: {seed: [1, 2]}", "exclude: [{}]"], "must not be empty"),
        ([sample(), f"exclude: [{{{M}: [1, 1.5]}}]"], "Narrow the range"),
        ([sample("latin")], "'random', 'lhs', 'sobol' or 'saltelli'"),
        ([sample(n=0)], "sweep.sample.n must be at least 1"),
        ([sample("saltelli", 10**12)], "3,000,000,000,000 conditions, more than the limit"),
        ([sample(n=60_000), "grid: {seed: [1, 2]}"], "120,000 conditions, more than the limit"),
        ([sample(ranges={M: [2, 1]})], "must be below"),
        ([sample(ranges={M: [1, 1, 2, 5]})], "Write decimals with a point"),
        ([sample(ranges={M: [1, "x"]})], "must be a number"),
        ([sample(ranges={M: {"low": 0, "high": 1, "log": True}})], "must lie above 0"),
        ([sample(ranges={M: {"low": 0, "hihg": 1}})], "Did you mean 'high'?"),
        ([sample(ranges={M: {"low": 0, "high": 1.5, "integer": True}})], "whole numbers"),
        ([sample(ranges={E: [10, 20]})], "integer: true"),
    ],
)
def test_a_mistake_in_a_design_is_named_with_its_line(lines, message, load):
    with pytest.raises(InputError) as refused:
        load(*lines)
    assert message in str(refused.value)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (f"{M},seed\n1,1\nx,2\n", "c.csv, row 2 below the header: environment.public_goods.mul"),
        (f'{M},seed\n"1,6",1\n', "has a decimal comma"),
        (f'{COUNT},seed\n"1,200",1\n', "or 1200 if the comma separates thousands"),
        (f"{COUNT},seed\n1.000,1\n", "must be a whole number"),
        ("multipler,seed\n1,1\n", "no key or parameter 'multipler'. Did you mean 'multiplier'?"),
        (f"{M}r,seed\n1,1\n", "Did you mean 'multiplier'?"),
        ("label,seed\na,1\n,2\n", "row 2 below the header: this condition has no label"),
        ("seed\n" + "1\n" * 100_001, "100,001 conditions, more than the limit"),
    ],
    ids=range(8),
)
def test_a_mistake_in_a_table_is_named_with_its_row(table, message, load):
    with pytest.raises(InputError) as refused:
        load("table: c.csv", table=table)
    assert message in str(refused.value)
