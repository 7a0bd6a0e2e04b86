import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import ROOT
from tests.support.experiments import plugin_game, world_with

pytestmark = pytest.mark.slow

UV = str(Path(sys.executable).with_name("uv"))
PLUGIN = world_with("""
    def metrics(self):
        import tasks
        from flows.mine import HALF

        return {"answer": tasks.HALF + HALF}
""")


def call(*line, cwd=None):
    finished = subprocess.run(line, cwd=cwd, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", "results", "site", "__pycache__")
    shutil.copytree(ROOT, copy, ignore=ignored, dirs_exist_ok=True)
    call("git", "init", "--quiet", cwd=copy)
    call("git", "add", "--all", cwd=copy)
    call(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-m.",
        cwd=copy,
    )
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_runs_beside_the_users_tasks_and_flows(source, repository, lab):
    venv = lab.folder / "venv"
    call(UV, "venv", "--python", sys.executable, venv)
    wanted = f"git+{repository.as_uri()}"
    if source == "wheel":
        call(UV, "build", "--out-dir", lab.folder / "dist", repository)
        (wanted,) = lab.folder.glob("dist/*.whl")
    pins = ["--constraint", ROOT / "requirements.lock"]
    call(UV, "pip", "install", "--python", venv / "bin/python", *pins, wanted)

    (lab.folder / "flows").mkdir()
    (lab.folder / "flows/mine.py").write_text("HALF = 21")
    lab.write(plugin_game(plugins=["mine.py"]), mine=PLUGIN, tasks="HALF = 21")
    if source == "wheel":
        line = [venv / "bin/simsweep", "run", "experiment.yaml", "--out=out"]
    else:
        (lab.folder / "flows/__init__.py").touch()
        script = "import tasks, flows.mine, simsweep; simsweep.run('experiment.yaml', out='out')"
        line = [venv / "bin/python", "-c", script]
    finished = lab.spawn(*line).finish()
    assert finished.code == 0, finished.err
    assert [run["answer"] for run in lab.rows("runs")] == [42]
    assert lab.spawn(venv / "bin/simsweep", "new", "study").finish().code == 0
    manual = Path(lab.spawn(venv / "bin/simsweep", "docs").finish().out.strip())
    assert manual.is_relative_to(venv) and (manual / "reference/keys.md").is_file()
