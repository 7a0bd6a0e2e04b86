"""The values that a comparison uses, each with its level, its block and its unit."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim_core.analysis.answers import means_by
from sim_core.analysis.effects import Effect, effects
from sim_core.analysis.factors import ARM, CONDITION, LABEL, Factor, chosen, find_factor
from sim_core.analysis.inference import Codes, Reals, codes
from sim_core.analysis.outcomes import RunOutcomes
from sim_core.analysis.respondent_effects import respondent_effects
from sim_core.analysis.respondents import (
    assigned_in,
    attribute_factor,
    attribute_named,
    attributes_of,
    persons,
)
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError, brief
from sim_core.experiment.forks import CONTROL
from sim_core.experiment.paths import choices, show

Mask = NDArray[np.bool_]


class LacksBaseline(InputError):
    """Nothing that was picked is at the baseline."""


class Entries:
    """A metric's values: one for each planned run or, if agents have their own, for each agent.

    Raises `InputError`, as its methods do.
    """

    def __init__(self, snapshot: Snapshot, measured: RunOutcomes) -> None:
        self.snapshot, self.measured, self.agents = snapshot, measured, measured.agents
        self.run = self.agents.run if self.agents else np.arange(len(measured.values))
        self.values = (self.agents or measured).values
        self.condition = self.run // snapshot.plan.replicates
        self._attributes: dict[str, Factor] = {}

    def factor(self, name: str) -> Factor:
        """Return a swept factor, which has a code for each condition, or an agents' attribute."""
        snapshot, plan = self.snapshot, self.snapshot.plan
        is_result = name in snapshot.metrics or name in snapshot.questions
        if any(
            name in (f.name, f.path) or (name.lower() == f.name.lower() and not is_result)
            for f in snapshot.factors
        ):
            return find_factor(snapshot.factors, name)
        if column := attribute_named(plan, name):
            if self.agents is None:
                raise InputError(
                    f"{name} differs between agents, and {self.measured.metric} has one value for "
                    "each run. Answers, and verdicts `per: agent`, can be compared by it."
                )
            if column not in self._attributes:
                self._attributes[column] = attribute_factor(snapshot, self.agents, column)
            return self._attributes[column]
        if is_result:
            raise InputError(f"{brief(name)} is a metric. --by and --where take swept columns.")
        if self.agents and name != ARM:
            known = [*(factor.name for factor in snapshot.factors), *attributes_of(plan)]
            raise InputError(
                f"{brief(name)} is neither swept nor of a persona. {choices(name, known)}"
            )
        return find_factor(snapshot.factors, name)

    def is_attribute(self, factor: Factor) -> bool:
        """Return whether a factor tells agents apart, rather than conditions."""
        return self._attributes.get(factor.name) is factor

    def codes_of(self, factor: Factor) -> Codes:
        """Return each entry's position in a factor's levels, or -1."""
        return factor.codes if self.is_attribute(factor) else factor.codes[self.condition]

    def picked(self, where: Mapping[str, Any]) -> tuple[Codes, Mask]:
        """Return the conditions that have these values, and which entries do."""
        swept = {name: v for name, v in where.items() if not self.is_attribute(self.factor(name))}
        kept = chosen(self.snapshot.factors, swept)
        mask = np.isin(self.condition, kept)
        for name in where.keys() - swept.keys():
            mask &= self.factor(name).codes == self.factor(name).position(where[name])
        if self.agents and not mask.any():
            given = " and ".join(f"{name}={show(value, 60)}" for name, value in where.items())
            raise InputError(f"Nobody with {given} has a value of {self.measured.metric}.")
        return kept, mask

    @cached_property
    def persons(self) -> Codes:
        """A number for each entry, which is the same wherever one persona is asked."""
        assert self.agents
        return persons(self.snapshot, self.agents)


class Sample:
    """The entries that `where` picks, by the levels of `by`. Raises `InputError`.

    `level` has each entry's, and -1 for one that is left out. The swept factors besides `factor`
    are `tied` to it, `scattered` with it in a sample, or else `blocks`.
    """

    def __init__(
        self, entries: Entries, by: str | None, where: Mapping[str, Any], baseline: Any
    ) -> None:
        self.entries, plan, factors = entries, entries.snapshot.plan, entries.snapshot.factors
        kept, self.picked = entries.picked(where)
        varying = [f for f in factors if f.name != CONDITION and np.ptp(f.codes[kept])]
        fixed = {entries.factor(name).name for name in where}
        self.assigned = [n for n in assigned_in(plan) if entries.agents and n not in fixed]
        if by is None and not varying and len(self.assigned) == 1:
            by = self.assigned[0]
        self.factor = factor = _usual(varying, factors) if by is None else entries.factor(by)
        self.is_by_attribute = entries.is_attribute(factor)
        of_entries = np.where(self.picked, entries.codes_of(factor), -1)
        present = np.unique(
            of_entries[of_entries >= 0] if self.is_by_attribute else factor.codes[kept]
        )
        if not len(present):
            raise InputError(f"Nobody who has a value of {entries.measured.metric} has a {by}.")
        self.levels = [factor.levels[at] for at in present]
        self.level = np.where(of_entries >= 0, present.searchsorted(of_entries), -1)
        self.baseline = _baseline(factor, present.tolist(), baseline)
        self.is_of_respondents = bool(entries.agents) and not any(
            plan.conditions[at].spec.modules for at in kept
        )

        # A seed is no setting of the world: like a replicate, it stands for a draw.
        others = [f for f in varying if f is not factor and f.path not in ("seed", LABEL)]
        self.tied: list[Factor] = []
        # A run's place in each level that it may have a value at.
        self.runs = np.repeat(kept, plan.replicates) * plan.replicates
        self.runs += np.tile(np.arange(plan.replicates), len(kept))
        if self.is_by_attribute:
            self.level_of_run = np.repeat(np.arange(len(present)), len(self.runs))
            self.runs = np.tile(self.runs, len(present))
        else:
            level = present.searchsorted(factor.codes[kept])
            self.level_of_run = np.repeat(level, plan.replicates)
            self.tied = [f for f in others if codes(level, f.codes[kept]).max() == level.max()]
        sampled = plan.design.get("sample", {}).get("ranges", {})
        self.scattered = [
            f
            for f in varying
            if f is not factor and f.path != "seed" and {f.path, factor.path} <= {*sampled}
        ]
        self.blocks = [f for f in others if not any(f is g for g in (*self.tied, *self.scattered))]

    def effects(
        self,
        values: Reals,
        only: Mask | None = None,
        detect: float | None = None,
        power: bool = False,
    ) -> list[Effect]:
        """Return each level's effect on `values`, which are by entry, or on `only` some of them."""
        entries, snapshot = self.entries, self.entries.snapshot
        used = self.level >= 0 if only is None else (self.level >= 0) & only
        if self.is_of_respondents:
            block = self._combined(self.blocks, entries.condition[used])
            return respondent_effects(
                values[used], self.level[used], entries.persons[used], block,
                baseline=self.baseline, levels=len(self.levels), detect=detect, power=power,
            )  # fmt: skip
        conditions, replicate = np.divmod(self.runs, snapshot.plan.replicates)
        return effects(
            self._by_run(values, used),
            self.level_of_run,
            codes(snapshot.seeds[conditions]) * snapshot.plan.replicates + replicate,
            self._combined(self.blocks, conditions),
            baseline=self.baseline,
            point=self._combined(self.scattered, conditions) if self.scattered else None,
            detect=detect,
            power=power,
        )

    def cells(self, most: int) -> dict[str, Mask]:
        """Return, by name, the entries that are alike in all other treatments, if there are few."""
        entries, used = self.entries, self.level >= 0
        assigned = [entries.factor(name) for name in self.assigned if name != self.factor.name]
        for factors in filter(None, ([*self.blocks, *assigned], self.blocks)):
            each = [entries.codes_of(factor) for factor in factors]
            cell = np.where(used & (np.min(each, axis=0) >= 0), codes(*each), -1)
            firsts = [
                row for n, row in zip(*np.unique(cell, return_index=True), strict=True) if n >= 0
            ]
            if len(firsts) <= most:
                return {
                    ", ".join(
                        f"{f.name}={show(f.levels[of[row]], 40)}"
                        for f, of in zip(factors, each, strict=True)
                    ): cell == cell[row]
                    for row in firsts
                }
        return {}

    def _by_run(self, values: Reals, used: Mask) -> Reals:
        """Return the mean value of each of `runs` at its level."""
        count = len(self.entries.snapshot.done)
        if not self.is_by_attribute:
            return means_by(self.entries.run[used], values[used], count)[self.runs]
        place = self.level[used] * count + self.entries.run[used]
        means = means_by(place, values[used], count * len(self.levels))
        return means.take(self.level_of_run * count + self.runs)

    @staticmethod
    def _combined(factors: list[Factor], conditions: Codes) -> Codes:
        return codes(np.zeros(len(conditions)), *(factor.codes[conditions] for factor in factors))


def _usual(varying: list[Factor], factors: list[Factor]) -> Factor:
    """Return the first that there is of: arms, labels, one thing that varies, conditions."""
    settings = [f for f in varying if f.path != "seed"]
    arms = [f for f in settings if f.name == ARM]
    labels = [f for f in settings if f.path == LABEL]
    return (arms or labels or (settings if len(settings) == 1 else factors))[-1]


def _baseline(factor: Factor, present: list[int], given: Any) -> int:
    if given is None:
        control = factor.levels.index(CONTROL) if CONTROL in factor.levels else None
        return present.index(control) if control in present else 0
    if (position := factor.position(given)) not in present:
        raise LacksBaseline(f"--where leaves out the baseline, {brief(given)}.")
    return present.index(position)
