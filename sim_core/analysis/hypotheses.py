"""Tests an experiment's hypotheses: those that were fixed beforehand as one family."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from sim_core.analysis.caveats import but, too_few
from sim_core.analysis.comparison import Comparison, compare
from sim_core.analysis.effects import Effect
from sim_core.analysis.factors import position_in
from sim_core.analysis.inference import ALPHA, holm
from sim_core.analysis.naming import number_format, spelled
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError
from sim_core.experiment.mistakes import validate
from sim_core.experiment.outcomes import Hypothesis
from sim_core.experiment.paths import show

SUPPORTED, CONTRADICTED = "supported", "contradicted"


class HypothesisTest(NamedTuple):
    """One level against the baseline. `p` is adjusted within the family: fixed, or `exploratory`.

    The `verdict` is supported, contradicted, not supported or untested. `comparison` is the one
    that it was taken from.
    """

    name: str
    claim: str
    exploratory: bool
    verdict: str
    effect: Effect | None = None
    p: float | None = None
    warnings: list[str] = []
    expect: str = ""
    comparison: Comparison | None = None

    def as_json(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        own = ("name", "claim", "exploratory", "verdict", "p", "warnings")
        of_effect = ("diff", "diff_low", "diff_high", "caveat")
        return {key: getattr(self, key) for key in own} | {
            key: getattr(self.effect, key, None) for key in of_effect
        }

    def lack(self) -> str:
        """Return "2 replicates are too few to tell", if that is why it is undecided."""
        if not (self.effect and self.comparison) or self.verdict in (SUPPORTED, CONTRADICTED):
            return ""
        return too_few(self.effect, self.comparison.drawn)

    def sentence(self) -> str:
        """Return the result in words."""
        effect, kind = self.effect, " (exploratory)" * self.exploratory
        said = f"{self.name}{kind}: {self.verdict}" + f", as {self.lack()}" * bool(self.lack())
        said += but(effect, undecided=bool(self.lack())) if effect else ""
        said += f". It expects {self.claim}."
        if effect and effect.diff is not None:
            ends = effect.diff, effect.diff_low, effect.diff_high
            write = number_format(max(abs(end or 0) for end in ends))
            said += f" The difference is {write(effect.diff, True)}"
            if effect.diff_low is not None and self.p is not None:
                said += f" (95% interval {write(effect.diff_low)} to {write(effect.diff_high)}"
                said += "; p < 0.001)" if self.p < 0.001 else f"; p = {self.p:.3f})"
            said += "."
        return " ".join([said, *self.warnings])


class Tested(NamedTuple):
    """All tests, the fixed ones first, and what must be said of how they were fixed."""

    tests: list[HypothesisTest]
    notes: list[str]


def tested(snapshot: Snapshot) -> Tested:
    """Return the tests. One that was fixed is tested even if the experiment no longer has it."""
    plan, fixed = snapshot.plan, snapshot.view.given.registration
    definitions = {outcome.name: outcome.definition() for outcome in plan.outcomes}
    first, later, notes = list[HypothesisTest](), list[HypothesisTest](), []
    standing = {}
    for name, given in fixed.hypotheses.items() if fixed else ():
        assert fixed
        if fixed.outcomes.get(given["metric"]) == definitions.get(given["metric"]):
            standing[name] = given
            first += _tests(snapshot, name, given, exploratory=False)
        else:
            claim = f"a difference in {given['metric']}, which has been redefined since"
            first.append(HypothesisTest(name, claim, False, "untested"))
    for name, given in plan.hypotheses.items():
        if given not in standing.values():
            later += _tests(snapshot, name, given, exploratory=True)
    if fixed:
        when = f"{datetime.fromtimestamp(fixed.at, UTC):%Y-%m-%d %H:%M} UTC"
        family = f"Their {len(first):,} two-sided tests are adjusted as one family (Holm)."
        notes.append(
            f"The hypotheses were fixed at {when}, before any result, with the hash {fixed.hash}. "
            + (family if len(first) > 1 else "The test is two-sided.")
        )
        if fixed.design != plan.design_hash():
            notes.append("The conditions or the number of replicates have changed since then.")
    if later:
        notes.append("An exploratory one was added or changed when there were results already.")
    return Tested([*_adjusted(first), *_adjusted(later)], notes)


def _tests(
    snapshot: Snapshot, name: str, given: dict[str, Any], *, exploratory: bool
) -> list[HypothesisTest]:
    one = validate(Hypothesis, given, ())
    steps = None if one.steps is None else str(one.steps)
    try:
        found = compare(
            snapshot,
            one.metric,
            one.by,
            baseline=one.baseline,
            where=one.where,
            steps=steps,
            power=False,
        )
        levels = [at for at in range(len(found.levels)) if at != found.baseline]
        if one.level is not None:
            levels = [position_in(found.levels, one.level, found.by)]
        if not levels:
            raise InputError(found.warnings[-1])
    except InputError as error:
        claim = f"a difference in {one.metric} by {one.by}"
        return [HypothesisTest(name, claim, exploratory, "untested", warnings=[str(error)])]
    warnings = [warning.partition(" --where")[0] for warning in found.warnings]
    return [
        HypothesisTest(
            name,
            _claim(one, found, at),
            exploratory,
            "untested",
            found.effects[at],
            None,
            warnings,
            one.expect,
            found,
        )
        for at in levels
    ]


def _claim(one: Hypothesis, found: Comparison, level: int) -> str:
    ours, theirs = (show(spelled(found.levels[at]), 60) for at in (level, found.baseline))
    among = " and ".join(f"{key} is {show(value, 60)}" for key, value in one.where.items())
    claim = f"{one.metric} to be {one.expect} when {found.by} is {ours} than when it is {theirs}"
    return claim + f", where {among}" * bool(among)


def _adjusted(family: list[HypothesisTest]) -> list[HypothesisTest]:
    """Return the tests with their verdicts. One that could not be made still counts."""
    raw = [test.effect.p_unadjusted if test.effect else None for test in family]
    found = []
    for test, own, p in zip(family, raw, holm([1 if p is None else p for p in raw]), strict=True):
        if own is not None and test.effect and test.effect.diff is not None:
            is_opposed = test.expect == ("lower" if test.effect.diff > 0 else "higher")
            verdict = "not supported" if p >= ALPHA else CONTRADICTED if is_opposed else SUPPORTED
            test = test._replace(verdict=verdict, p=p)
        found.append(test)
    return found
