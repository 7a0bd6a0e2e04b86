"""`compare`: how a metric differs between the levels of one factor, and what to beware of."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sim_core.analysis.effects import Effect, effects
from sim_core.analysis.factors import ARM, CONDITION, LABEL, Factor, chosen, find_factor
from sim_core.analysis.inference import Codes, codes
from sim_core.analysis.naming import listed, quoted, short_names
from sim_core.analysis.outcomes import outcomes
from sim_core.analysis.snapshot import Snapshot
from sim_core.errors import InputError, brief
from sim_core.experiment.forks import CONTROL
from sim_core.experiment.paths import show

MOST_NAMED = 6
# Shares of unusable replies that are closer than this get no warning.
NOTABLE_SHARE = 0.01


@dataclass(frozen=True)
class Comparison:
    """`effects` and `replicates_needed` have an entry for each of `levels`.

    `baseline` is a position in them, and `blocks` names the factors that were held equal.
    """

    metric: str
    description: str
    by: str
    levels: list[Any]
    baseline: int
    effects: list[Effect]
    blocks: list[str]
    detect: float | None
    replicates_needed: list[int | None]
    warnings: list[str]

    def as_json(self) -> list[dict[str, Any]]:
        """Return what `--json` prints."""
        inner = ("draws_needed", "used", "blocked", "diff_range")
        return [
            {
                "level": level,
                **{key: _finite(v) for key, v in asdict(effect).items() if key not in inner},
                "replicates_needed": self.replicates_needed[at],
                "baseline": at == self.baseline,
            }
            for at, (level, effect) in enumerate(zip(self.levels, self.effects, strict=True))
        ]


def compare(
    snapshot: Snapshot,
    metric: str | None = None,
    by: str | None = None,
    *,
    baseline: Any = None,
    steps: str | None = None,
    where: Mapping[str, Any] | None = None,
    detect: float | None = None,
    power: bool = True,
) -> Comparison:
    """Compare the levels of `by`, among the conditions that `where` picks. Raises `InputError`."""
    if detect is not None and not 0 < abs(detect) < math.inf:
        raise InputError("--detect takes a difference in the metric's units, other than 0.")
    plan, factors = snapshot.plan, snapshot.factors
    for name in (by, *(where or ())):
        if name in snapshot.metrics and all(name not in (f.name, f.path) for f in factors):
            raise InputError(f"{brief(name)} is a metric. --by and --where take swept columns.")
    kept = chosen(factors, where or {})
    varying = [f for f in factors if f.name != CONDITION and np.ptp(f.codes[kept])]
    factor = _usual(varying, factors) if by is None else find_factor(factors, by)
    present, level = np.unique(factor.codes[kept], return_inverse=True)
    levels = [factor.levels[at] for at in present]
    base = _baseline(factor, present.tolist(), baseline)
    measured = outcomes(snapshot, metric, steps)

    # A seed is no setting of the world: like a replicate, it stands for a draw.
    others = [f for f in varying if f is not factor and f.path not in ("seed", LABEL)]
    tied = [f for f in others if codes(level, f.codes[kept]).max() == level.max()]
    others = [f for f in others if not any(f is one for one in tied)]
    sampled = plan.design.get("sample", {}).get("ranges", {})
    scattered = [f for f in varying if f is not factor and {f.path, factor.path} <= {*sampled}]
    scattered = [f for f in scattered if f.path != "seed"]
    blocks = [f for f in others if not any(f is one for one in scattered)]

    def per_run(*of_conditions: Codes) -> Codes:
        return np.repeat(codes(np.zeros(len(kept)), *of_conditions), plan.replicates)

    replicate = np.tile(np.arange(plan.replicates), len(kept))
    rows = np.repeat(kept, plan.replicates) * plan.replicates + replicate
    seed = codes(snapshot.seeds[kept])
    found = effects(
        measured.values[rows],
        per_run(level),
        per_run(seed) * plan.replicates + replicate,
        per_run(*(f.codes[kept] for f in blocks)),
        baseline=base,
        point=per_run(*(f.codes[kept] for f in scattered)) if scattered else None,
        detect=detect,
        power=power,
    )
    seeds = np.bincount(level[np.unique(codes(level, seed), return_index=True)[1]])
    needed = [
        effect.draws_needed and math.ceil(effect.draws_needed / n)
        for effect, n in zip(found, seeds.tolist(), strict=True)
    ]

    names = list(map(quoted, short_names(list(map(show, levels)))))
    warnings = [*_about_runs(snapshot, rows, per_run(level), names, found)]
    if len({*measured.counts[rows][np.isfinite(measured.values[rows])].tolist()}) > 1:
        warnings.append(
            f"Runs have values of {measured.metric} for different numbers of these steps, as when "
            "some end early. Each run's mean is over the steps that it has, unless the experiment "
            "says `ended_early: hold` or `leave_out`."
        )
    if scattered:
        warnings.append(
            f"The sample also varies {_listed([f.name for f in scattered])}, so the intervals "
            "include the scatter between sampled points."
            + " Saltelli's points are not independent, so they may still be too narrow: use "
            "`simsweep sensitivity`." * (plan.design["sample"]["method"] == "saltelli")
        )
    elif tied and factor.name != CONDITION and factor.path != LABEL:
        warnings.append(
            f"{factor.name} changes together with {_listed([f.name for f in tied])}, so a "
            "difference may be due to either."
        )
    warnings += _about_differences(names, found, _listed([f.name for f in blocks]))
    if len(levels) == 1:
        warnings.append(f"There is only one level of {factor.name}, and so nothing to compare.")
    return Comparison(
        metric=measured.metric,
        description=measured.description,
        by=factor.name,
        levels=levels,
        baseline=base,
        effects=found,
        blocks=[f.name for f in blocks],
        detect=detect,
        replicates_needed=needed,
        warnings=warnings,
    )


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
        raise InputError(f"--where leaves out the baseline, {brief(given)}.")
    return present.index(position)


def _about_runs(
    snapshot: Snapshot, rows: Codes, level: Codes, names: list[str], found: list[Effect]
) -> Iterator[str]:
    """Yield warnings of runs that are left out, and of replies that were unusable."""
    planned = np.bincount(level)
    failed, done = (
        np.bincount(level, has[rows]).astype(int) for has in (snapshot.failed, snapshot.done)
    )
    for counts, what in (
        (failed, "Failed runs"),
        (planned - failed - done, "Unfinished runs"),
        (done - [effect.n for effect in found], "Runs whose value is missing, NaN or infinite"),
    ):
        shares = counts / planned
        if np.ptp(shares):
            each = _by_level(
                names, shares, [f"{c} of {n}" for c, n in zip(counts, planned, strict=True)]
            )
            yield (
                f"{what} are left out, and differ between levels, which may bias the result: "
                f"{each}."
            )
        elif counts.any():
            yield f"{what} are left out: {counts.sum():,} of {planned.sum():,}."

    totals = np.transpose([np.bincount(level, counts) for counts in snapshot.replies[rows].T])
    asked = np.flatnonzero(totals[:, 0])
    uneven = []
    for column, what in ((1, "with no valid reply"), (2, "asked again after an invalid reply")):
        shares = totals[asked, column] / totals[asked, 0]
        if len(asked) and np.ptp(shares) >= NOTABLE_SHARE:
            each = _by_level([names[at] for at in asked], shares, [f"{s:.1%}" for s in shares])
            uneven.append(f" Model decisions {what}: {each}.")
    if uneven:
        yield "Invalid replies differ between levels, which may bias the result." + "".join(uneven)


def _about_differences(names: list[str], found: list[Effect], blocks: str) -> Iterator[str]:
    said: dict[str, list[str]] = defaultdict(list)
    uneven = []
    for name, effect in zip(names, found, strict=True):
        if effect.why:
            said[f"there is no interval, as {effect.why}"].append(name)
        if effect.blocked is False:
            said[
                f"no condition matches one of the baseline in {blocks}, so the difference may be "
                "due to that"
            ].append(name)
        if 0 < effect.used < effect.n:
            said[
                "runs that cannot be matched with the baseline's are in the mean, but not in the "
                "difference"
            ].append(name)
        if effect.diff_range:
            least, most = effect.diff_range
            uneven.append(f"{least:.4g} to {most:.4g} at {name}")
    yield from (f"At {_listed(where)}, {what}." for what, where in said.items())
    if uneven:
        yield (
            f"The difference depends on {blocks}, and what is given is its average. It ranges "
            f"from {_listed(uneven)}. --where compares within one value."
        )


def _by_level(names: list[str], shares: Any, texts: list[str]) -> str:
    worst_first = np.argsort(-shares, kind="stable")
    return _listed([f"{texts[at]} at {names[at]}" for at in worst_first])


def _listed(items: Sequence[str]) -> str:
    return listed(items, MOST_NAMED)


def _finite(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value
