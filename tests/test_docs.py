"""Every example, and every snippet of the docs, runs."""

import inspect
import os
import re
import sys
from pathlib import Path

import pytest

import simsweep
from benchmarks.fake_model import by_schema
from sim_core.policies import prompts
from tests.support.command import ROOT

EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/experiment.yaml"))
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "deployments/README.md",
    *ROOT.glob("docs/*.md"),
]
RUNNABLE = [
    "tutorial",
    "experiment-file",
    "plugins",
    "agents",
    "societies",
    "tools",
    "events",
    "forks",
    "learning",
    "launcher",
    "environments",
    "publishing",
    "analysis",
    "your-model",
    "outcomes",
    "surveys",
    "robustness",
    "probabilities",
]
LOCAL_SERVER = "http://127.0.0.1:8080/v1"


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, server, lab):
    server.behaviour = by_schema
    file = simsweep.new(lab.folder, name)
    file.write_text(file.read_text().replace(LOCAL_SERVER, server.url))
    finished = lab.call("run", file, "--engine", "local")
    assert finished.code == 0, finished.err
    if table := {
        "fishery-talks": "chat_messages",
        "govsim": "turns",
        "negotiation": "conversation_endings",
        "donor-game": "turns",
        "rumour": "feed_posts",
        "cash-transfer": "asks",
    }.get(name):
        (out,) = lab.folder.glob("results/*")
        assert len(simsweep.Results(out).table(table)) > 0
    if name == "segregation":
        shown = re.search(r"```\n(segr.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
        assert finished.out.startswith(shown)


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE)
def test_a_pages_snippets_run_in_order(page, server, lab):
    server.behaviour = by_schema
    text = (ROOT / f"docs/{page}.md").read_text().replace(LOCAL_SERVER, server.url)
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    snippets = re.findall(r"```(\w+)\n(.*?)```", text, re.S)
    assert snippets
    for language, code in (snippet for snippet in snippets if snippet[0] != "py"):  # An excerpt.
        if named := re.match(r"# (\w+\.(yaml|py))\n", code):
            (file := lab.folder / named[1]).write_text(code)
            assert named[2] == "py" or simsweep.check(file)["runs"]
        else:
            line = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
            finished = lab.spawn(*line, code, env=path).finish()
            assert finished.code == 0, finished.err


def test_the_docs_quote_the_code_as_it_is():
    assert (ROOT / "examples/own-world/el_farol.py").read_text() in (
        ROOT / "docs/plugins.md"
    ).read_text()
    assert all(
        text in (ROOT / "docs/models.md").read_text() for text in (prompts.SYSTEM, prompts.PROMPT)
    )
    agents = (ROOT / "docs/agents.md").read_text()
    assert (ROOT / "examples/own-agent/planner.py").read_text() in agents
    assert inspect.getsource(simsweep.LLM) in agents
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text())
    assert named
    assert [name for name in named if f"def {name}(" not in tests] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            titles = re.findall(r"^#+ (.*)", text, re.M)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in ["", *anchors], (page.name, target, anchor)
