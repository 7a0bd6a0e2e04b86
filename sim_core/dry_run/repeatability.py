"""Finds plug-ins whose runs depend on more than their spec, by playing a run in several ways."""

import ast
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from sim_core.dry_run.offline_run import spread
from sim_core.dry_run.playthrough import DryRun, DryRuns
from sim_core.env import streams
from sim_core.errors import InputError
from sim_core.experiment.spec import Condition, Plan, Plugins
from sim_core.plugins.registry import registry_with
from sim_core.plugins.shared_state import UNSEEDED, lines_matching, shared_generators

MOST_CONDITIONS = 6
MOST_SUSPECTS = 8

_SUSPECT = re.compile(
    rf"{UNSEEDED.pattern}|\b(now|today|time|time_ns|perf_counter|monotonic|getpid)\(\)"
    r"|(^|[;:])\s*global \w"
)
_FIXED_SEED = re.compile(
    r"([\w.]+\.)?(default_rng|RandomState|Random|(manual_)?seed)\((seed=)?\d+\)"
)
_CHANCE = (
    "a generator without a seed, or one that is made outside the class's methods: draw from "
    "self.rng in a module, and from rng in a policy"
)
_GLOBALS = "a global variable or class attribute that runs change: keep it on self, from setup()"
_OUTSIDE = "the time, or a file or service that changes"
_UNSAVED = "state that get_state() leaves out, or that a parameter's default or a closure holds"


def conditions_to_try(plan: Plan) -> list[Condition]:
    """Return a few that use plug-ins: one for each plug-in hash, the last, and some between."""
    candidates = [c for c in plan.conditions if c.code and c.repeatable]
    firsts = reversed({c.code: c for c in reversed(candidates)}.values())
    chosen = [*candidates[:1], *firsts, *candidates[-1:], *spread(candidates, MOST_CONDITIONS - 2)]
    return list({condition.identity: condition for condition in chosen}.values())


class Repeats:
    """Each method raises `InputError` if a run's first `steps` are not always the same."""

    def __init__(self, runs: DryRuns) -> None:
        self._runs = runs
        self._first: dict[str, DryRun] = {}
        self._other_replicate = min(1, runs.plan.replicates - 1)

    async def twice(self, condition: Condition, steps: int) -> bool:
        """Play a run twice, resume it, and return whether it has come to its end."""
        first = (await self._runs.played(condition, steps, try_tools=True)).closed()
        self._first[condition.identity] = first
        again = await self._runs.played(condition, first.step // 2, try_tools=True)
        checkpoint = again.save()
        (await again.play(steps)).close()
        self._compare(again, "played twice", _CHANCE, _GLOBALS, _OUTSIDE)
        if checkpoint:
            builder = self._runs.builder(condition)
            resumed = DryRun(first.run, builder, self._runs.deadline, try_tools=True)
            (await resumed.begin(checkpoint).play(steps)).close()
            self._compare(resumed, "resumed from a checkpoint", _GLOBALS, _CHANCE, _UNSAVED)
        return first.ended

    async def side_by_side(self, condition: Condition, other: Condition, steps: int) -> None:
        """Play a run by turns with another, as a job does with runs that wait for a model."""
        if any(self._runs.builder(one).is_exclusive() for one in (condition, other)):
            return
        run = await self._runs.played(condition, 0, try_tools=True)
        beside = await self._runs.played(other, 0, self._other_replicate, try_tools=True)
        for step in range(1, steps + 1):
            await run.play(step)
            await beside.play(step)
        beside.close()
        self._compare(run.closed(), "played beside another run", _GLOBALS, _CHANCE)

    async def imported_anew(self, conditions: list[Condition], steps: int) -> None:
        """Play runs as another worker would: from its own import, and in another order."""
        plan = self._runs.plan
        streams.seed_globals(os.getpid(), 0)  # A worker imports plug-ins before it seeds these.
        with contextlib.ExitStack() as stack:
            try:
                registry = stack.enter_context(registry_with(plan.plugins))
            except InputError:  # It registers something, and may not do so twice.
                return
            runs = DryRuns(plan, registry, self._runs.deadline)
            (await runs.played(conditions[-1], 1, self._other_replicate)).close()
            for condition in reversed(conditions):
                run = (await runs.played(condition, steps, try_tools=True)).closed()
                causes = "numbers that are drawn while the file is imported", _GLOBALS, _OUTSIDE
                self._compare(run, "played after other runs, from a new import", *causes)

    def _compare(self, run: DryRun, how: str, *causes: str) -> None:
        condition = run.run.condition
        first = self._first[condition.identity].steps
        step = next((n for n, made in run.steps.items() if first.get(n, made) != made), None)
        if step is None:
            return
        configs = self._runs.builder(condition).all_configs
        names = sorted({r.cls.__name__ for r in configs if r.cls in self._runs.registry.code})
        of = f" of {condition.label}" if len(self._runs.plan.conditions) > 1 else ""
        suspects = [*_suspects(self._runs.plan.plugins)][:MOST_SUSPECTS]
        lines = [
            f"{' or '.join(names)} is not repeatable: a run{of} differed in step {step} when it "
            f"was {how}, with the same seed. No run was started. Likely causes:",
            *(f"  - {cause}" for cause in causes),
            *(["Look at:", *(f"  {suspect}" for suspect in suspects)] if suspects else []),
            "If the class cannot be made repeatable, say so in it with `repeatable = False`. The "
            "table `runs` and methods.md then record that.",
        ]
        raise InputError("\n".join(lines))


def fixed_seeds(plan: Plan) -> list[str]:
    """Return a notice for each method that seeds a generator alike in all replicates."""
    found = []
    for source in plan.plugins.sources.values() if plan.replicates > 1 else ():
        try:
            classes = [n for n in ast.walk(ast.parse(source.text)) if type(n) is ast.ClassDef]
        except (SyntaxError, ValueError):  # A file that is named, and never imported.
            continue
        methods = (node for cls in classes for node in cls.body if hasattr(node, "args"))
        for call in (node for method in methods for node in ast.walk(method)):
            if isinstance(call, ast.Call) and _FIXED_SEED.fullmatch(text := ast.unparse(call)):
                found.append(
                    f"{Path(source.path).name}:{call.lineno}: {text} gives every replicate the "
                    "same draws. If they should differ, draw from self.rng or rng."
                )
    return found[:MOST_SUSPECTS]


def _suspects(plugins: Plugins) -> Iterator[str]:
    yield from (f"{name}, a generator that all runs share" for name in shared_generators(plugins))
    yield from lines_matching(_SUSPECT, plugins)
