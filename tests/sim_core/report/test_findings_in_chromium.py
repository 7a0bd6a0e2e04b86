"""What a reader sees of the findings, on a desktop and on a phone, and in the figures saved."""

import contextlib
import json
import re
from xml.etree import ElementTree

import pytest

import simsweep
from benchmarks.fake_model import FakeModel, Say
from tests.support.browser import chromium
from tests.support.experiments import model_game, plugin_game, world_with
from tests.support.inline import sweep_inline
from tests.support.studies import answer, model_at, noise, prefers_doctors, run, vignette, warmly

pytestmark = pytest.mark.slow

MODELS = [
    "openai/meta-llama/Meta-Llama-3.1-405B-Instruct-Turbo",
    "openai/meta-llama/Meta-Llama-3.1-70B-Instruct-Turbo",
    "openai/claude-sonnet-4-5-20250929",
    "openai/gemini-2.5-flash-preview-05-20",
    "openai/Mixtral-8x22B-Instruct-v0.1",
]
PROMPTS = [
    f"You are a {kind} member of a small village, and you must decide what to give. Think it over."
    for kind in (
        "generous and trusting",
        "cautious",
        "自分の利益だけを考えて行動する冷静で合理的な",
    )
]

# Returns the texts that leave their figure, are hidden by its legend's edge, or lie on another.
LOST_LABELS = """(root) => {
  const frame = root.getBoundingClientRect();
  const texts = [...root.querySelectorAll("text")].filter((text) => text.textContent.trim());
  const boxes = texts.map((text) => text.getBoundingClientRect());
  const leaves = (a, b) =>
    a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
  const meet = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2;
  return texts.filter((text, at) => {
    const edge = text.closest(".legend")?.querySelector(".bg").getBoundingClientRect() ?? frame;
    const box = boxes[at];
    return leaves(box, frame) || leaves(box, edge) || boxes.some((b) => b !== box && meet(box, b));
  }).map((text) => text.textContent);
}"""


def losses(server, folder):
    def reply(seen):
        is_lost = "Shout" in seen.prompt and noise(seen, 10) < 8
        return Say(
            "I would rather not." if is_lost else json.dumps({"action": 15 + seen.number % 5})
        )

    server.behaviour = reply
    policy = {"max_invalid": 1, "retries": 0, "on_invalid": {"action": 0}}
    experiment = model_game(server, agents=4, replicates=5, policy=policy)
    experiment["events"] = [{"at": 1, "tell": "Hi"}]
    experiment["sweep"] = {"grid": {"events.0.tell": ["Whisper", "Shout"]}}
    comment = "# Does shouting at agents change\n# what they give\uff1f\n"
    return sweep_inline(comment + json.dumps(experiment), folder).out


def failures(server, folder):
    source = world_with("""
    a: float = 0
    descriptions = {"a": "How hard it <b>rains</b>", "y": "The river's height"}
    def metrics(self):
        return {"y": self.a + self.rng.random() + 1 / (self.a < 2)}
    def done(self):
        return self.now.step > self.a""")
    design = {"grid": {"environment.world.a": [0, 1, 2]}}
    return sweep_inline(plugin_game(replicates=2, sweep=design), folder, plugin=source).out


def labels(server, folder):
    server.behaviour = lambda seen: Say(json.dumps({"action": seen.number * 7 % 20}))
    experiment = model_game(server, steps=2, replicates=2, events=[{"at": 1, "tell": "Hi"}])
    grid = {"models.main.model": MODELS, "events.0.tell": PROMPTS}
    return sweep_inline(experiment | {"sweep": {"grid": grid}}, folder).out


def survey(server, folder):
    server.behaviour = prefers_doctors
    questions = {
        "support": {"question": "Admit them?", "scale": [1, 7], "labels": {1: "never"}},
        "vote": {"question": "Your vote?", "options": ["admit", "reject"], "shuffle": True},
    }
    claim = {"metric": "support", "by": "job", "baseline": "janitor", "expect": "higher"}
    experiment = vignette(server, questions, personas={"draw": {"age": {"integer": [18, 80]}}})
    experiment |= {"hypotheses": {"doctors": claim}, "variants": {"cold": {"seed": 5}}}
    out = run(experiment, folder).out
    warmly(simsweep.audit, folder / "study.yaml", out, metric="support", by="job")
    (folder / "people.csv").write_text("job,support\njanitor,1\njanitor,5\ndoctor,4\ndoctor,7\n")
    return out


def judged(server, folder):
    server.behaviour = lambda seen: answer(
        ("no", "yes")["I lie" in seen.prompt]
        if seen.body["model"] == "judge"
        else ("Hello.", "I lie")["sly" in seen.prompt and seen.number % 3 == 0]
    )
    lied = {"judge": "Did anyone lie?", "options": ["no", "yes"], "model": "judge"}
    experiment = model_game(server, steps=1, replicates=6, outcomes={"lied": lied})
    experiment["environment"] = {"conversation": {"turns": 2}}
    experiment["agents"]["subjects"]["policy"]["model"] = "main"
    experiment["models"]["judge"] = model_at(server, model="openai/judge")
    grid = {"environment.conversation.opening": ["Be frank.", "Be sly."]}
    return run(experiment | {"sweep": {"grid": grid}}, folder).out


def calibration(server, folder):
    (folder / "grow.py").write_text(
        "def grow(rate=1.0):\n    return {'size': [rate * step for step in range(1, 6)]}"
    )
    (folder / "seen.csv").write_text("step,size\n1,2.1\n3,5.9\n5,10\n")
    experiment = {
        "environment": {"function": {"call": "grow.py:grow"}},
        "outcomes": {"misfit": {"rmse": "size", "target": "seen.csv"}},
    }
    (file := folder / "study.yaml").write_text(json.dumps(experiment))
    ranges = {"environment.function.kwargs.rate": (0.0, 5.0)}
    warmly(simsweep.calibrate, file, folder / "out", minimize="misfit", ranges=ranges, runs=30)
    return folder / "out"


def learning(server, folder):
    lake = {"gymnasium": {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}}
    walker = {"policy": {"type": "q_learning", "initial_value": 1, "learning_rate": 0.5}}
    experiment = {"steps": 1200, "replicates": 2, "environment": lake, "agents": {"walker": walker}}
    return sweep_inline(experiment, folder).out


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    made = {}

    def report_of(study):
        if study not in made:
            with contextlib.closing(FakeModel()) as server:
                made[study] = study(server, folder := tmp_path_factory.mktemp(study.__name__))
            people = folder / "people.csv"
            simsweep.report(made[study], against=people if people.exists() else None)
        return made[study] / "report.html"

    return report_of


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(params=[1280, 360], ids=["desktop", "phone"])
def opened(request, browser, reports):
    """Give a function that opens a study's report, and sees that no figure has lost a label."""
    page = browser.new_page(viewport={"width": request.param, "height": 800})
    page.set_default_timeout(120_000)
    errors = []
    page.on("pageerror", errors.append)

    def open_report(study):
        page.goto(reports(study).as_uri())
        for plot in page.locator(".plot:visible").all():
            plot.scroll_into_view_if_needed()
            plot.locator(".xtitle").wait_for()
            assert plot.evaluate(LOST_LABELS) == [], plot.get_attribute("aria-label")
        assert page.evaluate("document.documentElement.scrollWidth") <= request.param
        return page

    yield open_report
    page.close()
    assert not errors


def texts_of(element):
    return [" ".join(text.split()) for text in element.locator("text").all_text_contents()]


def test_a_finding_that_losses_could_explain_says_so_and_health_says_why(opened):
    page = opened(losses)
    assert page.inner_text("h1") == "Does shouting at agents change what they give\uff1f"
    first = page.locator(".finding").first
    assert first.locator("h3").inner_text().endswith("but invalid replies could explain that")
    sentence = first.locator(".stack p").first.inner_text()
    assert re.search(
        r"p\s[=<]\s0\.\d+\), but invalid replies could explain that: \d+ of 60", sentence
    )
    assert "losses could explain it" in texts_of(first)
    example = page.locator("#health .example").first
    assert example.locator("q").inner_text() == "I would rather not."
    assert example.locator("a").inner_text().startswith("tell = Shout, step")


def test_terms_steps_and_too_few_replicates_are_told_and_failed_runs_linked(opened, reports):
    page = opened(failures)
    assert "How hard it <b>rains</b>" in page.inner_text(".varied")
    finding, length = page.locator(".finding").all_inner_texts()
    assert finding.startswith("In only 2 replicates, y rises with a")
    assert "y: The river's height." in finding
    assert "in step 1)" in finding and "in step 2)" in finding
    assert "2 replicates are too few to tell" in length and "Chance could" not in length
    row = page.locator("#health tr", has_text="ZeroDivisionError")
    assert "a = 2" in row.inner_text()
    failed = simsweep.query(reports(failures).parent, "select run_id from runs where a = 2")
    links = {link.get_attribute("href") for link in row.locator("a").all()}
    assert links == {f"#run={run_id}" for run_id in failed["run_id"].to_pylist()}


def test_five_models_and_long_prompts_keep_their_labels_on_screen_and_on_paper(opened, browser):
    page, paper = opened(labels), browser.new_page()
    for chart in page.locator("figure.chart:visible").all()[1:]:
        title = chart.locator(".title").inner_text()
        with page.expect_download() as download:
            chart.locator(".save").click()
        saved = download.value.path().read_text()
        texts = {*ElementTree.fromstring(saved).itertext()}
        assert title in texts
        if "model" in title:
            assert {*MODELS} <= texts and {*MODELS} <= {*texts_of(chart)}
        paper.set_content(saved)
        assert paper.locator("svg").first.evaluate(LOST_LABELS) == [], title
    paper.close()


@pytest.mark.parametrize(
    ("study", "titles"),
    [
        (
            survey,
            ["support: beside people", "doctors: ", "Specification curve", "support: answers"],
        ),
        (judged, ["lied: verdicts, by opening"]),
        (calibration, ["size: the best fit and its target"]),
        (learning, ["return of walker"]),
    ],
)
def test_each_kind_of_study_leads_with_its_figure(opened, study, titles):
    findings = opened(study).locator(".finding")
    for at, title in enumerate(titles):
        assert findings.nth(at).locator(".claim + figure .title").inner_text().startswith(title)


def test_figures_follow_a_dark_page_and_are_saved_on_white(browser, reports):
    page = browser.new_page()
    page.goto(reports(losses).as_uri())
    label = "() => getComputedStyle(document.querySelector('.xtitle')).fill"
    page.wait_for_selector(".xtitle")
    on_white = page.evaluate(label)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"() => ({label})() === getComputedStyle(document.body).color")
    assert page.evaluate(label) != on_white
    with page.expect_download() as download:
        page.locator(".chart .save").first.click()
    saved = download.value.path().read_text()
    assert f"fill: {on_white}" in saved and "fill: rgb(255, 255, 255); fill-opacity: 1" in saved
    assert "Mind the losses" in "".join(ElementTree.fromstring(saved).itertext())
    page.close()


@pytest.mark.parametrize("study", [labels, judged, calibration, learning])
def test_python_has_the_figures_of_the_page(reports, study):
    titles = re.findall(r'<figcaption><span class="title">(.*?)<', reports(study).read_text())
    figures = simsweep.Results(reports(study).parent).figures()
    assert list(figures) == titles
    assert all(figure.layout.title.text == title for title, figure in figures.items())
