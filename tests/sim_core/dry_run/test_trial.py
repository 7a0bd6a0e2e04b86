import json
import zipfile

import pytest

import simsweep
from sim_core.dry_run import trial
from sim_core.errors import InputError
from tests.support.experiments import model_game, plugin_game, rule_game, world_with


@pytest.fixture(autouse=True)
def time_enough(monkeypatch):
    """What is found must not depend on the machine's speed."""
    monkeypatch.setattr(trial, "PLAYING_S", 10)
    monkeypatch.setattr(trial, "MOST_S", 15)


@pytest.fixture
def check(lab):
    def notices(game, plugin=None):
        files = {"plugin": plugin} if plugin else {}
        file = lab.write(game | {"plugins": [f"{name}.py" for name in files]}, **files)
        return simsweep.check(file)["notices"]

    return notices


def showing(value, top="", setup="pass", advance="pass"):
    return world_with(f"""
    def setup(self):
        {setup}

    def advance(self):
        {advance}

    def metrics(self):
        return {{"x": {value}}}

{top}
""")


SHARED = showing("RNG.random()", "RNG = np.random.default_rng(42)")
UNSEEDED = showing("self.own.random()", setup="self.own = np.random.default_rng()")
COUNTER = showing("N", setup="global N; N = 0", advance="global N; N += 1")


@pytest.mark.parametrize(
    ("plugin", "said"),
    [
        (SHARED, "(?s)step 1 when it was played twice.*plugin.RNG, a generator"),
        (UNSEEDED, r"(?s)without a seed.*plugin.py:\d+: self.own = .*repeatable = False"),
        (showing("time.time_ns() % 10**9"), "the time"),
        (showing("random.Random().random() if self.now.step > 50 else 0"), "step 51"),
        (showing("NOISE", "NOISE = np.random.rand()"), "while the file is imported"),
        (COUNTER, "(?s)resumed from a checkpoint.*global variable.*global N"),
        (
            showing("len(SEEN)", "SEEN = []", "SEEN.clear()", "SEEN.append(1)"),
            "global variable",
        ),
        (showing("World.n", "World.n = 0", advance="World.n += 1"), "class attribute"),
        (showing("KEPT.setdefault(0, len(self.kind))", "KEPT = {}"), "after other runs"),
        (showing("np.random.default_rng().random() * (self.kind == 'ccc')"), "kind=ccc"),
        (
            showing("self.n", "World.get_state = lambda self: {}", "self.n = 0", "self.n += 1"),
            "get_state",
        ),
    ],
    ids=range(11),
)
def test_a_plugin_that_is_not_repeatable_is_refused(plugin, said, check):
    kinds = {"grid": {"environment.world.kind": ["a", "bb", "ccc"]}}
    with pytest.raises(InputError, match=said):
        check(plugin_game(steps=60, sweep=kinds), plugin)


def test_a_policy_is_tried_too_and_a_large_world_with_fewer_agents(check):
    plugin = world_with("""
class Dice(AgentPolicy):
    def choose(self, agent, seen, rng):
        return random.SystemRandom().randrange(20)
""")
    with pytest.raises(InputError, match="Dice or World is not repeatable"):
        check(plugin_game(policy="dice", agents=1_000_000), plugin)


def test_a_global_that_only_runs_side_by_side_mix_up_is_refused_where_they_do(check, server):
    plugin = showing("SIZE", setup="global SIZE; SIZE = len(self.kind)")
    kinds = {"grid": {"environment.world.kind": ["a", "bb"]}}
    assert check(plugin_game(sweep=kinds), plugin) == []
    with pytest.raises(InputError, match="beside another run"):
        check(model_game(server, environment={"world": {}}, sweep=kinds), plugin)
    assert not server.seen


def test_chance_in_a_tool_is_found(check, server):
    plugin = world_with('''
    @tool
    def dig(self, depth: int) -> float:
        """Dig for gold."""
        return np.random.default_rng().random()
''')
    with pytest.raises(InputError, match="not repeatable"):
        check(model_game(server, environment="world", policy={"tools": True}), plugin)


@pytest.mark.parametrize(
    "plugin",
    [
        showing("self.rng.random() + random.random() + np.random.rand()"),
        showing("slow(self.now.step)", "import functools\nslow = functools.cache(lambda n: n * n)"),
        showing("KEPT.setdefault(self.now.step, self.now.step)", "KEPT = {}"),
        showing("1", "CALLS = 0", advance="global CALLS; CALLS += 1; print(CALLS)"),
        showing("1", "import logging", advance="logging.warning(time.time())"),
        showing("1", setup="import fractions; self.began = time.time()"),
        showing("TABLE[self.now.step]", "TABLE = np.random.default_rng(1).random(9)"),
        showing(
            "self.u",
            "R = random.Random()",
            "R.seed(int(self.rng.integers(9))); self.u = R.random()",
        ),
        showing("1", setup="self.no_data = object()"),
        showing("1 / 0"),
    ],
    ids=range(10),
)
def test_an_honest_plugin_passes(plugin, check, server, sweep, capfd):
    game = model_game(server, environment="world", replicates=2)
    assert check(game, plugin) == []
    assert capfd.readouterr() == ("", "")
    errors = sweep(game, plugin=plugin).column("runs", "error")
    assert not any("repeatable" in (error or "") for error in errors)


@pytest.mark.parametrize("mishap", ["ctypes.string_at(0)", "time.sleep(60)"])
def test_a_crash_or_hang_is_left_to_the_runs(mishap, check, monkeypatch):
    monkeypatch.setattr(trial, "MOST_S", 0.2)
    assert check(plugin_game(), showing("1", advance=mishap)) == []


@pytest.mark.slow
def test_run_stops_before_anything_is_stored_unless_the_class_owns_up(lab):
    lab.write(plugin_game(plugins=["plugin.py"], replicates=2), plugin=SHARED)
    assert "World is not repeatable" in lab.run(expect=2).err
    assert not lab.out.exists()

    (lab.folder / "plugin.py").write_text(
        SHARED.replace("kind: str", "repeatable = False\n    kind: str")
    )
    lab.run()
    assert [(run["status"], run["repeatable"]) for run in lab.rows("runs")] == [("done", False)] * 2
    simsweep.bundle(lab.out, lab.folder / "study.zip")
    with zipfile.ZipFile(lab.folder / "study.zip") as bundle:
        (name,) = (name for name in bundle.namelist() if name.endswith("methods.md"))
        assert "not repeatable" in bundle.read(name).decode()


@pytest.mark.parametrize("seeding", ["np.random.default_rng(42)", "random.seed(1)"])
def test_a_seed_that_makes_replicates_alike_is_named(seeding, check):
    (notice,) = check(plugin_game(replicates=2), showing("1", setup=seeding))
    assert f"{seeding} gives every replicate the same draws" in notice


def test_a_parameter_named_repeatable_is_the_users_own(check):
    with pytest.raises(InputError, match="not repeatable"):
        check(plugin_game(), UNSEEDED.replace('kind: str = "plain"', "repeatable: bool = False"))


def swept(path, *values):
    return {"grid": {path: list(values)}}


BLIND = {"system": "Play.", "prompt": "How much? {{ answer_format }}"}
MULTIPLIERS = swept("environment.public_goods.multiplier", 1.2, 1.6)


@pytest.mark.parametrize("agents", [2, 100])
def test_conditions_that_send_the_same_prompts_are_named(agents, check, server):
    (notice,) = check(model_game(server, agents=agents, policy=BLIND, sweep=MULTIPLIERS))
    assert "environment.public_goods.multiplier changes no prompt:" in notice
    assert "multiplier=1.2 and multiplier=1.6" in notice


def test_tools_excuse_only_the_parameters_of_modules_that_have_them(check, server):
    grid = {"environment.chat.max_length": [100, 200], **MULTIPLIERS["grid"]}
    game = model_game(server, policy=BLIND | {"tools": True}, sweep={"grid": grid})
    (notice,) = check(game | {"environment": {"public_goods": {}, "chat": {}}})
    assert notice.startswith("Sweeping environment.public_goods.multiplier changes no prompt:")


def test_a_value_that_changes_nothing_is_named_among_others_that_do(check, server):
    grid = {"agents.subjects.policy.history": [5, 9], **MULTIPLIERS["grid"]}
    (notice,) = check(model_game(server, sweep={"grid": grid}))
    assert notice.startswith(
        "Sweeping agents.subjects.policy.history changes no prompt and no rule"
    )


def test_a_plugins_parameter_that_changes_nothing_is_named(check):
    plugin = showing("self.rate").replace(
        "kind: str", "beta: float = 1\n    rate = beta * 2\n    k: str"
    )
    (notice,) = check(plugin_game(sweep=swept("environment.world.beta", 0.1, 0.5)), plugin)
    assert "beta changes no rule" in notice


@pytest.mark.parametrize(
    "changes",
    [
        {"sweep": MULTIPLIERS},
        {"sweep": MULTIPLIERS, "policy": BLIND | {"system": "It is {{ world.multiplier }}."}},
        {"sweep": swept("models.main.temperature", 0, 1)},
        {"sweep": swept("seed", 1, 2), "policy": BLIND},
        {
            "sweep": swept("events.0.variables.amount", 0, 100),
            "events": [{"at": 2, "ask": "Give {amount} to all.", "variables": {"amount": 0}}],
            "environment": {"ledger": {}, "public_goods": {}},
        },
        {"sweep": swept("agents.subjects.policy.retries", 0, 1)},
        {"sweep": swept("agents.subjects.policy.history", 10, 20), "steps": 30},
        {
            "sweep": swept("events.0.tell", "A", "B"),
            "events": [{"at": 30, "tell": "A"}],
            "steps": 30,
        },
    ],
    ids=json.dumps,
)
def test_conditions_that_differ_get_no_notice(changes, check, server):
    assert check(model_game(server, **changes)) == []


def test_run_says_it_too(lab, server):
    lab.write(model_game(server, policy=BLIND, sweep=MULTIPLIERS, steps=1))
    assert "changes no prompt" in lab.run().err


def test_a_sweep_of_built_in_rules_has_no_dry_run(check, monkeypatch):
    monkeypatch.delattr("os.fork")
    assert check(rule_game()) == []
