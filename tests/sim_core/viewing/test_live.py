"""The live view in a browser, while a sweep runs."""

import json
import threading

import pytest

from benchmarks.fake_model import Fail, Say
from tests.support.browser import chromium, shown_turns, tab
from tests.support.experiments import model_game
from tests.support.viewing import viewing

pytestmark = pytest.mark.slow

MISREAD = "I take the <b>pot</b> to be mine"


def test_a_reply_can_be_read_before_its_step_ends_and_the_figures_fill_in(lab, server):
    may_end = threading.Event()

    def reply(seen):
        if seen.agent == 1 and not may_end.is_set():
            return Fail(429, headers={"Retry-After": "1"})
        return Say(json.dumps({"reason": MISREAD, "action": seen.step + seen.number % 3}))

    server.behaviour = reply
    model = {"price": {"input": 1e4, "output": 0}}
    grid = {"grid": {"environment.public_goods.multiplier": [1.2, 1.8]}}
    lab.write(model_game(server, model=model, replicates=2, sweep=grid, budget={"calls": 9000}))
    running = lab.start("--workers", "1")
    running.until(lambda: server.seen)

    with viewing(lab.out) as viewer, chromium() as browser, tab(browser, 360) as page:
        page.goto(viewer.url)
        page.wait_for_selector("#progress dd:text-is('$4.00')")
        progress = " ".join(page.inner_text("#progress").split())
        assert "The sweep is running. Finished 0 of 4 Failed 0 Under way 4" in progress
        assert MISREAD in progress and "of 9,000" in progress
        page.click(".latest a")
        (turn,) = shown_turns(page)
        assert "Step 1, agent 0" in turn and MISREAD in turn and "Did:" not in turn
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.focus(".moment summary")
        page.keyboard.press("Enter")
        assert not page.locator("#trajectories").count()

        may_end.set()
        assert running.finish().json["runs"]["done"] == 4
        page.wait_for_selector("#progress :text('The sweep has ended.')")
        page.wait_for_selector("header dd:text-is('4 of 4')")
        page.wait_for_selector(".moment .deed")
        assert "You are agent 0" in page.inner_text(".moment details[open]")
        assert page.evaluate("document.activeElement.textContent") == "Prompt"
        assert 0 < page.locator(".moment").bounding_box()["y"] < 800
        page.click("nav >> text=Over time")
        page.wait_for_selector("#trajectories .scatterlayer path", state="attached")

        page.select_option("#run", "")
        assert len(shown_turns(page)) == 4

        viewer.process.terminate()
        page.wait_for_selector("#stale:has-text('is not being updated')")
