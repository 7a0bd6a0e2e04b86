"""Every example, and every snippet of the docs, runs. The generated reference is current."""

import re
import shlex
import tomllib

import pytest
from ruamel.yaml import YAML

import simsweep
from benchmarks.fake_model import by_schema
from docs import generate
from sim_core.policies import prompts
from tests.support.command import ROOT
from tests.support.manual import LOCAL_SERVER, as_any_page_needs, blocks_of, files_of, follow

EXAMPLES = sorted(path.parent.name for path in ROOT.glob("examples/*/experiment.yaml"))
MANUAL = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))
FOLLOWED_ELSEWHERE = [
    "docs/guides/use-a-cluster.md",  # With real services, in flows/test_given_services.py.
    "docs/reference/schedules.md",  # The same.
    "docs/validation.md",  # `make validate` runs its commands, and they are checked below.
    "docs/architecture.md",  # Its one block is a diagram.
]


def text_of(page):
    return (ROOT / page).read_text()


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
    if name == "echo-chambers":
        page = next(lab.folder.glob("results/*/report.html")).read_text()
        assert re.search("<h3>(.*)</h3>", page)[1] == "clusters falls with confidence"
    if name == "segregation":  # The README's finding.
        assert re.search(r"^ +0.3 +10 +0.7(4[5-9]|5[0-4])", finished.out, re.M)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in MANUAL if blocks_of(page) and page not in FOLLOWED_ELSEWHERE]
)
def test_a_page_can_be_followed_from_an_empty_folder(page, server, lab):
    server.behaviour = as_any_page_needs
    follow(page, lab, {LOCAL_SERVER: server.url})


@pytest.mark.slow
def test_the_commands_of_the_validation_name_sound_experiments():
    files = [shlex.split(block.code)[2] for block in blocks_of("docs/validation.md")]
    kept = [file for file in files if not file.startswith("results/")]
    assert kept
    assert all(simsweep.check(ROOT / file)["runs"] for file in kept)


def test_the_readme_shows_the_experiment_that_the_demo_runs(lab):
    shown = simsweep.check(lab.write(blocks_of("README.md")[0].code))
    demo = simsweep.check(ROOT / "examples/segregation/experiment.yaml")
    assert shown["conditions"] == demo["conditions"]


def test_the_generated_reference_is_current():
    stale = [page for page in MANUAL if generate.current(text_of(page)) != text_of(page)]
    assert not stale, "Run `make reference`."


def test_the_reference_has_every_world_policy_and_example():
    available, manual = simsweep.available(), "".join(map(text_of, MANUAL))
    for world in available["worlds"]:
        assert f"<!-- generated: module {world['name']} -->" in manual
    for policy in available["policies"]:
        assert f"### `{policy['name']}`" in text_of("docs/reference/policies.md")
        assert not policy["parameters"] or f"<!-- generated: policy {policy['name']} -->" in manual
    listed = re.findall(r"^\| `([\w-]+)` \|", text_of("docs/reference/examples.md"), re.M)
    assert sorted(listed) == EXAMPLES


def test_the_docs_quote_the_code_as_it_is():
    for guide, example, file in (
        ("write-a-world", "own-world", "el_farol.py"),
        ("write-an-agent", "own-agent", "planner.py"),
    ):
        assert files_of(f"docs/guides/{guide}.md")[file] == text_of(f"examples/{example}/{file}")
    assert prompts.SYSTEM in text_of("docs/reference/prompts.md")
    assert prompts.PROMPT in text_of("docs/reference/prompts.md")
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))
    named = re.findall(r"`(test_\w+)`", text_of("docs/reference/guarantees.md"))
    assert named
    assert [name for name in named if f"def {name}(" not in tests] == []


def test_the_citation_names_this_version():
    project = tomllib.loads(text_of("pyproject.toml"))["project"]
    assert YAML(typ="safe").load(text_of("CITATION.cff"))["version"] == project["version"]


def test_links_lead_somewhere_in_the_repository_too():
    for page in (
        ROOT / name for name in ("README.md", "CHANGELOG.md", "deployments/README.md", *MANUAL)
    ):
        for target, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text(errors="replace")
            titles = re.findall(r"^#+ (.*)", text, re.M)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert anchor in ["", *anchors], (page.name, target, anchor)
