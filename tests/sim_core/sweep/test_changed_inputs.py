import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sim_core.errors import InputError
from tests.support.experiments import plugin_game, world_with
from tests.support.inline import sweep_inline


def showing(value, top=""):
    return world_with(f"    def metrics(self):\n        return {{'n': {value}}}\n\n{top}")


READ = "int(open('n.txt').read())"


@pytest.mark.parametrize(
    "plugin",
    [
        showing(READ),
        showing("N", f"N = {READ}"),
        showing("float(np.loadtxt(os.path.dirname(__file__) + '/n.txt'))"),
        showing(f"{READ} if self.now.step == 3 else 0"),
    ],
    ids=["in a step", "on import", "by a library", "late"],
)
def test_a_changed_data_file_is_a_changed_program(plugin, sweep, tmp_path):
    (file := tmp_path / "n.txt").write_text("1")
    sweep(plugin_game(), plugin=plugin)
    file.write_text("1")
    assert sweep(plugin_game(), plugin=plugin).summary.runs["reused"] == 1

    file.write_text("2")
    more = plugin_game(replicates=2)
    with pytest.raises(InputError, match=r"(?s)\(n\.txt\).*keep.*redo"):
        sweep(more, plugin=plugin)
    kept = sweep(more, plugin=plugin, changed_plugins="keep")
    assert kept.column("runs", "n") == [1, 2]
    assert len(set(kept.column("runs", "plugin_hash"))) == 2
    assert sweep(more, plugin=plugin).summary.runs["reused"] == 2

    file.write_text("3")
    with pytest.raises(InputError, match="since 2 runs finished"):
        sweep(more, plugin=plugin)
    assert sweep(more, plugin=plugin, changed_plugins="redo").column("runs", "n") == [3, 3]


def test_a_file_that_an_isolated_policy_opens_is_watched(sweep, tmp_path):
    plugin = world_with(f"""
class Reader(AgentPolicy):
    def choose(self, agent, seen, rng):
        return {READ}
""")
    game = plugin_game(policy="reader")
    game["agents"]["all"]["isolation"] = "process"
    (tmp_path / "n.txt").write_text("1")
    sweep(game, plugin=plugin)
    (tmp_path / "n.txt").write_text("2")
    with pytest.raises(InputError, match=r"n\.txt"):
        sweep(game, plugin=plugin)


@pytest.mark.parametrize("name", ["'t.parquet'", "f'{chr(116)}.parquet'", "chr(116) + '.parquet'"])
def test_a_file_that_a_library_reads_natively_is_watched(name, sweep, tmp_path):
    plugin = showing(f"len(pq.read_table({name}))", "import pyarrow.parquet as pq")
    pq.write_table(pa.table({"a": [1]}), tmp_path / "t.parquet")
    sweep(plugin_game(), plugin=plugin)
    pq.write_table(pa.table({"a": [1, 2]}), tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"t\.parquet"):
        sweep(plugin_game(), plugin=plugin)


def test_a_hidden_file_is_watched(sweep, tmp_path):
    (tmp_path / ".n").write_text("1")
    sweep(plugin_game(), plugin=(plugin := showing("int(open('.n').read())")))
    (tmp_path / ".n").write_text("2")
    with pytest.raises(InputError, match=r"\(\.n\)"):
        sweep(plugin_game(), plugin=plugin)


@pytest.mark.parametrize("read", ["os.environ['N']", "os.environ.get('N', 0)", 'os.getenv("N")'])
def test_an_environment_variable_is_watched_unless_it_is_a_secret(read, sweep, monkeypatch):
    plugin = showing(f"int({read})", "KEY = os.getenv('MY_API_KEY')")
    monkeypatch.setenv("N", "1")
    sweep(plugin_game(), plugin=plugin)
    monkeypatch.setenv("MY_API_KEY", "another")
    assert sweep(plugin_game(), plugin=plugin).summary.runs["reused"] == 1
    monkeypatch.setenv("N", "2")
    with pytest.raises(InputError, match=r"\(the variable N\)"):
        sweep(plugin_game(), plugin=plugin)
    assert sweep(plugin_game(), plugin=plugin, changed_plugins="redo").column("runs", "n") == [2]


def test_a_new_file_in_a_folder_that_is_listed_counts(sweep, tmp_path):
    (tmp_path / "data").mkdir()
    sweep(plugin_game(), plugin=(plugin := showing("len(os.listdir('data'))")))
    (tmp_path / "data/more.csv").touch()
    with pytest.raises(InputError, match="the folder data"):
        sweep(plugin_game(), plugin=plugin)


def test_what_a_plugin_writes_itself_is_no_input(sweep, tmp_path):
    plugin = world_with("""
    def setup(self):
        import sqlite3, subprocess, tempfile
        if not os.path.exists("cache.npy"):
            np.save("cache.npy", np.ones(3))
        self.table = np.load("cache.npy")
        with open("log.txt", "a") as log, tempfile.TemporaryDirectory() as scratch:
            print(time.time(), file=log)
        subprocess.run("date +%N > made.txt", shell=True)
        open("made.txt").read(), open("log.txt").read()
        with sqlite3.connect("log.db") as db:
            db.execute("create table if not exists t (x)").execute("insert into t values (1)")
""")
    assert sweep(plugin_game(replicates=2), plugin=plugin).summary.runs["done"] == 2
    (tmp_path / "cache.npy").unlink()
    runs = sweep(plugin_game(replicates=4), plugin=plugin).summary.runs
    assert (runs["reused"], runs["done"]) == (2, 4)


def test_a_file_that_changes_in_mid_sweep_fails_the_runs_that_would_mix(sweep, tmp_path):
    (tmp_path / "n.txt").write_text("1")
    plugin = showing(READ) + "World.teardown = lambda self: os.system('echo 2 > n.txt')"
    done = sweep(plugin_game(replicates=3), plugin=plugin)
    assert done.column("runs", "status") == ["done", "failed", "failed"]
    assert "n.txt, which changed while" in done.column("runs", "error")[1]


def test_a_project_that_is_moved_has_not_changed(tmp_path):
    (study := tmp_path / "old/study").mkdir(parents=True)
    (tmp_path / "old/n.txt").write_text("1")
    plugin = showing("int(open(os.path.dirname(__file__) + '/../n.txt').read())")
    sweep_inline(plugin_game(), study, plugin=plugin)
    moved = (tmp_path / "old").rename(tmp_path / "new") / "study"
    assert sweep_inline(plugin_game(), moved, plugin=plugin).summary.runs["reused"] == 1


@pytest.fixture
def project(lab, tmp_path):
    """A plug-in in `study`, which imports from `../src`, which uses an installed package."""
    files = {
        "src/model/__init__.py": "from model.rates import RATE",
        "src/model/rates.py": "import fancy\nRATE = 1",
        "site-packages/fancy.py": "",
        "site-packages/fancy_maths-1.dist-info/METADATA": "Name: fancy-maths\nVersion: 1.0",
        "site-packages/fancy_maths-1.dist-info/RECORD": "fancy.py,,",
        "study/plugin.py": showing("RATE", "sys.path.insert(0, '../src')\nfrom model import RATE"),
        "study/e.yaml": json.dumps(plugin_game(plugins=["plugin.py"])),
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(*flags):
        line = ["run", "study/e.yaml", "--out", "out", "--engine", "local", *flags]
        return lab.call(*line, env={"PYTHONPATH": str(tmp_path / "site-packages")})

    assert run().code == 0
    return run


@pytest.mark.slow
def test_source_from_elsewhere_and_versions_are_watched_and_an_older_folder_adopts_them(
    project, lab, tmp_path
):
    shutil.rmtree(lab.out / "store/inputs")  # As the first release left it.
    (rates := tmp_path / "src/model/rates.py").write_text("import fancy\nRATE = 22")
    assert project().code == 0

    rates.write_text("import fancy\nRATE = 333")
    metadata = tmp_path / "site-packages/fancy_maths-1.dist-info/METADATA"
    metadata.write_text("Name: fancy-maths\nVersion: 2.0")
    refused = project()
    assert refused.code == 2
    assert "(../src/model/rates.py, the package fancy)" in refused.err
    assert project("--changed-plugins", "redo").code == 0
    assert [run["n"] for run in lab.rows("runs")] == [333]


OWN_ENV = """
import gymnasium as gym

class Coin(gym.Env):
    action_space = observation_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0, True, False, {}

gym.register("Coin-v0", Coin)
"""


@pytest.mark.slow
def test_an_outside_env_that_is_edited_is_not_mixed_with_its_earlier_runs(lab):
    (folder := lab.folder / "lib").mkdir()
    (file := folder / "own_env.py").write_text(OWN_ENV)
    world, env = {"gymnasium": {"id": "own_env:Coin-v0"}}, {"PYTHONPATH": str(folder)}
    lab.write({"steps": 2, "environment": world, "agents": {"all": {"policy": "random"}}})
    lab.run(env=env)
    lab.run("--set=replicates=2", env=env)
    assert [run["plugin_hash"] for run in lab.rows("runs")] == [None, None]
    file.write_text(OWN_ENV.replace("1.0", "30.0"))
    assert "the module own_env" in lab.run("--set=replicates=3", env=env, expect=2).err
    lab.run("--set=replicates=3", "--changed-plugins=redo", env=env)
    assert [run["mean_return"] for run in lab.rows("runs")] == [30] * 3
