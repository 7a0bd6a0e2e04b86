import contextlib
import csv
import io

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim_core.errors import InputError
from sim_core.experiment.tables import read_table
from tests.support.experiments import model_game, plugin_game

CLEAN = "full_name,country,postcode,income\nNull,NA,01234,1.5\nZoë,DE,99999,20\n"
ROWS = [["Null", "NA", "01234", "1.5"], ["Zoë", "DE", "99999", "20"]]


def workbook(rows, formats=None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for cell, number_format in (formats or {}).items():
        book.active[cell].number_format = number_format
    book.create_sheet("Read me", 0).append(["Made in May."])
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.replace(",", ";").replace("1.5", "1,5").encode("cp1252"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        f"sep=;\n{CLEAN.replace(',', ';')}".encode("utf-8-sig"),
        f"Our villagers,,,\n\n{CLEAN}\n,,,\n".replace("\nZo", "\n\nZo").encode(),
        CLEAN.replace("full_name,country", " Full Name , COUNTRY").encode(),
        f",{CLEAN}".replace("\nNull", "\n0,Null").replace("\nZo", "\n1,Zo").encode(),
        workbook(
            [
                ["Villagers"],
                [],
                CLEAN.split()[0].split(","),
                ["Null", "NA", 1234, 1.5],
                ["Zoë", "DE", 99999, 20],
            ],
            {"C4": "00000"},
        ),
    ],
    ids=range(8),
)
def test_a_table_is_the_same_however_it_was_saved(content):
    table, _ = read_table(content, "f")
    assert (table.columns, table.rows) == (["full_name", "country", "postcode", "income"], ROWS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "needs a header"),
        (b"name,age\n", "at least one row"),
        (b"name,Name\na,b\n", "two columns are named 'name'"),
        (b"name,age\na,1\nb,2\nc,3,4\n", "f:4: '4' is in column 3"),
        (b'name,age\n"a,1\nb,2\n', "f:2: .*quotes"),
        (b"name,age\na,1\nTotal,1\n", "f:3: .* no row of data"),
        (b"age,pay\nyears,EUR\n1,2\n3,4\n", "f:2: .* looks like units"),
        (b"1,2\n3,4\n", "should be a header"),
        (b"PK\x03\x04 torn", "not a workbook"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read_table(content, "f")


CELLS = st.text('ab ,;\t"\n{}=<', max_size=8).map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS, CELLS).map(list), min_size=1), st.sampled_from(",;\t"))
def test_any_cells_come_back_as_they_were_written(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["one", "two", "three"], *rows])
    assert read_table(text.getvalue().encode(), "f")[0].rows == rows


@given(st.binary())
def test_any_bytes_give_a_table_or_a_message(content):
    with contextlib.suppress(InputError):
        table, _ = read_table(content, "f")
        assert all(len(row) == len(table.columns) for row in table.rows)


def test_personas_stay_text_in_prompts_and_tables(server, sweep, tmp_path):
    odd = '{x} {{ 7*7 }} </script> =1+1 "q"\nline'
    with (tmp_path / "p.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [["Bio", "postcode", "age", "group"], [odd, "01234", 30, "NA"], ["b", "2", "", "x"]]
        )
    game = model_game(server, steps=1)
    game["agents"]["subjects"]["personas"] = "p.csv"
    game["agents"]["rules"] = {"policy": "random"}
    swept = sweep(game)
    assert f"bio: {odd}\npostcode: 01234\nage: 30" in swept.column("calls", "prompt")[0]
    rows = [
        [row[k] for k in ("bio", "postcode", "age", "persona_group")]
        for row in swept.rows("agents")
    ]
    assert rows == [[odd, "01234", 30, "NA"], ["b", "2", None, "x"], [None] * 4]


def test_the_cells_make_the_id_and_too_few_rows_need_sampling(sweep, tmp_path):
    def with_personas(personas, count=2):
        return plugin_game("commons", steps=1) | {
            "agents": {"a": {"count": count, "policy": "idle", "personas": personas}}
        }

    for name, text in {
        "a": CLEAN,
        "b": CLEAN.replace(",", "\t"),
        "c": CLEAN.replace("20", "n/a"),
    }.items():
        (tmp_path / name).write_text(text)
    first = sweep(with_personas("a")).run["run_id"]
    assert (
        sweep(with_personas("b")).run["run_id"] == first != sweep(with_personas("c")).run["run_id"]
    )
    both = sweep(with_personas("a") | {"sweep": {"grid": {"agents.a.personas": ["a", "c"]}}})
    assert sorted(both.column("agents", "income")) == ["1.5", "1.5", "20", "n/a"]

    with pytest.raises(InputError, match="has 2 rows for 50 agents"):
        sweep(with_personas("a", 50))
    draw = {
        "age": {"integer": [18, 20]},
        "wit": {"normal": [0, 1]},
        "pet": {"choices": ["cat", "dog"], "weights": [1, 0]},
    }
    sampled = sweep(with_personas({"file": "a", "sample": True, "draw": draw}, 50))
    found = [set(sampled.column("agents", name)) for name in ("country", "age", "pet")]
    assert found == [{"NA", "DE"}, {18, 19, 20}, {"cat"}]
    assert abs(sum(sampled.column("agents", "wit"))) < 25
