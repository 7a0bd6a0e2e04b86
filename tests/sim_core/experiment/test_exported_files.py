"""Tables as survey tools, scripts and old spreadsheets write them."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simsweep
from sim_core.errors import InputError
from sim_core.experiment.tables import read_table
from tests.support.bundles import Contents

QUALTRICS = """ResponseId,Q1,Q2
Response ID,How old are you?,What work do you do?
"{""ImportId"":""_recordId""}","{""ImportId"":""QID1_TEXT""}","{""ImportId"":""QID2""}"
R_1,34,baker
R_2,58,pilot
"""
CHINESE = "name,job,city\n小明,教师,北京\n小红,医生,上海\n小刚,司机,广州\n"
POLISH = "name,city\nŁukasz,Łódź\nAla,Gdańsk\n"


def people(personas, **group):
    agents = {"people": {"policy": "idle", "personas": personas, **group}}
    return {"steps": 1, "environment": "commons", "agents": agents}


@pytest.fixture
def read(sweep, tmp_path):
    """Return the personas that a file gives a group without a count, and the notices."""

    def read(name, content, **keys):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        rows = sweep(people({"file": name, **keys})).rows("agents")
        notices = simsweep.check(tmp_path / "experiment.yaml")["notices"]
        return [dict([*row.items()][3:-3]) for row in rows], " ".join(notices)

    return read


@pytest.mark.parametrize("rows", [200, 3])
def test_a_persona_file_gives_an_agent_for_each_row(rows, read):
    found, notices = read("p.csv", "age\n" + "".join(f"{n}\n" for n in range(rows)))
    assert (found, notices) == ([{"age": n} for n in range(rows)], "")


def test_a_count_or_sampling_overrules_the_rows_and_each_condition_has_its_own(sweep, tmp_path):
    (tmp_path / "a.csv").write_text("name\nAda\nBo\nCy\n")
    (tmp_path / "b.csv").write_text("name\nDi\nEd\n")
    assert sweep(people("a.csv")).run["run_id"] == sweep(people("a.csv", count=3)).run["run_id"]
    assert len(sweep(people({"file": "a.csv", "sample": True})).rows("agents")) == 1
    assert sweep(people("a.csv", count=1)).column("agents", "name") == ["Ada"]
    assert "has 3 rows" in simsweep.check(tmp_path / "experiment.yaml")["notices"][0]
    grid = {"sweep": {"grid": {"agents.people.personas": ["a.csv", "b.csv"]}}}
    assert len(sweep(people("a.csv") | grid).rows("agents")) == 5


@pytest.mark.parametrize("lines", [(0, 1, 2, 3, 4), (0, 1, 3, 4), (0, 2, 3, 4)])
def test_the_further_header_rows_of_qualtrics_are_nobody(lines, read):
    found, notices = read("p.csv", "\n".join(QUALTRICS.split("\n")[n] for n in lines))
    assert [(one["q1"], one["q2"]) for one in found] == [(34, "baker"), (58, "pilot")]
    assert "Qualtrics" in notices


def test_the_second_header_row_of_surveymonkey_is_nobody(read):
    found, notices = read("p.csv", "Id,Bicycle,Age\n,Response,Response\n901,Yes,30\n902,No,18\n")
    assert found == [
        {"id": 901, "bicycle": "Yes", "age": 30},
        {"id": 902, "bicycle": "No", "age": 18},
    ]
    assert "SurveyMonkey" in notices
    found, _ = read(
        "q.csv",
        "Id,Pets,,,,,Why\n,Cat,Dog,Ox,Elk,Emu,Open-Ended Response\n" + "7,a,b,c,d,e,So\n" * 3,
    )
    assert list(found[0]) == [
        "id",
        *(f"pets_{p}" for p in ("cat", "dog", "ox", "elk", "emu")),
        "why",
    ]


@pytest.mark.parametrize("first", ["Ada,Refused,Prefer not to say", "Ada,über 65,keine Angabe"])
def test_a_first_person_may_answer_in_words(first, read):
    found, _ = read("p.csv", f"name,age,income\n{first}\nBo,44,21000\nCy,31,35000\n")
    assert [list(one.values()) for one in found[:2]] == [first.split(","), ["Bo", "44", "21000"]]


@pytest.mark.parametrize("first", [",Jahre,Euro", "text,(years),(EUR)", "Full name,Your age,Pay"])
def test_a_row_of_units_or_labels_is_refused(first, read):
    with pytest.raises(InputError, match=r"p.csv:2: .* looks like units"):
        read("p.csv", f"name,age,income\n{first}\nBo,44,21000\nCy,31,35000\n")


RECORDS = [{"Name": "Ada", "age": 34}, {"Name": "Bo", "age": None}, {"age": 27, "Name": "Cy"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.json", json.dumps(RECORDS, indent=2)),
        ("p.json", json.dumps({"version": 2, "people": RECORDS})),
        ("p.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))),
        ("p.txt", "\n".join(map(json.dumps, RECORDS))),
    ],
)
def test_personas_come_as_json_and_have_the_id_of_their_cells(name, text, read, sweep):
    assert read(name, text) == read("p.csv", "name,age\nAda,34\nBo,\nCy,27\n")
    assert sweep(people(name)).run["run_id"] == sweep(people("p.csv")).run["run_id"]


def test_json_values_stay_as_typed():
    text = b'{"pay": 1.50, "ok": false, "pets": ["cat", 2], "home": {"zip": "01234"}}\n{"pay": 1e3}'
    assert read_table(text, "f")[0].records() == [
        {"pay": "1.50", "ok": "false", "pets": "cat, 2", "home_zip": "01234"},
        {"pay": "1e3", "ok": "", "pets": "", "home_zip": ""},
    ]
    for text in (b'{"persona": "A baker"}\n{"persona": "A cook"}\n', b'["A baker", "A cook"]'):
        assert read_table(text, "f.json")[0].records() == [
            {"persona": "A baker"},
            {"persona": "A cook"},
        ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1}\n{"a": 2,}\n', "f.json:2: this is not valid JSON"),
        ('{"a": 1}\n\n{"a": 2, "a": 3}\n', "f.json:3: the key 'a' is given twice"),
        ('{"a": 1, "A": 2}', "two are alike"),
        ('{"name": {"0": "Ada"}, "age": {"0": 3}}', "unclear what the rows"),
        ('[["a"], ["b"]]', "is no row"),
        ('{"a": "\\ud800"}', "half a character"),
        ('[{"a": ' + "[" * 50 + "]" * 50 + "}]", "nesting"),
        ("[" * 100_000, "nesting"),
        ("[]", "at least one row"),
    ],
    ids=range(9),
)
def test_json_that_could_be_misread_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_table(text.encode(), "f.json")


@given(
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.text(max_size=3),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner),
        max_leaves=10,
    )
)
def test_any_json_gives_a_table_or_a_message(value):
    with contextlib.suppress(InputError):
        table, _ = read_table(json.dumps(value).encode(), "f.json")
        assert table.rows and all(len(row) == len(table.columns) for row in table.rows)


@pytest.mark.parametrize(
    ("text", "encoding", "named"),
    [
        (CHINESE, "gbk", "GB18030"),
        ("name,job\n田中,教師\nさとう,医者\n", "cp932", "CP932"),
        *(
            (f"name,job\r\n{name},x\r\n", "cp1252", "Windows-1252")
            for name in ("René", "Søren", "Muñoz", "£300", "it\u2019s", "Éric", "20°C")
        ),
    ],
)
def test_a_file_that_is_not_unicode_is_read_with_a_notice(text, encoding, named, read):
    found, notices = read("p.csv", text.encode(encoding))
    assert (found, "") == read("q.csv", text)
    assert f"is read as {named}" in notices and "encoding: NAME" in notices


def test_an_encoding_can_be_given_and_changes_no_id(read, sweep):
    assert read("p.csv", POLISH.encode("cp1250"), encoding="cp1250") == read("q.csv", POLISH)
    given = people({"file": "p.csv", "encoding": "windows-1250"})
    assert sweep(given).run["run_id"] == sweep(people("q.csv")).run["run_id"]
    with pytest.raises(InputError, match=r"p.csv:2: this is not utf-8 text"):
        sweep(people({"file": "p.csv", "encoding": "utf-8"}))
    for name in ("klingon", "base64"):
        with pytest.raises(InputError, match="encoding: give an encoding"):
            sweep(people({"file": "p.csv", "encoding": name}))


def test_every_named_file_takes_an_encoding_and_its_bundle_runs_again(sweep, tmp_path):
    files = {"p.csv": POLISH, "c.csv": "label,seed\nŁódź,1\n", "e.txt": "Ala Łukasz\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text, "cp1250")
    personas, table, edges = ({"file": name, "encoding": "cp1250"} for name in files)
    swept = sweep(
        people(personas) | {"environment": {"network": {"edges": edges}}, "sweep": {"table": table}}
    )
    assert (swept.run["label"], swept.run["mean_degree"]) == ("Łódź", 1)

    simsweep.bundle(swept.out, tmp_path / "study.zip")
    for name, content in Contents(tmp_path / "study.zip").items():
        (file := tmp_path / "unzipped" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    study = tmp_path / "unzipped/experiment"
    again = sweep((study / "experiment.yaml").read_text(), folder=study)
    assert again.digests == swept.digests and again.run["label"] == "Łódź"


@pytest.mark.parametrize(
    ("design", "text"), [("grid", "Tax,Rent,Parks"), ("zip", "Tax; Rent; Parks")]
)
def test_values_without_brackets_get_a_notice(design, text, lab):
    game = {"steps": 1, "environment": "pairwise_opinions"}
    game["agents"] = {"all": {"count": 2, "policy": "compromise"}}
    lab.write(game | {"sweep": {design: {"environment.pairwise_opinions.topic": text}}})
    (notice,) = simsweep.check(lab.file)["notices"]
    assert "write [Tax, Rent, Parks]" in notice
