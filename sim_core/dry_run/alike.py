"""Finds conditions that send the same prompts, or that differ in nothing that a run shows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from sim_core.dry_run.playthrough import DryRun, DryRuns, uses_tools
from sim_core.env.module import Module
from sim_core.env.tools import tools_of
from sim_core.experiment.paths import show
from sim_core.experiment.schema import Model
from sim_core.experiment.spec import Condition, Plan
from sim_core.policies.model_policy import (
    ModelPolicy,
)
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.identity import model_identity

MOST_CONDITIONS = 24
MOST_ALONG_AN_AXIS = 6
MOST_NAMED = 4

# What these change shows only with a real model, or is no treatment.
_OF_THE_FILE = ("seed", "steps", "record", "fork", "ask")
_OF_A_POLICY = ("retries", "on_invalid", "max_invalid", "max_turns", "tool_mode")


def conditions_to_compare(plan: Plan) -> list[Condition]:
    """Return the first condition that may have a twin, and those that are nearest to it."""
    candidates = [c for c in plan.conditions if c.repeatable and (c.spec.models or c.code)]
    if len(candidates) < 2 or not plan.columns:
        return []
    first = next((c for c in candidates if c.spec.models), candidates[0])
    along: Counter[tuple[bool, ...]] = Counter()
    nearest = []
    for condition in candidates:
        apart = tuple(a != b for a, b in zip(first.values, condition.values, strict=True))
        along[apart] += 1
        if along[apart] <= MOST_ALONG_AN_AXIS or len(candidates) <= MOST_CONDITIONS:
            nearest.append((sum(apart), along[apart], condition))
    return [condition for *_, condition in sorted(nearest, key=lambda n: n[:2])[:MOST_CONDITIONS]]


class Twins:
    """`groups` has the conditions that nothing has told apart so far."""

    def __init__(self, runs: DryRuns, conditions: list[Condition]) -> None:
        self._runs = runs
        self._played: dict[str, DryRun] = {}
        by_setting = defaultdict(list)
        for condition in conditions:
            by_setting[repr(self._unseen(condition))].append(condition)
        self.groups = [group for group in by_setting.values() if len(group) > 1]

    async def play(self, steps: int) -> bool:
        """Part the groups by their first `steps`, and return whether there is no more to play."""
        played = {
            condition.identity: (await self._runs.played(condition, steps)).closed()
            for group in self.groups
            for condition in group
        }
        self.groups = [part for group in self.groups for part in _parted(group, played)]
        self._played = played
        return all(played[c.identity].ended for group in self.groups for c in group)

    async def confirm(self, steps: int) -> None:
        """Part the groups that were played with fewer agents, by a few steps with all."""
        groups: list[list[Condition]] = []
        for group in self.groups:
            if self._runs.builder(group[0]).n_agents < sum(g.count for g in group[0].spec.groups):
                played = {
                    c.identity: (await self._runs.played(c, steps, small=False)).closed()
                    for c in group[:MOST_NAMED]
                }
                groups += _parted(group[:MOST_NAMED], played)
            else:
                groups.append(group)
        self.groups = groups

    def notices(self) -> list[str]:
        """Return what the user should know, once for each set of swept values."""
        found: dict[str, str] = {}
        for group in self.groups:
            runs = [self._played[condition.identity] for condition in group]
            whole, step = all(run.ended for run in runs), runs[0].step
            prompts = any(made.prompts for made in runs[0].steps.values())
            if not whole and (not prompts or self._may_part_later(group, step)):
                continue
            swept = " or ".join(self._runs.plan.paths[n] for n in _differing(group))
            labels = [show(c.label, 80) + f" (arm {c.arm})" * bool(c.arm) for c in group]
            named = " and ".join(labels[:MOST_NAMED] + ["others"] * (len(labels) > MOST_NAMED))
            when = "a dry run" if whole else f"a dry run up to step {step:,}"
            if not prompts:
                said = f"changes no rule: in {when}, {named} gave the same results."
            elif all(run.steps == runs[0].steps for run in runs):
                said = (
                    f"changes no prompt and no rule: in {when}, {named} sent the same prompts and "
                    "gave the same results. Any difference between them will be the model's chance."
                )
            else:
                said = (
                    f"changes no prompt: in {when}, {named} sent the same prompts, so the model "
                    "cannot respond to it. A template can show {{ rules }}, or {{ world.NAME }}."
                )
            found.setdefault(swept, f"Sweeping {swept} {said}")
        return list(found.values())

    def _unseen(self, condition: Condition) -> list[Any]:
        """Return the settings whose effect a dry run cannot show."""
        plan, spec, builder = self._runs.plan, condition.spec, self._runs.builder(condition)
        swept = zip(plan.paths, condition.values, strict=True)
        return [
            [value for path, value in swept if path.partition(".")[0] in _OF_THE_FILE],
            [event for event in spec.events if "ask" in event],
            {name: model_identity(Model(**settings)) for name, settings in spec.models.items()},
            [(group.name, group.count) for group in spec.groups],
            _of_model_policies(builder, _OF_A_POLICY),
            self._behind_tools(builder) if uses_tools(builder) else None,
            condition.arm,
        ]

    def _behind_tools(self, builder: RunBuilder) -> list[Any]:
        """Return the settings that may show only in what a tool does, as stand-ins call none."""
        spec, modules = builder.spec, [c for c in builder.configs if issubclass(c.cls, Module)]
        sets = [event for event in spec.events if "set" in event]
        if any(c.cls in self._runs.registry.code for c in modules):  # It may read any module.
            return [spec.modules, sets]
        return [[c.params for c in modules if tools_of(c.cls)], sets]

    def _may_part_later(self, group: list[Condition], step: int) -> bool:
        """Return whether the conditions differ in something that waits for a later step."""
        later = {
            repr(
                [
                    [event for event in c.spec.events if event["at"] > step],
                    _of_model_policies(self._runs.builder(c), ("history", "memory_tokens")),
                ]
            )
            for c in group
        }
        values = (c.values[position] for position in _differing(group) for c in group)
        steps = range(step, group[0].spec.steps + 1)
        return len(later) > 1 or any(type(value) is int and value in steps for value in values)


def _parted(group: list[Condition], played: dict[str, DryRun]) -> Iterator[list[Condition]]:
    """Yield those with the same prompts or, where there are none, with the same results."""
    parts = defaultdict(list)
    for condition in group:
        if not (run := played[condition.identity]).failed:
            prompts = tuple(step.prompts for step in run.steps.values())
            parts[prompts if any(prompts) else tuple(run.steps.values())].append(condition)
    return (part for part in parts.values() if len(part) > 1)


def _differing(group: list[Condition]) -> list[int]:
    columns = zip(*(condition.values for condition in group), strict=True)
    return [n for n, values in enumerate(columns) if any(value != values[0] for value in values)]


def _of_model_policies(builder: RunBuilder, keys: tuple[str, ...]) -> list[list[Any]]:
    return [
        [getattr(params, key, None) for key in keys]
        for cls, params, _ in builder.all_configs
        if issubclass(cls, ModelPolicy)
    ]
