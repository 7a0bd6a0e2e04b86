"""The report as a reader uses it."""

import json
from xml.etree import ElementTree

import pytest

import simsweep
from benchmarks.fake_model import Say
from tests.support.browser import chromium
from tests.support.experiments import model_game

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=x onerror=alert(1)><!-- =1+1"
LEVEL = "<b>kind</b> &amp; %{x}"


def test_a_reader_browses_searches_and_saves_with_no_error_and_no_request(lab, server):
    def reply(seen):
        odd = (seen.step, seen.agent, seen.turn) == (2, 1, 0)
        return Say(f"Zebra {MARKUP}" if odd else json.dumps({"action": seen.number % 20}))

    server.behaviour = reply
    (lab.folder / "people.csv").write_text(f"motto\n{MARKUP}\nplain\n")
    experiment = model_game(server, replicates=2, name=MARKUP, events=[{"at": 1, "tell": "Hi"}])
    experiment["agents"]["subjects"]["personas"] = "people.csv"
    experiment["environment"]["network"] = {}
    grid = {"events.0.tell": ["Hi", LEVEL], "environment.public_goods.multiplier": [1.2, 1.8]}
    lab.write(experiment | {"sweep": {"grid": grid}})
    file = lab.out / "report.html"
    assert lab.run().json["report"] == str(file)
    file.unlink()
    assert lab.call("report", "out").out == f"{file}\n"

    with chromium() as browser:
        page, trouble, requests = browser.new_page(viewport={"width": 1280, "height": 800}), [], []
        page.set_default_timeout(180_000)
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        assert page.inner_text("h1") == MARKUP

        assert page.inner_text("#tally") == "1 to 10 of 48"
        page.click("#on")
        assert page.inner_text("#tally") == "11 to 20 of 48"
        page.fill("#search", "zEBRA </script>")
        assert page.inner_text("#tally") == "1 to 8 of 8"
        page.select_option("#run", index=2)
        assert f"Zebra {MARKUP}" in page.inner_text(".moment .said")
        assert page.locator(".moment summary").last.inner_text().startswith("Then: ")
        assert page.inner_text(".moment mark") == "Zebra </script>"
        assert page.inner_text(".moment .badge") == "repaired"
        page.fill("#search", "")
        page.fill("#step", "3")
        page.fill("#agent", "0")
        (turn,) = page.locator(".moment").all_inner_texts()
        assert "Step 3, agent 0" in turn and f"motto: {MARKUP}" in turn
        page.check("#trouble")
        assert page.inner_text("#tally") == "Nothing matches."

        page.click("#responses .tabs button >> nth=1")
        page.wait_for_selector("#responses .panel:not([hidden]) .heatmaplayer image")
        saved = []
        for figure in (
            "#trajectories figure",
            "#responses figure:visible >> nth=1",
            ".tiles figure",
        ):
            with page.expect_download() as download:
                page.locator(figure).first.locator(".save").click()
            saved.append(ElementTree.parse(download.value.path()).getroot())
        assert {"step", LEVEL} <= {*saved[0].itertext()}
        assert {"multiplier", "tell"} <= {*saved[1].itertext()}
        assert len(saved[2].findall(".//{*}circle")) == 2
        assert any("before step 1" in text for text in saved[2].itertext())

        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= 360")
        assert not page.locator("img").count()
    assert not trouble
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [file.as_uri()]


def test_a_conversation_is_displayed_whole_and_its_markup_stays_text(sweep, server):
    server.behaviour = lambda seen: Say(json.dumps({"answer": f"{seen.agent}: {MARKUP}"}))
    talk = {"conversation": {"turns": 3, "opening": LEVEL}}
    out = sweep(model_game(server, agents=4, steps=1, environment=talk)).out
    simsweep.report(out)

    with chromium() as browser:
        page = browser.new_page()
        page.goto((out / "report.html").as_uri())
        page.fill("#agent", "3")
        (conversation,) = page.locator(".conversation").all()
        assert "a conversation of agents 2 and 3" in conversation.inner_text()
        said = conversation.locator(".speech > .said").all_inner_texts()
        assert said == [f"{agent}: {MARKUP}" for agent in (2, 3, 2)]
        conversation.locator("summary").first.click()
        assert LEVEL in conversation.inner_text() and not page.locator("img").count()
