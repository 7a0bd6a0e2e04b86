"""The live view, while a sweep runs."""

import json
import threading

import pytest

from benchmarks.fake_model import Fail, Say
from tests.s3.seaweed import READER_ID
from tests.support.browser import chromium, shown_turns, tab
from tests.support.command import wait_until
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


def test_it_follows_a_sweep_in_a_bucket_and_needs_only_to_read(lab, server, s3, monkeypatch):
    may_end, out = threading.Event(), s3.new_out()

    def reply(seen):
        if seen.agent == 1 and not may_end.is_set():
            return Fail(429, headers={"Retry-After": "1"})
        return Say(json.dumps({"reason": MISREAD, "action": seen.number % 20}))

    server.behaviour = reply
    grid = {"grid": {"environment.public_goods.multiplier": [1.2, 1.8]}}
    lab.write(model_game(server, replicates=2, sweep=grid))
    running = lab.start("--workers", "1", out=out)
    running.until(lambda: server.seen)

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER_ID)
    with viewing(out) as viewer:
        assert viewer.ask("/").status == 200
        running.until(lambda: len(viewer.rows("calls")) == 4)
        assert all(MISREAD in row["reply"] for row in viewer.rows("calls"))
        assert "The sweep is running." in viewer.ask("/progress").text
        assert "No run has finished" in viewer.ask("/findings").text

        may_end.set()
        calls = running.finish().json["model_calls"]
        wait_until(lambda: "The sweep has ended." in viewer.ask("/progress").text, 60)
        wait_until(lambda: "All 4 runs finished." in viewer.ask("/findings").text, 60)
        assert len(viewer.rows("calls")) == calls
