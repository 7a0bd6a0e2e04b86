"""Faults that show too late for the dry run, which `sweep` leaves out."""

import pytest

from tests.support.experiments import model_game, plugin_game, world_with


def late(value, top="", setup="pass", change="pass"):
    return world_with(f"""
    def setup(self):
        {setup}

    def advance(self):
        if self.now.step > 2:
            {change}

    def metrics(self):
        return {{"x": {value}}}

{top}
""")


CACHED = "import functools\nf = functools.cache(lambda: random.Random(1))"
GRAPH = "import networkx\nG = networkx.empty_graph(9)"


@pytest.mark.parametrize(
    ("plugin", "cause"),
    [
        (late("R.random() if self.now.step > 2 else 0", "R = random.Random(1)"), "plugin.R,"),
        (late("np.random.default_rng().random() * (self.now.step > 2)"), "has no seed"),
        (late("World.tipped", "World.tipped = 0", change="World.tipped = 1"), "World.tipped,"),
        (late("N['n']", "N = {'n': 0}", change="N['n'] += 1"), "plugin.N,"),
        (late("A[0]", "A = np.zeros(3)", change="A[0] += 1"), "plugin.A,"),
        (late("len(f())", "def f(kept=[]): return kept", change="f().append(1)"), "plugin.f,"),
        (late("T[999]", "T = [0] * 1000", change="T[999] += 1"), "plugin.T,"),
        (late("A[-1]", "A = np.zeros(50_000)", change="A[-1] += 1"), "plugin.A,"),
        (late("next(I)", "I = iter(range(99))"), "plugin.I,"),
        (late("next(I)", "I = (n for n in range(99))"), "plugin.I,"),
        (late("f().random()", CACHED), "plugin.f,"),
        (late("next(f())", "f = (lambda i: lambda: i)(iter(range(99)))"), "plugin.f,"),
        (late("G.size()", GRAPH, change="G.add_edge(0, G.size() + 1)"), "plugin.G,"),
        (late("random.Random(SEED).random()", "SEED = None"), "may have no seed"),
    ],
    ids=range(14),
)
def test_a_late_fault_fails_all_runs_of_its_plugin(plugin, cause, sweep):
    runs = sweep(plugin_game(replicates=3), plugin=plugin).rows("runs")
    assert [run["status"] for run in runs] == ["failed"] * 3
    assert all(run.get("x") is None for run in runs)
    assert all(cause in run["error"] and "not repeatable" in run["error"] for run in runs)


def test_a_counter_that_model_runs_share_fails_them_and_costs_no_second_call(sweep, server):
    plugin = late("N", "N = 0", "global N; N = 0", "global N; N += 1")
    game = model_game(server, environment="world", replicates=4, steps=5)
    statuses = sweep(game, plugin=plugin).column("runs", "status")
    assert statuses == ["failed"] * 4
    assert len(server.seen) <= 4 * 5 * 2


def test_a_harmless_cache_costs_one_second_play_and_no_call(sweep, server):
    plugin = late("1", "SEEN = {}", "print(file=open('plays.log', 'a'))", "SEEN[1] = 1")
    swept = sweep(model_game(server, environment="world"), plugin=plugin)
    assert (swept.run["status"], len(server.seen), len(swept.rows("calls"))) == ("done", 6, 6)
    assert len(swept.rows("metrics")) == 3
    assert "played twice" in swept.notices[0]


def test_a_seed_from_a_variable_costs_a_job_one_second_play(sweep, tmp_path):
    plugin = late("random.Random(N).random()", "N = 1", change="print(file=open('log', 'a'))")
    kinds = {"grid": {"environment.world.kind": ["a", "b", "c"]}}
    assert sweep(plugin_game(sweep=kinds), plugin=plugin).column("runs", "status") == ["done"] * 3
    assert (tmp_path / "log").read_text() == "\n" * 4


def test_a_plugin_that_gives_no_cause_is_played_once(sweep, tmp_path):
    plugin = late("self.rng.random()", setup="self.n = 0", change="print(file=open('log', 'a'))")
    assert sweep(plugin_game(replicates=2), plugin=plugin).notices == []
    assert (tmp_path / "log").read_text() == "\n\n"


@pytest.mark.slow
@pytest.mark.parametrize("steps", [1, 3])
def test_a_plugin_too_slow_for_the_dry_run_is_checked_by_its_job(steps, lab):
    plugin = late("time.time()", setup="time.sleep(1)")
    lab.write(plugin_game(plugins=["plugin.py"], steps=steps), plugin=plugin)
    assert "not repeatable" in lab.run(expect=1).err
