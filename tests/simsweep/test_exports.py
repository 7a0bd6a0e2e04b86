import csv
import zipfile

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pyreadstat
import pytest

import simsweep
from tests.support.experiments import rule_game
from tests.support.studies import answer, prefers_doctors, run, vignette

HOSTILE = '=HYPERLINK("x") é\x07 _x0041_ ' + "long " * 500


@pytest.fixture
def study(server, tmp_path):
    server.behaviour = lambda seen: (
        answer(HOSTILE) if "Why" in seen.prompt else prefers_doctors(seen)
    )
    survey = {
        "support": {"question": "Admit?", "scale": [1, 7], "labels": {1: "never", 7: "surely"}},
        "vote": {"question": "Vote?", "options": ["admit", "=reject"], "shuffle": True},
        "in": {"question": "Why?"},
        "all": {"question": "Which?", "options": ["a", "b"], "several": True},
    }
    sweep = {"grid": {"models.default.temperature": [0, 1]}}
    return run(vignette(server, survey, count=8, sweep=sweep), tmp_path)


def test_every_format_has_a_row_for_each_agent_with_its_condition_and_its_text(study, tmp_path):
    for ending in ("csv", "parquet", "xlsx", "dta", "sav"):
        assert simsweep.export(study.out, tmp_path / f"wide.{ending}") == 16
    wide = pq.read_table(tmp_path / "wide.parquet").to_pandas()
    stored = study.query("from surveys where question = 'support'", to="pandas")
    both = wide.merge(stored, on=["run_id", "agent"])
    assert (both.support == both.answer_value).all() and len(both) == 16
    assert {*wide["in"]} == {HOSTILE} and {*wide.temperature} == {0, 1}
    assert (wide.all_a.sum(), wide.all_b.sum()) == (16, 0)

    with (tmp_path / "wide.csv").open(newline="") as file:
        assert {row["in"] for row in csv.DictReader(file)} == {f"'{HOSTILE}"}
    sheet = openpyxl.load_workbook(tmp_path / "wide.xlsx")["data"]
    assert not any(cell.data_type == "f" for row in sheet for cell in row)
    cell = sheet.cell(2, [*wide.columns].index("in") + 1).value
    assert openpyxl.utils.escape.unescape(cell) == HOSTILE or cell == HOSTILE

    for read in (pyreadstat.read_dta, pyreadstat.read_sav):
        frame, meta = read(tmp_path / f"wide.{read.__name__[-3:]}")
        assert meta.variable_value_labels["support"] == {1: "never", 7: "surely"}
        assert [*frame.vote.map(meta.variable_value_labels["vote"])] == [*wide.vote]
        assert [*frame.job.map(meta.variable_value_labels["job"])] == [*wide.job]
        assert {*frame.v_in.str.strip()} == {HOSTILE.strip()}
        assert meta.column_names_to_labels["support"] == "Admit?"
    assert len(pd.read_stata(tmp_path / "wide.dta")) == 16

    simsweep.export(study.out, tmp_path / "runs.parquet", per="run")
    runs = pq.read_table(tmp_path / "runs.parquet").to_pandas().set_index("run_id")
    assert runs.support.to_dict() == wide.groupby("run_id").support.mean().to_dict()


def test_the_methods_page_opens_with_a_paragraph_and_counts_who_answered(study, tmp_path):
    simsweep.bundle(study.out, tmp_path / "study.zip")
    page = zipfile.ZipFile(tmp_path / "study.zip").read("methods.md").decode()
    assert page.split("\n\n")[1].startswith("We surveyed 8 simulated respondents")
    assert (
        "| `temperature=0, job=doctor, origin=Mexico` | `vote` | 2 | 2 | 0 | 0 | 0 | 0 | 0 |"
        in page
    )
    assert simsweep.replay(tmp_path / "study.zip")["identical"]


def test_a_world_is_exported_by_run_agent_and_step(lab):
    results = run(rule_game(), lab.folder)
    sizes = {"run": 4, "agent": 16, "step": 20}
    for per, size in sizes.items():
        assert (
            lab.call("export", "out", f"{per}.dta", f"--per={per}", "--json").json["rows"] == size
        )
        assert {*pd.read_stata(lab.folder / f"{per}.dta").multiplier} == {1.2, 2.0}
    agents = pd.read_stata(lab.folder / "agent.dta")
    mean = results.query("select avg(reward) from decisions")[0][0].as_py()
    assert agents.mean_reward.mean() == pytest.approx(mean)
    with pytest.raises(simsweep.InputError, match=r"ends in .csv, .parquet, .xlsx, .dta or .sav"):
        simsweep.export(results.out, lab.folder / "wide.txt")


def test_answers_keep_their_names_and_long_ones_fit_stata(server, tmp_path):
    server.behaviour = lambda seen: answer(7)
    (tmp_path / "people.csv").write_text("age,support\n30,1\n40,2\n")
    question = {"question": "Admit?", "scale": [1, 7], "labels": {7: "surely"}}
    survey = {"support": question, "support_for_admitting_the_applicant_at_once": question}
    personas = {"file": "people.csv", "show": ["age"]}
    results = run(vignette(server, survey, count=None, personas=personas), tmp_path)
    simsweep.export(results.out, tmp_path / "wide.dta")
    frame, meta = pyreadstat.read_dta(tmp_path / "wide.dta")
    assert ([*frame.support], [*frame.persona_support]) == ([7, 7], [1, 2])
    assert meta.variable_value_labels["support_for_admitting_the_ap"] == {7: "surely"}
