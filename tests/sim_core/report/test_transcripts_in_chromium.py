"""The frame and the transcripts, in the file and in the live view, on a desktop and a phone."""

import contextlib
import json
import re
from typing import NamedTuple

import pytest

import simsweep
from benchmarks.fake_model import FakeModel, Say
from sim_core.report import transcripts
from tests.support.browser import chromium, shown_turns, tab
from tests.support.experiments import model_game, plugin_game, world_with
from tests.support.inline import sweep_inline
from tests.support.viewing import viewing

pytestmark = pytest.mark.slow

SAID = 'Zoë wants a "fair share", <i>now</i>'
LONG = "an_unbroken_name_" * 8
KIND, SIZE = "environment.world.kind", "environment.world.size"
RANGES = {SIZE: [0.0, 1e6], "environment.world.share": [0.0, 1.0]}
FAILS = world_with(f"""
    def advance(self):
        if self.kind == "{LONG}" and self.now.step == 2:
            raise ValueError("The lake is dry: " + "/".join(["{LONG}"] * 3))
""")


class Site(NamedTuple):
    file: str
    view: str
    failed: str


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    def reply(seen):
        if "answer" not in seen.body["response_format"]["json_schema"]["schema"]["properties"]:
            return Say(json.dumps({"reason": LONG * 3, "action": 4}))
        is_first = (seen.step, seen.agent) == (1, 0) and "fair share" not in seen.prompt
        return Say(json.dumps({"answer": SAID if is_first else "I see."}))

    with contextlib.closing(FakeModel(reply)) as server:
        experiment = model_game(server, name=LONG[:90], replicates=2, steps=4)
        experiment["environment"] = {"world": {}, "conversation": {"turns": 4}}
        experiment["sweep"] = {"grid": {KIND: ["plain", LONG]}}
        swept = sweep_inline(experiment, tmp_path_factory.mktemp("site"), plugin=FAILS)
    failed = next(run["run_id"] for run in swept.rows("runs") if run["status"] == "failed")
    simsweep.report(swept.out)
    with viewing(swept.out) as viewer:
        yield Site((swept.out / "report.html").as_uri(), viewer.url, failed)


@pytest.fixture(params=[("file", 1280), ("file", 360), ("view", 1280), ("view", 360)], ids=str)
def page(request, browser, site):
    kind, width = request.param
    with tab(browser, width) as page:
        page.goto(getattr(site, kind))
        page.wait_for_selector("#health")
        yield page


def focused(page):
    return page.evaluate("document.activeElement.id")


def filters(page):
    shown_turns(page)
    values = [page.input_value(f"#{name}") for name in ("run", "step", "search")]
    return [*values, page.inner_text("#tally").split(" of ")[0]]


def test_turns_read_as_talk_and_search_finds_only_what_was_said(page):
    talk, decision, *_ = shown_turns(page)
    assert SAID in talk and "action: 4" in decision
    assert not re.search(r"[{}]|You are agent", talk + decision)
    page.click(".moment summary >> nth=0")
    assert "You are agent 0" in shown_turns(page)[0]

    for words in ('ZOË wants a "fair share"', "\u201cfair  share\u201d, <i>"):
        page.fill("#search", words)
        assert {turn.splitlines()[0] for turn in shown_turns(page)} == {
            "Step 1, a conversation of agents 0 and 1"
        }
        assert '"fair share"' in page.inner_text("mark:visible")
        assert not page.locator(".moment details[open]:visible, .moment i").count()
    page.check("#prompts")
    assert any(turn.startswith("Step 2") for turn in shown_turns(page))
    assert "fair share" in page.inner_text(".message mark:visible")


def test_a_link_opens_a_failed_run_and_all_fits_the_width(page, site):
    address = page.url
    page.goto("about:blank")
    page.goto(f"{address}#run={site.failed}")
    page.wait_for_selector("#health")
    assert "Step 2" in shown_turns(page)[-1] and "The lake is dry" in page.inner_text(".run-head")
    assert page.input_value("#run") == site.failed and focused(page) == "transcripts"
    assert 0 <= page.locator("#transcripts").bounding_box()["y"] < 400
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]

    page.click(".place >> nth=1")
    assert page.url == f"{address}#run={site.failed}&step=1&agent=0"
    page.goto(f"{address}#run=0000")
    assert not shown_turns(page) and "0000" in page.inner_text("#tally")


def test_the_focus_is_kept_and_back_restores_the_filters(page, site):
    page.focus("#on")
    for _ in range(5):
        page.keyboard.press("Enter")
        shown_turns(page)
    assert page.get_attribute("#on", "aria-disabled") == "true" and focused(page) == "on"
    last_page = filters(page)

    page.select_option("#run", site.failed)
    of_run = filters(page)
    page.focus("#search")
    page.keyboard.type("fair")
    assert filters(page) == [site.failed, "", "fair", "1 to 1"] and focused(page) == "search"
    page.click("nav >> text=Health")
    page.goto("about:blank")
    page.go_back()
    assert filters(page) == [site.failed, "", "fair", "1 to 1"]
    page.go_back()
    page.go_back()
    assert filters(page) == of_run
    page.go_back()
    assert filters(page) == last_page


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_theme_follows_the_systems_and_its_text_can_be_read(browser, site, theme, width):
    def luminance(colour):
        parts = [((int(c) / 255 + 0.055) / 1.055) ** 2.4 for c in re.findall(r"\d+", colour)[:3]]
        return 0.2126 * parts[0] + 0.7152 * parts[1] + 0.0722 * parts[2] + 0.05

    colours = """(parts) => parts.map((part) => {
        let back = part;
        while (getComputedStyle(back).backgroundColor.endsWith(", 0)")
            && getComputedStyle(back).backgroundColor.startsWith("rgba")) back = back.parentElement;
        return [getComputedStyle(part).color, getComputedStyle(back).backgroundColor];
    })"""
    with tab(browser, width, color_scheme=theme) as page:
        page.goto(f"{site.file}#run={site.failed}&search=fair")
        assert shown_turns(page)
        parts = "h1, p, a, td, summary, button, select, mark, .said, .label, .badge, .alert"
        pairs = [[*map(luminance, pair)] for pair in page.locator(parts).evaluate_all(colours)]
    assert (pairs[0][1] < 0.1) == (theme == "dark")
    assert min(max(pair) / min(pair) for pair in pairs) >= 4.5


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"sweep": {"grid": {KIND: [f"{n} {LONG}" for n in "abcde"], SIZE: [1, 2e9, 3e12]}}},
        {"sweep": {"zip": {KIND: ["plain", LONG], SIZE: [1, 2]}}},
        {"sweep": {"sample": {"method": "saltelli", "n": 8, "ranges": RANGES}}},
        {"fork": {"at": 2, "arms": {LONG[:60]: [{"tell": LONG}]}}},
    ],
    ids=["plain", "grid", "failures", "saltelli", "fork"],
)
def test_every_design_fits_a_phone_and_a_desktop(browser, sweep, design):
    world = (
        FAILS
        + f"""
    size: float = 1
    share: float = 0
    def metrics(self):
        return {{"{LONG}": self.size * self.now.step + self.share + self.rng.random()}}
    def picture(self):
        return Grid(self.rng.integers(0, 2, (4, 4)), {{1: "{LONG[:40]}"}})
"""
    )
    out = sweep(plugin_game(replicates=2, **design), plugin=world).out
    simsweep.report(out)
    beyond = """(parts) => parts
        .filter((part) => part.getBoundingClientRect().right > innerWidth + 1)
        .map((part) => part.outerHTML.slice(0, 200))"""
    for width in (360, 1280):
        with tab(browser, width) as page:
            page.goto((out / "report.html").as_uri())
            page.evaluate("document.querySelectorAll('details').forEach((d) => (d.open = true))")
            page.evaluate("dispatchEvent(new Event('beforeprint'))")  # Draws every figure.
            assert page.locator(".plot .main-svg").count()
            assert not page.locator("body :not(.plot *, svg *)").evaluate_all(beyond)
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_sample_holds_the_failed_runs_and_says_which_it_lacks(browser, sweep, monkeypatch):
    monkeypatch.setattr(transcripts, "MOST_TURNS", 200)
    world = world_with("""
    def advance(self):
        assert self.kind == "plain" or self.now.step < 20, "The lake is dry."
""")
    design = {"grid": {KIND: ["plain", "dry"]}}
    swept = sweep(plugin_game(steps=40, replicates=8, sweep=design), plugin=world)
    simsweep.report(swept.out)
    held = []
    with tab(browser) as page:
        for run in swept.rows("runs")[8:]:
            page.goto(f"{(swept.out / 'report.html').as_uri()}#run={run['run_id']}")
            held.append(bool(shown_turns(page)))
            assert "The lake is dry." in page.inner_text(".run-head")
            assert held[-1] or "simsweep view" in page.inner_text("#tally")
    assert 5 <= held.count(True) < 8
