"""What is said with a finding, on the page and wherever else it is printed, and what leads."""

import html
import json
import re

import pytest

import simsweep
from benchmarks.fake_model import Say
from sim_core.analysis.audits import sentences_of
from sim_core.analysis.comparison import compare
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError
from sim_core.report.labels import lines_of, literal
from sim_core.store.disk import Folder
from sim_core.store.records import Audit, AuditCell
from simsweep.cli.answers import comparison_page
from tests.support.experiments import model_game, plugin_game, world_with
from tests.support.studies import answer, prefers_doctors, run, vignette

A = "environment.world.a"


def report_on(swept, **options):
    simsweep.report(swept.out, **options)
    return html.unescape((swept.out / "report.html").read_text().partition("</main>")[0])


def headlines(swept):
    return re.findall(r'class="claim">.*?<h3>(.*?)</h3>', report_on(swept), re.S)


def compared(swept, metric, by=None):
    return compare(Snapshot(Folder(swept.out)), metric, by)


def told(server, **changes):
    policy = {"max_invalid": 1, "retries": 0, "on_invalid": {"action": 0}} | changes.pop(
        "policy", {}
    )
    design = {"grid": {"events.0.tell": ["Whisper", "Shout"]}}
    more = {"replicates": 4, "events": [{"at": 1, "tell": "Hi"}], "sweep": design} | changes
    return model_game(server, agents=4, policy=policy, **more)


def world(metrics, more=""):
    return world_with(f"""
    a: float = 0
    def metrics(self):
        a, noise = self.a, self.rng.random()
        return {metrics}
{more}""")


def test_a_hypothesis_has_its_caveat_wherever_it_is_printed(sweep, server):
    server.behaviour = lambda seen: Say(
        "No."
        if "Shout" in seen.prompt and seen.agent
        else json.dumps({"action": 15 + seen.number % 5})
    )
    claim = {"metric": "mean_contribution", "by": "tell", "expect": "lower"}
    swept = sweep(told(server, hypotheses={"fear": claim}))
    caveat = (
        "but invalid replies could explain that: 36 of 48 model decisions had no valid reply at "
        "Shout, and none at Whisper."
    )
    assert f"fear: supported, {caveat}" in " ".join(swept.page.split())
    assert f"fear: supported, {caveat}" in report_on(swept)
    assert headlines(swept)[0].endswith("Whisper, but invalid replies could explain that")
    assert caveat in " ".join(comparison_page([compared(swept, "mean_payoff")]).split())
    assert simsweep.status(swept.out)["hypotheses"][0]["caveat"] in caveat


def test_the_table_of_means_has_its_caveat(sweep, server):
    server.behaviour = lambda seen: Say(
        "No." if "Shout" in seen.prompt and seen.agent else '{"action": 16}'
    )
    assert (
        "mean_contribution averages 16 at tell=Whisper and 4 at tell=Shout, but invalid replies "
        "could explain that: 36 of 48 model decisions had no valid reply at tell=Shout, and none "
        "at tell=Whisper. Losses also cast doubt on 1 other mean in this table."
    ) in " ".join(sweep(told(server)).page.split())


def test_too_few_replicates_and_losses_claim_no_difference(sweep, server):
    server.behaviour = lambda seen: Say(
        "No." if "Shout" in seen.prompt and seen.agent else '{"action": 16}'
    )
    claim = {"metric": "mean_contribution", "by": "tell", "expect": "lower"}
    swept = sweep(told(server, replicates=1, hypotheses={"fear": claim}))
    tested, compared, *_ = headlines(swept)
    assert compared == (
        "One replicate is too few to tell whether mean_contribution changes with tell, "
        "and invalid replies could bias the result"
    )
    assert tested.endswith("Whisper, and invalid replies could bias the result")
    assert "to tell, and invalid replies could bias the result: 9" in " ".join(swept.page.split())


def test_one_invalid_reply_casts_no_doubt_on_a_large_difference(sweep, server):
    def reply(seen):
        action = 15 * ("Shout" in seen.prompt) + seen.number % 3
        return Say("No." if seen.number == 0 else json.dumps({"action": action}))

    server.behaviour = reply
    swept = sweep(told(server))
    assert headlines(swept)[0] == "mean_contribution depends on tell"
    assert "could explain" not in " ".join(swept.page.split())


@pytest.mark.parametrize(("size", "doubted"), [(100, False), (0.05, True)])
def test_a_failed_run_explains_a_small_difference_but_not_a_large_one(sweep, size, doubted):
    experiment = plugin_game(replicates=6, steps=1, sweep={"grid": {A: [0, 1]}})
    unlucky = sweep(experiment, out="first", plugin=world("{'y': noise}")).column("runs", "y")[0]
    y = f"1 / 0 if a and noise == {unlucky!r} else a * {size} * (1 + noise / 9) + noise"
    swept = sweep(experiment, plugin=world(f"{{'y': {y}}}"))
    caveat = compared(swept, "y").effects[1].caveat
    said = "failed runs could explain that: 1 of 6 runs failed at 1, and none at 0"
    assert caveat == (said if doubted else None)
    assert ("but failed runs could explain that" in " ".join(swept.page.split())) == doubted


def test_unanswered_questions_are_in_the_sentence_and_in_the_figure(sweep, server):
    def reply(seen):
        return Say("Hm.") if "a doctor" in seen.prompt and seen.agent % 2 else prefers_doctors(seen)

    server.behaviour = reply
    swept = sweep(vignette(server, personas={"draw": {"age": {"integer": [18, 80]}}}))
    assert headlines(swept)[0].endswith("job, but missing or invalid answers could explain that")
    assert "but missing or invalid answers could explain that" in " ".join(swept.page.split())
    bars = simsweep.Results(swept.out).figures()["support: answers, by job and origin"].data
    assert (bars[-1].name, bars[-1].x[1]) == ("none usable", 0) and bars[-1].x[2] > 0.2
    assert sum(bar.x[2] for bar in bars) == pytest.approx(1)
    assert "<q>Hm.</q>" in report_on(swept)


def test_a_mean_that_rests_on_few_valid_replies_says_so(sweep, server):
    server.behaviour = lambda seen: Say(
        "No." if seen.agent else json.dumps({"action": seen.number % 19})
    )
    swept = sweep(told(server, sweep={"grid": {"events.0.tell": ["Hi"]}}))
    assert "but invalid replies could explain that: 36 of 48" in headlines(swept)[0]
    assert "but invalid replies could explain that: 36 of 48" in " ".join(swept.page.split())


@pytest.mark.parametrize("decisions", [True, False])
def test_health_groups_invalid_replies_by_why(sweep, server, decisions):
    replies = [Say('{"action": 99}'), Say('{"action": 77}'), Say('{"act', finish="length")]
    server.behaviour = lambda seen: replies[seen.agent] if seen.agent < 3 else Say('{"action": 1}')
    changes = {"policy": {"retries": 1}, "record": {"decisions": decisions}}
    page = report_on(sweep(told(server, replicates=1, steps=1, **changes)))
    table = page.partition("Why replies were invalid")[2].partition("</table>")[0]
    illegal, cut = sorted(table.split("<tr>")[2:], key=lambda row: "cut off" in row)
    assert "from 0 to 20" in illegal and "99}</q>" in illegal and "77}</q>" in illegal
    assert re.findall(r"<td>(\d+)", cut) == ["4", "2"]
    assert "Raise the model's max_tokens" in page


def test_health_groups_refused_tool_calls_by_why(sweep):
    source = world_with("""
    @tool
    def buy(self, agent: Caller, amount: int) -> None:
        "Buy."
        if amount:
            raise ValueError(f"lot {amount} is sold." if amount < 3 else "that is too many.")

class Buyer(Policy):
    def decide(self, seen, rng):
        for amount in range(4):
            with __import__("contextlib").suppress(ValueError):
                self.use(0, "buy", amount=amount)
        return [0] * len(seen)
""")
    page = report_on(sweep(plugin_game(policy="buyer"), plugin=source))
    table = page.partition("Why tool calls were refused")[2].partition("</table>")[0]
    sold, many = table.split("<tr>")[2:]
    assert "sold" in sold and sold.count("<q>buy ") == 2 and re.findall(r"<td>(\d+)", sold) == ["6"]
    assert "too many" in many and re.findall(r"<td>(\d+)", many) == ["3"]


def test_an_outcome_leads_even_if_only_another_metric_changes(tmp_path):
    (tmp_path / "plugin.py").write_text(world("{'y': a * (9 + noise), 'z': 1}"))
    more = {"outcomes": {"peak": {"max": "z"}}, "plugins": ["plugin.py"], "replicates": 4}
    results = run(plugin_game(sweep={"grid": {A: [0, 1]}}, **more), tmp_path)
    assert headlines(results)[:2] == ["peak is 1 in all 8 finished runs", "y rises with a"]


def test_what_the_title_names_leads(sweep, tmp_path):
    (tmp_path / "plugin.py").write_text(
        world("{'y': a + noise, 'mean_wage': np.sin(99 * noise * (a + 1)), 'z': 1}")
    )
    experiment = plugin_game(replicates=3, sweep={"grid": {A: [0, 1]}}, plugins=["plugin.py"])
    swept = sweep("# Does the mean wage follow a?\n" + json.dumps(experiment))
    assert (
        headlines(swept)[0] == "3 replicates are too few to tell whether mean_wage changes with a"
    )


def test_compare_says_when_final_values_are_of_different_steps(sweep):
    source = world("{'y': noise}", "    def done(self):\n        return self.now.step > self.a")
    swept = sweep(plugin_game(sweep={"grid": {A: [0, 2]}}), plugin=source)
    assert any("step 1 at 0 and step 3 at 2" in w for w in compared(swept, "y").warnings)
    assert not any("step 1" in warning for warning in compared(swept, "steps").warnings)


def test_a_file_of_people_must_have_one_of_the_questions(sweep, server, tmp_path):
    server.behaviour = lambda seen: answer(3)
    swept = sweep(vignette(server, count=4))
    (people := tmp_path / "people.csv").write_text("mood\n1\n")
    with pytest.raises(InputError, match="named after a question or metric: support"):
        report_on(swept, against=people)
    people.write_text("support,w\n1,3\n5,1\n")
    assert "support is 1.00 above people's" in report_on(swept, against=people, weight="w")


@pytest.mark.parametrize(
    "text", ["openai/meta-llama/Llama-3.1-70B", "x" * 45, "a <b> & <BR> c " * 3]
)
def test_a_label_is_broken_into_lines_and_loses_nothing(text):
    lines = [html.unescape(line) for line in lines_of(literal(text, 12, 56), on_paper=False)]
    assert "".join(lines) == text.strip() and max(len(line.strip()) for line in lines) <= 12
    assert len(lines_of(literal(text, 12, 56), on_paper=True)) == 1


def test_the_demo_leads_with_similarity_and_explains_its_terms(sweep):
    experiment = plugin_game("schelling", "threshold", 80, steps=50, replicates=4)
    experiment["environment"]["schelling"] = {"side": 10}
    experiment["sweep"] = {"grid": {"agents.all.policy.homophily": [0, 0.5]}}
    swept = sweep("# How segregated does a town become?\n" + json.dumps(experiment))
    assert headlines(swept) == [
        "similarity rises with homophily",
        "steps rises with homophily",
        "What did not change",
    ]
    page = report_on(swept)
    assert "The share of like neighbours that an agent wants" in page
    assert "similarity: The share of an agent's neighbours that are of its own kind" in page


def test_an_outcome_that_is_not_worked_out_yet_does_not_lead(sweep):
    experiment = plugin_game(outcomes={"peak": {"max": "y"}}, replicates=2)
    first, last = headlines(sweep(experiment, plugin=world("{'y': noise}")))
    assert first.startswith("Final y averages") and last == "No value of peak yet"


def test_an_audit_names_the_cells_that_losses_could_explain():
    cells = [AuditCell("original", 2, 1, 3, {}), AuditCell("terse", 2, 1, 3, {}, "refusals could")]
    first, second = sentences_of(Audit("y", "a", 1, 0, cells, {}, ""))
    assert first.endswith("2 of 2 cells, but losses could explain the difference under terse.")
    assert second == "Under terse, refusals could."
