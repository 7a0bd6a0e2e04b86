"""The works that are measured. Each runs both sides once, and checks that they did the same."""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.speed.commands import Commands, Timed, mock_model, model_stats

EXAMPLES = Path(__file__).parents[2] / "examples"
TURNS = 3


class Reading(NamedTuple):
    """Our figure beside a reference. Their ratio should be `at_least` or `at_most` something."""

    work: str
    unit: str
    ours: float
    reference: str
    theirs: float
    at_least: float | None = None
    at_most: float | None = None


Readings = Iterator[Reading]


def schelling(runs: int, side: int = 50, *, rows: bool = False) -> dict[str, Any]:
    return {
        "steps": 20,
        "replicates": runs,
        "environment": {"schelling": {"side": side}},
        "agents": {"all": {"count": side * side * 4 // 5, "policy": "threshold"}},
        "record": {"decisions": rows},
    }


def constant_game(steps: int, runs: int = 1, pairs: int = 1) -> dict[str, Any]:
    agents = {
        move: {"count": pairs, "policy": {"type": "constant", "action": move}} for move in "CD"
    }
    return {"steps": steps, "replicates": runs, "environment": "matrix_game", "agents": agents}


def model_game(url: str, transport: str, agents: int, runs: int = 1) -> dict[str, Any]:
    model = {"model": "openai/mock", "api_base": url, "limits": {"concurrency": 1000}}
    return {
        "steps": 20,
        "replicates": runs,
        "environment": "public_goods",
        "agents": {"all": {"count": agents, "policy": "llm"}},
        "models": {"main": model | {"transport": transport}},
    }


def _require(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"The two sides did not do the same work: {what}.")


def _mesa(commands: Commands, runs: int, *flags: str) -> Timed:
    given = (f"--runs={runs}", "--output=rows.parquet", "--started-at", "NOW", *flags)
    mesa = commands.peer("mesa_schelling", *given, venv="mesa", memory=bool(flags))
    _require(mesa.printed["runs"] == runs, "runs")
    return mesa


def _agent_steps(sweep: Timed, mesa: Timed, runs: int) -> int:
    steps = sweep.value("select avg(steps) from {runs} where status = 'done'")
    _require(sweep.printed["runs"]["done"] == runs, "runs")
    # Mesa moves its agents one by one and we all at once, so the towns settle at another pace.
    _require(math.isclose(steps, mesa.printed["mean_steps"], rel_tol=0.35), "steps per run")
    return round(float(2000 * steps * runs))


def metrics_only(commands: Commands) -> Readings:
    mesa = _mesa(commands, commands.mesa_runs)
    # Over fewer runs Mesa's start-up would weigh more, so it is then left out.
    seconds = mesa.seconds if commands.mesa_runs == 2000 else mesa.printed["stepping_s"]
    theirs = mesa.printed["agent_steps"] / seconds

    def reading(how: str, engine: str, target: float) -> Reading:
        sweep = commands.sweep(schelling(2000), engine)
        work = f"Schelling, 2,000 runs, metrics only, {how}"
        rate = _agent_steps(sweep, mesa, 2000) / sweep.seconds
        return Reading(work, "agent-steps/s", rate, "Mesa", theirs, target)

    yield reading("`local`", "local", 60)
    yield reading("`ray`", "ray", 13)
    with commands.services():
        yield reading("after `simsweep up`", "ray", 25)


def agent_rows(commands: Commands) -> Readings:
    mesa = _mesa(commands, 200, "--agent-rows")
    sweep = commands.sweep(schelling(200, rows=True), "local", memory=True)
    work, done = "Schelling, 200 runs, a row per agent and step", _agent_steps(sweep, mesa, 200)
    _require(sweep.value("select count(*) from {decisions}") == done, "rows")
    theirs = mesa.printed["agent_steps"] / mesa.seconds
    yield Reading(work, "agent-steps/s", done / sweep.seconds, "Mesa", theirs, 25)
    yield Reading(work, "MB", sweep.peak_mb, "Mesa", mesa.peak_mb, at_most=1 / 3)


def large_town(commands: Commands) -> Readings:
    floor = commands.peer("numpy_schelling", "--side=1000", "--runs=1", "--started-at", "NOW")
    sweep = commands.sweep(schelling(1, 1000), "local", memory=True)
    _require(sweep.value("select steps from {runs}") == floor.printed["mean_steps"], "steps")
    work, (began, ended) = "Schelling, 800,000 agents, 20 steps", sweep.run_span()
    theirs = floor.printed["stepping_s"]
    yield Reading(work, "s of stepping", ended - began, "Bare NumPy", theirs, at_most=5)
    yield Reading(work, "MB", sweep.peak_mb, "The limit", 1000, at_most=1)


def _fastest(*sides: Callable[[], float]) -> list[float]:
    """Return each one's shortest time. They take turns, as the machine has slow spells."""
    rounds = [[side() for side in sides] for _ in range(TURNS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def loop(commands: Commands) -> Readings:
    sweeps: list[Timed] = []

    def ours() -> float:
        sweeps.append(commands.sweep(constant_game(100_000), "local"))
        began, ended = sweeps[-1].run_span()
        return ended - began

    def theirs() -> float:
        bare = commands.peer("bare_loop", sweeps[-1].folder / "experiment.yaml").printed
        found = sweeps[-1].value("select [steps, mean_payoff] from {runs}")
        _require(found == [bare["steps"], bare["mean_payoff"]], "steps and payoff")
        return float(bare["stepping_s"])

    work, (seconds, floor) = "Two constant agents, 100,000 steps", _fastest(ours, theirs)
    yield Reading(work, "s of stepping", seconds, "A bare loop", floor, at_most=2)


def _calls_per_second(
    commands: Commands, latency_ms: int, transport: str, agents: int, runs: int = 1
) -> float:
    with mock_model(latency_ms) as url:
        sweep = commands.sweep(model_game(url, transport, agents, runs), "local")
        stats = model_stats(url)
    gave = sweep.value("select count(*) from {decisions} where action_value = 10")
    _require(gave == stats["calls"] == 20 * agents * runs, "every agent gave 10 in every step")
    return float(gave / (sweep.run_span()[1] - stats["first_call_at"]))


def model_agents(commands: Commands) -> Readings:
    given = (
        "--steps=20",
        "--run-dir=run",
        f"--mock-python={sys.executable}",
        "--started-at",
        "NOW",
    )
    peer = commands.peer("agentsociety_game", *given, venv="agentsociety").printed
    for transport, target in (("auto", 40), ("litellm", 2)):
        how = "default settings" if transport == "auto" else f"`transport: {transport}`"
        work = f"Public goods, 100 model agents, 20 steps, {how}"
        rate = _calls_per_second(commands, 0, transport, 100)
        yield Reading(
            work, "agent-steps/s", rate, "AgentSociety", peer["agent_steps_per_s"], target
        )

    def start_up(how: str, engine: str, target: float) -> tuple[Reading, Timed]:
        sweep = commands.sweep(constant_game(1), engine)
        work, seconds = f"Command to first step, {how}", sweep.run_span()[0] - sweep.started_at
        return Reading(work, "s", seconds, "AgentSociety", peer["startup_s"], None, target), sweep

    reading, cold = start_up("from cold", "ray", 0.4)
    yield reading
    with commands.services():
        yield start_up("after `simsweep up`", "ray", 0.15)[0]
    yield start_up("`local`", "local", 0.1)[0]
    again = commands.again(cold).seconds
    yield Reading("A finished sweep, run again", "s", again, "From cold", cold.seconds, None, 0.1)


def in_flight(commands: Commands) -> Readings:
    for how, agents, runs, target in (("one run", 1000, 1, 0.8), ("250 runs", 4, 250, 0.9)):
        rate = _calls_per_second(commands, 1000, "auto", agents, runs)
        work = f"1,000 calls in flight that take 1 s, as {how}"
        yield Reading(work, "calls/s", rate, "The limit", 1000, target)


def conversations(commands: Commands) -> Readings:
    with mock_model(1000) as url:
        talk = {"steps": 1, "environment": {"conversation": {"turns": 10}}}
        sweep = commands.sweep(model_game(url, "auto", 1000) | talk, "local")
        stats = model_stats(url)
    answered = sweep.value("select count(answer) from {turns}")
    _require(answered == stats["calls"] == 5000, "every turn was one call, with an answer")
    work = "500 conversations of 10 turns, at 1 s a call"
    yield Reading(work, "s", sweep.run_span()[1] - stats["first_call_at"], "The limit", 13, None, 1)


def pasture(steps: int) -> dict[str, Any]:
    return {
        "steps": steps,
        "plugins": [str(EXAMPLES / "wolves-and-sheep/pasture.py")],
        "environment": {"pasture": {"side": 220, "regrowth": 10}},
        "agents": {
            "sheep": {"count": 8000, "policy": "forager"},
            "wolves": {"count": 2000, "policy": "forager"},
        },
        "record": {"decisions": False},
    }


def wolves_and_sheep(commands: Commands) -> Readings:
    given = ("--side=220", "--sheep=8000", "--wolves=2000", "--steps=30")
    mesa = commands.peer("mesa_wolf_sheep", *given, venv="mesa").printed
    short, long = (commands.sweep(pasture(steps), "local", memory=True) for steps in (200, 2000))
    animals = [sweep.value("select sum(value) from {metrics}") for sweep in (short, long)]
    means = animals[0] / 200, animals[1] / 2000, mesa["agent_steps"] / 30
    _require(all(math.isclose(mean, 10_000, rel_tol=0.35) for mean in means), "10,000 animals")
    seconds = [ended - began for began, ended in (short.run_span(), long.run_span())]
    work, theirs = "Wolves and sheep, 10,000 animals", mesa["agent_steps"] / mesa["stepping_s"]
    yield Reading(work, "agent-steps/s", animals[1] / seconds[1], "Mesa", theirs, 20)
    work = "Ten times the steps: 2,000 of wolves and sheep"
    yield Reading(work, "s of stepping", seconds[1], "A tenth", seconds[0], at_most=12)
    yield Reading(work, "MB", long.peak_mb, "A tenth", short.peak_mb)


def busy(tool: str, agents: int, steps: int) -> dict[str, Any]:
    return {
        "steps": steps,
        "plugins": [str(Path(__file__).with_name("busy.py"))],
        "environment": {"ledger": {}, "chat": {}, "feed": {}},
        "agents": {"all": {"count": agents, "policy": {"type": "busy", "calls": tool}}},
    }


def tool_calls(commands: Commands) -> Readings:
    def seconds(tool: str, agents: int, steps: int) -> float:
        sweep = commands.sweep(busy(tool, agents, steps), "local")
        made, refused = sweep.value("select [count(*), count(error)] from {tool_calls}")
        _require(made == agents * steps, "a call for each agent and step")
        _require(refused == (made // 3 if tool == "pay" else 0), "refused calls")
        began, ended = sweep.run_span()
        return ended - began

    for tool in ("pay", "say", "post"):
        sizes = ((300, 3), (3000, 3), (300, 30))
        tenth, *wholes = _fastest(*(functools.partial(seconds, tool, *size) for size in sizes))
        for what, whole in zip(("agents: 3,000", "steps: 30"), wholes, strict=True):
            work = f"Ten times the {what}, each with a `{tool}`"
            yield Reading(work, "s of stepping", whole, "A tenth", tenth, at_most=12)


def many_runs(commands: Commands) -> Readings:
    tune = commands.peer("tune_trials", "--trials=200", venv="tune")
    sweep = commands.sweep(constant_game(1, 100_000), "ray", memory=True)
    done = sweep.value("select count(digest) from {runs}")
    _require((tune.printed["trials"], done) == (200, 100_000), "finished trials and runs")
    work = "100,000 trivial runs, `ray`"
    yield Reading(work, "runs/s", done / sweep.seconds, "Ray Tune", 200 / tune.seconds, 100)
    yield Reading(work, "MB", sweep.peak_mb, "The limit", 2000, at_most=1)
    files = sum(path.is_file() for path in (sweep.folder / "out").rglob("*"))
    yield Reading(work, "files", files, "The limit", 1000, at_most=1)


def million_runs(commands: Commands) -> Readings:
    sweep = commands.sweep(constant_game(1, 1_000_000), "local", memory=True)
    again = commands.again(sweep, memory=True)
    done = sweep.value("select count(digest) from {runs}")
    _require(done == again.printed["runs"]["reused"] == 1_000_000, "finished runs")
    work = "1,000,000 trivial runs, `local`"
    yield Reading(work, "MB", max(sweep.peak_mb, again.peak_mb), "The limit", 2000, at_most=1)
    work = "1,000,000 trivial runs, the same command again"
    yield Reading(work, "s", again.seconds, "The first time", sweep.seconds, at_most=0.05)


def scaling(commands: Commands) -> Readings:
    crowd = functools.partial(constant_game, pairs=500)
    for what, tenth, whole in (
        ("runs: 2,000 of Schelling", schelling(200), schelling(2000)),
        ("runs: 30,000 trivial ones", constant_game(1, 3000), constant_game(1, 30_000)),
        ("agents: 800,000", schelling(2, 316), schelling(2, 1000)),
        ("steps: 1,000,000 of 2 agents", constant_game(100_000), constant_game(1_000_000)),
        ("steps: 200,000 of 1,000 agents", crowd(20_000), crowd(200_000)),
    ):
        small, large = (commands.sweep(game, "local", memory=True) for game in (tenth, whole))
        work = f"Ten times the {what}"
        yield Reading(work, "s", large.seconds, "A tenth", small.seconds, at_most=12)
        if not what.startswith("agents"):
            yield Reading(work, "MB", large.peak_mb, "A tenth", small.peak_mb)


WORKS: dict[str, Callable[[Commands], Readings]] = {
    work.__name__: work
    for work in (
        metrics_only,
        agent_rows,
        large_town,
        loop,
        model_agents,
        in_flight,
        conversations,
        wolves_and_sheep,
        tool_calls,
        many_runs,
        million_runs,
        scaling,
    )
}
