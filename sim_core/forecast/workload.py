"""Counts the model calls that a condition's steps make, from its settings alone."""

from collections import defaultdict
from typing import Any, NamedTuple

from sim_core.actions import NO_ACTION
from sim_core.env.module import Module
from sim_core.env.society import has_script, may_call_models
from sim_core.experiment.events import AskLimits
from sim_core.policies.model_policy import (
    ModelPolicy,
    calls_only_to_decide,
)
from sim_core.resolve.builder import RunBuilder
from sim_core.resolve.components import ComponentConfig


class Range(NamedTuple):
    """An estimate, and its ends."""

    low: float = 0.0
    likely: float = 0.0
    high: float = 0.0

    def plus(self, other: "Range") -> "Range":
        """Return the sum, end by end."""
        return Range(self.low + other.low, self.likely + other.likely, self.high + other.high)

    def times(self, by: "Range | float") -> "Range":
        """Return the product, end by end."""
        low, likely, high = by if isinstance(by, Range) else (by, by, by)
        return Range(self.low * low, self.likely * likely, self.high * high)


ONE = Range(1, 1, 1)


def is_regular(builder: RunBuilder) -> bool:
    """Return whether every agent makes one call to decide in every step, to the last."""
    return not (builder.has_scripts or builder.draws_labels) and all(
        (cls.done, cls.present) == (Module.done, Module.present)
        if issubclass(cls, Module)
        else not issubclass(cls, ModelPolicy) or calls_only_to_decide(cls)
        for cls, _, _ in builder.all_configs
    )


def _most_turns(builder: RunBuilder, config: ComponentConfig[Any]) -> int:
    """Return how often a module prompts one agent in a step at most, if it says."""
    says = has_script(config.cls) and callable(getattr(config.cls, "most_turns", None))
    return int(builder.module(config).most_turns()) if says else 0  # type: ignore[attr-defined]


def calls_in(builder: RunBuilder, first: int, last: int) -> dict[str, Range]:
    """Return the calls from step `first` to `last` by key of `models`, if all replies are usable.

    The low end has no agent use a tool, and no code written twice.
    """
    spec, calls = builder.spec, defaultdict[str, Range](Range)
    tries = AskLimits(**spec.ask).retries + 1
    configs: dict[int, ComponentConfig[Any]] = dict(enumerate(builder.configs))

    def callers() -> list[tuple[str, int, Any, bool]]:
        return [
            (g.name, g.count, configs[position].params, calls_only_to_decide(configs[position].cls))
            for position, g in enumerate(spec.groups, len(builder.modules))
            if issubclass(configs[position].cls, ModelPolicy)
        ]

    def add(model: str | None, each: Range, count: int) -> None:
        if model and count > 0:
            calls[model] = calls[model].plus(each.times(count))

    def decide(start: int, end: int) -> None:
        steps = min(end, last) - max(start, first) + 1
        modules = [configs[position] for position in range(len(builder.modules))]
        for model in spec.models if any(may_call_models(c.cls) for c in modules) else ():
            add(model, ONE, steps)
        for group, agents, policy, is_known in callers():
            acts = builder.action_types[group] is not NO_ACTION
            if builder.has_scripts and is_known:  # A dry run shows how many turns it takes.
                turns = sum(_most_turns(builder, config) for config in modules)
                most = (acts + turns) * (1 + policy.max_turns * bool(policy.tools))
                add(policy.model, Range(1, 1, max(most, 1)), agents * steps)
                continue
            if not is_known:  # A dry run shows how many it makes for each of these.
                for model in spec.models:
                    add(
                        model,
                        Range(1, 1, 1 + policy.max_turns * bool(policy.tools)),
                        agents * steps,
                    )
                continue
            if not policy.tools:
                add(policy.model, ONE, agents * steps * acts)
                continue
            most = policy.max_turns + acts
            add(policy.model, Range(1, min(2, most), most), agents * steps)
            if policy.tool_mode == "ask":
                add(spec.coder, Range(0, 1, policy.max_turns * tries), agents * steps)

    since, templates = 1, set[str]()
    for number, event in sorted(enumerate(builder.events), key=lambda pair: pair[1].at):
        counts = first <= min(event.at, spec.steps) <= last
        if event.set:
            decide(since, event.at - 1)
            since = event.at
            configs |= builder.changes[number].configs
        elif event.survey:
            for group, agents, policy, _ in callers():
                if counts and (event.to is None or group in event.to):
                    asked = len(event.survey)
                    sure = sum(not question.condition for question in event.survey.values())
                    add(policy.model, Range(sure, (sure + asked) / 2, asked), agents)
        elif event.ask:
            template = repr((event.ask, sorted(event.variables), event.readonly))
            add(spec.coder, Range(1, 1, tries), counts and template not in templates)
            add(spec.writer, ONE, counts and event.summary)
            templates |= {template} if event.variables else set()
    decide(since, last)
    return dict(calls)
