import json
import shutil

import pytest

from sim_core.errors import InputError
from sim_core.plugins.files import unlisted_files
from sim_core.resolve.reading import resolve
from sim_core.store.disk import Folder
from tests.support.experiments import plugin_game, world_with
from tests.support.inline import sweep_plan

READER = world_with("""
    def metrics(self):
        with open("data/n.txt") as here, open(os.path.dirname(__file__) + "/data/n.txt") as beside:
            return {"n": int(here.read() + beside.read())}
""")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project/data").mkdir(parents=True)
    (tmp_path / "project/mine.py").write_text(READER)
    (tmp_path / "project/data/n.txt").write_text("4")
    return tmp_path / "project"


def plan_of(project, *plugins):
    (file := project / "e.json").write_text(json.dumps(plugin_game(plugins=plugins)))
    return resolve(file).plan


@pytest.mark.parametrize("change", [shutil.rmtree, lambda p: (p / "data/n.txt").write_text("5")])
def test_a_job_finds_a_listed_file_as_it_was_wherever_it_runs(change, project, tmp_path):
    plan = plan_of(project, "mine.py", "./data/n.txt")
    change(project)
    assert sweep_plan(plan, Folder(tmp_path / "out")).run["n"] == 44


def test_a_changed_file_counts_as_changed_code(project, tmp_path):
    sweep_plan(plan_of(project, "mine.py", "data/n.txt"), out := Folder(tmp_path / "out"))
    (project / "data/n.txt").write_text("5")
    with pytest.raises(InputError, match="--changed-plugins"):
        sweep_plan(plan_of(project, "mine.py", "data/n.txt"), out)


def test_a_file_that_is_named_and_not_listed_is_found(project):
    assert unlisted_files(plan_of(project, "mine.py").plugins) == ["data/n.txt"]
    assert unlisted_files(plan_of(project, "mine.py", "data/n.txt").plugins) == []


@pytest.mark.parametrize(
    ("plugins", "cause"),
    [
        (["mine.py", "absent.txt"], "cannot read 'absent.txt'"),
        (["mine.py", "../project/data/n.txt"], "must be in the experiment's folder"),
        (["mine.py", "data/n.txt", "e.json"], "over their limit"),
        (["data/n.txt"], "no .py file"),
    ],
)
def test_a_file_that_cannot_travel_is_refused(plugins, cause, project, monkeypatch):
    monkeypatch.setattr("sim_core.plugins.files.MAX_BYTES", 10)
    with pytest.raises(InputError, match=cause):
        plan_of(project, *plugins)
