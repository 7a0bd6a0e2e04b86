"""What the report says, read from its HTML."""

import html
import json
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import simsweep
from benchmarks.fake_model import Say
from sim_core.errors import InputError, without_paths
from sim_core.report import transcripts
from sim_core.report.wording import dollars
from sim_core.store.layout import open_folder
from simsweep.reporting import report_after_run
from tests.support.experiments import model_game, plugin_game, rule_game, world_with

MULTIPLIER = "environment.public_goods.multiplier"
A, B = "environment.world.a", "environment.world.b"


class Page:
    def __init__(self, swept):
        simsweep.report(swept.out)
        self.html = (swept.out / "report.html").read_text().partition("</main>")[0]
        prose = re.sub(r"<(script|style)\b.*?</\1>|<[^>]*>", " ", self.html, flags=re.S)
        self.text = " ".join(html.unescape(prose).split())

    def data(self, after):
        rest = self.html[self.html.index(after) :]
        return json.loads(re.search(r'application/json">(.*?)</script>', rest, re.S)[1])

    def figure(self, title):
        return self.data(f'class="title">{title}<')["data"]

    def line(self, title, name):
        return [trace for trace in self.figure(title) if trace.get("name") == name][-1]


@pytest.fixture
def page_of(sweep):
    """Give the report on a world whose metric `y` is this expression, of `a`, `b` and `noise`."""

    def run(y, design=None, replicates=4, more="", **changes):
        source = world_with(f"""
    a: float = 0
    b: float = 0
    def metrics(self):
        a, b, noise, step = self.a, self.b, self.rng.random(), self.now.step
        return {{"y": {y}}}
{more}""")
        changes |= {"sweep": design} if design else {}
        return Page(sweep(plugin_game(replicates=replicates, **changes), plugin=source))

    return run


def test_the_answer_and_the_band_are_scipys(sweep):
    swept = sweep(rule_game(replicates=6))
    page = Page(swept)
    low, high = np.reshape(swept.column("runs", "mean_payoff"), (2, 6))
    ends = stats.ttest_rel(high, low).confidence_interval()
    assert "mean_payoff rises with multiplier" in page.text
    said = re.search(r"\(95% interval ([\d.]+) to ([\d.]+);", page.text).groups()
    assert list(map(float, said)) == pytest.approx(ends, abs=0.051)
    assert "Final mean_contribution differs between replicates only" in page.text
    band = page.figure("mean_payoff, by multiplier")[1]
    assert band["y"][4:6] == pytest.approx(stats.ttest_1samp(high, 0).confidence_interval())


@pytest.mark.parametrize(
    ("y", "said"),
    [
        ("-a * (3 + noise)", "y falls with a"),
        ("(a == 1) * (3 + noise)", "y depends on a"),
        ("np.sin(1000 * noise * (a + 1))", "y shows no clear change with a"),
        ("2 * a", "a difference of +4.00 in every replicate"),
        ("7", "Final y is 7 in all 12 finished runs."),
        ("float('nan')", "No finished run ends with a finite value of y."),
        ("None if a == 0 else a + noise", "no run of the baseline has a value"),
        ("float('inf') if a == 2 else 1e300 * a * noise", "Runs without a finite value"),
    ],
)
def test_the_words_follow_the_data(page_of, y, said):
    page = page_of(y, {"grid": {A: [0, 1, 2]}})
    assert said in page.text
    assert not re.search(r"\b(nan|inf|None)\b", page.text)


def test_two_replicates_that_differ_alike_are_no_clear_finding(page_of):
    said = "y by a ranges from 0.00 to 1.00, but 2 replicates are too few to tell whether that is"
    assert said in page_of("a", {"grid": {A: [0, 1]}}, 2).text


def test_a_hypothesis_gives_its_difference_and_interval_to_the_same_decimals(page_of):
    claims = {"more": {"metric": "y", "by": "a", "expect": "higher"}}
    page = page_of("a * (3 + noise)", {"grid": {A: [0, 1]}}, hypotheses=claims)
    assert re.search(r"difference is \+3\.\d\d \(95% interval \d\.\d\d to \d\.\d\d;", page.text)


def test_the_title_is_the_question_that_opens_the_file(sweep):
    page = Page(sweep("# Does it pay to give? Let us see.\n" + json.dumps(rule_game())))
    assert "<h1>Does it pay to give?</h1>" in page.html


def test_wordings_go_by_where_they_differ_and_a_count_by_its_group(sweep):
    told = [f"You are about to play a game with others, the {name} Game." for name in "AB"]
    grid = {"events.0.tell": told, "agents.erratic.count": [1, 3]}
    page = Page(sweep(rule_game(events=[{"at": 1, "tell": "x"}], sweep={"grid": grid})))
    assert "tell “…the A Game.” and “…the B Game.”" in page.text
    assert "mean_payoff, by erratic.count" in page.text
    assert "The lines coincide." in page.text


def test_a_small_cost_has_three_digits():
    costs = [dollars(usd) for usd in (0, 4e-8, 0.058994, 0.09999, 1234.5)]
    assert costs == ["$0.00", "$0.00000004", "$0.059", "$0.10", "$1,234.50"]


def test_a_band_narrows_to_the_line_where_the_runs_agree(sweep):
    body = "    def metrics(self):\n        return {'y': self.rng.random() * (self.now.step == 2)}"
    band = Page(sweep(plugin_game(replicates=4), plugin=world_with(body))).figure("y")[0]
    assert band["x"] == [1, 2, 3, 3, 2, 1, None]
    assert [band["y"][at] for at in (0, 2, 3, 5)] == [0] * 4
    assert band["y"][1] < band["y"][4]


def test_the_band_of_two_replicates_spans_them(sweep):
    source = world_with("    def metrics(self):\n        return {'y': self.rng.random()}")
    swept = sweep(plugin_game(replicates=2), plugin=source)
    band = [y for y in Page(swept).figure("y")[0]["y"] if y is not None]
    assert sorted(band) == pytest.approx(sorted(swept.column("metrics", "value")), abs=1e-4)


def test_ranges_of_large_numbers_have_no_exponent(page_of):
    page = page_of("a", {"grid": {A: [1000.5 * n for n in range(1, 31)]}}, 1, steps=1)
    assert "1000 to 10005" in page.text


def test_one_replicate_gives_means_and_says_why_there_is_no_interval(page_of):
    page = page_of("a + noise", {"grid": {A: [0, 5]}}, replicates=1)
    assert "but one replicate is too few to tell whether that is chance" in page.text
    assert "no intervals, as one replicate cannot show how much runs vary" in page.text
    assert not page.figure("y, by a")[0]["x"]


def test_without_a_sweep_the_answer_is_a_mean(page_of):
    assert re.search(r"Final y averages 0\.\d+ The 95% interval", page_of("noise").text)


def test_two_factors_get_a_heat_map_with_excluded_cells_blank(page_of):
    design = {"grid": {A: [2, 0, 1], B: [10, 20]}, "exclude": [{A: 2, B: 20}]}
    page = page_of("a * b", design, replicates=2)
    assert page.figure("y over a and b")[0]["z"] == [[0, 10, 20], [0, 20, None]]


def test_an_interaction_is_told_without_the_commands_flags(page_of):
    page = page_of("a * b * (5 + noise)", {"grid": {A: [0, 1], B: [1, 3]}})
    assert "On average, y rises with" in page.text
    assert "Depending on b, it runs from" in page.text
    assert "--where" not in page.text


def test_values_that_move_together_are_one_factor(page_of):
    page = page_of("a * (1 + noise)", {"zip": {A: [0, 1], B: [5, 6]}})
    assert "y rises with a (with b)" in page.text


def test_labelled_conditions_go_by_their_labels(page_of):
    page = page_of("a * (1 + noise)", {"zip": {"label": ["calm", "wild"], A: [0, 1]}})
    assert "y ends higher in wild than in calm" in page.text


@pytest.mark.parametrize(
    ("method", "replicates", "said"),
    [
        ("lhs", 1, "In one replicate, y rises with a y: difference"),
        ("lhs", 2, "y rises with a y: difference"),
        ("saltelli", 1, "a accounts for more of y than any other parameter"),
    ],
)
def test_a_sample_names_the_parameter_that_matters(page_of, method, replicates, said):
    design = {"sample": {"method": method, "n": 32, "ranges": {A: [0.0, 1.0], B: [0.0, 1.0]}}}
    page = page_of("a + noise / 100", design, replicates)
    assert said in page.text
    dots = page.figure("y against a")[0]
    assert dots["y"] == pytest.approx(dots["x"], abs=0.01)
    assert "their spread, and no confidence interval" in page.text


@pytest.mark.parametrize("replicates", [1, 2])
def test_chance_among_many_sampled_parameters_and_metrics_makes_no_headline(sweep, replicates):
    names = "abcdef"
    source = world_with(f"""
    {"; ".join(f"{name}: float = 0" for name in names)}
    def metrics(self):
        own = np.random.default_rng(int(self.a * 1e9 + self.rng.integers(1e9)))
        return {{f"y{{n}}": own.random() for n in range(8)}}""")
    ranges = {f"environment.world.{name}": [0.0, 1.0] for name in names}
    design = {"sample": {"method": "lhs", "n": 40, "ranges": ranges}}
    page = Page(sweep(plugin_game(replicates=replicates, steps=1, sweep=design), plugin=source))
    assert not re.search(r"y\d (rises with|falls with|depends on)", page.text)
    assert "adjusted (Bonferroni) for the number of such parameters" in page.text


def test_commands_in_notes_are_set_as_code_and_never_as_markup(page_of):
    more = "    descriptions = {'y': 'Made by `<b>`'}"
    page = page_of("a + noise", {"grid": {A: [0, 1]}}, more=more, outcomes={"top": {"max": "y"}})
    assert "Made by <code>&lt;b&gt;</code>" in page.html
    assert "`" not in page.text


def test_a_run_that_ends_early_keeps_its_final_value(page_of):
    more = "    def done(self):\n        return self.now.step == self.a"
    page = page_of("step", {"grid": {A: [2, 4]}}, more=more, steps=9)
    assert [t["y"] for t in page.figure("y, by a") if t.get("name") == "2"] == [[2, 2, 2], [1, 2]]
    assert "The world ended 8 runs early" in page.text


def test_failures_come_first_and_name_no_folder(page_of, tmp_path):
    y = f"open({str(tmp_path / 'my data' / 'gone.csv')!r}) if a else noise"
    page = page_of(y, {"grid": {A: [0, 1]}})
    assert "what changed 4 of 8 runs finished (4 failed)" in page.text
    assert "gone.csv" in page.text
    assert str(tmp_path) not in page.html


def test_many_runs_without_agents_have_a_report_if_one_failed(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "MOST_RUNS", 2)
    (tmp_path / "model.py").write_text("def model(a=1):\n    return {'y': 1 / a}")
    grid = {"environment.function.kwargs.a": [0, 1, 2]}
    swept = sweep(
        {"environment": {"function": {"call": "model.py:model"}}, "sweep": {"grid": grid}}
    )
    (run,) = Page(swept).data('id="browser"')["runs"]
    assert "ZeroDivisionError" in run["error"]


def test_a_sweep_in_which_every_run_failed_has_no_answer(page_of):
    page = page_of("1 / 0")
    assert "No run has finished" in page.text
    assert "ZeroDivisionError" in page.text


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("No such file: '/srv/Ann Lee/a.csv'", "No such file: '…/a.csv'"),
        ("in /srv/lab/study/world.py, line 3", "in …/world.py, line 3"),
        ("openai/gpt at http://host/v1/chat, 1/2 or 3 / 4", None),
    ],
)
def test_paths_lose_their_folders(text, public):
    assert without_paths(text) == (public or text)


def test_the_steps_that_arms_share_have_one_band(sweep):
    fork = {"at": 3, "arms": {"boost": [{"set": {MULTIPLIER: 3}}]}}
    control, boost, *_ = Page(sweep(rule_game(replicates=4, fork=fork))).figure(
        "mean_payoff, by arm"
    )
    assert (control["x"][:3], boost["x"][:3]) == ([1, 2, 3], [2, 3, 4])


def test_arms_part_at_the_fork_and_show_the_calls_that_they_share(sweep, server):
    fork = {"at": 3, "arms": {"boost": [{"set": {MULTIPLIER: 1.9}}]}}
    swept = sweep(model_game(server, replicates=2, fork=fork))
    page = Page(swept)
    control, boost = (page.line("mean_payoff, by arm", arm)["y"] for arm in ("control", "boost"))
    assert control[:2] == boost[:2] and control[2] != boost[2]
    assert f"boost Step 3: set {MULTIPLIER} to 1.9" in page.text
    sample = page.data('id="browser"')
    calls = sample["tables"]["calls"]
    assert [s for r, s in zip(calls["run_id"], calls["step"], strict=True) if r == 3] == [
        *(1, 1, 2, 2, 3, 3)
    ]
    shown = simsweep.show(swept.out, sample["runs"][3]["id"])
    assert [len(moment["calls"]) for moment in shown["moments"]] == [1] * 6


@pytest.mark.parametrize(
    ("price", "cost"), [({"input": 1e4, "output": 0}, "6.00"), (None, "unknown")]
)
def test_health_gives_cost_and_invalid_replies_by_model(sweep, server, price, cost):
    server.behaviour = lambda seen: Say("no" if seen.number == 0 else '{"action": 1}')
    model = {"price": price} if price else {}
    page = Page(sweep(model_game(server, policy={"retries": 0}, model=model)))
    assert f"openai/fake {cost} 6 6 0 1 (16.7%)" in page.text


def test_many_turns_are_sampled_from_every_group_and_the_page_says_which(sweep, monkeypatch):
    monkeypatch.setattr(transcripts, "MOST_TURNS", 72)
    groups = {name: {"count": 10, "policy": "random"} for name in ("a", "b")}
    page = Page(sweep(rule_game(steps=30, agents=groups)))
    rows = page.data('id="browser"')["tables"]["decisions"]
    assert "3 of 4 runs; steps 1 to 4 and 29 to 30; agents 0 to 1 and 10 to 11" in page.text
    assert ({*rows["step"]}, {*rows["agent"]}) == ({1, 2, 3, 4, 29, 30}, {0, 1, 10, 11})


def test_a_sampled_conversation_is_whole(sweep, monkeypatch):
    monkeypatch.setattr(transcripts, "MOST_TURNS", 9)
    talk = {"conversation": {"turns": 2, "rematch": True}}
    page = Page(sweep(plugin_game(agents=40, steps=1, environment=talk)))
    threads = page.data('id="browser"')["tables"]["turns"]["thread"]
    assert "This is a sample" in page.text and {*map(threads.count, threads)} == {2}


def test_newborns_count_towards_the_size_of_the_sample(sweep, monkeypatch):
    monkeypatch.setattr(transcripts, "MOST_TURNS", 50)
    plugin = "import simsweep\nclass World(simsweep.Module):\n def advance(s): s.spawn('all', 100)"
    page = Page(sweep(plugin_game(policy="idle"), plugin=plugin))
    assert len(page.data('id="browser"')["tables"]["decisions"]["agent"]) <= 50


def test_long_replies_do_not_swell_the_page(sweep, server, monkeypatch):
    monkeypatch.setattr(transcripts, "MOST_BYTES", 200_000)
    server.behaviour = lambda seen: Say(json.dumps({"action": 1, "note": "<" * 30_000}))
    page = Page(sweep(model_game(server)))
    assert len(page.html) < 250_000
    assert "This is a sample" in page.text and "has lost its middle" in page.text


def test_a_start_that_conditions_share_is_pictured_once(sweep):
    experiment = plugin_game("schelling", "threshold", 30)
    experiment["environment"]["schelling"] = {"side": 6}
    page = Page(
        sweep(experiment | {"sweep": {"grid": {"agents.all.policy.homophily": [0.4, 0.6]}}})
    )
    assert page.text.count("before step 1") == 1
    assert "".join(page.data("homophily = 0.6</p>")["rows"]).count("1") == 15


def test_run_rewrites_the_report_only_if_it_is_stale_or_cut_short(sweep):
    folder = open_folder(out := sweep(rule_game()).out)
    file = out / "report.html"
    assert report_after_run(folder, pytest.fail) == str(file)
    first, content = file.stat().st_mtime_ns, file.read_bytes()
    sweep(rule_game())
    report_after_run(folder, pytest.fail)
    assert file.stat().st_mtime_ns == first
    file.write_bytes(content[:5000])
    report_after_run(folder, pytest.fail)
    assert file.read_bytes() == content
    sweep(rule_game(replicates=3))
    report_after_run(folder, pytest.fail)
    assert "6 of 6" in file.read_text()


def test_run_imports_no_slow_library_for_its_report(lab):
    lab.write(rule_game())
    line = [sys.executable, "-Ximporttime", "-m", "simsweep", "run", "experiment.yaml"]
    ran = subprocess.run(
        [*line, "--engine", "local"], cwd=lab.folder, capture_output=True, text=True, check=True
    )
    imported = {*re.findall(r"\| +(\w+)\.", ran.stderr)}
    assert "jinja2" in imported and "Report: " in ran.stdout
    assert not imported & {"plotly", "duckdb"} and "scipy.stats" not in ran.stderr


def test_a_report_that_cannot_be_written_is_only_mentioned(sweep):
    out, said = sweep(rule_game()).out, []
    (out / "report.html").mkdir()
    assert report_after_run(open_folder(out), said.append) is None
    assert "The report was not written: Cannot write" in said[0]


def test_a_folder_without_results_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no results"):
        simsweep.report(tmp_path)
